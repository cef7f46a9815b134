//! Each test makes one mistake, and sees it reported once.

use atfn_emu::{DropCause, Rule};

use crate::driver::*;
use crate::frames::sized;

#[test]
fn a_tail_written_before_the_queue_reads_as_enabled_is_lost() {
    let driver = Driver::prepared(builder());
    driver.describe_ring(RX, rx_ring(0));
    driver.nic.write32(RX + SRRCTL, 1 << 25 | 2);
    driver.nic.write32(RX + CONTROL, ENABLE);
    assert_eq!(driver.nic.read32(RX + CONTROL), 0, "the bit is slow");
    driver.ring(RX, SLOTS - 1);
    driver.nic.skip(MILLISECOND);
    assert_eq!([CONTROL, TAIL].map(|at| driver.nic.read32(RX + at)), [ENABLE, 0]);
    driver.broke(Rule::EarlyTail);
}

#[test]
fn a_tail_may_be_rewound_while_its_queue_is_disabled() {
    let mut driver = Driver::new();
    assert!(driver.receive(&sized(60)).is_some());
    driver.nic.write32(RX + CONTROL, 0);
    driver.nic.write32(RX + HEAD, 0);
    driver.nic.write32(RX + TAIL, 0);
    driver.enable(RX, 0);
    assert_eq!(driver.nic.read32(RX + CONTROL), ENABLE);
}

fn moves_the_tail_to(tail: u32) -> Driver {
    let driver = Driver::new();
    driver.step();
    driver.ring(RX, tail);
    driver.step();
    driver.step();
    driver
}

#[test]
fn a_tail_that_moves_backwards() {
    moves_the_tail_to(SLOTS - 2).broke(Rule::TailBackwards);
}

#[test]
fn a_tail_that_catches_up_with_the_head() {
    moves_the_tail_to(0).broke(Rule::TailBackwards);
}

#[test]
fn a_tail_outside_the_ring() {
    moves_the_tail_to(SLOTS).broke(Rule::TailOutOfRange);
}

#[test]
fn rings_and_head_write_back_that_are_laid_out_wrongly() {
    let cases =
        [(0, TX_RING as u32 + 64), (LENGTH, 16 * 12), (LENGTH, 0), (HEAD, SLOTS), (0x38, 9)];
    for (register, value) in cases {
        let driver = Driver::prepared(builder());
        driver.describe_ring(TX, TX_RING);
        driver.nic.write32(TX + register, value);
        driver.enable(TX, 0);
        driver.broke(Rule::RingLayout);
    }
}

#[test]
fn frames_that_are_too_short_or_too_long() {
    for len in [16, 15873] {
        let mut driver = Driver::new();
        assert!(driver.send(&vec![2; len], 0).is_empty());
        assert_eq!(driver.nic.stats().dropped(DropCause::BadTransmit), 1);
        driver.broke(Rule::FrameLength);
    }
}

#[test]
fn a_short_frame_with_padding_turned_off() {
    let mut driver = Driver::new();
    driver.nic.write32(HLREG0, 3);
    assert!(driver.send(&sized(59), 0).is_empty());
    driver.broke(Rule::FrameLength);
}

#[test]
fn descriptors_that_contradict_their_frame() {
    let whole = DATA | END | 60 << 46;
    let (no_crc, other_length, no_context) =
        (whole & !(1 << 25), whole + (1 << 46), whole | 1 << 41);
    for command in [no_crc, other_length, no_context] {
        let mut driver = Driver::new();
        driver.push(&sized(60), command);
        driver.step();
        assert_eq!(driver.nic.stats().tx_packets, 0);
        driver.broke(Rule::Descriptor);
    }
}

#[test]
fn header_lengths_beyond_the_frame() {
    let mut driver = Driver::new();
    driver.push_descriptor([14 << 9 | 400, 2 << 20 | 1 << 29]);
    assert!(driver.send(&sized(60), 1 << 41).is_empty());
    driver.broke(Rule::Descriptor);
}

