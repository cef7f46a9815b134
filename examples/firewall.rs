//! A stateful firewall between a LAN and a VXLAN uplink. `docs/packets.md` describes its rules.
#![forbid(unsafe_code)]

use std::sync::{Arc, Mutex};
use std::{net::IpAddr, path::PathBuf, time::Duration};

use ixy_nf::net::{FragmentFlows, Host, HostConfig, Rules, Setting, SettingsFile, Station};
use ixy_nf::packet::{Ethernet, Packet, Resize, Vxlan, ether_type::ARP};
use ixy_nf::scr::programs::{Observation, Tracked, Tracker};
use ixy_nf::{Batch, Context, FrameMut, Handler, HandlerResult, Verdict, cli};

const LAN: usize = 0;
const UPLINK: usize = 1;

/// Bridges a LAN, on the first port, into a VXLAN tunnel on the second, as far as rules allow.
#[derive(clap::Parser)]
struct Options {
    #[command(flatten)]
    common: cli::Args,
    /// The rules, which SIGHUP reloads [default: `allow out`]
    #[arg(long, value_name = "FILE")]
    rules: Option<PathBuf>,
    /// The tunnel's network identifier
    #[arg(long, default_value_t = 1, value_parser = clap::value_parser!(u32).range(..1 << 24))]
    vni: u32,
    /// This end of the tunnel
    #[arg(long, value_name = "ADDRESS", default_value = "198.51.100.1")]
    local: IpAddr,
    /// Its other end
    #[arg(long, value_name = "ADDRESS", default_value = "198.51.100.2")]
    remote: IpAddr,
    /// The router towards the other end [default: that end is on the link]
    #[arg(long, value_name = "ADDRESS")]
    gateway: Option<IpAddr>,
}

#[derive(Clone)]
struct Firewall {
    /// Each action is the port that the rule is for, and whether it allows.
    rules: Setting<Rules<(usize, bool)>>,
    tracker: Arc<Mutex<Tracker>>,
    fragments: FragmentFlows<Result<(), Verdict>>,
    host: Host,
    tunnel: Vxlan,
    next_hop: Station,
}

impl Firewall {
    fn bridge(&mut self, frame: &mut FrameMut, cx: &mut Context) -> Result<Verdict, Verdict> {
        if cx.port() == LAN {
            self.filter(frame, cx)?;
            self.tunnel.push(frame)?;
            return Ok(self.host.send(frame, self.next_hop, cx));
        }
        let outer = self.host.admit(frame, cx)?;
        if !self.host.owns(outer.destination()) {
            return Err(Verdict::Drop("other_host"));
        } else if !outer.is_fragment() {
            return self.unwrap(frame, cx).map(|()| Verdict::Send(LAN));
        }
        let mut whole = self.host.reassemble(&outer, cx)?;
        self.unwrap(&mut whole, cx).map(|()| cx.create(LAN, &whole)).and(Ok(Verdict::Consume))
    }

    fn unwrap(&mut self, frame: &mut impl Resize, cx: &mut Context) -> Result<(), Verdict> {
        let (outer, inbound) = (Packet::parse(&frame[..])?, self.tunnel.reversed());
        if Vxlan::of(&outer) != Some(inbound) {
            return Err(self.host.receive(&outer, cx));
        }
        inbound.pop(frame)?;
        self.filter(frame, cx)
    }

    fn filter(&mut self, frame: &[u8], cx: &mut Context) -> Result<(), Verdict> {
        if Ethernet::parse(frame)?.ether_type() == Some(ARP) {
            return Ok(());
        }
        let (packet, side, now) = (Packet::parse(frame)?, cx.port(), cx.now().as_nanos() as u64);
        let Some(seen) = Observation::of(&packet) else {
            return self.fragments.follow(&packet, cx)?;
        };
        let admit = || self.rules.matching(&packet).find(|it| it.0 == side).is_some_and(|it| it.1);
        let outcome = match self.tracker.lock().unwrap().track(&seen, now, admit) {
            Tracked::Refused => Err(Verdict::Drop("denied")),
            Tracked::Invalid => Err(Verdict::Drop("invalid")),
            _ => Ok(()),
        };
        self.fragments.lead(&packet, outcome, cx, |overtaker, cx| match outcome {
            Err(verdict) => verdict,
            Ok(()) if side == UPLINK => Verdict::Send(LAN),
            Ok(()) => self.tunnel.push(overtaker).map_or_else(Verdict::from, |()| {
                self.host.send_copy(overtaker, None, self.next_hop, cx)
            }),
        });
        outcome
    }
}

impl Handler for Firewall {
    fn handle(&mut self, batch: &mut Batch, cx: &mut Context) -> HandlerResult {
        self.rules.refresh();
        cx.dispatch(batch, |frame, cx| self.bridge(frame, cx).unwrap_or_else(|verdict| verdict));
        Ok(())
    }

    fn tick_interval(&self) -> Option<Duration> {
        Some(Host::TICK)
    }

    fn tick(&mut self, cx: &mut Context) -> HandlerResult {
        self.tracker.lock().unwrap().expire(cx.now().as_nanos() as u64);
        self.fragments.tick(cx);
        self.host.tick(cx);
        Ok(())
    }

    fn finish(&mut self, cx: &mut Context) -> HandlerResult {
        self.fragments.finish(cx);
        self.host.finish(cx);
        Ok(())
    }
}

fn main() -> std::process::ExitCode {
    cli::main(|Options { common, rules: path, vni, local, remote, gateway }| {
        let load = move || {
            let default = || Ok(SettingsFile::new("rules", "allow out"));
            let file = path.as_ref().map_or_else(default, |path| SettingsFile::read(path, 16))?;
            let out = [("allow out", (LAN, true)), ("deny out", (LAN, false))];
            let back = [("allow in", (UPLINK, true)), ("deny in", (UPLINK, false))];
            Rules::parse(&file, &[out, back].concat())
        };
        let (rules, runner) = (Setting::new(load()?), common.builder().open()?);
        if runner.ports().len() != 2 || local.is_ipv4() != remote.is_ipv4() {
            return Err("name two ports, and give --local and --remote one IP version".into());
        }
        let host = Host::new(HostConfig::new([Station { port: UPLINK, address: local }]));
        let next_hop = Station { port: UPLINK, address: gateway.unwrap_or(remote) };
        let tunnel = Vxlan::new(vni, local, remote);
        let (tracker, fragments) = Default::default();
        let handler = Firewall { rules: rules.clone(), tracker, fragments, host, tunnel, next_hop };
        let running = runner.start(|_worker| handler.clone())?;
        running.handle().add_command("reload", "reload", move |_| {
            rules.replace(load()?);
            Ok("the rules are reloaded".into())
        });
        common.watch(running)
    })
}
