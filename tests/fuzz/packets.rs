//! The library's own packet handling.

use std::io::ErrorKind::WouldBlock;
use std::time::Duration;

use etherparse::SlicedPacket;
use ixy_nf::emu::{Chip, Nic, SoftNic, steering};
use ixy_nf::udp::UdpEndpoint;
use ixy_nf::{Handler, Pool, Port, PortConfig, Runner, TestBench};
use ixy_scr::programs::*;
use ixy_scr::{Program, Sequential};

use crate::engine::{Input, Outcomes, Target};
use crate::traffic::{V4, V6, mend, seeds};

pub const TICK: Duration = Duration::from_millis(1);
pub const LINK_TIME: Duration = Duration::from_secs(5);

pub const STATEFUL_PROGRAMS: Target = Target { seeds, mend, run: stateful_programs, brief: 1000 };
pub const UDP_ENDPOINT: Target = Target { seeds, mend, run: udp_endpoint, brief: 30 };
pub const OFFLOADS: Target = Target { seeds, mend, run: offloads, brief: 30 };

fn stateful_programs(frames: &Input, outcomes: &mut Outcomes) {
    macro_rules! with_small_tables {
        ($($program:ident $config:ident),*) => {$(
            let mut config = $config::default();
            config.capacity = 2;
            apply($program::new(&config), frames, outcomes);
        )*};
    }
    with_small_tables!(
        Conntrack ConntrackConfig,
        Ddos DdosConfig,
        HeavyHitter HeavyHitterConfig,
        PortKnock PortKnockConfig,
        TokenBucket TokenBucketConfig
    );
}

fn apply<P: Program<Verdict: std::fmt::Debug>>(program: P, frames: &Input, notes: &mut Outcomes) {
    let (mut run, mut now) = (Sequential::new(program, 0), Duration::ZERO);
    for frame in frames {
        // The sender's address sets the pause before the frame: up to a few hours.
        now += Duration::from_millis(frame.get(11).map_or(0, |&byte| u64::from(byte).pow(3)));
        run.tick(now);
        let verdict = P::event(frame, 0).map(|event| run.apply(&event, now));
        notes.note(format_args!("{} {verdict:?}", std::any::type_name::<P>()));
    }
}

pub fn small_rings(rx_queues: usize) -> (Pool, PortConfig) {
    let mut config = PortConfig::default();
    (config.rx_queues, config.rx_ring_size, config.tx_ring_size) = (rx_queues, 64, 64);
    (Pool::builder().buffers(512).build().unwrap(), config)
}

fn open(model: ixy_nf::emu::NicBuilder, rx_queues: usize) -> (SoftNic, Pool, Port) {
    let nic = SoftNic::new("card", model.collect().build().unwrap());
    let (pool, config) = small_rings(rx_queues);
    let port = nic.open(&pool, &config).unwrap();
    nic.advance(LINK_TIME);
    (nic, pool, port)
}

/// An echo server, whose answers must be well formed.
fn udp_endpoint(frames: &Input, outcomes: &mut Outcomes) {
    for [_, address] in [V4, V6] {
        let (nic, pool, port) = open(Nic::builder(Chip::I82599), 1);
        let mut endpoint = UdpEndpoint::on_port(port, (address, 7).into(), &pool).unwrap();
        endpoint.set_read_timeout(Some(Duration::ZERO));
        for frame in frames {
            nic.model().inject(frame);
            nic.advance(TICK);
            match endpoint.recv() {
                Ok(mut request) => outcomes.check(request.reply(request.payload())).unwrap_or(()),
                Err(error) => assert_eq!(error.kind(), WouldBlock),
            }
        }
        nic.advance(TICK);
        nic.check().unwrap();
        endpoint.ignored().keys().for_each(|cause| outcomes.note(cause));
        for answer in nic.model().take_transmitted() {
            SlicedPacket::from_ethernet(&answer).unwrap();
            outcomes.note("answered");
        }
    }
}

/// The models' parsers and steering, and the drivers' checksum offloads, which the models check.
fn offloads(frames: &Input, outcomes: &mut Outcomes) {
    let atfn = Nic::builder(Chip::I82599).steering(steering::Config::default());
    for model in [atfn, Nic::builder(Chip::X710)] {
        let (nic, pool, mut port) = open(model, 2);
        let (mut tx, mut batch) = (port.tx_queue(0).unwrap(), pool.batch(32));
        for frame in frames {
            nic.model().inject(frame);
            nic.advance(TICK);
            (0..2).for_each(|queue| _ = port.rx_queue(queue).unwrap().recv(&mut batch).unwrap());
            for frame in batch.iter() {
                let checksums = (frame.ip_checksum(), frame.transport_checksum());
                outcomes.note(format_args!("{checksums:?}"));
            }
            batch.clear();
            if let Some(mut frame) = outcomes.check(batch.push_bytes(frame)) {
                frame.request_checksums();
            }
            tx.send(&mut batch).unwrap();
        }
        nic.advance(TICK);
        nic.check().unwrap();
        port.control().counters().tx_dropped.iter().for_each(|(cause, _)| outcomes.note(cause));
    }
}

/// Gives a handler the frames on each of two ports, and time to act on them. The books must balance.
pub fn handle(handler: impl Handler, frames: &Input, outcomes: &mut Outcomes) {
    let mut handler = Some(handler);
    let settings = Runner::builder().ports(["emu:82599"; 2]).ring_size(64).spare_buffers(256);
    let mut bench = TestBench::with(settings, |_| handler.take().unwrap()).unwrap();
    for port in 0..2 {
        frames.iter().for_each(|frame| bench.receive(port, frame));
        bench.advance(Duration::from_secs(2)).unwrap();
    }
    let report = bench.finish().unwrap();
    assert!(report.is_balanced(), "{report:?}");
    report.dropped.keys().chain(report.counters.keys()).for_each(|name| outcomes.note(name));
}
