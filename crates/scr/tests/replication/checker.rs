//! The checker and the run-time digest, on programs with planted faults.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use ixy_scr::log::{self, Claim};
use ixy_scr::{Config, Divergence, Program, Record, Stamp, Step, check, spray};

use crate::recorded::Testable;
use crate::traffic::{self, MICROSECOND};

fn steps<C: Clone>(control: C) -> Vec<(Duration, Step<C>)> {
    let frames = traffic::random_frames(&mut fastrand::Rng::with_seed(7), 1000);
    let step = |(number, frame): (u32, _)| match number % 50 {
        10 => (number * MICROSECOND, Step::Tick),
        20 => (number * MICROSECOND, Step::Control(control.clone())),
        _ => (number * MICROSECOND, Step::Frame(frame, 0)),
    };
    (0..).zip(frames).map(step).collect()
}

#[test]
fn the_five_programs_pass() {
    fn passes<P>((program, control): (P, P::Control))
    where
        P: Testable<Event: PartialEq, Control: PartialEq + Clone, Verdict: Sync>,
    {
        assert_eq!(check(&program, &steps(control)), Ok(()));
    }
    passes(traffic::ddos(8));
    passes(traffic::heavy_hitter(8));
    passes(traffic::token_bucket(8));
    passes(traffic::port_knock(8));
    passes(traffic::conntrack(8));
}

/// Draws lots: rightly from the stamp, or wrongly from a counter that its clones share.
#[derive(Clone)]
struct Lottery(Option<Arc<AtomicU64>>);

impl PartialEq for Lottery {
    fn eq(&self, _other: &Self) -> bool {
        true
    }
}

/// Loses its high byte in encoding.
#[derive(Clone, PartialEq)]
struct Lossy(u16);

impl Record for Lossy {
    const SIZE: usize = 1;

    fn write(&self, bytes: &mut [u8]) {
        bytes[0] = self.0 as u8;
    }

    fn read(bytes: &[u8]) -> Option<Self> {
        Some(Self(bytes[0].into()))
    }
}

impl Program for Lottery {
    type Event = ();
    type Verdict = u64;
    type Control = Lossy;

    fn event(_frame: &[u8], _port: usize) -> Option<()> {
        Some(())
    }

    fn apply(&mut self, (): &(), stamp: Stamp) -> u64 {
        self.0.as_ref().map_or(stamp.random(), |shared| shared.fetch_add(1, Relaxed))
    }
}

#[test]
fn the_checker_finds_shared_state_and_lossy_records() {
    assert_eq!(check(&Lottery(None), &steps(Lossy(1))), Ok(()));
    assert_eq!(check(&Lottery(None), &steps(Lossy(256))), Err(Divergence::Record(21)));
    assert_eq!(
        check(&Lottery(Some(Arc::default())), &steps(Lossy(1))),
        Err(Divergence::Verdict(1))
    );
}

#[test]
fn the_digest_finds_divergence_at_run_time() {
    for (shared, expected) in
        [(None, None), (Some(Arc::default()), Some(Divergence::Verdict(4096)))]
    {
        let config = Config::default();
        let (mut logged, controller) = log::replicate(Lottery(shared.clone()), 2, &config).unwrap();
        let mut sprayed = spray::replicate(Lottery(shared), 2, &config).unwrap();
        let mut sequencer = spray::Sequencer::<Lottery>::new(2, 2, &config).unwrap();
        for id in 0..5000 {
            logged[id as usize % 2]
                .process(Claim::new(0, id..id + 1), Duration::ZERO, [[]])
                .unwrap();
            let prefix = sequencer.frame(&[], 0, Duration::ZERO);
            assert!(sprayed[prefix.core].process([prefix.bytes])[0].is_ok());
        }
        assert_eq!((controller.divergence(), sprayed[0].divergence()), (expected, expected));
    }
}
