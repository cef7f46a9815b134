//! Sources and sinks that panic, block or call a NIC hold up nothing but themselves.

use std::fs::File;
use std::io::{self, Read};
use std::os::fd::AsRawFd;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Barrier, OnceLock};
use std::thread;
use std::time::Duration;

use ixy_nf::emu::wire::{Next, Sink, Source};
use ixy_nf::emu::{Chip, DropCause, Nic, NicBuilder, SoftNic};
use ixy_nf::{Pool, PortConfig};

use crate::frames::numbered;
use crate::rig::{Card, model, plain_model};
use crate::support::wait_until;

struct Panics;

impl Sink for Panics {
    fn send(&mut self, _: &[u8], _: Duration) -> io::Result<()> {
        panic!("an assertion")
    }
}

impl Source for Panics {
    fn next_frame(&mut self) -> io::Result<Next<'_>> {
        panic!("an assertion")
    }

    fn is_endless(&self) -> bool {
        true
    }
}

fn panicking_wires(model: fn(Chip) -> NicBuilder) -> [(NicBuilder, &'static str); 2] {
    [
        (model(Chip::I82599).sink(Box::new(Panics)), "the sink panicked: an assertion"),
        (model(Chip::I82599).source(Box::new(Panics)), "the source panicked: an assertion"),
    ]
}

#[test]
fn a_panic_reaches_whoever_stepped_and_ends_only_its_wire() {
    for (builder, message) in panicking_wires(model) {
        let card = Card::new(builder);
        card.nic.model().pause_source(true);
        let mut rig = card.open(&PortConfig::default());
        rig.enqueue(0, &numbered(3, 64));
        rig.model().pause_source(false);
        assert!(catch_unwind(AssertUnwindSafe(|| rig.card.nic.step())).is_err());

        assert!(rig.card.nic.check().unwrap_err().to_string().contains(message));
        let stats = rig.model().stats();
        assert_eq!(stats.tx_packets + stats.dropped(DropCause::SinkFailed), 3);
        assert_eq!(rig.receive(&numbered(5, 64)).len(), 5);
    }
}

#[test]
fn a_panic_while_the_port_closes_does_not_unwind_through_the_driver() {
    let mut rig = Card::new(model(Chip::I82599).sink(Box::new(Panics))).open(&Default::default());
    rig.enqueue(0, &numbered(1, 64));
    assert_eq!(rig.close().nic.model().stats().dropped(DropCause::SinkFailed), 1);
}

/// Fails unless a new NIC is stepped in the background.
fn assert_the_stepper_runs() {
    let pool = Pool::builder().build().unwrap();
    let port = ixy_nf::open("emu:82599,gen=64", &pool, &PortConfig::default()).unwrap();
    let (rx, mut batch) = (port.rx_queue(0).unwrap(), pool.batch(1));
    wait_until("another NIC receives", || rx.recv(&mut batch).unwrap() > 0);
}

#[test]
fn a_panic_does_not_end_the_thread_that_steps_all() {
    // The port has no thread, which a difficult card needs for its link.
    for (builder, _) in panicking_wires(plain_model) {
        let nic = SoftNic::new("card", builder.build().unwrap());
        let pool = Pool::builder().build().unwrap();
        let mut port = nic.open(&pool, &PortConfig::default()).unwrap();
        let mut batch = pool.batch(1);
        batch.push_zeroed(64).unwrap();
        port.tx_queue(0).unwrap().send(&mut batch).unwrap();
        nic.run_in_background().unwrap();
        wait_until("the wire has panicked", || nic.model().take_wire_error().is_some());
        assert_the_stepper_runs();
    }
}

/// Waits until both ends of the cable are sending, and then calls both NICs.
struct Cable(Arc<OnceLock<[Nic; 2]>>, usize, Arc<Barrier>);

impl Sink for Cable {
    fn send(&mut self, frame: &[u8], _: Duration) -> io::Result<()> {
        self.2.wait();
        let nics = self.0.get().unwrap();
        nics[1 - self.1].inject(frame);
        nics.iter().for_each(Nic::flush);
        Ok(())
    }
}

#[test]
fn two_nics_that_are_cabled_together_send_at_the_same_time() {
    let (nics, barrier) = (Arc::new(OnceLock::new()), Arc::new(Barrier::new(2)));
    let cable = |end| Box::new(Cable(nics.clone(), end, barrier.clone()));
    let cards = [0, 1].map(|end| Card::new(model(Chip::I82599).sink(cable(end))));
    nics.get_or_init(|| cards.each_ref().map(|card| card.nic.model().clone()));
    let ends = cards.map(|card| {
        thread::spawn(move || {
            let mut rig = card.open(&PortConfig::default());
            rig.transmit(0, &numbered(10, 64));
            let mut received = 0;
            wait_until("all frames have crossed", || {
                received += rig.receive(&[]).len();
                received == 10
            });
        })
    });
    wait_until("both ends are done", || ends.iter().all(|end| end.is_finished()));
    ends.into_iter().for_each(|end| end.join().unwrap());
}

#[test]
fn a_pipe_that_nobody_reads_holds_up_only_its_own_frames() {
    const LEN: usize = 1500;
    let (reader, writer) = nix::unistd::pipe().unwrap();
    let name = format!("emu:82599,tx_pcap=/proc/self/fd/{}", writer.as_raw_fd());
    let (nic, pool) = (SoftNic::from_name(name).unwrap(), Pool::builder().build().unwrap());
    drop(writer);
    let mut port = nic.open(&pool, &PortConfig::default()).unwrap();
    // Declared last, so that a failure closes the pipe before it waits for the NIC.
    let mut reader = File::from(reader);
    nic.run_in_background().unwrap();
    let (mut tx, mut batch, mut sent) = (port.tx_queue(0).unwrap(), pool.batch(32), 0);
    wait_until("the pipe has stopped the ring", || {
        while batch.push_zeroed(LEN).is_ok() {}
        sent += tx.send(&mut batch).unwrap();
        nic.model().is_held_up_by_sink() && !batch.is_empty()
    });

    assert_the_stepper_runs();
    assert!(port.control().counters().tx_packets < sent as u64);
    assert!(port.control().link().unwrap().up);

    let bytes = thread::spawn(move || reader.read_to_end(&mut Vec::new()).unwrap());
    drop((tx, port));
    nic.check().unwrap();
    drop(nic);
    assert_eq!(bytes.join().unwrap(), 24 + sent * (16 + LEN), "frames were lost");
}
