//! What the forwarder cannot show. `cargo xtask lab` runs these one at a time in its guest, where
//! `$NIC0` and `$NIC1` share an IOMMU group and `$NIC2` has its own.

use std::fs::{self, File};
use std::os::fd::AsFd;
use std::sync::Arc;
use std::time::{Duration, Instant};

use nix::poll::{PollFd, PollFlags, poll};
use vfio_bindings::bindings::vfio::VFIO_PCI_ERR_IRQ_INDEX;

use super::device::VfioDevice;
use super::sys;
use crate::bus::Mapping;
use crate::bus::pci::{Bus, Function};
use crate::memory::Region;
use crate::{Device, ErrorKind, Pool, Port, PortConfig, RxQueue, TxQueue, open_device};

const PATIENCE_MS: u16 = 30_000;

fn function(port: usize) -> Function {
    let address = std::env::var(format!("NIC{port}")).expect("only the lab can run this test");
    Bus::default().function(&address).unwrap()
}

fn device(port: usize) -> Arc<dyn Device> {
    Arc::new(VfioDevice::open(function(port)).unwrap())
}

fn locked_kib() -> usize {
    let status = fs::read_to_string("/proc/self/status").unwrap();
    let line = status.lines().find(|line| line.starts_with("VmLck")).unwrap();
    line.split_whitespace().nth(1).unwrap().parse().unwrap()
}

fn group_is_free(port: usize) -> bool {
    File::open(format!("/dev/vfio/{}", function(port).iommu_group.unwrap())).is_ok()
}

struct Loopback {
    port: Port,
    rx: RxQueue,
    tx: TxQueue,
    pool: Pool,
}

impl Loopback {
    fn open(device: Arc<dyn Device>, pool: &Pool) -> Self {
        let config = PortConfig { loopback: true, ..PortConfig::default() };
        let mut port = open_device(device, pool, &config).unwrap();
        let (rx, tx) = (port.rx_queue(0).unwrap(), port.tx_queue(0).unwrap());
        Self { port, rx, tx, pool: pool.clone() }
    }

    /// A frame goes round, and its interrupt makes the queue's descriptor readable.
    fn assert_works(&mut self) {
        let deadline = Instant::now() + Duration::from_millis(PATIENCE_MS.into());
        while !self.port.control().link().unwrap().up {
            assert!(Instant::now() < deadline, "no link");
            std::thread::sleep(Duration::from_millis(10));
        }
        let mut batch = self.pool.batch(1);
        assert!(self.rx.arm().unwrap());
        let descriptors = &mut [PollFd::new(self.rx.as_fd(), PollFlags::POLLIN)];
        assert_eq!(poll(descriptors, 0_u8), Ok(0), "an interrupt without a frame");
        batch.push_bytes(&[0xaa; 100]).unwrap();
        assert_eq!(self.tx.send(&mut batch).unwrap(), 1);
        assert_eq!(poll(descriptors, PATIENCE_MS), Ok(1), "no interrupt");
        assert_eq!(self.rx.recv(&mut batch).unwrap(), 1);
        assert_eq!(*batch.get(0).unwrap(), [0xaa; 100]);
    }
}

fn pool() -> Pool {
    Pool::builder().buffers(2048).build().unwrap()
}

#[test]
#[ignore = "runs in the lab"]
fn memory_is_pinned_once_until_its_last_user_lets_go() {
    let devices = [0, 1, 2].map(device);
    let region = Arc::new(Region::new("test", 64 << 10, None).unwrap());
    let [first, sibling, other] =
        devices.each_ref().map(|device| Mapping::new(device, region.clone()).unwrap());
    assert_eq!([sibling.address(), other.address()], [first.address(); 2]);
    assert_eq!(locked_kib(), 64);
    drop((first, sibling));
    assert_eq!(locked_kib(), 64);
    drop(other);
    assert_eq!(locked_kib(), 0);
}

#[test]
#[ignore = "runs in the lab"]
fn ports_close_and_open_again_in_any_order() {
    let pool = pool();
    let [first, mut sibling, mut other] = [0, 1, 2].map(|port| Loopback::open(device(port), &pool));
    drop(first);
    sibling.assert_works();
    assert!(!group_is_free(0));
    drop(sibling);
    other.assert_works();
    assert!(group_is_free(0));
    drop(other);
    assert_eq!(locked_kib(), 0);
    Loopback::open(device(0), &pool).assert_works();
}

#[test]
#[ignore = "runs in the lab"]
fn interrupts_and_mappings_outlive_a_function_reset() {
    let device = device(2);
    let mut loopback = Loopback::open(device.clone(), &pool());
    loopback.assert_works();
    let control = loopback.port.control();
    control.stop().unwrap();
    let before = control.registers();
    device.reset().unwrap();
    assert_ne!(control.registers(), before, "nothing was reset");
    control.reset().unwrap();
    loopback.assert_works();
}

#[test]
#[ignore = "runs in the lab"]
fn what_the_device_lacks_is_refused() {
    let device = device(2);
    for offset in [2, u32::MAX - 3] {
        device.write32(offset, 0);
        assert_eq!(device.read32(offset), u32::MAX);
        assert!(device.doorbell(offset).is_err());
    }
    assert_eq!(device.read_config(4095, &mut [0; 2]).unwrap_err().kind(), ErrorKind::InvalidInput);
    assert_eq!(device.interrupts(u16::MAX).unwrap_err().kind(), ErrorKind::Unsupported);
    for vectors in [1, 3] {
        assert_eq!(device.interrupts(vectors).unwrap().len(), vectors.into());
    }
}

#[test]
#[ignore = "runs in the lab"]
fn a_pcie_error_ends_the_port_until_a_reset() {
    let device = Arc::new(VfioDevice::open(function(2)).unwrap());
    let mut loopback = Loopback::open(device.clone(), &pool());
    loopback.assert_works();
    sys::trigger(&device.file, VFIO_PCI_ERR_IRQ_INDEX).unwrap();
    // Only the port's own thread can end these waits early.
    let wait = |_| loopback.rx.wait(Duration::from_millis(PATIENCE_MS.into())).err();
    let error = (0..3).find_map(wait).expect("the port goes on");
    assert!(error.to_string().contains("uncorrectable PCIe error"), "{error}");
    loopback.port.control().reset().unwrap();
    loopback.assert_works();
}

#[test]
#[ignore = "runs in the lab"]
#[allow(unsafe_code)]
fn a_child_gets_no_copy_of_pinned_memory_and_the_parent_goes_on() {
    let pool = pool();
    let child_has_the_pool = || {
        let (start, mut status) = (pool.store().base().as_ptr(), 0);
        // SAFETY: the child makes two system calls, neither of which touches memory.
        unsafe {
            match libc::fork() {
                0 => libc::_exit(libc::msync(start.cast(), 1, libc::MS_ASYNC)),
                child => assert_eq!(libc::waitpid(child, &mut status, 0), child),
            }
        }
        status == 0
    };
    let [first, mut second] = [0, 2].map(|port| Loopback::open(device(port), &pool));
    drop(first);
    assert!(!child_has_the_pool());
    second.assert_works();
    drop(second);
    assert!(child_has_the_pool());
}
