use std::io;
use std::ops::RangeInclusive;
use std::path::PathBuf;

// The limits that these errors name. Their public names are on the reader and the generator.
pub(super) const MAX_RECORD_LEN: usize = 16 << 20;
pub(super) const GENERATED_LENS: RangeInclusive<usize> = 60..=9724;

/// Why a wire could not be opened, or stopped working.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A capture could not be read.
    #[error("cannot read capture {name}: {fault}")]
    Read {
        /// The file's path, or "standard input".
        name: String,
        /// What is wrong with it.
        fault: CaptureFault,
    },
    /// A capture could not be written.
    #[error("cannot write capture {name}: {cause}")]
    Write {
        /// The file's path, or "standard output".
        name: String,
        /// What the operating system said.
        cause: io::Error,
    },
    /// Writing this output would destroy an input.
    #[error("the output {} is also an input; write to another file", .0.display())]
    OutputIsInput(PathBuf),
    /// A [`Generator`](super::Generator) cannot make frames of this length.
    #[error(
        "cannot generate frames of {0} bytes; choose {min} to {max}",
        min = GENERATED_LENS.start(),
        max = GENERATED_LENS.end()
    )]
    FrameLen(usize),
    /// A TAP interface could not be opened or used.
    #[error("TAP interface {name:?}: {cause}{}", tap_remedy(.cause))]
    Tap {
        /// The interface's name.
        name: String,
        /// What the operating system said.
        cause: io::Error,
    },
}

/// What is wrong with a capture that cannot be read.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum CaptureFault {
    /// The operating system or the gzip decoder failed.
    #[error("{0}")]
    Io(#[from] io::Error),
    /// It has no bytes.
    #[error("it is empty")]
    Empty,
    /// It does not begin as a capture does.
    #[error("it is not a pcap or pcapng file")]
    NotACapture,
    /// It is compressed with the named program.
    #[error("it is compressed with {0}; unpack it, or pipe it in with `{0} -dc`")]
    Compression(&'static str),
    /// It has packets of this link type.
    #[error(
        "link type {0} is not supported; use an Ethernet, Linux cooked, raw IP, loopback, PPP, \
         Cisco HDLC, NFLOG or PPI capture"
    )]
    LinkType(u16),
    /// It stops before its last record is complete.
    #[error("it ends in the middle of a record, after {packets} packets")]
    Truncated {
        /// The complete packets before that.
        packets: u64,
    },
    /// A record is longer than [`MAX_RECORD_LEN`](super::CaptureReader::MAX_RECORD_LEN).
    #[error(
        "a record claims {len} bytes, over the limit of {limit}; the file is damaged after \
         {packets} packets",
        limit = MAX_RECORD_LEN
    )]
    RecordTooLong {
        /// The length that the record claims.
        len: usize,
        /// The good packets before it.
        packets: u64,
    },
    /// A pcapng block makes no sense.
    #[error("it is damaged after {packets} packets: {reason}")]
    Damaged {
        /// What makes no sense.
        reason: &'static str,
        /// The good packets before it.
        packets: u64,
    },
    /// A pipe was to be replayed more than once.
    #[error("a pipe cannot be replayed more than once; save it to a file first")]
    NotRepeatable,
    /// It is a terminal.
    #[error("it is a terminal; pipe a capture in, or name a file")]
    Terminal,
    /// A pcapng section has a version whose layout is not known.
    #[error("it has a pcapng section of version {major}.{minor}; save it as pcapng 1.0 or as pcap")]
    SectionVersion {
        /// The number before the point.
        major: u16,
        /// The number after it.
        minor: u16,
    },
}

fn tap_remedy(cause: &io::Error) -> &'static str {
    match cause.raw_os_error() {
        Some(libc::EPERM | libc::EACCES) => {
            "; run as root, or create it first with `ip tuntap add NAME mode tap user $USER`"
        }
        Some(libc::EBUSY) => "; another program has it open",
        Some(libc::EINVAL) => "; the name is not valid, or belongs to another kind of interface",
        Some(libc::ENOENT | libc::ENODEV) => "; load the driver with `modprobe tun`",
        Some(libc::EBADFD) => "; the interface was deleted",
        _ => "",
    }
}

/// Keeps the message, and the operating system's kind of error where there is one.
impl From<Error> for io::Error {
    fn from(error: Error) -> Self {
        let kind = match &error {
            Error::Read { fault: CaptureFault::Io(cause), .. }
            | Error::Write { cause, .. }
            | Error::Tap { cause, .. } => cause.kind(),
            Error::Read { .. } => io::ErrorKind::InvalidData,
            Error::OutputIsInput(_) | Error::FrameLen(_) => io::ErrorKind::InvalidInput,
        };
        Self::new(kind, error)
    }
}
