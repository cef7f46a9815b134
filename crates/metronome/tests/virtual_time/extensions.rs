//! The steps beyond the paper, each shown on and off.

use std::time::Duration;

use ixy_metronome::{Config, QueueStats};

use crate::simulation::{Machine, Simulation, State};
use crate::{micros, millis};

fn config(vacation: Duration, change: impl FnOnce(&mut Config)) -> Config {
    let mut config = Config::default();
    config.vacation = vacation;
    change(&mut config);
    config
}

/// The longest of the queues' mean vacations over the target, with the load spread over the queues.
fn vacation_ratio(config: &Config, machine: &Machine, load: f64) -> f64 {
    let end = config.vacation * 3000;
    let mut simulation = Simulation::new(config, machine);
    for queue in 0..machine.queues {
        simulation.offer(queue, load / machine.queues as f64, Duration::ZERO..end);
    }
    let queues = simulation.run_until(end).queues;
    let longest = queues.iter().map(QueueStats::mean_vacation).max().unwrap();
    longest.div_duration_f64(config.vacation)
}

#[test]
fn feedback_meets_the_target_at_every_load() {
    for (target, service) in [(micros(10), 100), (micros(200), 1000)] {
        for (threads, shared) in [(1, false), (3, false), (3, true), (6, false)] {
            let service = Duration::from_nanos(service);
            let machine = Machine { threads, shared, service, ..Machine::default() };
            for load in [0.1, 0.5, 0.9] {
                let ratio = vacation_ratio(&config(target, |_| {}), &machine, load);
                assert!(
                    (ratio - 1.0).abs() < 0.1,
                    "{ratio}: {target:?}, {threads} threads, {load}"
                );
            }
        }
    }
}

/// A wake-up visits every queue, so the neediest one sets the pace for all.
#[test]
fn feedback_meets_the_target_on_the_neediest_of_several_queues() {
    let machine = Machine { queues: 4, ..Machine::default() };
    let ratio = vacation_ratio(&config(micros(50), |_| {}), &machine, 0.2);
    assert!((ratio - 1.0).abs() < 0.1, "{ratio}");
}

#[test]
fn without_feedback_the_vacation_overshoots() {
    let config = config(micros(10), |config| config.feedback = false);
    let ratio = vacation_ratio(&config, &Machine::default(), 0.9);
    assert!(ratio > 1.4, "{ratio}");
}

#[test]
fn the_guard_shortens_a_vacation_that_would_overflow_and_lets_go_afterwards() {
    let run = |guard| {
        let machine = Machine { threads: 1, capacity: 512, ..Machine::default() };
        let config = config(micros(500), |config| config.overflow_guard = guard);
        let mut simulation = Simulation::new(&config, &machine);
        // The queue fills in 200 µs, and later in 10 ms.
        simulation.offer(0, 0.5, millis(0)..millis(30));
        simulation.offer(0, 0.01, millis(30)..millis(150));
        let timeout = simulation.run_until(millis(150)).queues[0].short_timeout;
        assert!(timeout.abs_diff(micros(500)) < micros(25), "{timeout:?}");
        simulation.queues[0].lost
    };
    assert_eq!(run(true), 0);
    assert!(run(false) > 10_000);
}

#[test]
fn backups_join_a_backlog_that_one_thread_cannot_clear() {
    let run = |join_in, shared| {
        let machine = Machine { shared, ..Machine::default() };
        let config = config(micros(20), |config| config.join_in = join_in);
        let mut simulation = Simulation::new(&config, &machine);
        simulation.offer(0, 0.5, millis(0)..millis(10));
        simulation.offer(0, 1.7, millis(10)..millis(60));
        let joins = simulation.run_until(millis(65)).queues[0].joins;
        (simulation.queues[0].lost, joins)
    };
    let (lost, joins) = run(true, true);
    assert!(lost == 0 && joins > 0, "{lost} lost, {joins} joins");
    for (lost, joins) in [run(false, true), run(true, false)] {
        assert!(lost > 100_000 && joins == 0, "{lost} lost, {joins} joins");
    }
}

#[test]
fn backups_seldom_join_a_backlog_that_is_shrinking() {
    let machine = Machine { shared: true, ..Machine::default() };
    let mut simulation = Simulation::new(&Config::default(), &machine);
    simulation.offer(0, 0.5, millis(0)..millis(100));
    let queue = &simulation.run_until(millis(100)).queues[0];
    assert!(queue.lost_races > 50 && queue.joins < queue.lost_races / 10, "{queue:?}");
}

#[test]
fn an_idle_source_costs_no_wake_ups() {
    let sleeps_in_a_second = |park_after| {
        let config = config(micros(100), |config| config.park_after = park_after);
        let mut simulation = Simulation::new(&config, &Machine::default());
        let before = simulation.run_until(millis(10)).sleeps;
        simulation.run_until(millis(1010)).sleeps - before
    };
    assert_eq!(sleeps_in_a_second(Some(millis(2))), 0);
    assert!((9_500..10_500).contains(&sleeps_in_a_second(None)));
}

#[test]
fn a_burst_after_a_long_silence_is_not_lost() {
    let run = |change: fn(&mut Config)| {
        let machine = Machine { capacity: 512, ..Machine::default() };
        let mut simulation = Simulation::new(&config(micros(500), change), &machine);
        // The burst fills the queue in a quarter of the target.
        simulation.offer(0, 0.01, millis(0)..millis(10));
        simulation.offer(0, 0.8, millis(5000)..millis(5020));
        let queue = simulation.run_until(millis(5030)).queues.remove(0);
        assert!(queue.mean_vacation() < micros(550), "silence was counted: {queue:?}");
        assert!(simulation.queues[0].served > 50_000);
        simulation.queues[0].lost
    };
    assert_eq!(run(|_| {}), 0);
    assert!(run(|config| config.park_after = None) > 0);
}

#[test]
fn parked_backups_stand_by_again_when_traffic_returns() {
    let mut simulation = Simulation::new(&Config::default(), &Machine::default());
    let parked = |simulation: &Simulation| {
        simulation.threads.iter().filter(|thread| thread.state == State::Parked).count()
    };
    simulation.offer(0, 0.3, millis(100)..millis(110));
    simulation.run_until(millis(99));
    assert_eq!(parked(&simulation), 3);
    simulation.run_until(millis(100) + micros(20));
    assert_eq!(parked(&simulation), 0);
}
