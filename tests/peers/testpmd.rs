//! DPDK's own implementations as the peer.

use std::process::Stdio;
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use ixy_nf::PortConfig;

use crate::rig::*;
use crate::support::netns::{Namespace, ipv4};
use crate::support::{DEADLINE, Process, example, isolated, spawn, tool, wait_until};

const PAIRINGS: [(&str, &str); 3] =
    [("memif", "server"), ("memif", "client"), ("virtio_user", "client")];

/// On a busy machine each turn at a core moves one ringful, so the rings are the largest.
const RING: usize = 8192;
const FRAMES: u32 = 10_000_000;

/// testpmd spins, so two at once would only slow each other down.
static TURN: Mutex<()> = Mutex::new(());

/// Starts testpmd as the peer of the port that `rig` names.
fn testpmd(rig: &Rig, arguments: &str) -> Option<Process> {
    let (name, path) = (rig.name(), rig.path.display());
    let options = format!("socket={path},socket-abstract=no,rsize={}", RING.ilog2());
    let memif = |role| format!("net_memif0,role={role},{options}");
    let device = match (name.starts_with("memif"), name.ends_with("server")) {
        (true, true) => memif("client"),
        (true, false) => memif("server"),
        (false, _) => format!("net_vhost0,iface={path},queues=2"),
    };
    if name.ends_with("client") {
        // It does not replace the file of one that was killed.
        let _ = std::fs::remove_file(&rig.path);
    }
    let allowed = nix::sched::sched_getaffinity(nix::unistd::Pid::from_raw(0)).unwrap();
    let cores =
        (0..1024).filter(|&core| allowed.is_set(core) == Ok(true)).map(|core| core.to_string());
    let cores = cores.collect::<Vec<_>>().join(",");
    let fixed = format!(
        "--lcores (0,1)@({cores}) --no-pci --no-huge -m 128 --no-telemetry --no-shconf \
         --vdev {device} -- --total-num-mbufs=8192 --no-mlockall --no-flush-rx {arguments}"
    );
    let mut command = tool("dpdk-testpmd")?;
    command.env("RUNTIME_DIRECTORY", rig.path.parent().unwrap());
    // It runs until its input ends.
    Some(spawn(command.args(fixed.split_whitespace()).stdin(Stdio::piped())))
}

#[test]
fn a_forwarder_carries_ping_also_after_the_peer_restarts() {
    isolated(|| {
        let _turn = TURN.lock().unwrap_or_else(PoisonError::into_inner);
        for (kind, role) in PAIRINGS {
            let (rig, host, middle) = (Rig::new(kind, role), Namespace::new(), Namespace::new());
            host.veth("eth0", &middle, "eth0");
            host.add_addresses("eth0", 1);
            let mut forwarder = middle.command(example("forwarder").get_program());
            forwarder.args(["af_packet:eth0", &rig.name(), "--poll", "interrupt", "--json"]);
            let mut forwarder = spawn(forwarder.args(["--workers", "2"]));
            forwarder.wait_for("running");
            for _ in 0..2 {
                let Some(_peer) = testpmd(&rig, "--forward-mode=icmpecho") else { return };
                host.run("ip neighbour flush all");
                wait_until("testpmd answers", || {
                    host.try_run(&format!("ping -c 1 -W 0.2 {}", ipv4(2))).is_ok()
                });
                host.run(&format!("ping -c 5 -A -s 1472 -w 30 {}", ipv4(2)));
            }
            let report = forwarder.interrupt().json();
            assert!(report["ports"][1]["rx_packets"].as_u64() >= Some(12), "{report}");
        }
    });
}

