//! Habits of real cards that a well-behaved model would not have.

use std::ops::RangeInclusive;
use std::time::Duration;
use std::{fmt, io};

/// A habit that Intel's drivers put up with, for [`NicBuilder::quirks`](crate::NicBuilder::quirks).
///
/// Unlike a [`Fault`](crate::Fault), none of them excuses a driver that fails. A chip ignores those
/// of the other chip.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Quirk {
    /// The link takes up to half a second to come up, or a whole one on the X710.
    SlowLink,
    /// A damaged frame follows one good frame in 64.
    NoisyCable,
    /// The card is as an earlier driver may leave it: its link is held down or in another mode, and
    /// an X710 has a low frame limit, double VLAN, symmetric hashing, pause and traffic classes.
    Leftovers,
    /// The 82599's module answers only some seconds after power-on.
    SlowModule,
    /// With an odd seed, the 82599's optics are a module for 1 Gbit/s.
    GigabitModule,
    /// The 82599's link reads as up for a moment while it is down.
    Crosstalk,
    /// Once the 82599 has lost its link, a queue with frames in it stands still until a reset.
    StrandedTransmit,
    /// The X710's erratum 28: enabling a vector that is enabled loses its pending events.
    LostEvents,
    /// The X710's firmware now and then answers late, is busy, or refuses a command.
    FlakyFirmware,
    /// The X710 ignores a new frame limit while its link is down.
    LateMacConfig,
    /// A reset of the X710's function takes up to 150 ms.
    SlowReset,
    /// The X710's `QTX_HEAD` does not follow its queue.
    StaleHead,
}

const NAMES: [(Quirk, &str); 12] = [
    (Quirk::SlowLink, "slow-link"),
    (Quirk::NoisyCable, "noisy-cable"),
    (Quirk::Leftovers, "leftovers"),
    (Quirk::SlowModule, "slow-module"),
    (Quirk::GigabitModule, "gigabit-module"),
    (Quirk::Crosstalk, "crosstalk"),
    (Quirk::StrandedTransmit, "stranded-transmit"),
    (Quirk::LostEvents, "lost-events"),
    (Quirk::FlakyFirmware, "flaky-firmware"),
    (Quirk::LateMacConfig, "late-mac-config"),
    (Quirk::SlowReset, "slow-reset"),
    (Quirk::StaleHead, "stale-head"),
];

impl Quirk {
    /// Every quirk that this version knows.
    pub fn all() -> impl Iterator<Item = Self> {
        NAMES.into_iter().map(|(quirk, _)| quirk)
    }

    /// Reads `all`, `none`, or names joined by `+`, such as `slow-link+crosstalk`.
    ///
    /// # Errors
    ///
    /// A name is unknown.
    pub fn parse_list(text: &str) -> io::Result<Vec<Self>> {
        let mut quirks = Vec::new();
        for name in text.split('+').map(|name| name.trim().to_ascii_lowercase()) {
            match NAMES.into_iter().find(|&(_, known)| known == name) {
                Some((quirk, _)) => quirks.push(quirk),
                None if name == "all" => quirks.extend(Self::all()),
                None if name == "none" => {}
                None => {
                    let known = NAMES.map(|(_, name)| name).join(", ");
                    let text = format!(
                        "there is no quirk {name:?}; give all, or join with + any of {known}"
                    );
                    return Err(io::Error::new(io::ErrorKind::InvalidInput, text));
                }
            }
        }
        Ok(quirks)
    }
}

impl fmt::Display for Quirk {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(NAMES[*self as usize].1)
    }
}

/// The quirks in force, and the dice that say when they strike.
pub(crate) struct Quirks {
    set: u32,
    pub seed: u64,
    pub dice: fastrand::Rng,
}

impl Quirks {
    pub fn new(quirks: impl IntoIterator<Item = Quirk>, seed: u64) -> Self {
        let set = quirks.into_iter().fold(0, |set, quirk| set | 1 << quirk as u32);
        Self { set, seed, dice: fastrand::Rng::with_seed(seed) }
    }

    #[inline]
    pub fn has(&self, quirk: Quirk) -> bool {
        self.set >> quirk as u32 & 1 != 0
    }

    /// True one time in `odds`, if the quirk is in force.
    #[inline]
    pub fn strikes(&mut self, quirk: Quirk, odds: u32) -> bool {
        self.has(quirk) && self.dice.u32(..odds) == 0
    }

    /// A time within a range of milliseconds, if the quirk is in force.
    pub fn time(&mut self, quirk: Quirk, millis: RangeInclusive<u64>) -> Option<Duration> {
        self.has(quirk).then(|| Duration::from_millis(self.dice.u64(millis)))
    }
}

/// How many kinds of damage both chips count: a bad CRC, a wrong length field, a frame that is too
/// short with a good CRC or with a bad one, and one that is too long with a bad CRC.
pub(crate) const KINDS_OF_DAMAGE: usize = 5;

#[cfg(test)]
mod tests {
    use super::Quirk;

    #[test]
    fn every_quirk_is_read_back_from_its_name() {
        let names: Vec<_> = Quirk::all().map(|quirk| quirk.to_string()).collect();
        assert_eq!(Quirk::parse_list(&names.join("+")).unwrap(), Quirk::parse_list("ALL").unwrap());
        assert_eq!(Quirk::parse_list("none").unwrap(), []);
        assert!(Quirk::parse_list("slow").unwrap_err().to_string().contains("slow-link"));
    }
}
