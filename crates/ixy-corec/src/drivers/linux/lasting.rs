//! A port that outlasts its interface.
//!
//! Sockets die with their interface. So a reset opens new ones on the next interface of that name,
//! and puts them behind the queues that the program holds.

use std::os::fd::BorrowedFd;
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::{Duration, Instant};

use arc_swap::ArcSwapOption;

use super::interface::vanished;
use super::news::News;
use super::site::Site;
use super::sys::lock;
use super::waiter::Waiter;
use crate::drivers::listed::{ListedQueue, Source};
use crate::port::{Driver, Filters, PortParts, PortState, RxBackend, Traits, TxBackend};
use crate::{Batch, Capabilities, Counters, Error, ErrorKind, FlowRule, Port, Result, Rss};

/// How long a reset waits for threads to leave the queues of the old interface.
const LEAVE_DEADLINE: Duration = Duration::from_secs(2);

/// All that belongs to one interface. It is receiving, with the site's filters.
pub(super) struct Binding<S> {
    pub driver: Box<dyn Driver>,
    pub capabilities: Capabilities,
    pub rx: Vec<Arc<ListedQueue<S>>>,
    pub tx: Vec<Box<dyn TxBackend>>,
}

/// Makes a port with `bind`, which is called again for each later interface of the site's name.
pub(super) fn open<S: Source>(
    site: Site,
    bind: impl Fn(&Site) -> Result<Binding<S>> + Send + Sync + 'static,
) -> Result<Port> {
    let (news, watch) = News::subscribe(&site.port.name)?;
    let binding = bind(&site)?;
    let receiver = |number| Receiver {
        port: site.port.clone(),
        ring_size: site.config.rx_ring_size,
        waiter: site.waiter(number),
        current: ArcSwapOption::empty(),
    };
    let sender = |_| Sender { port: site.port.clone(), current: Arc::default() };
    let receivers: Vec<_> = (0..binding.rx.len()).map(receiver).map(Arc::new).collect();
    let senders: Vec<_> = (0..binding.tx.len()).map(sender).collect();
    let rx = receivers.iter().map(|queue| queue.clone() as _).collect();
    let tx = senders.iter().map(|queue| Box::new(queue.clone()) as _).collect();
    let traits =
        Traits { capabilities: binding.capabilities, numa_node: None, outlives_stop: true };
    let (state, filters, bind) = (site.port.clone(), site.filters.clone(), Box::new(bind));
    let mut lasting =
        Lasting { driver: None, receivers, senders, retired: vec![], site, news, bind };
    lasting.install(binding);
    let driver = Box::new(lasting);
    Port::new(PortParts { state, traits, driver, filters, watch: Some(watch), rx, tx })
}

type Bind<S> = dyn Fn(&Site) -> Result<Binding<S>> + Send + Sync;

struct Lasting<S> {
    /// `None` from the reset that finds the interface gone to the one that finds it back.
    driver: Option<Box<dyn Driver>>,
    receivers: Vec<Arc<Receiver<S>>>,
    senders: Vec<Sender>,
    /// The queues of the old interface. They are dropped here, so that no worker has to close them.
    retired: Vec<Arc<ListedQueue<S>>>,
    site: Site,
    news: News,
    bind: Box<Bind<S>>,
}

impl<S: Source> Lasting<S> {
    fn install(&mut self, binding: Binding<S>) {
        self.driver = Some(binding.driver);
        for (receiver, queue) in self.receivers.iter().zip(binding.rx) {
            receiver.current.store(Some(queue));
        }
        for (sender, queue) in self.senders.iter().zip(binding.tx) {
            *lock(&sender.current) = Some(queue);
        }
    }

    /// Closes the old sockets, whose buffers the new ones need.
    fn retire(&mut self) -> Result<()> {
        self.retired.extend(self.receivers.iter().filter_map(|queue| queue.current.swap(None)));
        // Closing a socket takes milliseconds, so it must not happen under a sender's lock.
        let senders = Vec::from_iter(self.senders.iter().map(|queue| lock(&queue.current).take()));
        drop(senders);
        self.driver = None;
        let deadline = Instant::now() + LEAVE_DEADLINE;
        while self.retired.iter_mut().any(|queue| Arc::get_mut(queue).is_none()) {
            if Instant::now() >= deadline {
                let cause = "a thread has been inside a receive for two seconds";
                return Err(Error::new(ErrorKind::TimedOut, &self.site.port.name, cause)
                    .with_remedy("let it run, and try again"));
            }
            thread::sleep(Duration::from_micros(100));
        }
        for (untold, queue) in self.site.untold.iter_mut().zip(self.retired.drain(..)) {
            *untold = queue.untold();
        }
        Ok(())
    }

