//! Reassembly, and keeping fragments with their flow.

use std::time::Duration;

use ixy_nf::net::{FragmentFlows, Reassembly};
use ixy_nf::packet::{Ecn, Packet};
use ixy_nf::{Batch, Context, Handler, HandlerResult, Runner, TestBench, Verdict};

use crate::handler::{HOST, LAN, bench, exchange, icmp, udp};

const ENDS: [(&str, &str); 2] = [("10.0.0.7", "10.0.0.1"), ("fd00::7", "fd00::1")];

fn split(frame: &[u8], mtu: usize, identification: u16) -> Vec<Vec<u8>> {
    let (mut packet, mut parts) = (Packet::parse(frame.to_vec()).unwrap(), Vec::new());
    _ = packet.set_identification(identification);
    packet.split(mtu, identification.into(), |part| parts.push(part.to_vec())).unwrap();
    parts
}

/// Sends whole datagrams from port 0 to port 1, and the fragments from port 1 by their flow's port.
#[derive(Clone, Default)]
struct Joiner(Reassembly, FragmentFlows<Verdict>);

impl Handler for Joiner {
    fn handle(&mut self, batch: &mut Batch, cx: &mut Context) -> HandlerResult {
        cx.dispatch(batch, |frame, cx| {
            let packet = Packet::parse(&frame[..]).unwrap();
            if cx.port() == 0 {
                let whole = self.0.add(&packet, cx).map(|whole| cx.create(1, &whole));
                return whole.err().unwrap_or(Verdict::Consume);
            }
            let Some((_, port)) = packet.ports() else {
                return self.1.follow(&packet, cx).unwrap_or_else(|verdict| verdict);
            };
            let verdict = if port == 2000 { Verdict::Send(0) } else { Verdict::Drop("unwanted") };
            self.1.lead(&packet, verdict, cx, |_, _| verdict);
            verdict
        });
        Ok(())
    }

    fn tick_interval(&self) -> Option<Duration> {
        Some(Duration::from_secs(1))
    }

    fn tick(&mut self, cx: &mut Context) -> HandlerResult {
        self.0.tick(cx);
        self.1.tick(cx);
        Ok(())
    }
}

fn joiner() -> TestBench<Joiner> {
    let joiner = Joiner::default();
    TestBench::with(Runner::builder().ports(["emu:82599"; 2]).workers(2), |_| joiner.clone())
        .unwrap()
}

fn feed(bench: &mut TestBench<impl Handler>, port: usize, frames: &[Vec<u8>]) -> Vec<Vec<u8>> {
    frames.iter().flat_map(|frame| exchange(bench, port, frame).concat()).collect()
}

#[test]
fn fragments_are_joined_in_any_order_and_keep_a_congestion_mark() {
    let (mut bench, mut rng) = (joiner(), fastrand::Rng::with_seed(1));
    for ends in ENDS.repeat(10) {
        let mut whole = Packet::parse(udp((HOST, LAN), ends, 9, 1000)).unwrap();
        whole.set_ecn(Ecn::Capable0);
        let mut parts = split(whole.frame(), 300, 0);
        Packet::parse(&mut parts[2][..]).unwrap().set_ecn(Ecn::Congested);
        rng.shuffle(&mut parts);
        parts.insert(1, parts[0].clone());
        let [joined] = &feed(&mut bench, 0, &parts)[..] else { panic!("not one datagram") };
        let joined = Packet::parse(&joined[..]).unwrap();
        assert_eq!((joined.payload(), joined.ecn()), (whole.payload(), Ecn::Congested));
        assert!(joined.header_checksum_is_valid() && joined.transport_checksum_is_valid());
    }
    assert_eq!(bench.finish().unwrap().dropped["fragment_duplicate"], 20);
}

#[test]
fn overlapping_and_late_fragments_end_their_datagram() {
    let (mut bench, whole) = (joiner(), udp((HOST, LAN), ENDS[1], 9, 1000));
    let (small, large) = (split(&whole, 300, 1), split(&whole, 600, 1));
    assert!(
        feed(&mut bench, 0, &[small[1].clone(), large[0].clone(), large[1].clone()]).is_empty()
    );
    bench.advance(Duration::from_secs(32)).unwrap();
    assert!(feed(&mut bench, 0, &large[..1]).is_empty());
    let dropped = bench.report().dropped;
    assert_eq!((dropped["fragment_overlap"], dropped["fragment_incomplete"]), (1, 2));
}

#[test]
fn a_flood_is_bounded_and_stops_no_real_datagram() {
    for port in [0, 1] {
        let (mut bench, whole) = (joiner(), udp((HOST, LAN), ENDS[0], 9, 1400));
        for identification in 1..=5000 {
            assert!(feed(&mut bench, port, &split(&whole, 740, identification)[1..]).is_empty());
        }
        assert_eq!(feed(&mut bench, port, &split(&whole, 740, 0)).len(), 1 + port);
        let kept = 5000 - bench.report().dropped["fragment_incomplete"];
        assert!((2000..=(4 << 20) / 1200).contains(&kept), "{kept}");
    }
}

#[test]
fn fragments_go_the_way_of_their_first_also_if_they_overtake_it() {
    let mut bench = joiner();
    for ends in ENDS {
        let mut whole = Packet::parse(udp((HOST, LAN), ends, 9, 900)).unwrap();
        let mut wanted = split(whole.frame(), 300, 1);
        whole.set_destination_port(7).unwrap();
        let mut unwanted = split(whole.frame(), 300, 2);
        wanted.swap(0, 2);
        unwanted.swap(0, 1);
        assert!(feed(&mut bench, 1, &unwanted).is_empty());
        assert_eq!(feed(&mut bench, 1, &wanted), wanted);
    }
    let report = bench.finish().unwrap();
    assert!(report.is_balanced() && report.dropped["unwanted"] == 8, "{report}");
}

#[test]
fn the_router_answers_a_ping_that_is_larger_than_its_link() {
    for (ends, request) in ENDS.into_iter().zip([8, 128]) {
        let replies = feed(&mut bench(), 0, &split(&icmp(ends, request, &[5; 4000]), 1500, 3));
        let parts: Vec<_> = replies.iter().map(|part| Packet::parse(&part[..]).unwrap()).collect();
        let data: Vec<_> =
            parts.iter().flat_map(|part| part.fragment().unwrap().data).copied().collect();
        let reply = Packet::parse(parts[0].join(&data).unwrap()).unwrap();
        assert!(parts.len() == 3 && reply.transport_checksum_is_valid());
        assert_eq!(reply.icmp().unwrap().body(), [5; 4000]);
    }
}
