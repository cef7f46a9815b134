use std::fs;
use std::io::Write;
use std::os::fd::AsRawFd;
use std::time::{Duration, SystemTime};

use atfn_emu::wire::{
    CaptureReader, CaptureSource, CaptureWriter, Next, Sink, Source, ensure_distinct,
};
use flate2::Compression;
use flate2::write::GzEncoder;
use tempfile::NamedTempFile;

use crate::drain;

/// Lays out the numbers of a capture in one byte order.
#[derive(Clone, Copy)]
struct Order {
    big: bool,
}

const LITTLE: Order = Order { big: false };
const BIG: Order = Order { big: true };
const MICROS: u32 = 0xa1b2_c3d4;
const NANOS: u32 = 0xa1b2_3c4d;

impl Order {
    fn words(self, words: &[u32]) -> Vec<u8> {
        words
            .iter()
            .flat_map(|w| if self.big { w.to_be_bytes() } else { w.to_le_bytes() })
            .collect()
    }

    fn halves(self, first: u32, second: u32) -> u32 {
        if self.big { first << 16 | second } else { second << 16 | first }
    }

    fn pcap(self, magic: u32, link_type: u32, packets: &[&[u8]]) -> Vec<u8> {
        let mut file = self.words(&[magic, self.halves(2, 4), 0, 0, 65535, link_type]);
        for packet in packets {
            file.extend(self.words(&[5, 7, packet.len() as u32, packet.len() as u32]));
            file.extend(*packet);
        }
        file
    }

    fn block(self, kind: u32, fields: &[u32], data: &[u8]) -> Vec<u8> {
        let mut body = [&self.words(fields), data].concat();
        body.resize(body.len().next_multiple_of(4), 0xee);
        let len = body.len() as u32 + 12;
        [self.words(&[kind, len]), body, self.words(&[len])].concat()
    }

    fn section(self) -> Vec<u8> {
        self.section_of_version(1, 0)
    }

    fn section_of_version(self, major: u32, minor: u32) -> Vec<u8> {
        self.block(0x0a0d_0d0a, &[0x1a2b_3c4d, self.halves(major, minor), !0, !0], &[])
    }

    fn interface(self, link_type: u32, snap_len: u32, options: &[u8]) -> Vec<u8> {
        self.block(1, &[self.halves(link_type, 0), snap_len], options)
    }

    fn packet(self, interface: u32, ticks: u32, data: &[u8]) -> Vec<u8> {
        self.block(6, &[interface, 0, ticks, data.len() as u32, data.len() as u32], data)
    }
}

fn file_of(bytes: &[u8]) -> NamedTempFile {
    let mut file = NamedTempFile::new().unwrap();
    file.write_all(bytes).unwrap();
    file
}

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

/// Each record's frame, timestamp and original length.
fn records(bytes: &[u8]) -> Vec<(Vec<u8>, Duration, usize)> {
    let mut reader = CaptureReader::open(file_of(bytes).path()).unwrap();
    let mut records = Vec::new();
    while let Some(record) = reader.next_record().unwrap() {
        records.push((record.frame.to_vec(), record.timestamp, record.original_len));
    }
    records
}

/// How many frames a capture yields, and the message that it ends with.
fn outcome(bytes: &[u8]) -> (usize, Option<String>) {
    match CaptureSource::open(file_of(bytes).path(), 1) {
        Ok(mut source) => {
            let (frames, error) = drain(&mut source);
            assert_eq!(source.next_frame().unwrap(), Next::Ended);
            (frames.len(), error.map(|error| error.to_string()))
        }
        Err(error) => (0, Some(error.to_string())),
    }
}

