//! The pcap and pcapng formats: how long a record is, and what it holds.

use std::time::Duration;

use pcap_parser::traits::PcapNGPacketBlock;
use pcap_parser::{Block, EPB_MAGIC, IDB_MAGIC, PcapNGOption, SHB_MAGIC, SPB_MAGIC};

use super::link::Link;
use crate::wire::CaptureFault;

pub(super) const MAGIC_LEN: usize = 4;
pub(super) const PCAP_HEADER_LEN: usize = 24;
const PCAP_RECORD_HEADER_LEN: usize = 16;
/// "Modified" pcap adds an interface, a protocol and a packet type.
const MODIFIED_RECORD_HEADER_LEN: usize = 24;
/// In pcap's link type field: its top four bits give the FCS length in 16-bit words.
const PCAP_HAS_FCS: u32 = 1 << 26;
/// pcapng's options for an interface's FCS length, and for a packet's flags.
const INTERFACE_FCS_OPTION: u16 = 13;
const PACKET_FLAGS_OPTION: u16 = 2;
const SHORTEST_BLOCK: usize = 12;
/// The packet block of early pcapng writers.
const OBSOLETE_PACKET_MAGIC: u32 = 2;
/// Bounds the memory that a file of nothing but interface blocks can take.
const MAX_INTERFACES: usize = 1 << 16;

/// A packet as it was captured, without its frame check sequence (FCS).
pub(super) struct Packet<'a> {
    pub link_type: u16,
    pub big_endian: bool,
    pub data: &'a [u8],
    pub original_len: u32,
    pub timestamp: Duration,
}

#[derive(Debug, Clone, Copy)]
pub(super) struct Interface {
    link_type: u16,
    big_endian: bool,
    snap_len: u32,
    fcs_len: u32,
    ticks_per_second: u64,
    offset_seconds: i64,
}

impl Interface {
    fn packet<'a>(&self, data: &'a [u8], original_len: u32, ticks: u64) -> Packet<'a> {
        let seconds = (ticks / self.ticks_per_second).saturating_add_signed(self.offset_seconds);
        let nanos = u128::from(ticks % self.ticks_per_second) * 1_000_000_000
            / u128::from(self.ticks_per_second);
        let timestamp = Duration::new(seconds, nanos as u32);
        // A snap length may have cut off some of the FCS, or all of it.
        let original_len = original_len.max(data.len() as u32).saturating_sub(self.fcs_len);
        let data = &data[..data.len().min(original_len as usize)];
        let Self { link_type, big_endian, .. } = *self;
        Packet { link_type, big_endian, data, original_len, timestamp }
    }
}

#[derive(Debug)]
pub(super) enum Format {
    Pcap { record_header_len: usize, interface: Interface },
    Pcapng { big_endian: bool, interfaces: Vec<Interface> },
}

impl Format {
    /// Recognises a capture by its first bytes, and says how many of them are a file header.
    pub(super) fn detect(start: &[u8]) -> Result<(Self, usize), CaptureFault> {
        match start {
            [] => Err(CaptureFault::Empty),
            [0x0a, 0x0d, 0x0d, 0x0a, ..] => {
                Ok((Self::Pcapng { big_endian: false, interfaces: Vec::new() }, 0))
            }
            [0xd4, 0xc3, 0xb2, 0xa1, ..]
            | [0x4d, 0x3c, 0xb2, 0xa1, ..]
            | [0x34, 0xcd, 0xb2, 0xa1, ..]
            | [0xa1, 0xb2, 0xc3, 0xd4, ..]
            | [0xa1, 0xb2, 0x3c, 0x4d, ..]
            | [0xa1, 0xb2, 0xcd, 0x34, ..] => Ok((Self::pcap(start)?, PCAP_HEADER_LEN)),
            [0x28, 0xb5, 0x2f, 0xfd, ..] => Err(CaptureFault::Compression("zstd")),
            [0x04, 0x22, 0x4d, 0x18, ..] => Err(CaptureFault::Compression("lz4")),
            [0xfd, b'7', b'z', b'X', ..] => Err(CaptureFault::Compression("xz")),
            [b'B', b'Z', b'h', ..] => Err(CaptureFault::Compression("bzip2")),
            _ => Err(CaptureFault::NotACapture),
        }
    }

