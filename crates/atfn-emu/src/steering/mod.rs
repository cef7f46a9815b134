//! A-TFN: steering that follows each flow to the core that sends for it, and keeps its order.
//!
//! RSS ignores where a flow's application runs. Flow Director follows the application, but when a
//! flow moves, its new packets can overtake those still waiting in the old core's queue. The
//! transport-friendly NIC of Wu, DeMar and Crawford follows it too, and *holds* a moving flow's
//! packets until the old core must be done. [`Steering`] is that logic with no queues, threads or
//! clock of its own, to put in front of any queues. Queue `n` belongs to core `n`.
//!
//! [`NicBuilder::steering`](crate::NicBuilder::steering) puts it into the software 82599.
//!
//! | When | Call |
//! |---|---|
//! | A packet arrives | [`route`](Steering::route); then [`delivered`](Steering::delivered) once it is in its queue, or [`hold`](Steering::hold) |
//! | A core sends a packet | [`transmitted`](Steering::transmitted) |
//! | A core has handled packets | [`finished`](Steering::finished), for [`Release::OnDrain`] |
//! | After those, and at [`next_deadline`](Steering::next_deadline) | [`advance`](Steering::advance), which hands over held packets and ages the table |
//!
//! Frames for which [`Packet::parse`] gives `None` go by RSS and need no call. `route` changes
//! nothing, so it can be asked again while a packet waits for room in its queue. A packet's *id* is
//! any number that grows along its queue, and may wrap: the count of slots filled will do.
//!
//! ```
//! use std::time::Duration;
//!
//! use atfn_emu::steering::{Config, Delivery, Flow, Packet, Route, Steering};
//!
//! let mut steering = Steering::new(&Config::default());
//! let at = Duration::from_micros;
//! let inward = Flow::tcp("10.0.0.1:4000".parse()?, "10.0.0.2:80".parse()?);
//! let (data, reply) = (Packet::data(inward, 501), Packet::data(inward.reversed(), 101));
//!
//! // The handshake arrives where RSS puts it, on queue 0, and earns the flow an entry.
//! steering.delivered(at(0), &Packet::syn(inward, 100), 0, 0);
//! steering.transmitted(at(1), &Packet::syn_ack(inward.reversed(), 500, 101), 0);
//! steering.delivered(at(2), &data, 0, 1);
//!
//! // The application answers from core 3. What arrives now waits for the timer.
//! steering.transmitted(at(10), &reply, 3);
//! assert_eq!(steering.route(&data, 0), Route::Hold);
//! steering.hold(at(20), &data, "the frame").unwrap();
//!
//! let mut released = Vec::new();
//! steering.advance(at(110), |queue, &frame| {
//!     released.push((queue, frame));
//!     Delivery::Queued { id: 0 }
//! });
//! assert_eq!(released, [(3, "the frame")]);
//! assert_eq!(steering.route(&data, 0), Route::Queue(3));
//! # Ok::<(), std::net::AddrParseError>(())
//! ```

mod config;
mod engine;
mod handshakes;
mod packet;
mod stage;
mod table;
#[cfg(test)]
mod tests;

pub use config::{Config, Release};
pub use engine::{Delivery, Route, Stats, Steering};
pub use packet::{Flow, Packet};
pub(crate) use stage::{Ids, Queues, Stage};

/// Where a packet was put.
#[derive(Debug, Clone, Copy)]
struct Slot {
    queue: u8,
    id: u64,
}
