//! DPDK's whole programs, whose C is in `programs/`.

use std::ffi::c_void;
use std::ptr::NonNull;

use anyhow::{Context, Result};
use ixy_nf::emu::{Nic, NicBuilder};

use super::{Dpdk, Offloads};
use crate::bench::{Case, Driver};
use crate::rival::{Findings, LinkAddresses, Mapping, Rival, Route, Tunnel};

type State = NonNull<c_void>;

unsafe extern "C" {
    fn shim_port_id(port: *mut c_void) -> u16;
    fn open_touch() -> Option<State>;
    fn open_metadata() -> Option<State>;
    fn open_only_ip() -> Option<State>;
    fn open_tx_checksum() -> Option<State>;
    fn open_router(
        is_ipv6: bool,
        routes: *const Route,
        route_count: usize,
        hops: *const LinkAddresses,
        hop_count: usize,
    ) -> Option<State>;
    fn open_counter(flows: usize) -> Option<State>;
    fn open_nat(
        is_outbound: bool,
        mappings: *const Mapping,
        count: usize,
        hops: *const LinkAddresses,
        hop_count: usize,
    ) -> Option<State>;
    fn open_gateway(tunnel: &Tunnel) -> Option<State>;
    fn run_program(state: State, port: u16, frames: usize) -> usize;
    fn close_program(state: State) -> Findings;
}

/// A program on its port. Its tables are freed only by [`close`](Self::close).
pub struct DpdkProgram {
    state: State,
    port_id: u16,
    port: Dpdk,
}

impl DpdkProgram {
    pub fn open(rival: &Rival<'_>, case: &Case, builder: NicBuilder, core: usize) -> Result<Self> {
        let offloads = Offloads {
            rx_checksums: matches!(rival, Rival::Metadata { .. } | Rival::Router { .. }),
            tx_checksums: matches!(rival, Rival::TxChecksum),
            rss_key: if let Rival::Metadata { rss_key } = rival { Some(rss_key) } else { None },
        };
        let port = Dpdk::with_offloads(case, builder, core, &offloads)?;
        port.settle();
        // SAFETY: DPDK has started, since a port is open. Each pointer goes with its slice's
        // length, and the programs copy what they keep.
        let state = unsafe {
            match *rival {
                Rival::Touch => open_touch(),
                Rival::Metadata { .. } => open_metadata(),
                Rival::OnlyIp => open_only_ip(),
                Rival::TxChecksum => open_tx_checksum(),
                Rival::Router { is_ipv6, routes, hops } => {
                    open_router(is_ipv6, routes.as_ptr(), routes.len(), hops.as_ptr(), hops.len())
                }
                Rival::Counter { flows } => open_counter(flows),
                Rival::Nat { is_outbound, mappings, hops } => {
                    let count = mappings.len();
                    open_nat(is_outbound, mappings.as_ptr(), count, hops.as_ptr(), hops.len())
                }
                Rival::Gateway(tunnel) => open_gateway(tunnel),
            }
        };
        let state = state.context("DPDK could not fill its tables")?;
        // SAFETY: the port is open.
        Ok(Self { state, port_id: unsafe { shim_port_id(port.port) }, port })
    }

    pub fn close(self) -> Findings {
        // SAFETY: the state is open, and goes with `self`.
        unsafe { close_program(self.state) }
    }
}

impl Driver for DpdkProgram {
    fn nic(&self) -> &Nic {
        self.port.nic()
    }

    fn forward(&mut self, frames: usize) -> Result<usize> {
        // SAFETY: the state and the port are open, and the programs read and write only within a
        // buffer's 2 KiB, whatever a frame holds.
        Ok(unsafe { run_program(self.state, self.port_id, frames) })
    }
}
