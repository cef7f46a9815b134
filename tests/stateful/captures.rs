//! The connection tracker on real TCP sessions.

use std::time::Duration;

use ixy_nf::scr::Config;
use ixy_nf::scr::log::{self, Claim};
use ixy_nf::scr::programs::{Conntrack, TcpState};

use crate::support::{captures, read_pcap};

#[test]
fn the_tracker_follows_captured_sessions() {
    let Some(folder) = captures() else { return };
    // The TCP segments that tcpdump counts, and the connections in which tshark sees no FIN, a FIN
    // from one side, and FINs from both. In Wikipedia's, one more stream is a lone SYN-ACK.
    // Gigabytes were cut from one FTP transfer, so 14 segments are invalid, for Linux too.
    // The capture of bro.org misses some data, which one segment acknowledges.
    let files = [
        ("pcpp-one_tcp_stream.pcap", 36, [1, 0, 0], 0),
        ("pcpp-three_http_streams.pcap", 28, [0, 0, 3], 0),
        ("pcpp-nanosecs_big_endian.pcap", 10, [0, 1, 0], 0),
        ("zeek-ftp-bigtransfer.pcap", 83, [1, 0, 2], 14),
        ("zeek-http-bro.org.pcap", 751, [1, 0, 12], 1),
        ("zeek-tcp-timestamp.pcap", 878, [0, 0, 1], 0),
        ("zeek-wikipedia.pcap", 78, [9, 0, 0], 1),
    ];
    for (file, segments, connections, invalid) in files {
        let (mut replicas, controller) =
            log::replicate(Conntrack::default(), 2, &Config::default()).unwrap();
        let mut verdicts: Vec<Option<Option<TcpState>>> = Vec::new();
        for (id, batch) in (0..).zip(read_pcap(folder.join(file)).chunks(3)) {
            let replica = &mut replicas[id as usize % 2];
            verdicts
                .extend(replica.process(Claim::new(0, id..id + 1), Duration::ZERO, batch).unwrap());
        }
        assert_eq!(verdicts.iter().flatten().count(), segments, "{file}");
        assert_eq!(verdicts.iter().filter(|it| **it == Some(None)).count(), invalid, "{file}");
        let tracker = controller.snapshot().unwrap();
        let count = |state| tracker.connections().filter(|it| it.1 == state).count();
        let states = [TcpState::Established, TcpState::FinWait, TcpState::TimeWait];
        assert_eq!(states.map(count), connections, "{file}");
    }
}
