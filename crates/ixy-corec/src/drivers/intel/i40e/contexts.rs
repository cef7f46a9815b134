//! Queue contexts, which the chip keeps in host memory and reads through its cache, the HMC.

use super::regs::*;
use crate::Result;
use crate::bus::DmaMemory;
use crate::drivers::intel::chip::{CRC_LEN, RingLayout, Setup};
use crate::drivers::intel::registers::Registers;

const TX_CONTEXT_LEN: usize = 128;
const RX_CONTEXT_LEN: usize = 32;
/// The unit of the base registers.
const BLOCK: usize = 512;

pub struct Contexts {
    memory: DmaMemory,
    queues: usize,
}

impl Contexts {
    pub fn new(registers: &Registers, queues: usize) -> Result<Self> {
        let len = queues * (TX_CONTEXT_LEN + RX_CONTEXT_LEN) + 2 * BLOCK;
        Ok(Self { memory: DmaMemory::new(registers.device(), len)?, queues })
    }

    fn rx_base(&self) -> usize {
        (self.queues * TX_CONTEXT_LEN).next_multiple_of(BLOCK)
    }

    /// Writes every queue's context, and shows the chip where they are.
    pub fn install(
        &self,
        registers: &Registers,
        function: usize,
        queue_set: u16,
        setup: &Setup,
    ) -> Result<()> {
        // i40e_init_lan_hmc
        for (register, len) in
            [(GLHMC_LANTXOBJSZ, TX_CONTEXT_LEN), (GLHMC_LANRXOBJSZ, RX_CONTEXT_LEN)]
        {
            if registers.read(register)? & 0xf != len.ilog2() {
                return Err(registers.fault("the chip wants queue contexts of an unknown size"));
            }
        }
        for (queue, ring) in setup.tx_rings.iter().enumerate() {
            self.memory.write(queue * TX_CONTEXT_LEN, &transmit(ring, queue_set));
        }
        for (queue, ring) in setup.rx_rings.iter().enumerate() {
            self.memory.write(self.rx_base() + queue * RX_CONTEXT_LEN, &receive(ring, setup));
        }
        // One direct segment holds them all (`I40E_SET_PF_SD_ENTRY`).
        let segment = self.memory.address() | SDDATA_512_PAGES | SDDATA_DIRECT | SDDATA_VALID;
        registers.write_address(PFHMC_SDDATALOW, PFHMC_SDDATAHIGH, segment);
        registers.write(PFHMC_SDCMD, SDCMD_WRITE);
        // i40e_configure_lan_hmc
        let end = self.rx_base() + self.queues * RX_CONTEXT_LEN;
        let objects = [
            (glhmc_lantxbase(function), glhmc_lantxcnt(function), 0, self.queues),
            (glhmc_lanrxbase(function), glhmc_lanrxcnt(function), self.rx_base(), self.queues),
            (glhmc_fcoeddpbase(function), glhmc_fcoeddpcnt(function), end, 0),
            (glhmc_fcoefbase(function), glhmc_fcoefcnt(function), end, 0),
        ];
        for (base_register, count_register, base, count) in objects {
            registers.write(base_register, base.div_ceil(BLOCK) as u32);
            registers.write(count_register, count as u32);
        }
        Ok(())
    }
}

/// From `i40e_tx_queue_init`.
fn transmit(ring: &RingLayout, queue_set: u16) -> [u8; TX_CONTEXT_LEN] {
    pack(&[
        (30, 1),                  // new_context
        (32, ring.address / 128), // base
        (161, ring.size as u64),  // qlen
        (980, queue_set.into()),  // rdylist
    ])
}

/// From `i40e_configure_rx_ring`. A `dsize` of 0 means 16-byte descriptors.
fn receive(ring: &RingLayout, setup: &Setup) -> [u8; RX_CONTEXT_LEN] {
    pack(&[
        (32, ring.address / 128),                  // base
        (89, ring.size as u64),                    // qlen
        (102, setup.buffer_len as u64 / 128),      // dbuff
        (117, 1),                                  // crcstrip
        (119, 1),                                  // l2tsel
        (174, (setup.max_frame + CRC_LEN) as u64), // rxmax
        (198, 1),                                  // lrxqthresh
        (201, 1),                                  // prefena
    ])
}

/// Places each value at its first bit, as in the tables of `i40e_lan_hmc.c`.
fn pack<const LEN: usize>(fields: &[(usize, u64)]) -> [u8; LEN] {
    let mut bytes = [0; LEN];
    for &(first, value) in fields {
        for bit in (0..64).filter(|bit| value >> bit & 1 != 0) {
            bytes[(first + bit) / 8] |= 1 << ((first + bit) % 8);
        }
    }
    bytes
}
