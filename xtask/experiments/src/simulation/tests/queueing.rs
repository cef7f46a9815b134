//! The shared queue against queueing theory.

use crate::simulation::Polling;
use crate::simulation::queueing::{Latency, Setup};

/// Workers, load, and Erlang's mean and p99 for a shared queue and for a queue each.
const ERLANG: [(usize, f64, [[f64; 2]; 2]); 5] = [
    (4, 0.5, [[1.087, 4.76], [2.00, 9.21]]),
    (4, 0.8, [[1.746, 6.89], [5.00, 23.03]]),
    (4, 0.9, [[2.969, 12.19], [10.00, 46.05]]),
    (8, 0.8, [[1.286, 5.15], [5.00, 23.03]]),
    (8, 0.9, [[1.877, 7.09], [10.00, 46.05]]),
];

#[track_caller]
fn assert_near(found: Latency, [mean, p99]: [f64; 2], tolerances: [f64; 2], setup: &Setup) {
    let errors = [found.mean / mean - 1.0, found.p99 / p99 - 1.0].map(f64::abs);
    assert!(errors[0] < tolerances[0] && errors[1] < tolerances[1], "{found:?} in {setup:?}");
}

fn matches_erlang(shared: bool) {
    for (workers, load, expected) in ERLANG {
        // The error of a mean grows with 1 / (1 - load), and falls with the root of the packets.
        let setup =
            Setup::new(workers, shared, load, (12_000.0 / f64::powi(1.0 - load, 2)) as usize);
        let expected = expected[usize::from(!shared)];
        assert_near(setup.theory(), expected, [0.002; 2], &setup);
        assert_near(setup.run().unwrap().0, expected, [0.05, 0.1], &setup);
    }
}

#[test]
fn a_shared_queue_matches_erlang() {
    matches_erlang(true);
}

#[test]
fn a_queue_each_matches_erlang() {
    matches_erlang(false);
}

#[test]
fn sixty_four_workers_match_erlang() {
    for shared in [true, false] {
        let setup = Setup::new(64, shared, 0.5, 60_000);
        let Latency { mean, p99 } = setup.theory();
        assert_near(setup.run().unwrap().0, [mean, p99], [0.05, 0.1], &setup);
    }
}

#[test]
fn sharing_also_wins_with_fixed_service_and_with_batches() {
    let mean = |shared, fixed_service, burst| {
        Setup { fixed_service, burst, ..Setup::new(4, shared, 0.8, 100_000) }.run().unwrap().0.mean
    };
    // Pollaczek and Khinchine: 1 + load / (2 (1 - load)).
    assert!((mean(false, true, 1) / 3.0 - 1.0).abs() < 0.05);
    assert!(mean(true, true, 1) < 1.5);
    assert!(mean(true, false, 32) < mean(false, false, 32));
}

#[test]
fn under_the_scheduler_enough_workers_join_in_and_the_rest_sleep() {
    for load in [0.1, 0.5] {
        let run = |join_in| {
            let mut config = ixy_nf::metronome::Config::default();
            config.join_in = join_in;
            let polling = Polling::Metronome(config);
            Setup { polling, burst: 32, ..Setup::new(16, true, load, 50_000) }.run().unwrap()
        };
        let ((joined, awake), (alone, _)) = (run(true), run(false));
        assert!((0.9..1.1).contains(&(awake / (16.0 * load))), "{awake} awake at {load}");
        assert!(5.0 * joined.mean < alone.mean, "{joined:?} against {alone:?}");
    }
}
