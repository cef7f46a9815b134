//! The Ethernet addresses of next hops, and the questions for those that are not known.
//!
//! An answer may reach any worker, so all share this one table, under a lock.

use std::collections::hash_map::Entry;
use std::collections::{BTreeMap, HashMap};
use std::hash::BuildHasher;
use std::net::IpAddr;
use std::time::Duration;

use super::station::Station;
use super::waiting::{Held, Waiting};
use crate::MacAddress;

const MAX_NEIGHBOURS: usize = 16_384;
/// Stations that were not asked for are noted only while the table is smaller than this.
const MAX_STRANGERS: usize = MAX_NEIGHBOURS / 4;
/// Enough for the fragments of the largest datagram.
const HELD_FOR_EACH: usize = 64;

// The defaults of RFC 4861, section 10, which serve for ARP too.
const REACHABLE_TIME: Duration = Duration::from_secs(30);
const RETRANSMIT_TIME: Duration = Duration::from_secs(1);
const MAX_QUESTIONS: u8 = 3;
const FORGET_TIME: Duration = Duration::from_secs(300);

#[derive(Debug, Default)]
pub(super) struct Neighbours {
    known: HashMap<Station, Known>,
    /// Each of these has a packet waiting, which bounds their number.
    sought: HashMap<Station, Sought>,
    /// By port.
    waiting: BTreeMap<usize, Waiting>,
}

#[derive(Debug)]
struct Known {
    mac: MacAddress,
    /// When it was last heard of, or asked for.
    since: Duration,
    unanswered: u8,
    used: bool,
}

#[derive(Debug)]
struct Sought {
    asked: Duration,
    unanswered: u8,
    held: usize,
}

/// What became of a packet that was to wait.
pub(super) enum Hold {
    /// It is the first for its next hop, so the caller asks.
    Ask,
    Waiting,
    Full,
}

impl Neighbours {
    pub fn get(&mut self, station: Station) -> Option<MacAddress> {
        let known = self.known.get_mut(&station)?;
        known.used = true;
        Some(known.mac)
    }

    /// Keeps a packet until its next hop has answered. Also returns how many were dropped for it.
    pub fn hold(&mut self, port: usize, held: Held, sender: IpAddr) -> (Hold, usize) {
        let (station, asked) = (Station { port, address: held.next_hop }, held.since);
        if self.sought.get(&station).is_some_and(|sought| sought.held == HELD_FOR_EACH) {
            return (Hold::Full, 0);
        }
        let (sender_hash, mut evicted) = (self.sought.hasher().hash_one(sender), 0);
        let is_held = self.waiting.entry(port).or_default().push(held, sender_hash, |old| {
            evicted += 1;
            if let Entry::Occupied(mut sought) =
                self.sought.entry(Station { port, address: old.next_hop })
            {
                sought.get_mut().held -= 1;
                if sought.get().held == 0 {
                    sought.remove();
                }
            }
        });
        if !is_held {
            return (Hold::Full, evicted);
        }
        let sought = self.sought.entry(station).or_insert(Sought { asked, unanswered: 1, held: 0 });
        sought.held += 1;
        (if sought.held == 1 { Hold::Ask } else { Hold::Waiting }, evicted)
    }

    /// Notes the address of a station that is sought, is known, or `is_asking` for this host. Returns
    /// the packets that have waited for it.
    pub fn learn(
        &mut self,
        station: Station,
        mac: MacAddress,
        is_asking: bool,
        now: Duration,
    ) -> Vec<Held> {
        let (is_sought, is_known) =
            (self.sought.remove(&station).is_some(), self.known.contains_key(&station));
        if is_sought && self.known.len() >= MAX_NEIGHBOURS {
            self.forget_half();
        }
        if is_sought || is_known || (is_asking && self.known.len() < MAX_STRANGERS) {
            self.known.insert(station, Known { mac, since: now, unanswered: 0, used: false });
        }
        let waiting = self.waiting.get_mut(&station.port).filter(|_| is_sought);
        waiting.map_or_else(Vec::new, |waiting| waiting.take(|hop| hop == station.address))
    }

    /// Those that are not in use go first. Any that is still needed is asked for again.
    fn forget_half(&mut self) {
        self.known.retain(|_, known| known.used);
        let surplus = self.known.len().saturating_sub(MAX_NEIGHBOURS / 2);
        self.known.extract_if(|_, _| true).take(surplus).for_each(drop);
    }

    /// Returns the stations to ask again, and the packets of those that have never answered.
    pub fn age(&mut self, now: Duration) -> (Vec<Station>, Vec<Held>) {
        let (mut ask, sought_before) = (Vec::new(), self.sought.len());
        let mut ask_again = |station, since: &mut Duration, unanswered: &mut u8| {
            if now.saturating_sub(*since) < RETRANSMIT_TIME {
                return true;
            }
            (*since, *unanswered) = (now, *unanswered + 1);
            ask.extend((*unanswered <= MAX_QUESTIONS).then_some(station));
            *unanswered <= MAX_QUESTIONS
        };
        self.known.retain(|&station, known| {
            match (known.unanswered, now.saturating_sub(known.since)) {
                (0, age) if !known.used => age < FORGET_TIME,
                (0, age) if age < REACHABLE_TIME => true,
                _ => ask_again(station, &mut known.since, &mut known.unanswered),
            }
        });
        self.sought.retain(|&station, sought| {
            ask_again(station, &mut sought.asked, &mut sought.unanswered)
        });
        (ask, if self.sought.len() < sought_before { self.take_unsought() } else { Vec::new() })
    }

    /// Gives up on every packet that waits.
    pub fn abandon(&mut self) -> Vec<Held> {
        self.sought.clear();
        self.take_unsought()
    }

    fn take_unsought(&mut self) -> Vec<Held> {
        let take = |(&port, waiting): (&usize, &mut Waiting)| {
            waiting.take(|address| !self.sought.contains_key(&Station { port, address }))
        };
        self.waiting.iter_mut().flat_map(take).collect()
    }
}
