//! What the 82599's driver tells Flow Director, and what it refuses.

use std::net::SocketAddrV4;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use ixy_nf::emu::Chip;
use ixy_nf::{ErrorKind, FlowAction, FlowDirector, FlowRule};

use crate::frames::{Protocol, packet};
use crate::rig::{Card, Rig, assert_fails, config, model};

const EICS: u32 = 0x0808;
const FDIRCTRL: u32 = 0xee00;
const FDIRHASH: u32 = 0xee28;
const FDIRCMD: u32 = 0xee2c;
const ENDS: [&str; 2] = ["66.9.149.187:2794", "161.142.100.80:1766"];
const TCP_FLAGS: usize = 47;

/// A chip that finishes each Flow Director command at once.
fn card() -> Card {
    Card::new(model(Chip::I82599).trace()).tamper(|offset, value| match offset {
        FDIRCTRL => value | 1 << 3,
        FDIRCMD => value & !3 | 1 << 2,
        _ => value,
    })
}

fn open(card: Card, mode: FlowDirector) -> Rig {
    let config =
        config(|config| (config.flow_director, config.rx_queues, config.tx_queues) = (mode, 4, 8));
    let rig = card.open(&config);
    rig.model().take_trace();
    rig
}

/// Each command since the last call, with the hash that went with it.
fn commands(rig: &Rig) -> Vec<(u32, u32)> {
    let (mut hash, mut commands) = (0, Vec::new());
    for write in rig.model().take_trace() {
        match write.offset {
            FDIRHASH => hash = write.value,
            FDIRCMD => commands.push((hash, write.value)),
            _ => {}
        }
    }
    commands
}

fn udp_rule(action: FlowAction) -> FlowRule {
    FlowRule::udp(ENDS[0].parse().unwrap(), ENDS[1].parse().unwrap(), action)
}

#[test]
fn only_changed_rules_are_written_and_a_reset_restores_them() {
    let rig = open(card(), FlowDirector::Rules);
    let set = |rules: &[FlowRule]| {
        rig.control.set_flow_rules(rules).unwrap();
        commands(&rig)
    };
    // The bucket is the one that Linux computes for this flow.
    assert_eq!(set(&[udp_rule(FlowAction::Queue(3))]), [(0x7fa, 0x03_8829)]);
    assert_eq!(set(&[udp_rule(FlowAction::Queue(3))]), []);
    assert_eq!(set(&[udp_rule(FlowAction::Drop)]), [(0x7fa, 0x7f_8a29)]);
    rig.reset();
    assert_eq!(commands(&rig), [(0x7fa, 0x7f_8a29)]);
    assert_eq!(set(&[]), [(0x7fa, 3), (0x7fa, 2)]);
}

#[test]
fn rules_that_cannot_hold_are_refused_whole() {
    let rig = open(card(), FlowDirector::Rules);
    let from_port = |port| {
        let source = SocketAddrV4::new([10, 0, 0, 1].into(), port);
        FlowRule::tcp(source, ENDS[1].parse().unwrap(), FlowAction::Drop)
    };
    let mut rules: Vec<_> = (0..2047).map(from_port).collect();
    assert_fails(rig.control.set_flow_rules(&rules), ErrorKind::Exhausted, "at most 2046");
    let result = rig.control.set_flow_rules(&[rules[0], udp_rule(FlowAction::Queue(4))]);
    assert_fails(result, ErrorKind::InvalidInput, "receive queue 4");
    assert_eq!(commands(&rig), []);

    rules.pop();
    rig.control.set_flow_rules(&rules).unwrap();
    let mut numbers: Vec<_> = commands(&rig).iter().map(|(hash, _)| hash >> 16).collect();
    numbers.sort_unstable();
    assert_eq!(numbers, Vec::from_iter(0..2046));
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
fn a_syn_and_every_twentieth_frame_point_replies_at_the_sender() {
    let mut rig = open(card(), FlowDirector::FollowTransmit);
    let syn = packet(Protocol::Tcp, ENDS[1], ENDS[0]);
    let [data, fin] = [0x10, 0x11].map(|flags| {
        let mut frame = syn.clone();
        frame[TCP_FLAGS] = flags;
        frame
    });
    let mut send = |queue, frame: &Vec<u8>, count| {
        assert_eq!(rig.transmit(queue, &vec![frame.clone(); count]).len(), count);
        commands(&rig)
    };
    // The hash is the one that Linux computes for the reply.
    assert_eq!(send(1, &syn, 1), [(0x543b_4cf3, 0x01_8849)]);
    assert_eq!(send(6, &data, 59), [(0x543b_4cf3, 0x02_8849); 2]);
    assert_eq!(send(6, &fin, 40), []);
    assert_eq!(send(6, &packet(Protocol::Udp, ENDS[1], ENDS[0]), 40), []);
}

#[test]
fn a_full_table_of_samples_is_emptied() {
    let full = Arc::new(AtomicBool::new(false));
    let seen = full.clone();
    let card = card().tamper(move |offset, value| {
        value | u64::from(offset == EICS && seen.swap(false, Ordering::Relaxed)) << 16
    });
    let mut rig = open(card, FlowDirector::FollowTransmit);
    let restarts = |rig: &Rig| {
        rig.control.check().unwrap();
        rig.model().take_trace().iter().filter(|write| write.offset == FDIRCTRL).count()
    };
    assert_eq!(restarts(&rig), 0);
    full.store(true, Ordering::Relaxed);
    assert_eq!(restarts(&rig), 1);
    rig.transmit(0, &[packet(Protocol::Tcp, ENDS[1], ENDS[0])]);
    assert_eq!(commands(&rig).len(), 1);
}
