//! Linux's driver and then ours, on one port, steering the same flows.

use anyhow::Result;

use crate::lab::Lab;
use crate::lab::guest::{Card, Guest};

pub const PROGRAMS: &[&str] = &["--bin=atfn-emu", "--bin=ixyctl", "--example=forwarder"];

pub fn run(lab: &Lab, chip: &'static str, driver: &str) -> Result<()> {
    lab.boot(&Guest {
        cards: vec![Card::new(chip, 1)],
        variables: vec![("DRIVER", driver.into())],
        expected_warnings: vec!["enabling UDP RSS"],
        ..Guest::new("steering.sh")
    })
}
