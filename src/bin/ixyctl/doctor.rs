//! `ixyctl doctor`. It changes nothing, and opens no card.

use std::fmt;
use std::path::Path;
use std::time::Duration;

use ixy_corec::pci::Function;
use ixy_corec::{Error, Result};
use ixy_metronome::{Precision, SystemSleeper};
use nix::errno::Errno;
use nix::unistd::{AccessFlags, access};
use serde::Serialize;

use crate::machine::{Machine, names_in};

/// Enough for the pools of the examples at the usual MTU.
const COMFORTABLE_MEMLOCK: u64 = 64 << 20;
const CAP_IPC_LOCK: u64 = 1 << 14;
/// The kernel gives the machine's own user namespace a fixed number, `PROC_USER_INIT_INO`.
const FIRST_USER_NAMESPACE: &str = "user:[4026531837]";

#[derive(Serialize)]
pub struct Report {
    /// No check failed.
    pub ready: bool,
    checks: Vec<Check>,
}

#[derive(Serialize)]
struct Check {
    name: &'static str,
    status: Status,
    /// What was found and, unless that is fine, the remedy.
    message: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
enum Status {
    Ok,
    Warning,
    Failed,
}

/// What is fine, or what is not and its remedy.
type Finding = Result<String, String>;

impl Check {
    fn new(name: &'static str, if_wrong: Status, finding: Finding) -> Self {
        match finding {
            Ok(message) => Self { name, status: Status::Ok, message },
            Err(message) => Self { name, status: if_wrong, message },
        }
    }
}

pub fn examine(machine: &dyn Machine, addresses: &[String]) -> Result<Report> {
    let mut checks = vec![
        Check::new("iommu", Status::Failed, iommu(machine)),
        Check::new("vfio-pci", Status::Failed, vfio_pci(machine)),
    ];
    checks.extend(ports(machine, addresses)?);
    checks.extend([
        Check::new("memlock", Status::Warning, memlock(machine)),
        Check::new("hugepages", Status::Warning, hugepages(machine)),
        Check::new("hr_sleep", Status::Warning, hr_sleep()),
        Check::new("sleep", Status::Warning, sleep_precision().map_err(|error| error.to_string())),
    ]);
    Ok(Report { ready: checks.iter().all(|check| check.status != Status::Failed), checks })
}

fn iommu(machine: &dyn Machine) -> Finding {
    match names_in(&machine.root().join("sys/kernel/iommu_groups")).len() {
        0 => Err("no IOMMU is active; turn on VT-d or AMD-Vi in the firmware and, on Intel, boot \
                  with intel_iommu=on"
            .into()),
        groups => Ok(format!("active, with {groups} groups")),
    }
}

fn vfio_pci(machine: &dyn Machine) -> Finding {
    if machine.driver_directory("vfio-pci").exists() {
        Ok("loaded".into())
    } else {
        Err("not loaded; `ixyctl bind` loads it, and so does `modprobe vfio-pci`".into())
    }
}

/// The named ports must be ready. Of the others, only one must be: Linux may need the rest.
fn ports(machine: &dyn Machine, addresses: &[String]) -> Result<Vec<Check>> {
    let bus = machine.bus();
    if !addresses.is_empty() {
        let named: Vec<_> = addresses.iter().map(|at| bus.function(at)).collect::<Result<_>>()?;
        return Ok(named.iter().flat_map(|named| port(machine, named, Status::Failed)).collect());
    }
    let mut cards = bus.functions()?;
    cards.retain(|function| function.chip().is_some());
    if cards.is_empty() {
        let advice = "there is no 82599, X710 or virtio-net; the other kinds of port need none";
        return Ok(vec![Check::new("card", Status::Failed, Err(advice.into()))]);
    }
    let is_ready =
        |card| port(machine, card, Status::Failed).iter().all(|c| c.status == Status::Ok);
    let if_wrong = if cards.iter().any(is_ready) { Status::Warning } else { Status::Failed };
    Ok(cards.iter().flat_map(|card| port(machine, card, if_wrong)).collect())
}

fn port(machine: &dyn Machine, function: &Function, if_wrong: Status) -> Vec<Check> {
    let address = &function.address;
    let check = |name, result: Result<String>| {
        let finding = result.map(|fine| format!("{address}: {fine}"));
        Check::new(name, if_wrong, finding.map_err(|error| error.to_string()))
    };
    let mut checks = vec![check("card", function.require_chip().map(String::from))];
    if function.chip().is_none() {
        return checks;
    }
    let group = function.require_viable_group().and_then(|()| function.require_iommu());
    checks.push(check("group", group.map(|group| format!("nothing blocks IOMMU group {group}"))));
    let bound = function.require_vfio();
    checks.push(check("driver", bound.clone().map(|()| "bound to vfio-pci".into())));
    if let (Ok(()), Some(group)) = (bound, function.iommu_group) {
        checks.push(check("permissions", permissions(machine, address, group)));
    }
    checks
}

fn permissions(machine: &dyn Machine, address: &str, group: u32) -> Result<String> {
    let open = |path: &Path, if_denied: &str| {
        access(path, AccessFlags::R_OK | AccessFlags::W_OK).map_err(|errno| {
            let missing = "in a container, pass in /dev/vfio";
            Error::os(address, &format!("open {}", path.display()), errno)
                .with_remedy(if errno == Errno::ENOENT { missing } else { if_denied })
        })
    };
    let place = if is_in_user_namespace(machine) { "outside this user namespace, " } else { "" };
    let path = machine.group_device(group);
    open(&path, &format!("{place}run `sudo ixyctl bind {address} --user $USER`"))?;
    open(&machine.root().join("dev/vfio/vfio"), &format!("{place}give it mode 0666"))?;
    Ok(format!("this user can open {}", path.display()))
}

fn is_in_user_namespace(machine: &dyn Machine) -> bool {
    let link = machine.root().join("proc/self/ns/user").read_link();
    link.is_ok_and(|namespace| namespace != Path::new(FIRST_USER_NAMESPACE))
}

fn memlock(machine: &dyn Machine) -> Finding {
    let field = |file, label| {
        let text = machine.read(file);
        Some(
            text.lines()
                .find_map(|line| line.strip_prefix(label))?
                .split_whitespace()
                .next()?
                .into(),
        )
    };
    let capabilities: Option<String> = field("proc/self/status", "CapEff:");
    let capabilities = capabilities.and_then(|hex| u64::from_str_radix(&hex, 16).ok());
    let limit = field("proc/self/limits", "Max locked memory").and_then(|bytes| bytes.parse().ok());
    // VFIO honours the capability only in the machine's own user namespace.
    let is_exempt = capabilities.unwrap_or(0) & CAP_IPC_LOCK != 0 && !is_in_user_namespace(machine);
    match limit.filter(|_| !is_exempt) {
        None => Ok("no limit".into()),
        Some(bytes @ COMFORTABLE_MEMLOCK..) => Ok(format!("{} KiB", bytes >> 10)),
        Some(bytes) => Err(format!(
            "{} KiB, and a pool must be locked whole; raise it to {} or more with `ulimit -l`, \
             memlock in /etc/security/limits.conf, or LimitMEMLOCK= in a systemd unit",
            bytes >> 10,
            COMFORTABLE_MEMLOCK >> 10
        )),
    }
}

fn hugepages(machine: &dyn Machine) -> Finding {
    let free = |kib: u32| {
        let path = format!("sys/kernel/mm/hugepages/hugepages-{kib}kB/free_hugepages");
        machine.read(&path).trim().parse::<u64>().unwrap_or(0)
    };
    let transparent = machine.read("sys/kernel/mm/transparent_hugepage/enabled");
    match (free(2 << 10), free(1 << 20)) {
        (small @ 1.., 0) => Ok(format!("{small} of 2 MiB are free")),
        (small, large @ 1..) => Ok(format!("{small} of 2 MiB and {large} of 1 GiB are free")),
        _ if transparent.contains("[always]") || transparent.contains("[madvise]") => {
            Ok("none reserved; transparent hugepages are used".into())
        }
        _ => Err("none, which works but is slower; run `sysctl vm.nr_hugepages=128`".into()),
    }
}

fn hr_sleep() -> Finding {
    match SystemSleeper::module() {
        Ok(_) => Ok("the module is loaded".into()),
        Err(ixy_metronome::Error::ModuleNotLoaded) => {
            Ok("the optional module is not loaded; Metronome uses nanosleep".into())
        }
        Err(error) => Err(error.to_string()),
    }
}

fn sleep_precision() -> Result<String, ixy_metronome::Error> {
    Ok(Precision::measure(&mut SystemSleeper::best()?, Duration::from_micros(10), 200)?.to_string())
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.checks.iter().try_for_each(|Check { name, status, message }| {
            let status = match status {
                Status::Ok => "ok",
                Status::Warning => "warning",
                Status::Failed => "FAILED",
            };
            writeln!(f, "{status:8}{name:13}{message}")
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fake::{Fake, LEFT, OTHER_MAKE, RIGHT};

    fn with_status(report: &Report, status: Status) -> Vec<&'static str> {
        let names = ["iommu", "vfio-pci", "card", "group", "driver", "permissions"];
        let has = |name| report.checks.iter().any(|c| (c.name, c.status) == (name, status));
        names.into_iter().filter(|&name| has(name)).collect()
    }

    #[test]
    fn each_step_of_the_set_up_clears_its_check() {
        let fake = Fake::server();
        let failed = || with_status(&examine(&fake, &[LEFT.into()]).unwrap(), Status::Failed);
        assert_eq!(failed(), ["vfio-pci", "group", "driver"]);
        fake.set_driver(LEFT, Some("vfio-pci"));
        assert_eq!(failed(), ["group", "permissions"]);
        fake.set_driver(RIGHT, None);
        assert_eq!(failed(), ["permissions"]);
        fake.write("dev/vfio/12", "");
        assert_eq!(failed(), ["permissions"]);
        fake.write("dev/vfio/vfio", "");
        assert!(examine(&fake, &[LEFT.into()]).unwrap().ready);

        let unnamed = examine(&fake, &[]).unwrap();
        assert!(unnamed.ready);
        assert_eq!(with_status(&unnamed, Status::Warning), ["driver"]);
        assert!(!examine(&fake, &[RIGHT.into()]).unwrap().ready);
        assert!(!examine(&fake, &[OTHER_MAKE.into()]).unwrap().ready);
    }

    #[test]
    fn a_missing_iommu_has_its_remedy() {
        let fake = Fake::server();
        std::fs::remove_dir_all(fake.root().join("sys/kernel/iommu_groups")).unwrap();
        assert!(iommu(&fake).unwrap_err().contains("intel_iommu=on"));
    }

    #[test]
    fn the_memlock_limit_matters_without_the_capability() {
        let fake = Fake::server();
        fake.write("proc/self/limits", "Max locked memory     unlimited  unlimited  bytes\n");
        assert_eq!(memlock(&fake).unwrap(), "no limit");
        fake.write("proc/self/limits", "Max locked memory     8388608    8388608    bytes\n");
        assert!(memlock(&fake).unwrap_err().starts_with("8192 KiB"));
        fake.write("proc/self/status", "CapEff:\t0000000000004000\n");
        assert_eq!(memlock(&fake).unwrap(), "no limit");

        let link = fake.root().join("proc/self/ns/user");
        std::fs::create_dir(link.parent().unwrap()).unwrap();
        for (namespace, is_exempt) in [(FIRST_USER_NAMESPACE, true), ("user:[4026532201]", false)] {
            std::os::unix::fs::symlink(namespace, &link).unwrap();
            assert_eq!(memlock(&fake).is_ok(), is_exempt);
            std::fs::remove_file(&link).unwrap();
        }
    }

    #[test]
    fn a_kernel_with_only_the_newer_interface_is_named() {
        let fake = Fake::server();
        [LEFT, RIGHT].into_iter().for_each(|port| fake.set_driver(port, Some("vfio-pci")));
        fake.write_in(LEFT, "vfio-dev/vfio0/dev", "511:0\n");
        let report = examine(&fake, &[LEFT.into()]).unwrap();
        assert_eq!(with_status(&report, Status::Failed), ["driver"]);
        assert!(report.to_string().contains("only VFIO's newer interface"), "{report}");

        // With both interfaces, the files are merely not passed into this container.
        fake.write("sys/class/misc/vfio/dev", "10:196\n");
        let report = examine(&fake, &[LEFT.into()]).unwrap();
        assert_eq!(with_status(&report, Status::Failed), ["permissions"]);
        assert!(report.to_string().contains("pass in /dev/vfio"), "{report}");
    }

    #[test]
    fn either_kind_of_hugepage_will_do() {
        let fake = Fake::server();
        let transparent = "sys/kernel/mm/transparent_hugepage/enabled";
        fake.write(transparent, "always madvise [never]\n");
        assert!(hugepages(&fake).unwrap_err().contains("nr_hugepages"));
        fake.write(transparent, "always [madvise] never\n");
        assert!(hugepages(&fake).unwrap().contains("transparent"));
        fake.write("sys/kernel/mm/hugepages/hugepages-2048kB/free_hugepages", "7\n");
        assert!(hugepages(&fake).unwrap().starts_with("7 "));
        fake.write("sys/kernel/mm/hugepages/hugepages-1048576kB/free_hugepages", "2\n");
        assert!(hugepages(&fake).unwrap().contains("2 of 1 GiB"));
    }
}
