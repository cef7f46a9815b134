//! A driver on a model, and the checks that end every test.

use std::cell::Cell;
use std::fmt::Debug;
use std::sync::Arc;
use std::time::Duration;

use ixy_nf::emu::{Chip, Nic, NicBuilder, Quirk, SoftNic};
use ixy_nf::{
    Batch, Counters, Device, ErrorKind, Frame, Pool, Port, PortConfig, PortControl, Result,
    RxQueue, TxQueue, open_device,
};

use crate::frames::OWN_ADDRESS;
use crate::tampered::Tampered;

pub const NAME: &str = "card";
/// Longer than any interrupt interval.
pub const TICK: Duration = Duration::from_micros(100);
/// Longer than a link takes to come up.
pub const LINK_TIME: Duration = Duration::from_secs(5);

thread_local! {
    /// The seed of this test's quirks, if it has any.
    static SEED: Cell<Option<u64>> =
        std::env::var("IXY_QUIRKS").ok().map(|seed| seed.parse().expect("IXY_QUIRKS is a number")).into();
}

/// Runs a test on cards with all quirks, from a seed that depends on its name.
pub fn with_quirks(test: fn()) {
    let name = std::thread::current().name().unwrap_or_default().bytes().map(u64::from).sum();
    SEED.set(SEED.get().or(Some(name)));
    test();
}

pub fn is_quirky() -> bool {
    SEED.get().is_some()
}

/// Gives the next card, if it has quirks, other ones than the last.
pub fn vary_quirks(seed: u64) {
    SEED.set(SEED.get().and(Some(seed)));
}

pub fn model(chip: Chip) -> NicBuilder {
    let quirks = Quirk::all().filter(|_| is_quirky());
    Nic::builder(chip).mac_address(OWN_ADDRESS).collect().quirks(quirks, SEED.get().unwrap_or(0))
}

/// A model without quirks in any case, for a test that stages a habit of its own.
pub fn plain_model(chip: Chip) -> NicBuilder {
    SEED.set(None);
    model(chip)
}

/// Does for a few seconds what a port's thread would, which a difficult card needs for its link.
pub fn look_after(nic: &SoftNic, control: &PortControl) {
    for _ in 0..12 {
        let _ = control.check();
        nic.advance(Duration::from_secs(1));
    }
}

pub fn wait_for_link(nic: &SoftNic, control: &PortControl) {
    nic.advance(LINK_TIME);
    if is_quirky() {
        look_after(nic, control);
    }
}

/// The received frames that were dropped, by cause, but for the damaged ones of a noisy cable.
pub fn rx_drops(counters: &Counters) -> Vec<(&'static str, u64)> {
    counters.rx_dropped.iter().filter(|&(cause, _)| cause != "rx_error" || !is_quirky()).collect()
}

pub fn config(change: impl FnOnce(&mut PortConfig)) -> PortConfig {
    let mut config = PortConfig::default();
    change(&mut config);
    config
}

/// A model that has not been opened yet.
pub struct Card {
    pub nic: SoftNic,
    pub device: Arc<dyn Device>,
    pub pool: Pool,
}

impl Card {
    pub fn new(model: NicBuilder) -> Self {
        Self::with_pool(model, Pool::builder().buffers(8192).build().unwrap())
    }

    pub fn with_pool(model: NicBuilder, pool: Pool) -> Self {
        let nic = SoftNic::new(NAME, model.build().unwrap());
        Self { device: nic.device(), nic, pool }
    }

    /// Passes each register that is read, with its offset, through `change`.
    pub fn tamper(mut self, change: impl Fn(u32, u64) -> u64 + Send + Sync + 'static) -> Self {
        self.device = Arc::new(Tampered(self.device.clone(), change));
        self
    }

    /// Opens the port, and gives its link time to come up.
    pub fn open(self, config: &PortConfig) -> Rig {
        let port = open_device(self.device.clone(), &self.pool, config).unwrap();
        self.with_port(port, config)
    }

    pub fn with_port(self, mut port: Port, config: &PortConfig) -> Rig {
        wait_for_link(&self.nic, &port.control());
        Rig {
            control: port.control(),
            rx: (0..config.rx_queues).map(|queue| port.rx_queue(queue).unwrap()).collect(),
            tx: (0..config.tx_queues).map(|queue| port.tx_queue(queue).unwrap()).collect(),
            batch: self.pool.batch(32),
            card: self,
        }
    }

    #[track_caller]
    pub fn assert_refuses(&self, config: &PortConfig, kind: ErrorKind, words: &str) {
        assert_fails(open_device(self.device.clone(), &self.pool, config), kind, words);
    }
}

