//! memif's own rules, and clients that break them.

use std::fs::File;
use std::io::Write;
use std::net::{TcpListener, TcpStream};
use std::os::fd::OwnedFd;
use std::time::Instant;

use ixy_nf::ErrorKind;
use nix::sys::memfd::MFdFlags;
use nix::sys::socket::{SockType, setsockopt, sockopt};

use crate::memif_client::*;
use crate::rig::*;
use crate::socket::{Socket, jam};

fn server() -> (Rig, End, Client) {
    let rig = Rig::new("memif", "server");
    let near = rig.near();
    let client = Client::connected(&rig.path);
    near.wait_for_link(true);
    (rig, near, client)
}

#[test]
fn a_client_needs_the_secret_and_the_id() {
    let rig = Rig::new("memif", "client");
    let open = |name: String| End::open(&name, 1500, &config(|_| ()));
    let server = open(format!("memif:{},secret=sesame,id=7", rig.path.display())).unwrap();
    let client = Client::new(&rig.path, MFdFlags::empty());
    assert!(client.say(&handshake()[0]).unwrap_err().contains("another id"));
    for secret in [&b""[..], b"sesam", b"sesame2"] {
        let client = Client::new(&rig.path, MFdFlags::empty());
        let init = message(3, &[&[0, 2, 7, 0, 0, 0, 0], secret].concat());
        assert!(client.say(&init).unwrap_err().contains("secret is wrong"));
    }
    // On a slow machine, opening does not wait for the answer.
    if let Err(error) = open(rig.name() + ",id=7,secret=other") {
        assert_eq!(error.kind(), ErrorKind::PermissionDenied, "{error}");
    }
    assert_eq!(server.control.counters().link_changes, 0);
    let _client = open(rig.name() + ",id=7,secret=sesame").unwrap();
    server.wait_for_link(true);
}

#[test]
fn a_second_client_is_turned_away() {
    let (rig, near, _first) = server();
    let second = crate::socket::Socket::connect(&rig.path, nix::sys::socket::SockType::SeqPacket);
    assert!(second.receive(128).unwrap().0[6..].starts_with(b"it has a peer already"));
    assert_eq!(near.control.counters().link_changes, 1);
}

#[test]
fn a_bad_handshake_is_refused_and_the_next_client_is_served() {
    let rig = Rig::new("memif", "server");
    let near = rig.near();
    let sealable = MFdFlags::MFD_ALLOW_SEALING;
    // The message, a byte of it, its new value, and the complaint.
    for (step, at, value, expected) in [
        (0, 3, 1, "memif 2.0"),
        (0, 8, 1, "Ethernet"),
        (1, 0, 6, "no ring"),
        (1, 5, 0x41, "not as large"),
        (1, 11, 0x80, "more than 4 GiB"),
        (2, 4, 1, "out of order"),
        (2, 6, 1, "malformed"),
        (2, 8, 2, "malformed"),
        (3, 9, 0x40, "outside"),
        (3, 12, 14, "outside"),
        (3, 12, 200, "malformed"),
        (4, 0, 99, "no memif message"),
    ] {
        let (client, mut messages) = (Client::new(&rig.path, sealable), handshake());
        messages[step][at] = value;
        let refusal = messages.iter().find_map(|message| client.say(message).err());
        assert!(
            refusal.as_ref().is_some_and(|it| it.contains(expected)),
            "{expected}: {refusal:?}"
        );
    }
    let shrinkable = Client::new(&rig.path, MFdFlags::empty());
    let refusal = handshake().iter().find_map(|message| shrinkable.say(message).err());
    assert!(refusal.unwrap().contains("not a sealed memfd"));

    let mut without_eventfd = Client::new(&rig.path, sealable);
    without_eventfd.event = tempfile::tempfile().unwrap();
    let refusal = handshake().iter().find_map(|message| without_eventfd.say(message).err());
    assert!(refusal.unwrap().contains("not an eventfd"));

    assert_eq!(near.control.counters().link_changes, 0);
    let client = Client::connected(&rig.path);
    assert!(client.memory.0.set_len(0).is_err(), "the server has sealed it");
}

#[test]
fn bad_descriptors_are_counted_and_the_ring_goes_on() {
    let (_rig, mut near, mut client) = server();
    client.memory.write(BUFFERS.into(), &frame(1, 100));
    let (end, good) = (SIZE as u32, descriptor(0, 0, 100, BUFFERS));
    for bad in [
        vec![descriptor(0, 1, 100, BUFFERS)],
        vec![descriptor(0, 0, 100, end - 99)],
        vec![descriptor(0, 0, 100, u32::MAX)],
        vec![descriptor(0, 0, 13, BUFFERS)],
        vec![descriptor(NEXT, 0, 50, BUFFERS), descriptor(0, 0, 50, end)],
        vec![descriptor(NEXT, 0, 50, BUFFERS); SLOTS.into()],
        vec![descriptor(0, 0, u32::MAX, BUFFERS)],
        vec![descriptor(NEXT, 0, u32::MAX, BUFFERS), descriptor(0, 0, 101, BUFFERS)],
    ] {
        client.submit(&bad);
        assert_eq!(near.try_receive(0), None);
        client.submit(std::slice::from_ref(&good));
        assert_eq!(near.try_receive(0), Some(frame(1, 100)));
    }
    assert_eq!(near.rx_dropped(), [("rx_bad_descriptor", 6), ("rx_oversize", 2)]);
}

