//! A frame's status word, which stays in its driver's own format until somebody asks about it.
//!
//! Most kinds of port write the [`PLAIN`] format. A driver that wants to copy the word straight
//! from its descriptors takes a number with [`format`] and supplies a [`Decoder`].

use once_cell::race::OnceRef;

/// What a port found when it checked a received frame's checksum.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Checksum {
    /// It was not checked, or the frame has none.
    #[default]
    Unknown,
    /// It is right.
    Good,
    /// It is wrong.
    Bad,
}

/// The bits that name the format. They are zero in a frame that was made here.
pub(crate) const FORMAT: u32 = 7 << FORMAT_SHIFT;
const FORMAT_SHIFT: u32 = 16;
/// In every format. All other bits are the format's own.
pub(crate) const HAS_ARRIVAL: u32 = 1 << 0;

pub(crate) const PLAIN: u32 = 1 << FORMAT_SHIFT;
pub(super) const PLAIN_HAS_HASH: u32 = 1 << 1;
pub(super) const PLAIN_CHECKED: u32 = 1 << 2;

/// The bits of a driver's own format, whose number is from 2 to 7.
pub(crate) const fn format(number: u32) -> u32 {
    assert!(2 <= number && number <= FORMAT >> FORMAT_SHIFT);
    number << FORMAT_SHIFT
}

/// What a status word says.
#[derive(Clone, Copy)]
pub(crate) struct Findings {
    pub has_hash: bool,
    pub ip: Checksum,
    pub transport: Checksum,
}

pub(crate) type Decoder = fn(status: u32) -> Findings;

static DECODERS: [OnceRef<'static, Decoder>; 8] = [const { OnceRef::new() }; 8];

/// Tells how to read a [`format`], before the first frame with it is received.
pub(crate) fn register(format: u32, decoder: &'static Decoder) {
    let _ = DECODERS[(format >> FORMAT_SHIFT) as usize].set(decoder);
}

impl Findings {
    #[inline]
    pub(super) fn of(status: u32) -> Self {
        match DECODERS[((status & FORMAT) >> FORMAT_SHIFT) as usize].get() {
            Some(decode) => decode(status),
            None => Self {
                has_hash: status & PLAIN_HAS_HASH != 0,
                ip: Checksum::Unknown,
                transport: match status & PLAIN_CHECKED {
                    0 => Checksum::Unknown,
                    _ => Checksum::Good,
                },
            },
        }
    }
}
