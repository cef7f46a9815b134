use std::net::IpAddr;

use etherparse::{PacketBuilder, SlicedPacket, TransportSlice};
use ixy_packet::{
    Ecn, Error, IpHeader, Packet, Segments, Tunnel, Vxlan, checksum, pop_ip, pop_vlan, protocol,
    push_ip, push_vlan,
};
use proptest::prelude::*;

use crate::parsing::assert_agree;
use crate::samples::{MACS, Sample, Transport, samples};

fn ends(is_ipv4: bool) -> (IpAddr, IpAddr) {
    if is_ipv4 { ([1; 4].into(), [2; 4].into()) } else { ([1; 16].into(), [2; 16].into()) }
}

fn written(segments: Segments<'_>) -> Vec<Vec<u8>> {
    let write = |index| {
        let mut out = vec![0xee; segments.frame_len(index)];
        assert_eq!(segments.write(index, &mut out), out.len());
        out
    };
    (0..segments.count()).map(write).collect()
}

/// The same, by way of coalesced frames of up to `per_run` segments.
fn written_in_runs(segments: Segments<'_>, per_run: usize) -> Vec<Vec<u8>> {
    let write = |first: usize| {
        let run = first..segments.count().min(first + per_run);
        let (len, size) = segments.run_layout(run.clone()).unwrap();
        let mut out = vec![0xee; len];
        segments.write_run(run, &mut out);
        written(Segments::new(&out, size).unwrap())
    };
    (0..segments.count()).step_by(per_run).flat_map(write).collect()
}

/// The frames that etherparse builds for each part of the payload.
fn expected_segments(sample: &Sample, size: usize) -> Vec<Vec<u8>> {
    let segment = |(index, part): (usize, &[u8])| Sample {
        identification: sample.identification.wrapping_add(index as u16),
        sequence: sample.sequence.wrapping_add((index * size) as u32),
        payload: part.to_vec(),
        ..sample.clone()
    };
    sample.payload.chunks(size).enumerate().map(|part| segment(part).frame()).collect()
}

proptest! {
    #[test]
    fn tags_are_pushed_and_popped(sample in samples()) {
        let mut frame = Sample { tags: 0, ..sample.clone() }.frame();
        push_vlan(&mut frame, 6).unwrap();
        assert_eq!(frame, Sample { tags: 1, ..sample.clone() }.frame());
        assert_eq!([pop_vlan(&mut frame), pop_vlan(&mut frame)], [Some(6), None]);
        assert_eq!(frame, Sample { tags: 0, ..sample }.frame());
    }

    #[test]
    fn ip_in_ip_is_pushed_and_popped(sample in samples(), over_ipv4: bool) {
        let (mut frame, (from, to)) = (sample.frame(), ends(over_ipv4));
        push_ip(&mut frame, from, to).unwrap();
        let outer = Packet::parse(&frame[..]).unwrap();
        assert_agree(&outer, &SlicedPacket::from_ethernet(&frame).unwrap());
        assert!(outer.header_checksum_is_valid());
        assert_eq!(outer.dscp() << 2 | outer.ecn() as u8, sample.traffic_class);
        assert_eq!(outer.inner(outer.tunnel().unwrap()).unwrap().ip_bytes(), sample.ip_packet());
        assert_eq!(pop_ip(&mut frame), Ok((from, to)));
        assert_eq!(frame, sample.frame());
    }

    #[test]
    fn vxlan_is_pushed_and_popped(sample in samples(), over_ipv4: bool) {
        let (mut frame, (from, to)) = (sample.frame(), ends(over_ipv4));
        let tunnel = Vxlan::new(0x01_0203, from, to);
        tunnel.push(&mut frame).unwrap();
        let Some(TransportSlice::Udp(udp)) = SlicedPacket::from_ethernet(&frame).unwrap().transport
        else {
            panic!("not UDP");
        };
        assert!(udp.destination_port() == 4789 && udp.source_port() >= 49_152);
        assert_eq!(udp.payload(), [&[8, 0, 0, 0, 1, 2, 3, 0], &sample.frame()[..]].concat());
        assert!(Packet::parse(&frame[..]).unwrap().transport_checksum_is_valid());
        assert_eq!(tunnel.reversed().pop(&mut frame), Err(Error::OtherProtocol));
        tunnel.pop(&mut frame).unwrap();
        assert_eq!(frame, sample.frame());
    }

    #[test]
    fn segments_are_the_frames_that_a_sender_would_build(sample in samples(), size in 20..200usize) {
        prop_assume!(sample.transport != Transport::Echo && !sample.payload.is_empty());
        let expected = expected_segments(&sample, size);
        assert_eq!(written(Segments::new(&sample.frame(), size).unwrap()), expected);

        let geneve = |inner: &Vec<u8>| {
            let header = [1, 0, 0x65, 0x58, 0, 0, 9, 0, 1, 2, 3, 0];
            let udp = PacketBuilder::ethernet2([2; 6], [4; 6]).ipv6([1; 16], [2; 16], 9).udp(5, 6081);
            let mut frame = Vec::new();
            udp.write(&mut frame, &[&header[..], inner].concat()).unwrap();
            frame
        };
        let tunnelled = geneve(&sample.frame());
        let segments = Segments::in_tunnel(&tunnelled, Tunnel::Geneve, size).unwrap();
        let frames = written(segments);
        assert_eq!(written_in_runs(segments, 3), frames);
        assert_eq!(frames, expected.iter().map(geneve).collect::<Vec<_>>());
    }
}

