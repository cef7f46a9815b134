//! Order and latency from wire to wire, under Poisson arrivals on a software 82599.
//!
//! The workers take turns to step the NIC between batches, so that it needs no third core.

use std::io;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use ixy_experiments::{BusyWork, Plot, PlotFolder, Table, interleaved, median, percentile};
use ixy_nf::emu::wire::{Generator, Next, Sink, Source};
use ixy_nf::emu::{Chip, Nic, SoftNic};
use ixy_nf::{Batch, Context, Handler, HandlerResult};

use crate::meter::ReorderingMeter;
use crate::router::Router;
use crate::schedule::{Pace, Schedule};
use crate::{Sharing, network};

const ROUTES: &str = "default via 198.51.100.2 dev 0\n198.51.100.2 dev 0 lladdr 02:00:00:00:01:00";
/// Frames that are due in this time, while workers start and buffers are new, do not count.
const WARM_UP: Duration = Duration::from_millis(30);
const TRIAL: Duration = Duration::from_millis(40);
const DEADLINE: Duration = Duration::from_secs(10);
const MANY_FLOWS: u32 = 256;

pub fn order(rounds: usize) -> Result<Table> {
    let header = ["Bytes", "Mpps", "Flows"].into_iter().chain(Sharing::ALL.map(Sharing::name));
    let mut table = Table::new(header.chain(["Largest extent, shared"]));
    // Each size up to about the rate of 10 Gbit/s, or of the software NIC.
    for (size, rates) in [(60, &[0.1, 0.8, 2.0, 4.0][..]), (508, &[0.8, 2.0]), (1514, &[0.1, 0.8])]
    {
        for (&mpps, flows) in rates.iter().flat_map(|rate| [(rate, 1), (rate, MANY_FLOWS)]) {
            let load = Load { size, mpps, flows, work_ns: 0 };
            let results = interleaved(rounds, &Sharing::ALL, |&sharing| {
                Ok(reordering(&load.run(sharing)?, flows))
            })?;
            let shares = results.iter().map(|runs| median(runs.iter().map(|run| run.0)));
            let cells = [size.to_string(), mpps.to_string(), flows.to_string()].into_iter();
            let extent = median(results[0].iter().map(|run| run.1 as f64)).to_string();
            table.row(cells.chain(shares.map(|share| format!("{share:.3}"))).chain([extent]));
        }
    }
    Ok(table)
}

/// The percentage of packets that were reordered within their flow, and the largest extent.
fn reordering(departures: &[Departure], flows: u32) -> (f64, u64) {
    let flows = u64::from(flows);
    let mut meters: Vec<_> = (0..flows).map(|_| ReorderingMeter::default()).collect();
    for Departure { number, time, .. } in departures {
        meters[(number % flows) as usize].record(number / flows, *time);
    }
    let totals = || meters.iter().map(ReorderingMeter::totals);
    let reordered: u64 = totals().map(|flow| flow.reordered).sum();
    let extent = totals().map(|flow| flow.max_extent).max().unwrap_or(0);
    (100.0 * reordered as f64 / departures.len() as f64, extent)
}

pub fn latency(rounds: usize, plots: &PlotFolder) -> Result<Table> {
    let mut table = Table::new(["Mpps"].into_iter().chain(Sharing::ALL.map(Sharing::name)));
    let mut lines = Sharing::ALL.map(|sharing| (sharing.name(), Vec::new()));
    for mpps in [0.2, 0.5, 0.8, 1.0, 1.2] {
        let load = Load { size: 60, mpps, flows: MANY_FLOWS, work_ns: 1000 };
        let results = interleaved(rounds, &Sharing::ALL, |&sharing| {
            let departures = load.run(sharing)?;
            let times = || departures.iter().map(|left| (left.time - left.due).as_secs_f64() * 1e6);
            Ok([50.0, 99.0].map(|percent| percentile(times(), percent)))
        })?;
        let mut cells = vec![mpps.to_string()];
        for (runs, (_, points)) in results.iter().zip(&mut lines) {
            let [middle, tail] = [0, 1].map(|at| median(runs.iter().map(|run| run[at])));
            cells.push(format!("{middle:.1} / {tail:.0}"));
            points.push((mpps, middle));
        }
        table.row(cells);
    }
    let plot = Plot::new("Two workers, 1 us a packet", "Offered Mpps", "Median latency (us)");
    let plot = lines.into_iter().fold(plot, |plot, (name, points)| plot.line(name, points));
    plot.save(plots, "reordering-latency")?;
    Ok(table)
}

