//! The address filter, which is done in software, and an address for a port that is given none.

use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use arc_swap::ArcSwap;

use crate::port::{Filters, PortState, cause};
use crate::{Batch, MacAddress};

const BROADCAST: MacAddress = MacAddress([0xff; 6]);

/// A locally administered unicast address.
pub(crate) fn random_address() -> MacAddress {
    let [a, b, c, d, e, ..] = RandomState::new().hash_one(()).to_le_bytes();
    MacAddress([2, a, b, c, d, e])
}

#[derive(Default)]
pub(super) struct AddressFilter {
    is_on: AtomicBool,
    added: ArcSwap<Vec<MacAddress>>,
}

impl AddressFilter {
    pub fn set(&self, filters: &Filters) {
        self.added.store(Arc::new(filters.addresses.clone()));
        self.is_on.store(!filters.promiscuous, Relaxed);
    }

    /// Drops the frames from row `first` on that are for other addresses, and returns their bytes.
    #[inline]
    pub fn apply(&self, port: &PortState, batch: &mut Batch, first: usize) -> usize {
        if self.is_on.load(Relaxed) { self.sift(port, batch, first) } else { 0 }
    }

    #[inline(never)]
    fn sift(&self, port: &PortState, batch: &mut Batch, first: usize) -> usize {
        let (added, always) = (self.added.load(), [port.mac_address(), BROADCAST]);
        let (mut row, mut bytes) = (0, 0);
        batch.retain(|frame| {
            row += 1;
            let mut wanted = always.iter().chain(added.iter());
            let keep = row <= first || wanted.any(|address| frame.starts_with(&address.0));
            if !keep {
                port.drop_rx(cause::RX_FILTERED, 1);
                bytes += frame.len();
            }
            keep
        });
        bytes
    }
}
