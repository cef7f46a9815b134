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
        use ErrorKind::{InvalidInput, NotFound};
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
            ("af_packet:eth0,except_tcp=9-8", InvalidInput, "put the lower port first"),
            ("af_packet:eth0,except_address=192.0.2.1/24", InvalidInput, "addresses and networks"),
            ("af_packet:eth0,protocol=256", InvalidInput, "protocol numbers"),
            ("af_xdp:eth0,queues=3-1", InvalidInput, "a list of queues"),
            ("af_xdp:eth0,queues=0+1024", InvalidInput, "choose queues below 1024"),
            ("tap:", InvalidInput, "use 1 to 15 bytes"),
            ("tap:tap%d", InvalidInput, "and no `%`"),
            ("tap:tap0,udp=7", InvalidInput, "takes none"),
            (&many_flows, InvalidInput, "join ports into ranges"),
        ] {
            expect(End::try_open(&pair.near, name, &pool(), &config(|_| ())), kind, words);
        }
        let two_queues = config(|config| config.rx_queues = 2);
        let open = |name| End::try_open(&pair.near, name, &pool(), &two_queues);
        expect(open("af_packet:eth0,batching=adaptive"), InvalidInput, "share one");
    });
}

#[test]
fn an_interface_without_ethernet_is_refused() {
    isolated_as_root(|| {
        let pair = Pair::silent("");
        pair.near.run("ip tuntap add tunnel mode tun");
        for name in ["af_packet:tunnel", "af_xdp:tunnel", "tap:tunnel"] {
            let opened = End::try_open(&pair.near, name, &pool(), &config(|_| ()));
            expect(opened, ErrorKind::Unsupported, "does not carry Ethernet");
        }
    });
}

#[test]
fn a_lack_of_descriptors_is_not_taken_for_a_missing_interface() {
    isolated(|| {
        let pair = Pair::silent("");
        let attempt = |limit| {
            let wrapper = format!("prlimit --nofile={limit}");
            run(&mut example_in(&pair.near, &wrapper, "forwarder", "af_packet:eth0 --duration 0"))
        };
        for finished in (6..40).map(attempt).take_while(|finished| !finished.status.success()) {
            assert!(finished.error().contains("Too many open files"), "{}", finished.error());
        }
    });
}

#[test]
fn a_tap_port_needs_a_tap_interface_to_itself() {
    isolated_as_root(|| {
        let pair = Pair::silent("");
        let open = |name| End::try_open(&pair.near, name, &pool(), &config(|_| ()));
        expect(open("tap:eth0"), ErrorKind::Unsupported, "open it as `af_packet:`");
        let _first = open("tap:tap0").unwrap();
        expect(open("tap:tap0"), ErrorKind::InUse, "another program has it open");
    });
}

#[test]
fn af_xdp_needs_the_queues_that_it_is_asked_for() {
    isolated_as_root(|| {
        let pair = Pair::silent("");
        let open = |name, queues| {
            End::try_open(&pair.near, name, &pool(), &config(|config| config.rx_queues = queues))
        };
        expect(open("af_xdp:eth0", 2), ErrorKind::Unsupported, "ethtool -L eth0 combined 2");
        expect(open("af_xdp:eth0,queues=0+7", 1), ErrorKind::NotFound, "has no queue 7");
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
            ("-net_admin", "tap", "needs CAP_NET_ADMIN; run as root, or first `ip tuntap add"),
            ("-bpf,-sys_admin", "af_xdp", "`setcap cap_bpf,cap_net_admin,cap_net_raw+ep"),
            (
                "-ipc_lock prlimit --memlock=65536",
                "af_xdp",
                "the limit is 64 KiB; raise it with `ulimit -l`",
            ),
        ] {
            let name = if port == "tap" { "tap0" } else { "eth0" };
            let (wrapper, arguments) = (
                format!("setpriv --bounding-set {limits}"),
                format!("{port}:{name} --duration 0.1"),
            );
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
        let arguments = "af_xdp:eth0,udp=7,except_address=2001:db8::/48 --duration 0.01 --json";
        run(&mut example_in(&pair.near, wrapper, "forwarder", arguments)).json();
    });
}
