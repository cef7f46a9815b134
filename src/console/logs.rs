//! The logs, and the filter that picks them.

use std::io::{self, Write};
use std::sync::OnceLock;

use tracing_subscriber::filter::{LevelFilter, Targets};
use tracing_subscriber::prelude::*;
use tracing_subscriber::{Registry, fmt, reload};

use super::lines::{enqueue, say};
use crate::{Error, ErrorKind, Result};

static FILTER: OnceLock<reload::Handle<Targets, Registry>> = OnceLock::new();

/// Sends logs to standard error, as `RUST_LOG` directs.
pub(crate) fn start_logs() {
    let wishes = std::env::var("RUST_LOG").ok().filter(|wishes| !wishes.is_empty());
    let wishes = wishes.and_then(|wishes| {
        wishes.parse().map_err(|error| say(format_args!("ignoring RUST_LOG: {error}"))).ok()
    });
    let filter = wishes.unwrap_or_else(|| Targets::new().with_default(LevelFilter::INFO));
    let (filter, handle) = reload::Layer::new(filter);
    let lines = fmt::layer().with_writer(|| Event).without_time().with_target(false);
    // Fails if the program has set up logs of its own, which then stay.
    if tracing_subscriber::registry().with(filter).with(lines).try_init().is_ok() {
        FILTER.get_or_init(|| handle);
    }
}

/// Replaces the filter. A bare word must be a level, so that a typing error silences nothing.
pub(crate) fn set_log_filter(text: &str) -> Result<()> {
    let parts: Vec<_> = text.split(',').map(str::trim).collect();
    let has_level = |part: &&str| {
        let level = part.rsplit('=').next().unwrap_or_default();
        !level.is_empty() && level.parse::<LevelFilter>().is_ok()
    };
    let filter = parts.join(",").parse::<Targets>().ok().filter(|_| parts.iter().all(has_level));
    let filter = filter.ok_or_else(|| {
        Error::new(ErrorKind::InvalidInput, format_args!("`{text}`"), "not a log filter")
            .with_remedy("give off, error, warn, info, debug or trace, or a list such as warn,ixy_corec=debug")
    })?;
    let changed = FILTER.get().and_then(|handle| handle.reload(filter).ok());
    changed.ok_or_else(|| {
        Error::new(ErrorKind::Unsupported, "logs", "this program has set up its own")
            .with_remedy("leave them to `cli::main`")
    })
}

/// The subscriber writes each event in one call.
struct Event;

impl Write for Event {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        enqueue(line.to_vec());
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
