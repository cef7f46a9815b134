//! Telling systemd how the program is, by the protocol of sd_notify(3).

use std::os::linux::net::SocketAddrExt;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::time::Duration;
use std::{env, io, process};

use nix::time::{ClockId, clock_gettime};

use crate::RunHandle;

/// Reports that the run is ready, and feeds the watchdog while no worker hangs, until the run ends.
pub(super) fn follow(run: &RunHandle) {
    notify("READY=1");
    let interval = watchdog_timeout().map(|timeout| timeout / 3);
    while !run.wait_for_stop(interval.unwrap_or(Duration::MAX)) {
        if run.hung_workers().is_empty() {
            notify("WATCHDOG=1");
        }
    }
    notify("STOPPING=1");
}

/// Announces `reload` as a service of `Type=notify-reload` must.
pub(super) fn reloading<T>(reload: impl FnOnce() -> T) -> T {
    let now = clock_gettime(ClockId::CLOCK_MONOTONIC).map_or(Duration::ZERO, Duration::from);
    notify(&format!("RELOADING=1\nMONOTONIC_USEC={}", now.as_micros()));
    let outcome = reload();
    notify("READY=1");
    outcome
}

fn watchdog_timeout() -> Option<Duration> {
    let is_for_another = env::var("WATCHDOG_PID").is_ok_and(|pid| pid.parse() != Ok(process::id()));
    let microseconds = env::var("WATCHDOG_USEC").ok()?.parse().ok()?;
    (microseconds > 0 && !is_for_another).then(|| Duration::from_micros(microseconds))
}

fn notify(message: &str) {
    let Some(name) = env::var_os("NOTIFY_SOCKET") else { return };
    let send = || -> io::Result<usize> {
        let address = match name.as_bytes() {
            [b'@', name @ ..] => SocketAddr::from_abstract_name(name)?,
            _ => SocketAddr::from_pathname(&name)?,
        };
        let socket = UnixDatagram::unbound()?;
        socket.set_write_timeout(Some(Duration::from_secs(1)))?;
        socket.send_to_addr(message.as_bytes(), &address)
    };
    if let Err(error) = send() {
        tracing::warn!("{}: cannot notify the service manager: {error}", name.display());
    }
}
