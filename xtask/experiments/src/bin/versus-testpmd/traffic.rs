//! The two loads.

use std::cell::RefCell;
use std::io::{IoSliceMut, Read, Write};
use std::net::{IpAddr, TcpListener, TcpStream, UdpSocket};
use std::os::fd::AsRawFd;
use std::time::{Duration, Instant};
use std::{fs, thread};

use anyhow::{Context, Result, bail, ensure};
use etherparse::PacketBuilder;
use ixy_nf::{Pool, PortConfig, TxQueue};
use nix::sys::socket::{ControlMessageOwned, MsgFlags, recvmsg, setsockopt, sockopt};

use crate::contender::{Contender, RING};
use crate::netns::{DEADLINE, ipv4};

/// Gbit/s of one connection, with sender and receiver on the calling thread's core.
pub fn tcp(contender: &Contender, to: IpAddr, time: Duration) -> Result<f64> {
    let chain = &contender.chain;
    contender.running(|| {
        let listener = chain.right.enter(|| TcpListener::bind((to, 0)))?;
        let address = listener.local_addr()?;
        let mut sender = chain.left.enter(|| TcpStream::connect_timeout(&address, DEADLINE))?;
        let (mut receiver, _) = listener.accept()?;
        sender.set_write_timeout(Some(DEADLINE))?;
        receiver.set_read_timeout(Some(DEADLINE))?;
        let start = Instant::now();
        let sending = thread::spawn(move || {
            let data = vec![1; 1 << 17];
            while start.elapsed() < time {
                sender.write_all(&data)?;
            }
            anyhow::Ok(())
        });
        let (mut buffer, mut bytes) = (vec![0; 1 << 17], 0);
        while let len @ 1.. = receiver.read(&mut buffer)? {
            bytes += len;
        }
        let rate = bytes as f64 * 8.0 / start.elapsed().as_nanos() as f64;
        sending.join().expect("the sender does not panic").map(|()| rate)
    })
}

/// A sender over veth is slower than either forwarder, and both spin. So the ring is filled while
/// the forwarder is paused, and the time that it then takes to empty it is all work.
pub struct Drain<'a> {
    contender: &'a Contender,
    pool: Pool,
    tx: RefCell<TxQueue>,
    /// Gets the first and the last frame. The others are for nobody.
    sink: UdpSocket,
    marker: Vec<u8>,
}

impl<'a> Drain<'a> {
    const FRAMES: usize = RING / 2;
    const BURST: usize = 32;

    pub fn new(contender: &'a Contender) -> Result<Self> {
        let (chain, pool) = (&contender.chain, Pool::builder().buffers(256).build()?);
        let open = || ixy_nf::open("af_packet:eth0,udp=1", &pool, &PortConfig::default());
        let tx = RefCell::new(chain.left.enter(open)?.tx_queue(0)?);
        let sink = chain.right.udp_socket(ipv4(2))?;
        setsockopt(&sink, sockopt::ReceiveTimestampns, &true)?;
        let mut marker = Vec::new();
        PacketBuilder::ethernet2([2; 6], [0xff; 6])
            .ipv4([192, 0, 2, 1], [192, 0, 2, 2], 64)
            .udp(9, sink.local_addr()?.port())
            .write(&mut marker, &[0; 18])?;
        Ok(Self { contender, pool, tx, sink, marker })
    }

    /// Nanoseconds for each frame: the sender's, which include the kernel's work to put the frame
    /// into the forwarder's ring, and the forwarder's.
    pub fn measure(&self) -> Result<[f64; 2]> {
        let (before, mut batch) = (self.arrived()?, self.pool.batch(Self::BURST));
        let start = Instant::now();
        for number in 0..Self::FRAMES {
            let mut frame = batch.push_bytes(&self.marker)?;
            if number != 0 && number != Self::FRAMES - 1 {
                frame[..6].fill(4);
            }
            if batch.len() == Self::BURST {
                self.tx.borrow_mut().send(&mut batch)?;
            }
        }
        let filling = start.elapsed();
        let (first, last) = self.contender.running(|| Ok((self.arrival()?, self.arrival()?)))?;
        ensure!(self.arrived()? - before >= Self::FRAMES, "frames were lost");
        Ok([filling, last - first].map(|time| time.as_nanos() as f64 / Self::FRAMES as f64))
    }

    /// When the next marker reached the far host.
    fn arrival(&self) -> Result<Duration> {
        let (mut payload, mut control) = ([0; 18], nix::cmsg_space!(nix::sys::time::TimeSpec));
        let mut parts = [IoSliceMut::new(&mut payload)];
        let message =
            recvmsg::<()>(self.sink.as_raw_fd(), &mut parts, Some(&mut control), MsgFlags::empty());
        match message.context("a marker was lost")?.cmsgs()?.next() {
            Some(ControlMessageOwned::ScmTimestampns(time)) => Ok(time.into()),
            _ => bail!("a marker has no timestamp"),
        }
    }

    /// The frames that the far host's interface has received.
    fn arrived(&self) -> Result<usize> {
        let table =
            self.contender.chain.right.enter(|| fs::read_to_string("/proc/thread-self/net/dev"))?;
        let packets = table.split_once("eth0:").and_then(|(_, row)| row.split_whitespace().nth(1));
        Ok(packets.context("the far host has no eth0")?.parse()?)
    }
}
