//! A network interface, known by its index, so that it may be renamed.

use std::os::unix::net::UnixDatagram;
use std::thread;
use std::time::{Duration, Instant};

use nix::errno::Errno;

use super::request::{Command, Request};
use super::sys::{Plain, Socket};
use crate::{Error, ErrorKind, MacAddress, Result};

/// How long a rename may take on a busy machine.
const RENAME_DEADLINE: Duration = Duration::from_secs(10);

pub(super) struct Interface {
    /// The port's name, such as `af_packet:eth0`.
    pub label: String,
    /// The interface's name when the port was opened.
    pub device: String,
    pub index: u32,
    /// Receives nothing. It carries our queries and holds our address filters, which the kernel
    /// therefore undoes however the process ends.
    pub socket: Socket,
}

impl Interface {
    pub fn open(port: String, name: &str) -> Result<Self> {
        // `if_nametoindex` cannot tell a missing interface from a lack of descriptors.
        let any_socket =
            UnixDatagram::unbound().map_err(|error| Error::os(&port, "open a socket", error))?;
        let answer =
            Request::named(name).and_then(|it| it.submit(any_socket, Command::GetIndex).ok());
        let index = answer.map(|answer| answer.number() as u32).ok_or_else(|| {
            Error::new(ErrorKind::NotFound, &port, "this network namespace has no such interface")
                .with_remedy("`ip link` lists the interfaces")
        })?;
        let socket = Socket::new(libc::AF_PACKET).map_err(|errno| match errno {
            Errno::EPERM => missing_capability(&port, "a raw socket needs CAP_NET_RAW"),
            _ => Error::os(&port, "open a packet socket", errno),
        })?;
        let interface = Self { label: port, device: name.to_owned(), index, socket };
        let bound = interface.socket.bind(interface.packet_address(0));
        bound.map_err(|errno| interface.error("open a packet socket", errno))?;
        interface.mac_address().map(|_| interface)
    }

    pub fn error(&self, action: &str, errno: Errno) -> Error {
        match errno {
            Errno::ENODEV | Errno::ENXIO => vanished(&self.label),
            _ => Error::os(&self.label, action, errno),
        }
    }

    pub fn mac_address(&self) -> Result<MacAddress> {
        let address = self.query(Command::GetHardwareAddress)?.mac_address();
        address.ok_or_else(|| not_ethernet(&self.label))
    }

    pub fn mtu(&self) -> Result<usize> {
        Ok(self.query(Command::GetMtu)?.number())
    }

    pub fn has_ipv4_address(&self) -> bool {
        self.query(Command::GetIpv4Address).is_ok()
    }

    /// Whether the interface is up and has a carrier.
    pub fn is_running(&self) -> Result<bool> {
        Ok(self.query(Command::GetFlags)?.flags() & libc::IFF_RUNNING != 0)
    }

    /// Adds or removes a wish for frames to `address`, or with `None` for all frames.
    pub fn set_membership(&self, address: Option<MacAddress>, member: bool) -> Result<()> {
        let mut request = libc::packet_mreq::zeroed();
        request.mr_ifindex = self.index as i32;
        request.mr_type = match address {
            None => libc::PACKET_MR_PROMISC,
            Some(MacAddress([first, ..])) if first & 1 == 1 => libc::PACKET_MR_MULTICAST,
            Some(_) => libc::PACKET_MR_UNICAST,
        } as u16;
        if let Some(MacAddress(address)) = address {
            request.mr_alen = address.len() as u16;
            request.mr_address[..address.len()].copy_from_slice(&address);
        }
        let option =
            if member { libc::PACKET_ADD_MEMBERSHIP } else { libc::PACKET_DROP_MEMBERSHIP };
        let result = self.socket.set(libc::SOL_PACKET, option, request);
        result.map_err(|errno| self.error("change the address filter", errno))
    }

    /// The address at which a packet socket gets frames of `protocol`; of none, for zero.
    pub fn packet_address(&self, protocol: u16) -> libc::sockaddr_ll {
        libc::sockaddr_ll {
            sll_family: libc::AF_PACKET as u16,
            sll_protocol: protocol.to_be(),
            sll_ifindex: self.index as i32,
            ..Plain::zeroed()
        }
    }

    fn query(&self, command: Command) -> Result<Request> {
        let answer = self.by_name(|request| request.submit(&self.socket, command));
        answer.map_err(|errno| self.error("query the interface", errno))
    }

    /// Calls `ask` with a request that holds the present name, again if that changes meanwhile.
    pub fn by_name<T>(&self, mut ask: impl FnMut(Request) -> nix::Result<T>) -> nix::Result<T> {
        let deadline = Instant::now() + RENAME_DEADLINE;
        loop {
            let request = self.named_request()?;
            let answer = ask(request);
            // For some milliseconds of a rename, the kernel finds the interface under neither name.
            let is_sound = !matches!(answer, Err(Errno::ENODEV))
                && self.named_request()?.name() == request.name();
            if is_sound || Instant::now() >= deadline {
                return answer;
            }
            thread::sleep(Duration::from_millis(1));
        }
    }

    fn named_request(&self) -> nix::Result<Request> {
        // An interface that has left the namespace may return with the same index. But the kernel
        // has then unbound all our sockets, this one too.
        if self.socket.bound_interface()? != self.index {
            return Err(Errno::ENODEV);
        }
        Request::empty().with_number(self.index as usize).submit(&self.socket, Command::GetName)
    }
}

pub(super) fn vanished(port: &str) -> Error {
    Error::new(ErrorKind::DeviceGone, port, "the interface has vanished")
        .with_remedy("reset the port when it is back in this network namespace")
}

pub(super) fn not_ethernet(port: &str) -> Error {
    let cause = "the interface does not carry Ethernet frames, which are all that a port knows";
    Error::new(ErrorKind::Unsupported, port, cause).with_remedy(
        "use an Ethernet, veth or TAP interface, and let the kernel route between the two",
    )
}

pub(super) fn missing_capability(port: &str, cause: &str) -> Error {
    let needed = cause.split([' ', ',']).filter(|word| word.starts_with("CAP_"));
    let list = needed.map(str::to_lowercase).collect::<Vec<_>>().join(",");
    Error::new(ErrorKind::PermissionDenied, port, cause)
        .with_remedy(format_args!("run as root, or `setcap {list}+ep PROGRAM`"))
}
