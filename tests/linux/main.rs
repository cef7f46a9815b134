//! Linux interfaces as ports, in network namespaces of our own.

#[path = "../support/netns.rs"]
mod netns;

#[test]
fn a_kernel_bridge_passes_the_traffic_check() {
    netns::isolated(|| {
        let chain = netns::Chain::new();
        chain.middle.run("ip link add name bridge0 up type bridge");
        chain.middle.run("ip link set left master bridge0");
        chain.middle.run("ip link set right master bridge0");
        chain.check_traffic().unwrap();
    });
}
