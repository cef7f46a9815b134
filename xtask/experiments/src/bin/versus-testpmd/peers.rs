//! memif and vhost-user. Frames circle between a contender and its peer, which is always testpmd.

use std::cell::RefCell;
use std::process::{Command, Stdio};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use ixy_experiments::{Table, interleaved_medians};
use ixy_nf::{Pool, PortConfig, RxQueue, TxQueue};
use tempfile::TempDir;

use crate::pausable::Pausable;
use crate::testpmd::Testpmd;

/// Slots in every ring, which is what DPDK's memif has by default.
const RING: usize = 1024;
const BURST: usize = 32;
/// How many bursts circle.
const BURSTS: usize = 16;
const ROUNDS: usize = 7;
const WARM_UP: Duration = Duration::from_millis(20);
const TIME: Duration = Duration::from_millis(100);

/// What the contender is.
#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Side {
    MemifServer,
    MemifClient,
    VirtioUser,
}

#[derive(Debug, Clone, Copy, PartialEq)]
enum Program {
    Ours,
    Testpmd,
    /// Our queues in a loop that times each burst, as testpmd can time its own.
    OursTimed,
    TestpmdTimed,
}

enum Contender {
    Ours(Pausable),
    Testpmd(Testpmd),
    Queues(Pool, RxQueue, TxQueue),
}

struct Race {
    program: Program,
    contender: Contender,
    peer: Testpmd,
    _folder: TempDir,
}

impl Race {
    /// Returns with both sides paused.
    fn start(program: Program, side: Side, len: usize, [near, far]: [usize; 2]) -> Result<Self> {
        let folder = tempfile::tempdir()?;
        let path = folder.path().join("socket").display().to_string();
        let memif = |role| format!("net_memif0,role={role},socket={path},socket-abstract=no");
        let (name, device, peer_device) = match side {
            Side::MemifServer => (format!("memif:{path}"), memif("server"), memif("client")),
            Side::MemifClient => {
                (format!("memif:{path},role=client"), memif("client"), memif("server"))
            }
            Side::VirtioUser => (
                format!("virtio_user:{path}"),
                format!("net_virtio_user0,path={path},queue_size={RING}"),
                format!("net_vhost0,iface={path}"),
            ),
        };
        let start_peer = || Testpmd::start(&peer_device, RING, far, folder.path());
        // DPDK's clients do not try twice, so the server comes first.
        let early_peer = (side != Side::MemifServer).then(start_peer).transpose()?;
        let mut contender = match program {
            Program::Ours => Contender::forwarder(&name, near)?,
            Program::OursTimed => Contender::queues(&name)?,
            _ => Contender::Testpmd(Testpmd::start(&device, RING, near, folder.path())?),
        };
        let mut peer = early_peer.map_or_else(start_peer, Ok)?;
        peer.wait_for_link()?;
        if let Contender::Testpmd(testpmd) = &mut contender {
            testpmd.wait_for_link()?;
            testpmd.ask("start", "packet forwarding")?;
        }
        // A memif client offers buffers only as it polls, and the first frames must find some.
        peer.ask("start", "packet forwarding")?;
        thread::sleep(WARM_UP);
        peer.ask("stop", "Done.")?;
        peer.ask(&format!("set txpkts {len}\nstart tx_first {BURSTS}"), "packet forwarding")?;
        thread::sleep(WARM_UP);
        let race = Self { program, contender, peer, _folder: folder };
        race.processes().try_for_each(Pausable::pause)?;
        Ok(race)
    }

    fn processes(&self) -> impl Iterator<Item = &Pausable> {
        let contender = match &self.contender {
            Contender::Ours(process) | Contender::Testpmd(Testpmd { process, .. }) => Some(process),
            Contender::Queues(..) => None,
        };
        contender.into_iter().chain([&self.peer.process])
    }

    /// Millions of frames a second, or for a timed program nanoseconds for each.
    fn measure(&mut self) -> Result<f64> {
        self.processes().try_for_each(Pausable::resume)?;
        thread::sleep(WARM_UP);
        let figure = match (&mut self.contender, self.program) {
            (Contender::Queues(pool, rx, tx), _) => time_per_frame(pool, rx, tx)?,
            (Contender::Testpmd(testpmd), Program::TestpmdTimed) => testpmd.time_per_frame(TIME)?,
            _ => {
                self.peer.rate()?;
                thread::sleep(TIME);
                self.peer.rate()? / 1e6
            }
        };
        self.processes().try_for_each(Pausable::pause)?;
        ensure!(figure.is_finite() && figure > 0.0, "no frame circles with {:?}", self.program);
        Ok(figure)
    }
}

impl Contender {
    fn forwarder(name: &str, core: usize) -> Result<Self> {
        let arguments = format!("forward {name} --cores {core} --ring-size {RING}");
        let mut command = Command::new(std::env::current_exe()?);
        command.args(arguments.split_whitespace()).stdout(Stdio::null()).stderr(Stdio::null());
        Ok(Self::Ours(Pausable(command.spawn()?)))
    }

    fn queues(name: &str) -> Result<Self> {
        let (pool, mut config) = (Pool::builder().build()?, PortConfig::default());
        (config.rx_ring_size, config.tx_ring_size) = (RING, RING);
        let mut port = ixy_nf::open(name, &pool, &config)?;
        Ok(Self::Queues(pool, port.rx_queue(0)?, port.tx_queue(0)?))
    }
}

fn time_per_frame(pool: &Pool, rx: &RxQueue, tx: &mut TxQueue) -> Result<f64> {
    let (mut batch, mut busy, mut frames) = (pool.batch(BURST), Duration::ZERO, 0);
    let start = Instant::now();
    let mut before = start;
    while before - start < TIME {
        let received = rx.recv(&mut batch)?;
        while !batch.is_empty() {
            tx.send(&mut batch)?;
        }
        let after = Instant::now();
        if received > 0 {
            (busy, frames) = (busy + (after - before), frames + received);
        }
        before = after;
    }
    Ok(busy.as_nanos() as f64 / frames as f64)
}

/// The contender runs on the first core, which is the caller's, and its peer on the second.
pub fn compare(sides: &[Side], cores: [usize; 2]) -> Result<()> {
    const PROGRAMS: [Program; 4] =
        [Program::Ours, Program::Testpmd, Program::OursTimed, Program::TestpmdTimed];
    let mut table = Table::new([
        "Port",
        "Bytes",
        "ixy-nf, Mpps",
        "testpmd, Mpps",
        "Ratio",
        "ixy-nf, ns",
        "testpmd, ns",
    ]);
    for &side in sides {
        for len in [64, 1500] {
            let start = |program| Race::start(program, side, len, cores).map(RefCell::new);
            let races = PROGRAMS.into_iter().map(start).collect::<Result<Vec<_>>>()?;
            let figures = interleaved_medians(ROUNDS, &races, |race| race.borrow_mut().measure())?;
            let label = match side {
                Side::MemifServer => "memif, server",
                Side::MemifClient => "memif, client",
                Side::VirtioUser => "virtio_user",
            };
            let cells = [figures[0], figures[1], figures[0] / figures[1], figures[2], figures[3]];
            let cells = cells.map(|cell| format!("{cell:.2}"));
            table.row([label.into(), len.to_string()].into_iter().chain(cells));
        }
    }
    println!("{table}\nThe ratio is our rate over dpdk-testpmd's (goal: at least 1, aim: 1.25).");
    Ok(())
}
