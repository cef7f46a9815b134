//! Lone frames, which an X710 shows only when its vector fires.

use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use nix::poll::{PollFd, PollFlags, ppoll};

use super::circuit::{Circuit, Outcome, SHORTEST_FRAME, compare};

const FRAMES: usize = 100;
/// The driver's watchdog brings a hidden frame out after 100 ms or more. A busy machine can delay
/// a frame as long, but not one in four.
const HIDDEN: Duration = Duration::from_millis(90);

pub fn by_polling(circuit: &mut Circuit) -> Outcome<String> {
    time_lone_frames(circuit, |circuit, what, frame| circuit.echo(what, frame).map(drop))
}

pub fn by_interrupt(circuit: &mut Circuit) -> Outcome<String> {
    time_lone_frames(circuit, |circuit, what, frame| {
        circuit.rx[0].arm()?;
        circuit.send(frame)?;
        loop {
            let descriptor = PollFd::new(circuit.rx[0].as_fd(), PollFlags::POLLIN);
            let has_fired = ppoll(&mut [descriptor], Some(circuit.patience.into()), None)? > 0;
            let mut arrival = circuit.poll()?;
            while arrival.is_none() && !circuit.rx[0].arm()? {
                arrival = circuit.poll()?;
            }
            match (has_fired, arrival) {
                (true, Some(arrival)) => return compare(what, frame, &arrival.bytes),
                // The interrupt was for an earlier frame, or a foreign one.
                (true, None) => {}
                (false, Some(_)) => return Err(format!("{what} raised no interrupt").into()),
                (false, None) => return Err(format!("{what} did not come back").into()),
            }
        }
    })
}

fn time_lone_frames(
    circuit: &mut Circuit,
    send_round: impl Fn(&mut Circuit, &str, &[u8]) -> Outcome<()>,
) -> Outcome<String> {
    let mut times = Vec::new();
    for number in 0..FRAMES as u64 {
        // Pauses of up to 1.5 ms, so that frames meet the vector in each of its states.
        let pause = Instant::now() + Duration::from_micros(number * 379 % 1500);
        while Instant::now() < pause {
            if circuit.poll()?.is_some() {
                return Err("a frame came back twice".into());
            }
        }
        let (frame, start) = (circuit.frame(number, SHORTEST_FRAME), Instant::now());
        send_round(circuit, &format!("lone frame {number}"), &frame)?;
        times.push(start.elapsed());
    }
    judge(times)
}

pub fn judge(mut times: Vec<Duration>) -> Outcome<String> {
    times.sort();
    let (count, hidden) = (times.len(), times.iter().filter(|&&time| time >= HIDDEN).count());
    if hidden > count / 4 {
        return Err(format!("{hidden} of {count} lone frames stayed hidden for {HIDDEN:?}").into());
    }
    let [median, longest] = [times[count / 2], times[count - 1]].map(|time| time.as_micros());
    Ok(format!("{count} lone frames took {median} µs in the median, and {longest} µs at most"))
}
