//! Kinds of port that a program adds.

use std::collections::VecDeque;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use etherparse::PacketBuilder;
use ixy_nf::packet::Packet;
use ixy_nf::scr::{self, Program, Stamp};
use ixy_nf::{
    Arrivals, CustomPort, Error, ErrorKind, Poll, Pool, Port, PortConfig, Result, Runner, Verdict,
    add_port_kind, open_custom,
};

use crate::support::{DEADLINE, example, run, wait_until};
use crate::{number_of, numbered};

#[derive(Default)]
struct Wire {
    incoming: Mutex<VecDeque<Vec<u8>>>,
    sent: Mutex<Vec<Vec<u8>>>,
    /// It takes no frame while this many have been sent, unless that is zero.
    full_at: AtomicUsize,
    is_broken: AtomicBool,
}

struct Plug(Arc<Wire>);

impl CustomPort for Plug {
    fn receive(&self, arrivals: &mut Arrivals<'_>, _: Duration) -> Result<()> {
        assert!(!self.0.is_broken.load(Relaxed), "a panic that the test has asked for");
        let mut incoming = self.0.incoming.lock().unwrap();
        let count = incoming.len().min(arrivals.room());
        incoming.drain(..count).for_each(|frame| arrivals.push(&frame));
        Ok(())
    }

    fn send(&self, frames: &[&[u8]]) -> Result<usize> {
        let mut sent = self.0.sent.lock().unwrap();
        let room = self.0.full_at.load(Relaxed).wrapping_sub(1).saturating_add(1) - sent.len();
        sent.extend(frames.iter().take(room).map(|frame| frame.to_vec()));
        Ok(frames.len().min(room))
    }
}

fn open(pool: &Pool) -> (Arc<Wire>, Port) {
    let wire = Arc::new(Wire::default());
    let port = open_custom("plug", Plug(wire.clone()), pool, &PortConfig::default()).unwrap();
    (wire, port)
}

#[test]
fn the_example_forwards_in_order() {
    let mut program = example("own_port");
    let finished = run(program.args("--workers 3 --ordered --json --duration 0.5".split(' ')));
    let report = finished.json();
    assert!(report["tx_packets"].as_u64() > Some(0));
    assert_eq!(report["tx_packets"], report["rx_packets"]);
    // On a busy machine a worker can stall for so long that the others give up waiting for it.
    let is_in_order = finished.stderr.lines().any(|line| line == "0 frames left out of order");
    assert!(is_in_order || report["counters"]["sent_late"].as_u64() > Some(0), "{report}");
}

/// Expects each frame to bear the number after the last one's.
#[derive(Clone, Default)]
struct Sequence(u64);

impl Program for Sequence {
    type Event = u64;
    type Verdict = bool;
    type Control = ();

    fn event(frame: &[u8], _: usize) -> Option<u64> {
        Some(number_of(frame))
    }

    fn apply(&mut self, &number: &u64, _: Stamp) -> bool {
        std::mem::replace(&mut self.0, number + 1) == number
    }
}

#[test]
fn a_replicated_program_runs_on_it_in_order_however_it_is_polled() {
    const FRAMES: u64 = 5000;
    let wire = Arc::new(Wire::default());
    let shared = wire.clone();
    add_port_kind("plug", move |name, pool, config| {
        open_custom(&name.label, Plug(shared.clone()), pool, config)
    })
    .unwrap();
    for poll in [Poll::Metronome(Default::default()), Poll::Interrupt, Poll::Busy] {
        let builder = Runner::builder().port("plug:a").workers(3).poll(poll);
        let runner = builder.ordered(true).order_timeout(DEADLINE).open().unwrap();
        let mut config = scr::Config::default();
        config.patience = DEADLINE;
        let (running, controller) = scr::start(runner, Sequence(0), &config, |_, follows, cx| {
            if follows == Some(&true) { Verdict::Send(cx.port()) } else { Verdict::Drop("gap") }
        })
        .unwrap();
        wire.incoming.lock().unwrap().extend((0..FRAMES).map(numbered));
        wait_until("all is back", || wire.sent.lock().unwrap().len() == FRAMES as usize);
        running.handle().stop();
        assert_eq!(running.join().unwrap().tx_packets, FRAMES);
        assert!(wire.sent.lock().unwrap().drain(..).eq((0..FRAMES).map(numbered)));
        assert_eq!(controller.snapshot().unwrap().0, FRAMES);
    }
}

