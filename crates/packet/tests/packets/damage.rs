//! Frames with damaged headers.

use etherparse::Ipv6ExtensionSlice::Fragment;
use etherparse::{NetSlice, SlicedPacket};
use ixy_packet::{Packet, Vxlan, push_ip};
use proptest::collection::vec;
use proptest::prelude::*;

use crate::exercise::exercise;
use crate::fragments::split;
use crate::parsing::assert_agree;
use crate::samples::samples;

fn damaged_frames() -> impl Strategy<Value = Vec<u8>> {
    let telling =
        prop::sample::select(&[0, 1, 4, 6, 17, 41, 43, 44, 47, 51, 58, 60, 0x4f, 0xff][..]);
    let changes = vec((12..110usize, prop_oneof![any::<u8>(), telling]), 0..4);
    (samples(), 0..6, changes, 0..900usize).prop_map(|(sample, form, changes, len)| {
        let mut frame = sample.frame();
        match form {
            0 => frame = sample.error(len),
            1 => frame = split(&frame, 104).swap_remove(0),
            2 => push_ip(&mut frame, [1; 4], [2; 4]).unwrap(),
            3 => Vxlan::new(1, [1; 4], [2; 4]).push(&mut frame).unwrap(),
            _ => {}
        }
        frame.truncate(len);
        for (at, value) in changes {
            frame.get_mut(at).into_iter().for_each(|byte| *byte = value);
        }
        frame
    })
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(10_000))]

    #[test]
    fn nothing_panics_and_etherparse_agrees(frame in damaged_frames()) {
        exercise(&frame);
        let Ok(theirs) = SlicedPacket::from_ethernet(&frame) else { return Ok(()) };
        let is_comparable = match &theirs.net {
            Some(NetSlice::Ipv4(_)) => true,
            // etherparse 0.19 misreads IPv6's fragment header, so `fragments` checks that by itself.
            Some(NetSlice::Ipv6(ip)) => !ip.extensions().clone().into_iter().any(|header| matches!(header, Fragment(_))),
            _ => false,
        };
        if is_comparable {
            // etherparse reads an IPv6 length of zero as a lax walk does.
            assert_agree(&Packet::parse_lax(&frame[..]).unwrap(), &theirs);
        }
    }
}
