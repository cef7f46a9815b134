//! What the runner costs: its loop against a bare one, ordered against unordered output, and the
//! time to start.
//!
//! Workers drain a pre-filled ring. The software NIC works between the timed stretches.

use std::sync::Arc;
use std::thread;
use std::time::Instant;

use anyhow::{Result, ensure};
use clap::{Parser, ValueEnum};
use ixy_experiments::{
    BusyWork, Feeder, Table, cores, interleaved, interleaved_medians, median, pin_to_core,
};
use ixy_nf::emu::SoftNic;
use ixy_nf::{Batch, Pool, Runner, handler_fn};

const CHIPS: [&str; 2] = ["emu:82599", "emu:x710"];
/// Both loops get a pool of this size.
const LOOP_BUFFERS: usize = 2048;

#[derive(Parser)]
struct Options {
    /// Run only this part.
    part: Option<Part>,
    /// How often each variant is measured.
    #[arg(long, default_value_t = 21)]
    rounds: usize,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Part {
    Loop,
    Ordered,
    Start,
}

fn main() -> Result<()> {
    let Options { part, rounds } = Options::parse();
    let wanted = |this| part.is_none_or(|part| part == this);
    if wanted(Part::Loop) {
        println!("The forwarding loop at burst 32, in ns a packet\n\n{}", loop_cost(rounds)?);
    }
    if wanted(Part::Ordered) {
        println!("Two workers on one queue, in Mpps\n\n{}", ordered_cost(rounds)?);
    }
    if wanted(Part::Start) {
        println!("From nothing to the first frame across two ports\n\n{}", start_time(rounds)?);
    }
    Ok(())
}

fn generating(chip: &str) -> Result<SoftNic> {
    Ok(SoftNic::from_name(format!("{chip},gen=60"))?)
}

fn loop_cost(rounds: usize) -> Result<Table> {
    type Loop = fn(&Arc<Feeder>, usize) -> Result<()>;
    let core = cores(1)?[0];
    let mut table = Table::new(["Chip and work", "Bare loop", "Runner", "Ratio"]);
    let works: [(_, [Loop; 2]); 2] = [
        ("frames untouched", [bare_loop::<false>, runner_loop::<false>]),
        ("one byte changed", [bare_loop::<true>, runner_loop::<true>]),
    ];
    for (chip, (work, loops)) in CHIPS.into_iter().flat_map(|chip| works.map(|work| (chip, work))) {
        let times = interleaved(3 * rounds, &loops, |forward| {
            let feeder = Feeder::new(vec![generating(chip)?], 512, 1000);
            forward(&feeder, core)?;
            feeder.nanoseconds_per_packet()
        })?;
        table.row(comparison(&format!("{chip}, {work}"), &times));
    }
    Ok(table)
}

/// With `TOUCH`, the work of the comparison with DPDK.
#[inline]
fn work<const TOUCH: bool>(batch: &mut Batch) {
    if TOUCH {
        batch.iter_mut().for_each(|mut frame| frame[11] = frame[11].wrapping_add(1));
    }
}

fn bare_loop<const TOUCH: bool>(feeder: &Arc<Feeder>, core: usize) -> Result<()> {
    let pool = Pool::builder().buffers(LOOP_BUFFERS).build()?;
    let mut port = feeder.nic().open(&pool, &feeder.config())?;
    let (rx, mut tx) = (port.rx_queue(0)?, port.tx_queue(0)?);
    feeder.start();
    let forward = move || {
        pin_to_core(core)?;
        let mut batch = pool.batch(32);
        loop {
            rx.recv(&mut batch)?;
            work::<TOUCH>(&mut batch);
            tx.send(&mut batch)?;
            if !feeder.after(&batch) {
                return Ok(port.control().stop()?);
            }
        }
    };
    thread::scope(|scope| scope.spawn(forward).join().expect("the loop does not panic"))
}

fn runner_loop<const TOUCH: bool>(feeder: &Arc<Feeder>, core: usize) -> Result<()> {
    let runner = feeder.settings().buffers(LOOP_BUFFERS).cores([core]).open()?;
    feeder.start();
    let running = runner.start(|_| {
        let feeder = feeder.clone();
        handler_fn(move |batch, cx| {
            work::<TOUCH>(batch);
            cx.send(cx.paired_port(), batch);
            if !feeder.after(batch) {
                cx.stop();
            }
            Ok(())
        })
    });
    running?.join()?;
    Ok(())
}

fn ordered_cost(rounds: usize) -> Result<Table> {
    let cores = cores(2)?;
    let mut table = Table::new(["Work a packet", "Unordered", "Ordered", "Ratio"]);
    for nanoseconds in [0, 50, 200] {
        let work = BusyWork::nanoseconds(nanoseconds);
        let rates = interleaved(rounds, &[false, true], |&ordered| {
            let feeder = Feeder::new(vec![generating(CHIPS[0])?], 4096, 60);
            let runner = feeder.settings().cores(cores[..2].to_vec()).ordered(ordered).open()?;
            feeder.start();
            let running = runner.start(|_| {
                let feeder = feeder.clone();
                handler_fn(move |batch, cx| {
                    feeder.wait_for_refill();
                    work.run(batch.len());
                    cx.send(0, batch);
                    if !feeder.after(batch) {
                        cx.stop();
                    }
                    Ok(())
                })
            });
            running?.join()?;
            Ok(1e3 / feeder.nanoseconds_per_packet()?)
        })?;
        table.row(comparison(&format!("{nanoseconds} ns"), &rates));
    }
    Ok(table)
}

fn start_time(rounds: usize) -> Result<Table> {
    let medians = interleaved_medians(rounds, &CHIPS, |chip| {
        let began = Instant::now();
        let ports = [format!("{chip},gen=60,count=1"), chip.to_string()];
        let running = Runner::builder().ports(ports).open()?.start(|_| {
            handler_fn(|batch, cx| {
                cx.send(1, batch);
                Ok(())
            })
        })?;
        while running.handle().report().tx_packets == 0 {
            ensure!(began.elapsed().as_secs() < 10, "the frame has not left");
            thread::yield_now();
        }
        Ok(began.elapsed().as_secs_f64() * 1e3)
    })?;
    let mut table = Table::new(["Chip", "Milliseconds"]);
    for (chip, time) in CHIPS.iter().zip(medians) {
        table.row([chip.to_string(), format!("{time:.1}")]);
    }
    Ok(table)
}

/// The medians of two variants, and the median of their ratios within a round.
fn comparison(label: &str, variants: &[Vec<f64>]) -> Vec<String> {
    let ratios = variants[1].iter().zip(&variants[0]).map(|(other, base)| other / base).collect();
    let medians = [variants[0].clone(), variants[1].clone(), ratios].map(median);
    [label.to_owned()].into_iter().chain(medians.map(|value| format!("{value:.2}"))).collect()
}
