//! Follows each frame of the simulation from the wire and back to it.

use ixy_nf::{Batch, PortConfig};

use crate::frames::{Protocol, packet};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Place {
    /// On the wire or in the receive ring, or dropped there.
    Arriving,
    Held,
    Discarded,
    /// In a transmit ring or dropped there. `turn` counts the frames queued before it.
    Queued {
        lane: usize,
        turn: u64,
    },
    Left,
}

#[derive(Clone)]
struct Queue {
    next_id: u64,
    may_jump: bool,
    last_frame: Option<usize>,
}

pub struct Ledger {
    flows: Vec<Vec<u8>>,
    places: Vec<Place>,
    queues: Vec<Queue>,
    /// For each transmit queue, the earliest turn that may still leave.
    next_turns: Vec<u64>,
    pub received: u64,
    pub queued: u64,
    pub left: u64,
}

impl Ledger {
    pub fn new(config: &PortConfig) -> Self {
        let flow = |port| packet(Protocol::Udp, &format!("10.0.0.1:{port}"), "10.0.0.2:9");
        let queue = Queue { next_id: config.first_id, may_jump: false, last_frame: None };
        Self {
            flows: (1..=16).map(flow).collect(),
            places: Vec::new(),
            queues: vec![queue; config.rx_queues],
            next_turns: vec![0; config.tx_queues],
            received: 0,
            queued: 0,
            left: 0,
        }
    }

    pub fn arrived(&self) -> u64 {
        self.places.len() as u64
    }

    /// A packet with a trailer that ends in its number. A few are longer than the MTU allows.
    fn frame(&self, number: usize) -> Vec<u8> {
        let trailer = if number.is_multiple_of(97) { 1430 + number % 20 } else { number % 200 };
        let flow = &self.flows[number % self.flows.len()];
        [flow, &vec![number as u8; trailer], &number.to_le_bytes()[..]].concat()
    }

    pub fn next_frame(&mut self) -> Vec<u8> {
        self.places.push(Place::Arriving);
        self.frame(self.places.len() - 1)
    }

    /// The number of a frame, which must be intact.
    pub fn identify(&self, frame: &[u8]) -> usize {
        let number = usize::from_le_bytes(*frame.last_chunk().unwrap());
        assert!(number < self.places.len() && frame == self.frame(number), "damaged: {frame:x?}");
        number
    }

    fn shift(&mut self, number: usize, from: Place, to: Place) {
        assert_eq!(std::mem::replace(&mut self.places[number], to), from, "frame {number}");
    }

    pub fn ids_may_jump(&mut self) {
        self.queues.iter_mut().for_each(|queue| queue.may_jump = true);
    }

    /// A receive has added the frames from `first` on. Claims tile the ids, in the wire's order.
    pub fn claimed(&mut self, queue: usize, batch: &Batch, first: usize) {
        let Some(claim) = batch.claim().filter(|claim| claim.slots() > 0) else {
            return assert_eq!(batch.len(), first, "frames came without a claim");
        };
        let Queue { next_id, may_jump, mut last_frame } = self.queues[queue];
        let gap = claim.start().wrapping_sub(next_id) as i64;
        assert!(gap == 0 || may_jump && gap > 0, "{claim:?} follows {next_id}");
        for frame in batch.iter().skip(first) {
            let number = self.identify(&frame);
            assert!(last_frame.replace(number) < Some(number), "frame {number} is out of order");
            assert!(frame.id().unwrap().wrapping_sub(claim.start()) < claim.slots());
            self.shift(number, Place::Arriving, Place::Held);
            self.received += 1;
        }
        self.queues[queue] = Queue { next_id: claim.end(), may_jump: false, last_frame };
    }

    pub fn discarded(&mut self, frame: &[u8]) {
        self.shift(self.identify(frame), Place::Held, Place::Discarded);
    }

    pub fn queued(&mut self, lane: usize, numbers: &[usize]) {
        for &number in numbers {
            self.shift(number, Place::Held, Place::Queued { lane, turn: self.queued });
            self.queued += 1;
        }
    }

    pub fn left(&mut self, frame: &[u8]) {
        let number = self.identify(frame);
        match std::mem::replace(&mut self.places[number], Place::Left) {
            Place::Queued { lane, turn } if turn >= self.next_turns[lane] => {
                self.next_turns[lane] = turn + 1;
            }
            place => panic!("frame {number} left out of turn, from {place:?}"),
        }
        self.left += 1;
    }

    pub fn assert_nothing_is_held(&self) {
        assert_eq!(self.places.iter().position(|&place| place == Place::Held), None);
    }
}
