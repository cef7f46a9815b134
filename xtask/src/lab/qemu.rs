//! Finding a QEMU that has the `vfio-user-pci` device, which came with 10.1.

use std::path::PathBuf;

use anyhow::Result;
use xshell::cmd;

use super::debian::Debian;

const PROGRAM: &str = "qemu-system-x86_64";

pub enum Qemu {
    Installed,
    /// Debian's packages, unpacked here with their own C library.
    Cached(PathBuf),
}

impl Qemu {
    pub fn find(debian: &Debian) -> Result<Self> {
        let devices = cmd!(debian.shell, "{PROGRAM} -device help").ignore_stderr().read();
        if devices.is_ok_and(|devices| devices.contains("vfio-user-pci")) {
            return Ok(Self::Installed);
        }
        let root = debian.cached("qemu", |root| {
            debian.unpack_with_dependencies("trixie-backports", "qemu-system-x86", root)
        })?;
        Ok(Self::Cached(root))
    }

    /// The words that start QEMU.
    pub fn command(&self) -> Vec<String> {
        let Self::Cached(root) = self else { return vec![PROGRAM.into()] };
        let root = root.display();
        let libraries = format!("{root}/usr/lib/x86_64-linux-gnu");
        vec![
            "env".into(),
            format!("QEMU_MODULE_DIR={libraries}/qemu"),
            format!("{libraries}/ld-linux-x86-64.so.2"),
            "--inhibit-cache".into(),
            "--library-path".into(),
            libraries,
            format!("{root}/usr/bin/{PROGRAM}"),
            "-L".into(),
            format!("{root}/usr/share/qemu"),
            "-L".into(),
            format!("{root}/usr/share/seabios"),
        ]
    }
}
