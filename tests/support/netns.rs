//! Network namespaces and veth pairs of our own. Nothing here touches the machine's interfaces.
//!
//! Depends on `nix` alone, so that experiments can include it with `#[path]`.
#![allow(dead_code, reason = "each program that includes this file uses a part of it")]

use std::fs::File;
use std::io::{self, Read, Write};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, Shutdown, TcpListener, TcpStream, UdpSocket};
use std::os::fd::AsRawFd;
use std::process::Command;
use std::time::{Duration, Instant};
use std::{env, panic, thread};

use nix::sched::{CloneFlags, setns, unshare};

/// How long anything here waits. Generous, because the machine may be loaded.
pub const DEADLINE: Duration = Duration::from_secs(60);

/// `PATH`, with the system folders that an ordinary user's lacks.
pub fn search_path() -> String {
    format!("{}:/usr/sbin:/sbin", env::var("PATH").unwrap_or_default())
}

/// Polls `condition` until it holds, and panics at the deadline.
#[track_caller]
pub fn wait_until(what: &str, mut condition: impl FnMut() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(start.elapsed() < DEADLINE, "timed out waiting until {what}");
        thread::sleep(Duration::from_millis(2));
    }
}

/// A nameless network namespace. The kernel removes it with its last user.
pub struct Namespace(File);

impl Namespace {
    /// A namespace with loopback up, whose other interfaces send nothing unasked.
    pub fn new() -> Self {
        let namespace = Self::try_new().expect("making a network namespace needs CAP_SYS_ADMIN");
        namespace.sysctl("ipv6/conf/default/disable_ipv6", "1");
        namespace.run("ip link set lo up");
        namespace
    }

    pub fn try_new() -> io::Result<Self> {
        let make = || {
            unshare(CloneFlags::CLONE_NEWNET)?;
            File::open("/proc/thread-self/ns/net").map(Self)
        };
        thread::spawn(make).join().expect("the thread does not panic")
    }

    /// A path that other programs can open while `self` lives.
    pub fn path(&self) -> String {
        format!("/proc/{}/fd/{}", std::process::id(), self.0.as_raw_fd())
    }

    /// Runs `work` on a thread inside. Sockets, ports and threads that it makes stay inside.
    pub fn enter<T: Send>(&self, work: impl FnOnce() -> T + Send) -> T {
        let inside = || {
            setns(&self.0, CloneFlags::CLONE_NEWNET).expect("entering our own namespace");
            work()
        };
        thread::scope(|scope| scope.spawn(inside).join())
            .unwrap_or_else(|panic| panic::resume_unwind(panic))
    }

    /// A command that runs inside.
    pub fn command(&self, program: impl AsRef<std::ffi::OsStr>) -> Command {
        let mut command = Command::new("nsenter");
        command.env("PATH", search_path()).arg(format!("--net={}", self.path())).arg(program);
        command
    }

    /// Runs a line of words without quoting, which must succeed, and returns what it printed.
    #[track_caller]
    pub fn run(&self, line: &str) -> String {
        self.try_run(line).unwrap_or_else(|error| panic!("{error}"))
    }

    pub fn try_run(&self, line: &str) -> io::Result<String> {
        let mut words = line.split_whitespace();
        let run = self.command(words.next().unwrap_or_default()).args(words).output()?;
        let [stdout, stderr] = [&run.stdout, &run.stderr].map(|text| String::from_utf8_lossy(text));
        if run.status.success() {
            Ok(stdout.into_owned())
        } else {
            Err(io::Error::other(format!("`{line}` failed: {stdout}{stderr}")))
        }
    }

    /// Sets a value under `/proc/sys/net`.
    pub fn sysctl(&self, name: &str, value: &str) {
        self.enter(|| std::fs::write(format!("/proc/sys/net/{name}"), value)).expect(name);
    }

    /// Joins `name` here to `peer_name` in `peer`, and waits until both ends are up.
    pub fn veth(&self, name: &str, peer: &Namespace, peer_name: &str) {
        self.veth_with(name, peer, peer_name, "");
    }

    /// The same, with `ip link` options for both ends, such as `mtu 9000`.
    pub fn veth_with(&self, name: &str, peer: &Namespace, peer_name: &str, options: &str) {
        let far_end = format!("name {peer_name} {options} netns {}", peer.path());
        self.run(&format!("ip link add name {name} {options} up type veth peer {far_end}"));
        peer.run(&format!("ip link set dev {peer_name} up"));
        self.wait_for_link(name);
        peer.wait_for_link(peer_name);
    }

    pub fn wait_for_link(&self, interface: &str) {
        let show = format!("ip link show dev {interface}");
        wait_until("the link is up", || self.run(&show).contains("state UP"));
    }

    /// Gives `interface` the addresses [`ipv4`] and [`ipv6`] of `host`.
    pub fn add_addresses(&self, interface: &str, host: u8) {
        self.sysctl(&format!("ipv6/conf/{interface}/accept_dad"), "0");
        self.sysctl(&format!("ipv6/conf/{interface}/router_solicitations"), "0");
        self.sysctl(&format!("ipv6/conf/{interface}/disable_ipv6"), "0");
        self.run(&format!("ip address add {}/24 dev {interface}", ipv4(host)));
        self.run(&format!("ip address add {}/64 dev {interface} nodad", ipv6(host)));
    }

