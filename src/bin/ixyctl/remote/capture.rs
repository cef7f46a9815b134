//! `ixyctl capture`.

use std::fs::File;
use std::io::{self, IsTerminal, Write, stderr, stdout};
use std::net::Shutdown;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::thread;

use ixy_corec::{Error, ErrorKind, Result};
use serde_json::json;
use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::iterator::Signals;
use signal_hook::low_level::emulate_default_handler;

use super::connection::Connection;

#[derive(clap::Args)]
#[group(skip)]
pub struct Options {
    /// Only the frames of this port, counted from 0.
    #[arg(long, value_name = "N")]
    port: Option<usize>,
    /// Only dropped frames.
    #[arg(long)]
    dropped: bool,
    /// End after so many frames. Default: at Ctrl-C, or with the program.
    #[arg(long, value_name = "N")]
    count: Option<u64>,
    /// The file to write, or - for standard output, as in `| wireshark -k -i -`.
    #[arg(long, value_name = "FILE")]
    output: PathBuf,
}

pub fn save(socket: &Path, Options { port, dropped, count, output }: &Options) -> Result<()> {
    let is_stdout = output == Path::new("-");
    if is_stdout && stdout().is_terminal() {
        return Err(Error::new(ErrorKind::InvalidInput, "standard output", "it is a terminal")
            .with_remedy("name a file, or add a pipe such as `| tshark -r -`"));
    }
    let request = json!({"command": "capture", "port": port, "dropped": dropped, "count": count});
    let mut connection = Connection::open(socket, request)?;
    // A refused request must leave an existing file as it was.
    let mut piece = connection.reply()?;
    let failed = |error| Error::os(output.display(), "write the capture", error);
    let mut file: Box<dyn Write> = if is_stdout {
        Box::new(stdout())
    } else {
        // The frames are as private as the socket that they came from.
        let file = File::options().write(true).create(true).truncate(true).mode(0o600).open(output);
        Box::new(file.map_err(failed)?)
    };
    last_until_signal(&connection).map_err(|error| Error::os("signals", "catch them", error))?;
    let _ = writeln!(stderr(), "capturing");
    loop {
        let blocks = connection.bytes(piece["bytes"].as_u64().unwrap_or_default())?;
        match file.write_all(&blocks).and_then(|()| file.flush()) {
            Err(error) if error.kind() == io::ErrorKind::BrokenPipe => break,
            written => written.map_err(failed)?,
        }
        if piece["last"] == true {
            break;
        }
        piece = connection.reply()?;
    }
    let (captured, lost) = (&piece["captured"], &piece["lost"]);
    let _ =
        writeln!(stderr(), "{captured} frames captured, {lost} lost because they came too fast");
    Ok(())
}

/// Lets the link be silent for any time. The first signal asks the program for the capture's end,
/// so that the file is whole, and a second one kills.
fn last_until_signal(connection: &Connection) -> io::Result<()> {
    let socket = connection.socket().try_clone()?;
    socket.set_read_timeout(None)?;
    let mut signals = Signals::new([SIGINT, SIGTERM])?;
    thread::Builder::new().spawn(move || {
        signals.forever().next();
        let _ = socket.shutdown(Shutdown::Write);
        // Tools such as `timeout` deliver a signal twice.
        thread::sleep(std::time::Duration::from_millis(250));
        signals.pending().for_each(drop);
        signals.forever().next().map(emulate_default_handler)
    })?;
    Ok(())
}
