//! `--metrics`, on the loopback interface.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};

use crate::forwarder;
use crate::support::{DEADLINE, run, spawn, wait_until};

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
fn an_address_in_use_is_an_error() {
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = taken.local_addr().unwrap();
    let finished = run(&mut forwarder(".", &format!("emu:82599 --metrics {address}")));
    assert!(finished.error().contains(&format!("{address}: cannot serve metrics")));
}
