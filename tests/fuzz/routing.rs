//! The router example: its route files and its packets.

use ixy_nf::net::{Setting, SettingsFile};

use crate::engine::{Input, Outcomes, Target, leave, lines};
use crate::packets::handle;
use crate::router::{Network, RouteFile, Router};
use crate::traffic;

const SAMPLE: &str = include_str!("../../examples/router/routes.txt");
const FROM_LINUX: &str = "\
default via 10.0.0.1 dev lan proto dhcp src 10.0.0.9 metric 100 mtu lock 1400
10.0.0.0/255.255.255.0 dev 0 scope link linkdown
ip -6 route add unreachable 2001:db8::/32 metric 1024 pref medium
10.1.0.0/16 table main
  nexthop via inet6 fe80::1 dev wan weight 1
local 10.0.0.9 dev lan table local";

pub const FILES: Target =
    Target { seeds: || vec![lines(SAMPLE), lines(FROM_LINUX)], mend: leave, run: file, brief: 500 };
pub const PACKETS: Target =
    Target { seeds: traffic::seeds, mend: traffic::mend, run: packets, brief: 20 };

fn parse(bytes: &[u8]) -> Result<RouteFile, impl std::error::Error + use<>> {
    RouteFile::parse(&SettingsFile::new("routes", bytes), &["lan".into(), "wan".into()])
}

fn network(file: RouteFile) -> Network {
    Network::new(file, true).unwrap()
}

/// What `--check` prints of a file must mean the same.
fn file(lines: &Input, outcomes: &mut Outcomes) {
    let Some(file) = outcomes.check(parse(&lines.join(&b'\n'))) else { return };
    let again = parse(file.to_string().as_bytes()).unwrap();
    assert_eq!((&again.routes, &again.addresses), (&file.routes, &file.addresses));
    file.warnings.keys().for_each(|warning| outcomes.note(warning));
    network(file);
}

fn packets(frames: &Input, outcomes: &mut Outcomes) {
    let network = Setting::new(network(parse(SAMPLE.as_bytes()).unwrap()));
    handle(Router::new(network), frames, outcomes);
}
