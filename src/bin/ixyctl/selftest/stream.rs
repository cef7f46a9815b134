//! Numbered frames of every size, which must come back intact and in order.

use super::circuit::{BURST, Circuit, Outcome, SHORTEST_FRAME, compare, number_of};

pub struct Stream {
    longest_frame: usize,
    pub sent: u64,
    pub received: u64,
}

impl Stream {
    pub fn new(circuit: &Circuit) -> Self {
        Self { longest_frame: circuit.longest_frame(), sent: 0, received: 0 }
    }

    /// Keeps one burst on its way: few enough frames that no ring or packet buffer overflows.
    pub fn exchange(&mut self, circuit: &mut Circuit, frames: u64) -> Outcome<String> {
        while self.received < frames {
            let window_end = frames.min(self.received + BURST as u64);
            for number in self.sent..window_end {
                let frame = self.frame(circuit, number);
                circuit.outgoing.push_bytes(&frame)?;
            }
            circuit.flush()?;
            self.sent = window_end;

            let (due, what) = (self.received, format!("frame {}", self.received));
            let arrival = circuit.receive(&what)?;
            if let Some(number) = number_of(&arrival.bytes).filter(|&number| number != due) {
                return Err(format!("frame {number} came when {what} was due").into());
            }
            compare(&what, &self.frame(circuit, due), &arrival.bytes)?;
            self.received += 1;
        }
        Ok(format!("{frames} of up to {} bytes came back intact and in order", self.longest_frame))
    }

    /// The size steps down from the longest.
    fn frame(&self, circuit: &Circuit, number: u64) -> Vec<u8> {
        let sizes = (self.longest_frame - SHORTEST_FRAME + 1) as u64;
        circuit.frame(number, self.longest_frame - (number % sizes) as usize)
    }
}
