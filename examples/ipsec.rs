//! An IPsec gateway: ESP tunnels with AES-GCM, as a bump in the wire between two ports.
//!
//! ```text
//! ipsec
//! ipsec af_packet:lan af_packet:wan --keys tunnels.conf --workers 2
//! ```
//!
//! `docs/ipsec.md` describes the file.
#![forbid(unsafe_code)]

#[path = "ipsec/mod.rs"]
mod ipsec;

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::Arc;

use ipsec::database::Database;
use ipsec::gateway::Gateway;
use ipsec::key_file::{self, Config};
use ipsec::state_file::StateFile;
use ixy_nf::HandlerResult;
use ixy_nf::cli::{self, clap};
use ixy_nf::net::SettingsFile;

const LONGEST_KEY_FILE_MIB: u32 = 16;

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
    let config = key_file::parse(&SettingsFile::read(path, LONGEST_KEY_FILE_MIB)?)?;
    config.warning.iter().for_each(|warning| tracing::warn!("{warning}"));
    if path.metadata().is_ok_and(|file| file.mode() & 0o044 != 0) {
        tracing::warn!("others can read the keys; run `chmod 600 {}`", path.display());
    }
    Ok(config)
}

fn demonstration() -> ixy_nf::Result<Config> {
    let [out, back] = [(); 2].map(|()| fastrand::u128(..));
    let text = format!(
        "tunnel demo 203.0.113.1 203.0.113.2
           out 0x1001 {out:032x} 00000001
           in  0x1002 {back:032x} 00000002
         protect any any via demo"
    );
    key_file::parse(&SettingsFile::new("the demonstration", text))
}

fn run(mut options: Options) -> HandlerResult {
    let (config, state) = match &options.keys {
        Some(keys) => {
            options.common.ensure_unused(keys)?;
            let config = read_keys(keys)?;
            let given = options.state.take().map(|path| vec![path]);
            let state =
                given.unwrap_or_else(|| StateFile::paths_for(keys)).into_iter().map(|path| {
                    options.common.ensure_unused(&path)?;
                    StateFile::open(&path)
                });
            (config, state.collect::<Result<_, _>>()?)
        }
        None if options.common.ports.is_empty() => (demonstration()?, Vec::new()),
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
