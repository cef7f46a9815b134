//! Each habit of real cards by itself. The rest of the suite meets them all together.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::{Duration, Instant};

use ixy_nf::emu::{Chip, DropCause, Module, Nic, Quirk, SoftNic};
use ixy_nf::{Poll, Pool, PortConfig, Rss, Runner, handler_fn, metronome};

use crate::frames::{VLAN, flows, numbered, plain, tagged};
use crate::rig::{Card, Rig, TICK, config, look_after, plain_model};
use crate::support::DEADLINE;

const LONE_FRAMES: u64 = 10_000;

on_both_chips!(without_quirks: damaged_frames_are_counted_as_errors_and_as_nothing_else);

fn card(chip: Chip, quirks: &[Quirk], seed: u64) -> Card {
    Card::new(plain_model(chip).quirks(quirks.iter().copied(), seed))
}

fn open(card: Card, config: &PortConfig) -> Rig {
    let rig = card.open(config);
    look_after(&rig.card.nic, &rig.control);
    rig
}

fn damaged_frames_are_counted_as_errors_and_as_nothing_else(chip: Chip) {
    let mut rig = open(card(chip, &[Quirk::NoisyCable], 0), &PortConfig::default());
    assert_eq!(rig.receive(&numbered(3000, 60)).len(), 3000);
    let damaged = rig.model().stats().dropped(DropCause::Damaged);
    assert!(damaged > 20);
    assert_eq!(Vec::from_iter(rig.counters().rx_dropped.iter()), [("rx_error", damaged)]);
}

/// Nothing calls `check`, so the write-back watchdog cannot make up for a lost event.
#[test]
fn the_erratum_hides_no_lone_frame_from_a_poller_or_a_sleeper() {
    let mut rig = card(Chip::X710, &[Quirk::LostEvents], 0).open(&PortConfig::default());
    let mut random = fastrand::Rng::with_seed(28);
    for number in 0..LONE_FRAMES {
        // The vector is at rest after some of these pauses, and not after others.
        for _ in 0..random.u8(..4) {
            rig.advance(Duration::from_micros(random.u64(..700)));
            assert_eq!(rig.rx[0].recv(&mut rig.batch).unwrap(), 0);
        }
        rig.model().inject(&plain(60));
        let is_seen = (0..10).any(|_| {
            rig.advance(Duration::from_micros(8));
            (random.bool() && !rig.rx[0].arm().unwrap())
                | (rig.rx[0].recv(&mut rig.batch).unwrap() > 0)
        });
        assert!(is_seen, "frame {number} is hidden");
        rig.batch.clear();
    }
}

/// The worker has a thread. The port has none, and so no watchdog either.
#[test]
fn lone_frames_reach_the_handler_under_each_way_of_polling() {
    for poll in [Poll::Busy, Poll::Interrupt, Poll::Metronome(metronome::Config::default())] {
        let model = Nic::builder(Chip::X710).quirks([Quirk::LostEvents], 0).build().unwrap();
        let (nic, seen) = (SoftNic::new("card", model), Arc::new(AtomicU64::new(0)));
        let (card, counted) = (nic.clone(), seen.clone());
        let runner = Runner::builder().port_with(move |pool, config| card.open(pool, config));
        let count = move |_| {
            let seen = counted.clone();
            handler_fn(move |batch, _| {
                seen.fetch_add(batch.len() as u64, SeqCst);
                batch.clear();
                Ok(())
            })
        };
        let running = runner.poll(poll).open().unwrap().start(count).unwrap();
        for number in 0..LONE_FRAMES {
            nic.model().inject(&plain(60));
            let start = Instant::now();
            while seen.load(SeqCst) == number {
                assert!(start.elapsed() < DEADLINE, "frame {number} is hidden");
                // Less than the vector's interval, so that the worker polls while the event waits.
                nic.advance(Duration::from_micros(15));
                std::thread::sleep(Duration::from_micros(1));
            }
        }
        running.handle().stop();
        assert_eq!(running.join().unwrap().rx_packets, LONE_FRAMES);
        nic.check().unwrap();
    }
}

#[test]
fn flaky_firmware_costs_only_warnings() {
    let mut warnings = 0;
    for seed in 0..12 {
        let quirks = [Quirk::FlakyFirmware, Quirk::SlowLink];
        let mut rig = open(card(Chip::X710, &quirks, seed), &PortConfig::default());
        for up in [false, true, false, true] {
            rig.model().set_link(up);
            look_after(&rig.card.nic, &rig.control);
            assert_eq!(rig.control.link().unwrap().up, up, "seed {seed}");
            rig.control.set_promiscuous(up).unwrap();
        }
        rig.assert_works();
        assert_eq!(rig.counters().recoveries, 0);
        warnings += rig.counters().device_warnings;
    }
    assert!(warnings > 0);
}

