//! The way of a received frame from the chip's filters to its queue, with or without A-TFN.

use std::time::Duration;

use crate::core::Core;
use crate::frame::Frame;
use crate::ingress::WhenFull;
use crate::model::Model;
use crate::quirk::KINDS_OF_DAMAGE;
use crate::route::Route;
use crate::steering::{self, Delivery, Ids, Packet, Queues, Stage};
use crate::{DropCause, Quirk};

/// The receive pipeline, which every frame of every chip passes. Returns false if the frame has to
/// wait and be offered again.
#[inline]
pub(crate) fn arrive<M: Model>(
    model: &mut M,
    core: &mut Core,
    bytes: &[u8],
    when_full: WhenFull,
) -> bool {
    if core.steering.is_some() {
        let steer =
            |stage: &mut Stage, core: &mut Core| stage.arrive(model, core, bytes, when_full);
        return Stage::with(core, steer) == Some(true);
    }
    let frame = Frame::parse(bytes);
    let route = model.classify(core, &frame);
    if let (Ok(route), false) = (route, core.transit.delay.is_zero()) {
        core.transit.push(core.wire_now, bytes, route);
        return true;
    }
    conclude(model, core, &frame, route, when_full) != Fate::Waiting
}

/// Delivers or drops the frames whose write-back delay has passed by `now`, and returns how many.
#[inline(never)]
pub(crate) fn end_transit<M: Model>(
    model: &mut M,
    core: &mut Core,
    now: Duration,
    receiving: bool,
) -> usize {
    let mut count = 0;
    while let Some((bytes, route)) = core.transit.pop_due(now) {
        if receiving {
            conclude(model, core, &Frame::parse(&bytes), Ok(route), WhenFull::Drop);
        } else {
            core.stats.count_drop(DropCause::ReceiverOff);
        }
        count += 1;
    }
    count
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Fate {
    Delivered,
    Dropped,
    Waiting,
}

/// The end of the pipeline: delivers or drops a frame, and counts it.
#[inline(always)]
fn conclude<M: Model>(
    model: &mut M,
    core: &mut Core,
    frame: &Frame<'_>,
    route: Result<Route, DropCause>,
    when_full: WhenFull,
) -> Fate {
    let queue = route.and_then(|route| model.deliver(core, frame, route).map(|()| route.queue));
    match queue {
        Ok(queue) => core.stats.count_received(queue, frame.bytes.len()),
        Err(DropCause::NoDescriptor) if when_full == WhenFull::Wait => return Fate::Waiting,
        Err(cause) => core.stats.count_drop(cause),
    }
    model.count(core, frame, route.ok(), queue.map(drop));
    if core.quirks.strikes(Quirk::NoisyCable, 64) && !core.loopback {
        core.stats.count_drop(DropCause::Damaged);
        model.count_damaged(core.quirks.dice.usize(..KINDS_OF_DAMAGE));
    }
    if queue.is_ok() { Fate::Delivered } else { Fate::Dropped }
}

impl Stage {
    /// Lends the core's stage, if it has one, to `work`.
    #[inline]
    pub fn with<T>(core: &mut Core, work: impl FnOnce(&mut Self, &mut Core) -> T) -> Option<T> {
        let mut stage = core.steering.take()?;
        let result = work(&mut stage, core);
        core.steering = Some(stage);
        Some(result)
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
            Some((_, steering::Route::Queue(queue))) => queue,
            Some((packet, steering::Route::Hold)) => {
                let is_held = self.engine.hold(now, &packet, (bytes.into(), by_rss)).is_ok();
                if !is_held && when_full == WhenFull::Drop {
                    core.stats.count_drop(DropCause::TooManyHeld);
                    model.count(core, frame, Some(by_rss), Err(DropCause::TooManyHeld));
                }
                return is_held || when_full == WhenFull::Drop;
            }
        };
        let route = Route { queue: queue.into(), ..by_rss };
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
            let route = Route { queue: queue.into(), ..*by_rss };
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
        route: Route,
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
