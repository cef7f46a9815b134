//! The software NIC as a PCI function of a virtual machine, over the vfio-user protocol.
//!
//! QEMU 10.1 and later connect with `-device vfio-user-pci`. The guest's memory has to be shared,
//! as with `memory-backend-memfd,share=on`. The `atfn-emu` program is a [`Server`] on a TAP wire.

mod memory;
mod message;
mod socket;

use std::io::{self, ErrorKind, Write};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, ppoll};

use self::memory::GuestMemory;
use self::message::{Access, Command, HEADER_LEN, Header, MAX_TRANSFER, words};
use self::socket::MAX_DESCRIPTORS;
use crate::Nic;
use crate::pci::{CONFIG_LEN, Identity, MSIX_BAR_LEN};
use crate::wire::Source;

// VFIO's numbers for a PCI device's regions and kinds of interrupt.
const BAR_0: u32 = 0;
const CONFIG: u32 = 7;
const REGIONS: u32 = 9;
const MSIX: u32 = 2;
const INTERRUPT_KINDS: u32 = 5;

/// How long a client may stall in the middle of a message, or leave a reply unread.
const PATIENCE: Duration = Duration::from_secs(60);
/// How often a source that has no descriptor to wait on is asked.
const SOURCE_INTERVAL: Duration = Duration::from_millis(1);

/// Why [`Server::serve`] returned.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Outcome {
    /// The client has gone.
    HungUp,
    /// The caller's descriptor is readable. Serving can go on where it stopped.
    Interrupted,
}

/// Serves one NIC to one client, and steps it in real time.
pub struct Server {
    nic: Nic,
    identity: Identity,
    memory: GuestMemory,
    start: Instant,
}

impl Server {
    /// Takes charge of `nic`'s clock, DMA mappings and interrupts.
    pub fn new(nic: Nic) -> Self {
        let identity = nic.lock().function().config.identity;
        Self { identity, memory: GuestMemory::new(nic.clone()), nic, start: Instant::now() }
    }

    /// Serves `client` until it hangs up or `interrupt`, such as a signalfd, is readable. Sleeps
    /// while there is nothing to do.
    ///
    /// # Errors
    ///
    /// Fails if the socket does, or the client does not speak the protocol.
    pub fn serve(
        &mut self,
        client: &UnixStream,
        interrupt: Option<BorrowedFd<'_>>,
    ) -> io::Result<Outcome> {
        client.set_read_timeout(Some(PATIENCE))?;
        client.set_write_timeout(Some(PATIENCE))?;
        let copy = |source: &mut dyn Source| source.poll_fd().map(|fd| fd.try_clone_to_owned());
        let source = self.nic.housing().with_source(copy).flatten().transpose()?;
        loop {
            let moved = self.nic.step(self.start.elapsed());
            let listens = self.nic.lock().wants_frames();
            let source = source.as_ref().filter(|_| listens).map(AsFd::as_fd);
            let deadline =
                self.nic.next_deadline().map(|at| at.saturating_sub(self.start.elapsed()));
            let again = moved.then_some(Duration::ZERO);
            let ask_source = (listens && source.is_none()).then_some(SOURCE_INTERVAL);
            let timeout = [deadline, again, ask_source].into_iter().flatten().min();

            let watched = [Some(client.as_fd()), interrupt, source].into_iter().flatten();
            let mut watched: Vec<_> =
                watched.map(|fd| PollFd::new(fd, PollFlags::POLLIN)).collect();
            match ppoll(&mut watched, timeout.map(Into::into), None) {
                Ok(_) | Err(Errno::EINTR) => {}
                Err(errno) => return Err(errno.into()),
            }
            if interrupt.is_some() && watched[1].any() == Some(true) {
                return Ok(Outcome::Interrupted);
            }
            if watched[0].any() == Some(true) {
                self.nic.step(self.start.elapsed());
                match self.exchange(client) {
                    Ok(true) => {}
                    Err(error) if !is_hang_up(&error) => return Err(error),
                    _ => return Ok(Outcome::HungUp),
                }
            }
        }
    }

    /// Returns whether there was a message.
    fn exchange(&mut self, mut client: &UnixStream) -> io::Result<bool> {
        let Some((message, descriptors)) = socket::receive(client)? else { return Ok(false) };
        if let Some(reply) = self.handle(&message, descriptors)? {
            client.write_all(&reply)?;
        }
        Ok(true)
    }

    /// Carries out one whole message, and returns the reply if the client wants one. A command that
    /// is malformed or refused gets an error reply.
    ///
    /// # Errors
    ///
    /// Fails if `message` has no command's header, or another length than that says.
    pub fn handle(
        &mut self,
        message: &[u8],
        descriptors: Vec<OwnedFd>,
    ) -> io::Result<Option<Vec<u8>>> {
        let header = Header::parse(message).filter(|header| header.len == message.len());
        let header = header.ok_or_else(|| {
            io::Error::new(ErrorKind::InvalidData, "the client does not speak vfio-user")
        })?;
        let body = &message[HEADER_LEN..];
        let command = Command::parse(&header, body);
        Ok(header.reply(command.and_then(|command| self.execute(command, body, descriptors))))
    }

