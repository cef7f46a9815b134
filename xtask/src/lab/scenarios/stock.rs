//! Linux's own drivers, unmodified, on software NICs with their quirks.
//!
//! They meet the plain models in the `steering` and `vfio` boots.

use anyhow::Result;

use crate::lab::Lab;
use crate::lab::guest::{Card, Guest};
use crate::lab::kernel::Kernel;

/// How i40e answers a filter that the flaky firmware has refused.
const REFUSED_FILTER: &str = "I40E_AQ_RC_EIO adding RX filters on PF, promiscuous mode forced on";

pub fn run_ixgbe(lab: &Lab) -> Result<()> {
    lab.boot(&guest("82599", "ixgbe", "all", "whole"))
}

/// With every quirk of the X710 but the leftovers.
pub fn run_i40e(lab: &Lab) -> Result<()> {
    let quirks =
        "slow-link+noisy-cable+lost-events+flaky-firmware+late-mac-config+slow-reset+stale-head";
    let expected_warnings = vec![REFUSED_FILTER];
    lab.boot(&Guest { expected_warnings, ..guest("x710", "i40e", quirks, "whole") })
}

/// i40e only warns of the frame limit that DPDK leaves, and keeps its symmetric hash. So jumbo frames
/// and the predicted queues are not asked of it here.
pub fn run_i40e_on_a_used_card(lab: &Lab) -> Result<()> {
    let expected_warnings = vec![REFUSED_FILTER, "has been set below the default"];
    lab.boot(&Guest { expected_warnings, ..guest("x710", "i40e", "all", "used") })
}

/// The driver's register writes stay in the boot's folder, as `trace0`.
fn guest(chip: &'static str, driver: &str, quirks: &'static str, part: &str) -> Guest {
    let server_arguments = vec!["--quirks", quirks, "--trace", "/run/lab/out/trace{port}"];
    Guest {
        // The ixgbe of 6.1 does not yet look twice at a link, and takes crosstalk for one.
        kernel: Kernel::V6_12,
        cards: vec![Card { server_arguments, ..Card::new(chip, 1) }],
        variables: vec![("DRIVER", driver.into()), ("PART", part.into())],
        ..Guest::new("stock.sh")
    }
}
