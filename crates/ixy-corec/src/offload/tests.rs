//! Compares with the frames that `etherparse` builds.

use etherparse::{PacketBuilder, VlanId};

use super::*;

#[derive(Debug, Clone, Copy)]
struct Shape {
    ip: IpVersion,
    transport: Transport,
    tagged: bool,
}

fn shapes() -> impl Iterator<Item = Shape> {
    (0..8).map(|bits| Shape {
        ip: [IpVersion::V4, IpVersion::V6][bits & 1],
        transport: [Transport::Tcp, Transport::Udp][bits >> 1 & 1],
        tagged: bits & 4 != 0,
    })
}

/// Segment `index` of a stream in segments of 1000 bytes, whose sequence number wraps.
fn build(shape: Shape, index: u16, last: bool, payload: &[u8]) -> Vec<u8> {
    let ip = match shape.ip {
        IpVersion::V4 => {
            let mut header = etherparse::Ipv4Header::new(0, 9, 0.into(), [1; 4], [2; 4]).unwrap();
            header.identification = index.wrapping_sub(1);
            header.options = [1; 8].into();
            etherparse::IpHeaders::Ipv4(header, Default::default())
        }
        IpVersion::V6 => {
            let header = etherparse::Ipv6Header { source: [0xfe; 16], ..Default::default() };
            let options = etherparse::Ipv6RawExtHeader::new_raw(0.into(), &[0; 14]).ok();
            let extensions =
                etherparse::Ipv6Extensions { hop_by_hop_options: options, ..Default::default() };
            etherparse::IpHeaders::Ipv6(header, extensions)
        }
    };
    let ethernet = PacketBuilder::ethernet2([2; 6], [4; 6]);
    let packet = match shape.tagged {
        true => ethernet.double_vlan(VlanId::ZERO, VlanId::ZERO).ip(ip),
        false => ethernet.ip(ip),
    };
    let mut frame = Vec::new();
    if shape.transport == Transport::Udp {
        packet.udp(5, 6).write(&mut frame, payload).unwrap();
    } else {
        let mut tcp =
            etherparse::TcpHeader::new(5, 6, (u32::from(index) * 1000).wrapping_sub(7), 9);
        (tcp.cwr, tcp.fin, tcp.psh, tcp.ack) = (index == 0, last, last, true);
        packet.tcp_header(tcp).write(&mut frame, payload).unwrap();
    }
    frame
}

fn payload(len: usize) -> Vec<u8> {
    (0..len).map(|index| (index * 131 % 251) as u8).collect()
}

#[test]
fn checksums_are_finished_and_padding_is_left_out() {
    for (shape, len) in shapes().flat_map(|shape| (0..9).map(move |len| (shape, len * 111))) {
        let expected = [build(shape, 0, true, &payload(len)), vec![0xaa; 3]].concat();
        let mut frame = expected.clone();
        let headers = Headers::locate(&frame).unwrap();
        assert_eq!((headers.end - headers.payload, headers.ip), (len, shape.ip));
        frame[headers.l4 + shape.transport.checksum_offset()] ^= 0x55;
        frame[headers.l3 + 10] ^= u8::from(shape.ip == IpVersion::V4);
        assert!(finish_checksums(&mut frame));
        assert_eq!(frame, expected, "{shape:?}");

        headers.seed_transport_checksum(&mut frame);
        let offset = shape.transport.checksum_offset();
        assert!(finish_partial_checksum(&mut frame[..headers.end], headers.l4, offset));
        assert_eq!(frame, expected, "{shape:?}");
    }
}

#[test]
fn a_udp_checksum_is_never_zero() {
    let shape = Shape { ip: IpVersion::V6, transport: Transport::Udp, tagged: false };
    let base = build(shape, 0, true, &[0, 0]);
    let field = base.len() - 4..base.len() - 2;
    let mut frame = build(shape, 0, true, &base[field.clone()]);
    finish_checksums(&mut frame);
    assert_eq!(frame[field], [0xff, 0xff]);
}

#[test]
fn segments_equal_frames_that_were_built_singly() {
    for (shape, len) in shapes().flat_map(|shape| [1, 1000, 3000, 64_001].map(|len| (shape, len))) {
        let data = payload(len);
        let whole = build(shape, 0, true, &data);
        let segments = Segments::new(&whole, 1000).unwrap();
        assert_eq!(segments.count(), len.div_ceil(1000));
        for (index, chunk) in data.chunks(1000).enumerate() {
            let mut out = vec![0; segments.frame_len(index)];
            assert_eq!(segments.write(index, &mut out), out.len());
            let last = index + 1 == segments.count();
            assert_eq!(out, build(shape, index as u16, last, chunk), "{shape:?} {index}");
        }
    }
}

#[test]
fn a_fragment_has_no_transport_checksum() {
    let shape = Shape { ip: IpVersion::V4, transport: Transport::Udp, tagged: false };
    let mut frame = build(shape, 0, true, &payload(16));
    frame[14 + 6] = 0x20;
    assert_eq!(Headers::locate(&frame).unwrap().transport, None);
    assert!(Segments::new(&frame, 8).is_none());
}

#[test]
fn damaged_frames_cause_no_panic() {
    for shape in shapes() {
        let frame = build(shape, 0, true, &payload(30));
        for at in 0..frame.len() {
            assert_eq!(Headers::locate(&frame[..at]), None);
            for value in [0, 1, 0x2b, 0x41, 0x4f, 0x81, 0xff] {
                let mut frame = frame.clone();
                frame[at] = value;
                if let Some(segments) = Segments::new(&frame, 7) {
                    segments.write(segments.count() - 1, &mut [0; 200]);
                }
                finish_checksums(&mut frame);
                finish_partial_checksum(&mut frame, at, value.into());
            }
        }
    }
}

#[test]
fn crc32c_matches_its_check_value() {
    assert_eq!(checksum::crc32c(b"123456789"), 0xe306_9283);
}
