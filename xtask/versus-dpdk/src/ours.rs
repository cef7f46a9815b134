//! Our side: the public, safe interface and the shared receive queue.

use std::time::Duration;

use anyhow::Result;
use ixy_nf::emu::{Nic, NicBuilder, SoftNic};
use ixy_nf::{Batch, Pool, PortConfig, RxQueue, Simd, TxQueue};

use crate::bench::{Case, Driver, TOUCHED};

pub struct Ours {
    rx: RxQueue,
    tx: TxQueue,
    batch: Batch,
    nic: SoftNic,
}

/// As many buffers as DPDK gets.
pub fn settings(case: &Case) -> Result<(Pool, PortConfig)> {
    let mut config = PortConfig::default();
    (config.rx_ring_size, config.tx_ring_size) = (case.ring_size, case.ring_size);
    Ok((Pool::builder().buffers(config.buffers() + 1023).build()?, config))
}

impl Ours {
    pub fn open(case: &Case, builder: NicBuilder, simd: Simd) -> Result<Self> {
        let (pool, mut config) = settings(case)?;
        config.simd = simd;
        let nic = SoftNic::new("ours", builder.build()?);
        let mut port = nic.open(&pool, &config)?;
        Ok(Self {
            rx: port.rx_queue(0)?,
            tx: port.tx_queue(0)?,
            batch: pool.batch(case.asked()),
            nic,
        })
    }

    /// Ends the traffic, and lets some milliseconds pass, in which an idle X710 needs some care.
    pub fn rest(&mut self) -> Result<()> {
        self.nic.model().pause_source(true);
        for _ in 0..4 {
            self.poll(1)?;
            self.nic.advance(Duration::from_millis(1));
        }
        Ok(())
    }

    /// Polls `times` over, and returns how many frames came.
    pub fn poll(&mut self, times: usize) -> Result<usize> {
        let Self { rx, batch, .. } = self;
        let mut frames = 0;
        for _ in 0..times {
            frames += rx.recv(batch)?;
        }
        Ok(frames)
    }
}

impl Driver for Ours {
    fn nic(&self) -> &Nic {
        self.nic.model()
    }

    fn forward(&mut self, frames: usize) -> Result<usize> {
        let Self { rx, tx, batch, .. } = self;
        let mut forwarded = 0;
        while forwarded < frames {
            let count = rx.recv(batch)?;
            for mut frame in batch.iter_mut() {
                frame[TOUCHED] = frame[TOUCHED].wrapping_add(1);
            }
            if count == 0 || tx.send(batch)? != count {
                break;
            }
            forwarded += count;
        }
        Ok(forwarded)
    }
}
