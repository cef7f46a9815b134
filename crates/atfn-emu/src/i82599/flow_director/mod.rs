//! Flow Director: a hash table of filters, which overrides RSS.
//!
//! The driver computes a filter's bucket and the chip a frame's, so a filter in the wrong bucket
//! matches nothing. A *perfect* filter then compares the fields, a *signature* filter only a second
//! hash of them.

mod fields;

use std::mem::take;

use self::fields::Fields;
use super::regs::{FDIRCMD, FDIRCTRL, RXPBSIZE};
use crate::Rule;
use crate::core::Core;
use crate::frame::Frame;
use crate::route::Route;

/// The interrupt cause for a table that is nearly full.
pub const NEARLY_FULL: u32 = 1 << 16;

const FDIRHASH: u32 = 0x0EE28;
const FDIRFREE: u32 = 0x0EE38;
const FDIRUSTAT: u32 = 0x0EE50;
const FDIRFSTAT: u32 = 0x0EE54;
const FDIRMATCH: u32 = 0x0EE58;
const FDIRMISS: u32 = 0x0EE5C;
const FDIRHKEY: u32 = 0x0EE68;
const FDIRSKEY: u32 = 0x0EE6C;

const CTRL_SIZE: u32 = 3;
const CTRL_INIT_DONE: u32 = 1 << 3;
const CTRL_PERFECT: u32 = 1 << 4;

const CMD: u32 = 3;
const CMD_ADD: u32 = 1;
const CMD_REMOVE: u32 = 2;
const CMD_QUERY: u32 = 3;
const CMD_VALID: u32 = 1 << 2;
const CMD_UPDATE: u32 = 1 << 3;
const CMD_CLEAR_TABLE: u32 = 1 << 8;
const CMD_DROP: u32 = 1 << 9;
const CMD_QUEUE_ENABLE: u32 = 1 << 15;

const PACKET_BUFFER_KIB: u32 = 512;

struct Filter {
    /// The signature, or the driver's number for a perfect filter.
    id: u16,
    /// Those of a perfect filter.
    fields: Option<Fields>,
    command: u32,
}

#[derive(Default)]
pub struct FlowDirector {
    /// Empty until the table has been started.
    buckets: Vec<Vec<Filter>>,
    free: usize,
    /// Started, and not cleared since.
    in_use: bool,
    /// Filters added and removed, the same for failures, and frames that matched and missed.
    done: [u16; 2],
    failed: [u8; 2],
    matched: u32,
    missed: u32,
}

impl FlowDirector {
    pub fn write_control(&mut self, core: &mut Core, control: u32) {
        let size = control & CTRL_SIZE;
        core.regs.switch(FDIRCTRL, CTRL_INIT_DONE, size != 0);
        if size == 0 {
            return *self = Self::default();
        }
        if self.in_use && !core.mapped {
            // An erratum, from `ixgbe_reinit_fdir_tables_82599`.
            let detail = format_args!("Flow Director was started again without FDIRCMD.CLEARHT");
            core.violate(Rule::Sequence, detail);
        }
        let (table, frames) = (32 << size, core.regs.get(RXPBSIZE) >> 10);
        if table + frames > PACKET_BUFFER_KIB {
            let detail = format_args!(
                "Flow Director's {table} KiB do not fit beside a receive buffer of {frames} KiB"
            );
            core.violate(Rule::Register, detail);
        }
        // DPDK's bucket masks, and Linux's limit on rules.
        let buckets = if control & CTRL_PERFECT == 0 { 4096 << size } else { 1024 << size };
        self.buckets = (0..buckets).map(|_| Vec::new()).collect();
        (self.free, self.in_use) = (buckets - 2, true);
    }

    /// Carries a command out at once. Returns whether it left the table nearly full.
    pub fn write_command(&mut self, core: &mut Core, command: u32) -> bool {
        self.in_use &= command & CMD_CLEAR_TABLE == 0;
        let (control, hash) = (core.regs.get(FDIRCTRL), core.regs.get(FDIRHASH));
        core.regs.switch(FDIRCMD, CMD | CMD_VALID, false);
        let index = hash as usize & self.buckets.len().wrapping_sub(1);
        let Some(bucket) = self.buckets.get_mut(index) else { return false };
        let id = (hash >> 16) as u16 & 0x7FFF;
        let found = bucket.iter().position(|filter| filter.id == id);
        let fields = (control & CTRL_PERFECT != 0)
            .then(|| Fields::of_filter(core, (command >> 5 & 7) as u8));
        let filter = Filter { id, fields, command };
        match (command & CMD, found) {
            (CMD_ADD, Some(at)) if command & CMD_UPDATE != 0 => bucket[at] = filter,
            (CMD_ADD, None) if self.free > 0 => {
                bucket.push(filter);
                self.free -= 1;
                self.done[0] = self.done[0].saturating_add(1);
            }
            (CMD_ADD, _) => self.failed[0] = self.failed[0].saturating_add(1),
            (CMD_REMOVE, Some(at)) => {
                bucket.remove(at);
                self.free += 1;
                self.done[1] = self.done[1].saturating_add(1);
            }
            (CMD_REMOVE, None) => self.failed[1] = self.failed[1].saturating_add(1),
            (CMD_QUERY, Some(at)) => core.regs.set(FDIRCMD, bucket[at].command & !CMD | CMD_VALID),
            _ => {}
        }
        command & CMD == CMD_ADD && self.free < 16 * (control >> 28) as usize
    }

    /// The counters, which clear when they are read, and the room that is left.
    pub fn read(&mut self, offset: u32) -> Option<u32> {
        let pair = |[low, high]: [u32; 2], width| high << width | low;
        Some(match offset {
            FDIRFREE => self.free as u32,
            FDIRUSTAT => pair(take(&mut self.done).map(u32::from), 16),
            FDIRFSTAT => pair(take(&mut self.failed).map(u32::from), 8),
            FDIRMATCH => take(&mut self.matched),
            FDIRMISS => take(&mut self.missed),
            _ => return None,
        })
    }

    /// Overrides the queue that RSS chose, if a filter matches.
    #[inline]
    pub fn steer(&self, core: &Core, frame: &Frame<'_>, route: Route) -> Route {
        if self.buckets.is_empty() {
            return route;
        }
        let Some(command) = self.find(core, frame) else { return route };
        let queue = if command & CMD_DROP != 0 {
            // The frame is lost only because drivers leave this queue disabled.
            core.regs.get(FDIRCTRL) >> 8
        } else if command & CMD_QUEUE_ENABLE != 0 {
            command >> 16
        } else {
            route.queue.into()
        };
        Route { queue: queue as u16 & 0x7F, directed: true, ..route }
    }

    /// The command that added the filter for this frame.
    fn find(&self, core: &Core, frame: &Frame<'_>) -> Option<u32> {
        let fields = Fields::of_frame(core, frame)?;
        let index = usize::from(fields.hash(core.regs.get(FDIRHKEY))) % self.buckets.len();
        let filter = self.buckets[index].iter().find(|filter| match &filter.fields {
            Some(wanted) => wanted.clone().masked(core) == fields,
            None => filter.id == fields.hash(core.regs.get(FDIRSKEY)),
        });
        filter.map(|filter| filter.command)
    }

    #[inline]
    pub fn count(&mut self, route: Option<Route>) {
        if let Some(route) = route.filter(|_| !self.buckets.is_empty()) {
            let counter = if route.directed { &mut self.matched } else { &mut self.missed };
            *counter = counter.saturating_add(1);
        }
    }
}
