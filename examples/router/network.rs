//! What the workers share, and what a reload replaces.

use std::sync::Arc;

use ixy_nf::net::{HostConfig, PrefixTable, is_routable};
use ixy_nf::packet::Prefix;

use super::route_file::{RouteFile, Target};

pub struct Network {
    pub routes: PrefixTable<Target>,
    pub(super) host: Arc<HostConfig>,
}

impl Network {
    /// A `promiscuous` router also routes frames for the Ethernet addresses of others.
    pub fn new(file: RouteFile, promiscuous: bool) -> ixy_nf::Result<Self> {
        let mut host = HostConfig::new(file.addresses);
        (host.neighbours, host.promiscuous) = (file.neighbours.into_iter().collect(), promiscuous);
        let own = host.addresses.iter().map(|own| own.address).filter(|&own| is_routable(own));
        let own = own.map(|address| (Prefix::host(address), Target::Local));
        Ok(Self {
            routes: PrefixTable::new(file.routes.into_iter().chain(own))?,
            host: host.into(),
        })
    }
}
