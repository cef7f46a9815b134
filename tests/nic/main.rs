//! One suite for both drivers, on the software NIC in virtual time.
//!
//! A test fails if the model saw the driver break a rule, or if a buffer did not come home.
//! `IXY_QUIRKS=SEED` gives every test's card all quirks.

/// Makes a test for each chip out of each function `fn(Chip)`, and another with all its quirks.
macro_rules! on_both_chips {
    (without_quirks: $($test:ident),* $(,)?) => {$(
        mod $test {
            on_both_chips!(@tests $test: i82599, x710, |test: fn()| test());
        }
    )*};
    (@tests $test:ident: $i82599:ident, $x710:ident, $run:expr) => {
        #[test]
        fn $i82599() {
            ($run)(|| super::$test(ixy_nf::emu::Chip::I82599));
        }

        #[test]
        fn $x710() {
            ($run)(|| super::$test(ixy_nf::emu::Chip::X710));
        }
    };
    ($($test:ident),* $(,)?) => {$(
        mod $test {
            on_both_chips!(@tests $test: i82599, x710, |test: fn()| test());
            on_both_chips!(@tests $test: quirky_i82599, quirky_x710, crate::rig::with_quirks);
        }
    )*};
}

mod atfn;
mod boards;
mod checksums;
mod counters;
mod faults;
mod filters;
mod firmware;
mod flow_director;
mod frames;
mod interrupts;
mod intruders;
mod ledger;
mod lifecycle;
mod link;
mod paths;
mod progress;
mod quirks;
mod recovery;
mod reopening;
mod rig;
mod rss;
mod sharing;
mod simulation;
#[path = "../support/mod.rs"]
mod support;
mod tampered;
mod traffic;
mod wires;
