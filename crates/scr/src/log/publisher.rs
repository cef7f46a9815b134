//! The controller's side of the log.

use std::sync::Arc;

use super::entry::{Encoder, Header, Kind};
use super::replay::{Log, Replay, Workspace};
use super::store::{Full, Writer};
use super::updates::Update;
use crate::roster::Obstacle;
use crate::sync::atomic::Ordering::Relaxed;
use crate::sync::{Mutex, Wait, lock};
use crate::{Divergence, Error, Program, Record};

/// An update may hold much memory. Beyond so many, they are not kept until the log laps.
const UPDATES_KEPT: usize = 4;

pub(super) struct Publisher<P> {
    log: Arc<Log<P>>,
    writer: Mutex<Writer>,
}

impl<P: Program> Publisher<P> {
    pub(super) fn new(log: Arc<Log<P>>, lane: usize) -> Self {
        Self { log, writer: Mutex::new(Writer::new(lane)) }
    }

    pub(super) fn send(&self, control: &P::Control) -> Result<(), Error> {
        let header = Header::without_claim(Kind::Control, 0);
        self.publish(header, std::slice::from_ref(control)).map(drop)
    }

    pub(super) fn update(&self, update: Update<P>) -> Result<(), Error> {
        let Log { updates, roster, .. } = &*self.log;
        if updates.forget_below(roster.floor()) >= UPDATES_KEPT {
            updates.forget_below(roster.raise_floor_to_slowest());
        }
        let serial = updates.add(update);
        let header = Header { kind: Kind::Update, queue: 0, time: 0, ids: serial..serial };
        let position =
            self.publish::<()>(header, &[]).inspect_err(|_| _ = updates.remove(serial))?;
        updates.set_position(serial, position);
        Ok(())
    }

    pub(super) fn divergence(&self) -> Option<Divergence> {
        self.log.digests.divergence()
    }

    /// Returns the entry's position.
    fn publish<R: Record>(&self, header: Header, records: &[R]) -> Result<u64, Error> {
        let Log { store, roster, patience, .. } = &*self.log;
        let mut encoder = Encoder::new::<P>();
        encoder.encode(header, records);
        let mut wait = Wait::new(*patience);
        let mut fresh = None;
        while !roster.is_empty() {
            let appended = store.append(&mut lock(&self.writer), encoder.entry(), roster.floor());
            let needed = match appended {
                Ok(position) => return Ok(position),
                Err(Full { needed }) => needed,
            };
            match roster.raise_floor(needed, &mut fresh, false) {
                Ok(()) => {}
                Err(Obstacle::OldCheckpoint) => fresh = Some(Arc::new(self.latest()?.checkpoint())),
                Err(Obstacle::BusyReplica) if wait.pause() => {}
                Err(Obstacle::BusyReplica) => return Err(Error::Unanswered(*patience)),
            }
        }
        Err(Error::Stopped)
    }

    /// Replays a copy of the checkpoint up to the present end of the log.
    pub(super) fn latest(&self) -> Result<Replay<P>, Error> {
        let Log { store, roster, patience, checkpoint_wanted, .. } = &*self.log;
        let end = store.end(roster.floor());
        let mut wait = Wait::new(*patience);
        loop {
            let stopped = roster.is_empty();
            if let Some(checkpoint) = roster.usable_checkpoint() {
                let (mut replay, mut work) = (checkpoint.state.clone(), Workspace::new());
                while replay.reader.position < end
                    && matches!(replay.step(&self.log, &mut work), Ok(true))
                {}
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
