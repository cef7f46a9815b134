//! What is particular to AF_PACKET.

use std::io::{Read, Write};
use std::net::{IpAddr, TcpListener, TcpStream};
use std::time::Duration;

use ixy_nf::Pool;
use ixy_nf::packet::Packet;
use nix::sys::socket::{setsockopt, sockopt};

use crate::rig::*;
use crate::support::netns::{Namespace, ipv4, ipv6, pattern};
use crate::support::{isolated, isolated_as_root, spawn, tool, wait_until};

const SEGMENT: usize = 500;
const COALESCED: usize = 100 * SEGMENT + 1;

/// Has the far end's kernel send one coalesced frame to port 7.
pub fn send_coalesced(pair: &Pair, address: IpAddr) -> Vec<u8> {
    let (client, payload) = (pair.client(address, 7), pattern(COALESCED));
    setsockopt(&client, sockopt::UdpGsoSegment, &(SEGMENT as i32)).unwrap();
    client.send(&payload).unwrap();
    payload
}

pub fn expect_segments(end: &End, payload: &[u8]) {
    for chunk in payload.chunks(SEGMENT) {
        assert_eq!(checked_payload(&end.receive()), chunk);
    }
}

#[test]
fn a_coalesced_frame_arrives_as_its_segments_even_if_they_outnumber_the_ring() {
    isolated(|| {
        let pair = Pair::addressed("");
        for batching in ["immediate", "blocks", "adaptive"] {
            let near = End::open(&pair.near, &format!("af_packet:eth0,udp=7,batching={batching}"));
            for address in [ipv4(1), ipv6(1)] {
                expect_segments(&near, &send_coalesced(&pair, address));
            }
            assert_eq!(near.control.counters().rx_packets, 2 * 101);
        }
    });
}

#[test]
fn a_coalesced_frame_stays_whole_on_request_while_large_buffers_last() {
    isolated(|| {
        let pair = Pair::addressed("");
        let pool = Pool::builder().buffers(256).large_buffers(1).build().unwrap();
        let whole = config(|config| config.coalesced = true);
        let near = End::try_open(&pair.near, "af_packet:eth0,udp=7", &pool, &whole).unwrap();
        let payload = send_coalesced(&pair, ipv4(1));
        let frame = near.receive();
        assert_eq!((frame.segment_size(), frame.checksums_requested()), (Some(SEGMENT), true));
        assert_eq!(frame[42..], payload);
        expect_segments(&near, &send_coalesced(&pair, ipv4(1)));
    });
}

#[test]
fn a_coalesced_frame_keeps_its_vlan_tags() {
    isolated(|| {
        let pair = Pair::addressed("");
        let whole = config(|config| (config.coalesced, config.rx_ring_size) = (true, 128));
        let mut near = End::try_open(&pair.near, "af_packet:eth0,udp=7", &pool(), &whole).unwrap();
        let far = End::open(&pair.far, "af_packet:eth0,udp=7");
        for tags in [&[0x8100_0000][..], &[0x88a8_0005, 0x8100_0006]] {
            let payload = send_coalesced(&pair, ipv6(1));
            let mut frame = near.receive();
            let header = tagged(&frame[..12], tags);
            frame.grow_front(4 * tags.len()).unwrap();
            frame[..header.len()].copy_from_slice(&header);
            near.batch.push(frame).unwrap();
            near.flush();
            for chunk in payload.chunks(SEGMENT) {
                let segment = far.receive();
                assert!(segment.starts_with(&header));
                assert_eq!(checked_payload(&segment), chunk);
            }
        }
    });
}

#[test]
fn a_frame_that_overflows_its_block_is_counted_and_never_delivered_in_part() {
    isolated(|| {
        let pair = Pair::addressed("");
        let near = End::open(&pair.near, "af_packet:eth0,udp=7,block=16384,block_timeout=2");
        assert_eq!(near.control.describe(), "veth, TPACKET_V3, blocks of 16 KiB or 2ms");
        send_coalesced(&pair, ipv4(1));
        pair.client(ipv4(1), 7).send(b"next").unwrap();
        assert_eq!(checked_payload(&near.receive()), b"next");
        assert_eq!(near.control.counters().rx_dropped.get("rx_oversize"), 1);
    });
}

#[test]
fn a_block_that_the_kernel_closes_empty_repeats_no_frame_of_the_last_lap() {
    isolated(|| {
        let pair = Pair::silent("mtu 9000");
        let (pool, config) =
            (Pool::builder().mtu(9000).buffers(512).build().unwrap(), config(|_| ()));
        let near = End::try_open(&pair.near, "af_packet:eth0,block=4096", &pool, &config).unwrap();
        let mut far = End::try_open(&pair.far, "af_packet:eth0", &pool, &config).unwrap();
        // Each takes a block of its own, and there are 64.
        for number in 0..70 {
            far.send(&frame(number, 60));
            assert_eq!(number_of(&near.receive()), number);
        }
        far.send(&frame(70, 8000));
        far.send(&frame(71, 60));
        assert_eq!(number_of(&near.receive()), 71);
        assert_eq!(near.control.counters().rx_dropped.get("rx_oversize"), 1);
    });
}

#[test]
fn a_frame_that_is_coalesced_inside_a_tunnel_on_any_port_arrives_as_its_segments() {
    isolated(|| {
        let pair = Pair::addressed("");
        let inner = pair.tunnel_from_far(9999);
        let near = End::open(&pair.near, "af_packet:eth0,udp=9999");
        for chunk in send_coalesced(&pair, inner).chunks(SEGMENT) {
            assert_eq!(checked_payload(&checked_payload(&near.receive())[VXLAN_HEADER..]), chunk);
        }
    });
}

