//! `--metrics`, on the loopback interface.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};

use ixy_nf::{MetricsServer, Poll, Runner, Verdict, handler_fn};
use tempfile::NamedTempFile;

use crate::forwarder;
use crate::support::{DEADLINE, run, spawn, tool, wait_until};

fn ask(address: &str, request: &str) -> String {
    let mut server = TcpStream::connect(address).unwrap();
    server.set_read_timeout(Some(DEADLINE)).unwrap();
    server.write_all(format!("{request} HTTP/1.1\r\nHost: test\r\n\r\n").as_bytes()).unwrap();
    let mut answer = String::new();
    server.read_to_string(&mut answer).unwrap();
    answer
}

#[test]
fn a_collector_sees_ports_queues_causes_and_workers() {
    let ports = "emu:82599,gen=60,count=1000 emu:82599,gen=2000,rate=100";
    let arguments = format!("{ports} --poll interrupt --metrics 127.0.0.1:0");
    let mut process = spawn(&mut forwarder(".", &arguments));
    process.wait_for("running");
    let stderr = process.stderr();
    let address = stderr.split("http://").nth(1).unwrap().split('/').next().unwrap();

    let expected = [
        "HTTP/1.1 200 OK\r\n",
        "\n# TYPE ixy_tx_packets_total counter\nixy_tx_packets_total 1000\n",
        "\nixy_port_tx_bytes_total{port=\"1\",name=\"emu:82599\"} 60000\n",
        "\nixy_queue_packets_total{port=\"0\",direction=\"rx\",queue=\"0\"} 1000\n",
        "\nixy_dropped_packets_total{cause=\"rx_oversize\"} ",
        "\nixy_worker_packets_total{worker=\"0\"} 1000\n",
    ];
    wait_until("the metrics are complete", || {
        let page = ask(address, "GET /metrics");
        expected.iter().all(|line| page.contains(line))
    });
    assert!(ask(address, "GET /other").starts_with("HTTP/1.1 404"));
    assert!(ask(address, "nonsense").starts_with("HTTP/1.1 405"));
    process.interrupt().json();
}

#[test]
fn promtool_accepts_every_kind_of_metric() {
    const AWKWARD: &str = "a \"quoted\"\n\\ wörd";
    let Some(mut promtool) = tool("promtool") else { return };
    let settings = Runner::builder().port("emu:82599,gen=60,rate=1000");
    let runner = settings.poll(Poll::Metronome(Default::default())).open().unwrap();
    let running = runner.start(|_| {
        handler_fn(|batch, cx| {
            cx.count(AWKWARD, 1);
            cx.counter("labelled", &[(AWKWARD, AWKWARD), ("name", "x")]).add(1);
            cx.gauge(AWKWARD, f64::INFINITY);
            cx.dispatch(batch, |_, _| Verdict::Drop(AWKWARD));
            Ok(())
        })
    });
    let running = running.unwrap();
    let server = MetricsServer::start("127.0.0.1:0", running.handle()).unwrap();
    wait_until("a frame is dropped", || running.handle().report().dropped.contains_key(AWKWARD));
    let answer = ask(&server.address().to_string(), "GET /metrics");
    let (_, page) = answer.split_once("\r\n\r\n").unwrap();
    for sample in ["handler_value{", "handler_count_total{", "metronome_load{"] {
        assert!(page.contains(sample), "{page}");
    }
    let mut file = NamedTempFile::new().unwrap();
    file.write_all(page.as_bytes()).unwrap();
    let checked = run(promtool.args(["check", "metrics"]).stdin(file.reopen().unwrap()));
    assert!(checked.status.success(), "{checked:?}");
}

#[test]
fn an_address_in_use_is_an_error() {
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = taken.local_addr().unwrap();
    let finished = run(&mut forwarder(".", &format!("emu:82599 --metrics {address}")));
    assert!(finished.error().contains(&format!("{address}: cannot serve metrics")));
}
