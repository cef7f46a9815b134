//! The ways for two workers to run one program.

use std::hint::black_box;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Context, Result};
use ixy_nf::scr::log::{self, Claim};
use ixy_nf::scr::{Config, Program, Sequential};
use ixy_nf::{Batch, FrameRef, Rss};

use crate::rig::{Rig, Task};
use crate::traffic::source;

const STRIPES: usize = 1024;

#[derive(Clone, Copy, PartialEq)]
pub enum Technique {
    /// One worker, and no SCR: what the others are measured against.
    Alone,
    /// Two workers that run no program: what the ring allows.
    Stateless,
    Replicated,
    /// The NIC's hash picks one of many locks, each over its own table.
    LockPerFlow,
    LockPerBatch,
    /// The NIC's hash picks a counter. There is no table, so flows may collide.
    Atomics,
    /// A queue and a table for each worker.
    Sharded,
}

#[derive(Default)]
#[repr(align(128))]
struct Padded<T>(T);

fn stripe(frame: &FrameRef) -> usize {
    (frame.rss_hash().unwrap_or(0).wrapping_mul(0x9e37_79b1) >> 16) as usize % STRIPES
}

fn alone<P: Program>(program: &P) -> Task {
    let mut run = Box::new(Padded(Sequential::new(program.clone(), 0)));
    Box::new(move |batch, now| {
        for event in batch.iter().filter_map(|frame| P::event(&frame, 0)) {
            black_box(run.0.apply(&event, now));
        }
        Ok(())
    })
}

fn replicated<P: Program<Verdict: Send>>(mut replica: log::Replica<P>) -> Task {
    Box::new(move |batch, now| {
        let ids = batch.claim().context("a received batch has a claim")?;
        black_box(replica.process(Claim::new(0, ids.start()..ids.end()), now, batch.iter())?);
        Ok(())
    })
}

fn sharing<S: Send + Sync + 'static>(state: S, task: fn(&S, &Batch, Duration)) -> Vec<Task> {
    let state = Arc::new(state);
    let worker = |state: Arc<S>| -> Task {
        Box::new(move |batch, now| {
            task(&state, batch, now);
            Ok(())
        })
    };
    vec![worker(state.clone()), worker(state)]
}

impl Technique {
    pub fn rig<'a, P: Program<Verdict: Send>>(
        self,
        program: &P,
        work: u64,
        frames: &'a [Vec<u8>],
    ) -> Result<Rig<'a>> {
        let locked = |_| Padded(Mutex::new(Sequential::new(program.clone(), 0)));
        let tasks = match self {
            Self::Alone => vec![alone(program)],
            Self::Sharded => vec![alone(program), alone(program)],
            Self::Stateless => sharing((), |(), batch, _| {
                batch.iter().for_each(|frame| drop(black_box(P::event(&frame, 0))));
            }),
            Self::Replicated => {
                let (replicas, _) = log::replicate(program.clone(), 2, &Config::default())?;
                replicas.into_iter().map(replicated).collect()
            }
            Self::LockPerFlow => {
                sharing(Vec::from_iter((0..STRIPES).map(locked)), |locks, batch, now| {
                    for frame in batch.iter() {
                        if let Some(event) = P::event(&frame, 0) {
                            black_box(
                                locks[stripe(&frame)]
                                    .0
                                    .lock()
                                    .expect("no panics")
                                    .apply(&event, now),
                            );
                        }
                    }
                })
            }
            Self::LockPerBatch => sharing(locked(0), |lock, batch, now| {
                let events: Vec<_> = batch.iter().map(|frame| P::event(&frame, 0)).collect();
                let mut run = lock.0.lock().expect("no panics");
                events.iter().flatten().for_each(|event| drop(black_box(run.apply(event, now))));
            }),
            Self::Atomics => {
                let counters = Vec::from_iter((0..STRIPES).map(|_| Padded::<AtomicU64>::default()));
                sharing(counters, |counters, batch, _| {
                    for frame in
                        batch.iter().filter(|frame| black_box(P::event(frame, 0)).is_some())
                    {
                        black_box(
                            counters[stripe(&frame)]
                                .0
                                .fetch_add(frame.len() as u64, Ordering::Relaxed),
                        );
                    }
                })
            }
        };
        let queues = if self == Self::Sharded { 2 } else { 1 };
        Rig::new(tasks, queues, Rss::symmetric(), work, source(frames))
    }
}
