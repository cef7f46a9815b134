//! Flow completion times through the router, on `af_packet:` ports between namespaces.

use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::thread;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use ixy_experiments::{Table, interleaved, median, percentile};
use ixy_nf::Poll;

use crate::netns::{Chain, DEADLINE, Namespace, ipv4};
use crate::router::Router;
use crate::{Sharing, network};

const ROUTES: &str = "
    address 192.0.2.254 dev 0
    address 192.0.2.254 dev 1
    192.0.2.1 dev 0
    192.0.2.2 dev 1";
const LARGE_BYTES: usize = 50_000_000;
const SMALL_BYTES: usize = 20_000;
const SMALL_FLOWS_AT_ONCE: usize = 8;
const SMALL_FLOWS_IN_TURN: usize = 100;

pub fn completion_times(rounds: usize) -> Result<Table> {
    ensure!(nix::unistd::geteuid().is_root(), "the part `tcp` makes namespaces; run it as root");
    let measures = [
        "One flow of 50 MB: ms",
        "Its retransmitted segments",
        "800 flows of 20 kB, 8 at a time: median ms",
        "Their 99th percentile",
        "Their retransmitted segments",
    ];
    let results = interleaved(rounds, &Sharing::ALL, |&sharing| trial(sharing))?;
    let mut table = Table::new([""].into_iter().chain(Sharing::ALL.map(Sharing::name)));
    for (at, (measure, decimals)) in measures.into_iter().zip([0, 0, 2, 2, 0]).enumerate() {
        let values = results.iter().map(|runs| median(runs.iter().map(|run| run[at])));
        let cells = values.map(|value| format!("{value:.decimals$}"));
        table.row([measure.to_owned()].into_iter().chain(cells));
    }
    Ok(table)
}

/// On new hosts, since Linux remembers how much a path reorders.
fn trial(sharing: Sharing) -> Result<[f64; 5]> {
    let chain = Chain::new();
    chain.left.run("ip route add 192.0.2.2 via 192.0.2.254");
    chain.right.run("ip route add 192.0.2.1 via 192.0.2.254");
    let settings = sharing.settings()?.ports(["af_packet:left", "af_packet:right"]);
    let settings = settings.poll(Poll::Interrupt).ring_size(4096);
    let runner = chain.middle.enter(|| settings.open())?;
    let router = Router::new(network(ROUTES, runner.ports(), false)?);
    let running = runner.start(|_| router.clone())?;
    chain.left.ping(ipv4(2))?;

    let large = flows(&chain, LARGE_BYTES, 1)?[0];
    let large_again = retransmissions(&chain.left)?;
    let small = thread::scope(|scope| {
        let start = |()| scope.spawn(|| flows(&chain, SMALL_BYTES, SMALL_FLOWS_IN_TURN));
        let threads = [(); SMALL_FLOWS_AT_ONCE].map(start);
        let times = threads.into_iter().map(|thread| thread.join().expect("it does not panic"));
        times.collect::<io::Result<Vec<_>>>()
    })?;
    let small_again = retransmissions(&chain.left)? - large_again;
    running.handle().stop();
    running.join()?;
    let [middle, tail] = [50.0, 99.0].map(|percent| percentile(small.concat(), percent));
    Ok([large, large_again, middle, tail, small_again])
}

/// For each of `count` flows in turn, the milliseconds from connecting until the far end has read
/// all of it.
fn flows(chain: &Chain, bytes: usize, count: usize) -> io::Result<Vec<f64>> {
    let listener = chain.right.enter(|| TcpListener::bind((ipv4(2), 0)))?;
    let (address, data) = (listener.local_addr()?, vec![0; bytes]);
    let flow = |_| {
        let start = Instant::now();
        let mut near = TcpStream::connect_timeout(&address, DEADLINE)?;
        near.set_write_timeout(Some(DEADLINE))?;
        thread::scope(|scope| {
            scope.spawn(|| near.write_all(&data).and_then(|()| near.shutdown(Shutdown::Write)));
            let (mut far, _) = listener.accept()?;
            far.set_read_timeout(Some(DEADLINE))?;
            let (mut buffer, mut left) = ([0; 1 << 16], bytes);
            while left > 0 {
                let len = left.min(buffer.len());
                far.read_exact(&mut buffer[..len])?;
                left -= len;
            }
            Ok(start.elapsed().as_secs_f64() * 1e3)
        })
    };
    chain.left.enter(|| (0..count).map(flow).collect())
}

fn retransmissions(host: &Namespace) -> Result<f64> {
    let text = host.enter(|| std::fs::read_to_string("/proc/thread-self/net/snmp"))?;
    let mut lines =
        text.lines().filter(|line| line.starts_with("Tcp:")).map(|line| line.split(' '));
    let mut counters = lines.next().into_iter().flatten().zip(lines.next().into_iter().flatten());
    Ok(counters.find(|&(name, _)| name == "RetransSegs").context("no TCP counters")?.1.parse()?)
}
