//! The control socket, through which `ixyctl` looks into a running program and changes it.
//!
//! `docs/operating.md` describes the protocol.

mod capture;
mod pcapng;
mod protocol;
mod socket_file;

use std::io;
use std::path::Path;

use self::protocol::{Reply, Request};
use self::socket_file::SocketFile;
use crate::console::set_log_filter;
use crate::server::{Client, Server};
use crate::{CommandResult, Error, Result, RunHandle};

/// Answers `ixyctl` on a Unix socket, until it is dropped. Only the socket's owner can connect.
#[derive(Debug)]
#[must_use = "dropping this stops the server"]
pub struct ControlServer {
    _file: SocketFile,
    _server: Server,
}

impl ControlServer {
    /// Makes the socket at `path`, in place of one that a program has left behind.
    ///
    /// # Errors
    ///
    /// Another program listens there, `path` is another kind of file, or it cannot be made.
    pub fn start(path: impl AsRef<Path>, run: RunHandle) -> Result<Self> {
        let path = path.as_ref();
        let (file, listener) = SocketFile::listen(path)?;
        let server = Server::start("ixy-control", listener, move |client| answer(client, &run));
        let server =
            server.map_err(|error| Error::os(path.display(), "start its thread", error))?;
        Ok(Self { _file: file, _server: server })
    }
}

fn answer(client: &mut Client, run: &RunHandle) -> io::Result<()> {
    let reply = match Request::read(client) {
        Err(error) => Reply::Refusal { error },
        Ok(Request::Show {}) => {
            let report = Box::new(run.report());
            Reply::Report { text: format!("{report:#}"), report }
        }
        Ok(Request::Log { filter }) => text(change_logs(&filter)),
        Ok(Request::Workers { count }) => text(change_workers(run, count)),
        Ok(Request::Run { words }) => {
            text(run.command(&words.iter().map(String::as_str).collect::<Vec<_>>()))
        }
        Ok(Request::Capture(wishes)) => return capture::serve(client, run, wishes),
    };
    client.answer(&reply.to_line())
}

fn text(outcome: CommandResult) -> Reply {
    match outcome {
        Ok(text) => Reply::Text { text },
        Err(error) => Reply::Refusal { error: error.to_string() },
    }
}

fn change_logs(filter: &str) -> CommandResult {
    set_log_filter(filter)?;
    Ok(format!("the log filter is now {filter}"))
}

fn change_workers(run: &RunHandle, count: usize) -> CommandResult {
    run.set_active_workers(count)?;
    Ok(format!("active workers: {count}"))
}
