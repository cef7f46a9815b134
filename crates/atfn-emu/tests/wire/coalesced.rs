//! Replay cuts up coalesced frames. etherparse builds both the input and what is expected.

use std::time::Duration;

use atfn_emu::wire::{CaptureSource, CaptureWriter, Source};
use etherparse::{PacketBuilder, PacketBuilderStep};

use crate::drain;

const MTU: usize = 1500;
const VXLAN: (u16, &[u8]) = (4789, &[8, 0, 0, 0, 0, 0, 7, 0]);
const GENEVE: (u16, &[u8]) = (6081, &[1, 0, 0x65, 0x58, 0, 0, 7, 0, 1, 2, 3, 0]);

fn ip(v6: bool) -> PacketBuilderStep<etherparse::IpHeaders> {
    let ethernet = PacketBuilder::ethernet2([2; 6], [4; 6]);
    if v6 { ethernet.ipv6([1; 16], [3; 16], 64) } else { ethernet.ipv4([1; 4], [3; 4], 64) }
}

fn tcp(v6: bool, sequence: usize, payload: &[u8]) -> Vec<u8> {
    let mut frame = Vec::new();
    ip(v6).tcp(5, 80, sequence as u32, 99).ack(1).write(&mut frame, payload).unwrap();
    frame
}

fn tunnel(v6: bool, (port, header): (u16, &[u8]), inner: &[u8]) -> Vec<u8> {
    let mut frame = Vec::new();
    ip(v6).udp(5, port).write(&mut frame, &[header, inner].concat()).unwrap();
    frame
}

fn replay(frame: &[u8]) -> Vec<Vec<u8>> {
    let file = tempfile::NamedTempFile::new().unwrap();
    CaptureWriter::create(file.path()).unwrap().write(frame, Duration::ZERO).unwrap();
    let mut source = CaptureSource::open(file.path(), 1).unwrap();
    source.set_mtu(MTU);
    drain(&mut source).0
}

fn payload(len: usize) -> Vec<u8> {
    (0..len).map(|index| (index % 251) as u8).collect()
}

/// The frames that `build` makes of `payload` when each fills the MTU.
fn segments(payload: &[u8], build: impl Fn(usize, &[u8]) -> Vec<u8>) -> Vec<Vec<u8>> {
    let size = 14 + MTU - build(0, &[]).len();
    payload.chunks(size).enumerate().map(|(index, part)| build(index * size, part)).collect()
}

/// Gives each IPv4 segment the identification that follows the one before.
fn numbered(mut frames: Vec<Vec<u8>>) -> Vec<Vec<u8>> {
    for (identification, frame) in (0..).zip(&mut frames) {
        let (mut header, _) = etherparse::Ipv4Header::from_slice(&frame[14..]).unwrap();
        header.identification = identification;
        header.write(&mut &mut frame[14..]).unwrap();
    }
    frames
}

#[test]
fn tcp_over_the_mtu_is_cut_whether_or_not_it_has_an_ip_length() {
    let payload = payload(9001);
    let mut frame = tcp(false, 0, &payload);
    let expected = numbered(segments(&payload, |sequence, part| tcp(false, sequence, part)));
    assert!(replay(&frame) == expected);
    frame[16..18].fill(0);
    assert!(replay(&frame) == expected);
}

#[test]
fn big_tcp_loses_its_jumbo_option() {
    let (payload, mut frame) = (payload(100_000), tcp(true, 0, &[]));
    frame[18..21].fill(0);
    frame.splice(54..54, [6, 0, 0xc2, 4, 0, 1, 0x86, 0xbc]);
    frame.extend(&payload);
    assert!(replay(&frame) == segments(&payload, |sequence, part| tcp(true, sequence, part)));
}

#[test]
fn tcp_is_cut_inside_tunnels() {
    let payload = payload(9001);
    for (v6, kind) in [(true, VXLAN), (true, GENEVE), (false, VXLAN)] {
        let build = |sequence, part: &[u8]| tunnel(v6, kind, &tcp(true, sequence, part));
        let expected = segments(&payload, build);
        assert!(replay(&build(0, &payload)) == if v6 { expected } else { numbered(expected) });
    }
}

#[test]
fn tcp_is_cut_behind_mpls_and_pppoe() {
    let payload = payload(1500);
    for is_pppoe in [false, true] {
        let build = |sequence, part: &[u8]| {
            let frame = tcp(true, sequence, part);
            let [high, low] = (frame.len() as u16 - 12).to_be_bytes();
            let pppoe = [0x88, 0x64, 0x11, 0, 0, 1, high, low, 0, 0x57];
            let labels = [0x88, 0x47, 0, 1, 0, 9, 0, 2, 1, 9];
            [&frame[..12], if is_pppoe { &pppoe } else { &labels }, &frame[14..]].concat()
        };
        assert!(replay(&build(0, &payload)) == segments(&payload, build));
    }
}

#[test]
fn other_frames_stay_as_they_are() {
    let mut wrong_checksum = tcp(false, 0, &payload(1460));
    wrong_checksum[99] ^= 1;
    for frame in [wrong_checksum, tunnel(false, (9, &[]), &payload(3000))] {
        assert!(replay(&frame) == [frame]);
    }
}

#[test]
fn damaged_headers_never_panic() {
    let mut random = fastrand::Rng::with_seed(3);
    let inner = tcp(true, 0, &payload(1600));
    let originals = [tunnel(false, VXLAN, &inner), tunnel(true, GENEVE, &inner), inner];
    let mut cut = 0;
    for original in originals.iter().cycle().take(3000) {
        let mut frame = original.clone();
        for _ in 0..4 {
            frame[random.usize(12..150)] = [0, 0, 0xff, random.u8(..)][random.usize(..4)];
        }
        frame.truncate(if random.bool() { usize::MAX } else { random.usize(..200) });
        cut += usize::from(replay(&frame).len() > 1);
    }
    assert!((300..1500).contains(&cut), "{cut}");
}
