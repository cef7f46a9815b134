//! The five programs of the SCR paper, on any number of workers, with the verdicts of one.
//!
//! ```text
//! stateful port-knock af_packet:eth0 af_packet:eth1 --workers 2 --knock 7000,8000,9000
//! ```
//!
//! The paper's deployment is two runs, with a link between them:
//!
//! ```text
//! stateful port-knock af_packet:outside af_packet:link --sequence-for 2
//! stateful port-knock af_packet:link af_packet:inside --sequenced --workers 2
//! ```
#![forbid(unsafe_code)]

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::fmt::{self, Display};
use std::time::Duration;

use clap::builder::RangedU64ValueParser;
use ixy_nf::scr::programs::*;
use ixy_nf::scr::{self, Program};
use ixy_nf::{Context, FrameMut, HandlerResult, Verdict, cli};

/// Runs a stateful program between pairs of ports, and reports what it found.
#[derive(clap::Parser)]
struct Options {
    program: Name,

    #[command(flatten)]
    common: cli::Args,

    /// Keep one copy of the state, at which the workers take turns, in place of a copy each
    #[arg(long, conflicts_with_all = ["sequence_for", "sequenced"])]
    in_turns: bool,

    /// Be the sequencer for N workers: send every frame out of the last port, with its history
    #[arg(long, value_name = "N", conflicts_with = "sequenced")]
    sequence_for: Option<usize>,

    /// Receive a sequencer's frames, on a queue for each worker, and forward the original ones
    #[arg(long)]
    sequenced: bool,

    /// Entries in each of the program's tables
    #[arg(long, value_name = "N", default_value_t = DdosConfig::default().capacity)]
    #[arg(value_parser = RangedU64ValueParser::<usize>::new().range(1..=1 << 31))]
    capacity: usize,

    /// Forget a source or flow after this much silence; for ddos, the length of a window
    #[arg(long, value_name = "SECONDS", value_parser = clap::value_parser!(u64).range(1..))]
    timeout: Option<u64>,

    /// ddos: the packets that a source may send in one window
    #[arg(long, value_name = "PACKETS", default_value_t = DdosConfig::default().limit)]
    limit: u64,

    /// heavy-hitter: the size from which a flow is heavy
    #[arg(long, value_name = "BYTES", default_value_t = HeavyHitterConfig::default().threshold)]
    threshold: u64,

    /// conntrack: refuse connections whose handshake was not seen
    #[arg(long)]
    strict: bool,

    /// token-bucket: each flow's packets per second [default: one in 1024 ns]
    #[arg(long, value_name = "PPS", value_parser = clap::value_parser!(u32).range(1..))]
    rate: Option<u32>,

    /// token-bucket: the tokens in a full bucket
    #[arg(long, value_name = "PACKETS", default_value_t = TokenBucketConfig::default().depth)]
    depth: u32,

    /// port-knock: the TCP ports to knock on
    #[arg(long, value_name = "LIST", value_delimiter = ',', default_value = "100,101,102")]
    knock: Vec<u16>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Name {
    /// Drop what a source sends beyond --limit
    Ddos,
    /// Pass everything, and report the flows that reach --threshold
    HeavyHitter,
    /// Follow TCP connections, and drop invalid segments
    Conntrack,
    /// Hold each flow to --rate
    TokenBucket,
    /// Pass a source's TCP once it has knocked, and drop everything else
    PortKnock,
}

/// A program as this example runs it.
trait Filter: Program<Verdict: Send> {
    /// The cause under which a frame is dropped, if it is.
    fn objection(verdict: Option<&Self::Verdict>) -> Option<&'static str>;
    fn findings(&self) -> Findings;
}

impl Filter for Ddos {
    fn objection(verdict: Option<&Action>) -> Option<&'static str> {
        (verdict == Some(&Action::Drop)).then_some("over_limit")
    }

    fn findings(&self) -> Findings {
        Findings::new(self.tracked(), "packets of blocked sources", self.blocked())
    }
}

impl Filter for HeavyHitter {
    fn objection(_heavy: Option<&bool>) -> Option<&'static str> {
        None
    }

    fn findings(&self) -> Findings {
        Findings::new(self.tracked(), "bytes of heavy flows", self.heavy())
    }
}

impl Filter for Conntrack {
    fn objection(state: Option<&Option<TcpState>>) -> Option<&'static str> {
        (state == Some(&None)).then_some("invalid")
    }

    fn findings(&self) -> Findings {
        let mut states = BTreeMap::new();
        self.connections().for_each(|(_, state)| *states.entry(state).or_default() += 1);
        Findings::new(self.tracked(), "connections by state", states)
    }
}

