//! Ethernet addresses of next hops, and the frames that wait for one.
//!
//! An answer may reach any worker, so there is one table, under a lock. Workers forward from a
//! [`Cache`] of their own, which they empty at each tick.

use std::collections::HashMap;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use ixy_nf::{Frame, MacAddress};

use super::packet::Station;
use super::prefix_table::left_aligned;

/// The most frames that wait at a time, for which the pool needs room.
pub const HELD_FRAMES: usize = 512;
const HELD_FRAMES_EACH: usize = 32;
const MAX_NEIGHBOURS: usize = 16_384;

// The defaults of RFC 4861, section 10, which serve for ARP too.
const REACHABLE_TIME: Duration = Duration::from_secs(30);
const RETRANSMIT_TIME: Duration = Duration::from_secs(1);
const MAX_QUESTIONS: u8 = 3;
const FORGET_TIME: Duration = Duration::from_secs(300);

/// A frame that waits, and the port that it came from.
pub struct Held {
    pub frame: Frame,
    pub port: u8,
}

pub enum Hold {
    /// The answer has come meanwhile.
    Known(MacAddress, Held),
    /// The frame is the first to wait, so the caller asks.
    Ask,
    Waiting,
    Full(Held),
}

pub struct Neighbours {
    fixed: HashMap<Station, MacAddress>,
    table: Mutex<Table>,
}

#[derive(Default)]
struct Table {
    entries: HashMap<Station, Entry>,
    held: usize,
}

#[derive(Default)]
struct Entry {
    mac: Option<MacAddress>,
    /// When it was last heard of, or asked for.
    since: Duration,
    unanswered: u8,
    used: bool,
    held: Vec<Held>,
}

impl Neighbours {
    pub fn new(fixed: Vec<(Station, MacAddress)>) -> Self {
        Self { fixed: fixed.into_iter().collect(), table: Mutex::default() }
    }

    fn table(&self) -> MutexGuard<'_, Table> {
        self.table.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn get(&self, station: Station) -> Option<MacAddress> {
        self.fixed.get(&station).copied().or_else(|| {
            let mut table = self.table();
            let entry = table.entries.get_mut(&station)?;
            entry.used = true;
            entry.mac
        })
    }

    /// Keeps a frame until `station` has answered.
    pub fn hold(&self, station: Station, frame: Held, now: Duration) -> Hold {
        let table = &mut *self.table();
        let (mac, held) = table.entries.get(&station).map_or((None, 0), |e| (e.mac, e.held.len()));
        if let Some(mac) = mac {
            return Hold::Known(mac, frame);
        }
        if held == HELD_FRAMES_EACH || table.held == HELD_FRAMES {
            return Hold::Full(frame);
        }
        let asked = || Entry { since: now, unanswered: 1, ..Entry::default() };
        table.entries.entry(station).or_insert_with(asked).held.push(frame);
        table.held += 1;
        if held == 0 { Hold::Ask } else { Hold::Waiting }
    }

    /// Notes the address of a station that was asked for or is known, and returns the frames that
    /// have waited for it. Strangers cannot fill the table.
    pub fn learn(&self, station: Station, mac: MacAddress, now: Duration) -> Vec<Held> {
        let table = &mut *self.table();
        let Some(entry) = table.entries.get_mut(&station) else { return Vec::new() };
        let heard = Entry { mac: Some(mac), since: now, ..Entry::default() };
        let held = std::mem::replace(entry, heard).held;
        table.held -= held.len();
        held
    }

    /// Returns the stations to ask again, and the frames of those that have never answered.
    pub fn age(&self, now: Duration) -> (Vec<Station>, Vec<Held>) {
        let (mut ask, mut failed) = (Vec::new(), Vec::new());
        let table = &mut *self.table();
        let forget_time =
            if table.entries.len() > MAX_NEIGHBOURS { Duration::ZERO } else { FORGET_TIME };
        table.entries.retain(|&station, entry| {
            let age = now.saturating_sub(entry.since);
            match entry.unanswered {
                0 if !entry.used => return age < forget_time,
                0 if age < REACHABLE_TIME => return true,
                1.. if age < RETRANSMIT_TIME => return true,
                MAX_QUESTIONS => {
                    failed.append(&mut entry.held);
                    return false;
                }
                _ => ask.push(station),
            }
            (entry.since, entry.unanswered) = (now, entry.unanswered + 1);
            true
        });
        table.held -= failed.len();
        (ask, failed)
    }

    /// Gives up on every frame that waits.
    pub fn abandon(&self) -> Vec<Held> {
        let table = &mut *self.table();
        table.held = 0;
        table.entries.extract_if(|_, entry| entry.mac.is_none()).flat_map(|(_, e)| e.held).collect()
    }
}

const CACHE_BITS: u32 = 10;

/// One worker's recent next hops. A collision costs a visit to the table and no more.
pub struct Cache(Box<[Option<(Station, MacAddress)>; 1 << CACHE_BITS]>);

impl Cache {
    pub fn new() -> Self {
        Self(Box::new([None; _]))
    }

    #[inline]
    pub fn get(&mut self, station: Station, neighbours: &Neighbours) -> Option<MacAddress> {
        let bits = left_aligned(station.address);
        let folded = (bits >> 96) as u32 ^ (bits >> 64) as u32 ^ bits as u32;
        let hash = (folded ^ u32::from(station.port) << 16).wrapping_mul(0x9e37_79b1);
        let slot = &mut self.0[(hash >> (32 - CACHE_BITS)) as usize];
        if slot.is_none_or(|(cached, _)| cached != station) {
            *slot = Some((station, neighbours.get(station)?));
        }
        slot.map(|(_, mac)| mac)
    }

    pub fn clear(&mut self) {
        self.0.fill(None);
    }
}
