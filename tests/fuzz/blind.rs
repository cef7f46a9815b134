//! Runs a target on mutated inputs, and saves one that makes it panic or hang.
//!
//! There is no coverage guidance. An input is kept for further mutation if the target notes an
//! outcome that is new, such as an error message or a drop cause.

use std::io::{Write, stderr};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;
use std::str::FromStr;
use std::sync::mpsc::{Receiver, RecvTimeoutError, channel};
use std::time::{Duration, Instant};
use std::{env, fs, process, thread};

use fastrand::Rng;

use crate::engine::{Input, Outcomes, Target};
use crate::mutation::mutate;

const HANG: Duration = Duration::from_secs(60);
const MAX_CORPUS: usize = 2000;

impl Target {
    pub fn fuzz(&self, name: &str) {
        let mut outcomes = Outcomes::default();
        if let Some(file) = setting::<String>("IXY_FUZZ_REPLAY") {
            return (self.run)(&load(&file), &mut outcomes);
        }
        let time = setting("IXY_FUZZ_SECONDS").map(Duration::from_secs);
        let mut rng = Rng::with_seed(setting("IXY_FUZZ_SEED").unwrap_or(0));
        let (mut corpus, start, mut tried) = ((self.seeds)(), Instant::now(), 0);
        corpus.iter().for_each(|seed| (self.run)(seed, &mut outcomes));
        let of_seeds = outcomes.0.len();
        thread::scope(|scope| {
            let (begun, inputs) = channel();
            scope.spawn(move || watch(name, &inputs));
            while time.map_or(tried < self.brief, |time| start.elapsed() < time) {
                let (input, known) = (mutate(&corpus, self.mend, &mut rng), outcomes.0.len());
                begun.send(input.clone()).unwrap();
                if catch_unwind(AssertUnwindSafe(|| (self.run)(&input, &mut outcomes))).is_err() {
                    panic!("{}", save(name, &input));
                }
                if outcomes.0.len() > known && corpus.len() < MAX_CORPUS {
                    corpus.push(input);
                }
                tried += 1;
            }
        });
        outcomes.0.iter().filter(|_| time.is_none()).for_each(|outcome| println!("{outcome}"));
        println!("{tried} inputs, {} outcomes", outcomes.0.len());
        assert!(outcomes.0.len() > of_seeds, "no mutation made a difference");
    }
}

fn watch(name: &str, inputs: &Receiver<Input>) {
    let mut current = Input::new();
    loop {
        match inputs.recv_timeout(HANG) {
            Ok(input) => current = input,
            Err(RecvTimeoutError::Disconnected) => return,
            Err(RecvTimeoutError::Timeout) => {
                // The test harness would swallow `eprintln!`.
                let _ = writeln!(stderr(), "an input hangs; {}", save(name, &current));
                process::exit(1);
            }
        }
    }
}

fn setting<T: FromStr>(name: &str) -> Option<T> {
    Some(env::var(name).ok()?.parse().unwrap_or_else(|_| panic!("{name} is malformed")))
}

/// Writes a line of hexadecimal digits for each part, and says how to try them again.
fn save(name: &str, input: &Input) -> String {
    let file = Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("fuzz-{name}.hex"));
    let line = |part: &Vec<u8>| part.iter().map(|byte| format!("{byte:02x}")).collect::<String>();
    fs::write(&file, input.iter().map(|part| line(part) + "\n").collect::<String>()).unwrap();
    format!("to repeat this, run `cargo xtask fuzz {name} --replay {}`", file.display())
}

fn load(file: &str) -> Input {
    let text = fs::read_to_string(file).unwrap_or_else(|error| panic!("{file}: {error}"));
    let byte = |digits| u8::from_str_radix(str::from_utf8(digits).unwrap(), 16).unwrap();
    text.lines().map(|line| line.as_bytes().chunks(2).map(byte).collect()).collect()
}
