//! Events as bytes, for the log and the wire.

use std::net::{Ipv4Addr, Ipv6Addr};

/// A value with an encoding of fixed size.
///
/// Integers (big-endian), `bool`, addresses, byte arrays, and options and tuples of records are
/// records. [`record!`](crate::record!) makes a struct one.
pub trait Record: Sized + Send + Sync {
    /// The encoding's length in bytes, at most 1024.
    const SIZE: usize;

    /// Encodes into `bytes`, which are `SIZE` zeros.
    fn write(&self, bytes: &mut [u8]);

    /// Decodes `SIZE` bytes, or gives `None` if they encode no value.
    fn read(bytes: &[u8]) -> Option<Self>;
}

/// Defines a struct that is a [`Record`]: its fields in order, with no padding.
///
/// ```
/// use ixy_scr::Record;
///
/// ixy_scr::record! {
///     #[derive(Debug, PartialEq)]
///     pub struct Knock {
///         pub source: std::net::Ipv4Addr,
///         pub port: u16,
///     }
/// }
///
/// assert_eq!(Knock::read(&[10, 0, 0, 1, 0, 22]), Some(Knock { source: [10, 0, 0, 1].into(), port: 22 }));
/// ```
#[macro_export]
macro_rules! record {
    ($(#[$meta:meta])* $vis:vis struct $name:ident {
        $($(#[$field_meta:meta])* $field_vis:vis $field:ident: $type:ty),+ $(,)?
    }) => {
        $(#[$meta])*
        $vis struct $name {
            $($(#[$field_meta])* $field_vis $field: $type),+
        }

        impl $crate::Record for $name {
            const SIZE: usize = 0 $(+ <$type as $crate::Record>::SIZE)+;

            #[inline(always)]
            fn write(&self, mut bytes: &mut [u8]) {
                $(if let Some(field) = bytes.split_off_mut(..<$type as $crate::Record>::SIZE) {
                    $crate::Record::write(&self.$field, field);
                })+
            }

            #[inline(always)]
            fn read(mut bytes: &[u8]) -> Option<Self> {
                Some(Self {
                    $($field: $crate::Record::read(bytes.split_off(..<$type as $crate::Record>::SIZE)?)?),+
                })
            }
        }
    };
}

impl<const N: usize> Record for [u8; N] {
    const SIZE: usize = N;

    #[inline(always)]
    fn write(&self, bytes: &mut [u8]) {
        bytes.copy_from_slice(self);
    }

    #[inline(always)]
    fn read(bytes: &[u8]) -> Option<Self> {
        bytes.try_into().ok()
    }
}

macro_rules! as_byte_array {
    ($to:ident, $from:ident: $($type:ty),+) => {$(
        impl Record for $type {
            const SIZE: usize = size_of::<Self>();

            #[inline(always)]
            fn write(&self, bytes: &mut [u8]) {
                self.$to().write(bytes);
            }

            #[inline(always)]
            fn read(bytes: &[u8]) -> Option<Self> {
                <[u8; Self::SIZE]>::read(bytes).map(Self::$from)
            }
        }
    )+};
}

as_byte_array!(to_be_bytes, from_be_bytes: u8, u16, u32, u64, u128, i8, i16, i32, i64, i128);
as_byte_array!(octets, from: Ipv4Addr, Ipv6Addr);

impl Record for () {
    const SIZE: usize = 0;

    fn write(&self, _bytes: &mut [u8]) {}

    fn read(_bytes: &[u8]) -> Option<Self> {
        Some(())
    }
}

impl Record for bool {
    const SIZE: usize = 1;

    #[inline(always)]
    fn write(&self, bytes: &mut [u8]) {
        u8::from(*self).write(bytes);
    }

    #[inline(always)]
    fn read(bytes: &[u8]) -> Option<Self> {
        u8::read(bytes)?.try_into().ok()
    }
}

impl<T: Record> Record for Option<T> {
    const SIZE: usize = 1 + T::SIZE;

    #[inline(always)]
    fn write(&self, bytes: &mut [u8]) {
        if let Some(value) = self {
            bytes[0] = 1;
            value.write(&mut bytes[1..]);
        }
    }

    #[inline(always)]
    fn read(bytes: &[u8]) -> Option<Self> {
        match bytes.split_first()? {
            (0, _) => Some(None),
            (1, value) => T::read(value).map(Some),
            _ => None,
        }
    }
}

macro_rules! tuple {
    ($($type:ident $index:tt),+) => {
        impl<$($type: Record),+> Record for ($($type,)+) {
            const SIZE: usize = 0 $(+ $type::SIZE)+;

            #[inline(always)]
            fn write(&self, mut bytes: &mut [u8]) {
                $(if let Some(field) = bytes.split_off_mut(..$type::SIZE) {
                    self.$index.write(field);
                })+
            }

            #[inline(always)]
            fn read(mut bytes: &[u8]) -> Option<Self> {
                Some(($($type::read(bytes.split_off(..$type::SIZE)?)?,)+))
            }
        }
    };
}

tuple!(A 0, B 1);
tuple!(A 0, B 1, C 2);
tuple!(A 0, B 1, C 2, D 3);

pub(crate) const MAX_RECORD_SIZE: usize = 1024;
