//! What the chip does to frames and says about them: tags, sizes, hashes, checksums and counts.

use std::time::{Duration, Instant};

use etherparse::PacketBuilder;
use ixy_corec::{Checksum, Counters, Rss};
use ixy_nf::packet::toeplitz;

use super::circuit::{Circuit, HEADER, Outcome, SHORTEST_FRAME, SOURCE};

const TAGS: [(&str, &[u8]); 4] = [
    ("a VLAN tag", &[0x81, 0x00, 0x00, 0x07]),
    ("a priority tag", &[0x81, 0x00, 0xc0, 0x00]),
    ("two VLAN tags", &[0x81, 0x00, 0x00, 0x07, 0x81, 0x00, 0x0f, 0xfe]),
    ("802.1ad and VLAN tags", &[0x88, 0xa8, 0x00, 0x07, 0x81, 0x00, 0x0f, 0xfe]),
];

pub fn tags(circuit: &mut Circuit) -> Outcome<String> {
    for len in [SHORTEST_FRAME, circuit.longest_frame()] {
        for (name, tags) in TAGS {
            let plain = circuit.frame(len as u64, len);
            let frame = [&plain[..12], tags, &plain[12..]].concat();
            circuit.echo(&format!("a frame with {name}"), &frame)?;
        }
    }
    Ok("one and two tags were kept, on the shortest frames and on full-size ones".into())
}

pub fn jumbo(circuit: &mut Circuit) -> Outcome<String> {
    let longest = circuit.longest_frame();
    // Around the limits that an earlier driver may have left, and the usual sizes of buffers.
    for len in [1514, 1515, 1523, 2048, 2049, 4096, 4097, 8192, longest] {
        circuit.echo(&format!("a frame of {len} bytes"), &circuit.frame(len as u64, len))?;
    }
    tags(circuit)?;
    Ok(format!("frames of up to {longest} bytes came back, also with tags"))
}

/// A packet with right checksums.
struct Sample {
    what: String,
    bytes: Vec<u8>,
    /// Its addresses and ports.
    flow: Vec<u8>,
    ip_checksum_at: Option<usize>,
    transport_checksum_at: usize,
    is_tcp: bool,
}

/// TCP and UDP over IPv4 and IPv6 in turn, each of another flow.
fn samples(circuit: &Circuit, count: u8) -> Vec<Sample> {
    let sample = |number: u8| {
        let (is_tcp, is_v4) = (number & 1 == 0, number & 2 == 0);
        let ethernet = PacketBuilder::ethernet2(SOURCE, circuit.control.mac_address().0);
        let v6 = |last| std::net::Ipv6Addr::new(0x2001, 0xdb8, 0, 0, 0, 0, 0, last).octets();
        let (ip, addresses) = match is_v4 {
            true => (ethernet.ipv4([192, 0, 2, number], [198, 51, 100, 1], 64), 26..34),
            false => (ethernet.ipv6(v6(number.into()), v6(0x1000), 64), 22..54),
        };
        let (port, payload, mut bytes) = (1000 + 251 * u16::from(number), [number; 33], Vec::new());
        match is_tcp {
            true => ip.tcp(port, 80, 1, 1000).ack(1).write(&mut bytes, &payload),
            false => ip.udp(port, 53).write(&mut bytes, &payload),
        }
        .expect("the payload is short");
        let (transport, version) = (if is_tcp { "TCP" } else { "UDP" }, if is_v4 { 4 } else { 6 });
        Sample {
            what: format!("{transport} over IPv{version}"),
            flow: bytes[addresses.start..addresses.end + 4].to_vec(),
            ip_checksum_at: is_v4.then_some(HEADER + 10),
            transport_checksum_at: addresses.end + if is_tcp { 16 } else { 6 },
            bytes,
            is_tcp,
        }
    };
    (0..count).map(sample).collect()
}

