//! The history frame. The module above has its layout.

use std::ops::Range;

use ixy_packet::checksum;

use crate::program::largest;
use crate::{Program, Record};

const VERSION: u8 = 1;
/// Set aside for experiments by RFC 3692.
const PROTOCOL: u8 = 253;
const ETHER_TYPE_IPV4: [u8; 2] = [0x08, 0x00];
const IPV4_WITHOUT_OPTIONS: u8 = 0x45;

mod field {
    use std::ops::Range;

    pub const DESTINATION_MAC: Range<usize> = 0..6;
    pub const SOURCE_MAC: Range<usize> = 6..12;
    pub const ETHER_TYPE: Range<usize> = 12..14;
    pub const IP: Range<usize> = 14..34;
    pub const IP_LENGTH: Range<usize> = 16..18;
    pub const IP_TTL: usize = 22;
    pub const IP_PROTOCOL: usize = 23;
    pub const IP_CHECKSUM: Range<usize> = 24..26;
    pub const IP_ADDRESSES: Range<usize> = 26..34;
    pub const VERSION: usize = 34;
    pub const RECORDS: usize = 35;
    pub const OLDEST: usize = 36;
    pub const RECORD_SIZE: Range<usize> = 38..40;
    pub const CHECKSUM: Range<usize> = 40..42;
    pub const SEQUENCE: Range<usize> = 42..46;
}

pub(super) const HEADER_SIZE: usize = field::SEQUENCE.end;
const TIME_SIZE: usize = 8;
const PAYLOAD_AT: usize = TIME_SIZE + 1;

// The kinds of record.
const NOTHING: u8 = 0;
const EVENT: u8 = 1;
const TICK: u8 = 2;
const CONTROL: u8 = 3;

pub(super) const fn record_size<P: Program>() -> usize {
    PAYLOAD_AT + largest::<P>()
}

/// What one sequence number stands for.
pub(super) enum Content<E, C> {
    /// A frame with no event.
    Nothing,
    Event(E),
    Tick,
    Control(C),
}

pub(super) fn write_record<P: Program>(
    record: &mut [u8],
    time: u64,
    content: Content<&P::Event, &P::Control>,
) {
    record.fill(0);
    time.write(&mut record[..TIME_SIZE]);
    let payload = &mut record[PAYLOAD_AT..];
    record[TIME_SIZE] = match content {
        Content::Nothing => NOTHING,
        Content::Event(event) => {
            event.write(&mut payload[..P::Event::SIZE]);
            EVENT
        }
        Content::Tick => TICK,
        Content::Control(control) => {
            control.write(&mut payload[..P::Control::SIZE]);
            CONTROL
        }
    };
}

type Decoded<P> = (u64, Content<<P as Program>::Event, <P as Program>::Control>);

#[inline(always)]
pub(super) fn read_record<P: Program>(record: &[u8]) -> Option<Decoded<P>> {
    let payload = &record[PAYLOAD_AT..];
    let content = match record[TIME_SIZE] {
        NOTHING => Content::Nothing,
        EVENT => Content::Event(Record::read(&payload[..P::Event::SIZE])?),
        TICK => Content::Tick,
        CONTROL => Content::Control(Record::read(&payload[..P::Control::SIZE])?),
        _ => return None,
    };
    Some((u64::read(&record[..TIME_SIZE])?, content))
}

#[inline(always)]
pub(super) fn read_event<P: Program>(record: &[u8]) -> Option<P::Event> {
    if record[TIME_SIZE] == EVENT {
        Record::read(&record[PAYLOAD_AT..][..P::Event::SIZE])
    } else {
        None
    }
}

#[inline(always)]
pub(super) fn time_of(record: &[u8]) -> u64 {
    record.first_chunk().map_or(0, |time| u64::from_be_bytes(*time))
}

/// Fills in the header before the records of `prefix`. If the whole is too long for IPv4, its length
/// is given as zero and replicas refuse it; its record still travels on the frames that follow.
pub(super) fn write_header<P: Program>(
    prefix: &mut [u8],
    core: u8,
    sequence: u32,
    oldest: u8,
    frame_length: usize,
) {
    let ip_length = u16::try_from(prefix.len() - field::IP.start + frame_length).unwrap_or(0);
    prefix[..HEADER_SIZE].fill(0);
    [0x02, 0x53, 0x43, 0x52, 0, core].write(&mut prefix[field::DESTINATION_MAC]);
    [0x02, 0x53, 0x43, 0x52, 1, 0].write(&mut prefix[field::SOURCE_MAC]);
    ETHER_TYPE_IPV4.write(&mut prefix[field::ETHER_TYPE]);
    prefix[field::IP.start] = IPV4_WITHOUT_OPTIONS;
    ip_length.write(&mut prefix[field::IP_LENGTH]);
    prefix[field::IP_TTL] = 64;
    prefix[field::IP_PROTOCOL] = PROTOCOL;
    [10, 83, 67, core.reverse_bits(), 10, 83, 68, 1].write(&mut prefix[field::IP_ADDRESSES]);
    checksum::of(&prefix[field::IP]).write(&mut prefix[field::IP_CHECKSUM]);

    prefix[field::VERSION] = VERSION;
    prefix[field::RECORDS] = ((prefix.len() - HEADER_SIZE) / record_size::<P>()) as u8;
    prefix[field::OLDEST] = oldest;
    (record_size::<P>() as u16).write(&mut prefix[field::RECORD_SIZE]);
    sequence.write(&mut prefix[field::SEQUENCE]);
    checksum::of(&prefix[field::VERSION..]).write(&mut prefix[field::CHECKSUM]);
}

/// A frame whose header and records are all valid.
pub(super) struct HistoryFrame<'a> {
    pub(super) sequence: u32,
    /// The records, their number, and the index of the oldest. The one before it is the frame's own.
    pub(super) ring: &'a [u8],
    pub(super) records: usize,
    pub(super) oldest: usize,
    /// Where the original frame is.
    pub(super) original: Range<usize>,
}

impl<'a> HistoryFrame<'a> {
    #[inline(always)]
    pub(super) fn parse<P: Program>(frame: &'a [u8]) -> Option<Self> {
        let header: &[u8; HEADER_SIZE] = frame.first_chunk()?;
        let size = record_size::<P>();
        let start = HEADER_SIZE + usize::from(header[field::RECORDS]) * size;
        let original = start..field::IP.start + usize::from(u16::read(&header[field::IP_LENGTH])?);
        frame.get(original.clone())?;
        let ring = &frame[HEADER_SIZE..start];
        let valid = header[field::ETHER_TYPE] == ETHER_TYPE_IPV4
            && header[field::IP.start] == IPV4_WITHOUT_OPTIONS
            && header[field::IP_PROTOCOL] == PROTOCOL
            && header[field::VERSION] == VERSION
            && header[field::OLDEST] < header[field::RECORDS]
            && usize::from(u16::read(&header[field::RECORD_SIZE])?) == size
            && checksum::of(&header[field::IP]) == 0
            && checksum::of(&frame[field::VERSION..start]) == 0
            && ring.chunks_exact(size).all(|record| read_record::<P>(record).is_some());
        let (records, oldest) = (header[field::RECORDS].into(), header[field::OLDEST].into());
        let sequence = u32::read(&header[field::SEQUENCE])?;
        valid.then_some(Self { sequence, ring, records, oldest, original })
    }
}
