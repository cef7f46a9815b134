//! The load balancer example: its files of back ends and its packets.

use std::sync::Arc;
use std::time::Duration;

use crate::balancer::{Backends, Balancer, Cluster, Connections};
use crate::engine::{Input, Outcomes, Target, leave, lines};
use crate::packets::handle;
use crate::traffic::{mend, seeds};

const SAMPLE: &str = "1 02:00:00:00:01:01\n1 02:00:00:00:01:02 3  # the larger one";

pub const FILES: Target =
    Target { seeds: || vec![lines(SAMPLE)], mend: leave, run: file, brief: 300 };
pub const PACKETS: Target = Target { seeds, mend, run: packets, brief: 20 };

fn file(lines: &Input, outcomes: &mut Outcomes) {
    outcomes.check(Backends::parse(&String::from_utf8_lossy(&lines.join(&b'\n')), 2));
}

fn packets(frames: &Input, outcomes: &mut Outcomes) {
    let connections = Connections::new(1, 2, Duration::from_secs(1));
    let cluster = Cluster::new(&[], Backends::parse(SAMPLE, 2).unwrap(), connections);
    handle(Balancer::new(Arc::new(cluster)), frames, outcomes);
}
