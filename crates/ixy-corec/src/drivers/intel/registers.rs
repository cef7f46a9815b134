//! Register access for the control planes: every wait has a deadline, and a vanished card is an error.

use std::fmt::Display;
use std::sync::Arc;
use std::time::Duration;

use crate::{Device, Error, ErrorKind, Result};

pub(super) const fn micros(count: u64) -> Duration {
    Duration::from_micros(count)
}

pub(super) const fn millis(count: u64) -> Duration {
    Duration::from_millis(count)
}

#[derive(Clone)]
pub(super) struct Registers {
    device: Arc<dyn Device>,
    /// A register that is never all ones, and that reading does not change.
    witness: u32,
}

impl Registers {
    pub fn new(device: Arc<dyn Device>, witness: u32) -> Self {
        Self { device, witness }
    }

    pub fn device(&self) -> &Arc<dyn Device> {
        &self.device
    }

    pub fn name(&self) -> &str {
        self.device.name()
    }

    pub fn read(&self, offset: u32) -> Result<u32> {
        let value = self.device.read32(offset);
        if value == u32::MAX {
            self.flush()?;
        }
        Ok(value)
    }

    pub fn read64(&self, offset: u32) -> Result<u64> {
        let value = self.device.read64(offset);
        if value == u64::MAX {
            self.flush()?;
        }
        Ok(value)
    }

    /// Whether any bit of `mask` is set.
    pub fn any(&self, offset: u32, mask: u32) -> Result<bool> {
        Ok(self.read(offset)? & mask != 0)
    }

    pub fn write(&self, offset: u32, value: u32) {
        self.device.write32(offset, value);
    }

    pub fn write_address(&self, low: u32, high: u32, address: u64) {
        self.write(low, address as u32);
        self.write(high, (address >> 32) as u32);
    }

    /// Writes `bytes` as little-endian words, word `n` to `offset(n)`.
    pub fn write_bytes(&self, offset: fn(usize) -> u32, bytes: &[u8]) {
        for (index, word) in bytes.as_chunks().0.iter().enumerate() {
            self.write(offset(index), u32::from_le_bytes(*word));
        }
    }

    pub fn update(&self, offset: u32, clear: u32, set: u32) -> Result<()> {
        self.write(offset, self.read(offset)? & !clear | set);
        Ok(())
    }

    pub fn set(&self, offset: u32, bits: u32) -> Result<()> {
        self.update(offset, 0, bits)
    }

    pub fn clear(&self, offset: u32, bits: u32) -> Result<()> {
        self.update(offset, bits, 0)
    }

    /// Returns once earlier writes have reached the device.
    pub fn flush(&self) -> Result<()> {
        if self.device.read32(self.witness) != u32::MAX {
            return Ok(());
        }
        let cause = "the card has vanished: its registers read as all ones";
        Err(self
            .error(ErrorKind::DeviceGone, cause)
            .with_remedy("check its slot and the kernel log"))
    }

    /// Lets `time` pass after earlier writes have taken effect.
    pub fn settle(&self, time: Duration) -> Result<()> {
        self.flush()?;
        self.device.delay(time);
        Ok(())
    }

    /// Whether `done` came true within `limit`.
    pub fn poll(&self, limit: Duration, mut done: impl FnMut() -> Result<bool>) -> Result<bool> {
        let mut waited = Duration::ZERO;
        while !done()? {
            if waited >= limit {
                return Ok(false);
            }
            let pause = (waited / 2).clamp(micros(5), millis(20));
            self.device.delay(pause);
            waited += pause;
        }
        Ok(true)
    }

    /// Waits until the bits of `mask` equal `wanted`. `event` completes "waiting for".
    pub fn wait(
        &self,
        offset: u32,
        (mask, wanted): (u32, u32),
        limit: Duration,
        event: impl Display,
    ) -> Result<()> {
        if self.poll(limit, || Ok(self.read(offset)? & mask == wanted))? {
            return Ok(());
        }
        Err(self.timed_out(limit, event))
    }

    pub fn timed_out(&self, limit: Duration, event: impl Display) -> Error {
        self.error(ErrorKind::TimedOut, format_args!("waited {limit:?} in vain for {event}"))
            .with_remedy("reset the port, and if that fails, power the machine off and on")
    }

    /// A failure after which the chip needs a new start.
    pub fn fault(&self, cause: impl Display) -> Error {
        self.error(ErrorKind::DeviceFault, cause).with_remedy("reset the port")
    }

    pub fn error(&self, kind: ErrorKind, cause: impl Display) -> Error {
        Error::new(kind, self.name(), cause)
    }

    pub fn dump(&self, named: &[(&str, u32)]) -> Vec<(String, u32)> {
        named.iter().map(|&(name, offset)| (name.into(), self.device.read32(offset))).collect()
    }

    pub fn dump_queues(&self, queues: usize, named: &[QueueRegister]) -> Vec<(String, u32)> {
        let read = |queue, &(name, offset): &QueueRegister| {
            (format!("{name}[{queue}]"), self.device.read32(offset(queue)))
        };
        (0..queues).flat_map(|queue| named.iter().map(move |entry| read(queue, entry))).collect()
    }
}

/// The name of a register that each queue has, and its offset for a queue.
pub(super) type QueueRegister = (&'static str, fn(usize) -> u32);

/// A condition for [`Registers::wait`].
pub(super) const fn all_set(mask: u32) -> (u32, u32) {
    (mask, mask)
}

/// A condition for [`Registers::wait`].
pub(super) const fn all_clear(mask: u32) -> (u32, u32) {
    (mask, 0)
}

/// Declares registers under the names of Intel's drivers: `NAME = offset;`, or for an array
/// `name[stride] = offset;`, which gives a function of the index.
macro_rules! register_map {
    () => {};
    ($name:ident = $offset:literal; $($rest:tt)*) => {
        pub const $name: u32 = $offset;
        register_map!($($rest)*);
    };
    ($name:ident[$stride:literal] = $offset:literal; $($rest:tt)*) => {
        pub const fn $name(index: usize) -> u32 {
            $offset + $stride * index as u32
        }
        register_map!($($rest)*);
    };
}
pub(super) use register_map;
