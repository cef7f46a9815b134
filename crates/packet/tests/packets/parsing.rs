use etherparse::checksum::Sum16BitWords;
use etherparse::{IpPayloadSlice, NetSlice, PacketBuilder, SlicedPacket, TcpOptionElement};
use ixy_packet::{Error, Ethernet, IcmpKind, Link, Packet, TcpOption, protocol, tcp_flags};
use proptest::prelude::*;

use crate::samples::{MACS, Sample, Transport, samples};

/// Checks what both parsers say of a frame that both accept.
pub fn assert_agree(ours: &Packet<&[u8]>, theirs: &SlicedPacket<'_>) {
    let (addresses, hops, payload): (_, _, &IpPayloadSlice<'_>) = match &theirs.net {
        Some(NetSlice::Ipv4(ip)) => {
            let header = ip.header();
            // Of the bytes as they are: etherparse's parsed header forgets the reserved flag.
            let sum = Sum16BitWords::new().add_slice(header.slice());
            assert_eq!(ours.header_checksum_is_valid(), sum.ones_complement() == 0);
            assert_eq!(
                (ours.dscp(), ours.ecn() as u8),
                (header.dcp().value(), header.ecn().value())
            );
            let addresses = (header.source_addr().into(), header.destination_addr().into());
            (addresses, header.ttl(), ip.payload())
        }
        Some(NetSlice::Ipv6(ip)) => {
            let header = ip.header();
            assert_eq!(ours.dscp() << 2 | ours.ecn() as u8, header.traffic_class());
            assert_eq!(ours.ipv6().unwrap().flow_label(), header.flow_label().value());
            let addresses = (header.source_addr().into(), header.destination_addr().into());
            (addresses, header.hop_limit(), ip.payload())
        }
        _ => panic!("etherparse finds no IP packet"),
    };
    assert_eq!((ours.source(), ours.destination()), addresses);
    assert_eq!((ours.hop_limit(), ours.is_fragment()), (hops, payload.fragmented));
    // etherparse also looks for headers in the data of later fragments, and behind IPv4's AH.
    if ours.transport_offset().is_some() && ours.protocol() != 51 {
        assert_eq!((ours.protocol(), ours.payload()), (payload.ip_number.0, payload.payload));
    }
}

proptest! {
    #[test]
    fn fields_are_those_that_etherparse_wrote(sample in samples(), padding in 0..8usize) {
        let frame = [sample.frame(), vec![0xee; padding]].concat();
        let packet = Packet::parse(&frame[..]).unwrap();
        assert_agree(&packet, &SlicedPacket::from_ethernet(&frame).unwrap());
        assert_eq!(packet.ip_bytes(), sample.ip_packet());
        assert!(packet.header_checksum_is_valid() && packet.transport_checksum_is_valid());
        assert_eq!(Ethernet::parse(&frame[..]).unwrap().vlan(), [None, Some(6), Some(5)][sample.tags]);
        let plain = Packet::plain_ipv4(&frame[..]).or(Packet::plain_ipv6(&frame[..]));
        assert_eq!(plain.is_some(), sample.tags == 0 && !sample.has_options);
        let payload = match sample.transport {
            Transport::Tcp => {
                let tcp = packet.tcp().unwrap();
                assert_eq!((tcp.sequence(), tcp.acknowledgement()), (sample.sequence, 9));
                assert_eq!((tcp.flags(), tcp.window()), (tcp_flags::ACK, 512));
                tcp.payload()
            }
            Transport::Udp => packet.udp().unwrap().payload().unwrap(),
            Transport::Echo => {
                assert_eq!(packet.icmp().unwrap().echo_identifier(), Some(sample.ports[0]));
                packet.icmp().unwrap().body()
            }
        };
        assert_eq!(payload, sample.payload);
        assert_eq!(packet.ports(), (sample.transport != Transport::Echo).then_some(sample.ports.into()));
    }

    #[test]
    fn only_a_lax_walk_takes_a_cut_frame(sample in samples(), cut: prop::sample::Index) {
        let frame = sample.frame();
        let (whole, len) = (Packet::parse(&frame[..]).unwrap(), cut.index(frame.len()));
        assert_eq!(Packet::parse(&frame[..len]).err(), Some(Error::Truncated));
        let lax = Packet::parse_lax(&frame[..len]).map(|packet| (packet.ip_len(), packet.is_whole()));
        let has_headers = len >= whole.transport_offset().unwrap();
        assert_eq!(lax, if has_headers { Ok((whole.ip_len(), false)) } else { Err(Error::Truncated) });
    }

    #[test]
    fn errors_quote_their_packet(sample in samples()) {
        let frame = sample.error(72);
        let packet = Packet::parse(&frame[..]).unwrap();
        assert_eq!(packet.icmp().unwrap().kind(), IcmpKind::TooBig { mtu: 1280 });
        let quoted = packet.icmp().unwrap().quoted().unwrap();
        assert_eq!((quoted.source(), quoted.ip_len()), (sample.address(0), sample.ip_packet().len()));
    }
}

