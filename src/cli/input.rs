//! Commands that are typed on standard input.

use std::io::{BufRead, Read, stdin};
use std::thread;
use std::time::Duration;

use nix::errno::Errno;
use nix::sys::signal::{SigSet, Signal};

use crate::RunHandle;
use crate::console::say;

const LONGEST_LINE: u64 = 64 << 10;
/// How often a background job looks whether it has been brought to the foreground.
const TERMINAL_INTERVAL: Duration = Duration::from_millis(200);

/// Takes the run's [commands](RunHandle::add_command) from standard input too, one on each line, and
/// answers on standard error. A thread reads them until the input ends, so this returns at once.
///
/// A background job is not stopped for reading its terminal: it reads once it is in the foreground.
pub fn read_commands(run: RunHandle) {
    // The thread may wait for input for ever, and must not keep the ports open meanwhile.
    let commands = run.commands();
    let read = move || {
        // With this signal blocked, a read fails with EIO where it would have stopped the process.
        let _ = SigSet::from(Signal::SIGTTIN).thread_block();
        while let Some(line) = next_line() {
            let line = String::from_utf8_lossy(&line);
            let words: Vec<_> = line.trim_start_matches('\u{feff}').split_whitespace().collect();
            if !words.is_empty() {
                match commands.run(&words) {
                    Ok(answer) => say(answer.trim_end()),
                    Err(error) => say(format_args!("cannot do `{}`: {error}", words.join(" "))),
                }
            }
        }
    };
    if let Err(error) = thread::Builder::new().name("ixy-input".into()).spawn(read) {
        tracing::warn!("cannot start a thread to read commands: {error}");
    }
}

fn next_line() -> Option<Vec<u8>> {
    let mut line = Vec::new();
    loop {
        let room = LONGEST_LINE - line.len() as u64;
        match stdin().lock().take(room).read_until(b'\n', &mut line) {
            Ok(_) if line.len() as u64 == LONGEST_LINE => {
                say(format_args!(
                    "standard input has a line of over {LONGEST_LINE} bytes, so it is not read for commands"
                ));
                return None;
            }
            Ok(_) => return (!line.is_empty()).then_some(line),
            Err(error)
                if matches!(
                    error.raw_os_error().map(Errno::from_raw),
                    Some(Errno::EIO | Errno::EAGAIN)
                ) =>
            {
                thread::sleep(TERMINAL_INTERVAL);
            }
            Err(error) => {
                say(format_args!("cannot read commands from standard input: {error}"));
                return None;
            }
        }
    }
}
