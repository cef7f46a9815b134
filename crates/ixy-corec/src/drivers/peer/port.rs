//! The life of a port that has a peer, and the thread that follows the peer.

use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::sync::mpsc::{SyncSender, sync_channel};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use nix::poll::{PollFd, PollFlags, ppoll};
use nix::sys::signal::SigSet;
use nix::sys::socket::SockType;

use super::channel::Channel;
use super::endpoint::{Address, Endpoint, Role};
use crate::drivers::copying::{Inbound, Outbound, Queues, Rings, random_address};
use crate::drivers::name::PortName;
use crate::port::{Bell, Driver, Filters, PortParts, PortState, Traits};
use crate::{
    Capabilities, Counters, Error, ErrorKind, Link, MacAddress, Pool, Port, PortConfig, Result,
};

/// How often a client looks for its server, and how often the rings are audited.
const TICK: Duration = Duration::from_millis(100);
/// How long opening waits for a peer that is already there.
const FIRST_TRY: Duration = Duration::from_secs(1);
/// How long a stop waits for the port's thread.
const STOP_DEADLINE: Duration = Duration::from_secs(5);
/// Both protocols number their rings in eight bits.
const MAX_QUEUES: usize = 128;

pub(crate) trait Protocol: Send + Sync + 'static {
    type Inbound: Inbound;
    type Outbound: Outbound;
    const NAME: &str;
    const SOCKET: SockType;
    /// Whether the rings carry the state of checksums.
    const HAS_CHECKSUMS: bool;

    /// Agrees on rings with a new peer, in memory that no earlier peer has seen.
    fn greet(&self, channel: &mut Channel) -> Result<Rings<Self::Inbound, Self::Outbound>>;

    /// Tells a peer why its connection is about to end, if the protocol has a way to.
    fn dismiss(&self, _channel: &Channel, _reason: &str) {}
}

/// What the name of every such port says.
pub(crate) struct Settings {
    pub address: Address,
    mac_address: MacAddress,
}

impl Settings {
    /// The options that this takes.
    pub const OPTIONS: [&str; 3] = ["role", "mode", "mac"];

    pub fn parse(name: &mut PortName, default_role: Role) -> Result<Self> {
        let address = Address::parse(name, default_role)?;
        let given = name.take("mac", "a unicast address such as 02:00:00:00:00:01", |text| {
            text.to_str()?.parse().ok().filter(|address: &MacAddress| address.0[0] & 1 == 0)
        })?;
        Ok(Self { address, mac_address: given.unwrap_or_else(random_address) })
    }
}

/// Opens a port whose link is up while it has a peer.
pub(crate) fn open<P: Protocol>(
    name: &str,
    settings: Settings,
    protocol: P,
    pool: &Pool,
    config: &PortConfig,
) -> Result<Port> {
    config.validate(name)?;
    config.refuse_card_features(name)?;
    if config.rx_queues > MAX_QUEUES {
        let cause = format!("it cannot have {} receive queues", config.rx_queues);
        return Err(Error::new(ErrorKind::Unsupported, name, cause)
            .with_remedy(format_args!("ask for at most {MAX_QUEUES}")));
    }
    let state = Arc::new(PortState::new(name, pool, config)?);
    state.set_mac_address(settings.mac_address);
    state.set_link(Link::default());
    let queues = Queues::new(&state, config)?;
    let filters = Filters { promiscuous: config.promiscuous, addresses: Vec::new() };
    queues.set_filters(&filters);
    let (rx, tx) = (queues.rx_backends(), queues.tx_backends());
    let endpoint = Endpoint::new(name, settings.address, P::SOCKET)?;
    let follower = Arc::new(Follower { protocol, endpoint, queues, closing: Bell::new(name)? });
    let mut control = Control { follower, thread: None };
    control.restart()?;
    let (rx_checksums, tx_checksums) = (P::HAS_CHECKSUMS, P::HAS_CHECKSUMS);
    let capabilities = Capabilities { rx_checksums, tx_checksums, ..Capabilities::default() };
    let traits = Traits { capabilities, outlives_stop: true, ..Traits::default() };
    Port::new(PortParts { state, traits, driver: Box::new(control), filters, watch: None, rx, tx })
}

