//! One TCP connection, seen from the middle.
//!
//! States have the names and meanings of Linux's conntrack. The bounds on sequence numbers are from
//! Guido van Rooij's "Real Stateful TCP Packet Filtering in IP Filter", as Linux applies them.

use std::fmt;

use super::segment::{Kind, Segment};

/// How far an acknowledgement may trail, at the least.
const MIN_ACK_WINDOW: u32 = 66_000;

/// The state of a tracked connection. It prints as Linux's `conntrack` tool does.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
#[non_exhaustive]
pub enum TcpState {
    /// The client has sent a SYN.
    SynSent,
    /// Both sides have sent a SYN without an acknowledgement.
    SynSent2,
    /// A SYN has been answered.
    SynReceived,
    /// The handshake is complete.
    Established,
    /// One side has sent a FIN.
    FinWait,
    /// An acknowledgement has followed that FIN: the connection is half closed.
    CloseWait,
    /// Both sides have sent a FIN.
    LastAck,
    /// An acknowledgement has followed the second FIN.
    TimeWait,
    /// The connection was reset.
    Close,
}

impl fmt::Display for TcpState {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(match self {
            Self::SynSent => "SYN_SENT",
            Self::SynSent2 => "SYN_SENT2",
            Self::SynReceived => "SYN_RECV",
            Self::Established => "ESTABLISHED",
            Self::FinWait => "FIN_WAIT",
            Self::CloseWait => "CLOSE_WAIT",
            Self::LastAck => "LAST_ACK",
            Self::TimeWait => "TIME_WAIT",
            Self::Close => "CLOSE",
        })
    }
}

/// What is known of one side's sequence numbers.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
struct Side {
    /// The number after the last that it sent.
    end: u32,
    /// The last acknowledgement that its peer sent it.
    acknowledged: u32,
    /// The highest number that its peer has allowed it.
    limit: u32,
    /// The largest window that it has offered; zero until it is first heard.
    max_window: u32,
    scale: Option<u8>,
    sent_fin: bool,
}

impl Side {
    fn first_heard(segment: &Segment) -> Self {
        let (end, max_window) = (segment.end, u32::from(segment.window).max(1));
        let scale = segment.scale();
        Self { end, acknowledged: end, limit: end, max_window, scale, sent_fin: false }
    }

    fn is_heard(&self) -> bool {
        self.max_window != 0
    }
}

#[inline]
fn after(a: u32, b: u32) -> bool {
    a.wrapping_sub(b).cast_signed() > 0
}

/// What a segment did.
pub(super) enum Outcome {
    Accepted,
    /// It may be genuine, but proves nothing: it passes and changes no state.
    Ignored,
    Invalid,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) struct Connection {
    pub(super) state: TcpState,
    /// Which of `sides` opened it.
    pub(super) client: usize,
    sides: [Side; 2],
    /// It was picked up without its handshake, so the window scales are unknown.
    midstream: bool,
    /// The last SYN that was ignored. If the server answers it, the client has started afresh.
    stray_syn: Option<Side>,
}

impl Connection {
    /// The connection that a first segment, from the side `from`, opens.
    pub(super) fn open(segment: &Segment, kind: Kind, from: usize, pick_up: bool) -> Option<Self> {
        let state = match kind {
            Kind::Syn => TcpState::SynSent,
            Kind::Ack if pick_up => TcpState::Established,
            _ => return None,
        };
        let mut sides = [Side::default(); 2];
        sides[from] = Side::first_heard(segment);
        Some(Self { state, client: from, sides, midstream: kind == Kind::Ack, stray_syn: None })
    }

    pub(super) fn is_finished(&self) -> bool {
        matches!(self.state, TcpState::TimeWait | TcpState::Close)
    }

    /// Whether both sides have shown that they receive what the other sends.
    #[inline]
    pub(super) fn is_confirmed(&self) -> bool {
        self.state == TcpState::Established && self.sides.iter().all(Side::is_heard)
    }

