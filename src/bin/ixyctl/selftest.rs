//! `ixyctl selftest`: numbered frames of every size, through the chip's own loopback.

use std::fmt;
use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use ixy_corec::{Batch, MacAddress, Pool, Port, PortConfig, PortControl, Result};
use nix::poll::{PollFd, PollFlags, ppoll};
use serde::Serialize;

/// IEEE's first EtherType for local experiments.
const ETHER_TYPE: [u8; 2] = [0x88, 0xb5];
/// Not the port's own address, since a NIC's switch may refuse to send a frame back to its source.
const SOURCE: [u8; 6] = [0x02, b'i', b'x', b'y', 0, 1];
const HEADER: usize = 14;
const SHORTEST_FRAME: usize = 60;
/// The most frames on their way at once: few enough that no ring or packet buffer overflows.
const WINDOW: u64 = 32;
/// How long the link, an interrupt or the next frame may take.
const PATIENCE: Duration = Duration::from_secs(10);

#[derive(Serialize)]
pub struct Report {
    port: String,
    device: String,
    pub passed: bool,
    sent: u64,
    /// Frames that came back intact and in order.
    received: u64,
    seconds: f64,
    #[serde(skip_serializing_if = "Option::is_none")]
    failure: Option<Failure>,
}

#[derive(Serialize)]
struct Failure {
    cause: String,
    link: String,
    counters: String,
    registers: Vec<Register>,
}

#[derive(Serialize)]
struct Register {
    name: String,
    value: u32,
}

pub fn run(name: &str, frames: u64, mtu: usize) -> Result<Report> {
    let mut config = PortConfig::default();
    config.loopback = true;
    let buffers = config.buffers() + 2 * Batch::buffers(WINDOW as usize);
    let pool = Pool::builder().mtu(mtu).buffers(buffers).build()?;
    Ok(test(ixy_nf::open(name, &pool, &config)?, &pool, frames, PATIENCE))
}

fn test(mut port: Port, pool: &Pool, frames: u64, patience: Duration) -> Report {
    let control = port.control();
    let start = Instant::now();
    // Some chips loop frames back without ever reporting a link.
    while control.link().is_ok_and(|link| !link.up) && start.elapsed() < patience {
        std::thread::sleep(Duration::from_millis(10));
    }
    let mut stream = Stream::new(control.mac_address(), pool.mtu());
    let outcome = stream.exchange(&mut port, pool, frames, patience);
    Report {
        port: control.name().into(),
        device: control.describe(),
        passed: outcome.is_ok(),
        sent: stream.sent,
        received: stream.received,
        seconds: start.elapsed().as_secs_f64(),
        failure: outcome.err().map(|cause| Failure::new(cause.to_string(), &control)),
    }
}

struct Stream {
    destination: MacAddress,
    longest_frame: usize,
    sent: u64,
    received: u64,
}

impl Stream {
    fn new(destination: MacAddress, mtu: usize) -> Self {
        Self { destination, longest_frame: HEADER + mtu, sent: 0, received: 0 }
    }

    fn exchange(
        &mut self,
        port: &mut Port,
        pool: &Pool,
        frames: u64,
        patience: Duration,
    ) -> Result<(), Box<dyn std::error::Error>> {
        let (rx, mut tx) = (port.rx_queue(0)?, port.tx_queue(0)?);
        let (mut outgoing, mut incoming) =
            (pool.batch(WINDOW as usize), pool.batch(WINDOW as usize));

        // The first frame goes alone, and must wake a sleeper.
        let armed = rx.arm()?;
        outgoing.push_bytes(&self.frame(0))?;
        self.sent += tx.send(&mut outgoing)? as u64;
        let mut descriptors = [PollFd::new(rx.as_fd(), PollFlags::POLLIN)];
        if armed && ppoll(&mut descriptors, Some(patience.into()), None)? == 0 {
            return Err(match rx.recv(&mut incoming)? {
                0 => "frame 0 did not come back".into(),
                _ => "frame 0 came back, but raised no interrupt".into(),
            });
        }

        let mut progress = (0, Instant::now());
        while self.received < frames {
            for number in self.sent + outgoing.len() as u64..frames.min(self.received + WINDOW) {
                outgoing.push_bytes(&self.frame(number))?;
            }
            self.sent += tx.send(&mut outgoing)? as u64;
            if rx.recv(&mut incoming)? == 0 {
                rx.wait(Duration::from_millis(10))?;
            }
            incoming.iter().try_for_each(|frame| self.accept(&frame))?;
            incoming.clear();
            if self.received > progress.0 {
                progress = (self.received, Instant::now());
            } else if progress.1.elapsed() > patience {
                return Err(format!("frame {} did not come back", self.received).into());
            }
        }
        Ok(())
    }

