//! Fanout groups, in which the kernel gives each frame to one of several rings.

use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::Instant;

use libc::{BPF_JGT, BPF_JMP, BPF_LD, BPF_LEN, BPF_RET, BPF_W, SOL_PACKET};

use super::ladder::{Ladder, RUNGS};
use super::mapped::{MappedRing, OVERHEAD};
use crate::Result;
use crate::drivers::linux::flows::{jump, statement};
use crate::drivers::linux::interface::Interface;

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

/// Sends all frames to the ring of the ladder's present rung.
pub(super) struct Steering {
    pub ladder: Ladder,
    member: Arc<MappedRing>,
    start: Instant,
    change: Option<JoinHandle<()>>,
}

impl Steering {
    /// A group without a program uses its first ring, which is the lowest rung.
    pub fn new(interface: &Interface, rings: &[Arc<MappedRing>]) -> Result<Self> {
        join(interface, rings, libc::PACKET_FANOUT_CBPF)?;
        let member = rings[0].clone();
        Ok(Self { ladder: Ladder::default(), member, start: Instant::now(), change: None })
    }

    /// Whether the kernel may still be using the rung before.
    pub fn is_changing(&self) -> bool {
        self.change.as_ref().is_some_and(|change| !change.is_finished())
    }

    pub fn update(&mut self) {
        if !self.ladder.update(self.start.elapsed()) {
            return;
        }
        let (rung, member) = (self.ladder.rung(), self.member.clone());
        let program = [
            statement(BPF_LD | BPF_W | BPF_LEN, 0),
            jump(BPF_JMP | BPF_JGT, RUNGS[rung].saturating_sub(OVERHEAD) as u32, 0, 1),
            statement(BPF_RET, 0),
            statement(BPF_RET, rung as u32),
        ];
        // The change holds at once, but the call then waits milliseconds to free the old program.
        // If it fails, frames stay on the old rung, where they are still read.
        let change = move || {
            tracing::debug!(block = RUNGS[rung], "adapting the batching");
            let _ = member.socket.set_program(SOL_PACKET, libc::PACKET_FANOUT_DATA, &program);
        };
        self.change = thread::Builder::new().name("ixy-batching".into()).spawn(change).ok();
    }
}

impl Drop for Steering {
    fn drop(&mut self) {
        if let Some(change) = self.change.take() {
            let _ = change.join();
        }
    }
}
