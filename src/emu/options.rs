//! From the options of an `emu:` name to a NIC with its wires.

use std::ffi::OsStr;
use std::fmt::Display;
use std::ops::RangeBounds;
use std::path::{self, Path, PathBuf};
use std::time::Duration;

use atfn_emu::steering::{self, Release};
use atfn_emu::wire::{CaptureSource, CaptureWriter, Generator, Tap, ensure_distinct};
use atfn_emu::{Chip, Nic, NicBuilder, Quirk};

use super::SoftNic;
use crate::{Error, ErrorKind, Result};
use crate::{PortName, invalid};

const KNOWN: &[&str] = &[
    "rx_pcap",
    "tx_pcap",
    "precision",
    "loop",
    "gen",
    "flows",
    "count",
    "rate",
    "tap",
    "steering",
    "release",
    "quirks",
    "seed",
];

/// How long `release=drain` waits for a worker that does not report.
const DRAIN_DEADLINE: Duration = Duration::from_secs(1);

#[derive(Debug)]
pub(crate) struct Options {
    label: String,
    chip: Chip,
    rx_pcap: Option<PathBuf>,
    tx_pcap: Option<PathBuf>,
    nanoseconds: Option<bool>,
    passes: Option<u64>,
    frame_len: Option<u64>,
    flows: Option<u64>,
    count: Option<u64>,
    rate: Option<u64>,
    tap: Option<String>,
    steering: Option<Steering>,
    release: Option<Release>,
    quirks: Option<Vec<Quirk>>,
    seed: Option<u64>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Steering {
    Rss,
    FlowDirector,
    Atfn,
}

impl Options {
    pub fn parse(mut name: PortName) -> Result<Self> {
        let chip = chip_of(&name.label)?;
        let path = |value: &OsStr| Some(PathBuf::from(value));
        let quirks = name
            .take("quirks", "all, or names joined by +", |it| it.to_str().map(Quirk::parse_list))?;
        let options = Self {
            label: name.label.clone(),
            chip,
            rx_pcap: name.take("rx_pcap", "a file name", path)?,
            tx_pcap: name.take("tx_pcap", "a file name", path)?,
            nanoseconds: name.take("precision", "`micro` or `nano`", |unit| {
                (unit == "micro" || unit == "nano").then_some(unit == "nano")
            })?,
            passes: name.take("loop", "a number of passes, or 0 for no end", number(0..))?,
            frame_len: name.take("gen", "a frame length in bytes", number(0..1 << 32))?,
            flows: name.take(
                "flows",
                "a number of flows from 1 to 16777214",
                number(1..u64::from(Generator::MAX_FLOWS) + 1),
            )?,
            count: name.take("count", "a number of frames", number(0..))?,
            rate: name.take("rate", "a number of frames a second above 0", number(1..))?,
            tap: name.take("tap", "an interface name", |name| Some(name.to_str()?.to_owned()))?,
            steering: name.take("steering", "rss, flow-director or atfn", steering_of)?,
            release: name.take("release", "a time in microseconds, or `drain`", release_of)?,
            quirks: quirks.transpose().map_err(|error| invalid(&name.label, error))?,
            seed: name.take("seed", "a number", number(0..))?,
        };
        name.finish(KNOWN)?;
        options.check_combination()?;
        Ok(options)
    }

    fn check_combination(&self) -> Result<()> {
        let (file, generator, tap) =
            (self.rx_pcap.is_some(), self.frame_len.is_some(), self.tap.is_some());
        let sources = [file, generator, tap].into_iter().filter(|&given| given).count();
        let follows_senders = self.steering.is_some_and(|mode| mode != Steering::Rss);
        let is_atfn = self.steering == Some(Steering::Atfn);
        let mistakes = [
            (sources > 1, "only one of `rx_pcap`, `gen` and `tap` can be the source"),
            (tap && self.tx_pcap.is_some(), "only one of `tx_pcap` and `tap` can be the sink"),
            (!file && self.passes.is_some(), "`loop` needs `rx_pcap`"),
            (self.tx_pcap.is_none() && self.nanoseconds.is_some(), "`precision` needs `tx_pcap`"),
            (!generator && self.flows.is_some(), "`flows` needs `gen`"),
            (!generator && self.count.is_some(), "`count` needs `gen`"),
            (sources == 0 && self.rate.is_some(), "`rate` needs `rx_pcap`, `gen` or `tap`"),
            (follows_senders && self.chip != Chip::I82599, "this `steering` needs emu:82599"),
            (!is_atfn && self.release.is_some(), "`release` needs `steering=atfn`"),
            (self.quirks.is_none() && self.seed.is_some(), "`seed` needs `quirks`"),
        ];
        let mistake = mistakes.into_iter().find(|&(made, _)| made);
        mistake.map_or(Ok(()), |(_, cause)| Err(invalid(&self.label, cause)))
    }

    /// Whether the transmitted frames go to standard output.
    #[cfg(feature = "cli")]
    pub fn writes_to_stdout(&self) -> bool {
        self.tx_pcap.as_deref() == Some(Path::new("-"))
    }

