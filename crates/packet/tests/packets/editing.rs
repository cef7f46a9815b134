//! An edited frame must be the one that etherparse builds with the new values.

use ixy_packet::{Ecn, Error, Packet};
use proptest::prelude::*;

use crate::samples::{Sample, Transport, samples};

const ECN: [Ecn; 4] = [Ecn::NotCapable, Ecn::Capable1, Ecn::Capable0, Ecn::Congested];

/// `sample` with the addresses and ports of `other`, and the same change to `packet`.
fn translate(packet: &mut Packet<&mut [u8]>, sample: &Sample, other: &Sample) -> Sample {
    let mut wanted = Sample { addresses: other.addresses, ports: other.ports, ..sample.clone() };
    packet.set_source(wanted.address(0)).unwrap();
    packet.set_destination(wanted.address(1)).unwrap();
    if sample.transport == Transport::Echo {
        packet.set_echo_identifier(wanted.ports[0]).unwrap();
        wanted.ports[1] = sample.ports[1];
    } else {
        packet.set_source_port(wanted.ports[0]).unwrap();
        packet.set_destination_port(wanted.ports[1]).unwrap();
    }
    wanted
}

proptest! {
    #[test]
    fn setters_keep_checksums_right(sample in samples(), other in samples()) {
        let mut frame = sample.frame();
        let mut packet = Packet::parse(&mut frame[..]).unwrap();
        let wanted = translate(&mut packet, &sample, &other);
        let Sample { traffic_class, hop_limit, identification, sequence, .. } = other;
        packet.set_dscp(traffic_class >> 2);
        packet.set_ecn(ECN[usize::from(traffic_class & 3)]);
        packet.set_hop_limit(hop_limit);
        assert_eq!(packet.decrement_hop_limit(), hop_limit > 1);
        let hop_limit = hop_limit - u8::from(hop_limit > 1);
        assert_eq!(packet.set_identification(identification).is_ok(), sample.is_ipv4);
        assert_eq!(packet.set_tcp_numbers(sequence, 9).is_ok(), sample.transport == Transport::Tcp);
        assert_eq!(frame, Sample { traffic_class, hop_limit, identification, sequence, ..wanted }.frame());
    }

    #[test]
    fn quoted_packets_are_edited_however_short(sample in samples(), other in samples(), words in 36..60usize) {
        // A quote that ends within a checksum has half a field that nobody can adjust.
        let len = 2 * words;
        let mut frame = sample.error(len);
        let mut error = Packet::parse(&mut frame[..]).unwrap();
        let wanted = error.edit_quoted(|quoted| translate(quoted, &sample, &other)).unwrap();
        assert_eq!(frame, wanted.error(len));
    }

    #[test]
    fn checksums_are_filled_whatever_they_held(sample in samples()) {
        let mut packet = Packet::parse(sample.frame()).unwrap();
        let network = packet.network_offset();
        packet.payload_mut()[[16, 6, 2][sample.transport as usize]] ^= 0x55;
        // A field of zero says that there is no checksum, which is not a wrong one.
        prop_assume!(packet.udp().is_none_or(|udp| udp.has_checksum()));
        packet.frame_mut()[network + 10] ^= u8::from(sample.is_ipv4);
        assert!(!packet.transport_checksum_is_valid());
        assert_eq!(packet.header_checksum_is_valid(), !sample.is_ipv4);
        packet.fill_header_checksum();
        assert!(packet.fill_transport_checksum());
        assert_eq!(packet.frame(), sample.frame());
    }
}

#[test]
fn every_checksum_value_is_adjusted_as_it_would_be_computed() {
    let mut sample = Sample::simple(true, Transport::Udp, 0);
    let mut packet = Packet::parse(sample.frame()).unwrap();
    for number in 0..=u16::MAX {
        (sample.identification, sample.ports[0]) = (number, number);
        packet.set_hop_limit(65);
        packet.set_identification(number).unwrap();
        packet.set_source_port(number).unwrap();
        assert!(packet.decrement_hop_limit());
        assert_eq!(packet.ip_bytes(), sample.ip_packet());
    }
}

#[test]
fn bytes_behind_a_datagram_are_not_summed() {
    let mut packet = Packet::parse(Sample::simple(true, Transport::Udp, 20).frame()).unwrap();
    packet.payload_mut()[5] -= 4;
    assert!(packet.fill_transport_checksum() && packet.transport_checksum_is_valid());
    assert!(!packet.seed_transport_checksum());
}

#[test]
fn udp_without_a_checksum_stays_without() {
    let mut packet = Packet::parse(Sample::simple(true, Transport::Udp, 4).frame()).unwrap();
    packet.payload_mut()[6..8].fill(0);
    packet.set_source([1, 2, 3, 4]).unwrap();
    assert!(!packet.udp().unwrap().has_checksum() && packet.transport_checksum_is_valid());
    assert_eq!(packet.set_source([1; 16]), Err(Error::OtherProtocol));
}

#[test]
fn congestion_is_inherited_by_the_table_of_rfc_6040() {
    // Rows are the inner bits and columns the outer ones. 4 means that the packet is dropped.
    for (inner, row) in [[0, 0, 0, 4], [1, 1, 1, 3], [2, 1, 2, 3], [3; 4]].into_iter().enumerate() {
        for (outer, expected) in ECN.into_iter().zip(row) {
            let mut packet =
                Packet::parse(Sample::simple(true, Transport::Udp, 0).frame()).unwrap();
            packet.set_ecn(ECN[inner]);
            assert_eq!(packet.inherit_ecn(outer).map_or(4, |()| packet.ecn() as u8), expected);
        }
    }
}
