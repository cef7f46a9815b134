use std::io::ErrorKind;
use std::os::fd::BorrowedFd;
use std::path::Path;
use std::task::Poll;
use std::time::Duration;

use super::format::{Format, MAGIC_LEN, PCAP_HEADER_LEN};
use super::input::Input;
use super::link::Link;
use crate::wire::{CaptureFault, Error};

/// One packet of a capture.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct Record<'a> {
    /// The packet as an Ethernet frame, unpadded.
    pub frame: &'a [u8],
    /// When it was captured, since the Unix epoch; zero if the file does not say.
    pub timestamp: Duration,
    /// The length that `frame` would have if no snap length had cut it.
    pub original_len: usize,
}

/// Reads a capture as Ethernet frames, one record at a time.
///
/// It takes pcap in either byte order and time resolution and pcapng with any sections and
/// interfaces, plain or gzipped, and tells them apart by their contents. Packets of the other link
/// types that carry IP get an Ethernet header, and a frame check sequence that the file declares is
/// removed. Packets that a snap length cut are yielded as they were captured, with one warning
/// through `tracing`.
///
/// ```
/// use std::time::Duration;
/// use atfn_emu::wire::{CaptureReader, CaptureWriter};
///
/// let file = tempfile::NamedTempFile::new()?;
/// let mut writer = CaptureWriter::create(file.path())?;
/// writer.write(&[0xab; 60], Duration::from_secs(7))?;
/// writer.finish()?;
///
/// let mut reader = CaptureReader::open(file.path())?;
/// while let Some(record) = reader.next_record()? {
///     assert_eq!((record.frame.len(), record.timestamp.as_secs()), (60, 7));
/// }
/// # Ok::<(), std::io::Error>(())
/// ```
#[derive(Debug)]
pub struct CaptureReader {
    name: String,
    input: Input,
    format: Format,
    packets: u64,
    skipped: u64,
    ended: bool,
    warned_of_cut: bool,
    frame: Vec<u8>,
    timestamp: Duration,
    bytes_cut: usize,
}

impl CaptureReader {
    /// The longest pcap record or pcapng block, headers included. It bounds the reader's memory.
    pub const MAX_RECORD_LEN: usize = crate::wire::error::MAX_RECORD_LEN;

    /// Opens the capture at `path`, or standard input for `-`. On a pipe it waits for the header.
    ///
    /// # Errors
    ///
    /// If the file cannot be read, is not a capture, or is a pcap of an unsupported link type.
    pub fn open(path: impl AsRef<Path>) -> Result<Self, Error> {
        let path = path.as_ref();
        let name = if super::is_standard_stream(path) {
            "standard input".to_owned()
        } else {
            path.display().to_string()
        };
        match Input::open(path).and_then(|mut input| Ok((read_header(&mut input)?, input))) {
            Err(fault) => Err(Error::Read { name, fault }),
            Ok((format, input)) => Ok(Self {
                name,
                input,
                format,
                packets: 0,
                skipped: 0,
                ended: false,
                warned_of_cut: false,
                frame: Vec::new(),
                timestamp: Duration::ZERO,
                bytes_cut: 0,
            }),
        }
    }

