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
use std::sync::{Arc, Mutex, PoisonError};
use std::thread;
use std::time::Duration;

use balancer::{Backends, Balancer, Cluster, Connections};
use ixy_nf::cli::{self, clap};
use ixy_nf::net::SettingsFile;
use ixy_nf::{HandlerResult, RunHandle};

const DEMONSTRATION_BACKENDS: &str = "1 02:00:00:00:01:01\n1 02:00:00:00:01:02";
const LONGEST_FILE_MIB: u32 = 16;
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
    let runner = options.common.builder().outlive_failed_ports(true).open()?;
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
    let capacity = options.connections as usize;
    let connections = Connections::new(runner.workers(), capacity, idle_timeout);
    let cluster = Arc::new(Cluster::new(&options.service, backends.clone(), connections));
    let running = runner.start(|_worker| Balancer::new(cluster.clone()))?;
    let Some(path) = options.backends else { return options.common.watch(running) };

    let (run, handled) = (running.handle(), Mutex::new(Ok(backends)));
    let file = Arc::new(BackendFile { path, ports: run.ports().len(), cluster, handled });
    let reloaded = file.clone();
    run.add_command("reload", "reload", move |_| Ok(reloaded.reload()?));
    thread::scope(|scope| {
        scope.spawn(|| file.follow(&run));
        options.common.watch(running)
    })
}

struct BackendFile {
    path: PathBuf,
    ports: usize,
    cluster: Arc<Cluster>,
    /// What the file said when it was last acted on.
    handled: Mutex<Result<Backends, String>>,
}

impl BackendFile {
    fn reload(&self) -> Result<String, String> {
        let mut handled = self.handled.lock().unwrap_or_else(PoisonError::into_inner);
        *handled = read_backends(&self.path, self.ports);
        self.apply(&handled)
    }

    /// Takes up changes by itself, until the run ends.
    fn follow(&self, run: &RunHandle) {
        let mut previous = None;
        while !run.wait(FILE_INTERVAL) {
            let mut handled = self.handled.lock().unwrap_or_else(PoisonError::into_inner);
            let current = read_backends(&self.path, self.ports);
            // A file that is being written does not read the same twice.
            if previous.as_ref() == Some(&current) && current != *handled {
                match self.apply(&current) {
                    Ok(news) => tracing::info!("{news}"),
                    Err(error) => tracing::warn!("{error}"),
                }
                handled.clone_from(&current);
            }
            previous = Some(current);
        }
    }

    fn apply(&self, read: &Result<Backends, String>) -> Result<String, String> {
        let backends =
            read.as_ref().map_err(|error| format!("{error}; the back ends stay as they were"))?;
        self.cluster.set_backends(backends.clone());
        Ok(format!("{}: now {backends}", self.path.display()))
    }
}

fn read_backends(path: &Path, ports: usize) -> Result<Backends, String> {
    let name = path.display();
    if path.metadata().is_ok_and(|file| !file.is_file()) {
        return Err(format!("{name} cannot be read again for changes; give a regular file"));
    }
    let file = SettingsFile::read(path, LONGEST_FILE_MIB).map_err(|error| error.to_string())?;
    Backends::read(&file, ports).map_err(|error| format!("{name}: {error}"))
}