    /// `pcap_parser` would not do: it knows "modified" pcap in one byte order only.
    fn pcap(start: &[u8]) -> Result<Self, CaptureFault> {
        let header = start.get(..PCAP_HEADER_LEN).ok_or(CaptureFault::Truncated { packets: 0 })?;
        let big_endian = header[0] == 0xa1;
        let [magic, snap_len, link] = [0, 16, 20].map(|offset| word(header, offset, big_endian));
        Link::of_type(link as u16)?;
        let interface = Interface {
            link_type: link as u16,
            big_endian,
            snap_len,
            fcs_len: if link & PCAP_HAS_FCS == 0 { 0 } else { 2 * (link >> 28) },
            ticks_per_second: if magic == 0xa1b2_3c4d { 1_000_000_000 } else { 1_000_000 },
            offset_seconds: 0,
        };
        let record_header_len =
            if magic == 0xa1b2_cd34 { MODIFIED_RECORD_HEADER_LEN } else { PCAP_RECORD_HEADER_LEN };
        Ok(Self::Pcap { record_header_len, interface })
    }

    /// How much of a record [`Format::record_len`] needs.
    pub(super) fn prefix_len(&self) -> usize {
        match self {
            Self::Pcap { record_header_len, .. } => *record_header_len,
            Self::Pcapng { .. } => SHORTEST_BLOCK,
        }
    }

    /// Refuses a record that starts a pcapng section of an unknown layout.
    pub(super) fn check_version(&self, record: &[u8]) -> Result<(), CaptureFault> {
        let &Self::Pcapng { big_endian, .. } = self else { return Ok(()) };
        if record.len() < 16 || word(record, 0, false) != SHB_MAGIC {
            return Ok(());
        }
        let both = word(record, 12, big_endian);
        let (high, low) = ((both >> 16) as u16, both as u16);
        match if big_endian { (high, low) } else { (low, high) } {
            // Some writers call 1.0 "1.2".
            (1, 0 | 2) => Ok(()),
            (major, minor) => Err(CaptureFault::SectionVersion { major, minor }),
        }
    }

    /// The whole length of the record that begins with `prefix`.
    pub(super) fn record_len(&mut self, prefix: &[u8]) -> Result<usize, &'static str> {
        match self {
            Self::Pcap { record_header_len, interface } => {
                Ok(*record_header_len + word(prefix, 8, interface.big_endian) as usize)
            }
            Self::Pcapng { big_endian, .. } => {
                if word(prefix, 0, false) == SHB_MAGIC {
                    *big_endian = match word(prefix, 8, false) {
                        0x1a2b_3c4d => false,
                        0x4d3c_2b1a => true,
                        _ => return Err("a section has no byte order"),
                    };
                }
                let len = word(prefix, 4, *big_endian) as usize;
                let possible = len >= SHORTEST_BLOCK && len.is_multiple_of(4);
                possible.then_some(len).ok_or("a block has an impossible length")
            }
        }
    }

    /// Takes in one whole record, and returns its packet if it has one.
    pub(super) fn parse<'a>(
        &mut self,
        record: &'a [u8],
    ) -> Result<Option<Packet<'a>>, &'static str> {
        match self {
            Self::Pcap { record_header_len, interface } => {
                let field = |offset| word(record, offset, interface.big_endian);
                let ticks = u64::from(field(0)) * interface.ticks_per_second + u64::from(field(4));
                Ok(Some(interface.packet(&record[*record_header_len..], field(12), ticks)))
            }
            Self::Pcapng { big_endian, interfaces } => parse_block(record, *big_endian, interfaces),
        }
    }
}

