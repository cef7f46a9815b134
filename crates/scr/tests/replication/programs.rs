//! The rules of the four simple programs.

use std::time::Duration;

use ixy_scr::programs::Action::{Drop, Pass};
use ixy_scr::programs::*;
use ixy_scr::{Program, Sequential};

use crate::traffic::{self, MICROSECOND, host, ip, syn};

fn feed<P: Program>(run: &mut Sequential<P>, frame: &[u8], now: Duration) -> P::Verdict {
    run.apply(&P::event(frame, 0).unwrap(), now)
}

#[test]
fn port_knock_opens_for_the_right_sequence_and_stays_open() {
    // Between them, these hosts use both IP versions with none, one and two tags.
    for source in 0..6 {
        let mut run = Sequential::new(PortKnock::default(), 0);
        let mut knock = |source, port| feed(&mut run, &syn(source, port), Duration::ZERO);
        assert_eq!([22, 100, 101, 22, 102, 100, 101].map(|port| knock(source, port)), [Drop; 7]);
        assert_eq!(knock(source + 6, 102), Drop);
        assert_eq!([102, 22, 100].map(|port| knock(source, port)), [Pass; 3]);
        assert!(run.state().admitted().eq([host(source).into()]));
        run.control(&host(source).into(), Duration::ZERO);
        assert_eq!(feed(&mut run, &syn(source, 22), Duration::ZERO), Drop);
    }
    let mut udp = Vec::new();
    ip(0, 2, 0).udp(1, 100).write(&mut udp, &[]).unwrap();
    assert_eq!(PortKnock::event(&udp, 0), None);
}

#[test]
fn port_knock_outlasts_a_flood_but_not_its_timeouts() {
    let mut run = Sequential::new(traffic::port_knock(2).0, 0);
    let mut knock = |source, port, time| feed(&mut run, &syn(source, port), time * MICROSECOND);
    assert_eq!([100, 101, 102].map(|port| knock(0, port, 0)), [Drop, Drop, Pass]);
    (1..100).for_each(|source| assert_eq!(knock(source, 100, 0), Drop));
    assert_eq!([knock(99, 101, 1), knock(99, 102, 51)], [Drop; 2]);
    assert_eq!([knock(0, 22, 79), knock(0, 22, 159)], [Pass, Drop]);
    run.tick(Duration::from_secs(1));
    assert_eq!(run.state().tracked(), 0);
}

#[test]
fn ddos_blocks_a_source_until_its_window_ends() {
    let mut run = Sequential::new(traffic::ddos(8).0, 0);
    let verdicts =
        [0, 1, 2, 3, 4, 49].map(|at| feed(&mut run, &syn(1, at as u16), at * MICROSECOND));
    assert_eq!(verdicts, [Pass, Pass, Pass, Pass, Drop, Drop]);
    assert_eq!(feed(&mut run, &syn(2, 80), 49 * MICROSECOND), Pass);
    assert!(run.state().blocked().eq([(host(1).into(), 6)]));
    assert_eq!(feed(&mut run, &syn(1, 80), 50 * MICROSECOND), Pass);
    run.tick(100 * MICROSECOND);
    assert_eq!(run.state().tracked(), 0);
}

#[test]
fn heavy_hitter_counts_bytes_per_flow() {
    let mut run = Sequential::new(traffic::heavy_hitter(8).0, 0);
    let verdicts = [1, 1, 1, 2, 1, 1, 1].map(|port| feed(&mut run, &syn(0, port), Duration::ZERO));
    assert_eq!(verdicts, [false, false, false, false, false, false, true]);
    let heavy: Vec<_> =
        run.state().heavy().map(|(flow, bytes)| (flow.to_string(), bytes)).collect();
    assert_eq!(heavy, [("tcp 10.0.0.0:4000 > 10.0.0.200:1".into(), 6 * 54)]);
    run.control(&54, Duration::ZERO);
    assert_eq!(run.state().heavy().count(), 2);
}

#[test]
fn token_bucket_keeps_fractions_of_a_token_under_fast_traffic() {
    let (mut run, frame) = (Sequential::new(TokenBucket::default(), 0), syn(0, 80));
    let mut passed = |times: &mut dyn Iterator<Item = u64>| {
        times.filter(|&time| feed(&mut run, &frame, Duration::from_nanos(time)) == Pass).count()
    };
    assert_eq!(passed(&mut (0..=1_024_000).step_by(100)), 16 + 1000);
    assert_eq!(passed(&mut std::iter::repeat_n(1_000_000_000, 100)), 16);
    assert_eq!(run.state().policed().map(|(_, dropped)| dropped).sum::<u64>(), 10_341 - 1032);
}
