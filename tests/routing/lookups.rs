//! The prefix table against a reference that tries every length.

use std::collections::HashMap;
use std::fmt::Write;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use fastrand::Rng;
use ixy_nf::net::PrefixTable;
use ixy_nf::packet::Prefix;

use crate::parse;

#[derive(Clone, Copy)]
struct Version(u32);

impl Version {
    fn address(self, bits: u128) -> IpAddr {
        if self.0 == 32 { Ipv4Addr::from(bits as u32).into() } else { Ipv6Addr::from(bits).into() }
    }

    fn host_bits(self, len: u32) -> u128 {
        u128::MAX.checked_shr(128 - self.0 + len).unwrap_or(0)
    }

    fn random(self, rng: &mut Rng) -> u128 {
        rng.u128(..) & self.host_bits(0)
    }

    /// Half of the prefixes are near an earlier one, or at its very end, so that they nest and touch.
    fn prefixes(self, rng: &mut Rng, count: usize, shortest: u32) -> HashMap<(u128, u32), usize> {
        let (mut prefixes, mut bits) = (HashMap::new(), [0, self.host_bits(0)][rng.usize(..2)]);
        while prefixes.len() < count {
            let kept = if rng.bool() { rng.u32(..=self.0) } else { 0 };
            bits ^= self.random(rng) & self.host_bits(kept);
            bits |= self.host_bits(if rng.u8(..4) == 0 { kept } else { self.0 });
            let len = if rng.u8(..8) == 0 { self.0 } else { rng.u32(shortest..=self.0) };
            let value = prefixes.len();
            prefixes.entry((bits & !self.host_bits(len), len)).or_insert(value);
        }
        prefixes
    }

    fn check(self, seed: u64, count: usize, shortest: u32, samples: usize) {
        let rng = &mut Rng::with_seed(seed);
        let prefixes = self.prefixes(rng, count, shortest);
        let table = PrefixTable::new(prefixes.iter().map(|(&(bits, len), &value)| {
            (Prefix::containing(self.address(bits), len as u8).unwrap(), value)
        }))
        .unwrap();
        let (mut addresses, mut expected) = (Vec::new(), Vec::new());
        for &(first, len) in prefixes.keys().take(samples) {
            let last = first | self.host_bits(len);
            for bits in [first.wrapping_sub(1), first, last, last.wrapping_add(1), self.random(rng)]
            {
                let bits = bits & self.host_bits(0);
                let at = |len| prefixes.get(&(bits & !self.host_bits(len), len));
                let address = self.address(bits);
                addresses.push(Some(address));
                expected.push((0..=self.0).rev().find_map(at));
                assert_eq!(Some(&table.get(address)), expected.last(), "{address}");
            }
            addresses.push(None);
            expected.push(None);
        }
        let mut indices = vec![u32::MAX; addresses.len()];
        table.look_up(addresses.into_iter(), &mut indices);
        assert!(indices.iter().map(|&index| table.values().get(index as usize)).eq(expected));
        let allowed = if count <= 20 { 64 << 10 } else { 200 << 20 };
        assert!(table.bytes() < allowed, "{count} prefixes take {} bytes", table.bytes());
    }
}

#[test]
fn a_million_ipv4_routes_agree_with_the_reference() {
    Version(32).check(1, 1_000_000, 14, 40_000);
}

#[test]
fn a_million_ipv6_routes_agree_with_the_reference() {
    Version(128).check(2, 1_000_000, 14, 10_000);
}

#[test]
fn small_tables_agree_at_every_edge() {
    for seed in 0..300 {
        for version in [Version(32), Version(128)] {
            version.check(seed, 1 + seed as usize % 20, 0, usize::MAX);
        }
    }
}

#[test]
fn the_versions_are_apart_and_an_empty_table_has_nothing() {
    let [v4, v6]: [IpAddr; 2] = ["0.0.0.0", "::"].map(|text| text.parse().unwrap());
    let table = PrefixTable::new([(Prefix::containing(v4, 0).unwrap(), ())]).unwrap();
    assert_eq!((table.get(v4), table.get(v6)), (Some(&()), None));
}

#[test]
fn a_large_file_keeps_every_route() {
    let (version, mut text) = (Version(32), String::from("address 192.0.2.1 dev 0\n"));
    text.push_str("2001:db8::/64 dev wan\n");
    for ((bits, len), value) in version.prefixes(&mut Rng::with_seed(3), 100_000, 8) {
        writeln!(text, "{}/{len} via inet6 2001:db8::{:x}", version.address(bits), value % 999)
            .unwrap();
    }
    let file = parse(text).unwrap().to_string();
    assert_eq!(file.lines().filter(|line| line.ends_with("dev 1")).count(), 100_001);
}
