//! Making datagrams whole again.

use std::collections::BTreeMap;
use std::ops::Deref;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use ixy_packet::{Ecn, Error, Fragment, Packet};

use super::datagrams::{DatagramId, Datagrams, Stored};
use crate::{Context, Verdict, lock};

/// As Linux's `ipfrag_time`.
const TIMEOUT: Duration = Duration::from_secs(30);
const MAX_LEN: usize = u16::MAX as usize;
/// The cause for fragments whose datagram was given up.
pub(super) const INCOMPLETE: &str = "fragment_incomplete";
const DUPLICATE: &str = "fragment_duplicate";
const OVERLAP: &str = "fragment_overlap";

/// Puts IPv4 and IPv6 fragments together, in at most 4 MiB. Clones share their fragments, so it does
/// not matter which worker receives which.
///
/// A datagram is given up after 30 seconds, when newer ones need its room, or when its fragments
/// overlap (RFC 5722). Its fragments are then counted as `fragment_incomplete`.
#[derive(Debug, Clone, Default)]
pub struct Reassembly(Arc<Mutex<Datagrams<Parts>>>);

/// What a fragment has led to.
pub(crate) struct Progress {
    /// The whole datagram's frame, nothing yet, or the cause under which to drop the fragment.
    pub outcome: Result<Option<Vec<u8>>, &'static str>,
    /// How many earlier fragments were given up.
    pub lost: usize,
}

impl Reassembly {
    /// Takes a fragment of this batch. If it is the last to come, returns the frame of the whole
    /// datagram, with the link header of its first fragment. A packet that is whole is just copied.
    ///
    /// # Errors
    ///
    /// The verdict on a fragment that completes nothing: consumed, or dropped.
    pub fn add(
        &self,
        packet: &Packet<impl Deref<Target = [u8]>>,
        cx: &mut Context,
    ) -> Result<Vec<u8>, Verdict> {
        let progress = self.insert(&packet.view(), cx.port(), cx.now());
        cx.lose(INCOMPLETE, progress.lost);
        progress.outcome.map_err(Verdict::Drop)?.ok_or(Verdict::Consume)
    }

    /// Gives up the datagrams whose time is over. Call it about once a second, or more often.
    pub fn tick(&self, cx: &mut Context) {
        let lost = lock(&self.0).expire(cx.now(), TIMEOUT);
        cx.lose(INCOMPLETE, lost);
    }

    /// Gives up all datagrams, so that their fragments are counted.
    pub fn finish(&self, cx: &mut Context) {
        let lost = lock(&self.0).expire(cx.now(), Duration::ZERO);
        cx.lose(INCOMPLETE, lost);
    }

    pub(crate) fn insert(&self, packet: &Packet<&[u8]>, port: usize, now: Duration) -> Progress {
        let Some(fragment) = packet.fragment() else {
            return Progress { outcome: Ok(Some(packet.frame().to_vec())), lost: 0 };
        };
        if let Err(error) = check(packet, &fragment) {
            return Progress { outcome: Err(error.cause()), lost: 0 };
        }
        let (id, mut datagrams) = (DatagramId::new(packet, &fragment, port), lock(&self.0));
        let mut lost = datagrams.expire(now, TIMEOUT);
        let outcome = match datagrams.update(id, now, |parts| parts.add(packet, &fragment)) {
            Ok(false) => Ok(None),
            Err(DUPLICATE) => Err(DUPLICATE),
            ended => {
                let parts = datagrams.remove(id).unwrap_or_default();
                drop(datagrams);
                let earlier = parts.fragments() - usize::from(ended.is_ok());
                let whole = ended.and_then(|_| Ok(parts.join()?));
                lost += if whole.is_err() { earlier } else { 0 };
                whole.map(Some)
            }
        };
        Progress { outcome, lost }
    }
}

fn check(packet: &Packet<&[u8]>, fragment: &Fragment<'_>) -> Result<(), Error> {
    let len = fragment.data.len();
    if !packet.is_whole() {
        Err(Error::Truncated)
    } else if len == 0
        || (fragment.more && !len.is_multiple_of(8))
        || fragment.offset + len > MAX_LEN
    {
        Err(Error::Malformed)
    } else {
        Ok(())
    }
}

#[derive(Debug, Default)]
struct Parts {
    /// The frame of the first fragment.
    first: Vec<u8>,
    /// By offset. None overlap.
    data: BTreeMap<usize, Vec<u8>>,
    received: usize,
    /// Known from the last fragment.
    len: Option<usize>,
    is_congested: bool,
}

impl Stored for Parts {
    fn fragments(&self) -> usize {
        self.data.len()
    }

    fn bytes(&self) -> usize {
        self.first.len() + self.received
    }
}

impl Parts {
    /// Returns whether all parts are there now.
    fn add(
        &mut self,
        packet: &Packet<&[u8]>,
        fragment: &Fragment<'_>,
    ) -> Result<bool, &'static str> {
        let (start, end) = (fragment.offset, fragment.offset + fragment.data.len());
        let extent = |(&offset, data): (&usize, &Vec<u8>)| (offset, offset + data.len());
        match self.data.range(..end).next_back().map(extent) {
            Some(earlier) if earlier == (start, end) => return Err(DUPLICATE),
            Some((_, earlier_end)) if earlier_end > start => return Err(OVERLAP),
            _ => {}
        }
        let furthest = self.data.last_key_value().map_or(0, |last| extent(last).1);
        if self.len.is_some_and(|len| end > len) || (!fragment.more && end < furthest) {
            return Err(OVERLAP);
        }
        if start == 0 {
            self.first = packet.frame().to_vec();
        }
        self.len = self.len.or((!fragment.more).then_some(end));
        self.is_congested |= packet.ecn() == Ecn::Congested;
        self.received += fragment.data.len();
        self.data.insert(start, fragment.data.to_vec());
        Ok(self.len == Some(self.received))
    }

    fn join(self) -> Result<Vec<u8>, Error> {
        let data = self.data.into_values().collect::<Vec<_>>().concat();
        let mut frame = Packet::parse(self.first)?.join(&data)?;
        // A mark on any fragment is a mark on the datagram (RFC 3168, section 5.3).
        if self.is_congested {
            Packet::parse(&mut frame[..])?.inherit_ecn(Ecn::Congested)?;
        }
        Ok(frame)
    }
}
