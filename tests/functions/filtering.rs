//! `examples/firewall.rs`, with the kernel's VXLAN device at the other end of its tunnel.

use std::fs;
use std::io::{ErrorKind, Read, Write};
use std::net::{IpAddr, TcpListener, TcpStream, UdpSocket};

use ixy_nf::packet::{Packet, Vxlan, push_vlan};
use nix::sys::signal::Signal;
use tempfile::TempDir;

use crate::support::netns::{DEADLINE, Namespace, ipv4, ipv6};
use crate::support::{self, Process, isolated, run, spawn, write_pcap};
use crate::{example, udp};

/// Host 1 is on the LAN. Host 2 is on the same network, behind the tunnel.
struct Site {
    inside: Namespace,
    outside: Namespace,
    firewall: Process,
    folder: TempDir,
    _middle: Namespace,
}

impl Site {
    fn new(rules: &str, [local, remote]: [&str; 2]) -> Self {
        let [inside, middle, outside] = [(); 3].map(|()| Namespace::new());
        middle.veth("lan", &inside, "eth0");
        middle.veth("wan", &outside, "eth0");
        inside.add_addresses("eth0", 1);
        outside.sysctl("ipv6/conf/eth0/accept_dad", "0");
        outside.sysctl("ipv6/conf/eth0/disable_ipv6", "0");
        outside.run(&format!("ip address add {remote} peer {local} dev eth0"));
        let ends = format!("local {remote} remote {local} dev eth0 dstport 4789");
        outside.run(&format!("ip link add tunnel up type vxlan id 42 {ends}"));
        outside.add_addresses("tunnel", 2);

        let folder = tempfile::tempdir().unwrap();
        fs::write(folder.path().join("rules"), rules).unwrap();
        let line = format!(
            "af_packet:lan af_packet:wan --rules rules --vni 42 --local {local} --remote {remote} \
             --workers 2 --ordered --poll interrupt --json"
        );
        let mut command = middle.command(support::example("firewall").get_program());
        let mut firewall = spawn(command.current_dir(&folder).args(line.split_whitespace()));
        firewall.wait_for("running");
        Self { inside, outside, firewall, folder, _middle: middle }
    }

    fn reload(&mut self, rules: &str, answer: &str) {
        fs::write(self.folder.path().join("rules"), rules).unwrap();
        self.firewall.signal(Signal::SIGHUP);
        self.firewall.wait_for(answer);
    }

    /// The ports, of `wanted`, that a datagram from outside reaches. Port 9 must be open.
    fn open_ports(&self, wanted: &[u16]) -> Vec<u16> {
        let bind = |port| self.inside.enter(|| UdpSocket::bind((ipv4(1), port))).unwrap();
        let (last, sockets) = (bind(9), wanted.iter().copied().map(bind).collect::<Vec<_>>());
        let sender = self.outside.udp_socket(ipv4(1)).unwrap();
        for &port in wanted.iter().chain(&[9]) {
            sender.send_to(b"knock", (ipv4(1), port)).unwrap();
        }
        last.set_read_timeout(Some(DEADLINE)).unwrap();
        last.recv(&mut [0; 8]).unwrap();
        let reached = sockets.iter().filter(|socket| {
            socket.set_nonblocking(true).unwrap();
            socket.recv(&mut [0; 8]).is_ok()
        });
        reached.map(|socket| socket.local_addr().unwrap().port()).collect()
    }
}

const OVER_IPV4: [&str; 2] = ["198.51.100.1", "198.51.100.2"];

