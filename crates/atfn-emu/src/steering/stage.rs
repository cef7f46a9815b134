//! The engine as a stage of the software NIC, between its filters and its receive queues.

use std::time::Duration;

use super::{Config, Delivery, Packet, Route, Stats, Steering};
use crate::DropCause;
use crate::core::Core;
use crate::engine::{Fate, conclude};
use crate::frame::Frame;
use crate::ingress::WhenFull;
use crate::model::{self, Model};

/// A held frame, with the hash that RSS gave it.
type Held = (Box<[u8]>, model::Route);

pub(crate) struct Stage {
    config: Config,
    engine: Steering<Held>,
    queues: Queues,
}

/// The receive queues that run, from 0 up.
struct Queues(Vec<Ids>);

/// The stage numbers a queue's descriptors from 0; the driver's ids may start anywhere.
#[derive(Clone, Copy, Default)]
struct Ids {
    filled: u64,
    /// How far the driver's are ahead, once a report has shown it.
    offset: Option<u64>,
}

impl Stage {
    pub fn new(config: &Config) -> Box<Self> {
        let (engine, queues) = (Steering::new(config), Queues(Vec::new()));
        Box::new(Self { config: config.clone(), engine, queues })
    }

    /// Lends the core's stage, if it has one, to `work`.
    #[inline]
    pub fn with<T>(core: &mut Core, work: impl FnOnce(&mut Self, &mut Core) -> T) -> Option<T> {
        let mut stage = core.steering.take()?;
        let result = work(&mut stage, core);
        core.steering = Some(stage);
        Some(result)
    }

    /// Forgets every flow, and loses what is held.
    pub fn reset(&mut self, core: &mut Core) {
        (0..self.stats().held).for_each(|_| core.stats.count_drop(DropCause::ReceiverOff));
        *self = *Self::new(&self.config);
    }

    pub fn stats(&self) -> Stats {
        self.engine.stats()
    }

    pub fn next_deadline(&self) -> Option<Duration> {
        self.engine.next_deadline()
    }

    /// The transmit queue stands for the sender's core.
    pub fn transmitted(&mut self, now: Duration, frame: &[u8], queue: u16) {
        let core = usize::from(queue).checked_rem(self.queues.0.len());
        if let Some((packet, core)) = Packet::parse(frame).zip(core) {
            self.engine.transmitted(now, &packet, core as u8);
        }
    }

    /// The receive pipeline with this stage in it. Returns false if the frame has to wait.
    #[inline(never)]
    pub fn arrive<M: Model>(
        &mut self,
        model: &mut M,
        core: &mut Core,
        bytes: &[u8],
        when_full: WhenFull,
    ) -> bool {
        let frame = &Frame::parse(bytes);
        let by_rss = match model.classify(core, frame) {
            Ok(route) => route,
            refused => return conclude(model, core, frame, refused, when_full) != Fate::Waiting,
        };
        let (now, rss_queue) = (core.wire_now, by_rss.queue as u8);
        let packet = Packet::parse(bytes);
        let route = packet.map(|packet| (packet, self.engine.route(&packet, rss_queue)));
        let queue = match route {
            None => rss_queue,
            Some((_, Route::Queue(queue))) => queue,
            Some((packet, Route::Hold)) => {
                let is_held = self.engine.hold(now, &packet, (bytes.into(), by_rss)).is_ok();
                if !is_held && when_full == WhenFull::Drop {
                    core.stats.count_drop(DropCause::TooManyHeld);
                    model.count(core, frame, Some(by_rss), Err(DropCause::TooManyHeld));
                }
                return is_held || when_full == WhenFull::Drop;
            }
        };
        let route = model::Route { queue: queue.into(), ..by_rss };
        let delivery = self.queues.deliver(model, core, frame, route, when_full);
        if let (Some(packet), Delivery::Queued { id }) = (packet, delivery) {
            self.engine.delivered(now, &packet, queue, id);
        }
        delivery != Delivery::Later
    }

    /// Hands over the held frames that may go on, and returns how many. They wait for descriptors,
    /// but not for a receiver that is off.
    pub fn release<M: Model>(&mut self, model: &mut M, core: &mut Core, receiving: bool) -> usize {
        let running = (0..).take_while(|&queue| model.rx_ring(queue).is_some()).count();
        self.queues.0.resize(running, Ids::default());
        let before = self.stats().released;
        self.engine.advance(core.wire_now, |queue, (bytes, by_rss)| {
            if !receiving {
                core.stats.count_drop(DropCause::ReceiverOff);
                return Delivery::Dropped;
            }
            let route = model::Route { queue: queue.into(), ..*by_rss };
            self.queues.deliver(model, core, &Frame::parse(bytes), route, WhenFull::Wait)
        });
        (self.stats().released - before) as usize
    }

    /// Takes a report in the driver's ids, which equal the ring's index modulo its size.
    ///
    /// That leaves the lap open. But a report that comes before the next receive is less than a lap
    /// behind the head, so the first one fixes the offset. So does one that would otherwise be
    /// ahead of the head, as after a first report that was late.
    pub fn finished<M: Model>(&mut self, model: &mut M, queue: usize, next_id: u64) {
        let Some(Ids { filled, offset }) = self.queues.0.get_mut(queue) else { return };
        let Some(ring) = model.rx_ring(queue as u16) else { return };
        let own = offset.map(|offset| next_id.wrapping_sub(offset));
        let own = own.filter(|&own| filled.wrapping_sub(own).cast_signed() >= 0).or_else(|| {
            let index = (next_id % u64::from(ring.len)) as u32;
            filled.checked_sub(ring.distance(index, ring.head).into())
        });
        if let Some(own) = own {
            *offset = Some(next_id.wrapping_sub(own));
            self.engine.finished(queue as u8, own);
        }
    }
}

impl Queues {
    /// A queued frame's id is that of its last descriptor.
    fn deliver<M: Model>(
        &mut self,
        model: &mut M,
        core: &mut Core,
        frame: &Frame<'_>,
        route: model::Route,
        when_full: WhenFull,
    ) -> Delivery {
        let before = model.rx_ring(route.queue);
        let fate = conclude(model, core, frame, Ok(route), when_full);
        let rings = before.zip(model.rx_ring(route.queue));
        match (fate, rings, self.0.get_mut(usize::from(route.queue))) {
            (Fate::Waiting, ..) => Delivery::Later,
            (Fate::Delivered, Some((before, after)), Some(ids)) => {
                ids.filled += u64::from(before.distance(before.head, after.head));
                Delivery::Queued { id: ids.filled - 1 }
            }
            _ => Delivery::Dropped,
        }
    }
}
