//! The paper's deployment: both commands, and the Verilog sequencer in place of the first.

use std::fmt::Write;
use std::fs;
use std::net::IpAddr;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use etherparse::{PacketBuilder, VlanId};
use ixy_nf::scr::programs::{Action, PortKnock};
use ixy_nf::scr::{Config, Program, Sequential, Stamp, spray};
use serde_json::Value;

use crate::support::{example, padded, read_pcap, run, tool, write_pcap};
use crate::syn;

const MODULES: [&str; 2] = ["hardware/scr_sequencer.v", "hardware/port_knock_event.v"];
const BENCH: &str = "tests/stateful/sequencer_bench.v";

/// Knocks, right and wrong, from sources of both families, and frames with no event or no port.
fn traffic(count: usize) -> Vec<Vec<u8>> {
    let mut random = fastrand::Rng::with_seed(1);
    let mut next_knocks = [0; 24];
    let frame = |number: usize| {
        let host = random.u8(..24);
        let knock = &mut next_knocks[usize::from(host)];
        let port = if random.u8(..4) == 0 { 22 } else { 100 + *knock % 3 };
        *knock += 1;
        let mut frame = syn(host, port);
        match random.u8(..16) {
            0 => frame[12..14].copy_from_slice(&[0x08, 0x06]),
            1 => frame[23] = 17,
            // A later fragment.
            2 => frame[21] = 1,
            _ if host.is_multiple_of(3) => {
                let vlan = VlanId::try_new(7).unwrap();
                let link = PacketBuilder::ethernet2([2; 6], [4; 6]).double_vlan(vlan, vlan);
                frame.clear();
                let tcp = link.ipv6([host + 1; 16], [9; 16], 64).tcp(4000, port, 0, 1000);
                tcp.write(&mut frame, &[]).unwrap();
            }
            _ => {}
        }
        // Some frames are as long as the MTU allows, and each is unlike all others.
        frame.resize(if number.is_multiple_of(97) { 1510 } else { frame.len() }, 0);
        frame.extend((number as u32).to_be_bytes());
        padded(frame)
    };
    (0..count).map(frame).collect()
}

/// For each frame, whether one thread lets it pass.
fn sequential_verdicts(frames: &[Vec<u8>]) -> Vec<bool> {
    let mut run = Sequential::new(PortKnock::default(), 0);
    let events = frames.iter().map(|frame| PortKnock::event(frame, 0));
    events.map(|it| it.is_some_and(|it| run.apply(&it, Duration::ZERO) == Action::Pass)).collect()
}

fn passing<'a>(frames: impl Iterator<Item = (&'a Vec<u8>, bool)>) -> Vec<Vec<u8>> {
    let mut frames: Vec<_> = frames.filter(|it| it.1).map(|it| it.0.clone()).collect();
    frames.sort();
    assert!(frames.len() > 20);
    frames
}

/// Runs `stateful port-knock` between two software NICs, and returns its report and its output.
fn port_knock(chip: &str, options: &str, frames: &[Vec<u8>]) -> (Value, Vec<Vec<u8>>) {
    let folder = tempfile::tempdir().unwrap();
    let [input, output] = ["in.pcap", "out.pcap"].map(|name| folder.path().join(name));
    write_pcap(&input, frames);
    let ports = [("rx", &input), ("tx", &output)]
        .map(|(way, file)| format!("emu:{chip},{way}_pcap={}", file.display()));
    let mut command = example("stateful");
    command.args(["port-knock", "--json"]).args(ports).args(options.split_whitespace());
    (run(&mut command).json(), read_pcap(output))
}

/// The same for the receiving end, whose workers keep no order among themselves.
fn receive(chip: &str, workers: usize, frames: &[Vec<u8>]) -> (Value, Vec<Vec<u8>>) {
    let (report, mut passed) =
        port_knock(chip, &format!("--sequenced --workers {workers}"), frames);
    passed.sort();
    (report, passed)
}

