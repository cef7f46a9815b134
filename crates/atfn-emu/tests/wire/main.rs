//! The wires, without a NIC.

mod capture;
mod coalesced;
mod generator;
mod public_captures;
mod tap;

use std::io::{self, Write};

use atfn_emu::wire::{Next, Source};

/// Says why a test cannot run here. In CI, where everything must run, it fails.
fn skip(reason: &str) {
    assert!(std::env::var_os("CI").is_none(), "cannot run: {reason}");
    // The test harness would swallow `eprintln!`.
    let _ = writeln!(io::stderr(), "skipped: {reason}");
}

/// The frames of a source up to its end or its first pause, and the error that ended it.
fn drain(source: &mut impl Source) -> (Vec<Vec<u8>>, Option<io::Error>) {
    let mut frames = Vec::new();
    loop {
        match source.next_frame() {
            Ok(Next::Frame(frame)) => frames.push(frame.to_vec()),
            Ok(Next::Pending | Next::Ended) => return (frames, None),
            Err(error) => return (frames, Some(error)),
        }
    }
}
