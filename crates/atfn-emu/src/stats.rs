//! What really happened to the frames, whatever the chip's own counters say.

/// Why the NIC dropped a frame.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum DropCause {
    /// Its queue had no free descriptor.
    NoDescriptor,
    /// It was longer than the driver allows.
    Oversize,
    /// The address or VLAN filters refused it.
    Filtered,
    /// It was steered to a queue that is not running.
    QueueDisabled,
    /// It was looped back, or held by A-TFN, while the receiver was off.
    ReceiverOff,
    /// Its flow was moving, and A-TFN held as many frames as it may.
    TooManyHeld,
    /// Its descriptor or buffer could not be reached.
    RxDma,
    /// It was transmitted with the link down.
    LinkDown,
    /// The sink had failed.
    SinkFailed,
    /// Its transmit descriptors were invalid.
    BadTransmit,
    /// The source passed over it, since it cannot be made an Ethernet frame.
    LinkType,
    /// It was damaged on the wire.
    Damaged,
}

impl DropCause {
    const ALL: [Self; 12] = [
        Self::NoDescriptor,
        Self::Oversize,
        Self::Filtered,
        Self::QueueDisabled,
        Self::ReceiverOff,
        Self::TooManyHeld,
        Self::RxDma,
        Self::LinkDown,
        Self::SinkFailed,
        Self::BadTransmit,
        Self::LinkType,
        Self::Damaged,
    ];

    /// The cause in snake case, for reports.
    pub fn name(self) -> &'static str {
        match self {
            Self::NoDescriptor => "no_descriptor",
            Self::Oversize => "oversize",
            Self::Filtered => "filtered",
            Self::QueueDisabled => "queue_disabled",
            Self::ReceiverOff => "receiver_off",
            Self::TooManyHeld => "too_many_held",
            Self::RxDma => "rx_dma",
            Self::LinkDown => "link_down",
            Self::SinkFailed => "sink_failed",
            Self::BadTransmit => "bad_transmit",
            Self::LinkType => "link_type",
            Self::Damaged => "damaged",
        }
    }

    /// Whether the frame was on its way in.
    pub fn is_receive(self) -> bool {
        !matches!(self, Self::LinkDown | Self::SinkFailed | Self::BadTransmit)
    }
}

/// Counts since the NIC was built; no reset clears them. Bytes leave out the CRC.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Stats {
    /// Frames delivered to receive descriptors.
    pub rx_packets: u64,
    /// Their bytes, as they were on the wire.
    pub rx_bytes: u64,
    /// Frames put on the wire, or looped back.
    pub tx_packets: u64,
    /// Their bytes, padding included.
    pub tx_bytes: u64,
    /// `rx_packets` by queue, up to the last queue that had any.
    pub rx_queue_packets: Vec<u64>,
    /// `tx_packets` by queue, likewise.
    pub tx_queue_packets: Vec<u64>,
    /// MSI-X messages sent.
    pub interrupts: u64,
    /// Driver mistakes, also those beyond the ones that are kept.
    pub violations: u64,
    /// Writes, resets and changes of mappings that were ignored because they did not come through
    /// the handle that had [reserved](crate::Nic::reserve) the NIC.
    pub refused_writes: u64,
    dropped: [u64; DropCause::ALL.len()],
}

impl Stats {
    /// The frames dropped for one cause.
    pub fn dropped(&self, cause: DropCause) -> u64 {
        self.dropped[cause as usize]
    }

    /// The causes that have occurred, with their counts.
    pub fn drops(&self) -> impl Iterator<Item = (DropCause, u64)> + use<> {
        DropCause::ALL.into_iter().zip(self.dropped).filter(|&(_, count)| count > 0)
    }

    /// These counts, with the packets that the source has passed over.
    pub(crate) fn with_skipped(&self, skipped: u64) -> Self {
        let mut stats = self.clone();
        stats.dropped[DropCause::LinkType as usize] = skipped;
        stats
    }

    /// Takes back frames that were counted as sent, and that a failed sink has not written.
    pub(crate) fn count_unwritten(&mut self, frames: u64) {
        let frames = frames.min(self.tx_packets);
        self.tx_packets -= frames;
        self.dropped[DropCause::SinkFailed as usize] += frames;
    }

    pub(crate) fn count_drop(&mut self, cause: DropCause) {
        self.dropped[cause as usize] += 1;
    }

    #[inline]
    pub(crate) fn count_received(&mut self, queue: u16, len: usize) {
        self.rx_packets += 1;
        self.rx_bytes += len as u64;
        count_in(&mut self.rx_queue_packets, queue);
    }

    #[inline]
    pub(crate) fn count_sent(&mut self, queue: u16, len: usize) {
        self.tx_packets += 1;
        self.tx_bytes += len as u64;
        count_in(&mut self.tx_queue_packets, queue);
    }
}

#[inline]
fn count_in(counts: &mut Vec<u64>, queue: u16) {
    let queue = usize::from(queue);
    if queue >= counts.len() {
        counts.resize(queue + 1, 0);
    }
    counts[queue] += 1;
}
