//! Faults, link flaps and resets among workers that stall, die and join, in an order drawn from a
//! seed. `IXY_SEEDS` picks other seeds than the quick set: one (`7`) or a range (`0..5000`).

use std::mem::take;
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::time::Duration;

use fastrand::Rng;
use ixy_nf::emu::{Chip, DropCause, Fault};
use ixy_nf::{Batch, Counters, ErrorKind, Frame, Pool, Result, RxQueue, Simd, TxQueue};

use crate::ledger::Ledger;
use crate::rig::{Card, LINK_TIME, Rig, TICK, config, model, vary_quirks};

const QUICK_SEEDS: Range<u64> = 0..40;
const STEPS: usize = 2000;
const MAX_WORKERS: usize = 4;
/// The X710 writes descriptors back in groups, so it can hold this many frames that nobody sees.
const UNWRITTEN: u64 = 7;

on_both_chips!(every_frame_and_buffer_is_accounted_for);

fn every_frame_and_buffer_is_accounted_for(chip: Chip) {
    let seeds = std::env::var("IXY_SEEDS").map_or(QUICK_SEEDS, |text| {
        let number = |text: &str| text.parse().expect("IXY_SEEDS is SEED or FIRST..END");
        let range = text.split_once("..").map(|(first, end)| number(first)..number(end));
        range.unwrap_or_else(|| number(&text)..number(&text) + 1)
    });
    let mut totals = Vec::new();
    for seed in seeds.clone() {
        let outcome = catch_unwind(|| Simulation::new(chip, seed).run());
        totals.push(outcome.unwrap_or_else(|_| panic!("to repeat this, set IXY_SEEDS={seed}")));
    }
    if seeds == QUICK_SEEDS {
        assert_troubles_were_met(&totals);
    }
}

fn assert_troubles_were_met(totals: &[Counters]) {
    for cause in ["rx_bad_descriptor", "rx_oversize", "rx_stopped", "tx_stopped"] {
        let met = |run: &Counters| run.rx_dropped.get(cause) + run.tx_dropped.get(cause) > 0;
        assert!(totals.iter().any(met), "no seed led to {cause}");
    }
    assert!(totals.iter().any(|run| run.pool_empty > 0), "no seed emptied the pool");
    assert!(totals.iter().any(|run| run.recoveries > 0), "no seed led to a recovery");
}

struct Worker {
    rx: Vec<RxQueue>,
    tx: TxQueue,
    /// Names its transmit queue in the ledger.
    lane: usize,
    batch: Batch,
    kept: Vec<Frame>,
    stalled_until: usize,
}

struct Simulation {
    workers: Vec<Worker>,
    spare_queues: Vec<(usize, TxQueue)>,
    rng: Rng,
    ledger: Ledger,
    faults: Vec<Fault>,
    /// Whether a fault that fails the port has been injected since the last good reset.
    may_fail: bool,
    /// How often the chip has lost its state before the driver could read it.
    blackouts: u64,
    counters: Counters,
    rig: Rig,
}

impl Simulation {
    fn new(chip: Chip, seed: u64) -> Self {
        let mut rng = Rng::with_seed(seed);
        vary_quirks(seed);
        let config = config(|config| {
            (config.rx_queues, config.tx_queues) = (rng.usize(1..=2), MAX_WORKERS);
            (config.rx_ring_size, config.tx_ring_size) = (64 << rng.u8(..3), 64 << rng.u8(..2));
            config.simd = rng.choice([Simd::Portable, Simd::Avx2, Simd::Best]).unwrap();
            config.first_id = rng.choice([0, (1 << 32) - 512, 0_u64.wrapping_sub(512)]).unwrap();
        });
        let spare_buffers = 64 << rng.u8(..6);
        let buffers = config.rx_queues * config.rx_ring_size + spare_buffers;
        let pool = Pool::builder().buffers(buffers).build().unwrap();
        let mut rig = Card::with_pool(model(chip), pool).open(&config);

        let mut faults = vec![Fault::StuckTransmit, Fault::EndlessReset, Fault::Vanish];
        if chip == Chip::X710 {
            let refusal = Fault::FirmwareError { opcode: 0x0607, code: 12 };
            faults.extend([Fault::CardReset, Fault::MaliciousTransmit, Fault::FirmwareSilent]);
            faults.extend([refusal, Fault::SiblingMaliciousEvent]);
        }
        // A run with few kinds of fault goes deeper into each.
        faults.retain(|_| rng.bool());
        Self {
            workers: Vec::new(),
            spare_queues: take(&mut rig.tx).into_iter().enumerate().collect(),
            rng,
            ledger: Ledger::new(&config),
            faults,
            may_fail: false,
            blackouts: 0,
            counters: rig.counters(),
            rig,
        }
    }

