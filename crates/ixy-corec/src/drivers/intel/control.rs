//! The control plane of an open NIC.

use std::os::fd::OwnedFd;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use super::lifecycle::Hardware;
use super::watch::Watched;
use crate::buffer::Entry;
use crate::bus::Mapping;
use crate::port::{ControlBackend, Health};
use crate::{Counters, Error, ErrorKind, FlowRule, Link, MacAddress, Result, Rss};

/// How long a frame may wait on a link that is up; Linux's drivers allow the same.
const TX_DEADLINE: Duration = Duration::from_secs(5);

pub(super) struct Nic {
    name: String,
    pub health: Health,
    /// Vector 0 for events, then one for each receive queue.
    pub vectors: Vec<OwnedFd>,
    state: Mutex<State>,
    /// Dropped after the state has stopped the device.
    _pool: Mapping,
}

struct State {
    hardware: Hardware,
    link: Option<Link>,
}

impl Nic {
    pub fn new(hardware: Hardware, vectors: Vec<OwnedFd>, pool: Mapping) -> Self {
        let name = hardware.device.name().to_owned();
        let state = Mutex::new(State { hardware, link: None });
        Self { name, health: Health::default(), vectors, state, _pool: pool }
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Runs `action` on a healthy port. A device that turns out to be gone fails the port.
    fn operate<T>(&self, action: impl FnOnce(&mut State) -> Result<T>) -> Result<T> {
        let mut state = self.lock();
        self.health.check()?;
        action(&mut state).inspect_err(|error| {
            if error.kind() == ErrorKind::DeviceGone {
                self.fail(&mut state, error);
            }
        })
    }

    fn fail(&self, state: &mut State, error: &Error) {
        self.health.fail(error.clone());
        state.hardware.tx.iter_mut().for_each(|gate| gate.shut());
        self.wake_sleepers();
    }

    fn wake_sleepers(&self) {
        self.vectors[1..].iter().for_each(raise);
    }

    pub fn queue_vector(&self, queue: usize) -> &OwnedFd {
        &self.vectors[queue + 1]
    }

    pub fn arm(&self, queue: usize) -> Result<()> {
        self.operate(|state| {
            acknowledge(self.queue_vector(queue));
            state.hardware.chip.arm(queue)
        })
    }

    /// Handles events, keeps wrapping counters fresh, and fails the port if something is wrong.
    pub fn inspect(&self) -> Result<()> {
        acknowledge(&self.vectors[0]);
        self.operate(|state| self.find_fault(state).inspect_err(|error| self.fail(state, error)))
    }

    fn find_fault(&self, state: &mut State) -> Result<()> {
        state.hardware.device.check()?;
        state.hardware.chip.service()?;
        state.hardware.chip.counters()?;
        let link = self.read_link(state)?;
        let Hardware { device, chip, tally, .. } = &mut state.hardware;
        if !link.up {
            tally.forget_waits();
        }
        let now = device.manual_clock().unwrap_or_else(|| Duration::from_nanos(Entry::now()));
        match tally.longest_wait(&mut **chip, now) {
            Some((queue, wait)) if wait >= TX_DEADLINE => {
                let cause = format!("transmit queue {queue} has sent nothing for {TX_DEADLINE:?}");
                Err(Error::new(ErrorKind::DeviceFault, &self.name, cause)
                    .with_remedy("reset the port"))
            }
            _ => Ok(()),
        }
    }

    fn read_link(&self, state: &mut State) -> Result<Link> {
        let link = state.hardware.chip.link()?;
        if state.link.replace(link).is_some_and(|before| before.up != link.up) {
            state.hardware.tally.link_changes += 1;
            tracing::info!("{}: the link is {link}", self.name);
        }
        Ok(link)
    }

    fn change_filters(&self, change: impl FnOnce(&mut bool, &mut Vec<MacAddress>)) -> Result<()> {
        self.operate(|State { hardware: Hardware { chip, setup, .. }, .. }| {
            let (mut promiscuous, mut addresses) =
                (setup.config.promiscuous, setup.addresses.clone());
            change(&mut promiscuous, &mut addresses);
            chip.set_filters(promiscuous, &addresses)?;
            (setup.config.promiscuous, setup.addresses) = (promiscuous, addresses);
            Ok(())
        })
    }
}

/// Makes an eventfd readable. It can only fail if the descriptor is readable already.
pub(super) fn raise(event: &OwnedFd) {
    let _ = nix::unistd::write(event, &1_u64.to_ne_bytes());
}

/// Empties a non-blocking eventfd. It can only fail if that is empty already.
fn acknowledge(event: &OwnedFd) {
    let _ = nix::unistd::read(event, &mut [0; 8]);
}

impl ControlBackend for Watched {
    fn name(&self) -> &str {
        &self.name
    }

    fn describe(&self) -> String {
        self.lock().hardware.chip.describe()
    }

    fn mac_address(&self) -> MacAddress {
        self.lock().hardware.chip.mac_address()
    }

    fn link(&self) -> Result<Link> {
        self.operate(|state| self.read_link(state))
    }

    fn counters(&self) -> Counters {
        let Hardware { chip, rx, tally, has_dma, .. } = &mut self.lock().hardware;
        tally.read(&mut **chip, rx, *has_dma)
    }

    fn set_promiscuous(&self, on: bool) -> Result<()> {
        self.change_filters(|promiscuous, _| *promiscuous = on)
    }

    fn set_accepted(&self, address: MacAddress, accepted: bool) -> Result<()> {
        self.change_filters(|_, addresses| {
            addresses.retain(|&other| other != address);
            addresses.extend(accepted.then_some(address));
        })
    }

    fn set_rss(&self, rss: &Rss) -> Result<()> {
        self.operate(|State { hardware, .. }| {
            hardware.chip.set_rss(rss)?;
            hardware.setup.config.rss = Some(rss.clone());
            Ok(())
        })
    }

    fn set_flow_rules(&self, rules: &[FlowRule]) -> Result<()> {
        self.operate(|State { hardware, .. }| {
            hardware.chip.set_flow_rules(rules)?;
            hardware.setup.flow_rules = rules.to_vec();
            Ok(())
        })
    }

    fn check(&self) -> Result<()> {
        self.inspect()
    }

    fn stop_receiving(&self) -> Result<()> {
        self.operate(|state| state.hardware.chip.stop_receiving())
    }

    fn stop(&self) -> Result<()> {
        let mut state = self.lock();
        let healthy = self.health.check().is_ok();
        self.health.stop(&self.name);
        state.hardware.tx.iter_mut().for_each(|gate| gate.shut());
        self.wake_sleepers();
        state.hardware.stop(healthy)?;
        state.hardware.device.check()
    }

    fn reset(&self) -> Result<()> {
        let mut state = self.lock();
        state.hardware.tally.forget_waits();
        match state.hardware.start() {
            Ok(()) => self.health.clear(),
            Err(error) => {
                self.fail(&mut state, &error);
                return Err(error);
            }
        }
        // The chip has forgotten which queues were armed.
        self.wake_sleepers();
        Ok(())
    }

    fn registers(&self) -> Vec<(String, u32)> {
        self.lock().hardware.chip.registers()
    }

    fn numa_node(&self) -> Option<u32> {
        self.lock().hardware.device.numa_node()
    }
}
