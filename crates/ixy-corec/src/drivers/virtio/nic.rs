//! A virtio-net device on PCI, as a port.

use std::fs;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;
use std::time::Duration;

use super::control_queue::{self, ControlQueue};
use super::features::*;
use super::net::{self, RxRing, TxRing};
use super::pci::{NO_VECTOR, Transport};
use super::virtqueue::{Arena, Layout};
use crate::bus::pci::Function;
use crate::drivers::copying::{Memory, Queues, Rings, random_address};
use crate::port::{Bell, Driver, Filters, PortParts, PortState, Traits, Watch};
use crate::{
    Capabilities, Counters, Device, Error, ErrorKind, Link, MacAddress, Pool, Port, PortConfig,
    Result, Rss,
};

const VENDOR: u16 = 0x1af4;
const TRANSITIONAL_NET: u16 = 0x1000;
const MODERN_NET: u16 = 0x1041;

// In the device's configuration (5.1.4).
const CONFIG_MAC: u32 = 0;
const CONFIG_STATUS: u32 = 6;
const CONFIG_PAIRS: u32 = 8;
const CONFIG_MTU: u32 = 10;
const CONFIG_SPEED: u32 = 12;
const LINK_UP: u16 = 1;
/// Linux, too, ignores a device that states less.
const LEAST_MTU: usize = 68;

const INSPECTION_INTERVAL: Duration = Duration::from_millis(100);
const OTHER_WAY: &str = "or leave it to Linux and open its interface as af_xdp:NAME";

pub(crate) fn identify(vendor: u16, device: u16) -> Option<&'static str> {
    matches!((vendor, device), (VENDOR, TRANSITIONAL_NET | MODERN_NET)).then_some("virtio-net")
}

/// Refuses a device that the virtual machine was not set up for, as far as sysfs tells.
pub(crate) fn require_setup(function: &Function) -> Result<()> {
    if function.iommu_group.is_none() {
        return Err(function.error(ErrorKind::NotSetUp, "no IOMMU is active for it").with_remedy(
            format_args!(
                "start QEMU with `-machine q35,kernel-irqchip=split -device \
                 intel-iommu,intremap=on` and iommu_platform=on on this device, and boot with \
                 intel_iommu=on; {OTHER_WAY}"
            ),
        ));
    }
    // While Linux drives the device, it shows the agreed features as a digit for each bit.
    let children = fs::read_dir(&function.path).into_iter().flatten().flatten();
    let mut driven = children.filter(|child| child.path().join("driver").exists());
    let features = driven.find_map(|child| fs::read(child.path().join("features")).ok());
    match features.and_then(|digits| digits.get(ACCESS_PLATFORM.ilog2() as usize).copied()) {
        Some(b'0') => Err(bypasses_iommu(&function.address)),
        _ => Ok(()),
    }
}

/// Such a device would take our addresses for the guest's physical ones.
fn bypasses_iommu(name: &str) -> Error {
    Error::new(ErrorKind::NotSetUp, name, "its DMA bypasses the IOMMU").with_remedy(format_args!(
        "start QEMU with disable-legacy=on,iommu_platform=on on this device, {OTHER_WAY}"
    ))
}

pub(crate) fn open(
    device: Arc<dyn Device>,
    _: u16,
    pool: &Pool,
    config: &PortConfig,
) -> Result<Port> {
    let name = device.name();
    if config.loopback {
        return Err(Error::new(ErrorKind::Unsupported, name, "virtio-net has no loopback mode")
            .with_remedy("test it with traffic from the host"));
    }
    config.refuse_card_features(name)?;
    let transport = Transport::new(device.clone())?;
    transport.reset()?;
    let features = choose_features(&transport, transport.acknowledge()?, pool, config)?;
    let mut vectors = device.interrupts(config.rx_queues as u16 + 1)?;
    let events = Bell::from(vectors.remove(0));
    let watch = Watch { events: duplicate(name, &events)?, interval: Some(INSPECTION_INTERVAL) };
    let state = Arc::new(PortState::new(name, pool, config)?);
    let queues = Queues::new(&state, config)?;
    let (rx, tx) = (queues.rx_backends(), queues.tx_backends());
    let filters = Filters { promiscuous: config.promiscuous, addresses: Vec::new() };
    let mut nic = Nic {
        transport,
        features,
        config: config.clone(),
        filters: filters.clone(),
        queues,
        events,
        interrupts: vectors,
        control: None,
        lent: None,
    };
    nic.restart()?;
    let capabilities = Capabilities {
        rx_checksums: nic.has(GUEST_CSUM),
        tx_checksums: nic.has(CSUM),
        rss: nic.has(RSS),
        ..Capabilities::default()
    };
    let traits = Traits { capabilities, numa_node: device.numa_node(), outlives_stop: false };
    let watch = device.manual_clock().is_none().then_some(watch);
    Port::new(PortParts { state, traits, driver: Box::new(nic), filters, watch, rx, tx })
}

