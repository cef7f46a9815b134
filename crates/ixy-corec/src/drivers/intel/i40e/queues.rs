//! Switching queues on and off.

use super::function::Function;
use super::interrupts;
use super::regs::*;
use crate::Result;
use crate::drivers::intel::chip::Setup;
use crate::drivers::intel::registers::{Registers, micros, millis};

/// From `i40e_vsi_start_rings`. The contexts are in place.
pub fn start(registers: &Registers, function: &Function, setup: &Setup) -> Result<()> {
    for queue in 0..setup.tx_rings.len() {
        // i40e_tx_queue_init, i40e_switch_tx_queue
        registers.write(qtx_ctl(queue), QTX_CTL_PF_QUEUE | (function.number as u32) << 2);
        function.announce_transmit(registers, queue, true);
        registers.settle(micros(10))?;
        registers.write(qtx_head(queue), 0);
        switch(registers, qtx_ena(queue), true, format_args!("transmit queue {queue}"))?;
    }
    for (queue, ring) in setup.rx_rings.iter().enumerate() {
        // i40e_rx_queue_init
        registers.write(qrx_tail(queue), ring.size as u32 - 1);
        switch(registers, qrx_ena(queue), true, format_args!("receive queue {queue}"))?;
    }
    Ok(())
}

pub fn stop_transmit(registers: &Registers, function: &Function, queues: usize) -> Result<()> {
    (0..queues).for_each(|queue| function.announce_transmit(registers, queue, false));
    registers.settle(micros(400))?;
    (0..queues).try_for_each(|queue| {
        switch(registers, qtx_ena(queue), false, format_args!("transmit queue {queue}"))
    })
}

pub fn stop_receive(registers: &Registers, queues: usize) -> Result<()> {
    for queue in 0..queues {
        interrupts::force_write_back(registers, queue);
        switch(registers, qrx_ena(queue), false, format_args!("receive queue {queue}"))?;
        // For frames that came in between.
        interrupts::force_write_back(registers, queue);
    }
    // An erratum: a receive queue reports too early that it is off (`i40e_vsi_control_rx`).
    registers.settle(millis(50))
}

/// The handshake of `i40e_switch_rx_queue` and `i40e_switch_tx_queue`.
fn switch(registers: &Registers, offset: u32, on: bool, queue: std::fmt::Arguments) -> Result<()> {
    let limit = millis(1000);
    let both = QENA_REQ | QENA_STAT;
    let is_steady =
        || Ok(matches!(registers.read(offset)? & both, state if state == 0 || state == both));
    if !registers.poll(limit, is_steady)? {
        return Err(registers.timed_out(limit, format_args!("{queue} to settle")));
    }
    if registers.any(offset, QENA_STAT)? == on {
        return Ok(());
    }
    let (wanted, verb) = if on { (both, "start") } else { (0, "stop") };
    registers.update(offset, QENA_REQ, wanted & QENA_REQ)?;
    registers.wait(offset, (both, wanted), limit, format_args!("{queue} to {verb}"))
}
