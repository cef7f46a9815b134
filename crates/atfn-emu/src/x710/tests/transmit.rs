use etherparse::{PacketBuilder, SlicedPacket, TransportSlice};

use super::host::*;
use crate::{DropCause, Fault, Rule};

const EOP: u64 = 1;
const RS: u64 = 2;

fn sending(changes: Fields<'_>) -> Host {
    let mut host = Host::new();
    host.start_tx(changes);
    host.poke(TX_BUFFER, &udp(ADDRESS, 200));
    host
}

#[test]
fn only_descriptors_with_rs_are_marked_done() {
    let mut host = sending(&[]);
    host.send(&[data(TX_BUFFER, 17, EOP), data(TX_BUFFER, 50, 0)]);
    assert_eq!(host.nic.read32(0xE_4000), 1, "half a frame waits");
    host.send(&[data(TX_BUFFER + 50, 150, EOP | RS)]);

    let frame = udp(ADDRESS, 200);
    assert_eq!(host.nic.take_transmitted(), [[&frame[..17], &[0; 43]].concat(), frame]);
    assert_eq!([0, 1, 2].map(|slot| host.word(TX_RING + 16 * slot + 8) & 0xF), [0, 0, 0xF]);
    host.assert_clean();
}

#[test]
fn the_head_is_written_back_at_rs_and_at_interrupts() {
    let mut host = sending(&[(160, 1, 1), (192, 64, HEAD)]);
    host.write(0x3_C000, 1 << 30 | 0x7FF << 16 | 3 << 11 | 1);
    host.write(0x3_5000, 1 << 11);
    host.send(&[data(TX_BUFFER, 60, EOP | RS), data(TX_BUFFER, 60, EOP)]);
    assert_eq!((host.word(HEAD), host.word(TX_RING + 8) & 0xF), (1, 0));
    host.write(0x3_4800, 1 | 3 << 3);
    assert_eq!(host.word(HEAD), 2);
    host.assert_clean();
}

#[test]
fn malformed_frames_stop_the_queue_until_it_is_started_again() {
    let nine_buffers = [vec![data(TX_BUFFER, 20, 0); 8], vec![data(TX_BUFFER, 20, EOP)]].concat();
    for (descriptors, rule) in [
        (vec![data(TX_BUFFER, 16, EOP)], Rule::FrameLength),
        (vec![data(TX_BUFFER, 9725, EOP)], Rule::FrameLength),
        (vec![data(TX_BUFFER, 0, EOP)], Rule::Descriptor),
        (vec![[TX_BUFFER, 60 << 34 | EOP << 4]], Rule::Descriptor),
        (vec![[TX_BUFFER, 0xF]], Rule::Descriptor),
        (nine_buffers, Rule::Descriptor),
        (vec![data(1 << 40, 60, EOP)], Rule::UnmappedDma),
    ] {
        let mut host = sending(&[]);
        host.send(&descriptors);
        host.send(&[data(TX_BUFFER, 60, EOP)]);
        assert_eq!((host.nic.stats().tx_packets, host.rules()), (0, vec![rule]));
        let record = host.nic.read32(0xE_6480);
        assert_eq!((record >> 31, record >> 21 & 0xF, record & 0xFFF), (1, 1, 192));
        assert_eq!(host.nic.read32(0xE_6400), 1);

        host.pre_disable(1 << 30);
        host.write(0x10_0000, 0);
        host.wait(50);
        host.start_tx(&[]);
        host.send(&[data(TX_BUFFER, 60, EOP)]);
        assert_eq!((host.nic.stats().tx_packets, host.rules()), (1, vec![rule]));
    }
}

