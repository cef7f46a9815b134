//! The descriptors of a TAP interface. They keep working when it is renamed, or moved to another
//! network namespace.
#![allow(unsafe_code)]

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, AsRawFd, FromRawFd};
use std::os::unix::fs::OpenOptionsExt;

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};

use crate::drivers::linux::interface::{not_ethernet, vanished};
use crate::drivers::linux::request::{Command, Request};
use crate::drivers::linux::vnet::VirtioHeader;
use crate::{Error, ErrorKind, MacAddress, Result};

const TCP_OFFLOADS: u32 =
    libc::TUN_F_CSUM | libc::TUN_F_TSO4 | libc::TUN_F_TSO6 | libc::TUN_F_TSO_ECN;
/// Linux has these from version 6.2 on.
const UDP_OFFLOADS: u32 = libc::TUN_F_USO4 | libc::TUN_F_USO6;

pub(super) struct Device {
    port: String,
    /// There is at least one.
    pub queues: Vec<File>,
}

impl Device {
    /// Creates the interface, or attaches to it. `existing` is the hardware address of one that has
    /// this name already.
    pub fn open(
        port: &str,
        name: Request,
        existing: Option<Request>,
        queues: usize,
    ) -> Result<Self> {
        if existing.is_some_and(|address| address.mac_address().is_none()) {
            return Err(not_ethernet(port));
        }
        let attach = |flags: i32| {
            let mut options = File::options();
            options.read(true).write(true).custom_flags(libc::O_NONBLOCK);
            let queue = options.open("/dev/net/tun")?;
            let flags = flags | libc::IFF_TAP | libc::IFF_NO_PI | libc::IFF_VNET_HDR;
            name.with_flags(flags).submit(&queue, Command::AttachTun)?;
            io::Result::Ok(queue)
        };
        let attach_queue = |_| match attach(if queues > 1 { libc::IFF_MULTI_QUEUE } else { 0 }) {
            // An interface that was made for several queues must be opened as such.
            Err(error) if error.kind() == io::ErrorKind::InvalidInput => {
                attach(libc::IFF_MULTI_QUEUE)
            }
            attached => attached,
        };
        let queues = (0..queues).map(attach_queue).collect::<io::Result<_>>();
        let queues = queues.map_err(|error| cannot_attach(port, &name.name(), error))?;
        let device = Self { port: port.to_owned(), queues };
        // A persistent interface still has the settings of its last user.
        (device.set_header_len())
            .and_then(|()| device.set_offloads(TCP_OFFLOADS | UDP_OFFLOADS))
            .or_else(|_| device.set_offloads(TCP_OFFLOADS))
            .map_err(|errno| device.error("turn its offloads on", errno))?;
        device.set_receiving(true).map(|()| device)
    }

    fn error(&self, action: &str, errno: Errno) -> Error {
        match errno {
            Errno::EBADFD => vanished(&self.port),
            _ => Error::os(&self.port, action, errno),
        }
    }

    fn raw(&self) -> i32 {
        self.queues[0].as_raw_fd()
    }

    fn set_header_len(&self) -> nix::Result<()> {
        let len = VirtioHeader::LEN as i32;
        // SAFETY: the kernel reads one integer.
        Errno::result(unsafe { libc::ioctl(self.raw(), libc::TUNSETVNETHDRSZ, &len) }).map(drop)
    }

    fn set_offloads(&self, offloads: u32) -> nix::Result<()> {
        let offloads = libc::c_ulong::from(offloads);
        // SAFETY: the argument is no pointer.
        Errno::result(unsafe { libc::ioctl(self.raw(), libc::TUNSETOFFLOAD, offloads) }).map(drop)
    }

    /// While it is off, the kernel lets only frames for the address zero through, so none.
    pub fn set_receiving(&self, on: bool) -> Result<()> {
        let filter: [u16; 5] = [0, (!on).into(), 0, 0, 0];
        // SAFETY: the kernel reads the flags, the count, and that many addresses of six bytes.
        let result = unsafe { libc::ioctl(self.raw(), libc::TUNSETTXFILTER, &filter) };
        Errno::result(result).map(drop).map_err(|errno| self.error("set its filter", errno))
    }

    fn query(&self, command: Command) -> Result<Request> {
        let answer = Request::empty().submit(&self.queues[0], command);
        answer.map_err(|errno| self.error("query the interface", errno))
    }

    /// A request that holds its present name.
    pub fn name(&self) -> Result<Request> {
        self.query(Command::DescribeTun)
    }

    /// The address of the kernel's side.
    pub fn mac_address(&self) -> Result<MacAddress> {
        self.query(Command::GetHardwareAddress)?
            .mac_address()
            .ok_or_else(|| not_ethernet(&self.port))
    }

    /// Whether a queue is ready for `event`. It takes frames only while the interface is up.
    pub fn is_ready(&self, queue: usize, event: PollFlags) -> bool {
        let mut queue = [PollFd::new(self.queues[queue].as_fd(), event)];
        poll(&mut queue, PollTimeout::ZERO).is_ok()
            && queue[0].revents().is_some_and(|events| events.contains(event))
    }

    /// The network namespace that it is in now. `None` without CAP_NET_ADMIN there.
    pub fn namespace(&self) -> Option<File> {
        // SAFETY: the command takes no argument.
        let namespace = Errno::result(unsafe { libc::ioctl(self.raw(), libc::TUNGETDEVNETNS) });
        // SAFETY: the descriptor is new, so nobody else owns it.
        namespace.ok().map(|namespace| unsafe { File::from_raw_fd(namespace) })
    }
}

impl Drop for Device {
    /// The next user of a persistent interface expects neither offloads nor a filter.
    fn drop(&mut self) {
        let _ = (self.set_offloads(0), self.set_receiving(true));
    }
}

fn cannot_attach(port: &str, name: &str, error: io::Error) -> Error {
    let refuse = |kind, cause, remedy: &str| Error::new(kind, port, cause).with_remedy(remedy);
    match Errno::from_raw(error.raw_os_error().unwrap_or(0)) {
        Errno::EPERM | Errno::EACCES => refuse(
            ErrorKind::PermissionDenied,
            "making a TAP interface, or opening another user's, needs CAP_NET_ADMIN",
            &format!(
                "run as root, or first `ip tuntap add {name} mode tap multi_queue user $USER`"
            ),
        ),
        Errno::EBUSY => refuse(ErrorKind::InUse, "another program has it open", "end that program"),
        Errno::EINVAL | Errno::E2BIG => refuse(
            ErrorKind::Unsupported,
            "this is not the name of a TAP interface that can have so many queues",
            "choose a new name, make the interface with `multi_queue`, or open it as `af_packet:`",
        ),
        Errno::ENOENT | Errno::ENODEV => {
            refuse(ErrorKind::NotFound, "there is no /dev/net/tun", "run `modprobe tun`")
        }
        _ => Error::os(port, "open the TAP interface", error),
    }
}
