//! Commands on the control queue (5.1.6.5), one at a time.

use std::sync::Arc;

use super::pci::Transport;
use super::virtqueue::{DEVICE_WRITES, Layout, NEXT, Virtqueue};
use crate::drivers::copying::Doorbell;
use crate::{Error, ErrorKind, Result, Rss, RssFields};

/// Descriptor 0 has the command, and descriptor 1 the answer.
pub(super) const LAYOUT: Layout = Layout { slots: 2, capacity: 512 };

// A class and a command.
const PROMISCUOUS: [u8; 2] = [0, 0];
const SET_PAIRS: [u8; 2] = [4, 0];
const SET_RSS: [u8; 2] = [4, 1];
const OK: u8 = 0;

// In the device's configuration.
const MAX_KEY_LEN: u32 = 17;
const MAX_TABLE_LEN: u32 = 18;
const HASH_TYPES: u32 = 20;

// Hash types, each for IPv4 and IPv6.
const HASH_ADDRESSES: u32 = 0b001_001;
const HASH_TCP: u32 = 0b010_010;
const HASH_UDP: u32 = 0b100_100;

/// Every device takes a table of this length.
const TABLE_LEN: usize = 128;

pub(super) struct ControlQueue {
    queue: Virtqueue,
    doorbell: Arc<dyn Doorbell>,
    position: u16,
}

impl ControlQueue {
    pub fn new(queue: Virtqueue, doorbell: Arc<dyn Doorbell>) -> Self {
        Self { queue, doorbell, position: 0 }
    }

    pub fn set_promiscuous(&mut self, transport: &Transport, on: bool) -> Result<()> {
        self.run(transport, "set promiscuous mode", &[&PROMISCUOUS, &[on.into()]])
    }

    /// Has the device spread frames over so many queues, in a way of its own.
    pub fn set_pairs(&mut self, transport: &Transport, pairs: u16) -> Result<()> {
        self.run(transport, "use several queues", &[&SET_PAIRS, &pairs.to_le_bytes()])
    }

    /// This also sets the number of pairs.
    pub fn set_rss(&mut self, transport: &Transport, rss: &Rss, pairs: u16) -> Result<()> {
        let name = transport.device.name();
        if rss.table.len() > TABLE_LEN || rss.table.iter().any(|&queue| queue >= pairs) {
            return Err(Error::new(ErrorKind::InvalidInput, name, "the RSS table does not fit")
                .with_remedy(format_args!("give at most {TABLE_LEN} queues, each below {pairs}")));
        }
        let [key_len] = transport.config(MAX_KEY_LEN)?;
        let table_len = u16::from_le_bytes(transport.config(MAX_TABLE_LEN)?);
        if usize::from(key_len) < rss.key.len() || usize::from(table_len) < TABLE_LEN {
            return Err(transport.fault("its RSS key or table is shorter than virtio allows"));
        }
        let wanted = match rss.fields {
            RssFields::Addresses => HASH_ADDRESSES,
            RssFields::AddressesAndTcpPorts => HASH_ADDRESSES | HASH_TCP,
            RssFields::AddressesAndPorts => HASH_ADDRESSES | HASH_TCP | HASH_UDP,
        };
        let types = wanted & u32::from_le_bytes(transport.config(HASH_TYPES)?);
        let queues = if rss.table.is_empty() { (0..pairs).collect() } else { rss.table.clone() };
        let table = queues.iter().cycle().take(TABLE_LEN).flat_map(|queue| queue.to_le_bytes());
        let (mask, unhashed_queue) = (TABLE_LEN as u16 - 1, 0_u16);
        let command = [
            &SET_RSS[..],
            &types.to_le_bytes(),
            &mask.to_le_bytes(),
            &unhashed_queue.to_le_bytes(),
            &table.collect::<Vec<_>>(),
            &pairs.to_le_bytes(),
            &[rss.key.len() as u8],
            &rss.key,
        ];
        self.run(transport, "set up RSS", &command)
    }

    fn run(&mut self, transport: &Transport, action: &str, parts: &[&[u8]]) -> Result<()> {
        let (queue, command, mut answer) = (&self.queue, parts.concat(), [!OK]);
        // After a command that timed out, the buffers may still be the device's.
        transport.wait("answer a command", || Ok(queue.used_index() == self.position))?;
        queue.memory.write(queue.buffer(0), &command);
        queue.memory.write(queue.buffer(1), &answer);
        queue.describe(0, 0, command.len(), NEXT | 1 << 16);
        queue.describe(1, 0, answer.len(), DEVICE_WRITES);
        queue.offer(self.position, 0);
        self.position = self.position.wrapping_add(1);
        queue.publish(self.position);
        self.doorbell.ring();
        transport
            .wait(action, || transport.check().map(|()| queue.used_index() == self.position))?;
        queue.memory.read(queue.buffer(1), &mut answer);
        if answer == [OK] {
            Ok(())
        } else {
            Err(transport.fault(format_args!("it refuses to {action}")))
        }
    }
}
