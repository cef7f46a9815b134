//! Stands in for the scheduler: stops a thread wherever it happens to be.
#![allow(unsafe_code)]

use std::ffi::c_int;
use std::os::unix::thread::JoinHandleExt;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Mutex, PoisonError};
use std::thread;
use std::time::{Duration, Instant};

use nix::libc::{SIGUSR2, pthread_kill};
use nix::sys::signal::{SigHandler, Signal, signal};

use super::netns::{DEADLINE, wait_until};

static HOLD: AtomicBool = AtomicBool::new(false);
static FROZEN: AtomicBool = AtomicBool::new(false);

/// It thaws by itself in the end, so that a test which waits for it fails instead of hanging.
extern "C" fn stand_still(_: c_int) {
    FROZEN.store(true, SeqCst);
    let start = Instant::now();
    while HOLD.load(SeqCst) && start.elapsed() < DEADLINE / 2 {
        thread::sleep(Duration::from_micros(100));
    }
    FROZEN.store(false, SeqCst);
}

/// Runs `step` over and over on another thread. That is frozen at a random point `times` times,
/// and each time `meanwhile` must come to its end without it.
pub fn while_frozen(
    times: usize,
    mut step: impl FnMut() + Send + 'static,
    mut meanwhile: impl FnMut(),
) {
    static TURN: Mutex<()> = Mutex::new(());
    let _turn = TURN.lock().unwrap_or_else(PoisonError::into_inner);
    // SAFETY: the handler only uses atomics, reads the clock and sleeps.
    unsafe { signal(Signal::SIGUSR2, SigHandler::Handler(stand_still)) }.unwrap();
    let (has_stepped, is_over) =
        (Arc::new(AtomicBool::new(false)), Arc::new(AtomicBool::new(false)));
    let flags = (has_stepped.clone(), is_over.clone());
    let other = thread::spawn(move || {
        while !flags.1.load(SeqCst) {
            step();
            flags.0.store(true, SeqCst);
        }
    });
    let mut was_needed = false;
    for _ in 0..times {
        has_stepped.store(false, SeqCst);
        wait_until("the other thread runs", || has_stepped.load(SeqCst));
        HOLD.store(true, SeqCst);
        // SAFETY: the thread has not been joined, so its handle is valid.
        assert_eq!(unsafe { pthread_kill(other.as_pthread_t(), SIGUSR2) }, 0);
        wait_until("the other thread is frozen", || FROZEN.load(SeqCst));
        meanwhile();
        was_needed = !FROZEN.load(SeqCst);
        HOLD.store(false, SeqCst);
        wait_until("the other thread has thawed", || !FROZEN.load(SeqCst));
        if was_needed {
            break;
        }
    }
    is_over.store(true, SeqCst);
    other.join().unwrap();
    assert!(!was_needed, "a frozen thread has held this one up");
}
