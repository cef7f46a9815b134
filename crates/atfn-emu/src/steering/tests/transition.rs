//! Flows that move.

use std::collections::VecDeque;

use super::*;

const TIMER: Release = Release::Timer(micros(100));
const ON_DRAIN: Release = Release::OnDrain { deadline: Duration::from_secs(1) };

/// Flow 0 left core 0, where its last packet is `last_id`, for core 1 at 0 µs. Packets 1 and 2 are
/// held.
fn moving(config: &Config, last_id: u64) -> Steering<u32> {
    let mut steering = Steering::new(config);
    connect(&mut steering, micros(0), flow(0), last_id);
    send(&mut steering, micros(0), flow(0), 1);
    for payload in [1, 2] {
        assert_eq!(steering.route(&data(flow(0)), RSS_QUEUE), Route::Hold);
        steering.hold(micros(10), &data(flow(0)), payload).unwrap();
    }
    steering
}

fn config(release: Release) -> Config {
    Config { release, ..Config::default() }
}

#[test]
fn the_timer_releases_held_packets_in_order_whatever_is_reported() {
    let mut steering = moving(&config(TIMER), 7);
    steering.finished(0, 8);
    assert_eq!(steering.next_deadline(), Some(micros(100)));
    assert_eq!(advance(&mut steering, micros(99)), []);
    assert_eq!(advance(&mut steering, micros(100)), [(1, 1), (1, 2)]);
    assert_eq!(steering.route(&data(flow(0)), RSS_QUEUE), Route::Queue(1));
    let stats = steering.stats();
    assert_eq!((stats.moves, stats.held, stats.released, stats.hold_time), (1, 0, 2, micros(180)));
    assert_eq!(steering.next_deadline(), None);
}

#[test]
fn on_drain_waits_for_the_flows_last_packet_also_across_the_wrap() {
    for last in [7, u64::MAX] {
        let mut steering = moving(&config(ON_DRAIN), last);
        steering.finished(0, last);
        steering.finished(1, last.wrapping_add(5));
        assert_eq!(advance(&mut steering, micros(5000)), []);
        steering.finished(0, last.wrapping_add(1));
        steering.finished(0, last - 3);
        assert!(steering.next_deadline() <= Some(micros(5000)));
        assert_eq!(advance(&mut steering, micros(5000)), [(1, 1), (1, 2)]);

        // Core 1 is done with those two, so the next move holds nothing.
        steering.finished(1, 3);
        send(&mut steering, micros(5001), flow(0), 2);
        assert_eq!(steering.route(&data(flow(0)), RSS_QUEUE), Route::Queue(2));
    }
}

#[test]
fn on_drain_gives_up_on_a_dead_core() {
    let mut steering = moving(&config(ON_DRAIN), 7);
    assert_eq!(advance(&mut steering, Duration::from_secs(1)).len(), 2);
}

#[test]
fn a_flow_that_moves_again_goes_straight_to_its_latest_core() {
    let mut steering = moving(&config(TIMER), 7);
    send(&mut steering, micros(90), flow(0), 2);
    assert_eq!(advance(&mut steering, micros(100)), [(2, 1), (2, 2)]);
}

#[test]
fn a_flow_that_moves_back_need_not_wait() {
    let mut steering = moving(&config(TIMER), 7);
    send(&mut steering, micros(20), flow(0), 0);
    assert_eq!(advance(&mut steering, micros(20)), [(0, 1), (0, 2)]);
}

#[test]
fn a_flow_that_moves_again_while_half_released_waits_again() {
    let mut steering = moving(&config(TIMER), 7);
    let room_for_one = |_, &payload: &u32| match payload {
        1 => Delivery::Queued { id: 0 },
        _ => Delivery::Later,
    };
    steering.advance(micros(100), room_for_one);
    assert_eq!(steering.route(&data(flow(0)), RSS_QUEUE), Route::Hold);
    send(&mut steering, micros(110), flow(0), 2);
    assert_eq!(advance(&mut steering, micros(209)), []);
    assert_eq!(advance(&mut steering, micros(210)), [(2, 2)]);
}

