use std::panic::{AssertUnwindSafe, catch_unwind};

use super::*;
use crate::ErrorKind;

fn pool(buffers: usize) -> Pool {
    Pool::builder().buffers(buffers).build().unwrap()
}

fn numbered(pool: &Pool, count: u8) -> Batch {
    let mut batch = pool.batch(32);
    for number in 0..count {
        batch.push_bytes(&[number; 20]).unwrap();
    }
    batch
}

fn numbers(batch: &Batch) -> Vec<u8> {
    batch.iter().map(|frame| frame[0]).collect()
}

#[test]
fn settings_out_of_range_are_refused() {
    let builder = Pool::builder;
    for builder in [
        builder().mtu(67),
        builder().mtu(9217),
        builder().headroom(1025),
        builder().buffers(0),
        builder().buffers(usize::MAX),
        builder().large_buffers(usize::MAX),
        builder().mtu(9000).buffers(1_000_000),
    ] {
        assert_eq!(builder.build().unwrap_err().kind(), ErrorKind::InvalidInput);
    }
}

#[test]
fn buffers_do_not_overlap_however_far_frames_grow() {
    let pool = Pool::builder().buffers(40).large_buffers(2).headroom(100).build().unwrap();
    let lengths = std::iter::repeat_n(1, 40).chain([5000, 5000]);
    let mut frames: Vec<_> = lengths.map(|len| pool.frame(len).unwrap()).collect();
    for (number, frame) in frames.iter_mut().enumerate() {
        assert!(frame.headroom() >= 100);
        frame.grow_front(frame.headroom()).unwrap();
        frame.grow_back(frame.tailroom()).unwrap();
        frame.fill(number as u8);
        assert_eq!(frame.grow_front(1).unwrap_err().kind(), ErrorKind::NoRoom);
        assert_eq!(frame.grow_back(usize::MAX).unwrap_err().kind(), ErrorKind::NoRoom);
    }
    for (number, frame) in frames.iter().enumerate() {
        assert!(frame.iter().all(|&byte| byte == number as u8));
    }
}

#[test]
fn old_bytes_never_show() {
    let pool = pool(1);
    let mut old = pool.frame(2000).unwrap();
    old.grow_front(64).unwrap();
    old.fill(0xee);
    drop(old);
    let mut batch = pool.batch(1);
    let mut frame = batch.push_zeroed(100).unwrap();
    frame.grow_front(64).unwrap();
    frame.grow_back(1000).unwrap();
    assert_eq!(frame[..], [0; 1164]);
}

#[test]
fn shrinking_stops_at_nothing() {
    let mut frame = pool(1).frame_from(b"abcdef").unwrap();
    frame.request_checksums();
    frame.truncate(100);
    frame.shrink_front(2);
    assert_eq!(&frame[..], b"cdef");
    frame.shrink_front(usize::MAX);
    assert!(frame.is_empty() && frame.checksums_requested());
}

#[test]
fn an_empty_pool_is_an_error_and_recovers() {
    let pool = pool(3);
    let mut batch = numbered(&pool, 3);
    assert_eq!(batch.push_zeroed(1).unwrap_err().kind(), ErrorKind::Exhausted);
    assert_eq!(batch.push_zeroed(70_000).unwrap_err().kind(), ErrorKind::NoRoom);
    batch.truncate(1);
    assert_eq!(pool.frame(1).unwrap_err().kind(), ErrorKind::Exhausted);
    batch.release_cache();
    assert_eq!(pool.available(), 2);
    assert!(pool.frame(1).is_ok());
}

#[test]
fn threads_that_take_single_frames_never_find_a_pool_empty_that_is_not() {
    let pool = pool(32);
    let take_half = || (0..16).map(|_| pool.frame(1).unwrap()).collect::<Vec<_>>();
    std::thread::scope(|scope| {
        for _ in 0..2 {
            scope.spawn(|| (0..20_000).for_each(|_| drop(take_half())));
        }
    });
    assert_eq!(pool.available(), 32);
}

#[test]
fn a_cache_stays_within_its_stated_size() {
    let pool = pool(1000);
    let mut batch = numbered(&pool, 255);
    batch.clear();
    assert!(pool.capacity() - pool.available() <= Batch::buffers(32) - 32);
    drop(batch);
    assert_eq!(pool.available(), 1000);
}

