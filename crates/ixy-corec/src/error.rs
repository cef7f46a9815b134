//! The crate's error type.

use std::{fmt, io};

/// A result whose error is this crate's [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What went wrong, for programs that act on it. People read the [`Error`] itself.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// A name, setting or argument is malformed or out of range.
    InvalidInput,
    /// The device, interface or file does not exist.
    NotFound,
    /// The device or the kernel cannot do what was asked.
    Unsupported,
    /// The process lacks a permission or a capability.
    PermissionDenied,
    /// Somebody else holds the device or the queue.
    InUse,
    /// The machine is not set up for this: no IOMMU, or the wrong driver bound.
    NotSetUp,
    /// Memory, locked memory or a filter table has run out.
    Exhausted,
    /// A frame does not fit its buffer or its batch.
    NoRoom,
    /// A batch was used with a port of another pool.
    ForeignPool,
    /// The device did not answer before its deadline.
    TimedOut,
    /// The device or its firmware reported an error, or is stuck.
    DeviceFault,
    /// The device or the interface has vanished.
    DeviceGone,
    /// The port has been stopped.
    Stopped,
    /// A network function has failed or panicked.
    Handler,
    /// Another operating-system error.
    Io,
}

/// A failure, as one line: `object: cause; remedy`.
#[derive(Debug, Clone)]
pub struct Error(Box<Details>);

#[derive(Debug, Clone)]
struct Details {
    kind: ErrorKind,
    object: String,
    cause: String,
    remedy: Option<String>,
}

impl Error {
    /// An error of `object` (a port, a file, a pool).
    #[cold]
    pub fn new(kind: ErrorKind, object: impl fmt::Display, cause: impl fmt::Display) -> Self {
        let (object, cause) = (object.to_string(), cause.to_string());
        Self(Box::new(Details { kind, object, cause, remedy: None }))
    }

    /// The operating system's `error` while trying to `action`, such as "open the socket".
    #[cold]
    pub fn os(object: impl fmt::Display, action: &str, error: impl Into<io::Error>) -> Self {
        let error = error.into();
        let kind = match error.kind() {
            io::ErrorKind::NotFound => ErrorKind::NotFound,
            io::ErrorKind::PermissionDenied => ErrorKind::PermissionDenied,
            io::ErrorKind::ResourceBusy => ErrorKind::InUse,
            io::ErrorKind::OutOfMemory => ErrorKind::Exhausted,
            _ => ErrorKind::Io,
        };
        Self::new(kind, object, format_args!("cannot {action}: {error}"))
    }

    /// Adds what the user can do about it.
    #[must_use]
    pub fn with_remedy(mut self, remedy: impl fmt::Display) -> Self {
        self.0.remedy = Some(remedy.to_string());
        self
    }

    /// The class of failure.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.0.object, self.0.cause)?;
        self.0.remedy.iter().try_for_each(|remedy| write!(f, "; {remedy}"))
    }
}

impl std::error::Error for Error {}