/// Two sections of opposite byte order, with every kind of packet block.
fn mixed_pcapng() -> Vec<u8> {
    // In units of 1/8 s, from 100 s.
    let clock = BIG.words(&[BIG.halves(9, 1), 0x8300_0000, BIG.halves(14, 8), 0, 100, 0]);
    [
        LITTLE.section(),
        LITTLE.interface(1, 18, &[]),
        LITTLE.interface(253, 0, &[]),
        LITTLE.interface(101, 0, &[]),
        LITTLE.packet(2, 3, &[0x45; 21]),
        LITTLE.block(0x4242, &[1, 2, 3], &[]),
        LITTLE.block(3, &[64], &[1; 18]),
        BIG.section(),
        BIG.interface(1, 0, &clock),
        BIG.packet(0, 20, &[2; 61]),
        BIG.block(2, &[BIG.halves(0, 9), 0, 8, 15, 15], &[3; 15]),
    ]
    .concat()
}

#[test]
fn pcap_is_read_in_either_byte_order_and_resolution() {
    for order in [LITTLE, BIG] {
        for (magic, nanos) in [(MICROS, 7000), (NANOS, 7)] {
            let time = Duration::new(5, nanos);
            let file = order.pcap(magic, 1, &[&[1; 42], &[2; 100_000]]);
            assert!(records(&file) == [(vec![1; 42], time, 42), (vec![2; 100_000], time, 100_000)]);
        }
    }
}

#[test]
fn pcapng_is_read_across_sections_and_interfaces() {
    let raw_ip = [&[2, 0, 0, 0, 0, 2, 2, 0, 0, 0, 0, 1, 8, 0][..], &[0x45; 21]].concat();
    let expected = [
        (raw_ip, Duration::from_micros(3), 35),
        (vec![1; 18], Duration::ZERO, 64),
        (vec![2; 61], Duration::from_millis(102_500), 61),
        (vec![3; 15], Duration::from_secs(101), 15),
    ];
    assert_eq!(records(&mixed_pcapng()), expected);
}

#[test]
fn gzip_may_have_several_members() {
    let plain = mixed_pcapng();
    assert_eq!(records(&[gzip(&plain[..99]), gzip(&plain[99..])].concat()), records(&plain));
}

#[test]
fn other_links_get_an_ethernet_header() {
    let (to, from, sender) = ([2, 0, 0, 0, 0, 2], [2, 0, 0, 0, 0, 1], [9; 6]);
    let cooked = [0, 1, 0, 1, 0, 6, 9, 9, 9, 9, 9, 9, 0, 0, 8, 6];
    let cooked_llc = [0, 0, 0, 1, 0, 0, 9, 9, 9, 9, 9, 9, 0, 0, 0, 4];
    let cooked_v2 = [0x86, 0xdd, 0, 0, 0, 0, 0, 3, 0, 1, 4, 6, 9, 9, 9, 9, 9, 9, 0, 0];
    let payload = [0x60; 40];
    for (link_type, header, destination, source, ether_type) in [
        (101, &[][..], to, from, [0x86, 0xdd]),
        (0, &[30, 0, 0, 0], to, from, [0x86, 0xdd]),
        (108, &[0, 0, 0, 24], to, from, [0x86, 0xdd]),
        (113, &cooked, [0xff; 6], sender, [8, 6]),
        (113, &cooked_llc, to, from, [0, 40]),
        (276, &cooked_v2, to, sender, [0x86, 0xdd]),
        (9, &[0xff, 3, 0, 0x57], to, from, [0x86, 0xdd]),
        (9, &[0, 0x21], to, from, [8, 0]),
        (9, &[0x57], to, from, [0x86, 0xdd]),
        (50, &[0x8f, 0, 8, 0], to, from, [8, 0]),
        (104, &[0x0f, 0, 0x86, 0xdd], to, from, [0x86, 0xdd]),
        (239, &[10, 0, 0, 0, 5, 0, 10, 0, 0, 0, 0, 0, 44, 0, 9, 0], to, from, [0x86, 0xdd]),
        (192, &[0, 0, 12, 0, 101, 0, 0, 0, 7, 7, 0, 0], to, from, [0x86, 0xdd]),
    ] {
        let file = LITTLE.pcap(MICROS, link_type, &[&[header, &payload].concat()]);
        assert_eq!(
            records(&file)[0].0,
            [&destination[..], &source, &ether_type, &payload].concat()
        );
    }
}

