//! Ctrl-C and SIGTERM.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::flag;

use crate::RunHandle;

const LOOK_INTERVAL: Duration = Duration::from_millis(50);
/// Tools such as `timeout` deliver a signal twice, so the second must not kill at once.
const GRACE: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(super) struct Signals {
    received: Arc<AtomicBool>,
    /// While it is set, a signal kills the process as it would without a handler.
    fatal: Arc<AtomicBool>,
}

impl Signals {
    pub fn catch() -> io::Result<Self> {
        let signals = Self::default();
        for signal in [SIGINT, SIGTERM] {
            flag::register_conditional_default(signal, signals.fatal.clone())?;
            flag::register(signal, signals.received.clone())?;
        }
        Ok(signals)
    }

    /// Stops the run at the first signal. Returns when it has ended, or has had time to.
    pub fn stop_run(&self, run: &RunHandle) {
        while !self.received.load(Ordering::Relaxed) {
            if run.wait(LOOK_INTERVAL) {
                return;
            }
        }
        run.stop();
        self.fatal.store(!run.wait(GRACE), Ordering::Relaxed);
    }
}
