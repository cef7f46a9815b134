//! Clients on ordinary sockets, each of which sends its next request when it has its response.

use std::net::{Ipv4Addr, SocketAddr, UdpSocket};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use nix::sys::epoll::{Epoll, EpollCreateFlags, EpollEvent, EpollFlags, EpollTimeout};

use crate::REQUEST;

const WARM_UP: Duration = Duration::from_millis(50);
const PATIENCE: Duration = Duration::from_secs(2);

/// Returns the requests a second, and each one's latency in microseconds. One thread spins for all.
pub fn run(
    server: SocketAddr,
    clients: usize,
    response: usize,
    time: Duration,
) -> Result<(f64, Vec<f64>)> {
    let epoll = Epoll::new(EpollCreateFlags::EPOLL_CLOEXEC)?;
    let open = |number| {
        let socket = UdpSocket::bind((Ipv4Addr::UNSPECIFIED, 0))?;
        socket.connect(server)?;
        epoll.add(&socket, EpollEvent::new(EpollFlags::EPOLLIN, number as u64))?;
        Ok(socket)
    };
    let sockets = (0..clients).map(open).collect::<Result<Vec<_>>>()?;
    let ask = |socket: &UdpSocket| {
        let now = Instant::now();
        socket.send(&[1; REQUEST]).map(|_| now)
    };
    let mut asked = sockets.iter().map(ask).collect::<Result<Vec<_>, _>>()?;

    let (start, mut waiting) = (Instant::now() + WARM_UP, clients);
    let (mut events, mut buffer) = (vec![EpollEvent::empty(); clients], vec![0; response + 1]);
    let mut latencies = Vec::with_capacity(1 << 20);
    while waiting > 0 {
        let ready = epoll.wait(&mut events, EpollTimeout::ZERO)?;
        ensure!(ready > 0 || start.elapsed() < time + PATIENCE, "{waiting} requests were lost");
        for client in events[..ready].iter().map(|event| event.data() as usize) {
            ensure!(
                sockets[client].recv(&mut buffer)? == response,
                "a response has the wrong length"
            );
            let now = Instant::now();
            if now >= start + time {
                waiting -= 1;
                continue;
            }
            if now >= start {
                latencies.push((now - asked[client]).as_secs_f64() * 1e6);
            }
            asked[client] = ask(&sockets[client])?;
        }
    }
    Ok((latencies.len() as f64 / time.as_secs_f64(), latencies))
}
