//! Flow Director, from the 82599's driver through its model to the queue that a frame reaches.

use std::net::SocketAddrV4;

use ixy_nf::emu::{Chip, Rule};
use ixy_nf::{ErrorKind, FlowAction, FlowDirector, FlowRule, Rss};

use crate::frames::{Protocol, VLAN, packet, tagged};
use crate::rig::{Card, Rig, assert_fails, config, model};

const FDIRFREE: u32 = 0xee38;
const FDIRMATCH: u32 = 0xee58;
const FDIRMISS: u32 = 0xee5c;
const ENDS: [&str; 2] = ["66.9.149.187:2794", "161.142.100.80:1766"];
const TCP_FLAGS: usize = 47;

/// RSS sends everything to queue 0.
fn open(mode: FlowDirector) -> Rig {
    let mut rss = Rss::default();
    rss.table = vec![0];
    Rig::with(Chip::I82599, |config| {
        (config.flow_director, config.rss) = (mode, Some(rss));
        (config.rx_queues, config.tx_queues) = (4, 8);
    })
}

/// The queue of each frame that arrives, in the order of the queues.
fn queues(rig: &mut Rig, frames: &[Vec<u8>]) -> Vec<usize> {
    rig.inject(frames);
    let mut queues = Vec::new();
    rig.poll(|queue, _| queues.push(queue));
    queues
}

fn queue_of(rig: &mut Rig, frame: &[u8]) -> usize {
    rig.receive_one(frame, |_| ()).0
}

fn udp_rule(action: FlowAction) -> FlowRule {
    FlowRule::udp(ENDS[0].parse().unwrap(), ENDS[1].parse().unwrap(), action)
}

fn client(port: u16) -> SocketAddrV4 {
    SocketAddrV4::new([10, 0, 0, 1].into(), port)
}

#[test]
fn a_rule_matches_its_flow_and_no_other() {
    let mut rig = open(FlowDirector::Rules);
    rig.control.set_flow_rules(&[udp_rule(FlowAction::Queue(3))]).unwrap();
    let frame = packet(Protocol::Udp, ENDS[0], ENDS[1]);
    assert_eq!(rig.receive_one(&frame, |frame| frame.rss_hash()), (3, Some(0x51cc_c178)));
    assert_eq!(queue_of(&mut rig, &tagged(&frame, VLAN, 0xa007)), 3);
    let others = [
        packet(Protocol::Tcp, ENDS[0], ENDS[1]),
        packet(Protocol::Other, ENDS[0], ENDS[1]),
        packet(Protocol::Udp, ENDS[1], ENDS[0]),
        packet(Protocol::Udp, "66.9.149.187:2795", ENDS[1]),
        packet(Protocol::Udp, ENDS[0], "161.142.100.81:1766"),
        // This one has the same hash.
        packet(Protocol::Udp, "161.142.100.80:2794", "66.9.149.187:1766"),
    ];
    assert_eq!(queues(&mut rig, &others), [0; 6]);
    assert_eq!([FDIRMATCH, FDIRMISS].map(|counter| rig.model().read32(counter)), [2, 6]);
}

#[test]
fn a_rule_is_changed_outlasts_a_reset_and_is_removed() {
    let mut rig = open(FlowDirector::Rules);
    let frames = [packet(Protocol::Udp, ENDS[0], ENDS[1])];
    rig.control.set_flow_rules(&[udp_rule(FlowAction::Queue(3))]).unwrap();
    rig.control.set_flow_rules(&[udp_rule(FlowAction::Drop)]).unwrap();
    assert_eq!(queues(&mut rig, &frames).len(), 0);
    assert_eq!((rig.counters().rx_dropped.get("rx_filtered"), rig.counters().rx_packets), (1, 0));

    rig.control.set_flow_rules(&[udp_rule(FlowAction::Queue(2))]).unwrap();
    rig.reset();
    assert_eq!(queues(&mut rig, &frames), [2]);
    rig.control.set_flow_rules(&[]).unwrap();
    assert_eq!(queues(&mut rig, &frames), [0]);
    assert_eq!(rig.model().read32(FDIRFREE), 2046);
}

#[test]
fn only_changed_rules_are_written() {
    let config = config(|config| config.flow_director = FlowDirector::Rules);
    let rig = Card::new(model(Chip::I82599).trace()).open(&config);
    let writes = |action| {
        rig.model().take_trace();
        rig.control.set_flow_rules(&[udp_rule(action)]).unwrap();
        rig.model().take_trace().len()
    };
    assert!(writes(FlowAction::Drop) > 0);
    assert_eq!(writes(FlowAction::Drop), 0);
}

