//! Answers ordinary UDP clients through a port instead of a socket.
//!
//! ```text
//! cargo run --release --example udp_server -- af_packet:eth0 192.0.2.1:7777
//! echo hello | nc -u -w1 192.0.2.1 7777        # on another machine
//! ```
#![forbid(unsafe_code)]

use std::io::ErrorKind;
use std::net::SocketAddr;
use std::process::ExitCode;

use ixy_nf::cli::{self, clap};
use ixy_nf::udp::UdpEndpoint;
use ixy_nf::{HandlerResult, Pool};

/// Sends each UDP request back to where it came from.
#[derive(clap::Parser)]
struct Options {
    /// The port, such as af_packet:eth0, af_xdp:eth0 or 0000:03:00.0
    port: String,
    /// The address and UDP port to serve; on a Linux interface, one of its own addresses
    address: SocketAddr,
    /// Cut each response to this length, or fill it up with zeros
    #[arg(long, value_name = "BYTES", value_parser = clap::value_parser!(u16).range(..=65_507))]
    response: Option<u16>,
    /// The longest IP packet; longer responses go in fragments
    #[arg(long, value_name = "BYTES", default_value_t = 1500)]
    mtu: usize,
    /// End after this many requests
    #[arg(long, value_name = "N")]
    requests: Option<u64>,
}

fn serve(options: Options) -> HandlerResult {
    let pool = Pool::builder().mtu(options.mtu).buffers(4096).build()?;
    let mut server = UdpEndpoint::bind(&options.port, options.address, &pool)?;
    eprintln!("running on {} ({})", options.address, server.control().describe());

    for _ in 0..options.requests.unwrap_or(u64::MAX) {
        let mut request = server.recv()?;
        let payload = request.payload();
        let len = options.response.map_or(payload.len(), usize::from);
        let echoed = &payload[..len.min(payload.len())];
        match request.reply_with(len, |response| response[..echoed.len()].copy_from_slice(echoed)) {
            // The port has failed. Anything else concerns only this client.
            Err(error) if error.kind() == ErrorKind::Other => return Err(error.into()),
            Err(error) => eprintln!("no response to {}: {error}", request.source()),
            Ok(()) => {}
        }
    }
    server.control().stop()?;
    let dropped: Vec<_> = server.control().counters().rx_dropped.iter().collect();
    eprintln!("dropped: {dropped:?}; ignored: {:?}", server.ignored());
    Ok(())
}

fn main() -> ExitCode {
    cli::main(serve)
}
