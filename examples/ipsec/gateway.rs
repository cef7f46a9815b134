//! The handler. It goes over a batch in passes, so that what the workers share, the sequence
//! numbers and the replay windows, is touched once a batch and never during the cryptography.

use std::collections::HashMap;
use std::fs::File;
use std::io::Read;
use std::ops::RangeInclusive;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use ixy_nf::scr::packet::Headers;
use ixy_nf::{Batch, Context, Error, FrameMut, Handler, HandlerResult, Result, Verdict};

use super::key_file::{Config, Tunnel};
use super::policy::{Action, Direction, Rule, decide};
use super::replay::Window;
use super::state_file::StateFile;
use super::{esp, ip};

pub const INSIDE: usize = 0;
pub const OUTSIDE: usize = 1;
/// The sequence numbers that one write to the state file covers, and so the most that a crash costs.
pub const RESERVATION: u32 = 1 << 24;
/// The next header of a packet that is only there to hide the pattern of the traffic.
const DUMMY: u8 = 59;

struct Numbers {
    used: u32,
    /// The state file says that numbers up to this one may have been used.
    reserved: u32,
}

struct LiveTunnel {
    keys: Tunnel,
    numbers: Mutex<Numbers>,
    window: Mutex<Window>,
}

/// What the workers share.
pub struct Database {
    tunnels: Vec<LiveTunnel>,
    by_inbound_spi: HashMap<u32, usize>,
    rules: Vec<Rule>,
    /// The random half of each IV, which keeps runs apart even if the state file is lost.
    epoch: u32,
    state: Option<Mutex<StateFile>>,
}

impl Database {
    /// Only keys that will never be used again can do without a state file.
    pub fn new(config: Config, state: Option<StateFile>) -> Result<Self> {
        let mut epoch = [0; 4];
        File::open("/dev/urandom")
            .and_then(|mut random| random.read_exact(&mut epoch))
            .map_err(|error| Error::os("/dev/urandom", "read it", error))?;
        let saved =
            |key: &esp::Association| state.as_ref().map_or(0, |it| it.get(key.fingerprint()));
        let by_inbound_spi = config.tunnels.iter().map(|it| it.inbound.spi).zip(0..).collect();
        let tunnels = config.tunnels.into_iter().map(|keys| {
            let used = saved(&keys.outbound);
            let window = Mutex::new(Window::above(saved(&keys.inbound)));
            LiveTunnel { keys, numbers: Mutex::new(Numbers { used, reserved: used }), window }
        });
        Ok(Self {
            tunnels: tunnels.collect(),
            by_inbound_spi,
            rules: config.rules,
            epoch: u32::from_ne_bytes(epoch),
            state: state.map(Mutex::new),
        })
    }

    /// Saves exactly how far each direction has come.
    pub fn close(self) -> Result<()> {
        let numbers = self.tunnels.iter().flat_map(|LiveTunnel { keys, numbers, window }| {
            let (sent, received) = (lock(numbers).used, lock(window).highest());
            [(keys.outbound.fingerprint(), sent), (keys.inbound.fingerprint(), received)]
        });
        self.state.as_ref().map_or(Ok(()), |state| lock(state).set(numbers))
    }

    /// Sequence numbers that nobody else gets: `count` of them, or the last that the key has.
    fn take_numbers(&self, tunnel: &LiveTunnel, count: u32) -> Result<RangeInclusive<u32>> {
        let mut numbers = lock(&tunnel.numbers);
        let last = numbers.used.saturating_add(count);
        if last > numbers.reserved {
            let reserved = last.saturating_add(RESERVATION);
            if let Some(state) = &self.state {
                lock(state).set([(tunnel.keys.outbound.fingerprint(), reserved)])?;
            }
            if reserved == u32::MAX {
                let spi = tunnel.keys.outbound.spi;
                tracing::warn!("SPI {spi:#x} is running out of sequence numbers; change its key");
            }
            numbers.reserved = reserved;
        }
        let mut taken = std::mem::replace(&mut numbers.used, last)..=last;
        taken.next();
        Ok(taken)
    }

