//! The router between Linux hosts, whose kernels judge it.

use std::fs;
use std::io::ErrorKind;
use std::net::{IpAddr, TcpStream};
use std::process::Command;

use nix::sys::signal::Signal;

use crate::support::netns::Namespace;
use crate::support::{DEADLINE, Process, example, isolated, run, spawn, tool};

/// Gives `interface` 10.0.NETWORK.HOST/24 and fd00:NETWORK::HOST/64.
fn add_addresses(namespace: &Namespace, interface: &str, network: u8, host: u8) {
    namespace.sysctl(&format!("ipv6/conf/{interface}/accept_dad"), "0");
    namespace.sysctl(&format!("ipv6/conf/{interface}/disable_ipv6"), "0");
    for (address, len) in addresses(network, host).into_iter().zip([24, 64]) {
        namespace.run(&format!("ip address add {address}/{len} dev {interface}"));
    }
}

fn addresses(network: u8, host: u8) -> [IpAddr; 2] {
    [format!("10.0.{network}.{host}"), format!("fd00:{network}::{host}")]
        .map(|text| text.parse().unwrap())
}

/// Host 2 of networks 1 and 2, and the router as host 1 of both. Network 3 is behind the right host.
struct Site {
    left: Namespace,
    right: Namespace,
    router: Process,
    middle: Namespace,
    routes: tempfile::NamedTempFile,
}

impl Site {
    /// Linux is set up as the router, prints its routes for ours, and gives its addresses up.
    fn new(options: &str) -> Self {
        let [left, middle, right] = [(); 3].map(|()| Namespace::new());
        for (host, name, network) in [(&left, "left", 1), (&right, "right", 2)] {
            middle.veth(name, host, "eth0");
            add_addresses(&middle, name, network, 1);
            add_addresses(host, "eth0", network, 2);
            for gateway in addresses(network, 1) {
                host.run(&format!("ip route add default via {gateway}"));
            }
        }
        for (far, gateway) in addresses(3, 2).into_iter().zip(addresses(2, 2)) {
            right.run(&format!("ip address add {far} dev lo"));
            middle.run(&format!("ip route add {far} via {gateway}"));
        }
        // The link to the right is narrower. Its host asks for larger segments all the same, so that
        // only the router's "too big" can tell the left host.
        middle.run("ip link set right mtu 1400");
        right.run("ip link set eth0 mtu 1400");
        for gateway in addresses(2, 1) {
            right.run(&format!("ip route replace default via {gateway} advmss 1440"));
        }
        let routes = tempfile::NamedTempFile::new().unwrap();
        fs::write(&routes, middle.run("ip route show table all")).unwrap();
        middle.run("ip -4 address flush scope global");
        middle.sysctl("ipv6/conf/all/disable_ipv6", "1");

        middle.veth("spare", &middle, "spare-peer");

        let mut command = middle.command(example("router").get_program());
        command.args([
            "af_packet:left",
            "af_packet:right",
            "af_packet:spare",
            "--json",
            "--routes",
        ]);
        let mut router = spawn(command.arg(routes.path()).args(options.split(' ')));
        router.wait_for("running");
        Self { left, right, router, middle, routes }
    }

    fn traceroute(&self, to: IpAddr) -> Vec<IpAddr> {
        let hops = self.left.run(&format!("traceroute -n -q 1 -N 1 -m 4 -w 20 {to}"));
        hops.lines().skip(1).flat_map(|line| line.split_whitespace().nth(1)?.parse().ok()).collect()
    }
}

#[test]
fn hosts_ping_trace_and_run_tcp_through_it_over_both_versions() {
    if tool("traceroute").is_none() {
        return;
    }
    isolated(|| {
        for options in ["--poll interrupt", "--workers 2 --ordered --poll interrupt"] {
            let site = Site::new(options);
            for version in 0..2 {
                let address = |network, host| addresses(network, host)[version];
                for to in [address(2, 2), address(3, 2), address(1, 1), address(2, 1)] {
                    site.left.ping(to).unwrap_or_else(|error| panic!("{error}"));
                }
                assert_eq!(site.traceroute(address(3, 2)), [address(1, 1), address(3, 2)]);
                assert_eq!(site.traceroute(address(2, 1)), [address(2, 1)]);
                site.left.tcp_echo(&site.right, address(3, 2), 2 << 20).unwrap();
                site.left.udp_echo(&site.right, address(3, 2), 8192).unwrap();

                let nowhere = (address(9, 9), 9).into();
                let lost = site.left.enter(|| TcpStream::connect_timeout(&nowhere, DEADLINE));
                assert_eq!(lost.unwrap_err().kind(), ErrorKind::NetworkUnreachable);
            }
            let report = site.router.interrupt().json();
            assert_eq!(report["dropped"]["ttl_exceeded"], 2, "{report}");
            assert!(report["dropped"]["too_big"].as_u64() >= Some(2), "{report}");
        }
    });
}

#[test]
fn routes_are_reloaded_and_a_lost_port_stops_no_other() {
    isolated(|| {
        let folder = tempfile::tempdir().unwrap();
        let socket = folder.path().join("control");
        let mut site = Site::new(&format!("--poll interrupt --control {}", socket.display()));
        let reload = || run(Command::new(env!("CARGO_BIN_EXE_ixyctl")).arg("reload").arg(&socket));
        let (far, routes) = (addresses(3, 2)[0], fs::read_to_string(&site.routes).unwrap());
        let connect = |from: &Namespace| {
            from.enter(|| TcpStream::connect_timeout(&(far, 9).into(), DEADLINE))
                .unwrap_err()
                .kind()
        };
        assert_eq!(connect(&site.left), ErrorKind::ConnectionRefused);

        fs::write(&site.routes, "default vai 10.0.2.2").unwrap();
        assert!(reload().error().contains("line 1: `vai` is not understood"));
        assert_eq!(connect(&site.left), ErrorKind::ConnectionRefused);

        fs::write(&site.routes, format!("unreachable {far}\n{routes}")).unwrap();
        assert!(reload().stdout.contains(" routes"));
        assert_eq!(connect(&site.left), ErrorKind::NetworkUnreachable);

        fs::write(&site.routes, routes).unwrap();
        site.router.signal(Signal::SIGHUP);
        site.left.ping(far).unwrap();

        site.middle.run("ip link delete left");
        site.router.wait_for("af_packet:left: the interface has vanished");
        site.middle.veth("left", &site.left, "eth0");
        add_addresses(&site.left, "eth0", 1, 2);
        site.left.run("ip route add default via 10.0.1.1");
        site.left.ping(far).unwrap();

        site.middle.run("ip link delete spare");
        site.router.wait_for("af_packet:spare: the interface has vanished");
        site.left.tcp_echo(&site.right, far, 100_000).unwrap();
        let ended = site.router.interrupt();
        assert!(ended.error().contains("af_packet:spare"), "{ended:?}");
        ended.books();
    });
}

#[test]
fn real_ports_need_a_route_file() {
    isolated(|| {
        let (here, there) = (Namespace::new(), Namespace::new());
        here.veth("left", &there, "eth0");
        let router = run(here.command(example("router").get_program()).arg("af_packet:left"));
        assert!(router.error().contains("--routes FILE"));
    });
}
