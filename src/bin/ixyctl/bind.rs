//! `ixyctl bind` and `ixyctl unbind`. Each checks all of its ports before it changes any.

use std::fs;
use std::path::{Path, PathBuf};

use ixy_corec::pci::Function;
use ixy_corec::{Error, ErrorKind, Result};
use nix::unistd::User;

use crate::machine::{Machine, interface_directory, interfaces, names_in};

const VFIO: &str = "vfio-pci";

/// Takes a line for the operator as soon as a step is done.
type Say<'a> = &'a mut dyn FnMut(String) -> Result<()>;

pub fn bind(
    machine: &dyn Machine,
    addresses: &[String],
    user: Option<&str>,
    force: bool,
    say: Say,
) -> Result<()> {
    let owner = user.map(|name| user_id(name).map(|id| (name, id))).transpose()?;
    let functions = look_up(machine, addresses)?;
    for function in &functions {
        check_bindable(machine, function, force)?;
    }
    ensure_loaded(machine, VFIO)?;

    for function in &functions {
        let Function { address, driver, .. } = function;
        if driver.as_deref() == Some(VFIO) {
            say(format!("{address}: already bound to {VFIO}"))?;
        } else {
            take(machine, function)?;
            say(format!("{address}: bound to {VFIO}; it had {}", name_of(driver.as_deref())))?;
        }
        machine.bus().function(address)?.require_vfio()?;
        if let Some((name, id)) = owner {
            let path = machine.group_device(function.require_iommu()?);
            std::os::unix::fs::chown(&path, Some(id), None)
                .map_err(|error| denied(function, "change the owner of", &path, error))?;
            say(format!("{address}: {} belongs to {name}", path.display()))?;
        }
    }
    let mut obstacles =
        functions.iter().filter_map(|function| function.require_viable_group().err());
    obstacles.try_for_each(|obstacle| say(format!("not usable yet: {obstacle}")))
}

pub fn unbind(machine: &dyn Machine, addresses: &[String], say: Say) -> Result<()> {
    let functions = look_up(machine, addresses)?;
    for function in &functions {
        require_network(function)?;
        // The kernel would wait, unkillably, for the other process to let go.
        if let Some(group) = function.iommu_group.filter(|&group| machine.group_is_busy(group)) {
            let path = machine.group_device(group);
            let cause = format!("in use: a process holds its IOMMU group, {}", path.display());
            let remedy = format!("stop that process, which `fuser -v {}` names", path.display());
            return Err(Error::new(ErrorKind::InUse, &function.address, cause).with_remedy(remedy));
        }
    }
    for function in &functions {
        let address = &function.address;
        match function.driver.as_deref() {
            Some(driver) if driver != VFIO => say(format!("{address}: already bound to {driver}"))?,
            _ => {
                let driver = give_back(machine, function)?;
                say(format!("{address}: bound to {}", name_of(driver.as_deref())))?;
            }
        }
    }
    Ok(())
}

fn look_up(machine: &dyn Machine, addresses: &[String]) -> Result<Vec<Function>> {
    let bus = machine.bus();
    let mut functions: Vec<_> =
        addresses.iter().map(|at| bus.function(at)).collect::<Result<_>>()?;
    functions.sort_by(|one, other| one.address.cmp(&other.address));
    functions.dedup_by(|one, other| one.address == other.address);
    Ok(functions)
}

fn user_id(name: &str) -> Result<u32> {
    let by_name = User::from_name(name).ok().flatten().map(|user| user.uid.as_raw());
    by_name.or(name.parse().ok()).ok_or_else(|| {
        Error::new(ErrorKind::NotFound, name, "no such user").with_remedy("give a name or a number")
    })
}

fn require_network(function: &Function) -> Result<()> {
    if function.is_network() {
        return Ok(());
    }
    Err(Error::new(ErrorKind::Unsupported, &function.address, "not a network card")
        .with_remedy("`ixyctl devices` lists those"))
}

