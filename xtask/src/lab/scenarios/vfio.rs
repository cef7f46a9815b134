//! Our drivers over real VFIO, with `ixyctl` and the forwarder as a user runs them.

use anyhow::Result;

use crate::lab::guest::{Card, Guest};
use crate::lab::kernel::Kernel;
use crate::lab::{CORE_TESTS, Lab};

pub const PROGRAMS: &[&str] =
    &["--bin=atfn-emu", "--bin=ixyctl", "--example=forwarder", CORE_TESTS];

#[derive(Clone, Copy)]
pub enum Part {
    /// A 39-bit IOMMU: forwarding, and each mistake in setting a machine up.
    Narrow,
    /// A 48-bit IOMMU: forwarding, and coming back from what goes wrong in service.
    Wide,
    NoIommu,
}

pub fn run(lab: &Lab, chip: &'static str, part: Part) -> Result<()> {
    let (name, iommu_bits, kernel) = match part {
        Part::Narrow => ("narrow", Some(39), Kernel::V6_1),
        Part::Wide => ("wide", Some(48), Kernel::V6_12),
        Part::NoIommu => ("no_iommu", None, Kernel::V6_1),
    };
    let linux_driver = if chip == "x710" { "i40e" } else { "ixgbe" };
    let mut guest = Guest {
        variables: vec![("PART", name.into()), ("LINUX_DRIVER", linux_driver.into())],
        kernel,
        iommu_bits,
        cards: vec![Card::new(chip, 2), Card::new(chip, 1)],
        ..Guest::new("vfio.sh")
    };
    match part {
        Part::Narrow => {
            guest.qemu_arguments = vec!["-device", "e1000e,addr=8,romfile="];
            guest.expected_warnings = vec!["RLIMIT_MEMLOCK"];
        }
        // One chip is enough for the gigabyte page, which the guest takes seconds to clear.
        Part::Wide if chip == "82599" => {
            (guest.memory_mib, guest.kernel_arguments) = (2560, "hugepagesz=1G hugepages=1");
            guest.variables.push(("HAS_GIGABYTE_PAGE", "yes".into()));
        }
        Part::Wide => {}
        Part::NoIommu => guest.cards = vec![Card::new(chip, 1)],
    }
    lab.boot(&guest)
}