    /// The first pass over a frame from the inside.
    fn classify(&self, frame: &[u8], cx: &mut Context) -> Result<Step, &'static str> {
        let Some(headers) = parse_unless_local(frame)? else { return Ok(Step::Bypass) };
        let tunnel = match decide(&self.rules, &headers, Direction::Outbound) {
            Action::Protect(tunnel) => tunnel,
            Action::Bypass => return Ok(Step::Bypass),
            Action::Discard(cause) => return Err(cause),
        };
        let outer_len = self.tunnels[tunnel].keys.endpoints.header_len();
        let mtu = esp::longest_payload(cx.pool().mtu().saturating_sub(outer_len));
        if headers.end - headers.network > mtu {
            if let Some(error) = ip::too_big(frame, &headers, mtu) {
                cx.create(INSIDE, &error);
            }
            return Err("too_big");
        }
        Ok(Step::Encrypt { tunnel, start: headers.network, end: headers.end })
    }

    /// The first pass over a frame from the outside, which decrypts it if it is ours.
    fn admit(&self, frame: &mut FrameMut<'_>) -> Result<Step, &'static str> {
        let Some(outer) = parse_unless_local(frame)? else { return Ok(Step::Bypass) };
        let is_here = |it: &LiveTunnel| it.keys.endpoints.local() == outer.flow.destination.ip();
        if outer.flow.protocol != esp::PROTOCOL || !self.tunnels.iter().any(is_here) {
            return match decide(&self.rules, &outer, Direction::Inbound) {
                Action::Protect(_) => Err("unprotected"),
                Action::Bypass => Ok(Step::Bypass),
                Action::Discard(cause) => Err(cause),
            };
        }
        let at = outer.transport.filter(|_| !outer.fragment).ok_or("fragment")?;
        let packet = &mut frame[at..outer.end];
        let (spi, sequence) = esp::identify(packet).ok_or("truncated")?;
        let &tunnel = self.by_inbound_spi.get(&spi).ok_or("unknown_spi")?;
        let (len, next_header) = self.tunnels[tunnel].keys.inbound.open(packet)?;
        let ether_type = ip::ether_type_of(next_header);
        let ether_type = ether_type.ok_or(if next_header == DUMMY { "dummy" } else { "not_ip" })?;

        let start = at + esp::HEADER_LEN;
        frame.truncate(start + len);
        frame.copy_within(..outer.network, start - outer.network);
        frame.shrink_front(start - outer.network);
        frame[outer.network - 2..outer.network].copy_from_slice(&ether_type);
        let inner = ip::parse(frame)?.ok_or("malformed")?;
        frame.truncate(inner.end);
        if decide(&self.rules, &inner, Direction::Inbound) != Action::Protect(tunnel) {
            return Err("wrong_tunnel");
        }
        Ok(Step::Decrypted { tunnel, sequence })
    }
}

/// `None` for ARP and neighbour discovery, which belong to the wire and always pass.
fn parse_unless_local(frame: &[u8]) -> Result<Option<Headers>, &'static str> {
    Ok(ip::parse(frame)?.filter(|headers| !ip::is_neighbour_discovery(frame, headers)))
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// What the first pass has found out about a frame.
#[derive(Debug, Clone, Copy)]
enum Step {
    Bypass,
    Drop(&'static str),
    /// The IP packet lies between these offsets.
    Encrypt {
        tunnel: usize,
        start: usize,
        end: usize,
    },
    Decrypted {
        tunnel: usize,
        sequence: u32,
    },
}

/// A worker of the gateway between ports [`INSIDE`] and [`OUTSIDE`].
pub struct Gateway {
    database: Arc<Database>,
    steps: Vec<Step>,
    /// For each tunnel, the frames of this batch that need a number, and then their numbers.
    wanted: Vec<u32>,
    numbers: Vec<Option<RangeInclusive<u32>>>,
}

impl Gateway {
    pub fn new(database: Arc<Database>) -> Self {
        let tunnels = database.tunnels.len();
        Self { database, steps: Vec::new(), wanted: vec![0; tunnels], numbers: vec![None; tunnels] }
    }

