//! A port's state together with the interface that it is on.

use std::ops::Deref;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use super::interface::Interface;
use crate::port::PortState;
use crate::{Pool, PortConfig, Result};

pub(super) struct Attachment {
    pub port: Arc<PortState>,
    pub interface: Interface,
    /// Counts the kernel's notices about any link. Each may have left an error on our sockets.
    pub notices: AtomicU64,
}

impl Attachment {
    pub fn open(kind: &str, name: &str, pool: &Pool, config: &PortConfig) -> Result<Arc<Self>> {
        let label = format!("{kind}:{name}");
        config.validate(&label)?;
        config.refuse_card_features(&label)?;
        let port = Arc::new(PortState::new(&label, pool, config)?);
        let interface = Interface::open(label, name)?;
        Ok(Arc::new(Self { port, interface, notices: AtomicU64::new(0) }))
    }

    /// Whether frames can leave. The last notice may be on its way, so "down" is asked again.
    pub fn can_send(&self) -> Result<bool> {
        self.health.check()?;
        let ask = || self.interface.is_running().inspect_err(|error| self.fail(error.clone()));
        Ok(self.link().up || ask()?)
    }

    /// Asks the kernel about the interface.
    pub fn refresh(&self) -> Result<()> {
        self.set_mac_address(self.interface.mac_address()?);
        self.set_mtu(self.interface.mtu()?);
        self.set_link(self.interface.link()?);
        Ok(())
    }
}

impl Deref for Attachment {
    type Target = PortState;

    fn deref(&self) -> &PortState {
        &self.port
    }
}