    fn run(mut self) -> Counters {
        for step in 0..STEPS {
            match self.rng.u16(..1000) {
                0..80 => self.arrive(),
                80..280 => self.pass(TICK),
                280..300 => self.join(),
                300..360 => self.disturb(),
                _ => self.work(step),
            }
        }
        self.finish()
    }

    fn arrive(&mut self) {
        for _ in 0..self.rng.usize(1..60) {
            self.rig.model().inject(&self.ledger.next_frame());
        }
    }

    fn pass(&mut self, time: Duration) {
        self.rig.advance(time);
        self.rig.model().take_transmitted().iter().for_each(|frame| self.ledger.left(frame));
    }

    fn join(&mut self) {
        let Some((lane, tx)) = self.spare_queues.pop() else { return };
        let batch = self.rig.card.pool.batch(self.rng.choice([1, 5, 32, 64, 256]).unwrap());
        let rx = self.rig.rx.clone();
        self.workers.push(Worker { rx, tx, lane, batch, kept: Vec::new(), stalled_until: 0 });
    }

    fn work(&mut self, step: usize) {
        let Some(index) = self.rng.choice(0..self.workers.len()) else { return };
        let Self { workers, rng, ledger, .. } = self;
        let worker = &mut workers[index];
        if worker.stalled_until > step {
            return;
        }
        let mut outcome = Ok(());
        match rng.u8(..100) {
            0..44 => outcome = worker.receive(rng.usize(..worker.rx.len()), ledger),
            44..84 => outcome = worker.send(ledger),
            84..90 => {
                outcome = worker.tx.reclaim(&mut worker.batch).map(drop);
                worker.batch.release_cache();
            }
            90..92 => {
                worker.batch.retain(|frame| rng.bool().then(|| ledger.discarded(frame)).is_none())
            }
            92..95 => worker.kept.extend(worker.batch.take(0)),
            95..98 => {
                let kept = take(&mut worker.kept).into_iter();
                worker.kept.extend(kept.filter_map(|frame| worker.batch.push(frame).err()));
            }
            98 => worker.stalled_until = step + rng.usize(..300),
            _ => self.die(index),
        }
        self.expect_explained(outcome);
    }

    /// The worker panics half-way through its batch. Its queue, with frames in flight, lives on.
    fn die(&mut self, index: usize) {
        let Worker { tx, lane, mut batch, kept, .. } = self.workers.swap_remove(index);
        self.spare_queues.push((lane, tx));
        batch.iter().for_each(|frame| self.ledger.discarded(&frame));
        kept.iter().for_each(|frame| self.ledger.discarded(frame));
        let rng = &mut self.rng;
        let _ = catch_unwind(AssertUnwindSafe(move || {
            batch.retain(
                |_| if rng.u8(..4) == 0 { resume_unwind(Box::new(())) } else { rng.bool() },
            );
        }));
    }

    fn disturb(&mut self) {
        use Fault::{ErrorBits, ImpossibleLength, MissingEndOfPacket, ZeroLength};
        let (model, control) = (self.rig.model().clone(), self.rig.control.clone());
        match self.rng.u8(..32) {
            0..6 => {
                let faults = [ImpossibleLength, ZeroLength, MissingEndOfPacket, ErrorBits];
                model.inject_fault(self.rng.choice(faults).unwrap());
            }
            6..8 => {
                let Some(&fault) = self.rng.choice(&self.faults) else { return };
                model.inject_fault(fault);
                self.may_fail |= fault != Fault::SiblingMaliciousEvent;
                self.blackouts += u64::from(matches!(fault, Fault::Vanish | Fault::CardReset));
            }
            8 => model.set_link(false),
            9..13 => model.set_link(true),
            13..15 => self.reset(),
            15..19 if self.may_fail => self.recover(),
            15 => {
                self.may_fail = true;
                let outcome =
                    if self.rng.bool() { control.stop() } else { control.stop_receiving() };
                outcome.unwrap();
            }
            16..20 => self.expect_explained(control.set_promiscuous(true)),
            20..22 => self.pass(LINK_TIME),
            22..27 => self.check(),
            _ => self.read_counters(),
        }
    }

    /// The port may reset its chip by itself here.
    fn check(&mut self) {
        let before = self.rig.counters().recoveries;
        self.expect_explained(self.rig.control.check());
        if self.rig.counters().recoveries > before {
            self.ledger.ids_may_jump();
        }
    }

    fn reset(&mut self) {
        self.ledger.ids_may_jump();
        self.expect_explained(self.rig.control.reset());
    }

