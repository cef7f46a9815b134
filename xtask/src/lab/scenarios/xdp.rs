//! Our Linux ports on stock drivers: AF_XDP's zero-copy mode, and what only these kernels show.

use anyhow::Result;

use crate::lab::Lab;
use crate::lab::guest::{Card, Guest};
use crate::lab::kernel::Kernel;

pub const PROGRAMS: &[&str] = &["--bin=atfn-emu", "--example=forwarder"];

pub fn run_on_6_1(lab: &Lab) -> Result<()> {
    lab.boot(&guest(Kernel::V6_1, "old_kernel"))
}

pub fn run_on_6_12(lab: &Lab) -> Result<()> {
    let virtio = "-netdev tap,id=virtio,ifname=virtio0,script=no,downscript=no,vhost=off,queues=4
                  -device virtio-net-pci,netdev=virtio,addr=8,mq=on,vectors=10,romfile=";
    let qemu_arguments = virtio.split_whitespace().collect();
    lab.boot(&Guest { qemu_arguments, ..guest(Kernel::V6_12, "new_kernel") })
}

fn guest(kernel: Kernel, part: &str) -> Guest {
    // With a rate, a model drops the frames for which its driver has no descriptor.
    let card = |chip| Card { server_arguments: vec!["--rate", "1000000"], ..Card::new(chip, 1) };
    Guest {
        kernel,
        cards: vec![card("82599"), card("x710")],
        variables: vec![("PART", part.into())],
        ..Guest::new("xdp.sh")
    }
}