#[test]
fn tcp_on_loopback_is_cut_to_the_mtu_of_the_pool() {
    isolated(|| {
        let (namespace, sent) = (Namespace::new(), pattern(200_000));
        let listener = namespace.enter(|| TcpListener::bind("127.0.0.1:80")).unwrap();
        let end = End::open(&namespace, "af_packet:lo,tcp=80");
        let mut client = namespace.enter(|| TcpStream::connect("127.0.0.1:80")).unwrap();
        let mut server = listener.accept().unwrap().0;
        std::thread::scope(|scope| {
            scope.spawn(|| client.write_all(&sent).unwrap());
            server.read_exact(&mut vec![0; sent.len()]).unwrap();
        });
        let (mut seen, mut start) = (Vec::<u8>::new(), None);
        while seen.len() < sent.len() {
            let frame = end.receive();
            let packet = Packet::parse(&frame[..]).unwrap();
            assert!(frame.len() <= 1514 && packet.transport_checksum_is_valid());
            let tcp = packet.tcp().unwrap();
            // The SYN takes a number, and a slow machine makes the sender repeat itself.
            let offset =
                tcp.sequence().wrapping_sub(*start.get_or_insert(tcp.sequence().wrapping_add(1)));
            if let Some(repeated) = seen.len().checked_sub(offset as usize) {
                seen.extend(tcp.payload().iter().skip(repeated));
            }
        }
        assert!(seen == sent);
    });
}

#[test]
fn several_queues_each_get_whole_flows() {
    isolated(|| {
        let (pair, pool) = (Pair::silent(""), pool());
        let config = config(|config| (config.rx_queues, config.rx_ring_size) = (2, 128));
        let port = pair.near.enter(|| ixy_nf::open("af_packet:eth0", &pool, &config)).unwrap();
        let mut far = End::open(&pair.far, "af_packet:eth0");
        (0..128).for_each(|number| far.send(&udp_frame(false, number % 64, 7, &[])));
        let flows = [0, 1].map(|queue| {
            let mut batch = pool.batch(128);
            port.rx_queue(queue).unwrap().recv(&mut batch).unwrap();
            batch.iter().map(|frame| frame[35]).collect::<Vec<_>>()
        });
        assert_eq!(flows[0].len() + flows[1].len(), 128);
        assert!(!flows[0].is_empty() && !flows[1].is_empty());
        assert!(flows[0].iter().all(|flow| !flows[1].contains(flow)));
    });
}

#[test]
fn adaptive_batching_keeps_the_order_while_the_rate_changes() {
    isolated(|| {
        let pair = Pair::silent("");
        let (mut near, mut far) = pair.ends("af_packet:eth0,batching=adaptive");
        let (mut sent, mut received) = (0, 0);
        let template = frame(0, 1514);
        // Sends a burst, and says whether the kernel held some of it back in an open block.
        let mut burst = |frames: u32| {
            for number in sent..sent + frames {
                far.batch.push_bytes(&template).unwrap()[14..18]
                    .copy_from_slice(&number.to_be_bytes());
            }
            sent += frames;
            far.flush();
            let held_back = near.rx.backlog() < (sent - received) as usize;
            while sent - received > if frames > 1 { 30 } else { 0 } {
                near.rx.wait(Duration::from_millis(1)).unwrap();
                near.rx.recv(&mut near.batch).unwrap();
                for frame in near.batch.iter() {
                    assert_eq!(number_of(&frame), received);
                    received += 1;
                }
                near.batch.clear();
                assert_eq!(near.control.counters().rx_dropped.total(), 0);
            }
            held_back
        };
        for _ in 0..3 {
            wait_until("frames come in blocks", || (0..1000).any(|_| burst(29)));
            (0..1000).for_each(|_| _ = burst(29));
            wait_until("frames come singly again", || (0..10).all(|_| !burst(1)));
        }
    });
}

#[test]
fn tcpdump_sees_both_directions_beside_us() {
    isolated_as_root(|| {
        let Some(tcpdump) = tool("tcpdump") else { return };
        let pair = Pair::silent("");
        let mut command = pair.near.command(tcpdump.get_program());
        let mut tcpdump = spawn(command.args("-n --immediate-mode -c 2 -i eth0".split(' ')));
        tcpdump.wait_for("listening on");
        let (mut near, mut far) = pair.ends("af_packet:eth0");
        far.send(&frame(0, 61));
        let request = near.receive();
        near.send(&request[..60]);
        let seen = tcpdump.wait().stdout;
        assert!(seen.contains("length 61") && seen.contains("length 60"), "{seen}");
    });
}

#[test]
fn a_frame_on_loopback_is_seen_once() {
    isolated(|| {
        let namespace = Namespace::new();
        let end = End::open(&namespace, "af_packet:lo,udp=7");
        let socket = namespace.udp_socket(ipv4(1)).unwrap();
        for payload in [b"one", b"two"] {
            socket.send_to(payload, "127.0.0.1:7").unwrap();
            assert_eq!(checked_payload(&end.receive()), payload);
        }
    });
}

#[test]
fn frames_that_the_queue_discipline_drops_are_counted() {
    isolated(|| {
        let pair = Pair::silent("");
        pair.near.run("tc qdisc add dev eth0 root tbf rate 8bit burst 1600 limit 1600");
        let mut near = End::open(&pair.near, "af_packet:eth0");
        (0..10).for_each(|number| near.send(&frame(number, 1514)));
        let counters = near.control.counters();
        assert_eq!((counters.tx_packets, counters.tx_dropped.get("tx_kernel")), (2, 8));
    });
}
