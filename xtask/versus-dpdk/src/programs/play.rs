//! Playing traffic to one side, in rounds: the NICs queue frames, the program alone is timed, and
//! the NICs then send what it has queued.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::ops::Range;

use anyhow::{Result, ensure};
use etherparse::{EtherType, Ethernet2HeaderSlice};
use ixy_nf::emu::Nic;

use super::traffic::Traffic;
use crate::bench::Driver;
use crate::dpdk::DpdkProgram;
use crate::stopwatch::Stopwatch;

/// Which frames to play, and what to do with those that come back.
#[derive(Clone)]
pub struct Play {
    pub traffic: Traffic,
    pub numbers: Range<usize>,
    /// Whether the outcome is to have the frames that were sent.
    pub keep: bool,
    /// Is shown each frame that was sent, before it goes into the digest.
    pub undo: fn(&mut [u8]),
}

impl Play {
    pub fn new(traffic: &Traffic, numbers: Range<usize>) -> Self {
        Self { traffic: traffic.clone(), numbers, keep: false, undo: |_| {} }
    }

    pub fn keeping(self) -> Self {
        Self { keep: true, ..self }
    }
}

/// What a side has sent, but for ARP, which DPDK's programs do not speak.
#[derive(Default)]
pub struct Outcome {
    pub nanoseconds: f64,
    pub sent: usize,
    /// Of every byte, in order.
    pub digest: u64,
    pub kept: Vec<Vec<u8>>,
}

pub trait Side {
    fn play(&mut self, play: Play) -> Result<Outcome>;
}

/// A play in progress.
pub struct Rounds {
    play: Play,
    hasher: DefaultHasher,
    outcome: Outcome,
    pub stopwatch: Stopwatch,
}

impl Rounds {
    pub fn new(play: Play) -> Self {
        let (hasher, outcome) = Default::default();
        Self { play, hasher, outcome, stopwatch: Stopwatch::new() }
    }

    /// Takes what the NICs have to send, and queues the next round. Returns its frames, which are
    /// none at the end.
    pub fn exchange(&mut self, nics: &[Nic]) -> Result<usize> {
        for nic in nics {
            nic.transmit_now();
            nic.take_transmitted().into_iter().for_each(|frame| self.note(frame));
        }
        let Play { traffic, numbers, .. } = &mut self.play;
        // DPDK's programs have one port for both directions.
        let nic = &nics[traffic.port.min(nics.len() - 1)];
        let frames = numbers.len().min(traffic.per_round);
        numbers.take(frames).for_each(|number| nic.inject(&(traffic.frame)(number)));
        let received = nic.receive_now(frames);
        ensure!(received == frames, "the NIC took {received} of {frames} frames");
        Ok(frames)
    }

    fn note(&mut self, mut frame: Vec<u8>) {
        let header = Ethernet2HeaderSlice::from_slice(&frame);
        if header.is_ok_and(|header| header.ether_type() == EtherType::ARP) {
            return;
        }
        (self.play.undo)(&mut frame);
        frame.hash(&mut self.hasher);
        self.outcome.sent += 1;
        if self.play.keep {
            self.outcome.kept.push(frame);
        }
    }

    pub fn finish(self, nics: &[Nic]) -> Result<Outcome> {
        for nic in nics {
            ensure!(nic.violations().is_empty(), "the model objects: {:?}", nic.violations());
        }
        let (nanoseconds, digest) = (self.stopwatch.nanoseconds(), self.hasher.finish());
        Ok(Outcome { nanoseconds, digest, ..self.outcome })
    }
}

impl Side for DpdkProgram {
    fn play(&mut self, play: Play) -> Result<Outcome> {
        let (nics, mut rounds) = ([self.nic().clone()], Rounds::new(play));
        while let frames @ 1.. = rounds.exchange(&nics)? {
            rounds.stopwatch.start();
            let forwarded = self.forward(frames);
            rounds.stopwatch.stop();
            ensure!(forwarded? == frames, "DPDK's program stalled or refused a frame");
        }
        rounds.finish(&nics)
    }
}
