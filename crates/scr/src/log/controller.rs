//! The control thread's handle to the program.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use super::publisher::Publisher;
use super::turns::SoleCopy;
use crate::{Divergence, Error, Program, Sequential, Stamp};

/// Sends control events to all replicas and reads their state, from any thread.
///
/// ```
/// use ixy_scr::programs::Ddos;
///
/// let (replicas, controller) = ixy_scr::log::replicate(Ddos::default(), 2, &Default::default())?;
/// let source = std::net::IpAddr::from([192, 0, 2, 1]).into();
/// controller.send(&source)?; // pardons it
/// assert_eq!(controller.snapshot()?.blocked().count(), 0);
/// # Ok::<(), ixy_scr::Error>(())
/// ```
#[derive(Clone)]
pub struct Controller<P>(pub(super) Route<P>);

/// How orders reach the state.
#[derive(Clone)]
pub(super) enum Route<P> {
    ByLog(Arc<Publisher<P>>),
    Direct(Arc<SoleCopy<P>>),
}

impl<P: Program> Controller<P> {
    /// Publishes a control event. Every claim processed after this returns sees its effect. Its
    /// stamp has the time of the step before it.
    ///
    /// It fails if the log is full and stays so, because no replica runs.
    pub fn send(&self, control: &P::Control) -> Result<(), Error> {
        match &self.0 {
            Route::ByLog(publisher) => publisher.send(control),
            Route::Direct(copy) => copy.control(|steps| steps.control(control, Duration::ZERO)),
        }
    }

    /// Like [`send`](Self::send), for a change of any size, such as a whole rule set. Every replica
    /// calls `update` between the same two events, so no packet sees half of it. It must be as
    /// deterministic as the program's own methods.
    ///
    /// Traffic waits while it runs. So build large things beforehand, and share them in an [`Arc`].
    pub fn update(
        &self,
        update: impl Fn(&mut P, Stamp) + Send + Sync + 'static,
    ) -> Result<(), Error> {
        match &self.0 {
            Route::ByLog(publisher) => publisher.update(Arc::new(update)),
            Route::Direct(copy) => copy.control(|steps| steps.update(&update)),
        }
    }

    /// A copy of the state that includes every batch and control event finished before the call.
    ///
    /// If there is no recent checkpoint, the next replica to run makes one; this waits for that for
    /// [`patience`](crate::Config::patience). It also works after the replicas are dropped.
    pub fn snapshot(&self) -> Result<P, Error> {
        Ok(self.snapshot_with_time()?.0)
    }

    /// A [`snapshot`](Self::snapshot), and the time of its last step. A new run whose
    /// [`start_time`](crate::Config::start_time) is that goes on where this one was.
    pub fn snapshot_with_time(&self) -> Result<(P, Duration), Error> {
        let steps = match &self.0 {
            Route::ByLog(publisher) => publisher.latest()?.run.steps,
            Route::Direct(copy) => copy.read(Sequential::clone)?,
        };
        let time = steps.time();
        Ok((steps.into_state(), time))
    }

    /// Reads the state that a [`snapshot`](Self::snapshot) would have. Where there is only one copy,
    /// as with a lone worker, this makes no other; traffic then waits until `read` returns.
    pub fn inspect<T>(&self, read: impl FnOnce(&P) -> T) -> Result<T, Error> {
        match &self.0 {
            Route::ByLog(publisher) => Ok(read(publisher.latest()?.run.steps.state())),
            Route::Direct(copy) => copy.read(|steps| read(steps.state())),
        }
    }

    /// See [`Replica::divergence`](super::Replica::divergence).
    pub fn divergence(&self) -> Option<Divergence> {
        match &self.0 {
            Route::ByLog(publisher) => publisher.divergence(),
            Route::Direct(_) => None,
        }
    }
}

impl<P> fmt::Debug for Controller<P> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Controller").finish_non_exhaustive()
    }
}
