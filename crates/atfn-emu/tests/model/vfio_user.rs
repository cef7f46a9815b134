//! The server, against a client that is written here.

use std::io::{BufRead, IoSlice, Read};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::FileExt;
use std::os::unix::net::UnixStream;
use std::process::{Command, Stdio};
use std::thread;
use std::time::{Duration, Instant};

use atfn_emu::vfio_user::{Outcome, Server};
use atfn_emu::{Chip, Nic, Rule};
use nix::sys::eventfd::{EfdFlags, EventFd};
use nix::sys::socket::{ControlMessage, MsgFlags, sendmsg};

use crate::driver::*;
use crate::frames::sized;

const MAP: u16 = 2;
const UNMAP: u16 = 3;
const SET_INTERRUPTS: u16 = 8;
const READ: u16 = 9;
const WRITE: u16 = 10;
const CONFIG: u32 = 7;

fn words(words: &[u32]) -> Vec<u8> {
    words.iter().copied().flat_map(u32::to_le_bytes).collect()
}

fn message(command: u16, body: &[u32]) -> Vec<u8> {
    words(&[&[u32::from(command) << 16 | 7, 16 + 4 * body.len() as u32, 0, 0], body].concat())
}

#[track_caller]
fn eventually(mut is_so: impl FnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(60);
    while !is_so() {
        assert!(Instant::now() < deadline, "it never happened");
        thread::sleep(MILLISECOND);
    }
}

struct Client(UnixStream);

impl Client {
    /// The reply's body, or its error number.
    fn call(
        &mut self,
        command: u16,
        body: &[u32],
        fd: Option<&dyn AsRawFd>,
    ) -> Result<Vec<u8>, u8> {
        let fds = fd.map(|fd| [fd.as_raw_fd()]);
        let rights = fds.as_ref().map(|fds| ControlMessage::ScmRights(fds));
        let bytes = message(command, body);
        let (socket, parts) = (self.0.as_raw_fd(), [IoSlice::new(&bytes)]);
        sendmsg::<()>(socket, &parts, rights.as_slice(), MsgFlags::empty(), None).unwrap();
        let mut header = [0; 16];
        self.0.read_exact(&mut header).unwrap();
        assert_eq!(header[..4], bytes[..4]);
        let mut reply = vec![0; usize::from(u16::from_le_bytes([header[4], header[5]])) - 16];
        self.0.read_exact(&mut reply).unwrap();
        if header[8] == 1 { Ok(reply) } else { Err(header[12]) }
    }

    fn write(&mut self, region: u32, offset: u32, value: u32) {
        self.call(WRITE, &[offset, 0, region, 4, value], None).unwrap();
    }

    fn read(&mut self, region: u32, offset: u32) -> u32 {
        let reply = self.call(READ, &[offset, 0, region, 4], None).unwrap();
        u32::from_le_bytes(reply[16..].try_into().unwrap())
    }
}

#[test]
fn a_client_transmits_from_scattered_pages_until_it_unmaps_them() {
    let nic = builder().build().unwrap();
    let (ours, theirs) = UnixStream::pair().unwrap();
    let mut server = Server::new(nic.clone());
    let server = thread::spawn(move || server.serve(&theirs, None).unwrap());
    let mut client = Client(ours);
    assert!(client.call(1, &[0], None).unwrap().ends_with(b"}}\0"));
    assert_eq!(client.read(CONFIG, 0), 0x10F7_8086);

    // The ring is the file's last page; the frame straddles the two others, which are swapped.
    let (memory, frame) = (tempfile::tempfile().unwrap(), sized(200));
    memory.set_len(0x3000).unwrap();
    for (offset, address) in [(0x2000, 0x8000), (0x1000, 0x9000), (0, 0xA000)] {
        client.call(MAP, &[32, 3, offset, 0, address, 0, 0x1000, 0], Some(&memory)).unwrap();
    }
    memory.write_all_at(&frame[..100], 0x2000 - 100).unwrap();
    memory.write_all_at(&frame[100..], 0).unwrap();
    let descriptor = [0xA000 - 100, DATA | END | REPORT | 200 | 200 << 46].map(u64::to_le_bytes);
    memory.write_all_at(&descriptor.as_flattened().repeat(2), 0x2000).unwrap();

    let vector = EventFd::from_flags(EfdFlags::EFD_NONBLOCK).unwrap();
    client.call(SET_INTERRUPTS, &[20, 0x24, 2, 1, 1], Some(&vector)).unwrap();
    client.write(CONFIG, 4, 6);
    let interrupts = [(0x898, 0x10), (0x900, 0x8100), (0x880, 2)];
    let queue = [(DMATXCTL, 1), (TX, 0x8000), (TX + LENGTH, 128), (TX + CONTROL, ENABLE)];
    interrupts.into_iter().chain(queue).for_each(|(at, value)| client.write(0, at, value));
    eventually(|| client.read(0, TX + CONTROL) == ENABLE);
    client.write(0, TX + TAIL, 1);
    eventually(|| vector.read().is_ok());
    assert_eq!((nic.take_transmitted(), nic.violations()), (vec![frame], vec![]));

    client.call(UNMAP, &[24, 0, 0xA000, 0, 0x10_0000, 0], None).unwrap();
    client.write(0, TX + TAIL, 2);
    drop(client);
    assert_eq!(server.join().unwrap(), Outcome::HungUp);
    assert_eq!(nic.violations()[0].rule, Rule::UnmappedDma);
}

