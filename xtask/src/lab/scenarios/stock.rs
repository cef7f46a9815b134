//! Linux's own drivers, unmodified, on software NICs with all quirks.
//!
//! They meet the plain models in the `steering` and `vfio` boots.

use anyhow::Result;

use crate::lab::Lab;
use crate::lab::guest::{Card, Guest};
use crate::lab::kernel::Kernel;

/// Leaves the driver's register writes in the boot's folder, as `trace0`.
pub fn run(lab: &Lab, chip: &'static str, driver: &str) -> Result<()> {
    let server_arguments = vec!["--quirks", "all", "--trace", "/run/lab/out/trace{port}"];
    lab.boot(&Guest {
        // The ixgbe of 6.1 does not yet look twice at a link, and takes crosstalk for one.
        kernel: Kernel::V6_12,
        cards: vec![Card { server_arguments, ..Card::new(chip, 1) }],
        variables: vec![("DRIVER", driver.into())],
        ..Guest::new("stock.sh")
    })
}
