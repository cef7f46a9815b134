//! The virtual machine that a scenario asks for.

use std::time::Duration;

use super::kernel::Kernel;

/// All that QEMU can emulate, less what is slower in emulation than its alternative.
const CPU: &str = "max,la57=off,erms=off,fsrm=off,fsrs=off";

/// A machine, and the script that it runs as root. `harness.sh` has the functions for scripts.
pub struct Guest {
    /// A file in `scenarios/`.
    pub script: &'static str,
    /// Environment variables for the script.
    pub variables: Vec<(&'static str, String)>,
    pub kernel: Kernel,
    pub kernel_arguments: &'static str,
    /// The IOMMU's address width, 39 or 48; `None` for a machine without one.
    pub iommu_bits: Option<u8>,
    pub cpus: u8,
    pub memory_mib: u32,
    /// Software NICs. Counting over all cards, port `n` is `$NICn` in the guest and `tapn` outside.
    pub cards: Vec<Card>,
    pub qemu_arguments: Vec<&'static str>,
    /// Parts of kernel warnings that the script provokes. Any other warning fails the boot.
    pub expected_warnings: Vec<&'static str>,
    /// From power-on to power-off.
    pub deadline: Duration,
}

/// A software NIC in a slot of its own. Its ports share an IOMMU group.
pub struct Card {
    pub chip: &'static str,
    pub ports: u8,
    /// More arguments for each port's server, in which `{port}` stands for the port's number.
    pub server_arguments: Vec<&'static str>,
}

/// One PCI function of a card.
pub(super) struct Port<'a> {
    pub card: &'a Card,
    pub number: usize,
    /// The card's place, from 1, which the firmware also makes its bus number.
    pub slot: usize,
    pub function: u8,
}

impl Guest {
    /// Linux 6.1 on two processors, with a 48-bit IOMMU and no card.
    pub fn new(script: &'static str) -> Self {
        Self {
            script,
            variables: Vec::new(),
            kernel: Kernel::V6_1,
            kernel_arguments: "",
            iommu_bits: Some(48),
            cpus: 2,
            memory_mib: 1024,
            cards: Vec::new(),
            qemu_arguments: Vec::new(),
            expected_warnings: Vec::new(),
            deadline: Duration::from_secs(360),
        }
    }

    pub(super) fn ports(&self) -> Vec<Port<'_>> {
        let mut ports = Vec::new();
        for (card, slot) in self.cards.iter().zip(1..) {
            for function in 0..card.ports {
                ports.push(Port { card, number: ports.len(), slot, function });
            }
        }
        ports
    }

    /// QEMU's arguments, with paths as they are inside the boot's namespaces.
    pub(super) fn machine(&self) -> Vec<String> {
        // KVM is left alone: nested in another hypervisor it can hang, and the lab times nothing.
        let mut options = format!(
            "-accel tcg -machine q35,memory-backend=ram -cpu {CPU} -smp {0} -m {1}M
             -object memory-backend-memfd,id=ram,size={1}M,share=on
             -nodefaults -display none -nic none -no-reboot
             -serial file:/run/lab/out/console.log -serial stdio
             -kernel /run/lab/image -initrd /run/lab/out/initramfs",
            self.cpus, self.memory_mib
        );
        if let Some(bits) = self.iommu_bits {
            // VFIO needs interrupt remapping, and caching mode tells QEMU of each mapping.
            options += &format!(" -device intel-iommu,intremap=on,caching-mode=on,aw-bits={bits}");
        }
        options += "
            -fsdev local,id=root,path=/,security_model=none,readonly=on,multidevs=remap
            -device virtio-9p-pci,fsdev=root,mount_tag=root,addr=10
            -fsdev local,id=out,path=/run/lab/out,security_model=none
            -device virtio-9p-pci,fsdev=out,mount_tag=out,addr=11";
        for port in self.ports() {
            options += &port.devices();
        }
        let command_line = format!(
            "console=ttyS0 quiet panic=-1 intel_iommu=on mitigations=off cryptomgr.notests \
             init_on_alloc=0 norandmaps no_timer_check tsc=reliable {}",
            self.kernel_arguments
        );
        let words = options.split_whitespace().chain(["-append", &command_line]);
        words.chain(self.qemu_arguments.iter().copied()).map(String::from).collect()
    }
}

impl Card {
    pub fn new(chip: &'static str, ports: u8) -> Self {
        Self { chip, ports, server_arguments: Vec::new() }
    }
}

impl Port<'_> {
    pub fn address(&self) -> String {
        format!("0000:{:02x}:00.{}", self.slot, self.function)
    }

    pub fn socket(&self) -> String {
        format!("/run/lab/nic{}.socket", self.number)
    }

    pub fn tap(&self) -> String {
        format!("tap{}", self.number)
    }

    /// The command line of the port's vfio-user server.
    pub fn server(&self) -> Vec<String> {
        let Self { card, number, function, .. } = self;
        let (chip, socket, tap) = (card.chip, self.socket(), self.tap());
        let fixed = format!(
            "atfn-emu --chip {chip} --socket {socket} --tap {tap}
             --mac 02:00:00:00:00:{number:02x} --function {function}"
        );
        let words = fixed.split_whitespace().chain(card.server_arguments.iter().copied());
        words.map(|word| word.replace("{port}", &number.to_string())).collect()
    }

    fn devices(&self) -> String {
        let Self { slot, function, .. } = self;
        let shared = self.card.ports > 1;
        let mut devices = String::new();
        if *function == 0 {
            // The ioh3420 lacks access control services, so all that is behind it is one group.
            let bridge = if shared { "ioh3420" } else { "pcie-root-port" };
            devices += &format!(" -device {bridge},id=slot{slot},chassis={slot},addr={}", slot + 1);
        }
        let place = format!(r#""bus":"slot{slot}","addr":"0.{function}","multifunction":{shared}"#);
        let socket = format!(r#""socket":{{"type":"unix","path":"{}"}}"#, self.socket());
        devices + &format!(r#" -device {{"driver":"vfio-user-pci",{place},{socket}}}"#)
    }
}
