//! The function's share of its card, and the firmware's version.
//!
//! No two of a function's numbers are equal, so a driver cannot get by with the wrong one.

use super::registers::*;
use crate::Fault;
use crate::core::Core;

/// The longest frame, with its CRC.
pub(super) const MAX_FRAME: usize = 9728;
pub(super) const CRC_LEN: usize = 4;

/// A PCI function of a four-port card.
#[derive(Debug, Clone, Copy)]
pub(super) struct Share(pub u8);

impl Share {
    pub fn port(self) -> u16 {
        3 - u16::from(self.0 % 4)
    }

    /// The card's number for this function's queue 0.
    pub fn first_queue(self) -> u16 {
        CARD_QUEUES / 8 * u16::from(self.0)
    }

    /// The number of this function's first VSI; the others follow it.
    pub fn first_vsi(self) -> u16 {
        8 + 16 * u16::from(self.0)
    }

    pub fn mac_seid(self) -> u16 {
        2 + self.port()
    }

    pub fn bridge_seid(self) -> u16 {
        160 + u16::from(self.0)
    }

    /// The registers that a driver can only read, with their values.
    pub fn constants(self) -> [(u32, u32); 16] {
        let first_queue = u32::from(self.first_queue());
        [
            (PF_FUNC_RID, self.0.into()),
            (PFGEN_PORTNUM, self.port().into()),
            (PFLAN_QALLOC, 1 << 31 | (first_queue + u32::from(QUEUES) - 1) << 16 | first_queue),
            (GLPCI_CNF2, 5 << 13 | u32::from(VECTORS) << 2),
            (GLGEN_RSTCTL, 8),
            (GLGEN_RSTAT, 0),
            (GLNVM_ULD, 0x3FF),       // every module is loaded
            (GLNVM_GENS, 2 << 5 | 1), // 4 KiB of shadow RAM
            (GLNVM_FLA, 1 << 6),      // locked, as it is outside the factory
            (GLHMC_LANQMAX, CARD_QUEUES.into()),
            (GLHMC_LANTXOBJSZ, TX_CONTEXT_LEN.ilog2()),
            (GLHMC_LANRXOBJSZ, RX_CONTEXT_LEN.ilog2()),
            (GLHMC_FCOEDDPOBJSZ, 6),
            (GLHMC_FCOEFOBJSZ, 6),
            (GLHMC_FCOEMAX, 0x1000),
            (GLHMC_FCOEFMAX, 0x2000),
        ]
    }
}

/// The version of the admin queue's interface, from which the other versions follow.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Api(pub u16, pub u16);

impl Api {
    /// Receive-control registers are written through the firmware.
    pub const RECEIVE_CONTROL: Self = Self(1, 5);
    /// NVM 6.01: the LLDP agent can be stopped safely, and loopback has its present numbering.
    pub const NVM_6: Self = Self(1, 7);

    pub fn of(core: &Core) -> Self {
        let asked = core.faults.lasting().iter().rev().find_map(|fault| match *fault {
            Fault::FirmwareApi { major, minor } => Some(Self(major, minor)),
            _ => None,
        });
        asked.unwrap_or(Self(1, 15))
    }

    /// The major version of the firmware and NVM that have this interface.
    pub fn release(self) -> u16 {
        let later = [Self::RECEIVE_CONTROL, Self::NVM_6, Self(1, 8), Self(1, 10), Self(1, 15)];
        4 + later.iter().filter(|&&first| self >= first).count() as u16
    }
}
