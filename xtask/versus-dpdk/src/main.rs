//! `cargo xtask versus-dpdk`: our drivers and DPDK's, interleaved on the software NIC.

mod bench;
#[cfg_attr(not(dpdk), path = "no_dpdk.rs")]
mod dpdk;
mod floor;
mod instructions;
mod ours;
// Without DPDK, nothing reads what its programs would be given.
#[cfg_attr(not(dpdk), allow(dead_code))]
mod programs;
mod report;
#[cfg_attr(not(dpdk), allow(dead_code))]
mod rival;
mod stopwatch;
mod used_card;

use std::path::PathBuf;

use anyhow::{Result, ensure};
use bench::{Case, Driver};
use clap::{Parser, ValueEnum};
use dpdk::Dpdk;
use floor::Floor;
use ixy_experiments::{PlotFolder, cache_line_round_trip, cores, median, percentile, pin_to_core};
use ixy_nf::Simd;
use ixy_nf::emu::Chip;
use ours::Ours;
use report::Row;

const CHIPS: [Chip; 2] = [Chip::I82599, Chip::X710];
const SAMPLES: usize = 101;
/// Frames to count instructions over: enough to go round the usual ring four times.
const COUNTED_FRAMES: usize = 2048;
/// The most instructions that our AVX2 path may take for each frame, by burst.
const CEILINGS: [(usize, f64); 3] = [(1, 430.0), (8, 75.0), (32, 40.0)];

/// Times receive, touch and transmit for each frame, with every frame verified.
#[derive(Parser)]
#[command(bin_name = "cargo xtask versus-dpdk")]
struct Options {
    /// Compare whole programs instead of drivers: all, or those whose names begin so.
    #[arg(long, value_name = "CASE", num_args = 0.., conflicts_with = "all")]
    programs: Option<Vec<String>>,
    /// Count the programs' instructions instead of timing them, with smaller tables.
    #[arg(long, requires = "programs", conflicts_with = "json")]
    instructions: bool,
    /// Keep callgrind's files in this folder: two for each row, ours first.
    #[arg(long, value_name = "FOLDER")]
    keep: Option<PathBuf>,
    /// Give our programs a control socket at this path.
    #[arg(long, value_name = "PATH", requires = "programs")]
    control: Option<PathBuf>,
    /// Print the rows as JSON, without instruction counts.
    #[arg(long)]
    json: bool,
    /// Add long frames, a long ring, and the NIC on another core.
    #[arg(long)]
    all: bool,
    /// Time nothing: check that both sides pass traffic, also with quirks, and our instruction ceilings.
    #[arg(long)]
    check: bool,
    /// Hold our side to these vector instructions.
    #[arg(long)]
    simd: Option<Path>,
    #[command(flatten)]
    plots: PlotFolder,
    #[arg(long, hide = true)]
    under_callgrind: bool,
}

#[derive(Clone, Copy, ValueEnum)]
enum Path {
    Portable,
    Avx2,
}

fn main() -> Result<()> {
    let options = Options::parse();
    let cores = cores(if options.all && !options.under_callgrind { 2 } else { 1 })?;
    if let Some(names) = &options.programs {
        return options.compare_programs(names, cores[0]);
    }
    let cases = options.cases(cores.get(1).copied());
    if options.check && !options.under_callgrind {
        return options.check(&cases, cores[0]);
    }
    if options.under_callgrind {
        return cases.iter().try_for_each(|case| {
            let (mut ours, mut dpdk) = options.open(case, cores[0])?;
            let case = Case { nic_core: None, ..*case };
            let rounds = COUNTED_FRAMES / case.frames_per_round();
            [&mut ours as &mut dyn Driver, &mut dpdk].into_iter().try_for_each(|driver| {
                bench::time(driver, &case, 2 * rounds)?;
                instructions::counted(|| bench::time(driver, &case, rounds)).map(drop)
            })
        });
    }
    if options.all {
        let round_trip = cache_line_round_trip(cores[0], cores[1])?;
        eprintln!("A cache line's round trip between the cores takes {round_trip:?}.");
    }
    pin_to_core(cores[0])?;
    let rows = cases.iter().map(|case| options.measure(case, cores[0]));
    let rows = rows.collect::<Result<Vec<_>>>()?;
    if options.json {
        println!("{}", serde_json::to_string_pretty(&rows)?);
    } else {
        let counts =
            instructions::is_available().then(|| options.count(cases.len())).transpose()?;
        print!("{}", report::table(&rows, &counts.unwrap_or_default()));
        report::plot(&rows).save(&options.plots, "versus-dpdk")?;
    }
    Ok(())
}

