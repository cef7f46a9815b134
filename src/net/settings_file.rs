//! Text files with one setting on each line.

use std::fmt;
use std::fs::File;
use std::io::Read;
use std::path::Path;

use crate::{Error, ErrorKind, Result};

/// A file of settings, as people save them: with any line ends, in UTF-8 or, with a byte-order mark,
/// UTF-16. Comments start with `#` or `;`, and may be in any encoding.
///
/// ```
/// let file = ixy_nf::net::SettingsFile::new("rules", "\u{feff}# Web\r\n\tallow tcp  # all\r\n");
/// assert_eq!(file.lines().collect::<Vec<_>>(), [(2, "allow tcp")]);
/// assert_eq!(file.error(2, "too lax").to_string(), "rules: line 2: too lax");
/// ```
pub struct SettingsFile {
    name: String,
    text: String,
}

impl SettingsFile {
    /// Reads a file or a pipe of at most `limit_mib` MiB.
    ///
    /// # Errors
    ///
    /// If it cannot be read, or is longer.
    pub fn read(path: impl AsRef<Path>, limit_mib: u32) -> Result<Self> {
        let (name, limit) = (path.as_ref().display(), u64::from(limit_mib) << 20);
        let failed = |error| Error::os(&name, "read it", error);
        let (file, mut bytes) = (File::open(&path).map_err(failed)?, Vec::new());
        let stated = file.metadata().map_err(failed)?.len();
        if stated <= limit {
            bytes.try_reserve_exact(stated as usize).map_err(|error| failed(error.into()))?;
            file.take(limit + 1).read_to_end(&mut bytes).map_err(failed)?;
        }
        if stated.max(bytes.len() as u64) > limit {
            let error =
                Error::new(ErrorKind::InvalidInput, name, format!("it is over {limit_mib} MiB"));
            return Err(error.with_remedy("check that this is the right file"));
        }
        Ok(Self::new(name, bytes))
    }

    /// A file with these bytes. Errors call it `name`.
    pub fn new(name: impl fmt::Display, bytes: impl Into<Vec<u8>>) -> Self {
        let utf16 = |bytes: &[u8], unit: fn([u8; 2]) -> u16| {
            let units = char::decode_utf16(bytes.as_chunks().0.iter().copied().map(unit));
            units.map(|letter| letter.unwrap_or(char::REPLACEMENT_CHARACTER)).collect()
        };
        let bytes = bytes.into();
        let text = match bytes[..] {
            [0xff, 0xfe, ..] => utf16(&bytes, u16::from_le_bytes),
            [0xfe, 0xff, ..] => utf16(&bytes, u16::from_be_bytes),
            _ => String::from_utf8(bytes)
                .unwrap_or_else(|error| String::from_utf8_lossy(error.as_bytes()).into_owned()),
        };
        Self { name: name.to_string(), text }
    }

    /// Each line that says something, with its number, and without its comment and outer space.
    pub fn lines(&self) -> impl Iterator<Item = (usize, &str)> {
        let lines = self.text.lines().flat_map(|line| line.trim_end_matches('\r').split('\r'));
        // Files that were joined have byte-order marks in the middle.
        let is_space = |letter: char| letter.is_whitespace() || letter == '\u{feff}';
        let said = lines
            .filter_map(move |line| Some(line.split(['#', ';']).next()?.trim_matches(is_space)));
        (1..).zip(said).filter(|(_, line)| !line.is_empty())
    }

    /// An error that names the file and a line.
    pub fn error(&self, line: usize, cause: impl fmt::Display) -> Error {
        Error::new(ErrorKind::InvalidInput, &self.name, format_args!("line {line}: {cause}"))
    }
}

/// The file's name.
impl fmt::Display for SettingsFile {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.name)
    }
}

/// The text is left out, since it may hold keys.
impl fmt::Debug for SettingsFile {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("SettingsFile").field("name", &self.name).finish_non_exhaustive()
    }
}
