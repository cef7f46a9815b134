use super::host::*;
use crate::{Fault, Rule};

#[test]
fn commands_take_time_and_appear_in_the_trace() {
    let mut host = Host::with(|nic| nic.trace(), false);
    host.nic.take_trace();
    let at = host.post(0x0001, 0, &[0xAB], &[]);
    assert_eq!(host.word(at) & 1, 0);
    host.wait(50);
    assert_eq!(host.peek(at + 24, 8), [9, 0, 0, 0, 1, 0, 15, 0]);
    assert!(host.nic.take_trace()[0].to_string().contains(" admin 0x0001 ab00"));
}

#[test]
fn clearing_the_head_before_the_tail_repeats_no_command() {
    let mut host = Host::new();
    host.write(0x8_0300, 0);
    host.wait(1000);
    assert_eq!(host.nic.read32(0x8_0300), 0);
}

#[test]
fn the_firmware_misbehaves_on_request() {
    let mut host = Host::new();
    host.nic.inject_fault(Fault::FirmwareSilent);
    let at = host.post(0x0001, 0, &[], &[]);
    host.wait(10_000_000);
    assert_eq!(host.word(at) & 1, 0);
    host.nic.clear_faults();
    host.wait(50);
    assert_eq!(host.word(at) & 1, 1);

    host.nic.inject_fault(Fault::FirmwareError { opcode: 0x0607, code: 12 });
    host.nic.inject_fault(Fault::FirmwareApi { major: 2, minor: 3 });
    assert_eq!(host.command(0x0607, &[]).0, 12);
    assert_eq!(host.command(0x0001, &[]).1[12..], [2, 0, 3, 0]);
    assert_eq!(host.command(0x7777, &[]).0, 3);
    assert_eq!(host.command(0x0110, &[2]).0, 13, "PXE mode was cleared before");
    host.assert_clean();
}

#[test]
fn old_firmware_has_old_habits() {
    let mut host = Host::new();
    host.write(0x24_5900, 0);
    assert_eq!(host.command(0x0618, &[4]).0, 14);
    assert_eq!(host.rules(), [Rule::Register, Rule::Firmware]);

    let mut host = Host::new();
    host.nic.inject_fault(Fault::FirmwareApi { major: 1, minor: 4 });
    host.write(0x24_5900, 0);
    assert_eq!((host.write_by_firmware(0x24_5900, 0), host.command(0x0618, &[4]).0), (3, 0));
    host.assert_clean();
    host.command(0x0A05, &[]);
    assert_eq!(host.rules(), [Rule::Firmware]);
}

#[test]
fn buffers_need_their_flags_and_room() {
    let mut host = Host::new();
    assert_eq!(host.exchange(0x0107, OUT, &[], &[0; 24]).2[..6], ADDRESS);
    let at = host.post(0x000A, OUT, &[], &[0; 32]);
    host.wait(50);
    assert_eq!(host.word(at) >> 32, 9 << 16 | (8 * 32), "ENOMEM, and the length needed");
    host.assert_clean();

    let (vsi, properties) = (host.vsi, host.properties.clone());
    assert_eq!(host.exchange(0x0107, 0, &[], &[0; 24]).0, 14);
    assert_eq!(host.exchange(0x000A, OUT, &[], &[0; 1024]).0, 14);
    assert_eq!(host.exchange(0x0211, OUT, &vsi, &properties).0, 14);
    assert_eq!(host.exchange(0x0211, IN, &vsi, &properties[..64]).0, 14);
    host.write(0x8_0400, 8);
    host.wait(50);
    assert_eq!(host.rules(), [[Rule::Firmware; 4].as_slice(), &[Rule::RingLayout]].concat());
    assert_eq!(host.nic.read32(0x8_0200) >> 30, 0b11);
}