fn check_bindable(machine: &dyn Machine, function: &Function, force: bool) -> Result<()> {
    require_network(function)?;
    if force {
        return function.require_iommu().map(drop);
    }
    // A driver may know a better remedy for a missing IOMMU.
    function.require_chip()?;
    function.require_iommu()?;
    let Some(cause) = present_use(machine, function)? else { return Ok(()) };
    Err(Error::new(ErrorKind::InUse, &function.address, cause)
        .with_remedy("binding would cut that off: take it out of use first, or add --force"))
}

/// What Linux would lose with this function.
fn present_use(machine: &dyn Machine, function: &Function) -> Result<Option<String>> {
    let names = interfaces(function);
    // Sysfs hides the interfaces of other namespaces, but not their directory.
    if names.is_empty() && interface_directory(function).exists() {
        return Ok(Some("its interface is in another network namespace".into()));
    }
    if function.path.join("virtfn0").exists() {
        return Ok(Some("it has virtual functions".into()));
    }
    let addresses = machine
        .addresses()
        .map_err(|error| Error::os(&function.address, "list IP addresses", error))?;
    let (routes, routes_v6) = (machine.read("proc/net/route"), machine.read("proc/net/ipv6_route"));
    Ok(names.iter().find_map(|name| {
        // An IPv4 address may carry a label, such as `eth0:1`.
        let address = addresses.iter().find(|(label, _)| label.split(':').next() == Some(name));
        let routed = routes.lines().any(|route| route.split_whitespace().next() == Some(name))
            || routes_v6.lines().any(|route| route.split_whitespace().last() == Some(name));
        let links = names_in(&interface_directory(function).join(name));
        let upper = links.iter().find_map(|link| link.strip_prefix("upper_"));
        (address.map(|(_, address)| format!("{name} has the address {address}")))
            .or(routed.then(|| format!("{name} has a route")))
            .or(upper.map(|upper| format!("{name} carries {upper}")))
    }))
}

/// Moves a function to vfio-pci, or leaves it as it was.
fn take(machine: &dyn Machine, function: &Function) -> Result<()> {
    let note = note_path(machine, function);
    (note.parent().map_or(Ok(()), fs::create_dir_all))
        .and_then(|()| fs::write(&note, function.driver.as_deref().unwrap_or_default()))
        .map_err(|error| denied(function, "write", &note, error))?;
    store(machine, function, &function.path.join("driver_override"), VFIO)?;
    let taken = release(machine, function).and_then(|()| attach(machine, function, VFIO));
    if taken.is_err() {
        // The first failure is the one to report.
        let _ = give_back(machine, function);
    }
    taken
}

/// Returns the driver that the function then has.
fn give_back(machine: &dyn Machine, function: &Function) -> Result<Option<String>> {
    let note = note_path(machine, function);
    let earlier = fs::read_to_string(&note).ok();
    if let Some(driver) = earlier.as_deref().filter(|driver| !driver.is_empty()) {
        ensure_loaded(machine, driver)?;
    }
    store(machine, function, &function.path.join("driver_override"), "")?;
    release(machine, function)?;
    match earlier.as_deref() {
        Some("") => {}
        Some(driver) => attach(machine, function, driver)?,
        // Another tool bound it, so the kernel chooses.
        None => {
            let probe = machine.root().join("sys/bus/pci/drivers_probe");
            store(machine, function, &probe, &function.address)?;
        }
    }
    if earlier.is_some() {
        fs::remove_file(&note).map_err(|error| denied(function, "remove", &note, error))?;
    }
    Ok(machine.bus().function(&function.address)?.driver)
}

/// Holds the earlier driver's name. Like the binding itself, it lasts until the next boot.
fn note_path(machine: &dyn Machine, function: &Function) -> PathBuf {
    machine.root().join("run/ixyctl").join(&function.address)
}

