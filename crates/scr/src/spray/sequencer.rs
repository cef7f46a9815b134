//! What a switch would do, in software.

use std::marker::PhantomData;
use std::time::Duration;

use super::wire::{self, Content, HEADER_SIZE};
use crate::config::within;
use crate::program::nanos;
use crate::{Config, Error, Program};

/// Numbers frames, and makes the prefix that carries their history to the cores in turn.
#[derive(Debug)]
pub struct Sequencer<P> {
    /// The header and the ring of records, as last sent.
    prefix: Vec<u8>,
    cores: u8,
    records: u8,
    next_core: u8,
    next_record: u8,
    next_sequence: u32,
    start_time: u64,
    program: PhantomData<fn(P)>,
}

/// What goes before a frame, and where the whole must go.
#[derive(Debug, Clone, Copy)]
#[non_exhaustive]
pub struct Prefix<'a> {
    /// The core whose turn it is. [`RSS_KEY`](super::RSS_KEY) steers by the same number.
    pub core: usize,
    /// The spare headers and the history.
    pub bytes: &'a [u8],
}

impl<P: Program> Sequencer<P> {
    /// A sequencer for `cores` replicas, whose frames carry `records` records, their own included.
    ///
    /// That is at least `cores`. Each further `cores` records let a replica ride out one more lost
    /// frame in a row without asking its peers.
    pub fn new(cores: usize, records: usize, config: &Config) -> Result<Self, Error> {
        config.validate(cores)?;
        within("the number of records per frame", records, cores..=255)?;
        let size = HEADER_SIZE + records * wire::record_size::<P>();
        within("the size of the history prefix", size, HEADER_SIZE..=9000)?;
        Ok(Self {
            prefix: vec![0; size],
            cores: cores as u8,
            records: records as u8,
            next_core: 0,
            next_record: 0,
            next_sequence: config.first_sequence,
            start_time: config.start_nanos(),
            program: PhantomData,
        })
    }

    /// The bytes that every frame grows by.
    pub fn prefix_len(&self) -> usize {
        self.prefix.len()
    }

    /// Sequences a frame that arrived on `port` at `now`. Send the prefix and the frame as one.
    pub fn frame(&mut self, frame: &[u8], port: usize, now: Duration) -> Prefix<'_> {
        let event = P::event(frame, port);
        self.next(event.as_ref().map_or(Content::Nothing, Content::Event), now, frame.len())
    }

    /// Sequences a tick. The prefix is the whole frame.
    pub fn tick(&mut self, now: Duration) -> Prefix<'_> {
        self.next(Content::Tick, now, 0)
    }

    /// Sequences a control event. The prefix is the whole frame.
    pub fn control(&mut self, control: &P::Control, now: Duration) -> Prefix<'_> {
        self.next(Content::Control(control), now, 0)
    }

    fn next(
        &mut self,
        content: Content<&P::Event, &P::Control>,
        now: Duration,
        frame_length: usize,
    ) -> Prefix<'_> {
        let (core, sequence, size) = (self.next_core, self.next_sequence, wire::record_size::<P>());
        let record = &mut self.prefix[HEADER_SIZE + usize::from(self.next_record) * size..][..size];
        wire::write_record::<P>(record, self.start_time.saturating_add(nanos(now)), content);
        self.next_core = (core + 1) % self.cores;
        self.next_record = (self.next_record + 1) % self.records;
        self.next_sequence = sequence.wrapping_add(1);
        wire::write_header::<P>(&mut self.prefix, core, sequence, self.next_record, frame_length);
        Prefix { core: core.into(), bytes: &self.prefix }
    }
}
