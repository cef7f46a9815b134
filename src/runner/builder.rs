//! A run's settings, their limits, and the pool that they need.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::ops::RangeInclusive;
use std::time::Duration;

use super::placement;
use super::poll::Poll;
use super::port_choice::{Opener, PortChoice};
use super::steer::{Balancing, Steer};
use crate::port::Target;
use crate::transmit::WINDOW;
use crate::{Batch, Pool, Port, PortConfig, Result, invalid};

const PORTS: RangeInclusive<usize> = 1..=64;
const WORKERS: RangeInclusive<usize> = 1..=64;
const QUEUES: RangeInclusive<usize> = 1..=64;
const RING: RangeInclusive<usize> = 64..=8192;
const BURST: RangeInclusive<usize> = 1..=256;

const DEMONSTRATION_PORTS: [&str; 2] = ["emu:82599,gen=60"; 2];
const DEMONSTRATION_TIME: Duration = Duration::from_secs(3);

/// The settings of a [`Runner`](crate::Runner).
#[derive(Debug, Clone)]
#[must_use]
pub struct RunnerBuilder {
    pub(super) ports: Vec<PortChoice>,
    /// The first ports only stand in for those that the command line did not name.
    is_demonstration: bool,
    workers: Option<usize>,
    max_workers: Option<usize>,
    pub(super) cores: Vec<usize>,
    queues: Option<usize>,
    queue_per_worker: bool,
    pub(super) balancing: Option<Balancing>,
    pub(super) poll: Poll,
    pub(super) ordered: bool,
    pub(super) order_timeout: Duration,
    pub(super) mtu: usize,
    headroom: Option<usize>,
    pub(super) burst: usize,
    buffers: Option<usize>,
    spare_buffers: usize,
    coalesced: bool,
    ring_size: Option<usize>,
    pub(super) port_config: PortConfig,
    duration: Option<Duration>,
    pub(super) tx_timeout: Option<Duration>,
    pub(super) port_tx_timeouts: BTreeMap<usize, Duration>,
    pub(super) outlives_ports: bool,
}

impl Default for RunnerBuilder {
    fn default() -> Self {
        Self {
            ports: Vec::new(),
            is_demonstration: false,
            workers: None,
            max_workers: None,
            cores: Vec::new(),
            queues: None,
            queue_per_worker: false,
            balancing: None,
            poll: Poll::default(),
            ordered: false,
            order_timeout: Duration::from_secs(5),
            mtu: 1500,
            headroom: None,
            burst: 32,
            buffers: None,
            spare_buffers: 0,
            coalesced: false,
            ring_size: None,
            port_config: PortConfig::default(),
            duration: None,
            tx_timeout: None,
            port_tx_timeouts: BTreeMap::new(),
            outlives_ports: false,
        }
    }
}

impl RunnerBuilder {
    /// A short run on generated traffic, for a program that was given no ports.
    #[cfg(feature = "cli")]
    pub(crate) fn demonstration() -> Self {
        Self { is_demonstration: true, ..Self::default() }.ports(DEMONSTRATION_PORTS)
    }

    /// Adds a port by a name that [`open`](crate::open) takes. Handlers know ports by their index,
    /// in the order of adding. A run has at most 64.
    pub fn port(mut self, name: impl AsRef<OsStr>) -> Self {
        self.ports.push(PortChoice::Named(name.as_ref().to_owned()));
        self
    }

