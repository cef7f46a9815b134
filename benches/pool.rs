//! What it costs to make, move and free frames.

#![allow(missing_docs)]

use std::hint::black_box;

use criterion::{Criterion, Throughput, criterion_group, criterion_main};
use ixy_nf::{Destination, Pool};

const BURST: usize = 32;

fn pool(criterion: &mut Criterion) {
    let pool = Pool::builder().build().unwrap();
    let (mut batch, template) = (pool.batch(BURST), [0; 60]);
    let mut group = criterion.benchmark_group("pool");
    group.throughput(Throughput::Elements(BURST as u64));

    group.bench_function("make and free through a cache", |bencher| {
        bencher.iter(|| {
            for _ in 0..BURST {
                batch.push_bytes(black_box(&template)).unwrap();
            }
            batch.clear();
        });
    });
    group.bench_function("make and free without one", |bencher| {
        bencher.iter(|| (0..BURST).for_each(|_| drop(pool.frame_from(black_box(&template)))));
    });

    for number in 0..BURST as u8 {
        batch.push_bytes(&[number; 60]).unwrap();
    }
    let mut halves = [pool.batch(BURST), pool.batch(BURST)];
    group.bench_function("split in two and join", |bencher| {
        bencher.iter(|| {
            batch
                .distribute(&mut halves, |frame| Destination::Batch((frame[0] & 1).into()))
                .unwrap();
            halves.iter_mut().for_each(|half| batch.append(half).unwrap());
        });
    });
    group.finish();
}

criterion_group!(benches, pool);
criterion_main!(benches);
