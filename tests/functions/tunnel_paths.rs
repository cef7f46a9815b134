//! The IPsec gateway on paths that are narrow or congested.

use std::time::Duration;

use etherparse::{Ipv4Header, PacketBuilder};
use ixy_nf::TestBench;
use ixy_nf::packet::{Ecn, IcmpKind, Packet};
use serde_json::json;

use crate::ipsec::gateway::Gateway;
use crate::ipsec::wire::{INSIDE, OUTSIDE};
use crate::tunnelling::{IPV4_AES128, IPV6_AES256, PROTECT_ALL, Setup, drops, pass};
use crate::udp;

/// An IPv4 packet of `len` bytes.
fn sized(len: usize, dont_fragment: bool) -> Vec<u8> {
    let mut frame = udp("10.1.0.1", "10.2.0.1", 9, &vec![0xab; len - 28], false);
    let (mut header, _) = Ipv4Header::from_slice(&frame[14..]).unwrap();
    header.dont_fragment = dont_fragment;
    header.write(&mut &mut frame[14..]).unwrap();
    frame
}

fn parsed(frame: &[u8]) -> Packet<&[u8]> {
    Packet::parse(frame).unwrap()
}

/// What a router says about `frame`, to the tunnel's end 0.
fn too_big(setup: Setup, frame: &[u8], mtu: u16) -> Vec<u8> {
    let (link, mut error) = (PacketBuilder::ethernet2([2; 6], [4; 6]), Vec::new());
    let (word, quote) = (u32::from(mtu).to_be_bytes(), &frame[14..200]);
    match setup.ends[0].parse().unwrap() {
        std::net::IpAddr::V4(to) => link
            .ipv4([100, 64, 0, 1], to.octets(), 9)
            .icmpv4_raw(3, 4, word)
            .write(&mut error, quote),
        std::net::IpAddr::V6(to) => {
            link.ipv6([0x20; 16], to.octets(), 9).icmpv6_raw(2, 0, word).write(&mut error, quote)
        }
    }
    .unwrap();
    error
}

/// The MTU that the gateway tells an inside host.
fn inner_mtu(bench: &mut TestBench<Gateway>) -> u32 {
    assert!(pass(bench, INSIDE, &[sized(1500, true)]).is_empty());
    match parsed(&bench.sent(INSIDE).pop().unwrap()).icmp().unwrap().kind() {
        IcmpKind::TooBig { mtu } => mtu,
        other => panic!("{other:?}"),
    }
}

#[test]
fn the_path_mtu_is_learnt_from_credible_errors_and_forgotten_again() {
    // The MTUs inside, for paths of 1500 bytes, 1400 bytes and the least that is believed.
    for (setup, [wide, narrow, least]) in
        [(IPV4_AES128, [1446, 1346, 522]), (IPV6_AES256, [1426, 1326, 1206])]
    {
        let mut bench = setup.bench(0, PROTECT_ALL, None);
        let sent = pass(&mut bench, INSIDE, &[sized(1400, true)]).remove(0);
        let esp = parsed(&sent).transport_offset().unwrap();
        let changed = |at: usize, mut frame: Vec<u8>| {
            frame[at] ^= 0x40;
            frame
        };
        let incredible = [
            too_big(setup, &changed(esp, sent.clone()), 1400),
            too_big(setup, &changed(esp + 4, sent.clone()), 1400),
            too_big(setup, &sent, 1490),
            changed(190, too_big(setup, &sent, 1400)),
        ];
        assert!(pass(&mut bench, OUTSIDE, &incredible).is_empty());
        assert_eq!((drops(&bench), inner_mtu(&mut bench)), (json!({"unprotected": 4}), wide));

        for (reported, expected) in [(1400, narrow), (1440, narrow), (68, least)] {
            assert!(pass(&mut bench, OUTSIDE, &[too_big(setup, &sent, reported)]).is_empty());
            assert_eq!(inner_mtu(&mut bench), expected);
        }
        bench.advance(Duration::from_secs(598)).unwrap();
        assert_eq!(inner_mtu(&mut bench), least);
        bench.advance(Duration::from_secs(3)).unwrap();
        assert_eq!(inner_mtu(&mut bench), wide);
        assert_eq!(bench.finish().unwrap().counters["path_mtu_lowered"], 2);
    }
}