    /// Adds several ports.
    pub fn ports(self, names: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Self {
        names.into_iter().fold(self, Self::port)
    }

    /// Adds a port that `open` opens, with the run's pool and settings: one from
    /// [`open_device`](crate::open_device), for example, or of a kind of your own.
    ///
    /// The run takes it for a live port, which never runs out of frames. If a command line named no
    /// ports, this one replaces the demonstration's software NICs and its three-second limit.
    /// `open` is called once, so of this builder's clones only one can be opened.
    ///
    /// ```no_run
    /// use ixy_nf::{Runner, open_pci};
    ///
    /// let settings = Runner::builder().port("af_packet:eth0");
    /// let runner = settings.port_with(|pool, config| open_pci("03:00.0", pool, config)).open()?;
    /// # Ok::<(), ixy_nf::Error>(())
    /// ```
    pub fn port_with(
        mut self,
        open: impl FnOnce(&Pool, &PortConfig) -> Result<Port> + Send + 'static,
    ) -> Self {
        if std::mem::take(&mut self.is_demonstration) {
            self.ports.drain(..DEMONSTRATION_PORTS.len());
        }
        self.ports.push(PortChoice::Own(Opener::new(open)));
        self
    }

    /// Adds a software NIC of the caller's making as the next port, and runs it in the background.
    #[cfg(feature = "emu")]
    pub fn soft_nic(mut self, nic: crate::emu::SoftNic) -> Self {
        self.ports.push(PortChoice::Soft(nic));
        self
    }

    /// Adds a software NIC that the caller will step, as a benchmark does to keep the model's work
    /// out of its measurements.
    #[cfg(feature = "emu")]
    pub fn manual_nic(mut self, nic: crate::emu::SoftNic) -> Self {
        self.ports.push(PortChoice::ByHand(nic));
        self
    }

    /// The number of worker threads, from 1 to 64, each of which serves every receive queue.
    /// By default there is one for each of [`cores`](Self::cores), or one in all.
    pub fn workers(mut self, workers: usize) -> Self {
        self.workers = Some(workers);
        self
    }

    /// Starts this many workers, each with its handler. Those beyond [`workers`](Self::workers)
    /// rest until [`set_active_workers`](crate::RunHandle::set_active_workers) calls on them.
    pub fn max_workers(mut self, workers: usize) -> Self {
        self.max_workers = Some(workers);
        self
    }

    /// Pins the workers to these cores in turn. By default they are pinned only if a card names
    /// its NUMA node and that has a core for each.
    pub fn cores(mut self, cores: impl IntoIterator<Item = usize>) -> Self {
        self.cores = cores.into_iter().collect();
        self
    }

    /// Receive queues on each port, over which RSS spreads flows. Default 1.
    pub fn queues(mut self, queues: usize) -> Self {
        self.queues = Some(queues);
        self
    }

    /// Which worker gets which frame. By default they share the queues. The other kinds give each
    /// worker a queue in place of [`queues`](Self::queues), and do not go with
    /// [`ordered`](Self::ordered).
    pub fn steer(mut self, steer: Steer) -> Self {
        self.queue_per_worker = steer != Steer::Shared;
        self.balancing = if let Steer::Balanced(settings) = steer { Some(settings) } else { None };
        self
    }

    /// Short for [`steer`](Self::steer) with [`Steer::Fixed`], or with [`Steer::Shared`] if off.
    pub fn queue_per_worker(self, queue_per_worker: bool) -> Self {
        self.steer(if queue_per_worker { Steer::Fixed } else { Steer::Shared })
    }

    /// How workers wait for frames. By default they spin.
    pub fn poll(mut self, poll: Poll) -> Self {
        self.poll = poll;
        self
    }

    /// Makes the frames of each receive queue leave in the order of their arrival, however many
    /// workers share it. Default off.
    pub fn ordered(mut self, ordered: bool) -> Self {
        self.ordered = ordered;
        self
    }

    /// How long a stalled worker may hold back [`ordered`](Self::ordered) output. Its frames are
    /// then sent late, and counted as `sent_late`. Default five seconds.
    pub fn order_timeout(mut self, timeout: Duration) -> Self {
        self.order_timeout = timeout;
        self
    }

    /// The longest payload of a frame, up to 9,216 bytes. Default 1,500.
    pub fn mtu(mut self, mtu: usize) -> Self {
        self.mtu = mtu;
        self
    }

    /// The bytes by which a frame can grow at its front. The default is the [`Pool`]'s.
    pub fn headroom(mut self, headroom: usize) -> Self {
        self.headroom = Some(headroom);
        self
    }

    /// The most frames in one batch, from 1 to 256. Default 32.
    pub fn burst(mut self, burst: usize) -> Self {
        self.burst = burst;
        self
    }

    /// The size of the pool. By default it is what rings, workers and
    /// [`spare_buffers`](Self::spare_buffers) need; less than that is refused.
    pub fn buffers(mut self, buffers: usize) -> Self {
        self.buffers = Some(buffers);
        self
    }

    /// Room in the pool for frames that handlers keep, and for batches of their own. Default 0.
    pub fn spare_buffers(mut self, buffers: usize) -> Self {
        self.spare_buffers = buffers;
        self
    }

    /// Gives handlers the coalesced frames and unfinished checksums of Linux interfaces as they
    /// are, which is faster for a function that only passes them on. Default off.
    pub fn coalesced(mut self, coalesced: bool) -> Self {
        self.coalesced = coalesced;
        self
    }

    /// Ring sizes, RSS and the like for every port. The runner sets the number of transmit queues.
    pub fn port_config(mut self, config: PortConfig) -> Self {
        self.port_config = config;
        self
    }

    /// Slots in each receive and transmit ring, in place of the sizes in
    /// [`port_config`](Self::port_config).
    pub fn ring_size(mut self, slots: usize) -> Self {
        self.ring_size = Some(slots);
        self
    }

    /// Ends the run after this time. By default it goes on until it is stopped, or until all its
    /// sources are finite and drained.
    pub fn duration(mut self, duration: Duration) -> Self {
        self.duration = Some(duration);
        self
    }

    /// How long a worker waits for room in a transmit ring before it drops frames as
    /// `tx_ring_full`, on any port.
    ///
    /// By default a live port is not waited for, so that a congested one delays no other, and a
    /// software NIC beside it for 50 ms. Every port is waited for ten seconds if none is live or
    /// the run replays a finite source, so that no frame of a capture is lost.
    pub fn tx_timeout(mut self, timeout: Duration) -> Self {
        self.tx_timeout = Some(timeout);
        self
    }

    /// The [`tx_timeout`](Self::tx_timeout) of the port with this index alone.
    pub fn port_tx_timeout(mut self, port: usize, timeout: Duration) -> Self {
        self.port_tx_timeouts.insert(port, timeout);
        self
    }

    /// Lets the run go on when a port fails or vanishes. Default off.
    ///
    /// Frames sent to that port are dropped as `tx_failed`, and it is reset twice a second until it
    /// works again. If it is still out at the end, that is the run's error.
    pub fn outlive_failed_ports(mut self, outlive: bool) -> Self {
        self.outlives_ports = outlive;
        self
    }

    /// Refuses settings that are out of range or do not go together.
    pub(super) fn check(&self) -> Result<()> {
        check_range("ports", self.ports.len(), PORTS)?;
        check_range("workers", self.worker_count(), WORKERS)?;
        check_range("active workers", self.active_workers(), 1..=self.worker_count())?;
        if self.has_own_queues() && self.active_workers() < self.worker_count() {
            return Err(invalid("runner", "a worker with a queue of its own cannot rest")
                .with_remedy("do without --max-workers, or share the queues"));
        }
        if let Some((port, _)) = self.port_tx_timeouts.range(self.ports.len()..).next() {
            return Err(invalid(
                "runner",
                format_args!("there is no port {port} to give a timeout"),
            )
            .with_remedy("count the ports from 0"));
        }
        check_range("queues", self.config().rx_queues, QUEUES)?;
        check_range("frames in a burst", self.burst, BURST)?;
        let config = self.config();
        check_range("slots in a receive ring", config.rx_ring_size, RING)?;
        check_range("slots in a transmit ring", config.tx_ring_size, RING)?;
        if self.queue_per_worker && self.ordered {
            return Err(invalid("runner", "ordered runs need shared queues")
                .with_remedy("do without it: a queue for each worker keeps every flow in order"));
        }
        self.balancing.iter().try_for_each(|balancing| balancing.check(&self.port_config))?;
        placement::check_cores(&self.cores)
    }

    pub(super) fn run_time(&self) -> Option<Duration> {
        self.duration.or(self.is_demonstration.then_some(DEMONSTRATION_TIME))
    }

    pub(super) fn worker_count(&self) -> usize {
        self.max_workers.unwrap_or(self.active_workers())
    }

    pub(super) fn active_workers(&self) -> usize {
        self.workers.unwrap_or(self.cores.len().min(self.max_workers.unwrap_or(usize::MAX)).max(1))
    }

    pub(super) fn has_own_queues(&self) -> bool {
        self.queue_per_worker
    }

    pub(super) fn config(&self) -> PortConfig {
        let mut config = self.port_config.clone();
        let queues = if self.queue_per_worker { Some(self.worker_count()) } else { self.queues };
        config.rx_queues = queues.unwrap_or(config.rx_queues);
        if self.balancing.is_some() {
            config.rss = Some(Balancing::first_rss(config.rss.take(), self.worker_count()));
        }
        config.tx_queues = if self.ordered { 1 } else { self.worker_count() };
        if let Some(slots) = self.ring_size {
            (config.rx_ring_size, config.tx_ring_size) = (slots, slots);
        }
        config.coalesced |= self.coalesced;
        config
    }

    /// A pool that cannot run dry while handlers keep no more than their spare buffers.
    pub(super) fn pool(&self, targets: &[Target]) -> Result<Pool> {
        let (config, ports) = (self.config(), self.ports.len());
        let workers = self.worker_count();
        // A worker has a batch to receive with, and for each port one to sort into, one for single
        // frames and one that waits for its turn.
        let batches = workers * (1 + (2 + usize::from(self.ordered)) * ports);
        let waiting = if self.ordered { ports * config.rx_queues * (WINDOW + workers) } else { 0 };
        let needed = ports * config.buffers() + batches * Batch::buffers(self.burst);
        let held = self.balancing.as_ref().map_or(0, |it| workers * it.buffers(self.burst));
        let needed = (needed + held + waiting * self.burst).saturating_add(self.spare_buffers);
        let needs: Vec<_> = targets.iter().map(|target| target.pool_needs(&config)).collect();
        let extra: usize = needs.iter().map(|&(buffers, _)| buffers).sum();
        let buffers = self.buffers.unwrap_or(needed.saturating_add(extra));
        if buffers < needed {
            let cause = format!("{buffers} buffers are too few for these rings and workers");
            return Err(
                invalid("pool", cause).with_remedy(format_args!("give it {needed} or more"))
            );
        }
        let page_aligned = needs.iter().any(|&(_, page_aligned)| page_aligned);
        let mut pool = Pool::builder().mtu(self.mtu).buffers(buffers).page_aligned(page_aligned);
        if let Some(headroom) = self.headroom {
            pool = pool.headroom(headroom);
        }
        if config.coalesced && targets.iter().any(Target::receives_coalesced_frames) {
            pool = pool.large_buffers(workers * self.burst * 4);
        }
        pool.build()
    }
}

fn check_range(what: &str, number: usize, range: RangeInclusive<usize>) -> Result<()> {
    if range.contains(&number) {
        return Ok(());
    }
    Err(invalid("runner", format_args!("cannot run with {number} {what}"))
        .with_remedy(format_args!("ask for {} to {}", range.start(), range.end())))
}
