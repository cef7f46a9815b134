//! Each kind of port, with something at the other end of its link.

use std::collections::VecDeque;
use std::sync::{Arc, Condvar, Mutex};
use std::time::Duration;

use ixy_nf::emu::{Chip, Nic, SoftNic};
use ixy_nf::{Arrivals, CustomPort, PortConfig, Result};

use crate::rig::{End, Far, Rig, config};
use crate::support::netns::Namespace;

pub trait Wiring {
    /// The port under test, with an MTU of 1500.
    fn near(&self, config: &PortConfig) -> End;

    /// A new other end, once the link is up.
    fn far(&self, near: &End) -> Box<dyn Far>;

    fn ends(&self) -> (End, Box<dyn Far>) {
        let near = self.near(&config(|_| ()));
        let far = self.far(&near);
        (near, far)
    }
}

/// Runs a test that needs no namespace.
pub fn anywhere(test: impl FnOnce()) {
    test();
}

impl Wiring for Rig {
    fn near(&self, config: &PortConfig) -> End {
        End::open(&self.name(), 1500, config).unwrap()
    }

    fn far(&self, near: &End) -> Box<dyn Far> {
        Rig::far(self, near)
    }
}

#[derive(Clone)]
pub struct Card(SoftNic);

impl Card {
    pub fn new(chip: Chip) -> Self {
        Self(SoftNic::new("card", Nic::builder(chip).collect().build().unwrap()))
    }
}

impl Wiring for Card {
    fn near(&self, config: &PortConfig) -> End {
        let end = End::open_with(1500, config, |pool| self.0.open(pool, config)).unwrap();
        self.0.run_in_background().unwrap();
        end
    }

    fn far(&self, near: &End) -> Box<dyn Far> {
        near.wait_for_link(true);
        Box::new(Cable(self.0.clone(), VecDeque::new()))
    }
}

struct Cable(SoftNic, VecDeque<Vec<u8>>);

impl Far for Cable {
    fn try_send(&mut self, _: usize, frame: &[u8]) -> bool {
        self.0.model().inject(frame);
        true
    }

    fn try_receive(&mut self, _: usize) -> Option<Vec<u8>> {
        self.1.extend(self.0.model().take_transmitted());
        self.1.pop_front()
    }
}

fn open_in(namespace: &Namespace, name: &str, config: &PortConfig) -> End {
    End::open_with(1500, config, |pool| namespace.enter(|| ixy_nf::open(name, pool, config)))
        .unwrap()
}

/// A veth pair without addresses, so that the kernel sends nothing.
pub struct Veth(&'static str, [Namespace; 2]);

impl Veth {
    pub fn new(name: &'static str) -> Self {
        let (near, far) = (Namespace::new(), Namespace::new());
        near.veth("eth0", &far, "eth0");
        Self(name, [near, far])
    }
}

impl Wiring for Veth {
    fn near(&self, config: &PortConfig) -> End {
        open_in(&self.1[0], self.0, config)
    }

    fn far(&self, _: &End) -> Box<dyn Far> {
        Box::new(open_in(&self.1[1], "af_packet:eth0", &config(|_| ())))
    }
}

/// A packet socket on the interface stands for the kernel.
pub struct Tap(Namespace);

impl Tap {
    pub fn new() -> Self {
        Self(Namespace::new())
    }
}

impl Wiring for Tap {
    fn near(&self, config: &PortConfig) -> End {
        open_in(&self.0, "tap:tap0", config)
    }

    fn far(&self, _: &End) -> Box<dyn Far> {
        Box::new(open_in(&self.0, "af_packet:tap0", &config(|_| ())))
    }
}

type Frames = Mutex<VecDeque<Vec<u8>>>;

/// A port as a user would write it, which is also its own other end.
#[derive(Clone, Default)]
pub struct Custom {
    inwards: Arc<(Frames, Condvar)>,
    outwards: Arc<Frames>,
}

impl CustomPort for Custom {
    fn receive(&self, arrivals: &mut Arrivals<'_>, timeout: Duration) -> Result<()> {
        let (frames, arrived) = &*self.inwards;
        let waited =
            arrived.wait_timeout_while(frames.lock().unwrap(), timeout, |it| it.is_empty());
        let mut frames = waited.unwrap().0;
        let count = frames.len().min(arrivals.room());
        frames.drain(..count).for_each(|frame| arrivals.push(&frame));
        Ok(())
    }

    fn send(&self, frames: &[&[u8]]) -> Result<usize> {
        self.outwards.lock().unwrap().extend(frames.iter().map(|frame| frame.to_vec()));
        Ok(frames.len())
    }
}

impl Far for Custom {
    fn try_send(&mut self, _: usize, frame: &[u8]) -> bool {
        self.inwards.0.lock().unwrap().push_back(frame.to_vec());
        self.inwards.1.notify_one();
        true
    }

    fn try_receive(&mut self, _: usize) -> Option<Vec<u8>> {
        self.outwards.lock().unwrap().pop_front()
    }
}

impl Wiring for Custom {
    fn near(&self, config: &PortConfig) -> End {
        End::open_with(1500, config, |pool| ixy_nf::open_custom("own", self.clone(), pool, config))
            .unwrap()
    }

    fn far(&self, _: &End) -> Box<dyn Far> {
        Box::new(self.clone())
    }
}
