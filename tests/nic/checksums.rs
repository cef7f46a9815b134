//! Checksum status on receive, and offload on transmit.

use ixy_nf::Checksum::{self, Bad, Good, Unknown};
use ixy_nf::emu::Chip;

use crate::frames::{Protocol, VLAN, packet, plain, tagged};
use crate::rig::{Rig, TICK};

on_both_chips!(
    received_frames_tell_their_checksums,
    the_chip_fills_in_checksums,
    runs_of_requests_meet_every_place_in_a_full_ring,
    a_request_is_honoured_or_counted,
);

const V4: [&str; 2] = ["10.0.0.1:1000", "10.0.0.2:2000"];
const V6: [&str; 2] = ["[2001:db8::1]:1000", "[2001:db8::2]:2000"];
const IPV4_CHECKSUM: usize = 24;

/// A packet of each kind, whether it is IPv4, and the offset of its transport checksum.
fn packets() -> [(Vec<u8>, bool, usize); 4] {
    [
        (packet(Protocol::Tcp, V4[0], V4[1]), true, 34 + 16),
        (packet(Protocol::Udp, V4[0], V4[1]), true, 34 + 6),
        (packet(Protocol::Tcp, V6[0], V6[1]), false, 54 + 16),
        (packet(Protocol::Udp, V6[0], V6[1]), false, 54 + 6),
    ]
}

fn spoiled(frame: &[u8], offset: usize) -> Vec<u8> {
    let mut frame = frame.to_vec();
    frame[offset] ^= 0x10;
    frame
}

fn received_frames_tell_their_checksums(chip: Chip) {
    let mut rig = Rig::new(chip);
    let mut status = |frame: &[u8]| -> (Checksum, Checksum) {
        rig.receive_one(frame, |frame| (frame.ip_checksum(), frame.transport_checksum())).1
    };
    for (frame, is_v4, transport) in packets() {
        let header = if is_v4 { Good } else { Unknown };
        assert_eq!(status(&frame), (header, Good));
        assert_eq!(status(&tagged(&frame, VLAN, 5)), (header, Good));
        // An erratum makes the 82599 call UDP without a checksum bad, so its "bad" says nothing.
        let is_udp = frame[if is_v4 { 23 } else { 20 }] == 17;
        let verdict = if is_udp && chip == Chip::I82599 { Unknown } else { Bad };
        assert_eq!(status(&spoiled(&frame, transport)), (header, verdict));
        if is_v4 {
            assert_eq!(status(&spoiled(&frame, IPV4_CHECKSUM)).0, Bad);
        }
    }
    assert_eq!(status(&packet(Protocol::Other, V4[0], V4[1])), (Good, Unknown));
    assert_eq!(status(&plain(60)), (Unknown, Unknown));

    let mut unsummed = packet(Protocol::Udp, V4[0], V4[1]);
    unsummed[40..42].fill(0);
    assert_ne!(status(&unsummed).1, Bad);
}

fn the_chip_fills_in_checksums(chip: Chip) {
    let mut rig = Rig::with(chip, |config| config.tx_ring_size = 64);
    // Many laps, so that the 82599's context descriptors meet every slot.
    for round in 0..50 {
        let mut expected = Vec::new();
        for (right, is_v4, transport) in packets() {
            let mut wrong = spoiled(&right, transport);
            if is_v4 {
                wrong = spoiled(&wrong, IPV4_CHECKSUM);
            }
            let dress =
                |frame: &[u8]| if round % 3 == 0 { tagged(frame, VLAN, 5) } else { frame.to_vec() };
            rig.batch.push_bytes(&dress(&wrong)).unwrap().request_checksums();
            expected.push(dress(&right));
            if round % 2 == 0 {
                rig.batch.push_bytes(&wrong).unwrap();
                expected.push(wrong);
            }
        }
        assert_eq!(rig.tx[0].send(&mut rig.batch).unwrap(), expected.len());
        rig.advance(TICK);
        assert_eq!(rig.model().take_transmitted(), expected);
    }
    assert_eq!(rig.counters().tx_packets, 300);
}

