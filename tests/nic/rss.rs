//! Receive-side scaling.

use std::net::SocketAddr;

use ixy_nf::emu::Chip;
use ixy_nf::{ErrorKind, Frame, Rss, RssFields};

use crate::frames::{Protocol, VLAN, flows, packet, plain, tagged};
use crate::rig::{Card, Rig, assert_fails, config, model};
use crate::support;

on_both_chips!(
    the_toeplitz_vectors_hold,
    one_queue_hashes_only_on_request,
    flows_spread_over_every_queue,
    the_table_picks_the_queue_and_outlasts_a_reset,
    a_symmetric_key_pairs_both_directions,
    hashed_fields_are_chosen_or_refused,
    a_bad_table_is_refused,
);

const ENDS: [&str; 2] = ["66.9.149.187:2794", "161.142.100.80:1766"];
/// The hashes of those ends' addresses, and of their addresses and ports.
const HASHES: [u32; 2] = [0x323e_8fc2, 0x51cc_c178];

fn with_queues(chip: Chip, queues: usize) -> Rig {
    Rig::with(chip, |config| (config.rx_queues, config.rx_ring_size) = (queues, 64))
}

fn rss(change: impl FnOnce(&mut Rss)) -> Rss {
    let mut rss = Rss::default();
    change(&mut rss);
    rss
}

fn the_toeplitz_vectors_hold(chip: Chip) {
    let Some(captures) = support::captures() else { return };
    let table = std::fs::read_to_string(captures.join("toeplitz.tsv")).unwrap();
    let rows: Vec<_> = table.lines().filter(|line| line.contains("\t0x")).collect();
    assert_eq!(rows.len(), 8);
    let mut rig = with_queues(chip, 8);
    for row in rows {
        let fields: Vec<_> = row.split('\t').collect();
        let end = |at: usize| {
            SocketAddr::new(fields[at].parse().unwrap(), fields[at + 1].parse().unwrap())
        };
        for (protocol, column) in [(Protocol::Other, 4), (Protocol::Tcp, 5), (Protocol::Udp, 5)] {
            let hash = u32::from_str_radix(&fields[column][2..], 16).unwrap();
            let frame = packet(protocol, &end(0).to_string(), &end(2).to_string());
            for frame in [tagged(&frame, VLAN, 1), frame] {
                let found = rig.receive_one(&frame, Frame::rss_hash);
                assert_eq!(found, (hash as usize % 8, Some(hash)), "{protocol:?} {row}");
            }
        }
    }
}

fn one_queue_hashes_only_on_request(chip: Chip) {
    let frame = packet(Protocol::Tcp, ENDS[0], ENDS[1]);
    let mut rig = Rig::new(chip);
    assert_eq!(rig.receive_one(&frame, Frame::rss_hash), (0, None));
    rig.control.set_rss(&Rss::default()).unwrap();
    assert_eq!(rig.receive_one(&frame, Frame::rss_hash), (0, Some(HASHES[1])));
    assert_eq!(rig.receive_one(&plain(60), Frame::rss_hash), (0, None));
}

fn flows_spread_over_every_queue(chip: Chip) {
    for queues in [3, if chip == Chip::X710 { 64 } else { 16 }] {
        let mut rig = with_queues(chip, queues);
        rig.inject(&flows(2000));
        let mut counts = vec![0; queues];
        rig.poll(|queue, _| counts[queue] += 1);
        assert_eq!(counts.iter().sum::<u64>(), 2000);
        assert!(counts.iter().all(|&count| count > 2000 / queues as u64 / 3), "{counts:?}");
        assert_eq!(rig.counters().rx_queue_packets, counts);
    }
}

fn the_table_picks_the_queue_and_outlasts_a_reset(chip: Chip) {
    let mut rig = with_queues(chip, 4);
    let table = [3, 3, 0, 1, 3, 1, 0, 0];
    rig.control.set_rss(&rss(|rss| rss.table = table.into())).unwrap();
    for _ in 0..2 {
        for frame in flows(100) {
            let (queue, hash) = rig.receive_one(&frame, Frame::rss_hash);
            assert_eq!(queue, usize::from(table[hash.unwrap() as usize % 8]));
        }
        rig.reset();
    }
}

fn a_symmetric_key_pairs_both_directions(chip: Chip) {
    let mut rig = with_queues(chip, 4);
    for [near, far] in [ENDS, ["[2001:db8::17]:443", "[2001:db8:5::c0de]:50123"]] {
        for (rss, is_symmetric) in [(Rss::default(), false), (Rss::symmetric(), true)] {
            rig.control.set_rss(&rss).unwrap();
            let there = rig.receive_one(&packet(Protocol::Tcp, near, far), Frame::rss_hash);
            let back = rig.receive_one(&packet(Protocol::Tcp, far, near), Frame::rss_hash);
            assert_eq!(there == back, is_symmetric);
        }
    }
}

fn hashed_fields_are_chosen_or_refused(chip: Chip) {
    let mut rig = with_queues(chip, 2);
    let [addresses, ports] = HASHES;
    let choices = [
        (RssFields::Addresses, [addresses; 2]),
        (RssFields::AddressesAndTcpPorts, [ports, addresses]),
    ];
    for (fields, mut expected) in choices {
        let result = rig.control.set_rss(&rss(|rss| rss.fields = fields));
        if chip == Chip::X710 {
            assert_fails(result, ErrorKind::Unsupported, "hash the same fields");
            expected = [ports; 2];
        } else {
            result.unwrap();
        }
        let hashes = [Protocol::Tcp, Protocol::Udp].map(|protocol| {
            rig.receive_one(&packet(protocol, ENDS[0], ENDS[1]), Frame::rss_hash).1.unwrap()
        });
        assert_eq!(hashes, expected);
    }
}

fn a_bad_table_is_refused(chip: Chip) {
    for (table, words) in [(vec![0, 2], "receive queue 2"), (vec![0; 513], "513 entries")] {
        let bad = rss(|rss| rss.table = table);
        let mut rig = with_queues(chip, 2);
        assert_fails(rig.control.set_rss(&bad), ErrorKind::InvalidInput, words);
        rig.reset();
        rig.assert_works();

        let config = config(|config| (config.rx_queues, config.rss) = (2, Some(bad)));
        Card::new(model(chip)).assert_refuses(&config, ErrorKind::InvalidInput, words);
    }
}
