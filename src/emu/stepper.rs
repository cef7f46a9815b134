//! The one thread that steps every software NIC in real time.
//!
//! A doorbell is a plain store, which wakes nobody. So the thread polls: flat out while frames
//! move, and ever more rarely once they stop.

use std::panic::{self, AssertUnwindSafe};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, Weak};
use std::thread;
use std::time::{Duration, Instant};

use super::device::Adapter;
use crate::{Error, Result, lock};

/// How long after the last frame, and before the next one that is due, the thread stays awake.
const AWAKE: Duration = Duration::from_micros(150);
const LONGEST_SLEEP: Duration = Duration::from_millis(1);

/// NICs that the thread has yet to pick up, or `None` while there is no thread.
static ARRIVALS: Mutex<Option<Vec<Entry>>> = Mutex::new(None);
static HAS_ARRIVALS: AtomicBool = AtomicBool::new(false);

struct Entry {
    nic: Weak<Adapter>,
    /// The moment at which it arrived, and what its own clock said then.
    arrived: (Instant, Duration),
}

/// Steps `nic` until it is dropped. The thread ends with its last NIC.
pub(super) fn add(nic: &Arc<Adapter>) -> Result<()> {
    let mut arrivals = lock(&ARRIVALS);
    if arrivals.is_none() {
        let spawned = thread::Builder::new().name("ixy-emu".into()).spawn(run);
        spawned.map_err(|error| Error::os(&nic.name, "start its thread", error))?;
    }
    let entry = Entry { nic: Arc::downgrade(nic), arrived: (Instant::now(), nic.now()) };
    arrivals.get_or_insert_default().push(entry);
    HAS_ARRIVALS.store(true, Ordering::Relaxed);
    Ok(())
}

fn run() {
    let mut nics = Vec::new();
    let mut last_frame = Instant::now();
    while pick_up_arrivals(&mut nics) {
        let now = Instant::now();
        let mut moved = false;
        nics.retain(|entry| entry.visit(|nic| moved |= step(nic, entry.clock(now))).is_some());
        if moved {
            last_frame = now;
            continue;
        }
        let silence = now - last_frame;
        let nap = (silence.saturating_sub(AWAKE) / 4).min(LONGEST_SLEEP);
        let due = nics.iter().filter(|_| !nap.is_zero()).filter_map(|entry| entry.due_in(now));
        match due.map(|due| due.saturating_sub(AWAKE)).fold(nap, Duration::min) {
            Duration::ZERO => thread::yield_now(),
            nap => thread::sleep(nap),
        }
    }
}

/// A wire that panics has ended, and its NIC keeps the error. The thread goes on for the others.
fn step(nic: &Adapter, now: Duration) -> bool {
    panic::catch_unwind(AssertUnwindSafe(|| nic.step_to(now))).unwrap_or(false)
}

/// Returns whether there is anything left to step.
fn pick_up_arrivals(nics: &mut Vec<Entry>) -> bool {
    if nics.is_empty() || HAS_ARRIVALS.load(Ordering::Relaxed) {
        let mut arrivals = lock(&ARRIVALS);
        HAS_ARRIVALS.store(false, Ordering::Relaxed);
        nics.extend(arrivals.take().into_iter().flatten());
        *arrivals = (!nics.is_empty()).then(Vec::new);
    }
    !nics.is_empty()
}

impl Entry {
    /// Runs `call` on the NIC, unless that has been dropped.
    fn visit<T>(&self, call: impl FnOnce(&Adapter) -> T) -> Option<T> {
        let nic = self.nic.upgrade()?;
        let answer = call(&nic);
        if let Some(last) = Arc::into_inner(nic) {
            // Dropping its wires may block or panic. Without a thread for that, it happens here.
            let _ = thread::Builder::new().spawn(move || drop(last));
        }
        Some(answer)
    }

    fn clock(&self, now: Instant) -> Duration {
        self.arrived.1 + now.saturating_duration_since(self.arrived.0)
    }

    fn due_in(&self, now: Instant) -> Option<Duration> {
        Some(self.visit(|nic| nic.model.next_deadline())??.saturating_sub(self.clock(now)))
    }
}
