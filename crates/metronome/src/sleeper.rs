//! Ways to sleep for microseconds.

use std::fs::File;
use std::marker::PhantomData;
use std::os::fd::AsRawFd;
use std::time::Duration;

use nix::errno::Errno;
use nix::sys::prctl;
use nix::time::{ClockId, ClockNanosleepFlags, clock_nanosleep};

use crate::error::{DEVICE, Error};
/// `HR_SLEEP_IOC_SLEEP` and `HR_SLEEP_MAX_NS` of the module's header.
const SLEEP_REQUEST: nix::sys::ioctl::ioctl_num_type = nix::request_code_none!(0xE6, 1);
const LONGEST_REQUEST: Duration = Duration::from_secs(1);

/// A way to give up the CPU.
pub trait Sleeper {
    /// Sleeps for at least `duration`, unless a signal handler runs first.
    ///
    /// # Errors
    ///
    /// If it did not sleep. Carrying on would be a busy loop.
    fn sleep(&mut self, duration: Duration) -> Result<(), Error>;

    /// What to call it in a report.
    fn name(&self) -> &'static str;
}

/// Linux's sleepers. Timer slack belongs to a thread, so each thread makes its own.
///
/// ```
/// use ixy_metronome::{Sleeper, SystemSleeper};
///
/// let mut sleeper = SystemSleeper::best()?;
/// sleeper.sleep(std::time::Duration::from_micros(20))?;
/// println!("slept with {}", sleeper.name());
/// # Ok::<(), ixy_metronome::Error>(())
/// ```
#[derive(Debug)]
pub struct SystemSleeper {
    kind: Kind,
    stays_on_its_thread: PhantomData<*const ()>,
}

#[derive(Debug)]
enum Kind {
    Module(File),
    Nanosleep { former_slack: libc::c_ulong },
    NanosleepWithSlack,
}

impl SystemSleeper {
    /// The [`module`](Self::module) if it is loaded, otherwise [`nanosleep`](Self::nanosleep).
    ///
    /// # Errors
    ///
    /// If the one that it chose cannot be used.
    pub fn best() -> Result<Self, Error> {
        match Self::module() {
            Err(Error::ModuleNotLoaded) => Self::nanosleep(),
            result => result,
        }
    }

    /// The `hr_sleep` kernel module.
    ///
    /// # Errors
    ///
    /// If it is not loaded, or its device cannot be opened.
    pub fn module() -> Result<Self, Error> {
        match File::open(DEVICE) {
            Ok(device) => Ok(Self::new(Kind::Module(device))),
            Err(error) => Err(match error.raw_os_error() {
                Some(libc::ENOENT | libc::ENODEV | libc::ENXIO) => Error::ModuleNotLoaded,
                _ => Error::ModuleUnusable(error),
            }),
        }
    }

    /// `clock_nanosleep`, with the thread's timer slack at 1 ns until the sleeper is dropped.
    ///
    /// # Errors
    ///
    /// If the slack cannot be set.
    pub fn nanosleep() -> Result<Self, Error> {
        let failed = |errno: Errno| Error::Sleep { sleeper: "nanosleep", cause: errno.into() };
        let former_slack = prctl::get_timerslack().map_err(failed)? as libc::c_ulong;
        prctl::set_timerslack(1).map_err(failed)?;
        Ok(Self::new(Kind::Nanosleep { former_slack }))
    }

    /// `clock_nanosleep` with the thread's timer slack as it is: 50 µs by default, which Linux may
    /// add to every sleep.
    pub fn nanosleep_with_slack() -> Self {
        Self::new(Kind::NanosleepWithSlack)
    }

    fn new(kind: Kind) -> Self {
        Self { kind, stays_on_its_thread: PhantomData }
    }
}

impl Sleeper for SystemSleeper {
    fn sleep(&mut self, duration: Duration) -> Result<(), Error> {
        let result = match &self.kind {
            Kind::Module(device) => sleep_in_module(device, duration),
            Kind::Nanosleep { .. } | Kind::NanosleepWithSlack => {
                let request = duration.min(Duration::from_secs(i32::MAX as u64)).into();
                clock_nanosleep(ClockId::CLOCK_MONOTONIC, ClockNanosleepFlags::empty(), &request)
                    .map(drop)
            }
        };
        match result {
            Ok(()) | Err(Errno::EINTR) => Ok(()),
            Err(errno) => Err(Error::Sleep { sleeper: self.name(), cause: errno.into() }),
        }
    }

    fn name(&self) -> &'static str {
        match self.kind {
            Kind::Module(_) => "hr_sleep",
            Kind::Nanosleep { .. } => "nanosleep",
            Kind::NanosleepWithSlack => "nanosleep with slack",
        }
    }
}

impl Drop for SystemSleeper {
    fn drop(&mut self) {
        if let Kind::Nanosleep { former_slack } = self.kind {
            // The same call succeeded when the sleeper was made.
            _ = prctl::set_timerslack(former_slack);
        }
    }
}

#[allow(unsafe_code)]
fn sleep_in_module(device: &File, mut remaining: Duration) -> nix::Result<()> {
    while !remaining.is_zero() {
        let part = remaining.min(LONGEST_REQUEST);
        let nanoseconds = part.as_nanos() as libc::c_ulong;
        // SAFETY: the descriptor is open, and the request's argument is a number, not an address.
        Errno::result(unsafe { libc::ioctl(device.as_raw_fd(), SLEEP_REQUEST, nanoseconds) })?;
        remaining -= part;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::io::Write;
    use std::process::{Command, Stdio};

    use super::*;

    /// Rust links with `cc`, so there is one wherever this test was built.
    #[test]
    fn the_constants_are_those_of_the_header() {
        let header = concat!(env!("CARGO_MANIFEST_DIR"), "/../../kmod/hr_sleep.h");
        let program = format!(
            r#"_Static_assert(HR_SLEEP_IOC_SLEEP == {SLEEP_REQUEST}, "request");
               _Static_assert(HR_SLEEP_MAX_NS == {}, "bound");
               _Static_assert(!__builtin_strcmp("/dev/" HR_SLEEP_NAME, "{DEVICE}"), "name");"#,
            LONGEST_REQUEST.as_nanos()
        );
        let mut compiler = Command::new("cc")
            .args(["-fsyntax-only", "-include", header, "-x", "c", "-"])
            .stdin(Stdio::piped())
            .spawn()
            .unwrap();
        compiler.stdin.take().unwrap().write_all(program.as_bytes()).unwrap();
        assert!(compiler.wait().unwrap().success());
    }

    #[test]
    fn a_device_that_does_not_sleep_is_an_error() {
        let mut sleeper = SystemSleeper::new(Kind::Module(File::open("/dev/null").unwrap()));
        let message = sleeper.sleep(Duration::from_micros(1)).unwrap_err().to_string();
        // QEMU's user mode refuses an unknown ioctl itself, with another error.
        let causes = ["Inappropriate ioctl", "Function not implemented"];
        let cause = message.strip_prefix("cannot sleep with hr_sleep: ").unwrap_or_default();
        assert!(causes.iter().any(|known| cause.starts_with(known)), "{message}");
    }

    #[test]
    fn nanosleep_removes_the_slack_and_puts_it_back() {
        prctl::set_timerslack(70_000).unwrap();
        let sleeper = SystemSleeper::nanosleep().unwrap();
        assert_eq!(prctl::get_timerslack(), Ok(1));
        drop(sleeper);
        assert_eq!(prctl::get_timerslack(), Ok(70_000));
    }
}
