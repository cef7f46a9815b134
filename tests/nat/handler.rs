//! The requirements of RFC 4787, 5382 and 5508, in virtual time. What leaves is compared with packets
//! that etherparse has built, checksums included.

use std::net::{Ipv4Addr, SocketAddrV4};

use ixy_nf::packet::tcp_flags::{ACK, FIN, RST, SYN};
use ixy_nf::packet::{Packet, protocol};

use crate::nat::{Endpoint, Forward, INSIDE, OUTSIDE};
use crate::site::*;

const ROUTER: Ipv4Addr = Ipv4Addr::new(198, 51, 100, 1);

/// The source, type and code of an ICMP message, and its body.
fn icmp(packet: &[u8]) -> ((Ipv4Addr, u8, u8), Vec<u8>) {
    let packet = Packet::parse_ip(packet).unwrap();
    let message = packet.icmp().unwrap();
    (
        (packet.ipv4().unwrap().source(), message.message_type(), message.code()),
        message.body().into(),
    )
}

/// Whether Bob can have the only port.
fn is_free(site: &mut Site) -> bool {
    site.pass(INSIDE, &udp(BOB, SERVER))[OUTSIDE].len() == 1
}

#[test]
fn an_endpoint_has_one_port_at_which_anybody_reaches_it() {
    let mut site = Site::new(2000..=2999);
    let alice = site.out(&udp(ALICE, SERVER));
    assert_ne!(site.out(&udp(BOB, SERVER)), alice);
    assert_eq!(site.only(INSIDE, &udp(ALICE, STRANGER), OUTSIDE), routed(udp(alice, STRANGER)));
    let third = SocketAddrV4::new(ROUTER, 9);
    assert_eq!(site.only(OUTSIDE, &udp(third, alice), INSIDE), routed(udp(third, ALICE)));
    assert!(!site.comes_in(&tcp(SERVER, alice, ACK)), "the mapping is for one protocol");

    let alice = site.connect(ALICE, SERVER);
    assert_eq!(
        site.only(INSIDE, &tcp(ALICE, SERVER, ACK), OUTSIDE),
        routed(tcp(alice, SERVER, ACK))
    );
    assert_eq!(site.only(OUTSIDE, &tcp(third, alice, SYN), INSIDE), routed(tcp(third, ALICE, SYN)));

    let alice = site.out(&ping(ALICE, ROUTER));
    assert_eq!(site.only(INSIDE, &ping(ALICE, GATEWAY), OUTSIDE), routed(ping(alice, GATEWAY)));
    assert_eq!(site.only(OUTSIDE, &pong(ROUTER, alice), INSIDE), routed(pong(ROUTER, ALICE)));
    assert!(site.bench.finish().unwrap().workers.iter().all(|worker| worker.packets > 0));
}

#[test]
fn packets_wait_for_arp() {
    let mut site = Site::unacquainted(2000..=2000);
    for data in [b"first", b"other"] {
        assert!(site.pass(INSIDE, &udp_with(ALICE, SERVER, data)).concat().is_empty());
    }
    site.introduce(OUTSIDE, GATEWAY);
    for (frame, data) in site.bench.sent(OUTSIDE)[1..3].iter().zip([b"first", b"other"]) {
        let expected = routed(udp_with(public(2000), SERVER, data));
        assert!(frame.starts_with(&mac(GATEWAY)) && frame[14..].starts_with(&expected));
    }
}

#[test]
fn what_is_not_addressed_to_it_neither_leaves_nor_takes_a_port() {
    let mut site = Site::new(2000..=2000);
    for destination in [[0xff; 6], mac(*BOB.ip())] {
        let mut frame = site.frame(INSIDE, &udp(ALICE, SERVER));
        frame[..6].copy_from_slice(&destination);
        site.bench.receive(INSIDE, &frame);
    }
    let at = |address: [u8; 4]| SocketAddrV4::new(address.into(), 9);
    for (side, packet) in [
        (INSIDE, udp(ALICE, at([127, 0, 0, 1]))),
        (INSIDE, udp(ALICE, at([224, 0, 0, 9]))),
        (INSIDE, udp(at([0; 4]), SERVER)),
        (INSIDE, udp(public(9), SERVER)),
        (INSIDE, tcp(ALICE, SERVER, RST)),
        (OUTSIDE, udp(SERVER, ALICE)),
        (OUTSIDE, ping(SERVER, OWN)),
    ] {
        assert!(site.pass(side, &packet).concat().is_empty(), "{packet:?}");
    }
    assert_eq!(site.bench.report().dropped.values().sum::<u64>(), 9);
    assert!(is_free(&mut site));
}

