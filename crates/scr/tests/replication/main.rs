//! Replicas against a sequential run, and the programs against their rules.

mod checker;
mod conntrack;
mod flow_table;
mod log;
mod packet;
mod programs;
mod recorded;
mod spray;
mod table;
mod traffic;

/// Runs the property `$check(program, controls, scenario)` on the five programs, with tiny tables.
macro_rules! for_every_program {
    ($check:ident, $scenario:expr) => {
        crate::for_every_program!($check, $scenario, ddos, heavy_hitter, token_bucket, port_knock, conntrack);
    };
    ($check:ident, $scenario:expr, $($program:ident),+) => {
        proptest::proptest! {
            #![proptest_config(proptest::test_runner::Config {
                cases: 48,
                max_shrink_iters: 32,
                failure_persistence: None,
                ..Default::default()
            })]
            $(#[test]
            fn $program(capacity in 1..40_usize, scenario in $scenario) {
                let (program, control) = crate::traffic::$program(capacity);
                $check(program, control, scenario);
            })+
        }
    };
}
use for_every_program;
