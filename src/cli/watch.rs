//! Seeing a run through: signals, progress and the summary.

use std::fmt::{self, Display};
use std::io::{self, Write, stderr, stdout};
use std::thread;
use std::time::Duration;

use serde::Serialize;

use super::args::Args;
use super::signals::Subscription;
use super::{progress, systemd};
use crate::console::{self, say};
use crate::port::Target;
use crate::{ControlServer, Error, HandlerResult, Report, RunHandle, Running};

impl Args {
    /// Waits for the end of a run, which Ctrl-C and SIGTERM bring about. So does SIGHUP, unless the
    /// run has a [command](RunHandle::add_command) named `reload`.
    ///
    /// Meanwhile it shows rates on standard error, serves `--metrics` and `--control`, and keeps
    /// systemd informed. Afterwards it prints the summary or `--json`.
    ///
    /// # Errors
    ///
    /// The run has failed, in which case the report is printed all the same.
    pub fn watch(&self, running: Running) -> HandlerResult {
        self.watch_with(running, |_| NoDetails {})
    }

    /// Like [`watch`](Self::watch), with findings of the program's own. `details` is called when
    /// the workers have ended. It is shown under the summary, or its fields join the JSON object.
    ///
    /// # Errors
    ///
    /// As for [`watch`](Self::watch).
    pub fn watch_with<D: Serialize + Display>(
        &self,
        running: Running,
        details: impl FnOnce(&Report) -> D,
    ) -> HandlerResult {
        let handle = running.handle();
        let signals = Subscription::new(&handle);
        let _signals = signals.map_err(|error| Error::os("signals", "catch them", error))?;
        self.follow(&handle)?;
        let outcome = running.join();
        let report = handle.report();
        let printed = self.print(&report, &details(&report));
        progress::hints(&report).filter(|_| !self.quiet).for_each(say);
        console::flush();
        outcome?;
        Ok(printed.map_err(|error| Error::os("standard output", "write the report", error))?)
    }

    /// Returns when the run has ended.
    fn follow(&self, run: &RunHandle) -> crate::Result<()> {
        #[cfg(feature = "metrics")]
        let _metrics = self.serve_metrics(run)?;
        let control = self.control.as_ref().map(|path| ControlServer::start(path, run.clone()));
        let _control = control.transpose()?;
        // A report can wait for a port that is being reset, and the watchdog must not.
        thread::scope(|scope| {
            let notifier = thread::Builder::new().name("ixy-systemd".into());
            (notifier.spawn_scoped(scope, || systemd::follow(run)))
                .map_err(|error| Error::os("runner", "start a thread", error))?;
            if self.quiet {
                run.wait(Duration::MAX);
            } else {
                progress::introduce(&run.report());
                progress::show(run);
            }
            Ok(())
        })
    }

    #[cfg(feature = "metrics")]
    fn serve_metrics(&self, handle: &RunHandle) -> crate::Result<Option<crate::MetricsServer>> {
        let Some(address) = &self.metrics else { return Ok(None) };
        let server = crate::MetricsServer::start(address, handle.clone())?;
        if !self.quiet {
            say(format_args!("metrics at http://{}/metrics", server.address()));
        }
        Ok(Some(server))
    }

    fn print<D: Serialize + Display>(&self, report: &Report, details: &D) -> io::Result<()> {
        #[derive(Serialize)]
        struct Joined<'a, D> {
            #[serde(flatten)]
            report: &'a Report,
            #[serde(flatten)]
            details: &'a D,
        }

        let text = if self.json {
            serde_json::to_string(&Joined { report, details })?
        } else {
            format!("{report}\n{details}").trim_end().to_owned()
        };
        console::flush();
        if self.captures_to_stdout() {
            // A closed standard error is no failure of the run.
            let _ = writeln!(stderr(), "{text}");
            return Ok(());
        }
        writeln!(stdout(), "{text}")
    }

    fn captures_to_stdout(&self) -> bool {
        self.ports.iter().flat_map(|name| Target::parse(name)).any(|port| port.writes_to_stdout())
    }
}

#[derive(Serialize)]
struct NoDetails {}

impl Display for NoDetails {
    fn fmt(&self, _: &mut fmt::Formatter<'_>) -> fmt::Result {
        Ok(())
    }
}