#[test]
fn modified_pcap_is_read_in_either_byte_order() {
    for order in [LITTLE, BIG] {
        let record = [order.words(&[5, 7, 42, 42, 1, 0]), vec![1; 42]].concat();
        let file = [order.pcap(0xa1b2_cd34, 1, &[]), record.repeat(2)].concat();
        assert_eq!(records(&file), vec![(vec![1; 42], Duration::new(5, 7000), 42); 2]);
    }
}

#[test]
fn nflog_attributes_have_the_byte_order_of_the_file() {
    let packet = [&[2, 0, 0, 0, 0, 25, 0, 9][..], &[0x45; 21], &[0; 3]].concat();
    assert_eq!(records(&BIG.pcap(MICROS, 239, &[&packet]))[0].0[14..], [0x45; 21]);
}

#[test]
fn a_declared_frame_check_sequence_is_removed() {
    let lens = |file: &[u8]| Vec::from_iter(records(file).iter().map(|it| (it.0.len(), it.2)));
    for order in [LITTLE, BIG] {
        let mut file = order.pcap(MICROS, 0x2400_0001, &[&[1; 64]]);
        // Snap lengths that fall within the FCS, and before it.
        for kept in [62, 50] {
            file.extend([order.words(&[0, 0, kept, 64]), vec![1; kept as usize]].concat());
        }
        assert_eq!(lens(&file), [(60, 60), (60, 60), (50, 60)]);

        let fcs = |len| [order.words(&[order.halves(13, 1)]), vec![len, 0, 0, 0]].concat();
        let flagged = [vec![1; 64], order.words(&[order.halves(2, 4), 4 << 5])].concat();
        let file = [
            order.section(),
            order.interface(1, 0, &fcs(4)),
            order.interface(1, 0, &fcs(32)),
            order.interface(1, 0, &[]),
            order.packet(0, 0, &[1; 64]),
            order.packet(1, 0, &[1; 64]),
            order.block(6, &[2, 0, 0, 64, 64], &flagged),
            order.packet(2, 0, &[1; 64]),
        ];
        assert_eq!(lens(&file.concat()), [(60, 60), (60, 60), (60, 60), (64, 64)]);
    }
}

#[test]
fn packets_of_an_unknown_link_type_are_skipped_and_counted() {
    let radio_in_ppi = [0, 0, 8, 0, 105, 0, 0, 0, 9];
    let file = [
        LITTLE.section(),
        LITTLE.interface(127, 0, &[]),
        LITTLE.interface(1, 0, &[]),
        LITTLE.interface(192, 0, &[]),
        LITTLE.packet(0, 0, &[9; 60]),
        LITTLE.packet(1, 0, &[1; 60]),
        LITTLE.packet(2, 0, &radio_in_ppi),
    ];
    let mut source = CaptureSource::open(file_of(&file.concat()).path(), 2).unwrap();
    let (frames, error) = drain(&mut source);
    assert!(error.is_none(), "{error:?}");
    assert_eq!((frames, source.skipped()), (vec![vec![1; 60]; 2], 4));
}

