use etherparse::SlicedPacket;
use ixy_packet::{Error, Packet};
use proptest::prelude::*;

use crate::parsing::assert_agree;
use crate::samples::{Sample, Transport, samples};

pub fn split(frame: &[u8], mtu: usize) -> Vec<Vec<u8>> {
    let mut frames = Vec::new();
    Packet::parse(frame).unwrap().split(mtu, 77, |part| frames.push(part.to_vec())).unwrap();
    frames
}

proptest! {
    #[test]
    fn fragments_fit_and_join_to_the_datagram(sample in samples(), mtu in 88..200usize) {
        prop_assume!(sample.ip_packet().len() > mtu);
        let mut frames = split(&sample.frame(), mtu);
        if sample.is_ipv4 {
            frames = frames.iter().flat_map(|frame| split(frame, 68)).collect();
        }
        let mut data = Vec::new();
        for (index, frame) in frames.iter().enumerate() {
            let packet = Packet::parse(&frame[..]).unwrap();
            if sample.is_ipv4 {
                assert_agree(&packet, &SlicedPacket::from_ethernet(frame).unwrap());
            } else {
                // etherparse 0.19 misplaces the bits of IPv6's fragment header (RFC 8200, section 4.5).
                let header = packet.network_offset() + if sample.has_options { 48 } else { 40 };
                let [high, low] = (data.len() as u16 | u16::from(index + 1 < frames.len())).to_be_bytes();
                assert_eq!(frame[header + 1..header + 8], [0, high, low, 0, 0, 0, 77]);
            }
            assert!(packet.ip_len() <= mtu && packet.header_checksum_is_valid());
            let part = packet.fragment().unwrap();
            assert_eq!((part.offset, part.more), (data.len(), index + 1 < frames.len()));
            assert_eq!(part.identification, if sample.is_ipv4 { sample.identification.into() } else { 77 });
            data.extend(part.data);
        }
        assert_eq!(Packet::parse(&frames[0][..]).unwrap().join(&data).unwrap(), sample.frame());
    }
}

#[test]
fn later_fragments_keep_only_the_options_that_are_to_be_copied() {
    let sample = Sample { has_options: true, ..Sample::simple(true, Transport::Udp, 100) };
    let kinds = |frame: &Vec<u8>| -> Vec<u8> {
        let packet = Packet::parse(&frame[..]).unwrap();
        packet.ipv4().unwrap().options().map(|option| option.unwrap()[0]).collect()
    };
    let frames = split(&sample.frame(), 100);
    assert_eq!(frames.iter().map(kinds).collect::<Vec<_>>(), [vec![7, 148], vec![148]]);
}

#[test]
fn impossible_sizes_are_refused() {
    let frame = Sample::simple(true, Transport::Udp, 100).frame();
    assert_eq!(Packet::parse(&frame[..]).unwrap().split(27, 0, |_| panic!()), Err(Error::TooBig));
    let first = Packet::parse(split(&frame, 68).remove(0)).unwrap();
    assert!(first.join(&[0; 65_515]).is_ok());
    assert_eq!(first.join(&[0; 65_516]), Err(Error::TooBig));
}
