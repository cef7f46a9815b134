//! Keeping fragments with their flow, without putting them together.

use std::ops::Deref;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use ixy_packet::{Error, Fragment, Packet, protocol};

use super::datagrams::{DatagramId, Datagrams, Stored};
use super::reassembly::INCOMPLETE;
use crate::{Context, Verdict, lock};

/// Short, because a sender soon uses an identification again, perhaps for another flow.
const TIMEOUT: Duration = Duration::from_secs(2);
const TCP_HEADER_LEN: usize = 20;

/// Remembers what was decided about a datagram's first fragment, which alone has the ports, so that
/// the others can go the same way. Clones share their memory, which is at most 4 MiB.
///
/// A fragment that overtakes its first waits for two seconds, and is then counted as
/// `fragment_incomplete`.
#[derive(Debug, Clone)]
pub struct FragmentFlows<T>(Arc<Mutex<Datagrams<Trail<T>>>>);

#[derive(Debug)]
struct Trail<T> {
    decision: Option<T>,
    /// Frames that have come before the first fragment.
    early: Vec<Vec<u8>>,
    early_bytes: usize,
    /// How much data has been seen, and how much there is.
    seen: usize,
    len: Option<usize>,
}

impl<T> Default for Trail<T> {
    fn default() -> Self {
        Self { decision: None, early: Vec::new(), early_bytes: 0, seen: 0, len: None }
    }
}

impl<T> Stored for Trail<T> {
    fn fragments(&self) -> usize {
        self.early.len()
    }

    fn bytes(&self) -> usize {
        self.early_bytes + size_of::<T>()
    }
}

impl<T> Default for FragmentFlows<T> {
    fn default() -> Self {
        Self(Arc::default())
    }
}

impl<T: Copy> FragmentFlows<T> {
    /// Notes the decision about a first fragment of this batch. It does nothing with other packets.
    ///
    /// `release` gets the frame of each fragment that has waited, and its verdict is carried out.
    pub fn lead(
        &self,
        packet: &Packet<impl Deref<Target = [u8]>>,
        decision: T,
        cx: &mut Context,
        mut release: impl FnMut(&mut Vec<u8>, &mut Context) -> Verdict,
    ) {
        let Some(fragment) = packet.fragment().filter(|part| part.offset == 0) else { return };
        let early = self.note(&packet.view(), &fragment, cx, |trail| {
            (trail.decision, trail.early_bytes) = (Some(decision), 0);
            std::mem::take(&mut trail.early)
        });
        for mut frame in early {
            match release(&mut frame, cx) {
                Verdict::Send(port) => cx.create(port, &frame),
                Verdict::Drop(cause) => cx.lose(cause, 1),
                Verdict::Consume | Verdict::Keep => {}
            }
        }
    }

    /// The decision about the first fragment, for a later one of this batch.
    ///
    /// # Errors
    ///
    /// The verdict on a fragment that has been copied to wait for its first, or on one that could
    /// overwrite a TCP header after it has been judged (RFC 1858).
    pub fn follow(
        &self,
        packet: &Packet<impl Deref<Target = [u8]>>,
        cx: &mut Context,
    ) -> Result<T, Verdict> {
        let judged = if packet.protocol() == protocol::TCP { TCP_HEADER_LEN } else { 1 };
        let fragment = packet.fragment().filter(|part| part.offset >= judged);
        let fragment = fragment.ok_or(Verdict::Drop(Error::Malformed.cause()))?;
        self.note(&packet.view(), &fragment, cx, |trail| {
            if trail.decision.is_none() {
                trail.early.push(packet.frame().to_vec());
                trail.early_bytes += packet.frame().len();
            }
            trail.decision.ok_or(Verdict::Consume)
        })
    }

    /// Drops the fragments whose time is over. Call it about once a second, or more often.
    pub fn tick(&self, cx: &mut Context) {
        let lost = lock(&self.0).expire(cx.now(), TIMEOUT);
        cx.lose(INCOMPLETE, lost);
    }

    /// Drops all fragments that wait, so that they are counted.
    pub fn finish(&self, cx: &mut Context) {
        let lost = lock(&self.0).expire(cx.now(), Duration::ZERO);
        cx.lose(INCOMPLETE, lost);
    }

    /// Lets `change` work on the fragment's datagram, and forgets that once all of it has passed.
    fn note<R>(
        &self,
        packet: &Packet<&[u8]>,
        fragment: &Fragment<'_>,
        cx: &mut Context,
        change: impl FnOnce(&mut Trail<T>) -> R,
    ) -> R {
        let (id, now) = (DatagramId::new(packet, fragment, cx.port()), cx.now());
        let mut datagrams = lock(&self.0);
        let lost = datagrams.expire(now, TIMEOUT);
        let (result, is_over) = datagrams.update(id, now, |trail| {
            trail.seen += fragment.data.len();
            trail.len =
                trail.len.or((!fragment.more).then_some(fragment.offset + fragment.data.len()));
            (change(trail), trail.decision.is_some() && trail.len == Some(trail.seen))
        });
        if is_over {
            datagrams.remove(id);
        }
        drop(datagrams);
        cx.lose(INCOMPLETE, lost);
        result
    }
}