fn release(machine: &dyn Machine, function: &Function) -> Result<()> {
    let driver = function.path.join("driver");
    if driver.exists() {
        store(machine, function, &driver.join("unbind"), &function.address)?;
    }
    Ok(())
}

fn attach(machine: &dyn Machine, function: &Function, driver: &str) -> Result<()> {
    store(machine, function, &machine.driver_directory(driver).join("bind"), &function.address)
}

fn ensure_loaded(machine: &dyn Machine, driver: &str) -> Result<()> {
    if machine.driver_directory(driver).exists() {
        return Ok(());
    }
    machine.load_module(driver).map_err(|error| {
        Error::os(driver, "load the module", error)
            .with_remedy("run ixyctl as root, on a kernel that has this module")
    })
}

fn store(machine: &dyn Machine, function: &Function, path: &Path, text: &str) -> Result<()> {
    machine.store(path, text).map_err(|error| denied(function, "write", path, error))
}

fn denied(function: &Function, verb: &str, path: &Path, error: std::io::Error) -> Error {
    let error = Error::os(&function.address, &format!("{verb} {}", path.display()), error);
    match error.kind() {
        ErrorKind::PermissionDenied => error.with_remedy("run ixyctl as root"),
        _ => error.with_remedy("`dmesg` may say why"),
    }
}

