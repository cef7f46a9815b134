//! The port under load: its rate, the cost of its doorbell, and resets.

use std::time::{Duration, Instant};

use super::circuit::{BURST, Circuit, Outcome, SHORTEST_FRAME, compare, number_of};

/// The most frames on their way at once: half of a ring.
const WINDOW: u64 = 256;

/// Short frames in full bursts, which one thread both sends and receives.
pub fn rate(circuit: &mut Circuit, frames_per_second: &mut Option<u64>) -> Outcome<String> {
    const TIME: Duration = Duration::from_millis(300);
    let frame = circuit.frame(0, SHORTEST_FRAME);
    let (start, mut sent, mut received) = (Instant::now(), 0, 0);
    while start.elapsed() < TIME || received < sent {
        if start.elapsed() > TIME + circuit.patience {
            return Err(format!("only {received} of {sent} frames came back").into());
        }
        while sent + BURST as u64 <= received + WINDOW && start.elapsed() < TIME {
            (0..BURST).try_for_each(|_| circuit.outgoing.push_bytes(&frame).map(drop))?;
            circuit.flush()?;
            sent += BURST as u64;
        }
        if circuit.rx[0].recv(&mut circuit.incoming)? == 0 {
            std::thread::yield_now();
        }
        received += circuit.incoming.iter().filter(|arrival| arrival[..] == frame).count() as u64;
        circuit.incoming.clear();
    }
    let rate = received as f64 / start.elapsed().as_secs_f64();
    *frames_per_second = Some(rate as u64);
    Ok(format!("{:.2} million frames of {SHORTEST_FRAME} bytes a second", rate / 1e6))
}

/// Sends a burst with one call and with a call for each frame. Each call rings the doorbell.
pub fn doorbell(circuit: &mut Circuit, nanoseconds: &mut Option<u64>) -> Outcome<String> {
    const ROUNDS: usize = 21;
    let frame = circuit.frame(0, SHORTEST_FRAME);
    let mut time_sends = |frames_in_each: usize| -> Outcome<Duration> {
        let start = Instant::now();
        for _ in 0..BURST / frames_in_each {
            (0..frames_in_each).try_for_each(|_| circuit.outgoing.push_bytes(&frame).map(drop))?;
            circuit.flush()?;
        }
        let time = start.elapsed();
        (0..BURST).try_for_each(|_| circuit.expect("a frame", &frame).map(drop))?;
        Ok(time)
    };
    let round = |_| Ok(time_sends(1)?.saturating_sub(time_sends(BURST)?));
    let mut differences = (0..ROUNDS).map(round).collect::<Outcome<Vec<_>>>()?;
    differences.sort();
    let cost = differences[ROUNDS / 2].as_nanos() as u64 / (BURST as u64 - 1);
    *nanoseconds = Some(cost);
    Ok(format!("each further call of `send`, with its doorbell, takes {cost} ns"))
}

/// Frames may be lost over a reset, but none may be damaged, repeated or missing from the counters.
pub fn reset(circuit: &mut Circuit) -> Outcome<String> {
    const RESETS: usize = 3;
    let taken = |circuit: &Circuit| {
        let counters = circuit.control.counters();
        counters.tx_packets + counters.tx_dropped.total()
    };
    let (before, control) = (taken(circuit), circuit.control.clone());
    let mut flood = Flood::default();
    for _ in 0..RESETS {
        flood.run_until_frames_flow(circuit)?;
        std::thread::scope(|scope| -> Outcome<()> {
            let reset = scope.spawn(|| control.reset());
            while !reset.is_finished() {
                flood.step(circuit)?;
            }
            Ok(reset.join().map_err(|_| "the reset panicked")??)
        })?;
    }
    flood.run_until_frames_flow(circuit)?;
    control.stop()?;
    let (counted, Flood { sent, received, .. }) = (taken(circuit) - before, flood);
    if counted != sent {
        return Err(format!("{sent} frames were sent, and {counted} counted").into());
    }
    circuit.outgoing.clear();
    control.reset()?;
    circuit.wait_for_link();
    Ok(format!("frames flowed after each of {RESETS} resets; {received} of {sent} came back"))
}

/// Sends without waiting for frames that may have been lost.
#[derive(Default)]
struct Flood {
    sent: u64,
    received: u64,
    /// No frame with a lower number may come any more.
    due: u64,
}

impl Flood {
    fn step(&mut self, circuit: &mut Circuit) -> Outcome<()> {
        for number in self.sent + circuit.outgoing.len() as u64..self.sent + BURST as u64 {
            let frame = circuit.frame(number, SHORTEST_FRAME);
            circuit.outgoing.push_bytes(&frame)?;
        }
        self.sent += circuit.tx.send(&mut circuit.outgoing)? as u64;
        std::thread::yield_now();
        while let Some(arrival) = circuit.poll()? {
            let number = number_of(&arrival.bytes).unwrap_or(0);
            if !(self.due..self.sent).contains(&number) {
                return Err(format!("frame {number} came when frame {} was due", self.due).into());
            }
            compare("a frame", &circuit.frame(number, SHORTEST_FRAME), &arrival.bytes)?;
            (self.received, self.due) = (self.received + 1, number + 1);
        }
        Ok(())
    }

    /// Until a frame comes back that has not been sent yet.
    fn run_until_frames_flow(&mut self, circuit: &mut Circuit) -> Outcome<()> {
        let (start, goal) = (Instant::now(), self.sent + WINDOW);
        while self.due < goal {
            if start.elapsed() > circuit.patience {
                return Err("no frame came back after a reset".into());
            }
            self.step(circuit)?;
        }
        Ok(())
    }
}
