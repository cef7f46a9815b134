//! The trait for a program's own kind of port.

use std::time::Duration;

use super::inbox::Arrivals;
use crate::{MacAddress, Result};

/// A kind of port that only adds and takes frames. [`open_custom`](crate::open_custom) makes it a
/// whole [`Port`](crate::Port), with ids, a queue that threads share, counters and sleeping.
///
/// An error from `receive` or `send` fails the port, until it is reset.
///
/// ```
/// use std::time::Duration;
///
/// use ixy_corec::{Arrivals, CustomPort, Pool, PortConfig, Result};
///
/// /// Receives zeros for ever, and swallows what is sent.
/// struct Zero;
///
/// impl CustomPort for Zero {
///     fn receive(&self, arrivals: &mut Arrivals<'_>, _timeout: Duration) -> Result<()> {
///         (0..arrivals.room()).for_each(|_| arrivals.push(&[0; 60]));
///         Ok(())
///     }
///
///     fn send(&self, frames: &[&[u8]]) -> Result<usize> {
///         Ok(frames.len())
///     }
/// }
///
/// let pool = Pool::builder().build()?;
/// let port = ixy_corec::open_custom("zero", Zero, &pool, &PortConfig::default())?;
/// let (rx, mut batch) = (port.rx_queue(0)?, pool.batch(32));
/// while rx.recv(&mut batch)? == 0 {
///     rx.wait(Duration::from_secs(1))?;
/// }
/// assert_eq!(batch.get(0).unwrap().id(), Some(0));
/// # Ok::<(), ixy_corec::Error>(())
/// ```
pub trait CustomPort: Send + Sync + 'static {
    /// Adds the frames that have arrived. While there is none, it may wait for up to `timeout`.
    ///
    /// One thread of the port's own calls this over and over, so the frames get their ids in the
    /// order in which they are added, and a slow call holds up no worker. After a call that comes
    /// back early with nothing, that thread pauses for up to a millisecond.
    fn receive(&self, arrivals: &mut Arrivals<'_>, timeout: Duration) -> Result<()>;

    /// Sends frames from the front of the list, and returns how many. The rest are offered again.
    ///
    /// Workers call this, several at once, so it should not wait for room. Each frame is within the
    /// MTU and has its checksums.
    fn send(&self, frames: &[&[u8]]) -> Result<usize>;

    /// The port's own address, which is asked for once. By default it is all zeros.
    fn mac_address(&self) -> MacAddress {
        MacAddress::default()
    }

    /// Whether frames can pass, which is asked after each `receive`. By default they can.
    fn is_link_up(&self) -> bool {
        true
    }
}
