//! A layer-4 load balancer. `docs/balancer.md` describes its place in a network.
//!
//! ```text
//! balancer 03:00.0 03:00.1 03:00.2 03:00.3 --backends backends.txt --service 192.0.2.80
//! ```
#![forbid(unsafe_code)]

#[path = "balancer/mod.rs"]
mod balancer;

use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;
use std::{fs, thread};

use balancer::{Backends, Balancer, Cluster, Connections};
use ixy_nf::cli::{self, clap};
use ixy_nf::{HandlerResult, RunHandle};

const DEMONSTRATION_BACKENDS: &str = "1 02:00:00:00:01:01\n1 02:00:00:00:01:02";
const FILE_INTERVAL: Duration = Duration::from_millis(200);

/// Spreads the TCP and UDP connections that come in by port 0 over back ends on the other ports.
#[derive(clap::Parser)]
struct Options {
    #[command(flatten)]
    common: cli::Args,

    /// Lines of `PORT MAC [WEIGHT]`; changes take effect while running [default on software NICs:
    /// two on port 1]
    #[arg(long, value_name = "FILE")]
    backends: Option<PathBuf>,

    /// The addresses that the back ends share [default: every address]
    #[arg(long, value_name = "LIST", value_delimiter = ',')]
    service: Vec<IpAddr>,

    /// The most connections to remember
    #[arg(long, value_name = "N", default_value_t = 1 << 20)]
    #[arg(value_parser = clap::value_parser!(u32).range(1..))]
    connections: u32,

    /// Forget a connection whose client has been silent for this long
    #[arg(long, value_name = "SECONDS", default_value_t = 900)]
    #[arg(value_parser = clap::value_parser!(u32).range(1..))]
    idle_timeout: u32,
}

fn main() -> ExitCode {
    cli::main(run)
}

fn run(options: Options) -> HandlerResult {
    let runner = options.common.builder().open()?;
    let ports = runner.ports();
    if ports.len() < 2 {
        return Err("there is one port; give one for the clients, then those of back ends".into());
    }
    let backends = match &options.backends {
        Some(path) => read_backends(path, ports.len())?,
        None if ports.iter().all(|port| port.name().starts_with("emu:")) => {
            Backends::parse(DEMONSTRATION_BACKENDS, ports.len())?
        }
        None => return Err("there are no back ends; give --backends FILE".into()),
    };
    let idle_timeout = Duration::from_secs(options.idle_timeout.into());
    let connections = Connections::new(options.connections as usize, idle_timeout);
    let cluster = Arc::new(Cluster::new(&options.service, backends.clone(), connections));
    let running = runner.start(|_worker| Balancer::new(cluster.clone()))?;
    let handle = running.handle();
    thread::scope(|scope| {
        if let Some(path) = &options.backends {
            scope.spawn(|| follow_file(path, backends, &cluster, &handle));
        }
        options.common.watch(running)
    })
}

/// The control thread.
fn follow_file(path: &Path, first: Backends, cluster: &Cluster, run: &RunHandle) {
    let mut handled = Ok(first);
    let mut previous = handled.clone();
    while !run.wait(FILE_INTERVAL) {
        let current = read_backends(path, run.ports().len());
        // A file that is being written does not read the same twice.
        if current == previous && current != handled {
            match &current {
                Ok(backends) => {
                    cluster.set_backends(backends.clone());
                    tracing::info!("{}: now {backends}", path.display());
                }
                Err(error) => tracing::warn!("{error}; the back ends stay as they were"),
            }
            handled = current.clone();
        }
        previous = current;
    }
}

fn read_backends(path: &Path, ports: usize) -> Result<Backends, String> {
    let name = path.display();
    if path.metadata().is_ok_and(|file| !file.is_file()) {
        return Err(format!("{name} cannot be read again for changes; give a regular file"));
    }
    let bytes = fs::read(path).map_err(|error| format!("{name}: cannot read it: {error}"))?;
    Backends::parse(&String::from_utf8_lossy(&bytes), ports)
        .map_err(|error| format!("{name}: {error}"))
}
