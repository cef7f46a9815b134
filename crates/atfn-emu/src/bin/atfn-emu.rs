//! Serves a software NIC to QEMU over vfio-user.

use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::os::fd::AsFd;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result};
use atfn_emu::vfio_user::{Outcome, Server};
use atfn_emu::wire::Tap;
use atfn_emu::{Chip, Nic, Quirk};
use clap::Parser;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::signal::{SigSet, Signal};
use nix::sys::signalfd::SignalFd;

/// Serves a software NIC to QEMU's vfio-user-pci device.
///
/// Ends when QEMU hangs up, or on SIGINT or SIGTERM. It then prints what happened to the frames,
/// and fails if the guest's driver made a mistake. SIGUSR1 pulls the cable out, or plugs it back in.
#[derive(Parser)]
#[command(version)]
struct Arguments {
    /// 82599 or x710.
    #[arg(long)]
    chip: Chip,
    /// The socket to create, for one client.
    #[arg(long, value_name = "PATH")]
    socket: PathBuf,
    /// The TAP interface at the other end of the wire; without one the wire is silent.
    #[arg(long, value_name = "NAME")]
    tap: Option<String>,
    /// The most frames a second on the wire. They are then dropped if they find no descriptor,
    /// instead of waiting for one.
    #[arg(long, value_name = "PPS", value_parser = clap::value_parser!(u64).range(1..))]
    rate: Option<u64>,
    /// The address in the EEPROM.
    #[arg(long, value_parser = parse_address, default_value = "02:00:00:00:00:01")]
    mac: [u8; 6],
    /// Which port of its card the NIC is.
    #[arg(long, default_value_t = 0)]
    function: u8,
    /// Another PCI device id than that of the chip's SFP+ card, in hexadecimal.
    #[arg(long, value_name = "ID", value_parser = parse_id)]
    device_id: Option<u16>,
    /// Habits of real cards: all, or names joined by +, such as slow-link+crosstalk.
    #[arg(long, default_value = "none")]
    quirks: String,
    /// Decides when the quirks strike.
    #[arg(long, default_value_t = 0)]
    seed: u64,
    /// Lists every register write in this file, as seconds, offset and value.
    #[arg(long, value_name = "FILE")]
    trace: Option<PathBuf>,
}

fn parse_address(text: &str) -> Result<[u8; 6], &'static str> {
    let bytes: Option<Vec<u8>> =
        text.split(':').map(|byte| u8::from_str_radix(byte, 16).ok()).collect();
    bytes.and_then(|bytes| bytes.try_into().ok()).ok_or("an address looks like 02:00:00:00:00:01")
}

fn parse_id(text: &str) -> Result<u16, &'static str> {
    u16::from_str_radix(text.trim_start_matches("0x"), 16).map_err(|_| "an id looks like 0x10fb")
}

fn build(arguments: &Arguments) -> Result<Nic> {
    let mut builder =
        Nic::builder(arguments.chip).mac_address(arguments.mac).function(arguments.function);
    builder = builder.quirks(Quirk::parse_list(&arguments.quirks)?, arguments.seed);
    if let Some(name) = &arguments.tap {
        let tap = Tap::open(name)?;
        builder = builder.source(Box::new(tap.clone())).sink(Box::new(tap));
    }
    if let Some(id) = arguments.device_id {
        builder = builder.device_id(id);
    }
    if let Some(rate) = arguments.rate {
        builder = builder.rate(rate);
    }
    if arguments.trace.is_some() {
        builder = builder.trace();
    }
    Ok(builder.build()?)
}

/// The signals, and the cable that one of them moves.
struct Signals {
    descriptor: SignalFd,
    plugged: bool,
}

impl Signals {
    fn block() -> Result<Self> {
        let signals = SigSet::from_iter([Signal::SIGINT, Signal::SIGTERM, Signal::SIGUSR1]);
        signals.thread_block()?;
        Ok(Self { descriptor: SignalFd::new(&signals)?, plugged: true })
    }

    /// Takes one signal, and returns whether to go on.
    fn take(&mut self, nic: &Nic) -> Result<bool> {
        let signal = self.descriptor.read_signal()?;
        let moves_cable = signal.is_some_and(|signal| signal.ssi_signo == Signal::SIGUSR1 as u32);
        self.plugged ^= moves_cable;
        nic.set_link(self.plugged);
        Ok(moves_cable)
    }
}

/// `None` if a signal ends the wait.
fn accept(listener: &UnixListener, signals: &mut Signals, nic: &Nic) -> Result<Option<UnixStream>> {
    loop {
        let watched = [listener.as_fd(), signals.descriptor.as_fd()];
        let mut watched = watched.map(|fd| PollFd::new(fd, PollFlags::POLLIN));
        poll(&mut watched, PollTimeout::NONE)?;
        if watched[0].any() == Some(true) {
            return Ok(Some(listener.accept()?.0));
        }
        if !signals.take(nic)? {
            return Ok(None);
        }
    }
}

fn serve(nic: &Nic, listener: UnixListener, mut signals: Signals) -> Result<()> {
    let Some(client) = accept(&listener, &mut signals, nic)? else { return Ok(()) };
    drop(listener);
    let mut server = Server::new(nic.clone());
    while server.serve(&client, Some(signals.descriptor.as_fd()))? == Outcome::Interrupted
        && signals.take(nic)?
    {}
    Ok(())
}

fn report(nic: &Nic) -> io::Result<()> {
    let (mut out, stats) = (io::stdout().lock(), nic.stats());
    writeln!(out, "rx_packets {}\nrx_bytes {}", stats.rx_packets, stats.rx_bytes)?;
    writeln!(out, "tx_packets {}\ntx_bytes {}", stats.tx_packets, stats.tx_bytes)?;
    for (direction, queues) in [("rx", &stats.rx_queue_packets), ("tx", &stats.tx_queue_packets)] {
        for (queue, packets) in queues.iter().enumerate() {
            writeln!(out, "{direction}_queue_{queue} {packets}")?;
        }
    }
    for (cause, frames) in stats.drops() {
        writeln!(out, "dropped_{} {frames}", cause.name())?;
    }
    writeln!(out, "interrupts {}\nviolations {}", stats.interrupts, stats.violations)?;
    nic.violations().iter().try_for_each(|violation| writeln!(out, "violation {violation}"))
}

fn write_trace(nic: &Nic, file: File) -> io::Result<()> {
    let mut file = BufWriter::new(file);
    nic.take_trace().iter().try_for_each(|write| writeln!(file, "{write}"))?;
    file.flush()
}

fn run(arguments: &Arguments) -> Result<()> {
    let cannot_create = |path: &Path| format!("cannot create {}", path.display());
    let nic = build(arguments)?;
    let trace = arguments
        .trace
        .as_deref()
        .map(|path| File::create(path).with_context(|| cannot_create(path)));
    let trace = trace.transpose()?;
    let signals = Signals::block()?;
    let socket = &arguments.socket;
    let listener = UnixListener::bind(socket).with_context(|| cannot_create(socket))?;

    let served = serve(&nic, listener, signals);
    // Whoever removed it first has done the job.
    let _ = fs::remove_file(socket);
    report(&nic)?;
    trace.map_or(Ok(()), |file| write_trace(&nic, file)).context("cannot write the trace")?;
    served?;
    nic.take_wire_error().map_or(Ok(()), Err)?;
    let first = nic.violations().into_iter().next();
    first.map_or(Ok(()), Err).context("the guest's driver made a mistake")
}

fn main() -> ExitCode {
    match run(&Arguments::parse()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("atfn-emu: {error:#}");
            ExitCode::FAILURE
        }
    }
}