    /// Whether `file` is a capture that this NIC reads or writes, under any name.
    #[cfg(feature = "cli")]
    pub fn uses(&self, file: &Path) -> bool {
        let mut captures = self.rx_pcap.iter().chain(&self.tx_pcap);
        captures.any(|it| ensure_distinct(it, file).is_err() || is_same_output(it, file))
    }

    fn wire_error(&self, error: impl Display) -> Error {
        Error::new(ErrorKind::Io, &self.label, error)
    }

    fn with_source(&self) -> Result<NicBuilder> {
        let quirks = self.quirks.iter().flatten().copied();
        let mut nic = Nic::builder(self.chip).quirks(quirks, self.seed.unwrap_or(0));
        if let Some(path) = &self.rx_pcap {
            let source = CaptureSource::open(path, self.passes.unwrap_or(1));
            nic = nic.source(Box::new(source.map_err(|error| self.wire_error(error))?));
        }
        if let Some(len) = self.frame_len {
            let generator = Generator::new(len as usize);
            let mut generator = generator.map_err(|error| invalid(&self.label, error))?;
            if let Some(flows) = self.flows {
                generator = generator.with_flows(flows as u32);
            }
            if let Some(count) = self.count {
                generator = generator.with_count(count);
            }
            nic = nic.source(Box::new(generator));
        }
        if let Some(name) = &self.tap {
            let tap = Tap::open(name).map_err(|error| self.wire_error(error))?;
            nic = nic.source(Box::new(tap.clone())).sink(Box::new(tap));
        }
        if self.steering == Some(Steering::Atfn) {
            let mut config = steering::Config::default();
            config.release = self.release.unwrap_or(config.release);
            nic = nic.steering(config);
        }
        Ok(self.rate.into_iter().fold(nic, NicBuilder::rate))
    }

    fn with_sink(&self, mut nic: NicBuilder, index: usize) -> Result<SoftNic> {
        if let Some(path) = &self.tx_pcap {
            let sink = match self.nanoseconds {
                Some(true) => CaptureWriter::create_with_nanoseconds(path),
                _ => CaptureWriter::create(path),
            };
            nic = nic.sink(Box::new(sink.map_err(|error| self.wire_error(error))?));
        }
        let follows_transmit = self.steering == Some(Steering::FlowDirector);
        Ok(SoftNic { follows_transmit, ..SoftNic::build(&self.label, nic, index)? })
    }
}

/// Builds NICs that will run together. No file is written until every input has opened and is
/// known not to be an output.
pub(crate) fn build_all(all: &[&Options]) -> Result<Vec<SoftNic>> {
    for (index, nic) in all.iter().enumerate() {
        for earlier in &all[..index] {
            if nic.rx_pcap.as_deref() == Some(Path::new("-")) && earlier.rx_pcap == nic.rx_pcap {
                return Err(invalid(&nic.label, "two ports cannot both read standard input"));
            }
            if let (Some(one), Some(other)) = (&earlier.tx_pcap, &nic.tx_pcap)
                && is_same_output(one, other)
            {
                let cause = format!("{} is the output of two ports", other.display());
                return Err(invalid(&nic.label, cause).with_remedy("give each its own file"));
            }
        }
        let Some(output) = &nic.tx_pcap else { continue };
        for input in all.iter().filter_map(|other| other.rx_pcap.as_ref()) {
            ensure_distinct(input, output).map_err(|error| invalid(&nic.label, error))?;
        }
    }
    let builders: Vec<_> = all.iter().map(|nic| nic.with_source()).collect::<Result<_>>()?;
    let nics = all.iter().zip(builders).enumerate();
    nics.map(|(index, (options, builder))| options.with_sink(builder, index)).collect()
}

pub(super) fn chip_of(label: &str) -> Result<Chip> {
    let chip = label.strip_prefix("emu:").and_then(|chip| chip.parse().ok());
    chip.ok_or_else(|| {
        invalid(label, "not a software NIC").with_remedy("use emu:82599 or emu:x710")
    })
}

fn steering_of(value: &OsStr) -> Option<Steering> {
    match value.to_str()? {
        "rss" => Some(Steering::Rss),
        "flow-director" => Some(Steering::FlowDirector),
        "atfn" => Some(Steering::Atfn),
        _ => None,
    }
}

fn release_of(value: &OsStr) -> Option<Release> {
    if value == "drain" {
        return Some(Release::OnDrain { deadline: DRAIN_DEADLINE });
    }
    number(0..)(value).map(|micros| Release::Timer(Duration::from_micros(micros)))
}

fn is_same_output(one: &Path, other: &Path) -> bool {
    // A file that does not exist yet is known by its folder and its name.
    let resolve = |file: &Path| {
        file.canonicalize().ok().or_else(|| {
            let file = path::absolute(file).ok()?;
            Some(file.parent()?.canonicalize().ok()?.join(file.file_name()?))
        })
    };
    resolve(one).is_some_and(|one| one != Path::new("/dev/null") && Some(one) == resolve(other))
}

fn number(range: impl RangeBounds<u64>) -> impl FnOnce(&OsStr) -> Option<u64> {
    move |value| value.to_str()?.parse().ok().filter(|number| range.contains(number))
}
