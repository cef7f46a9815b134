use std::process::Command;
use std::time::{Duration, Instant};

use atfn_emu::wire::{Sink, Source, Tap};
use nix::sched::{CloneFlags, unshare};

use crate::{drain, skip};

fn ip(arguments: &str) {
    assert!(Command::new("ip").args(arguments.split(' ')).status().unwrap().success());
}

#[test]
fn the_kernel_answers_through_a_tap() {
    // A thread of its own, since the namespace is the thread's.
    std::thread::scope(|scope| {
        scope.spawn(|| match unshare(CloneFlags::CLONE_NEWNET) {
            Ok(()) => exchange_arp(),
            Err(errno) => skip(&format!("a network namespace needs root: {errno}")),
        });
    });
}

fn exchange_arp() {
    let mut source = Tap::open("wire0").unwrap();
    let mut sink = source.clone();
    assert!(Tap::open("wire0").unwrap_err().to_string().contains("another program has it open"));
    assert!(Tap::open("lo").unwrap_err().to_string().contains("another kind of interface"));

    let ours = [2, 0, 0, 0, 0, 9];
    let arp = [8, 6, 0, 1, 8, 0, 6, 4, 0, 1];
    let request =
        [&[0xff; 6][..], &ours, &arp, &ours, &[192, 0, 2, 9], &[0; 6], &[192, 0, 2, 1]].concat();
    sink.send(&request, Duration::ZERO).expect("an interface that is down does not end the sink");
    ip("address add 192.0.2.1/24 dev wire0");
    ip("link set wire0 up");
    sink.send(&request, Duration::ZERO).unwrap();

    let is_reply =
        |frame: &Vec<u8>| frame[..6] == ours && frame[12..14] == [8, 6] && frame[21] == 2;
    let deadline = Instant::now() + Duration::from_secs(20);
    while !drain(&mut source).0.iter().any(is_reply) {
        assert!(Instant::now() < deadline, "no ARP reply");
        std::thread::sleep(Duration::from_millis(1));
    }

    ip("link delete wire0");
    assert!(source.next_frame().unwrap_err().to_string().contains("was deleted"));
}

#[test]
fn impossible_names_are_refused() {
    for name in ["", "sixteen-letters-", "tap%d"] {
        assert!(Tap::open(name).unwrap_err().to_string().contains("1 to 15 bytes"));
    }
}
