//! The UDP endpoint, against the sockets of a real kernel.

use std::io::ErrorKind;
use std::net::{IpAddr, SocketAddr};
use std::os::fd::AsFd;
use std::time::Duration;

use ixy_nf::Pool;
use ixy_nf::udp::UdpEndpoint;
use nix::poll::{PollFd, PollFlags, poll};

use crate::rig::*;
use crate::support::netns::{DEADLINE, Namespace, ipv4, ipv6, pattern};
use crate::support::{isolated, isolated_as_root, spawn, wait_until};

const PORT: u16 = 7;

on_each_kind!(sockets_get_answers_of_every_size);

fn serve(namespace: &Namespace, name: &str, address: IpAddr, mtu: usize) -> UdpEndpoint {
    let pool = Pool::builder().mtu(mtu).buffers(2048).build().unwrap();
    let mut server =
        namespace.enter(|| UdpEndpoint::bind(name, (address, PORT).into(), &pool)).unwrap();
    server.set_read_timeout(Some(DEADLINE));
    server
}

/// Answers a request with `len` bytes, and returns how many frames the port sent for that.
fn exchange(server: &mut UdpEndpoint, client: &std::net::UdpSocket, len: usize) -> u64 {
    let (before, mut buffer) = (server.control().counters().tx_packets, vec![0; len + 1]);
    client.send(b"request").unwrap();
    let mut request = server.recv().unwrap();
    assert_eq!(
        (request.payload(), request.source()),
        (&b"request"[..], client.local_addr().unwrap())
    );
    request.reply_with(len, |out| out.copy_from_slice(&pattern(len))).unwrap();
    let received = client.recv(&mut buffer).unwrap();
    assert_eq!(buffer[..received], pattern(len));
    server.control().counters().tx_packets - before
}

/// The first answers go through the kernel, until it has confirmed the neighbour.
fn pin_neighbour(pair: &Pair, address: IpAddr) {
    let mac = End::open(&pair.far, "af_packet:eth0").control.mac_address();
    pair.near.run(&format!("ip neighbour replace {address} lladdr {mac} dev eth0"));
}

fn sockets_get_answers_of_every_size(name: &str) {
    let pair = Pair::addressed("");
    // So that the client's kernel verifies the checksums.
    pair.near.disable_offloads("eth0");
    for (host, largest_whole) in [(ipv4 as fn(u8) -> IpAddr, 1472), (ipv6, 1452)] {
        let (mut server, client) =
            (serve(&pair.near, name, host(1), 1500), pair.client(host(1), PORT));
        exchange(&mut server, &client, 10);
        pin_neighbour(&pair, host(2));
        wait_until("answers leave through the port", || exchange(&mut server, &client, 10) == 1);
        for (len, frames) in [(0, 1), (largest_whole, 1), (largest_whole + 1, 2), (8192, 6)] {
            assert_eq!(exchange(&mut server, &client, len), frames, "{len} bytes");
        }
        assert!(exchange(&mut server, &client, 65_507) > 44);

        for len in [largest_whole + 1, 8192, 65_507] {
            client.send(&pattern(len)).unwrap();
            assert_eq!(server.recv().unwrap().payload(), pattern(len));
        }
        // The descriptor also tells of a datagram in fragments.
        server.set_read_timeout(Some(Duration::ZERO));
        assert_eq!(server.recv().unwrap_err().kind(), ErrorKind::WouldBlock);
        client.send(&pattern(3000)).unwrap();
        assert_eq!(poll(&mut [PollFd::new(server.as_fd(), PollFlags::POLLIN)], 30_000_u16), Ok(1));
        server.set_read_timeout(Some(DEADLINE));
        assert_eq!(server.recv().unwrap().payload().len(), 3000);

        let mut short = [0; 3];
        client.send(b"truncated").unwrap();
        let (len, source) = server.recv_from(&mut short).unwrap();
        assert_eq!(server.send_to(&short[..len], source).unwrap(), 3);
        assert_eq!((client.recv(&mut short).unwrap(), &short), (3, b"tru"));
        pair.far.ping(host(1)).unwrap();
    }
}

