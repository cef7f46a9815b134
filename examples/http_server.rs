//! A web server on the `smoltcp` stack, with no socket of the kernel's.
//!
//! ```text
//! cargo run --release --features smoltcp --example http_server -- tap:tap0
//! curl http://192.0.2.2/          # a greeting
//! curl http://192.0.2.2/1000000   # so many bytes
//! ```
#![forbid(unsafe_code)]

use std::hash::{BuildHasher, RandomState};
use std::net::IpAddr;
use std::process::ExitCode;
use std::time::Duration;

use ixy_nf::cli::{self, clap};
use ixy_nf::smoltcp::iface::{Config, Interface, SocketSet};
use ixy_nf::smoltcp::socket::tcp::{Socket, SocketBuffer, State};
use ixy_nf::smoltcp::time::Instant;
use ixy_nf::smoltcp::wire::{EthernetAddress, IpCidr};
use ixy_nf::{HandlerResult, Pool, PortConfig, SmoltcpDevice};

const HTTP_PORT: u16 = 80;
const CONNECTIONS: usize = 16;
const REQUEST_BYTES: usize = 8 << 10;
const SEND_BYTES: usize = 128 << 10;
const SILENCE: Duration = Duration::from_secs(30);
const GREETING: &str = "Hello from smoltcp on ixy-nf\n";

/// Answers HTTP on port 80 until it is interrupted: `/` with a greeting, `/N` with N bytes.
#[derive(clap::Parser)]
struct Options {
    /// A PCI address, af_packet:INTERFACE, af_xdp:INTERFACE, tap:NAME or any other port
    port: std::ffi::OsString,

    /// The server's IPv4 or IPv6 address, with the length of its network
    #[arg(long, value_name = "ADDRESS/LENGTH", default_value = "192.0.2.2/24")]
    #[arg(value_parser = own_address)]
    address: IpCidr,
}

fn own_address(text: &str) -> Result<IpCidr, &'static str> {
    let address = text.parse().ok().filter(|own: &IpCidr| own.address().is_unicast());
    address.ok_or("not an address such as 192.0.2.2/24")
}

fn main() -> ExitCode {
    cli::main(run)
}

fn run(options: Options) -> HandlerResult {
    let pool = Pool::builder().build()?;
    let mut port = ixy_nf::open(&options.port, &pool, &PortConfig::default())?;
    let mut device = SmoltcpDevice::new(port.rx_queue(0)?, port.tx_queue(0)?, &pool);

    let mut config = Config::new(EthernetAddress(port.control().mac_address().0).into());
    config.random_seed = RandomState::new().hash_one(());
    let start = std::time::Instant::now();
    let now = || Instant::ZERO + start.elapsed().into();
    let mut interface = Interface::new(config, &mut device, now());
    interface.update_ip_addrs(|addresses| addresses.extend([options.address]));

    let mut sockets = SocketSet::new(Vec::new());
    let mut connections = [(); CONNECTIONS].map(|()| {
        let buffer = |bytes| SocketBuffer::new(vec![0; bytes]);
        (sockets.add(Socket::new(buffer(REQUEST_BYTES), buffer(SEND_BYTES))), None)
    });
    let (address, mode) = (IpAddr::from(options.address.address()), port.control().describe());
    tracing::info!("running on {address}, port {HTTP_PORT} ({mode})");
    loop {
        for (handle, bytes_left) in &mut connections {
            serve(sockets.get_mut(*handle), bytes_left)?;
        }
        device.wait(interface.poll_delay(now(), &sockets).map_or(SILENCE, Into::into))?;
        interface.poll(now(), &mut device, &mut sockets);
    }
}

/// `bytes_left` is what remains of the body, once the request has been read.
fn serve(socket: &mut Socket<'_>, bytes_left: &mut Option<usize>) -> HandlerResult {
    if !socket.is_open() {
        *bytes_left = None;
        socket.listen(HTTP_PORT)?;
        socket.set_timeout(Some(SILENCE.into()));
        socket.set_nagle_enabled(false);
    }
    if !socket.may_send() {
        return Ok(());
    }
    if bytes_left.is_none() {
        let mut request = [0; REQUEST_BYTES];
        let len = socket.peek_slice(&mut request).unwrap_or(0);
        let request = String::from_utf8_lossy(&request[..len]);
        if request.contains("\r\n\r\n")
            || len == REQUEST_BYTES
            || socket.state() == State::CloseWait
        {
            let (start, filler) = response(&request);
            socket.send_slice(start.as_bytes())?;
            *bytes_left = Some(filler);
        }
    }
    while let Some(left) = bytes_left.as_mut().filter(|_| socket.can_send()) {
        *left -= socket.send(|room| {
            let len = room.len().min(*left);
            room[..len].fill(b'x');
            (len, len)
        })?;
        if *left == 0 {
            socket.close();
        }
    }
    Ok(())
}

/// The start of the response, and how many bytes of filler follow.
fn response(request: &str) -> (String, usize) {
    let path = request.strip_prefix("GET /").and_then(|rest| rest.split([' ', '?']).next());
    let (status, text, filler) = match path.map(|path| (path, path.parse())) {
        Some(("", _)) => ("200 OK", GREETING, 0),
        Some((_, Ok(bytes))) => ("200 OK", "", bytes),
        Some(_) => ("404 Not Found", "", 0),
        None => ("400 Bad Request", "", 0),
    };
    let len = text.len() + filler;
    let head = format!("HTTP/1.1 {status}\r\nContent-Length: {len}\r\nConnection: close");
    (format!("{head}\r\n\r\n{text}"), filler)
}