#[test]
fn the_reserved_flag_counts_towards_the_header_checksum() {
    let mut frame = Sample::simple(true, Transport::Udp, 5).frame();
    frame[20] |= 0x80;
    let packet = Packet::parse(&frame[..]).unwrap();
    assert!(!packet.header_checksum_is_valid());
    assert_agree(&packet, &SlicedPacket::from_ethernet(&frame).unwrap());
}

#[test]
fn packets_are_found_behind_pppoe_and_mpls() {
    let session = [0x88, 0x64, 0x11, 0, 0, 1, 0, 0];
    let labels = [0, 1, 0, 64, 0, 2, 1, 64];
    for (is_ipv4, ppp) in [(true, 0x21), (false, 0x57)] {
        let ip = Sample::simple(is_ipv4, Transport::Udp, 5).ip_packet();
        for (link, headers) in [
            (Link::Pppoe, [&session[..], &[0, ppp]].concat()),
            (Link::Pppoe, [&[0x81, 0, 0, 7], &session[..], &[ppp]].concat()),
            (Link::Mpls, [&[0x88, 0x47], &labels[..]].concat()),
            (Link::Mpls, [&session[..], &[0x02, 0x81], &labels].concat()),
        ] {
            let packet = Packet::parse([&MACS[..], &headers, &ip].concat()).unwrap();
            assert_eq!((packet.link(), packet.ip_bytes()), (link, &ip[..]));
        }
    }
    let link_control = [&MACS[..], &session, &[0xc0, 0x21, 0x45]].concat();
    assert_eq!(Packet::parse(link_control).err(), Some(Error::NotIp));
}

#[test]
fn a_length_of_zero_is_the_rest_of_the_frame_only_to_a_lax_walk() {
    for (is_ipv4, length_field) in [(true, 16), (false, 18)] {
        let mut frame = Sample::simple(is_ipv4, Transport::Tcp, 100).frame();
        frame[length_field..][..2].fill(0);
        frame.resize(100_014, 0);
        assert_eq!(Packet::parse_lax(&frame[..]).unwrap().ip_len(), 100_000);
        assert!(Packet::parse(&frame[..]).ok().is_none_or(|packet| packet.tcp().is_none()));
    }
}

#[test]
fn tcp_options_are_read_in_order() {
    use TcpOptionElement::*;
    let options = [
        MaximumSegmentSize(1460),
        Noop,
        WindowScale(7),
        SelectiveAcknowledgementPermitted,
        Timestamp(3, 4),
        SelectiveAcknowledgement((1, 2), [None; 3]),
    ];
    let mut bytes = Vec::new();
    let tcp = PacketBuilder::ipv4([1; 4], [2; 4], 9).tcp(1, 2, 3, 4).options(&options).unwrap();
    tcp.write(&mut bytes, &[]).unwrap();
    let packet = Packet::parse_ip(bytes).unwrap();
    assert_eq!(packet.protocol(), protocol::TCP);
    let expected = [
        TcpOption::MaximumSegmentSize(1460),
        TcpOption::WindowScale(7),
        TcpOption::SackPermitted,
        TcpOption::Timestamps(3, 4),
        TcpOption::Sack(&[[0, 0, 0, 1, 0, 0, 0, 2]]),
    ];
    assert_eq!(packet.tcp().unwrap().options().collect::<Vec<_>>(), expected);
}
