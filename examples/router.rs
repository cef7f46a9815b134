//! An IPv4 and IPv6 router. `docs/router.md` describes the route file.
//!
//! ```text
//! router af_packet:lan af_packet:wan --routes examples/router/routes.txt --workers 2 --ordered
//! ip route | router 03:00.0 03:00.1 --names eth0,eth1 --routes /dev/stdin
//! ```
#![forbid(unsafe_code)]

#[path = "router/mod.rs"]
mod router;

use std::io::{BufWriter, Write, stdout};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use ixy_nf::cli::{self, clap};
use ixy_nf::net::{Setting, SettingsFile};
use ixy_nf::{Error, ErrorKind, HandlerResult, PortControl};
use router::{Network, RouteFile, Router};

const LONGEST_FILE_MIB: u32 = 256;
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
    if let Some(path) = options.routes.as_ref().filter(|_| options.check) {
        return check(path, &options);
    }
    let runner = options.common.builder().outlive_failed_ports(true).open()?;
    let names = port_names(&options.names, runner.ports())?;
    let promiscuous = options.promiscuous;
    let Some(path) = options.routes else {
        if !runner.ports().iter().all(|port| port.name().starts_with("emu:")) {
            return Err("there are no routes; give --routes FILE".into());
        }
        let file = RouteFile::parse(&SettingsFile::new("routes", DEMONSTRATION_ROUTES), &names)?;
        let router = Router::new(Setting::new(Network::new(file, true)?));
        return options.common.watch(runner.start(|_worker| router.clone())?);
    };
    let load = move || {
        let file = ensure_routes(read(&path, &names)?, &path)?;
        let count = file.routes.len();
        Network::new(file, promiscuous).map(|network| (network, count))
    };
    let mut network = Setting::new(load()?.0);
    let router = Router::new(network.clone());
    let running = runner.start(move |_worker| router.clone())?;
    running.handle().add_command("reload", "reload", move |_| {
        let (new, count) = load()?;
        network.replace(new);
        // This clone would otherwise keep the old table in memory.
        network.refresh();
        Ok(format!("{count} routes"))
    });
    options.common.watch(running)
}

fn check(path: &Path, options: &Options) -> HandlerResult {
    let names = match options.common.ports.is_empty() && !options.names.is_empty() {
        true => options.names.clone(),
        false => port_names(&options.names, options.common.builder().open()?.ports())?,
    };
    let file = read(path, &names)?;
    let file = if file.warnings.is_empty() { ensure_routes(file, path)? } else { file };
    let mut out = BufWriter::new(stdout());
    let written = write!(out, "{file}").and_then(|()| out.flush());
    Ok(written.map_err(|error| Error::os("standard output", "write", error))?)
}

fn port_names(given: &[String], ports: &[PortControl]) -> Result<Vec<String>, String> {
    let own_name = |port: &PortControl| {
        let name = port.name().split(',').next().unwrap_or_default();
        let interface =
            ["af_packet:", "af_xdp:", "tap:"].iter().find_map(|it| name.strip_prefix(it));
        interface.unwrap_or(name).to_owned()
    };
    match given.len() {
        0 => Ok(ports.iter().map(own_name).collect()),
        count if count == ports.len() => Ok(given.to_vec()),
        count => Err(format!("--names has {count} for {} ports; give one for each", ports.len())),
    }
}

fn read(path: &Path, names: &[String]) -> ixy_nf::Result<RouteFile> {
    let text = SettingsFile::read(path, LONGEST_FILE_MIB)?;
    let file = RouteFile::parse(&text, names)?;
    for (what, line) in &file.warnings {
        tracing::warn!("{text}: {what} (first on line {line})");
    }
    tracing::info!("{text}: {} routes", file.routes.len());
    Ok(file)
}

fn ensure_routes(file: RouteFile, path: &Path) -> ixy_nf::Result<RouteFile> {
    if file.routes.is_empty() {
        let error = Error::new(ErrorKind::InvalidInput, path.display(), "it has no routes");
        return Err(error.with_remedy("add one such as `default via ADDRESS dev 0`"));
    }
    Ok(file)
}
