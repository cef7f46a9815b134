//! The trackers against the kernel's, packet by packet, on generated conversations.
//!
//! A namespace routes every packet back to the test, with its `ct state` written into the DSCP.

use std::net::{IpAddr, SocketAddr};
use std::os::fd::{AsRawFd, OwnedFd};
use std::time::Duration;

use etherparse::TcpOptionElement::{
    MaximumSegmentSize, SelectiveAcknowledgement, SelectiveAcknowledgementPermitted, WindowScale,
};
use etherparse::{IpHeaders, IpNumber, PacketBuilder, PacketBuilderStep, TcpHeader};
use fastrand::Rng;
use ixy_nf::packet::Packet;
use ixy_nf::packet::tcp_flags::{ACK, FIN, RST, SYN};
use ixy_nf::scr::programs::{Conntrack, Direction, TcpState, Tracked, Tracker};
use ixy_nf::scr::{Program, Sequential};
use nix::sys::socket::{self, AddressFamily, MsgFlags, SockFlag, SockProtocol, SockType, sockopt};
use nix::sys::time::TimeVal;

use crate::support::netns::{DEADLINE, Namespace, ipv4, ipv6};
use crate::support::{captures, isolated, read_pcap, tool};

const OUR_MAC: [u8; 6] = [2, 0, 0, 0, 0, 2];
const ROUTER_MAC: [u8; 6] = [2, 0, 0, 0, 0, 1];
/// What the DSCP of a routed packet means, from 1 up.
const MARKS: [(&str, Tracked); 6] = [
    ("new", Tracked::New),
    ("established ct direction original", Tracked::Established(Direction::Original)),
    ("established ct direction reply", Tracked::Established(Direction::Reply)),
    ("related ct direction original", Tracked::Related(Direction::Original)),
    ("related ct direction reply", Tracked::Related(Direction::Reply)),
    ("invalid", Tracked::Invalid),
];

struct Kernel {
    socket: OwnedFd,
    _namespaces: [Namespace; 2],
}

impl Kernel {
    fn new() -> Self {
        let [router, ours] = [(); 2].map(|()| Namespace::new());
        router.veth_with("eth0", &ours, "eth0", "mtu 65000");
        router.run("ip link set eth0 address 02:00:00:00:00:01");
        router.add_addresses("eth0", 1);
        router.run("nft add table inet test");
        router.run("nft add chain inet test marks { type filter hook forward priority 0 ; }");
        for (family, gateway) in [("ip", ipv4(2)), ("ip6", ipv6(2))] {
            router.run(&format!("ip neigh add {gateway} dev eth0 lladdr 02:00:00:00:00:02"));
            router.run(&format!("ip route add default via {gateway}"));
            for (mark, (state, _)) in (1..).zip(MARKS) {
                let rule = format!("ct state {state} {family} dscp set {mark}");
                router.run(&format!("nft add rule inet test marks {rule}"));
            }
        }
        router.sysctl("ipv4/ip_forward", "1");
        router.sysctl("ipv6/conf/all/forwarding", "1");
        // Our clock stands still, so the kernel's entries must not expire on a slow machine.
        router.sysctl("netfilter/nf_conntrack_tcp_timeout_close", "120");
        let socket = ours.enter(|| {
            let (family, protocol) = (AddressFamily::Packet, SockProtocol::EthAll);
            let socket = socket::socket(family, SockType::Raw, SockFlag::SOCK_CLOEXEC, protocol);
            let mut interfaces = nix::ifaddrs::getifaddrs().unwrap();
            let eth0 = interfaces.find(|it| it.interface_name == "eth0").unwrap().address.unwrap();
            let socket = socket.unwrap();
            socket::bind(socket.as_raw_fd(), &eth0).unwrap();
            socket
        });
        let deadline = TimeVal::new(DEADLINE.as_secs() as _, 0);
        socket::setsockopt(&socket, sockopt::ReceiveTimeout, &deadline).unwrap();
        Self { socket, _namespaces: [router, ours] }
    }

    fn track(&self, frame: &[u8]) -> Tracked {
        socket::send(self.socket.as_raw_fd(), frame, MsgFlags::empty()).unwrap();
        let (sent, mut buffer) = (Packet::parse(frame).unwrap(), [0; 1 << 16]);
        loop {
            let len =
                socket::recv(self.socket.as_raw_fd(), &mut buffer, MsgFlags::empty()).unwrap();
            if let Ok(routed) = Packet::parse(&buffer[..len])
                && routed.source() == sent.source()
            {
                return MARKS[usize::from(routed.dscp()) - 1].1;
            }
        }
    }
}

