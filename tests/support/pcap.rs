//! Classic pcap files, through a reader and a writer that are not the product's.

use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::Path;
use std::time::Duration;

use pcap_file::pcap::{PcapPacket, PcapReader, PcapWriter};

/// The frames of a file, which must be complete.
pub fn read_pcap(path: impl AsRef<Path>) -> Vec<Vec<u8>> {
    let mut reader = PcapReader::new(File::open(path).unwrap()).unwrap();
    std::iter::from_fn(|| Some(reader.next_raw_packet()?.unwrap().data.into_owned())).collect()
}

/// Writes Ethernet frames a microsecond apart.
pub fn write_pcap(path: impl AsRef<Path>, frames: impl IntoIterator<Item = impl AsRef<[u8]>>) {
    let mut writer = PcapWriter::new(BufWriter::new(File::create(path).unwrap())).unwrap();
    for (time, frame) in (0..).map(Duration::from_micros).zip(frames) {
        let frame = frame.as_ref();
        writer.write_packet(&PcapPacket::new(time, frame.len() as u32, frame)).unwrap();
    }
    writer.into_writer().flush().unwrap();
}

/// A frame as it is on the wire: at least 60 bytes.
pub fn padded(frame: impl AsRef<[u8]>) -> Vec<u8> {
    let mut frame = frame.as_ref().to_vec();
    frame.resize(frame.len().max(60), 0);
    frame
}
