//! What a target is. The modules `blind` and `guided` run one.

use std::collections::BTreeSet;
use std::fmt::Display;

use fastrand::Rng;

/// What a target is fed in turn: frames, messages, or the pieces of a file.
pub type Input = Vec<Vec<u8>>;

pub struct Target {
    /// Well-formed inputs to start from.
    pub seeds: fn() -> Vec<Input>,
    /// Puts a mutated part's checksums or lengths right, so that it gets past the first checks.
    pub mend: fn(&mut [u8], &mut Rng),
    pub run: fn(&Input, &mut Outcomes),
    /// How many inputs the brief run tries.
    #[cfg_attr(not(test), expect(dead_code))]
    pub brief: usize,
}

pub fn leave(_part: &mut [u8], _rng: &mut Rng) {}

#[derive(Default)]
pub struct Outcomes(pub BTreeSet<String>);

impl Outcomes {
    /// Numbers make no difference, nor does what lies between the first and last backquote.
    pub fn note(&mut self, outcome: impl Display) {
        let text = outcome.to_string();
        let mut pieces = text.split('`');
        let unquoted = [pieces.next(), pieces.next_back()].into_iter().flatten();
        let words = unquoted.flat_map(|text| text.split([' ', ':']));
        let words = words.filter(|word| !word.contains(|letter: char| letter.is_ascii_digit()));
        self.0.insert(words.collect::<Vec<_>>().join(" "));
    }

    /// Notes an error, or gives the value.
    pub fn check<T>(&mut self, result: Result<T, impl Display>) -> Option<T> {
        result.map_err(|error| self.note(error)).ok()
    }
}

/// A text file as an input.
pub fn lines(text: &str) -> Input {
    text.lines().map(Vec::from).collect()
}
