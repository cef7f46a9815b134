//! `--programs`: the examples' own handlers under the runner, against DPDK programs that do the
//! same work on the same frames.

mod cases;
mod contest;
mod play;
mod prefixes;
mod traffic;
mod under_runner;

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use cases::{CASES, ProgramCase};
use contest::{Samples, Stage};
use ixy_experiments::{Table, median, percentile, pin_to_core};
use ixy_nf::Simd;
use ixy_nf::emu::Chip;
use serde::Serialize;

#[derive(Serialize)]
pub struct Row {
    case: &'static str,
    chip: String,
    ours_ns: f64,
    dpdk_ns: f64,
    /// The median of our time over DPDK's, and its 10th and 90th percentile.
    ratio: f64,
    ratio_spread: [f64; 2],
    /// The ratio that we mean to stay under.
    limit: f64,
}

/// The rows that were asked for, each with its limit.
pub struct Chosen {
    rows: Vec<(&'static ProgramCase, Chip, f64)>,
    simd: Simd,
    core: usize,
    control: Option<PathBuf>,
}

impl Chosen {
    /// The cases whose names begin with one of `names`, or all if there are none.
    pub fn new(
        names: &[String],
        simd: Simd,
        core: usize,
        control: Option<PathBuf>,
    ) -> Result<Self> {
        let all: Vec<_> = CASES.iter().map(|case| case.name).collect();
        for name in names {
            let is_known = all.iter().any(|case| case.starts_with(name));
            ensure!(is_known, "no case begins with `{name}`; there are {}", all.join(", "));
        }
        let cases = CASES
            .iter()
            .filter(|case| names.is_empty() || names.iter().any(|it| case.name.starts_with(it)));
        let rows = cases.flat_map(|case| {
            crate::CHIPS.into_iter().zip(case.limits).map(move |(chip, &limit)| (case, chip, limit))
        });
        Ok(Self { rows: rows.collect(), simd, core, control })
    }

    /// Those of them that have an instruction ceiling.
    pub fn with_ceilings(mut self) -> Self {
        self.rows.retain(|(case, ..)| case.ceiling.is_some());
        self
    }

    pub fn len(&self) -> usize {
        self.rows.len()
    }

    fn run(&self, counted_frames: Option<usize>) -> Result<Vec<Samples>> {
        pin_to_core(self.core)?;
        let samples = self.rows.iter().map(|&(case, chip, _)| {
            let Self { simd, core, ref control, .. } = *self;
            let stage = Stage { chip, simd, core, control: control.clone(), counted_frames };
            (case.run)(&stage).with_context(|| format!("{} on the {chip}", case.name))
        });
        samples.collect()
    }

    /// What the program does under callgrind.
    pub fn run_counted(&self, frames: usize) -> Result<()> {
        self.run(Some(frames)).map(drop)
    }

    pub fn time(&self) -> Result<Vec<Row>> {
        let rows = self.rows.iter().zip(self.run(None)?).map(|(&(case, chip, limit), samples)| {
            let [ours_ns, dpdk_ns] =
                [0, 1].map(|side| median(samples.iter().map(|sample| sample[side])));
            let ratios = samples.iter().map(|[ours, dpdk]| ours / dpdk);
            Row {
                case: case.name,
                chip: chip.to_string(),
                ours_ns,
                dpdk_ns,
                ratio: median(ratios.clone()),
                ratio_spread: [10.0, 90.0].map(|percent| percentile(ratios.clone(), percent)),
                limit,
            }
        });
        Ok(rows.collect())
    }

    pub fn instruction_table(&self, counts: &[[f64; 2]]) -> Table {
        let mut table = Table::new(["Case", "Chip", "Our instructions", "DPDK's", "Ceiling"]);
        for ((case, chip, _), [ours, dpdk]) in self.rows.iter().zip(counts) {
            table.row([
                case.name.to_owned(),
                chip.to_string(),
                format!("{ours:.1}"),
                format!("{dpdk:.1}"),
                case.ceiling.map_or("-".into(), |ceiling| ceiling.to_string()),
            ]);
        }
        table
    }

    pub fn check_ceilings(&self, counts: &[[f64; 2]]) -> Result<()> {
        for ((case, ..), [ours, _]) in self.rows.iter().zip(counts) {
            let is_within = case.ceiling.is_none_or(|ceiling| *ours <= ceiling);
            ensure!(is_within, "{} is over its ceiling, with {ours:.1} instructions", case.name);
        }
        Ok(())
    }
}

pub fn table(rows: &[Row]) -> Table {
    let mut table =
        Table::new(["Case", "Chip", "Ours, ns", "DPDK, ns", "Ratio (p10-p90)", "Limit"]);
    for row in rows {
        let [low, high] = row.ratio_spread;
        table.row([
            row.case.to_owned(),
            row.chip.clone(),
            format!("{:.1}", row.ours_ns),
            format!("{:.1}", row.dpdk_ns),
            format!("{:.2} ({low:.2}-{high:.2})", row.ratio),
            format!("{}{}", row.limit, if row.ratio > row.limit { ", missed" } else { "" }),
        ]);
    }
    table
}
