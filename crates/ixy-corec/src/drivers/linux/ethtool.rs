//! What an interface's driver tells through the ethtool ioctl.
#![allow(unsafe_code)]

use super::interface::Interface;
use crate::{Link, Result};

// From `linux/ethtool.h`.
const GET_SETTINGS: u32 = 0x01;
const GET_DRIVER: u32 = 0x03;
const GET_RINGS: u32 = 0x10;
const GET_STRINGS: u32 = 0x1b;
const GET_STATISTICS: u32 = 0x1d;
const GET_CHANNELS: u32 = 0x3c;
const STATISTICS_NAMES: u32 = 1;
/// The words of a driver's or a statistic's name.
const NAME_WORDS: usize = 8;

/// The kernel takes no buffer size with these queries. This is room for several times the
/// statistics of a driver with all its queues on, and only the pages that it writes cost memory.
const MOST_STATISTICS: usize = 1 << 17;

/// What drivers call the frames for which the NIC had no descriptor, or no room of its own.
const MISSED: [&str; 3] = ["rx_missed_errors", "rx_no_dma_resources", "rx_out_of_buffer"];

/// An interface's queues.
#[derive(Clone, Copy)]
pub(super) struct Channels {
    pub rx: usize,
    pub tx: usize,
    pub most_rx: usize,
}

impl Interface {
    pub fn link(&self) -> Result<Link> {
        let up = self.is_running()?;
        // `struct ethtool_cmd` has the two halves of the speed in its words 3 and 7.
        let half =
            |word: u32| u32::from(u16::from_ne_bytes([0, 1].map(|at| word.to_ne_bytes()[at])));
        let speed = self.ask(GET_SETTINGS).map(|words| half(words[7]) << 16 | half(words[3]));
        Ok(Link { up, speed: speed.filter(|&speed| up && speed != 0 && speed != u32::MAX) })
    }

    pub fn driver(&self) -> Option<String> {
        Some(text(&self.ask(GET_DRIVER)?[1..][..NAME_WORDS]))
    }

    /// `None` if the driver does not say.
    pub fn channels(&self) -> Option<Channels> {
        let [_, most_rx, _, _, most_combined, rx, tx, _, combined, ..] =
            self.ask(GET_CHANNELS)?.map(|word| word as usize);
        let (rx, tx) = (rx + combined, tx + combined);
        (rx > 0).then_some(Channels { rx, tx: tx.max(1), most_rx: rx.max(most_rx + most_combined) })
    }

    /// The descriptors in each of the NIC's receive rings; zero for an interface without any.
    pub fn device_ring_size(&self) -> usize {
        self.ask(GET_RINGS).map_or(0, |words| words[5] as usize)
    }

    /// The frames that the NIC has dropped for lack of room. `None` if the driver does not say.
    pub fn missed(&self) -> Option<u64> {
        let driver = self.ask(GET_DRIVER)?;
        (1..MOST_STATISTICS / 4).contains(&(driver[45] as usize)).then_some(())?;
        let list = |header: &[u32], words_each| {
            let mut words = vec![0; 3 + MOST_STATISTICS * words_each];
            words[..header.len()].copy_from_slice(header);
            // SAFETY: both commands only read, and there is room for four times the statistics that
            // the driver has just announced.
            let ask = |request: super::request::Request| unsafe {
                request.ethtool(&self.socket, &mut words)
            };
            self.by_name(ask).ok().map(|()| words)
        };
        let names = list(&[GET_STRINGS, STATISTICS_NAMES], NAME_WORDS)?;
        let values = list(&[GET_STATISTICS], 2)?;
        // Older versions of i40e have them among the drops, which for other drivers are the stack's.
        let is_i40e = text(&driver[1..][..NAME_WORDS]) == "i40e";
        let is_missed =
            |name: String| MISSED.contains(&&*name) || (is_i40e && name == "rx_dropped");
        let value = |words: &[u32]| {
            let (low, high) = if cfg!(target_endian = "big") { (1, 0) } else { (0, 1) };
            u64::from(words[high]) << 32 | u64::from(words[low])
        };
        let count = Some(names[2] as usize).filter(|&count| count == values[1] as usize)?;
        let statistics = names[3..].chunks(NAME_WORDS).zip(values[2..].chunks(2)).take(count);
        let missed = statistics.filter(|(name, _)| is_missed(text(name)));
        missed.map(|(_, words)| value(words)).reduce(u64::wrapping_add)
    }

    /// Sends one of the commands whose answer has a fixed size.
    fn ask(&self, command: u32) -> Option<[u32; 64]> {
        let mut words = [0; 64];
        words[0] = command;
        // SAFETY: these commands only read, and the longest answer has 49 words.
        self.by_name(|request| unsafe { request.ethtool(&self.socket, &mut words) }).ok()?;
        Some(words)
    }
}

fn text(words: &[u32]) -> String {
    let bytes = words.iter().flat_map(|word| word.to_ne_bytes());
    bytes.take_while(|&byte| byte != 0).map(char::from).collect()
}
