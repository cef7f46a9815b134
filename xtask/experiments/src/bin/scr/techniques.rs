//! The ways for two workers to run one program.

use std::hint::black_box;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Context, Result};
use ixy_nf::scr::log::{self, Claim};
use ixy_nf::scr::{Config, Program, Sequential, spray};
use ixy_nf::{Batch, FrameRef, Rss};

use crate::rig::{Bench, Comparison, Rig, Source, Task, time_of};
use crate::traffic::{FRAMES, Traffic};

const STRIPES: usize = 1024;
/// Where a history frame has its sequence number.
const SEQUENCE_AT: usize = 42;

#[derive(Clone, Copy, PartialEq)]
pub enum Technique {
    /// One worker in a plain loop, with no SCR.
    Plain,
    /// One worker as the library runs it. The others are measured against the faster of the two.
    Alone,
    /// Two workers that run no program: what the ring allows.
    Stateless,
    Replicated,
    /// One copy of the state, taken in turns in claim order.
    InTurns,
    /// Two replicas behind the paper's sequencer, which is not timed, and a link that loses frames.
    Sequenced {
        records: usize,
        loss: f64,
    },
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

fn plain<P: Program>(program: &P) -> Task {
    let mut run = Box::new(Padded(Sequential::new(program.clone(), 0)));
    Box::new(move |batch, now, verdicts| {
        if verdicts.are_wanted() {
            let ids = batch.claim().context("a received batch has a claim")?.start()..;
            let events = batch.iter().map(|frame| P::event(&frame, 0));
            verdicts.note(ids.zip(events.map(|event| Some(run.0.apply(&event?, now)))));
            return Ok(());
        }
        for event in batch.iter().filter_map(|frame| P::event(&frame, 0)) {
            black_box(run.0.apply(&event, now));
        }
        Ok(())
    })
}

/// `is_whole` is false for a shard, which has a state and a queue of its own.
fn replicated<P: Program<Verdict: Send>>(
    program: &P,
    workers: usize,
    in_turns: bool,
    is_whole: bool,
) -> Result<Vec<Task>> {
    let mut config = Config::default();
    config.in_turns = in_turns;
    let task = |mut replica: log::Replica<P>| -> Task {
        Box::new(move |batch, now, verdicts| {
            let ids = batch.claim().context("a received batch has a claim")?;
            let claim = Claim::new(0, ids.start()..ids.end());
            let given = black_box(replica.process(claim, now, batch.iter())?);
            verdicts.note((ids.start()..).zip(given).filter(|_| is_whole));
            Ok(())
        })
    };
    Ok(log::replicate(program.clone(), workers, &config)?.0.into_iter().map(task).collect())
}

fn sequenced<P: Program<Verdict: Send>>(
    program: &P,
    (records, loss): (usize, f64),
    work: u64,
    mut traffic: Traffic,
) -> Result<Rig> {
    let config = Config::default();
    let task = |mut replica: spray::Replica<P>| -> Task {
        Box::new(move |batch, _, verdicts| {
            let results = black_box(replica.process(batch.iter()));
            let numbers =
                batch.iter().filter_map(|frame| frame[SEQUENCE_AT..].first_chunk().copied());
            let numbers = numbers.map(|number| u32::from_be_bytes(number).into());
            let given = results.iter().flatten().map(|delivery| &delivery.verdict);
            // Records that are lost to both cores are skipped, which changes later verdicts.
            verdicts.note(numbers.zip(given).filter(|_| loss == 0.0));
            let failure = results.iter().find_map(|result| result.as_ref().err());
            failure.map_or(Ok(()), |&dropped| Err(dropped.into()))
        })
    };
    let tasks = spray::replicate(program.clone(), 2, &config)?.into_iter().map(task).collect();
    let mut sequencer = spray::Sequencer::<P>::new(2, records, &config)?;
    let (mut random, mut numbers) = (fastrand::Rng::with_seed(1), 0..);
    let source: Source = Box::new(move |nic| {
        let mut sent = 0;
        for ((index, frame), number) in traffic.round().enumerate().zip(&mut numbers) {
            let prefix = sequencer.frame(&frame, 0, time_of(number));
            // Each core gets the round's last frames, or its peer would wait out its patience.
            if random.f64() >= loss || index + 2 >= FRAMES {
                nic.model().inject(&[prefix.bytes, &frame].concat());
                sent += 1;
            }
        }
        sent
    });
    let mut rss = Rss::default();
    rss.key = spray::RSS_KEY;
    Rig::new(tasks, 2, rss, work, source)
}

fn sharing<S: Send + Sync + 'static>(state: S, task: fn(&S, &Batch, Duration)) -> Vec<Task> {
    let state = Arc::new(state);
    let worker = |state: Arc<S>| -> Task {
        Box::new(move |batch, now, _| {
            task(&state, batch, now);
            Ok(())
        })
    };
    vec![worker(state.clone()), worker(state)]
}

/// Measures the techniques against one worker, and checks the verdicts of those that promise a
/// sequential run's.
pub fn compare<P: Program<Verdict: Send>>(
    bench: &Bench,
    program: &P,
    techniques: &[Technique],
    work: u64,
    traffic: &Traffic,
) -> Result<Comparison> {
    let all = [Technique::Plain, Technique::Alone].iter().chain(techniques);
    bench.compare(all.map(|it| it.rig(program, work, traffic.clone())).collect::<Result<_>>()?)
}

impl Technique {
    fn rig<P: Program<Verdict: Send>>(
        self,
        program: &P,
        work: u64,
        mut traffic: Traffic,
    ) -> Result<Rig> {
        let locked = |_| Padded(Mutex::new(Sequential::new(program.clone(), 0)));
        let tasks = match self {
            Self::Plain => vec![plain(program)],
            Self::Alone => replicated(program, 1, false, true)?,
            Self::Sharded => {
                let shard = || replicated(program, 1, false, false);
                shard()?.into_iter().chain(shard()?).collect()
            }
            Self::Stateless => sharing((), |(), batch, _| {
                batch.iter().for_each(|frame| drop(black_box(P::event(&frame, 0))));
            }),
            Self::Replicated | Self::InTurns => {
                replicated(program, 2, self == Self::InTurns, true)?
            }
            Self::Sequenced { records, loss } => {
                return sequenced(program, (records, loss), work, traffic);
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
        let source: Source =
            Box::new(move |nic| traffic.round().inspect(|frame| nic.model().inject(frame)).count());
        Rig::new(tasks, queues, Rss::symmetric(), work, source)
    }
}
