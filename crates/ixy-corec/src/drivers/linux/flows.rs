//! Which frames a port takes, and which it leaves to the kernel.

use std::ops::RangeInclusive;

use ixy_packet::Prefix;

use crate::{Error, ErrorKind, Result};

/// For each of the two lists. It keeps both kinds of program within the kernel's limits.
const MAX_FLOWS: usize = 16;

/// Traffic for a Linux port to take, or to leave. The kernel does the selecting.
///
/// A flow matches behind up to two VLAN tags, over IPv4 and IPv6. Ports do not match in fragments,
/// and neither ports nor protocols behind IPv6 extension headers.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum Flow {
    /// UDP to these ports.
    Udp(RangeInclusive<u16>),
    /// TCP to these ports.
    Tcp(RangeInclusive<u16>),
    /// Frames of this EtherType.
    EtherType(u16),
    /// UDP from or to these ports.
    UdpEitherEnd(RangeInclusive<u16>),
    /// TCP from or to these ports.
    TcpEitherEnd(RangeInclusive<u16>),
    /// IP packets of this protocol.
    Protocol(u8),
    /// IP packets from or to this network.
    Address(Prefix),
    /// Fragments of IP packets, whatever they carry.
    Fragments,
}

/// The frames of any of `flows`, or all if that is empty, but for those of any of `except`.
#[derive(Clone, Copy)]
pub(super) struct Selection<'a> {
    pub flows: &'a [Flow],
    pub except: &'a [Flow],
}

impl Selection<'_> {
    pub fn is_everything(self) -> bool {
        self.flows.is_empty() && self.except.is_empty()
    }

    pub fn check(self, port: &str) -> Result<()> {
        let invalid = |cause: String| Error::new(ErrorKind::InvalidInput, port, cause);
        let most = self.flows.len().max(self.except.len());
        if most > MAX_FLOWS {
            let cause = format!("{most} flows are more than the {MAX_FLOWS} of a filter");
            return Err(invalid(cause).with_remedy("join ports into ranges"));
        }
        self.flows.iter().chain(self.except).try_for_each(|flow| match flow {
            Flow::Udp(ports)
            | Flow::Tcp(ports)
            | Flow::UdpEitherEnd(ports)
            | Flow::TcpEitherEnd(ports)
                if ports.is_empty() =>
            {
                let cause = format!("the port range {}-{} is empty", ports.start(), ports.end());
                Err(invalid(cause).with_remedy("put the lower port first"))
            }
            _ => Ok(()),
        })
    }
}