fn duplicate(name: &str, event: impl AsFd) -> Result<OwnedFd> {
    event.as_fd().try_clone_to_owned().map_err(|error| Error::os(name, "watch it", error))
}

fn choose_features(
    transport: &Transport,
    offered: u64,
    pool: &Pool,
    config: &PortConfig,
) -> Result<u64> {
    let name = transport.device.name();
    if !offered & (VERSION_1 | ACCESS_PLATFORM) != 0 {
        return Err(bypasses_iommu(name));
    }
    let mut wanted = VERSION_1 | ACCESS_PLATFORM | CSUM | GUEST_CSUM | MAC | STATUS | SPEED_DUPLEX;
    if offered & CTRL_VQ != 0 {
        wanted |= CTRL_VQ | CTRL_RX | MQ | RSS | if offered & RSS != 0 { HASH_REPORT } else { 0 };
    }
    // Only here do the barriers between threads also order a real device.
    if cfg!(target_arch = "x86_64") {
        wanted |= ORDER_PLATFORM;
    }
    // To accept the device's MTU is to promise buffers of that size.
    let usable = LEAST_MTU..=pool.mtu();
    if offered & MTU != 0 && usable.contains(&config16(transport, CONFIG_MTU)?.into()) {
        wanted |= MTU;
    }
    let pairs = pairs_of(transport, offered & wanted)?;
    if config.rx_queues > pairs.into() {
        let cause = format!("it has {pairs} receive queues, not {}", config.rx_queues);
        return Err(Error::new(ErrorKind::Unsupported, name, cause).with_remedy(
            "let the workers share fewer, or start QEMU with queues=N on the netdev and \
             mq=on,vectors=2N+2 on the device",
        ));
    }
    Ok(offered & wanted)
}

fn config16(transport: &Transport, offset: u32) -> Result<u16> {
    transport.config(offset).map(u16::from_le_bytes)
}

/// How many pairs of queues the device has, with these features. The control queue follows them.
fn pairs_of(transport: &Transport, features: u64) -> Result<u16> {
    match features & (MQ | RSS) {
        0 => Ok(1),
        _ => Ok(config16(transport, CONFIG_PAIRS)?.min(u16::MAX / 2)),
    }
}

struct Nic {
    transport: Transport,
    features: u64,
    config: PortConfig,
    filters: Filters,
    queues: Queues<RxRing, TxRing>,
    /// Vector 0, which tells of a change in the configuration.
    events: Bell,
    /// The vector of each receive queue.
    interrupts: Vec<OwnedFd>,
    control: Option<ControlQueue>,
    /// The memory of the rings, until the device is known to have let go of it.
    lent: Option<Memory>,
}

impl Nic {
    fn has(&self, feature: u64) -> bool {
        self.features & feature != 0
    }

    /// Tries the device's own reset, and failing that takes it off the bus.
    fn end_dma(&mut self) -> Result<()> {
        let outcome = self.transport.reset();
        if outcome.is_ok() || self.transport.set_bus_master(false).is_ok() {
            self.lent = None;
        }
        outcome
    }

    /// Sets a device up that has just been reset, with new rings (3.1.1 and 5.1.5).
    fn start(&mut self) -> Result<()> {
        let Self { transport, config, features, .. } = self;
        let features = *features;
        let (port, pairs) = (self.queues.port.clone(), config.rx_queues as u16);
        transport.set_bus_master(true)?;
        transport.acknowledge()?;
        transport.accept_features(features)?;
        let layout = |queue: u16| {
            let wanted = [config.rx_ring_size, config.tx_ring_size][usize::from(queue % 2)];
            transport.queue_size(queue, wanted).map(|slots| net::layout(slots, &port.pool))
        };
        let layouts = (0..2 * pairs).map(layout).collect::<Result<Vec<_>>>()?;
        let len = layouts.iter().copied().chain([control_queue::LAYOUT]).map(Layout::len).sum();
        let (memory, address) = Memory::for_device(&transport.device, len)?;
        self.lent = Some(memory.clone());
        let mut arena = Arena::new(memory, address);

        let mut rings = Rings { inbound: Vec::new(), outbound: Vec::new() };
        let mut first_kicks = Vec::new();
        for ((pair, layouts), interrupt) in (0..).zip(layouts.chunks(2)).zip(&self.interrupts) {
            let (rx, tx) = (arena.queue(layouts[0]), arena.queue(layouts[1]));
            RxRing::fill(&rx, features);
            let doorbell = transport.enable_queue(2 * pair, &rx, pair + 1)?;
            first_kicks.push(doorbell.clone());
            rings
                .inbound
                .push((RxRing::new(rx, doorbell, features), duplicate(&port.name, interrupt)?));
            let doorbell = transport.enable_queue(2 * pair + 1, &tx, NO_VECTOR)?;
            rings.outbound.push(TxRing::new(tx, doorbell, features));
        }
        if features & CTRL_VQ != 0 {
            let (number, queue) =
                (2 * pairs_of(transport, features)?, arena.queue(control_queue::LAYOUT));
            let doorbell = transport.enable_queue(number, &queue, NO_VECTOR)?;
            self.control = Some(ControlQueue::new(queue, doorbell));
        }
        self.transport.go()?;
        self.apply_settings()?;
        self.queues.resume_receiving();
        self.queues.attach(rings, || {})?;
        first_kicks.iter().for_each(|doorbell| doorbell.ring());
        Ok(())
    }

