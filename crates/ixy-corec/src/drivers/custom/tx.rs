//! Hands a custom port frames that are ready for a wire.

use std::sync::Arc;

use arrayvec::ArrayVec;
use ixy_packet::Segments;

use super::interface::CustomPort;
use crate::buffer::ETHERNET_HEADER;
use crate::port::{PortState, TxBackend, cause};
use crate::{Batch, FrameRef, Result};

pub(super) struct CustomTx {
    pub custom: Arc<dyn CustomPort>,
    pub port: Arc<PortState>,
    pub number: usize,
}

impl CustomTx {
    fn refusal(&self, frame: &[u8]) -> Option<&'static str> {
        match frame.len() {
            ..ETHERNET_HEADER => Some(cause::TX_MALFORMED),
            _ => (!self.port.pool.store().within_mtu(frame)).then_some(cause::TX_OVERSIZE),
        }
    }

    /// Returns how many of `frames` have left.
    fn offer(&self, frames: &[&[u8]]) -> Result<usize> {
        let sent = self.custom.send(frames).inspect_err(|error| self.port.fail(error.clone()))?;
        Ok(sent.min(frames.len()))
    }

    /// Deals with frames from row `first` on, and returns how many. Zero means that none fits.
    fn send_from(&self, batch: &Batch, first: usize) -> Result<usize> {
        let is_plain =
            |frame: &FrameRef| frame.segment_size().is_none() && self.refusal(frame).is_none();
        let plain = batch.iter().skip(first).take_while(is_plain).map(FrameRef::bytes);
        let plain: ArrayVec<_, { Batch::CAPACITY }> = plain.collect();
        if plain.is_empty() {
            return batch.get(first).map_or(Ok(0), |frame| self.send_unusual(frame));
        }
        let sent = self.offer(&plain)?;
        self.port.tx[self.number].add(sent, plain[..sent].iter().map(|frame| frame.len()).sum());
        Ok(sent)
    }

    /// Sends a coalesced frame's segments, or drops a frame that can never leave.
    fn send_unusual(&self, frame: FrameRef) -> Result<usize> {
        let refuse = |cause| {
            self.port.drop_tx(cause, 1);
            Ok(1)
        };
        let Some(size) = frame.segment_size() else {
            return refuse(self.refusal(&frame).unwrap_or(cause::TX_MALFORMED));
        };
        let Some(segments) = Segments::new(&frame, size) else {
            return refuse(cause::TX_MALFORMED);
        };
        let write = |index| {
            let mut segment = vec![0; segments.frame_len(index)];
            segments.write(index, &mut segment);
            segment
        };
        let segments: Vec<_> = (0..segments.count()).map(write).collect();
        if let Some(cause) = self.refusal(&segments[0]) {
            return refuse(cause);
        }
        let sent = self.offer(&segments.iter().map(Vec::as_slice).collect::<Vec<_>>())?;
        if sent == 0 {
            return Ok(0);
        }
        self.port.add_extra_segments(segments.len() - 1);
        self.port.tx[self.number].add(sent, segments[..sent].iter().map(Vec::len).sum());
        self.port.drop_tx(cause::TX_PARTIAL, (segments.len() - sent) as u64);
        Ok(1)
    }
}

impl TxBackend for CustomTx {
    fn send(&mut self, batch: &mut Batch) -> Result<usize> {
        self.port.health.check()?;
        for mut frame in batch.iter_mut() {
            if frame.checksums_requested() && frame.segment_size().is_none() {
                self.port.fill_checksums(&mut frame);
            }
        }
        let mut taken = 0;
        while taken < batch.len() {
            match self.send_from(batch, taken) {
                Ok(count @ 1..) => taken += count,
                Err(error) if taken == 0 => return Err(error),
                // The next call reports a failure.
                _ => break,
            }
        }
        batch.discard_rows(0, taken);
        Ok(taken)
    }

    fn reclaim(&mut self, _: &mut Batch) -> Result<usize> {
        self.port.health.check().map(|()| 0)
    }
}
