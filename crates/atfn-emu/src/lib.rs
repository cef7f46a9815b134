//! A strict software NIC: Intel's 82599 and X710 as their drivers see them.
//!
//! A [`Nic`] is one PCI function, with registers, configuration space, DMA and MSI-X. It has no
//! thread and reads no clock: it moves only in [`Nic::step`], which a thread of its own, a test
//! in virtual time or the [`vfio_user`] server calls. Its frames come from and go to the [`wire`]s.
//! What silicon would punish, it reports as a [`Violation`].
//!
//! ```
//! use atfn_emu::{Chip, Nic, Rule};
//!
//! let nic = Nic::builder(Chip::I82599).mac_address([2, 0, 0, 0, 0, 7]).build()?;
//! assert_eq!(nic.read64(0xA200).to_le_bytes()[..6], [2, 0, 0, 0, 0, 7]); // RAL and RAH
//!
//! nic.write32(0x3000, 1); // RXCTRL.RXEN, without halting the security block first
//! assert_eq!(nic.violations()[0].rule, Rule::Sequence);
//! # Ok::<(), std::io::Error>(())
//! ```

mod builder;
mod checksum;
mod chip;
mod core;
mod dma;
mod egress;
mod engine;
mod fault;
mod frame;
mod housing;
mod i82599;
mod ingress;
mod interrupts;
mod model;
mod nic;
mod offload;
mod pci;
mod pipeline;
mod quirk;
mod registers;
mod ring;
mod route;
mod rss;
mod stats;
pub mod steering;
mod transit;
pub mod vfio_user;
mod violation;
pub mod wire;
mod x710;

pub use builder::NicBuilder;
pub use chip::{Chip, Module};
pub use fault::Fault;
pub use ingress::SourceStatus;
pub use nic::Nic;
pub use quirk::Quirk;
pub use stats::{DropCause, Stats};
pub use violation::{AdminCommand, RegisterWrite, Rule, Violation};