    fn bound(&mut self) -> Result<&mut Box<dyn Driver>> {
        self.driver.as_mut().ok_or_else(|| vanished(&self.site.port.name))
    }
}

impl<S: Source> Driver for Lasting<S> {
    fn describe(&self) -> String {
        self.driver
            .as_ref()
            .map_or("a Linux interface that has vanished".into(), |it| it.describe())
    }

    fn inspect(&mut self) -> Result<()> {
        self.news.discard();
        self.bound()?.inspect()
    }

    fn counters(&mut self) -> Counters {
        self.driver.as_mut().map_or_else(|| self.site.port.counters(), |it| it.counters())
    }

    fn set_filters(&mut self, filters: &Filters) -> Result<()> {
        self.bound()?.set_filters(filters)?;
        self.site.filters = filters.clone();
        Ok(())
    }

    fn stop_receiving(&mut self) -> Result<()> {
        self.bound()?.stop_receiving()
    }

    fn stop(&mut self, drain: bool) -> Result<()> {
        self.driver.as_mut().map_or(Ok(()), |driver| driver.stop(drain))
    }

    fn restart(&mut self) -> Result<()> {
        match self.bound().and_then(|driver| driver.restart()) {
            Err(error) if error.kind() == ErrorKind::DeviceGone => self.site.port.fail(error),
            restarted => return restarted,
        }
        // Frames may have been queued until the failure was known, and have to be counted.
        let _ = self.stop(false);
        self.retire()?;
        let (site, bind) = (&self.site, &self.bind);
        let binding = site.if_present(|| bind(site))?;
        self.install(binding);
        self.bound()?.inspect()?;
        self.site.port.recover();
        Ok(())
    }

    fn set_rss(&mut self, rss: &Rss) -> Option<Result<()>> {
        self.driver.as_mut()?.set_rss(rss)
    }

    fn set_flow_rules(&mut self, rules: &[FlowRule]) -> Option<Result<()>> {
        self.driver.as_mut()?.set_flow_rules(rules)
    }
}

struct Receiver<S> {
    port: Arc<PortState>,
    ring_size: usize,
    waiter: Waiter,
    current: ArcSwapOption<ListedQueue<S>>,
}

impl<S: Source> RxBackend for Receiver<S> {
    fn recv(&self, batch: &mut Batch) -> Result<usize> {
        match &*self.current.load() {
            Some(queue) => queue.recv(batch),
            None => self.port.health.check().map(|()| 0),
        }
    }

    fn ring_size(&self) -> usize {
        self.ring_size
    }

    fn backlog(&self) -> usize {
        self.current.load().as_ref().map_or(0, |queue| queue.backlog())
    }

    fn arm(&self) -> Result<bool> {
        match &*self.current.load() {
            Some(queue) => queue.arm(),
            // Unless the port has failed, it has just got its new queues.
            None => self.port.health.check().map(|()| false),
        }
    }

    fn fd(&self) -> BorrowedFd<'_> {
        self.waiter.fd()
    }
}

/// Only a reset competes for the lock.
#[derive(Clone)]
struct Sender {
    port: Arc<PortState>,
    current: Arc<Mutex<Option<Box<dyn TxBackend>>>>,
}

impl Sender {
    fn with(&self, call: impl FnOnce(&mut dyn TxBackend) -> Result<usize>) -> Result<usize> {
        match &mut *lock(&self.current) {
            Some(queue) => call(&mut **queue),
            None => self.port.health.check().map(|()| 0),
        }
    }
}

impl TxBackend for Sender {
    fn send(&mut self, batch: &mut Batch) -> Result<usize> {
        self.with(|queue| queue.send(batch))
    }

    fn reclaim(&mut self, batch: &mut Batch) -> Result<usize> {
        self.with(|queue| queue.reclaim(batch))
    }
}
