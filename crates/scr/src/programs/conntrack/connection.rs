//! One TCP connection, seen from the middle.
//!
//! The rules are those of Linux's conntrack, which has learnt over the years what real stacks send.
//! A segment that the tracker sees may yet be lost, and either end may have restarted, so a segment
//! that makes no sense is often let through for the receiver to answer.

use std::fmt;

use super::tcp_fields::{Kind, TcpFields, TcpOptions};
use super::window::{self, Fit, Side, after};

const CLIENT: usize = 0;
const SERVER: usize = 1;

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

/// What a packet did to its connection.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Outcome {
    Accepted,
    /// It may be genuine, but proves nothing: it passes, and changes neither state nor deadline.
    Ignored,
    Invalid,
    /// It passes, and the connection is over.
    Ended,
    /// The connection is over, and the packet is the first of another with the same ports.
    Reopened,
}

/// A segment on its way into a connection.
#[derive(Clone, Copy)]
pub(super) struct Heard<'a> {
    pub(super) fields: &'a TcpFields,
    pub(super) options: &'a TcpOptions,
}

/// What the latest segments were, so that the answer to one can be recognised.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
struct Latest {
    kind: Option<Kind>,
    from_client: bool,
    /// These three are from the latest acknowledgement or ignored segment.
    end: u32,
    acknowledged: u32,
    window: u16,
    /// What the latest ignored SYN offered.
    scale: Option<u8>,
    permits_sack: bool,
    /// That SYN came while the last FIN was unacknowledged.
    provokes_challenge: bool,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) struct Connection {
    pub(super) state: TcpState,
    /// The client, then the server.
    sides: [Side; 2],
    latest: Latest,
    /// It has been established with segments in both directions.
    assured: bool,
    opened_by_both: bool,
}

impl Connection {
    /// The connection that a first segment opens.
    pub(super) fn open(segment: Heard, kind: Kind, pick_up: bool) -> Option<Self> {
        let (state, sides) = match kind {
            Kind::Syn => (
                TcpState::SynSent,
                [Side::opening(segment.fields, segment.options), Side::default()],
            ),
            Kind::Ack if pick_up => (TcpState::Established, Side::picked_up(segment.fields)),
            _ => return None,
        };
        let latest = Latest::default();
        let mut connection = Self { state, sides, latest, assured: false, opened_by_both: false };
        connection.check_and_enter(state, segment, kind, CLIENT, false);
        Some(connection)
    }

    /// Whether an established connection should not be silent for long: data is unacknowledged, a
    /// window is shut, or a reset awaits its challenge.
    #[inline(always)]
    pub(super) fn is_unsettled(&self) -> bool {
        self.sides[CLIENT].has_data_in_flight
            | self.sides[SERVER].has_data_in_flight
            | (self.latest.window == 0)
            | (self.latest.kind == Some(Kind::Reset))
    }

    /// `replied` tells whether a segment from the server has passed before.
    #[inline(always)]
    pub(super) fn follow(
        &mut self,
        segment: Heard,
        kind: Kind,
        from: usize,
        replied: bool,
    ) -> Outcome {
        if kind == Kind::Ack && self.state == TcpState::Established {
            return self.check_and_enter(TcpState::Established, segment, Kind::Ack, from, replied);
        }
        self.follow_change(segment, kind, from, replied)
    }