#[test]
fn a_staged_event_interrupts_and_is_cleared_by_ones() {
    let mut host = sending(&[]);
    let _vectors = host.nic.interrupts(1).unwrap();
    host.write(0x3_8500, 0x7FF);
    host.write(0x3_8800, 1 << 19);
    host.write(0x3_8480, 1 | 3 << 3);
    host.nic.inject_fault(Fault::MaliciousTransmit);
    host.send(&[data(TX_BUFFER, 60, EOP)]);
    assert_eq!((host.nic.stats().interrupts, host.nic.stats().tx_packets), (1, 0));
    assert_eq!([0x3_8780; 2].map(|causes| host.nic.read32(causes)), [1 << 19 | 1, 0]);
    for offset in [0xE_6480, 0xE_6400] {
        host.write(offset, !0);
        assert_eq!(host.nic.read32(offset), 0);
    }
    host.assert_clean();
}

#[test]
fn each_step_of_starting_and_stopping_is_needed() {
    let mistakes: [fn(&mut Host); 5] = [
        |host| host.pre_disable(1 << 30),
        |host| host.write(0x10_4000, 2),
        |host| host.write(0xE_4000, 5),
        |host| host.prepare_tx(&[(980, 10, 0)]),
        |host| host.prepare_tx(&[(30, 1, 0)]),
    ];
    for mistake in mistakes {
        let mut host = Host::new();
        host.prepare_tx(&[]);
        mistake(&mut host);
        host.write(0x10_0000, 1);
        host.wait(50);
        assert_eq!((host.nic.read32(0x10_0000), host.rules()), (1, vec![Rule::Sequence]));
    }

    let mut host = Host::new();
    host.prepare_tx(&[]);
    host.write(0x10_0000, 1);
    assert_eq!(host.nic.read32(0x10_0000), 1, "enabling takes a while");
    host.send(&[data(TX_BUFFER, 60, EOP)]);
    host.wait(50);
    host.write(0x10_0000, 0);
    assert_eq!(host.rules(), [Rule::EarlyTail, Rule::Sequence]);
}

#[test]
fn segmentation_checksums_and_tagging_follow_the_descriptors() {
    let mut host = sending(&[]);
    let mut frame = Vec::new();
    let builder = PacketBuilder::ethernet2([2; 6], [4; 6]).ipv4([0, 0, 0, 1], [0, 0, 0, 2], 64);
    builder.tcp(1, 2, 1000, 64).write(&mut frame, &[7; 2500]).unwrap();
    frame[24..26].fill(0);
    frame[50..52].copy_from_slice(&[0, 1 + 2 + 6]);
    host.poke(TX_BUFFER, &frame);

    let [address, word] = data(TX_BUFFER, frame.len(), EOP | 0x8 | 0x60 | 0x100);
    let lengths = (7 | 5 << 7 | 5 << 14) << 16;
    host.send(&[[0, 1 | 1 << 4 | 2500 << 30 | 1000 << 50], [address, word | lengths | 9 << 48]]);
    let segments = host.nic.take_transmitted();
    assert_eq!(segments.iter().map(Vec::len).collect::<Vec<_>>(), [1058, 1058, 558]);
    for (segment, sequence) in segments.iter().zip([1000, 2000, 3000]) {
        assert_eq!(segment[12..16], [0x81, 0, 0, 9]);
        let Some(TransportSlice::Tcp(tcp)) =
            SlicedPacket::from_ethernet(segment).unwrap().transport
        else {
            panic!("not TCP");
        };
        assert_eq!(tcp.sequence_number(), sequence);
        assert_eq!(tcp.calc_checksum_ipv4([0, 0, 0, 1], [0, 0, 0, 2]), Ok(tcp.checksum()));
    }
    host.assert_clean();
}

#[test]
fn without_a_link_frames_are_dropped_unless_they_are_looped_back() {
    let mut host = sending(&[]);
    host.start_rx(0, &[]);
    host.nic.set_link(false);
    host.send(&[data(TX_BUFFER, 200, EOP)]);
    assert_eq!(host.nic.stats().dropped(DropCause::LinkDown), 1);

    assert_eq!(host.command(0x0618, &[1]).0, 0);
    host.send(&[data(TX_BUFFER, 200, EOP); 4]);
    assert_eq!((host.done(), host.nic.take_transmitted().len()), (4, 0));
    assert_eq!(host.peek(RX_BUFFERS, 200), udp(ADDRESS, 200));
    host.assert_clean();
}
