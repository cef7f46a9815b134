//! What lets `ixy-packet` work on this crate's frames.

use ixy_packet::{Error, Resize};

use super::finish_checksums;
use crate::{Frame, FrameMut};

macro_rules! resizable {
    ($($frame:ty),*) => {$(
        impl Resize for $frame {
            #[inline]
            fn prepend(&mut self, count: usize) -> Result<(), Error> {
                if count > self.headroom() {
                    return Err(Error::TooBig);
                }
                self.grow_front(count).map(drop).map_err(|_| Error::TooBig)
            }

            #[inline]
            fn keep(&mut self, start: usize, end: usize) {
                self.truncate(end);
                self.shrink_front(start);
            }

            #[inline]
            fn finish_offloads(&mut self) -> Result<(), Error> {
                if self.segment_size().is_some() {
                    return Err(Error::Coalesced);
                }
                if self.checksums_requested() && !finish_checksums(self) {
                    return Err(Error::Malformed);
                }
                Ok(())
            }
        }
    )*};
}

resizable!(Frame, FrameMut<'_>);
