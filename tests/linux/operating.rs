//! Operating a function between namespaces: the control socket, and tokio.

use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;

use serde_json::Value;
use tempfile::tempdir;

use crate::rig::example_in;
use crate::support::netns::{Chain, ipv4};
use crate::support::{isolated, run, spawn, tool};

#[test]
fn ixyctl_works_on_a_forwarder_while_traffic_flows() {
    let Some(mut tshark) = tool("tshark") else { return };
    isolated(|| {
        let (chain, folder) = (Chain::new(), tempdir().unwrap());
        let arguments = "af_packet:left af_packet:right --workers 3 --poll interrupt --ordered --control control --json";
        let mut forwarder =
            spawn(example_in(&chain.middle, "", "forwarder", arguments).current_dir(&folder));
        forwarder.wait_for("running");
        let ixyctl = |arguments: &str| {
            let mut command = Command::new(env!("CARGO_BIN_EXE_ixyctl"));
            let finished = run(command.current_dir(&folder).args(arguments.split(' ')));
            assert!(finished.status.success(), "{finished:?}");
            finished.stdout
        };
        let is_done = AtomicBool::new(false);
        thread::scope(|scope| {
            // UDP is not sent again, so each echo proves that both its frames came through.
            scope.spawn(|| {
                for _ in (0..100_000).take_while(|_| !is_done.load(Relaxed)) {
                    chain.left.udp_echo(&chain.right, ipv4(2), 1001).unwrap();
                }
            });
            for count in [1, 3, 2].into_iter().cycle().take(100) {
                ixyctl(&format!("workers control {count}"));
            }
            ixyctl("capture control --port 1 --count 20 --output capture");
            ixyctl("log control warn");
            assert!(ixyctl("top control --count 1").contains("af_packet:right"));
            let live: Value = serde_json::from_str(&ixyctl("show control --json")).unwrap();
            assert!(live["tx_packets"].as_u64() > Some(20), "{live}");
            is_done.store(true, Relaxed);
        });
        assert_eq!(forwarder.interrupt().json()["dropped"], serde_json::json!({}));
        let packets = run(tshark.current_dir(&folder).args(["-nr", "capture"])).stdout;
        assert!(packets.lines().count() == 20 && packets.contains("1043"), "{packets}");
    });
}

#[cfg(feature = "tokio")]
mod tasks {
    use std::time::Duration;

    use ixy_nf::{AsyncRxQueue, AsyncTxQueue};
    use tokio::time::timeout;

    use crate::rig::{End, Pair, frame, on_each_kind};
    use crate::support::DEADLINE;

    on_each_kind!(a_task_wakes_for_each_frame);

    fn a_task_wakes_for_each_frame(name: &str) {
        let pair = Pair::silent("");
        let (End { rx, tx, mut batch, .. }, mut far) = pair.ends(name);
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        runtime.block_on(async {
            let (rx, mut tx) = (AsyncRxQueue::new(rx).unwrap(), AsyncTxQueue::new(tx));
            for number in 0..20 {
                let mut receiving = Box::pin(rx.recv(&mut batch));
                assert!(timeout(Duration::from_millis(2), &mut receiving).await.is_err());
                far.send(&frame(number, 100));
                assert_eq!(timeout(DEADLINE, receiving).await.unwrap().unwrap(), 1);
                tx.send(&mut batch).await.unwrap();
                tx.flush(&mut batch).await.unwrap();
                assert_eq!(far.receive()[..], frame(number, 100));
            }
        });
    }
}
