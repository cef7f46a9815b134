//! A port's state together with the interface that it is on.

use std::ops::Deref;
use std::sync::Arc;

use super::interface::Interface;
use super::site::Site;
use crate::Result;
use crate::port::PortState;

pub(super) struct Attachment {
    pub port: Arc<PortState>,
    pub interface: Interface,
}

impl Attachment {
    pub fn open(site: &Site) -> Result<Arc<Self>> {
        let interface = Interface::open(site.port.name.clone(), &site.name)?;
        Ok(Arc::new(Self { port: site.port.clone(), interface }))
    }

    /// Whether frames can leave. The last notice may be on its way, so "down" is asked again.
    pub fn can_send(&self) -> Result<bool> {
        self.health.check()?;
        let ask = || self.interface.is_running().inspect_err(|error| self.fail(error.clone()));
        Ok(self.link().up || ask()?)
    }
}

impl Deref for Attachment {
    type Target = PortState;

    fn deref(&self) -> &PortState {
        &self.port
    }
}
