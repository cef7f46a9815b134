use std::collections::HashSet;

use atfn_emu::wire::{Generator, Source};
use etherparse::{Ipv4Header, UdpHeader};

use crate::drain;

#[test]
fn frames_are_numbered_and_have_valid_checksums() {
    // 70,000 frames take each checksum through its carries.
    for (len, flows, count) in [(60, 70_000, 70_000), (61, 1, 70_000), (1514, 7, 50), (9724, 2, 4)]
    {
        let mut generator = Generator::new(len).unwrap().with_flows(flows).with_count(count);
        let (frames, _) = drain(&mut generator);
        assert_eq!(frames.len() as u64, count);
        let mut seen = HashSet::new();
        for (number, frame) in (0..).zip(&frames) {
            assert_eq!((frame.len(), Generator::sequence_of(frame)), (len, Some(number)));
            let (ip, rest) = Ipv4Header::from_slice(&frame[14..]).unwrap();
            let (udp, payload) = UdpHeader::from_slice(rest).unwrap();
            assert_eq!(usize::from(ip.total_len), len - 14);
            assert_eq!(ip.header_checksum, ip.calc_header_checksum());
            assert_eq!(udp.checksum, udp.calc_checksum_ipv4(&ip, payload).unwrap());
            seen.insert((ip.source, udp.source_port));
        }
        assert_eq!(seen.len(), flows as usize);
    }
}

#[test]
fn only_a_counted_generator_has_progress() {
    let endless = Generator::new(60).unwrap();
    assert_eq!((endless.is_endless(), endless.progress()), (true, None));
    let mut counted = endless.with_count(4);
    counted.next_frame().unwrap();
    assert_eq!((counted.is_endless(), counted.progress()), (false, Some(0.25)));
}

#[test]
fn the_destination_can_be_set() {
    let mut generator = Generator::new(60).unwrap().with_destination([8; 6]).with_count(1);
    assert_eq!(drain(&mut generator).0[0][..6], [8; 6]);
}

#[test]
fn impossible_lengths_are_refused() {
    for len in [0, 59, 9725, usize::MAX] {
        let message = Generator::new(len).unwrap_err().to_string();
        assert_eq!(message, format!("cannot generate frames of {len} bytes; choose 60 to 9724"));
    }
}
