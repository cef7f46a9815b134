//! Fanout groups, in which the kernel gives each frame to one of several rings.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::sync::{Arc, Mutex};
use std::time::Instant;

use libc::{BPF_JGT, BPF_JMP, BPF_LD, BPF_LEN, BPF_RET, BPF_W, SOL_PACKET};

use super::ladder::{Ladder, Load, PERIOD, RUNGS};
use super::mapped::{MappedRing, OVERHEAD};
use crate::Result;
use crate::drivers::linux::filter::{jump, statement};
use crate::drivers::linux::interface::Interface;
use crate::drivers::linux::sys::lock;

/// Spreads flows over the rings by the kernel's hash.
pub(super) fn spread_flows(interface: &Interface, rings: &[Arc<MappedRing>]) -> Result<()> {
    if rings.len() > 1 { join(interface, rings, libc::PACKET_FANOUT_HASH) } else { Ok(()) }
}

fn join(interface: &Interface, rings: &[Arc<MappedRing>], mode: u32) -> Result<()> {
    let (first, mode) = (&rings[0].socket, mode | libc::PACKET_FANOUT_FLAG_IGNORE_OUTGOING);
    let join_all = || {
        let new_group = (mode | libc::PACKET_FANOUT_FLAG_UNIQUEID) << 16;
        first.set(SOL_PACKET, libc::PACKET_FANOUT, new_group)?;
        let group = first.get::<u32>(SOL_PACKET, libc::PACKET_FANOUT)? & 0xffff | mode << 16;
        rings[1..]
            .iter()
            .try_for_each(|ring| ring.socket.set(SOL_PACKET, libc::PACKET_FANOUT, group))
    };
    join_all().map_err(|errno| {
        let error = interface.error("share its frames among several rings", errno);
        error.with_remedy("bring the interface up, and ask for at most 256 queues")
    })
}

/// Sends all frames to the ring of the ladder's present rung. Workers note the load, and the
/// port's thread climbs the ladder, since a step takes a system call of some milliseconds.
pub(super) struct Steering {
    /// Only the port's thread takes this.
    ladder: Mutex<Ladder>,
    member: Arc<MappedRing>,
    start: Instant,
    rung: AtomicUsize,
    /// The ring of the frame that was taken last.
    last_ring: AtomicUsize,
    bytes: AtomicUsize,
    longest: AtomicUsize,
    /// When a worker next asks for the load to be judged, in nanoseconds after `start`.
    due: AtomicU64,
}

impl Steering {
    /// A group without a program uses its first ring, which is the lowest rung.
    pub fn new(interface: &Interface, rings: &[Arc<MappedRing>]) -> Result<Self> {
        join(interface, rings, libc::PACKET_FANOUT_CBPF)?;
        Ok(Self {
            ladder: Mutex::default(),
            member: rings[0].clone(),
            start: Instant::now(),
            rung: AtomicUsize::new(0),
            last_ring: AtomicUsize::new(0),
            bytes: AtomicUsize::new(0),
            longest: AtomicUsize::new(0),
            due: AtomicU64::new(0),
        })
    }

    pub fn rung(&self) -> usize {
        self.rung.load(Acquire)
    }

    /// Notes a frame that took `bytes` of a ring.
    #[inline]
    pub fn note(&self, ring: usize, bytes: usize) {
        self.last_ring.store(ring, Relaxed);
        self.bytes.fetch_add(bytes, Relaxed);
        if bytes > self.longest.load(Relaxed) {
            self.longest.fetch_max(bytes, Relaxed);
        }
    }

    /// True for about one caller in each of the ladder's periods.
    pub fn is_due(&self) -> bool {
        let now = self.start.elapsed().as_nanos() as u64;
        let next = |due| (now >= due).then_some(now + PERIOD.as_nanos() as u64);
        self.due.fetch_update(Relaxed, Relaxed, next).is_ok()
    }

    /// Judges the load, and moves to another rung if that suits it better.
    pub fn update(&self) {
        let mut ladder = lock(&self.ladder);
        ladder.add(Load {
            bytes: self.bytes.swap(0, Relaxed),
            longest: self.longest.swap(0, Relaxed),
        });
        // With frames on two of the rungs that were left, their order would be unknown. So the old
        // rung must have been read to its end, which a frame from the present one proves. Frames
        // that are too long for the present one come by the lowest, and call for a step down.
        let last = self.last_ring.load(Relaxed);
        let is_settled = last == ladder.rung() || (last == 0 && ladder.is_outgrown());
        if !is_settled || !ladder.update(self.start.elapsed()) {
            return;
        }
        let rung = ladder.rung();
        let program = [
            statement(BPF_LD | BPF_W | BPF_LEN, 0),
            jump(BPF_JMP | BPF_JGT, RUNGS[rung].saturating_sub(OVERHEAD) as u32, 0, 1),
            statement(BPF_RET, 0),
            statement(BPF_RET, rung as u32),
        ];
        tracing::debug!(block = RUNGS[rung], "adapting the batching");
        self.rung.store(rung, Release);
        // If it fails, frames stay on the old rung, where they are still read.
        let _ = self.member.socket.set_program(SOL_PACKET, libc::PACKET_FANOUT_DATA, &program);
    }
}