#[test]
fn a_frame_that_has_been_received_is_beyond_the_clients_reach() {
    let (_rig, near, mut client) = server();
    client.memory.write(BUFFERS.into(), &frame(1, 100));
    client.submit(&[descriptor(NEXT, 0, 1, BUFFERS), descriptor(0, 0, 99, BUFFERS + 1)]);
    let received = near.frame();
    client.memory.write(BUFFERS.into(), &[0; 100]);
    assert_eq!(received[..], frame(1, 100));
}

#[test]
fn frames_are_cut_to_the_clients_buffers_and_stay_inside_its_memory() {
    let (_rig, mut near, client) = server();
    assert!(!near.try_send(0, &frame(0, 60)), "no buffer is on offer");
    let offer = |slot, offset| client.describe(TO_CLIENT, slot, &descriptor(0, 0, 100, offset));
    (0..SLOTS).for_each(|slot| offer(slot, BUFFERS + 100 * u32::from(slot)));
    client.memory.publish(TO_CLIENT + HEAD, SLOTS);
    near.send(&frame(0, 801));
    near.send(&frame(1, 250));
    assert_eq!(client.memory.number(TO_CLIENT + TAIL, 2), 3);
    assert_eq!(client.memory.read(BUFFERS.into(), 251), [frame(1, 250), vec![0]].concat());
    let expected = [(NEXT, 100, 0), (NEXT, 100, 100), (0, 50, 200)];
    let expected = expected.map(|(flags, len, offset)| descriptor(flags, 0, len, BUFFERS + offset));
    assert_eq!(client.memory.read(TO_CLIENT + 128, 48), expected.concat());
    assert!(!near.try_send(0, &frame(2, 501)), "five buffers are left");

    offer(3, SIZE as u32 - 59);
    near.send(&frame(3, 60));
    assert_eq!(near.tx_dropped(), [("tx_bad_descriptor", 1), ("tx_oversize", 1)]);
}

#[test]
fn an_impossible_index_ends_the_connection() {
    for ring in [TO_SERVER, TO_CLIENT] {
        let (rig, mut near, client) = server();
        client.memory.publish(ring + HEAD, SLOTS + 1);
        assert_eq!(near.try_receive(0), None);
        assert!(client.answer().unwrap_err().contains("impossible index"));
        rig.far(&near).send(&frame(1, 60));
        assert_eq!(near.receive(), frame(1, 60));
    }
}

#[test]
fn a_jammed_eventfd_holds_no_sender() {
    let (_rig, mut near, client) = server();
    client.describe(TO_CLIENT, 0, &descriptor(0, 0, 100, BUFFERS));
    client.memory.publish(TO_CLIENT + HEAD, 1);
    jam(&client.event);
    near.send(&frame(0, 60));
    assert!(client.answer().unwrap_err().contains("eventfd"));
}

/// A socket whose closing waits until the listener is dropped.
fn lingering() -> (TcpListener, TcpStream) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let mut lingering = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
    lingering.set_nonblocking(true).unwrap();
    while lingering.write(&[0; 1 << 16]).is_ok() {}
    let minute = nix::libc::linger { l_onoff: 1, l_linger: 60 };
    setsockopt(&lingering, sockopt::Linger, &minute).unwrap();
    (listener, lingering)
}

#[test]
fn a_jammed_eventfd_holds_no_sender_while_a_second_client_is_slow_to_leave() {
    let (rig, mut near, client) = server();
    client.describe(TO_CLIENT, 0, &descriptor(0, 0, 100, BUFFERS));
    client.memory.publish(TO_CLIENT + HEAD, 1);
    // The port is kept busy with other callers, so that the file is there when it comes to this one.
    let (listener, lingering) = lingering();
    let lingering = File::from(OwnedFd::from(lingering));
    let callers = [(); 4].map(|()| Socket::connect(&rig.path, SockType::SeqPacket));
    callers[3].send(&handshake()[0], &[&lingering]);
    drop(lingering);
    // An answer or a reset: either way the port has come to it.
    callers[3].receive(128);

    jam(&client.event);
    let start = Instant::now();
    near.send(&frame(0, 60));
    assert!(start.elapsed().as_secs() < 30, "it has waited for the file");
    drop(listener);
    assert!(client.answer().unwrap_err().contains("eventfd"));
}

#[test]
fn a_file_that_is_slow_to_close_does_not_hang_a_stop() {
    let (listener, lingering) = lingering();
    // The port must hold the last reference, so it gets the file while it is stopped.
    let rig = Rig::new("memif", "server");
    let near = rig.near();
    near.control.stop().unwrap();
    let socket = Socket::connect(&rig.path, SockType::SeqPacket);
    socket.send(&handshake()[0], &[&OwnedFd::from(lingering).into()]);
    near.control.reset().unwrap();
    socket.receive(128).unwrap();
    assert_eq!(near.control.stop().unwrap_err().kind(), ErrorKind::TimedOut);

    drop((listener, socket));
    near.control.reset().unwrap();
    let _client = Client::connected(&rig.path);
    near.wait_for_link(true);
}
