//! The header parser against etherparse.

use etherparse::{NetSlice, SlicedPacket, TransportSlice};
use ixy_scr::Program;
use ixy_scr::packet::{Headers, TCP};
use ixy_scr::programs::Conntrack;

use crate::traffic::{random_frame, syn};

#[test]
fn agrees_with_etherparse_and_survives_damage() {
    let mut random = fastrand::Rng::with_seed(3);
    let mut compared = 0;
    for _ in 0..50_000 {
        let mut frame = random_frame(&mut random);
        for _ in 0..random.u8(..3) {
            let at = random.usize(12..frame.len());
            frame[at] = random.choice([0, 1, 6, 44, 60, 0x45, 0x4f, 0xff]).unwrap();
        }
        Conntrack::event(&frame[..random.usize(..=frame.len())], 0);
        let Ok(packet) = SlicedPacket::from_ethernet(&frame) else { continue };
        let ports = match packet.transport {
            Some(TransportSlice::Tcp(tcp)) => (tcp.source_port(), tcp.destination_port()),
            Some(TransportSlice::Udp(udp)) => (udp.source_port(), udp.destination_port()),
            _ => continue,
        };
        let source = match packet.net.unwrap() {
            NetSlice::Ipv4(ip) => ip.header().source_addr().into(),
            NetSlice::Ipv6(ip) => std::net::IpAddr::from(ip.header().source_addr()),
            NetSlice::Arp(_) => continue,
        };
        let flow = Headers::parse(&frame).unwrap().flow;
        assert_eq!((flow.source.ip(), (flow.source_port, flow.destination_port)), (source, ports));
        compared += 1;
    }
    assert!(compared > 30_000);
}

#[test]
fn extension_headers_are_skipped_and_later_fragments_have_no_ports() {
    let with_fragment_field = |field: u16| {
        let mut frame = syn(3, 80);
        let [high, low] = field.to_be_bytes();
        frame.splice(54..54, [44, 0, 1, 4, 0, 0, 0, 0, TCP, 0, high, low, 0, 0, 0, 1]);
        (frame[19], frame[20]) = (frame[19] + 16, 0);
        let Headers { flow, transport, fragment, .. } = Headers::parse(&frame).unwrap();
        (flow.protocol, flow.destination_port, transport, fragment)
    };
    assert_eq!(with_fragment_field(0), (TCP, 80, Some(70), false));
    assert_eq!(with_fragment_field(1), (TCP, 80, Some(70), true));
    assert_eq!(with_fragment_field(8), (TCP, 0, None, true));

    let mut frame = syn(0, 80);
    frame[21] = 1;
    assert_eq!(Headers::parse(&frame).map(|it| (it.transport, it.fragment)), Some((None, true)));
}

#[test]
fn ipv6_cannot_pose_as_an_ipv4_source() {
    let mut frame = syn(3, 80);
    frame[22..38].copy_from_slice(&std::net::Ipv4Addr::new(10, 0, 0, 0).to_ipv6_mapped().octets());
    assert_eq!(Headers::parse(&frame), None);
}
