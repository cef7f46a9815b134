//! Where transmitted frames go.

use std::io;
use std::time::Duration;

use crate::DropCause;
use crate::ingress::FrameQueue;
use crate::wire::Sink;

#[derive(Default)]
pub(crate) struct Egress {
    /// Frames that the chip's loopback is to receive.
    pub looped: FrameQueue,
    pub collected: Option<Vec<Vec<u8>>>,
    pub error: Option<io::Error>,
    sink: Option<Box<dyn Sink>>,
    failed: bool,
}

impl Egress {
    pub fn new(sink: Option<Box<dyn Sink>>, collect: bool) -> Self {
        Self { sink, collected: collect.then(Vec::new), ..Self::default() }
    }

    #[inline]
    pub fn send_or_loop(
        &mut self,
        frame: &[u8],
        now: Duration,
        loopback: bool,
    ) -> Result<(), DropCause> {
        if loopback {
            self.looped.push(frame);
            return Ok(());
        }
        self.send(frame, now)
    }

    #[inline]
    pub fn send(&mut self, frame: &[u8], now: Duration) -> Result<(), DropCause> {
        self.use_sink(|sink| sink.send(frame, now));
        if self.failed {
            return Err(DropCause::SinkFailed);
        }
        if let Some(collected) = &mut self.collected {
            collected.push(frame.to_vec());
        }
        Ok(())
    }

    pub fn flush(&mut self) {
        self.use_sink(|sink| sink.flush());
    }

    #[inline]
    fn use_sink(&mut self, call: impl FnOnce(&mut (dyn Sink + 'static)) -> io::Result<()>) {
        if let Some(Err(error)) = self.sink.as_deref_mut().map(call) {
            (self.error, self.sink, self.failed) = (Some(error), None, true);
        }
    }
}
