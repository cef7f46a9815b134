//! One copy of the program, at which the workers take turns in the order of their claims.
//!
//! This needs no log, and gives the same results. A lone worker always runs this way.

use std::ops::Range;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use crossbeam_utils::CachePadded;

use super::run::Run;
use crate::sync::atomic::AtomicU64;
use crate::sync::atomic::Ordering::Relaxed;
use crate::sync::{Mutex, MutexGuard, Wait, lock};
use crate::{Config, Counters, Dropped, Error, Program, Sequential};

/// The time for which a worker asks for the lock again and again before it sleeps on it. A turn is
/// over much sooner than a sleeper is woken.
const SPIN_FOR: Duration = Duration::from_micros(50);

pub(super) struct SoleCopy<P> {
    /// Padded, so that those who try the lock take no cache line from its holder.
    guarded: Mutex<CachePadded<Guarded<P>>>,
    /// Changes whenever a queue may have moved on. It only spares early workers the lock.
    turns: CachePadded<AtomicU64>,
    patience: Duration,
}

struct Guarded<P> {
    /// Shared only with workers that have lent it out through `state`. A change then copies it.
    run: Arc<Run<P>>,
    /// The queue and first id of each claim that waits for an earlier one.
    early: Vec<(usize, u64)>,
    workers: usize,
    /// Set while the program runs, so that it stays set after a panic.
    poisoned: bool,
}

impl<P: Program> Guarded<P> {
    #[inline]
    fn change<T>(&mut self, change: impl FnOnce(&mut Run<P>) -> T) -> Result<T, Dropped> {
        if std::mem::replace(&mut self.poisoned, true) {
            return Err(Dropped::Poisoned);
        }
        let result = change(Arc::make_mut(&mut self.run));
        self.poisoned = false;
        Ok(result)
    }
}

type Turn<'a, P> = MutexGuard<'a, CachePadded<Guarded<P>>>;

impl<P: Program> SoleCopy<P> {
    pub(super) fn new(program: P, workers: usize, config: &Config) -> Self {
        let run = Arc::new(Run::new(program, config));
        Self {
            guarded: Mutex::new(Guarded { run, early: vec![], workers, poisoned: false }.into()),
            turns: AtomicU64::new(0).into(),
            patience: config.patience,
        }
    }

    /// Takes a step for the controller.
    pub(super) fn control(&self, step: impl FnOnce(&mut Sequential<P>)) -> Result<(), Error> {
        let mut guarded = lock(&self.guarded);
        if guarded.workers == 0 {
            return Err(Error::Stopped);
        }
        guarded.change(|run| step(&mut run.steps)).map_err(|_| Error::Stopped)
    }

    pub(super) fn read<T>(&self, read: impl FnOnce(&Sequential<P>) -> T) -> Result<T, Error> {
        let guarded = lock(&self.guarded);
        if guarded.poisoned { Err(Error::Stopped) } else { Ok(read(&guarded.run.steps)) }
    }

    #[inline]
    fn lock(&self) -> Turn<'_, P> {
        // The error of a poisoned lock holds it, and so must go first.
        let turn = self.guarded.try_lock().ok();
        turn.unwrap_or_else(|| {
            let mut wait = Wait::new(SPIN_FOR);
            while wait.pause() {
                if let Ok(turn) = self.guarded.try_lock() {
                    return turn;
                }
            }
            lock(&self.guarded)
        })
    }

    /// Only the holder of the lock calls this.
    #[inline]
    fn tell_early_workers(&self, turn: &Turn<'_, P>) {
        if !turn.early.is_empty() {
            self.turns.store(self.turns.load(Relaxed) + 1, Relaxed);
        }
    }
}

/// One worker's access to the copy.
pub(super) struct Taker<P> {
    copy: Arc<SoleCopy<P>>,
    /// What `state` has lent out since the worker's last turn.
    lent: OnceLock<Arc<Run<P>>>,
    pub(super) counters: Counters,
}

impl<P: Program> Taker<P> {
    pub(super) fn new(copy: Arc<SoleCopy<P>>) -> Self {
        Self { copy, lent: OnceLock::new(), counters: Counters::default() }
    }

    #[inline]
    pub(super) fn process(
        &mut self,
        queue: usize,
        ids: Range<u64>,
        time: u64,
        events: &[P::Event],
        verdicts: &mut Vec<Option<P::Verdict>>,
    ) -> Result<(), Dropped> {
        self.catch_up();
        let copy = &*self.copy;
        let mut turn = copy.lock();
        if turn.run.is_early(queue, ids.start) {
            turn = await_turn(copy, turn, (queue, ids.start), &mut self.counters)?;
        }
        let is_accepted = turn.change(|run| {
            let is_accepted = run.accept(queue, ids.start, ids.end);
            if is_accepted {
                run.steps.apply_batch::<false>(events, time, verdicts);
            }
            is_accepted
        });
        copy.tell_early_workers(&turn);
        if is_accepted? { Ok(()) } else { Err(Dropped::Voided) }
    }

    pub(super) fn tick(&mut self, time: u64) {
        self.catch_up();
        // The next batch reports a poisoned program.
        let _ = self.copy.lock().change(|run| run.tick(time));
    }

    #[inline]
    pub(super) fn catch_up(&mut self) {
        self.lent.take();
    }

    pub(super) fn state(&self) -> &P {
        self.lent.get_or_init(|| Arc::clone(&self.copy.lock().run)).steps.state()
    }
}

impl<P> Drop for Taker<P> {
    fn drop(&mut self) {
        lock(&self.copy.guarded).workers -= 1;
    }
}

/// Waits until the claims before `claim` have had their turns, and voids those that take too long.
#[inline(never)]
fn await_turn<'a, P: Program>(
    copy: &'a SoleCopy<P>,
    mut turn: Turn<'a, P>,
    claim: (usize, u64),
    counters: &mut Counters,
) -> Result<Turn<'a, P>, Dropped> {
    let (queue, start) = claim;
    let (mut hole, mut wait) = (turn.run.next_id(queue), Wait::new(copy.patience));
    let mut is_patient = true;
    turn.early.push(claim);
    while turn.run.is_early(queue, start) && !turn.poisoned {
        if turn.run.next_id(queue) != hole {
            (hole, wait, is_patient) = (turn.run.next_id(queue), Wait::new(copy.patience), true);
        }
        if is_patient {
            let seen = copy.turns.load(Relaxed);
            drop(turn);
            is_patient = wait.pause();
            while is_patient && copy.turns.load(Relaxed) == seen {
                is_patient = wait.pause();
            }
            turn = copy.lock();
        } else {
            counters.timeouts += 1;
            let early = turn.early.iter().filter(|early| early.0 == queue).map(|early| early.1);
            let early: Vec<_> = early.filter(|&id| turn.run.is_early(queue, id)).collect();
            turn.change(|run| run.void(queue, early.into_iter()))?;
            copy.tell_early_workers(&turn);
        }
    }
    if let Some(index) = turn.early.iter().position(|&early| early == claim) {
        turn.early.swap_remove(index);
    }
    Ok(turn)
}
