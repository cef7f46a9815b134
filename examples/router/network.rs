//! What the workers share: routes, the router's own addresses, and its neighbours.

use std::net::{IpAddr, Ipv6Addr};

use ixy_nf::MacAddress;

use super::neighbours::Neighbours;
use super::packet::{Station, is_link_local};
use super::prefix_table::{Prefix, PrefixTable, address_bits, left_aligned};
use super::route_file::{RouteFile, Target};

pub struct Network {
    pub(super) routes: PrefixTable<Target>,
    pub(super) neighbours: Neighbours,
    macs: Vec<MacAddress>,
    addresses: Vec<Station>,
}

impl Network {
    /// `macs` has the address of each port that `file` was parsed for.
    pub fn new(file: RouteFile, macs: impl IntoIterator<Item = MacAddress>) -> Self {
        let RouteFile { routes, mut addresses, neighbours, .. } = file;
        let macs: Vec<_> = macs.into_iter().collect();
        let link_locals = macs.iter().zip(0..);
        addresses.extend(
            link_locals.map(|(&mac, port)| Station { port, address: link_local(mac).into() }),
        );
        let own = addresses.iter().filter(|own| !is_link_local(own.address));
        let own = own.filter_map(|own| Prefix::containing(own.address, address_bits(own.address)));
        let routes =
            PrefixTable::new(routes.into_iter().chain(own.map(|own| (own, Target::Local))));
        Self { routes, neighbours: Neighbours::new(neighbours), macs, addresses }
    }

    #[inline]
    pub(super) fn mac(&self, port: u8) -> MacAddress {
        self.macs[usize::from(port)]
    }

    pub(super) fn owns(&self, station: Station) -> bool {
        self.addresses.contains(&station)
    }

    /// The address from which to talk to `peer`: one of its scope, on its link, and most like it.
    pub(super) fn address_for(&self, peer: Station) -> Option<IpAddr> {
        let usable = self.addresses.iter().filter(|own| {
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

/// The modified EUI-64 address of RFC 4291, appendix A.
pub(super) fn link_local(MacAddress([a, b, c, d, e, f]): MacAddress) -> Ipv6Addr {
    [0xfe, 0x80, 0, 0, 0, 0, 0, 0, a ^ 2, b, c, 0xff, 0xfe, d, e, f].into()
}
