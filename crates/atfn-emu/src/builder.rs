//! Choosing a chip and plugging it in.

use std::str::FromStr;
use std::{fmt, io};

use crate::core::Core;
use crate::engine::{Engine, Function};
use crate::i82599::I82599;
use crate::ingress::Ingress;
use crate::model::Model;
use crate::pci::{ConfigSpace, Identity};
use crate::registers::Image;
use crate::wire::{Sink, Source};
use crate::x710::X710;
use crate::{Nic, steering};

/// The chips that are modelled. They parse from, and display as, `82599` and `x710`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Chip {
    /// Intel's 82599, which `ixgbe` drives.
    I82599,
    /// Intel's X710, which `i40e` drives.
    X710,
}

impl fmt::Display for Chip {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::I82599 => "82599",
            Self::X710 => "x710",
        })
    }
}

impl FromStr for Chip {
    type Err = io::Error;

    fn from_str(name: &str) -> io::Result<Self> {
        [Self::I82599, Self::X710]
            .into_iter()
            .find(|chip| name.eq_ignore_ascii_case(&chip.to_string()))
            .ok_or_else(|| invalid(format!("there is no software {name:?}; choose 82599 or x710")))
    }
}

/// What is in the cage of an 82599 whose device id says that it has one.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Module {
    /// A 10GBASE-SR transceiver, whose laser the driver has to turn on.
    #[default]
    Fibre,
    /// A passive direct-attach cable.
    DirectAttach,
    /// Nothing, so the link stays down.
    Absent,
}

/// The settings of a [`Nic`], from [`Nic::builder`].
#[must_use]
pub struct NicBuilder {
    pub(crate) chip: Chip,
    pub(crate) mac_address: [u8; 6],
    pub(crate) function: u8,
    pub(crate) module: Module,
    pub(crate) sink: Option<Box<dyn Sink>>,
    pub(crate) collect: bool,
    pub(crate) mapped: bool,
    pub(crate) steering: Option<steering::Config>,
    device_id: Option<u16>,
    source: Option<Box<dyn Source>>,
    rate: Option<u64>,
    trace: bool,
}

impl NicBuilder {
    pub(crate) fn new(chip: Chip) -> Self {
        Self {
            chip,
            mac_address: [0x02, 0, 0, 0, 0, 0x01],
            function: 0,
            module: Module::default(),
            sink: None,
            collect: false,
            mapped: false,
            steering: None,
            device_id: None,
            source: None,
            rate: None,
            trace: false,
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

    /// Records register writes for [`Nic::take_trace`].
    pub fn trace(self) -> Self {
        Self { trace: true, ..self }
    }

    /// Powers the NIC on.
    ///
    /// # Errors
    ///
    /// Fails for a rate of zero, a function beyond 7, steering on an X710, or want of memory.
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
        match self.chip {
            Chip::I82599 => self.assemble::<I82599>(),
            Chip::X710 => self.assemble::<X710>(),
        }
    }

    fn assemble<M: Model>(mut self) -> io::Result<Nic> {
        let identity = Identity { device_id: self.device_id.unwrap_or(M::PCI.device_id), ..M::PCI };
        let image = Image::new(identity.bar_len)?;
        let engine = Engine::<M>::new(Function {
            core: Core::new(&mut self, identity, image.clone()),
            config: ConfigSpace::new(identity),
            ingress: Ingress::new(self.source, self.rate),
            trace: self.trace.then(Vec::new),
            halted: false,
        });
        Ok(Nic::new(self.chip, image, Box::new(engine)))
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
