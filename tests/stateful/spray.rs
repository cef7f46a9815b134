//! The paper's sequencer in front of both chips.

use std::time::Duration;

use ixy_nf::emu::SoftNic;
use ixy_nf::scr::programs::{Action, PortKnock};
use ixy_nf::scr::{Config, spray};
use ixy_nf::{Pool, PortConfig, Rss};

use crate::syn;

#[test]
fn both_chips_spray_history_frames_over_their_queues() {
    const CORES: usize = 3;
    for chip in ["emu:82599", "emu:x710"] {
        let (mut port_config, mut rss) = (PortConfig::default(), Rss::default());
        rss.key = spray::RSS_KEY;
        (port_config.rx_queues, port_config.rss) = (CORES, Some(rss));
        let (nic, pool) = (SoftNic::from_name(chip).unwrap(), Pool::builder().build().unwrap());
        let port = nic.open(&pool, &port_config).unwrap();
        nic.advance(Duration::from_millis(10));
        let config = Config::default();
        let mut sequencer = spray::Sequencer::<PortKnock>::new(CORES, CORES, &config).unwrap();
        let mut replicas = spray::replicate(PortKnock::default(), CORES, &config).unwrap();

        for (turn, knock) in [22, 100, 101, 102, 22, 80].into_iter().enumerate() {
            let original = syn(1, knock);
            nic.model()
                .inject(&[sequencer.frame(&original, 0, Duration::ZERO).bytes, &original].concat());
            let (rx, mut batch) = (port.rx_queue(turn % CORES).unwrap(), pool.batch(8));
            // The X710 shows a lone frame only after some polling.
            let arrived = (0..100).any(|_| {
                nic.advance(Duration::from_millis(1));
                rx.recv(&mut batch).unwrap() == 1
            });
            assert!(arrived, "{chip}, turn {turn}");
            let delivery = replicas[turn % CORES].process(batch.iter())[0].clone().unwrap();
            assert_eq!(delivery.verdict, Some(if turn < 3 { Action::Drop } else { Action::Pass }));
            assert_eq!(batch.get(0).unwrap()[delivery.frame], original);
        }
    }
}
