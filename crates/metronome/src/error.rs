//! What can go wrong.

use std::io;

/// The device of the `hr_sleep` module.
pub(crate) const DEVICE: &str = "/dev/hr_sleep";

/// An error of the scheduler or of a sleeper.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A setting is out of range.
    #[error("{0}")]
    Config(String),
    /// The `hr_sleep` module was asked for and is not there.
    #[error("{DEVICE} is missing: the hr_sleep module is not loaded; run `modprobe hr_sleep`")]
    ModuleNotLoaded,
    /// The module's device is there and cannot be opened.
    #[error("cannot open {DEVICE}: {0}; install the module's udev rule, or unload the module")]
    ModuleUnusable(io::Error),
    /// A sleep, or preparing the thread for it, failed.
    #[error(
        "cannot sleep with {sleeper}: {cause}; check what restricts this process's system calls"
    )]
    Sleep {
        /// The sleeper's name.
        sleeper: &'static str,
        /// What the system said.
        cause: io::Error,
    },
    /// Waiting for an idle source failed.
    #[error("cannot wait for the idle source: {0}; turn parking off to poll it instead")]
    Park(io::Error),
}
