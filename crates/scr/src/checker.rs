//! A test of a program's determinism.

use std::time::Duration;

use crate::config::random_seed;
use crate::{Divergence, Program, Record, Sequential};

/// One input to [`check`].
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum Step<C> {
    /// A frame, and the port that it arrived on.
    Frame(Vec<u8>, usize),
    /// A tick.
    Tick,
    /// A control event.
    Control(C),
}

/// Runs `program` over timed steps twice, and reports the first disagreement.
///
/// The second run is what a replica's life is like: later, on another thread, from encoded records,
/// and restarted from clones. Verdicts are compared at every step, and states at steps 1, 2, 4, 8
/// and so on, and at the end. Frames with no event count as steps here.
///
/// ```
/// use ixy_scr::{Divergence, Program, Stamp, Step};
/// use std::time::{Duration, Instant};
///
/// #[derive(Clone, PartialEq)]
/// struct LastSeen(Option<Instant>);
///
/// impl Program for LastSeen {
///     type Event = ();
///     type Verdict = ();
///     type Control = ();
///
///     fn event(_frame: &[u8], _port: usize) -> Option<()> {
///         Some(())
///     }
///
///     fn apply(&mut self, _event: &(), _stamp: Stamp) {
///         self.0 = Some(Instant::now()); // should be the stamp's time
///     }
/// }
///
/// let steps = [(Duration::ZERO, Step::Frame(vec![0; 60], 0))];
/// assert_eq!(ixy_scr::check(&LastSeen(None), &steps), Err(Divergence::State(1)));
/// ```
pub fn check<P>(program: &P, steps: &[(Duration, Step<P::Control>)]) -> Result<(), Divergence>
where
    P: Program<Event: PartialEq, Control: PartialEq, Verdict: PartialEq + Sync> + PartialEq,
{
    let seed = random_seed();
    let compares_state = |number: u64| number.is_power_of_two() || number == steps.len() as u64;

    let mut first = Sequential::new(program.clone(), seed);
    let mut expected = Vec::new();
    for (number, (now, step)) in (1..).zip(steps) {
        let verdict = take_step(&mut first, step, *now, false).ok_or(Divergence::Record(number))?;
        expected.push((verdict, compares_state(number).then(|| Box::new(first.state().clone()))));
    }

    let replay = || {
        let mut second = Sequential::new(program.clone(), seed);
        for ((number, (now, step)), (verdict, state)) in (1..).zip(steps).zip(&expected) {
            let ours =
                take_step(&mut second, step, *now, true).ok_or(Divergence::Record(number))?;
            if ours != *verdict {
                return Err(Divergence::Verdict(number));
            }
            if let Some(state) = state {
                if **state != *second.state() {
                    return Err(Divergence::State(number));
                }
                second = second.clone();
            }
        }
        Ok(())
    };
    std::thread::scope(|scope| scope.spawn(replay).join())
        .unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}

/// The step's verdict if it has one, or `None` if its record does not survive `encoded`.
fn take_step<P: Program<Event: PartialEq, Control: PartialEq>>(
    run: &mut Sequential<P>,
    step: &Step<P::Control>,
    now: Duration,
    encoded: bool,
) -> Option<Option<P::Verdict>> {
    match step {
        Step::Frame(frame, port) => {
            let Some(event) = P::event(frame, *port) else { return Some(None) };
            let event = if encoded { round_trip(&event)? } else { event };
            return Some(Some(run.apply(&event, now)));
        }
        Step::Tick => run.tick(now),
        Step::Control(control) if encoded => run.control(&round_trip(control)?, now),
        Step::Control(control) => run.control(control, now),
    }
    Some(None)
}

fn round_trip<R: Record + PartialEq>(record: &R) -> Option<R> {
    let mut bytes = vec![0; R::SIZE];
    record.write(&mut bytes);
    R::read(&bytes).filter(|decoded| decoded == record)
}
