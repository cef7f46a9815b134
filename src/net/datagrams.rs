//! A bounded table of datagrams whose fragments are on their way.

use std::collections::{BTreeMap, HashMap};
use std::net::IpAddr;
use std::time::Duration;

use ixy_packet::{Ethernet, Fragment, Packet};

/// As Linux's `ipfrag_high_thresh`.
const ROOM: usize = 4 << 20;
/// What a datagram or a stored fragment counts for besides its bytes.
pub(super) const OVERHEAD: usize = 256;

/// What the fragments of one datagram have in common.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct DatagramId {
    port: usize,
    vlan: Option<u16>,
    source: IpAddr,
    destination: IpAddr,
    /// IPv4 only.
    protocol: Option<u8>,
    identification: u32,
}

impl DatagramId {
    pub fn new(packet: &Packet<&[u8]>, fragment: &Fragment<'_>, port: usize) -> Self {
        let link = Ethernet::parse(&packet.frame()[..packet.network_offset()]);
        Self {
            port,
            vlan: link.ok().and_then(|link| link.vlan()),
            source: packet.source(),
            destination: packet.destination(),
            protocol: packet.is_ipv4().then(|| packet.protocol()),
            identification: fragment.identification,
        }
    }
}

/// What is kept of one datagram.
pub(super) trait Stored: Default {
    /// How many fragments are lost if it is given up.
    fn fragments(&self) -> usize;
    /// Their bytes.
    fn bytes(&self) -> usize;
}

fn cost(stored: &impl Stored) -> usize {
    (1 + stored.fragments()) * OVERHEAD + stored.bytes()
}

/// When the room runs out the oldest datagram gives way. Fragments travel close together, so even in
/// a flood a real datagram is whole before its turn comes.
#[derive(Debug, Default)]
pub(super) struct Datagrams<S> {
    by_id: HashMap<DatagramId, (u64, S)>,
    by_age: BTreeMap<u64, (DatagramId, Duration)>,
    next_serial: u64,
    cost: usize,
}

impl<S: Stored> Datagrams<S> {
    /// Lets `change` work on a datagram, which is added if it is new.
    pub fn update<T>(
        &mut self,
        id: DatagramId,
        now: Duration,
        change: impl FnOnce(&mut S) -> T,
    ) -> T {
        let (_, stored) = self.by_id.entry(id).or_insert_with(|| {
            self.next_serial += 1;
            self.by_age.insert(self.next_serial, (id, now));
            self.cost += cost(&S::default());
            (self.next_serial, S::default())
        });
        self.cost -= cost(stored);
        let result = change(stored);
        self.cost += cost(stored);
        result
    }

    pub fn remove(&mut self, id: DatagramId) -> Option<S> {
        let (serial, stored) = self.by_id.remove(&id)?;
        self.by_age.remove(&serial);
        self.cost -= cost(&stored);
        Some(stored)
    }

    /// Gives up the datagrams that began `timeout` ago or more, and the oldest of the rest while the
    /// room is exceeded. Returns how many fragments they had.
    pub fn expire(&mut self, now: Duration, timeout: Duration) -> usize {
        let mut lost = 0;
        while let Some((_, &(id, began))) = self.by_age.first_key_value()
            && (self.cost > ROOM || now.saturating_sub(began) >= timeout)
        {
            lost += self.remove(id).map_or(0, |stored| stored.fragments());
        }
        lost
    }
}
