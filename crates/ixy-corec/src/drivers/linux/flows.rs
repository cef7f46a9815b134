//! Which frames a port takes, as rules that compile to a socket filter or to an XDP program.

use std::ops::RangeInclusive;

use libc::{
    BPF_ABS, BPF_ADD, BPF_ALU, BPF_AND, BPF_B, BPF_H, BPF_IMM, BPF_IND, BPF_JEQ, BPF_JGE, BPF_JGT,
    BPF_JMP, BPF_LD, BPF_LDX, BPF_LSH, BPF_MISC, BPF_RET, BPF_W, BPF_X, sock_filter,
};

use crate::{Error, ErrorKind, Result};

/// Keeps both kinds of program within the kernel's limits.
const MAX_FLOWS: usize = 16;
pub(super) const ETHERTYPE: u16 = 12;
pub(super) const IP_HEADER: u16 = 14;
pub(super) const VLAN_TYPES: [u16; 2] = [0x8100, 0x88a8];

/// Traffic for a Linux port to take. The kernel does the selecting.
///
/// A flow matches behind up to two VLAN tags. Ports match over IPv4 and IPv6, but not in fragments
/// or behind IPv6 extension headers.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum Flow {
    /// UDP to these ports.
    Udp(RangeInclusive<u16>),
    /// TCP to these ports.
    Tcp(RangeInclusive<u16>),
    /// Frames of this EtherType.
    EtherType(u16),
}

/// A step of a rule. Offsets count from a cursor, which starts at the frame's first byte.
#[derive(Debug, Clone)]
pub(super) enum Step {
    /// Moves the cursor on by a VLAN tag, if there is one.
    SkipTag,
    /// Moves the cursor on by the length of the IPv4 header.
    SkipIpv4Header,
    /// Fails the rule unless the big-endian 16 bits at `offset`, masked, lie in `range`.
    Require { offset: u16, mask: u16, range: RangeInclusive<u16> },
}

/// A frame is taken if it passes every step of any rule.
pub(super) fn rules(flows: &[Flow]) -> Vec<Vec<Step>> {
    let equal = |offset, mask, value| Step::Require { offset, mask, range: value..=value };
    let of_type = |ethertype| vec![Step::SkipTag, Step::SkipTag, equal(ETHERTYPE, !0, ethertype)];
    let to_ports = |protocol: u16, ports: &RangeInclusive<u16>| {
        let port = |l4: u16| Step::Require { offset: l4 + 2, mask: !0, range: ports.clone() };
        let (mut ipv4, mut ipv6) = (of_type(0x0800), of_type(0x86dd));
        let unfragmented = equal(IP_HEADER + 6, 0x3fff, 0);
        ipv4.extend([unfragmented, equal(IP_HEADER + 8, 0xff, protocol)]);
        ipv4.extend([Step::SkipIpv4Header, port(IP_HEADER)]);
        ipv6.extend([equal(IP_HEADER + 6, 0xff00, protocol << 8), port(IP_HEADER + 40)]);
        vec![ipv4, ipv6]
    };
    let of_flow = |flow: &Flow| match flow {
        Flow::Udp(ports) => to_ports(libc::IPPROTO_UDP as u16, ports),
        Flow::Tcp(ports) => to_ports(libc::IPPROTO_TCP as u16, ports),
        Flow::EtherType(ethertype) => vec![of_type(*ethertype)],
    };
    if flows.is_empty() { vec![Vec::new()] } else { flows.iter().flat_map(of_flow).collect() }
}

pub(super) fn check(port: &str, flows: &[Flow]) -> Result<()> {
    let invalid = |cause: String| Error::new(ErrorKind::InvalidInput, port, cause);
    if flows.len() > MAX_FLOWS {
        let cause = format!("{} flows are more than the {MAX_FLOWS} of a filter", flows.len());
        return Err(invalid(cause).with_remedy("join ports into ranges"));
    }
    flows.iter().try_for_each(|flow| match flow {
        Flow::Udp(ports) | Flow::Tcp(ports) if ports.is_empty() => {
            let cause = format!("the port range {}-{} is empty", ports.start(), ports.end());
            Err(invalid(cause).with_remedy("put the lower port first"))
        }
        _ => Ok(()),
    })
}

pub(super) const fn statement(code: u32, k: u32) -> sock_filter {
    jump(code, k, 0, 0)
}

pub(super) const fn jump(code: u32, k: u32, jt: u8, jf: u8) -> sock_filter {
    sock_filter { code: code as u16, jt, jf, k }
}

/// The socket filter's verdict that leaves a frame alone.
pub(super) const IGNORE: sock_filter = statement(BPF_RET, 0);

/// A classic BPF program that takes the incoming frames of `flows`. X is the cursor.
pub(super) fn socket_filter(flows: &[Flow]) -> Vec<sock_filter> {
    let packet_type = (libc::SKF_AD_OFF + libc::SKF_AD_PKTTYPE) as u32;
    let mut program = vec![
        statement(BPF_LD | BPF_W | BPF_ABS, packet_type),
        jump(BPF_JMP | BPF_JEQ, libc::PACKET_OUTGOING.into(), 0, 1),
        IGNORE,
    ];
    for rule in rules(flows) {
        // Built from the end, so that each step knows how far a failure must jump.
        let mut code = vec![statement(BPF_RET, u32::MAX)];
        for step in rule.iter().rev() {
            code.splice(..0, compile(step, code.len() as u8));
        }
        program.push(statement(BPF_LDX | BPF_IMM, 0));
        program.extend(code);
    }
    program.push(IGNORE);
    program
}

fn compile(step: &Step, to_next_rule: u8) -> Vec<sock_filter> {
    let load = |size, offset: u16| statement(BPF_LD | size | BPF_IND, offset.into());
    let [add_cursor, set_cursor] =
        [statement(BPF_ALU | BPF_ADD | BPF_X, 0), statement(BPF_MISC, 0)];
    match step {
        Step::SkipTag => vec![
            load(BPF_H, ETHERTYPE),
            jump(BPF_JMP | BPF_JEQ, VLAN_TYPES[0].into(), 1, 0),
            jump(BPF_JMP | BPF_JEQ, VLAN_TYPES[1].into(), 0, 3),
            statement(BPF_LD | BPF_IMM, 4),
            add_cursor,
            set_cursor,
        ],
        Step::SkipIpv4Header => vec![
            load(BPF_B, IP_HEADER),
            statement(BPF_ALU | BPF_AND, 0xf),
            statement(BPF_ALU | BPF_LSH, 2),
            add_cursor,
            set_cursor,
        ],
        Step::Require { offset, mask, range } => vec![
            load(BPF_H, *offset),
            statement(BPF_ALU | BPF_AND, (*mask).into()),
            jump(BPF_JMP | BPF_JGE, (*range.start()).into(), 0, to_next_rule + 1),
            jump(BPF_JMP | BPF_JGT, (*range.end()).into(), to_next_rule, 0),
        ],
    }
}
