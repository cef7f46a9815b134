//! The pcap and pcapng formats: how long a record is, and what it holds.

use std::time::Duration;

use pcap_parser::traits::PcapNGPacketBlock;
use pcap_parser::{Block, EPB_MAGIC, IDB_MAGIC, SHB_MAGIC, SPB_MAGIC};

use super::link::Link;
use crate::wire::CaptureFault;

pub(super) const MAGIC_LEN: usize = 4;
pub(super) const PCAP_HEADER_LEN: usize = 24;
const PCAP_RECORD_HEADER_LEN: usize = 16;
const SHORTEST_BLOCK: usize = 12;
/// The packet block of early pcapng writers.
const OBSOLETE_PACKET_MAGIC: u32 = 2;
/// Bounds the memory that a file of nothing but interface blocks can take.
const MAX_INTERFACES: usize = 1 << 16;

/// A packet as it was captured.
pub(super) struct Packet<'a> {
    pub link_type: u16,
    pub data: &'a [u8],
    pub original_len: u32,
    pub timestamp: Duration,
}

#[derive(Debug, Clone, Copy)]
pub(super) struct Interface {
    link_type: u16,
    snap_len: u32,
    ticks_per_second: u64,
    offset_seconds: i64,
}

impl Interface {
    fn packet<'a>(&self, data: &'a [u8], original_len: u32, ticks: u64) -> Packet<'a> {
        let seconds = (ticks / self.ticks_per_second).saturating_add_signed(self.offset_seconds);
        let nanos = u128::from(ticks % self.ticks_per_second) * 1_000_000_000
            / u128::from(self.ticks_per_second);
        let timestamp = Duration::new(seconds, nanos as u32);
        Packet { link_type: self.link_type, data, original_len, timestamp }
    }
}

#[derive(Debug)]
pub(super) enum Format {
    Pcap { big_endian: bool, interface: Interface },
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
            | [0xa1, 0xb2, 0xc3, 0xd4, ..]
            | [0xa1, 0xb2, 0x3c, 0x4d, ..] => Ok((Self::pcap(start)?, PCAP_HEADER_LEN)),
            [0x28, 0xb5, 0x2f, 0xfd, ..] => Err(CaptureFault::Compression("zstd")),
            [0x04, 0x22, 0x4d, 0x18, ..] => Err(CaptureFault::Compression("lz4")),
            [0xfd, b'7', b'z', b'X', ..] => Err(CaptureFault::Compression("xz")),
            [b'B', b'Z', b'h', ..] => Err(CaptureFault::Compression("bzip2")),
            _ => Err(CaptureFault::NotACapture),
        }
    }

    fn pcap(start: &[u8]) -> Result<Self, CaptureFault> {
        let (_, header) = pcap_parser::parse_pcap_header(start)
            .map_err(|_| CaptureFault::Truncated { packets: 0 })?;
        // The upper half of the field holds flags.
        let link_type = header.network.0 as u16;
        Link::of_type(link_type)?;
        let ticks_per_second = 10_u64.pow(if header.is_nanosecond_precision() { 9 } else { 6 });
        let interface =
            Interface { link_type, snap_len: header.snaplen, ticks_per_second, offset_seconds: 0 };
        Ok(Self::Pcap { big_endian: header.is_bigendian(), interface })
    }

    /// How much of a record [`Format::record_len`] needs.
    pub(super) fn prefix_len(&self) -> usize {
        match self {
            Self::Pcap { .. } => PCAP_RECORD_HEADER_LEN,
            Self::Pcapng { .. } => SHORTEST_BLOCK,
        }
    }

    /// The whole length of the record that begins with `prefix`.
    pub(super) fn record_len(&mut self, prefix: &[u8]) -> Result<usize, &'static str> {
        match self {
            Self::Pcap { big_endian, .. } => {
                Ok(PCAP_RECORD_HEADER_LEN + word(prefix, 8, *big_endian) as usize)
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
            Self::Pcap { big_endian, interface } => {
                let field = |offset| word(record, offset, *big_endian);
                let ticks = u64::from(field(0)) * interface.ticks_per_second + u64::from(field(4));
                Ok(Some(interface.packet(&record[PCAP_RECORD_HEADER_LEN..], field(12), ticks)))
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
                snap_len: description.snaplen,
                ticks_per_second: base
                    .checked_pow(u32::from(resolution & 0x7f))
                    .ok_or("an interface has an impossible time resolution")?,
                offset_seconds: if big_endian { offset.swap_bytes() } else { offset },
            });
        }
        Block::EnhancedPacket(packet) => {
            let interface = interfaces.get(packet.if_id as usize).ok_or(NO_INTERFACE)?;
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

fn word(bytes: &[u8], offset: usize, big_endian: bool) -> u32 {
    let word = std::array::from_fn(|i| bytes[offset + i]);
    if big_endian { u32::from_be_bytes(word) } else { u32::from_le_bytes(word) }
}

fn ticks(high: u32, low: u32) -> u64 {
    u64::from(high) << 32 | u64::from(low)
}