/// Runs of every length, among other frames, in batches that the ring can take only part of.
fn runs_of_requests_meet_every_place_in_a_full_ring(chip: Chip) {
    let mut rig = Rig::with(chip, |config| config.tx_ring_size = 64);
    let (mut random, mut expected) = (fastrand::Rng::with_seed(16), Vec::new());
    let mut sent = Vec::new();
    for _ in 0..300 {
        while rig.batch.len() < 50 {
            let (right, is_v4, transport) = random.choice(packets()).unwrap();
            let wrong =
                spoiled(&right, if is_v4 && random.bool() { IPV4_CHECKSUM } else { transport });
            let (asks, longest) = (random.u8(..4) > 0, random.choice([2, 40]).unwrap());
            for _ in 0..random.usize(1..longest) {
                let mut frame = rig.batch.push_bytes(&wrong).unwrap();
                if asks {
                    frame.request_checksums();
                }
                expected.push(if asks { right.clone() } else { wrong.clone() });
            }
        }
        assert!(rig.tx[0].send(&mut rig.batch).unwrap() > 0, "the ring never got its slots back");
        rig.advance(TICK);
        sent.extend(rig.model().take_transmitted());
    }
    assert_eq!(sent.len() + rig.batch.len(), expected.len());
    assert!(sent == expected[..sent.len()]);
    assert_eq!(rig.tx[0].reclaim(&mut rig.batch).unwrap(), 0);
}

fn a_request_is_honoured_or_counted(chip: Chip) {
    let mut rig = Rig::new(chip);
    let mut send = |frame: &[u8]| {
        rig.batch.push_bytes(frame).unwrap().request_checksums();
        rig.tx[0].send(&mut rig.batch).unwrap();
        rig.advance(TICK);
        (rig.model().take_transmitted().remove(0), rig.counters().tx_checksums_skipped)
    };
    // Extension headers are no part of what UDP's checksum covers.
    let right = packet(Protocol::Udp, V6[0], V6[1]);
    let extended = |frame: &[u8], kind: u8, header: &[u8]| {
        let mut frame = [&frame[..54], header, &frame[54..]].concat();
        (frame[19], frame[20]) = (frame[19] + header.len() as u8, kind);
        frame
    };
    let options: (u8, &[u8]) = (60, &[17, 0, 1, 4, 0, 0, 0, 0]);
    let atomic_fragment: (u8, &[u8]) = (44, &[17, 0, 0, 0, 0, 0, 0, 1]);
    let authentication: (u8, &[u8]) = (51, &[17, 2, 0, 0, 0, 0, 0, 1, 0, 0, 0, 1, 0, 0, 0, 0]);
    let wrong = spoiled(&right, 54 + 6);
    for (kind, header) in [options, atomic_fragment, authentication] {
        assert_eq!(send(&extended(&wrong, kind, header)), (extended(&right, kind, header), 0));
    }

    // A bare acknowledgement arrives padded, and a frame may have a trailer.
    let mut bare = Vec::new();
    let link = etherparse::PacketBuilder::ethernet2([2; 6], [4; 6]);
    link.ipv4([10; 4], [11; 4], 9).tcp(1, 2, 3, 4).write(&mut bare, &[]).unwrap();
    for padded in [[&bare[..], &[0; 6]].concat(), [&bare[..], &[7; 20]].concat()] {
        assert_eq!(send(&spoiled(&padded, 34 + 16)), (padded, 0));
    }
    assert_eq!(send(&plain(60)), (plain(60), 0));

    let first_fragment = extended(&wrong, 44, &[17, 0, 0, 1, 0, 0, 0, 1]);
    assert_eq!(send(&first_fragment), (first_fragment, 1));
    let cut = &wrong[..wrong.len() - 1];
    assert_eq!(send(cut), (cut.to_vec(), 2));
}
