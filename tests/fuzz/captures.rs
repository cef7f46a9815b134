//! Capture files: pcap and pcapng, in each link type that the reader converts.

use std::io::Write;

use ixy_nf::emu::wire::CaptureReader;

use crate::engine::{Input, Outcomes, Target, leave};
use crate::traffic;

pub const FILES: Target = Target { seeds, mend: leave, run, brief: 1000 };

fn words(words: &[u32]) -> Vec<u8> {
    words.iter().copied().flat_map(u32::to_le_bytes).collect()
}

fn block(kind: u32, fields: &[u32], data: &[u8]) -> Vec<u8> {
    let mut body = [&words(fields), data].concat();
    body.resize(body.len().next_multiple_of(4), 0);
    let len = body.len() as u32 + 12;
    [words(&[kind, len]), body, words(&[len])].concat()
}

fn seeds() -> Vec<Input> {
    let frame = traffic::udp(traffic::V4, 7, b"payload");
    let ip = &frame[14..];
    // Ethernet, also with an FCS, BSD loopback, PPP, Cisco HDLC, NFLOG, PPI, raw IP, and Linux's
    // two cooked headers.
    let link_types = [
        (1, frame.clone()),
        (0, [&[2, 0, 0, 0], ip].concat()),
        (0x2400_0001, frame.clone()),
        (9, [&[0xff, 3, 0, 0x21], ip].concat()),
        (104, [&[0x0f, 0, 8, 0], ip].concat()),
        (239, [&[2, 0, 0, 0, 4, 0, 1, 0, 4 + ip.len() as u8, 0, 9, 0], ip].concat()),
        (192, [&[0, 0, 8, 0, 101, 0, 0, 0], ip].concat()),
        (101, ip.to_vec()),
        (113, [&[0, 0, 0, 1, 0, 6, 2, 0, 0, 0, 0, 1, 0, 0, 8, 0], ip].concat()),
        (276, [&[8, 0, 0, 0, 0, 0, 0, 1, 0, 1, 0, 6, 2, 0, 0, 0, 0, 1, 0, 0], ip].concat()),
    ];
    let files = link_types.into_iter().flat_map(|(link_type, data)| {
        let len = data.len() as u32;
        let record = [words(&[1, 2, len, len]), data.clone()].concat();
        let header = |magic| words(&[magic, 0x4_0002, 0, 0, 0xffff, link_type]);
        let [microseconds, nanoseconds] =
            [0xa1b2_c3d4, 0xa1b2_3c4d].map(|magic| vec![header(magic), record.clone()]);
        // A section, an interface with a resolution and an offset, and both kinds of packet.
        let pcapng = vec![
            block(0x0a0d_0d0a, &[0x1a2b_3c4d, 1, !0, !0], &[]),
            block(1, &[link_type, 0xffff, 0x1_0009, 9, 0x8_000e, 5, 0, 0], &[]),
            block(6, &[0, 1, 2, len, len], &data),
            block(3, &[len], &data),
        ];
        [microseconds, nanoseconds, pcapng]
    });
    files.collect()
}

fn run(pieces: &Input, outcomes: &mut Outcomes) {
    let (mut file, bytes) = (tempfile::NamedTempFile::new().unwrap(), pieces.concat());
    file.write_all(&bytes).unwrap();
    let read = || {
        let (mut reader, mut records) = (CaptureReader::open(file.path())?, 0);
        while reader.next_record()?.is_some() {
            records += 1;
            assert!(records < bytes.len(), "the reader does not advance");
        }
        Ok::<_, ixy_nf::emu::wire::Error>(())
    };
    let path = file.path().to_str().unwrap();
    outcomes
        .note(read().map_or_else(|error| error.to_string().replace(path, ""), |()| "read".into()));
}
