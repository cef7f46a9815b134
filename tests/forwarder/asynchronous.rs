//! Ports in tasks of the tokio runtime.
#![cfg(feature = "tokio")]

use std::time::Duration;

use ixy_nf::emu::{Chip, Nic, SoftNic};
use ixy_nf::{AsyncRxQueue, AsyncTxQueue, ErrorKind, Pool, Port, PortConfig};
use tokio::time::{sleep, timeout};

use crate::support::DEADLINE;
use crate::{number_of, numbered};

const A_WHILE: Duration = Duration::from_millis(20);

/// One thread runs all tasks, so one that blocked would hang the test.
fn block_on(test: impl Future<Output = ()>) {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    runtime.block_on(async { timeout(DEADLINE, test).await.unwrap() });
}

fn open(chip: Chip, pool: &Pool) -> (SoftNic, Port) {
    let nic = SoftNic::new("nic", Nic::builder(chip).collect().build().unwrap());
    let port = nic.open(pool, &PortConfig::default()).unwrap();
    (nic, port)
}

#[test]
fn tasks_on_one_queue_wake_for_each_frame_and_for_the_ports_end() {
    for chip in [Chip::I82599, Chip::X710] {
        let pool = Pool::builder().build().unwrap();
        let (nic, port) = open(chip, &pool);
        nic.run_in_background().unwrap();
        assert!(
            AsyncRxQueue::new(port.rx_queue(0).unwrap())
                .unwrap_err()
                .to_string()
                .contains("runtime")
        );
        block_on(async {
            let (report, numbers) = std::sync::mpsc::channel();
            let tasks = [(); 2].map(|()| {
                let rx = AsyncRxQueue::new(port.rx_queue(0).unwrap()).unwrap();
                let (mut batch, report) = (pool.batch(8), report.clone());
                tokio::spawn(async move {
                    loop {
                        if let Err(error) = rx.recv(&mut batch).await {
                            return error.kind();
                        }
                        batch.iter().for_each(|frame| report.send(number_of(&frame)).unwrap());
                        batch.clear();
                    }
                })
            });
            for number in 0..50 {
                nic.model().inject(&numbered(number));
                while numbers.try_recv() != Ok(number) {
                    sleep(Duration::from_millis(1)).await;
                }
            }
            port.control().stop().unwrap();
            for task in tasks {
                assert_eq!(task.await.unwrap(), ErrorKind::Stopped);
            }
        });
    }
}

#[test]
fn a_send_awaits_room_and_loses_nothing_when_it_is_cancelled() {
    let pool = Pool::builder().build().unwrap();
    let (nic, mut port) = open(Chip::I82599, &pool);
    let (mut tx, mut batch) = (AsyncTxQueue::new(port.tx_queue(0).unwrap()), pool.batch(32));
    block_on(async {
        let mut frames = 0;
        while batch.is_empty() {
            (frames..frames + 200).for_each(|number| drop(batch.push_bytes(&numbered(number))));
            frames += 200;
            // Nobody steps the NIC yet, so its ring fills.
            let _ = timeout(A_WHILE, tx.send(&mut batch)).await;
        }
        nic.run_in_background().unwrap();
        tx.send(&mut batch).await.unwrap();
        tx.flush(&mut batch).await.unwrap();
        while nic.model().stats().tx_packets < frames {
            sleep(Duration::from_millis(1)).await;
        }
        assert!(nic.model().take_transmitted().iter().map(|frame| number_of(frame)).eq(0..frames));
    });
}

#[cfg(feature = "smoltcp")]
#[test]
fn smoltcp_wakes_to_answer_arp() {
    use ixy_nf::smoltcp::iface::{Config, Interface, SocketSet};
    use ixy_nf::smoltcp::{time::Instant, wire::EthernetAddress};

    let pool = Pool::builder().build().unwrap();
    let (nic, mut port) = open(Chip::I82599, &pool);
    nic.run_in_background().unwrap();
    let mut device =
        ixy_nf::SmoltcpDevice::new(port.rx_queue(0).unwrap(), port.tx_queue(0).unwrap(), &pool);
    let own = port.control().mac_address().0;
    let mut interface =
        Interface::new(Config::new(EthernetAddress(own).into()), &mut device, Instant::ZERO);
    interface.update_ip_addrs(|addresses| addresses.push("192.0.2.2/24".parse().unwrap()).unwrap());
    block_on(async {
        tokio::spawn(async move {
            let mut sockets = SocketSet::new(Vec::new());
            // Waking by this timeout would take longer than the deadline.
            while device.wait_async(2 * DEADLINE).await.is_ok() {
                interface.poll(Instant::ZERO, &mut device, &mut sockets);
            }
        });
        sleep(A_WHILE).await;
        let (peer, arp_request) = ([2, 0, 0, 0, 0, 9], [8, 6, 0, 1, 8, 0, 6, 4, 0, 1]);
        let addresses = [&peer[..], &[192, 0, 2, 1], &[0; 6], &[192, 0, 2, 2]].concat();
        nic.model().inject(&[&[0xff; 6], &peer[..], &arp_request, &addresses].concat());
        while nic.model().stats().tx_packets == 0 {
            sleep(Duration::from_millis(1)).await;
        }
        assert_eq!(nic.model().take_transmitted()[0][20..28], [&[0, 2], &own[..]].concat());
    });
}
