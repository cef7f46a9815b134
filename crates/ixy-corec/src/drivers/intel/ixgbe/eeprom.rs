//! The card's EEPROM.

use super::regs::*;
use crate::drivers::intel::registers::{Registers, all_set, millis};
use crate::{Error, ErrorKind, Result};

/// The words that EERD can address.
const WORDS: u32 = 1 << 14;
const SECTION_POINTERS: std::ops::Range<u32> = 0x03..0x0f;
const MODULE_SEQUENCES_POINTER: u32 = 0x2b;
const DEVICE_CAPS: u32 = 0x2c;
const DEVICE_CAPS_NO_CROSSTALK: u16 = 1 << 7;
const CHECKSUM: u32 = 0x3f;
const SUM: u16 = 0xbaba;
const END: u16 = 0xffff;

/// From `ixgbe_read_eerd_buffer_generic`.
fn read(registers: &Registers, address: u32) -> Result<u16> {
    if address >= WORDS {
        return Err(corrupt(registers, "points past its end"));
    }
    registers.write(EERD, address << 2 | EERD_START);
    registers.wait(EERD, all_set(EERD_DONE), millis(500), "a word of the EEPROM")?;
    Ok((registers.read(EERD)? >> 16) as u16)
}

/// A pointer or a length, unless it is blank.
fn read_optional(registers: &Registers, address: u32) -> Result<Option<u32>> {
    let word = read(registers, address)?;
    Ok((word != 0 && word != END).then_some(word.into()))
}

/// From `ixgbe_calc_eeprom_checksum_generic`.
pub fn validate(registers: &Registers) -> Result<()> {
    if !registers.any(EEC, EEC_PRES)? {
        return Err(corrupt(registers, "is missing or blank"));
    }
    let mut summed = vec![0..=CHECKSUM];
    for pointer in SECTION_POINTERS {
        let Some(section) = read_optional(registers, pointer)? else { continue };
        let Some(len) = read_optional(registers, section)? else { continue };
        summed.push(section + 1..=section + len);
    }
    let mut sum = 0_u16;
    for address in summed.into_iter().flatten() {
        sum = sum.wrapping_add(read(registers, address)?);
    }
    if sum == SUM { Ok(()) } else { Err(corrupt(registers, "has a wrong checksum")) }
}

/// Whether an empty cage can pick up its neighbour's signal (`ixgbe_start_hw_generic`).
pub fn has_crosstalk(registers: &Registers) -> Result<bool> {
    Ok(read(registers, DEVICE_CAPS)? & DEVICE_CAPS_NO_CROSSTALK == 0)
}

/// The analogue settings for a type of module, if the board has any.
///
/// From `ixgbe_get_sfp_init_sequence_offsets`.
pub fn module_sequence(registers: &Registers, module_type: u16) -> Result<Vec<u16>> {
    let Some(list) = read_optional(registers, MODULE_SEQUENCES_POINTER)? else {
        return Ok(Vec::new());
    };
    let mut entry = list + 1;
    loop {
        match read(registers, entry)? {
            END => return Ok(Vec::new()),
            found if found == module_type => break,
            _ => entry += 2,
        }
    }
    let Some(start) = read_optional(registers, entry + 1)? else { return Ok(Vec::new()) };
    let words = (start + 1..).map(|address| read(registers, address));
    words.take_while(|word| !matches!(word, Ok(END))).collect()
}

pub fn corrupt(registers: &Registers, symptom: &str) -> Error {
    registers
        .error(ErrorKind::DeviceFault, format_args!("the card's EEPROM {symptom}"))
        .with_remedy("restore it with the vendor's update tool")
}