    #[inline(never)]
    fn follow_change(&mut self, segment: Heard, kind: Kind, from: usize, replied: bool) -> Outcome {
        use TcpState::*;
        let from_client = from == CLIENT;
        let next = match (kind, self.state) {
            (Kind::Reset, _) => return self.follow_reset(segment, from, replied),

            (Kind::Syn, SynSent) if from_client => SynSent,
            (Kind::Syn, SynSent | SynSent2) => {
                self.opened_by_both = true;
                SynSent2
            }
            (Kind::Syn, Close) if !from_client => return Outcome::Invalid,
            (Kind::Syn, TimeWait | Close) if self.was_closed_for(from) => return Outcome::Reopened,
            (Kind::Syn, state) if from_client || state == TimeWait => {
                return self.ignore(segment, kind, from);
            }
            (Kind::Syn, _) => return Outcome::Invalid,

            (Kind::SynAck, SynSent2) => SynReceived,
            (Kind::SynAck, SynReceived) if from_client => SynReceived,
            (Kind::SynAck, _) if from_client => return Outcome::Invalid,
            (Kind::SynAck, SynSent) => SynReceived,
            (Kind::SynAck, _) if self.answers_syn(segment, from) => {
                self.start_afresh();
                SynReceived
            }
            (Kind::SynAck, _) => return self.ignore(segment, kind, from),

            // The server may still have an earlier connection with these ports.
            (Kind::Ack, SynSent | SynSent2) if !from_client => {
                return self.ignore(segment, kind, from);
            }
            (Kind::Ack | Kind::Fin, SynSent | SynSent2) => return Outcome::Invalid,
            (Kind::Ack, SynReceived) if from_client || self.opened_by_both => Established,
            (Kind::Ack, FinWait) => CloseWait,
            // This challenges a SYN (RFC 5961, section 4), and does not acknowledge the FIN.
            (Kind::Ack, LastAck) if self.follows_syn(from) && self.latest.provokes_challenge => {
                self.latest.provokes_challenge = false;
                return Outcome::Ignored;
            }
            (Kind::Ack, LastAck) => TimeWait,
            (Kind::Fin, SynReceived | Established) => FinWait,
            (Kind::Fin, FinWait | CloseWait) => LastAck,
            (Kind::Ack | Kind::Fin, unchanged) => unchanged,
        };
        self.check_and_enter(next, segment, kind, from, replied)
    }

    fn follow_reset(&mut self, reset: Heard, from: usize, replied: bool) -> Outcome {
        use TcpState::*;
        let Latest { kind: latest_kind, from_client, end, acknowledged, .. } = self.latest;
        let follows_ack = latest_kind == Some(Kind::Ack);
        // The ends may already use the ports again, with numbers that the tracker does not know.
        if self.state > Established {
            return self.enter(Close, Kind::Reset, from, replied);
        }
        let mut next = Close;
        let expected = self.sides[1 - from].acknowledged();
        if let Some(expected) = expected.filter(|_| latest_kind != Some(Kind::Syn)) {
            let is_settled = self.state == Established && self.assured;
            if after(expected, reset.fields.sequence) && (is_settled || reset.fields.sequence != 0)
            {
                return Outcome::Invalid;
            }
            let ends_train =
                follows_ack && from_client == (from == CLIENT) && reset.fields.sequence == end;
            if !is_settled || reset.fields.sequence == expected || ends_train {
                return self.check_and_enter(Close, reset, Kind::Reset, from, replied);
            }
            // It may be a blind guess, which the receiver will challenge (RFC 5961, section 3).
            next = Established;
        }
        // The answer to an ignored segment has numbers from outside the window.
        let answers_ignored = reset.fields.acknowledgement == end
            && (replied && self.follows_syn(from) || follows_ack && !self.assured);
        let answers_challenge = self.state == SynSent
            && follows_ack
            && !from_client
            && reset.fields.sequence == acknowledged;
        if answers_ignored || answers_challenge {
            return self.enter(next, Kind::Reset, from, replied);
        }
        self.check_and_enter(next, reset, Kind::Reset, from, replied)
    }

    /// Whether a SYN from this side surely opens another connection.
    fn was_closed_for(&self, from: usize) -> bool {
        self.sides.iter().any(|side| side.closed_first)
            || (self.latest.kind == Some(Kind::Reset)
                && self.latest.from_client == (from == CLIENT))
    }

    fn follows_syn(&self, from: usize) -> bool {
        self.latest.kind == Some(Kind::Syn) && self.latest.from_client != (from == CLIENT)
    }

    fn answers_syn(&self, syn_ack: Heard, from: usize) -> bool {
        self.follows_syn(from) && syn_ack.fields.acknowledgement == self.latest.end
    }

