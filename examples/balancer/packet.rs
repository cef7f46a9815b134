//! What the balancer reads in a client's frame.

use std::net::IpAddr;

use ixy_nf::scr::packet::{Flow, Headers, ICMP, TCP, UDP};

const ICMPV6: u8 = 58;
const ICMP_LEN: usize = 8;
const ETHERNET_LEN: usize = 14;
const TCP_LEN: usize = 20;
const TCP_FLAGS: usize = 13;
const UDP_LEN: usize = 8;
const FIN: u8 = 0x01;
const SYN: u8 = 0x02;
const RST: u8 = 0x04;

/// What a packet means to its connection.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Stage {
    Opening,
    Open,
    Closing,
}

pub enum Packet {
    /// TCP or UDP. Only the first fragment of a datagram has ports, so all go without.
    Of(Flow, Stage),
    /// An ICMP error about an answer to this flow.
    About(Flow),
    Other,
}

impl Packet {
    /// The error is the cause under which to drop the frame.
    pub fn parse(frame: &[u8]) -> Result<Self, &'static str> {
        let Some(Headers { flow, network, transport, end, fragment, .. }) = Headers::parse(frame)
        else {
            return if is_ip(frame)? { Err("malformed") } else { Ok(Self::Other) };
        };
        let payload = frame.get(transport.unwrap_or(end)..end).ok_or("truncated")?;
        match flow.protocol {
            TCP | UDP if fragment => {
                Ok(Self::Of(Flow { source_port: 0, destination_port: 0, ..flow }, Stage::Open))
            }
            TCP if payload.len() < TCP_LEN => Err("truncated"),
            UDP if payload.len() < UDP_LEN => Err("truncated"),
            TCP if payload[TCP_FLAGS] & (FIN | RST) != 0 => Ok(Self::Of(flow, Stage::Closing)),
            TCP if payload[TCP_FLAGS] & SYN != 0 => Ok(Self::Of(flow, Stage::Opening)),
            TCP | UDP => Ok(Self::Of(flow, Stage::Open)),
            // Unreachable, too big, time exceeded and parameter problem.
            ICMP if matches!(payload, [3 | 11 | 12, ..]) => Self::about(&frame[..network], payload),
            ICMPV6 if matches!(payload, [1..=4, ..]) => Self::about(&frame[..network], payload),
            _ => Ok(Self::Other),
        }
    }

    fn about(ethernet: &[u8], icmp: &[u8]) -> Result<Self, &'static str> {
        let quoted = [ethernet, icmp.get(ICMP_LEN..).ok_or("truncated")?].concat();
        let answer = Headers::parse(&quoted).ok_or("malformed")?.flow;
        let is_balanced = matches!(answer.protocol, TCP | UDP);
        Ok(if is_balanced { Self::About(answer.reversed()) } else { Self::Other })
    }
}

/// Whether the frame says that it is IP, behind any VLAN tags.
fn is_ip(frame: &[u8]) -> Result<bool, &'static str> {
    let types = frame.get(ETHERNET_LEN - 2..).unwrap_or_default().chunks(4);
    let mut types = types.skip_while(|tag| matches!(tag, [0x81 | 0x91, 0, ..] | [0x88, 0xa8, ..]));
    match types.next() {
        Some([0x08, 0x00, ..] | [0x86, 0xdd, ..]) => Ok(true),
        Some([_, _, ..]) => Ok(false),
        _ => Err("truncated"),
    }
}

/// The same in every process, so that a restarted or a second balancer chooses alike.
pub fn hash(flow: &Flow) -> u64 {
    let [source, destination] = [flow.source, flow.destination].map(|address| match address.ip() {
        IpAddr::V4(address) => address.to_bits().into(),
        IpAddr::V6(address) => address.to_bits(),
    });
    let ports = u128::from(flow.source_port) << 16 | u128::from(flow.destination_port);
    let words = [source >> 64, source, destination >> 64, destination, ports];
    words
        .into_iter()
        .fold(flow.protocol.into(), |hash, word| mix(hash.rotate_left(32) ^ word as u64))
}

/// The finaliser of SplitMix64.
pub fn mix(word: u64) -> u64 {
    let word = (word ^ word >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let word = (word ^ word >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
    word ^ word >> 31
}
