//! Network functions in safe Rust, on receive queues that threads share without locks.
//!
//! There are two ways in:
//!
//! - Write a [`Handler`], and let the [`Runner`] supply ports, threads, polling and the books. The
//!   [`cli`] module adds a command line, and a [`TestBench`] runs the same handler in a unit test.
//! - [`open`] ports yourself, and call [`RxQueue::recv`] and [`TxQueue::send`] from your own threads.
//!
//! Either way a port is a card (an Intel 82599 or X710, or virtio-net), a Linux interface, a socket
//! to another process, or the software NIC of [`emu`], and the code is the same. [`packet`] reads and
//! changes headers, [`net`] has routes, neighbours and ICMP, and a [`FlowTable`] keeps state.
//!
//! ```
//! use ixy_nf::{Runner, Verdict, handler_fn};
//!
//! let ports = ["emu:82599,gen=64,count=1000", "emu:82599"];
//! let running = Runner::builder().ports(ports).workers(2).open()?.start(|_worker| {
//!     handler_fn(|batch, cx| {
//!         cx.dispatch(batch, |frame, cx| match frame.get(12..14) {
//!             Some([0x08, 0x00]) => Verdict::Send(cx.paired_port()),
//!             _ => Verdict::Drop("not_ipv4"),
//!         });
//!         Ok(())
//!     })
//! })?;
//! assert_eq!(running.join()?.tx_packets, 1000);
//! # Ok::<(), ixy_nf::Error>(())
//! ```
//!
//! # Features
//!
//! All but `smoltcp` and `tokio` are on by default.
//!
//! | Feature | Adds |
//! |---|---|
//! | `cli` | The [`cli`] module, the [`ControlServer`], `Serialize` for [`Report`], and `ixyctl` |
//! | `emu` | The [`emu`] module, `emu:` ports and the [`TestBench`] |
//! | `memif` | `memif:` ports |
//! | `metrics` | The [`MetricsServer`] and `--metrics` |
//! | `smoltcp` | `SmoltcpDevice`, which puts the smoltcp TCP/IP stack on any port |
//! | `tokio` | `AsyncRxQueue` and `AsyncTxQueue`, which tasks can await, and `SmoltcpDevice::wait_async` |
//! | `virtio` | virtio-net devices, and `virtio_user:` ports |

#[cfg(feature = "tokio")]
mod asynchronous;
#[cfg(feature = "cli")]
pub mod cli;
#[cfg(feature = "cli")]
mod console;
#[cfg(feature = "cli")]
mod control;
#[cfg(feature = "emu")]
pub mod emu;
#[cfg(feature = "metrics")]
mod metrics;
pub mod net;
mod port;
mod runner;
#[cfg(any(feature = "cli", feature = "metrics"))]
mod server;
#[cfg(feature = "smoltcp")]
mod smoltcp_device;
mod transmit;
pub mod udp;

use std::sync::{Mutex, MutexGuard, PoisonError};

#[cfg(feature = "tokio")]
pub use asynchronous::{AsyncRxQueue, AsyncTxQueue};
#[cfg(feature = "cli")]
pub use control::ControlServer;
pub use ixy_corec::*;
pub use ixy_metronome as metronome;
pub use ixy_packet as packet;
pub use ixy_scr::{Expiring, FlowTable};
#[cfg(feature = "metrics")]
pub use metrics::MetricsServer;
pub use port::open;
#[cfg(feature = "emu")]
pub use runner::TestBench;
pub use runner::scr;
pub use runner::{
    Balancing, CommandResult, Context, Counter, CounterReport, Failure, Handler, HandlerResult,
    MetronomeQueueReport, MetronomeReport, Poll, PortReport, Report, RunHandle, Runner,
    RunnerBuilder, Running, Steer, Verdict, WorkerReport, handler_fn,
};
#[cfg(feature = "smoltcp")]
pub use smoltcp;
#[cfg(feature = "smoltcp")]
pub use smoltcp_device::SmoltcpDevice;
pub use transmit::{OrderedCounters, OrderedTx};

#[cfg(all(doctest, feature = "cli", feature = "emu"))]
#[doc = include_str!("../docs/tutorial.md")]
struct Tutorial;

#[cfg(doctest)]
#[doc = include_str!("../docs/packets.md")]
struct Packets;

#[cfg(all(doctest, feature = "cli"))]
#[doc = include_str!("../README.md")]
struct Readme;

/// No user code runs under this crate's locks, so what they guard is whole after any panic.
fn lock<T: ?Sized>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

fn invalid(object: impl std::fmt::Display, cause: impl std::fmt::Display) -> Error {
    Error::new(ErrorKind::InvalidInput, object, cause)
}
