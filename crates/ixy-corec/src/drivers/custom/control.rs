//! Opening a custom port, and the thread that receives for it.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use nix::sys::signal::SigSet;

use super::inbox::Inbox;
use super::interface::CustomPort;
use super::tx::CustomTx;
use crate::drivers::listed::ListedQueue;
use crate::port::{Driver, Filters, PortParts, PortState, Traits, TxBackend};
use crate::{Counters, Error, ErrorKind, Link, Pool, Port, PortConfig, Result};

/// How long one `receive` may wait, and so how long a stop can take.
const RECEIVE_TIMEOUT: Duration = Duration::from_millis(50);
/// How long a stop waits for a `receive` that overruns its timeout.
const STOP_DEADLINE: Duration = Duration::from_secs(2);
/// The thread's pauses double from the first to the second while it has nothing to do.
const SHORTEST_PAUSE: Duration = Duration::from_micros(10);
const LONGEST_PAUSE: Duration = Duration::from_millis(1);

/// Makes a port of a program's own kind, which messages will call `name`.
///
/// It has one receive queue, and no address filter: it gets whatever `custom` adds.
///
/// # Errors
///
/// If `config` is out of range or asks for what only a card has, or a thread cannot be started.
pub fn open_custom(
    name: &str,
    custom: impl CustomPort,
    pool: &Pool,
    config: &PortConfig,
) -> Result<Port> {
    open(name, Arc::new(custom), pool, config)
}

fn open(name: &str, custom: Arc<dyn CustomPort>, pool: &Pool, config: &PortConfig) -> Result<Port> {
    config.validate(name)?;
    config.refuse_card_features(name)?;
    if config.rx_queues > 1 {
        return Err(Error::new(ErrorKind::Unsupported, name, "it has only one receive queue")
            .with_remedy("let the workers share it"));
    }
    let state = Arc::new(PortState::new(name, pool, config)?);
    state.set_mac_address(custom.mac_address());
    state.set_link(Link { up: custom.is_link_up(), speed: None });
    let queue = ListedQueue::new(&state, 0, config, Inbox::new(&state, config.rx_ring_size));
    let tx = (0..config.tx_queues).map(|number| {
        Box::new(CustomTx { custom: custom.clone(), port: state.clone(), number })
            as Box<dyn TxBackend>
    });
    let tx = tx.collect();
    let receiving = AtomicBool::new(false);
    let receiver = Receiver { custom, port: state.clone(), queue: queue.clone(), receiving };
    let mut control = Control { receiver: Arc::new(receiver), thread: None };
    control.restart()?;
    Port::new(PortParts {
        state,
        traits: Traits { outlives_stop: true, ..Traits::default() },
        driver: Box::new(control),
        filters: Filters::default(),
        watch: None,
        rx: vec![queue],
        tx,
    })
}

/// What the receiving thread works with.
struct Receiver {
    custom: Arc<dyn CustomPort>,
    port: Arc<PortState>,
    queue: Arc<ListedQueue<Inbox>>,
    receiving: AtomicBool,
}

impl Receiver {
    fn run(&self) {
        // Signals are for the program's own threads.
        let _ = SigSet::all().thread_block();
        let outcome = catch_unwind(AssertUnwindSafe(|| self.receive())).unwrap_or_else(|_| {
            Err(Error::new(ErrorKind::Handler, &self.port.name, "its `receive` has panicked"))
        });
        outcome.unwrap_or_else(|error| self.port.fail(error));
    }

    fn receive(&self) -> Result<()> {
        let mut filler = self.queue.source.filler().expect("the last thread has ended");
        let mut pause = SHORTEST_PAUSE;
        while self.receiving.load(Relaxed) {
            let start = Instant::now();
            let mut found_frames = false;
            if let Some(mut arrivals) = filler.arrivals() {
                self.custom.receive(&mut arrivals, RECEIVE_TIMEOUT)?;
                found_frames = arrivals.announce();
            }
            self.port.set_link(Link { up: self.custom.is_link_up(), speed: None });
            if found_frames || start.elapsed() >= LONGEST_PAUSE {
                pause = SHORTEST_PAUSE;
            } else {
                thread::sleep(pause);
                pause = (pause * 2).min(LONGEST_PAUSE);
            }
        }
        Ok(())
    }
}

struct Control {
    receiver: Arc<Receiver>,
    thread: Option<JoinHandle<()>>,
}

impl Driver for Control {
    fn describe(&self) -> String {
        "a port of the program's own".into()
    }

    fn inspect(&mut self) -> Result<()> {
        Ok(())
    }

    fn counters(&mut self) -> Counters {
        self.receiver.port.counters()
    }

    fn set_filters(&mut self, _: &Filters) -> Result<()> {
        Ok(())
    }

    fn stop_receiving(&mut self) -> Result<()> {
        self.receiver.receiving.store(false, Relaxed);
        let deadline = Instant::now() + STOP_DEADLINE;
        while self.thread.as_ref().is_some_and(|thread| !thread.is_finished()) {
            if Instant::now() >= deadline {
                let cause = "its `receive` has not returned for two seconds";
                return Err(Error::new(ErrorKind::TimedOut, &self.receiver.port.name, cause)
                    .with_remedy("have it keep to its timeout"));
            }
            thread::sleep(Duration::from_micros(100));
        }
        self.thread.take().map(JoinHandle::join);
        Ok(())
    }

    fn stop(&mut self, _drain: bool) -> Result<()> {
        self.stop_receiving()?;
        self.receiver.queue.drain()
    }

    fn restart(&mut self) -> Result<()> {
        self.stop(false)?;
        let (receiver, name) = (self.receiver.clone(), &self.receiver.port.name);
        // This comes before the thread starts, so that an immediate failure is kept.
        receiver.port.recover();
        receiver.receiving.store(true, Relaxed);
        let thread = thread::Builder::new().name("ixy-custom".into()).spawn(move || receiver.run());
        self.thread = Some(thread.map_err(|error| Error::os(name, "start a thread", error))?);
        Ok(())
    }
}

impl Drop for Control {
    fn drop(&mut self) {
        if let Err(error) = self.stop_receiving() {
            tracing::warn!("{error}");
        }
    }
}
