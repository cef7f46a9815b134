//! Stands in for `dpdk` where that is not installed, so that the workspace builds everywhere.

use anyhow::{Result, bail};
use ixy_nf::emu::{Nic, NicBuilder};

use crate::bench::{Case, Driver};
use crate::rival::{Findings, Rival};

const MISSING: &str =
    "DPDK 22.11 is not installed; on Debian 12, install libdpdk-dev and pkg-config";

pub enum Dpdk {}

impl Dpdk {
    pub fn open(_: &Case, _: NicBuilder, _core: usize) -> Result<Self> {
        bail!(MISSING)
    }

    pub fn poll(&mut self, _times: usize) -> Result<usize> {
        match *self {}
    }

    pub fn burst_functions(&self) -> Option<String> {
        match *self {}
    }
}

impl Driver for Dpdk {
    fn nic(&self) -> &Nic {
        match *self {}
    }

    fn forward(&mut self, _frames: usize) -> Result<usize> {
        match *self {}
    }
}

pub enum DpdkProgram {}

impl DpdkProgram {
    pub fn open(_: &Rival<'_>, _: &Case, _: NicBuilder, _core: usize) -> Result<Self> {
        bail!(MISSING)
    }

    pub fn close(self) -> Findings {
        match self {}
    }
}

impl Driver for DpdkProgram {
    fn nic(&self) -> &Nic {
        match *self {}
    }

    fn forward(&mut self, _frames: usize) -> Result<usize> {
        match *self {}
    }
}