impl Options {
    fn cases(&self, other_core: Option<usize>) -> Vec<Case> {
        let for_chip = |chip| {
            let plain = Case::new(chip, 32);
            let variants = [
                Case { frame_bytes: 1500, ..plain },
                Case { ring_size: 4096, ..plain },
                Case { nic_core: other_core, ..plain },
            ];
            let bursts = [Case::new(chip, 1), Case::new(chip, 8), plain];
            bursts.into_iter().chain(variants.into_iter().filter(|_| self.all))
        };
        CHIPS.into_iter().flat_map(for_chip).collect()
    }

    fn simd(&self) -> Simd {
        match self.simd {
            Some(Path::Portable) => Simd::Portable,
            Some(Path::Avx2) => Simd::Avx2,
            None => Simd::Best,
        }
    }

    fn compare_programs(&self, names: &[String], core: usize) -> Result<()> {
        let chosen = programs::Chosen::new(names, self.simd(), core, self.control.clone())?;
        let chosen = if self.check { chosen.with_ceilings() } else { chosen };
        if self.under_callgrind {
            return chosen.run_counted(COUNTED_FRAMES);
        }
        if self.instructions || self.check {
            let counts = self.count(chosen.len())?;
            print!("{}", chosen.instruction_table(&counts));
            return if self.check { chosen.check_ceilings(&counts) } else { Ok(()) };
        }
        let rows = chosen.time()?;
        if self.json {
            println!("{}", serde_json::to_string_pretty(&rows)?);
        } else {
            print!("{}", programs::table(&rows));
        }
        Ok(())
    }

    fn open(&self, case: &Case, core: usize) -> Result<(Ours, Dpdk)> {
        let drivers =
            (Ours::open(case, case.nic()?, self.simd())?, Dpdk::open(case, case.nic()?, core)?);
        drivers.0.settle();
        drivers.1.settle();
        Ok(drivers)
    }

    fn measure(&self, case: &Case, core: usize) -> Result<Row> {
        let (mut ours, mut dpdk) = self.open(case, core)?;
        let (mut floor, dpdk_functions) = (Floor::open(case, case.nic()?)?, dpdk.burst_functions());
        floor.settle();
        let drivers: [&mut dyn Driver; 3] = [&mut ours, &mut dpdk, &mut floor];
        let rounds = if case.burst == 1 { 4096 } else { 128 };
        let mut samples = vec![[0.0; 3]; SAMPLES];
        for (number, sample) in samples.iter_mut().enumerate() {
            for index in (0..3).map(|turn| (turn + number) % 3) {
                // Each driver first gets its own data back into the caches.
                bench::time(drivers[index], case, rounds / 2)?;
                sample[index] = bench::time(drivers[index], case, rounds)?;
            }
        }
        let [ours_ns, dpdk_ns, floor_ns] =
            [0, 1, 2].map(|index| median(samples.iter().map(|sample| sample[index])));
        let ratios = samples.iter().map(|sample| sample[0] / sample[1]);
        Ok(Row {
            chip: case.chip.to_string(),
            burst: case.burst,
            frame_bytes: case.frame_bytes,
            ring_size: case.ring_size,
            nic_on_other_core: case.nic_core.is_some(),
            ours_ns,
            dpdk_ns,
            floor_ns,
            ratio: median(ratios.clone()),
            ratio_spread: [10.0, 90.0].map(|percent| percentile(ratios.clone(), percent)),
            dpdk_functions,
        })
    }

    fn count(&self, rows: usize) -> Result<Vec<[f64; 2]>> {
        let totals = instructions::count(rows, self.keep.as_deref())?;
        Ok(totals.into_iter().map(|row| row.map(|total| total / COUNTED_FRAMES as f64)).collect())
    }

    fn check(&self, cases: &[Case], core: usize) -> Result<()> {
        for case in cases {
            let (mut ours, mut dpdk) = self.open(case, core)?;
            bench::time(&mut ours, case, 2000)?;
            bench::time(&mut dpdk, case, 2000)?;
        }
        CHIPS.into_iter().try_for_each(|chip| used_card::check(chip, core))?;
        for (case, [ours, dpdk]) in cases.iter().zip(self.count(cases.len())?) {
            let Case { chip, burst, .. } = case;
            println!("{chip} at burst {burst}: {ours:.1} instructions a frame (DPDK: {dpdk:.1})");
            for (_, ceiling) in CEILINGS.iter().filter(|(at, _)| at == burst) {
                ensure!(ours <= *ceiling, "that is over the ceiling of {ceiling}");
            }
        }
        Ok(())
    }
}
