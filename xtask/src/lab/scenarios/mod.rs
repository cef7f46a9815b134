//! The scenarios. Each has a Rust file that describes its guests, and a script that they run.

mod kmod;
mod steering;
mod stock;
mod vfio;
mod virtio;
mod xdp;

use anyhow::Result;

use super::Lab;

/// One boot.
pub struct Scenario {
    /// `SCENARIO/PART`.
    pub name: &'static str,
    /// Cargo's arguments for the programs that it runs.
    pub programs: &'static [&'static str],
    pub run: fn(&Lab) -> Result<()>,
}

pub const SCENARIOS: &[Scenario] = &[
    Scenario {
        name: "82599/vfio-39",
        programs: vfio::PROGRAMS,
        run: |lab| vfio::run(lab, "82599", vfio::Part::Narrow),
    },
    Scenario {
        name: "82599/vfio-48",
        programs: vfio::PROGRAMS,
        run: |lab| vfio::run(lab, "82599", vfio::Part::Wide),
    },
    Scenario {
        name: "82599/no-iommu",
        programs: vfio::PROGRAMS,
        run: |lab| vfio::run(lab, "82599", vfio::Part::NoIommu),
    },
    Scenario {
        name: "x710/vfio-39",
        programs: vfio::PROGRAMS,
        run: |lab| vfio::run(lab, "x710", vfio::Part::Narrow),
    },
    Scenario {
        name: "x710/vfio-48",
        programs: vfio::PROGRAMS,
        run: |lab| vfio::run(lab, "x710", vfio::Part::Wide),
    },
    Scenario {
        name: "x710/no-iommu",
        programs: vfio::PROGRAMS,
        run: |lab| vfio::run(lab, "x710", vfio::Part::NoIommu),
    },
    Scenario { name: "82599/stock", programs: &["--bin=atfn-emu"], run: stock::run_ixgbe },
    Scenario { name: "x710/stock", programs: &["--bin=atfn-emu"], run: stock::run_i40e },
    Scenario {
        name: "x710/used",
        programs: &["--bin=atfn-emu"],
        run: stock::run_i40e_on_a_used_card,
    },
    Scenario {
        name: "82599/steering",
        programs: steering::PROGRAMS,
        run: |lab| steering::run(lab, "82599", "ixgbe"),
    },
    Scenario {
        name: "x710/steering",
        programs: steering::PROGRAMS,
        run: |lab| steering::run(lab, "x710", "i40e"),
    },
    Scenario { name: "xdp/6.1", programs: xdp::PROGRAMS, run: xdp::run_on_6_1 },
    Scenario { name: "xdp/6.12", programs: xdp::PROGRAMS, run: xdp::run_on_6_12 },
    Scenario { name: "virtio/vfio", programs: virtio::PROGRAMS, run: virtio::run },
    Scenario {
        name: "kmod/6.1",
        programs: kmod::PROGRAMS,
        run: |lab| kmod::run(lab, super::Kernel::V6_1),
    },
    Scenario {
        name: "kmod/6.12",
        programs: kmod::PROGRAMS,
        run: |lab| kmod::run(lab, super::Kernel::V6_12),
    },
    Scenario {
        name: "kmod/precision",
        programs: &["--bin=metronome"],
        run: kmod::compare_sleepers,
    },
];
