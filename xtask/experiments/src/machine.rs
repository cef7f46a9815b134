//! Cores, and work to give them.

use std::hint::{black_box, spin_loop};
use std::ops::Range;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use nix::sched::{CpuSet, sched_getaffinity, sched_setaffinity};
use nix::time::ClockId;
use nix::unistd::Pid;

/// The cores that the calling thread may run on. Ask before pinning it.
///
/// # Errors
///
/// If there are fewer than `needed`.
pub fn cores(needed: usize) -> Result<Vec<usize>> {
    let allowed = sched_getaffinity(Pid::from_raw(0))?;
    let cores: Vec<_> =
        (0..CpuSet::count()).filter(|&core| allowed.is_set(core) == Ok(true)).collect();
    ensure!(cores.len() >= needed, "this experiment needs {needed} cores and has {cores:?}");
    Ok(cores)
}

/// Pins the calling thread, and so the threads that it starts from now on.
///
/// # Errors
///
/// If the process may not use that core.
pub fn pin_to_core(core: usize) -> Result<()> {
    let mut set = CpuSet::new();
    set.set(core)
        .and_then(|()| sched_setaffinity(Pid::from_raw(0), &set))
        .with_context(|| format!("cannot pin a thread to core {core}"))
}

/// The CPU time that the calling thread has used.
pub fn thread_cpu_time() -> Duration {
    ClockId::CLOCK_THREAD_CPUTIME_ID.now().expect("Linux has this clock").into()
}

/// A line's round trip between two cores that share a cache. It is shorter between the hardware
/// threads of one core.
pub const NEAR: Range<Duration> = Duration::from_nanos(45)..Duration::from_nanos(200);

/// The time for a cache line to go from one core to another and back. On a virtual machine it
/// changes as the host moves the cores, so record it beside each result. Takes a few milliseconds.
///
/// # Errors
///
/// If the cores are the same, or the process may not use them.
pub fn cache_line_round_trip(first: usize, second: usize) -> Result<Duration> {
    const TRIPS: u32 = 1000;
    const SAMPLES: usize = 9;
    const ABANDONED: u64 = u64::MAX;
    ensure!(first != second, "a round trip needs two different cores");

    let ball = AtomicU64::new(0);
    let play = |core: usize, mut turn: u64| -> Result<Duration> {
        pin_to_core(core).inspect_err(|_| ball.store(ABANDONED, Ordering::Relaxed))?;
        let mut samples = [(); SAMPLES].map(|()| {
            let start = Instant::now();
            for _ in 0..TRIPS {
                while ball.load(Ordering::Relaxed) < turn {
                    spin_loop();
                }
                ball.fetch_max(turn + 1, Ordering::Relaxed);
                turn += 2;
            }
            start.elapsed() / TRIPS
        });
        samples.sort_unstable();
        Ok(samples[SAMPLES / 2])
    };
    thread::scope(|scope| {
        let players = [scope.spawn(|| play(first, 0)), scope.spawn(|| play(second, 1))];
        let [server, returner] = players.map(|player| player.join().expect("no player panics"));
        returner.and(server)
    })
}

/// A fixed amount of computation that stands in for a network function's work on a packet.
///
/// It reads no clock and no shared memory, so it takes longer when its thread is preempted, as real
/// work does.
#[derive(Debug, Clone, Copy)]
pub struct BusyWork {
    steps: f64,
}

impl BusyWork {
    /// Work that takes about this many nanoseconds. The first call calibrates, for some 20 ms.
    pub fn nanoseconds(nanoseconds: u64) -> Self {
        static STEPS_PER_NANOSECOND: OnceLock<f64> = OnceLock::new();
        let speed = STEPS_PER_NANOSECOND.get_or_init(|| {
            const STEPS: u64 = 1 << 20;
            crate::median((0..15).map(|_| {
                let start = Instant::now();
                compute(STEPS);
                STEPS as f64 / start.elapsed().as_nanos() as f64
            }))
        });
        Self { steps: nanoseconds as f64 * speed }
    }

    /// Does the work once for each of `packets`. One call for a whole batch is the most exact,
    /// since the processor overlaps the ends of separate calls.
    #[inline]
    pub fn run(&self, packets: usize) {
        compute((self.steps * packets as f64) as u64);
    }
}

/// Each step needs the result of the one before, so none can be skipped or overlapped.
#[inline]
fn compute(steps: u64) {
    let mut state = black_box(1u64);
    for _ in 0..steps {
        state = state.wrapping_mul(0x9e37_79b9_7f4a_7c15).rotate_left(23);
    }
    black_box(state);
}
