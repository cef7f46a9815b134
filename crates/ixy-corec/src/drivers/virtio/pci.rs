//! The PCI transport (4.1): where a device's registers are, and the steps of setting it up.

use std::sync::Arc;
use std::time::Duration;

use super::virtqueue::Virtqueue;
use crate::drivers::copying::Doorbell;
use crate::{Device, Error, ErrorKind, Result};

// In configuration space.
const COMMAND: u16 = 0x04;
const MEMORY: u8 = 1 << 1;
const BUS_MASTER: u8 = 1 << 2;
const FIRST_CAPABILITY: usize = 0x34;
const VENDOR_CAPABILITY: u8 = 0x09;
/// No more fit in configuration space, so a longer list is a loop.
const MAX_CAPABILITIES: usize = 48;

// The types of vendor capability (4.1.4).
const COMMON_AREA: u8 = 1;
const NOTIFY_AREA: u8 = 2;
const DEVICE_AREA: u8 = 4;

// In the common area (4.1.4.3).
const DEVICE_FEATURE_SELECT: u32 = 0;
const DEVICE_FEATURE: u32 = 4;
const DRIVER_FEATURE_SELECT: u32 = 8;
const DRIVER_FEATURE: u32 = 12;
const CONFIG_VECTOR: u32 = 16;
const STATUS: u32 = 20;
const QUEUE_SELECT: u32 = 22;
const QUEUE_SIZE: u32 = 24;
const QUEUE_VECTOR: u32 = 26;
const QUEUE_ENABLE: u32 = 28;
const QUEUE_NOTIFY_OFFSET: u32 = 30;
const QUEUE_DESCRIPTORS: u32 = 32;
const QUEUE_AVAILABLE: u32 = 40;
const QUEUE_USED: u32 = 48;

// In `STATUS` (2.1).
const ACKNOWLEDGE: u8 = 1;
const DRIVER: u8 = 2;
const DRIVER_OK: u8 = 4;
const FEATURES_OK: u8 = 8;
const NEEDS_RESET: u8 = 0x40;

pub(super) const NO_VECTOR: u16 = 0xffff;
const DEADLINE: Duration = Duration::from_secs(5);
const PAUSE: Duration = Duration::from_micros(100);

/// A range of a BAR.
#[derive(Clone, Copy)]
struct Area {
    bar: u8,
    offset: u32,
    len: u32,
}

pub(super) struct Transport {
    pub device: Arc<dyn Device>,
    common: Area,
    notify: Area,
    notify_stride: u32,
    config: Area,
}

impl Transport {
    /// Finds the registers, and turns access to them on.
    pub fn new(device: Arc<dyn Device>) -> Result<Self> {
        let mut space = [0; 256];
        device.read_config(0, &mut space)?;
        let find = |kind| capabilities(&space).find_map(|bytes| area(bytes, kind));
        let (Some((common, _)), Some((notify, Some(notify_stride))), Some((config, _))) =
            (find(COMMON_AREA), find(NOTIFY_AREA), find(DEVICE_AREA))
        else {
            let cause = "it has no registers of virtio 1.0";
            return Err(Error::new(ErrorKind::Unsupported, device.name(), cause).with_remedy(
                "start QEMU with disable-legacy=on,iommu_platform=on on this device, or open its \
                 Linux interface as af_xdp:NAME",
            ));
        };
        device.write_config(COMMAND, &[space[usize::from(COMMAND)] | MEMORY])?;
        Ok(Self { device, common, notify, notify_stride, config })
    }

    /// Allows or forbids the device's DMA, whether or not it cooperates.
    pub fn set_bus_master(&self, on: bool) -> Result<()> {
        let mut command = [0];
        self.device.read_config(COMMAND, &mut command)?;
        let wanted = if on { BUS_MASTER } else { 0 };
        self.device.write_config(COMMAND, &[command[0] & !BUS_MASTER | wanted])
    }

    pub fn fault(&self, cause: impl std::fmt::Display) -> Error {
        Error::new(ErrorKind::DeviceFault, self.device.name(), cause)
            .with_remedy("look in the hypervisor's log, and reset the port")
    }

