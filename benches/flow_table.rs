//! The flow table beside `scr::Table`: look-ups in and out of the cache, and inserts that evict.
#![allow(missing_docs, reason = "criterion's macro makes a public function")]

use std::hint::black_box;
use std::net::{IpAddr, Ipv4Addr};
use std::time::Duration;

use criterion::{Criterion, Throughput, criterion_group, criterion_main};
use ixy_nf::FlowTable;
use ixy_nf::scr::Table;
use ixy_nf::scr::packet::{Flow, UDP};

const BATCH: usize = 32;
const IDLE_TIMEOUT: Duration = Duration::from_secs(60);

fn flow(number: u32) -> Flow {
    Flow {
        source: IpAddr::from(Ipv4Addr::from_bits(number)).into(),
        destination: IpAddr::from([192, 0, 2, 1]).into(),
        source_port: number as u16,
        destination_port: 53,
        protocol: UDP,
    }
}

/// Counts packets of `flows` equally likely flows, in tables that hold `capacity` of them.
fn count(criterion: &mut Criterion, name: &str, capacity: u32, flows: u32) {
    let mut group = criterion.benchmark_group(name);
    group.throughput(Throughput::Elements(BATCH as u64));
    let mut random = fastrand::Rng::with_seed(1);
    let mut next_batch = || [(); BATCH].map(|()| flow(random.u32(..flows)));

    let mut table = FlowTable::new(capacity as usize, IDLE_TIMEOUT);
    (0..capacity).for_each(|number| *table.entry(flow(number), 0, || 0_u64) += 1);
    for (name, asks_ahead) in [("FlowTable", true), ("FlowTable without prefetch", false)] {
        group.bench_function(name, |bencher| {
            bencher.iter(|| {
                let batch = black_box(next_batch());
                if asks_ahead {
                    table.prefetch(batch.iter());
                }
                batch.iter().for_each(|&flow| *table.entry(flow, 1, || 0) += 1);
            });
        });
    }

    let mut table = Table::new(capacity as usize, IDLE_TIMEOUT);
    (0..capacity).for_each(|number| *table.entry(flow(number), 0, || 0_u64) += 1);
    group.bench_function("Table", |bencher| {
        bencher.iter(|| {
            black_box(next_batch()).iter().for_each(|&flow| *table.entry(flow, 1, || 0) += 1);
        });
    });
}

fn flow_table(criterion: &mut Criterion) {
    count(criterion, "4096 flows", 4096, 4096);
    count(criterion, "a million flows", 1_000_000, 1_000_000);
    count(criterion, "a flood of new flows", 1_000_000, u32::MAX);
}

criterion_group!(benches, flow_table);
criterion_main!(benches);
