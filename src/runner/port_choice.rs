//! The ways to give a run a port, and opening a mix of them.

use std::ffi::OsString;
use std::fmt;
use std::sync::{Arc, Mutex};

use crate::port::{Opened, Target};
use crate::{Pool, Port, PortConfig, Result, invalid, lock};

#[derive(Debug, Clone)]
pub(super) enum PortChoice {
    Named(OsString),
    Own(Opener),
    #[cfg(feature = "emu")]
    Soft(crate::emu::SoftNic),
    #[cfg(feature = "emu")]
    ByHand(crate::emu::SoftNic),
}

type Open = Box<dyn FnOnce(&Pool, &PortConfig) -> Result<Port> + Send>;

/// A user's closure that opens a port, in a form that a builder can clone.
#[derive(Clone)]
pub(super) struct Opener(Arc<Mutex<Option<Open>>>);

impl Opener {
    pub fn new(open: impl FnOnce(&Pool, &PortConfig) -> Result<Port> + Send + 'static) -> Self {
        Self(Arc::new(Mutex::new(Some(Box::new(open)))))
    }

    fn open(&self, pool: &Pool, config: &PortConfig) -> Result<Port> {
        let open = lock(&self.0).take().ok_or_else(|| {
            invalid("runner", "a clone of these settings has already opened their port")
                .with_remedy("call `port_with` on each clone")
        })?;
        open(pool, config)
    }
}

impl fmt::Debug for Opener {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Opener").finish_non_exhaustive()
    }
}

/// The ports that the library opens itself, in their order.
pub(super) fn targets(choices: &[PortChoice]) -> Result<Vec<Target>> {
    let targets = choices.iter().filter_map(|choice| match choice {
        PortChoice::Named(name) => Some(Target::parse(name)),
        PortChoice::Own(_) => None,
        #[cfg(feature = "emu")]
        PortChoice::Soft(nic) => Some(Ok(Target::Built(nic.clone()))),
        #[cfg(feature = "emu")]
        PortChoice::ByHand(nic) => Some(Ok(Target::ByHand(nic.clone()))),
    });
    targets.collect()
}

/// Opens the user's own ports and then the `targets`, and returns all in the order of `choices`.
///
/// The targets come last because they may overwrite capture files.
pub(super) fn open_all(
    choices: &[PortChoice],
    targets: Vec<Target>,
    pool: &Pool,
    config: &PortConfig,
) -> Result<Vec<Opened>> {
    let mut own = Vec::new();
    for (index, choice) in choices.iter().enumerate() {
        if let PortChoice::Own(opener) = choice {
            own.push((index, opener.open(pool, config)?));
        }
    }
    let mut opened = Target::open_all(targets, pool, config)?;
    for (index, port) in own {
        opened.insert(index, (port, None));
    }
    Ok(opened)
}