/// Has `count` numbered frames reflected on each queue, and checks every byte of each. At most
/// `window` are on their way, since testpmd drops what does not fit its ring.
fn reflect(near: &mut End, count: u32, window: u32) {
    let len =
        |number: u32| if number.is_multiple_of(16) { 60 + number as usize % 1455 } else { 60 };
    let (mut template, mut back) = (frame(0, 1514), near.pool.batch(64));
    for queue in 0..near.rx.len() {
        let (mut made, mut received, mut progress) = (0, 0, Instant::now());
        while received < count {
            while near.batch.len() < 64 && made < count.min(received + window) {
                template[14..18].copy_from_slice(&made.to_be_bytes());
                near.batch.push_bytes(&template[..len(made)]).unwrap();
                made += 1;
            }
            let sent = near.tx[queue].send(&mut near.batch).unwrap();
            if near.rx[queue].recv(&mut back).unwrap() > 0 {
                progress = Instant::now();
            } else if sent == 0 {
                near.rx[queue].wait(Duration::from_millis(1)).unwrap();
            }
            assert!(progress.elapsed() < DEADLINE, "{received}: {:?}", near.control.counters());
            for frame in back.iter() {
                template[14..18].copy_from_slice(&received.to_be_bytes());
                assert!(frame[..] == template[..len(received)], "frame {received} differs");
                received += 1;
            }
            back.clear();
        }
    }
}

/// testpmd's link is up some time before it polls, and until then a forwarder may drop its frames.
fn wait_for_an_echo(near: &mut End) {
    let (mut back, mut probes) = (near.pool.batch(64), 0);
    wait_until("the latest probe comes back", || {
        probes += 1;
        near.send(&frame(probes, 60));
        std::thread::sleep(Duration::from_millis(100));
        back.clear();
        near.rx[0].recv(&mut back).unwrap();
        back.iter().any(|frame| number_of(&frame) == probes)
    });
}

fn open(name: &str, queues: usize) -> End {
    let mut config = PortConfig::default();
    (config.rx_ring_size, config.tx_ring_size) = (RING, RING);
    (config.rx_queues, config.tx_queues) = (queues, queues);
    End::open(name, 1500, &config).unwrap()
}

#[test]
fn ten_million_frames_come_back_intact_across_a_restart() {
    let _turn = TURN.lock().unwrap_or_else(PoisonError::into_inner);
    for (kind, role) in PAIRINGS {
        let rig = Rig::new(kind, role);
        let mut near = open(&rig.name(), 2);
        for _ in 0..2 {
            near.wait_for_link(false);
            let Some(_peer) = testpmd(&rig, "--rxq=2 --txq=2 --forward-mode=io") else { return };
            near.wait_for_link(true);
            reflect(&mut near, FRAMES / 4, RING as u32 - 64);
        }
        let counters = near.control.counters();
        assert_eq!(
            [counters.rx_packets, counters.tx_packets],
            [u64::from(FRAMES); 2],
            "{kind} {role}"
        );
        assert_eq!((near.rx_dropped(), near.tx_dropped()), (vec![], vec![]));
        near.batch.release_cache();
        assert_eq!(near.pool.available(), near.pool.capacity());
    }
}

#[test]
fn numbered_frames_pass_a_forwarder_across_a_restart() {
    pass_a_forwarder(FRAMES / 100);
}

#[test]
#[ignore = "takes minutes, most of them in the kernel"]
fn ten_million_frames_pass_a_forwarder_across_a_restart() {
    pass_a_forwarder(FRAMES);
}

fn pass_a_forwarder(frames: u32) {
    isolated(|| {
        let _turn = TURN.lock().unwrap_or_else(PoisonError::into_inner);
        for (kind, role) in PAIRINGS {
            let (rig, host, middle) = (Rig::new(kind, role), Namespace::new(), Namespace::new());
            host.veth("eth0", &middle, "eth0");
            let mut near = host.enter(|| open("af_packet:eth0", 1));
            let mut forwarder = middle.command(example("forwarder").get_program());
            forwarder.args(["af_packet:eth0", &rig.name(), "--poll", "interrupt", "--json"]);
            let mut forwarder = spawn(forwarder.args(["--ring-size", &RING.to_string()]));
            forwarder.wait_for("running");
            for _ in 0..2 {
                let Some(_peer) = testpmd(&rig, "--forward-mode=io") else { return };
                wait_for_an_echo(&mut near);
                reflect(&mut near, frames / 2, RING as u32 / 2);
            }
            let report = forwarder.interrupt().json();
            let sent = report["tx_packets"].as_u64();
            assert!(sent > Some((2 * frames).into()), "{kind} {role}: {report}");
        }
    });
}