#[test]
fn routes_neighbours_and_the_mtu_are_followed() {
    isolated(|| {
        let pair = Pair::addressed("mtu 9000");
        let mut server = serve(&pair.near, "af_packet:eth0", ipv4(1), 9000);
        pair.far.run("ip address add 198.51.100.1/32 dev lo");
        let client = pair.far.enter(|| std::net::UdpSocket::bind("198.51.100.1:0")).unwrap();
        client.set_read_timeout(Some(DEADLINE)).unwrap();
        client.connect((ipv4(1), PORT)).unwrap();
        let source = client.local_addr().unwrap();
        assert_eq!(
            server.send_to(b"lost", source).unwrap_err().kind(),
            ErrorKind::NetworkUnreachable
        );

        // Nobody knows the gateway's address yet.
        pair.near.run("ip route add 198.51.100.0/24 via 192.0.2.2");
        server.send_to(b"first", source).unwrap();
        assert_eq!(client.recv(&mut [0; 9]).unwrap(), 5);
        wait_until("the answer is a jumbo frame", || exchange(&mut server, &client, 8192) == 1);
        pair.near.run("ip route change 198.51.100.0/24 via 192.0.2.2 mtu 5000");
        wait_until("the route's MTU holds", || exchange(&mut server, &client, 8192) == 2);

        let far = End::open(&pair.far, "af_packet:eth0,udp=9");
        pair.near.run("ip neighbour replace 192.0.2.2 lladdr 02:00:00:00:00:77 dev eth0");
        wait_until("the new address is used", || {
            server.send_to(b"moved", SocketAddr::new(source.ip(), 9)).unwrap();
            far.receive()[..6] == [2, 0, 0, 0, 0, 0x77]
        });
    });
}

#[test]
fn damaged_and_foreign_frames_are_counted_and_the_descriptor_can_be_polled() {
    isolated(|| {
        let (pair, pool) = (Pair::addressed(""), pool());
        let mut far = End::open(&pair.far, "af_packet:eth0");
        let open = || ixy_nf::open("af_packet:eth0,ethertype=0x0800", &pool, &config(|_| ()));
        let bind = || UdpEndpoint::on_port(open()?, (ipv4(1), PORT).into(), &pool);
        let mut server = pair.near.enter(bind).unwrap();
        server.set_read_timeout(Some(Duration::ZERO));
        assert_eq!(server.recv().unwrap_err().kind(), ErrorKind::WouldBlock);

        let good = udp_frame(false, 9, PORT, b"good");
        for (at, flipped) in [(42, 1), (22, 1), (20, 0x20), (37, 1), (17, 0x40)] {
            let mut damaged = good.clone();
            damaged[at] ^= flipped;
            far.send(&damaged);
        }
        far.send(&good);
        assert_eq!(poll(&mut [PollFd::new(server.as_fd(), PollFlags::POLLIN)], 30_000_u16), Ok(1));
        server.set_read_timeout(Some(DEADLINE));
        assert_eq!(server.recv().unwrap().payload(), b"good");
        let causes = [("bad_checksum", 2), ("fragment", 1), ("malformed", 1), ("not_for_us", 1)];
        assert_eq!(server.ignored(), &causes.into());
    });
}

#[test]
fn bad_addresses_and_datagrams_are_refused() {
    isolated(|| {
        let pair = Pair::addressed("");
        let mut server = serve(&pair.near, "af_packet:eth0", ipv4(1), 1500);
        for (address, words) in [
            ("192.0.2.1:7", "a socket is bound to it"),
            ("192.0.2.9:7", "ip address add 192.0.2.9/PREFIX dev eth0"),
            ("0.0.0.0:7", "not one host and port"),
        ] {
            let bind = || UdpEndpoint::bind("af_packet:eth0", address.parse().unwrap(), &pool());
            let error = pair.near.enter(bind).unwrap_err().to_string();
            assert!(error.contains(words), "{error}");
        }
        for (len, address) in [(65_508, ipv4(2)), (1, ipv6(2))] {
            let error = server.send_to(&vec![0; len], (address, PORT).into()).unwrap_err();
            assert_eq!(error.kind(), ErrorKind::InvalidInput);
        }
    });
}

#[test]
fn the_example_answers_a_socket_through_a_linux_interface_and_through_a_nic() {
    isolated_as_root(|| {
        let (pair, tapped) = (Pair::addressed(""), Namespace::new());
        tapped.run("ip tuntap add wire mode tap");
        tapped.run("ip link set wire up");
        tapped.add_addresses("wire", 2);
        for (inside, outside, port, address) in [
            (&pair.near, &pair.far, "af_packet:eth0", ipv4(1)),
            (&pair.near, &pair.far, "af_xdp:eth0", ipv6(1)),
            (&tapped, &tapped, "emu:82599,tap=wire", ipv4(1)),
            (&tapped, &tapped, "emu:x710,tap=wire", ipv6(1)),
        ] {
            let address = SocketAddr::new(address, PORT);
            let arguments = format!("{port} {address} --response 8192 --requests 3");
            let mut server = spawn(&mut example_in(inside, "", "udp_server", &arguments));
            server.wait_for("running");
            let (client, mut response) = (outside.udp_socket(address.ip()).unwrap(), [1; 9000]);
            for len in [512, 4000, 512] {
                client.send_to(&pattern(len), address).unwrap();
                assert_eq!(client.recv_from(&mut response).expect(port), (8192, address));
                assert_eq!(response[..8192], [pattern(len), vec![0; 8192 - len]].concat());
            }
            assert!(server.wait().status.success());
        }
    });
}
