//! A port's state together with the interface that it is on.

use std::ops::Deref;
use std::sync::Arc;

use super::interface::Interface;
use crate::port::PortState;
use crate::{Pool, PortConfig, Result};

pub(super) struct Attachment {
    pub port: Arc<PortState>,
    pub interface: Interface,
}

impl Attachment {
    pub fn open(kind: &str, name: &str, pool: &Pool, config: &PortConfig) -> Result<Arc<Self>> {
        let port = new_port(kind, name, pool, config)?;
        let interface = Interface::open(port.name.clone(), name)?;
        Ok(Arc::new(Self { port, interface }))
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

pub(super) fn new_port(
    kind: &str,
    name: &str,
    pool: &Pool,
    config: &PortConfig,
) -> Result<Arc<PortState>> {
    let label = format!("{kind}:{name}");
    config.validate(&label)?;
    config.refuse_card_features(&label)?;
    PortState::new(&label, pool, config).map(Arc::new)
}
