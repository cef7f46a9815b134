//! Capture files. Bytes (`input`) become packets (`format`), and those Ethernet frames (`link`).

mod coalesced;
mod format;
mod input;
mod link;
mod reader;
mod source;
mod writer;

use std::fs::File;
use std::io;
use std::os::fd::BorrowedFd;
use std::path::Path;

pub use reader::{CaptureReader, Record};
pub use source::CaptureSource;
pub use writer::{CaptureWriter, ensure_distinct};

/// Whether `path` stands for standard input or output.
fn is_standard_stream(path: &Path) -> bool {
    path == Path::new("-")
}

/// A standard stream as a file, without the standard library's buffer and lock.
fn duplicate(stream: BorrowedFd<'_>) -> io::Result<File> {
    stream.try_clone_to_owned().map(File::from)
}
