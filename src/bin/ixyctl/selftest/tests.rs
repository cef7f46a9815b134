//! The self-test passes on good cards, and each check fails on a card that deserves it.

use std::io;
use std::sync::{Arc, Mutex};

use ixy_nf::emu::wire::Sink;
use ixy_nf::emu::{Chip, Nic, SoftNic};

use super::circuit::Outcome;
use super::*;

#[test]
fn both_chips_pass_with_and_without_quirks() {
    let cards = [
        ("emu:82599", 1500),
        ("emu:x710", 9000),
        ("emu:82599,quirks=all", 68),
        ("emu:x710,quirks=all", 1500),
    ];
    for (name, mtu) in cards {
        let report = run(name, 1500, mtu).unwrap();
        assert!(report.passed && report.received == 1500, "{report}");
        let json = serde_json::to_value(&report).unwrap();
        assert_eq!(json["checks"].as_array().unwrap().len(), 11);
        assert!(json["frames_per_second"].as_u64() > Some(0) && json["doorbell_ns"].is_u64());
        assert!(json["state"]["registers"][0]["name"].is_string() && json.get("failure").is_none());
    }
}

type Damage = fn(Vec<u8>) -> Vec<Vec<u8>>;

/// A cable from a NIC to itself.
struct Cable(Arc<Mutex<Option<Nic>>>, Damage);

impl Sink for Cable {
    fn send(&mut self, frame: &[u8], _now: Duration) -> io::Result<()> {
        if let Some(nic) = &*self.0.lock().unwrap() {
            self.1(frame.to_vec()).iter().for_each(|frame| nic.inject(frame));
        }
        Ok(())
    }
}

fn on_cable<T>(damage: Damage, patience: Duration, test: impl FnOnce(&mut Circuit) -> T) -> T {
    let plug = Arc::new(Mutex::new(None));
    let model = Nic::builder(Chip::I82599).sink(Box::new(Cable(plug.clone(), damage)));
    let nic = SoftNic::new("card", model.build().unwrap());
    *plug.lock().unwrap() = Some(nic.model().clone());
    nic.run_in_background().unwrap();
    let pool = Pool::builder().mtu(JUMBO_MTU).buffers(1024).build().unwrap();
    let port = nic.open(&pool, &jumbo_config()).unwrap();
    let outcome = test(&mut Circuit::new(port, &pool, patience).unwrap());
    plug.lock().unwrap().take();
    outcome
}

#[track_caller]
fn assert_finds(damage: Damage, check: fn(&mut Circuit) -> Outcome<String>, words: &str) {
    let message = on_cable(damage, PATIENCE, check).unwrap_err().to_string();
    assert!(message.contains(words), "{message}");
}

#[test]
fn frames_that_leave_for_good_fail_with_a_register_dump() {
    let test = |circuit: &mut Circuit| {
        let mut report = Report::new(circuit);
        assert!(!check_plain_port(&mut report, circuit, 10) && !report.passed);
        serde_json::to_value(&report).unwrap()["failure"].take()
    };
    let failure = on_cable(|_| Vec::new(), Duration::from_millis(50), test);
    assert_eq!(failure["cause"], "frame 0 did not come back");
    assert!(failure["registers"].to_string().contains("RDT"));
}

#[test]
fn damage_is_named_and_foreign_frames_are_ignored() {
    let stream = |circuit: &mut Circuit| Stream::new(circuit).exchange(circuit, 3);
    assert_finds(|frame| vec![frame; 2], stream, "frame 0 came when frame 1 was due");
    assert_finds(|frame| vec![frame[..1000].into()], stream, "came back with 1000");
    let flip_last = |mut frame: Vec<u8>| {
        frame.last_mut().into_iter().for_each(|last| *last = !*last);
        vec![frame]
    };
    assert_finds(flip_last, stream, "byte 9013");
    on_cable(|frame| vec![vec![0xff; 70], frame], PATIENCE, contents::counters).unwrap();
}

#[test]
fn each_check_finds_its_own_flaw() {
    let strip_tag = |frame: Vec<u8>| vec![[&frame[..12], &frame[16..]].concat()];
    assert_finds(strip_tag, contents::tags, "a VLAN tag left with 64 bytes and came back with 60");
    let cut = |frame: Vec<u8>| vec![frame.into_iter().take(2048).collect()];
    assert_finds(cut, contents::jumbo, "a frame of 2049 bytes");
    let with_another_key = |circuit: &mut Circuit| {
        circuit.control.set_rss(&Rss::symmetric())?;
        contents::rss(circuit)
    };
    assert_finds(|frame| vec![frame], with_another_key, "where we compute");
    let blank_checksum = |frame: Vec<u8>| vec![[&frame[..24], &[0; 2], &frame[26..]].concat()];
    assert_finds(blank_checksum, contents::checksums, "offloaded checksums came back with byte 24");
    assert_finds(|frame| vec![frame; 2], waking::by_polling, "twice");
    assert_finds(|frame| vec![frame; 2], load::reset, "was due");

    let times =
        |hidden| (0..100).map(move |at| Duration::from_millis(150) * u32::from(at < hidden));
    waking::judge(times(5).collect()).unwrap();
    assert!(waking::judge(times(60).collect()).unwrap_err().to_string().starts_with("60 of 100"));
}