    /// The server has accepted an ignored SYN, so both ends have left the old connection behind.
    fn start_afresh(&mut self) {
        let Latest { end, window, scale, permits_sack, .. } = self.latest;
        self.sides =
            [Side::after_syn(end, window, scale, permits_sack), self.sides[SERVER].forgotten()];
        self.latest.provokes_challenge = false;
    }

    fn ignore(&mut self, segment: Heard, kind: Kind, from: usize) -> Outcome {
        self.note(kind, from);
        (self.latest.end, self.latest.window) = (segment.fields.end, segment.fields.window);
        if kind == Kind::Syn && from == CLIENT {
            self.latest.scale = segment.options.scale;
            self.latest.permits_sack = segment.options.permits_sack;
            self.latest.provokes_challenge = self.state == TcpState::LastAck;
            self.opened_by_both = false;
        } else if kind == Kind::Ack && self.state == TcpState::SynSent {
            self.latest.acknowledged = segment.fields.acknowledgement;
        }
        Outcome::Ignored
    }

    #[inline(always)]
    fn note(&mut self, kind: Kind, from: usize) {
        (self.latest.kind, self.latest.from_client) = (Some(kind), from == CLIENT);
    }

    #[inline(always)]
    fn check_and_enter(
        &mut self,
        next: TcpState,
        segment: Heard,
        kind: Kind,
        from: usize,
        replied: bool,
    ) -> Outcome {
        let [client, server] = &mut self.sides;
        let (sender, receiver) = if from == CLIENT { (client, server) } else { (server, client) };
        let (mut segment, options) = (*segment.fields, segment.options);
        if matches!(kind, Kind::Syn | Kind::SynAck) {
            let is_opening = matches!(self.state, TcpState::SynSent | TcpState::SynReceived);
            // Until a SYN-ACK has been accepted, a stray one must not shut out the right one.
            let is_news = !sender.is_heard()
                || is_opening && after(segment.end, sender.end)
                || kind == Kind::SynAck
                    && self.state == TcpState::SynSent
                    && segment.acknowledgement == receiver.end;
            if is_news {
                sender.restart(&segment, options);
            }
            if is_news && from == SERVER {
                window::agree_on_scaling(sender, receiver);
                if kind == Kind::Syn {
                    return self.enter(next, kind, from, replied);
                }
            }
        } else if !sender.is_heard() {
            window::join_midstream(sender, receiver, &segment, options.reach);
        }
        if options.goes_on && matches!(kind, Kind::Ack | Kind::Fin) {
            segment.end = sender.furthest_end(segment.end);
        }
        // A reset that refuses a SYN has no sequence number of its own (RFC 9293, section 3.10.7.1).
        if kind == Kind::Reset && segment.sequence == 0 && self.state == TcpState::SynSent {
            (segment.sequence, segment.end) = (sender.end, sender.end);
        }
        match window::advance(sender, receiver, &segment, options, kind) {
            Fit::Inside if kind == Kind::Ack => {
                self.latest.end = segment.end;
                self.latest.acknowledged = segment.acknowledgement;
                self.latest.window = segment.window;
            }
            Fit::Inside => {}
            _ if sender.is_unchecked => {}
            Fit::Harmless => return Outcome::Ignored,
            Fit::Outside => return self.refuse(kind, from),
        }
        self.enter(next, kind, from, replied)
    }

    fn refuse(&mut self, kind: Kind, from: usize) -> Outcome {
        let closes = |kind| matches!(kind, Some(Kind::Fin | Kind::Reset));
        let peer_has_closed =
            closes(self.latest.kind) && self.latest.from_client != (from == CLIENT);
        if self.assured && closes(Some(kind)) && !peer_has_closed {
            self.note(kind, from);
        }
        Outcome::Invalid
    }

    #[inline(always)]
    fn enter(&mut self, next: TcpState, kind: Kind, from: usize, replied: bool) -> Outcome {
        let before = std::mem::replace(&mut self.state, next);
        self.note(kind, from);
        if next == TcpState::FinWait && before != next {
            self.sides[from].closed_first = true;
        }
        self.assured |= replied && next == TcpState::Established;
        if kind == Kind::Reset && !replied { Outcome::Ended } else { Outcome::Accepted }
    }
}
