//! Sending without loss, and in order.

mod ordered;
mod patient;
mod resequencer;

pub use self::ordered::{OrderedCounters, OrderedTx};
pub(crate) use self::patient::PatientTx;
pub(crate) use self::resequencer::{Parcel, Resequencer, Turn, WINDOW};
