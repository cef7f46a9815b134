//! The router and the smoltcp device.

#[path = "../../examples/router/mod.rs"]
mod router;
#[path = "../support/mod.rs"]
mod support;

mod fragments;
mod handler;
mod hosts;
mod lookups;
mod route_files;
mod rules;
mod smoltcp;

use ixy_nf::net::SettingsFile;

fn parse(text: impl AsRef<[u8]>) -> Result<router::RouteFile, String> {
    let ports = ["lan", "wan"].map(String::from);
    router::RouteFile::parse(&SettingsFile::new("routes", text.as_ref()), &ports)
        .map_err(|error| error.to_string())
}

const SAMPLE: &str = include_str!("../../examples/router/routes.txt");
