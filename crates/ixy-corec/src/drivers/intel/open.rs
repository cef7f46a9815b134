//! From a PCI function to a port.

use std::sync::Arc;
use std::time::Duration;

use super::arming::Arming;
use super::chip::{Chip, Setup};
use super::control::Nic;
use super::descriptors::Backing;
use super::format::{Format, I40e, Ixgbe};
use super::lifecycle::{Hardware, Rings};
use super::positions::Positions;
use super::queues::Queues;
use super::recovery::Recovery;
use super::rx::RxRing;
use super::tx::TxRing;
use super::{gate, i40e, ixgbe};
use crate::bus::Mapping;
use crate::port::{Bell, Filters, PortParts, PortState, Traits, Watch};
use crate::{Capabilities, Device, Error, Pool, Port, PortConfig, Result};

/// How often the port's thread looks at a chip that reports no event.
const INSPECTION_INTERVAL: Duration = Duration::from_millis(100);
const INTEL: u16 = 0x8086;

/// The name of a card that a driver here supports.
pub(crate) fn identify(vendor: u16, device_id: u16) -> Option<&'static str> {
    (vendor == INTEL).then(|| ixgbe::supports(device_id).or(i40e::supports(device_id)))?
}

/// Drives a device whose `id` has been identified.
pub(crate) fn open(
    device: Arc<dyn Device>,
    id: u16,
    pool: &Pool,
    config: &PortConfig,
) -> Result<Port> {
    let config = config.clone();
    if ixgbe::supports(id).is_some() {
        assemble::<Ixgbe>(ixgbe::open(device.clone(), id, &config)?, device, pool, config)
    } else {
        assemble::<I40e>(i40e::open(device.clone(), id, &config)?, device, pool, config)
    }
}

fn assemble<F: Format>(
    chip: Box<dyn Chip>,
    device: Arc<dyn Device>,
    pool: &Pool,
    config: PortConfig,
) -> Result<Port> {
    let (store, simd, by_hand) = (pool.store(), config.simd, device.manual_clock().is_some());
    // This fails if another port has the device, before anything of that port has been disturbed.
    device.doorbell(chip.rx_tail(0))?;
    if let Some(node) = device.numa_node() {
        store.region().prefer_node(node);
    }
    let mapping = Mapping::new(&device, store.region().clone())?;

    let mut vectors = device.interrupts(config.rx_queues as u16 + 1)?;
    let events = vectors.remove(0);
    let watched =
        events.try_clone().map_err(|error| Error::os(device.name(), "watch it", error))?;
    let bells = vectors.into_iter().map(Bell::from).collect();
    let state = Arc::new(PortState::with_bells(device.name(), pool, &config, bells)?);
    let backing = Backing { device: &device, pool, port: &state, pool_address: mapping.address() };
    let rx = (0..config.rx_queues)
        .map(|queue| RxRing::new(backing, &config, chip.rx_tail(queue)).map(Arc::new))
        .collect::<Result<Vec<_>>>()?;
    let tx = (0..config.tx_queues)
        .map(|queue| TxRing::new(backing, config.tx_ring_size, chip.tx_tail(queue)))
        .collect::<Result<Vec<_>>>()?;

    let positions = Positions::new(&config, &tx, F::TX_DONE);
    let filters = Filters { promiscuous: config.promiscuous, addresses: Vec::new() };
    let arms = (0..config.rx_queues).map(|queue| chip.arm(queue));
    let arming = Arc::new(Arming::new(&device, arms, config.first_id)?);
    let setup = Setup {
        config,
        rx_rings: rx.iter().map(|ring| ring.slots.layout()).collect(),
        tx_rings: tx.iter().map(|ring| ring.slots.layout()).collect(),
        buffer_len: store.device_len(),
        max_frame: store.max_frame(),
        addresses: Vec::new(),
        flow_rules: Vec::new(),
    };
    let (holders, keepers): (Vec<_>, _) = tx.into_iter().map(gate::new).unzip();
    let hardware = Hardware {
        device: device.clone(),
        chip,
        setup,
        port: state.clone(),
        rings: Rings { rx: rx.clone(), tx: keepers, has_dma: false },
        positions,
        tx_done: F::TX_DONE,
        closed: None,
        has_run: false,
    };
    let mut nic = Nic {
        state: state.clone(),
        events: events.into(),
        arming: arming.clone(),
        hardware,
        recovery: Recovery::default(),
        has_stopped_receiving: false,
        _pool: mapping,
    };
    nic.start()?;

    let chip = &nic.hardware.chip;
    let queues = Queues { port: state.clone(), arming, rx, tx: holders };
    let (rx, tx) = queues.into_backends::<F>(simd);
    let tx = tx.into_iter().enumerate().map(|(number, queue)| chip.wrap_tx_queue(number, queue));
    let tx = tx.collect();

    let capabilities = Capabilities {
        rx_checksums: true,
        tx_checksums: true,
        segmentation: false,
        rss: true,
        flow_rules: chip.has_flow_rules(),
        zero_copy: true,
    };
    let traits = Traits { capabilities, numa_node: device.numa_node(), outlives_stop: false };
    let watch =
        (!by_hand).then_some(Watch { events: watched, interval: Some(INSPECTION_INTERVAL) });
    Port::new(PortParts { state, traits, driver: Box::new(nic), filters, watch, rx, tx })
}
