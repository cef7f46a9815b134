//! The runner on real threads.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use ixy_nf::emu::{Fault, SoftNic};
use ixy_nf::{Batch, Context, ErrorKind, Handler, HandlerResult, Poll, Runner, handler_fn};
use nix::sched::{CpuSet, sched_getaffinity, sched_getcpu};
use nix::unistd::Pid;

use crate::support::{DEADLINE, wait_until};
use crate::{CHIPS, numbered, wire};

#[test]
fn a_handler_that_panics_ends_the_run_with_books_and_buffers_in_order() {
    for (chip, ordered) in CHIPS.into_iter().zip([true, false]) {
        let settings = Runner::builder().port(format!("{chip},gen=60")).workers(3);
        let runner = settings.ordered(ordered).order_timeout(DEADLINE * 2).open().unwrap();
        let pool = runner.pool().clone();
        let frames = Arc::new(AtomicUsize::new(0));
        let running = runner.start(|_| {
            let frames = frames.clone();
            handler_fn(move |batch, cx| {
                cx.dispatch(batch, |_, _| {
                    assert!(frames.fetch_add(1, Ordering::Relaxed) != 5000, "a bug");
                    ixy_nf::Verdict::Send(0)
                });
                Ok(())
            })
        });
        let running = running.unwrap();
        assert!(running.handle().wait(DEADLINE));
        let failure = running.join().unwrap_err();
        assert!(failure.to_string().ends_with("the handler panicked: a bug"), "{failure}");
        assert!(failure.report.is_balanced() && failure.report.dropped["unhandled"] > 0);
        assert_eq!(pool.available(), pool.capacity());
    }
}

#[test]
fn a_handler_can_fail_or_stop_the_run() {
    let start = |fail: bool| {
        let runner = Runner::builder().port("emu:82599,gen=60").open().unwrap();
        let running = runner.start(|_| {
            handler_fn(move |batch, cx| {
                cx.consume(batch);
                if fail {
                    Err("out of luck")?
                } else {
                    cx.stop()
                }
                Ok(())
            })
        });
        running.unwrap().join()
    };
    let report = start(false).unwrap();
    assert!(report.consumed > 0 && report.consumed == report.rx_packets, "{report}");
    let failure = start(true).unwrap_err();
    assert_eq!(failure.to_string(), "worker 0: out of luck");
    assert!(failure.report.is_balanced(), "{}", failure.report);
}

/// Counts the calls that it gets.
struct Calls;

impl Handler for Calls {
    fn handle(&mut self, _: &mut Batch, _: &mut Context) -> HandlerResult {
        Err("a silent port has received something".into())
    }

    fn tick_interval(&self) -> Option<Duration> {
        Some(Duration::from_millis(2))
    }

    fn tick(&mut self, cx: &mut Context) -> HandlerResult {
        cx.count("ticks", 1);
        Ok(())
    }

    fn before_sleep(&mut self, cx: &mut Context) -> HandlerResult {
        cx.count("sleeps", 1);
        Ok(())
    }

    fn finish(&mut self, cx: &mut Context) -> HandlerResult {
        cx.count("finishes", 1);
        cx.create(0, &numbered(0));
        Ok(())
    }
}

#[test]
fn ticks_come_on_an_idle_link() {
    for poll in [Poll::Busy, Poll::Interrupt] {
        let runner = Runner::builder().port("emu:82599").workers(2).poll(poll.clone()).open();
        let running = runner.unwrap().start(|_| Calls).unwrap();
        let handle = running.handle();
        // A worker that slept through its ticks would need far longer than the deadline for these.
        wait_until("there are ticks", || handle.report().counters.get("ticks") > Some(&400));
        handle.stop();
        let report = running.join().unwrap();
        assert!(report.counters["ticks"] as f64 <= 2.0 * report.seconds / 0.002, "{report}");
        assert_eq!(report.counters.contains_key("sleeps"), poll == Poll::Interrupt);
        assert_eq!((report.counters["finishes"], report.tx_packets), (2, 2));
    }
}

