//! The life of a port of any kind: its settings, its failure, its stop and its reset.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use super::backend::{Driver, Filters, Traits};
use super::state::PortState;
use super::status::Link;
use crate::{Error, ErrorKind, Result};

pub(super) struct Supervisor {
    pub state: Arc<PortState>,
    pub traits: Traits,
    is_watched: bool,
    /// The control plane's one lock, which no queue ever takes.
    control: Mutex<Control>,
}

pub(super) struct Control {
    pub driver: Box<dyn Driver>,
    pub filters: Filters,
}

impl Supervisor {
    pub fn new(state: Arc<PortState>, traits: Traits, control: Control, is_watched: bool) -> Self {
        Self { state, traits, is_watched, control: Mutex::new(control) }
    }

    /// A driver that has panicked can still be stopped and reset, which work from any state.
    pub fn lock(&self) -> MutexGuard<'_, Control> {
        self.control.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The port's failure, unless that is a stop which leaves the device running.
    #[inline]
    fn check_usable(&self) -> Result<()> {
        match self.state.health.check() {
            Err(error) if self.traits.outlives_stop && error.kind() == ErrorKind::Stopped => Ok(()),
            outcome => outcome,
        }
    }

    /// Runs `action` on a usable port.
    pub fn operate(&self, action: impl FnOnce(&mut Control) -> Result<()>) -> Result<()> {
        self.operate_locked(&mut self.lock(), action)
    }

    fn operate_locked(
        &self,
        control: &mut Control,
        action: impl FnOnce(&mut Control) -> Result<()>,
    ) -> Result<()> {
        self.check_usable()?;
        action(control).inspect_err(|error| {
            if error.kind() == ErrorKind::DeviceGone {
                self.fail(control, error);
            }
        })
    }

    fn fail(&self, control: &mut Control, error: &Error) {
        self.state.fail(error.clone());
        control.driver.on_failure();
    }

    #[inline]
    pub fn link(&self) -> Result<Link> {
        if !self.is_watched
            && let Ok(mut control) = self.control.try_lock()
        {
            self.operate_locked(&mut control, |control| control.driver.read_link())?;
        }
        self.check_usable().map(|()| self.state.link())
    }

    pub fn change_filters(&self, change: impl FnOnce(&mut Filters)) -> Result<()> {
        self.operate(|control| {
            let mut filters = control.filters.clone();
            change(&mut filters);
            control.driver.set_filters(&filters)?;
            control.filters = filters;
            Ok(())
        })
    }

    /// Has the driver look for faults, and returns the port's failure.
    pub fn inspect(&self) -> Result<()> {
        self.inspect_locked(&mut self.lock())
    }

    fn inspect_locked(&self, control: &mut Control) -> Result<()> {
        if let Err(error) = control.driver.inspect() {
            self.fail(control, &error);
        }
        self.state.health.check()
    }

    pub fn stop(&self) -> Result<()> {
        let mut control = self.lock();
        let was_healthy = self.state.health.check().is_ok();
        let stopped = Error::new(ErrorKind::Stopped, &self.state.name, "the port has been stopped");
        self.fail(&mut control, &stopped.with_remedy("reset it to use it again"));
        control.driver.stop(was_healthy)
    }

    pub fn reset(&self) -> Result<()> {
        let mut control = self.lock();
        control.driver.restart().inspect_err(|error| self.fail(&mut control, error))?;
        if self.is_watched { self.inspect_locked(&mut control) } else { Ok(()) }
    }
}
