//! An IPv4 and IPv6 router. `docs/router.md` describes the route file.
//!
//! ```text
//! router af_packet:lan af_packet:wan --routes examples/router/routes.txt --workers 2 --ordered
//! ip route | router 03:00.0 03:00.1 --names eth0,eth1 --routes /dev/stdin
//! ```
#![forbid(unsafe_code)]

#[path = "router/mod.rs"]
mod router;

use std::fs::File;
use std::io::{BufWriter, Read, Write, stdout};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::Arc;

use ixy_nf::cli::{self, clap};
use ixy_nf::{Error, HandlerResult, PortControl};
use router::{Network, RouteFile, Router};

const LONGEST_FILE_MIB: u64 = 256;
const DEMONSTRATION_ROUTES: &str = "
    default via 198.51.100.2 dev 0
    198.51.100.2 dev 0 lladdr 02:00:00:00:01:00";

/// Routes IPv4 and IPv6 between its ports.
#[derive(clap::Parser)]
struct Options {
    #[command(flatten)]
    common: cli::Args,

    /// Routes, addresses and fixed neighbours [default on software NICs: all leaves by port 0]
    #[arg(long, value_name = "FILE")]
    routes: Option<PathBuf>,

    /// What `dev` calls the ports, in order [default: their interfaces or PCI addresses]
    #[arg(long, value_name = "LIST", value_delimiter = ',')]
    names: Vec<String>,

    /// Also route frames for other Ethernet addresses, such as those of a capture
    #[arg(long)]
    promiscuous: bool,

    /// Print the route file as it was understood, and exit
    #[arg(long, requires = "routes")]
    check: bool,
}

fn main() -> ExitCode {
    cli::main(run)
}

fn run(options: Options) -> HandlerResult {
    options.routes.iter().try_for_each(|file| options.common.ensure_unused(file))?;
    let runner = options.common.builder().spare_buffers(router::HELD_FRAMES).open()?;
    let ports = runner.ports();
    let names = port_names(options.names, ports)?;
    let file = match &options.routes {
        Some(path) => read_routes(path, &names)?,
        None if ports.iter().all(|port| port.name().starts_with("emu:")) => {
            RouteFile::parse(DEMONSTRATION_ROUTES.as_bytes(), &names)?
        }
        None => return Err("there are no routes; give --routes FILE".into()),
    };
    if options.check {
        let mut out = BufWriter::new(stdout());
        let written = write!(out, "{file}").and_then(|()| out.flush());
        return Ok(written.map_err(|error| Error::os("standard output", "write", error))?);
    }
    let promiscuous = options.promiscuous || options.routes.is_none();
    let network = Arc::new(Network::new(file, ports.iter().map(PortControl::mac_address)));
    options.common.watch(runner.start(|_worker| Router::new(network.clone(), promiscuous))?)
}

fn port_names(given: Vec<String>, ports: &[PortControl]) -> Result<Vec<String>, String> {
    let own_name = |port: &PortControl| {
        let name = port.name().split(',').next().unwrap_or_default();
        name.trim_start_matches("af_packet:").trim_start_matches("af_xdp:").to_owned()
    };
    match given.len() {
        0 => Ok(ports.iter().map(own_name).collect()),
        count if count == ports.len() => Ok(given),
        count => Err(format!("--names has {count} for {} ports; give one for each", ports.len())),
    }
}

fn read_routes(path: &Path, names: &[String]) -> Result<RouteFile, String> {
    let name = path.display();
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(LONGEST_FILE_MIB << 20 | 1).read_to_end(&mut bytes))
        .map_err(|error| format!("{name}: cannot read it: {error}"))?;
    if bytes.len() as u64 > LONGEST_FILE_MIB << 20 {
        return Err(format!("{name} is over {LONGEST_FILE_MIB} MiB; is it a route file?"));
    }
    let file = RouteFile::parse(&bytes, names).map_err(|error| format!("{name}: {error}"))?;
    if file.routes.is_empty() {
        return Err(format!("{name} has no routes; add one such as `default via ADDRESS dev 0`"));
    }
    for (what, line) in &file.warnings {
        tracing::warn!("{name}: {what} (first on line {line})");
    }
    tracing::info!("{name}: {} routes", file.routes.len());
    Ok(file)
}
