//! Cutting a coalesced frame into wire-sized ones, as a NIC's segmentation offload does.

use std::ops::Range;

use crate::bytes::{get, read_u16, read_u32, write, write_u16};
use crate::checksum::Sum;
use crate::ip::{v4, v6};
use crate::layout::Layout;
use crate::numbers::protocol::{GRE, HOP_BY_HOP, TCP, UDP};
use crate::packet::Packet;
use crate::tcp::{self, tcp_flags};
use crate::tunnel::{GRE_HAS_CHECKSUM, GRE_LEN, Tunnel};
use crate::udp;

/// After its next header: a hop-by-hop header that holds only a jumbo payload length (RFC 2675).
const JUMBO_OPTION: [u8; 3] = [0, 0xc2, 4];
const JUMBO_HEADER_LEN: usize = 8;

/// The frames that a coalesced TCP or UDP frame stands for. They can be written in any order.
///
/// The frame may be longer than 64 KiB, with an IP length of zero, as with Linux's BIG TCP.
#[derive(Debug, Clone, Copy)]
pub struct Segments<'a> {
    /// The headers that each segment begins with. A jumbo header lay between the two parts.
    headers: [&'a [u8]; 2],
    payload: &'a [u8],
    size: usize,
    /// Where the headers lie in a segment.
    layout: Layout,
    outer: Option<Layout>,
}

impl<'a> Segments<'a> {
    /// Segments of `size` bytes of payload. `None` if that is zero or too much for IP, or if the frame
    /// is not a whole TCP or UDP packet.
    pub fn new(frame: &'a [u8], size: usize) -> Option<Self> {
        Self::of(frame, Packet::parse_lax(frame).ok()?.layout, None, size)
    }

    /// As [`new`](Self::new), for the TCP or UDP packet inside a tunnel. Each segment gets outer
    /// headers of its own, with a UDP or GRE checksum if the frame has one.
    pub fn in_tunnel(frame: &'a [u8], tunnel: Tunnel, size: usize) -> Option<Self> {
        let outer = Packet::parse_lax(frame).ok().filter(|outer| is_cuttable(outer.layout))?;
        Self::of(frame, outer.inner(tunnel).ok()?.layout, Some(outer.layout), size)
    }

    fn of(frame: &'a [u8], mut layout: Layout, outer: Option<Layout>, size: usize) -> Option<Self> {
        let packet = is_cuttable(layout).then_some(Packet { bytes: frame, layout })?;
        let header_len = match packet.protocol() {
            TCP => packet.tcp()?.header_len(),
            _ => packet.udp().map(|_| udp::HEADER_LEN)?,
        };
        let (all, payload) = frame[..layout.end].split_at(layout.transport + header_len);
        let extension = layout.network + v6::LEN;
        let has_jumbo_header = !layout.is_ipv4
            && all[layout.network + v6::NEXT_HEADER] == HOP_BY_HOP
            && get(all, extension + 1) == Some(JUMBO_OPTION);
        let headers = if has_jumbo_header {
            layout.transport -= JUMBO_HEADER_LEN;
            [&all[..extension + 1], &all[extension + JUMBO_HEADER_LEN..]]
        } else {
            [all, &[]]
        };
        let longest = all.len() - outer.unwrap_or(layout).network + size.min(payload.len());
        (size > 0 && longest <= u16::MAX.into()).then_some(Self {
            headers,
            payload,
            size,
            layout,
            outer,
        })
    }

    /// How many there are: at least one.
    pub fn count(&self) -> usize {
        self.payload.len().div_ceil(self.size).max(1)
    }

    /// The length of frame `index`. None is longer than the first.
    pub fn frame_len(&self, index: usize) -> usize {
        self.headers_len() + self.joined_payload(index..index.saturating_add(1)).len()
    }

    fn headers_len(&self) -> usize {
        match self.headers {
            [all, []] => all.len(),
            [before, after] => before.len() - 1 + after.len(),
        }
    }

    /// Writes frame `index` with finished checksums, and returns its length.
    ///
    /// # Panics
    ///
    /// If `out` is shorter than [`frame_len`](Self::frame_len).
    pub fn write(&self, index: usize, out: &mut [u8]) -> usize {
        let out = &mut out[..self.frame_len(index)];
        self.write_joined(index..index.saturating_add(1), out).fill_transport_checksum();
        if let Some(outer) = self.outer {
            fill_tunnel_checksum(renumber(out, outer, index));
        }
        out.len()
    }