#[test]
fn a_flow_that_expires_in_transition_first_delivers_its_packets() {
    let mut steering = moving(&Config { idle_timeout: micros(30), ..config(TIMER) }, 7);
    assert_eq!(advance(&mut steering, micros(90)), []);
    assert_eq!(steering.route(&data(flow(0)), RSS_QUEUE), Route::Hold);
    assert_eq!(advance(&mut steering, micros(100)), [(1, 1), (1, 2)]);

    // What follows must not overtake them by way of RSS.
    assert_eq!(steering.route(&data(flow(0)), RSS_QUEUE), Route::Queue(1));
    advance(&mut steering, micros(131));
    assert!(!has_entry(&steering, flow(0)));
}

#[test]
fn held_packets_are_bounded() {
    let mut steering = moving(&Config { max_held: 2, ..config(TIMER) }, 7);
    assert_eq!(steering.hold(micros(20), &data(flow(0)), 3), Err(3));
    steering.advance(micros(100), |_, _| Delivery::Dropped);
    assert_eq!(steering.stats().held, 0);
    assert_eq!(steering.hold(micros(100), &data(flow(0)), 3), Err(3));
}

/// Four cores that each handle a packet a microsecond from a ring of 100, under bursts from 40
/// flows that keep moving. Returns the packets handled out of order, and the mean hold time.
fn shuffle(release: Release, stall_micros: u64) -> (u32, Duration) {
    const FLOWS: u32 = 40;
    #[derive(Default)]
    struct Core {
        ring: VecDeque<(usize, u64)>,
        handled: u64,
    }
    fn offer(core: &mut Core, packet: (usize, u64)) -> Delivery {
        if core.ring.len() == 99 {
            return Delivery::Later;
        }
        core.ring.push_back(packet);
        Delivery::Queued { id: core.handled + core.ring.len() as u64 }
    }

    let mut random = fastrand::Rng::with_seed(1);
    let mut steering = Steering::new(&config(release));
    let mut cores: [Core; 4] = Default::default();
    let (mut newest, mut reordered, mut serial) = ([0; FLOWS as usize], 0, 0);
    (0..FLOWS).for_each(|number| connect(&mut steering, micros(0), flow(number), 0));
    for time in 0..50_000 {
        let now = micros(time);
        if random.u8(..10) == 0 {
            send(&mut steering, now, flow(random.u32(..FLOWS)), random.u8(..4));
        }
        for _ in 0..if time % 10 == 0 { random.u8(..60) } else { 0 } {
            let number = random.u32(..FLOWS);
            serial += 1;
            let (packet, payload) = (data(flow(number)), (number as usize, serial));
            match steering.route(&packet, RSS_QUEUE) {
                Route::Hold => steering.hold(now, &packet, payload).unwrap(),
                Route::Queue(queue) => {
                    if let Delivery::Queued { id } = offer(&mut cores[usize::from(queue)], payload)
                    {
                        steering.delivered(now, &packet, queue, id);
                    }
                }
            }
        }
        for (queue, core) in (0..).zip(&mut cores) {
            let stalled = queue == 0 && time % 5000 < stall_micros;
            if let Some((number, serial)) = core.ring.pop_front_if(|_| !stalled) {
                reordered += u32::from(serial < newest[number]);
                newest[number] = newest[number].max(serial);
                core.handled += 1;
            }
            steering.finished(queue, core.handled + 1);
        }
        steering.advance(now, |queue, &payload| offer(&mut cores[usize::from(queue)], payload));
    }
    let stats = steering.stats();
    (reordered, stats.hold_time / stats.released.max(1) as u32)
}

#[test]
fn the_timer_keeps_order_unless_a_core_stalls_and_on_drain_always_does() {
    assert!(shuffle(Release::Timer(Duration::ZERO), 0).0 > 0);
    let ((timer_reordered, timer_hold), (drain_reordered, drain_hold)) =
        (shuffle(TIMER, 0), shuffle(ON_DRAIN, 0));
    assert_eq!((timer_reordered, drain_reordered), (0, 0));
    assert!(drain_hold <= timer_hold / 2, "{drain_hold:?} against {timer_hold:?}");
    assert!(shuffle(TIMER, 400).0 > 0);
    assert_eq!(shuffle(ON_DRAIN, 400).0, 0);
}
