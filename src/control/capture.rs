//! Streaming a capture to a client, in pieces that each end at the end of a block.

use std::io;
use std::time::Duration;

use super::pcapng::Blocks;
use super::protocol::{CaptureWishes, Reply};
use crate::RunHandle;
use crate::runner::{Capture, Selection};
use crate::server::Client;

const PIECE_BYTES: usize = 256 << 10;
/// How long a frame on a quiet link may wait to be passed on.
const IDLE_INTERVAL: Duration = Duration::from_millis(10);

/// Goes on until the count is reached, the client closes its side, or the run ends.
pub(super) fn serve(client: &mut Client, run: &RunHandle, wishes: CaptureWishes) -> io::Result<()> {
    let capture = match run.capture(Selection { port: wishes.port, only_dropped: wishes.dropped }) {
        Ok(capture) => capture,
        Err(error) => return client.answer(&Reply::Refusal { error: error.to_string() }.to_line()),
    };
    let mut stream = Stream { client, capture, blocks: Blocks::default(), captured: 0 };
    stream.blocks.section_header();
    run.ports().iter().for_each(|port| stream.blocks.interface(port.name()));

    let count = wishes.count.unwrap_or(u64::MAX);
    let mut is_ending = false;
    while stream.captured < count {
        if let Some(frame) = stream.capture.next_frame() {
            stream.blocks.packet(&frame);
            stream.captured += 1;
            if stream.blocks.0.len() < PIECE_BYTES {
                continue;
            }
        } else if is_ending {
            break;
        }
        let pause =
            if stream.blocks.0.len() < PIECE_BYTES { IDLE_INTERVAL } else { Duration::ZERO };
        if !stream.blocks.0.is_empty() {
            stream.send(false)?;
        }
        if !is_ending && (run.wait(pause) || stream.client.has_finished()) {
            is_ending = true;
            stream.capture.stop();
        }
    }
    for (port, lost) in stream.capture.lost().into_iter().enumerate() {
        stream.blocks.statistics(port, lost);
    }
    stream.capture.stop();
    stream.send(true)
}

struct Stream<'a> {
    client: &'a mut Client,
    capture: Capture,
    /// What has yet to be sent.
    blocks: Blocks,
    captured: u64,
}

impl Stream<'_> {
    fn send(&mut self, last: bool) -> io::Result<()> {
        let (bytes, lost) = (self.blocks.0.len(), self.capture.lost().iter().sum());
        self.client
            .stream(&Reply::Piece { bytes, captured: self.captured, lost, last }.to_line())?;
        self.client.stream(&self.blocks.0)?;
        self.blocks.0.clear();
        Ok(())
    }
}
