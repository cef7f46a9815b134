//! The NAT example's packets, from either side.

use std::net::Ipv4Addr;
use std::time::Duration;

use ixy_scr::{Program, Sequential};

use crate::engine::{Input, Outcomes, Target};
use crate::frames;
use crate::state::{Decision, Nat};
use crate::traffic::{mend, seeds};

pub const PACKETS: Target = Target { seeds, mend, run, brief: 300 };

fn run(input: &Input, outcomes: &mut Outcomes) {
    let addresses = [Ipv4Addr::new(192, 168, 1, 1), Ipv4Addr::new(203, 0, 113, 2)];
    let nat = Nat::new(addresses, None, 32768..=32769, Duration::from_secs(5));
    let mut nat = Sequential::new(nat, 0);
    let arrivals = input.iter().flat_map(|frame| [(frame.clone(), 0), (frame.clone(), 1)]);
    for ((mut frame, side), now) in arrivals.zip((0..).map(Duration::from_secs)) {
        nat.tick(now);
        let Some(event) = Nat::event(&frame, side) else { continue };
        match nat.apply(&event, now) {
            Decision::Refuse(cause) => outcomes.note(cause),
            Decision::Arp { reply_as } => {
                let reply = reply_as.map(|address| frames::arp_reply([2; 6], address, &frame));
                outcomes.note(if reply.is_some() { "answered" } else { "heard" });
            }
            Decision::Translate { to, hop } => {
                frames::translate(&mut frame, side, &to, [2; 6], hop.mac).unwrap();
                outcomes.note(if side == 0 { "went out" } else { "came in" });
            }
        }
    }
}
