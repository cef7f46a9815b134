//! TAP ports. The kernel's side is reached with a socket, or with a packet socket on the interface.

use std::net::UdpSocket;

use ixy_nf::{ErrorKind, Pool};
use nix::sys::socket::{setsockopt, sockopt};

use crate::rig::*;
use crate::support::netns::{DEADLINE, Namespace, ipv4, pattern};
use crate::support::{isolated_as_root, wait_until};

/// Makes the kernel host 1 on `tap0`, and returns its socket on port 7 towards host 2.
fn address(namespace: &Namespace) -> UdpSocket {
    namespace.run("ip address add 192.0.2.1/24 dev tap0");
    namespace.run("ip neighbour add 192.0.2.2 lladdr 02:00:00:00:00:02 dev tap0");
    let socket = namespace.enter(|| UdpSocket::bind((ipv4(1), 7))).unwrap();
    socket.set_read_timeout(Some(DEADLINE)).unwrap();
    socket.connect((ipv4(2), 9)).unwrap();
    socket
}

#[test]
fn the_interface_is_made_with_the_mtu_of_the_pool_and_goes_with_the_port() {
    isolated_as_root(|| {
        let (namespace, pool) = (Namespace::new(), Pool::builder().mtu(9000).buffers(256));
        let end = End::try_open(&namespace, "tap:tap0", &pool.build().unwrap(), &config(|_| ()));
        let (end, shown) = (end.unwrap(), namespace.run("ip link show tap0"));
        assert!(shown.contains("mtu 9000") && end.control.link().unwrap().up, "{shown}");
        assert!(!shown.contains(&end.control.mac_address().to_string()));
        drop(end);
        wait_until("it is gone", || namespace.try_run("ip link show tap0").is_err());
    });
}

#[test]
fn the_kernel_gets_what_is_sent_and_its_answers_arrive_finished() {
    isolated_as_root(|| {
        let namespace = Namespace::new();
        let mut end = End::open(&namespace, "tap:tap0");
        let socket = address(&namespace);
        let mut request = end.batch.push_bytes(&udp_frame(false, 9, 7, b"question")).unwrap();
        request[24] ^= 1;
        request.request_checksums();
        end.flush();
        assert_eq!(socket.recv(&mut [0; 99]).unwrap(), 8);

        let answer = pattern(40_001);
        setsockopt(&socket, sockopt::UdpGsoSegment, &1000).unwrap();
        socket.send(&answer).unwrap();
        answer.chunks(1000).for_each(|chunk| assert_eq!(checked_payload(&end.receive()), chunk));
        end.expect_idle();
    });
}

#[test]
fn each_frame_is_delivered_or_counted_also_in_another_namespace() {
    isolated_as_root(|| {
        let (home, other) = (Namespace::new(), Namespace::new());
        let mut end = End::open(&home, "tap:tap0");
        home.run(&format!("ip link set tap0 netns {}", other.path()));
        end.send(&frame(0, 60));
        assert_eq!(end.control.counters().tx_dropped.get("tx_link_down"), 1);

        other.run("ip link set tap0 mtu 1400 txqueuelen 50 up");
        wait_until("the port has noticed", || end.control.mtu() == 1400);
        let socket = address(&other);
        (0..200).for_each(|_| _ = socket.send(b"flood").unwrap());
        end.receive();
        end.control.stop().unwrap();
        socket.send(b"late").unwrap();
        let counters = end.control.counters();
        assert_eq!(counters.rx_packets + counters.rx_dropped.total(), 200, "{counters:?}");
        assert_eq!(counters.rx_dropped.get("rx_ring_full"), 150, "{counters:?}");

        end.control.reset().unwrap();
        socket.send(b"again").unwrap();
        assert_eq!(checked_payload(&end.receive()), b"again");
        other.run("ip link delete tap0");
        assert_eq!(end.control.check().unwrap_err().kind(), ErrorKind::DeviceGone);

        // The port does not undo the deletion, but takes the next interface where it was opened.
        assert_eq!(end.control.reset().unwrap_err().kind(), ErrorKind::DeviceGone);
        home.run("ip tuntap add tap0 mode tap");
        end.control.reset().unwrap();
        home.run("ip link set tap0 up");
        home.wait_for_link("tap0");
        address(&home).send(b"back").unwrap();
        assert_eq!(checked_payload(&end.receive()), b"back");
    });
}

#[test]
fn flows_are_spread_over_the_queues_of_a_persistent_interface_which_is_left_as_it_was() {
    isolated_as_root(|| {
        let (namespace, pool) = (Namespace::new(), pool());
        namespace.run("ip tuntap add tap0 mode tap multi_queue");
        namespace.run("ip link set tap0 up");
        let socket = address(&namespace);
        for rx_queues in [1, 3] {
            let config = config(|config| config.rx_queues = rx_queues);
            let port = namespace.enter(|| ixy_nf::open("tap:tap0", &pool, &config)).unwrap();
            namespace.wait_for_link("tap0");
            (1..=60).for_each(|flow| _ = socket.send_to(&[], (ipv4(2), flow)).unwrap());
            let mut batch = pool.batch(64);
            wait_until("every flow has arrived", || {
                (0..rx_queues).for_each(|queue| _ = port.rx_queue(queue).unwrap().recv(&mut batch));
                batch.len() == 60
            });
            assert!(port.control().counters().rx_queue_packets.iter().all(|&frames| frames > 0));
        }
        assert!(namespace.run("ethtool -k tap0").contains("tx-checksumming: off"));
    });
}
