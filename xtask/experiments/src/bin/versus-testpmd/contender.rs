//! A forwarder between two hosts of its own. It is paused except while it is measured.

use std::process::{Command, Stdio};

use anyhow::{Context, Result};
use nix::sched::sched_getcpu;

use crate::netns::{Chain, ipv4};
use crate::pausable::Pausable;

/// Slots in every ring, on both sides.
pub const RING: usize = 2048;

#[derive(Clone, Copy, PartialEq)]
pub enum Program {
    Ours,
    Testpmd,
    /// Linux's own, which works on the hosts' core.
    Bridge,
}

/// How the hosts' interfaces are set. With their default offloads testpmd carries no TCP.
#[derive(Clone, Copy, PartialEq)]
pub enum Hosts {
    Untouched,
    OffloadsOff,
    OffloadsOffWithGro,
}

impl Program {
    pub fn label(self) -> &'static str {
        match self {
            Self::Ours => "ixy-nf",
            Self::Testpmd => "dpdk-testpmd",
            Self::Bridge => "Linux bridge",
        }
    }
}

impl Hosts {
    pub fn label(self) -> &'static str {
        match self {
            Self::Untouched => "untouched",
            Self::OffloadsOff => "tx off",
            Self::OffloadsOffWithGro => "tx off, gro on",
        }
    }
}

#[derive(Clone, Copy)]
pub struct Setup {
    pub program: Program,
    pub kind: &'static str,
    pub hosts: Hosts,
}

pub struct Contender {
    process: Option<Pausable>,
    pub chain: Chain,
}

impl Contender {
    pub fn start(setup: Setup, core: usize) -> Result<Self> {
        let chain = Chain::new();
        if setup.hosts != Hosts::Untouched {
            chain.disable_offloads();
        }
        if setup.hosts == Hosts::OffloadsOffWithGro {
            for host in [&chain.left, &chain.right] {
                host.run("ethtool -K eth0 gro on");
            }
            // A veth pair coalesces only what its sender could not have sent coalesced.
            for interface in ["left", "right"] {
                chain.middle.run(&format!("ethtool -K {interface} tso off"));
            }
        }
        if setup.program == Program::Bridge {
            chain.middle.run("ip link add name bridge up type bridge");
            for interface in ["left", "right"] {
                chain.middle.run(&format!("ip link set {interface} master bridge"));
            }
            chain.left.ping(ipv4(2))?;
            return Ok(Self { process: None, chain });
        }
        let mut command = command(&chain, setup, core)?;
        // testpmd runs until its input ends.
        command.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null());
        let contender = Self { process: Some(Pausable(command.spawn()?)), chain };
        contender
            .chain
            .left
            .ping(ipv4(2))
            .with_context(|| format!("{command:?} does not forward"))?;
        contender.process.iter().try_for_each(Pausable::pause).map(|()| contender)
    }

    /// Runs `work` while the forwarder runs.
    pub fn running<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        self.process.iter().try_for_each(Pausable::resume)?;
        let result = work();
        self.process.iter().try_for_each(Pausable::pause).and(result)
    }
}

/// The forwarding thread gets `core` to itself. The program's other threads share the caller's.
fn command(chain: &Chain, Setup { program, kind, .. }: Setup, core: usize) -> Result<Command> {
    let (mut command, other) = (chain.middle.command("env"), sched_getcpu()?);
    let arguments = if program == Program::Ours {
        command.arg(std::env::current_exe()?);
        format!("forward {kind}:left {kind}:right --cores {core} --ring-size {RING}")
    } else {
        let installed = Command::new("dpdk-testpmd").args(["--no-pci", "--help"]).output();
        installed.context("cannot run dpdk-testpmd; install Debian's dpdk and dpdk-dev")?;
        // The dispatcher would leave files in /sys/fs/bpf.
        command.arg("dpdk-testpmd").env("LIBXDP_SKIP_DISPATCHER", "1");
        let options = if kind == "af_packet" { format!(",framecnt={RING}") } else { String::new() };
        format!(
            "--no-pci --no-huge --no-shconf --no-telemetry -m 512 --lcores 0@{other},1@{core} \
             --vdev net_{kind}0,iface=left{options} --vdev net_{kind}1,iface=right{options} \
             -- --forward-mode io --total-num-mbufs 16384 --rxd {RING} --txd {RING} --no-mlockall"
        )
    };
    command.args(arguments.split_whitespace());
    Ok(command)
}
