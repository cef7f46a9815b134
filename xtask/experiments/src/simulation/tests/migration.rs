//! Steering, through the real driver on the software 82599.

use std::time::Duration;

use crate::simulation::migration::{Mode, Outcome, Setup};
use ixy_nf::emu::steering::Config;

const PACKETS: u64 = 60_000;

fn run(mode: Mode, flows: u16) -> Outcome {
    Setup::new(mode, flows, PACKETS).run().unwrap()
}

#[test]
fn following_a_flow_reorders_it_unless_its_packets_are_held() {
    for flows in [40, 200, 2000] {
        for mode in [Mode::FlowDirector, Mode::timer(0)] {
            assert!(run(mode.clone(), flows).reordered > 0, "{flows} flows, {mode:?}");
        }
        let held = run(Mode::timer(100), flows);
        assert_eq!(held.reordered, 0, "{flows} flows");
        assert!(held.moves > 50 && held.local > PACKETS * 95 / 100, "{held:?}");
    }
}

#[test]
fn rss_keeps_order_and_finds_the_application_by_chance() {
    let outcome = run(Mode::Rss, 2000);
    assert_eq!(outcome.reordered, 0);
    assert!((PACKETS / 5..PACKETS * 3 / 10).contains(&outcome.local), "{outcome:?}");
}

#[test]
fn a_stall_beyond_the_timer_reorders_unless_release_is_on_drain() {
    let stall = Duration::from_micros(250);
    for flows in [40, 2000] {
        let reordered =
            |mode| Setup { stall, ..Setup::new(mode, flows, 200_000) }.run().unwrap().reordered;
        assert!(reordered(Mode::timer(100)) > 0, "{flows} flows");
        assert_eq!(reordered(Mode::on_drain()), 0, "{flows} flows");
    }
}

#[test]
fn release_on_drain_at_least_halves_the_hold_time() {
    for flows in [40, 2000] {
        let [timer, drain] = [Mode::timer(100), Mode::on_drain()].map(|mode| run(mode, flows));
        assert!(drain.engine.released > 0 && drain.reordered == 0, "{drain:?}");
        assert!(2 * drain.mean_hold_time() <= timer.mean_hold_time(), "{drain:?} {timer:?}");
    }
}

#[test]
fn handshakes_through_the_nic_fill_the_table_as_published() {
    for (max_chain, published) in [(1, 12.7), (6, 71.7)] {
        let mut config = Config::default();
        (config.buckets, config.max_chain) = (256, max_chain);
        let placed = Setup::new(Mode::Atfn(config), 2000, 0).run().unwrap().engine.flows;
        assert!(
            (placed as f64 / 20.0 - published).abs() < 2.0,
            "{placed} in chains of {max_chain}"
        );
    }
}

#[test]
fn the_seed_decides_a_run() {
    let run = |seed| Setup { seed, ..Setup::new(Mode::on_drain(), 40, 5000) }.run().unwrap();
    assert_eq!(run(1), run(1));
    assert_ne!(run(1), run(2));
}
