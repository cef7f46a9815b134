//! Ports that come and go leave nothing behind.

use std::process::Command;
use std::{env, fs, thread};

use ixy_nf::Pool;
use ixy_nf::emu::{Chip, SoftNic};

use crate::frames::plain;
use crate::rig::config;
use crate::support::wait_until;

const ALONE: &str = "IXY_TEST_ALONE";
const WARM_UP: usize = 50;
const ROUNDS: usize = 1000;
/// Room for the allocator's moods: a quarter of a page for each round.
const SLACK_KIB: usize = ROUNDS;

on_both_chips!(without_quirks: a_thousand_openings_leave_memory_and_descriptors_flat);

fn a_thousand_openings_leave_memory_and_descriptors_flat(chip: Chip) {
    // The counts are the whole process's, so the test runs again in one of its own.
    if env::var_os(ALONE).is_none() {
        let test = thread::current().name().unwrap().to_owned();
        let mut alone = Command::new(env::current_exe().unwrap());
        let output = alone.args(["--exact", &test]).env(ALONE, "1").env("MALLOC_ARENA_MAX", "1");
        let report = String::from_utf8(output.output().unwrap().stdout).unwrap();
        return assert!(report.contains("ok. 1 passed"), "{report}");
    }
    let nic = SoftNic::from_name(format!("emu:{chip}")).unwrap();
    nic.run_in_background().unwrap();
    let threads = entries("task");
    let usage_after = |rounds| {
        (0..rounds).for_each(|_| open_and_close(&nic));
        wait_until("the ports' threads have ended", || entries("task") <= threads);
        (entries("fd"), [kibibytes("VmSize:"), kibibytes("VmRSS:")])
    };
    let (before, after) = (usage_after(WARM_UP), usage_after(ROUNDS));
    assert_eq!(after.0, before.0, "file descriptors");
    let is_flat = before.1.into_iter().zip(after.1).all(|(old, new)| new <= old + SLACK_KIB);
    assert!(is_flat, "mapped and resident KiB went from {:?} to {:?}", before.1, after.1);
    nic.check().unwrap();
}

/// Closes the port with frames queued and held.
fn open_and_close(nic: &SoftNic) {
    let pool = Pool::builder().buffers(256).build().unwrap();
    let config = config(|config| (config.rx_ring_size, config.tx_ring_size) = (64, 64));
    let mut port = nic.open(&pool, &config).unwrap();
    let mut batch = pool.batch(8);
    nic.model().inject(&plain(64));
    batch.push_bytes(&plain(64)).unwrap();
    port.tx_queue(0).unwrap().send(&mut batch).unwrap();
    port.rx_queue(0).unwrap().recv(&mut batch).unwrap();
    drop((port, batch));
    assert_eq!(pool.available(), pool.capacity());
}

fn entries(folder: &str) -> usize {
    fs::read_dir(format!("/proc/self/{folder}")).unwrap().count()
}

fn kibibytes(field: &str) -> usize {
    let status = fs::read_to_string("/proc/self/status").unwrap();
    let line = status.lines().find_map(|line| line.strip_prefix(field)).unwrap();
    line.trim().trim_end_matches(" kB").parse().unwrap()
}
