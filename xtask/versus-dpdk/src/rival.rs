//! The DPDK programs that ours are held against, and their settings as C takes them.

pub type Mac = [u8; 6];

pub enum Rival<'a> {
    /// Changes one byte.
    Touch,
    /// Changes one byte, and adds up the hashes and the lengths of frames with good checksums.
    Metadata {
        rss_key: &'a [u8; 40],
    },
    /// Passes IPv4 and IPv6.
    OnlyIp,
    /// Has the NIC fill in the IPv4 and UDP checksums.
    TxChecksum,
    Router {
        is_ipv6: bool,
        routes: &'a [Route],
        hops: &'a [LinkAddresses],
    },
    /// Counts each flow's bytes. Its sum is that of their squares.
    Counter {
        flows: usize,
    },
    Nat {
        is_outbound: bool,
        mappings: &'a [Mapping],
        hops: &'a [LinkAddresses],
    },
    Gateway(&'a Tunnel),
}

/// What a program has learnt from the traffic.
#[derive(Debug, PartialEq)]
#[repr(C)]
pub struct Findings {
    pub flows: u64,
    pub sum: u64,
}

#[derive(Clone, Copy)]
#[repr(C)]
pub struct LinkAddresses {
    pub destination: Mac,
    pub source: Mac,
}

#[repr(C)]
pub struct Route {
    /// An IPv4 address takes the first four bytes.
    pub address: [u8; 16],
    pub len: u8,
    pub hop: u8,
}

/// A TCP endpoint, and what replaces it.
#[repr(C, align(4))]
pub struct Mapping {
    pub address: [u8; 4],
    pub new_address: [u8; 4],
    pub port: [u8; 2],
    pub new_port: [u8; 2],
    pub hop: u16,
}

#[repr(C)]
pub struct Tunnel {
    pub local: [u8; 4],
    pub peer: [u8; 4],
    pub spi: [u8; 4],
    /// The first half of each IV. The sequence number is the second.
    pub epoch: [u8; 4],
    pub salt: [u8; 4],
    pub key: [u8; 16],
    /// The last number that was used.
    pub sequence: u32,
}
