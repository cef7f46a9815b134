//! Seeing a run through: signals, progress and the summary.

use std::fmt::{self, Display};
use std::io::{self, Write, stdout};
use std::thread;

use serde::Serialize;

use super::signals::Signals;
use super::{Args, progress, say};
use crate::port::Target;
use crate::{Error, HandlerResult, Report, RunHandle, Running};

impl Args {
    /// Waits for the end of a run, which Ctrl-C and SIGTERM bring about. Meanwhile it shows rates
    /// on standard error and serves `--metrics`; afterwards it prints the summary or `--json`.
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
        #[cfg(feature = "metrics")]
        let _server = self.serve_metrics(&handle)?;
        follow(&handle)?;
        let outcome = running.join();
        let report = handle.report();
        let printed = self.print(&report, &details(&report));
        progress::hints(&report).for_each(say);
        outcome?;
        Ok(printed.map_err(|error| Error::os("standard output", "write the report", error))?)
    }

    #[cfg(feature = "metrics")]
    fn serve_metrics(&self, handle: &RunHandle) -> crate::Result<Option<crate::MetricsServer>> {
        let Some(address) = &self.metrics else { return Ok(None) };
        let server = crate::MetricsServer::start(address, handle.clone())?;
        say(format_args!("metrics at http://{}/metrics", server.address()));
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
        if self.captures_to_stdout() {
            say(text);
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

fn follow(handle: &RunHandle) -> crate::Result<()> {
    let signals = Signals::catch().map_err(|error| Error::os("signals", "catch them", error))?;
    // A report can block behind a software NIC that writes to a full pipe; signals must not.
    thread::scope(|scope| {
        let watcher = thread::Builder::new().spawn_scoped(scope, || signals.stop_run(handle));
        watcher.map_err(|error| Error::os("signals", "start their thread", error))?;
        progress::show(handle);
        Ok(())
    })
}