#[test]
fn sleeping_workers_wake_for_each_frame_and_hold_no_buffer() {
    for chip in CHIPS {
        let nic = SoftNic::from_name(chip).unwrap();
        let settings = Runner::builder().soft_nic(nic.clone()).workers(2).poll(Poll::Interrupt);
        let runner = settings.open().unwrap();
        let (pool, free) = (runner.pool().clone(), runner.pool().available());
        let _running = runner.start(wire).unwrap();
        // Waking by the timeout alone would take longer than the deadline.
        let start = std::time::Instant::now();
        for number in 1..=250 {
            nic.model().inject(&numbered(number));
            wait_until("the frame is back", || nic.model().stats().tx_packets == number);
            assert!(start.elapsed() < DEADLINE);
        }
        wait_until("the buffers are back", || pool.available() == free);
    }
}

#[test]
fn a_control_thread_can_reset_a_port_under_load() {
    for chip in CHIPS {
        let runner = Runner::builder().port(format!("{chip},gen=60")).workers(2).open().unwrap();
        let running = runner.start(wire).unwrap();
        let handle = running.handle();
        for _ in 0..3 {
            handle.ports()[0].reset().unwrap();
            let before = handle.report().tx_packets;
            wait_until("traffic flows", || handle.report().tx_packets > before + 2000);
        }
        handle.stop();
        let report = running.join().unwrap();
        assert!(report.is_balanced(), "{report}");
    }
}

#[test]
fn a_card_that_vanishes_ends_the_run() {
    let nic = SoftNic::from_name("emu:82599,gen=60").unwrap();
    let running = Runner::builder().soft_nic(nic.clone()).open().unwrap().start(wire).unwrap();
    nic.model().inject_fault(Fault::Vanish);
    assert!(running.handle().wait(DEADLINE));
    assert_eq!(running.join().unwrap_err().error.kind(), ErrorKind::DeviceGone);
}

#[test]
fn workers_stay_on_their_core() {
    let allowed = sched_getaffinity(Pid::from_raw(0)).unwrap();
    let core = (0..CpuSet::count()).rfind(|&core| allowed.is_set(core).unwrap()).unwrap();
    let settings = Runner::builder().port("emu:82599,gen=60,count=5000").workers(2).cores([core]);
    let running = settings.open().unwrap().start(|_| {
        handler_fn(move |batch, cx| {
            let mut only = CpuSet::new();
            only.set(core)?;
            assert_eq!((sched_getaffinity(Pid::from_raw(0))?, sched_getcpu()?), (only, core));
            cx.consume(batch);
            Ok(())
        })
    });
    assert_eq!(running.unwrap().join().unwrap().consumed, 5000);
}

#[test]
fn a_port_that_the_program_opens_stands_among_named_ones() {
    let nic = SoftNic::from_name("emu:x710").unwrap();
    nic.run_in_background().unwrap();
    let own = nic.clone();
    let settings = Runner::builder().port("emu:82599,gen=60,count=100").workers(2);
    let settings = settings.port_with(move |pool, config| own.open(pool, config)).port("emu:82599");
    let running = settings.clone().open().unwrap().start(wire).unwrap();
    wait_until("the frames have left by port 1", || nic.model().stats().tx_packets == 100);
    assert!(settings.open().unwrap_err().to_string().contains("already opened"));
    running.handle().stop();
    let sent: Vec<_> = running.join().unwrap().ports.iter().map(|port| port.tx_packets).collect();
    assert_eq!(sent, [0, 100, 0]);
}

#[test]
fn a_port_that_the_program_opens_replaces_the_demonstration() {
    use ixy_nf::cli::{Args, clap::Parser};
    let names = |arguments: &[&str]| {
        let settings = Args::parse_from(arguments).builder();
        let runner = settings.port_with(|pool, config| ixy_nf::open("emu:x710", pool, config));
        runner.open().unwrap().ports().iter().map(|port| port.name().to_owned()).collect::<Vec<_>>()
    };
    assert_eq!(names(&["program"]), ["emu:x710"]);
    assert_eq!(names(&["program", "emu:82599"]), ["emu:82599", "emu:x710"]);
}