/// What the port's thread works with.
struct Follower<P: Protocol> {
    protocol: P,
    endpoint: Endpoint,
    queues: Queues<P::Inbound, P::Outbound>,
    closing: Bell,
}

impl<P: Protocol> Follower<P> {
    /// Serves one peer after another. The `opener` waits for the first try, and for its error if
    /// that is the user's to mend.
    fn run(&self, mut opener: Option<SyncSender<Error>>) {
        // Signals are for the program's own threads.
        let _ = SigSet::all().thread_block();
        let mut last_complaint = String::new();
        loop {
            let outcome = self.serve_one(|| {
                opener = None;
                last_complaint.clear();
            });
            let mut listener = self.endpoint.listener();
            if let Err(error) = outcome
                && error.kind() != ErrorKind::DeviceGone
            {
                let is_told = is_misconfigured(&error)
                    && opener.take().is_some_and(|opener| opener.send(error.clone()).is_ok());
                if !is_told && last_complaint != error.to_string() {
                    last_complaint = error.to_string();
                    tracing::warn!("{error}");
                }
                // A whole tick passes, so that a peer cannot flood the log.
                listener = None;
            }
            opener = None;
            if let [true, _] = wait([Some(self.closing.as_fd()), listener]) {
                return;
            }
        }
    }

    /// Returns at once if there is no peer, and otherwise when it has gone.
    fn serve_one(&self, on_link_up: impl FnOnce()) -> Result<()> {
        let port = &self.queues.port;
        let Some(socket) = self.endpoint.meet()? else { return Ok(()) };
        let mut channel = Channel::new(&port.name, socket, &self.closing);
        let outcome = self.protocol.greet(&mut channel).and_then(|rings| {
            self.queues.attach(rings, || port.set_link(Link { up: true, speed: None }))?;
            on_link_up();
            self.watch(&channel)
        });
        self.queues.detach();
        port.set_link(Link::default());
        let reason = outcome.as_ref().err().map(Error::to_string);
        let reason = reason.as_deref().map_or("the port is closing", |text| {
            text.strip_prefix(&port.name).unwrap_or(text).trim_start_matches([':', ' '])
        });
        self.protocol.dismiss(&channel, reason);
        outcome
    }

    fn watch(&self, channel: &Channel) -> Result<()> {
        loop {
            // After the handshake, a peer of either protocol has nothing to say but goodbye.
            match wait([
                Some(self.closing.as_fd()),
                Some(channel.as_fd()),
                self.endpoint.listener(),
            ]) {
                [true, _, _] | [_, true, _] => return Ok(()),
                [_, _, true] => self.turn_away_beside(channel)?,
                _ => {}
            }
            channel.check_doorbells()?;
            self.queues.audit()?;
        }
    }

    /// Closing a connection waits for the files that were sent on it, which a peer can draw out.
    /// Meanwhile the doorbells of the peer that we have must stay watched.
    fn turn_away_beside(&self, channel: &Channel) -> Result<()> {
        thread::scope(|scope| {
            let refusal = thread::Builder::new().spawn_scoped(scope, || self.turn_away());
            let refusal = refusal.map_err(|it| Error::os(channel.port, "start a thread", it))?;
            while !refusal.is_finished() {
                channel.check_doorbells().inspect_err(|_| channel.close_doorbells())?;
                thread::sleep(Duration::from_millis(1));
            }
            Ok(())
        })
    }

    fn turn_away(&self) {
        if let Ok(Some(socket)) = self.endpoint.meet() {
            let channel = Channel::new(&self.queues.port.name, socket, &self.closing);
            self.protocol.dismiss(&channel, "it has a peer already");
        } else {
            // The listener stays readable while the process is out of descriptors.
            wait([Some(self.closing.as_fd())]);
        }
    }
}

