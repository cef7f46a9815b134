//! A wrapper that writes down the order in which a program saw its steps.

use std::collections::HashMap;
use std::fmt::Debug;

use ixy_scr::{Program, Stamp};

pub trait Testable: Program<Verdict: Clone + PartialEq + Debug + Send> + PartialEq + Debug {}

impl<P: Program<Verdict: Clone + PartialEq + Debug + Send> + PartialEq + Debug> Testable for P {}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Seen {
    Frame(u32),
    Tick,
    Control,
}

/// Takes frames that [`numbered`] made.
#[derive(Debug, Clone, PartialEq)]
pub struct Recorded<P> {
    program: P,
    pub steps: Vec<(Seen, Stamp)>,
}

pub fn numbered(number: usize, frame: &[u8]) -> Vec<u8> {
    [&(number as u32).to_be_bytes(), frame].concat()
}

impl<P: Testable> Recorded<P> {
    pub fn new(program: P) -> Self {
        Self { program, steps: Vec::new() }
    }

    pub fn frames(&self) -> impl Iterator<Item = usize> {
        self.steps.iter().filter_map(|(seen, _)| match seen {
            Seen::Frame(number) => Some(*number as usize),
            _ => None,
        })
    }

    /// Takes the same steps on a bare program, checks that it ends in the same state, and returns
    /// each frame's verdict.
    pub fn sequential_verdicts(
        &self,
        mut program: P,
        frames: &[Vec<u8>],
        control: &P::Control,
    ) -> HashMap<usize, P::Verdict> {
        assert!(self.steps.is_sorted_by_key(|(_, stamp)| stamp.time()));
        let mut verdicts = HashMap::new();
        for &(seen, stamp) in &self.steps {
            match seen {
                Seen::Frame(number) => {
                    let event = P::event(&frames[number as usize], 0).unwrap();
                    let earlier = verdicts.insert(number as usize, program.apply(&event, stamp));
                    assert_eq!(earlier, None, "frame {number} was applied twice");
                }
                Seen::Tick => program.tick(stamp),
                Seen::Control => program.control(control, stamp),
            }
        }
        assert_eq!(self.program, program);
        verdicts
    }
}

impl<P: Testable> Program for Recorded<P> {
    type Event = (u32, P::Event);
    type Verdict = P::Verdict;
    type Control = P::Control;

    fn event(frame: &[u8], port: usize) -> Option<Self::Event> {
        let (number, frame) = frame.split_first_chunk()?;
        Some((u32::from_be_bytes(*number), P::event(frame, port)?))
    }

    fn apply(&mut self, (number, event): &Self::Event, stamp: Stamp) -> P::Verdict {
        self.steps.push((Seen::Frame(*number), stamp));
        self.program.apply(event, stamp)
    }

    fn tick(&mut self, stamp: Stamp) {
        self.steps.push((Seen::Tick, stamp));
        self.program.tick(stamp);
    }

    fn control(&mut self, control: &P::Control, stamp: Stamp) {
        self.steps.push((Seen::Control, stamp));
        self.program.control(control, stamp);
    }
}

/// What befalls worker 0, if it has peers.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Fault {
    None,
    /// It does a little work, and the rest once its peers are done.
    Sleeps,
    /// It sleeps with a claim in hand.
    Stalls,
    /// It vanishes with a claim in hand, without even dropping its replica.
    Dies,
}
