//! What a network function implements.

use std::time::Duration;

use super::context::Context;
use crate::Batch;

/// What a handler returns. An error ends the run.
pub type HandlerResult = Result<(), Box<dyn std::error::Error + Send + Sync>>;

/// A network function. Each worker has its own, so its state needs no lock.
///
/// If a method fails or panics, the handler is dropped without [`finish`](Self::finish), the other
/// workers end in order, and [`Running::join`](crate::Running::join) has the error.
///
/// ```
/// use ixy_nf::{Batch, Context, Handler, HandlerResult, Verdict};
///
/// struct OnlyIpv4;
///
/// impl Handler for OnlyIpv4 {
///     fn handle(&mut self, batch: &mut Batch, cx: &mut Context) -> HandlerResult {
///         cx.dispatch(batch, |frame, cx| match frame.get(12..14) {
///             Some([0x08, 0x00]) => Verdict::Send(cx.paired_port()),
///             _ => Verdict::Drop("not_ipv4"),
///         });
///         Ok(())
///     }
/// }
/// ```
pub trait Handler: Send + 'static {
    /// Handles what one claim on a receive queue has yielded, which may be no frames at all.
    ///
    /// Frames that never reach a method of the [`Context`] are dropped as `unhandled`.
    fn handle(&mut self, batch: &mut Batch, cx: &mut Context) -> HandlerResult;

    /// The time until the next [`tick`](Self::tick), which is asked for at the start and after each
    /// tick. `None` means never again, and zero after every round over the queues.
    fn tick_interval(&self) -> Option<Duration> {
        None
    }

    /// Called at [`tick_interval`](Self::tick_interval), also on an idle link. Ticks that a slow
    /// handler has missed are not made up for.
    fn tick(&mut self, cx: &mut Context) -> HandlerResult {
        let _ = cx;
        Ok(())
    }

    /// Called when the worker is about to sleep, which a busy-polling one never does.
    fn before_sleep(&mut self, cx: &mut Context) -> HandlerResult {
        let _ = cx;
        Ok(())
    }

    /// Called once, after the last batch. It can still send.
    fn finish(&mut self, cx: &mut Context) -> HandlerResult {
        let _ = cx;
        Ok(())
    }
}

/// A handler from a closure, for a function that needs no ticks.
pub fn handler_fn(
    handle: impl FnMut(&mut Batch, &mut Context) -> HandlerResult + Send + 'static,
) -> impl Handler {
    HandlerFn(handle)
}

struct HandlerFn<F>(F);

impl<F> Handler for HandlerFn<F>
where
    F: FnMut(&mut Batch, &mut Context) -> HandlerResult + Send + 'static,
{
    #[inline]
    fn handle(&mut self, batch: &mut Batch, cx: &mut Context) -> HandlerResult {
        self.0(batch, cx)
    }
}
