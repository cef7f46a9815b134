use std::fs::{self, File, Metadata};
use std::io::{self, BufWriter, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::{Duration, SystemTime};

use super::{duplicate, is_standard_stream};
use crate::wire::{Error, Sink};

const BUFFER_LEN: usize = 256 * 1024;
/// The longest record that libpcap reads.
const SNAP_LEN: u32 = 262_144;
/// Magic for microseconds, version 2.4, two unused words, snap length, link type Ethernet.
const FILE_HEADER: [u32; 6] = [0xa1b2_c3d4, 4 << 16 | 2, 0, 0, SNAP_LEN, 1];

/// Writes Ethernet frames to a classic pcap file: little-endian, with microsecond timestamps.
///
/// Dropping it writes out what is buffered, but only [`CaptureWriter::finish`] tells whether that
/// worked. As a [`Sink`] it dates the first frame by the system clock and spaces the others by the
/// NIC's. [`CaptureReader`](super::CaptureReader) has an example.
#[derive(Debug)]
pub struct CaptureWriter {
    name: String,
    file: BufWriter<File>,
    /// When the NIC's clock read zero, since the Unix epoch.
    clock_origin: Option<Duration>,
}

impl CaptureWriter {
    /// Creates or empties the file at `path`; `-` is standard output.
    ///
    /// If the program also reads captures, call [`ensure_distinct`] first.
    ///
    /// # Errors
    ///
    /// If the file cannot be created, or its header cannot be written.
    pub fn create(path: impl AsRef<Path>) -> Result<Self, Error> {
        let path = path.as_ref();
        let (name, file) = if is_standard_stream(path) {
            ("standard output".to_owned(), duplicate(io::stdout().as_fd()))
        } else {
            (path.display().to_string(), File::create(path))
        };
        let header = FILE_HEADER.map(u32::to_le_bytes);
        match file.and_then(|mut file| file.write_all(header.as_flattened()).map(|()| file)) {
            Ok(file) => Ok(Self {
                name,
                file: BufWriter::with_capacity(BUFFER_LEN, file),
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
    /// If the disk is full, for instance. The file then ends in the middle of a record.
    pub fn write(&mut self, frame: &[u8], timestamp: Duration) -> Result<(), Error> {
        let len = u32::try_from(frame.len()).unwrap_or(u32::MAX);
        let kept = len.min(SNAP_LEN);
        let seconds = u32::try_from(timestamp.as_secs()).unwrap_or(u32::MAX);
        let header = [seconds, timestamp.subsec_micros(), kept, len].map(u32::to_le_bytes);
        self.file
            .write_all(header.as_flattened())
            .and_then(|()| self.file.write_all(&frame[..kept as usize]))
            .map_err(|cause| self.error(cause))
    }

    /// Writes out what is buffered and closes the file.
    ///
    /// # Errors
    ///
    /// As for [`CaptureWriter::write`].
    pub fn finish(mut self) -> Result<(), Error> {
        self.file.flush().map_err(|cause| self.error(cause))
    }

    fn error(&self, cause: io::Error) -> Error {
        Error::Write { name: self.name.clone(), cause }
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
        self.file.flush().map_err(|cause| self.error(cause).into())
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
