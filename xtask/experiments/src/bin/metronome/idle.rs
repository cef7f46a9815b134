//! An idle forwarder between two veth pairs, in a network namespace of its own.

use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use ixy_experiments::Table;
use ixy_nf::metronome::Config;
use ixy_nf::{Poll, Runner};
use nix::time::ClockId;

use crate::trial::forwarder;

const SETTLING: Duration = Duration::from_millis(100);
const LENGTH: Duration = Duration::from_secs(2);
const SET_UP: &str = r#"
    echo 1 >/proc/sys/net/ipv6/conf/default/disable_ipv6
    for side in left right; do
        ip link add $side up type veth peer name $side-peer
        ip link set $side-peer up
    done
    exec "$0" --in-namespace
"#;

pub fn run() -> Result<()> {
    let status = Command::new("unshare")
        .args(["--map-root-user", "--net", "sh", "-ec", SET_UP])
        .arg(std::env::current_exe()?)
        .status()
        .context("cannot run unshare; install util-linux")?;
    ensure!(status.success(), "the idle part failed; it needs iproute2 and user namespaces");
    Ok(())
}

pub fn measure() -> Result<()> {
    let mut never_parks = Config::default();
    never_parks.park_after = None;
    let mut table = Table::new(["Three workers", "CPU of the whole process, % of a core"]);
    for (name, config) in [("Metronome", Config::default()), ("Without parking", never_parks)] {
        let builder = Runner::builder().ports(["af_packet:left", "af_packet:right"]);
        let runner = builder.workers(3).poll(Poll::Metronome(config)).open()?;
        let running = runner.start(|_| forwarder(0))?;
        std::thread::sleep(SETTLING);
        let cpu_time = || ClockId::CLOCK_PROCESS_CPUTIME_ID.now().map(Duration::from);
        let (start, cpu_before) = (Instant::now(), cpu_time()?);
        std::thread::sleep(LENGTH);
        let share = (cpu_time()? - cpu_before).div_duration_f64(start.elapsed());
        running.handle().stop();
        running.join()?;
        table.row([name.to_string(), format!("{:.3}", 100.0 * share)]);
    }
    println!("{table}");
    Ok(())
}