/// A host behind the router. Even numbers have IPv4, and odd ones IPv6.
fn host(conversation: u16, number: u8) -> IpAddr {
    let [high, low] = conversation.to_be_bytes();
    match conversation % 2 {
        0 => [10, high, low, number].into(),
        _ => [0xfd00, 0, 0, 0, 0, 0, conversation, number.into()].into(),
    }
}

fn ip(from: IpAddr, to: IpAddr) -> PacketBuilderStep<IpHeaders> {
    let ethernet = PacketBuilder::ethernet2(OUR_MAC, ROUTER_MAC);
    match (from, to) {
        (IpAddr::V4(from), IpAddr::V4(to)) => ethernet.ipv4(from.octets(), to.octets(), 64),
        (IpAddr::V6(from), IpAddr::V6(to)) => ethernet.ipv6(from.octets(), to.octets(), 64),
        _ => unreachable!("a conversation has one family"),
    }
}

/// Which TCP options a conversation has. `Conntrack`'s event holds them only roughly.
#[derive(Clone, Copy, PartialEq)]
enum Options {
    OnlyScale,
    /// Also selective acknowledgements, which both SYNs permit.
    Agreed,
    /// Any, whatever the SYNs have said.
    Wild,
}

/// Two TCPs that mostly behave, and at times lose their place, restart, or send nonsense.
struct Conversation {
    random: Rng,
    ends: [SocketAddr; 2],
    next: [u32; 2],
    windows: [u16; 2],
    scales: [Option<u8>; 2],
    /// The end and the acknowledgement of each side's last segment.
    last: [(u32, u32); 2],
    options: Options,
}

impl Conversation {
    fn new(number: u16, options: Options) -> Self {
        let mut random = Rng::with_seed(number.into());
        let first = random.u8(1..3);
        Self {
            ends: [(host(number, first), 4000).into(), (host(number, 3 - first), 80).into()],
            next: [(); 2].map(|()| *random.choice(&[0, 7000, u32::MAX - 900, 1 << 31]).unwrap()),
            windows: [(); 2].map(|()| *random.choice(&[500, 3000, 65_535]).unwrap()),
            scales: [(); 2].map(|()| *random.choice(&[None, Some(0), Some(3), Some(15)]).unwrap()),
            last: [(0, 0); 2],
            random,
            options,
        }
    }

    fn script(&mut self) -> Vec<(usize, u8)> {
        let mut script = match self.random.u8(..8) {
            0 => vec![],
            1 => vec![(0, SYN)],
            2 => vec![(0, SYN), (1, SYN), (0, SYN | ACK), (1, SYN | ACK)],
            3 => vec![(0, SYN), (1, SYN | ACK)],
            _ => vec![(0, SYN), (1, SYN | ACK), (0, ACK)],
        };
        while script.len() < 30 {
            let (from, to) = if self.random.bool() { (0, 1) } else { (1, 0) };
            match self.random.u8(..40) {
                0 => script.extend([(from, SYN), (to, SYN | ACK), (from, ACK)]),
                1 => script.extend([(from, SYN), (to, ACK), (from, RST)]),
                2 => script.extend([(from, SYN), (to, RST | ACK)]),
                3 => script.extend([(from, FIN | ACK), (to, FIN | ACK)]),
                4 => script.push((from, self.random.u8(..) & (FIN | SYN | RST | ACK))),
                5..9 => script
                    .push((from, self.random.choice([SYN, FIN | ACK, RST, RST | ACK]).unwrap())),
                9..13 => script.extend([(from, ACK); 5]),
                _ => script.push((from, ACK)),
            }
        }
        script
    }

    /// `right`, or a number near one of the bounds around it, or `answer`.
    fn stray(&mut self, right: u32, answer: u32, window: u16) -> u32 {
        let (window, near) = (i32::from(window), self.random.i32(-2..=2));
        let distance = match self.random.u8(..40) {
            0..3 => return answer,
            3 => return 0,
            4 => self.random.i32(..),
            5 => near,
            6 => near - 66_000,
            7..9 => near + window * self.random.choice([-8, -1, 1, 2, 8]).unwrap(),
            9..11 => self.random.i32(-2 * window..2 * window),
            _ => 0,
        };
        right.wrapping_add_signed(distance)
    }

