use super::host::*;
use crate::{Fault, Rule};

#[test]
fn every_function_works_with_its_own_numbers() {
    for function in 0..8 {
        let mut host = Host::with(|nic| nic.function(function), false);
        assert_eq!(host.nic.read32(0x1C_0400) & 0x7FF, 192 * u32::from(function));
        assert_ne!(host.nic.read32(0x1C_0480), function.into());
        host.start_rx(0, &[]);
        host.start_tx(&[]);
        host.arrive(&udp(ADDRESS, 60), 4);
        host.send(&[data(RX_BUFFERS, 60, 1)]);
        assert_eq!(host.nic.take_transmitted(), [udp(ADDRESS, 60)]);
        host.assert_clean();
    }
}

#[test]
fn what_is_shared_or_a_siblings_may_not_be_written() {
    for (offset, value, rule) in [
        (0x03_F800, 4, Rule::Sibling),           // GLINT_CTL
        (0x0B_8190, 1, Rule::Sibling),           // GLGEN_RTRIG
        (0x26_9D00, 1, Rule::Sibling),           // GLQF_HSYM
        (0x0C_6200, 1, Rule::Sibling),           // function 0's GLHMC_LANTXBASE
        (0x12_0000 + 4 * 192, 1, Rule::Sibling), // QRX_ENA by the card's numbering
        (0x0E_6500, 1 << 30, Rule::Sibling),     // GLLAN_TXPRE_QDIS by the function's
        (0x03_4800, 1 << 30, Rule::Register),    // the X722's WB_ON_ITR
        (0x1C_0480, 0, Rule::Register),          // PFGEN_PORTNUM
    ] {
        let host = Host::new();
        let before = host.nic.read32(offset);
        host.write(offset, value);
        assert_eq!((host.nic.read32(offset), host.rules()), (before, vec![rule]), "{offset:#x}");
    }
    let mut host = Host::new();
    assert_eq!((host.write_by_firmware(0x26_7600, 1), host.rules()), (1, vec![Rule::Sibling]));
}

#[test]
fn a_siblings_event_is_not_ours_to_clear() {
    let host = Host::new();
    host.nic.inject_fault(Fault::SiblingMaliciousEvent);
    let record = host.nic.read32(0xE_6480);
    assert_eq!((record >> 31, record >> 21 & 0xF, host.nic.read32(0xE_6400)), (1, 0, 0));
    host.write(0xE_6480, !0);
    assert_eq!(host.rules(), [Rule::Sibling]);
}

#[test]
fn a_siblings_reset_interrupts_and_wipes_the_function() {
    let mut host = Host::new();
    let _vectors = host.nic.interrupts(1).unwrap();
    host.start_rx(0, &[]);
    host.write(0x3_8800, 1 << 20);
    host.write(0x3_8480, 1 | 3 << 3);
    host.nic.inject_fault(Fault::CardReset);
    host.wait(1000);
    assert_eq!((host.nic.stats().interrupts, host.nic.read32(0x3_8780)), (1, 1 << 20 | 1));
    host.write(0x8_0200, 1 << 31 | 8);
    assert_ne!(host.nic.read32(0xB_8188) & 3, 0);

    host.wait(10_000);
    assert_eq!([0xB_8188, 0x12_0000, 0x8_0200].map(|offset| host.nic.read32(offset) & 3), [0; 3]);
    assert_eq!(host.nic.read32(0x8_0200), 0);
    host.start();
    assert_eq!(host.command(0x0110, &[2]).0, 0, "the card is back in PXE mode");
    host.assert_clean();
}
