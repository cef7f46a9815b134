//! Counts the packets, bytes and times of every flow, and shows the busiest as it goes.
//!
//! ```text
//! monitor
//! monitor af_packet:eth1 --csv flows.csv --capture all.pcap
//! monitor 03:00.0 03:00.1 --forward --workers 2
//! monitor --read trace.pcapng --json
//! ```
#![forbid(unsafe_code)]

#[path = "monitor/mod.rs"]
mod monitor;

use std::fs::File;
use std::io::{BufWriter, Write, stdout};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::{Arc, Mutex, mpsc};
use std::thread;

use ixy_nf::cli::{self, clap};
use ixy_nf::emu::wire::{CaptureReader, CaptureWriter, ensure_distinct};
use ixy_nf::{Error, HandlerResult, PortConfig};
use monitor::findings::Findings;
use monitor::flows::Census;
use monitor::watcher::Watcher;

/// Counts the packets, bytes and times of every flow that arrives on the ports.
#[derive(clap::Parser)]
struct Options {
    #[command(flatten)]
    common: cli::Args,

    /// Send frames on between pairs of ports, as the forwarder does, instead of only listening
    #[arg(long)]
    forward: bool,

    /// Read a capture instead of ports, with its own times and frames of any length
    #[arg(long, value_name = "FILE", conflicts_with_all = ["ports", "forward", "capture"])]
    read: Option<PathBuf>,

    /// Write every frame to this pcap file
    #[arg(long, value_name = "FILE")]
    capture: Option<PathBuf>,

    /// Write every flow to this file at the end
    #[arg(long, value_name = "FILE")]
    csv: Option<PathBuf>,

    /// How many flows to show, each second and in the summary
    #[arg(long, value_name = "N", default_value_t = 5)]
    top: usize,

    /// The most flows to keep; packets of further ones are counted as untracked
    #[arg(long, value_name = "N", default_value_t = 1_000_000)]
    max_flows: usize,
}

impl Options {
    /// Refuses outputs that would destroy an input or mix with the report.
    fn check_outputs(&self) -> HandlerResult {
        for output in self.capture.iter().chain(&self.csv) {
            if output == Path::new("-") {
                return Err("standard output is for the report; name a file or a pipe".into());
            }
            self.common.ensure_unused(output)?;
            self.read.iter().try_for_each(|input| ensure_distinct(input, output))?;
        }
        Ok(())
    }

    fn read_capture(&self, mut capture: CaptureReader, csv: Option<Csv>) -> HandlerResult {
        let mut census = Census::new(self.max_flows);
        // What came before a damaged record is still reported.
        let outcome = loop {
            match capture.next_record() {
                Ok(Some(record)) => {
                    census.count(record.frame, record.original_len, record.timestamp)
                }
                end => break end.map(drop),
            }
        };
        census.oddities.skipped = capture.skipped();
        let findings = Findings::new(census, self.top);
        csv.map(|csv| csv.write(&findings)).transpose()?;
        let text =
            if self.common.json { serde_json::to_string(&findings)? } else { findings.to_string() };
        writeln!(stdout(), "{}", text.trim_end())
            .map_err(|error| Error::os("standard output", "write the report", error))?;
        Ok(outcome?)
    }

    fn watch_ports(&self) -> HandlerResult {
        let mut config = PortConfig::default();
        config.timestamps = true;
        let runner = self.common.builder().port_config(config).open()?;
        let csv = self.csv.clone().map(Csv::create).transpose()?;
        if let (Some(csv), Some(capture)) = (&self.csv, &self.capture) {
            let remedy = "--csv and --capture name one file; give each its own";
            ensure_distinct(csv, capture).map_err(|_| remedy)?;
        }
        let capture = self.capture.as_ref().map(CaptureWriter::create).transpose()?;
        let capture = capture.map(|writer| Arc::new(Mutex::new(writer)));

        let (parts, collected) = mpsc::sync_channel(4 * runner.workers());
        let (max_flows, top) = (self.max_flows, self.top);
        let collect = move || monitor::view::collect(&collected, max_flows, top);
        let collector = thread::Builder::new().spawn(collect)?;
        let watcher = Watcher::new(parts, capture.clone(), self.forward);
        let running = runner.start(move |_worker| watcher.clone())?;

        let mut written = Ok(());
        self.common.watch_with(running, |_| {
            let findings = Findings::new(collector.join().expect("collecting cannot fail"), top);
            written = csv.map_or(Ok(()), |csv| csv.write(&findings));
            findings
        })?;
        if let Some(Ok(writer)) = capture.and_then(Arc::into_inner).map(Mutex::into_inner) {
            writer.finish()?;
        }
        Ok(written?)
    }
}

/// It is created before the run, so that a bad name does not cost the results.
struct Csv(PathBuf, File);

impl Csv {
    fn create(path: PathBuf) -> ixy_nf::Result<Self> {
        let file =
            File::create(&path).map_err(|error| Error::os(path.display(), "create it", error));
        Ok(Self(path, file?))
    }

    fn write(self, findings: &Findings) -> ixy_nf::Result<()> {
        let written = findings.write_csv(BufWriter::new(self.1));
        written.map_err(|error| Error::os(self.0.display(), "write the flows", error))
    }
}

fn main() -> ExitCode {
    cli::main(|options: Options| {
        options.check_outputs()?;
        let Some(file) = &options.read else { return options.watch_ports() };
        let capture = CaptureReader::open(file)?;
        options.read_capture(capture, options.csv.clone().map(Csv::create).transpose()?)
    })
}
