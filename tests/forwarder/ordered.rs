//! Ordered transmit.

use std::fs::File;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, mpsc};
use std::thread;
use std::time::Duration;

use ixy_nf::emu::wire::Generator;
use ixy_nf::emu::{Chip, Nic, SoftNic};
use ixy_nf::{OrderedTx, Poll, Pool, Port, PortConfig, Runner, RxQueue, Verdict, handler_fn};
use pcap_file::pcap::PcapReader;
use tempfile::tempdir;

use crate::support::{DEADLINE, run, wait_until, write_pcap};
use crate::{forwarder, number_of, numbered};

fn generating(frames: u64) -> SoftNic {
    let source = Box::new(Generator::new(60).unwrap().with_count(frames));
    SoftNic::new("nic", Nic::builder(Chip::I82599).source(source).collect().build().unwrap())
}

fn sent(nic: &SoftNic) -> Vec<u64> {
    nic.model().take_transmitted().iter().map(|frame| number_of(frame)).collect()
}

#[test]
fn a_million_frames_leave_in_their_input_order() {
    const FRAMES: u64 = 1_000_000;
    let folder = tempdir().unwrap();
    write_pcap(folder.path().join("in"), (0..FRAMES).map(numbered));
    for (chip, workers) in [("emu:82599", 2), ("emu:x710", 4), ("emu:82599", 16)] {
        let ports = format!("{chip},rx_pcap=in {chip},tx_pcap=out");
        run(&mut forwarder(&folder, &format!("{ports} --ordered --workers {workers}"))).json();
        let mut output = PcapReader::new(File::open(folder.path().join("out")).unwrap()).unwrap();
        for number in 0..FRAMES {
            let packet = output.next_packet().unwrap().unwrap();
            assert_eq!(*packet.data, numbered(number), "{workers} workers");
        }
        assert!(output.next_packet().is_none());
    }
}

#[test]
fn drops_leave_no_hole_and_ids_may_wrap() {
    let nic = generating(20_000);
    let mut config = PortConfig::default();
    config.first_id = 0_u64.wrapping_sub(4096);
    let settings = Runner::builder().soft_nic(nic.clone()).port_config(config).workers(4);
    let runner = settings.ordered(true).order_timeout(DEADLINE).open().unwrap();
    let passes = |number: &u64| number % 200 >= 100 && !number.is_multiple_of(7);
    let running = runner.start(|_| {
        handler_fn(move |batch, cx| {
            thread::yield_now();
            cx.dispatch(batch, |frame, _| match passes(&number_of(frame)) {
                true => Verdict::Send(0),
                false => Verdict::Drop("filtered"),
            });
            Ok(())
        })
    });
    let report = running.unwrap().join().unwrap();
    assert!(report.counters.is_empty(), "{report}");
    assert!(sent(&nic).into_iter().eq((0..20_000).filter(passes)));
}

#[test]
fn a_stalled_worker_is_passed_and_its_batch_is_counted_late() {
    // With few frames the other worker goes idle; with many it fills the window.
    for (frames, poll) in [(100, Poll::Interrupt), (100, Poll::Busy), (10_000, Poll::Interrupt)] {
        let nic = generating(frames);
        let settings = Runner::builder().soft_nic(nic.clone()).workers(2).poll(poll).ordered(true);
        let runner = settings.order_timeout(Duration::from_millis(30)).open().unwrap();
        let (stalled_with, stalled) = mpsc::channel();
        let (release, released) = mpsc::channel::<()>();
        let released = Arc::new(Mutex::new(released));
        let running = runner.start(|_| {
            let (stalled_with, released) = (stalled_with.clone(), released.clone());
            handler_fn(move |batch, cx| {
                if batch.get(0).is_some_and(|frame| number_of(&frame) == 0) {
                    stalled_with.send(batch.len() as u64)?;
                    released.lock().unwrap().recv_timeout(DEADLINE)?;
                }
                cx.send(0, batch);
                Ok(())
            })
        });
        let late = stalled.recv_timeout(DEADLINE).unwrap();
        wait_until("the rest has left", || nic.model().stats().tx_packets == frames - late);
        release.send(()).unwrap();
        let report = running.unwrap().join().unwrap();
        assert_eq!(report.counters["sent_late"], late);
        assert!(sent(&nic).into_iter().eq((late..frames).chain(0..late)));
    }
}