    /// The next packet, or `None` at the end. On a pipe it waits for the writer.
    ///
    /// # Errors
    ///
    /// Where the file is damaged, ends in the middle of a record or has a section of an unknown
    /// version. All packets before that are yielded first, and none after.
    pub fn next_record(&mut self) -> Result<Option<Record<'_>>, Error> {
        loop {
            match self.advance(usize::MAX)? {
                Poll::Ready(found) => return Ok(found.then(|| self.record())),
                Poll::Pending => self.input.wait().map_err(|cause| self.error(cause.into()))?,
            }
        }
    }

    /// The share of the file that has been read, from 0 to 1. It is not known for a pipe.
    pub fn progress(&self) -> Option<f64> {
        self.input.progress().map(|share| if self.ended { 1.0 } else { share })
    }

    /// How many packets have been passed over because their link type is not supported, as on one
    /// of several interfaces in a pcapng file.
    pub fn skipped(&self) -> u64 {
        self.skipped
    }

    /// Moves to the next packet without blocking; `false` at the end. It is also pending after
    /// `patience` bytes without a packet.
    pub(super) fn advance(&mut self, patience: usize) -> Result<Poll<bool>, Error> {
        if self.ended {
            return Ok(Poll::Ready(false));
        }
        let found = match self.read_packet(patience) {
            Err(CaptureFault::Io(cause)) if cause.kind() == ErrorKind::WouldBlock => {
                return Ok(Poll::Pending);
            }
            Err(CaptureFault::Io(cause)) if cause.kind() == ErrorKind::UnexpectedEof => {
                Err(CaptureFault::Truncated { packets: self.packets })
            }
            other => other,
        };
        self.ended = !matches!(found, Ok(true));
        found.map(Poll::Ready).map_err(|fault| self.error(fault))
    }

    /// The packet that [`CaptureReader::advance`] moved to.
    pub(super) fn record(&self) -> Record<'_> {
        let original_len = self.frame.len() + self.bytes_cut;
        Record { frame: &self.frame, timestamp: self.timestamp, original_len }
    }

    /// Goes back to the start of a regular file.
    pub(super) fn rewind(&mut self) -> Result<(), Error> {
        self.input.rewind().map_err(|cause| self.error(cause.into()))?;
        self.format = read_header(&mut self.input).map_err(|fault| self.error(fault))?;
        (self.packets, self.ended) = (0, false);
        Ok(())
    }

    /// The packets read since the start.
    pub(super) fn packets(&self) -> u64 {
        self.packets
    }

    pub(super) fn pipe(&self) -> Option<BorrowedFd<'_>> {
        self.input.pipe()
    }

    pub(super) fn error(&self, fault: CaptureFault) -> Error {
        Error::Read { name: self.name.clone(), fault }
    }

    fn read_packet(&mut self, mut patience: usize) -> Result<bool, CaptureFault> {
        let packets = self.packets;
        let damaged = |reason| CaptureFault::Damaged { reason, packets };
        loop {
            if patience == 0 {
                return Err(CaptureFault::Io(ErrorKind::WouldBlock.into()));
            }
            if !self.input.fill(self.format.prefix_len())? {
                let clean_end = self.input.window().is_empty();
                return clean_end.then_some(false).ok_or(CaptureFault::Truncated { packets });
            }
            let len = self.format.record_len(self.input.window()).map_err(damaged)?;
            if len > Self::MAX_RECORD_LEN {
                return Err(CaptureFault::RecordTooLong { len, packets });
            }
            if !self.input.fill(len)? {
                return Err(CaptureFault::Truncated { packets });
            }
            patience = patience.saturating_sub(len);
            let record = self.input.take(len);
            self.format.check_version(record)?;
            let Some(packet) = self.format.parse(record).map_err(damaged)? else { continue };
            let converted = Link::of_type(packet.link_type)
                .and_then(|link| link.write_frame(packet.data, packet.big_endian, &mut self.frame));
            if let Err(fault) = converted {
                if self.skipped == 0 {
                    tracing::warn!("{}: skipping packets, since {fault}", self.name);
                }
                self.skipped += 1;
                continue;
            }
            self.timestamp = packet.timestamp;
            self.bytes_cut = (packet.original_len as usize).saturating_sub(packet.data.len());
            self.packets += 1;
            if self.bytes_cut > 0 && !std::mem::replace(&mut self.warned_of_cut, true) {
                tracing::warn!(
                    "{} has packets that a snap length cut short; they are used as captured",
                    self.name
                );
            }
            return Ok(true);
        }
    }
}

fn read_header(input: &mut Input) -> Result<Format, CaptureFault> {
    // No capture is shorter than a pcap header, so this never waits for a packet.
    while let Err(cause) = input.fill(PCAP_HEADER_LEN) {
        match cause.kind() {
            ErrorKind::WouldBlock => input.wait()?,
            // A gzip header that is none, or a gzip stream that ends at once.
            ErrorKind::InvalidInput | ErrorKind::UnexpectedEof
                if input.window().len() < MAGIC_LEN =>
            {
                return Err(CaptureFault::NotACapture);
            }
            _ => return Err(cause.into()),
        }
    }
    let (format, header_len) = Format::detect(input.window())?;
    input.take(header_len);
    Ok(format)
}
