//! The frames that SCR's sequencer sprays over its replicas.

use std::time::Duration;

use ixy_scr::programs::{Conntrack, ConntrackConfig};
use ixy_scr::{Config, spray};

use crate::engine::{Input, Outcomes, Target};
use crate::traffic::{self, seal};

const CORES: usize = 2;

pub const FRAMES: Target = Target { seeds, mend, run, brief: 500 };

fn config() -> Config {
    let mut config = Config::default();
    (config.patience, config.log_events) = (Duration::from_micros(1), 16);
    config
}

fn seeds() -> Vec<Input> {
    let sprayed = |frames: Input| {
        let mut sequencer = spray::Sequencer::<Conntrack>::new(CORES, 3, &config()).unwrap();
        let mut sprayed = vec![sequencer.tick(Duration::ZERO).bytes.to_vec()];
        for (frame, second) in frames.iter().zip(0..) {
            let prefix = sequencer.frame(frame, 0, Duration::from_secs(second));
            sprayed.push([prefix.bytes, frame].concat());
        }
        sprayed
    };
    traffic::seeds().into_iter().map(sprayed).collect()
}

fn mend(frame: &mut [u8], rng: &mut fastrand::Rng) {
    traffic::mend(frame, rng);
    let Some(&[_, records, _, _, high, low]) = frame.get(34..40) else { return };
    let end = 46 + usize::from(records) * usize::from(u16::from_be_bytes([high, low]));
    if let Some(history) = frame.get_mut(34..end) {
        seal(history, 6, &[]);
    }
}

fn run(frames: &Input, outcomes: &mut Outcomes) {
    let mut settings = ConntrackConfig::default();
    settings.capacity = 8;
    let mut replicas = spray::replicate(Conntrack::new(&settings), CORES, &config()).unwrap();
    for frame in frames {
        let core = frame.get(5).map_or(0, |&core| usize::from(core) % CORES);
        let [result] = replicas[core].process([frame]) else { panic!("not one result") };
        assert!(result.iter().all(|delivery| frame.get(delivery.frame.clone()).is_some()));
        outcomes.note(format_args!("{:?}", result.as_ref().map(|delivery| delivery.verdict)));
    }
    replicas.iter_mut().for_each(spray::Replica::catch_up);
}
