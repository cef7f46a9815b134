//! Programs with a table of flows, each against DPDK's flow counter.

#[allow(dead_code, unused_imports, reason = "the command line's parts are not needed")]
#[path = "../../../../../examples/balancer/mod.rs"]
mod balancer;

use std::net::{Ipv4Addr, SocketAddrV4};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, anyhow, ensure};
use balancer::{Backends, Balancer, Cluster, Connections};
use ixy_nf::Verdict;
use ixy_nf::scr::programs::{Conntrack, ConntrackConfig, HeavyHitter, HeavyHitterConfig, TcpState};

use crate::dpdk::DpdkProgram;
use crate::programs::contest::{Samples, Stage};
use crate::programs::play::{Play, Side};
use crate::programs::traffic::{SENDER, Segment, Traffic, tcp};
use crate::rival::{Findings, Mac, Rival};

const SERVER: SocketAddrV4 = SocketAddrV4::new(Ipv4Addr::new(192, 0, 2, 80), 443);
const BACKENDS: [Mac; 4] =
    [[2, 0, 0, 0, 1, 1], [2, 0, 0, 0, 1, 2], [2, 0, 0, 0, 1, 3], [2, 0, 0, 0, 1, 4]];
/// Longer than a measurement takes, since DPDK's counter forgets nothing.
const IDLE_TIMEOUT: Duration = Duration::from_secs(900);

pub fn million(stage: &Stage) -> usize {
    stage.scale(1_000_000)
}

/// Frame `n` is this segment of connection `n`.
fn segments(segment: Segment) -> Traffic {
    Traffic::new(0, move |number| {
        // An odd factor gives each number an address of its own, in no order.
        let address = 10 << 24 | (number as u32).wrapping_mul(0x9e_37_79) & 0xff_ff_ff;
        let client = SocketAddrV4::new(address.into(), 1024 + (number % 60_000) as u16);
        match segment {
            Segment::SynAck => tcp(SENDER, SERVER, client, segment),
            Segment::Syn | Segment::Ack => tcp(SENDER, client, SERVER, segment),
        }
    })
}

/// A counter that has seen one frame of each flow.
fn counter(stage: &Stage, flows: usize) -> Result<DpdkProgram> {
    let mut dpdk = stage.dpdk(&Rival::Counter { flows })?;
    dpdk.play(Play::new(&segments(Segment::Syn), 0..flows))?;
    Ok(dpdk)
}

/// `stateful heavy-hitter`, with a threshold that has it report every flow.
pub fn count(stage: &Stage, flows: usize) -> Result<Samples> {
    let mut config = HeavyHitterConfig::default();
    (config.capacity, config.idle_timeout) = (flows.next_power_of_two(), IDLE_TIMEOUT);
    config.threshold = 1;
    let (mut ours, controller) = stage
        .replicated(1, HeavyHitter::new(&config), |_, _, cx| Verdict::Send(cx.paired_port()))?;
    ours.play(Play::new(&segments(Segment::Syn), 0..flows))?;

    let traffic = segments(Segment::Ack).uniform(flows);
    let (samples, dpdk) = stage.contest(ours, counter(stage, flows)?, &traffic)?;
    let state = controller.snapshot()?;
    let sum = state.heavy().map(|(_, bytes)| bytes * bytes).sum();
    let ours = Findings { flows: state.tracked() as u64, sum };
    ensure!(ours == dpdk, "we have {ours:?}, and DPDK has {dpdk:?}");
    Ok(samples)
}

/// `stateful conntrack`, on established connections.
pub fn track(stage: &Stage) -> Result<Samples> {
    let (flows, mut config) = (million(stage), ConntrackConfig::default());
    config.capacity = flows.next_power_of_two();
    let (mut ours, controller) =
        stage.replicated(1, Conntrack::new(&config), |_, state, cx| match state {
            Some(None) => Verdict::Drop("invalid"),
            _ => Verdict::Send(cx.paired_port()),
        })?;
    let handshake = [Segment::Syn, Segment::SynAck, Segment::Ack].map(segments);
    let handshakes = Traffic::new(0, move |number| (handshake[number % 3].frame)(number / 3));
    ours.play(Play::new(&handshakes, 0..3 * flows))?;

    let traffic = segments(Segment::Ack).uniform(flows);
    let (samples, dpdk) = stage.contest(ours, counter(stage, flows)?, &traffic)?;
    let state = controller.snapshot()?;
    let ours = state.connections().filter(|&(_, state)| state == TcpState::Established).count();
    ensure!(ours as u64 == dpdk.flows, "we have {ours} connections, and DPDK {}", dpdk.flows);
    Ok(samples)
}

/// The balancer, on connections that it remembers.
pub fn balance(stage: &Stage) -> Result<Samples> {
    let flows = million(stage);
    let lines = BACKENDS.map(|mac| format!("1 {}\n", ixy_nf::MacAddress(mac)));
    let backends = Backends::parse(&lines.concat(), 2).map_err(|error| anyhow!("{error}"))?;
    let connections = Connections::new(1, flows.next_power_of_two(), IDLE_TIMEOUT);
    let cluster = Arc::new(Cluster::new(&[(*SERVER.ip()).into()], backends, connections));
    let mut ours = stage.ours(2, |_| Ok(Balancer::new(cluster)))?;
    ours.play(Play::new(&segments(Segment::Syn), 0..flows))?;

    // The counter leaves the address alone, so a frame that went to no back end has to differ.
    let undo = |frame: &mut [u8]| {
        let destination = frame.first_chunk_mut().expect("a frame has 60 bytes");
        *destination = if BACKENDS.contains(destination) { SENDER.destination } else { [0; 6] };
    };
    let traffic = segments(Segment::Ack).uniform(flows);
    Ok(stage.contest_undoing(ours, counter(stage, flows)?, &traffic, undo)?.0)
}
