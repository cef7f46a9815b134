use std::io;
use std::os::fd::BorrowedFd;
use std::path::Path;
use std::task::Poll;

use super::{CaptureReader, coalesced};
use crate::wire::{CaptureFault, Error, Next, Source};

/// After this many bytes without a packet the NIC gets a turn, so that it can be stopped.
const PATIENCE: usize = 4 << 20;

/// Replays a capture, in any format that [`CaptureReader`] takes, as fast as the NIC asks.
///
/// A pipe that has nothing to read is [`Next::Pending`], so it never holds the NIC up. Once it
/// has been [told an MTU](Source::set_mtu), longer TCP frames are cut into segments that fit.
#[derive(Debug)]
pub struct CaptureSource {
    reader: CaptureReader,
    passes: u64,
    /// The number of the current pass, from zero.
    pass: u64,
    ended: bool,
    mtu: Option<usize>,
    /// What is left of a coalesced frame, and the segment that was yielded last.
    segments: std::vec::IntoIter<Vec<u8>>,
    segment: Vec<u8>,
}

impl CaptureSource {
    /// Replays the capture at `path` (`-` is standard input) `passes` times, or for ever if
    /// `passes` is zero. A capture without packets ends at once.
    ///
    /// # Errors
    ///
    /// As for [`CaptureReader::open`], and if a pipe is to be replayed more than once.
    pub fn open(path: impl AsRef<Path>, passes: u64) -> Result<Self, Error> {
        let reader = CaptureReader::open(path)?;
        if passes != 1 && reader.pipe().is_some() {
            return Err(reader.error(CaptureFault::NotRepeatable));
        }
        let (segments, segment) = Default::default();
        Ok(Self { reader, passes, pass: 0, ended: false, mtu: None, segments, segment })
    }

    fn advance(&mut self) -> Result<Poll<bool>, Error> {
        loop {
            let found = self.reader.advance(PATIENCE)?;
            let last_pass = self.pass + 1 == self.passes || self.reader.packets() == 0;
            if found != Poll::Ready(false) || last_pass {
                return Ok(found);
            }
            self.reader.rewind()?;
            self.pass += 1;
        }
    }
}

impl Source for CaptureSource {
    fn next_frame(&mut self) -> io::Result<Next<'_>> {
        if self.ended {
            return Ok(Next::Ended);
        }
        if self.segments.len() == 0 {
            match self.advance() {
                Ok(Poll::Ready(true)) => {}
                Ok(Poll::Pending) => return Ok(Next::Pending),
                end => {
                    self.ended = true;
                    return Ok(end.map(|_| Next::Ended)?);
                }
            }
            let record = self.reader.record();
            let is_whole = record.frame.len() == record.original_len;
            let mtu = self.mtu.filter(|_| is_whole);
            match mtu.and_then(|mtu| coalesced::segments(record.frame, mtu)) {
                Some(segments) => self.segments = segments.into_iter(),
                None => return Ok(Next::Frame(record.frame)),
            }
        }
        self.segment = self.segments.next().expect("a coalesced frame has a payload");
        Ok(Next::Frame(&self.segment))
    }

    fn set_mtu(&mut self, mtu: usize) {
        self.mtu = Some(mtu);
    }

    fn skipped(&self) -> u64 {
        self.reader.skipped()
    }

    fn is_endless(&self) -> bool {
        self.passes == 0 && !self.ended
    }

    fn progress(&self) -> Option<f64> {
        match (self.ended, self.passes) {
            (true, _) => Some(1.0),
            (false, 0) => None,
            (false, passes) => Some((self.pass as f64 + self.reader.progress()?) / passes as f64),
        }
    }

    fn poll_fd(&self) -> Option<BorrowedFd<'_>> {
        self.reader.pipe()
    }
}