/// Whether trying again is unlikely to help.
fn is_misconfigured(error: &Error) -> bool {
    use ErrorKind::{InvalidInput, PermissionDenied, Unsupported};
    matches!(error.kind(), InvalidInput | PermissionDenied | Unsupported)
}

/// Waits for at most a tick, and says which of the descriptors are readable or hung up.
fn wait<const N: usize>(descriptors: [Option<BorrowedFd>; N]) -> [bool; N] {
    let present = descriptors.iter().flatten();
    let mut polled: Vec<_> = present.map(|&fd| PollFd::new(fd, PollFlags::POLLIN)).collect();
    let _ = ppoll(&mut polled, Some(TICK.into()), None);
    let mut ready = polled.iter().map(|fd| fd.any() != Some(false));
    descriptors.map(|fd| fd.is_some() && ready.next() == Some(true))
}

struct Control<P: Protocol> {
    follower: Arc<Follower<P>>,
    thread: Option<JoinHandle<()>>,
}

impl<P: Protocol> Control<P> {
    /// A peer can hold the thread up with a file that is slow to close, such as a lingering socket.
    fn end_thread(&mut self) -> Result<()> {
        self.follower.closing.ring();
        let deadline = Instant::now() + STOP_DEADLINE;
        while self.thread.as_ref().is_some_and(|thread| !thread.is_finished()) {
            if Instant::now() > deadline {
                let cause = "its thread is stuck on a file that a peer has passed";
                return Err(Error::new(
                    ErrorKind::TimedOut,
                    &self.follower.queues.port.name,
                    cause,
                )
                .with_remedy("end that peer, and try again"));
            }
            thread::sleep(Duration::from_micros(100));
        }
        self.thread.take().map(JoinHandle::join);
        self.follower.closing.silence();
        Ok(())
    }
}

impl<P: Protocol> Driver for Control<P> {
    fn describe(&self) -> String {
        let role = if self.follower.endpoint.listener().is_some() { "server" } else { "client" };
        format!("{}, as the socket's {role}", P::NAME)
    }

    fn inspect(&mut self) -> Result<()> {
        Ok(())
    }

    fn counters(&mut self) -> Counters {
        self.follower.queues.counters()
    }

    fn set_filters(&mut self, filters: &Filters) -> Result<()> {
        self.follower.queues.set_filters(filters);
        Ok(())
    }

    fn stop_receiving(&mut self) -> Result<()> {
        self.follower.queues.stop_receiving();
        Ok(())
    }

    fn stop(&mut self, drain: bool) -> Result<()> {
        let queues = &self.follower.queues;
        queues.stop_receiving();
        // The peer is still there to see these slots come back, and so counts them as sent.
        queues.discard_received();
        if drain {
            queues.flush();
        }
        let outcome = self.end_thread();
        // A peer may have come meanwhile.
        self.follower.queues.discard_received();
        outcome
    }

    fn restart(&mut self) -> Result<()> {
        self.stop(false)?;
        let (follower, port) = (self.follower.clone(), self.follower.queues.port.clone());
        follower.queues.resume_receiving();
        port.recover();
        let (opener, outcome) = sync_channel(0);
        // What a server's first peer does wrong is no reason to fail the port.
        let opener = follower.endpoint.listener().is_none().then_some(opener);
        let thread = thread::Builder::new().name("ixy-peer".into());
        let thread = thread.spawn(move || follower.run(opener));
        self.thread = Some(thread.map_err(|error| Error::os(&port.name, "start a thread", error))?);
        outcome.recv_timeout(FIRST_TRY).map_or(Ok(()), Err)
    }
}

impl<P: Protocol> Drop for Control<P> {
    fn drop(&mut self) {
        let _ = self.end_thread();
    }
}
