//! Ports whose other side is a process behind a Unix socket.
//!
//! A driver supplies the handshake, as a [`Protocol`]. This module supplies the socket, and a
//! thread that follows the peer as it comes and goes.

mod channel;
mod endpoint;
mod event;
mod port;

pub(super) use channel::Channel;
pub(super) use endpoint::Role;
pub(super) use port::{Protocol, Settings, open};
