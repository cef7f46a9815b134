//! A port whose frames come back to it.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use ixy_corec::{Batch, Checksum, Pool, Port, PortControl, RxQueue, TxQueue};

pub const BURST: usize = 32;
pub const HEADER: usize = 14;
pub const SHORTEST_FRAME: usize = 60;
/// Not the port's own address, since a NIC's switch may refuse to send a frame back to its source.
pub const SOURCE: [u8; 6] = [0x02, b'i', b'x', b'y', 0, 1];
/// IEEE's first EtherType for local experiments.
const ETHER_TYPE: [u8; 2] = [0x88, 0xb5];

pub type Outcome<T> = Result<T, Box<dyn std::error::Error + Send + Sync>>;

/// A frame that has come back, and what the chip said about it.
pub struct Arrival {
    pub bytes: Vec<u8>,
    pub queue: usize,
    pub hash: Option<u32>,
    /// Of the IP header, and of TCP or UDP.
    pub checksums: [Checksum; 2],
}

pub struct Circuit {
    pub control: PortControl,
    pub rx: Vec<RxQueue>,
    pub tx: TxQueue,
    pub outgoing: Batch,
    pub incoming: Batch,
    pub patience: Duration,
    /// The frames and bytes that a cable or the firmware has added.
    pub foreign: [u64; 2],
    arrivals: VecDeque<Arrival>,
}

impl Circuit {
    pub fn new(mut port: Port, pool: &Pool, patience: Duration) -> ixy_corec::Result<Self> {
        let rx = (0..port.rx_queues()).map(|queue| port.rx_queue(queue));
        let circuit = Self {
            control: port.control(),
            rx: rx.collect::<Result<_, _>>()?,
            tx: port.tx_queue(0)?,
            outgoing: pool.batch(BURST),
            incoming: pool.batch(BURST),
            patience,
            foreign: [0; 2],
            arrivals: VecDeque::new(),
        };
        circuit.wait_for_link();
        Ok(circuit)
    }

    /// Gives up in silence, since some chips loop frames back without ever reporting a link.
    pub fn wait_for_link(&self) {
        let start = Instant::now();
        while self.control.link().is_ok_and(|link| !link.up) && start.elapsed() < self.patience {
            std::thread::sleep(Duration::from_millis(10));
        }
    }

    pub fn longest_frame(&self) -> usize {
        HEADER + self.control.mtu()
    }

    /// It begins with its number, and no two numbers give the same word in one place.
    pub fn frame(&self, number: u64, len: usize) -> Vec<u8> {
        let mut frame = [&self.control.mac_address().0[..], &SOURCE, &ETHER_TYPE].concat();
        let words = (0..).map(|at: u64| number ^ at.wrapping_mul(0x9e37_79b9_7f4a_7c15));
        frame.extend(words.flat_map(u64::to_be_bytes).take(len - HEADER));
        frame
    }

    pub fn send(&mut self, frame: &[u8]) -> Outcome<()> {
        self.outgoing.push_bytes(frame)?;
        self.flush()
    }

    /// Sends what is in `outgoing`, for which the ring has room unless the chip stands still.
    pub fn flush(&mut self) -> Outcome<()> {
        self.tx.send(&mut self.outgoing)?;
        if self.outgoing.is_empty() { Ok(()) } else { Err("the transmit ring is full".into()) }
    }

    /// The next of our own frames, if one has come.
    pub fn poll(&mut self) -> Outcome<Option<Arrival>> {
        for (queue, rx) in self.rx.iter().enumerate() {
            rx.recv(&mut self.incoming)?;
            for frame in self.incoming.iter() {
                if frame[6..12] == SOURCE {
                    let (bytes, hash) = (frame.to_vec(), frame.rss_hash());
                    let checksums = [frame.ip_checksum(), frame.transport_checksum()];
                    self.arrivals.push_back(Arrival { bytes, queue, hash, checksums });
                } else {
                    self.foreign = [self.foreign[0] + 1, self.foreign[1] + frame.len() as u64];
                }
            }
            self.incoming.clear();
        }
        Ok(self.arrivals.pop_front())
    }

    /// Spins until a frame comes. `what` names the one that is due.
    pub fn receive(&mut self, what: &str) -> Outcome<Arrival> {
        let start = Instant::now();
        loop {
            let is_late = start.elapsed() > self.patience;
            match self.poll()? {
                Some(arrival) => return Ok(arrival),
                None if is_late => return Err(format!("{what} did not come back").into()),
                // A software NIC may need this core.
                None => std::thread::yield_now(),
            }
        }
    }

    /// Receives a frame, which must be `expected`.
    pub fn expect(&mut self, what: &str, expected: &[u8]) -> Outcome<Arrival> {
        let arrival = self.receive(what)?;
        compare(what, expected, &arrival.bytes)?;
        Ok(arrival)
    }

    /// Sends a frame alone, which must come back as it is.
    pub fn echo(&mut self, what: &str, frame: &[u8]) -> Outcome<Arrival> {
        self.send(frame)?;
        self.expect(what, frame)
    }

    /// Discards all that is on its way, which a last frame pushes out.
    pub fn drain(&mut self) -> Outcome<()> {
        self.outgoing.clear();
        let last = self.frame(u64::MAX, SHORTEST_FRAME);
        self.send(&last)?;
        while self.receive("a last frame")?.bytes != last {}
        Ok(())
    }
}

/// The number of a frame that [`Circuit::frame`] has made.
pub fn number_of(frame: &[u8]) -> Option<u64> {
    frame.get(HEADER..)?.first_chunk().map(|bytes| u64::from_be_bytes(*bytes))
}

pub fn compare(what: &str, sent: &[u8], got: &[u8]) -> Outcome<()> {
    if got.len() != sent.len() {
        let (sent, got) = (sent.len(), got.len());
        return Err(format!("{what} left with {sent} bytes and came back with {got}").into());
    }
    match got.iter().zip(sent).position(|(got, sent)| got != sent) {
        Some(at) => Err(format!("{what} came back with byte {at} changed").into()),
        None => Ok(()),
    }
}
