//! An open port.

use super::backend::PortParts;
use super::control::PortControl;
use super::queue::{RxQueue, TxQueue};
use super::supervisor::{Control, Supervisor};
use crate::{Error, ErrorKind, Result};

/// An open port, which hands out its queues and its control handle.
///
/// It closes when it and all of those have been dropped.
#[derive(Debug)]
pub struct Port {
    control: PortControl,
    rx: Vec<RxQueue>,
    tx: Vec<Option<TxQueue>>,
}

impl Port {
    pub(crate) fn new(parts: PortParts) -> Result<Self> {
        let PortParts { state, traits, driver, filters, watch, rx, tx } = parts;
        let supervisor =
            Supervisor::new(state, traits, Control { driver, filters }, watch.is_some());
        let control = PortControl::new(supervisor, watch)?;
        let rx = rx.into_iter().map(|queue| RxQueue::new(queue, &control)).collect();
        let tx = tx.into_iter().map(|queue| Some(TxQueue::new(queue, &control))).collect();
        Ok(Self { control, rx, tx })
    }

    /// A handle to the port's address, link, counters and filters.
    pub fn control(&self) -> PortControl {
        self.control.clone()
    }

    /// How many receive queues it has.
    pub fn rx_queues(&self) -> usize {
        self.rx.len()
    }

    /// How many transmit queues it has.
    pub fn tx_queues(&self) -> usize {
        self.tx.len()
    }

    /// A handle to a receive queue.
    ///
    /// # Errors
    ///
    /// If there is no such queue.
    pub fn rx_queue(&self, index: usize) -> Result<RxQueue> {
        self.rx.get(index).cloned().ok_or_else(|| self.no_queue("rx_queues", index, self.rx.len()))
    }

    /// Takes a transmit queue.
    ///
    /// # Errors
    ///
    /// If there is no such queue, or it has been taken.
    pub fn tx_queue(&mut self, index: usize) -> Result<TxQueue> {
        let Some(queue) = self.tx.get_mut(index) else {
            return Err(self.no_queue("tx_queues", index, self.tx.len()));
        };
        queue.take().ok_or_else(|| {
            let cause = format!("transmit queue {index} has been taken");
            Error::new(ErrorKind::InUse, self.control.name(), cause)
                .with_remedy("give each thread its own, with `PortConfig::tx_queues`")
        })
    }

    fn no_queue(&self, setting: &str, index: usize, count: usize) -> Error {
        let cause = format!("there is no queue {index}, as `{setting}` is {count}");
        Error::new(ErrorKind::InvalidInput, self.control.name(), cause)
            .with_remedy(format!("raise `PortConfig::{setting}`"))
    }
}
