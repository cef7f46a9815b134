//! What another process may say on a memif or vhost-user socket, and then write into the rings.
//!
//! The first parts are its messages. Once the link is up, each further part is an offset of two
//! bytes and what to write there.

use std::path::Path;
use std::thread;
use std::time::Duration;

use ixy_nf::{Pool, Port, PortConfig};
use nix::sys::memfd::MFdFlags;
use nix::sys::socket::SockType;

use crate::engine::{Input, Outcomes, Target, leave};
use crate::memif_client::*;
use crate::socket::{Memory, Socket, number};

pub const MEMIF_CLIENT: Target =
    Target { seeds: client_seeds, mend: leave, run: as_client, brief: 200 };
pub const MEMIF_SERVER: Target =
    Target { seeds: server_seeds, mend: leave, run: as_server, brief: 200 };
pub const VHOST_USER: Target =
    Target { seeds: back_end_seeds, mend: leave, run: as_back_end, brief: 200 };

/// Where the port's rings of 64 slots have their parts. These only make the seeds useful.
const MEMIF_RX_RING: u64 = 1152 + 64 * 2112;
const VIRTIO_USED: u64 = 1280;
const VIRTIO_FIRST_HEADER: u64 = 1920 + 52;
const VIRTIO_TX_QUEUE: u64 = 0x2_2000;

/// In an offset: it counts from the second ring.
const SECOND_RING: u64 = 0x8000;

fn write(offset: u64, bytes: &[u8]) -> Vec<u8> {
    [&(offset as u16).to_le_bytes(), bytes].concat()
}

fn client_seeds() -> Vec<Input> {
    let chain = [descriptor(NEXT, 0, 30, BUFFERS), descriptor(0, 0, 30, BUFFERS + 99)];
    let writes = [
        write(TO_SERVER + 128, &[&chain[..], &[descriptor(0, 0, 60, BUFFERS)]].concat().concat()),
        write(TO_SERVER + HEAD, &[3, 0]),
        write(TO_CLIENT + 128, &descriptor(0, 0, 1000, BUFFERS).repeat(SLOTS.into())),
        write(TO_CLIENT + HEAD, &[8, 0]),
        write(TO_CLIENT + HEAD, &[10, 0]),
    ];
    vec![[&handshake()[..], &writes].concat()]
}

fn server_seeds() -> Vec<Input> {
    let hello = message(2, &[&[0; 32][..], &[0, 2, 0, 2, 255, 0, 0, 0, 0, 0, 14]].concat());
    let mut parts = [vec![hello], vec![message(1, &[]); 4], vec![message(7, &[])]].concat();
    parts.extend([
        write(SECOND_RING + 128, &[descriptor(NEXT, 0, 30, 0), descriptor(0, 0, 30, 9)].concat()),
        write(SECOND_RING + TAIL, &[2, 0]),
        write(128 + 16 * 4, &descriptor(0, 0, 0, 4096)),
        write(TAIL, &[2, 0]),
    ]);
    vec![parts]
}

fn back_end_seeds() -> Vec<Input> {
    let reply = |request, value: u64| {
        [&[request, 0, 0, 0, 5, 0, 0, 0, 8, 0, 0, 0][..], &value.to_le_bytes()].concat()
    };
    let features = reply(1, 1 << 32 | 1 << 30 | 1 << 22 | 3);
    vec![vec![
        features.clone(),
        reply(15, 1),
        reply(17, 2),
        features,
        write(VIRTIO_FIRST_HEADER, &[1, 0, 0, 0, 0, 0, 34, 0, 6, 0]),
        write(VIRTIO_USED + 4, &[0_u32, 72, 1, 1526].map(u32::to_le_bytes).concat()),
        write(VIRTIO_USED + 2, &[2, 0]),
        write(SECOND_RING + VIRTIO_USED + 2, &[2, 0, 1, 0, 0, 0]),
    ]]
}

/// Opens a port on a thread, since a client waits for its first handshake.
fn with_port(
    name: &str,
    path: &Path,
    peer: impl FnOnce() -> Option<Session>,
) -> (Pool, Option<(Port, Session)>) {
    let (pool, mut config) = (Pool::builder().buffers(256).build().unwrap(), PortConfig::default());
    (config.rx_ring_size, config.tx_ring_size) = (64, 64);
    let name = name.replace("PATH", path.to_str().unwrap());
    let opened = thread::scope(|scope| {
        let opener = scope.spawn(|| ixy_nf::open(&name, &pool, &config));
        let session = peer();
        opener.join().unwrap().ok().zip(session)
    });
    (pool, opened)
}