fn name_of(driver: Option<&str>) -> &str {
    driver.unwrap_or("no driver")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fake::{BRIDGE, Fake, LEFT, OTHER_MAKE, RIGHT};

    fn transcript(action: impl FnOnce(Say) -> Result<()>) -> String {
        let mut lines = Vec::new();
        let result = action(&mut |line| {
            lines.push(line);
            Ok(())
        });
        lines.extend(result.err().map(|error| format!("error: {error}")));
        lines.join("\n")
    }

    fn bound(fake: &Fake, addresses: &[&str], force: bool) -> String {
        let addresses: Vec<_> = addresses.iter().map(ToString::to_string).collect();
        transcript(|say| bind(fake, &addresses, None, force, say))
    }

    fn unbound(fake: &Fake, address: &str) -> String {
        transcript(|say| unbind(fake, &[address.into()], say))
    }

    #[test]
    fn the_earlier_driver_is_remembered_over_a_second_bind() {
        let fake = Fake::server();
        fake.set_driver(LEFT, Some("pci-stub"));
        assert!(bound(&fake, &[LEFT, "3:0.0"], false).contains("it had pci-stub"));
        assert!(bound(&fake, &[LEFT], false).contains("already bound"));
        assert_eq!(fake.driver(LEFT).unwrap(), VFIO);
        assert_eq!(unbound(&fake, LEFT), format!("{LEFT}: bound to pci-stub"));
        assert_eq!(unbound(&fake, LEFT), format!("{LEFT}: already bound to pci-stub"));
    }

    #[test]
    fn a_released_record_still_names_the_earlier_driver() {
        let fake = Fake::server();
        fake.load_module("pci-stub").unwrap();
        fake.set_driver(LEFT, Some(VFIO));
        let record = include_str!("../../../tests/releases/720c23c/binding");
        fake.write(format!("run/ixyctl/{LEFT}"), record);
        assert_eq!(unbound(&fake, LEFT), format!("{LEFT}: bound to pci-stub"));
    }

    #[test]
    fn a_port_that_had_no_driver_gets_none() {
        let fake = Fake::server();
        fake.set_driver(LEFT, None);
        bound(&fake, &[LEFT], false);
        assert_eq!(unbound(&fake, LEFT), format!("{LEFT}: bound to no driver"));
    }

    #[test]
    fn the_kernel_chooses_after_another_tool_bound_the_port() {
        let fake = Fake::server();
        fake.set_driver(LEFT, Some(VFIO));
        assert_eq!(unbound(&fake, LEFT), format!("{LEFT}: bound to ixgbe"));
    }

    #[test]
    fn a_sibling_blocks_the_group_and_the_bridge_does_not() {
        let fake = Fake::server();
        let said = bound(&fake, &[LEFT], false);
        let obstacle = format!(
            "{LEFT}: shares IOMMU group 12 with {RIGHT}, which is bound to ixgbe; \
             run `ixyctl bind {RIGHT}`"
        );
        assert!(said.ends_with(&obstacle), "{said}");
        assert!(!bound(&fake, &[RIGHT], false).contains("not usable"));
    }

    #[test]
    fn an_interface_in_use_is_refused_unless_forced() {
        type Use = fn(&mut Fake);
        let uses: [(Use, &str); 6] = [
            (|fake| fake.addresses.push(("eth1:0".into(), [10, 0, 0, 1].into())), "10.0.0.1"),
            (|fake| fake.write("proc/net/route", "Iface\tDestination\neth1\t0\n"), "has a route"),
            (|fake| fake.write("proc/net/ipv6_route", "00 00 00 00   eth1\n"), "has a route"),
            (|fake| fake.write_in(RIGHT, "net/eth1/upper_bond0", ""), "eth1 carries bond0"),
            (|fake| fake.write_in(RIGHT, "virtfn0", ""), "virtual functions"),
            (|fake| fs::remove_dir_all(fake.device(RIGHT).join("net/eth1")).unwrap(), "namespace"),
        ];
        for (put_to_use, cause) in uses {
            let mut fake = Fake::server();
            put_to_use(&mut fake);
            let said = bound(&fake, &[LEFT, RIGHT], false);
            assert!(said.contains(cause) && said.contains("--force"), "{said}");
            assert_eq!(fake.driver(LEFT).unwrap(), "ixgbe", "the idle port was taken");
            bound(&fake, &[RIGHT], true);
            assert_eq!(fake.driver(RIGHT).unwrap(), VFIO);
        }
    }

    #[test]
    fn another_interfaces_address_and_route_are_no_obstacle() {
        let mut fake = Fake::server();
        fake.addresses.push(("eth10".into(), [10, 0, 0, 1].into()));
        fake.write("proc/net/route", "eth10\t0\n");
        bound(&fake, &[RIGHT], false);
        assert_eq!(fake.driver(RIGHT).unwrap(), VFIO);
    }

    #[test]
    fn only_network_cards_behind_an_iommu_are_bound() {
        let fake = Fake::server();
        assert!(bound(&fake, &[OTHER_MAKE], false).contains("not a supported"));
        assert!(bound(&fake, &[BRIDGE], true).contains("not a network card"));
        assert!(bound(&fake, &["09:00.0"], true).contains("no such PCI device"));
        fake.write_in(LEFT, "iommu_group/name", "vfio-noiommu\n");
        assert!(bound(&fake, &[LEFT], true).contains("no IOMMU"));
    }

    #[test]
    fn a_failed_bind_is_undone() {
        let mut fake = Fake::server();
        fake.refusing_driver = Some(VFIO);
        assert!(bound(&fake, &[LEFT], false).starts_with("error: "));
        assert_eq!(fake.driver(LEFT).unwrap(), "ixgbe");
    }

    #[test]
    fn a_port_in_use_is_not_unbound() {
        let mut fake = Fake::server();
        bound(&fake, &[LEFT], false);
        fake.busy_group = Some(12);
        assert!(unbound(&fake, LEFT).contains("in use"));
        assert_eq!(fake.driver(LEFT).unwrap(), VFIO);
    }

    #[test]
    fn an_unknown_user_changes_nothing() {
        let fake = Fake::server();
        let said = transcript(|say| bind(&fake, &[LEFT.into()], Some("no one"), false, say));
        assert!(said.contains("no such user"), "{said}");
        assert_eq!(fake.driver(LEFT).unwrap(), "ixgbe");
    }
}
