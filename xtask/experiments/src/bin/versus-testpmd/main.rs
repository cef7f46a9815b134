//! Our forwarder against `dpdk-testpmd` and the Linux bridge between namespaces of our own, and
//! against `dpdk-testpmd` on memif and vhost-user.

mod contender;
#[path = "../../../../../tests/support/netns.rs"]
mod netns;
mod pausable;
mod peers;
mod testpmd;
mod traffic;

use std::time::Duration;

use anyhow::{Result, anyhow, ensure};
use clap::{Parser, Subcommand, ValueEnum};
use ixy_experiments::{Table, cores, interleaved, interleaved_medians, median, pin_to_core};
use ixy_nf::{cli, handler_fn};

use self::contender::{Contender, Hosts, Program, Setup};
use self::netns::ipv4;
use self::peers::Side;

/// Compares forwarders. Needs two cores and dpdk-testpmd, and root for AF_PACKET and AF_XDP.
#[derive(Parser)]
struct Options {
    /// Without one, all parts run
    #[command(subcommand)]
    part: Option<Part>,
}

#[derive(Subcommand)]
enum Part {
    /// The throughput of one TCP connection
    Tcp,
    /// The CPU time for each 64-byte packet
    Packets,
    /// One TCP connection, plain and inside VXLAN, against the Linux bridge
    Bridge,
    /// The rate on memif and virtio_user, with dpdk-testpmd as the peer
    Peers {
        /// Without any, all run
        sides: Vec<Side>,
    },
    /// Our forwarder, in a process of its own so that it can be paused
    #[command(hide = true)]
    Forward(Box<cli::Args>),
}

/// A comparison whose forwarders run on the given core.
type OnCore = fn(usize) -> Result<()>;

fn start_all(setups: &[Setup], core: usize) -> Result<Vec<Contender>> {
    setups.iter().map(|&setup| Contender::start(setup, core)).collect()
}

fn tcp(core: usize) -> Result<()> {
    const ROUNDS: usize = 3;
    const TIME: Duration = Duration::from_millis(300);
    let setup = |program, kind, hosts| Setup { program, kind, hosts };
    let mut setups = vec![setup(Program::Ours, "af_packet", Hosts::Untouched)];
    for kind in ["af_packet", "af_xdp"] {
        for hosts in [Hosts::OffloadsOff, Hosts::OffloadsOffWithGro] {
            setups.extend(
                [Program::Ours, Program::Testpmd].map(|program| setup(program, kind, hosts)),
            );
        }
    }
    let contenders = start_all(&setups, core)?;
    let rates = interleaved_medians(ROUNDS, &contenders, |contender| {
        traffic::tcp(contender, ipv4(2), TIME)
    })?;
    let mut table = Table::new(["Forwarder", "Port", "Hosts", "TCP, Gbit/s"]);
    let mut theirs = 0.0;
    for (Setup { program, kind, hosts }, &rate) in setups.iter().zip(&rates) {
        table.row([program.label(), kind, hosts.label(), &format!("{rate:.2}")]);
        if *program == Program::Testpmd {
            theirs = rate.max(theirs);
        }
    }
    let ratio = rates[0] / theirs;
    println!("{table}\nAF_PACKET carries {ratio:.1} times the best of dpdk-testpmd (goal: 4).\n");
    Ok(())
}

fn bridge(core: usize) -> Result<()> {
    const ROUNDS: usize = 7;
    const TIME: Duration = Duration::from_millis(300);
    let setup = |program| Setup { program, kind: "af_packet", hosts: Hosts::Untouched };
    let contenders = start_all(&[Program::Ours, Program::Bridge].map(setup), core)?;
    for Contender { chain, .. } in &contenders {
        for (host, own, peer) in [(&chain.left, 1, 2), (&chain.right, 2, 1)] {
            let ends = format!("remote {} dev eth0 dstport 4789", ipv4(peer));
            host.run(&format!("ip link add tunnel up type vxlan id 7 {ends}"));
            host.run(&format!("ip address add 198.51.100.{own}/24 dev tunnel"));
        }
    }
    let mut table = Table::new(["TCP, Gbit/s", "ixy-nf", "Linux bridge", "Ratio"]);
    for (label, to) in [("Plain", ipv4(2)), ("In VXLAN", [198, 51, 100, 2].into())] {
        let rates = interleaved_medians(ROUNDS, &contenders, |it| traffic::tcp(it, to, TIME))?;
        let cells = [rates[0], rates[1], rates[0] / rates[1]].map(|cell| format!("{cell:.2}"));
        table.row([label, &cells[0], &cells[1], &cells[2]]);
    }
    println!("{table}\nThe goal is a ratio of 0.5 in VXLAN.");
    Ok(())
}

fn packets(core: usize) -> Result<()> {
    const ROUNDS: usize = 201;
    let mut table =
        Table::new(["Port", "Forwarder", "Into the ring, ns", "Forwarding, ns", "Both, ns"]);
    let mut ratios = Vec::new();
    for kind in ["af_packet", "af_xdp"] {
        let setups = [Program::Ours, Program::Testpmd].map(|program| Setup {
            program,
            kind,
            hosts: Hosts::OffloadsOff,
        });
        let contenders = start_all(&setups, core)?;
        let drains = contenders.iter().map(traffic::Drain::new).collect::<Result<Vec<_>>>()?;
        let mut totals = Vec::new();
        for (setup, samples) in
            setups.iter().zip(interleaved(ROUNDS, &drains, traffic::Drain::measure)?)
        {
            let [filling, draining] =
                [0, 1].map(|part| median(samples.iter().map(|costs| costs[part])));
            let cells = [filling, draining, filling + draining].map(|cost| format!("{cost:.0}"));
            table.row([kind, setup.program.label(), &cells[0], &cells[1], &cells[2]]);
            totals.push(filling + draining);
        }
        ratios.push(format!("{:.2} on {kind}", totals[0] / totals[1]));
    }
    println!("{table}\nOur CPU time over dpdk-testpmd's: {} (goal: at most 1).", ratios.join(", "));
    Ok(())
}

/// What `examples/forwarder.rs` does.
fn forward(args: &cli::Args) -> ixy_nf::HandlerResult {
    args.watch(args.builder().coalesced(true).open()?.start(|_worker| {
        handler_fn(|batch, cx| {
            cx.send(cx.paired_port(), batch);
            Ok(())
        })
    })?)
}

fn main() -> Result<()> {
    let (part, all_sides) = (Options::parse().part, Side::value_variants());
    let (linux_parts, sides): (&[OnCore], &[Side]) = match &part {
        Some(Part::Forward(args)) => return forward(args).map_err(|error| anyhow!(error)),
        Some(Part::Tcp) => (&[tcp], &[]),
        Some(Part::Packets) => (&[packets], &[]),
        Some(Part::Bridge) => (&[bridge], &[]),
        Some(Part::Peers { sides }) => (&[], if sides.is_empty() { all_sides } else { sides }),
        None => (&[tcp, packets, bridge], all_sides),
    };
    let is_root = nix::unistd::geteuid().is_root();
    ensure!(is_root || linux_parts.is_empty(), "namespaces and AF_XDP need root");
    let cores = cores(2)?;
    pin_to_core(cores[0])?;
    linux_parts.iter().try_for_each(|part| part(cores[1]))?;
    if sides.is_empty() { Ok(()) } else { peers::compare(sides, [cores[0], cores[1]]) }
}