/// A peer that has got through the handshake.
struct Session {
    socket: Socket,
    memory: Memory,
    second_ring: u64,
    /// How many parts the handshake has used.
    used: usize,
}

fn as_client(parts: &Input, outcomes: &mut Outcomes) {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("socket");
    let port = with_port("memif:PATH", &path, || {
        let client = Client::new(&path, MFdFlags::MFD_ALLOW_SEALING);
        for (used, message) in (1..).zip(parts) {
            if outcomes.check(client.say(message))? == 7 {
                let Client { socket, memory, .. } = client;
                return Some(Session { socket, memory, second_ring: 0, used });
            }
        }
        None
    });
    exercise(port, parts, outcomes);
}

fn as_server(parts: &Input, outcomes: &mut Outcomes) {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("socket");
    let listener = Socket::listen(&path, SockType::SeqPacket);
    let port = with_port("memif:PATH,role=client", &path, || {
        let (socket, mut memory, mut is_last) = (listener.accept(), None, false);
        for (used, message) in (1..).zip(parts) {
            socket.send(message, &[]);
            if is_last && message.len() == 128 && message.starts_with(&[7, 0]) {
                return Some(Session { socket, memory: memory?, second_ring: MEMIF_RX_RING, used });
            }
            let (request, file) = socket.receive(128)?;
            match request[0] {
                4 => memory = file.map(Memory),
                6 => is_last = true,
                8 => outcomes.note(String::from_utf8_lossy(&request[6..40])),
                _ => {}
            }
        }
        None
    });
    exercise(port, parts, outcomes);
}

fn as_back_end(parts: &Input, outcomes: &mut Outcomes) {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("socket");
    let listener = Socket::listen(&path, SockType::Stream);
    let port = with_port("virtio_user:PATH", &path, || {
        let (socket, mut memory, mut used) = (listener.accept(), None, 0);
        loop {
            let (header, file) = socket.receive(12)?;
            if let len @ 1.. = number(&header[8..]) {
                socket.receive(len as usize)?;
            }
            if header[0] == 5 {
                memory = file.map(Memory);
            } else if [1, 15, 17].contains(&header[0]) {
                let reply = parts.get(used)?;
                socket.send(reply, &[]);
                used += 1;
                // The port would wait for the rest until its deadline.
                (reply.len() >= 20).then_some(())?;
                if let Some(memory) = memory {
                    return Some(Session { socket, memory, second_ring: VIRTIO_TX_QUEUE, used });
                }
            }
        }
    });
    exercise(port, parts, outcomes);
}

/// Receives and sends after each write, and checks the port's books and the pool at the end.
fn exercise(
    (pool, opened): (Pool, Option<(Port, Session)>),
    parts: &Input,
    outcomes: &mut Outcomes,
) {
    let Some((mut port, session)) = opened else { return };
    let (control, rx, mut tx) =
        (port.control(), port.rx_queue(0).unwrap(), port.tx_queue(0).unwrap());
    while control.counters().link_changes == 0 && !session.socket.is_readable() {
        thread::sleep(Duration::from_micros(50));
    }
    let (mut batch, mut received, mut taken) = (pool.batch(4), 0, 0);
    let size = session.memory.0.metadata().unwrap().len();
    for (offset, bytes) in parts[session.used..].iter().filter_map(|part| part.split_first_chunk())
    {
        let offset = u64::from(u16::from_le_bytes(*offset));
        let offset = offset % SECOND_RING + offset / SECOND_RING * session.second_ring;
        if offset + bytes.len() as u64 <= size {
            session.memory.write(offset, bytes);
        }
        rx.arm().unwrap();
        received += rx.recv(&mut batch).unwrap() as u64;
        assert!(batch.iter().all(|frame| (14..=1522).contains(&frame.len())));
        batch.push_zeroed(1514).unwrap();
        taken += tx.send(&mut batch).unwrap() as u64;
        batch.clear();
    }
    drop(session);
    while control.link().unwrap().up {
        thread::sleep(Duration::from_micros(50));
    }
    control.stop().unwrap();
    let counters = control.counters();
    assert_eq!(counters.rx_packets, received);
    assert_eq!(counters.tx_packets + counters.tx_dropped.total(), taken);
    let drops = counters.rx_dropped.iter().chain(counters.tx_dropped.iter());
    drops.for_each(|(cause, _)| outcomes.note(cause));
    drop(batch);
    assert_eq!(pool.available(), pool.capacity());
}