    fn segment(&mut self, from: usize, flags: u8) -> Vec<u8> {
        let to = 1 - from;
        if flags & SYN != 0 && self.random.bool() {
            self.next[from] = self.next[from].wrapping_add_signed(self.random.i32(-9000..900_000));
        }
        let sequence = self.stray(self.next[from], self.last[to].1, self.windows[to]);
        let window = if self.random.u8(..12) == 0 { 0 } else { self.windows[from] };
        let mut tcp =
            TcpHeader::new(self.ends[from].port(), self.ends[to].port(), sequence, window);
        tcp.acknowledgment_number = self.stray(self.next[to], self.last[to].0, self.windows[from]);
        [tcp.fin, tcp.syn, tcp.rst, tcp.ack] = [FIN, SYN, RST, ACK].map(|flag| flags & flag != 0);
        let mut options = Vec::new();
        if tcp.syn {
            options.extend(self.scales[from].map(WindowScale));
            if self.options != Options::OnlyScale {
                options.extend([MaximumSegmentSize(1400), SelectiveAcknowledgementPermitted]);
            }
            if self.options == Options::Wild {
                options.retain(|_| self.random.u8(..3) > 0);
            }
        } else if !tcp.syn && self.options != Options::OnlyScale && self.random.u8(..4) == 0 {
            let edge = tcp.acknowledgment_number;
            tcp.acknowledgment_number = edge.wrapping_sub(self.random.u32(..3000));
            options.push(SelectiveAcknowledgement((edge.wrapping_sub(10), edge), [None; 3]));
        }
        tcp.set_options(&options).unwrap();
        let len = if tcp.rst { 0 } else { self.random.choice([0, 0, 1, 400, 1400]).unwrap() };
        let end = sequence.wrapping_add(len + u32::from(tcp.syn) + u32::from(tcp.fin));
        if sequence == self.next[from] || self.random.u8(..4) == 0 {
            self.next[from] = end;
        }
        self.last[from] = (end, tcp.acknowledgment_number);
        let mut frame = Vec::new();
        let builder = ip(self.ends[from].ip(), self.ends[to].ip()).tcp_header(tcp);
        builder.write(&mut frame, &vec![0; len as usize]).unwrap();
        frame
    }
}

fn apply<P: Program>(run: &mut Sequential<P>, frame: &[u8]) -> P::Verdict {
    run.apply(&P::event(frame, 0).unwrap(), Duration::ZERO)
}

fn describe(frame: &[u8]) -> String {
    let packet = Packet::parse(frame).unwrap();
    let tcp = packet.tcp().unwrap();
    let numbers = (tcp.sequence(), tcp.acknowledgement(), tcp.payload_len(), tcp.window());
    let options: Vec<_> = tcp.options().collect();
    format!("{} flags {:#04x} {numbers:?} {options:?}", packet.source(), tcp.flags())
}

fn with_kernel(test: impl FnOnce(Kernel)) {
    if tool("nft").is_some() {
        isolated(|| test(Kernel::new()));
    }
}

#[test]
fn tcp_is_judged_as_the_kernel_judges_it() {
    with_kernel(|kernel| {
        let conversations =
            std::env::var("IXY_TEST_CONVERSATIONS").map_or(900, |it| it.parse().unwrap());
        let mut tracker = Sequential::new(Tracker::default(), 0);
        let mut conntrack = Sequential::new(Conntrack::default(), 0);
        let (mut segments, mut invalid, mut misled) = (0, 0, 0);
        for number in 0..conversations {
            let options =
                [Options::OnlyScale, Options::Agreed, Options::Wild][usize::from(number % 3)];
            let mut conversation = Conversation::new(number, options);
            let (mut story, mut is_in_step) = (String::new(), options != Options::Wild);
            let (mut was_opening, mut stray_answer, mut kernels_differ) = (false, false, false);
            for (from, flags) in conversation.script() {
                let frame = conversation.segment(from, flags);
                let (theirs, ours) = (kernel.track(&frame), apply(&mut tracker, &frame));
                let state = apply(&mut conntrack, &frame);
                story += &format!("{}: {theirs:?}, ours {ours:?} {state:?}\n", describe(&frame));
                // Some kernels take a second SYN-ACK that answers the SYN, as we do, and others only one
                // with a higher sequence number.
                kernels_differ |= stray_answer && (from, flags) == (1, SYN | ACK);
                if ours != theirs && kernels_differ {
                    println!("conversation {number} depends on the kernel's version:\n{story}");
                    break;
                }
                assert_eq!(ours, theirs, "conversation {number}:\n{story}");
                if is_in_step && state.is_some() != theirs.passes() {
                    assert!(options == Options::Agreed, "conversation {number}:\n{story}");
                    (is_in_step, misled) = (false, misled + u16::from(theirs.passes()));
                }
                stray_answer = match state {
                    Some(state) if state != TcpState::SynSent => false,
                    _ => stray_answer || from == 1 && flags & SYN != 0 && was_opening,
                };
                was_opening = state.map_or(was_opening, |state| state == TcpState::SynSent);
                (segments, invalid) = (segments + 1, invalid + u32::from(!theirs.passes()));
            }
        }
        assert!((segments / 10..segments * 2 / 3).contains(&invalid), "{invalid} of {segments}");
        // Rounded selective acknowledgements can mislead `Conntrack` about a sender that misbehaves.
        println!(
            "{segments} segments, {invalid} invalid; Conntrack lost one in {misled} conversations"
        );
        assert!(misled <= conversations / 100);
    });
}

