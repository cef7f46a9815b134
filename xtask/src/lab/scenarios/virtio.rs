//! Our virtio-net driver on QEMU's own device, through vfio-pci.

use anyhow::Result;

use crate::lab::guest::Guest;
use crate::lab::{CORE_TESTS, Lab};

pub const PROGRAMS: &[&str] = &["--bin=ixyctl", "--example=forwarder", CORE_TESTS];

/// `virtio.sh` says what each device is for.
const DEVICES: &str = "
    -netdev tap,id=net0,ifname=tap0,script=no,downscript=no,vhost=off,queues=2
    -device virtio-net-pci,netdev=net0,addr=4,romfile=,mac=02:00:00:00:00:00,disable-legacy=on,iommu_platform=on,mq=on,vectors=6,rss=on,hash=on
    -netdev tap,id=net1,ifname=tap1,script=no,downscript=no,vhost=off,queues=2
    -device virtio-net-pci,netdev=net1,addr=5,romfile=,disable-legacy=on,iommu_platform=on,mq=on,vectors=6
    -netdev tap,id=net2,ifname=tap2,script=no,downscript=no,vhost=off
    -device virtio-net-pci,netdev=net2,addr=6,romfile=,disable-legacy=on,iommu_platform=on
    -netdev tap,id=net3,ifname=tap3,script=no,downscript=no,vhost=off
    -device virtio-net-pci,netdev=net3,addr=7,romfile=
    -device pxb-pcie,id=outside,bus_nr=128,bus=pcie.0,addr=8,bypass_iommu=on
    -device pcie-root-port,id=slot1,bus=outside,chassis=1
    -netdev tap,id=net4,ifname=tap4,script=no,downscript=no,vhost=off
    -device virtio-net-pci,netdev=net4,bus=slot1,romfile=
    -monitor tcp:127.0.0.1:4444,server=on,wait=off";

pub fn run(lab: &Lab) -> Result<()> {
    let names = ["NIC0", "NIC1", "NIC2", "NIC3", "NIC4"];
    let addresses = ["00:04", "00:05", "00:06", "00:07", "81:00"].map(|it| format!("0000:{it}.0"));
    lab.boot(&Guest {
        variables: names.into_iter().zip(addresses).collect(),
        qemu_arguments: DEVICES.split_whitespace().collect(),
        ..Guest::new("virtio.sh")
    })
}