#[test]
fn distribute_keeps_order_and_notes() {
    let pool = pool(1000);
    let mut batch = numbered(&pool, 12);
    batch.get_mut(6).unwrap().request_checksums();
    let mut outputs = [pool.batch(32), numbered(&pool, 255)];
    let choices =
        [Destination::Keep, Destination::Discard, Destination::Batch(0), Destination::Batch(1)];
    batch.distribute(&mut outputs, |frame| choices[usize::from(frame[0] % 4)]).unwrap();
    assert_eq!(numbers(&batch), [0, 4, 7, 8, 11]);
    assert_eq!(numbers(&outputs[0]), [2, 6, 10]);
    assert!(outputs[0].iter().map(|frame| frame.checksums_requested()).eq([false, true, false]));
    assert_eq!(outputs[1].pop().unwrap()[0], 3);
    drop((batch, outputs));
    assert_eq!(pool.available(), 1000);
}

#[test]
fn append_moves_what_fits() {
    let pool = pool(1000);
    let (mut empty, mut long, mut short) =
        (pool.batch(1), numbered(&pool, 254), numbered(&pool, 5));
    long.append(&mut short).unwrap();
    assert_eq!((long.len(), numbers(&short)), (256, vec![2, 3, 4]));
    assert_eq!(long.push(short.take(1).unwrap()).unwrap_err()[0], 3);
    empty.append(&mut short).unwrap();
    assert_eq!((numbers(&empty), short.len()), (vec![2, 4], 0));
    drop((empty, long, short));
    assert_eq!(pool.available(), 1000);
}

#[test]
fn a_panic_in_retain_loses_and_doubles_nothing() {
    let pool = pool(100);
    let mut batch = numbered(&pool, 6);
    let keep = |frame: &mut FrameMut| if frame[0] == 4 { panic!() } else { frame[0] % 2 == 1 };
    assert!(catch_unwind(AssertUnwindSafe(|| batch.retain(keep))).is_err());
    assert_eq!(numbers(&batch), [1, 3, 4, 5]);
    drop(batch);
    assert_eq!(pool.available(), 100);
}

#[test]
fn a_frame_of_another_pool_is_copied_and_its_batch_refused() {
    let (ours, theirs) = (pool(64), Pool::builder().mtu(9000).buffers(64).build().unwrap());
    let mut batch = ours.batch(32);
    batch.push(theirs.frame_from(b"foreign").unwrap()).unwrap();
    assert_eq!((&batch.get(0).unwrap()[..], theirs.available()), (&b"foreign"[..], 64));
    assert_eq!(batch.push(theirs.frame(9000).unwrap()).unwrap_err().len(), 9000);
    let mut foreign = [numbered(&theirs, 1)];
    assert_eq!(batch.append(&mut foreign[0]).unwrap_err().kind(), ErrorKind::ForeignPool);
    assert!(batch.distribute(&mut foreign, |_| Destination::Batch(0)).is_err());
    assert_eq!((batch.len(), foreign[0].len()), (1, 1));
}

#[test]
fn a_frame_outlives_its_batch_and_pool_handle_on_another_thread() {
    let frame = numbered(&pool(4), 3).take(1).unwrap();
    assert_eq!(std::thread::spawn(move || frame.copy().unwrap().to_vec()).join().unwrap(), [1; 20]);
}

#[test]
fn vlan_tags_are_on_top_of_the_mtu() {
    let pool = pool(1);
    let fits = |tags: &[[u8; 4]], len: usize| {
        let mut frame = [&[0; 12], tags.as_flattened()].concat();
        frame.resize(len, 0);
        pool.store().within_mtu(&frame)
    };
    let (inner, outer) = ([0x81, 0, 0, 1], [0x88, 0xa8, 0, 1]);
    assert!(fits(&[], 1514) && fits(&[inner], 1518) && fits(&[outer, inner], 1522));
    assert!(!fits(&[], 1515) && !fits(&[inner], 1519) && !fits(&[outer, inner, inner], 1523));
}
