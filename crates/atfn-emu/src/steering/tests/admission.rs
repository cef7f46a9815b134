//! Which flows get an entry, and for how long.

use etherparse::PacketBuilder;

use super::*;

const START: Duration = Duration::ZERO;

fn placed_percent(config: &Config, flows: u32) -> f64 {
    let mut steering = Steering::<u32>::new(config);
    (0..flows).for_each(|number| connect(&mut steering, START, flow(number), 1));
    let placed = (0..flows).filter(|&number| has_entry(&steering, flow(number))).count();
    let stats = steering.stats();
    assert_eq!((stats.flows, stats.admitted + stats.refused), (placed, flows.into()));
    100.0 * placed as f64 / f64::from(flows)
}

#[test]
fn the_share_of_flows_placed_is_that_of_the_papers_table_6() {
    for (max_chain, published) in [(1, 12.7), (6, 71.7)] {
        for seed in 0..5 {
            let config = Config { buckets: 256, max_chain, seed, ..Config::default() };
            let placed = placed_percent(&config, 2000);
            assert!((placed - published).abs() < 2.0, "{placed}% with chains of {max_chain}");
        }
    }
}

#[test]
fn the_default_table_places_99_percent_of_10_000_and_no_more_than_its_limit() {
    assert!(placed_percent(&Config::default(), 10_000) >= 99.0);
    assert_eq!(placed_percent(&Config::default(), 20_000), 50.0);
}

#[test]
fn ten_thousand_handshakes_can_overlap() {
    let mut steering = Steering::<u32>::new(&Config::default());
    let flows = || (0..10_000).map(flow);
    flows().for_each(|flow| steering.delivered(START, &Packet::syn(flow, 100), 0, 0));
    flows().for_each(|flow| {
        steering.transmitted(START, &Packet::syn_ack(flow.reversed(), 500, 101), 0)
    });
    flows().for_each(|flow| steering.delivered(START, &data(flow), 0, 0));
    assert!(steering.stats().flows >= 9900);
}

#[test]
fn a_syn_flood_neither_grows_the_state_nor_evicts_live_flows() {
    let config = Config { max_flows: 200, buckets: 256, max_handshakes: 512, ..Config::default() };
    let mut steering = Steering::<u32>::new(&config);
    (0..100).for_each(|number| connect(&mut steering, START, flow(number), 1));
    let before = steering.stats();
    // Every record that the engine keeps names a flow.
    let records = |steering: &Steering<u32>| format!("{steering:?}").matches("Flow {").count();
    let records_before = records(&steering);

    for number in 1000..201_000 {
        let (now, spoofed) = (micros(u64::from(number) * 100), flow(number));
        steering.delivered(now, &Packet::syn(spoofed, 100), RSS_QUEUE, 0);
        steering.transmitted(now, &Packet::syn_ack(spoofed.reversed(), 900, 101), 1);
        steering.delivered(now, &data(spoofed), RSS_QUEUE, 0);
        advance(&mut steering, now);
    }
    assert_eq!(records(&steering), records_before + config.max_handshakes);
    assert_eq!(steering.stats(), before);
    assert!((0..100).all(|number| has_entry(&steering, flow(number))));
    connect(&mut steering, Duration::from_secs(21), flow(100), 1);
    assert!(has_entry(&steering, flow(100)));
}

#[test]
fn only_a_whole_handshake_earns_an_entry() {
    let (inward, outward) = (flow(0), flow(0).reversed());
    let (syn, answer, ack) =
        (Packet::syn(inward, 100), Packet::syn_ack(outward, 500, 101), data(inward));
    let admits = |packets: &[Packet]| {
        let mut steering = Steering::<u32>::new(&Config::default());
        for packet in packets {
            if packet.flow() == inward {
                steering.delivered(START, packet, RSS_QUEUE, 0);
            } else {
                steering.transmitted(START, packet, 2);
            }
        }
        has_entry(&steering, inward)
    };
    assert!(admits(&[syn, answer, ack]));
    assert!(admits(&[syn, answer, syn, ack]));
    assert!(admits(&[
        Packet::syn(outward, u32::MAX),
        Packet::syn_ack(inward, 500, 0),
        data(outward)
    ]));
    assert!(!admits(&[ack, data(outward), ack]));
    assert!(!admits(&[answer, ack]));
    assert!(!admits(&[syn, ack]));
    assert!(!admits(&[syn, answer, data(outward)]));
    assert!(!admits(&[syn, answer, Packet::data(inward, 502)]));
    assert!(!admits(&[syn, Packet::syn_ack(outward, 500, 102), ack]));
    assert!(!admits(&[syn, Packet::syn_ack(inward, 500, 101), ack]));
}

