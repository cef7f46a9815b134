//! What the tracker needs of a TCP header.

use crate::packet::{Flow, Headers, TCP, field};

const FIN: u8 = 0x01;
const SYN: u8 = 0x02;
const RST: u8 = 0x04;
const ACK: u8 = 0x10;
const FIXED_HEADER: usize = 20;
const END_OF_OPTIONS: u8 = 0;
const NO_OPERATION: u8 = 1;
const WINDOW_SCALE: u8 = 3;
/// RFC 7323, section 2.3.
const MAX_SCALE: u8 = 14;

crate::record! {
    /// The event of [`Conntrack`](super::Conntrack): a TCP segment's flow, flags, numbers and window.
    #[derive(Debug, Clone, Copy, PartialEq, Eq)]
    pub struct Segment {
        pub(super) flow: Flow,
        flags: u8,
        pub(super) window: u16,
        pub(super) sequence: u32,
        // The sequence number that follows the segment.
        pub(super) end: u32,
        acknowledged: u32,
        scale: Option<u8>,
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    Syn,
    SynAck,
    Fin,
    Ack,
    Reset,
}

impl Segment {
    /// Fragments have no event: their sequence numbers are unknown without reassembly.
    #[inline(always)]
    pub(super) fn parse(frame: &[u8]) -> Option<Self> {
        let headers = Headers::parse(frame).filter(|it| it.flow.protocol == TCP && !it.fragment)?;
        let start = headers.transport?;
        let header: &[u8; FIXED_HEADER] = frame.get(start..)?.first_chunk()?;
        let (header_length, flags) = (usize::from(header[12] >> 4) * 4, header[13]);
        let options = frame.get(start + FIXED_HEADER..(start + header_length).min(frame.len()))?;
        let payload = headers.end.checked_sub(start + header_length)? as u32;
        let sequence: u32 = field(header, 4)?;
        Some(Self {
            flow: headers.flow,
            // ECN, PSH and URG mean nothing to the state.
            flags: flags & (FIN | SYN | RST | ACK),
            window: field(header, 14)?,
            sequence,
            end: sequence.wrapping_add(payload + (flags & (SYN | FIN)).count_ones()),
            acknowledged: field(header, 8)?,
            scale: if flags & SYN == 0 { None } else { window_scale(options) },
        })
    }

    /// `None` for flags that no TCP sends together.
    #[inline]
    pub(super) fn kind(&self) -> Option<Kind> {
        match (self.flags & !ACK, self.flags & ACK != 0) {
            (0, true) => Some(Kind::Ack),
            (SYN, false) => Some(Kind::Syn),
            (SYN, true) => Some(Kind::SynAck),
            (FIN, true) => Some(Kind::Fin),
            (RST, _) => Some(Kind::Reset),
            _ => None,
        }
    }

    #[inline]
    pub(super) fn acknowledged(&self) -> Option<u32> {
        (self.flags & ACK != 0).then_some(self.acknowledged)
    }

    /// The window scale that a SYN offers.
    pub(super) fn scale(&self) -> Option<u8> {
        self.scale.map(|scale| scale.min(MAX_SCALE))
    }
}

fn window_scale(mut options: &[u8]) -> Option<u8> {
    loop {
        options = match *options {
            [WINDOW_SCALE, 3, scale, ..] => return Some(scale),
            [NO_OPERATION, ..] => &options[1..],
            [kind, length @ 2..=u8::MAX, ..] if kind != END_OF_OPTIONS => {
                options.get(length.into()..)?
            }
            _ => return None,
        };
    }
}
