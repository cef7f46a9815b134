//! Our drivers over real VFIO.

use anyhow::Result;

use crate::lab::Lab;
use crate::lab::guest::Guest;
use crate::lab::kernel::Kernel;

pub fn smoke(lab: &Lab, kernel: Kernel) -> Result<()> {
    lab.kernel_headers(kernel)?;
    lab.boot(&Guest { kernel, ..Guest::new("smoke.sh") })
}