impl Drop for Card {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("violations: {:#?}", self.nic.model().violations());
            return;
        }
        // A chip that was left running would now reach for memory that is gone.
        self.nic.model().inject(&[0xff; 64]);
        self.nic.model().set_link(false);
        self.nic.advance(LINK_TIME);
        assert_eq!(self.nic.model().violations(), []);
        assert_eq!(self.pool.available(), self.pool.capacity(), "buffers are missing");
    }
}

/// An open port. The card comes last, so that it is checked after the port has closed.
pub struct Rig {
    pub control: PortControl,
    pub rx: Vec<RxQueue>,
    pub tx: Vec<TxQueue>,
    pub batch: Batch,
    pub card: Card,
}

impl Rig {
    pub fn new(chip: Chip) -> Self {
        Self::with(chip, |_| {})
    }

    pub fn with(chip: Chip, change: impl FnOnce(&mut PortConfig)) -> Self {
        Card::new(model(chip)).open(&config(change))
    }

    pub fn model(&self) -> &Nic {
        self.card.nic.model()
    }

    pub fn advance(&self, time: Duration) {
        self.card.nic.advance(time);
    }

    pub fn inject(&self, frames: &[Vec<u8>]) {
        frames.iter().for_each(|frame| self.model().inject(frame));
    }

    /// Polls every queue until nothing more comes, and shows `look` each frame with its queue.
    pub fn poll(&mut self, mut look: impl FnMut(usize, Frame)) {
        let mut idle_rounds = 0;
        while idle_rounds < 4 {
            idle_rounds = if self.card.nic.advance(TICK) { 0 } else { idle_rounds + 1 };
            for (queue, rx) in self.rx.iter().enumerate() {
                while rx.recv(&mut self.batch).unwrap() > 0 {
                    std::iter::from_fn(|| self.batch.take(0)).for_each(|frame| look(queue, frame));
                }
            }
        }
    }

    /// What the application gets of `frames` on the wire, and of any that were waiting.
    pub fn receive(&mut self, frames: &[Vec<u8>]) -> Vec<Vec<u8>> {
        self.inject(frames);
        let mut received = Vec::new();
        self.poll(|_, frame| received.push(frame.to_vec()));
        received
    }

    /// The queue on which a frame arrives, and what `look` says of it.
    #[track_caller]
    pub fn receive_one<T>(&mut self, frame: &[u8], look: impl Fn(&Frame) -> T) -> (usize, T) {
        self.model().inject(frame);
        let mut received = Vec::new();
        self.poll(|queue, frame| received.push((queue, look(&frame))));
        assert_eq!(received.len(), 1);
        received.remove(0)
    }

    pub fn fill_batch(&mut self, frames: &[Vec<u8>]) {
        for frame in frames {
            self.batch.push_bytes(frame).unwrap();
        }
    }

    /// Queues frames that fit the ring, without letting the model run.
    pub fn enqueue(&mut self, queue: usize, frames: &[Vec<u8>]) {
        for burst in frames.chunks(32) {
            self.fill_batch(burst);
            assert_eq!(self.tx[queue].send(&mut self.batch).unwrap(), burst.len());
        }
    }

    /// What the wire gets of `frames`.
    pub fn transmit(&mut self, queue: usize, frames: &[Vec<u8>]) -> Vec<Vec<u8>> {
        for burst in frames.chunks(24) {
            self.enqueue(queue, burst);
            self.advance(TICK);
        }
        self.model().take_transmitted()
    }

    pub fn close(self) -> Card {
        self.card
    }

    pub fn reset(&self) {
        self.control.reset().unwrap();
        self.wait_for_link();
    }

    pub fn wait_for_link(&self) {
        wait_for_link(&self.card.nic, &self.control);
    }

    pub fn counters(&self) -> Counters {
        self.control.counters()
    }

    /// Checks that more than a lap of frames passes each way.
    #[track_caller]
    pub fn assert_works(&mut self) {
        let frames = crate::frames::numbered(600, 64);
        assert!(self.receive(&frames) == frames, "received frames differ");
        assert!(self.transmit(0, &frames) == frames, "transmitted frames differ");
        self.control.check().unwrap();
    }
}

/// Checks that an error is of this kind, and names the port, the cause and a remedy.
#[track_caller]
pub fn assert_fails<T: Debug>(result: Result<T>, kind: ErrorKind, words: &str) {
    let error = result.unwrap_err();
    let message = error.to_string();
    assert_eq!(error.kind(), kind, "{message}");
    assert!(
        message.starts_with(NAME) && message.contains(words) && message.contains("; "),
        "{message}"
    );
}