    fn execute(
        &mut self,
        command: Command<'_>,
        body: &[u8],
        mut descriptors: Vec<OwnedFd>,
    ) -> Result<Vec<u8>, Errno> {
        const PCI_WITH_RESET: u32 = 3;
        const READ_AND_WRITE: u32 = 3;
        const BY_EVENTFD: u32 = 1;
        match command {
            Command::Version { major: 0 } => {
                let limits = format!(
                    r#"{{"capabilities":{{"max_msg_fds":{MAX_DESCRIPTORS},"max_data_xfer_size":{MAX_TRANSFER}}}}}"#
                );
                return Ok([&[0; 4], limits.as_bytes(), &[0]].concat());
            }
            Command::Version { .. } => return Err(Errno::ENOTSUP),
            Command::DeviceInfo => {
                return Ok(words(&[16, PCI_WITH_RESET, REGIONS, INTERRUPT_KINDS]));
            }
            Command::RegionInfo { region } => {
                let len = self.region_len(region) as u64;
                let flags = if len > 0 { READ_AND_WRITE } else { 0 };
                return Ok(
                    [&words(&[32, flags, region, 0])[..], &len.to_ne_bytes(), &[0; 8]].concat()
                );
            }
            Command::InterruptInfo { kind } => {
                let count = if kind == MSIX { self.identity.vectors.into() } else { 0 };
                return Ok(words(&[16, BY_EVENTFD, kind, count]));
            }
            Command::Read(access) => return self.read(access).map(|data| access.answer(&data)),
            Command::Write(access, data) => {
                return self.write(access, data).map(|()| access.answer(&[]));
            }
            Command::Unmap { address, len } => {
                self.memory.unmap(address, len);
                return Ok(body.to_vec());
            }
            // A range without a descriptor is ROM or another device, which no NIC needs.
            Command::Map { writable, file_offset, address, len } => {
                if let Some(file) = descriptors.pop() {
                    let mapped = self.memory.map(file, file_offset, address, len, writable);
                    mapped.map_err(|error| error.try_into().unwrap_or(Errno::EINVAL))?;
                }
            }
            Command::SetInterrupts { flags, kind: MSIX, first, count } => {
                self.set_vectors(flags, first, count, descriptors)?;
            }
            Command::SetInterrupts { count: 0, .. } => {}
            Command::SetInterrupts { .. } => return Err(Errno::EINVAL),
            Command::Reset => self.nic.reset(),
        }
        Ok(Vec::new())
    }

    fn region_len(&self, region: u32) -> usize {
        match region {
            BAR_0 => self.identity.bar_len,
            CONFIG => CONFIG_LEN,
            _ if region == self.identity.msix_bar.into() => MSIX_BAR_LEN,
            _ => 0,
        }
    }

    /// The offset of an access that lies within its region.
    fn offset(&self, access: Access) -> Result<u32, Errno> {
        let end = access.offset.checked_add(access.len as u64);
        let fits = end.is_some_and(|end| end <= self.region_len(access.region) as u64);
        fits.then_some(access.offset as u32).ok_or(Errno::EINVAL)
    }

    fn read(&self, access: Access) -> Result<Vec<u8>, Errno> {
        let offset = self.offset(access)?;
        let mut data = vec![0; access.len];
        match (access.region, access.len) {
            (BAR_0, 4) => data.copy_from_slice(&self.nic.read32(offset).to_le_bytes()),
            (BAR_0, 8) => data.copy_from_slice(&self.nic.read64(offset).to_le_bytes()),
            (BAR_0, _) => return Err(Errno::EINVAL),
            (CONFIG, _) => self.nic.read_config(offset as u16, &mut data),
            // The client keeps the MSI-X table itself.
            _ => {}
        }
        Ok(data)
    }

    fn write(&self, access: Access, data: &[u8]) -> Result<(), Errno> {
        let offset = self.offset(access)?;
        match (access.region, data.try_into(), data.try_into()) {
            (BAR_0, Ok(word), _) => self.nic.write32(offset, u32::from_le_bytes(word)),
            (BAR_0, _, Ok(pair)) => self.nic.write64(offset, u64::from_le_bytes(pair)),
            (BAR_0, ..) => return Err(Errno::EINVAL),
            (CONFIG, ..) => self.nic.write_config(offset as u16, data),
            _ => {}
        }
        Ok(())
    }

    fn set_vectors(
        &self,
        flags: u32,
        first: u32,
        count: u32,
        eventfds: Vec<OwnedFd>,
    ) -> Result<(), Errno> {
        const TRIGGER_NOTHING: u32 = 0x21;
        const TRIGGER_EVENTFD: u32 = 0x24;
        let mut machine = self.nic.program().map_err(|_| Errno::EBUSY)?;
        let vectors = &mut machine.function().core.vectors;
        let end = first.checked_add(count).filter(|&end| end <= self.identity.vectors.into());
        match (flags, end) {
            (TRIGGER_NOTHING, _) if count == 0 => vectors.disconnect_all(),
            (TRIGGER_EVENTFD, Some(end)) => {
                let mut eventfds = eventfds.into_iter();
                (first..end).for_each(|vector| vectors.connect(vector as usize, eventfds.next()));
            }
            _ => return Err(Errno::EINVAL),
        }
        Ok(())
    }
}

impl std::fmt::Debug for Server {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Server").field("nic", &self.nic).finish_non_exhaustive()
    }
}

fn is_hang_up(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::BrokenPipe | ErrorKind::ConnectionReset)
}
