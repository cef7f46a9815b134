//! What the rings' positions tell: frame counts, at no cost to the data path, and stuck queues.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed};
use std::time::Duration;

use super::chip::{Chip, ChipCounters};
use super::rx::RxRing;
use super::tx::{Progress, TxRing};
use crate::bus::DmaMemory;
use crate::port::PortState;
use crate::{Counters, PortConfig};

pub(super) struct Positions {
    /// For each receive queue, the id that its frames are counted from; resets move it.
    origins: Vec<u64>,
    tx: Vec<Transmit>,
    tx_ring_size: u64,
    /// The chip's mark on a sent descriptor.
    tx_done: u64,
    chip: ChipCounters,
    /// A reading beside running queues can come out low, and must not be seen to fall.
    last: Counters,
}

struct Transmit {
    progress: Arc<Progress>,
    descriptors: DmaMemory,
    /// The slots before this one are known to be done with.
    done_until: u64,
    /// The oldest unsent slot, and since when it has been that.
    waiting: Option<(u64, Duration)>,
}

impl Positions {
    pub fn new(config: &PortConfig, tx: &[TxRing], tx_done: u64) -> Self {
        let transmit = |ring: &TxRing| Transmit {
            progress: ring.progress.clone(),
            descriptors: ring.slots.memory.clone(),
            done_until: 0,
            waiting: None,
        };
        Self {
            origins: vec![config.first_id; config.rx_queues],
            tx: tx.iter().map(transmit).collect(),
            tx_done,
            tx_ring_size: config.tx_ring_size as u64,
            chip: ChipCounters::default(),
            last: Counters {
                rx_queue_packets: vec![0; config.rx_queues],
                tx_queue_packets: vec![0; config.tx_queues],
                ..Counters::default()
            },
        }
    }

    /// A reset has passed over `ids`.
    pub fn skip(&mut self, queue: usize, ids: u64) {
        self.origins[queue] = self.origins[queue].wrapping_add(ids);
    }

    /// A stop has emptied the transmit rings.
    pub fn note_empty_rings(&mut self) {
        for tx in &mut self.tx {
            (tx.done_until, tx.waiting) = (tx.progress.queued.load(Acquire), None);
        }
    }

    /// The slots that are queued, and the first that the chip has not sent. The second is unknown
    /// if the queue moved meanwhile, since a head register tells no laps apart.
    fn position(&mut self, queue: usize, chip: &mut dyn Chip) -> (u64, Option<u64>) {
        let queued = self.tx[queue].progress.queued.load(Acquire);
        let Some(head) = chip.tx_head(queue) else {
            return (queued, Some(self.first_not_done(queue, queued)));
        };
        let behind = queued.wrapping_sub(head as u64) % self.tx_ring_size;
        let has_moved = self.tx[queue].progress.queued.load(Acquire) != queued;
        (queued, (!has_moved).then(|| queued.saturating_sub(behind)))
    }

    /// Goes by the newest descriptor that the chip has marked. The last slot of each send asks for
    /// that mark, so this is exact on a quiet queue, and never too high.
    fn first_not_done(&mut self, queue: usize, queued: u64) -> u64 {
        let (tx, size, done) = (&mut self.tx[queue], self.tx_ring_size, self.tx_done);
        let oldest = tx.done_until.max(queued.saturating_sub(size - 1));
        let words = tx.descriptors.words();
        let is_done =
            |slot: &u64| words[(slot % size) as usize * 2 + 1].load(Acquire) & done == done;
        tx.done_until = (oldest..queued).rfind(is_done).map_or(oldest, |slot| slot + 1);
        tx.done_until
    }

    pub fn has_unsent(&mut self, queue: usize, chip: &mut dyn Chip) -> bool {
        let (queued, sent) = self.position(queue, chip);
        sent.is_some_and(|sent| sent != queued)
    }

    /// The queue whose oldest frame has waited longest, and for how long.
    pub fn longest_wait(
        &mut self,
        chip: &mut dyn Chip,
        now: Duration,
    ) -> Option<(usize, Duration)> {
        for queue in 0..self.tx.len() {
            let (queued, sent) = self.position(queue, chip);
            let waiting = &mut self.tx[queue].waiting;
            *waiting = sent.filter(|&sent| sent != queued).map(|slot| match *waiting {
                Some((oldest, since)) if oldest == slot => (slot, since),
                _ => (slot, now),
            });
        }
        let waits = self.tx.iter().enumerate();
        waits
            .filter_map(|(queue, tx)| Some((queue, now.saturating_sub(tx.waiting?.1))))
            .max_by_key(|&(_, wait)| wait)
    }

    pub fn forget_waits(&mut self) {
        self.tx.iter_mut().for_each(|tx| tx.waiting = None);
    }

    /// The port's counters, completed from the rings and the chip.
    pub fn count(
        &mut self,
        port: &PortState,
        chip: &mut dyn Chip,
        rx: &[Arc<RxRing>],
        has_dma: bool,
    ) -> Counters {
        // Heads first: the chip's drops must include those of every frame counted as done.
        let sent: Vec<_> =
            (0..self.tx.len()).map(|queue| self.sent(queue, chip, has_dma)).collect();
        if let Ok(counters) = chip.counters() {
            self.chip = counters;
        }
        let mut now = Counters {
            rx_bytes: self.chip.rx_bytes,
            tx_bytes: self.chip.tx_bytes,
            tx_packets: self.last.tx_packets,
            rx_queue_packets: self.last.rx_queue_packets.clone(),
            tx_queue_packets: self.last.tx_queue_packets.clone(),
            ..port.counters()
        };
        self.chip.rx_dropped.iter().for_each(|(cause, frames)| now.rx_dropped.add(cause, frames));
        self.chip.tx_dropped.iter().for_each(|(cause, frames)| now.tx_dropped.add(cause, frames));
        for ((rx, origin), packets) in rx.iter().zip(&self.origins).zip(&mut now.rx_queue_packets) {
            let slots = rx.ring.released_since(*origin);
            *packets = slots.saturating_sub(rx.dropped.load(Relaxed)).max(*packets);
        }
        now.rx_packets = now.rx_queue_packets.iter().sum();

        for (sent, packets) in sent.into_iter().zip(&mut now.tx_queue_packets) {
            *packets = sent.max(*packets);
        }
        let done: u64 = now.tx_queue_packets.iter().sum();
        now.tx_packets = done.saturating_sub(self.chip.tx_dropped.total()).max(now.tx_packets);
        self.last = now.clone();
        now
    }

    /// A lower bound on the frames that the chip is done with, which is exact on a quiet queue.
    fn sent(&mut self, queue: usize, chip: &mut dyn Chip, has_dma: bool) -> u64 {
        let progress = self.tx[queue].progress.clone();
        let slots = if has_dma {
            let (queued, sent) = self.position(queue, chip);
            sent.unwrap_or(queued.saturating_sub(self.tx_ring_size))
        } else {
            progress.queued.load(Acquire)
        };
        slots.saturating_sub(progress.not_frames.load(Acquire))
    }
}
