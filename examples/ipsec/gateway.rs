//! The handler. It goes over a batch in passes, so that what the workers share, the sequence
//! numbers and the replay windows, is touched once a batch and never during the cryptography.

use std::sync::Arc;
use std::time::Duration;

use ixy_nf::{Batch, Context, Handler, HandlerResult};

use super::database::Database;
use super::inbound::Inbound;
use super::outbound::Outbound;
use super::wire::INSIDE;

/// A worker of the gateway between an inside and an outside port.
pub struct Gateway {
    database: Arc<Database>,
    outbound: Outbound,
    inbound: Inbound,
}

impl Gateway {
    pub fn new(database: Arc<Database>) -> Self {
        Self { outbound: Outbound::new(&database), inbound: Inbound::default(), database }
    }
}

impl Handler for Gateway {
    fn handle(&mut self, batch: &mut Batch, cx: &mut Context) -> HandlerResult {
        if cx.port() == INSIDE {
            self.outbound.handle(&self.database, batch, cx)?;
        } else {
            self.inbound.handle(&self.database, batch, cx);
        }
        Ok(())
    }

    fn tick_interval(&self) -> Option<Duration> {
        Some(Duration::from_secs(1))
    }

    fn tick(&mut self, cx: &mut Context) -> HandlerResult {
        let now = cx.now();
        self.database.tunnels.iter().for_each(|tunnel| tunnel.path_mtu.expire(now));
        self.database.reassembly.tick(cx);
        Ok(())
    }

    fn finish(&mut self, cx: &mut Context) -> HandlerResult {
        self.database.reassembly.finish(cx);
        Ok(())
    }
}
