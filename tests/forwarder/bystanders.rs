//! What stands beside the data path cannot stop it: streams, signals, supervisors and other ports.

use std::io::{PipeReader, PipeWriter, Read, Write};
use std::net::TcpStream;
use std::os::unix::net::{UnixDatagram, UnixStream};
use std::os::unix::process::ExitStatusExt;
use std::process::{Child, Command, Stdio};
use std::sync::mpsc;
use std::time::Duration;

use ixy_nf::emu::{Fault, SoftNic};
use ixy_nf::{MetricsServer, Poll, Runner, handler_fn};
use nix::fcntl::{FcntlArg, fcntl};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::Value;
use tempfile::tempdir;

use crate::support::{DEADLINE, run, spawn, wait_until};
use crate::{forwarder, numbered, wire};

fn full_pipe() -> (PipeReader, PipeWriter) {
    let (reader, mut writer) = std::io::pipe().unwrap();
    let size = fcntl(&writer, FcntlArg::F_GETPIPE_SZ).unwrap();
    writer.write_all(&vec![b'\n'; size as usize]).unwrap();
    (reader, writer)
}

/// A child with streams of the test's choosing, which does not outlive the test.
struct Guarded(Child);

impl Guarded {
    fn signal(&self, signal: Signal) {
        kill(Pid::from_raw(self.0.id() as i32), signal).unwrap();
    }

    fn has_ended(&mut self) -> bool {
        self.0.try_wait().unwrap().is_some()
    }
}