    fn apply_settings(&mut self) -> Result<()> {
        let (port, pairs) = (&self.queues.port, self.config.rx_queues as u16);
        if self.has(MAC) {
            let mut address = [0; 6];
            for (byte, offset) in address.iter_mut().zip(CONFIG_MAC..) {
                [*byte] = self.transport.config(offset)?;
            }
            port.set_mac_address(MacAddress(address));
        } else if port.mac_address() == MacAddress::default() {
            port.set_mac_address(random_address());
        }
        if self.has(MTU) {
            port.set_mtu(config16(&self.transport, CONFIG_MTU)?.into());
        }
        self.set_filters(&self.filters.clone())?;
        let rss = self.config.rss.clone().or_else(|| (pairs > 1).then(Rss::default));
        match (rss.and_then(|rss| self.set_rss(&rss)), &mut self.control) {
            (Some(outcome), _) => outcome,
            (None, Some(control)) if pairs > 1 => control.set_pairs(&self.transport, pairs),
            (None, _) => Ok(()),
        }
    }
}

impl Driver for Nic {
    fn describe(&self) -> String {
        format!("virtio-net on PCI, with split rings and the features {:#x}", self.features)
    }

    fn inspect(&mut self) -> Result<()> {
        self.events.silence();
        if self.queues.port.health.check().is_err() {
            return Ok(());
        }
        if let Err(error) = self.transport.device.check() {
            self.queues.port.fail(error.clone());
            return self.stop(false).and(Err(error));
        }
        self.transport.check()?;
        self.read_link()?;
        self.queues.audit()
    }

    fn read_link(&mut self) -> Result<()> {
        let up = !self.has(STATUS) || config16(&self.transport, CONFIG_STATUS)? & LINK_UP != 0;
        let speed = self.has(SPEED_DUPLEX).then(|| self.transport.config(CONFIG_SPEED));
        let speed = speed.transpose()?.map(u32::from_le_bytes);
        self.queues
            .port
            .set_link(Link { up, speed: speed.filter(|&speed| up && speed != u32::MAX) });
        Ok(())
    }

    fn counters(&mut self) -> Counters {
        self.queues.counters()
    }

    /// The device's own filter is best effort, so the queues do the exact filtering.
    fn set_filters(&mut self, filters: &Filters) -> Result<()> {
        if let Some(control) = self.control.as_mut().filter(|_| self.features & CTRL_RX != 0) {
            // A device without an address of its own does not know the one that we made up.
            let wants_more =
                filters.promiscuous || !filters.addresses.is_empty() || self.features & MAC == 0;
            control.set_promiscuous(&self.transport, wants_more)?;
        }
        self.queues.set_filters(filters);
        self.filters = filters.clone();
        Ok(())
    }

    fn stop_receiving(&mut self) -> Result<()> {
        self.queues.stop_receiving();
        Ok(())
    }

    fn stop(&mut self, drain: bool) -> Result<()> {
        if drain {
            self.queues.flush();
        }
        let outcome = self.end_dma();
        self.queues.detach();
        self.queues.discard_received();
        self.control = None;
        outcome
    }

    fn restart(&mut self) -> Result<()> {
        self.stop(false)?;
        self.transport.device.check()?;
        self.start()?;
        self.read_link().map(|()| self.queues.port.recover())
    }

    fn set_rss(&mut self, rss: &Rss) -> Option<Result<()>> {
        let control = self.control.as_mut().filter(|_| self.features & RSS != 0)?;
        let outcome = control.set_rss(&self.transport, rss, self.config.rx_queues as u16);
        Some(outcome.map(|()| self.config.rss = Some(rss.clone())))
    }
}

impl Drop for Nic {
    fn drop(&mut self) {
        let _ = self.end_dma();
        // The next mapping would get the addresses to which the device may still write.
        std::mem::forget(self.lent.take());
    }
}
