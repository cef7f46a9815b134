//! What the workers share: the tunnels, with their sequence numbers, windows and MTUs, and the rules.

use std::collections::{HashMap, HashSet};
use std::fs::File;
use std::io::Read;
use std::net::IpAddr;
use std::ops::RangeInclusive;
use std::sync::{Mutex, MutexGuard, PoisonError};

use ixy_nf::net::Reassembly;
use ixy_nf::{Error, Result};

use super::esp::Association;
use super::key_file::Config;
use super::path_mtu::PathMtu;
use super::policy::Policy;
use super::replay::Window;
use super::state_file::StateFile;
use super::tunnel::Tunnel;

/// The sequence numbers that one write to the state file covers, and so the most that a crash costs.
pub const RESERVATION: u32 = 1 << 24;

struct Numbers {
    used: u32,
    /// The state file says that numbers up to this one may have been used.
    reserved: u32,
}

pub struct LiveTunnel {
    pub keys: Tunnel,
    pub path_mtu: PathMtu,
    numbers: Mutex<Numbers>,
    window: Mutex<Window>,
}

impl LiveTunnel {
    pub fn window(&self) -> MutexGuard<'_, Window> {
        lock(&self.window)
    }

    pub fn has_sent(&self, sequence: u32) -> bool {
        (1..=lock(&self.numbers).used).contains(&sequence)
    }
}

pub struct Database {
    pub tunnels: Vec<LiveTunnel>,
    pub policy: Policy,
    pub local_addresses: HashSet<IpAddr>,
    pub by_inbound_spi: HashMap<u32, usize>,
    /// A peer chooses the SPIs that it receives with, so they are unique only with its address.
    pub by_peer_and_outbound_spi: HashMap<(IpAddr, u32), usize>,
    /// The random half of each IV, which keeps runs apart even if the state file is lost.
    pub epoch: u32,
    /// For ESP packets that arrive in fragments.
    pub reassembly: Reassembly,
    state: Mutex<Vec<StateFile>>,
}

impl Database {
    /// Only keys that will never be used again can do without a state file. Of several, the highest
    /// numbers count, and all are kept up to date.
    pub fn new(config: Config, state: impl IntoIterator<Item = StateFile>) -> Result<Self> {
        let mut epoch = [0; 4];
        File::open("/dev/urandom")
            .and_then(|mut random| random.read_exact(&mut epoch))
            .map_err(|error| Error::os("/dev/urandom", "read it", error))?;
        let (Config { tunnels, policy, .. }, state) = (config, Vec::from_iter(state));
        let saved = |key: &Association| {
            state.iter().map(|file| file.get(key.fingerprint())).max().unwrap_or(0)
        };
        let outbound = tunnels.iter().map(|tunnel| (tunnel.peer, tunnel.outbound.spi));
        let bring_up = |keys: Tunnel| {
            let used = saved(&keys.outbound);
            LiveTunnel {
                path_mtu: PathMtu::new(keys.mtu, keys.local.is_ipv4()),
                numbers: Mutex::new(Numbers { used, reserved: used }),
                window: Mutex::new(Window::above(saved(&keys.inbound))),
                keys,
            }
        };
        Ok(Self {
            local_addresses: tunnels.iter().map(|tunnel| tunnel.local).collect(),
            by_inbound_spi: tunnels.iter().map(|tunnel| tunnel.inbound.spi).zip(0..).collect(),
            by_peer_and_outbound_spi: outbound.zip(0..).collect(),
            tunnels: tunnels.into_iter().map(bring_up).collect(),
            policy,
            epoch: u32::from_ne_bytes(epoch),
            reassembly: Reassembly::default(),
            state: Mutex::new(state),
        })
    }

    /// Saves exactly how far each direction has come.
    pub fn close(self) -> Result<()> {
        let numbers =
            self.tunnels.iter().flat_map(|LiveTunnel { keys, numbers, window, .. }| {
                let (sent, received) = (lock(numbers).used, lock(window).highest());
                [(keys.outbound.fingerprint(), sent), (keys.inbound.fingerprint(), received)]
            });
        self.save(&numbers.collect::<Vec<_>>())
    }

    /// Sequence numbers that nobody else gets: `count` of them, or the last that the key has.
    pub fn take_numbers(&self, tunnel: usize, count: u32) -> Result<RangeInclusive<u32>> {
        let LiveTunnel { keys, numbers, .. } = &self.tunnels[tunnel];
        let mut numbers = lock(numbers);
        let last = numbers.used.saturating_add(count);
        if last > numbers.reserved {
            let reserved = last.saturating_add(RESERVATION);
            self.save(&[(keys.outbound.fingerprint(), reserved)])?;
            if reserved == u32::MAX {
                let spi = keys.outbound.spi;
                tracing::warn!("SPI {spi:#x} is running out of sequence numbers; change its key");
            }
            numbers.reserved = reserved;
        }
        let mut taken = std::mem::replace(&mut numbers.used, last)..=last;
        taken.next();
        Ok(taken)
    }

    fn save(&self, numbers: &[(u64, u32)]) -> Result<()> {
        lock(&self.state).iter_mut().try_for_each(|file| file.set(numbers.iter().copied()))
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
