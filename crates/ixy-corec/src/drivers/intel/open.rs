//! From a PCI function to a port.

use std::sync::Arc;

use super::chip::{Chip, Setup};
use super::control::Nic;
use super::descriptors::{Backing, Doorbell};
use super::format::{Format, I40e, Ixgbe};
use super::lifecycle::Hardware;
use super::queues::{Nudge, Parts};
use super::rx::RxRing;
use super::tally::Tally;
use super::tx::TxRing;
use super::watch::Watched;
use super::{gate, i40e, ixgbe};
use crate::bus::{Exclusive, Mapping};
use crate::{Device, Error, ErrorKind, Pool, Port, PortConfig, Result};

const INTEL: u16 = 0x8086;

/// The name of a card that a driver here supports.
pub(crate) fn identify(vendor: u16, device_id: u16) -> Option<&'static str> {
    (vendor == INTEL).then(|| ixgbe::supports(device_id).or(i40e::supports(device_id)))?
}

/// Drives an 82599 or an X710 behind any [`Device`]. Does not wait for the link.
///
/// # Errors
///
/// If the device is neither, is open already, cannot do what `config` asks, or does not come up; or
/// if the pool has too few buffers for the receive rings.
pub fn open_device(device: Arc<dyn Device>, pool: &Pool, config: &PortConfig) -> Result<Port> {
    config.validate(device.name())?;
    let device = Exclusive::claim(device)?;
    let config = config.clone();
    let mut ids = [0; 4];
    device.read_config(0, &mut ids)?;
    let (vendor, id) = (u16::from_le_bytes([ids[0], ids[1]]), u16::from_le_bytes([ids[2], ids[3]]));
    if vendor == u16::MAX {
        return Err(Error::new(ErrorKind::DeviceGone, device.name(), "the device does not answer")
            .with_remedy("check that the card is seated and powered"));
    }
    if identify(vendor, id).is_none() {
        let cause = format!("no driver supports the device {vendor:04x}:{id:04x}");
        return Err(Error::new(ErrorKind::Unsupported, device.name(), cause)
            .with_remedy("use an 82599 or an X710, or open its Linux interface as af_xdp:NAME"));
    }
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
    if let Some(node) = device.numa_node() {
        store.region().prefer_node(node);
    }
    let mapping = Mapping::new(&device, store.region().clone())?;
    let backing = Backing { device: &device, pool, pool_address: mapping.address() };
    let rx = (0..config.rx_queues)
        .map(|queue| RxRing::new(backing, &config, chip.rx_tail(queue)).map(Arc::new))
        .collect::<Result<Vec<_>>>()?;
    let tx = (0..config.tx_queues)
        .map(|queue| TxRing::new(backing, config.tx_ring_size, chip.tx_tail(queue)))
        .collect::<Result<Vec<_>>>()?;
    let vectors = device.interrupts(config.rx_queues as u16 + 1)?;

    let tally = Tally::new(&config, tx.iter().map(|ring| ring.progress.clone()));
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
    let mut hardware = Hardware {
        device: device.clone(),
        chip,
        setup,
        rx: rx.clone(),
        tx: keepers,
        tally,
        tx_done: F::TX_DONE,
        closed: None,
        has_dma: false,
        has_run: false,
    };
    hardware.start()?;

    let nudge = |queue| {
        let Some((offset, value)) = hardware.chip.idle_store(queue) else { return Ok(None) };
        Ok(Some(Nudge::new(Doorbell::new(&device, offset)?, value, !by_hand)))
    };
    let rx = rx.into_iter().enumerate().map(|(queue, ring)| Ok((ring, nudge(queue)?)));
    let rx = rx.collect::<Result<_>>()?;
    let tx = holders.into_iter().enumerate();
    let tx = tx.map(|(queue, ring)| (ring, hardware.chip.sampler(queue))).collect();
    let port = Watched::new(device.name(), Nic::new(hardware, vectors, mapping), !by_hand)?;
    Ok(Parts { port: Arc::new(port), rx, tx }.into_port::<F>(pool, simd))
}
