//! Which worker gets which flow, and moving flows between workers without reordering them.
//!
//! The card's RSS table gives each of 128 *buckets* of flows to a queue, and so to a worker. A move
//! has four steps:
//!
//! 1. The balancer announces it on the board and rewrites the table. From then on the new worker
//!    holds the bucket's frames.
//! 2. It waits until the card must have written back every frame that it classified by the old table.
//! 3. The old worker notes the id that follows the last frame in its ring. Once it has handled all
//!    before that, it hands the bucket's state over.
//! 4. The new worker takes the state, and handles what it has held.

mod balancer;
mod board;
mod buckets;
mod drains;
mod mover;
mod plan;
mod settings;

pub(super) use self::balancer::{Balancer, Run};
pub(super) use self::board::Board;
pub(super) use self::buckets::Buckets;
pub(super) use self::drains::Drains;
pub(super) use self::mover::{Mover, Progress};
pub use self::settings::{Balancing, Steer};
