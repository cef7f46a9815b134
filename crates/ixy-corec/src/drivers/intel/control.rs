//! The control plane of an open NIC.

use std::sync::Arc;
use std::time::Duration;

use super::arming::Arming;
use super::gate::Keeper;
use super::lifecycle::Hardware;
use super::recovery::{MOST_RESETS, Recovery};
use crate::buffer::Entry;
use crate::bus::Mapping;
use crate::port::{Bell, Driver, Filters, PortState, cause};
use crate::{Counters, Error, ErrorKind, FlowRule, Result, Rss};

pub(super) struct Nic {
    pub state: Arc<PortState>,
    /// Vector 0, which reports link changes and other events.
    pub events: Bell,
    pub arming: Arc<Arming>,
    pub hardware: Hardware,
    pub recovery: Recovery,
    pub has_stopped_receiving: bool,
    /// Dropped after the hardware has been stopped.
    pub _pool: Mapping,
}

impl Nic {
    pub fn start(&mut self) -> Result<()> {
        self.hardware.start()?;
        self.state.set_mac_address(self.hardware.chip.mac_address());
        self.arming.resume();
        self.recovery.note_start();
        Ok(())
    }

    /// Returns whether a lost link has stranded frames. An error is a fault of the chip.
    fn look_for_faults(&mut self, now: Duration) -> Result<bool> {
        self.hardware.chip.service(now)?;
        self.arming.rouse_vectors();
        self.read_link()?;

        let Hardware { device, chip, positions, .. } = &mut self.hardware;
        let is_up = self.state.link().up;
        if chip.strands_frames() {
            self.recovery.note_link(is_up, now);
        }
        if !is_up || device.is_wire_blocked() {
            positions.forget_waits();
        }
        let Some((queue, wait)) = positions.longest_wait(&mut **chip, now) else {
            return Ok(false);
        };
        if self.recovery.is_stranded(wait) {
            return Ok(true);
        }
        let fault = |cause| Err(Error::new(ErrorKind::DeviceFault, &self.state.name, cause));
        Recovery::complaint(queue, wait).map_or(Ok(false), fault)
    }

    /// Resets the chip under the queues, which meanwhile find it empty or full.
    fn recover(&mut self, tx_cause: &'static str) -> Result<()> {
        self.arming.suspend();
        // A chip that would not stop has been reset from outside. Otherwise the start fails too.
        let _ = self.hardware.stop_counting_as(tx_cause, false);
        self.start()?;
        self.recovery.count += 1;
        if self.has_stopped_receiving {
            self.hardware.chip.stop_receiving()?;
        }
        self.state.recover();
        self.read_link()
    }
}

impl Driver for Nic {
    fn describe(&self) -> String {
        self.hardware.chip.describe()
    }

    fn inspect(&mut self) -> Result<()> {
        self.events.silence();
        if self.state.health.check().is_err() {
            return Ok(());
        }
        if let Err(error) = self.hardware.device.check() {
            // No reset would help. The queues learn why before they find themselves shut out.
            self.state.fail(error.clone());
            self.arming.suspend();
            return self.hardware.stop(false).and(Err(error));
        }
        let clock = self.hardware.device.manual_clock();
        let now = clock.unwrap_or_else(|| Duration::from_nanos(Entry::now()));
        match self.look_for_faults(now) {
            Err(fault) if matches!(fault.kind(), ErrorKind::DeviceFault | ErrorKind::TimedOut) => {
                if !self.recovery.admit(now) {
                    let remedy = format!("{MOST_RESETS} resets have not helped; check the card");
                    return Err(fault.with_remedy(remedy));
                }
                tracing::warn!("{}", fault.with_remedy("resetting the chip"));
                self.recover(cause::TX_STOPPED)
            }
            Ok(true) => {
                tracing::info!(
                    "{}: resetting the chip, to free frames that the lost link has stranded",
                    self.state.name
                );
                self.recover(cause::TX_LINK_DOWN)
            }
            outcome => outcome.map(drop),
        }
    }

    fn read_link(&mut self) -> Result<()> {
        self.hardware.chip.link().map(|link| self.state.set_link(link))
    }

    fn counters(&mut self) -> Counters {
        let Hardware { chip, rings, positions, .. } = &mut self.hardware;
        let counters = positions.count(&self.state, &mut **chip, &rings.rx, rings.has_dma);
        Counters { recoveries: self.recovery.count, device_warnings: chip.warnings(), ..counters }
    }

    fn set_filters(&mut self, filters: &Filters) -> Result<()> {
        let Hardware { chip, setup, .. } = &mut self.hardware;
        chip.set_filters(filters.promiscuous, &filters.addresses)?;
        setup.config.promiscuous = filters.promiscuous;
        setup.addresses.clone_from(&filters.addresses);
        Ok(())
    }

    fn stop_receiving(&mut self) -> Result<()> {
        self.has_stopped_receiving = true;
        self.hardware.chip.stop_receiving()
    }

    fn on_failure(&mut self) {
        self.hardware.rings.tx.iter_mut().for_each(Keeper::shut);
    }

    fn stop(&mut self, drain: bool) -> Result<()> {
        self.arming.suspend();
        self.hardware.stop(drain)?;
        self.hardware.device.check()
    }

    fn restart(&mut self) -> Result<()> {
        self.arming.suspend();
        self.recovery.forgive();
        self.has_stopped_receiving = false;
        self.start().map(|()| self.state.recover())
    }

    fn set_rss(&mut self, rss: &Rss) -> Option<Result<()>> {
        let Hardware { chip, setup, .. } = &mut self.hardware;
        Some(chip.set_rss(rss).map(|()| setup.config.rss = Some(rss.clone())))
    }

    fn set_flow_rules(&mut self, rules: &[FlowRule]) -> Option<Result<()>> {
        let Hardware { chip, setup, .. } = &mut self.hardware;
        Some(chip.set_flow_rules(rules).map(|()| setup.flow_rules = rules.to_vec()))
    }

    fn registers(&mut self) -> Vec<(String, u32)> {
        self.hardware.chip.registers()
    }
}
