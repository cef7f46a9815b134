//! Every call of the library on one frame. The fuzzer uses this too.

use std::hint::black_box;

use ixy_packet::{
    Ecn, Ethernet, Packet, Segments, Tunnel, Vxlan, pop_ip, pop_vlan, push_ip, push_vlan,
};

const TUNNELS: [Tunnel; 4] = [Tunnel::Vxlan, Tunnel::Geneve, Tunnel::Gre, Tunnel::IpInIp];

/// Panics if a call does, or if it breaks a checksum or a frame that was sound.
pub fn exercise(frame: &[u8]) {
    if let Ok(link) = Ethernet::parse(frame) {
        black_box((link.vlan(), link.ether_type(), link.payload()));
    }
    for packet in [Packet::parse(frame), Packet::parse_lax(frame), Packet::parse_ip(frame)] {
        packet.iter().for_each(|packet| read(packet, 2));
    }
    if let Ok(mut packet) = Packet::parse_lax(&mut frame.to_vec()[..]) {
        let validity = |packet: &Packet<&mut [u8]>| {
            (packet.header_checksum_is_valid(), packet.transport_checksum_is_valid())
        };
        let before = validity(&packet);
        edit(&mut packet);
        _ = packet.edit_quoted(edit);
        assert_eq!(validity(&packet), before);
        packet.fill_header_checksum();
        packet.fill_transport_checksum();
    }
    let inner = TUNNELS.map(|tunnel| Segments::in_tunnel(frame, tunnel, 50));
    for segments in inner.into_iter().chain([Segments::new(frame, 50)]).flatten() {
        let mut out = vec![0; segments.frame_len(0)];
        let len = segments.write(segments.count() - 1, &mut out);
        assert!(Packet::parse(&out[..len]).unwrap().header_checksum_is_valid());
    }
    encapsulate(frame);
}

fn read(packet: &Packet<&[u8]>, depth: u8) {
    black_box((packet.source(), packet.destination(), packet.ports(), packet.rss_hash(&[7; 9])));
    black_box((packet.ipv4().map(|header| header.options().count()), packet.ip_bytes()));
    black_box(packet.tcp().map(|tcp| (tcp.options().count(), tcp.payload(), tcp.window())));
    black_box((packet.udp().map(|udp| udp.payload()), packet.icmp().map(|icmp| icmp.kind())));
    if let Some(Ok(whole)) = packet.fragment().map(|part| packet.join(part.data)) {
        assert!(whole.len() <= packet.frame().len());
    }
    _ = packet.split(96, 1, |part| assert!(part.len() - packet.network_offset() <= 96));
    if depth > 0 {
        let quoted = packet.icmp().map(|icmp| icmp.quoted());
        let inner = TUNNELS.map(|tunnel| packet.inner(tunnel));
        inner.into_iter().chain(quoted).flatten().for_each(|inner| read(&inner, depth - 1));
    }
}

fn edit(packet: &mut Packet<&mut [u8]>) {
    _ = (packet.set_source([1; 4]), packet.set_source([1u8; 16]));
    _ = (packet.set_destination([2; 4]), packet.set_destination([2u8; 16]));
    _ = (packet.set_source_port(3), packet.set_destination_port(4), packet.set_echo_identifier(5));
    _ = (packet.set_tcp_numbers(6, 7), packet.set_identification(8), packet.decrement_hop_limit());
    _ = packet.inherit_ecn(Ecn::Congested);
}

fn encapsulate(frame: &[u8]) {
    let mut copy = frame.to_vec();
    if push_vlan(&mut copy, 9).is_ok() {
        assert_eq!((pop_vlan(&mut copy), &copy[..]), (Some(9), frame));
    }
    let tunnel = Vxlan::new(1, [1u8; 16], [2u8; 16]);
    if tunnel.push(&mut copy).is_ok() {
        assert_eq!((tunnel.pop(&mut copy), &copy[..]), (Ok(()), frame));
    }
    if push_ip(&mut copy, [1; 4], [2; 4]).is_ok() {
        assert!(pop_ip(&mut copy).is_ok() && frame.starts_with(&copy));
    }
    _ = (pop_ip(&mut frame.to_vec()), pop_vlan(&mut frame.to_vec()));
    if let Some(tunnel) = Packet::parse(frame).ok().and_then(|packet| Vxlan::of(&packet)) {
        _ = tunnel.pop(&mut frame.to_vec());
    }
}
