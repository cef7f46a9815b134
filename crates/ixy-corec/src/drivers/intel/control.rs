//! The control plane of an open NIC.

use std::sync::Arc;
use std::time::Duration;

use super::arming::Arming;
use super::gate::Keeper;
use super::lifecycle::Hardware;
use crate::buffer::Entry;
use crate::bus::Mapping;
use crate::port::{Bell, Driver, Filters, PortState};
use crate::{Counters, Error, ErrorKind, FlowRule, Result, Rss};

/// How long a frame may wait on a link that is up; Linux's drivers allow the same.
const TX_DEADLINE: Duration = Duration::from_secs(5);

pub(super) struct Nic {
    pub state: Arc<PortState>,
    /// Vector 0, which reports link changes and other events.
    pub events: Bell,
    pub arming: Arc<Arming>,
    pub hardware: Hardware,
    /// Dropped after the hardware has been stopped.
    pub _pool: Mapping,
}

impl Nic {
    pub fn start(&mut self) -> Result<()> {
        self.hardware.start()?;
        self.state.set_mac_address(self.hardware.chip.mac_address());
        self.arming.resume();
        Ok(())
    }

    fn check_transmit_progress(&mut self) -> Result<()> {
        let Hardware { device, chip, positions, .. } = &mut self.hardware;
        if !self.state.link().up {
            positions.forget_waits();
        }
        let now = device.manual_clock().unwrap_or_else(|| Duration::from_nanos(Entry::now()));
        match positions.longest_wait(&mut **chip, now) {
            Some((queue, wait)) if wait >= TX_DEADLINE => {
                let cause = format!("transmit queue {queue} has sent nothing for {TX_DEADLINE:?}");
                Err(Error::new(ErrorKind::DeviceFault, &self.state.name, cause)
                    .with_remedy("reset the port"))
            }
            _ => Ok(()),
        }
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
        self.hardware.device.check()?;
        self.hardware.chip.service()?;
        // Reading the counters this often catches every wrap.
        self.hardware.chip.counters()?;
        self.read_link()?;
        self.check_transmit_progress()
    }

    fn read_link(&mut self) -> Result<()> {
        self.hardware.chip.link().map(|link| self.state.set_link(link))
    }

    fn counters(&mut self) -> Counters {
        let Hardware { chip, rings, positions, .. } = &mut self.hardware;
        positions.count(&self.state, &mut **chip, &rings.rx, rings.has_dma)
    }

    fn set_filters(&mut self, filters: &Filters) -> Result<()> {
        let Hardware { chip, setup, .. } = &mut self.hardware;
        chip.set_filters(filters.promiscuous, &filters.addresses)?;
        setup.config.promiscuous = filters.promiscuous;
        setup.addresses.clone_from(&filters.addresses);
        Ok(())
    }

    fn stop_receiving(&mut self) -> Result<()> {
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
        self.hardware.positions.forget_waits();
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