#[test]
fn it_answers_as_a_hop_and_as_a_host() {
    let mut site = Site::new(2000..=2000);
    let last_hop = with_ttl(udp(ALICE, SERVER), 1);
    assert_eq!(icmp(&site.only(INSIDE, &last_hop, INSIDE)), ((OWN, 11, 0), last_hop));
    for (side, from, to) in
        [(INSIDE, ALICE, OWN), (INSIDE, ALICE, PUBLIC), (OUTSIDE, SERVER, PUBLIC)]
    {
        assert_eq!(icmp(&site.only(side, &ping(from, to), side)).0, (to, 0, 0));
        let closed = SocketAddrV4::new(to, 2000);
        assert_eq!(icmp(&site.only(side, &udp(from, closed), side)).0, (to, 3, 3));
        let reset = Packet::parse_ip(site.only(side, &tcp(from, closed, ACK), side)).unwrap();
        assert_eq!(reset.tcp().unwrap().flags(), RST);
    }
    assert!(site.pass(OUTSIDE, &tcp(SERVER, public(2000), SYN)).concat().is_empty());

    let last_hop = with_ttl(udp(SERVER, site.out(&udp(ALICE, SERVER))), 1);
    assert_eq!(icmp(&site.only(OUTSIDE, &last_hop, OUTSIDE)), ((PUBLIC, 11, 0), last_hop));
    assert_eq!(icmp(&site.only(INSIDE, &udp(BOB, SERVER), INSIDE)).0, (OWN, 3, 13));
    assert_eq!(site.dropped("no_free_port"), 1);
}

#[test]
fn errors_are_translated_both_ways_with_what_they_quote() {
    type Maker = fn(SocketAddrV4, SocketAddrV4) -> Vec<u8>;
    let syn: Maker = |from, to| tcp(from, to, SYN);
    let echo: [Maker; 2] = [|from, to| ping(from, *to.ip()), |from, to| pong(*from.ip(), to)];
    let mut site = Site::new(2000..=2999);
    for [ask, answer] in [[udp as Maker; 2], [syn; 2], echo] {
        let alice = site.out(&ask(ALICE, SERVER));
        let inward = site.only(OUTSIDE, &error(ROUTER, &ask(alice, SERVER)), INSIDE);
        assert_eq!(inward, routed(error(ROUTER, &ask(ALICE, SERVER))));
        let outward = site.only(INSIDE, &error(*ALICE.ip(), &answer(SERVER, ALICE)), OUTSIDE);
        assert_eq!(outward, routed(error(PUBLIC, &answer(SERVER, alice))));
    }
}

#[test]
fn damaged_and_unrelated_errors_are_dropped_and_none_renews_a_mapping() {
    let mut site = Site::new(2000..=2000);
    let sent = udp(site.out(&udp(ALICE, SERVER)), SERVER);
    let (mut damaged, mut damaged_quote) = (error(ROUTER, &sent), sent.clone());
    damaged[27] ^= 1;
    damaged_quote[8] ^= 1;
    for packet in [damaged, error(ROUTER, &damaged_quote), error(ROUTER, &udp(public(9), SERVER))] {
        assert!(site.pass(OUTSIDE, &packet).concat().is_empty());
    }
    assert!(site.pass(INSIDE, &error(*BOB.ip(), &udp(SERVER, BOB))).concat().is_empty());
    assert_eq!(["bad_checksum", "no_mapping"].map(|cause| site.dropped(cause)), [2, 2]);

    site.wait(290);
    assert!(site.comes_in(&error(ROUTER, &sent)) && !is_free(&mut site));
    site.wait(20);
    assert!(is_free(&mut site));
}

#[test]
fn inside_hosts_reach_each_other_by_their_public_ports() {
    let mut site = Site::new(2000..=2000);
    let target = Endpoint { address: *BOB.ip(), port: BOB.port(), protocol: protocol::UDP };
    site.state.send(&Forward { port: 53, target }).unwrap();
    let (alice, bob) = (public(2000), public(53));
    assert_eq!(site.only(INSIDE, &udp(ALICE, bob), INSIDE), routed(udp(alice, BOB)));
    assert_eq!(site.only(INSIDE, &udp(BOB, alice), INSIDE), routed(udp(bob, ALICE)));
    let turned = site.only(INSIDE, &error(*BOB.ip(), &udp(alice, BOB)), INSIDE);
    assert_eq!(turned, routed(error(PUBLIC, &udp(ALICE, bob))));
}

#[test]
fn a_forward_replaces_a_lease_and_earlier_forwards() {
    let mut site = Site::new(2000..=2000);
    site.out(&udp(ALICE, SERVER));
    for (port, host) in [(53, ALICE), (54, ALICE), (54, BOB)] {
        let target = Endpoint { address: *host.ip(), port: host.port(), protocol: protocol::UDP };
        site.state.send(&Forward { port, target }).unwrap();
        assert_eq!(site.out(&udp(host, SERVER)), public(port));
    }
    assert!(!site.comes_in(&udp(SERVER, public(53))) && site.comes_in(&udp(SERVER, public(54))));
    assert_eq!(site.out(&udp(ALICE, SERVER)), public(2000));
}

