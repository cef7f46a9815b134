//! The bounds on each side's sequence numbers.
//!
//! They are from Guido van Rooij's "Real Stateful TCP Packet Filtering in IP Filter", with the
//! allowances that Linux makes.

use super::tcp_fields::{Kind, TcpFields, TcpOptions};

/// How far an acknowledgement may trail, at the least.
const MIN_ACK_WINDOW: u32 = 66_000;
/// RFC 7323, section 2.3.
const MAX_SCALE: u8 = 14;

/// Whether sequence number `a` comes after `b`.
#[inline(always)]
pub(super) fn after(a: u32, b: u32) -> bool {
    b.wrapping_sub(a).cast_signed() < 0
}

/// What is known of one side of a connection.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct Side {
    /// The number after the last that it sent.
    pub(super) end: u32,
    /// The highest number that its peer has allowed it.
    limit: u32,
    /// The largest window that it has offered; zero until it is first heard.
    max_window: u32,
    /// The highest acknowledgement that it has sent, if `has_acknowledged`.
    max_acknowledged: u32,
    has_acknowledged: bool,
    offers_scaling: bool,
    scale: u8,
    permits_sack: bool,
    pub(super) has_data_in_flight: bool,
    pub(super) closed_first: bool,
    /// Its handshake was missed, so its window's scale is unknown and all its numbers pass.
    pub(super) is_unchecked: bool,
}

impl Side {
    pub(super) fn after_syn(end: u32, window: u16, scale: Option<u8>, permits_sack: bool) -> Self {
        Self {
            end,
            limit: end,
            max_window: window.max(1).into(),
            offers_scaling: scale.is_some(),
            scale: scale.unwrap_or(0).min(MAX_SCALE),
            permits_sack,
            ..Self::default()
        }
    }

    pub(super) fn opening(syn: &TcpFields, options: &TcpOptions) -> Self {
        Self::after_syn(syn.end, syn.window, options.scale, options.permits_sack)
    }

    /// The sender and the receiver of the first segment that is seen of an open connection.
    pub(super) fn picked_up(segment: &TcpFields) -> [Self; 2] {
        let unheard = Self { is_unchecked: true, permits_sack: true, ..Self::default() };
        let (end, max_window) = (segment.end, segment.window.max(1).into());
        [Self { end, limit: end.wrapping_add(max_window), max_window, ..unheard }, unheard]
    }

    pub(super) fn forgotten(&self) -> Self {
        Self { is_unchecked: self.is_unchecked, ..Self::default() }
    }

    /// Takes the numbers of a SYN. As in Linux, one without options leaves the rest as it was.
    pub(super) fn restart(&mut self, syn: &TcpFields, options: &TcpOptions) {
        let Self { end, limit, max_window, permits_sack, .. } = Self::opening(syn, options);
        let rest = if options.has_any {
            Self { is_unchecked: self.is_unchecked, ..Self::opening(syn, options) }
        } else {
            Self { permits_sack: permits_sack || self.permits_sack, ..*self }
        };
        *self = Self { end, limit, max_window, ..rest };
    }

    #[inline(always)]
    pub(super) fn is_heard(&self) -> bool {
        self.max_window != 0
    }

    /// Where a segment may end, of which only the part up to `seen` is known.
    pub(super) fn furthest_end(&self, seen: u32) -> u32 {
        let room = if after(self.limit, seen) { self.limit.wrapping_sub(seen) } else { 0 };
        seen.wrapping_add(room.min(u16::MAX.into()))
    }

    pub(super) fn acknowledged(&self) -> Option<u32> {
        self.has_acknowledged.then_some(self.max_acknowledged)
    }
}

/// Windows are scaled only if both SYNs offer it (RFC 7323, section 2.2).
pub(super) fn agree_on_scaling(server: &mut Side, client: &mut Side) {
    if !(server.offers_scaling && client.offers_scaling) {
        (server.scale, client.scale) = (0, 0);
    }
}

