//! What it costs to parse a packet, and to find its route.

#![allow(missing_docs)]

use std::hint::black_box;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use criterion::{Criterion, Throughput, criterion_group, criterion_main};
use etherparse::PacketBuilder;
use ixy_nf::net::PrefixTable;
use ixy_nf::packet::{Packet, Prefix, push_vlan};

const BURST: usize = 32;
const NEXT_HOPS: u8 = 200;

fn parser(criterion: &mut Criterion) {
    let link = || PacketBuilder::ethernet2([2; 6], [4; 6]);
    let (mut ipv4, mut ipv6) = (Vec::new(), Vec::new());
    link().ipv4([10; 4], [11; 4], 64).udp(1, 2).write(&mut ipv4, &[0; 18]).unwrap();
    link().ipv6([0x20; 16], [0x21; 16], 64).tcp(1, 2, 3, 4).write(&mut ipv6, &[]).unwrap();
    let mut tagged = ipv4.clone();
    push_vlan(&mut tagged, 7).unwrap();

    let mut group = criterion.benchmark_group("parser");
    group.throughput(Throughput::Elements(1));
    for (name, frame) in [("IPv4", &ipv4), ("IPv6", &ipv6), ("IPv4 in a VLAN", &tagged)] {
        group.bench_function(name, |bencher| {
            bencher.iter(|| {
                let packet = Packet::parse(black_box(&frame[..])).unwrap();
                (packet.source(), packet.destination(), packet.ports())
            });
        });
    }
    group.bench_function("IPv4, with the source rewritten", |bencher| {
        bencher.iter(|| {
            let mut packet = Packet::plain_ipv4(black_box(&mut ipv4[..])).unwrap();
            packet.set_source(black_box([12; 4])).and(packet.set_source_port(black_box(5)))
        });
    });
    group.finish();
}

/// Random prefixes. `cargo xtask versus-dpdk --programs` has the internet's.
fn prefix_table(criterion: &mut Criterion) {
    let mut random = fastrand::Rng::with_seed(1);
    let mut group = criterion.benchmark_group("prefix table");
    group.throughput(Throughput::Elements(BURST as u64));
    for (family, routes, lengths) in
        [("IPv4", 10, 8..=24), ("IPv4", 1_000_000, 20..=24), ("IPv6", 200_000, 32..=48)]
    {
        let addresses = (0..routes.max(BURST)).map(|_| match family {
            "IPv4" => IpAddr::from(Ipv4Addr::from(random.u32(..))),
            _ => IpAddr::from(Ipv6Addr::from(0x2a0 << 116 | random.u128(..) >> 12)),
        });
        let addresses: Vec<_> = addresses.collect();
        let entries = addresses[..routes].iter().map(|&address| {
            (
                Prefix::containing(address, random.u8(lengths.clone())).unwrap(),
                random.u8(..NEXT_HOPS),
            )
        });
        let table = PrefixTable::new(entries).unwrap();
        let (mut bursts, mut indices) = (addresses.chunks_exact(BURST).cycle(), [0; BURST]);

        group.bench_function(format!("{routes} {family} routes, one by one"), |bencher| {
            bencher.iter(|| {
                for &address in bursts.next().unwrap() {
                    black_box(table.get(address).copied());
                }
            });
        });
        group.bench_function(format!("{routes} {family} routes, as a batch"), |bencher| {
            bencher.iter(|| {
                table.look_up(bursts.next().unwrap().iter().copied().map(Some), &mut indices);
                black_box(&indices);
            });
        });
    }
    group.finish();
}

criterion_group!(benches, parser, prefix_table);
criterion_main!(benches);
