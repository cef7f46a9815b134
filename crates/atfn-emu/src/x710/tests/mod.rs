//! The model from outside, driven by hand. The numbers are written out, not the model's own.

mod firmware;
mod host;
mod receive;
mod siblings;
mod transmit;