#[test]
fn segments_in_gre_get_its_checksum() {
    let sample = Sample::simple(true, Transport::Tcp, 250);
    let headers = [&MACS[..], &[8, 0], &[0; 20], &[0xa0, 0, 8, 0, 9, 9, 0, 0, 1, 2, 3, 4]].concat();
    let mut frame = [headers, sample.ip_packet()].concat();
    IpHeader::new([1; 4], [2; 4], protocol::GRE).write(&mut frame[14..]).unwrap();
    let frames = written(Segments::in_tunnel(&frame, Tunnel::Gre, 100).unwrap());
    assert_eq!(frames.len(), 3);
    for (frame, expected) in frames.iter().zip(expected_segments(&sample, 100)) {
        let outer = Packet::parse(&frame[..]).unwrap();
        assert!(outer.header_checksum_is_valid() && checksum::of(outer.payload()) == 0);
        assert_eq!(outer.payload()[12..], expected[14..]);
    }
}

#[test]
fn big_tcp_is_cut_with_or_without_its_jumbo_header() {
    for (is_ipv4, has_jumbo_header) in [(true, false), (false, false), (false, true)] {
        let sample = Sample::simple(is_ipv4, Transport::Tcp, 150_000);
        let mut frame =
            [Sample::simple(is_ipv4, Transport::Tcp, 0).frame(), sample.payload.clone()].concat();
        frame[if is_ipv4 { 16 } else { 18 }..][..2].fill(0);
        if has_jumbo_header {
            frame[20] = 0;
            frame.splice(54..54, [6, 0, 0xc2, 4, 0, 2, 0x4a, 0x18]);
        }
        assert!(written(Segments::new(&frame, 1400).unwrap()) == expected_segments(&sample, 1400));
        let segments = Segments::new(&frame, 1400).unwrap();
        assert!(written_in_runs(segments, 46) == written(segments));
        assert!(segments.run_layout(0..47).is_none());
        assert!(Segments::new(&frame, 70_000).is_none());
    }
}

#[test]
fn a_packet_that_is_marked_already_leaves_its_tunnel_unchanged() {
    let sample =
        Sample { traffic_class: Ecn::Congested as u8, ..Sample::simple(true, Transport::Udp, 5) };
    let mut sent = sample.frame();
    // An update of this checksum, even by nothing, gives the other form of zero.
    sent[24..26].fill(0xff);
    let mut frame = sent.clone();
    push_ip(&mut frame, [1; 4], [2; 4]).unwrap();
    pop_ip(&mut frame).unwrap();
    assert_eq!(frame, sent);
}