struct Load {
    size: usize,
    mpps: f64,
    flows: u32,
    /// On top of routing.
    work_ns: u64,
}

#[derive(Clone, Default)]
struct Departure {
    number: u64,
    due: Duration,
    time: Duration,
}

impl Load {
    fn run(&self, sharing: Sharing) -> Result<Vec<Departure>> {
        let work = BusyWork::nanoseconds(self.work_ns);
        let mut schedule = Schedule::new(Pace { rate: self.mpps * 1e6, poisson: true }, 1);
        let times = std::iter::repeat_with(|| {
            schedule.advance();
            schedule.due()
        });
        let due: Vec<_> = times.take_while(|&time| time < WARM_UP + TRIAL).collect();
        let count = due.len();
        // Written once, so that its pages are there.
        let mut departures = vec![Departure { number: 1, ..Departure::default() }; count];
        departures.clear();
        let wire = Arc::new(Mutex::new(Wire { epoch: Instant::now(), due, departures }));

        let generator = Generator::new(self.size)?.with_flows(self.flows);
        let source = Arrivals { generator, wire: wire.clone(), sent: 0 };
        let model = Nic::builder(Chip::I82599).source(Box::new(source));
        let nic = SoftNic::new("emu:82599", model.sink(Box::new(Exit(wire.clone()))).build()?);
        let settings = sharing.settings()?.manual_nic(nic.clone()).ring_size(4096);
        let runner = settings.duration(DEADLINE).open()?;
        let router = Router::new(network(ROUTES, runner.ports(), true)?);
        // The link takes a moment to come up.
        nic.device().delay(Duration::from_secs(1));
        nic.model().pause_source(false);
        wire.lock().unwrap().epoch = Instant::now();
        let stepper = Arc::new(Mutex::new((nic, Instant::now())));
        let running = runner.start(|_| {
            let router = router.clone();
            Stepping { router, work, stepper: stepper.clone(), wire: wire.clone() }
        });
        running?.join()?;
        let mut departures = std::mem::take(&mut wire.lock().unwrap().departures);
        ensure!(departures.len() == count, "{} of {count} frames left", departures.len());
        departures.retain(|frame| frame.due >= WARM_UP);
        Ok(departures)
    }
}

struct Wire {
    epoch: Instant,
    due: Vec<Duration>,
    departures: Vec<Departure>,
}

struct Arrivals {
    generator: Generator,
    wire: Arc<Mutex<Wire>>,
    sent: usize,
}

impl Source for Arrivals {
    fn next_frame(&mut self) -> io::Result<Next<'_>> {
        let wire = self.wire.lock().unwrap();
        if wire.due.get(self.sent).is_none_or(|&due| due > wire.epoch.elapsed()) {
            return Ok(Next::Pending);
        }
        self.sent += 1;
        self.generator.next_frame()
    }

    fn is_endless(&self) -> bool {
        true
    }
}

struct Exit(Arc<Mutex<Wire>>);

impl Sink for Exit {
    fn send(&mut self, frame: &[u8], _: Duration) -> io::Result<()> {
        let number = Generator::sequence_of(frame).ok_or(io::ErrorKind::InvalidData)?;
        let wire = &mut *self.0.lock().unwrap();
        let (due, time) = (wire.due[number as usize], wire.epoch.elapsed());
        wire.departures.push(Departure { number, due, time });
        Ok(())
    }
}

struct Stepping {
    router: Router,
    work: BusyWork,
    /// The NIC, and when it was last stepped.
    stepper: Arc<Mutex<(SoftNic, Instant)>>,
    wire: Arc<Mutex<Wire>>,
}

impl Handler for Stepping {
    fn handle(&mut self, batch: &mut Batch, cx: &mut Context) -> HandlerResult {
        self.work.run(batch.len());
        self.router.handle(batch, cx)
    }

    fn tick_interval(&self) -> Option<Duration> {
        Some(Duration::ZERO)
    }

    fn tick(&mut self, cx: &mut Context) -> HandlerResult {
        if let Ok(mut stepper) = self.stepper.try_lock() {
            let ((nic, last), now) = (&mut *stepper, Instant::now());
            nic.advance(now - std::mem::replace(last, now));
            let wire = self.wire.lock().unwrap();
            if wire.departures.len() == wire.due.len() {
                cx.stop();
            }
        }
        Ok(())
    }
}
