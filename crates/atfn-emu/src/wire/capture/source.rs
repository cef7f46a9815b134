use std::io;
use std::os::fd::BorrowedFd;
use std::path::Path;
use std::task::Poll;

use super::CaptureReader;
use crate::wire::{CaptureFault, Error, Next, Source};

/// Replays a capture, in any format that [`CaptureReader`] takes, as fast as the NIC asks.
///
/// A pipe that has nothing to read is [`Next::Pending`], so it never holds the NIC up.
#[derive(Debug)]
pub struct CaptureSource {
    reader: CaptureReader,
    passes: u64,
    /// The number of the current pass, from zero.
    pass: u64,
    ended: bool,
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
        Ok(Self { reader, passes, pass: 0, ended: false })
    }

    fn advance(&mut self) -> Result<Poll<bool>, Error> {
        loop {
            let found = self.reader.advance()?;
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
        match self.advance() {
            Ok(Poll::Ready(true)) => Ok(Next::Frame(self.reader.record().frame)),
            Ok(Poll::Pending) => Ok(Next::Pending),
            end => {
                self.ended = true;
                Ok(end.map(|_| Next::Ended)?)
            }
        }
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
