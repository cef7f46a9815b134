//! The connection tracker, on two workers between namespaces, against the kernel's.

use std::io::{Read, Write};
use std::net::{IpAddr, Shutdown, TcpListener, TcpStream};
use std::thread;

use ixy_nf::scr::log::Controller;
use ixy_nf::scr::programs::Conntrack;
use ixy_nf::{Poll, Runner, Verdict, scr};

use crate::support::netns::{Chain, DEADLINE, ipv4, ipv6, pattern, wait_until};
use crate::support::{isolated, tool};

/// The client is `left`, and so is the kernel's tracker.
struct Witnesses<'a> {
    chain: &'a Chain,
    ours: &'a Controller<Conntrack>,
    server: IpAddr,
}

impl Witnesses<'_> {
    fn listen(&self) -> (TcpListener, u16) {
        let listener = self.chain.right.enter(|| TcpListener::bind((self.server, 0))).unwrap();
        let port = listener.local_addr().unwrap().port();
        (listener, port)
    }

    fn connect(&self, port: u16) -> TcpStream {
        self.chain
            .left
            .enter(|| TcpStream::connect_timeout(&(self.server, port).into(), DEADLINE))
            .unwrap()
    }

    #[track_caller]
    fn agree_on(&self, port: u16, expected: &str) {
        let family = if self.server.is_ipv4() { "ipv4" } else { "ipv6" };
        let list = format!("conntrack -L -f {family} -p tcp --dport {port}");
        wait_until(&format!("the kernel says {expected}"), || {
            self.chain.left.run(&list).split_whitespace().nth(3) == Some(expected)
        });
        wait_until(&format!("the tracker says {expected}"), || {
            self.ours.snapshot().unwrap().connections().any(|(flow, state)| {
                (flow.destination.ip(), flow.destination_port) == (self.server, port)
                    && state.to_string() == expected
            })
        });
    }

    fn open_transfer_and_close(&self) {
        let (listener, port) = self.listen();
        let (client, server) = (self.connect(port), accept(&listener));
        self.agree_on(port, "ESTABLISHED");
        transfer(&client, &server);
        self.agree_on(port, "ESTABLISHED");
        client.shutdown(Shutdown::Write).unwrap();
        self.agree_on(port, "CLOSE_WAIT");
        transfer(&server, &client);
        self.agree_on(port, "CLOSE_WAIT");
        drop(server);
        self.agree_on(port, "TIME_WAIT");
    }

    fn reset(&self) {
        let (listener, port) = self.listen();
        let (mut client, server) = (self.connect(port), accept(&listener));
        client.write_all(b"closing with this unread sends a reset").unwrap();
        server.peek(&mut [0]).unwrap();
        drop(server);
        self.agree_on(port, "CLOSE");
    }

    fn retransmitted_syn(&self) {
        let (listener, port) = self.listen();
        let server = &self.chain.right;
        server.run(&format!("nft add rule inet test input tcp dport {port} counter drop"));
        thread::scope(|scope| {
            let client = scope.spawn(|| self.connect(port));
            wait_until("the SYN is sent again", || {
                let rules = server.run("nft list ruleset");
                !rules.contains("packets 0 ") && !rules.contains("packets 1 ")
            });
            self.agree_on(port, "SYN_SENT");
            server.run("nft flush chain inet test input");
            let _ends = (client.join().unwrap(), accept(&listener));
            self.agree_on(port, "ESTABLISHED");
        });
    }
}

/// The client has connected already.
fn accept(listener: &TcpListener) -> TcpStream {
    listener.set_nonblocking(true).unwrap();
    let mut stream = None;
    wait_until("the server accepts", || listener.accept().map(|it| stream = Some(it.0)).is_ok());
    let stream = stream.unwrap();
    stream.set_read_timeout(Some(DEADLINE)).unwrap();
    stream
}

fn transfer(mut from: &TcpStream, mut to: &TcpStream) {
    let (sent, mut received) = (pattern(1 << 20), vec![0; 1 << 20]);
    from.set_write_timeout(Some(DEADLINE)).unwrap();
    to.set_read_timeout(Some(DEADLINE)).unwrap();
    thread::scope(|scope| {
        scope.spawn(|| from.write_all(&sent).unwrap());
        to.read_exact(&mut received).unwrap();
    });
    assert!(sent == received);
}

#[test]
fn states_agree_with_the_kernels() {
    if tool("conntrack").is_none() || tool("nft").is_none() {
        return;
    }
    isolated(|| {
        let chain = Chain::new();
        for host in [&chain.left, &chain.right] {
            host.run("nft add table inet test");
            host.run("nft add chain inet test input { type filter hook input priority 0 ; }");
        }
        // A rule that looks at the state is what turns the kernel's tracking on.
        chain.left.run("nft add rule inet test input ct state new accept");
        let (running, controller) =
            chain.middle.enter(|| {
                let runner =
                    Runner::builder().ports(["af_packet:left", "af_packet:right"]).workers(2);
                let runner = runner.poll(Poll::Interrupt).open().unwrap();
                scr::start(runner, Conntrack::default(), &Default::default(), |_, state, cx| {
                    match state {
                        Some(None) => Verdict::Drop("invalid"),
                        _ => Verdict::Send(cx.paired_port()),
                    }
                })
                .unwrap()
            });
        for server in [ipv4(2), ipv6(2)] {
            let witnesses = Witnesses { chain: &chain, ours: &controller, server };
            witnesses.open_transfer_and_close();
            witnesses.reset();
            if server.is_ipv4() {
                witnesses.retransmitted_syn();
            }
        }
        running.handle().stop();
        assert_eq!(running.join().unwrap().dropped.get("invalid"), None);
    });
}