#[test]
fn the_lan_reaches_out_through_a_tunnel_of_either_version() {
    isolated(|| {
        for ends in [OVER_IPV4, ["2001:db8:7::1", "2001:db8:7::2"]] {
            let site = Site::new("allow out", ends);
            site.outside.ping(ends[0].parse().unwrap()).unwrap();
            for address in [ipv4(2), ipv6(2)] {
                site.inside.ping(address).unwrap();
                site.inside.udp_echo(&site.outside, address, 8000).unwrap();
                site.inside.tcp_echo(&site.outside, address, 1 << 20).unwrap();
            }
            // The refusal is an ICMP error, which passes because it is related.
            let socket = site.inside.udp_socket(ipv4(2)).unwrap();
            socket.connect((ipv4(2), 7)).and_then(|()| socket.send(b"anybody?")).unwrap();
            assert_eq!(socket.recv(&mut [0; 8]).unwrap_err().kind(), ErrorKind::ConnectionRefused);
            site.firewall.interrupt().json();
        }
    });
}

#[test]
fn a_reload_changes_what_is_new_and_spares_what_is_established() {
    isolated(|| {
        let mut site = Site::new("allow in udp port 9-53\nallow in tcp\n", OVER_IPV4);
        let listener = site.inside.enter(|| TcpListener::bind((ipv4(1), 22))).unwrap();
        let connect = || TcpStream::connect_timeout(&(ipv4(1), 22).into(), DEADLINE);
        let mut client = site.outside.enter(connect).unwrap();
        assert_eq!(site.open_ports(&[53, 54]), [53]);

        site.reload("allow in udp port 9\nallow sideways\n", "line 2");
        assert_eq!(site.open_ports(&[52, 55]), [52]);
        site.reload("\u{feff}deny in udp port 51\r\nALLOW IN udp\r\n", "reloaded");
        assert_eq!(site.open_ports(&[51, 56]), [56]);

        client.write_all(b"still here").unwrap();
        let (mut server, _) = listener.accept().unwrap();
        server.set_read_timeout(Some(DEADLINE)).unwrap();
        server.read_exact(&mut [0; 10]).unwrap();
        assert_eq!(site.firewall.interrupt().json()["dropped"]["denied"], 3);
    });
}

/// Runs the firewall on frames from the tunnel, and returns its report.
fn from_the_tunnel(rules: &str, frames: Vec<Vec<u8>>) -> serde_json::Value {
    let [local, remote] = OVER_IPV4.map(|address| address.parse::<IpAddr>().unwrap());
    let wrap = |mut frame: Vec<u8>| {
        Vxlan::new(1, remote, local).push(&mut frame).unwrap();
        frame[..6].copy_from_slice(&[2, 0, 0, 0, 0, 2]);
        frame
    };
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("rules"), rules).unwrap();
    write_pcap(folder.path().join("in"), frames.into_iter().map(wrap));
    let line = "emu:82599 emu:82599,rx_pcap=in --rules rules";
    run(&mut example("firewall", &folder, line)).json()
}

#[test]
fn neither_a_tag_nor_an_early_fragment_escapes_the_rules() {
    let datagram = |port, len| udp("192.0.2.2", "192.0.2.1", port, &vec![7; len], false);
    let mut frames = Vec::new();
    for port in [53, 54] {
        let mut tagged = datagram(port, 20);
        push_vlan(&mut tagged, 7).unwrap();
        frames.push(tagged);
        let whole = udp("2001:db8::2", "2001:db8::1", port, &[7; 3000], false);
        let parts = |part: &[u8]| frames.insert(0, part.to_vec());
        Packet::parse(&whole[..]).unwrap().split(1280, port.into(), parts).unwrap();
    }
    let report = from_the_tunnel("allow in udp port 53", frames);
    assert_eq!(report["ports"][0]["tx_packets"], 4, "{report}");
    assert_eq!(report["dropped"], serde_json::json!({"denied": 4}));
}

#[test]
fn it_stays_short_and_refuses_bad_settings() {
    assert!(include_str!("../../examples/firewall.rs").lines().count() <= 150);
    for (line, complaint) in
        [("emu:82599", "two ports"), ("--remote ::1", "IP version"), ("--rules none", "none")]
    {
        assert!(run(&mut example("firewall", ".", line)).error().contains(complaint), "{line}");
    }
}