    /// The length of the coalesced frame that [`write_run`](Self::write_run) makes of these segments,
    /// and its segment size. `None` if they are none, too long for IP, or in a tunnel other than UDP.
    pub fn run_layout(&self, run: Range<usize>) -> Option<(usize, usize)> {
        (!run.is_empty() && run.end <= self.count()).then_some(())?;
        let (shared, network) = match self.outer {
            None => (self.headers_len(), self.layout.network),
            Some(outer) if outer.protocol == UDP => {
                (outer.transport + udp::HEADER_LEN, outer.network)
            }
            Some(_) => return None,
        };
        let repeated = self.headers_len() - shared;
        let len = shared + run.len() * repeated + self.joined_payload(run).len();
        (len - network <= u16::MAX.into()).then_some((len, repeated + self.size))
    }

    /// Writes some of the segments as one frame that is still coalesced, and whose TCP or UDP
    /// checksum is still to be filled in. Cutting that up gives the segments.
    ///
    /// From a tunnel it is a UDP frame with a finished inner frame in each datagram. Linux and NICs
    /// can cut that up without knowing of the tunnel.
    ///
    /// # Panics
    ///
    /// Unless `out` has the length that [`run_layout`](Self::run_layout) gives.
    pub fn write_run(&self, run: Range<usize>, out: &mut [u8]) {
        let (len, size) = self.run_layout(run.clone()).expect("the segments fit one frame");
        assert_eq!(out.len(), len, "the frame has another length");
        let Some(outer) = self.outer else {
            self.write_joined(run, out);
            return;
        };
        // Backwards, so that each frame overwrites the outer headers of the one after it.
        for index in run.clone().rev() {
            let frame = &mut out[(index - run.start) * size..][..self.frame_len(index)];
            self.write_joined(index..index + 1, frame).fill_transport_checksum();
        }
        renumber(out, outer, run.start);
    }

    fn joined_payload(&self, run: Range<usize>) -> &'a [u8] {
        let at = |index: usize| index.saturating_mul(self.size).min(self.payload.len());
        &self.payload[at(run.start)..at(run.end)]
    }

    /// Fills `out` with the headers and the payloads of `run`, and sets right the innermost headers.
    fn write_joined<'b>(&self, run: Range<usize>, out: &'b mut [u8]) -> Packet<&'b mut [u8]> {
        self.write_headers(out);
        out[self.headers_len()..].copy_from_slice(self.joined_payload(run.clone()));
        let mut packet = renumber(out, self.layout, run.start);
        if packet.protocol() == TCP {
            self.adjust_tcp(run, packet.payload_mut());
        }
        packet
    }

    fn write_headers(&self, out: &mut [u8]) {
        match self.headers {
            [all, []] => out[..all.len()].copy_from_slice(all),
            [before, after] => {
                // The last byte before the gap is the jumbo header's own next header.
                let fixed_end = before.len() - 1;
                out[..fixed_end].copy_from_slice(&before[..fixed_end]);
                out[self.layout.network + v6::NEXT_HEADER] = before[fixed_end];
                out[fixed_end..][..after.len()].copy_from_slice(after);
            }
        }
    }

    fn adjust_tcp(&self, run: Range<usize>, header: &mut [u8]) {
        let skipped = run.start.wrapping_mul(self.size) as u32;
        let sequence = read_u32(header, tcp::SEQUENCE).wrapping_add(skipped);
        write(header, tcp::SEQUENCE, sequence.to_be_bytes());
        if run.start > 0 {
            header[tcp::FLAGS] &= !tcp_flags::CWR;
        }
        if run.end < self.count() {
            header[tcp::FLAGS] &= !(tcp_flags::FIN | tcp_flags::PSH);
        }
    }
}

fn is_cuttable(layout: Layout) -> bool {
    layout.present == layout.end && !layout.is_fragment && !layout.is_en_route
}

/// Gives the IP header at `layout`, and a UDP header after it, the length and number of a segment.
fn renumber(frame: &mut [u8], mut layout: Layout, index: usize) -> Packet<&mut [u8]> {
    layout.resize(frame);
    if layout.is_ipv4 {
        let at = layout.network + v4::IDENTIFICATION;
        write_u16(frame, at, read_u16(frame, at).wrapping_add(index as u16));
    }
    if layout.protocol == UDP {
        write_u16(frame, layout.transport + udp::LENGTH, (layout.end - layout.transport) as u16);
    }
    let mut packet = Packet { bytes: frame, layout };
    packet.fill_header_checksum();
    packet
}

fn fill_tunnel_checksum(mut outer: Packet<&mut [u8]>) {
    if outer.udp().is_some_and(|udp| udp.has_checksum()) {
        outer.fill_transport_checksum();
    } else if outer.protocol() == GRE && read_u16(outer.payload(), 0) & GRE_HAS_CHECKSUM != 0 {
        let covered = outer.payload_mut();
        write(covered, GRE_LEN, [0; 2]);
        let checksum = Sum::of(covered).checksum();
        write(covered, GRE_LEN, checksum);
    }
}
