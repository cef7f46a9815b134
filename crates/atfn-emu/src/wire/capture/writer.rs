use std::fs::{self, File, Metadata};
use std::io::{self, ErrorKind, Seek, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::{Duration, SystemTime};

use super::{duplicate, is_standard_stream};
use crate::wire::{Error, Sink};

const BUFFER_LEN: usize = 256 * 1024;
/// The longest record that libpcap reads.
const SNAP_LEN: u32 = 262_144;
const MICROSECOND_MAGIC: u32 = 0xa1b2_c3d4;
const NANOSECOND_MAGIC: u32 = 0xa1b2_3c4d;

/// Writes Ethernet frames to a classic, little-endian pcap file.
///
/// Dropping it writes out what is buffered, but only [`CaptureWriter::finish`] tells whether that
/// worked. As a [`Sink`] it dates the first frame by the system clock and spaces the others by the
/// NIC's. [`CaptureReader`](super::CaptureReader) has an example.
#[derive(Debug)]
pub struct CaptureWriter {
    name: String,
    file: File,
    nanoseconds_per_tick: u32,
    /// Whole records, and where each of them ends.
    buffer: Vec<u8>,
    record_ends: Vec<usize>,
    /// The records that were buffered and could not be written.
    unwritten: u64,
    /// When the NIC's clock read zero, since the Unix epoch.
    clock_origin: Option<Duration>,
}

impl CaptureWriter {
    /// Creates or empties the file at `path`, with microsecond timestamps; `-` is standard output.
    ///
    /// If the program also reads captures, call [`ensure_distinct`] first.
    ///
    /// # Errors
    ///
    /// If the file cannot be created, or its header cannot be written.
    pub fn create(path: impl AsRef<Path>) -> Result<Self, Error> {
        Self::start(path.as_ref(), MICROSECOND_MAGIC, 1000)
    }

    /// As [`create`](Self::create), with nanosecond timestamps.
    ///
    /// # Errors
    ///
    /// As for [`create`](Self::create).
    pub fn create_with_nanoseconds(path: impl AsRef<Path>) -> Result<Self, Error> {
        Self::start(path.as_ref(), NANOSECOND_MAGIC, 1)
    }

    fn start(path: &Path, magic: u32, nanoseconds_per_tick: u32) -> Result<Self, Error> {
        let (name, file) = if is_standard_stream(path) {
            ("standard output".to_owned(), duplicate(io::stdout().as_fd()))
        } else {
            (path.display().to_string(), File::create(path))
        };
        // Version 2.4, two unused words, and the link type Ethernet.
        let header = [magic, 4 << 16 | 2, 0, 0, SNAP_LEN, 1].map(u32::to_le_bytes);
        match file.and_then(|mut file| file.write_all(header.as_flattened()).map(|()| file)) {
            Ok(file) => Ok(Self {
                name,
                file,
                nanoseconds_per_tick,
                buffer: Vec::with_capacity(BUFFER_LEN),
                record_ends: Vec::new(),
                unwritten: 0,
                clock_origin: None,
            }),
            Err(cause) => Err(Error::Write { name, cause }),
        }
    }

    /// Appends a frame that was seen at `timestamp` since the Unix epoch.
    ///
    /// Only the first 262,144 bytes of a longer frame are kept.
    ///
    /// # Errors
    ///
    /// If the disk is full, for instance. A regular file then ends with the last frame that fitted.
    pub fn write(&mut self, frame: &[u8], timestamp: Duration) -> Result<(), Error> {
        let len = u32::try_from(frame.len()).unwrap_or(u32::MAX);
        let kept = len.min(SNAP_LEN);
        let seconds = u32::try_from(timestamp.as_secs()).unwrap_or(u32::MAX);
        let ticks = timestamp.subsec_nanos() / self.nanoseconds_per_tick;
        let header = [seconds, ticks, kept, len].map(u32::to_le_bytes);
        if self.buffer.len() + size_of_val(&header) + kept as usize > BUFFER_LEN {
            self.write_buffer()?;
        }
        self.buffer.extend_from_slice(header.as_flattened());
        self.buffer.extend_from_slice(&frame[..kept as usize]);
        self.record_ends.push(self.buffer.len());
        Ok(())
    }

    /// Writes out what is buffered and closes the file.
    ///
    /// # Errors
    ///
    /// As for [`CaptureWriter::write`].
    pub fn finish(mut self) -> Result<(), Error> {
        self.write_buffer()
    }

    /// Empties the buffer. `write_all` would not say how many records got through before an error.
    fn write_buffer(&mut self) -> Result<(), Error> {
        let (mut written, mut outcome) = (0, Ok(()));
        while written < self.buffer.len() && outcome.is_ok() {
            match self.file.write(&self.buffer[written..]) {
                Ok(0) => outcome = Err(ErrorKind::WriteZero.into()),
                Ok(len) => written += len,
                Err(cause) if cause.kind() == ErrorKind::Interrupted => {}
                Err(cause) => outcome = Err(cause),
            }
        }
        let (whole, lost) =
            self.record_ends.split_at(self.record_ends.partition_point(|&end| end <= written));
        self.unwritten += lost.len() as u64;
        let torn = (written - whole.last().unwrap_or(&0)) as i64;
        // A pipe cannot take back the start of a record.
        if torn > 0
            && let Ok(end) = self.file.seek(io::SeekFrom::Current(-torn))
        {
            let _ = self.file.set_len(end);
        }
        self.buffer.clear();
        self.record_ends.clear();
        outcome.map_err(|cause| Error::Write { name: self.name.clone(), cause })
    }
}

impl Drop for CaptureWriter {
    fn drop(&mut self) {
        let _ = self.write_buffer();
    }
}

impl Sink for CaptureWriter {
    fn send(&mut self, frame: &[u8], now: Duration) -> io::Result<()> {
        let origin = *self.clock_origin.get_or_insert_with(|| {
            SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().saturating_sub(now)
        });
        Ok(self.write(frame, origin.saturating_add(now))?)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(self.write_buffer()?)
    }

    fn may_block(&self) -> bool {
        !self.file.metadata().is_ok_and(|metadata| metadata.is_file())
    }

    fn unwritten(&self) -> u64 {
        self.unwritten
    }
}

/// Checks that writing `output` will not destroy `input`, under whatever names or links they go.
///
/// `-` stands for standard input and standard output.
///
/// # Errors
///
/// [`Error::OutputIsInput`] if they are one regular file.
pub fn ensure_distinct(input: impl AsRef<Path>, output: impl AsRef<Path>) -> Result<(), Error> {
    let read = identity(input.as_ref(), io::stdin().as_fd());
    if read.is_some() && read == identity(output.as_ref(), io::stdout().as_fd()) {
        return Err(Error::OutputIsInput(output.as_ref().into()));
    }
    Ok(())
}

/// The device and inode of a regular file that exists.
fn identity(path: &Path, standard_stream: BorrowedFd<'_>) -> Option<(u64, u64)> {
    let metadata = if is_standard_stream(path) {
        duplicate(standard_stream).and_then(|file| file.metadata())
    } else {
        fs::metadata(path)
    };
    metadata.ok().filter(Metadata::is_file).map(|file| (file.dev(), file.ino()))
}