#[test]
fn bad_files_name_their_fault_after_the_good_packets() {
    let good = LITTLE.pcap(MICROS, 1, &[&[1; 60], &[2; 60]]);
    let packed = gzip(&good);
    let start = [LITTLE.section(), LITTLE.interface(1, 0, &[]), LITTLE.packet(0, 0, &[1; 60])];
    let after = |blocks: &[Vec<u8>]| [start.concat(), blocks.concat()].concat();
    for (bytes, frames, fault) in [
        (vec![], 0, "it is empty"),
        (b"a text file, longer than any header".to_vec(), 0, "not a pcap or pcapng file"),
        (gzip(b"text"), 0, "not a pcap or pcapng file"),
        (vec![0x1f; 100], 0, "not a pcap or pcapng file"),
        (vec![0x28, 0xb5, 0x2f, 0xfd, 0], 0, "`zstd -dc`"),
        (LITTLE.pcap(MICROS, 253, &[]), 0, "link type 253 is not supported"),
        (good[..10].to_vec(), 0, "middle of a record, after 0 packets"),
        (good[..105].to_vec(), 1, "middle of a record, after 1 packets"),
        (good[..good.len() - 1].to_vec(), 1, "middle of a record, after 1 packets"),
        (packed[..packed.len() - 4].to_vec(), 2, "middle of a record, after 2 packets"),
        ([good.clone(), LITTLE.words(&[0, 0, !0, !0])].concat(), 2, "over the limit of 16777216"),
        (after(&[LITTLE.packet(1, 0, &[1; 60])]), 1, "never described"),
        (after(&[LITTLE.words(&[6, 0, 0])]), 1, "impossible length"),
        (after(&[LITTLE.words(&[9, 12, 16])]), 1, "two lengths differ"),
        (after(&[LITTLE.block(6, &[0, 0, 0, 99, 99], &[1; 4])]), 1, "malformed"),
        (after(&[BIG.section_of_version(2, 0)]), 1, "section of version 2.0"),
        (LITTLE.section_of_version(1, 7), 0, "section of version 1.7"),
    ] {
        let (yielded, message) = outcome(&bytes);
        let message = message.expect(fault);
        assert!(
            message.starts_with("cannot read capture /") && message.contains(fault),
            "{message}"
        );
        assert_eq!(yielded, frames, "{message}");
    }
    let message = CaptureReader::open("/no/such.pcap").unwrap_err().to_string();
    assert!(message.contains("/no/such.pcap: No such file"), "{message}");
}

#[test]
fn damage_anywhere_ends_in_frames_or_an_error() {
    let mut random = fastrand::Rng::with_seed(1);
    let originals =
        [mixed_pcapng(), gzip(&mixed_pcapng()), BIG.pcap(NANOS, 113, &[&[1; 17][..]; 4])];
    let mut refused = 0;
    for original in originals.iter().cycle().take(6000) {
        let mut bytes = original.clone();
        for _ in 0..random.usize(1..4) {
            bytes[random.usize(..original.len())] = [0, 4, 0xff, random.u8(..)][random.usize(..4)];
        }
        refused += usize::from(outcome(&bytes).1.is_some());
    }
    assert!((1000..5900).contains(&refused), "{refused}");
}

#[test]
fn passes_repeat_the_file_with_rising_progress() {
    let mut random = fastrand::Rng::with_seed(2);
    let packets: Vec<Vec<u8>> =
        (0..300).map(|_| (0..1000).map(|_| random.u8(..)).collect()).collect();
    let plain = LITTLE.pcap(MICROS, 1, &packets.iter().map(Vec::as_slice).collect::<Vec<_>>());
    for bytes in [gzip(&plain), plain] {
        let mut source = CaptureSource::open(file_of(&bytes).path(), 3).unwrap();
        for (done, packet) in (1..=900).zip(packets.iter().cycle()) {
            assert_eq!(source.next_frame().unwrap(), Next::Frame(packet));
            assert!((source.progress().unwrap() - f64::from(done) / 900.0).abs() < 0.01);
        }
        assert_eq!(source.next_frame().unwrap(), Next::Ended);
        assert_eq!(source.progress(), Some(1.0));
    }
}

#[test]
fn zero_passes_are_endless_unless_there_are_no_packets() {
    let mut source = CaptureSource::open(file_of(&mixed_pcapng()).path(), 0).unwrap();
    assert!((0..100).all(|_| matches!(source.next_frame(), Ok(Next::Frame(_)))));
    assert!(source.is_endless());
    let mut source = CaptureSource::open(file_of(&LITTLE.section()).path(), 0).unwrap();
    assert_eq!(source.next_frame().unwrap(), Next::Ended);
}