    fn recover(&mut self) {
        self.rig.model().clear_faults();
        self.may_fail = false;
        self.reset();
        // A slow module is found at one of these looks.
        for _ in 0..3 {
            self.pass(LINK_TIME);
            self.check();
        }
    }

    #[track_caller]
    fn expect_explained(&self, outcome: Result<()>) {
        use ErrorKind::{DeviceFault, DeviceGone, Stopped, TimedOut};
        let Err(error) = outcome else { return };
        let is_typed = matches!(error.kind(), DeviceFault | DeviceGone | Stopped | TimedOut);
        assert!(self.may_fail && is_typed, "{error}");
    }

    fn read_counters(&mut self) {
        let totals = |it: &Counters| {
            let dropped = [it.rx_dropped.total(), it.tx_dropped.total()];
            [it.rx_packets, it.rx_bytes, it.tx_packets, it.tx_bytes, dropped[0], dropped[1]]
        };
        let before = std::mem::replace(&mut self.counters, self.rig.counters());
        let grew = totals(&before).into_iter().zip(totals(&self.counters)).all(|(a, b)| a <= b);
        assert!(grew, "a counter fell: {before:?}, then {:?}", self.counters);
        assert!(self.counters.rx_packets <= self.ledger.received);
    }

    /// Mends the port, receives what is still on the wire, and balances the books.
    fn finish(mut self) -> Counters {
        while !self.workers.is_empty() {
            self.die(0);
        }
        self.rig.model().set_link(true);
        self.recover();
        self.join();
        let mut worker = self.workers.pop().unwrap();
        for _ in 0..self.ledger.arrived() + 100 {
            self.pass(TICK);
            for queue in 0..worker.rx.len() {
                worker.receive(queue, &mut self.ledger).unwrap();
                worker.send(&mut self.ledger).unwrap();
            }
            worker.tx.reclaim(&mut worker.batch).unwrap();
            if self.taken_from_wire() == self.ledger.arrived() && worker.batch.is_empty() {
                break;
            }
        }
        assert_eq!(self.taken_from_wire(), self.ledger.arrived(), "the port is stuck");
        self.rig.control.stop().unwrap();
        self.pass(TICK);
        self.read_counters();
        self.balance();
        take(&mut self.counters)
    }

    fn taken_from_wire(&self) -> u64 {
        let truth = self.rig.model().stats();
        let drops = truth.drops().filter(|&(it, _)| it.is_receive() && it != DropCause::Damaged);
        truth.rx_packets + drops.map(|(_, frames)| frames).sum::<u64>()
    }

    fn balance(&self) {
        let (ledger, counters, truth) = (&self.ledger, &self.counters, self.rig.model().stats());
        let books = format!("{counters:?}\n{truth:?}\n{} blackouts", self.blackouts);
        ledger.assert_nothing_is_held();
        assert_eq!(counters.rx_packets, ledger.received, "{books}");
        assert_eq!(truth.tx_packets, ledger.left, "{books}");
        assert_eq!(counters.tx_packets + counters.tx_dropped.total(), ledger.queued, "{books}");

        // A blackout takes with it what only the chip knew: its own drops, and unwritten frames.
        let [unseen_rx, unseen_tx] = match self.blackouts {
            0 => [0, 0],
            blackouts => [
                self.taken_from_wire() - truth.rx_packets
                    + blackouts * UNWRITTEN * self.rig.rx.len() as u64,
                truth.dropped(DropCause::LinkDown),
            ],
        };
        let errors = counters.rx_dropped.get("rx_error");
        let damaged = truth.dropped(DropCause::Damaged);
        assert!(errors == damaged || self.blackouts > 0 && errors < damaged, "{books}");
        let counted = counters.rx_packets + counters.rx_dropped.total() - errors;
        let arrived = ledger.arrived();
        assert!((counted..=counted + unseen_rx).contains(&arrived), "{arrived} arrived: {books}");
        assert!((ledger.left..=ledger.left + unseen_tx).contains(&counters.tx_packets), "{books}");
    }
}

impl Worker {
    fn receive(&mut self, queue: usize, ledger: &mut Ledger) -> Result<()> {
        let before = self.batch.len();
        let added = self.rx[queue].recv(&mut self.batch)?;
        assert_eq!(self.batch.len(), before + added);
        ledger.claimed(queue, &self.batch, before);
        Ok(())
    }

    fn send(&mut self, ledger: &mut Ledger) -> Result<()> {
        let numbers: Vec<_> = self.batch.iter().map(|frame| ledger.identify(&frame)).collect();
        let outcome = self.tx.send(&mut self.batch);
        let taken = *outcome.as_ref().unwrap_or(&0);
        assert_eq!(self.batch.len(), numbers.len() - taken);
        ledger.queued(self.lane, &numbers[..taken]);
        outcome.map(drop)
    }
}
