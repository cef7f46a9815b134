//! curl against the smoltcp example.

use std::net::IpAddr;

use crate::support::netns::{Namespace, ipv4, ipv6};
use crate::support::{Process, example, isolated, isolated_as_root, spawn, tool};

fn serve(namespace: &Namespace, port: &str, address: IpAddr) -> Process {
    let network = format!("{address}/{}", if address.is_ipv4() { 24 } else { 64 });
    let mut command = namespace.command(example("http_server").get_program());
    let mut server = spawn(command.env_remove("RUST_LOG").args([port, "--address", &network]));
    server.wait_for("running");
    server
}

fn fetch_from(address: IpAddr, client: &Namespace) {
    let host = std::net::SocketAddr::new(address, 80);
    let curl = |path: &str| client.try_run(&format!("curl -fsS --noproxy * -m 60 {host}/{path}"));
    client.ping(address).unwrap();
    assert!(curl("3000000").unwrap() == "x".repeat(3_000_000));
    assert!(curl("missing").unwrap_err().to_string().contains("404"));
    // More requests than the server has sockets.
    assert_eq!(curl("?[1-40]").unwrap(), "Hello from smoltcp on ixy-nf\n".repeat(40));
}

#[test]
fn curl_talks_to_a_linux_interface_over_both_versions() {
    if tool("curl").is_none() {
        return;
    }
    isolated(|| {
        let (client, server) = (Namespace::new(), Namespace::new());
        client.veth("eth0", &server, "eth0");
        client.add_addresses("eth0", 1);
        for address in [ipv4(2), ipv6(2)] {
            let _server = serve(&server, "af_packet:eth0", address);
            fetch_from(address, &client);
        }
    });
}

#[test]
fn curl_talks_to_the_driver_on_a_software_nic() {
    if tool("curl").is_none() {
        return;
    }
    isolated_as_root(|| {
        let client = Namespace::new();
        client.run("ip tuntap add wire mode tap");
        client.run("ip link set wire up");
        client.add_addresses("wire", 1);
        let _server = serve(&client, "emu:82599,tap=wire", ipv4(2));
        fetch_from(ipv4(2), &client);
    });
}