#[test]
fn a_slow_pipe_is_pending_and_loses_nothing() {
    let plain = LITTLE.pcap(MICROS, 1, &[&[1; 60], &[2; 61], &[3; 62]]);
    for (head, rest) in
        [(plain[..24].to_vec(), plain[24..].to_vec()), (gzip(&plain[..24]), gzip(&plain[24..]))]
    {
        let (output, mut input) = std::io::pipe().unwrap();
        input.write_all(&head).unwrap();
        let path = format!("/proc/self/fd/{}", output.as_raw_fd());
        let mut source = CaptureSource::open(path, 1).unwrap();
        assert!(source.poll_fd().is_some() && source.progress().is_none());
        let mut frames = Vec::new();
        for byte in rest {
            assert_eq!(source.next_frame().unwrap(), Next::Pending);
            input.write_all(&[byte]).unwrap();
            frames.extend(drain(&mut source).0);
        }
        assert_eq!(frames, [vec![1; 60], vec![2; 61], vec![3; 62]]);
    }
}

#[test]
fn a_long_stretch_without_packets_does_not_hold_the_nic_up() {
    let filler = LITTLE.block(0xbad, &[], &vec![0; 1 << 20]).repeat(5);
    let (start, packet) = (LITTLE.interface(1, 0, &[]), LITTLE.packet(0, 0, &[1; 60]));
    let file = [LITTLE.section(), start, filler, packet].concat();
    let mut source = CaptureSource::open(file_of(&file).path(), 1).unwrap();
    assert_eq!(source.next_frame().unwrap(), Next::Pending);
    assert_eq!(source.next_frame().unwrap(), Next::Frame(&[1; 60]));
    assert_eq!(records(&file).len(), 1);
}

#[test]
fn a_pipe_cannot_be_repeated() {
    let (output, mut input) = std::io::pipe().unwrap();
    input.write_all(&LITTLE.section()).unwrap();
    let error = CaptureSource::open(format!("/proc/self/fd/{}", output.as_raw_fd()), 2);
    assert!(error.unwrap_err().to_string().contains("save it to a file first"));
}

#[test]
fn a_sink_dates_frames_from_now_and_spaces_them_by_the_nic() {
    let file = NamedTempFile::new().unwrap();
    let before = SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs();
    let mut writer = CaptureWriter::create(file.path()).unwrap();
    writer.send(&[1; 60], Duration::from_secs(900)).unwrap();
    writer.send(&[2; 300_000], Duration::from_secs(902)).unwrap();
    writer.flush().unwrap();
    let after = SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs();

    let written = records(&fs::read(file.path()).unwrap());
    assert!((before..=after).contains(&written[0].1.as_secs()));
    assert_eq!(written[1].1 - written[0].1, Duration::from_secs(2));
    assert_eq!((&written[0].0, written[1].0.len(), written[1].2), (&vec![1; 60], 262_144, 300_000));
}

#[test]
fn nanoseconds_are_written_only_on_request() {
    let (file, time) = (NamedTempFile::new().unwrap(), Duration::new(3, 123_456_789));
    let read_back = |mut writer: CaptureWriter| {
        writer.write(&[1; 60], time).unwrap();
        drop(writer);
        records(&fs::read(file.path()).unwrap())[0].1.subsec_nanos()
    };
    assert_eq!(read_back(CaptureWriter::create(file.path()).unwrap()), 123_456_000);
    let precise = CaptureWriter::create_with_nanoseconds(file.path()).unwrap();
    assert_eq!(read_back(precise), 123_456_789);
}

#[test]
fn a_full_disk_is_reported() {
    let message = CaptureWriter::create("/dev/full").unwrap_err().to_string();
    assert!(message.starts_with("cannot write capture /dev/full: No space left"), "{message}");
}

#[test]
fn an_output_that_is_an_input_is_refused_under_any_name() {
    let folder = tempfile::tempdir().unwrap();
    let [input, hard, soft, other] = ["a", "b", "c", "d"].map(|name| folder.path().join(name));
    fs::write(&input, "x").unwrap();
    fs::hard_link(&input, &hard).unwrap();
    std::os::unix::fs::symlink(&input, &soft).unwrap();
    for output in [&input, &hard, &soft] {
        assert!(ensure_distinct(&input, output).unwrap_err().to_string().contains("also an input"));
    }
    ensure_distinct(&input, &other).unwrap();
    fs::write(&other, "x").unwrap();
    ensure_distinct(&input, &other).unwrap();
}