#[test]
fn both_commands_give_the_sequential_verdicts() {
    let frames = traffic(3000);
    let expected = passing(frames.iter().zip(sequential_verdicts(&frames)));
    for (chip, workers) in [("82599", 2), ("x710", 3)] {
        let (_, sequenced) = port_knock(chip, &format!("--sequence-for {workers}"), &frames);
        let (report, passed) = receive(chip, workers, &sequenced);
        assert!(passed == expected, "{report}");
        assert_eq!(report["found"], 24);
        for worker in report["workers"].as_array().unwrap() {
            assert!(worker["packets"].as_u64().unwrap() >= 3000 / workers as u64);
        }
    }
}

#[test]
fn history_from_any_port_but_the_first_is_dropped() {
    let mut sequencer = spray::Sequencer::<PortKnock>::new(1, 1, &Config::default()).unwrap();
    let knocks = [100, 101, 102].map(|port| syn(1, port));
    let knocks = knocks.map(|it| [sequencer.frame(&it, 0, Duration::ZERO).bytes, &it].concat());
    let file = tempfile::NamedTempFile::new().unwrap();
    write_pcap(&file, knocks);
    let inside = format!("emu:82599,rx_pcap={}", file.path().display());
    let mut command = example("stateful");
    let report =
        run(command.args(["port-knock", "emu:82599", &inside, "--sequenced", "--json"])).json();
    assert_eq!([&report["dropped"]["scr_wrong_way"], &report["found"]], [3, 0], "{report}");
}

#[test]
fn records_that_the_link_loses_come_from_peers() {
    let frames = traffic(3000);
    let mut sequencer = spray::Sequencer::<PortKnock>::new(2, 2, &Config::default()).unwrap();
    let sequence =
        |frame: &Vec<u8>| [sequencer.frame(frame, 0, Duration::ZERO).bytes, frame].concat();
    let sequenced: Vec<_> = frames.iter().map(sequence).collect();
    let arrives = |number: usize| number % 25 != 3;
    let left: Vec<_> =
        (0..3000).filter(|&it| arrives(it)).map(|it| sequenced[it].clone()).collect();
    let (report, passed) = receive("82599", 2, &left);
    let verdicts = sequential_verdicts(&frames).into_iter().enumerate();
    let verdicts = verdicts.map(|(number, passes)| passes && arrives(number));
    assert!(passed == passing(frames.iter().zip(verdicts)), "{report}");
    assert_eq!(report["counters"]["scr_recovered"], 2 * 3000 / 25);
}

#[test]
fn a_sequencer_refuses_a_second_worker_and_no_replicas() {
    for (options, words) in [("2 --workers 2", "only one worker"), ("0", "number of replicas")] {
        let mut command = example("stateful");
        command.args(["port-knock", "--sequence-for"]).args(options.split_whitespace());
        assert!(run(&mut command).error().contains(words));
    }
}

/// Port knocking with a longer control event, which gives records of an odd size.
#[derive(Clone)]
struct OddRecords;

impl Program for OddRecords {
    type Event = <PortKnock as Program>::Event;
    type Verdict = ();
    type Control = [u8; 20];

    fn event(frame: &[u8], port: usize) -> Option<Self::Event> {
        PortKnock::event(frame, port)
    }

    fn apply(&mut self, _event: &Self::Event, _stamp: Stamp) {}
}

fn succeed(command: &mut Command) -> String {
    let output = command.output().unwrap();
    let [stdout, stderr] = [&output.stdout, &output.stderr].map(|it| String::from_utf8_lossy(it));
    assert!(output.status.success(), "{stdout}{stderr}");
    stdout.into_owned()
}