    /// The place in its BAR of `len` bytes at `offset` in `area`.
    fn locate(&self, area: Area, offset: u32, len: usize) -> Result<u32> {
        let is_inside = u64::from(offset) + len as u64 <= area.len.into();
        let place = area.offset.checked_add(offset).filter(|_| is_inside);
        place.ok_or_else(|| self.fault("one of its register areas is too short"))
    }

    fn read<const N: usize>(&self, area: Area, offset: u32) -> Result<[u8; N]> {
        let mut bytes = [0; N];
        self.device.read_bar(area.bar, self.locate(area, offset, N)?, &mut bytes).map(|()| bytes)
    }

    fn read16(&self, offset: u32) -> Result<u16> {
        self.read(self.common, offset).map(u16::from_le_bytes)
    }

    fn write(&self, offset: u32, bytes: &[u8]) -> Result<()> {
        self.device.write_bar(
            self.common.bar,
            self.locate(self.common, offset, bytes.len())?,
            bytes,
        )
    }

    /// A field of the network device's own configuration (5.1.4).
    pub fn config<const N: usize>(&self, offset: u32) -> Result<[u8; N]> {
        self.read(self.config, offset)
    }

    fn status(&self) -> Result<u8> {
        match self.read(self.common, STATUS)? {
            [u8::MAX] => Err(Error::new(
                ErrorKind::DeviceGone,
                self.device.name(),
                "the device has vanished",
            )),
            [status] => Ok(status),
        }
    }

    fn add_status(&self, bits: u8) -> Result<()> {
        self.write(STATUS, &[self.status()? | bits])
    }

    /// Polls until `is_done`, or fails because the device "does not `action`".
    pub fn wait(&self, action: &str, mut is_done: impl FnMut() -> Result<bool>) -> Result<()> {
        for _ in 0..DEADLINE.as_micros() / PAUSE.as_micros() {
            if is_done()? {
                return Ok(());
            }
            self.device.delay(PAUSE);
        }
        let cause = format!("it does not {action} within {DEADLINE:?}");
        Err(Error::new(ErrorKind::TimedOut, self.device.name(), cause)
            .with_remedy("look in the hypervisor's log"))
    }

    /// Ends the device's use of its queues.
    pub fn reset(&self) -> Result<()> {
        self.write(STATUS, &[0])?;
        self.wait("finish its reset", || Ok(self.status()? == 0))
    }

    /// The first steps after a reset (3.1.1), which give the features on offer.
    pub fn acknowledge(&self) -> Result<u64> {
        self.add_status(ACKNOWLEDGE)?;
        self.add_status(DRIVER)?;
        let half = |number: u32| {
            self.write(DEVICE_FEATURE_SELECT, &number.to_le_bytes())?;
            self.read(self.common, DEVICE_FEATURE).map(u32::from_le_bytes)
        };
        Ok(u64::from(half(0)?) | u64::from(half(1)?) << 32)
    }

    pub fn accept_features(&self, features: u64) -> Result<()> {
        for number in 0..2_u32 {
            self.write(DRIVER_FEATURE_SELECT, &number.to_le_bytes())?;
            self.write(DRIVER_FEATURE, &((features >> (32 * number)) as u32).to_le_bytes())?;
        }
        self.add_status(FEATURES_OK)?;
        match self.status()? & FEATURES_OK {
            0 => Err(self.fault(format_args!("it refuses the features {features:#x}"))),
            _ => Ok(()),
        }
    }

    /// The largest size up to `wanted`, a power of two, that a queue can have.
    pub fn queue_size(&self, queue: u16, wanted: usize) -> Result<usize> {
        self.write(QUEUE_SELECT, &queue.to_le_bytes())?;
        match self.read16(QUEUE_SIZE)? {
            0 | 1 => Err(self.fault(format_args!("it has no queue {queue}"))),
            most => Ok(wanted.min(1 << most.ilog2())),
        }
    }

    fn set_vector(&self, register: u32, vector: u16) -> Result<()> {
        self.write(register, &vector.to_le_bytes())?;
        match self.read16(register)? == vector {
            true => Ok(()),
            false => Err(self.fault(format_args!("it refuses MSI-X vector {vector}"))),
        }
    }