#[test]
fn udp_is_an_option_and_needs_a_datagram_each_way() {
    let (client, server) = ends(0);
    let flow = Flow::udp(client, server);
    for udp in [false, true] {
        let mut steering = Steering::<u32>::new(&Config { udp, ..Config::default() });
        (0..3).for_each(|id| steering.delivered(START, &data(flow), RSS_QUEUE, id));
        assert!(!has_entry(&steering, flow));
        send(&mut steering, START, flow, 2);
        // The earlier datagrams are still on the RSS queue.
        let expected = if udp { Route::Hold } else { Route::Queue(RSS_QUEUE) };
        assert_eq!(steering.route(&data(flow), RSS_QUEUE), expected);
    }
}

#[test]
fn silent_flows_expire_sooner_as_the_table_fills() {
    let seconds = Duration::from_secs;
    let mut steering = Steering::new(&Config { max_flows: 100, ..Config::default() });
    (0..100).for_each(|number| connect(&mut steering, START, flow(number), 1));
    for (now, flows) in [(1, 100), (3, 99), (32, 74), (59, 50), (61, 2)] {
        send(&mut steering, seconds(now), flow(0), RSS_QUEUE);
        steering.delivered(seconds(now), &data(flow(1)), RSS_QUEUE, now);
        advance(&mut steering, seconds(now));
        assert_eq!(steering.stats().flows, flows, "after {now} s");
    }
    assert!(has_entry(&steering, flow(0)) && has_entry(&steering, flow(1)));
    assert_eq!(steering.stats().expired, 98);
}

#[test]
fn frames_are_parsed() {
    let link = || PacketBuilder::ethernet2([2; 6], [4; 6]);
    let ipv4 = || link().ipv4([10, 1, 0, 0], [10, 0, 0, 1], 64);
    let tcp = |builder: etherparse::PacketBuilderStep<etherparse::TcpHeader>| {
        let mut frame = Vec::new();
        builder.write(&mut frame, &[]).unwrap();
        frame
    };
    let segment = || ipv4().tcp(7, 5001, 100, 1000);
    let parse = |builder| Packet::parse(&tcp(builder)).unwrap();
    assert_eq!(parse(segment().syn()), Packet::syn(flow(7), 100));
    assert_eq!(parse(segment().syn().ack(9)), Packet::syn_ack(flow(7), 100, 9));
    assert_eq!(parse(segment().fin().ack(9)), Packet::data(flow(7), 9));
    assert_ne!(parse(segment().rst().ack(9)), Packet::data(flow(7), 9));

    let mut frame = tcp(segment().syn());
    assert!((0..frame.len()).all(|length| Packet::parse(&frame[..length]).is_none()));
    const MORE_FRAGMENTS: (usize, u8) = (20, 0x20);
    frame[MORE_FRAGMENTS.0] = MORE_FRAGMENTS.1;
    assert_eq!(Packet::parse(&frame), None);

    frame.clear();
    let tagged = link().single_vlan(etherparse::VlanId::ZERO);
    tagged.ipv6([1; 16], [2; 16], 64).udp(3, 4).write(&mut frame, &[0; 8]).unwrap();
    let expected = Flow::udp(([1u8; 16], 3).into(), ([2u8; 16], 4).into());
    assert_eq!(Packet::parse(&frame).unwrap().flow(), expected);
}