pub fn rss(circuit: &mut Circuit) -> Outcome<String> {
    const FLOWS: u8 = 64;
    for Sample { what, bytes, flow, .. } in samples(circuit, FLOWS) {
        let (arrival, ours) = (circuit.echo(&what, &bytes)?, toeplitz(&Rss::default().key, &flow));
        if arrival.hash != Some(ours) {
            let hash = arrival.hash.map_or("no hash".into(), |hash| format!("hash {hash:#010x}"));
            return Err(format!("{what} came with {hash}, where we compute {ours:#010x}").into());
        }
        if arrival.queue != ours as usize % circuit.rx.len() {
            return Err(format!("hash {ours:#010x} led to queue {}", arrival.queue).into());
        }
    }
    Ok(format!("{FLOWS} flows had the hashes and the queues that we compute"))
}

pub fn checksums(circuit: &mut Circuit) -> Outcome<String> {
    use Checksum::{Bad, Good, Unknown};
    for sample in samples(circuit, 4) {
        let places = [sample.ip_checksum_at, Some(sample.transport_checksum_at)];
        let mut request = circuit.outgoing.push_bytes(&sample.bytes)?;
        places.into_iter().flatten().for_each(|at| request[at..at + 2].fill(0xa5));
        request.request_checksums();
        circuit.flush()?;
        let what = format!("{} with offloaded checksums", sample.what);
        let verdicts = circuit.expect(&what, &sample.bytes)?.checksums;

        for (layer, name) in ["IP", "transport"].into_iter().enumerate() {
            let Some(at) = places[layer] else { continue };
            let mut damaged = sample.bytes.clone();
            damaged[at] ^= 0x10;
            let what = format!("{} with a wrong {name} checksum", sample.what);
            let found = [verdicts[layer], circuit.echo(&what, &damaged)?.checksums[layer]];
            // The 82599 cannot tell a wrong UDP checksum from an absent one.
            let is_excused = found == [Good, Unknown] && layer == 1 && !sample.is_tcp;
            if found != [Good, Bad] && !is_excused {
                let ([right, wrong], what) = (found, &sample.what);
                let verdicts = format!("{right:?} when right, and {wrong:?} when wrong");
                return Err(format!("the {name} checksum of {what} was {verdicts}").into());
            }
        }
    }
    Ok("IP, TCP and UDP checksums were filled in, and wrong ones were not called good".into())
}

pub fn counters(circuit: &mut Circuit) -> Outcome<String> {
    const FRAMES: u64 = 100;
    // Longer than a chip takes to bring its counters up to date.
    std::thread::sleep(Duration::from_millis(20));
    let figures = |circuit: &Circuit| {
        let Counters { tx_packets, tx_bytes, rx_packets, rx_bytes, .. } =
            circuit.control.counters();
        let [frames, bytes] = circuit.foreign;
        [tx_packets, tx_bytes, rx_packets.wrapping_sub(frames), rx_bytes.wrapping_sub(bytes)]
    };
    let (before, mut bytes) = (figures(circuit), 0);
    for number in 0..FRAMES {
        let len = circuit.longest_frame().min(SHORTEST_FRAME + 13 * number as usize);
        circuit.echo(&format!("frame {number}"), &circuit.frame(number, len))?;
        bytes += len as u64;
    }
    let start = Instant::now();
    loop {
        let (is_late, after) = (start.elapsed() > circuit.patience, figures(circuit));
        let growth: [u64; 4] = std::array::from_fn(|at| after[at].wrapping_sub(before[at]));
        if growth == [FRAMES, bytes, FRAMES, bytes] {
            return Ok(format!("{FRAMES} frames and {bytes} bytes were counted each way"));
        } else if is_late {
            let [sent, sent_bytes, received, received_bytes] = growth;
            return Err(format!(
                "{FRAMES} frames of {bytes} bytes were counted as {sent} of {sent_bytes} sent, and \
                 {received} of {received_bytes} received"
            )
            .into());
        }
        std::thread::sleep(Duration::from_millis(10));
    }
}