fn parse_block<'a>(
    block: &'a [u8],
    big_endian: bool,
    interfaces: &mut Vec<Interface>,
) -> Result<Option<Packet<'a>>, &'static str> {
    const MALFORMED: &str = "a block is malformed";
    const NO_INTERFACE: &str = "a packet names an interface that was never described";

    let field = |offset| word(block, offset, big_endian);
    if field(4) != field(block.len() - 4) {
        return Err("a block's two lengths differ");
    }
    match field(0) {
        SHB_MAGIC | IDB_MAGIC | EPB_MAGIC | SPB_MAGIC => {}
        OBSOLETE_PACKET_MAGIC => {
            let body = block.get(28..block.len() - 4).ok_or(MALFORMED)?;
            let data = body.get(..field(20) as usize).ok_or(MALFORMED)?;
            let id = if big_endian { field(8) >> 16 } else { field(8) & 0xffff };
            let interface = interfaces.get(id as usize).ok_or(NO_INTERFACE)?;
            return Ok(Some(interface.packet(data, field(24), ticks(field(12), field(16)))));
        }
        _ => return Ok(None),
    }

    let parse = if big_endian { pcap_parser::parse_block_be } else { pcap_parser::parse_block_le };
    match parse(block).map_err(|_| MALFORMED)?.1 {
        Block::SectionHeader(_) => interfaces.clear(),
        Block::InterfaceDescription(_) if interfaces.len() == MAX_INTERFACES => {
            return Err("a section has more than 65536 interfaces");
        }
        Block::InterfaceDescription(description) => {
            // The parser reads the offset as little-endian, and refuses binary resolutions.
            let (offset, resolution) = (description.if_tsoffset, description.if_tsresol);
            let base: u64 = if resolution & 0x80 == 0 { 10 } else { 2 };
            interfaces.push(Interface {
                link_type: description.linktype.0 as u16,
                big_endian,
                snap_len: description.snaplen,
                // The format counts bits here, but some writers count bytes.
                fcs_len: match option(&description.options, INTERFACE_FCS_OPTION) {
                    Some(&[bytes @ ..8]) => bytes.into(),
                    Some(&[bits]) => u32::from(bits / 8),
                    _ => 0,
                },
                ticks_per_second: base
                    .checked_pow(u32::from(resolution & 0x7f))
                    .ok_or("an interface has an impossible time resolution")?,
                offset_seconds: if big_endian { offset.swap_bytes() } else { offset },
            });
        }
        Block::EnhancedPacket(packet) => {
            let mut interface = *interfaces.get(packet.if_id as usize).ok_or(NO_INTERFACE)?;
            if let Some(flags @ [_, _, _, _]) = option(&packet.options, PACKET_FLAGS_OPTION)
                && let fcs_len @ 1.. = word(flags, 0, big_endian) >> 5 & 0xf
            {
                interface.fcs_len = fcs_len;
            }
            let data = &packet.data[..packet.packet_data().len()];
            let ticks = ticks(packet.ts_high, packet.ts_low);
            return Ok(Some(interface.packet(data, packet.origlen, ticks)));
        }
        Block::SimplePacket(packet) => {
            let interface = interfaces.first().ok_or(NO_INTERFACE)?;
            let snap_len = if interface.snap_len == 0 { u32::MAX } else { interface.snap_len };
            let data = &packet.data[..packet.packet_data().len().min(snap_len as usize)];
            let packet = interface.packet(data, packet.origlen, 0);
            return Ok(Some(Packet { timestamp: Duration::ZERO, ..packet }));
        }
        _ => {}
    }
    Ok(None)
}

fn option<'a>(options: &'a [PcapNGOption], code: u16) -> Option<&'a [u8]> {
    options.iter().find(|option| option.code.0 == code)?.as_bytes().ok()
}

fn word(bytes: &[u8], offset: usize, big_endian: bool) -> u32 {
    let word = std::array::from_fn(|i| bytes[offset + i]);
    if big_endian { u32::from_be_bytes(word) } else { u32::from_le_bytes(word) }
}

fn ticks(high: u32, low: u32) -> u64 {
    u64::from(high) << 32 | u64::from(low)
}
