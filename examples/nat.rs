//! A source NAT whose workers share one pool of ports: state that no hash can shard.
//! `docs/nat.md` describes how it behaves.
//!
//! ```text
//! nat af_packet:lan af_packet:wan --workers 2 --inside 192.168.0.1 --outside 203.0.113.1
//! ```
//!
//! It takes the commands `forward tcp 8080 192.168.0.2:80` and `show`, from standard input and from
//! `ixyctl run`.
#![forbid(unsafe_code)]

#[path = "nat/mod.rs"]
mod nat;

use std::net::{Ipv4Addr, SocketAddrV4};
use std::num::NonZeroU16;
use std::ops::RangeInclusive;
use std::time::Duration;

use ixy_nf::net::is_routable;
use ixy_nf::packet::protocol::{TCP, UDP};
use ixy_nf::{HandlerResult, PortControl, cli, scr};
use nat::{Endpoint, Forward, Nat, Network, Timeouts, Translator};

const FORWARD_USAGE: &str = "forward tcp|udp PORT ADDRESS:PORT";

/// Translates between an inside port, which is the first, and an outside port.
#[derive(clap::Parser)]
struct Options {
    #[command(flatten)]
    common: cli::Args,

    /// The address that inside hosts use as their gateway
    #[arg(long, value_name = "ADDRESS", default_value = "192.168.0.1")]
    inside: Ipv4Addr,

    /// The public address
    #[arg(long, value_name = "ADDRESS", default_value = "203.0.113.1")]
    outside: Ipv4Addr,

    /// The outside router [default: every destination is on the link]
    #[arg(long, value_name = "ADDRESS")]
    gateway: Option<Ipv4Addr>,

    /// The public ports to hand out
    #[arg(long, value_name = "FIRST-LAST", default_value = "32768-65535", value_parser = port_range)]
    pool: RangeInclusive<u16>,

    /// Take a port back after this much silence [default: 300, and 7440 for established TCP]
    #[arg(long, value_name = "SECONDS", value_parser = clap::value_parser!(u64).range(1..))]
    timeout: Option<u64>,

    /// The same for established TCP alone
    #[arg(long, value_name = "SECONDS", value_parser = clap::value_parser!(u64).range(1..))]
    tcp_timeout: Option<u64>,
}

fn port_range(text: &str) -> Result<RangeInclusive<u16>, &'static str> {
    let range =
        || Some(text.split_once('-')?.0.parse().ok()?..=text.split_once('-')?.1.parse().ok()?);
    range()
        .filter(|ports| !ports.is_empty() && !ports.contains(&0))
        .ok_or("not a range such as 2000-2999")
}

fn parse_forward(
    words: &[&str],
    pool: &RangeInclusive<u16>,
    network: &Network,
) -> Result<Forward, String> {
    let (protocol, port, target) = match *words {
        ["tcp", port, target] => (TCP, port, target),
        ["udp", port, target] => (UDP, port, target),
        _ => return Err(format!("use `{FORWARD_USAGE}`")),
    };
    let port: NonZeroU16 =
        port.parse().map_err(|_| format!("{port:?} is no port; use 1 to 65535"))?;
    if pool.contains(&port.get()) {
        return Err(format!("port {port} belongs to the pool; choose another"));
    }
    let is_host = |target: &SocketAddrV4| {
        let is_own = [network.inside, network.public].contains(target.ip());
        !is_own && is_routable((*target.ip()).into()) && target.port() != 0
    };
    let target = target.parse().ok().filter(is_host).ok_or_else(|| {
        format!("{target:?} is no inside host with a port, such as 192.168.0.2:80")
    })?;
    let target = Endpoint { address: *target.ip(), port: target.port(), protocol };
    Ok(Forward { port: port.get(), target })
}

/// Whether no host can be at the other end of a port.
fn is_unwired(port: &PortControl) -> bool {
    port.name().starts_with("emu:") && !port.name().contains(",tap=")
}

fn run(options: Options) -> HandlerResult {
    let Options { common, inside, outside: public, gateway, pool, timeout, tcp_timeout } = options;
    let runner = common.builder().open()?;
    if runner.ports().len() != 2 {
        return Err("a NAT takes two ports: name the inside one, then the outside one".into());
    }
    let usual = Timeouts::default();
    let timeouts = Timeouts {
        datagrams: timeout.map_or(usual.datagrams, Duration::from_secs),
        tcp: tcp_timeout.or(timeout).map_or(usual.tcp, Duration::from_secs),
    };
    let is_replayed = runner.ports().iter().all(is_unwired);
    let (nat, network) =
        (Nat::new(pool.clone(), timeouts), Network { inside, public, gateway, is_replayed });
    let (running, controller) =
        scr::start_with(runner, nat, &scr::Config::default(), Translator::factory(network))?;

    let (run, state) = (running.handle(), controller.clone());
    run.add_command("show", "show", move |_| Ok(state.inspect(Nat::to_string)?));
    run.add_command("forward", FORWARD_USAGE, move |words| {
        let forward = parse_forward(words, &pool, &network)?;
        controller.send(&forward)?;
        Ok(format!("forwarding port {}", forward.port))
    });
    cli::read_commands(run);
    common.watch(running)
}

fn main() -> std::process::ExitCode {
    cli::main(run)
}