#[test]
fn the_library_type_orders_a_programs_own_threads() {
    let (nic, pool) = (generating(20_000), Pool::builder().build().unwrap());
    nic.run_in_background().unwrap();
    let mut port = nic.open(&pool, &PortConfig::default()).unwrap();
    let (rx, tx) = (port.rx_queue(0).unwrap(), port.tx_queue(0).unwrap());
    let (tx, done) = (OrderedTx::new(tx, 0, DEADLINE), AtomicBool::new(false));
    thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| {
                let (mut batch, start) = (pool.batch(16), std::time::Instant::now());
                while !done.load(Ordering::Relaxed) && start.elapsed() < DEADLINE {
                    rx.recv(&mut batch).unwrap();
                    batch.retain(|frame| number_of(frame) % 64 >= 32);
                    thread::yield_now();
                    tx.send(&mut batch).unwrap();
                }
            });
        }
        wait_until("all have left", || nic.model().stats().tx_packets == 9984);
        done.store(true, Ordering::Relaxed);
    });
    assert!(sent(&nic).into_iter().eq((0..20_000).filter(|number| number % 64 >= 32)));
    let counters = tx.counters();
    assert_eq!((counters.sent, counters.late, counters.dropped), (9984, 0, 0));
}

/// A NIC that is stepped by hand, with its port and the ends of that.
fn by_hand(pool: &Pool, timeout: Duration) -> (SoftNic, Port, RxQueue, OrderedTx) {
    let nic = SoftNic::new("nic", Nic::builder(Chip::I82599).collect().build().unwrap());
    let mut port = nic.open(pool, &PortConfig::default()).unwrap();
    let (rx, tx) = (port.rx_queue(0).unwrap(), port.tx_queue(0).unwrap());
    (nic, port, rx, OrderedTx::new(tx, 0, timeout))
}

fn arrive(nic: &SoftNic, numbers: std::ops::Range<u64>) {
    numbers.for_each(|number| nic.model().inject(&numbered(number)));
    nic.step();
}

#[test]
fn a_batch_that_was_topped_up_hands_in_all_its_claims() {
    let pool = Pool::builder().build().unwrap();
    let (nic, _port, rx, tx) = by_hand(&pool, DEADLINE);
    let mut batches = [pool.batch(32), pool.batch(32)];
    // The first batch gets 0..4 in two parts, then 6..8, and at last nothing.
    for (batch, numbers) in [(0, 0..2), (0, 2..4), (1, 4..6), (0, 6..8), (0, 8..8), (1, 8..10)] {
        arrive(&nic, numbers);
        rx.recv(&mut batches[batch]).unwrap();
    }
    tx.send(&mut batches[0]).unwrap();
    assert_eq!(tx.counters().sent, 4);
    tx.send(&mut batches[1]).unwrap();
    nic.advance(Duration::from_millis(1));
    assert!(sent(&nic).into_iter().eq(0..10));
    assert_eq!((tx.counters().late, tx.counters().gaps), (0, 0));
}

#[test]
fn a_claim_of_another_queue_is_refused_and_keeps_its_frames() {
    let pool = Pool::builder().build().unwrap();
    let [(nic, _port, rx, tx), (other, _other_port, other_rx, _)] =
        [(); 2].map(|()| by_hand(&pool, DEADLINE));
    let mut batch = pool.batch(32);
    arrive(&nic, 0..2);
    rx.recv(&mut batch).unwrap();
    tx.send(&mut batch).unwrap();
    arrive(&other, 0..3);
    other_rx.recv(&mut batch).unwrap();
    assert!(tx.send(&mut batch).unwrap_err().to_string().contains("another receive queue"));
    assert_eq!((batch.len(), tx.counters().sent), (3, 2));
}

#[test]
fn frames_behind_a_forgotten_claim_leave_at_the_timeout_or_at_the_end() {
    for timeout in [Duration::from_millis(1), DEADLINE] {
        let pool = Pool::builder().build().unwrap();
        let (nic, _port, rx, tx) = by_hand(&pool, timeout);
        let mut batch = pool.batch(2);
        arrive(&nic, 0..4);
        rx.recv(&mut batch).unwrap();
        batch.clear();
        rx.recv(&mut batch).unwrap();
        tx.send(&mut batch).unwrap();
        if timeout < DEADLINE {
            wait_until("the gap is counted", || {
                tx.reclaim(&mut batch).is_ok() && tx.counters().gaps == 1
            });
        }
        drop(tx);
        nic.advance(Duration::from_millis(1));
        assert_eq!(sent(&nic), [2, 3]);
    }
}
