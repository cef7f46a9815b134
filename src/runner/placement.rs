//! Which core each worker runs on.

use std::fs;

use nix::sched::{CpuSet, sched_getaffinity, sched_setaffinity};
use nix::unistd::Pid;

use crate::{Error, Result, invalid};

const THIS_THREAD: Pid = Pid::from_raw(0);

/// Parses a list of cores as Linux writes it: `0,2,4-7`.
pub(crate) fn parse_cores(list: &str) -> Option<Vec<usize>> {
    let mut cores = Vec::new();
    for range in list.trim().split(',') {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        let (first, last): (usize, usize) = (first.trim().parse().ok()?, last.trim().parse().ok()?);
        if first > last || last >= CpuSet::count() {
            return None;
        }
        cores.extend(first..=last);
    }
    Some(cores)
}

/// The cores that threads started from this one inherit.
pub(super) fn allowed_cores() -> Vec<usize> {
    let Ok(set) = sched_getaffinity(THIS_THREAD) else { return Vec::new() };
    (0..CpuSet::count()).filter(|&core| set.is_set(core) == Ok(true)).collect()
}

/// A core for each worker on the NIC's `node`, or none if it has too few.
pub(super) fn cores_near(node: u32, workers: usize) -> Vec<usize> {
    let list = fs::read_to_string(format!("/sys/devices/system/node/node{node}/cpulist"));
    let near = list.ok().and_then(|list| parse_cores(&list)).unwrap_or_default();
    choose(&near, &allowed_cores(), workers)
}

/// Takes the highest cores, since the system's own work gathers on the lowest.
fn choose(near: &[usize], allowed: &[usize], workers: usize) -> Vec<usize> {
    let usable = near.iter().rev().filter(|core| allowed.contains(core));
    let cores: Vec<_> = usable.copied().take(workers).collect();
    if cores.len() == workers { cores } else { Vec::new() }
}

/// Tries each core from a thread of its own. Isolated cores are usable though not inherited.
pub(super) fn check_cores(cores: &[usize]) -> Result<()> {
    let probe = || cores.iter().try_for_each(|&core| pin(core));
    std::thread::scope(|scope| {
        let thread = std::thread::Builder::new().spawn_scoped(scope, probe);
        let thread = thread.map_err(|error| Error::os("cores", "start a thread", error))?;
        thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    })
}

/// Ties the calling thread to `core`.
pub(super) fn pin(core: usize) -> Result<()> {
    let mut set = CpuSet::new();
    set.set(core).and_then(|()| sched_setaffinity(THIS_THREAD, &set)).map_err(|_| {
        invalid(format_args!("core {core}"), "does not exist, or this process may not use it")
            .with_remedy("`lscpu` lists the cores")
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn core_lists_parse_as_in_linux() {
        assert_eq!(parse_cores("0,2,4-6\n"), Some(vec![0, 2, 4, 5, 6]));
        for bad in ["", "1,", "3-1", "-1", "a", "0-99999999999"] {
            assert_eq!(parse_cores(bad), None, "{bad:?}");
        }
    }

    #[test]
    fn workers_take_allowed_cores_of_the_node_or_float() {
        assert_eq!(choose(&[4, 5, 6, 7], &[0, 4, 5, 6], 2), [6, 5]);
        assert!(choose(&[4, 5, 6, 7], &[0, 4, 5, 6], 4).is_empty());
    }
}
