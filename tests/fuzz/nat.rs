//! The NAT example's packets, from either side.

use std::net::Ipv4Addr;
use std::time::Duration;

use ixy_scr::{Config, log};

use crate::engine::{Input, Outcomes, Target};
use crate::examples::nat::{Nat, Network, Timeouts, Translator};
use crate::packets::handle;
use crate::traffic::{mend, seeds};

pub const PACKETS: Target = Target { seeds, mend, run, brief: 20 };

fn run(frames: &Input, outcomes: &mut Outcomes) {
    let (inside, public) = (Ipv4Addr::new(192, 168, 1, 1), Ipv4Addr::new(203, 0, 113, 2));
    // Then the second port takes the seeds too, which have the first one's Ethernet address.
    let network = Network { inside, public, gateway: None, is_replayed: frames.len() % 2 == 1 };
    let timeout = Duration::from_secs(3);
    // The seeds come from port 4000 and go to it.
    let nat = Nat::new(4000..=4001, Timeouts { datagrams: timeout, tcp: timeout });
    let mut config = Config::default();
    config.seed = 0;
    let (mut replicas, _) = log::replicate(nat, 1, &config).unwrap();
    handle(Translator::factory(network)(replicas.remove(0)), frames, outcomes);
}