#[test]
fn bad_commands_get_errors() {
    let mut server = Server::new(builder().build().unwrap());
    let page = tempfile::tempfile().unwrap();
    page.set_len(0x1000).unwrap();
    let commands: [(u16, &[u32]); 8] = [
        (1, &[9]),
        (99, &[]),
        (READ, &[0]),
        (READ, &[0x8_0000, 0, 0, 4]),
        (READ, &[!0, !0, CONFIG, 4]),
        (WRITE, &[0, 0, 0, 8, 0]),
        (MAP, &[32, 3, 0, 0, 0, 0, 0x2000, 0]),
        (SET_INTERRUPTS, &[20, 0x24, 2, 64, 1]),
    ];
    for (command, body) in commands {
        let file = vec![OwnedFd::from(page.try_clone().unwrap())];
        let reply = server.handle(&message(command, body), file).unwrap().unwrap();
        assert_eq!((reply.len(), reply[8]), (16, 0x21), "{command} {body:x?}");
    }
    assert!(server.handle(b"GET / HTTP/1.1\r\n\r\n", Vec::new()).is_err());
}

#[test]
fn random_messages_get_whole_replies() {
    let mut random = fastrand::Rng::with_seed(3);
    for chip in [Chip::I82599, Chip::X710] {
        let mut server = Server::new(Nic::builder(chip).build().unwrap());
        for _ in 0..50_000 {
            let mut word =
                || [0, 2, 4, 7, 0x24, !0, random.u32(..0x2_0000) & !3][random.usize(..7)];
            let body: [u32; 8] = std::array::from_fn(|_| word());
            let bytes = message(random.u16(..13), &body[..random.usize(..=8)]);
            let reply = server.handle(&bytes, Vec::new()).unwrap().unwrap();
            assert_eq!(
                (&reply[..4], &reply[4..8]),
                (&bytes[..4], &words(&[reply.len() as u32])[..])
            );
        }
    }
}

#[cfg(feature = "cli")]
#[test]
fn the_program_reports_a_violation_and_leaves_a_trace() {
    let folder = tempfile::tempdir().unwrap();
    let [socket, trace] = ["socket", "trace"].map(|name| folder.path().join(name));
    let mut command = Command::new(env!("CARGO_BIN_EXE_atfn-emu"));
    command.args(["--chip", "82599", "--socket"]).arg(&socket).arg("--trace").arg(&trace);
    let server = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    let mut stream = None;
    eventually(|| UnixStream::connect(&socket).map(|connected| stream = Some(connected)).is_ok());
    Client(stream.unwrap()).write(0, RXCTRL, 1);

    let output = server.wait_with_output().unwrap();
    assert_eq!((output.status.code(), output.stderr.lines().count()), (Some(1), 1));
    assert!(String::from_utf8(output.stdout).unwrap().contains("violation RXCTRL.RXEN"));
    assert!(std::fs::read_to_string(trace).unwrap().ends_with(" 0x003000 0x00000001\n"));
    assert!(!socket.exists());
}
