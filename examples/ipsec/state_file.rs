//! Sequence numbers that outlive the program, so that a restart neither repeats a nonce nor
//! accepts a replay.
//!
//! Each line is a key's fingerprint and the highest number that it may have been used with. Lines
//! have one length, which divides a sector, and are overwritten in place, so a crash tears none.

use std::collections::HashMap;
use std::fs::{File, TryLockError};
use std::io::{self, Read};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use ixy_nf::{Error, ErrorKind, Result};

const LINE_LEN: usize = 32;
const LONGEST: u64 = 64 << 20;

/// The line and the number of each fingerprint.
type Lines = HashMap<u64, (usize, u32)>;

/// It is locked while it is open.
pub struct StateFile {
    name: String,
    file: File,
    lines: Lines,
}

impl StateFile {
    pub fn open(path: &Path) -> Result<Self> {
        let name = path.display().to_string();
        let failed = |error: io::Error| {
            Error::os(&name, "keep sequence numbers in it", error)
                .with_remedy("name another file with --state")
        };
        let refuse =
            |cause, remedy| Error::new(ErrorKind::InvalidInput, &name, cause).with_remedy(remedy);
        let file = File::options().read(true).write(true).create(true).truncate(false).open(path);
        let file = file.map_err(failed)?;
        file.try_lock().map_err(|error| match error {
            TryLockError::WouldBlock => {
                refuse("another gateway is using it", "stop that one, or use other keys")
            }
            TryLockError::Error(error) => failed(error),
        })?;
        // A new file is only safe from a crash once its folder is on the disk.
        let folder = path.canonicalize().and_then(|path| File::open(path.with_file_name(".")));
        folder.and_then(|folder| folder.sync_all()).map_err(failed)?;
        let mut text = Vec::new();
        (&file).take(LONGEST).read_to_end(&mut text).map_err(failed)?;
        let lines = parse(&text).ok_or_else(|| {
            refuse("it is not a state file, or is damaged", "change all keys before removing it")
        })?;
        Ok(Self { name, file, lines })
    }

    /// The files for a key file. The numbers are kept beside its real self, so that every link to it
    /// finds them. If the link has a state file of its own, that stays in use too.
    pub fn paths_for(keys: &Path) -> Vec<PathBuf> {
        let real = |path: PathBuf| path.canonicalize().unwrap_or(path);
        let [beside_link, beside_target] = [keys.to_owned(), real(keys.to_owned())]
            .map(|keys| real(keys.with_added_extension("state")));
        if beside_link == beside_target || !beside_link.exists() {
            return vec![beside_target];
        }
        // The target may lie where nothing can be written, which is a good reason for a link.
        let is_usable = File::options().append(true).create(true).open(&beside_target).is_ok();
        [beside_link].into_iter().chain(is_usable.then_some(beside_target)).collect()
    }

    pub fn get(&self, fingerprint: u64) -> u32 {
        self.lines.get(&fingerprint).map_or(0, |&(_, number)| number)
    }

    /// Returns once the numbers are on the disk.
    pub fn set(&mut self, numbers: impl IntoIterator<Item = (u64, u32)>) -> Result<()> {
        let written = numbers.into_iter().try_for_each(|(fingerprint, number)| {
            let line = self.lines.get(&fingerprint).map_or(self.lines.len(), |&(line, _)| line);
            self.lines.insert(fingerprint, (line, number));
            let text = format!("{fingerprint:016x} {number:14}\n");
            self.file.write_all_at(text.as_bytes(), (line * LINE_LEN) as u64)
        });
        let synced = written.and_then(|()| self.file.sync_data());
        synced.map_err(|error| Error::os(&self.name, "save sequence numbers", error))
    }
}

pub fn parse(text: &[u8]) -> Option<Lines> {
    let (lines, []) = text.as_chunks::<LINE_LEN>() else { return None };
    let entries = lines.iter().enumerate().map(|(index, line)| {
        let (fingerprint, number) = str::from_utf8(line).ok()?.split_once(' ')?;
        Some((u64::from_str_radix(fingerprint, 16).ok()?, (index, number.trim().parse().ok()?)))
    });
    entries.collect::<Option<Lines>>().filter(|entries| entries.len() == lines.len())
}