#[test]
fn an_empty_descriptor_hangs_its_queue() {
    let mut driver = Driver::new();
    driver.push_descriptor([0, 0]);
    assert!(driver.send(&sized(60), 0).is_empty());
    assert_eq!(driver.nic.read32(TX + HEAD), 0);
    driver.broke(Rule::Descriptor);
}

#[test]
fn a_transmit_buffer_that_is_not_mapped() {
    let mut driver = Driver::new();
    driver.push_descriptor([TX_RING - 8, DATA | END | 60 | 60 << 46]);
    driver.step();
    driver.broke(Rule::UnmappedDma);
}

#[test]
fn a_slot_handed_back_with_its_address_overwritten() {
    let driver = Driver::new();
    (0..=SLOTS).for_each(|_| driver.nic.inject(&sized(60)));
    driver.step();
    driver.ring(RX, 1);
    driver.step();
    assert_eq!(driver.nic.stats().dropped(DropCause::RxDma), 1);
    driver.broke(Rule::UnmappedDma);
}

#[test]
fn memory_unmapped_under_a_running_queue() {
    let mut driver = Driver::new();
    assert!(driver.receive(&sized(60)).is_some());
    driver.nic.unmap_dma(rx_ring(0), 4096);
    assert!(driver.receive(&sized(60)).is_none());
    driver.broke(Rule::UnmappedDma);
}

#[test]
fn dma_without_bus_mastering() {
    let mut driver = Driver::attach(builder());
    driver.nic.write32(DMATXCTL, 1);
    driver.start_tx(0);
    assert!(driver.send(&sized(60), 0).is_empty());
    driver.broke(Rule::BusMasterOff);
}

#[test]
fn a_kernel_may_turn_bus_mastering_off_under_a_dead_driver() {
    let mut driver = Driver::new();
    driver.nic.write_config(4, &[2]);
    assert!(driver.receive(&sized(60)).is_none());
    assert!(driver.send(&sized(60), 0).is_empty());
}

#[test]
fn steps_out_of_order() {
    let mistakes: [fn(&Driver); 8] = [
        |driver| driver.nic.write32(RXCTRL, 1),
        |driver| driver.nic.write32(0x10160, 8), // SW_FW_SYNC without SWSM
        |driver| driver.nic.write32(0x14F00, 1), // CORECTL without SW_FW_SYNC
        |driver| {
            driver.nic.write32(DMATXCTL, 0);
            driver.start_tx(0);
        },
        |driver| {
            driver.nic.write32(CTRL, RESET);
            driver.nic.write32(TX + CONTROL, ENABLE);
        },
        |driver| {
            driver.start_tx(0);
            driver.nic.write32(CTRL, RESET);
        },
        |driver| {
            driver.start_tx(0);
            driver.nic.write32(TX + LENGTH, 128);
        },
        |driver| {
            driver.start_tx(0);
            driver.nic.write32(TX + HEAD, 1);
        },
    ];
    for mistake in mistakes {
        let driver = Driver::prepared(builder());
        mistake(&driver);
        driver.broke(Rule::Sequence);
    }
}

#[test]
fn registers_that_do_not_exist_or_hold_what_cannot_be() {
    let mistakes: [fn(&Driver); 5] = [
        |driver| assert_eq!(driver.nic.read32(0x8_0000), !0),
        |driver| driver.nic.write32(2, 0),
        |driver| driver.nic.write32(0x5818, 8), // MRQC: pools
        |driver| {
            driver.describe_ring(RX, rx_ring(0));
            driver.enable(RX, 0); // with legacy descriptors
        },
        |driver| {
            driver.nic.write32(RDRXCTL, 0); // while HLREG0 strips the CRC
            driver.start_receiver();
        },
    ];
    for mistake in mistakes {
        let driver = Driver::prepared(builder());
        mistake(&driver);
        driver.broke(Rule::Register);
    }
}

#[test]
fn all_are_counted_and_the_first_are_kept() {
    let nic = builder().build().unwrap();
    (0..1000).for_each(|_| nic.write32(1, 0));
    assert_eq!((nic.stats().violations, nic.violations().len()), (1000, 64));
}
