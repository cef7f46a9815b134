//! The chips that are modelled, and what can be plugged into them.

use std::str::FromStr;
use std::{fmt, io};

/// The chips that are modelled. They parse from, and display as, `82599` and `x710`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Chip {
    /// Intel's 82599, which `ixgbe` drives.
    I82599,
    /// Intel's X710, which `i40e` drives.
    X710,
}

impl fmt::Display for Chip {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::I82599 => "82599",
            Self::X710 => "x710",
        })
    }
}

impl FromStr for Chip {
    type Err = io::Error;

    fn from_str(name: &str) -> io::Result<Self> {
        [Self::I82599, Self::X710]
            .into_iter()
            .find(|chip| name.eq_ignore_ascii_case(&chip.to_string()))
            .ok_or_else(|| {
                let text = format!("there is no software {name:?}; choose 82599 or x710");
                io::Error::new(io::ErrorKind::InvalidInput, text)
            })
    }
}

/// What is in the cage of an 82599 whose device id says that it has one.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Module {
    /// A 10GBASE-SR transceiver, whose laser the driver has to turn on.
    #[default]
    Fibre,
    /// A passive direct-attach cable.
    DirectAttach,
    /// Nothing, so the link stays down.
    Absent,
    /// A 1000BASE-SX transceiver.
    GigabitFibre,
    /// A 1000BASE-T module.
    GigabitCopper,
}
