//! The socket's file, and names that are wrong.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixListener;

use ixy_nf::{Error, ErrorKind};
use nix::sys::socket::SockType;

use crate::rig::*;
use crate::socket::Socket;
use crate::support::{example, skip, spawn, wait_until};

fn refusal(name: &str) -> Error {
    End::open(name, 1500, &config(|_| ())).err().unwrap_or_else(|| panic!("{name} opens"))
}

#[test]
fn the_file_is_private_and_is_removed() {
    for (kind, option, mode) in [("memif", "", 0o600), ("virtio_user", ",mode=660", 0o660)] {
        let rig = Rig::new(kind, "server");
        let port = End::open(&(rig.name() + option), 1500, &config(|_| ())).unwrap();
        assert_eq!(rig.path.metadata().unwrap().permissions().mode() & 0o777, mode);
        drop(port);
        assert!(!rig.path.exists());
    }
}

#[test]
fn only_a_dead_servers_file_is_replaced() {
    let rig = Rig::new("memif", "server");
    fs::write(&rig.path, "precious").unwrap();
    assert_eq!(refusal(&rig.name()).kind(), ErrorKind::InUse);
    assert_eq!(fs::read(&rig.path).unwrap(), b"precious");
    fs::remove_file(&rig.path).unwrap();

    let other = UnixListener::bind(&rig.path).unwrap();
    assert_eq!(refusal(&rig.name()).kind(), ErrorKind::InUse);
    let error = refusal(&rig.name().replace("server", "client"));
    assert!(error.to_string().contains("speaks another protocol"), "{error}");
    drop(other);
    // A process that another test is starting may hold the descriptor for a moment.
    wait_until("the name is free", || End::open(&rig.name(), 1500, &config(|_| ())).is_ok());
}

#[test]
fn an_abstract_name_has_its_exact_length() {
    let name = format!("@ixy-test-{}", std::process::id());
    let mut server = End::open(&format!("memif:{name}"), 1500, &config(|_| ())).unwrap();
    let table = fs::read("/proc/net/unix").unwrap();
    assert!(String::from_utf8_lossy(&table).lines().any(|line| line.ends_with(&name)));
    let mut client =
        End::open(&format!("memif:{name},role=client"), 1500, &config(|_| ())).unwrap();
    [&server, &client].iter().for_each(|end| end.wait_for_link(true));
    client.send(&frame(1, 60));
    assert_eq!(server.receive(), frame(1, 60));
}

/// Runs `work` on a thread of another user, which needs root.
#[allow(unsafe_code)]
fn as_stranger<T: Send>(work: impl FnOnce() -> T + Send) -> Option<T> {
    let stranger = || {
        // SAFETY: it takes only numbers. Unlike libc's wrapper, it changes this thread alone.
        (unsafe { nix::libc::syscall(nix::libc::SYS_setuid, 65534) } == 0).then(work)
    };
    std::thread::scope(|scope| scope.spawn(stranger).join().unwrap())
}

#[test]
fn a_client_does_not_trust_a_stranger_who_could_take_the_name() {
    let rig = Rig::new("memif", "client");
    let set_folder_mode = |mode| {
        fs::set_permissions(rig.path.parent().unwrap(), fs::Permissions::from_mode(mode)).unwrap();
    };
    set_folder_mode(0o1777);
    let Some(server) = as_stranger(|| Socket::listen(&rig.path, SockType::SeqPacket)) else {
        return skip("it needs root");
    };
    let error = refusal(&rig.name()).to_string();
    assert!(error.contains("another user is refused; allow it with `mode=666`"), "{error}");
    assert!(server.accept().receive(128).is_none());

    let hello = [&[0; 32][..], &[0, 2, 0, 2, 255, 0, 0, 0, 0, 0, 14]].concat();
    for (folder_mode, option) in [(0o1777, ",mode=666"), (0o755, "")] {
        set_folder_mode(folder_mode);
        let _client = End::open(&(rig.name() + option), 1500, &config(|_| ())).unwrap();
        let connection = server.accept();
        connection.send(&crate::memif_client::message(2, &hello), &[]);
        assert!(connection.receive(128).is_some(), "the client does not introduce itself");
    }
}

#[test]
fn wrong_names_are_refused_with_a_remedy() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("s").display().to_string();
    for (name, expected) in [
        ("memif:".into(), "put a path"),
        (format!("virtio_user:{path}{}", "x".repeat(107)), "1 to 107 bytes"),
        (format!("memif:{path}/s"), "in a folder that exists"),
        (format!("memif:{path},role=master"), "`server` or `client`"),
        (format!("memif:{path},mode=999"), "such as 660"),
        (format!("memif:{path},mac=ff:ff:ff:ff:ff:ff"), "unicast"),
        (format!("memif:{path},secret={}", "x".repeat(24)), "at most 23"),
        (format!("virtio_user:{path},secret=x"), "use role, mode, mac"),
    ] {
        let error = refusal(&name).to_string();
        assert!(error.contains(expected), "{error}");
    }
    assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 0);
}

#[test]
fn two_programs_are_chained_and_leave_no_file() {
    let rig = Rig::new("memif", "client");
    let start = |ports: &[&str]| {
        let mut forwarder = example("forwarder");
        let mut program = spawn(forwarder.args(ports).args(["--poll", "interrupt", "--json"]));
        program.wait_for("running");
        program
    };
    let [outer, inner] =
        [&rig.path, &rig.path.with_extension("2")].map(|path| format!("memif:{}", path.display()));
    // The second sends everything back through the first.
    let second = start(&[&inner]);
    let first = start(&[&outer, &format!("{inner},role=client")]);
    let mut near = rig.near();
    near.wait_for_link(true);
    for number in 0..100 {
        near.send(&frame(number, 1514));
        assert_eq!(near.frame()[..], frame(number, 1514));
    }
    assert_eq!(second.interrupt().json()["tx_packets"], 100);
    assert_eq!(first.interrupt().json()["tx_packets"], 200);
    assert_eq!(fs::read_dir(rig.path.parent().unwrap()).unwrap().count(), 0);
}
