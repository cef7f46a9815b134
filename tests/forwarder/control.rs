//! The control socket, through `ixyctl` and through clients that misbehave.

use std::fs;
use std::io::{Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::PathBuf;
use std::process::Command;

use ixy_nf::emu::{Chip, Nic, SoftNic};
use ixy_nf::scr::programs::HeavyHitter;
use ixy_nf::{ControlServer, Poll, RunHandle, Runner, Running, Verdict, handler_fn, scr};
use serde_json::Value;
use tempfile::{TempDir, tempdir};

use crate::support::{DEADLINE, run, spawn, tool, wait_until};
use crate::{forwarder, number_of, numbered, wire};

/// `ixyctl` in `folder`, where the socket is `control`.
fn ixyctl(folder: &TempDir, arguments: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_ixyctl"));
    command.current_dir(folder).args(arguments.split(' '));
    command
}

#[track_caller]
fn answer(folder: &TempDir, arguments: &str) -> String {
    let finished = run(&mut ixyctl(folder, arguments));
    assert!(finished.status.success(), "{finished:?}");
    finished.stdout
}

fn socket(folder: &TempDir) -> PathBuf {
    folder.path().join("control")
}

fn serve(running: &Running) -> (TempDir, ControlServer) {
    let folder = tempdir().unwrap();
    let server = ControlServer::start(socket(&folder), running.handle()).unwrap();
    (folder, server)
}

fn collecting() -> SoftNic {
    SoftNic::new("nic", Nic::builder(Chip::I82599).collect().build().unwrap())
}

#[test]
fn ixyctl_shows_and_changes_a_running_forwarder() {
    let folder = tempdir().unwrap();
    let arguments = "emu:82599,gen=60,rate=1000 --poll interrupt --max-workers 3 --control control";
    let mut process = spawn(&mut forwarder(&folder, arguments));
    process.wait_for("running 1 worker");
    assert_eq!(fs::metadata(socket(&folder)).unwrap().permissions().mode() & 0o777, 0o600);

    answer(&folder, "workers control 2");
    let report: Value = serde_json::from_str(&answer(&folder, "show control --json")).unwrap();
    assert_eq!(
        [0, 1, 2].map(|index| report["workers"][index]["active"] == true),
        [true, true, false]
    );
    assert!(report["ports"][0]["rx_queue_backlog"][0].is_u64(), "{report}");
    assert!(report["free_buffers"].as_u64().unwrap() < report["buffers"].as_u64().unwrap());
    assert!(answer(&folder, "show control").contains("worker 2: resting"));
    assert!(answer(&folder, "top control --count 1").contains("emu:82599"));

    // A client that sends half a request and leaves is logged only at the debug level.
    answer(&folder, "log control debug");
    wait_until("debug logs appear", || {
        UnixStream::connect(socket(&folder)).unwrap().write_all(b"{").unwrap();
        process.stderr().contains("DEBUG ixy-control")
    });

    for (arguments, cause) in [
        ("workers control 4", "ask for 1 to 3"),
        ("workers control 0", "ask for 1 to 3"),
        ("log control verbose", "not a log filter"),
        ("reload control", "no command `reload`"),
        ("capture control --port 1 --output out", "there is no port 1"),
        ("show elsewhere", "start the program with --control"),
    ] {
        let finished = run(&mut ixyctl(&folder, arguments));
        assert!(finished.error().contains(cause), "{finished:?}");
    }
    process.interrupt().json();
    assert_eq!(fs::read_dir(&folder).unwrap().count(), 0, "the socket is left");
}

#[test]
fn only_a_dead_socket_is_replaced() {
    let running = Runner::builder()
        .port("emu:82599")
        .poll(Poll::Interrupt)
        .open()
        .unwrap()
        .start(wire)
        .unwrap();
    let folder = tempdir().unwrap();
    let start = || ControlServer::start(socket(&folder), running.handle());
    fs::write(socket(&folder), "precious").unwrap();
    assert!(start().unwrap_err().to_string().contains("not a socket"));
    assert_eq!(fs::read(socket(&folder)).unwrap(), b"precious");
    fs::remove_file(socket(&folder)).unwrap();
    let other = UnixListener::bind(socket(&folder)).unwrap();
    assert!(start().unwrap_err().to_string().contains("another program"));
    drop(other);
    // A child that another test has just forked may hold the listener for a moment.
    wait_until("the socket is replaced", || start().is_ok());
}

#[test]
fn a_programs_own_commands_answer_fail_and_panic_without_harm() {
    let running = Runner::builder()
        .port("emu:82599")
        .poll(Poll::Interrupt)
        .open()
        .unwrap()
        .start(wire)
        .unwrap();
    let (folder, _server) = serve(&running);
    let mut total = 0;
    running.handle().add_command("add", "add NUMBER", move |words| {
        total += words[0].parse::<i64>()?;
        Ok(format!("\"{total}\" €"))
    });
    assert_eq!(answer(&folder, "run control add 5"), "\"5\" €\n");
    for (words, cause) in [("add x", "invalid digit"), ("add", "a panic"), ("sum", "`add NUMBER`")]
    {
        assert!(run(&mut ixyctl(&folder, &format!("run control {words}"))).error().contains(cause));
    }
    assert_eq!(answer(&folder, "run control add -7"), "\"-2\" €\n");
}

#[test]
fn bad_clients_get_an_error_and_disturb_nobody() {
    let running = Runner::builder()
        .port("emu:82599")
        .poll(Poll::Interrupt)
        .open()
        .unwrap()
        .start(wire)
        .unwrap();
    let (folder, _server) = serve(&running);
    let connect = || UnixStream::connect(socket(&folder)).unwrap();
    let refusal = |mut client: UnixStream| {
        client.set_read_timeout(Some(DEADLINE)).unwrap();
        let mut line = Vec::new();
        // A request that was not read to its end resets the connection after the reply.
        let _ = client.read_to_end(&mut line);
        serde_json::from_slice::<Value>(&line).unwrap()["error"].as_str().unwrap().to_owned()
    };
    let mut silent: Vec<_> = (0..100).map(|_| connect()).collect();
    for (request, cause) in [
        (&b"\xff\xfe\n"[..], "malformed"),
        (b"{\"version\":2,\"command\":\"show\"}\n", "version 1 only"),
        (b"{\"version\":1,\"command\":\"dance\"}\n", "unknown variant"),
        (b"{\"version\":1,\"command\":\"workers\",\"count\":-1}\n", "malformed"),
        (&[b'['; 70_000], "too long"),
    ] {
        let mut client = connect();
        let _ = client.write_all(request);
        let refusal = refusal(client);
        assert!(refusal.contains(cause), "{refusal}");
    }
    assert!(answer(&folder, "show control").contains("buffers free"));
    assert!(refusal(silent.pop().unwrap()).contains("no request came in time"));
}

/// Changes the count a hundred times, with `more` called after each, and then ends the run.
fn juggle_workers(running: Running, mut more: impl FnMut(&RunHandle)) -> ixy_nf::Report {
    let handle = running.handle();
    for count in [1, 3, 2, 4].into_iter().cycle().take(100) {
        handle.set_active_workers(count).unwrap();
        more(&handle);
    }
    handle.stop();
    let report = running.join().unwrap();
    assert!(report.dropped.is_empty() && report.tx_packets == report.rx_packets, "{report}");
    report
}

#[test]
fn a_hundred_changes_of_the_worker_count_lose_nothing() {
    let metronome = Poll::Metronome(Default::default());
    for (poll, ordered) in [(Poll::Busy, false), (Poll::Interrupt, true), (metronome, true)] {
        let nic = collecting();
        let settings = Runner::builder().soft_nic(nic.clone()).workers(4).burst(8).poll(poll);
        let running =
            settings.ordered(ordered).order_timeout(DEADLINE).open().unwrap().start(wire).unwrap();
        let mut frames = 0;
        // Each change falls among frames that are still on their way.
        juggle_workers(running, |_| {
            wait_until("half have left", || nic.model().stats().tx_packets + 100 >= frames);
            (frames..frames + 200).for_each(|number| nic.model().inject(&numbered(number)));
            frames += 200;
            if frames == 20_000 {
                wait_until("all have left", || nic.model().stats().tx_packets == frames);
            }
        });
        let mut sent: Vec<_> =
            nic.model().take_transmitted().iter().map(|frame| number_of(frame)).collect();
        if !ordered {
            sent.sort_unstable();
        }
        assert!(sent.into_iter().eq(0..20_000));
    }
}

#[test]
fn replicas_lose_nothing_when_workers_come_and_go() {
    let settings = Runner::builder().port("emu:82599,gen=60").workers(4).poll(Poll::Interrupt);
    let mut config = scr::Config::default();
    config.patience = DEADLINE;
    let started =
        scr::start(settings.open().unwrap(), HeavyHitter::default(), &config, |_, _, _| {
            Verdict::Send(0)
        });
    let report = juggle_workers(started.unwrap().0, |handle| {
        let before = handle.report().tx_packets;
        wait_until("traffic flows", || handle.report().tx_packets > before + 200);
    });
    assert!(report.tx_packets > 20_000);
}

#[test]
fn a_resting_worker_takes_no_frames_until_it_is_called() {
    let settings = Runner::builder().port("emu:82599,gen=60").workers(1).max_workers(2);
    let running = settings.poll(Poll::Interrupt).open().unwrap().start(wire).unwrap();
    let handle = running.handle();
    wait_until("traffic flows", || handle.report().tx_packets > 10_000);
    assert_eq!(handle.report().workers[1].packets, 0);
    handle.set_active_workers(2).unwrap();
    wait_until("the second joins in", || handle.report().workers[1].packets > 0);

    let tied =
        Runner::builder().port("emu:82599").workers(2).queue_per_worker(true).poll(Poll::Interrupt);
    let tied = tied.open().unwrap().start(wire).unwrap();
    assert!(tied.handle().set_active_workers(1).unwrap_err().to_string().contains("shared queues"));
}

#[test]
fn tshark_reads_ports_directions_and_causes() {
    for ordered in [false, true] {
        let Some(_) = tool("tshark") else { return };
        let nic = collecting();
        let settings = Runner::builder().soft_nic(nic.clone()).port("emu:x710").ordered(ordered);
        let running = settings.poll(Poll::Interrupt).open().unwrap().start(|_| {
            handler_fn(|batch, cx| {
                cx.dispatch(batch, |frame, _| match number_of(frame) {
                    1 => Verdict::Send(1),
                    2 => Verdict::Drop("blocked"),
                    _ => Verdict::Keep,
                });
                Ok(())
            })
        });
        let running = running.unwrap();
        let (folder, _server) = serve(&running);
        let [all, dropped, second] =
            ["--output all", "--dropped --count 1 --output dropped", "--port 1 --output second"]
                .map(|options| {
                    let mut process =
                        spawn(&mut ixyctl(&folder, &format!("capture control {options}")));
                    process.wait_for("capturing");
                    process
                });
        for number in 1..=3 {
            nic.model().inject(&numbered(number));
            wait_until("it is handled", || {
                let report = running.handle().report();
                report.tx_packets + report.total_dropped() == number
            });
        }
        // One ends by its count, one by a signal and one with the run.
        assert!(dropped.wait().status.success());
        assert!(all.interrupt().stderr.contains("6 frames captured, 0 lost"));
        drop(running);
        assert!(second.wait().status.success());

        let read = |file| {
            let fields = ["interface_name", "packet_flags_direction", "len", "comment"];
            let mut tshark = tool("tshark").unwrap();
            tshark.current_dir(&folder).args(["-r", file, "-Tfields"]);
            let finished = run(tshark.args(fields.map(|field| format!("-eframe.{field}"))));
            assert!(finished.status.success(), "{finished:?}");
            let lines = finished
                .stdout
                .lines()
                .map(|line| line.replace("0x0000000", "").replace('\t', " "));
            lines.map(|line| line.trim().to_owned()).collect::<Vec<_>>()
        };
        let (sent, blocked) = ("emu:x710 2 61", "nic 1 62 dropped: blocked");
        assert_eq!(
            read("all"),
            ["nic 1 61", sent, "nic 1 62", blocked, "nic 1 63", "nic 1 63 dropped: unhandled"]
        );
        if !ordered {
            assert_eq!([read("dropped"), read("second")], [[blocked], [sent]]);
        }
    }
}

#[test]
fn captures_that_nobody_reads_leave_room_for_commands() {
    let running = Runner::builder().port("emu:82599").open().unwrap().start(wire).unwrap();
    let (folder, _server) = serve(&running);
    let ask = |command: &str| {
        let (mut client, mut answer) =
            (UnixStream::connect(socket(&folder)).unwrap(), String::new());
        writeln!(client, r#"{{"version":1,"command":"{command}"}}"#).unwrap();
        std::io::BufRead::read_line(&mut std::io::BufReader::new(&client), &mut answer).unwrap();
        (client, answer)
    };
    let captures: Vec<_> = (0..100).map(|_| ask("capture")).collect();
    assert_eq!(captures.iter().filter(|it| it.1.contains("8 are running already")).count(), 92);
    assert!(ask("show").1.contains("rx_packets"));
}

#[test]
fn a_slow_reader_loses_counted_copies_and_no_traffic() {
    let running = Runner::builder().port("emu:82599,gen=1500").open().unwrap().start(wire).unwrap();
    let (folder, _server) = serve(&running);
    let mut client = UnixStream::connect(socket(&folder)).unwrap();
    client.write_all(b"{\"version\":1,\"command\":\"capture\"}\n").unwrap();
    client.read_exact(&mut [0]).unwrap();
    let handle = running.handle();
    let before = handle.report().tx_packets;
    wait_until("traffic outruns the copies", || handle.report().tx_packets > before + 20_000);
    client.shutdown(std::net::Shutdown::Write).unwrap();
    let mut stream = Vec::new();
    client.read_to_end(&mut stream).unwrap();
    let start = stream.windows(10).rposition(|bytes| bytes == b"{\"version\"").unwrap();
    let last = serde_json::Deserializer::from_slice(&stream[start..])
        .into_iter::<Value>()
        .next()
        .unwrap()
        .unwrap();
    assert!(last["last"] == true && last["lost"].as_u64() > Some(10_000), "{last}");
    // Traffic goes on by the fast path.
    let before = handle.report().tx_packets;
    wait_until("traffic flows", || handle.report().tx_packets > before + 2000);
    handle.stop();
    assert!(running.join().unwrap().dropped.is_empty());
}
