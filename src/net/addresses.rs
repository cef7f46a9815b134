//! A host's own addresses.

use std::collections::BTreeMap;
use std::net::IpAddr;

use super::station::{Station, is_link_local, left_aligned, link_local};
use crate::MacAddress;

/// What a [`Host`](super::Host) is told about itself and its links.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct HostConfig {
    /// Its addresses. Each port also has the IPv6 link-local one of its Ethernet address.
    pub addresses: Vec<Station>,
    /// Neighbours that are never asked for their Ethernet address.
    pub neighbours: BTreeMap<Station, MacAddress>,
    /// Also admit frames for the Ethernet addresses of others, such as those of a capture.
    pub promiscuous: bool,
}

impl HostConfig {
    /// A host with these addresses.
    pub fn new(addresses: impl IntoIterator<Item = Station>) -> Self {
        Self { addresses: addresses.into_iter().collect(), ..Self::default() }
    }

    /// Whether the host has this address on this link, where its Ethernet address is `mac`.
    pub(super) fn is_own(&self, station: Station, mac: MacAddress) -> bool {
        self.addresses.contains(&station) || station.address == link_local(mac)
    }

    /// The address from which to talk to `peer`: one of its scope, on its link, and most like it.
    pub(super) fn address_for(&self, peer: Station, mac: MacAddress) -> Option<IpAddr> {
        let automatic = Station { address: link_local(mac).into(), ..peer };
        let usable = self.addresses.iter().chain([&automatic]).filter(|own| {
            own.address.is_ipv4() == peer.address.is_ipv4()
                && (own.port == peer.port || !is_link_local(own.address))
        });
        let best = usable.max_by_key(|own| {
            let same_scope = is_link_local(own.address) == is_link_local(peer.address);
            let difference = left_aligned(own.address) ^ left_aligned(peer.address);
            (same_scope, own.port == peer.port, difference.leading_zeros())
        });
        best.map(|own| own.address)
    }
}
