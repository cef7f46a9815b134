//! The IPsec gateway's files and packets, and the flow monitor's packets.

use std::sync::Arc;
use std::time::Duration;

use ixy_nf::net::SettingsFile;
use ixy_nf::packet::Ecn;

use crate::engine::{Input, Outcomes, Target, leave, lines};
use crate::ipsec::database::Database;
use crate::ipsec::gateway::Gateway;
use crate::ipsec::tunnel::Inner;
use crate::ipsec::{key_file, state_file};
use crate::monitor::findings::Findings;
use crate::monitor::flows::Census;
use crate::packets::handle;
use crate::traffic::{mend, seeds};

const ENDS: [&str; 2] = ["198.51.100.1", "198.51.100.2"];

pub const KEY_FILES: Target =
    Target { seeds: || vec![lines(&keys(0))], mend: leave, run: files, brief: 500 };
pub const IPSEC_PACKETS: Target = Target { seeds, mend, run: ipsec_packets, brief: 20 };
pub const MONITOR_PACKETS: Target = Target { seeds, mend, run: monitor_packets, brief: 500 };

/// The key file of either end of a tunnel.
fn keys(end: usize) -> String {
    let (local, peer, [out, back]) = (ENDS[end], ENDS[1 - end], [1 + end, 2 - end]);
    format!(
        "tunnel site {local} {peer}
           out 0x100{out} {out:032x} 00000001
           in  0x100{back} {back:032x} 00000001
           mtu 1400
         bypass any any udp inside-port 1024-65535 outside-port 53
         bypass 192.168.1.0/24 192.168.1.1 icmp
         discard 2001:db8:1::/48 any tcp port 80  # a comment
         protect any any via site"
    )
}

fn files(lines: &Input, outcomes: &mut Outcomes) {
    let file = lines.join(&b'\n');
    if let Some(config) = outcomes.check(key_file::parse(&SettingsFile::new("keys", &file[..]))) {
        Database::new(config, None).unwrap();
    }
    state_file::parse(&file);
}

/// Each frame comes plain, and sealed by the peer, so that it is also parsed after decryption.
fn ipsec_packets(frames: &Input, outcomes: &mut Outcomes) {
    let [ours, theirs] =
        [0, 1].map(|end| key_file::parse(&SettingsFile::new("keys", keys(end))).unwrap());
    let tunnel = &theirs.tunnels[0];
    let sealed = frames.iter().zip(1..).filter_map(|(frame, sequence)| {
        let (ethernet, packet) = frame.split_at_checked(14)?;
        let inner = Inner {
            link_len: ethernet.len(),
            len: packet.len(),
            may_fragment: false,
            is_ipv4: ethernet.ends_with(&[8, 0]),
            dscp: 0,
            ecn: Ecn::NotCapable,
        };
        let (front, back) = tunnel.room(packet.len());
        let mut sealed = [&vec![0; front], &frame[..], &vec![0; back]].concat();
        tunnel.wrap(&mut sealed, inner, 0, sequence).ok().map(|()| sealed)
    });
    let frames = frames.iter().cloned().chain(sealed).collect();
    handle(Gateway::new(Arc::new(Database::new(ours, None).unwrap())), &frames, outcomes);
}

fn monitor_packets(frames: &Input, outcomes: &mut Outcomes) {
    let mut census = Census::new(4);
    for (frame, second) in frames.iter().zip(0..) {
        census.count(frame, frame.len() + second as usize, Duration::from_secs(second));
    }
    let findings = Findings::new(census, 2);
    findings.write_csv(Vec::new()).unwrap();
    let report = findings.to_string();
    report.split_whitespace().for_each(|word| outcomes.note(word));
}
