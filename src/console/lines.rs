//! Lines for standard error. A thread of their own writes them, since a pipe or a terminal can
//! block for as long as its reader likes.

use std::fmt::Display;
use std::io::{Write, stderr};
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};
use std::thread;
use std::time::{Duration, Instant};

use nix::sys::signal::{SigSet, Signal};

const MOST_WAITING_LINES: usize = 1024;
/// How long [`flush`] waits for a reader that takes nothing.
const PATIENCE: Duration = Duration::from_secs(2);

/// None if no thread could be started.
static QUEUE: LazyLock<Option<SyncSender<Vec<u8>>>> = LazyLock::new(|| {
    let (queue, lines) = sync_channel(MOST_WAITING_LINES);
    let writer = thread::Builder::new().name("ixy-stderr".into());
    writer.spawn(move || write_lines(&lines)).ok().map(|_| queue)
});
static QUEUED: AtomicU64 = AtomicU64::new(0);
static WRITTEN: AtomicU64 = AtomicU64::new(0);
static LOST: AtomicU64 = AtomicU64::new(0);

/// One line on standard error. If too many wait already, it is counted instead.
pub(crate) fn say(line: impl Display) {
    enqueue(format!("{line}\n").into_bytes());
}

pub(super) fn enqueue(line: Vec<u8>) {
    match &*QUEUE {
        Some(queue) => {
            let count = if queue.try_send(line).is_ok() { &QUEUED } else { &LOST };
            count.fetch_add(1, SeqCst);
        }
        None => drop(stderr().write_all(&line)),
    }
}

/// Waits until all lines so far are written, or their reader has stopped taking them.
pub(crate) fn flush() {
    let (goal, mut written, mut since) =
        (QUEUED.load(SeqCst), WRITTEN.load(SeqCst), Instant::now());
    while written < goal && since.elapsed() < PATIENCE {
        thread::sleep(Duration::from_micros(200));
        if std::mem::replace(&mut written, WRITTEN.load(SeqCst)) != written {
            since = Instant::now();
        }
    }
}

fn write_lines(lines: &Receiver<Vec<u8>>) {
    // Under `stty tostop`, this signal would stop the whole of a background job that writes.
    let _ = SigSet::from(Signal::SIGTTOU).thread_block();
    for line in lines {
        // If nobody listens any more, there is nobody to tell.
        let _ = stderr().write_all(&line);
        if WRITTEN.load(SeqCst) + 1 >= QUEUED.load(SeqCst)
            && let lost @ 1.. = LOST.swap(0, SeqCst)
        {
            let _ = writeln!(stderr(), " WARN {lost} lines were lost: standard error was not read");
        }
        WRITTEN.fetch_add(1, SeqCst);
    }
}
