//! The bytes of a file or pipe, unpacked if need be, behind a window that never blocks.

use std::fs::File;
use std::io::{self, BufRead, BufReader, ErrorKind, IsTerminal, Read, Seek};
use std::os::fd::{AsFd, BorrowedFd};
use std::path::Path;
use std::sync::Arc;

use flate2::bufread::MultiGzDecoder;
use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};

use super::{duplicate, is_standard_stream};
use crate::wire::CaptureFault;

const READ_LEN: usize = 64 * 1024;
/// Gzip's first byte, with which no capture format begins.
const GZIP_ID: u8 = 0x1f;

/// A file or pipe as it is stored. Reading an idle pipe gives `WouldBlock`.
#[derive(Debug, Clone)]
struct Stored {
    file: Arc<File>,
    /// The length of a regular file.
    len: Option<u64>,
    position: u64,
}

impl Stored {
    fn is_readable(&self, timeout: PollTimeout) -> io::Result<bool> {
        match poll(&mut [PollFd::new(self.file.as_fd(), PollFlags::POLLIN)], timeout) {
            Ok(ready) => Ok(ready > 0),
            Err(Errno::EINTR) => Ok(false),
            Err(errno) => Err(errno.into()),
        }
    }

    fn wait(&self) -> io::Result<()> {
        while !self.is_readable(PollTimeout::NONE)? {}
        Ok(())
    }
}

impl Read for Stored {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.len.is_none() && !self.is_readable(PollTimeout::ZERO)? {
            return Err(ErrorKind::WouldBlock.into());
        }
        let len = (&*self.file).read(buffer)?;
        self.position += len as u64;
        Ok(len)
    }
}

#[derive(Debug)]
enum Stream {
    Plain(BufReader<Stored>),
    Gzip(Box<MultiGzDecoder<BufReader<Stored>>>),
}

impl Stream {
    fn detect(stored: Stored) -> io::Result<Self> {
        stored.wait()?;
        let mut bytes = BufReader::new(stored);
        Ok(match bytes.fill_buf()? {
            [GZIP_ID, ..] => Self::Gzip(Box::new(MultiGzDecoder::new(bytes))),
            _ => Self::Plain(bytes),
        })
    }
}

/// A window on a capture's bytes, which holds at most one record and one read.
#[derive(Debug)]
pub(super) struct Input {
    stream: Stream,
    window: Vec<u8>,
    start: usize,
    end: usize,
    consumed: u64,
}

impl Input {
    /// Waits for the first byte of a pipe.
    pub(super) fn open(path: &Path) -> Result<Self, CaptureFault> {
        let file = if is_standard_stream(path) {
            duplicate(io::stdin().as_fd())
        } else {
            File::open(path)
        }?;
        if file.is_terminal() {
            return Err(CaptureFault::Terminal);
        }
        let metadata = file.metadata()?;
        let len = metadata.is_file().then_some(metadata.len());
        let stream = Stream::detect(Stored { file: Arc::new(file), len, position: 0 })?;
        Ok(Self { stream, window: Vec::new(), start: 0, end: 0, consumed: 0 })
    }

    /// Goes back to the first byte of a regular file.
    pub(super) fn rewind(&mut self) -> io::Result<()> {
        let stored = self.stored();
        (&*stored.file).seek_relative(-stored.position.cast_signed())?;
        self.stream = Stream::detect(Stored { position: 0, ..stored.clone() })?;
        (self.start, self.end, self.consumed) = (0, 0, 0);
        Ok(())
    }

    /// Reads until `len` bytes are in the window; `false` if the input ends first.
    ///
    /// After `WouldBlock` nothing is lost, and the call can be repeated.
    pub(super) fn fill(&mut self, len: usize) -> io::Result<bool> {
        while self.end - self.start < len {
            self.window.copy_within(self.start..self.end, 0);
            (self.start, self.end) = (0, self.end - self.start);
            if self.window.len() < len + READ_LEN {
                self.window.resize(len + READ_LEN, 0);
            }
            let space = &mut self.window[self.end..];
            let read = match &mut self.stream {
                Stream::Plain(bytes) => bytes.read(space),
                Stream::Gzip(bytes) => bytes.read(space),
            };
            match read {
                Ok(0) => return Ok(false),
                Ok(read) => self.end += read,
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                Err(error) => return Err(error),
            }
        }
        Ok(true)
    }

    pub(super) fn window(&self) -> &[u8] {
        &self.window[self.start..self.end]
    }

    /// Moves past `len` bytes of the window, and returns them.
    pub(super) fn take(&mut self, len: usize) -> &[u8] {
        self.start += len;
        self.consumed += len as u64;
        &self.window[self.start - len..self.start]
    }

    /// Sleeps until a pipe has more bytes, or is closed.
    pub(super) fn wait(&self) -> io::Result<()> {
        self.stored().wait()
    }

    /// The descriptor of a pipe; `None` for a regular file.
    pub(super) fn pipe(&self) -> Option<BorrowedFd<'_>> {
        let stored = self.stored();
        stored.len.is_none().then(|| stored.file.as_fd())
    }

    /// The share of a regular file that has been taken.
    pub(super) fn progress(&self) -> Option<f64> {
        let stored = self.stored();
        let unpacked = match &self.stream {
            Stream::Plain(_) => return Some((self.consumed as f64 / stored.len? as f64).min(1.0)),
            Stream::Gzip(bytes) => stored.position - bytes.get_ref().buffer().len() as u64,
        };
        let taken = self.consumed as f64 / (self.consumed + self.window().len() as u64 + 1) as f64;
        Some((taken * unpacked as f64 / stored.len? as f64).min(1.0))
    }

    fn stored(&self) -> &Stored {
        match &self.stream {
            Stream::Plain(bytes) => bytes.get_ref(),
            Stream::Gzip(bytes) => bytes.get_ref().get_ref(),
        }
    }
}
