//! What Flow Director sees of a frame or a filter, and its hash.

use crate::core::Core;
use crate::frame::{Frame, Network, Transport, be16};
use crate::i82599::regs::FDIRCTRL;

// A filter's fields.
const FDIRIPSA: u32 = 0x0EE18;
const FDIRIPDA: u32 = 0x0EE1C;
const FDIRPORT: u32 = 0x0EE20;
const FDIRVLAN: u32 = 0x0EE24;

// The masks, which all filters share. A set bit is ignored.
const FDIRDIP4M: u32 = 0x0EE3C;
const FDIRSIP4M: u32 = 0x0EE40;
const FDIRTCPM: u32 = 0x0EE44;
const FDIRUDPM: u32 = 0x0EE48;
const FDIRIP6M: u32 = 0x0EE74;
const FDIRM: u32 = 0x0EE70;
const FDIRM_VLAN_ID: u32 = 1;
const FDIRM_VLAN_PRIORITY: u32 = 1 << 1;
const FDIRM_TRANSPORT: u32 = 1 << 3;
const FDIRM_FLEX: u32 = 1 << 4;
const FDIRM_IPV6_DESTINATION: u32 = 1 << 5;

// The flow type.
const UDP: u8 = 1;
const TCP: u8 = 2;
const SCTP: u8 = 3;
const IPV6: u8 = 4;

/// The hashed fields, with the ignored bits cleared. An IPv4 address is the first four bytes.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Fields {
    flow_type: u8,
    vlan: u16,
    source: [u8; 16],
    destination: [u8; 16],
    /// The source port above the destination port.
    ports: u32,
    flex: u16,
}

impl Fields {
    /// `None` unless the frame is IP.
    pub fn of_frame(core: &Core, frame: &Frame<'_>) -> Option<Self> {
        let network = match frame.network {
            Network::Ipv4 => 0,
            Network::Ipv6 => IPV6,
            Network::Other => return None,
        };
        let transport = frame.transport.map_or(0, |transport| match transport {
            Transport::Udp => UDP,
            Transport::Tcp => TCP,
            Transport::Sctp => SCTP,
        });
        let (source, destination) = frame.addresses.split_at(frame.addresses.len() / 2);
        let flex_at = 2 * (core.regs.get(FDIRCTRL) >> 16 & 0x1F) as usize;
        let fields = Self {
            flow_type: network | transport,
            vlan: frame.vlan.unwrap_or(0),
            source: padded(source),
            destination: padded(destination),
            ports: frame.ports().try_into().map_or(0, u32::from_be_bytes),
            flex: if flex_at + 2 <= frame.bytes.len() { be16(frame.bytes, flex_at) } else { 0 },
        };
        Some(fields.masked(core))
    }

    /// The IPv4 filter in the registers, as `ixgbe_fdir_write_perfect_filter_82599` lays it out.
    pub fn of_filter(core: &Core, flow_type: u8) -> Self {
        let vlan_and_flex = core.regs.get(FDIRVLAN);
        Self {
            flow_type,
            vlan: vlan_and_flex as u16,
            source: padded(&core.regs.get(FDIRIPSA).to_le_bytes()),
            destination: padded(&core.regs.get(FDIRIPDA).to_le_bytes()),
            ports: core.regs.get(FDIRPORT).rotate_left(16),
            flex: ((vlan_and_flex >> 16) as u16).swap_bytes(),
        }
    }

    /// The masks are laid out as in `ixgbe_fdir_set_input_mask_82599`.
    pub fn masked(mut self, core: &Core) -> Self {
        let ignored = |field, bits| if core.regs.get(FDIRM) & field == 0 { 0 } else { bits };
        self.flow_type &= !ignored(FDIRM_TRANSPORT, SCTP.into()) as u8;
        self.vlan &=
            0xEFFF & !ignored(FDIRM_VLAN_ID, 0xFFF) & !ignored(FDIRM_VLAN_PRIORITY, 0xE000);
        self.flex &= !ignored(FDIRM_FLEX, 0xFFFF);
        self.ports &= match self.flow_type & !IPV6 {
            TCP => !core.regs.get(FDIRTCPM).reverse_bits().rotate_left(16),
            UDP => !core.regs.get(FDIRUDPM).reverse_bits().rotate_left(16),
            _ => 0,
        };
        let masks = if self.flow_type & IPV6 == 0 {
            [FDIRSIP4M, FDIRDIP4M].map(|mask| padded(&core.regs.get(mask).to_le_bytes()))
        } else {
            // One bit for each byte.
            let both = core.regs.get(FDIRIP6M);
            [both as u16, (both >> 16) as u16 | ignored(FDIRM_IPV6_DESTINATION, 0xFFFF)]
                .map(|bits| std::array::from_fn(|byte| 0xFF * (bits >> byte & 1) as u8))
        };
        for (address, mask) in [&mut self.source, &mut self.destination].into_iter().zip(masks) {
            address.iter_mut().zip(mask).for_each(|(byte, mask)| *byte &= !mask);
        }
        self
    }

    /// The 15-bit hash under `key`, as DPDK's `ixgbe_atr_compute_hash_82599` defines it: each key
    /// bit selects a window of the sum of the fields' words.
    pub fn hash(&self, key: u32) -> u16 {
        let first = u32::from(self.flow_type) << 16 | u32::from(self.vlan);
        let words = [&self.source, &self.destination].into_iter().flat_map(|end| end.as_chunks().0);
        let rest = words.fold(self.ports ^ u32::from(self.flex) << 16, |sum, word| {
            sum ^ u32::from_be_bytes(*word)
        });
        let windows = (0..32).filter(|bit| key >> bit & 1 != 0).map(|bit| match bit {
            0 => rest.rotate_left(16),
            1..16 => (rest.rotate_left(16) ^ first ^ first << 16) >> bit,
            _ => (rest ^ first ^ first >> 16) >> (bit - 16),
        });
        windows.fold(0, |hash, window| hash ^ window) as u16 & 0x7FFF
    }
}

fn padded(address: &[u8]) -> [u8; 16] {
    std::array::from_fn(|index| address.get(index).copied().unwrap_or(0))
}
