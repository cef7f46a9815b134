//! Every program on every kind of traffic, under every technique.

use std::time::Duration;

use anyhow::Result;
use ixy_experiments::Table;
use ixy_nf::scr::programs::*;
use ixy_nf::scr::{Program, Sequential};

use crate::rig::{Bench, figure};
use crate::techniques::Technique::*;
use crate::techniques::compare;
use crate::traffic::{LIVE_FLOWS, Mix, SERVER_PORT, Traffic, segment};

const NAMES: [&str; 5] = ["ddos", "heavy-hitter", "conntrack", "token-bucket", "port-knock"];

/// Two workers over one, under each technique that was run.
#[derive(serde::Serialize)]
pub struct Row {
    program: &'static str,
    traffic: &'static str,
    one_worker_mpps: f64,
    scr: f64,
    in_turns: f64,
    rss: f64,
    sequencer: Option<f64>,
    lock_per_flow: Option<f64>,
    lock_per_batch: Option<f64>,
    atomics: Option<f64>,
    /// Of a cache line, in the median round.
    round_trip_ns: u64,
}

/// Gives the program a million flows, so that its table is full and far larger than any cache.
fn filled<P: Program>(program: P) -> P {
    let mut run = Sequential::new(program, 0);
    for event in (0..LIVE_FLOWS).filter_map(|flow| P::event(&segment(flow, 0, false), 0)) {
        run.apply(&event, Duration::ZERO);
    }
    run.into_state()
}

fn measure<P: Program<Verdict: Send>>(
    bench: &Bench,
    work: u64,
    (name, mix): (&'static str, Mix),
    program: P,
) -> Result<Row> {
    let mut techniques = vec![Replicated, InTurns, Sharded];
    // Each of the others would take more copies of a large table.
    if mix != Mix::Churning {
        techniques.extend([Sequenced { records: 2, loss: 0.0 }, LockPerFlow, LockPerBatch]);
        techniques.extend(matches!(name, "ddos" | "heavy-hitter").then_some(Atomics));
    }
    let program = if mix == Mix::Churning { filled(program) } else { program };
    let traffic = Traffic::new(mix, name == "conntrack");
    let result = compare(bench, &program, &techniques, work, &traffic)?;
    let speedup = |index: usize| result.speedups.get(index).copied();
    Ok(Row {
        program: name,
        traffic: mix.name(),
        one_worker_mpps: result.one_worker,
        scr: result.speedups[0],
        in_turns: result.speedups[1],
        rss: result.speedups[2],
        sequencer: speedup(3),
        lock_per_flow: speedup(4),
        lock_per_batch: speedup(5),
        atomics: speedup(6),
        round_trip_ns: result.round_trip_ns,
    })
}

pub fn rows(bench: &Bench, work: u64, mixes: &[Mix]) -> Result<Vec<Row>> {
    let cases = NAMES.into_iter().flat_map(|name| mixes.iter().map(move |&mix| (name, mix)));
    let row = |case @ (name, mix)| {
        let usual = DdosConfig::default().capacity;
        let capacity = if mix == Mix::Churning { LIVE_FLOWS as usize } else { usual };
        macro_rules! measure {
            ($program:ident, $config:ident $(, $field:ident = $value:expr)?) => {{
                let mut config = $config::default();
                config.capacity = capacity;
                $(config.$field = $value;)?
                measure(bench, work, case, $program::new(&config))
            }};
        }
        match name {
            "ddos" => measure!(Ddos, DdosConfig),
            "heavy-hitter" => measure!(HeavyHitter, HeavyHitterConfig),
            "conntrack" => measure!(Conntrack, ConntrackConfig),
            "token-bucket" => measure!(TokenBucket, TokenBucketConfig),
            _ => measure!(PortKnock, PortKnockConfig, ports = vec![SERVER_PORT]),
        }
    };
    cases.map(row).collect()
}

pub fn print(rows: &[Row], work: u64) {
    let mut table = Table::new([
        "Program",
        "Traffic",
        "One worker, Mpps",
        "SCR",
        "In turns",
        "Sequencer",
        "RSS",
        "Lock per flow",
        "Lock per batch",
        "Atomics",
        "Round trip, ns",
    ]);
    let mut model =
        Table::new(["Program", "Traffic", "t, ns", "c2, ns", "4 cores", "8 cores", "16 cores"]);
    for row in rows {
        let names = || [row.program, row.traffic].map(String::from).into_iter();
        let always = [row.one_worker_mpps, row.scr, row.in_turns].map(Some).into_iter();
        let others =
            [row.sequencer, Some(row.rss), row.lock_per_flow, row.lock_per_batch, row.atomics];
        let figures = always.chain(others).map(|it| it.map(figure).unwrap_or_default());
        table.row(names().chain(figures).chain([row.round_trip_ns.to_string()]));

        // k cores reach k / (t + (k - 1) c2), and here k is 1 or 2.
        let whole = 1000.0 / row.one_worker_mpps;
        let replay = whole * (2.0 / row.scr - 1.0);
        let predicted =
            [4.0, 8.0, 16.0].map(|k| format!("{:.1}", k * whole / (whole + (k - 1.0) * replay)));
        model.row(names().chain([whole, replay].map(|it| format!("{it:.0}"))).chain(predicted));
    }
    println!("Two workers over one, with {work} ns of other work per packet\n\n{table}");
    println!("The paper's model, fitted to those. The speed-ups are PREDICTIONS.\n\n{model}");
}