#[test]
fn a_full_table_of_rules_holds_and_rules_that_cannot_are_refused_whole() {
    let mut rig = open(FlowDirector::Rules);
    let queue = |port| 1 + usize::from(port % 3);
    let rule = |port| {
        FlowRule::tcp(client(port), ENDS[1].parse().unwrap(), FlowAction::Queue(queue(port)))
    };
    let frame = |port| packet(Protocol::Tcp, &client(port).to_string(), ENDS[1]);
    let rules: Vec<_> = (0..2047).map(rule).collect();
    assert_fails(rig.control.set_flow_rules(&rules), ErrorKind::Exhausted, "at most 2046");
    let result = rig.control.set_flow_rules(&[rules[0], udp_rule(FlowAction::Queue(4))]);
    assert_fails(result, ErrorKind::InvalidInput, "receive queue 4");
    assert_eq!(queue_of(&mut rig, &frame(0)), 0);

    rig.control.set_flow_rules(&rules[..2046]).unwrap();
    assert!((0..2046).all(|port| queue_of(&mut rig, &frame(port)) == queue(port)));
    rig.control.set_flow_rules(&rules[1..]).unwrap();
    assert_eq!([0, 2046].map(|port| queue_of(&mut rig, &frame(port))), [0, queue(2046)]);
}

#[test]
fn rules_need_the_mode_and_the_chip() {
    let rules = [udp_rule(FlowAction::Drop)];
    let result = Rig::new(Chip::I82599).control.set_flow_rules(&rules);
    assert_fails(result, ErrorKind::InvalidInput, "FlowDirector::Rules");
    let result = Rig::new(Chip::X710).control.set_flow_rules(&rules);
    assert_fails(result, ErrorKind::Unsupported, "no Flow Director");
    let config = config(|config| config.flow_director = FlowDirector::FollowTransmit);
    Card::new(model(Chip::X710)).assert_refuses(
        &config,
        ErrorKind::Unsupported,
        "no Flow Director",
    );
}

#[test]
fn replies_follow_a_syn_over_both_versions_of_ip_and_in_a_vlan() {
    let mut rig = open(FlowDirector::FollowTransmit);
    for [far, near] in [ENDS, ["[3ffe:2501:200:1fff::7]:2794", "[3ffe:2501:200:3::1]:1766"]] {
        let plain = [packet(Protocol::Tcp, near, far), packet(Protocol::Tcp, far, near)];
        for [syn, reply] in [plain.clone(), plain.map(|frame| tagged(&frame, VLAN, 7))] {
            assert_eq!(queue_of(&mut rig, &reply), 0);
            rig.transmit(3, &[syn]);
            assert_eq!(queue_of(&mut rig, &reply), 3);
        }
        assert_eq!(queue_of(&mut rig, &packet(Protocol::Udp, far, near)), 0);
    }
}

#[test]
fn a_connection_moves_with_its_twentieth_frame_unless_that_is_a_fin() {
    let mut rig = open(FlowDirector::FollowTransmit);
    let (syn, reply) =
        (packet(Protocol::Tcp, ENDS[1], ENDS[0]), packet(Protocol::Tcp, ENDS[0], ENDS[1]));
    let [data, fin] = [0x10, 0x11].map(|flags| {
        let mut frame = syn.clone();
        frame[TCP_FLAGS] = flags;
        frame
    });
    let mut send = |queue, frame: &Vec<u8>, count| {
        assert_eq!(rig.transmit(queue, &vec![frame.clone(); count]).len(), count);
        queue_of(&mut rig, &reply)
    };
    assert_eq!(send(1, &syn, 1), 1);
    assert_eq!(send(6, &data, 19), 1);
    assert_eq!(send(6, &data, 1), 2);
    assert_eq!(send(3, &fin, 40), 2);
}

#[test]
fn a_table_of_samples_is_emptied_when_it_is_nearly_full() {
    let mut rig = open(FlowDirector::FollowTransmit);
    let syn = |port| packet(Protocol::Tcp, ENDS[1], &client(port).to_string());
    let reply = |port| packet(Protocol::Tcp, &client(port).to_string(), ENDS[1]);
    let mut sample = |ports: std::ops::Range<u16>, watched| {
        rig.transmit(1, &ports.map(syn).collect::<Vec<_>>());
        rig.control.check().unwrap();
        queue_of(&mut rig, &reply(watched))
    };
    assert_eq!(sample(0..8100, 0), 1);
    assert_eq!(sample(8100..8200, 0), 0);
    assert_eq!(sample(0..1, 0), 1);
}

#[test]
fn the_model_wants_room_for_the_table_and_the_erratum_observed() {
    const RXPBSIZE: u32 = 0x3c00;
    const FDIRCTRL: u32 = 0xee00;
    const FDIRCMD: u32 = 0xee2c;
    let nic = model(Chip::I82599).build().unwrap();
    let broken_after = |writes: &[(u32, u32)]| {
        writes.iter().for_each(|&(offset, value)| nic.write32(offset, value));
        Vec::from_iter(nic.violations().iter().map(|violation| violation.rule))
    };
    assert_eq!(broken_after(&[(FDIRCTRL, 1)]), [Rule::Register]);
    let restart = [(RXPBSIZE, 448 << 10), (FDIRCMD, 1 << 8), (FDIRCMD, 0), (FDIRCTRL, 1)];
    assert_eq!(broken_after(&restart), [Rule::Register]);
    assert_eq!(broken_after(&[(FDIRCTRL, 1)]), [Rule::Register, Rule::Sequence]);
}
