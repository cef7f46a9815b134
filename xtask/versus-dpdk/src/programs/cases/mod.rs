//! The cases. Each makes our handler, DPDK's program and their traffic, and has them measured.

mod esp;
mod flows;
mod nat;
mod queues;
mod router;

use anyhow::Result;

use super::contest::{Samples, Stage};

pub struct ProgramCase {
    pub name: &'static str,
    pub run: fn(&Stage) -> Result<Samples>,
    /// The most of DPDK's time that we mean to take on the 82599 and, if it runs there, the X710.
    pub limits: &'static [f64],
    /// The most instructions that we may take for each frame.
    pub ceiling: Option<f64>,
}

impl ProgramCase {
    const fn new(
        name: &'static str,
        run: fn(&Stage) -> Result<Samples>,
        limits: &'static [f64],
    ) -> Self {
        Self { name, run, limits, ceiling: None }
    }

    const fn with_ceiling(self, instructions: f64) -> Self {
        Self { ceiling: Some(instructions), ..self }
    }
}

pub static CASES: [ProgramCase; 15] = [
    ProgramCase::new("trickle", queues::trickle, &[0.9, 0.9]),
    ProgramCase::new("empty-poll", queues::empty_poll, &[1.0, 1.1]),
    ProgramCase::new("metadata", queues::metadata, &[0.45, 0.7]),
    ProgramCase::new("dispatch", queues::dispatch, &[0.5, 0.75]).with_ceiling(65.0),
    ProgramCase::new("tx-checksum", queues::tx_checksum, &[0.7, 0.8]),
    ProgramCase::new("router4", |stage| router::route(stage, false), &[1.1]).with_ceiling(275.0),
    ProgramCase::new("router6", |stage| router::route(stage, true), &[1.4]),
    ProgramCase::new("count-4k", |stage| flows::count(stage, 4096), &[0.9]).with_ceiling(310.0),
    ProgramCase::new("count-1m", |stage| flows::count(stage, flows::million(stage)), &[0.65]),
    ProgramCase::new("conntrack-1m", flows::track, &[1.2]),
    ProgramCase::new("balancer-1m", flows::balance, &[0.9]),
    ProgramCase::new("nat-out", |stage| nat::translate(stage, true), &[1.1]).with_ceiling(565.0),
    ProgramCase::new("nat-in", |stage| nat::translate(stage, false), &[1.1]).with_ceiling(460.0),
    ProgramCase::new("esp-64", |stage| esp::protect(stage, 64), &[2.3]),
    ProgramCase::new("esp-1400", |stage| esp::protect(stage, 1400), &[2.3]),
];
