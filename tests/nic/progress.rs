//! Nobody who holds no claim can hold a worker up, and a panic in a device frees nothing early.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::thread;
use std::time::{Duration, Instant};

use ixy_nf::emu::{Chip, SoftNic};
use ixy_nf::{Pool, Port, PortConfig, open_device};

use crate::rig::{model, wait_for_link};
use crate::support::{DEADLINE, wait_until, while_frozen};
use crate::tampered::Tampered;

on_both_chips!(
    a_thread_that_is_frozen_in_the_pool_stops_no_worker,
    a_busy_control_plane_holds_up_neither_a_sleeper_nor_a_reader,
    a_panic_during_the_stop_frees_no_buffer_that_the_nic_may_use,
    a_batch_that_is_topped_up_remembers_its_claims,
);

/// A port whose driver calls `on_read` in each read of a register.
fn open(chip: Chip, pool: &Pool, on_read: impl Fn() + Send + Sync + 'static) -> (SoftNic, Port) {
    let nic = SoftNic::new("nic", model(chip).build().unwrap());
    let device = Tampered(nic.device(), move |_: u32, value: u64| {
        on_read();
        value
    });
    let port = open_device(Arc::new(device), pool, &PortConfig::default()).unwrap();
    wait_for_link(&nic, &port.control());
    (nic, port)
}

fn arrive(nic: &SoftNic, frames: usize) {
    (0..frames).for_each(|_| nic.model().inject(&[0xff; 64]));
    nic.step();
}

fn a_thread_that_is_frozen_in_the_pool_stops_no_worker(chip: Chip) {
    let pool = Pool::builder().buffers(1024).build().unwrap();
    let (nic, port) = open(chip, &pool, || {});
    let (rx, mut batch, mut other) = (port.rx_queue(0).unwrap(), pool.batch(32), pool.batch(32));
    let use_the_pool = move || {
        other.push_zeroed(1).unwrap();
        other.clear();
        other.release_cache();
    };
    while_frozen(40, use_the_pool, || {
        // Often enough to go through every free buffer.
        for _ in 0..40 {
            arrive(&nic, 4);
            assert_eq!(rx.recv(&mut batch).unwrap(), 4);
            batch.clear();
            batch.release_cache();
        }
    });
}

fn a_busy_control_plane_holds_up_neither_a_sleeper_nor_a_reader(chip: Chip) {
    let [hold, is_held] = [(); 2].map(|()| Arc::new(AtomicBool::new(false)));
    let (pool, flags) = (Pool::builder().build().unwrap(), (hold.clone(), is_held.clone()));
    let (nic, port) = open(chip, &pool, move || {
        let start = Instant::now();
        while flags.0.load(SeqCst) && thread::current().name() == Some("reset") {
            flags.1.store(true, SeqCst);
            thread::sleep(Duration::from_millis(1));
            flags.0.fetch_and(start.elapsed() < DEADLINE / 2, SeqCst);
        }
    });
    let (rx, control) = (port.rx_queue(0).unwrap(), port.control());
    let address = control.mac_address();
    hold.store(true, SeqCst);
    let reset = thread::Builder::new().name("reset".into()).spawn(move || port.control().reset());
    wait_until("the reset is under way", || is_held.load(SeqCst));

    rx.wait(Duration::from_millis(1)).unwrap();
    assert_eq!(rx.recv(&mut pool.batch(1)).unwrap(), 0);
    assert_eq!((control.mac_address(), control.mtu()), (address, 1500));
    control.link().unwrap();
    assert!(control.capabilities().zero_copy);
    assert_eq!(control.capabilities().flow_rules, chip == Chip::I82599);

    assert!(hold.swap(false, SeqCst), "one of those calls has waited for the reset");
    reset.unwrap().join().unwrap().unwrap();
    nic.check().unwrap();
}

fn a_panic_during_the_stop_frees_no_buffer_that_the_nic_may_use(chip: Chip) {
    for panics in [1, 2] {
        let (pool, left) =
            (Pool::builder().buffers(1024).build().unwrap(), Arc::new(AtomicUsize::new(0)));
        let shared = left.clone();
        let (_nic, port) = open(chip, &pool, move || {
            let is_due = shared.fetch_update(SeqCst, SeqCst, |left| left.checked_sub(1)).is_ok();
            assert!(!is_due, "a panic that the test has asked for");
        });
        left.store(panics, SeqCst);
        assert!(catch_unwind(AssertUnwindSafe(|| drop(port))).is_err());
        // A chip that could be stopped after all gives its ring back. Any other keeps it for good.
        assert_eq!(pool.available(), if panics == 1 { 1024 } else { 512 });
    }
}

fn a_batch_that_is_topped_up_remembers_its_claims(chip: Chip) {
    let pool = Pool::builder().build().unwrap();
    let (nic, port) = open(chip, &pool, || {});
    let (rx, mut batch) = (port.rx_queue(0).unwrap(), pool.batch(32));
    let receive = |batch: &mut ixy_nf::Batch, frames| {
        arrive(&nic, frames);
        assert_eq!(rx.recv(batch).unwrap(), frames);
        batch.claims().map(|claim| (claim.start(), claim.end())).collect::<Vec<_>>()
    };
    assert_eq!(receive(&mut batch, 4), [(0, 4)]);
    assert_eq!(receive(&mut batch, 0), [(0, 4)]);
    assert_eq!(receive(&mut batch, 4), [(0, 8)]);
    assert_eq!(receive(&mut pool.batch(32), 4), [(8, 12)]);
    assert_eq!(receive(&mut batch, 4), [(0, 8), (12, 16)]);
    assert_eq!(batch.claim().map(|claim| claim.start()), Some(12));
    batch.clear();
    assert_eq!(receive(&mut batch, 4), [(16, 20)]);
}
