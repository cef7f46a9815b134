//! Programs that use little but the queues and the runner.

use anyhow::{Result, ensure};
use ixy_nf::{
    Batch, Checksum, Context, Handler, HandlerResult, PortConfig, Rss, Verdict, handler_fn,
};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use crate::bench::{self, Case, Driver, TOUCHED};
use crate::dpdk::Dpdk;
use crate::ours::Ours;
use crate::programs::contest::{OURS, Samples, Stage};
use crate::programs::play::Outcome;
use crate::programs::traffic::{SHORTEST, Traffic, udp_flows};
use crate::rival::Rival;
use crate::stopwatch::Stopwatch;

fn contest(
    stage: &Stage,
    handler: impl Handler,
    rival: &Rival<'_>,
    traffic: &Traffic,
) -> Result<Samples> {
    Ok(stage.contest(stage.ours(1, |_| Ok(handler))?, stage.dpdk(rival)?, traffic)?.0)
}

/// One frame waits where 32 are asked for.
pub fn trickle(stage: &Stage) -> Result<Samples> {
    let touch = handler_fn(|batch, cx| {
        batch.iter_mut().for_each(|mut frame| frame[TOUCHED] = frame[TOUCHED].wrapping_add(1));
        cx.send(cx.paired_port(), batch);
        Ok(())
    });
    // Building a frame in each round would push both programs out of the core's first cache.
    let frames: Vec<_> = (0..16).map(&*udp_flows(SHORTEST).frame).collect();
    let traffic = Traffic::new(0, move |number| frames[number % frames.len()].clone());
    contest(stage, touch, &Rival::Touch, &Traffic { per_round: 1, ..traffic })
}

/// No handler is called on an empty queue, so this times the two receive calls themselves.
pub fn empty_poll(stage: &Stage) -> Result<Samples> {
    let case = Case::new(stage.chip, 32);
    let mut ours = Ours::open(&case, case.nic()?, stage.simd)?;
    let mut dpdk = Dpdk::open(&case, case.nic()?, stage.core)?;
    for driver in [&mut ours as &mut dyn Driver, &mut dpdk] {
        driver.settle();
        bench::time(driver, &case, 9)?;
    }
    ours.rest()?;
    stage.measure(case.frames_per_round(), |side, polls| {
        let (times, mut stopwatch) = (polls.len(), Stopwatch::new());
        stopwatch.start();
        let frames = if side == OURS { ours.poll(times) } else { dpdk.poll(times) };
        stopwatch.stop();
        ensure!(frames? == 0, "a frame came from nowhere");
        Ok(Outcome { nanoseconds: stopwatch.nanoseconds(), sent: times, ..Outcome::default() })
    })
}

/// Changes one byte, and reads each frame's length, checksum status and hash.
pub fn metadata(stage: &Stage) -> Result<Samples> {
    let total = Arc::new(AtomicU64::new(0));
    let (ours_total, mut sum) = (total.clone(), 0u64);
    let read = handler_fn(move |batch, cx| {
        sum = batch.iter_mut().fold(sum, |sum, mut frame| {
            let is_good = frame.ip_checksum() == Checksum::Good
                && frame.transport_checksum() != Checksum::Bad;
            let len = if is_good { frame.len() as u64 } else { 0 };
            let hash = u64::from(frame.rss_hash().unwrap_or(0));
            frame[TOUCHED] = frame[TOUCHED].wrapping_add(1);
            sum.wrapping_add(hash << 32 | len)
        });
        ours_total.store(sum, Ordering::Relaxed);
        cx.send(cx.paired_port(), batch);
        Ok(())
    });
    let (rss, mut config) = (Rss::default(), PortConfig::default());
    let dpdk = stage.dpdk(&Rival::Metadata { rss_key: &rss.key })?;
    config.rss = Some(rss);
    let ours = stage.ours_with(1, config, |_| Ok(read))?;
    let (samples, findings) = stage.contest(ours, dpdk, &udp_flows(SHORTEST))?;
    let (ours, dpdk) = (total.load(Ordering::Relaxed), findings.sum);
    ensure!(ours == dpdk, "our metadata adds up to {ours:#x}, and DPDK's to {dpdk:#x}");
    ensure!(ours >> 32 != 0 && ours as u32 != 0, "neither side saw a hash and a good checksum");
    Ok(samples)
}

/// The README's example.
pub fn dispatch(stage: &Stage) -> Result<Samples> {
    fn only_ip(batch: &mut Batch, cx: &mut Context) -> HandlerResult {
        cx.dispatch(batch, |frame, cx| match frame.get(12..14) {
            Some([0x08, 0x00] | [0x86, 0xdd]) => Verdict::Send(cx.paired_port()),
            _ => Verdict::Drop("not_ip"),
        });
        Ok(())
    }
    contest(stage, handler_fn(only_ip), &Rival::OnlyIp, &udp_flows(SHORTEST))
}

/// Has the NIC fill in the IPv4 and UDP checksums, which are wrong in every frame that arrives.
pub fn tx_checksum(stage: &Stage) -> Result<Samples> {
    const LAST_OF_SOURCE_ADDRESS: usize = 29;
    let request = handler_fn(|batch, cx| {
        batch.iter_mut().for_each(|mut frame| frame.request_checksums());
        cx.send(cx.paired_port(), batch);
        Ok(())
    });
    let flows = udp_flows(SHORTEST);
    let stale = Traffic::new(0, move |number| {
        let mut frame = (flows.frame)(number);
        frame[LAST_OF_SOURCE_ADDRESS] ^= 1;
        frame
    });
    contest(stage, request, &Rival::TxChecksum, &stale)
}
