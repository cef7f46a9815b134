//! The link, and the 82599's media.

use ixy_nf::PortConfig;
use ixy_nf::emu::Chip;

use crate::frames::numbered;
use crate::rig::{Card, LINK_TIME, Rig, TICK, is_quirky, model};

on_both_chips!(
    a_link_that_is_down_at_the_start_comes_up_later,
    each_change_raises_vector_zero_and_is_counted,
    frames_sent_into_a_flapping_link_are_sent_or_counted,
);

fn set_cable(rig: &Rig, plugged: bool) {
    rig.model().set_link(plugged);
    rig.advance(TICK);
    rig.wait_for_link();
}

fn a_link_that_is_down_at_the_start_comes_up_later(chip: Chip) {
    let card = Card::new(model(chip));
    card.nic.model().set_link(false);
    let mut rig = card.open(&PortConfig::default());
    assert_eq!(rig.control.link().unwrap().to_string(), "down");
    set_cable(&rig, true);
    let is_gigabit = ["1 Gbit/s", "1000BASE"].iter().any(|it| rig.control.describe().contains(it));
    let expected = if is_gigabit { "up at 1000 Mbit/s" } else { "up at 10000 Mbit/s" };
    assert_eq!(rig.control.link().unwrap().to_string(), expected);
    rig.assert_works();
}

fn each_change_raises_vector_zero_and_is_counted(chip: Chip) {
    let rig = Rig::new(chip);
    rig.control.check().unwrap();
    let earlier = rig.counters().link_changes;
    // More than a lap of the X710's event ring.
    for change in 1..=70 {
        rig.advance(TICK);
        let (up, before) = (change % 2 == 0, rig.model().stats().interrupts);
        set_cable(&rig, up);
        // Crosstalk adds interrupts, and flaky firmware can lose the request for one.
        assert!(is_quirky() || rig.model().stats().interrupts == before + 1, "change {change}");
        rig.control.check().unwrap();
        assert_eq!(rig.counters().link_changes - earlier, change);
        assert_eq!(rig.control.link().unwrap().up, up);
    }
}

fn frames_sent_into_a_flapping_link_are_sent_or_counted(chip: Chip) {
    let mut rig = Rig::new(chip);
    rig.control.check().unwrap();
    let mut on_the_wire = 0;
    for flap in 0..10 {
        set_cable(&rig, flap % 2 == 1);
        on_the_wire += rig.transmit(0, &numbered(40, 60)).len() as u64;
        // However long the link stays down, that is no stuck queue.
        for _ in 0..3 {
            rig.advance(LINK_TIME);
            rig.control.check().unwrap();
        }
    }
    let counters = rig.counters();
    assert_eq!(counters.tx_packets, on_the_wire);
    assert_eq!(counters.tx_dropped.get("tx_link_down"), 400 - on_the_wire);
    rig.assert_works();
}