    #[inline]
    pub(super) fn follow(&mut self, segment: &Segment, kind: Kind, from: usize) -> Outcome {
        use TcpState::*;
        let from_client = from == self.client;
        let next = match (kind, self.state) {
            (Kind::Ack, Established) => Established,
            (Kind::Reset, _) => Close,

            (Kind::Syn, SynSent) if from_client => SynSent,
            (Kind::Syn, SynSent | SynSent2) => SynSent2,
            (Kind::Syn, _) if from_client => {
                self.stray_syn = Some(Side::first_heard(segment));
                return Outcome::Ignored;
            }
            (Kind::SynAck, SynSent2) => SynReceived,
            (Kind::SynAck, SynSent) if !from_client => SynReceived,
            (Kind::SynAck, SynReceived) if from_client => SynReceived,
            (Kind::SynAck, _) if !from_client => return self.start_afresh(segment),
            (Kind::Syn | Kind::SynAck, _) => return Outcome::Invalid,

            (Kind::Ack, SynSent | SynSent2) if !from_client => return Outcome::Ignored,
            (Kind::Ack | Kind::Fin, SynSent | SynSent2) => return Outcome::Invalid,
            (Kind::Ack, SynReceived) if from_client => Established,
            (Kind::Ack, FinWait) => CloseWait,
            (Kind::Ack, LastAck) => TimeWait,
            (Kind::Fin, SynReceived | Established) => FinWait,
            (Kind::Fin, FinWait | CloseWait) if !self.sides[from].sent_fin => LastAck,
            (Kind::Ack | Kind::Fin, unchanged) => unchanged,
        };
        if !self.admit(segment, kind, from) {
            return Outcome::Invalid;
        }
        // A reset that is merely in the window may be a blind guess, which the receiver will
        // challenge (RFC 5961, section 3). A genuine one follows the last byte sent or acknowledged.
        let Side { end, acknowledged, .. } = self.sides[from];
        if kind == Kind::Reset && self.is_confirmed() && ![end, acknowledged].contains(&segment.end)
        {
            return Outcome::Ignored;
        }
        self.sides[from].sent_fin |= kind == Kind::Fin;
        self.state = next;
        Outcome::Accepted
    }

    fn start_afresh(&mut self, syn_ack: &Segment) -> Outcome {
        let Some(client) = self.stray_syn.take_if(|syn| Some(syn.end) == syn_ack.acknowledged())
        else {
            return Outcome::Ignored;
        };
        (self.sides[self.client], self.sides[1 - self.client]) = (client, Side::default());
        (self.state, self.midstream) = (TcpState::SynSent, false);
        self.follow(syn_ack, Kind::SynAck, 1 - self.client)
    }

    /// Checks a segment's numbers, and moves the bounds if they hold.
    #[inline]
    fn admit(&mut self, segment: &Segment, kind: Kind, from: usize) -> bool {
        let (mut sender, mut receiver) = (self.sides[from], self.sides[1 - from]);
        let is_syn = matches!(kind, Kind::Syn | Kind::SynAck);
        if !sender.is_heard() || (kind == Kind::Syn && segment.end != sender.end) {
            // Only an acknowledgement of the SYN shows that a first reset is the server's.
            if kind == Kind::Reset && !self.midstream && segment.acknowledged().is_none() {
                return false;
            }
            sender = Side::first_heard(segment);
        }
        let acknowledged = segment.acknowledged().unwrap_or(receiver.end);
        let ack_window = sender.max_window.max(MIN_ACK_WINDOW);
        let in_bounds = !after(segment.sequence, sender.limit)
            && !after(sender.end.wrapping_sub(receiver.max_window.max(1)), segment.end)
            && !after(acknowledged, receiver.end)
            && !after(receiver.end.wrapping_sub(ack_window), acknowledged);
        if !in_bounds && !self.midstream {
            return false;
        }
        if kind == Kind::Reset {
            return true;
        }

        // Scaling needs the consent of both sides, and never applies to a SYN.
        let scale = receiver.scale.and(sender.scale).filter(|_| !is_syn).unwrap_or(0);
        let window = (u32::from(segment.window) << scale).max(1);
        sender.max_window = sender.max_window.max(window);
        if after(segment.end, sender.end) {
            sender.end = segment.end;
        }
        if after(acknowledged.wrapping_add(window), receiver.limit) {
            receiver.limit = acknowledged.wrapping_add(window);
        }
        receiver.acknowledged = acknowledged;
        (self.sides[from], self.sides[1 - from]) = (sender, receiver);
        true
    }
}
