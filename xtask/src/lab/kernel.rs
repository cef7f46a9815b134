//! Debian's kernels, unmodified, and an initramfs for each.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use xshell::cmd;

use super::debian::Debian;

/// Large families of modules that no guest loads. Without them `depmod` is much quicker.
const UNUSED_MODULES: &[&str] = &[
    "kernel/sound",
    "drivers/gpu",
    "drivers/iio",
    "drivers/infiniband",
    "drivers/media",
    "drivers/net/ethernet/mellanox",
    "drivers/net/wireless",
    "drivers/scsi",
    "drivers/staging",
    "drivers/usb",
];

/// What the initramfs needs to mount the host's root.
const BOOT_MODULES: [&str; 3] = ["virtio_pci", "9pnet_virtio", "9p"];

#[derive(Clone, Copy)]
pub enum Kernel {
    /// Linux 6.1, of Debian 12.
    V6_1,
    /// Linux 6.12, backported to Debian 12, whose compiler can therefore build its modules.
    V6_12,
}

/// A kernel package, unpacked.
pub struct KernelTree {
    suite: &'static str,
    release: String,
    pub root: PathBuf,
}

impl Kernel {
    pub(super) fn fetch(self, debian: &Debian) -> Result<KernelTree> {
        let suite = match self {
            Self::V6_1 => "bookworm",
            Self::V6_12 => "bookworm-backports",
        };
        let shell = &debian.shell;
        let root = debian.cached(&format!("linux-{suite}"), |root| {
            let package = &debian.dependencies(suite, "linux-image-amd64")?[0];
            let release = package.strip_prefix("linux-image-").context("no kernel package")?;
            debian.unpack(suite, package, UNUSED_MODULES, root)?;
            if !root.join("lib").exists() {
                std::os::unix::fs::symlink("usr/lib", root.join("lib"))?;
            }
            cmd!(shell, "depmod --basedir {root} {release}").quiet().run()?;
            Ok(shell.write_file(root.join("release"), release)?)
        })?;
        Ok(KernelTree { suite, release: shell.read_file(root.join("release"))?, root })
    }
}

impl KernelTree {
    /// The file to boot. An emulated processor takes five seconds over xz, so that is undone here.
    pub fn image(&self, debian: &Debian) -> Result<PathBuf> {
        let shell = &debian.shell;
        let packed = self.root.join(format!("boot/vmlinuz-{}", self.release));
        let bytes = shell.read_binary_file(&packed)?;
        let Some(payload) = payload(&bytes).filter(|payload| payload.starts_with(b"\xfd7zXZ"))
        else {
            return Ok(packed);
        };
        let directory = debian.cached(&format!("vmlinux-{}", self.release), |directory| {
            let file = directory.join("vmlinux.xz");
            shell.write_file(&file, payload)?;
            cmd!(shell, "xz --decompress --single-stream {file}").quiet().run()?;
            Ok(shell.remove_path(file)?)
        })?;
        Ok(directory.join("vmlinux"))
    }

    pub fn headers(&self, debian: &Debian) -> Result<PathBuf> {
        let package = format!("linux-headers-{}", self.release);
        let build = Path::new("usr/src").join(&package);
        let root = debian.cached(&package, |root| {
            let mut packages = debian.dependencies(self.suite, &package)?;
            packages.retain(|name| name.ends_with("-common") || name.starts_with("linux-kbuild"));
            for package in packages.iter().chain([&package]) {
                debian.unpack(self.suite, package, &[], root)?;
            }
            // The makefile names the common headers by the path where they would be installed.
            let makefile = root.join(&build).join("Makefile");
            let moved = format!("{}/usr/src", root.display());
            let text = debian.shell.read_file(&makefile)?.replace("/usr/src", &moved);
            Ok(debian.shell.write_file(makefile, text)?)
        })?;
        Ok(root.join(build))
    }

    /// Writes an initramfs of busybox, `guest/init.sh` and the modules that it loads.
    pub fn write_initramfs(&self, debian: &Debian, busybox: &Path, file: &Path) -> Result<()> {
        let Self { root, release, .. } = self;
        let shell = &debian.shell;
        let staging = shell.create_temp_dir()?;
        let _inside = shell.push_dir(staging.path());
        shell.copy_file(busybox, "busybox")?;
        shell.write_file("init", include_str!("guest/init.sh"))?;
        cmd!(shell, "chmod +x init").quiet().run()?;

        let plan = cmd!(shell, "modprobe -C /dev/null -d {root} -S {release} --show-depends")
            .arg("--all")
            .args(BOOT_MODULES)
            .read()?;
        let mut load_order = Vec::new();
        for path in plan.lines().filter_map(|line| line.trim().strip_prefix("insmod ")) {
            let name = path.rsplit('/').next().unwrap_or(path);
            if !load_order.contains(&name) {
                shell.copy_file(path, name)?;
                load_order.push(name);
            }
        }
        shell.write_file("modules", load_order.join("\n") + "\n")?;

        let files = [&["busybox", "init", "modules"], &load_order[..]].concat().join("\n");
        let archive = cmd!(shell, "{busybox} cpio -o -H newc").stdin(files).output()?;
        Ok(shell.write_file(file, archive.stdout)?)
    }
}

/// The compressed part of a kernel image, by the x86 boot protocol.
fn payload(image: &[u8]) -> Option<&[u8]> {
    const SETUP_SECTORS: usize = 0x1f1;
    const PAYLOAD_OFFSET: usize = 0x248;
    let setup = (usize::from(*image.get(SETUP_SECTORS)?) + 1) * 512;
    let offset = u32::from_le_bytes(*image.get(PAYLOAD_OFFSET..)?.first_chunk()?);
    image.get(setup + offset as usize..)
}

/// A statically linked busybox.
pub fn busybox(debian: &Debian) -> Result<PathBuf> {
    let unpack = |root: &Path| debian.unpack("bookworm", "busybox-static", &[], root);
    Ok(debian.cached("busybox", unpack)?.join("bin/busybox"))
}
