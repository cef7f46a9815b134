//! The control thread's side of the log.

use std::fmt;
use std::sync::Arc;

use super::Shared;
use super::entry::{Encoder, Header, Kind};
use super::replay::Awaited;
use super::store::{Full, Writer};
use crate::roster::Obstacle;
use crate::sync::atomic::Ordering::Relaxed;
use crate::sync::{Mutex, Wait, lock};
use crate::{Divergence, Error, Program};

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
pub struct Controller<P> {
    shared: Arc<Shared<P>>,
    writer: Arc<Mutex<Writer>>,
}

impl<P: Program> Controller<P> {
    pub(super) fn new(shared: Arc<Shared<P>>, lane: usize) -> Self {
        Self { shared, writer: Arc::new(Mutex::new(Writer::new(lane))) }
    }

    /// Publishes a control event. Every claim processed after this returns sees its effect. Its
    /// stamp has the time of the step before it.
    ///
    /// It fails if the log is full and stays so, because no replica runs.
    pub fn send(&self, control: &P::Control) -> Result<(), Error> {
        let Shared { store, roster, patience, .. } = &*self.shared;
        let mut encoder = Encoder::new::<P>();
        let mut draft = encoder.start();
        draft.put(control);
        draft.finish(Header::without_claim(Kind::Control, 0));
        let mut wait = Wait::new(*patience);
        let mut fresh = None;
        while !roster.is_empty() {
            let appended = store.append(&mut lock(&self.writer), encoder.entry(), roster.floor());
            let Err(Full { needed }) = appended else { return Ok(()) };
            match roster.raise_floor(needed, &mut fresh, false) {
                Ok(()) => {}
                Err(Obstacle::OldCheckpoint) => fresh = Some(Arc::new(self.latest()?.checkpoint())),
                Err(Obstacle::BusyReplica) if wait.pause() => {}
                Err(Obstacle::BusyReplica) => return Err(Error::Unanswered(*patience)),
            }
        }
        Err(Error::Stopped)
    }

    /// A copy of the state that includes every batch and control event finished before the call.
    ///
    /// If there is no recent checkpoint, the next replica to run makes one; this waits for that for
    /// [`patience`](crate::Config::patience). It also works after the replicas are dropped.
    pub fn snapshot(&self) -> Result<P, Error> {
        Ok(self.latest()?.run.into_state())
    }

    /// See [`Replica::divergence`](super::Replica::divergence).
    pub fn divergence(&self) -> Option<Divergence> {
        self.shared.digests.divergence()
    }

    fn latest(&self) -> Result<super::Replay<P>, Error> {
        let Shared { store, roster, patience, checkpoint_wanted, .. } = &*self.shared;
        let end = store.end(roster.floor());
        let mut wait = Wait::new(*patience);
        loop {
            let stopped = roster.is_empty();
            if let Some(checkpoint) = roster.usable_checkpoint() {
                let mut replay = checkpoint.state.clone();
                let (mut buffer, mut awaited) = (Vec::new(), Awaited::nothing());
                while replay.reader.position < end
                    && matches!(replay.step(&self.shared, &mut buffer, &mut awaited), Ok(true))
                {
                }
                if replay.reader.position >= end {
                    return Ok(replay);
                }
            } else if stopped {
                return Err(Error::Stopped);
            } else {
                checkpoint_wanted.store(true, Relaxed);
            }
            if !wait.pause() {
                return Err(Error::Unanswered(*patience));
            }
        }
    }
}

impl<P> fmt::Debug for Controller<P> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Controller").finish_non_exhaustive()
    }
}
