//! Runs a target under libFuzzer, which keeps the inputs that reach new code.
//!
//! To libFuzzer an input is one string of bytes. Each part stands in it behind its length.
#![cfg_attr(not(fuzzing), expect(dead_code, reason = "only libFuzzer asks for mutations"))]

use std::sync::OnceLock;
use std::{env, process};

use fastrand::Rng;

use crate::engine::{Input, Outcomes, Target};
use crate::mutation::{self, MAX_PART_LEN, MAX_PARTS};

type Targets = &'static [(&'static str, Target)];

/// The target that the environment names, and its seeds.
fn chosen(targets: Targets) -> &'static (&'static Target, Vec<Input>) {
    static CHOSEN: OnceLock<(&Target, Vec<Input>)> = OnceLock::new();
    CHOSEN.get_or_init(|| {
        let wanted = env::var("IXY_FUZZ_TARGET").unwrap_or_default();
        let Some((_, target)) = targets.iter().find(|(name, _)| *name == wanted) else {
            let names: Vec<_> = targets.iter().map(|&(name, _)| name).collect();
            eprintln!("error: set IXY_FUZZ_TARGET to one of {}", names.join(", "));
            process::exit(2);
        };
        (target, (target.seeds)())
    })
}

pub fn run(targets: Targets, bytes: &[u8]) {
    let ((target, _), input) = (chosen(targets), decode(bytes));
    if !input.is_empty() {
        (target.run)(&input, &mut Outcomes::default());
    }
}

/// Changes the input in the first `len` bytes of `buffer`, and returns its new length.
///
/// `guess` is libFuzzer's own mutation, which knows the values that the target has compared with.
pub fn mutate(
    targets: Targets,
    buffer: &mut [u8],
    len: usize,
    seed: u32,
    guess: fn(&mut [u8], usize, usize) -> usize,
) -> usize {
    let ((target, seeds), mut rng) = (chosen(targets), Rng::with_seed(seed.into()));
    let (mut input, seed) = (decode(&buffer[..len]), rng.choice(seeds).unwrap().clone());
    if input.is_empty() || rng.u8(..32) == 0 {
        input = seed;
    } else if rng.bool() {
        input =
            mutation::mutate(&[input.clone(), input.clone(), input, seed], target.mend, &mut rng);
    } else {
        let part = rng.usize(..input.len());
        let (part, mut bytes) = (&mut input[part], [0; MAX_PART_LEN]);
        bytes[..part.len()].copy_from_slice(part);
        let len = guess(&mut bytes, part.len(), MAX_PART_LEN);
        *part = bytes[..len].to_vec();
        if rng.u8(..4) > 0 {
            (target.mend)(part, &mut rng);
        }
    }
    let bytes = encode(&input);
    let len = bytes.len().min(buffer.len());
    buffer[..len].copy_from_slice(&bytes[..len]);
    len
}

fn encode(input: &Input) -> Vec<u8> {
    input.iter().flat_map(|part| [&(part.len() as u16).to_le_bytes(), &part[..]].concat()).collect()
}

/// Any bytes are an input, since libFuzzer also splices and shortens them.
fn decode(mut bytes: &[u8]) -> Input {
    let parts = std::iter::from_fn(|| {
        let (len, rest) = bytes.split_first_chunk()?;
        let len = usize::from(u16::from_le_bytes(*len)).min(rest.len()).min(MAX_PART_LEN);
        bytes = &rest[len..];
        Some(rest[..len].to_vec())
    });
    parts.take(MAX_PARTS).collect()
}