impl Filter for TokenBucket {
    fn objection(verdict: Option<&Action>) -> Option<&'static str> {
        (verdict == Some(&Action::Drop)).then_some("over_rate")
    }

    fn findings(&self) -> Findings {
        Findings::new(self.tracked(), "drops of policed flows", self.policed())
    }
}

impl Filter for PortKnock {
    fn objection(verdict: Option<&Action>) -> Option<&'static str> {
        match verdict {
            Some(Action::Pass) => None,
            Some(Action::Drop) => Some("not_admitted"),
            None => Some("not_tcp"),
        }
    }

    fn findings(&self) -> Findings {
        Findings::new(self.tracked(), "admitted sources", self.admitted().map(|source| (source, 1)))
    }
}

/// What the program's tables hold at the end.
#[derive(Default, serde::Serialize)]
struct Findings {
    tracked: usize,
    finding: &'static str,
    found: usize,
    largest: Vec<(String, u64)>,
}

impl Findings {
    const SHOWN: usize = 10;

    fn new(
        tracked: usize,
        finding: &'static str,
        all: impl IntoIterator<Item = (impl Display, u64)>,
    ) -> Self {
        let mut all: Vec<_> = all.into_iter().collect();
        all.sort_by_key(|&(_, amount)| Reverse(amount));
        let largest =
            all.iter().take(Self::SHOWN).map(|(name, amount)| (name.to_string(), *amount));
        Self { tracked, finding, found: all.len(), largest: largest.collect() }
    }
}

impl Display for Findings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { tracked, finding, found, largest } = self;
        writeln!(f, "{tracked} tracked; {finding} ({} of {found}):", largest.len())?;
        largest.iter().try_for_each(|(name, amount)| writeln!(f, "{amount:>14}  {name}"))
    }
}

fn act<P: Filter>(_: &mut FrameMut<'_>, verdict: Option<&P::Verdict>, cx: &mut Context) -> Verdict {
    P::objection(verdict).map_or(Verdict::Send(cx.paired_port()), Verdict::Drop)
}

fn run<P: Filter>(options: &Options, program: P) -> HandlerResult {
    let (args, mut config) = (&options.common, scr::Config::default());
    config.in_turns = options.in_turns;
    if let Some(workers) = options.sequence_for {
        return args.watch(scr::start_sequencer::<P>(args.builder(), workers, &config)?);
    }
    // There is no final state only if the run has failed, which is reported.
    if options.sequenced {
        let (running, state) = scr::start_sequenced(args.builder(), program, &config, act::<P>)?;
        return args.watch_with(running, |_| state.get().map(P::findings).unwrap_or_default());
    }
    let (running, controller) = scr::start(args.builder().open()?, program, &config, act::<P>)?;
    args.watch_with(running, |_| controller.inspect(P::findings).unwrap_or_default())
}

fn main() -> std::process::ExitCode {
    cli::main(|args: Options| {
        let timeout_or = |default| args.timeout.map_or(default, Duration::from_secs);
        match args.program {
            Name::Ddos => {
                let mut config = DdosConfig::default();
                (config.capacity, config.limit) = (args.capacity, args.limit);
                config.window = timeout_or(config.window);
                run(&args, Ddos::new(&config))
            }
            Name::HeavyHitter => {
                let mut config = HeavyHitterConfig::default();
                (config.capacity, config.threshold) = (args.capacity, args.threshold);
                config.idle_timeout = timeout_or(config.idle_timeout);
                run(&args, HeavyHitter::new(&config))
            }
            Name::Conntrack => {
                let mut config = ConntrackConfig::default();
                (config.capacity, config.pick_up) = (args.capacity, !args.strict);
                config.established_timeout = timeout_or(config.established_timeout);
                run(&args, Conntrack::new(&config))
            }
            Name::TokenBucket => {
                let mut config = TokenBucketConfig::default();
                (config.capacity, config.depth) = (args.capacity, args.depth);
                config.interval =
                    args.rate.map_or(config.interval, |rate| Duration::from_secs(1) / rate);
                config.idle_timeout = timeout_or(config.idle_timeout);
                run(&args, TokenBucket::new(&config))
            }
            Name::PortKnock => {
                let mut config = PortKnockConfig::default();
                (config.capacity, config.ports) = (args.capacity, args.knock.clone());
                config.idle_timeout = timeout_or(config.idle_timeout);
                run(&args, PortKnock::new(&config))
            }
        }
    })
}
