//! Checks settings against what a chip can do.

use std::fmt::Display;

use crate::{Error, ErrorKind, MacAddress, PortConfig, Result, Rss};

/// Besides the port's own: the 82599's table, and a fair share of the X710's.
pub(super) const MAX_ADDRESSES: usize = 127;
const MIN_RING_SIZE: usize = 64;

pub(super) struct Limits {
    pub rx_queues: usize,
    pub tx_queues: usize,
    pub ring_size: usize,
}

impl Limits {
    pub fn check(&self, port: &str, config: &PortConfig) -> Result<()> {
        let directions = [
            ("receive", config.rx_queues, self.rx_queues, config.rx_ring_size),
            ("transmit", config.tx_queues, self.tx_queues, config.tx_ring_size),
        ];
        for (direction, queues, max_queues, size) in directions {
            if !(1..=max_queues).contains(&queues) {
                let cause = format_args!("cannot have {queues} {direction} queues");
                return Err(invalid(port, cause, format_args!("ask for 1 to {max_queues}")));
            }
            if !size.is_power_of_two() || !(MIN_RING_SIZE..=self.ring_size).contains(&size) {
                return Err(invalid(
                    port,
                    format_args!("cannot have a {direction} ring of {size} slots"),
                    format_args!(
                        "ask for a power of two from {MIN_RING_SIZE} to {}",
                        self.ring_size
                    ),
                ));
            }
        }
        Ok(())
    }
}

/// The chip's indirection table of `entries` queue numbers.
pub(super) fn rss_table(port: &str, rss: &Rss, queues: usize, entries: usize) -> Result<Vec<u8>> {
    if rss.table.len() > entries {
        let cause = format_args!("the RSS table has {} entries", rss.table.len());
        return Err(invalid(port, cause, format_args!("give at most {entries}")));
    }
    if let Some(queue) = rss.table.iter().find(|&&queue| usize::from(queue) >= queues) {
        return Err(no_such_queue(port, "the RSS table", usize::from(*queue), queues));
    }
    Ok(match rss.table.as_slice() {
        [] => (0..entries).map(|entry| (entry % queues) as u8).collect(),
        table => table.iter().cycle().take(entries).map(|&queue| queue as u8).collect(),
    })
}

pub(super) fn no_such_queue(port: &str, setting: &str, queue: usize, queues: usize) -> Error {
    let cause = format_args!("{setting} names receive queue {queue}");
    invalid(port, cause, format_args!("use queues 0 to {}", queues - 1))
}

pub(super) fn check_addresses(port: &str, addresses: &[MacAddress]) -> Result<()> {
    if addresses.len() <= MAX_ADDRESSES {
        return Ok(());
    }
    let cause = format_args!("cannot filter on {} addresses", addresses.len());
    Err(Error::new(ErrorKind::Exhausted, port, cause)
        .with_remedy(format_args!("give at most {MAX_ADDRESSES}, or use promiscuous mode")))
}

fn invalid(port: &str, cause: impl Display, remedy: impl Display) -> Error {
    Error::new(ErrorKind::InvalidInput, port, cause).with_remedy(remedy)
}
