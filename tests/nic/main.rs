//! One suite for both drivers, on the software NIC in virtual time.
//!
//! A test fails if the model saw the driver break a rule, or if a buffer did not come home.

/// Makes a test for each chip out of each function `fn(Chip)`.
macro_rules! on_both_chips {
    ($($test:ident),* $(,)?) => {$(
        mod $test {
            use ixy_nf::emu::Chip;

            #[test]
            fn i82599() {
                super::$test(Chip::I82599);
            }

            #[test]
            fn x710() {
                super::$test(Chip::X710);
            }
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
