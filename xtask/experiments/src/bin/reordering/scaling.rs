//! One worker against two, draining a pre-filled ring. The NIC works between the timed stretches.

use std::fmt::Write;
use std::io;
use std::net::Ipv4Addr;
use std::sync::Arc;
use std::time::Instant;

use anyhow::Result;
use etherparse::PacketBuilder;
use ixy_experiments::{Feeder, NEAR, Table, cores, interleaved, median};
use ixy_nf::emu::wire::{Next, Source};
use ixy_nf::emu::{Chip, Nic, SoftNic};
use ixy_nf::net::{Setting, SettingsFile};
use ixy_nf::{Handler, handler_fn};

use crate::ipsec::database::Database;
use crate::ipsec::gateway::Gateway;
use crate::ipsec::key_file;
use crate::router::{Network, RouteFile, Router};

const OWN_MAC: [u8; 6] = [2, 0, 0, 0, 0, 1];
const ROUTES: usize = 1_000_000;
const GATEWAYS: u8 = 200;
const TUNNEL: &str = "
    tunnel test 203.0.113.1 203.0.113.2
      out 0x1001 000102030405060708090a0b0c0d0e0f 00000001
      in  0x1002 101112131415161718191a1b1c1d1e1f 00000002
    protect any any via test";
const RING_SIZE: usize = 4096;
const FILLINGS: usize = 60;

pub fn scaling(rounds: usize) -> Result<Table> {
    let router = Router::new(full_table()?);
    let mut table = Table::new([
        "Function",
        "Cores",
        "One worker, Mpps",
        "Two over one",
        "Runs",
        "The same, ordered",
        "Runs",
    ]);
    let router = || router.clone();
    compare(&mut table, rounds, "Router, a million routes", (1, 60), router)?;
    let keys = key_file::parse(&ixy_nf::net::SettingsFile::new("keys", TUNNEL))?;
    let database = Arc::new(Database::new(keys, None)?);
    for size in [60, 1400] {
        compare(&mut table, rounds, "IPsec gateway", (2, size), || Gateway::new(database.clone()))?;
    }
    Ok(table)
}

fn full_table() -> Result<Setting<Network>> {
    let (mut text, mut rng) = (String::new(), fastrand::Rng::with_seed(1));
    writeln!(text, "address 100.64.0.254/24 dev 0\ndefault via 100.64.0.1")?;
    for host in 1..=GATEWAYS {
        writeln!(text, "100.64.0.{host} dev 0 lladdr 02:00:00:00:01:{host:02x}")?;
    }
    let mut prefixes = std::collections::HashSet::new();
    while prefixes.len() < ROUTES {
        // As on the Internet, most are /24.
        let len = rng.u32(18..=32).min(24);
        let address = Ipv4Addr::from(destination(&mut rng).to_bits() & u32::MAX << (32 - len));
        if prefixes.insert((address, len)) {
            writeln!(text, "{address}/{len} via 100.64.0.{}", rng.u8(1..=GATEWAYS))?;
        }
    }
    let start = Instant::now();
    let file = RouteFile::parse(&SettingsFile::new("routes", text), &["wire".to_owned()])?;
    let network = Network::new(file, false)?;
    println!("{ROUTES} routes load in {:.2} s\n", start.elapsed().as_secs_f64());
    Ok(Setting::new(network))
}

fn destination(rng: &mut fastrand::Rng) -> Ipv4Addr {
    let blocks = [0x0100_0000..0x6400_0000, 0x8000_0000..0xa900_0000, 0xaa00_0000..0xe000_0000];
    let block = blocks[rng.usize(..blocks.len())].clone();
    rng.u32(block).into()
}

/// Adds a row for the runs in which the two cores shared a cache, and one for the others.
fn compare<H: Handler>(
    table: &mut Table,
    rounds: usize,
    name: &str,
    (ports, size): (usize, usize),
    make: impl Fn() -> H,
) -> Result<()> {
    let variants = [(1, false), (2, false), (2, true)];
    let runs = interleaved(rounds, &variants, |&(workers, ordered)| {
        let source = Scattered { rng: fastrand::Rng::with_seed(2), size, frame: Vec::new() };
        let model = Nic::builder(Chip::I82599).mac_address(OWN_MAC).source(Box::new(source));
        let mut nics = vec![SoftNic::new("emu:82599", model.build()?)];
        for _ in 1..ports {
            nics.push(SoftNic::from_name("emu:82599")?);
        }
        let feeder = Feeder::new(nics, RING_SIZE, FILLINGS);
        let settings = feeder.settings().cores(cores(2)?.into_iter().take(workers));
        let runner = settings.ordered(ordered).open()?;
        feeder.start();
        let running = runner.start(|_| {
            let (feeder, mut function) = (feeder.clone(), make());
            handler_fn(move |batch, cx| {
                feeder.wait_for_refill();
                function.handle(batch, cx)?;
                if !feeder.after(batch) {
                    cx.stop();
                }
                Ok(())
            })
        });
        running?.join()?;
        let is_near = feeder.round_trip().is_some_and(|trip| NEAR.contains(&trip));
        Ok((1e3 / feeder.nanoseconds_per_packet()?, is_near))
    })?;
    let one = median(runs[0].iter().map(|&(mpps, _)| mpps));
    for (label, wanted) in [("Near", true), ("Not near", false)] {
        let mut row = vec![format!("{name}, {size} bytes"), label.into(), format!("{one:.1}")];
        for two in &runs[1..] {
            let pairs = two.iter().zip(&runs[0]).filter(|((_, is_near), _)| *is_near == wanted);
            let ratios = Vec::from_iter(pairs.map(|((two, _), (one, _))| two / one));
            let count = ratios.len();
            let ratio = if count > 0 { format!("{:.2}", median(ratios)) } else { String::new() };
            row.extend([ratio, count.to_string()]);
        }
        table.row(row);
    }
    Ok(())
}

/// Each frame has a random destination.
struct Scattered {
    rng: fastrand::Rng,
    size: usize,
    frame: Vec<u8>,
}

impl Source for Scattered {
    fn next_frame(&mut self) -> io::Result<Next<'_>> {
        let headers = PacketBuilder::ethernet2([2, 0, 0, 0, 0, 2], OWN_MAC)
            .ipv4([10, 0, 0, 1], destination(&mut self.rng).octets(), 64)
            .udp(1000, 9);
        let payload = vec![0; self.size - headers.size(0)];
        self.frame.clear();
        headers.write(&mut self.frame, &payload).map_err(io::Error::other)?;
        Ok(Next::Frame(&self.frame))
    }

    fn is_endless(&self) -> bool {
        true
    }
}
