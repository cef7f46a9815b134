//! Port names. None of them reaches an interface, a device, or a file outside a temporary folder.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use ixy_nf::emu::SoftNic;
use ixy_nf::{Pool, PortConfig, pci};

use crate::engine::{Input, Outcomes, Target, leave};

/// Too long for an interface's name, and with a character that none may have.
const NO_INTERFACE: &str = "no/such/interface/can/exist";

pub const PORTS: Target = Target { seeds, mend: leave, run, brief: 300 };

fn seeds() -> Vec<Input> {
    let names = [
        "emu:82599,gen=64,flows=10,count=100,rate=1000,steering=atfn,release=100",
        "emu:x710,gen=1514,rate=1000000,tx_pcap=a,,b.pcap",
        "emu:82599,rx_pcap=a,b.pcap,loop=2,steering=flow-director",
        "0000:03:00.0",
        "3:1f.7,udp=53+5000-5099,tcp=80,ethertype=0x0806+0x88b5",
        "eth0,batching=blocks,block=65536,block_timeout=2",
        "eth0,mode=copy,udp=7",
    ];
    names.map(|name| name.split(',').map(Vec::from).collect()).into()
}

fn run(pieces: &Input, outcomes: &mut Outcomes) {
    let mut name = pieces.join(&b',');
    name.retain(|&byte| byte != b'/');
    let text = String::from_utf8_lossy(&name);
    if text.contains("tap=") {
        return;
    }
    let folder = tempfile::tempdir().unwrap();
    let label = text.split(',').next().unwrap();
    // Messages quote the label, which would make every one a new outcome.
    let mut note = |error: ixy_nf::Error| {
        let message = error.to_string();
        let cause = message.rsplit(": ").next().unwrap();
        outcomes.note(format_args!("{:?} {cause}", error.kind()));
    };
    note(pci::Bus::new(folder.path()).function(label).unwrap_err());

    let pool = Pool::builder().buffers(64).build().unwrap();
    let options = &name[name.iter().position(|&byte| byte == b',').unwrap_or(name.len())..];
    for kind in ["af_packet", "af_xdp"] {
        let name = [format!("{kind}:{NO_INTERFACE}").as_bytes(), options].concat();
        note(ixy_nf::open(OsStr::from_bytes(&name), &pool, &PortConfig::default()).unwrap_err());
    }

    let mut confined = Vec::new();
    for piece in name.split_inclusive(|&byte| byte == b'=') {
        confined.extend(piece);
        if piece.ends_with(b"_pcap=") {
            confined.extend(folder.path().join("file-").as_os_str().as_bytes());
        }
    }
    match SoftNic::from_name(OsStr::from_bytes(&confined)) {
        Ok(nic) => drop(nic.advance(std::time::Duration::from_secs(1))),
        Err(error) => note(error),
    }
}
