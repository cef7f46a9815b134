//! The NAT without its command line.

mod frames;
mod state;

use ixy_nf::{Context, FrameMut, Verdict};
use state::Decision;
pub use state::{Endpoint, Forward, Nat};

/// Carries a decision out. Unlike the decision, this happens on one worker only.
pub fn act(frame: &mut FrameMut<'_>, decision: Option<&Decision>, cx: &mut Context) -> Verdict {
    match decision {
        None => Verdict::Drop("untranslatable"),
        Some(&Decision::Refuse(cause)) => Verdict::Drop(cause),
        Some(&Decision::Arp { reply_as }) => {
            if let Some(address) = reply_as {
                let reply =
                    frames::arp_reply(cx.ports()[cx.port()].mac_address().0, address, frame);
                cx.create(cx.port(), &reply);
            }
            Verdict::Consume
        }
        Some(Decision::Translate { to, hop }) => {
            let port = cx.paired_port();
            let own_mac = cx.ports()[port].mac_address().0;
            if let Some((own_address, wanted)) = hop.ask {
                cx.create(port, &frames::arp_request(own_mac, own_address, wanted));
            }
            match frames::translate(frame, cx.port(), to, own_mac, hop.mac) {
                Some(()) => Verdict::Send(port),
                None => Verdict::Drop("untranslatable"),
            }
        }
    }
}
