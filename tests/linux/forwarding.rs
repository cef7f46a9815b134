//! The forwarder example between two namespaces, whose kernels judge what it carries.

use std::net::IpAddr;

use crate::rig::example_in;
use crate::support::netns::{Chain, ipv6};
use crate::support::{Finished, isolated, isolated_as_root, run, spawn};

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

/// Has TCP to `address` echoed, and checks that nothing was dropped for its offloads. Returns the
/// average length of the frames that the forwarder has handled.
fn carry_tcp(chain: &Chain, address: IpAddr, options: &str) -> u64 {
    let arguments = format!("af_packet:left af_packet:right --poll interrupt --json {options}");
    let mut forwarder = spawn(&mut example_in(&chain.middle, "", "forwarder", &arguments));
    forwarder.wait_for("running");
    chain.left.tcp_echo(&chain.right, address, 8 << 20).unwrap();
    let report = forwarder.interrupt().json();
    let causes = report["dropped"].as_object().unwrap().keys();
    assert!(causes.into_iter().all(|cause| cause.ends_with("ring_full")), "{report}");
    let port = &report["ports"][0];
    port["rx_bytes"].as_u64().unwrap() / port["rx_packets"].as_u64().unwrap()
}

#[test]
fn af_packet_carries_tcp_inside_vxlan_without_cutting_it_into_single_frames() {
    isolated(|| {
        for (checksums, verified) in [("udpcsum", false), ("noudpcsum", true)] {
            let chain = Chain::new();
            for (host, own, peer) in [(&chain.left, 1, 2), (&chain.right, 2, 1)] {
                let ends = format!("remote 192.0.2.{peer} dev eth0 dstport 4789 {checksums}");
                host.run(&format!("ip link add tunnel up type vxlan id 7 {ends}"));
                host.run(&format!("ip address add 198.51.100.{own}/24 dev tunnel"));
            }
            if verified {
                verify_checksums(&chain);
            }
            let length = carry_tcp(&chain, [198, 51, 100, 2].into(), "--workers 2");
            assert!(length > 1514, "{length}");
        }
    });
}

#[test]
fn af_packet_carries_big_tcp() {
    isolated(|| {
        let chain = Chain::new();
        chain.left.run("ip link set eth0 gso_max_size 185000");
        verify_checksums(&chain);
        for options in ["--workers 1", "--workers 2"] {
            carry_tcp(&chain, ipv6(2), options);
        }
    });
}

#[test]
fn an_interface_with_a_smaller_mtu_gets_one_warning() {
    isolated(|| {
        let chain = Chain::new();
        chain.middle.run("ip link set right mtu 1450");
        let arguments = "af_packet:left af_packet:right --duration 0.01";
        let log = run(&mut example_in(&chain.middle, "", "forwarder", arguments)).stderr;
        assert_eq!(log.matches("MTU").count(), 1, "{log}");
        assert!(log.contains("af_packet:right: its MTU of 1450 is below"), "{log}");
    });
}

#[test]
fn a_tap_port_joins_a_host_to_the_kernel_in_any_namespace() {
    isolated_as_root(|| {
        for (options, verified) in [("--workers 1", false), ("--workers 2 --queues 2", true)] {
            let chain = Chain::new();
            if verified {
                verify_checksums(&chain);
            }
            let arguments = format!("af_packet:left tap:tap0 --poll interrupt --json {options}");
            let mut forwarder = spawn(&mut example_in(&chain.middle, "", "forwarder", &arguments));
            forwarder.wait_for("running");
            chain.right.run("ip link delete eth0");
            chain.middle.run(&format!("ip link set tap0 netns {}", chain.right.path()));
            chain.right.run("ip link set tap0 name eth0 up");
            chain.right.add_addresses("eth0", 2);
            chain.check_traffic().unwrap();
            let report = forwarder.interrupt().json();
            let count = |name| report["ports"][1][name].as_u64().unwrap();
            assert!(count("rx_bytes") / count("rx_packets") > 1514, "no offloads: {report}");
        }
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