#[test]
fn an_x710_is_cleared_of_what_the_last_driver_left() {
    const PAUSE_REGISTERS: [u32; 2] = [0x1e_2400, 0x1e_4640];
    let config = config(|config| (config.rx_queues, config.rss) = (4, Some(Rss::default())));
    // With the priority that has a traffic class of its own.
    let frames: Vec<_> = flows(40).iter().map(|frame| tagged(frame, VLAN, 6 << 13 | 7)).collect();
    let steering = |rig: &mut Rig| -> Vec<_> {
        frames
            .iter()
            .map(|frame| rig.receive_one(frame, |it| (it.to_vec(), it.rss_hash())))
            .collect()
    };
    let on_a_fresh_card = steering(&mut card(Chip::X710, &[], 0).open(&config));
    for seed in 0..6 {
        let model = plain_model(Chip::X710).quirks([Quirk::Leftovers, Quirk::LateMacConfig], seed);
        let pool = Pool::builder().mtu(9000).buffers(4096).build().unwrap();
        let mut rig = open(Card::with_pool(model, pool), &config);
        assert!(rig.control.link().unwrap().up, "seed {seed}");
        assert_eq!(rig.receive(&[plain(9014)]), [plain(9014)]);
        assert_eq!(steering(&mut rig), on_a_fresh_card);
        assert_eq!(PAUSE_REGISTERS.map(|offset| rig.model().read32(offset)), [0, 0]);
    }
}

#[test]
fn a_stale_head_register_is_not_taken_for_a_stuck_queue() {
    let mut rig = card(Chip::X710, &[Quirk::StaleHead], 0).open(&PortConfig::default());
    rig.transmit(0, &numbered(100, 60));
    look_after(&rig.card.nic, &rig.control);
    rig.control.check().unwrap();
    assert_eq!((rig.counters().tx_packets, rig.counters().recoveries), (100, 0));
}

#[test]
fn a_function_reset_may_take_eight_seconds() {
    const PFGEN_CTRL: u32 = 0x9_2400;
    // The driver looks every 20 ms.
    let looks = AtomicU64::new(0);
    let card = card(Chip::X710, &[Quirk::SlowReset], 0).tamper(move |offset, value| {
        value | u64::from(offset == PFGEN_CTRL && (2..420).contains(&looks.fetch_add(1, SeqCst)))
    });
    card.open(&PortConfig::default()).assert_works();
}

#[test]
fn the_later_x710_boards_are_known() {
    for id in [0x101f, 0x0dd2, 0x0cf8, 0x0d58] {
        Card::new(plain_model(Chip::X710).device_id(id))
            .open(&PortConfig::default())
            .assert_works();
    }
}

#[test]
fn a_module_that_is_slow_to_answer_is_asked_again() {
    for seed in 0..4 {
        let card = card(Chip::I82599, &[Quirk::SlowModule, Quirk::SlowLink], seed);
        let mut rig = card.open(&PortConfig::default());
        assert!(rig.control.describe().ends_with("no module found"));
        look_after(&rig.card.nic, &rig.control);
        assert!(rig.control.link().unwrap().up);
        rig.assert_works();
    }
}

#[test]
fn gigabit_modules_run_at_their_speed() {
    for module in [Module::GigabitFibre, Module::GigabitCopper] {
        let card = Card::new(plain_model(Chip::I82599).module(module));
        let mut rig = card.open(&PortConfig::default());
        assert_eq!(rig.control.link().unwrap().to_string(), "up at 1000 Mbit/s", "{module:?}");
        rig.assert_works();
    }
}

#[test]
fn crosstalk_is_not_taken_for_a_link() {
    let card = card(Chip::I82599, &[Quirk::Crosstalk], 0);
    card.nic.model().set_link(false);
    let rig = card.open(&PortConfig::default());
    for _ in 0..100 {
        rig.advance(300 * TICK);
        assert!(!rig.control.link().unwrap().up);
    }
}

#[test]
fn frames_that_a_lost_link_strands_are_counted_and_the_queue_goes_on() {
    // The port may look while the link is down, or only after it has seen it go and come back.
    for looks_while_stranded in [true, false] {
        let mut rig = open(card(Chip::I82599, &[Quirk::StrandedTransmit], 0), &Default::default());
        rig.model().set_link(false);
        rig.control.check().unwrap();
        assert!(rig.transmit(0, &numbered(50, 60)).is_empty());
        if looks_while_stranded {
            rig.control.check().unwrap();
        }
        rig.model().set_link(true);
        for _ in 0..5 {
            rig.advance(Duration::from_millis(100));
            rig.control.check().unwrap();
        }
        let counters = rig.counters();
        assert_eq!(Vec::from_iter(counters.tx_dropped.iter()), [("tx_link_down", 50)]);
        assert_eq!((counters.tx_packets, counters.recoveries), (0, 1));
        rig.assert_works();
    }
}

#[test]
fn names_take_quirks_and_a_seed() {
    let error = |name| SoftNic::from_name(name).unwrap_err().to_string();
    assert!(error("emu:x710,quirks=slow").contains("slow-link"));
    assert!(error("emu:x710,seed=1").contains("`seed` needs `quirks`"));
    let nic = SoftNic::from_name("emu:82599,quirks=gigabit-module+slow-link,seed=3").unwrap();
    let port = nic.open(&Pool::builder().build().unwrap(), &PortConfig::default()).unwrap();
    assert!(port.control().describe().ends_with("1000BASE-T module"));
}