    /// Makes `interface` send wire-sized frames with finished checksums.
    pub fn disable_offloads(&self, interface: &str) {
        self.run(&format!("ethtool -K {interface} tx off txvlan off"));
    }

    /// Succeeds once `address` has answered a ping.
    pub fn ping(&self, address: IpAddr) -> io::Result<()> {
        self.try_run(&format!("ping -n -c 1 -i 0.2 -w {} {address}", DEADLINE.as_secs())).map(drop)
    }

    /// Sends `len` bytes over TCP to `address` in `server`, and checks that they come back intact.
    pub fn tcp_echo(&self, server: &Namespace, address: IpAddr, len: usize) -> io::Result<()> {
        let listener = server.enter(|| TcpListener::bind((address, 0)))?;
        let target = listener.local_addr()?;
        let near = self.enter(|| TcpStream::connect_timeout(&target, DEADLINE))?;
        listener.set_nonblocking(true)?;
        let mut accepted = None;
        wait_until("the server accepts", || {
            accepted = listener.accept().ok();
            accepted.is_some()
        });
        let (far, _) = accepted.expect("just accepted");
        for stream in [&near, &far] {
            stream.set_read_timeout(Some(DEADLINE))?;
            stream.set_write_timeout(Some(DEADLINE))?;
        }
        let (sent, mut received) = (pattern(len), Vec::new());
        thread::scope(|scope| {
            scope.spawn(|| (&near).write_all(&sent).and_then(|()| near.shutdown(Shutdown::Write)));
            scope.spawn(|| {
                io::copy(&mut &far, &mut &far).and_then(|_| far.shutdown(Shutdown::Write))
            });
            (&near).read_to_end(&mut received)
        })?;
        same(&sent, &received)
    }

    /// Sends a datagram of `len` bytes to `address` in `server` and back, and checks it.
    pub fn udp_echo(&self, server: &Namespace, address: IpAddr, len: usize) -> io::Result<()> {
        let far = server.enter(|| UdpSocket::bind((address, 0)))?;
        let near = self.udp_socket(address)?;
        far.set_read_timeout(Some(DEADLINE))?;
        let (sent, mut buffer) = (pattern(len), vec![0; len + 1]);
        near.send_to(&sent, far.local_addr()?)?;
        let (len, client) = far.recv_from(&mut buffer)?;
        far.send_to(&buffer[..len], client)?;
        let len = near.recv(&mut buffer)?;
        same(&sent, &buffer[..len])
    }

    /// A socket on any port, of the same family as `peer`, whose reads end at the deadline.
    pub fn udp_socket(&self, peer: IpAddr) -> io::Result<UdpSocket> {
        let any: IpAddr = match peer {
            IpAddr::V4(_) => Ipv4Addr::UNSPECIFIED.into(),
            IpAddr::V6(_) => Ipv6Addr::UNSPECIFIED.into(),
        };
        let socket = self.enter(|| UdpSocket::bind((any, 0)))?;
        socket.set_read_timeout(Some(DEADLINE))?;
        Ok(socket)
    }
}

/// `192.0.2.HOST`, in a /24.
pub fn ipv4(host: u8) -> IpAddr {
    Ipv4Addr::new(192, 0, 2, host).into()
}

/// `2001:db8::HOST`, in a /64.
pub fn ipv6(host: u8) -> IpAddr {
    Ipv6Addr::new(0x2001, 0xdb8, 0, 0, 0, 0, 0, host.into()).into()
}

/// Bytes in which a shifted or repeated stretch shows.
pub fn pattern(len: usize) -> Vec<u8> {
    (0..len as u32).map(|index| (index.wrapping_mul(0x9e37_79b1) >> 24) as u8).collect()
}

fn same(sent: &[u8], received: &[u8]) -> io::Result<()> {
    if sent == received {
        return Ok(());
    }
    Err(io::Error::other(format!("sent {} bytes, got {} others", sent.len(), received.len())))
}

/// Hosts 1 (`left`) and 2 (`right`), each on its `eth0`, which reach each other only if something
/// in `middle` forwards between the interfaces `left` and `right` there.
pub struct Chain {
    pub left: Namespace,
    pub middle: Namespace,
    pub right: Namespace,
}

impl Chain {
    pub fn new() -> Self {
        let [left, middle, right] = [(); 3].map(|()| Namespace::new());
        for (host, name, number) in [(&left, "left", 1), (&right, "right", 2)] {
            middle.veth(name, host, "eth0");
            host.add_addresses("eth0", number);
        }
        Self { left, middle, right }
    }

    pub fn disable_offloads(&self) {
        self.left.disable_offloads("eth0");
        self.right.disable_offloads("eth0");
    }

    /// Checks ping, UDP (whole and in fragments) and TCP, over IPv4 and IPv6.
    pub fn check_traffic(&self) -> io::Result<()> {
        for address in [ipv4(2), ipv6(2)] {
            let about = |what: &str, result: io::Result<()>| {
                result.map_err(|error| io::Error::other(format!("{what} to {address}: {error}")))
            };
            about("ping", self.left.ping(address))?;
            about("UDP", self.left.udp_echo(&self.right, address, 1001))?;
            about("fragmented UDP", self.left.udp_echo(&self.right, address, 8192))?;
            about("TCP", self.left.tcp_echo(&self.right, address, 2 << 20))?;
        }
        Ok(())
    }
}
