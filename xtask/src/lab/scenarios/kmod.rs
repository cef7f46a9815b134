//! The hr_sleep module: built for a kernel, and loaded into it.

use anyhow::{Result, ensure};
use xshell::cmd;

use crate::lab::Lab;
use crate::lab::guest::{Card, Guest};
use crate::lab::kernel::Kernel;

pub use super::vfio::PROGRAMS;

const TAINT: &str = "loading out-of-tree module taints kernel";

pub fn run(lab: &Lab, kernel: Kernel) -> Result<()> {
    build(lab, kernel)?;
    lab.boot(&Guest {
        kernel,
        cards: vec![Card::new("82599", 1)],
        expected_warnings: vec![TAINT],
        ..Guest::new("kmod.sh")
    })
}

/// On a clock that counts one instruction as a nanosecond, so that the host's load does not show.
pub fn compare_sleepers(lab: &Lab) -> Result<()> {
    build(lab, Kernel::V6_1)?;
    lab.boot(&Guest {
        cpus: 1,
        iommu_bits: None,
        qemu_arguments: vec!["-icount", "shift=0,sleep=off"],
        expected_warnings: vec![TAINT],
        ..Guest::new("kmod-precision.sh")
    })
}

/// Builds in a copy, since kbuild writes beside the source.
fn build(lab: &Lab, kernel: Kernel) -> Result<()> {
    let (shell, copy) = (lab.shell, lab.out.join("kmod"));
    let headers = lab.kernel_headers(kernel)?;
    cmd!(shell, "cp --recursive kmod {copy}").quiet().run()?;
    let _inside = shell.push_dir(copy);
    // BTF would need the kernel's own debug image.
    let make =
        cmd!(shell, "make KDIR={headers} W=1 KCFLAGS=-Werror CONFIG_DEBUG_INFO_BTF_MODULES=")
            .ignore_status()
            .output()?;
    let complaints = String::from_utf8_lossy(&make.stderr);
    // Kbuild also remarks on the versions of the host's tools, which is not about the module.
    ensure!(
        make.status.success() && !complaints.contains("hr_sleep"),
        "the module does not build cleanly:\n{complaints}"
    );
    Ok(cmd!(shell, "cc -O2 -Wall -Wextra -Werror -pthread -o selftest selftest.c").quiet().run()?)
}