    fn number_frames(&mut self) -> Result<()> {
        let tunnels = self.steps.iter().filter_map(|step| match *step {
            Step::Encrypt { tunnel, .. } => Some(tunnel),
            _ => None,
        });
        tunnels.clone().for_each(|tunnel| self.wanted[tunnel] += 1);
        for tunnel in tunnels {
            if let count @ 1.. = std::mem::take(&mut self.wanted[tunnel]) {
                let numbers = self.database.take_numbers(&self.database.tunnels[tunnel], count)?;
                self.numbers[tunnel] = Some(numbers);
            }
        }
        Ok(())
    }

    fn reject_replays(&mut self) {
        let mut held: Option<(usize, MutexGuard<'_, Window>)> = None;
        for step in &mut self.steps {
            let Step::Decrypted { tunnel, sequence } = *step else { continue };
            held.take_if(|(other, _)| *other != tunnel);
            let (_, window) =
                held.get_or_insert_with(|| (tunnel, lock(&self.database.tunnels[tunnel].window)));
            if !window.accept(sequence) {
                *step = Step::Drop("replayed");
            }
        }
    }
}

/// Wraps the IP packet that is all of `frame` from `start` on.
fn encrypt(
    frame: &mut FrameMut<'_>,
    start: usize,
    tunnel: &Tunnel,
    epoch: u32,
    sequence: u32,
) -> Result<()> {
    let (len, outer_len) = (frame.len() - start, tunnel.endpoints.header_len());
    let (next_header, dscp) = ip::describe(&frame[start..]);
    let added = outer_len + esp::HEADER_LEN;
    frame.grow_back(esp::trailer_len(len))?;
    frame.grow_front(added)?;
    frame.copy_within(added..added + start, 0);
    frame[start - 2..start].copy_from_slice(&tunnel.endpoints.ether_type());
    tunnel.endpoints.write_header(&mut frame[start..], dscp);
    tunnel.outbound.seal(&mut frame[start + outer_len..], len, next_header, epoch, sequence);
    Ok(())
}

impl Handler for Gateway {
    fn handle(&mut self, batch: &mut Batch, cx: &mut Context) -> HandlerResult {
        let (database, port) = (&*self.database, cx.port());
        let steps = batch.iter_mut().map(|mut frame| {
            if port == OUTSIDE { database.admit(&mut frame) } else { database.classify(&frame, cx) }
        });
        self.steps.clear();
        self.steps.extend(steps.map(|step| step.unwrap_or_else(Step::Drop)));
        if port == OUTSIDE {
            self.reject_replays();
        } else {
            self.number_frames()?;
        }

        let (database, mut steps) = (&*self.database, self.steps.iter());
        cx.dispatch(batch, |frame, cx| {
            let counter = match *steps.next().expect("each frame has its step") {
                Step::Drop(cause) => return Verdict::Drop(cause),
                Step::Bypass => "bypassed",
                Step::Decrypted { .. } => "decrypted",
                Step::Encrypt { tunnel, start, end } => {
                    let Some(sequence) = self.numbers[tunnel].as_mut().and_then(Iterator::next)
                    else {
                        return Verdict::Drop("key_exhausted");
                    };
                    frame.truncate(end);
                    let keys = &database.tunnels[tunnel].keys;
                    if encrypt(frame, start, keys, database.epoch, sequence).is_err() {
                        return Verdict::Drop("too_big");
                    }
                    "encrypted"
                }
            };
            cx.count(counter, 1);
            Verdict::Send(cx.paired_port())
        });
        Ok(())
    }
}
