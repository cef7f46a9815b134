//! The packet library, and the parts of `net` that read what outsiders send or write.

#[path = "../../crates/packet/tests/packets/exercise.rs"]
mod exercise;

use std::time::Duration;

use etherparse::PacketBuilder;
use ixy_nf::net::{FragmentFlows, Reassembly, Rules, SettingsFile};
use ixy_nf::packet::{Packet, Vxlan, push_ip};
use ixy_nf::{Batch, Context, Handler, HandlerResult, Verdict};

use crate::engine::{Input, Outcomes, Target, leave, lines};
use crate::packets::handle;
use crate::traffic::{self, V4, V6, mend, udp};

const RULES: &str = "\
allow in tcp from 10.0.0.0/8 port 1024-65535 to 192.0.2.1 port 22  # a comment
deny 132 to 2001:db8::/32
allow in any from any port 53";

pub const HEADERS: Target = Target { seeds: layered, mend, run: headers, brief: 2000 };
pub const FRAGMENTS: Target = Target { seeds: fragmented, mend, run: fragments, brief: 30 };
pub const RULE_FILES: Target =
    Target { seeds: || vec![lines(RULES)], mend: leave, run: rule_file, brief: 1000 };

/// The usual traffic, and a datagram in each kind of link header, tunnel and ICMP error.
fn layered() -> Vec<Input> {
    let layers = [V4, V6].map(|ends| {
        let frame = udp(ends, 7, &[7; 120]);
        let (addresses, typed, packet) = (&frame[..12], &frame[12..], &frame[14..]);
        let ppp = if ends == V4 { 0x21 } else { 0x57 };
        let [mut vxlan, mut ip_in_ip] = [frame.clone(), frame.clone()];
        Vxlan::new(5, ends[0], ends[1]).push(&mut vxlan).unwrap();
        push_ip(&mut ip_in_ip, V4[0], V4[1]).unwrap();
        let link = || PacketBuilder::ethernet2([2; 6], [4; 6]);
        let [mut gre, mut error] = [Vec::new(), Vec::new()];
        let carried = [&[0x80, 0], &typed[..2], &[0; 4], packet].concat();
        link().ipv4([1; 4], [2; 4], 9).write(&mut gre, 47.into(), &carried).unwrap();
        match ends == V4 {
            true => {
                link().ipv4([1; 4], [2; 4], 9).icmpv4_raw(3, 4, [0; 4]).write(&mut error, packet)
            }
            false => {
                link().ipv6([1; 16], [2; 16], 9).icmpv6_raw(2, 0, [0; 4]).write(&mut error, packet)
            }
        }
        .unwrap();
        let geneve = udp(ends, 6081, &[&[0, 0, 0x65, 0x58, 0, 0, 5, 0], &frame[..]].concat());
        let mpls = [addresses, &[0x88, 0x47, 0, 1, 0, 9, 0, 2, 1, 9], packet].concat();
        let session = [0x88, 0x64, 0x11, 0, 0, 1, 0, packet.len() as u8 + 2, 0, ppp];
        vec![vxlan, ip_in_ip, gre, geneve, error, mpls, [addresses, &session, packet].concat()]
    });
    [traffic::seeds(), fragmented(), layers.into()].concat()
}

fn fragmented() -> Vec<Input> {
    let split = |ends| {
        let (packet, mut parts) = (Packet::parse(udp(ends, 7, &[7; 200])).unwrap(), Vec::new());
        packet.split(120, 1, |part| parts.push(part.to_vec())).unwrap();
        parts
    };
    [V4, V6].map(split).into()
}

fn headers(frames: &Input, outcomes: &mut Outcomes) {
    for frame in frames {
        exercise::exercise(frame);
        if let Some(packet) = outcomes.check(Packet::parse(&frame[..])) {
            outcomes.note(format_args!("{:?} {:?}", packet.link(), packet.tunnel()));
        }
    }
}

/// Joins the fragments from port 0, and keeps those from port 1 with their first.
#[derive(Default)]
struct Fragments(Reassembly, FragmentFlows<Verdict>);

impl Fragments {
    fn judge(&self, frame: &[u8], cx: &mut Context) -> Result<Verdict, Verdict> {
        let packet = Packet::parse(frame)?;
        if cx.port() == 0 {
            Packet::parse(self.0.add(&packet, cx)?)?;
        } else if packet.transport_offset().is_none() {
            return self.1.follow(&packet, cx);
        } else {
            self.1.lead(&packet, Verdict::Send(0), cx, |_, _| Verdict::Send(0));
        }
        Ok(Verdict::Consume)
    }
}

impl Handler for Fragments {
    fn handle(&mut self, batch: &mut Batch, cx: &mut Context) -> HandlerResult {
        cx.dispatch(batch, |frame, cx| self.judge(frame, cx).unwrap_or_else(|verdict| verdict));
        Ok(())
    }

    fn tick_interval(&self) -> Option<Duration> {
        Some(Duration::from_secs(1))
    }

    fn tick(&mut self, cx: &mut Context) -> HandlerResult {
        self.0.finish(cx);
        self.1.tick(cx);
        Ok(())
    }
}

fn fragments(frames: &Input, outcomes: &mut Outcomes) {
    handle(Fragments::default(), frames, outcomes);
}

fn rule_file(lines: &Input, outcomes: &mut Outcomes) {
    let file = SettingsFile::new("rules", lines.join(&b'\n'));
    if let Some(rules) = outcomes.check(Rules::parse(&file, &[("allow in", 1), ("deny", 2)])) {
        rules.action(&Packet::parse(udp(V4, 22, &[])).unwrap());
    }
}
