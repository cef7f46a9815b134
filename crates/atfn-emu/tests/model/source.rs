//! Sources that wait or keep a rate, sinks that fail, and the hooks for benchmarks.

use std::io;
use std::time::Duration;

use atfn_emu::wire::{Generator, Next, Sink, Source};
use atfn_emu::{DropCause, NicBuilder, SourceStatus};

use crate::driver::*;
use crate::frames::sized;

fn generating(count: u64) -> NicBuilder {
    builder().source(Box::new(Generator::new(60).unwrap().with_count(count)))
}

fn numbers(driver: &mut Driver) -> Vec<u64> {
    std::iter::from_fn(|| Generator::sequence_of(&driver.take(0)?.bytes)).collect()
}

#[test]
fn without_a_rate_a_source_waits_and_loses_nothing() {
    let mut driver = Driver::started(generating(100));
    let mut seen = Vec::new();
    assert_eq!(driver.nic.source_status(), SourceStatus::Playing { progress: Some(0.0) });
    while driver.nic.source_status() != SourceStatus::Drained {
        assert!(driver.step());
        assert!(!driver.step());
        seen.extend(numbers(&mut driver));
    }
    assert_eq!(seen, (0..100).collect::<Vec<_>>());
    assert_eq!(driver.nic.stats().drops().count(), 0);
}

#[test]
fn with_a_rate_it_drops_as_a_wire_does() {
    let mut driver = Driver::started(generating(1_000_000).rate(1000));
    driver.step();
    assert_eq!(driver.nic.next_deadline(), Some(MILLISECOND));
    driver.wait(10 * MILLISECOND);
    assert_eq!(numbers(&mut driver).len(), 10);
    driver.wait(1000 * MILLISECOND);
    assert_eq!(numbers(&mut driver), (10..25).collect::<Vec<_>>());
    assert_eq!(driver.nic.stats().dropped(DropCause::NoDescriptor), 985);
}

#[test]
fn neither_a_drivers_delay_nor_a_pause_is_made_up_for() {
    let mut driver = Driver::started(generating(1_000_000).rate(1000));
    driver.step();
    driver.nic.skip(1000 * MILLISECOND);
    driver.wait(MILLISECOND);
    driver.nic.pause_source(true);
    driver.wait(1000 * MILLISECOND);
    driver.nic.pause_source(false);
    driver.step();
    driver.wait(MILLISECOND);
    assert_eq!(numbers(&mut driver), [0, 1]);
}

#[test]
fn receive_now_delivers_exactly_what_is_asked() {
    let mut driver = Driver::started(generating(1000).rate(1));
    assert_eq!(driver.nic.receive_now(3), 3);
    assert_eq!(driver.nic.receive_now(100), 12);
    assert_eq!(numbers(&mut driver), (0..15).collect::<Vec<_>>());
    assert_eq!(driver.nic.receive_now(1), 1);
    assert_eq!(numbers(&mut driver), [15]);
}

struct Broken;

impl Source for Broken {
    fn next_frame(&mut self) -> io::Result<Next<'_>> {
        Err(io::Error::other("source"))
    }

    fn is_endless(&self) -> bool {
        true
    }
}

impl Sink for Broken {
    fn send(&mut self, _: &[u8], _: Duration) -> io::Result<()> {
        Err(io::Error::other("sink"))
    }
}

#[test]
fn a_wires_error_is_kept_and_its_losses_are_counted() {
    let mut driver = Driver::started(builder().source(Box::new(Broken)).sink(Box::new(Broken)));
    (0..3).for_each(|_| drop(driver.send(&sized(60), 0)));
    let errors = std::iter::from_fn(|| driver.nic.take_wire_error()).map(|error| error.to_string());
    assert_eq!(errors.collect::<Vec<_>>(), ["sink", "source"]);
    let stats = driver.nic.stats();
    assert_eq!((stats.tx_packets, stats.dropped(DropCause::SinkFailed)), (0, 3));
    assert_eq!(driver.nic.source_status(), SourceStatus::Drained);
}

#[test]
fn impossible_settings_are_refused() {
    assert!(builder().rate(0).build().is_err());
    assert!(builder().function(8).build().is_err());
    assert!("e1000".parse::<atfn_emu::Chip>().unwrap_err().to_string().contains("82599 or x710"));
}
