//! Each way to fail has its cause and its remedy.

use ixy_nf::{ErrorKind, Pool};

use crate::rig::*;
use crate::support::{isolated, isolated_as_root, run};

#[track_caller]
fn expect(result: ixy_nf::Result<End>, kind: ErrorKind, words: &str) {
    let error = result.err().expect("the port must not open");
    assert!(error.kind() == kind && error.to_string().contains(words), "{error:?}");
}

#[test]
fn bad_names_and_settings_are_refused() {
    isolated(|| {
        use ErrorKind::{InvalidInput, NotFound, Unsupported};
        let pair = Pair::silent("");
        let many_flows = format!("af_packet:eth0,udp=1{}", "+1".repeat(16));
        for (name, kind, words) in [
            (
                "af_packet:eth9",
                NotFound,
                "af_packet:eth9: this network namespace has no such interface; `ip link`",
            ),
            ("af_xdp:eth9", NotFound, "no such interface"),
            ("af_packet:", NotFound, "no such interface"),
            ("af_packet:eth0_with_a_name_too_long", NotFound, "no such interface"),
            ("af_packet:eth0,mode=copy", InvalidInput, "unknown option `mode`; use udp,"),
            ("af_xdp:eth0,mode=fast", InvalidInput, "is not `best`"),
            ("af_packet:eth0,udp=65536", InvalidInput, "is not a list of ports"),
            ("af_packet:eth0,tcp=9-8", InvalidInput, "put the lower port first"),
            ("af_packet:eth0,ethertype=806", InvalidInput, "such as 0x0806"),
            ("af_packet:eth0,block=5000", InvalidInput, "choose a power of two"),
            ("af_packet:eth0,block_timeout=0", InvalidInput, "from 1 to 1000"),
            ("af_packet:eth0,block=4096,batching=adaptive", InvalidInput, "`batching=blocks`"),
            (&many_flows, InvalidInput, "join ports into ranges"),
        ] {
            expect(End::try_open(&pair.near, name, &pool(), &config(|_| ())), kind, words);
        }
        let two_queues = config(|config| config.rx_queues = 2);
        let open = |name| End::try_open(&pair.near, name, &pool(), &two_queues);
        expect(open("af_packet:eth0,batching=adaptive"), InvalidInput, "share one");
        expect(open("af_xdp:eth0"), Unsupported, "ethtool -L eth0 combined 2");

        let jumbo = Pool::builder().mtu(9000).buffers(64).build().unwrap();
        let opened = End::try_open(&pair.near, "af_xdp:eth0", &jumbo, &config(|_| ()));
        expect(opened, Unsupported, "an MTU of 9000 does not fit the one page");
    });
}

#[test]
fn an_interface_without_ethernet_is_refused() {
    isolated_as_root(|| {
        let pair = Pair::silent("");
        pair.near.run("ip tuntap add tunnel mode tun");
        let opened = End::try_open(&pair.near, "af_packet:tunnel", &pool(), &config(|_| ()));
        expect(opened, ErrorKind::Unsupported, "does not carry Ethernet");
    });
}

#[test]
fn af_xdp_needs_the_interface_to_itself_and_enough_buffers() {
    isolated_as_root(|| {
        let pair = Pair::silent("");
        let open = |pool: &Pool| End::try_open(&pair.near, "af_xdp:eth0", pool, &config(|_| ()));
        let small = Pool::builder().buffers(10).build().unwrap();
        expect(open(&small), ErrorKind::Exhausted, "give it more buffers");
        assert_eq!(small.available(), 10);
        let _first = open(&pool()).unwrap();
        expect(open(&pool()), ErrorKind::InUse, "already has an XDP program; end its owner");
    });
}

#[test]
fn missing_capabilities_and_a_low_memlock_limit_are_named() {
    isolated_as_root(|| {
        let pair = Pair::silent("");
        for (limits, port, words) in [
            ("-net_raw", "af_packet", "needs CAP_NET_RAW; run as root, or `setcap cap_net_raw+ep"),
            ("-bpf,-sys_admin", "af_xdp", "`setcap cap_bpf,cap_net_admin,cap_net_raw+ep"),
            (
                "-ipc_lock prlimit --memlock=65536",
                "af_xdp",
                "the limit is 64 KiB; raise it with `ulimit -l`",
            ),
        ] {
            let (wrapper, arguments) =
                (format!("setpriv --bounding-set {limits}"), format!("{port}:eth0 --duration 0.1"));
            let finished = run(&mut example_in(&pair.near, &wrapper, "forwarder", &arguments));
            assert!(finished.error().contains(words), "{}", finished.error());
        }
    });
}

#[test]
fn af_xdp_works_with_the_capabilities_that_the_message_names() {
    isolated_as_root(|| {
        let pair = Pair::silent("");
        let wrapper = "setpriv --bounding-set -all,+bpf,+net_admin,+net_raw,+ipc_lock";
        let arguments = "af_xdp:eth0,udp=7 --duration 0.01 --json";
        run(&mut example_in(&pair.near, wrapper, "forwarder", arguments)).json();
    });
}
