//! Ctrl-C, SIGTERM and SIGHUP. Their thread does nothing that can block, and lasts as long as the
//! process, so a second signal ends the program whatever else hangs.

use std::sync::Mutex;
use std::time::{Duration, Instant};
use std::{fs, io, thread};

use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use signal_hook::iterator::Signals;
use signal_hook::low_level::emulate_default_handler;

use super::systemd;
use crate::{RunHandle, lock};

/// The command that SIGHUP runs, in a program that has it.
const RELOAD: &str = "reload";
/// Tools such as `timeout` deliver a signal twice. Within this time it counts once.
const ECHO: Duration = Duration::from_millis(250);
/// A second signal leaves the program this long after the first to end in order.
const GRACE: Duration = Duration::from_secs(1);

struct State {
    is_listening: bool,
    runs: Vec<RunHandle>,
    first_signal: Option<Instant>,
}

static STATE: Mutex<State> =
    Mutex::new(State { is_listening: false, runs: Vec::new(), first_signal: None });

/// While this lives, signals reach the run.
pub(super) struct Subscription(RunHandle);

impl Subscription {
    pub fn new(run: &RunHandle) -> io::Result<Self> {
        let mut state = lock(&STATE);
        if !state.is_listening {
            let hangup_ends = !is_ignored(SIGHUP);
            let mut signals = Signals::new([SIGINT, SIGTERM, SIGHUP])?;
            let listen = move || signals.forever().for_each(|signal| obey(signal, hangup_ends));
            thread::Builder::new().name("ixy-signals".into()).spawn(listen)?;
        }
        (state.is_listening, state.first_signal) = (true, None);
        state.runs.push(run.clone());
        Ok(Self(run.clone()))
    }
}

impl Drop for Subscription {
    fn drop(&mut self) {
        lock(&STATE).runs.retain(|run| !run.is_same_run(&self.0));
    }
}

/// Whether the parent, such as `nohup`, has asked for `signal` to be ignored.
fn is_ignored(signal: i32) -> bool {
    let status = fs::read_to_string("/proc/self/status").unwrap_or_default();
    let mask = status.lines().find_map(|line| line.strip_prefix("SigIgn:"));
    let mask = mask.and_then(|mask| u64::from_str_radix(mask.trim(), 16).ok());
    mask.is_some_and(|mask| mask >> (signal - 1) & 1 == 1)
}

fn obey(signal: i32, hangup_ends: bool) {
    let mut state = lock(&STATE);
    if signal == SIGHUP {
        let reloadable: Vec<_> = state.runs.iter().filter(|run| run.has_command(RELOAD)).collect();
        reloadable.iter().for_each(|&run| start_reload(run.clone()));
        if !reloadable.is_empty() || !hangup_ends {
            return;
        }
    }
    state.runs.iter().for_each(RunHandle::stop);
    let since_first = state.first_signal.get_or_insert_with(Instant::now).elapsed();
    drop(state);
    if since_first > ECHO {
        thread::sleep(GRACE.saturating_sub(since_first));
        let _ = emulate_default_handler(signal);
    }
}

fn start_reload(run: RunHandle) {
    let reload = move || match systemd::reloading(|| run.command(&[RELOAD])) {
        Ok(answer) => tracing::info!("reloaded: {answer}"),
        Err(error) => tracing::warn!("cannot reload: {error}"),
    };
    if let Err(error) = thread::Builder::new().name("ixy-reload".into()).spawn(reload) {
        tracing::warn!("cannot start a thread to reload: {error}");
    }
}
