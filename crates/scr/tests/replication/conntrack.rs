//! The tracker's rules, on scripted connections.

use std::time::Duration;

use etherparse::TcpOptionElement::WindowScale;
use ixy_packet::Packet;
use ixy_scr::programs::TcpState::{self, *};
use ixy_scr::programs::{Conntrack, ConntrackConfig, Direction, Tracked, Tracker};
use ixy_scr::{Program, Record, Sequential};

use crate::traffic::{ip, syn};

const CLIENT: bool = true;
const SERVER: bool = false;

/// Sender, flags, sequence and acknowledgement numbers from zero, payload, and the verdict.
type Line = (bool, &'static str, u32, u32, usize, Option<TcpState>);

const HANDSHAKE: [Line; 3] = [
    (CLIENT, "SE", 0, 0, 0, Some(SynSent)),
    (SERVER, "SA", 0, 1, 0, Some(SynReceived)),
    (CLIENT, "A", 1, 1, 0, Some(Established)),
];

/// Windows are 1000, scaled by 16. The client's numbers wrap after 50 bytes.
fn play(run: &mut Sequential<Conntrack>, seconds: u64, script: &[Line]) {
    for (line, &(from_client, flags, sequence, acknowledged, payload, expected)) in
        script.iter().enumerate()
    {
        let (client, server) = ((1, 4000, u32::MAX - 50), (3, 80, 0x4000_0000));
        let (from, to) = if from_client { (client, server) } else { (server, client) };
        let start = ip(from.0, to.0, 1).tcp(from.1, to.1, from.2.wrapping_add(sequence), 1000);
        let tcp = flags.chars().fold(start, |tcp, flag| match flag {
            'S' => tcp.syn().options(&[WindowScale(4)]).unwrap(),
            'E' => tcp.ece().cwr(),
            'F' => tcp.fin(),
            'R' => tcp.rst(),
            _ => tcp.ack(to.2.wrapping_add(acknowledged)),
        });
        let mut frame = Vec::new();
        tcp.write(&mut frame, &vec![0; payload]).unwrap();
        let verdict =
            run.apply(&Conntrack::event(&frame, 0).unwrap(), Duration::from_secs(seconds));
        assert_eq!(verdict, expected, "line {line}");
    }
}

fn established() -> Sequential<Conntrack> {
    let mut config = ConntrackConfig::default();
    (config.pick_up, config.capacity) = (false, 4);
    let mut run = Sequential::new(Conntrack::new(&config), 0);
    play(&mut run, 0, &HANDSHAKE);
    run
}

#[test]
fn transfer_close_and_reopen() {
    let mut run = established();
    let script = [
        (CLIENT, "A", 1, 1, 100, Some(Established)),
        (SERVER, "FA", 1, 101, 0, Some(FinWait)),
        (CLIENT, "A", 101, 2, 100, Some(CloseWait)),
        (CLIENT, "FA", 201, 2, 0, Some(LastAck)),
        (SERVER, "A", 2, 202, 0, Some(TimeWait)),
    ];
    play(&mut run, 0, &script);
    play(&mut run, 1, &HANDSHAKE);
    assert_eq!(run.state().tracked(), 1);
}

#[test]
fn segments_outside_the_scaled_window_are_invalid() {
    let script = [
        (SERVER, "A", 32_002, 1, 10, None),
        (SERVER, "A", 16_000, 1, 10, Some(Established)),
        (CLIENT, "A", 1, 16_011, 0, None),
        (CLIENT, "SF", 1, 1, 0, None),
        (CLIENT, "", 1, 1, 0, None),
        (SERVER, "S", 0, 0, 0, None),
    ];
    play(&mut established(), 0, &script);
}

#[test]
fn only_an_exact_reset_closes() {
    let mut run = established();
    let script = [
        (SERVER, "R", 500_000, 0, 0, None),
        (SERVER, "R", 500, 0, 0, Some(Established)),
        (SERVER, "R", 1, 0, 0, Some(Close)),
    ];
    play(&mut run, 0, &script);
    run.tick(Duration::from_secs(9));
    assert_eq!(run.state().tracked(), 1);
    run.tick(Duration::from_secs(10));
    assert_eq!(run.state().tracked(), 0);
}

#[test]
fn retransmitted_refused_and_simultaneous_opens() {
    let script = [
        (CLIENT, "S", 0, 0, 0, Some(SynSent)),
        (CLIENT, "S", 0, 0, 0, Some(SynSent)),
        (SERVER, "SA", 0, 9, 0, None),
        (SERVER, "RA", 0, 1, 0, Some(Close)),
        (CLIENT, "S", 0, 0, 0, Some(SynSent)),
        (SERVER, "S", 0, 0, 0, Some(SynSent2)),
        (CLIENT, "SA", 0, 1, 0, Some(SynReceived)),
        (SERVER, "SA", 0, 1, 0, Some(SynReceived)),
        (CLIENT, "A", 1, 1, 0, Some(Established)),
    ];
    play(&mut Sequential::new(Conntrack::default(), 0), 0, &script);
}

#[test]
fn a_client_that_restarts_is_followed_once_the_server_agrees() {
    let script = [
        (CLIENT, "S", 900_000, 0, 0, Some(Established)),
        (SERVER, "SA", 700_000, 900_001, 0, Some(SynReceived)),
        (CLIENT, "A", 900_001, 700_001, 0, Some(Established)),
    ];
    play(&mut established(), 0, &script);
}

#[test]
fn a_connection_outlasts_a_syn_flood_but_not_its_timeout() {
    let mut run = established();
    for port in 0..100 {
        run.apply(&Conntrack::event(&syn(0, port), 0).unwrap(), Duration::ZERO);
    }
    play(&mut run, 3600, &[(CLIENT, "A", 1, 1, 0, Some(Established))]);
    play(&mut run, 6 * 24 * 3600, &[(CLIENT, "A", 1, 1, 0, None)]);
}

#[test]
fn a_connection_is_picked_up_midstream() {
    let script = [
        (SERVER, "A", 7000, 300, 100, Some(Established)),
        (CLIENT, "A", 300, 7100, 0, Some(Established)),
        (SERVER, "A", 900_000, 300, 100, Some(Established)),
    ];
    play(&mut Sequential::new(Conntrack::default(), 0), 0, &script);
}

#[test]
fn data_a_little_past_the_window_passes_and_so_does_its_acknowledgement() {
    let script = [
        (SERVER, "A", 16_500, 1, 100, Some(Established)),
        (CLIENT, "A", 1, 16_600, 0, Some(Established)),
        (CLIENT, "A", 1_u32.wrapping_sub(20_000), 1, 10, Some(Established)),
    ];
    play(&mut established(), 0, &script);
}

#[test]
fn a_reset_clears_the_servers_old_connection_for_a_new_one() {
    let script = [
        (CLIENT, "S", 0, 0, 0, Some(SynSent)),
        (SERVER, "A", 5002, 900_002, 0, Some(SynSent)),
        (CLIENT, "R", 900_002, 0, 0, Some(Close)),
    ];
    let mut run = Sequential::new(Conntrack::default(), 0);
    play(&mut run, 0, &script);
    play(&mut run, 0, &HANDSHAKE);
}

#[test]
fn a_stray_syn_ack_does_not_shut_out_the_right_one() {
    let mut run = Sequential::new(Conntrack::default(), 0);
    play(&mut run, 0, &[HANDSHAKE[0], (SERVER, "SA", 900_000, 77, 0, None)]);
    play(&mut run, 0, &HANDSHAKE[1..]);
}

#[test]
fn unacknowledged_data_shortens_the_timeout_to_five_minutes() {
    let mut run = established();
    play(&mut run, 0, &[(CLIENT, "A", 1, 1, 100, Some(Established))]);
    play(&mut run, 299, &[(SERVER, "A", 1, 101, 0, Some(Established))]);
    play(&mut run, 9000, &[(CLIENT, "A", 101, 1, 100, Some(Established))]);
    play(&mut run, 9300, &[(SERVER, "A", 1, 201, 0, None)]);
}

#[test]
fn udp_lasts_longer_once_it_is_a_stream_and_refused_packets_leave_no_trace() {
    let [out, back] =
        [(0, 2, 5000, 53), (2, 0, 53, 5000)].map(|(from, to, source, destination)| {
            let mut frame = Vec::new();
            ip(from, to, 1).udp(source, destination).write(&mut frame, &[]).unwrap();
            let mut bytes = vec![0; <Tracker as Program>::Event::SIZE];
            Tracker::event(&frame, 0).unwrap().write(&mut bytes);
            Record::read(&bytes).unwrap()
        });
    let mut tracker = Tracker::default();
    let mut track =
        |seen, seconds: u64, admit| tracker.track(seen, seconds * 1_000_000_000, || admit);
    let reply = Tracked::Established(Direction::Reply);
    assert_eq!([track(&out, 0, false), track(&back, 0, false)], [Tracked::Refused; 2]);
    assert_eq!([track(&out, 0, true), track(&out, 0, false)], [Tracked::New, Tracked::Refused]);
    assert_eq!([track(&back, 1, false), track(&back, 31, false)], [reply, Tracked::Refused]);
    assert_eq!([track(&out, 40, true), track(&back, 40, false)], [Tracked::New, reply]);
    assert_eq!([43, 162, 282].map(|at| track(&back, at, false)), [reply, reply, Tracked::Refused]);
}

#[test]
fn a_segment_in_fragments_may_be_acknowledged_whole_but_not_beyond_the_window() {
    let mut tracker = Tracker::default();
    let mut passes = |from_client: bool, is_syn: bool, [sequence, acknowledged]: [u32; 2], len| {
        let (from, to) = if from_client { ((1, 4000), (3, 80)) } else { ((3, 80), (1, 4000)) };
        let tcp = ip(from.0, to.0, 1).tcp(from.1, to.1, sequence, 5000);
        let tcp = if is_syn { tcp.syn() } else { tcp };
        let (mut frame, mut parts) = (Vec::new(), Vec::new());
        let tcp = if acknowledged > 0 { tcp.ack(acknowledged) } else { tcp };
        tcp.write(&mut frame, &vec![0; len]).unwrap();
        Packet::parse(&frame[..]).unwrap().split(1280, 1, |it| parts.push(it.to_vec())).unwrap();
        tracker.track(&Tracker::event(&parts[0], 0).unwrap(), 0, || true).passes()
    };
    assert!(passes(CLIENT, true, [0, 0], 0) && passes(SERVER, true, [0, 1], 0));
    assert!(passes(CLIENT, false, [1, 1], 3000));
    assert!(!passes(SERVER, false, [1, 6000], 0));
    assert!(passes(SERVER, false, [1, 3001], 0));
    assert!(passes(CLIENT, false, [3001, 1], 10) && passes(SERVER, false, [1, 3011], 0));
}
