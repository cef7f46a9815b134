//! A source NAT whose workers share one pool of ports: state that no hash can shard.
//!
//! ```text
//! nat af_packet:lan af_packet:wan --workers 2 --inside 192.168.0.1 --outside 203.0.113.1
//! ```
//!
//! It is an IPv4 router for TCP, UDP and ping, and drops fragments and ICMP errors. A control thread
//! reads commands from standard input: `forward tcp 8080 192.168.0.2:80`, and `show`.
#![forbid(unsafe_code)]

#[path = "nat/mod.rs"]
mod nat;

use std::net::{Ipv4Addr, SocketAddrV4};
use std::ops::RangeInclusive;
use std::time::Duration;

use ixy_nf::scr::log::Controller;
use ixy_nf::scr::packet::{TCP, UDP};
use ixy_nf::{HandlerResult, cli, scr};
use nat::{Endpoint, Forward, Nat, act};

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

    /// Take a port back after this much silence
    #[arg(long, value_name = "SECONDS", default_value_t = 300)]
    #[arg(value_parser = clap::value_parser!(u64).range(1..))]
    timeout: u64,
}

fn port_range(text: &str) -> Result<RangeInclusive<u16>, &'static str> {
    let range =
        || Some(text.split_once('-')?.0.parse().ok()?..=text.split_once('-')?.1.parse().ok()?);
    range()
        .filter(|ports| !ports.is_empty() && !ports.contains(&0))
        .ok_or("not a range such as 2000-2999")
}

fn obey(command: &str, pool: &RangeInclusive<u16>, nat: &Controller<Nat>) -> HandlerResult {
    match command.split_whitespace().collect::<Vec<_>>()[..] {
        [] => {}
        ["show"] => eprintln!("{}", nat.snapshot()?),
        ["forward", protocol @ ("tcp" | "udp"), public, target] => {
            let (port, target): (u16, SocketAddrV4) = (public.parse()?, target.parse()?);
            if pool.contains(&port) {
                return Err(format!("port {port} belongs to the pool; choose another").into());
            }
            let protocol = if protocol == "tcp" { TCP } else { UDP };
            let target = Endpoint { protocol, address: *target.ip(), port: target.port() };
            nat.send(&Forward { port, target })?;
            eprintln!("forwarding port {port}");
        }
        _ => return Err("use `forward tcp|udp PORT ADDRESS:PORT` or `show`".into()),
    }
    Ok(())
}

fn main() -> std::process::ExitCode {
    cli::main(|args: Options| {
        let runner = args.common.builder().open()?;
        if runner.ports().len() != 2 {
            return Err("a NAT takes two ports: name the inside one, then the outside one".into());
        }
        let timeout = Duration::from_secs(args.timeout);
        let nat = Nat::new([args.inside, args.outside], args.gateway, args.pool.clone(), timeout);
        let (running, controller) = scr::start(runner, nat, &scr::Config::default(), act)?;
        std::thread::spawn(move || {
            for command in std::io::stdin().lines().map_while(Result::ok) {
                if let Err(error) = obey(&command, &args.pool, &controller) {
                    eprintln!("cannot do `{command}`: {error}");
                }
            }
        });
        args.common.watch(running)
    })
}