#[test]
fn fragments_pass_in_any_order() {
    let split = |mut packet: Vec<u8>| {
        // This clears DF.
        packet[6] = 0;
        let (mut packet, mut parts) = (Packet::parse_ip(packet).unwrap(), Vec::new());
        packet.fill_header_checksum();
        packet.split(1500, 0, |part| parts.push(part.to_vec())).unwrap();
        parts
    };
    let long = |from, to| udp_with(from, to, &[7; 4000]);
    let mut site = Site::new(2000..=2000);
    for first in 0..3 {
        for (side, sent, expected) in [
            (INSIDE, long(ALICE, SERVER), long(public(2000), SERVER)),
            (OUTSIDE, long(SERVER, public(2000)), long(SERVER, ALICE)),
        ] {
            let mut parts = split(sent);
            parts.rotate_left(first);
            let passed = parts.iter().flat_map(|part| site.pass(side, part)[1 - side].clone());
            assert_eq!(passed.collect::<Vec<_>>(), split(routed(expected)));
        }
    }
    site.pass(INSIDE, &split(long(ALICE, SERVER))[1]);
    let report = site.bench.finish().unwrap();
    assert!(report.is_balanced() && report.dropped["fragment_incomplete"] == 1, "{report}");
}

#[test]
fn established_tcp_outlasts_two_hours_of_silence_and_opening_tcp_four_minutes() {
    let mut site = Site::new(2000..=2000);
    site.out(&tcp(ALICE, SERVER, SYN));
    site.wait(235);
    assert!(!is_free(&mut site));
    site.wait(15);
    assert_eq!(
        site.state.inspect(ToString::to_string).unwrap(),
        "0 ports leased, 1 free, 0 forwarded"
    );

    // Both ends open at once, and then one closes its half.
    site.out(&tcp(ALICE, SERVER, SYN));
    assert!(site.comes_in(&tcp(SERVER, public(2000), SYN)));
    site.out(&tcp(ALICE, SERVER, FIN | ACK));
    site.wait(7430);
    assert!(site.comes_in(&tcp(SERVER, public(2000), ACK)));
    site.wait(7430);
    assert!(!is_free(&mut site));
    site.wait(20);
    assert!(is_free(&mut site));
}

#[test]
fn a_port_is_free_once_its_last_connection_has_closed() {
    let close = [(INSIDE, FIN | ACK), (OUTSIDE, FIN | ACK), (OUTSIDE, ACK), (INSIDE, ACK)];
    let be_closed = close.map(|(side, flags)| (1 - side, flags));
    for ending in [&close[..], &be_closed, &[(INSIDE, RST)], &[(OUTSIDE, RST)]] {
        let mut site = Site::new(2000..=2000);
        let alice = site.connect(ALICE, SERVER);
        site.connect(ALICE, STRANGER);
        for remote in [SERVER, STRANGER] {
            for &(side, flags) in ending {
                assert!(!is_free(&mut site));
                let (from, to) = [(ALICE, remote), (remote, alice)][side];
                site.only(side, &tcp(from, to, flags), 1 - side);
            }
        }
        assert!(
            site.comes_in(&tcp(SERVER, alice, RST)),
            "stragglers pass until the port is needed"
        );
        assert!(is_free(&mut site));
        assert!(site.pass(INSIDE, &tcp(ALICE, SERVER, ACK))[OUTSIDE].is_empty());
    }
}

#[test]
fn strangers_and_forged_resets_end_no_connection() {
    let mut site = Site::new(2000..=2000);
    let alice = site.connect(ALICE, SERVER);
    for (port, flags) in (0..100).flat_map(|port| [(port, SYN), (port, RST), (port + 100, SYN)]) {
        assert!(site.comes_in(&tcp(SocketAddrV4::new(ROUTER, port), alice, flags)));
    }
    assert!(site.comes_in(&tcp(SERVER, alice, RST)) && site.comes_in(&tcp(SERVER, alice, ACK)));
    site.wait(1000);
    assert!(!is_free(&mut site));
}

#[test]
fn an_endpoint_with_very_many_connections_keeps_its_port() {
    let mut site = Site::new(2000..=2000);
    let remotes = (1..=40).map(|port| SocketAddrV4::new(ROUTER, port));
    remotes.clone().for_each(|remote| _ = site.connect(ALICE, remote));
    remotes.take(39).for_each(|remote| _ = site.out(&tcp(ALICE, remote, RST)));
    site.wait(1000);
    assert!(!is_free(&mut site));
}
