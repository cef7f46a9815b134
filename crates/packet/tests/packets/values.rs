use ixy_packet::{Packet, Prefix, toeplitz};

use crate::samples::{Sample, Transport};

/// The first of the verification vectors in the 82599 datasheet, section 7.1.2.8.3.
#[test]
fn toeplitz_gives_the_published_hashes() {
    let halves = [0x6d5a56da255b0ec24167253d43a38fb0_u128, 0xd0ca2bcbae7b30b477cb2da38030f20c];
    let key = halves.map(u128::to_be_bytes).concat();
    assert_eq!(toeplitz(&key, &[66, 9, 149, 187, 161, 142, 100, 80]), 0x323e_8fc2);
    let mut sample = Sample { ports: [2794, 1766], ..Sample::simple(true, Transport::Tcp, 0) };
    sample.addresses[0][..4].copy_from_slice(&[66, 9, 149, 187]);
    sample.addresses[1][..4].copy_from_slice(&[161, 142, 100, 80]);
    assert_eq!(Packet::parse(sample.frame()).unwrap().rss_hash(&key), 0x51cc_c178);
}

#[test]
fn prefixes_are_read_and_hold_their_addresses() {
    let prefix = |text: &str| text.parse::<Prefix>().map_err(|error| error.to_string());
    assert_eq!(prefix("10.0.0.1").unwrap().to_string(), "10.0.0.1/32");
    assert!(prefix("10.0.0.1/8").unwrap_err().ends_with("write 10.0.0.0/8"));
    for bad in ["", "10.0.0.0/33", "::/129", "10.0.0/8", "10.0.0.0/"] {
        assert!(prefix(bad).unwrap_err().contains("is not a network"), "{bad}");
    }
    let (all, half) = (prefix("0.0.0.0/0").unwrap(), prefix("8000::/1").unwrap());
    assert!(all.contains([255; 4]) && !all.contains([0u8; 16]));
    assert!(half.contains([0x80u8; 16]) && !half.contains([0x7fu8; 16]));
}
