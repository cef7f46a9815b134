//! One request to a control socket, and what comes back.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::time::Duration;

use ixy_corec::{Error, ErrorKind, Result};
use serde_json::Value;

const VERSION: u64 = 1;
/// Long enough for a router to read a full table again.
const REPLY_TIMEOUT: Duration = Duration::from_secs(60);
const LONGEST_REPLY: u64 = 256 << 20;

pub struct Connection {
    name: String,
    stream: BufReader<UnixStream>,
}

impl Connection {
    pub fn open(path: &Path, mut request: Value) -> Result<Self> {
        let name = path.display().to_string();
        let mut stream = UnixStream::connect(path).map_err(|error| {
            let error = Error::os(&name, "connect", error);
            error.clone().with_remedy(match error.kind() {
                ErrorKind::PermissionDenied => "run ixyctl as the user that runs the program",
                _ => "start the program with --control and this path",
            })
        })?;
        request["version"] = VERSION.into();
        (stream.set_read_timeout(Some(REPLY_TIMEOUT)))
            .and_then(|()| stream.write_all(format!("{request}\n").as_bytes()))
            .map_err(|error| Error::os(&name, "send the request", error))?;
        Ok(Self { name, stream: BufReader::new(stream) })
    }

    pub fn socket(&self) -> &UnixStream {
        self.stream.get_ref()
    }

    /// The next reply. A refusal is an error.
    pub fn reply(&mut self) -> Result<Value> {
        let mut line = Vec::new();
        let read = self.stream.by_ref().take(LONGEST_REPLY).read_until(b'\n', &mut line);
        if read.map_err(|error| self.failure(error))? == 0 {
            return Err(self.failure(io::ErrorKind::UnexpectedEof.into()));
        }
        let reply: Value = serde_json::from_slice(&line).unwrap_or_default();
        match reply["error"].as_str() {
            Some(refusal) => Err(Error::new(ErrorKind::InvalidInput, &self.name, refusal)),
            None if reply["version"] == VERSION => Ok(reply),
            None => Err(Error::new(
                ErrorKind::Unsupported,
                &self.name,
                "the answer is not of ixy-nf's protocol",
            )
            .with_remedy("give the path of a program's --control")),
        }
    }

    /// The `len` bytes that a reply has announced.
    pub fn bytes(&mut self, len: u64) -> Result<Vec<u8>> {
        let mut bytes = vec![0; len.min(LONGEST_REPLY) as usize];
        self.stream.read_exact(&mut bytes).map_err(|error| self.failure(error))?;
        Ok(bytes)
    }

    fn failure(&self, error: io::Error) -> Error {
        match error.kind() {
            io::ErrorKind::WouldBlock => {
                let cause = format!("no answer in {REPLY_TIMEOUT:?}");
                Error::new(ErrorKind::TimedOut, &self.name, cause)
                    .with_remedy("see whether the program is stopped, or its command hangs")
            }
            io::ErrorKind::UnexpectedEof | io::ErrorKind::ConnectionReset => {
                Error::new(ErrorKind::Io, &self.name, "the program has closed the connection")
                    .with_remedy("see whether it has ended, or has too many clients")
            }
            _ => Error::os(&self.name, "read the answer", error),
        }
    }
}