    /// The size steps down from the longest, and no two frames have the same word in one place.
    fn frame(&self, number: u64) -> Vec<u8> {
        let sizes = (self.longest_frame - SHORTEST_FRAME + 1) as u64;
        let len = self.longest_frame - (number % sizes) as usize;
        let mut frame = [&self.destination.0[..], &SOURCE, &ETHER_TYPE].concat();
        let words = (0..).map(|at: u64| number ^ at.wrapping_mul(0x9e37_79b9_7f4a_7c15));
        frame.extend(words.flat_map(u64::to_be_bytes).take(len - HEADER));
        frame
    }

    fn accept(&mut self, frame: &[u8]) -> Result<(), String> {
        // A cable or the firmware may add frames of their own.
        if frame.get(HEADER - 2..HEADER) != Some(&ETHER_TYPE) {
            return Ok(());
        }
        let (due, expected) = (self.received, self.frame(self.received));
        let number = frame[HEADER..].first_chunk().map_or(due, |bytes| u64::from_be_bytes(*bytes));
        if number != due {
            return Err(format!("frame {number} came when frame {due} was due"));
        }
        if frame.len() != expected.len() {
            let (sent, got) = (expected.len(), frame.len());
            return Err(format!("frame {due} left with {sent} bytes and came back with {got}"));
        }
        if let Some(at) = frame.iter().zip(&expected).position(|(got, sent)| got != sent) {
            return Err(format!("frame {due} came back with byte {at} changed"));
        }
        self.received += 1;
        Ok(())
    }
}

impl Failure {
    fn new(cause: String, control: &PortControl) -> Self {
        let registers = control.registers().into_iter();
        Self {
            cause,
            link: control.link().map_or_else(|error| error.to_string(), |link| link.to_string()),
            counters: format!("{:?}", control.counters()),
            registers: registers.map(|(name, value)| Register { name, value }).collect(),
        }
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { port, device, sent, received, seconds, .. } = self;
        writeln!(f, "{port}: {device}")?;
        writeln!(
            f,
            "{received} of {sent} frames came back intact and in order, in {seconds:.1} s"
        )?;
        let Some(Failure { cause, link, counters, registers }) = &self.failure else {
            return writeln!(f, "passed");
        };
        writeln!(f, "FAILED: {cause}\nlink: {link}\n{counters}")?;
        registers
            .iter()
            .try_for_each(|Register { name, value }| writeln!(f, "{name:24}{value:#010x}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    #[cfg(feature = "emu")]
    fn both_chips_pass() {
        for (name, mtu) in [("emu:82599", 1500), ("emu:x710", 1500), ("emu:x710", 9000)] {
            let report = run(name, 1500, mtu).unwrap();
            assert!(report.passed && report.received == 1500, "{report}");
        }
    }

    #[test]
    #[cfg(feature = "emu")]
    fn frames_that_leave_for_good_fail_with_a_register_dump() {
        let pool = Pool::builder().build().unwrap();
        let port = ixy_nf::open("emu:82599", &pool, &PortConfig::default()).unwrap();
        let report = test(port, &pool, 10, Duration::from_millis(50));
        assert!(!report.passed);
        let failure = report.failure.unwrap();
        assert_eq!(failure.cause, "frame 0 did not come back");
        assert!(failure.registers.iter().any(|register| register.name.starts_with("RDT")));
    }

    #[test]
    fn damage_is_named_and_foreign_frames_are_ignored() {
        let mut stream = Stream::new(MacAddress([2; 6]), 1500);
        let (mut first, second) = (stream.frame(0), stream.frame(1));
        assert_eq!(stream.accept(&second).unwrap_err(), "frame 1 came when frame 0 was due");
        assert!(stream.accept(&first[..1000]).unwrap_err().ends_with("came back with 1000"));
        assert_eq!((stream.accept(&[0; 60]), stream.received), (Ok(()), 0));
        first[1513] ^= 1;
        assert!(stream.accept(&first).unwrap_err().ends_with("byte 1513 changed"));
        first[1513] ^= 1;
        assert_eq!((stream.accept(&first), stream.received), (Ok(()), 1));
    }
}