    pub fn enable_queue(
        &self,
        number: u16,
        queue: &Virtqueue,
        vector: u16,
    ) -> Result<Arc<dyn Doorbell>> {
        self.write(QUEUE_SELECT, &number.to_le_bytes())?;
        self.write(QUEUE_SIZE, &(queue.layout.slots as u16).to_le_bytes())?;
        self.set_vector(QUEUE_VECTOR, vector)?;
        let parts = queue.addresses();
        for (register, address) in [
            (QUEUE_DESCRIPTORS, parts.descriptors),
            (QUEUE_AVAILABLE, parts.available),
            (QUEUE_USED, parts.used),
        ] {
            self.write(register, &(address as u32).to_le_bytes())?;
            self.write(register + 4, &((address >> 32) as u32).to_le_bytes())?;
        }
        let offset = self.notify_stride.saturating_mul(self.read16(QUEUE_NOTIFY_OFFSET)?.into());
        let (bar, offset) = (self.notify.bar, self.locate(self.notify, offset, 2)?);
        self.write(QUEUE_ENABLE, &1_u16.to_le_bytes())?;
        Ok(Arc::new(Notifier { device: self.device.clone(), bar, offset, queue: number }))
    }

    /// Starts the device. Changes of its configuration will come on vector 0.
    pub fn go(&self) -> Result<()> {
        self.set_vector(CONFIG_VECTOR, 0)?;
        self.add_status(DRIVER_OK)
    }

    /// An error unless the device is running.
    pub fn check(&self) -> Result<()> {
        match self.status()? & (DRIVER_OK | NEEDS_RESET) {
            DRIVER_OK => Ok(()),
            _ => Err(self.fault("the device has stopped, and asks for a reset")),
        }
    }
}

/// The bytes of each capability, up to the end of configuration space.
fn capabilities(space: &[u8; 256]) -> impl Iterator<Item = &[u8]> {
    let follow = |pointer: usize| Some(usize::from(space[pointer] & !3)).filter(|&at| at != 0);
    let places = std::iter::successors(follow(FIRST_CAPABILITY), move |at| follow(at + 1));
    places.take(MAX_CAPABILITIES).map(|at| &space[at..])
}

/// The area that a capability of this `kind` describes, and the word after it if it has one.
fn area(capability: &[u8], kind: u8) -> Option<(Area, Option<u32>)> {
    let &[VENDOR_CAPABILITY, _, len, found, bar @ 0..=5, ..] = capability else { return None };
    let capability = capability.get(..len.into()).filter(|_| found == kind)?;
    let word = |at| Some(u32::from_le_bytes(*capability.get(at..)?.first_chunk()?));
    Some((Area { bar, offset: word(8)?, len: word(12)? }, word(16)))
}

struct Notifier {
    device: Arc<dyn Device>,
    bar: u8,
    offset: u32,
    queue: u16,
}

impl Doorbell for Notifier {
    fn ring(&self) {
        // A device that has gone is noticed by the port's thread.
        let _ = self.device.write_bar(self.bar, self.offset, &self.queue.to_le_bytes());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn capabilities_that_loop_or_are_cut_short_are_not_followed() {
        let mut space = [0; 256];
        space[FIRST_CAPABILITY] = 0x40;
        // One that is too short, one in no BAR, one that runs off the end, and back to the first.
        space[0x40..0x45].copy_from_slice(&[VENDOR_CAPABILITY, 0x50, 12, COMMON_AREA, 4]);
        space[0x50..0x55].copy_from_slice(&[VENDOR_CAPABILITY, 0xf8, 16, COMMON_AREA, 6]);
        space[0xf8..0xfd].copy_from_slice(&[VENDOR_CAPABILITY, 0x40, 16, COMMON_AREA, 4]);
        let find = |space: &[u8; 256]| capabilities(space).find_map(|it| area(it, COMMON_AREA));
        assert!(find(&space).is_none());
        (space[0x54], space[0x59]) = (4, 0x30);
        let (found, rest) = find(&space).unwrap();
        assert_eq!((found.bar, found.offset, rest), (4, 0x3000, None));
    }
}
