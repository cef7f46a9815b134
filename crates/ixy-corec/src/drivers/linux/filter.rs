//! A selection as a classic BPF program. A packet socket runs it, and XDP a translation of it.
//!
//! The program notes a frame's fields in scratch words, and leaves the length of its VLAN tags in
//! X. Then it tests one flow after the other. A load from beyond the frame's end ignores the frame.

use std::net::IpAddr;
use std::ops::RangeInclusive;

use ixy_packet::{Prefix, ether_type, protocol};
use libc::{
    BPF_ABS, BPF_ADD, BPF_ALU, BPF_AND, BPF_B, BPF_H, BPF_IMM, BPF_IND, BPF_JA, BPF_JEQ, BPF_JGE,
    BPF_JGT, BPF_JMP, BPF_JSET, BPF_LD, BPF_LDX, BPF_LSH, BPF_MEM, BPF_MISC, BPF_RET, BPF_ST,
    BPF_STX, BPF_W, BPF_X, sock_filter,
};

use super::flows::{Flow, Selection};

// Offsets in an untagged frame.
const TYPE_FIELD: u32 = 12;
const IP: u32 = 14;
/// "More fragments" and the offset.
const IPV4_FRAGMENT_BITS: u32 = 0x3fff;
const IPV6_FRAGMENT: u8 = 44;

// The scratch words.
const ETHER_TYPE: u32 = 0;
const PROTOCOL: u32 = 1;
const SOURCE_PORT: u32 = 2;
const DESTINATION_PORT: u32 = 3;
const TAGS_LEN: u32 = 4;
/// What a scratch word holds for a field that the frame lacks.
const ABSENT: u32 = 1 << 16;

/// The verdict that leaves a frame alone.
pub(super) const IGNORE: sock_filter = statement(BPF_RET, 0);
const TAKE: sock_filter = statement(BPF_RET, u32::MAX);

const ADD_X: sock_filter = statement(BPF_ALU | BPF_ADD | BPF_X, 0);
const SET_X: sock_filter = statement(BPF_MISC, 0);

pub(super) const fn statement(code: u32, k: u32) -> sock_filter {
    jump(code, k, 0, 0)
}

pub(super) const fn jump(code: u32, k: u32, jt: u8, jf: u8) -> sock_filter {
    sock_filter { code: code as u16, jt, jf, k }
}

fn load(size: u32, offset: u32) -> sock_filter {
    statement(BPF_LD | size | BPF_IND, offset)
}

/// Skips `distance` instructions unless A is `value`.
fn skip_unless(value: impl Into<u32>, distance: usize) -> sock_filter {
    jump(BPF_JMP | BPF_JEQ, value.into(), 0, distance as u8)
}

/// The program for a packet socket, which also sees what this machine sends.
pub(super) fn for_socket(selection: Selection) -> Vec<sock_filter> {
    let packet_type = (libc::SKF_AD_OFF + libc::SKF_AD_PKTTYPE) as u32;
    let incoming_only = [
        statement(BPF_LD | BPF_W | BPF_ABS, packet_type),
        skip_unless(libc::PACKET_OUTGOING, 1),
        IGNORE,
    ];
    incoming_only.into_iter().chain(program(selection)).collect()
}

pub(super) fn program(selection: Selection) -> Vec<sock_filter> {
    let Selection { flows, except } = selection;
    let mut program = Vec::new();
    if !selection.is_everything() {
        program.extend(note_ether_type());
    }
    if flows.iter().chain(except).any(|flow| !matches!(flow, Flow::EtherType(_))) {
        program.extend(note_protocol_and_ports());
    }
    for (flows, verdict) in [(except, IGNORE), (flows, TAKE)] {
        for tests in flows.iter().flat_map(alternatives) {
            // Built from the end, so that each test knows how far a failure must jump.
            let mut code = vec![verdict];
            for test in tests.iter().rev() {
                code.splice(..0, test.compile(code.len() as u8));
            }
            program.extend(code);
        }
    }
    program.push(if flows.is_empty() { TAKE } else { IGNORE });
    program
}

fn note_ether_type() -> Vec<sock_filter> {
    let skip_tag = [
        load(BPF_H, TYPE_FIELD),
        jump(BPF_JMP | BPF_JEQ, 0x8100, 1, 0),
        skip_unless(0x88a8_u32, 3),
        statement(BPF_LD | BPF_IMM, 4),
        ADD_X,
        SET_X,
    ];
    let note = [load(BPF_H, TYPE_FIELD), statement(BPF_ST, ETHER_TYPE)];
    [&[statement(BPF_LDX | BPF_IMM, 0)][..], &skip_tag, &skip_tag, &note].concat()
}