impl Drop for Guarded {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

fn frames_sent(socket: &std::path::Path) -> Option<u64> {
    let mut client = UnixStream::connect(socket).ok()?;
    client.write_all(b"{\"version\":1,\"command\":\"show\"}\n").ok()?;
    serde_json::from_reader::<_, Value>(client).ok()?["report"]["tx_packets"].as_u64()
}

#[test]
fn unread_streams_stop_no_traffic_and_a_second_signal_ends_the_program() {
    for stdout_is_full in [false, true] {
        let folder = tempdir().unwrap();
        let (_unread, pipe) = full_pipe();
        let mut command =
            forwarder(&folder, "emu:82599,gen=60,rate=5000 --poll interrupt --control control");
        command.stdout(if stdout_is_full {
            pipe.try_clone().unwrap().into()
        } else {
            Stdio::null()
        });
        let mut child = Guarded(command.env("RUST_LOG", "trace").stderr(pipe).spawn().unwrap());
        let socket = folder.path().join("control");
        wait_until("traffic flows", || frames_sent(&socket) > Some(1000));
        child.signal(Signal::SIGTERM);
        wait_until("it has ended", || {
            if stdout_is_full {
                child.signal(Signal::SIGTERM);
            }
            child.has_ended()
        });
        let status = child.0.wait().unwrap();
        assert_eq!(
            (status.success(), status.signal().is_some()),
            (!stdout_is_full, stdout_is_full)
        );
    }
}

#[test]
fn a_hangup_ends_it_in_order_unless_it_is_ignored() {
    let mut process = spawn(&mut forwarder(".", "emu:82599 --poll interrupt"));
    process.wait_for("running");
    process.signal(Signal::SIGHUP);
    process.wait().json();

    let program = forwarder(".", "");
    let mut nohup = Command::new("nohup");
    let mut process = spawn(nohup.arg(program.get_program()).args([
        "emu:82599",
        "--poll",
        "interrupt",
        "--duration",
        "2",
        "--json",
    ]));
    process.wait_for("running");
    process.signal(Signal::SIGHUP);
    assert!(process.wait().json()["seconds"].as_f64() >= Some(2.0));
}

#[test]
fn quiet_leaves_only_the_report_and_an_error_is_one_line() {
    let finished = run(&mut forwarder(".", "emu:82599,gen=2000,count=9 --quiet"));
    assert_eq!((finished.json()["rx_packets"].as_u64(), finished.stderr.as_str()), (Some(9), ""));
    let finished = run(forwarder(".", "").arg("emu:82599,rx_pcap=no\nsuch"));
    assert!(finished.error().contains(r"no\nsuch") && finished.stderr.lines().count() == 1);
}

#[test]
fn systemd_hears_of_the_start_of_life_and_of_the_end() {
    let folder = tempdir().unwrap();
    let manager = UnixDatagram::bind(folder.path().join("notify")).unwrap();
    manager.set_read_timeout(Some(DEADLINE)).unwrap();
    let mut command = forwarder(".", "emu:82599 --poll interrupt");
    command.env("NOTIFY_SOCKET", folder.path().join("notify")).env("WATCHDOG_USEC", "300000");
    let process = spawn(&mut command);
    let mut messages = std::iter::repeat_with(|| {
        let mut bytes = [0; 64];
        let len = manager.recv(&mut bytes).unwrap();
        String::from_utf8_lossy(&bytes[..len]).into_owned()
    });
    assert!(messages.by_ref().take(3).eq(["READY=1", "WATCHDOG=1", "WATCHDOG=1"]));
    process.signal(Signal::SIGTERM);
    assert_eq!(messages.find(|message| message != "WATCHDOG=1").unwrap(), "STOPPING=1");
    process.wait().json();
}

#[test]
fn a_hung_handler_fails_the_health_check_behind_any_number_of_idle_clients() {
    let nic = SoftNic::from_name("emu:82599").unwrap();
    let runner = Runner::builder().soft_nic(nic.clone()).poll(Poll::Interrupt).open().unwrap();
    let (release, released) = mpsc::channel::<()>();
    let mut released = Some(released);
    let running = runner.start(|_| {
        let released = released.take().unwrap();
        handler_fn(move |_, _| Ok(released.recv_timeout(DEADLINE)?))
    });
    let running = running.unwrap();
    let server = MetricsServer::start("127.0.0.1:0", running.handle()).unwrap();
    let connect = || TcpStream::connect(server.address()).unwrap();
    let health = || {
        let (mut client, mut answer) = (connect(), String::new());
        client.set_read_timeout(Some(DEADLINE)).unwrap();
        client.write_all(b"GET /healthz HTTP/1.1\r\n\r\n").unwrap();
        client.read_to_string(&mut answer).unwrap();
        std::thread::sleep(Duration::from_millis(50));
        answer
    };
    // Served in turn, these would take longer than the deadline.
    let _idle: Vec<_> = (0..100).map(|_| connect()).collect();
    assert!(health().starts_with("HTTP/1.1 200"));
    nic.model().inject(&numbered(0));
    wait_until("the check fails", || health().starts_with("HTTP/1.1 503"));
    assert!(health().ends_with("worker 0 hangs\n") && running.handle().report().workers[0].hung);
    release.send(()).unwrap();
    wait_until("the check passes", || health().starts_with("HTTP/1.1 200"));
}

#[test]
fn a_live_port_is_not_waited_for_beside_a_software_nic() {
    // Nobody steps this NIC, so its ring stays full.
    let stuck = SoftNic::from_name("emu:82599").unwrap();
    let settings = Runner::builder()
        .port("emu:82599,gen=60")
        .port_with(move |pool, config| stuck.open(pool, config));
    let (waits, longest) = mpsc::channel();
    let running = settings.open().unwrap().start(|_| {
        let waits = waits.clone();
        handler_fn(move |batch, cx| {
            let before =
                nix::sys::resource::getrusage(nix::sys::resource::UsageWho::RUSAGE_THREAD)?;
            cx.send(1, batch);
            let after = nix::sys::resource::getrusage(nix::sys::resource::UsageWho::RUSAGE_THREAD)?;
            Ok(waits
                .send(after.voluntary_context_switches() - before.voluntary_context_switches())?)
        })
    });
    let running = running.unwrap();
    wait_until("frames are dropped", || {
        running.handle().report().dropped.contains_key("tx_ring_full")
    });
    // Waiting for a ring would mean thousands of naps.
    assert!(longest.try_iter().take(1000).max() < Some(100));
}

#[test]
fn a_run_outlives_a_failed_port_and_takes_it_back() {
    let nic = SoftNic::from_name("emu:82599").unwrap();
    let settings = Runner::builder().port("emu:82599,gen=60,rate=20000").soft_nic(nic.clone());
    let running = settings
        .poll(Poll::Interrupt)
        .outlive_failed_ports(true)
        .open()
        .unwrap()
        .start(wire)
        .unwrap();
    let handle = running.handle();
    nic.model().inject_fault(Fault::Vanish);
    wait_until("the port has failed", || handle.report().dropped.contains_key("tx_failed"));
    nic.model().clear_faults();
    let before = nic.model().stats().tx_packets;
    wait_until("it sends again", || nic.model().stats().tx_packets > before + 1000);
    nic.model().inject(&numbered(0));
    wait_until("it receives again", || handle.report().ports[0].tx_packets == 1);

    nic.model().inject_fault(Fault::Vanish);
    wait_until("it is gone", || handle.report().ports[1].error.is_some());
    assert!(!handle.wait(Duration::from_secs(1)));
    handle.stop();
    assert_eq!(running.join().unwrap_err().error.kind(), ixy_nf::ErrorKind::DeviceGone);
}
