//! Nobody but an open port's driver can program its NIC, whichever handle they have.

use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::SeqCst};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use ixy_nf::emu::wire::Sink;
use ixy_nf::emu::{Chip, SoftNic};
use ixy_nf::{Device, ErrorKind, PortConfig, open_device};

use crate::frames::numbered;
use crate::rig::{Card, NAME, Rig, TICK, assert_fails, model};
use crate::tampered::Tampered;

const PCI_COMMAND: u16 = 4;

on_both_chips!(
    a_device_opens_once_by_any_route,
    writes_resets_and_unmappings_are_ignored,
    a_doorbell_kept_from_before_rings_nothing,
    a_sink_called_by_the_driver_is_not_taken_for_it,
);

/// The registers that enable the first receive queue, and that hold the first transmit tail.
fn rx_enable_and_tx_tail(chip: Chip) -> (u32, u32) {
    if chip == Chip::I82599 { (0x1028, 0x6018) } else { (0x12_0000, 0x10_8000) }
}

fn a_device_opens_once_by_any_route(chip: Chip) {
    let (mut rig, config) = (Rig::new(chip), PortConfig::default());
    let Card { nic, pool, .. } = &rig.card;
    let wrapper: Arc<dyn Device> = Arc::new(Tampered(nic.device(), |_, value| value));
    let twin = SoftNic::new(NAME, nic.model().clone());
    for device in [nic.device(), wrapper.clone(), twin.device()] {
        assert_fails(open_device(device, pool, &config), ErrorKind::InUse, "open already");
    }
    rig.assert_works();

    let card = rig.close();
    let port = open_device(wrapper, &card.pool, &config).unwrap();
    assert_fails(card.nic.open(&card.pool, &config), ErrorKind::InUse, "open already");
    card.with_port(port, &config).assert_works();
}

fn writes_resets_and_unmappings_are_ignored(chip: Chip) {
    let mut rig = Rig::new(chip);
    let (model, device) = (rig.model().clone(), rig.card.nic.device());
    let (enable, _) = rx_enable_and_tx_tail(chip);
    let enabled = model.read32(enable);
    model.write32(enable, 0);
    model.write64(enable, 0);
    model.write_config(PCI_COMMAND, &[0]);
    model.unmap_dma(0, usize::MAX);
    model.reset();
    assert!(model.interrupts(0).is_err() && model.reserve().is_none());
    device.write32(enable, 0);
    device.write64(enable, 0);
    device.write_bar(0, enable, &[0; 4]).unwrap();
    device.unmap_dma(0, usize::MAX);
    let refusals = [device.write_config(PCI_COMMAND, &[0]), device.reset()];
    let refusals = refusals.into_iter().chain([device.interrupts(0).map(drop)]);
    refusals.for_each(|refusal| assert_eq!(refusal.unwrap_err().kind(), ErrorKind::InUse));

    assert_eq!(model.stats().refused_writes, 13);
    assert_eq!([model.read32(enable), device.read32(enable)], [enabled; 2]);
    rig.assert_works();
}

fn a_doorbell_kept_from_before_rings_nothing(chip: Chip) {
    let card = Card::new(model(chip));
    let (model, device) = (card.nic.model().clone(), card.nic.device());
    let (_, tail) = rx_enable_and_tx_tail(chip);
    let doorbells = || [&model.registers()[tail as usize / 4], device.doorbell(tail).unwrap()];
    let early: [&AtomicU32; 2] = doorbells();
    let mut rig = card.open(&PortConfig::default());

    // After a lap, every slot points at a buffer that the program may have again.
    rig.assert_works();
    let position = model.read32(tail);
    assert!(position > 0 && early[0].load(SeqCst) == position, "the copy is kept up to date");
    for doorbell in early.into_iter().chain(doorbells()) {
        doorbell.store(position + 8, SeqCst);
        rig.advance(TICK);
        assert_eq!((model.take_transmitted().len(), model.read32(tail)), (0, position));
    }
    rig.assert_works();
}

struct Meddler(Arc<OnceLock<Arc<dyn Device>>>, Arc<AtomicBool>);

impl Sink for Meddler {
    fn send(&mut self, _: &[u8], _: Duration) -> std::io::Result<()> {
        self.1.store(self.0.get().unwrap().reset().is_err(), SeqCst);
        Ok(())
    }
}

fn a_sink_called_by_the_driver_is_not_taken_for_it(chip: Chip) {
    let (device, was_refused) = (Arc::new(OnceLock::new()), Arc::new(AtomicBool::new(false)));
    let card = Card::new(model(chip).sink(Box::new(Meddler(device.clone(), was_refused.clone()))));
    device.get_or_init(|| card.nic.device());
    let mut rig = card.open(&PortConfig::default());
    rig.enqueue(0, &numbered(1, 64));
    rig.control.stop().unwrap();
    assert!(was_refused.load(SeqCst));
}

#[test]
fn a_queue_that_was_set_up_beforehand_is_stopped_before_memory_is_mapped() {
    // The last transmit queue, which no port here uses, with a ring where the pool will be.
    const DMATXCTL: u32 = 0x4a80;
    const QUEUE: u32 = 0x7fc0;
    let card = Card::new(model(Chip::I82599));
    let model = card.nic.model().clone();
    model.write32(DMATXCTL, 1);
    model.write64(QUEUE, 1 << 32);
    model.write32(QUEUE + 0x08, 128);
    model.write32(QUEUE + 0x28, 1 << 25);
    model.skip(TICK);
    assert_eq!(model.read32(QUEUE + 0x28), 1 << 25);
    let owner = model.reserve().unwrap();
    assert_eq!(owner.read32(QUEUE + 0x28), 0);
    drop(owner);
    card.open(&PortConfig::default()).assert_works();
}
