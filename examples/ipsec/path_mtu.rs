//! The MTU of the way to a tunnel's peer, as routers report it (RFC 1191, RFC 8201).

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::time::Duration;

/// The least that is believed, for IPv4 and for IPv6, since anybody can forge a report.
const LEAST: [usize; 2] = [576, 1280];
/// After this long the path may have become wider, and larger packets are tried again.
const LIFETIME: Duration = Duration::from_secs(600);

pub fn least(is_ipv4: bool) -> usize {
    LEAST[usize::from(!is_ipv4)]
}

pub struct PathMtu {
    configured: usize,
    least: usize,
    current: AtomicUsize,
    /// In seconds of the run. If a report and the expiry race, a router merely has to report again.
    expires: AtomicU64,
}

impl PathMtu {
    pub fn new(configured: Option<usize>, is_ipv4: bool) -> Self {
        let configured = configured.unwrap_or(usize::MAX);
        let (current, expires) = (configured.into(), u64::MAX.into());
        Self { configured, least: least(is_ipv4), current, expires }
    }

    #[inline]
    pub fn get(&self) -> usize {
        self.current.load(Relaxed)
    }

    /// Takes a router's report. Returns whether it has lowered the MTU; none can raise it.
    pub fn lower(&self, reported: usize, now: Duration) -> bool {
        let mtu = reported.max(self.least);
        let is_lower = self.current.fetch_min(mtu, Relaxed) > mtu;
        if is_lower {
            self.expires.store((now + LIFETIME).as_secs(), Relaxed);
        }
        is_lower
    }

    pub fn expire(&self, now: Duration) {
        if now.as_secs() >= self.expires.load(Relaxed) {
            self.expires.store(u64::MAX, Relaxed);
            self.current.store(self.configured, Relaxed);
        }
    }
}
