//! `examples/nat.rs`, with two workers between namespaces.

use std::io::{PipeWriter, Write};
use std::net::{IpAddr, Ipv4Addr, SocketAddr, UdpSocket};
use std::process::Command;

use crate::support::netns::{DEADLINE, Namespace};
use crate::support::{Process, example, isolated, run, spawn, wait_until};

const PUBLIC: IpAddr = IpAddr::V4(Ipv4Addr::new(203, 0, 113, 1));
const SERVER: IpAddr = IpAddr::V4(Ipv4Addr::new(203, 0, 113, 2));

/// The server has no route to the client, so only translated packets get an answer.
struct Network {
    client: Namespace,
    middle: Namespace,
    server: Namespace,
    nat: Process,
    commands: PipeWriter,
}

impl Network {
    fn new(options: &str) -> Self {
        let [client, middle, server] = [(); 3].map(|()| Namespace::new());
        middle.veth("lan", &client, "eth0");
        middle.veth("wan", &server, "eth0");
        client.run("ip address add 192.168.0.2/24 dev eth0");
        client.run("ip route add default via 192.168.0.1");
        server.run("ip address add 203.0.113.2/24 dev eth0");
        let (input, commands) = std::io::pipe().unwrap();
        let mut command = middle.command(example("nat").get_program());
        command.args("af_packet:lan af_packet:wan --workers 2 --poll interrupt --json".split(' '));
        let mut nat = spawn(command.args(options.split_whitespace()).stdin(input));
        nat.wait_for("running");
        Self { client, middle, server, nat, commands }
    }

    fn command(&mut self, line: &str, answer: &str) {
        writeln!(self.commands, "{line}").unwrap();
        self.nat.wait_for(answer);
    }
}

fn socket(namespace: &Namespace, port: u16) -> UdpSocket {
    let socket = namespace.enter(|| UdpSocket::bind((Ipv4Addr::UNSPECIFIED, port))).unwrap();
    socket.set_read_timeout(Some(DEADLINE)).unwrap();
    socket
}

/// Sends a datagram, and returns whom it seems to come from.
fn relay(from: &UdpSocket, address: impl Into<SocketAddr>, to: &UdpSocket) -> SocketAddr {
    from.send_to(b"hello", address.into()).unwrap();
    to.recv_from(&mut [0; 8]).unwrap().1
}

#[test]
fn ping_udp_tcp_and_a_port_forward() {
    isolated(|| {
        let mut network = Network::new("");
        network.client.ping(SERVER).unwrap();
        network.client.udp_echo(&network.server, SERVER, 1001).unwrap();
        network.client.tcp_echo(&network.server, SERVER, 2 << 20).unwrap();

        network.command("forward udp 40000 192.168.0.2:53", "belongs to the pool");
        network.command("open sesame", "use `forward");
        network.command("forward udp 5353 192.168.0.2:53", "forwarding port 5353");
        let (inside, outside) = (socket(&network.client, 53), socket(&network.server, 999));
        assert_eq!(relay(&outside, (PUBLIC, 5353), &inside), (SERVER, 999).into());
        assert_eq!(relay(&inside, (SERVER, 999), &outside), (PUBLIC, 5353).into());
        network.command("show", "3 ports leased, 32765 free, 1 forwarded");
        network.nat.interrupt().json();
    });
}

#[test]
fn tcp_and_long_datagrams_cross_narrow_links() {
    isolated(|| {
        let network = Network::new("--gateway 203.0.113.2");
        let (far, address) = (Namespace::new(), IpAddr::from([198, 51, 100, 2]));
        network.server.veth("eth1", &far, "eth0");
        network.server.run("ip address add 198.51.100.1/24 dev eth1");
        network.server.sysctl("ipv4/ip_forward", "1");
        far.run("ip address add 198.51.100.2/24 dev eth0");
        // The client's link stays wide and the far host offers full segments, so only ICMP can tell
        // the client: one error is the NAT's own, and the other passes through it.
        far.run("ip route add default via 198.51.100.1 advmss 1460");
        network.middle.run("ip link set wan mtu 1400");
        network.server.run("ip link set eth0 mtu 1400");
        network.server.run("ip link set eth1 mtu 1300");
        far.run("ip link set eth0 mtu 1300");
        network.client.tcp_echo(&far, address, 200_000).unwrap();
        assert!(network.client.run("ip route get 198.51.100.2").contains("mtu 1300"));
        network.client.udp_echo(&far, address, 5000).unwrap();
    });
}

#[test]
fn commands_come_by_the_control_socket_and_bad_ones_stop_nothing() {
    let folder = tempfile::tempdir().unwrap();
    let (input, mut typed) = std::io::pipe().unwrap();
    let line = "emu:82599 emu:82599 --poll interrupt --control control";
    let mut nat = spawn(example("nat").current_dir(&folder).args(line.split(' ')).stdin(input));
    nat.wait_for("running");
    typed.write_all(b"B\xfcro\nforward tcp 8080 192.168.0.2:80\r\n").unwrap();
    nat.wait_for("forwarding port 8080");
    let command = |words: &str| {
        let mut ixyctl = Command::new(env!("CARGO_BIN_EXE_ixyctl"));
        run(ixyctl.current_dir(&folder).args(["run", "control"]).args(words.split(' ')))
    };
    assert!(command("forward udp 53 192.168.0.2:53").stdout.contains("forwarding port 53"));
    for (words, complaint) in [
        ("forward udp 0 192.168.0.2:53", "no port"),
        ("forward udp 53 192.168.0.2", "no inside host"),
        ("forward udp 53 192.168.0.1:53", "no inside host"),
        ("forward sctp 53 192.168.0.2:53", "use `forward"),
    ] {
        assert!(command(words).error().contains(complaint), "{words}");
    }
    assert!(command("show").stdout.contains("2 forwarded"));
    assert!(nat.interrupt().status.success());
}

#[test]
fn ports_return_to_the_pool_on_an_idle_link() {
    isolated(|| {
        let mut network = Network::new("--pool 2000-2000 --timeout 1 --gateway 203.0.113.2");
        let outside = socket(&network.server, 999);
        let [first, second] = [1, 2].map(|port| socket(&network.client, port));
        assert_eq!(relay(&first, (SERVER, 999), &outside), (PUBLIC, 2000).into());
        wait_until("the lease expires", || {
            network.command("show", "ports leased");
            network.nat.stderr().contains("0 ports leased, 1 free")
        });
        outside.send_to(b"unasked", (PUBLIC, 2001)).unwrap();
        assert_eq!(relay(&second, (SERVER, 999), &outside), (PUBLIC, 2000).into());
        assert_eq!(relay(&outside, (PUBLIC, 2000), &second), (SERVER, 999).into());
        assert_eq!(network.nat.interrupt().json()["dropped"]["no_mapping"], 1);
    });
}

#[test]
fn a_full_pool_refuses_new_flows() {
    let ports = ["emu:82599,gen=60,flows=100,count=1000", "emu:x710"];
    let report =
        run(example("nat").args(ports).args(["--pool", "1-30", "--workers", "2", "--json"]));
    assert_eq!(report.json()["dropped"]["no_free_port"], 700);
    assert_eq!(report.json()["ports"][1]["tx_packets"], 300);
    assert!(run(example("nat").arg("emu:82599")).error().contains("two ports"));
}
