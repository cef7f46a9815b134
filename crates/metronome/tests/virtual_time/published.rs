//! What the paper describes.

use std::time::Duration;

use ixy_metronome::Config;

use crate::simulation::{Machine, Simulation, State};
use crate::{micros, millis};

#[test]
fn the_load_estimate_and_the_timeout_follow_the_load() {
    for (load, reference) in [(0.0, 30.0), (0.25, 22.86), (0.5, 17.14), (0.9, 11.07)] {
        let machine = Machine { service: Duration::from_nanos(40), ..Machine::default() };
        let mut simulation = Simulation::new(&Config::published(), &machine);
        if load > 0.0 {
            simulation.offer(0, load, millis(0)..millis(20));
        }
        let (mut loads, mut timeouts) = (0.0, 0.0);
        for sample in 1..=100 {
            let queue = &simulation.run_until(micros(200 * sample)).queues[0];
            loads += queue.load / 100.0;
            timeouts += queue.short_timeout.as_secs_f64() * 1e6 / 100.0;
        }
        // A poll costs time too, so the true load is a little above the offered one.
        assert!((loads - load).abs() < 0.1, "estimated {loads} at {load}");
        assert!((timeouts / reference - 1.0).abs() < 0.1, "{timeouts} µs at {load}");
    }
}

#[test]
fn under_overload_one_thread_serves_and_the_others_take_long_sleeps() {
    let mut simulation = Simulation::new(&Config::published(), &Machine::default());
    simulation.offer(0, 1.2, millis(0)..millis(50));
    let queue = &simulation.run_until(millis(50)).queues[0];
    assert!(queue.load > 0.99, "{queue:?}");
    assert!(queue.short_timeout.abs_diff(micros(10)) < Duration::from_nanos(100), "{queue:?}");
    assert!((190..=200).contains(&queue.lost_races), "{queue:?}");
    let backups =
        simulation.threads.iter().filter(|thread| thread.state == State::Sleeping(micros(500)));
    assert_eq!(backups.count(), 2);
}

#[test]
fn the_long_timeout_is_five_of_the_longest_short_ones_and_at_least_500_micros() {
    for (vacation, set, expected) in [(10, None, 500), (200, None, 3000), (10, Some(40), 40)] {
        let mut config = Config::default();
        config.vacation = micros(vacation);
        config.long_timeout = set.map(micros);
        let simulation = Simulation::new(&config, &Machine::default());
        assert_eq!(simulation.scheduler.long_timeout(), micros(expected));
    }
}

#[test]
fn the_default_long_timeout_does_not_grow_with_many_threads() {
    let clock = ixy_metronome::SystemClock::new();
    let scheduler = ixy_metronome::Scheduler::new(&Config::default(), 64, &[512], clock).unwrap();
    assert_eq!(scheduler.long_timeout(), micros(1500));
}

#[test]
fn a_primary_stopped_in_its_sleep_delays_items_by_at_most_the_long_timeout() {
    let machine = Machine { wake_latency: Duration::ZERO, ..Machine::default() };
    let mut extended = Config::default();
    extended.vacation = micros(10);
    for config in [Config::published(), extended] {
        let mut worst = Duration::ZERO;
        for start in 1..=20 {
            let mut simulation = Simulation::new(&config, &machine);
            simulation.offer(0, 0.8, millis(0)..millis(12));
            simulation.run_until(micros(310 * start));
            let primary = loop {
                assert!(simulation.now() < millis(10), "there never was a lone primary");
                simulation.run_until(simulation.now() + micros(1));
                let others: Vec<_> = (0..machine.threads)
                    .filter(|&index| {
                        simulation.threads[index].state != State::Sleeping(micros(500))
                    })
                    .collect();
                if let [primary] = others[..]
                    && simulation.threads[primary].state != State::Running
                {
                    break primary;
                }
            };
            simulation.threads[primary].state = State::Stopped;
            simulation.run_until(millis(13));
            assert_eq!(simulation.queues[0].lost, 0);
            worst = worst.max(simulation.queues[0].longest_wait);
        }
        assert!((micros(250)..=micros(500)).contains(&worst), "{worst:?}");
    }
}

#[test]
fn one_thread_starves_no_queue_while_another_never_empties() {
    let machine = Machine { threads: 1, queues: 4, capacity: 512, ..Machine::default() };
    let mut simulation = Simulation::new(&Config::published(), &machine);
    for (queue, load) in [0.01, 2.0, 0.01, 0.01].into_iter().enumerate() {
        simulation.offer(queue, load, millis(0)..millis(20));
    }
    simulation.run_until(millis(21));
    assert!(simulation.queues[1].lost > 0);
    for queue in [0, 2, 3].map(|index| &simulation.queues[index]) {
        assert!(queue.served > 800 && queue.lost == 0);
        assert!(queue.longest_wait < micros(50), "{:?}", queue.longest_wait);
    }
}
