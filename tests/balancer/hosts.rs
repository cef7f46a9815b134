//! The program between a Linux client and three Linux servers.

use std::io::{Read, Write};
use std::net::{IpAddr, Ipv6Addr, TcpListener, TcpStream};
use std::process::Command;
use std::sync::mpsc::{TryRecvError, channel};
use std::{fs, thread};

use nix::sys::signal::Signal;

use crate::backend_file;
use crate::support::netns::{Namespace, ipv4, ipv6, pattern};
use crate::support::{DEADLINE, example, isolated, run, spawn, wait_until};

const SERVICE: u8 = 80;

struct Connection {
    backend: usize,
    ends: [TcpStream; 2],
}

impl Connection {
    fn open(client: &Namespace, servers: &[TcpListener], service: IpAddr) -> Self {
        let near = client.enter(|| TcpStream::connect_timeout(&(service, 80).into(), DEADLINE));
        let near = near.unwrap();
        let mut accepted = None;
        wait_until("a server accepts", || {
            accepted = (1..).zip(servers).find_map(|(n, server)| Some((n, server.accept().ok()?)));
            accepted.is_some()
        });
        let (backend, (far, _)) = accepted.unwrap();
        for end in [&near, &far] {
            end.set_nodelay(true).unwrap();
            end.set_read_timeout(Some(DEADLINE)).unwrap();
        }
        Self { backend, ends: [near, far] }
    }

    fn exchange(&self) {
        let (sent, mut received) = (pattern(4000), [0; 4000]);
        let [near, far] = &self.ends;
        for (mut from, mut to) in [(near, far), (far, near)] {
            from.write_all(&sent).unwrap();
            to.read_exact(&mut received).unwrap();
            assert_eq!(sent, received);
        }
    }
}

#[test]
fn tcp_connections_survive_changes_of_the_file_under_load() {
    isolated(|| {
        let [client, middle, servers @ ..] = [(); 5].map(|()| Namespace::new());
        middle.veth("p0", &client, "eth0");
        client.add_addresses("eth0", 1);
        let listeners = (1..).zip(&servers).map(|(n, server)| {
            middle.veth(&format!("p{n}"), server, "eth0");
            server.run(&format!("ip link set eth0 address 02:00:00:00:00:0{n}"));
            server.add_addresses("eth0", SERVICE);
            let listener = server.enter(|| TcpListener::bind((Ipv6Addr::UNSPECIFIED, 80))).unwrap();
            listener.set_nonblocking(true).unwrap();
            listener
        });
        let listeners: Vec<_> = listeners.collect();
        let services = [ipv4(SERVICE), ipv6(SERVICE)];
        let open = || -> Vec<_> {
            (0..24).map(|n| Connection::open(&client, &listeners, services[n % 2])).collect()
        };

        let file = tempfile::NamedTempFile::new().unwrap();
        fs::write(&file, backend_file([Some(1), Some(1), None])).unwrap();
        let mut command = middle.command(example("balancer").get_program());
        command.args((0..4).map(|n| format!("af_packet:p{n}")));
        command.args(["--workers", "2", "--poll", "interrupt", "--json", "--backends"]);
        command.arg(file.path()).arg(format!("--service={},{}", services[0], services[1]));
        let mut balancer = spawn(&mut command);
        balancer.wait_for("running");

        let old = open();
        assert!(old.iter().all(|connection| connection.backend != 3));
        assert!([1, 2].iter().all(|&n| old.iter().any(|connection| connection.backend == n)));
        thread::scope(|scope| {
            let (_until_dropped, load) = channel::<()>();
            let old = &old;
            scope.spawn(move || {
                while load.try_recv() == Err(TryRecvError::Empty) {
                    old.iter().for_each(Connection::exchange);
                }
            });
            for (text, reaction) in [
                (backend_file([Some(1); 3]), "3 serving and 0 draining"),
                (backend_file([Some(0), Some(0), Some(1)]), "1 serving and 2 draining"),
                ("nonsense".into(), "stay as they were"),
            ] {
                fs::write(&file, text).unwrap();
                balancer.wait_for(reaction);
            }
        });
        let new = open();
        assert!(new.iter().all(|connection| connection.backend == 3));
        old.iter().chain(&new).for_each(Connection::exchange);

        let report = balancer.interrupt().json();
        assert_eq!(report["counters"], serde_json::json!({ "connections": 48 }), "{report}");
    });
}

#[test]
fn it_runs_on_software_nics_and_explains_what_is_missing() {
    let ports = ["emu:82599,gen=60,flows=50,count=1000", "emu:82599"];
    let report = run(example("balancer").args(ports).arg("--json")).json();
    assert_eq!([&report["tx_packets"], &report["counters"]["connections"]], [1000, 50]);

    assert!(run(example("balancer").arg("emu:82599")).error().contains("one port"));
    let folder = run(example("balancer").args(ports).args(["--backends", "."]));
    assert!(folder.error().contains("regular file"));
    let huge = tempfile::NamedTempFile::new().unwrap();
    huge.as_file().set_len(1 << 30).unwrap();
    let refusal = run(example("balancer").args(ports).arg("--backends").arg(huge.path()));
    assert!(refusal.error().contains("over 16 MiB"));
}

#[test]
fn it_reloads_when_told_and_outlives_a_port() {
    isolated(|| {
        let [client, middle, server, spare] = [(); 4].map(|()| Namespace::new());
        for (port, host) in [&client, &server, &spare].into_iter().enumerate() {
            middle.veth(&format!("p{port}"), host, "eth0");
        }
        server.run("ip link set eth0 address 02:00:00:00:00:01");
        client.add_addresses("eth0", 1);
        server.add_addresses("eth0", SERVICE);
        let folder = tempfile::tempdir().unwrap();
        let write = |text: &str| fs::write(folder.path().join("file"), text).unwrap();
        let reload = || {
            let mut ixyctl = Command::new(env!("CARGO_BIN_EXE_ixyctl"));
            run(ixyctl.current_dir(&folder).args(["reload", "control"]))
        };
        write(&backend_file([Some(1), Some(1), None]));
        let mut command = middle.command(example("balancer").get_program());
        command.current_dir(&folder).args((0..3).map(|n| format!("af_packet:p{n}")));
        command.args("--poll interrupt --backends file --control control".split(' '));
        let mut balancer = spawn(&mut command);
        balancer.wait_for("running");

        // The file has not changed, so only the signal can cause this line.
        balancer.signal(Signal::SIGHUP);
        balancer.wait_for("2 serving and 0 draining");
        write("nonsense");
        assert!(reload().error().contains("line 1"));
        write(&backend_file([Some(1), None, None]));
        assert!(reload().stdout.contains("1 serving and 0 draining"));

        middle.run("ip link del p2");
        balancer.wait_for("p2: ");
        client.tcp_echo(&server, ipv4(SERVICE), 100_000).unwrap();
        assert!(!balancer.interrupt().status.success());
    });
}