/// Gives both sequencers the frames, with ticks and `control` between them, and checks that their
/// bytes agree. Returns those of the Verilog module, or `None` if it cannot be simulated.
fn simulate<P: Program>(
    [cores, records]: [usize; 2],
    control: &P::Control,
    frames: &[Vec<u8>],
) -> Option<Vec<Vec<u8>>> {
    use ixy_nf::scr::Record;
    let (mut compiler, mut simulator) = (tool("iverilog")?, tool("vvp")?);
    let mut config = Config::default();
    // The numbers pass 2^31, where a signed one would go wrong.
    config.first_sequence = i32::MAX as u32 - 10;
    let mut software = spray::Sequencer::<P>::new(cores, records, &config).unwrap();
    let mut control_bytes = vec![0; P::Control::SIZE];
    control.write(&mut control_bytes);

    let (mut steps, mut expected) = (String::new(), Vec::new());
    for (number, frame) in frames.iter().enumerate() {
        let now = Duration::from_nanos(0x0123_4567_89ab + 999 * number as u64);
        let mut step = |kind: u8, bytes: &[u8], sent: Vec<u8>| {
            write!(steps, "\n{kind} {} {}", now.as_nanos(), bytes.len()).unwrap();
            bytes.iter().for_each(|byte| write!(steps, " {byte:x}").unwrap());
            expected.push(sent);
        };
        match number % 40 {
            7 => step(2, &[], software.tick(now).bytes.to_vec()),
            13 => step(3, &control_bytes, software.control(control, now).bytes.to_vec()),
            _ => {}
        }
        step(1, frame, [software.frame(frame, 0, now).bytes, frame].concat());
    }

    let (folder, root) = (tempfile::tempdir().unwrap(), Path::new(env!("CARGO_MANIFEST_DIR")));
    fs::write(folder.path().join("steps"), steps).unwrap();
    let parameters = [
        ("CORES", cores),
        ("RECORDS", records),
        ("PAYLOAD_BYTES", P::Event::SIZE.max(P::Control::SIZE)),
        ("FIRST_SEQUENCE", config.first_sequence as usize),
    ];
    compiler.current_dir(&folder).args(["-g2012", "-o", "bench"]).arg(root.join(BENCH));
    compiler.args(parameters.map(|(name, value)| format!("-Psequencer_bench.{name}={value}")));
    succeed(compiler.args(MODULES.map(|file| root.join(file))));
    let printed = succeed(simulator.current_dir(&folder).args(["-n", "bench"]));

    let bytes = |line: &str| -> Vec<u8> {
        (0..line.len())
            .step_by(2)
            .map(|at| u8::from_str_radix(&line[at..at + 2], 16).unwrap())
            .collect()
    };
    let sent: Vec<_> = printed.lines().map(bytes).collect();
    assert_eq!(sent.len(), expected.len());
    sent.iter().zip(&expected).for_each(|(sent, expected)| assert_eq!(sent, expected));
    Some(sent)
}

#[test]
fn the_verilog_sequencer_sends_the_same_bytes_and_gives_the_sequential_verdicts() {
    let frames = traffic(300);
    let stranger = IpAddr::from([192, 0, 2, 99]).into();
    let Some(sequenced) = simulate::<PortKnock>([3, 3], &stranger, &frames) else { return };
    let (report, passed) = receive("82599", 3, &sequenced);
    assert!(passed == passing(frames.iter().zip(sequential_verdicts(&frames))), "{report}");

    for shape in [[1, 1], [5, 7]] {
        simulate::<OddRecords>(shape, &[0xff; 20], &frames[..30]);
    }
}

#[test]
fn the_verilog_passes_its_linter() {
    let bench = ["--timing", "-Wno-WIDTH", "-y", "hardware", BENCH];
    for arguments in [&MODULES[..1], &MODULES[1..], &bench] {
        let Some(mut linter) = tool("verilator") else { return };
        linter.current_dir(env!("CARGO_MANIFEST_DIR"));
        succeed(linter.args(["--lint-only", "-Wall"]).args(arguments));
    }
}
