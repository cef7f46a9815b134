//! Choosing a chip and plugging it in.

use std::time::Duration;
use std::{fmt, io};

use crate::core::{Board, Core};
use crate::egress::Egress;
use crate::engine::{Engine, Function};
use crate::i82599::I82599;
use crate::ingress::Ingress;
use crate::model::Model;
use crate::pci::{ConfigSpace, Identity};
use crate::quirk::Quirks;
use crate::registers::Image;
use crate::wire::{Sink, Source};
use crate::x710::X710;
use crate::{Chip, Module, Nic, Quirk, steering};

/// The settings of a [`Nic`], from [`Nic::builder`].
#[must_use]
pub struct NicBuilder {
    chip: Chip,
    mac_address: [u8; 6],
    function: u8,
    module: Module,
    sink: Option<Box<dyn Sink>>,
    collect: bool,
    write_back_delay: Duration,
    least_interrupt_interval: Duration,
    mapped: bool,
    steering: Option<steering::Config>,
    device_id: Option<u16>,
    source: Option<Box<dyn Source>>,
    rate: Option<u64>,
    trace: bool,
    quirks: Quirks,
}

impl Nic {
    /// Starts on the settings of a NIC.
    pub fn builder(chip: Chip) -> NicBuilder {
        NicBuilder::new(chip)
    }
}

impl NicBuilder {
    fn new(chip: Chip) -> Self {
        Self {
            chip,
            mac_address: [0x02, 0, 0, 0, 0, 0x01],
            function: 0,
            module: Module::default(),
            sink: None,
            collect: false,
            write_back_delay: Duration::ZERO,
            least_interrupt_interval: Duration::ZERO,
            mapped: false,
            steering: None,
            device_id: None,
            source: None,
            rate: None,
            trace: false,
            quirks: Quirks::new([], 0),
        }
    }

    /// The address in the chip's EEPROM; `02:00:00:00:00:01` by default.
    pub fn mac_address(self, mac_address: [u8; 6]) -> Self {
        Self { mac_address, ..self }
    }

    /// Another PCI device id than that of the chip's SFP+ card. It also picks the 82599's medium.
    pub fn device_id(self, id: u16) -> Self {
        Self { device_id: Some(id), ..self }
    }

    /// Which PCI function, and so which port, of its card the NIC is; 0 by default.
    pub fn function(self, function: u8) -> Self {
        Self { function, ..self }
    }

    /// What is plugged into an 82599's SFP+ cage.
    pub fn module(self, module: Module) -> Self {
        Self { module, ..self }
    }

    /// Where frames come from. It is asked only while the link is up and the receiver on.
    pub fn source(self, source: Box<dyn Source>) -> Self {
        Self { source: Some(source), ..self }
    }

    /// Makes the source keep a rate, and lose frames that find no descriptor, as a wire does.
    /// Without a rate it waits for descriptors.
    pub fn rate(self, frames_per_second: u64) -> Self {
        Self { rate: Some(frames_per_second), ..self }
    }

    /// Where transmitted frames go. Without a sink they are only counted.
    pub fn sink(self, sink: Box<dyn Sink>) -> Self {
        Self { sink: Some(sink), ..self }
    }

    /// Makes each frame reach its ring this long after its queue was chosen, as it does behind a
    /// card's packet buffer. One that then finds no descriptor is dropped, whatever its source.
    pub fn write_back_delay(self, delay: Duration) -> Self {
        Self { write_back_delay: delay, ..self }
    }

    /// Throttles the 82599's vectors as if its driver had asked for at least this. It is for this
    /// project's experiments, and no part of the interface.
    #[doc(hidden)]
    pub fn least_interrupt_interval(self, interval: Duration) -> Self {
        Self { least_interrupt_interval: interval, ..self }
    }

    /// Keeps transmitted frames for [`Nic::take_transmitted`].
    pub fn collect(self) -> Self {
        Self { collect: true, ..self }
    }

    /// Adds A-TFN to an 82599: a flow is received on queue `n` once transmit queue `n` sends for it,
    /// modulo the number of receive queues. Drivers need not know.
    pub fn steering(self, config: steering::Config) -> Self {
        Self { steering: Some(config), ..self }
    }

    /// Serves a driver that makes all its accesses straight to [`Nic::registers`], as DPDK's do.
    ///
    /// Its writes then take effect in the next [`Nic::step`] or [`Nic::skip`]. Reads have no
    /// effects, and mistakes in the order of writes go unseen.
    pub fn mapped_registers(self) -> Self {
        Self { mapped: true, ..self }
    }

    /// Makes the NIC a difficult card. `seed` decides when the quirks strike, and how hard.
    pub fn quirks(self, quirks: impl IntoIterator<Item = Quirk>, seed: u64) -> Self {
        Self { quirks: Quirks::new(quirks, seed), ..self }
    }

    /// Records register writes for [`Nic::take_trace`].
    pub fn trace(self) -> Self {
        Self { trace: true, ..self }
    }

    /// Powers the NIC on.
    ///
    /// # Errors
    ///
    /// Fails for a rate of zero, a function beyond 7, steering on an X710 or with a write-back
    /// delay, or want of memory.
    pub fn build(self) -> io::Result<Nic> {
        if self.rate == Some(0) {
            return Err(invalid("a rate of 0 sends nothing; give 1 or more, or no rate".into()));
        }
        if self.function > 7 {
            return Err(invalid(format!("PCI functions are 0 to 7, not {}", self.function)));
        }
        if self.steering.is_some() && self.chip != Chip::I82599 {
            return Err(invalid(format!("the software {} has no A-TFN; use the 82599", self.chip)));
        }
        if self.steering.is_some() && !self.write_back_delay.is_zero() {
            return Err(invalid(
                "A-TFN is modelled with no write-back delay; leave one out".into(),
            ));
        }
        match self.chip {
            Chip::I82599 => self.assemble::<I82599>(),
            Chip::X710 => self.assemble::<X710>(),
        }
    }

    fn assemble<M: Model>(self) -> io::Result<Nic> {
        let identity = Identity { device_id: self.device_id.unwrap_or(M::PCI.device_id), ..M::PCI };
        let images = [Image::new(identity.bar_len)?, Image::new(identity.bar_len)?];
        let may_block = self.sink.as_ref().is_some_and(|sink| sink.may_block());
        let Self { mac_address, function, module, mapped, .. } = self;
        let board = Board { identity, mac_address, function, module, mapped, quirks: self.quirks };
        let egress = Egress::new(self.sink, self.collect);
        let mut core = Core::new(board, images[0].clone(), egress, self.steering.as_ref());
        core.transit.delay = self.write_back_delay;
        core.least_interrupt_interval = self.least_interrupt_interval;
        let engine = Engine::<M>::new(Function {
            core,
            config: ConfigSpace::new(identity),
            ingress: Ingress::new(self.source, self.rate),
            trace: self.trace.then(Vec::new),
            halted: false,
            is_reserved: false,
        });
        Nic::new(self.chip, images, Box::new(engine), may_block)
    }
}

impl fmt::Debug for NicBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("NicBuilder").field("chip", &self.chip).finish_non_exhaustive()
    }
}

fn invalid(message: String) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidInput, message)
}
