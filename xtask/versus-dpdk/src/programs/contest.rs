//! Two programs that get the same frames in turn, and must send the same.

use std::ops::Range;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use ixy_nf::emu::{Chip, Nic, SoftNic};
use ixy_nf::scr::log::{self, Controller};
use ixy_nf::scr::{self, Program, Replicated};
use ixy_nf::{Context, FrameMut, Handler, PortConfig, Runner, Simd, Verdict};

use super::play::{Outcome, Play, Side};
use super::traffic::{Traffic, port_mac};
use super::under_runner::UnderRunner;
use crate::bench::Case;
use crate::dpdk::DpdkProgram;
use crate::instructions;
use crate::rival::{Findings, Rival};

/// Under callgrind, tables have this many times fewer entries.
const SHRINKAGE: usize = 32;
/// They are short, so that another process disturbs only a few.
const SAMPLES: usize = 61;
/// Our index among the two sides.
pub const OURS: usize = 0;

/// Where a case is run, and how it is measured.
pub struct Stage {
    pub chip: Chip,
    pub simd: Simd,
    pub core: usize,
    /// Where our side has a control socket, if it has one.
    pub control: Option<PathBuf>,
    /// The frames to count instructions over, or `None` to time.
    pub counted_frames: Option<usize>,
}

/// Ours and DPDK's nanoseconds for each frame, in each sample.
pub type Samples = Vec<[f64; 2]>;

impl Stage {
    /// The entries to give a table that has `full` when it is timed.
    pub fn scale(&self, full: usize) -> usize {
        if self.counted_frames.is_some() { full / SHRINKAGE } else { full }
    }

    pub fn ours<H: Handler>(
        &self,
        ports: usize,
        make: impl FnOnce(&Runner) -> Result<H>,
    ) -> Result<UnderRunner> {
        self.ours_with(ports, PortConfig::default(), make)
    }

    pub fn ours_with<H: Handler>(
        &self,
        ports: usize,
        mut config: PortConfig,
        make: impl FnOnce(&Runner) -> Result<H>,
    ) -> Result<UnderRunner> {
        config.simd = self.simd;
        let nics = (0..ports).map(|port| {
            let model = Nic::builder(self.chip).mac_address(port_mac(port)).collect().build()?;
            Ok(SoftNic::new(&format!("port {port}"), model))
        });
        let nics = nics.collect::<Result<Vec<_>>>()?;
        let settings = Runner::builder().port_config(config).cores([self.core]);
        let runner = nics.iter().cloned().fold(settings, |all, nic| all.manual_nic(nic)).open()?;
        for nic in &nics {
            // The link takes a moment to come up.
            nic.device().delay(Duration::from_secs(1));
            nic.model().pause_source(false);
        }
        let handler = make(&runner)?;
        UnderRunner::start(runner, &nics, self.control.as_deref(), handler)
    }

    /// Runs `program` as `scr::start` would.
    pub fn replicated<P, A>(
        &self,
        ports: usize,
        program: P,
        action: A,
    ) -> Result<(UnderRunner, Controller<P>)>
    where
        P: Program<Verdict: Send>,
        A: FnMut(&mut FrameMut<'_>, Option<&P::Verdict>, &mut Context) -> Verdict + Send + 'static,
    {
        let mut config = scr::Config::default();
        config.first_ids = vec![0; ports];
        let (mut replicas, controller) = log::replicate(program, 1, &config)?;
        Ok((self.ours(ports, |_| Ok(Replicated::new(replicas.remove(0), action)))?, controller))
    }

    pub fn dpdk(&self, rival: &Rival<'_>) -> Result<DpdkProgram> {
        let nic = Nic::builder(self.chip).mac_address(port_mac(0)).collect();
        DpdkProgram::open(rival, &Case::new(self.chip, 32), nic, self.core)
    }

    /// Measures both on `traffic`, and ends them.
    pub fn contest(
        &self,
        ours: UnderRunner,
        dpdk: DpdkProgram,
        traffic: &Traffic,
    ) -> Result<(Samples, Findings)> {
        self.contest_undoing(ours, dpdk, traffic, |_| {})
    }

    /// `undo` takes back, in a frame of ours, a change that DPDK's program does not make.
    pub fn contest_undoing(
        &self,
        mut ours: UnderRunner,
        mut dpdk: DpdkProgram,
        traffic: &Traffic,
        undo: fn(&mut [u8]),
    ) -> Result<(Samples, Findings)> {
        let samples = self.measure(traffic.per_round, |side, numbers| {
            // The first frames are kept, to show how the two differ if they do.
            let play = Play { keep: numbers.start == 0, ..Play::new(traffic, numbers) };
            if side == OURS { ours.play(Play { undo, ..play }) } else { dpdk.play(play) }
        });
        // A drop cause says more than a missing frame.
        ours.finish()?;
        Ok((samples?, dpdk.close()))
    }

    /// `play` has one side handle the frames of these numbers. Each side gets every number once.
    pub fn measure(
        &self,
        per_round: usize,
        mut play: impl FnMut(usize, Range<usize>) -> Result<Outcome>,
    ) -> Result<Samples> {
        let rounds = if per_round == 1 { 512 } else { 32 };
        let frames = self.counted_frames.unwrap_or(rounds * per_round);
        let samples = if self.counted_frames.is_some() { 1 } else { SAMPLES };
        let sample = |number: usize| {
            let warm_up = 3 * number * frames..(3 * number + 2) * frames;
            let measured = warm_up.end..warm_up.end + frames;
            let (mut early, mut late) = <([Outcome; 2], [Outcome; 2])>::default();
            for side in [number % 2, 1 - number % 2] {
                // Each side first gets its own data back into the caches.
                early[side] = play(side, warm_up.clone())?;
                late[side] = instructions::counted(|| play(side, measured.clone()))?;
            }
            compare(&early, warm_up.len()).and(compare(&late, frames))?;
            Ok(late.map(|outcome| outcome.nanoseconds / frames as f64))
        };
        (0..samples).map(sample).collect()
    }
}

fn compare([ours, dpdk]: &[Outcome; 2], frames: usize) -> Result<()> {
    let sent = [ours.sent, dpdk.sent];
    ensure!(sent == [frames; 2], "of {frames} frames, we sent {} and DPDK {}", sent[0], sent[1]);
    if let Some((ours, dpdk)) = ours.kept.iter().zip(&dpdk.kept).find(|(ours, dpdk)| ours != dpdk) {
        bail!("the outputs differ\n  ours: {ours:02x?}\n  DPDK: {dpdk:02x?}");
    }
    ensure!(ours.digest == dpdk.digest, "the outputs differ");
    Ok(())
}
