//! `--poll metronome` on each kind of port. The policy itself is tested in virtual time, in its crate.

#[path = "../support/mod.rs"]
mod support;

use std::io::{Read, Write};
use std::net::TcpStream;
use std::time::Duration;

use ixy_nf::emu::SoftNic;
use ixy_nf::metronome::Config;
use ixy_nf::{
    Batch, Context, Handler, HandlerResult, MetricsServer, Poll, RunHandle, Runner, RunnerBuilder,
    Running, handler_fn,
};
use support::netns::Chain;
use support::{example, isolated, isolated_as_root, run, wait_until};

fn builder() -> RunnerBuilder {
    Runner::builder().workers(3).poll(Poll::Metronome(Config::default()))
}

fn forward(builder: RunnerBuilder) -> Running {
    let forwarder = |_| {
        handler_fn(|batch, cx| {
            cx.send(cx.paired_port(), batch);
            Ok(())
        })
    };
    builder.open().unwrap().start(forwarder).unwrap()
}

/// Metronome would sleep hundreds of times in the span that this watches.
fn wait_until_parked(run: &RunHandle) {
    let figures = || {
        let report = run.report();
        let sleeps: u64 = report.workers.iter().map(|worker| worker.sleeps).sum();
        let parks = report.metronome.unwrap().parks;
        (sleeps - parks.min(sleeps), parks)
    };
    wait_until("the workers park", || {
        let (timed_sleeps, _) = figures();
        std::thread::sleep(Duration::from_millis(50));
        let (timed_sleeps_now, parks) = figures();
        timed_sleeps_now == timed_sleeps && parks >= 3
    });
}

#[test]
fn the_forwarder_passes_every_frame_and_reports_its_figures() {
    for chip in ["82599", "x710"] {
        let ports = [format!("emu:{chip},gen=64,flows=16,count=20000"), format!("emu:{chip}")];
        let options = "--poll metronome --vacation 200 --workers 3 --queues 2 --json";
        let report = run(example("forwarder").args(ports).args(options.split(' '))).json();
        assert_eq!(report["ports"][1]["tx_packets"], 20_000);
        let metronome = &report["metronome"];
        assert!(matches!(metronome["sleeper"].as_str(), Some("nanosleep" | "hr_sleep")));
        assert_eq!(metronome["target_vacation_seconds"], 200e-6);
        assert_eq!(metronome["long_timeout_seconds"], 3e-3);
        let last = &metronome["queues"][3];
        assert_eq!((&last["port"], &last["queue"]), (&1.into(), &1.into()));
        assert!(last["won_races"].as_u64() > Some(0));
    }
}

#[test]
fn timeouts_follow_the_workers_that_do_not_rest() {
    let mut config = Config::published();
    config.park_after = None;
    let vacation = config.vacation.as_secs_f64();
    let builder = builder().poll(Poll::Metronome(config)).workers(1).max_workers(4);
    let running = forward(builder.port("emu:82599"));
    let run = running.handle();
    // An idle queue's timeout is the vacation times the number of workers.
    let workers = || run.report().metronome.unwrap().queues[0].short_timeout_seconds / vacation;
    assert!(workers() < 1.01, "{}", workers());
    run.set_active_workers(4).unwrap();
    wait_until("the timeout has grown", || workers() > 2.0);
    run.set_active_workers(1).unwrap();
    wait_until("it has shrunk", || workers() < 1.01);
}

#[test]
fn a_bad_vacation_is_one_clear_error() {
    for (options, complaint) in [
        ("--poll metronome --vacation 0", "1..=1000000"),
        ("--poll metronome --vacation soon", "--vacation"),
    ] {
        let finished = run(example("forwarder").args(options.split(' ')));
        assert!(finished.error().contains(complaint), "{}", finished.stderr);
    }
}

#[test]
fn a_vacation_selects_metronome_or_is_said_to_have_no_effect() {
    let forward = |options: &[&str]| {
        run(example("forwarder").args(["emu:82599,gen=64,count=1", "--json"]).args(options))
    };
    assert!(forward(&["--vacation=50"]).json()["metronome"].is_object());
    let busy = forward(&["--vacation=50", "--poll=busy"]);
    assert!(busy.json()["metronome"].is_null());
    assert!(busy.stderr.contains("--vacation has no effect"), "{}", busy.stderr);
}

#[test]
fn bursts_after_silences_are_not_lost() {
    for name in ["emu:82599", "emu:x710"] {
        let nic = SoftNic::from_name(name).unwrap();
        let running = forward(builder().soft_nic(nic.clone()));
        let run = running.handle();
        for burst in 1..=3 {
            wait_until_parked(&run);
            (0..2000).for_each(|_| nic.model().inject(&[0xff; 64]));
            wait_until("the burst has passed", || run.report().tx_packets == 2000 * burst);
        }
        run.stop();
        assert_eq!(running.join().unwrap().total_dropped(), 0);
    }
}

#[test]
fn ticks_come_on_an_idle_link() {
    struct CountsDown(u32);
    impl Handler for CountsDown {
        fn handle(&mut self, _: &mut Batch, _: &mut Context) -> HandlerResult {
            Ok(())
        }
        fn tick_interval(&self) -> Option<Duration> {
            Some(Duration::from_millis(1))
        }
        fn tick(&mut self, cx: &mut Context) -> HandlerResult {
            self.0 = self.0.saturating_sub(1);
            if self.0 == 0 {
                cx.stop();
            }
            Ok(())
        }
    }

    let mut sleeps_long = Config::default();
    (sleeps_long.vacation, sleeps_long.park_after) = (Duration::from_secs(1), None);
    for config in [Config::default(), sleeps_long] {
        let runner = Runner::builder().port("emu:82599").poll(Poll::Metronome(config));
        let running = runner.open().unwrap().start(|_| CountsDown(200)).unwrap();
        assert!(running.handle().wait(support::DEADLINE), "too few ticks");
    }
}

#[test]
fn the_metrics_have_its_figures() {
    let running = forward(builder().port("emu:82599"));
    let server = MetricsServer::start("127.0.0.1:0", running.handle()).unwrap();
    wait_until_parked(&running.handle());
    let mut client = TcpStream::connect(server.address()).unwrap();
    client.write_all(b"GET /metrics HTTP/1.1\r\n\r\n").unwrap();
    let mut page = String::new();
    client.read_to_string(&mut page).unwrap();
    for name in ["info{sleeper=", "load{", "vacation_seconds_total{", "lost_races_total{"] {
        assert!(page.contains(&format!("\nixy_metronome_{name}")), "no {name} in {page}");
    }
}

fn carries_traffic_and_parks(chain: &Chain, kind: &str) {
    let ports = ["left", "right"].map(|interface| format!("{kind}:{interface}"));
    let running = chain.middle.enter(|| forward(builder().ports(ports)));
    for _ in 0..2 {
        wait_until_parked(&running.handle());
        chain.check_traffic().unwrap();
    }
    running.handle().stop();
    assert!(running.join().unwrap().is_balanced());
}

#[test]
fn af_packet_ports_carry_traffic_and_park() {
    isolated(|| carries_traffic_and_parks(&Chain::new(), "af_packet"));
}

#[test]
fn af_xdp_ports_carry_traffic_and_park() {
    isolated_as_root(|| {
        let chain = Chain::new();
        chain.disable_offloads();
        carries_traffic_and_parks(&chain, "af_xdp");
    });
}
