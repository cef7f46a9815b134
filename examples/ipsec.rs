//! An IPsec gateway: ESP tunnels with AES-GCM, as a bump in the wire between two ports.
//!
//! ```text
//! ipsec
//! ipsec af_packet:lan af_packet:wan --keys tunnels.conf --workers 2
//! ```
//!
//! `docs/functions.md` describes the file.
#![forbid(unsafe_code)]

#[path = "ipsec/mod.rs"]
mod ipsec;

use std::fs::File;
use std::io::Read;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::Arc;

use ipsec::gateway::{Database, Gateway};
use ipsec::key_file::{self, Config};
use ipsec::state_file::StateFile;
use ixy_nf::cli::{self, clap};
use ixy_nf::{Error, ErrorKind, HandlerResult};

const LONGEST_KEY_FILE: u64 = 16 << 20;

/// Protects the traffic between an inside port, which is the first, and an outside port. With no
/// port, it encrypts generated traffic under a throwaway key.
#[derive(clap::Parser)]
struct Options {
    #[command(flatten)]
    common: cli::Args,

    /// The tunnels, their keys and the rules
    #[arg(long, value_name = "FILE")]
    keys: Option<PathBuf>,

    /// Where sequence numbers are kept between runs [default: the name of --keys, and .state]
    #[arg(long, value_name = "FILE", requires = "keys")]
    state: Option<PathBuf>,
}

fn read_keys(path: &Path) -> ixy_nf::Result<Config> {
    let mut text = Vec::new();
    let mode = File::open(path).and_then(|file| {
        (&file).take(LONGEST_KEY_FILE).read_to_end(&mut text)?;
        Ok(file.metadata()?.mode())
    });
    let mode = mode.map_err(|error| Error::os(path.display(), "read the keys", error))?;
    let invalid = |cause: String| Error::new(ErrorKind::InvalidInput, path.display(), cause);
    if text.len() as u64 == LONGEST_KEY_FILE {
        return Err(invalid("it is too long for a key file".into()));
    }
    let config = key_file::parse(&text).map_err(invalid)?;
    if mode & 0o044 != 0 {
        tracing::warn!("others can read the keys; run `chmod 600 {}`", path.display());
    }
    Ok(config)
}

fn demonstration() -> Result<Config, String> {
    let [out, back] = [(); 2].map(|()| fastrand::u128(..));
    let text = format!(
        "tunnel demo 203.0.113.1 203.0.113.2
           out 0x1001 {out:032x} 00000001
           in  0x1002 {back:032x} 00000002
         protect any any via demo"
    );
    key_file::parse(text.as_bytes())
}

fn run(mut options: Options) -> HandlerResult {
    let (config, state) = match &options.keys {
        Some(keys) => {
            options.common.ensure_unused(keys)?;
            let config = read_keys(keys)?;
            let state = options.state.take().unwrap_or_else(|| keys.with_added_extension("state"));
            options.common.ensure_unused(&state)?;
            (config, Some(StateFile::open(&state)?))
        }
        None if options.common.ports.is_empty() => (demonstration()?, None),
        None => return Err("there are no keys; name their file with --keys".into()),
    };
    let runner = options.common.builder().open()?;
    if runner.ports().len() != 2 {
        return Err("a gateway takes two ports: name the inside one, then the outside one".into());
    }
    let database = Arc::new(Database::new(config, state)?);
    let outcome = options.common.watch(runner.start(|_worker| Gateway::new(database.clone()))?);
    let saved = Arc::into_inner(database).map_or(Ok(()), Database::close);
    outcome?;
    Ok(saved?)
}

fn main() -> ExitCode {
    cli::main(run)
}
