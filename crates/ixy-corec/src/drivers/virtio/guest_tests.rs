//! Tests for the lab's guest, in which `$NIC0` and `$NIC1` are virtio-net devices on one bridge.
//! The first has two queues, RSS and hash reports.

use std::time::{Duration, Instant};

use etherparse::PacketBuilder;

use crate::{Batch, Checksum, Frame, Pool, Port, PortConfig, Rss, RxQueue, TxQueue, open_pci};

struct Link {
    receiver: Port,
    rx: [RxQueue; 2],
    tx: TxQueue,
    batch: Batch,
}

impl Link {
    fn open(pool: &Pool) -> Self {
        let open = |variable, rx_queues| {
            let config = PortConfig { rx_queues, ..PortConfig::default() };
            open_pci(&std::env::var(variable).unwrap(), pool, &config).unwrap()
        };
        let receiver = open("NIC0", 2);
        let rx = [0, 1].map(|queue| receiver.rx_queue(queue).unwrap());
        Self { receiver, rx, tx: open("NIC1", 1).tx_queue(0).unwrap(), batch: pool.batch(1) }
    }

    /// Sends a frame without its checksums, and gives it back with the queue that it has reached.
    fn pass(&mut self, frame: &[u8]) -> (usize, Frame) {
        let mut unfinished = self.batch.push_bytes(frame).unwrap();
        (unfinished[24], unfinished[50]) = (0, 0);
        unfinished.request_checksums();
        assert_eq!(self.tx.send(&mut self.batch).unwrap(), 1);
        let start = Instant::now();
        for queue in [0, 1].into_iter().cycle() {
            self.rx[queue].recv(&mut self.batch).unwrap();
            // The bridge has a few things of its own to say.
            if let Some(received) = self.batch.pop().filter(|it| it[..12] == frame[..12]) {
                assert_eq!(received[..], *frame);
                return (queue, received);
            }
            assert!(start.elapsed() < Duration::from_secs(60), "the frame does not come");
            self.rx[queue].wait(Duration::from_millis(1)).unwrap();
        }
        unreachable!()
    }
}

/// The first flow of the RSS specification's test vectors has the source port 2794.
fn segment(source_port: u16, payload: usize) -> Vec<u8> {
    let ip =
        PacketBuilder::ethernet2([2; 6], [4; 6]).ipv4([66, 9, 149, 187], [161, 142, 100, 80], 9);
    let mut frame = Vec::new();
    ip.tcp(source_port, 1766, 1, 1).write(&mut frame, &vec![7; payload]).unwrap();
    frame
}

#[test]
#[ignore = "needs the lab's guest"]
fn rss_checksums_and_jumbo_frames_outlast_a_reset() {
    let pool = Pool::builder().mtu(9000).buffers(512).build().unwrap();
    let mut link = Link::open(&pool);
    let control = link.receiver.control();
    let capabilities = control.capabilities();
    assert!(capabilities.rss && capabilities.rx_checksums && capabilities.tx_checksums);
    assert_eq!(control.mac_address().to_string(), "02:00:00:00:00:00");

    let (_, jumbo) = link.pass(&segment(2794, 8960));
    assert_eq!((jumbo.rss_hash(), jumbo.transport_checksum()), (Some(0x51cc_c178), Checksum::Good));
    let mut queues_used = [false; 2];
    // More than a lap of each ring.
    for port in 0..600 {
        let (queue, frame) = link.pass(&segment(port, 10));
        assert_eq!(frame.rss_hash().map(|hash| hash as usize % 2), Some(queue));
        queues_used[queue] = true;
    }
    assert_eq!(queues_used, [true; 2]);

    assert!(control.set_rss(&Rss { table: vec![2], ..Rss::default() }).is_err());
    control.set_rss(&Rss { table: vec![1], ..Rss::default() }).unwrap();
    let mut last_id = None;
    for _ in 0..3 {
        for port in 0..8 {
            let (queue, frame) = link.pass(&segment(port, 10));
            assert!(queue == 1 && frame.id() > last_id);
            last_id = frame.id();
        }
        control.reset().unwrap();
    }
    drop((link, jumbo));
    assert_eq!(pool.available(), pool.capacity());
}