#[test]
fn prefixes_are_checked_and_offered() {
    let add = |prefix| {
        add_port_kind(prefix, |name, _, _| {
            Err(Error::new(ErrorKind::NotFound, name.target(), "no"))
        })
    };
    for prefix in ["", "a b", "a:b", "a,b", "0000", "beef"] {
        assert_eq!(add(prefix).unwrap_err().kind(), ErrorKind::InvalidInput, "{prefix}");
    }
    add("absent").unwrap();
    assert_eq!(
        [add("absent"), add("emu")].map(|added| added.unwrap_err().kind()),
        [ErrorKind::InUse; 2]
    );
    let refusal = |name| Runner::builder().port(name).open().unwrap_err().to_string();
    assert_eq!(refusal("absent:x"), "x: no");
    assert!(refusal("absnet:x").contains("absent:NAME"));
}

#[test]
fn every_frame_is_delivered_or_counted_and_no_buffer_is_lost() {
    let pool = Pool::builder().build().unwrap();
    let (wire, port) = open(&pool);
    let (rx, control, mut batch) = (port.rx_queue(0).unwrap(), port.control(), pool.batch(1));
    wire.incoming.lock().unwrap().extend([vec![0; 13], vec![0; 1515]]);
    wire.incoming.lock().unwrap().extend((0..10).map(numbered));
    wait_until("they have arrived", || rx.backlog() == 10);
    assert_eq!(rx.recv(&mut batch).unwrap(), 1);
    batch.clear();
    control.stop().unwrap();
    assert_eq!(rx.recv(&mut batch).unwrap_err().kind(), ErrorKind::Stopped);
    let drops: Vec<_> = control.counters().rx_dropped.iter().collect();
    assert_eq!(drops, [("rx_error", 1), ("rx_oversize", 1), ("rx_stopped", 9)]);

    control.reset().unwrap();
    wire.incoming.lock().unwrap().extend((10..15).map(numbered));
    wait_until("they have arrived", || rx.backlog() == 5);
    rx.recv(&mut batch).unwrap();
    assert_eq!(batch.claim().map(|claim| (claim.start(), claim.end())), Some((1, 11)));
    drop((port, rx, control, batch));
    assert_eq!(pool.available(), pool.capacity());
}

#[test]
fn it_is_given_only_frames_that_are_fit_for_a_wire() {
    let pool = Pool::builder().build().unwrap();
    let (wire, mut port) = open(&pool);
    let (mut tx, mut batch, mut udp) = (port.tx_queue(0).unwrap(), pool.batch(8), Vec::new());
    let headers = PacketBuilder::ethernet2([2; 6], [4; 6]).ipv4([10, 0, 0, 1], [10, 0, 0, 2], 9);
    headers.udp(1, 2).write(&mut udp, &[7; 30]).unwrap();
    let mut unfinished = batch.push_bytes(&udp).unwrap();
    unfinished[40..42].fill(0xaa);
    unfinished.request_checksums();
    for frame in [vec![0; 13], vec![0; 1515], numbered(1), numbered(2)] {
        batch.push_bytes(&frame).unwrap();
    }
    wire.full_at.store(2, Relaxed);
    assert_eq!((tx.send(&mut batch).unwrap(), batch.len()), (4, 1));
    assert_eq!(*wire.sent.lock().unwrap(), [udp, numbered(1)]);
    let drops: Vec<_> = port.control().counters().tx_dropped.iter().collect();
    assert_eq!(drops, [("tx_malformed", 1), ("tx_oversize", 1)]);
}

#[test]
fn a_checksum_that_cannot_be_computed_is_counted() {
    let pool = Pool::builder().build().unwrap();
    let (wire, mut port) = open(&pool);
    let (mut tx, mut batch, mut udp) = (port.tx_queue(0).unwrap(), pool.batch(8), Vec::new());
    let headers = PacketBuilder::ethernet2([2; 6], [4; 6]).ipv6([1; 16], [2; 16], 9);
    headers.udp(1, 2).write(&mut udp, &[7; 300]).unwrap();
    let push = |fragment: &[u8]| batch.push_bytes(fragment).unwrap().request_checksums();
    Packet::parse(&udp[..]).unwrap().split(256, 1, push).unwrap();
    tx.send(&mut batch).unwrap();
    assert_eq!(wire.sent.lock().unwrap().len(), 2);
    assert_eq!(port.control().counters().tx_checksums_skipped, 1);
}

#[test]
fn a_panic_fails_the_port_and_wakes_its_sleepers_until_a_reset() {
    let pool = Pool::builder().build().unwrap();
    let (wire, port) = open(&pool);
    let rx = port.rx_queue(0).unwrap();
    wire.is_broken.store(true, Relaxed);
    let error =
        std::iter::repeat_with(|| rx.wait(DEADLINE)).find(|woken| !matches!(woken, Ok(true)));
    assert_eq!(error.unwrap().unwrap_err().kind(), ErrorKind::Handler);
    wire.is_broken.store(false, Relaxed);
    port.control().reset().unwrap();
    wire.incoming.lock().unwrap().push_back(numbered(0));
    while rx.backlog() == 0 {
        assert!(rx.wait(DEADLINE).unwrap());
    }
}
