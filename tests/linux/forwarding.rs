//! The forwarder example between two namespaces, whose kernels judge what it carries.

use crate::rig::example_in;
use crate::support::netns::Chain;
use crate::support::{Finished, isolated, isolated_as_root, spawn};

fn carry_traffic(chain: &Chain, arguments: &str) -> Finished {
    let arguments = format!("{arguments} --json");
    let mut forwarder = spawn(&mut example_in(&chain.middle, "", "forwarder", &arguments));
    forwarder.wait_for("running");
    chain
        .check_traffic()
        .unwrap_or_else(|error| panic!("{arguments}: {error}\n{}", forwarder.stderr()));
    let finished = forwarder.interrupt();
    assert!(finished.json()["tx_packets"].as_u64() > Some(100));
    finished
}

/// Makes the forwarder's side finish all that it sends, so that the hosts verify every checksum.
fn verify_checksums(chain: &Chain) {
    chain.middle.disable_offloads("left");
    chain.middle.disable_offloads("right");
}

#[test]
fn af_packet_carries_everything_with_offloads_untouched() {
    isolated(|| {
        let chain = Chain::new();
        for options in ["--workers 1", "--workers 2", "--workers 2 --poll interrupt --ordered"] {
            carry_traffic(&chain, &format!("af_packet:left af_packet:right {options}"));
        }
    });
}

#[test]
fn af_packet_carries_everything_in_blocks_and_towards_a_device_without_offloads() {
    isolated(|| {
        let chain = Chain::new();
        verify_checksums(&chain);
        let ports = "af_packet:left,batching=blocks af_packet:right,batching=adaptive";
        carry_traffic(&chain, &format!("{ports} --workers 2 --poll interrupt"));
    });
}

#[test]
fn af_xdp_carries_everything_with_the_peers_offloads_off() {
    isolated_as_root(|| {
        let chain = Chain::new();
        chain.disable_offloads();
        for options in ["--workers 1", "--workers 2", "--workers 2 --poll interrupt"] {
            let run = carry_traffic(&chain, &format!("af_xdp:left af_xdp:right {options}"));
            assert!(!run.stderr.contains("ethtool"), "{}", run.stderr);
        }
    });
}

#[test]
fn af_xdp_names_the_command_for_a_peer_with_offloads_on() {
    isolated_as_root(|| {
        let run = carry_traffic(&Chain::new(), "af_xdp:left af_packet:right --poll interrupt");
        assert_eq!(run.stderr.matches("ethtool -K PEER tx off").count(), 1, "{}", run.stderr);
    });
}

#[test]
fn coalesced_frames_and_partial_checksums_leave_a_nic_finished() {
    isolated_as_root(|| {
        for chip in ["82599", "x710"] {
            let chain = Chain::new();
            // The NIC's wire is a TAP interface, which a bridge joins to the right host.
            chain.middle.run("ip tuntap add wire mode tap");
            chain.middle.run("ip link add name bridge up type bridge");
            chain.middle.run("ip link set wire up master bridge");
            chain.middle.run("ip link set right master bridge");
            carry_traffic(&chain, &format!("af_packet:left emu:{chip},tap=wire --poll interrupt"));
        }
    });
}
