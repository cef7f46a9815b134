//! Keeping a program's own files apart from those of its ports.

use std::path::Path;

use super::Args;
use crate::Result;
use crate::invalid;
use crate::port::Target;

impl Args {
    /// Checks a file that the program itself will read or write. Call it before opening the ports.
    ///
    /// # Errors
    ///
    /// A port replays that file or writes to it, under whatever name.
    pub fn ensure_unused(&self, file: impl AsRef<Path>) -> Result<()> {
        let file = file.as_ref();
        let is_used =
            self.ports.iter().flat_map(|name| Target::parse(name)).any(|port| match port {
                #[cfg(feature = "emu")]
                Target::Emu(options) => options.uses(file),
                _ => false,
            });
        if is_used {
            let error = invalid(file.display(), "it is also the capture of a port");
            return Err(error.with_remedy("name another file"));
        }
        Ok(())
    }
}