#[test]
fn no_command_can_make_the_model_panic() {
    let mut random = fastrand::Rng::with_seed(4);
    let mut host = Host::new();
    let mut accepted = 0;
    for _ in 0..20_000 {
        let group = [0x00, 0x01, 0x02, 0x02, 0x04, 0x06, 0x07, 0x0A, 0xFF][random.usize(..9)];
        let low = [0x00, 0x10, 0x30, 0x40, 0x50][random.usize(..5)] + random.u16(..12);
        let mut noise = |len: usize| -> Vec<u8> {
            (0..len).map(|_| [0, 1, 0xFF, random.u8(..)][random.usize(..4)]).collect()
        };
        let (mut parameters, choices) = (noise(8), noise(2));
        let buffer = noise(choices[0].into());
        let at = usize::from(choices[1] % 4) * 2;
        parameters[at..at + 2]
            .copy_from_slice(&[host.vsi[0], host.vsi[1] | u8::from(at == 2) << 7]);
        accepted += usize::from(host.exchange(group << 8 | low, IN, &parameters, &buffer).0 == 0);
    }
    assert!(accepted > 500, "{accepted}");
}

#[test]
fn a_link_change_is_one_event_until_the_driver_asks_again() {
    let mut host = Host::new();
    assert_eq!(host.command(0x0607, &[3]).1[3..5], [8, 0xE1]);
    for up in [false, true, false] {
        host.nic.set_link(up);
        host.wait(0);
    }
    assert_eq!((host.nic.read32(0x8_0380), host.nic.read32(0x3_8780)), (1, 1 << 30));
    assert_eq!((host.word(EVENTS) >> 16, host.peek(EVENTS + 20, 1)[0] & 1), (0x0607, 0));

    host.nic.set_link(true);
    host.command(0x0605, &[6]);
    assert_eq!(host.command(0x0607, &[3]).1[4] & 1, 0, "negotiation takes a while");
    host.wait(1000);
    assert_eq!((host.nic.read32(0x8_0380), host.peek(EVENTS + 32 + 20, 1)[0] & 1), (2, 1));
}

#[test]
fn the_lldp_agent_keeps_its_frames_until_it_is_stopped() {
    let mut host = Host::new();
    host.start_rx(0, &[]);
    host.command(0x0254, &[7, 0, 7, 0, host.vsi[0], host.vsi[1]]);
    let frame = [&[1, 0x80, 0xC2, 0, 0, 0xE][..], &[2; 6], &[0x88, 0xCC]].concat();
    host.arrive(&frame, 1);
    assert_eq!([0; 2].map(|_| host.command(0x0A05, &[]).0), [0, 1]);
    host.arrive(&frame, 2);
    assert_eq!(host.nic.stats().rx_packets, 2);
    host.assert_clean();
    host.command(0x0A05, &[2]);
    assert_eq!(host.rules(), [Rule::Firmware], "a stop that persists outlives the driver");
}

#[test]
fn the_lldp_agent_announces_the_port_until_it_is_stopped() {
    let mut host = Host::new();
    host.wait(30_000_000);
    let sent = host.nic.take_transmitted();
    assert_eq!((sent.len(), &sent[0][6..14]), (1, &[2, 0, 0, 0, 0, 7, 0x88, 0xCC][..]));
    host.command(0x0A05, &[]);
    host.wait(100_000_000);
    assert!(host.nic.take_transmitted().is_empty());
}

#[test]
fn the_shadow_ram_adds_up() {
    let host = Host::new();
    let sum = (0..2048).fold(0_u16, |sum, address| {
        host.write(0xB_6110, 1 << 30 | address << 14);
        sum.wrapping_add((host.nic.read32(0xB_6114) >> 16) as u16)
    });
    assert_eq!(sum, 0xBABA);
}

#[test]
fn a_reset_takes_time_and_leaves_the_port_as_it_was() {
    let mut host = Host::new();
    host.start_rx(0, &[]);
    host.command(0x0603, &[0xEE, 0x05, 4]);
    host.nic.inject_fault(Fault::EndlessReset);
    host.write(0x9_2400, 1);
    host.wait(1_000_000);
    assert_eq!(host.nic.read32(0x9_2400), 1);
    host.write(0x3_8800, 0);
    assert_eq!(host.rules(), [Rule::Sequence]);
    host.nic.clear_faults();
    host.wait(1000);

    assert_eq!([0x9_2400, 0x12_0000, 0x8_0200].map(|offset| host.nic.read32(offset)), [0; 3]);
    host.start();
    assert_eq!(host.command(0x0607, &[]).1[8..10], [0xEE, 0x05]);
}