fn note_protocol_and_ports() -> Vec<sock_filter> {
    let note = |word| statement(BPF_ST, word);
    // It starts with the length of the IP header in A.
    let ports = [
        ADD_X,
        SET_X,
        statement(BPF_LD | BPF_MEM, PROTOCOL),
        jump(BPF_JMP | BPF_JEQ, protocol::TCP.into(), 1, 0),
        skip_unless(protocol::UDP, 4),
        load(BPF_H, IP),
        note(SOURCE_PORT),
        load(BPF_H, IP + 2),
        note(DESTINATION_PORT),
    ];
    let ipv6 = [
        skip_unless(ether_type::IPV6, 3 + ports.len()),
        load(BPF_B, IP + 6),
        note(PROTOCOL),
        statement(BPF_LD | BPF_IMM, 40),
    ];
    let ipv4 = [
        load(BPF_B, IP + 9),
        note(PROTOCOL),
        load(BPF_H, IP + 6),
        jump(BPF_JMP | BPF_JSET, IPV4_FRAGMENT_BITS, (4 + ipv6.len() + ports.len()) as u8, 0),
        load(BPF_B, IP),
        statement(BPF_ALU | BPF_AND, 0xf),
        statement(BPF_ALU | BPF_LSH, 2),
        statement(BPF_JMP | BPF_JA, ipv6.len() as u32),
    ];
    let start = [
        statement(BPF_STX, TAGS_LEN),
        statement(BPF_LD | BPF_IMM, ABSENT),
        note(PROTOCOL),
        note(SOURCE_PORT),
        note(DESTINATION_PORT),
        statement(BPF_LD | BPF_MEM, ETHER_TYPE),
        skip_unless(ether_type::IPV4, ipv4.len()),
    ];
    [&start[..], &ipv4, &ipv6, &ports, &[statement(BPF_LDX | BPF_MEM, TAGS_LEN)]].concat()
}

enum Test {
    /// A scratch word lies in the range.
    Noted(u32, RangeInclusive<u16>),
    /// These bits of the frame's word at `offset` have this value.
    Word { offset: u32, mask: u32, value: u32 },
    /// One of these bits of the frame's word at `offset` is set.
    AnyBit { offset: u32, mask: u32 },
}

impl Test {
    fn equal(word: u32, value: impl Into<u16> + Copy) -> Self {
        Self::Noted(word, value.into()..=value.into())
    }

    fn compile(&self, on_failure: u8) -> [sock_filter; 3] {
        match *self {
            Self::Noted(word, ref range) => [
                statement(BPF_LD | BPF_MEM, word),
                jump(BPF_JMP | BPF_JGE, (*range.start()).into(), 0, on_failure + 1),
                jump(BPF_JMP | BPF_JGT, (*range.end()).into(), on_failure, 0),
            ],
            Self::Word { offset, mask, value } => [
                load(BPF_W, offset),
                statement(BPF_ALU | BPF_AND, mask),
                skip_unless(value, on_failure.into()),
            ],
            Self::AnyBit { offset, mask } => [
                load(BPF_W, offset),
                statement(BPF_ALU | BPF_AND, mask),
                jump(BPF_JMP | BPF_JEQ, 0, on_failure, 0),
            ],
        }
    }
}

/// A frame belongs to the flow if it passes every test of any alternative.
fn alternatives(flow: &Flow) -> Vec<Vec<Test>> {
    let ports = |protocol: u8, ends: &[u32], ports: &RangeInclusive<u16>| {
        let at = |&end| vec![Test::equal(PROTOCOL, protocol), Test::Noted(end, ports.clone())];
        ends.iter().map(at).collect()
    };
    let both_ends = [SOURCE_PORT, DESTINATION_PORT];
    match flow {
        Flow::Udp(range) => ports(protocol::UDP, &[DESTINATION_PORT], range),
        Flow::Tcp(range) => ports(protocol::TCP, &[DESTINATION_PORT], range),
        Flow::UdpEitherEnd(range) => ports(protocol::UDP, &both_ends, range),
        Flow::TcpEitherEnd(range) => ports(protocol::TCP, &both_ends, range),
        Flow::EtherType(ether_type) => vec![vec![Test::equal(ETHER_TYPE, *ether_type)]],
        Flow::Protocol(protocol) => vec![vec![Test::equal(PROTOCOL, *protocol)]],
        Flow::Address(network) => in_network(*network),
        Flow::Fragments => vec![
            vec![
                Test::equal(ETHER_TYPE, ether_type::IPV4),
                Test::AnyBit { offset: IP + 4, mask: IPV4_FRAGMENT_BITS },
            ],
            vec![Test::equal(ETHER_TYPE, ether_type::IPV6), Test::equal(PROTOCOL, IPV6_FRAGMENT)],
        ],
    }
}

fn in_network(network: Prefix) -> Vec<Vec<Test>> {
    let (ether_type, ends, bits) = match network.address() {
        IpAddr::V4(address) => (ether_type::IPV4, [12, 16], u128::from(address.to_bits()) << 96),
        IpAddr::V6(address) => (ether_type::IPV6, [8, 24], address.to_bits()),
    };
    let mask = !u128::MAX.checked_shr(network.length().into()).unwrap_or(0);
    let at = |end: u32| {
        let words = (0..u32::from(network.length()).div_ceil(32)).map(move |index| {
            let [mask, value] = [mask, bits].map(|bits| (bits >> (96 - 32 * index)) as u32);
            Test::Word { offset: IP + end + 4 * index, mask, value }
        });
        [Test::equal(ETHER_TYPE, ether_type)].into_iter().chain(words).collect()
    };
    ends.map(at).into()
}