/// Believes the numbers of a sender whose SYN was not seen.
#[cold]
pub(super) fn join_midstream(
    sender: &mut Side,
    receiver: &mut Side,
    segment: &TcpFields,
    reach: u32,
) {
    sender.end = segment.end;
    sender.max_window = (u32::from(segment.window) << sender.scale).max(1);
    sender.limit = segment.end.wrapping_add(sender.max_window);
    // The answer to a keep-alive, which is sent with the number before the next.
    let received =
        segment.acknowledgement.wrapping_add(if receiver.permits_sack { reach } else { 0 });
    if received == receiver.end.wrapping_add(1) {
        receiver.end = received;
    }
}

/// Where a segment's numbers lie.
pub(super) enum Fit {
    Inside,
    /// Too old, or a little past the window. The receiver copes, and may need to answer.
    Harmless,
    Outside,
}

/// Checks a segment's numbers, and moves the bounds if they hold.
#[inline(always)]
pub(super) fn advance(
    sender: &mut Side,
    receiver: &mut Side,
    segment: &TcpFields,
    options: &TcpOptions,
    kind: Kind,
) -> Fit {
    // Some stacks set the flag on a reset and leave the number zero.
    let acknowledges = kind == Kind::Ack
        || segment.has_ack_flag() && (kind != Kind::Reset || segment.acknowledgement != 0);
    let acknowledged = if acknowledges { segment.acknowledgement } else { receiver.end };
    let mut selected = 0;
    if options.reach > 0 && acknowledges && receiver.permits_sack {
        // Rounding must not make it acknowledge what was never sent.
        let excess = acknowledged.wrapping_add(options.reach).wrapping_sub(receiver.end);
        selected = options.reach.wrapping_sub(if excess <= options.rounding { excess } else { 0 });
    }
    let received = acknowledged.wrapping_add(selected);

    if after(received, receiver.end) {
        return Fit::Outside;
    }
    let has_old_data = after(sender.end.wrapping_sub(receiver.max_window), segment.end);
    let ack_window = sender.max_window.max(MIN_ACK_WINDOW);
    let has_old_ack = after(receiver.end.wrapping_sub(ack_window), received);
    if after(segment.sequence, sender.limit) {
        let overshoot = segment.end.wrapping_sub(sender.limit).wrapping_add(1);
        if overshoot > receiver.max_window || has_old_data || has_old_ack {
            return Fit::Outside;
        }
        // The receiver may take it all the same, and its acknowledgement must then pass.
        (sender.end, sender.has_data_in_flight) = (segment.end, true);
        return Fit::Harmless;
    }
    if has_old_data && receiver.is_heard() || has_old_ack {
        return Fit::Harmless;
    }

    let is_syn = matches!(kind, Kind::Syn | Kind::SynAck);
    let window = u32::from(segment.window) << if is_syn { 0 } else { sender.scale };
    sender.max_window = sender.max_window.max(window.wrapping_add(selected));
    if after(segment.end, sender.end) {
        (sender.end, sender.has_data_in_flight) = (segment.end, true);
    }
    if (kind == Kind::Ack || segment.has_ack_flag())
        && (!sender.has_acknowledged || after(acknowledged, sender.max_acknowledged))
    {
        (sender.max_acknowledged, sender.has_acknowledged) = (acknowledged, true);
    }
    if after(segment.end, sender.limit) && receiver.is_heard() {
        let excess = segment.end.wrapping_sub(sender.limit);
        receiver.max_window = receiver.max_window.wrapping_add(excess);
    }
    if !after(receiver.limit, received.wrapping_add(window)) {
        // A shut window still lets a probe of one byte through.
        receiver.limit = received.wrapping_add(window.max(1));
    }
    receiver.has_data_in_flight &= acknowledged != receiver.end;
    Fit::Inside
}