/// Gigabytes were cut from this capture, so some of its last segments are far outside the window.
#[test]
fn a_real_transfer_with_a_gap_is_judged_as_the_kernel_judges_it() {
    let Some(folder) = captures() else { return };
    with_kernel(|kernel| {
        let (mut tracker, mut invalid) = (Sequential::new(Tracker::default(), 0), 0);
        for mut frame in read_pcap(folder.join("zeek-ftp-bigtransfer.pcap")) {
            frame[..12].copy_from_slice([ROUTER_MAC, OUR_MAC].as_flattened());
            let Ok(mut packet) = Packet::parse(&mut frame[..]) else { continue };
            packet.fill_transport_checksum();
            let theirs = kernel.track(&frame);
            assert_eq!(apply(&mut tracker, &frame), theirs, "{}", describe(&frame));
            invalid += usize::from(!theirs.passes());
        }
        assert_eq!(invalid, 14);
    });
}

/// UDP, a query or its answer, or a protocol without ports, between two of three hosts.
fn datagram(random: &mut Rng, number: u16) -> Vec<u8> {
    let (first, mut frame) = (random.u8(..3), Vec::new());
    let builder = ip(host(number, 1 + first), host(number, 1 + (first + random.u8(1..3)) % 3));
    // With the second, a ping's identifier equals its type and code.
    let identifier = random.choice([7, 0x0800]).unwrap();
    let written = match (random.u8(..6), number % 2) {
        (0, 0) => builder.icmpv4_echo_request(identifier, 1).write(&mut frame, &[]),
        (1, 0) => builder.icmpv4_echo_reply(identifier, 1).write(&mut frame, &[]),
        (0, _) => builder.icmpv6_echo_request(identifier, 1).write(&mut frame, &[]),
        (1, _) => builder.icmpv6_echo_reply(identifier, 1).write(&mut frame, &[]),
        (2, _) => builder.write(&mut frame, IpNumber::ENCAPSULATING_SECURITY_PAYLOAD, &[0; 16]),
        (3, _) => builder.tcp(1, 1, 0, 1000).syn().write(&mut frame, &[]),
        _ => builder.udp(random.u16(1..3), random.u16(1..3)).write(&mut frame, &[0; 4]),
    };
    written.unwrap();
    frame
}

/// An error about `offender`, which mostly goes to its sender.
fn error_about(random: &mut Rng, number: u16, offender: &[u8]) -> Vec<u8> {
    let (offender, mut frame) = (Packet::parse(offender).unwrap(), Vec::new());
    let to = if random.u8(..5) == 0 { offender.destination() } else { offender.source() };
    let quote = &offender.ip_bytes()[..offender.ip_len() - offender.payload().len() + 8];
    let builder = ip(host(number, 9), to);
    let written = match number % 2 {
        0 => builder
            .icmpv4_raw(random.choice([3, 11, 12]).unwrap(), 0, [0; 4])
            .write(&mut frame, quote),
        _ => builder.icmpv6_raw(random.u8(1..5), 0, [0; 4]).write(&mut frame, quote),
    };
    written.unwrap();
    frame
}

#[test]
fn udp_icmp_and_errors_are_judged_as_the_kernel_judges_them() {
    with_kernel(|kernel| {
        let (mut tracker, mut random) = (Sequential::new(Tracker::default(), 0), Rng::with_seed(1));
        let mut seen = Vec::new();
        for number in (0..4000).map(|step| step / 40) {
            let mut frame = datagram(&mut random, number);
            if random.u8(..3) == 0 {
                frame = error_about(&mut random, number, &frame);
            }
            seen.push(kernel.track(&frame));
            assert_eq!(Some(&apply(&mut tracker, &frame)), seen.last(), "{frame:02x?}");
        }
        assert!(MARKS.iter().all(|(_, state)| seen.contains(state)));
    });
}