#[test]
fn packets_that_may_be_fragmented_cross_a_narrow_tunnel_whole() {
    for setup in [IPV4_AES128, IPV6_AES256] {
        let mut near = setup.bench(0, &format!("mtu 1280\n{PROTECT_ALL}"), None);
        let mut far = setup.bench(1, PROTECT_ALL, None);
        let least_ipv6 = udp("2001:db8:1::1", "2001:db8:2::1", 9, &[0xcd; 1280 - 48], true);
        for clear in [sized(1500, false), least_ipv6] {
            let mut parts = pass(&mut near, INSIDE, std::slice::from_ref(&clear));
            assert_eq!(parts.len(), 2);
            assert!(parts.iter().all(|part| parsed(part).ip_len() <= 1280));
            parts.reverse();
            assert_eq!(pass(&mut far, OUTSIDE, &parts), [clear]);
            assert!(pass(&mut far, OUTSIDE, &parts).is_empty());
        }
        assert!(near.sent(INSIDE).is_empty());
        assert!(inner_mtu(&mut near) < 1280);

        let lone = pass(&mut near, INSIDE, &[sized(1500, false)]);
        pass(&mut far, OUTSIDE, &lone[..1]);
        let [near, far] = [near, far].map(|bench| bench.finish().unwrap());
        assert_eq!(far.dropped, [("replayed", 2), ("fragment_incomplete", 1)].into());
        assert!(near.is_balanced() && far.is_balanced());
    }
}

#[test]
fn routers_may_fragment_the_outer_packet_only_if_they_may_the_inner() {
    let mut bench = IPV4_AES128.bench(0, PROTECT_ALL, None);
    let sent = pass(&mut bench, INSIDE, &[true, false, false].map(|flag| sized(100, flag)));
    let headers = sent.iter().map(|frame| Ipv4Header::from_slice(&frame[14..]).unwrap().0);
    let seen: Vec<_> =
        headers.map(|header| (header.dont_fragment, header.identification)).collect();
    assert_eq!(seen, [(true, 0), (false, 2), (false, 3)]);
}

#[test]
fn congestion_marks_cross_the_tunnel_as_rfc_6040_says() {
    use Ecn::{Capable0, Capable1, Congested, NotCapable};
    let marked = |mut frame: Vec<u8>, ecn| {
        Packet::parse(&mut frame[..]).unwrap().set_ecn(ecn);
        frame
    };
    for setup in [IPV4_AES128, IPV6_AES256] {
        let [mut near, mut far] = [0, 1].map(|end| setup.bench(end, PROTECT_ALL, None));
        for clear in [sized(100, true), udp("2001:db8:1::1", "2001:db8:2::1", 9, &[1; 9], false)] {
            for (inner, outer, expected) in [
                (Capable0, Capable0, Some(Capable0)),
                (Capable0, Congested, Some(Congested)),
                (Capable0, Capable1, Some(Capable1)),
                (Congested, NotCapable, Some(Congested)),
                (NotCapable, Capable0, Some(NotCapable)),
                (NotCapable, Congested, None),
            ] {
                let sent = pass(&mut near, INSIDE, &[marked(clear.clone(), inner)]).remove(0);
                assert_eq!(parsed(&sent).ecn(), inner);
                let arrived = pass(&mut far, OUTSIDE, &[marked(sent, outer)]).pop();
                assert_eq!(arrived, expected.map(|ecn| marked(clear.clone(), ecn)));
            }
        }
        assert_eq!(drops(&far), json!({"congested": 2}));
    }
}
