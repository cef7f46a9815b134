//! Every instruction set gives the same results, on traffic that mixes all that the paths tell
//! apart, at every length of batch and every position in the ring.

use ixy_nf::emu::wire::{Generator, Next, Source};
use ixy_nf::emu::{Chip, Fault};
use ixy_nf::{Rss, Simd};

use crate::rig::{Rig, TICK};

on_both_chips!(the_vector_paths_match_the_portable_one);

/// What the application and the wire saw, as text.
fn transcript(chip: Chip, simd: Simd) -> Vec<String> {
    let mut rig = Rig::with(chip, |config| {
        (config.simd, config.rss) = (simd, Some(Rss::default()));
        (config.rx_ring_size, config.tx_ring_size) = (128, 128);
    });
    let (mut random, mut lines) = (fastrand::Rng::with_seed(1), Vec::new());
    let mut sources = [60, 61, 200, 1514, 1516].map(|len| Generator::new(len).unwrap());
    let mut batch = rig.card.pool.batch(64);
    for round in 0..600 {
        let troubled = round % 3 == 0;
        for _ in 0..random.usize(1..64) {
            let source = &mut sources[random.usize(..if troubled { 5 } else { 4 })];
            let Ok(Next::Frame(frame)) = source.next_frame() else { unreachable!() };
            let mut frame = frame.to_vec();
            // Spoils the type, a checksum, or nothing.
            frame[[12, 24, 0][random.usize(..3)]] ^= 2;
            if troubled && random.u8(..20) == 0 {
                rig.advance(TICK);
                let faults = [Fault::ImpossibleLength, Fault::MissingEndOfPacket, Fault::ErrorBits];
                rig.model().inject_fault(random.choice(faults).unwrap());
            }
            rig.model().inject(&frame);
        }
        rig.advance(TICK);
        rig.advance(TICK);
        while rig.rx[0].recv(&mut batch).unwrap() > 0 || batch.claim().is_some() {
            lines.push(format!("{:?}", batch.claim().map(|claim| (claim.start(), claim.end()))));
            for mut frame in batch.iter_mut() {
                let checksums = (frame.ip_checksum(), frame.transport_checksum());
                lines.push(format!("{frame:?} {:?} {checksums:?}", frame.rss_hash()));
                match random.u8(..if troubled { 16 } else { 2 }) {
                    1 if frame.len() < 1000 => frame.shrink_front(2),
                    2 => frame.truncate(random.usize(..20)),
                    3 => frame.request_checksums(),
                    4 => drop(frame.grow_front(8)),
                    _ => {}
                }
            }
            rig.tx[0].send(&mut batch).unwrap();
            assert!(batch.is_empty());
            rig.advance(TICK);
        }
        lines.extend(
            rig.model().take_transmitted().iter().map(|frame| frame.escape_ascii().to_string()),
        );
    }
    let counters = rig.control.counters();
    for cause in ["rx_bad_descriptor", "rx_oversize"] {
        assert!(counters.rx_dropped.get(cause) > 0, "{counters:?}");
    }
    for cause in ["tx_malformed", "tx_oversize"] {
        assert!(counters.tx_dropped.get(cause) > 0, "{counters:?}");
    }
    assert_eq!(counters.rx_packets, counters.tx_packets + counters.tx_dropped.total());
    lines.push(format!("{counters:?}"));
    lines
}

fn the_vector_paths_match_the_portable_one(chip: Chip) {
    let portable = transcript(chip, Simd::Portable);
    for simd in [Simd::Avx2, Simd::Best] {
        let vector = transcript(chip, simd);
        portable
            .iter()
            .zip(&vector)
            .for_each(|(expected, got)| assert_eq!(got, expected, "{simd:?}"));
        assert_eq!(vector.len(), portable.len());
    }
}
