//! What route files may look like.

use crate::support::{example, run};
use crate::{SAMPLE, parse};

fn understood(text: impl AsRef<[u8]>) -> String {
    parse(text).unwrap().to_string()
}

const SAMPLE_UNDERSTOOD: &str = "\
address 192.168.1.1 dev 0
address 2001:db8:1::1 dev 0
address 203.0.113.2 dev 1
0.0.0.0/0 via 203.0.113.1 dev 1
10.20.0.0/16 via 192.168.1.7 dev 0
blackhole 10.20.99.0/24
192.168.1.0/24 dev 0
203.0.113.0/30 dev 1
::/0 via fe80::1 dev 1
2001:db8:1::/64 dev 0
192.168.1.7 dev 0 lladdr 02:00:00:00:01:07
";

#[test]
fn the_sample_means_the_same_however_it_is_saved() {
    let utf16 = |unit: fn(u16) -> [u8; 2]| -> Vec<u8> {
        format!("\u{feff}{SAMPLE}").encode_utf16().flat_map(unit).collect()
    };
    let texts = [
        SAMPLE.to_owned(),
        SAMPLE_UNDERSTOOD.to_owned(),
        format!("\u{feff}{}", SAMPLE.replace('\n', "\r\n")),
        SAMPLE.replace('\n', "\r"),
        SAMPLE.replace(' ', "\t ").replace('\n', " \n\n  "),
        SAMPLE.replace(' ', "\u{a0}").trim_end().to_owned(),
        SAMPLE.replace("default via", "ip route add DEFAULT gw").replace("/16", "/255.255.0.0"),
        SAMPLE.replace("via ", ""),
    ];
    let latin1 = [b"# caf\xe9\n", SAMPLE.as_bytes()].concat();
    let others = [utf16(u16::to_le_bytes), utf16(u16::to_be_bytes), latin1];
    for bytes in texts.map(String::into_bytes).into_iter().chain(others) {
        assert_eq!(understood(&bytes), SAMPLE_UNDERSTOOD, "{}", String::from_utf8_lossy(&bytes));
    }
}

#[test]
fn the_output_of_ip_route_is_understood() {
    let text = "\
default via 10.0.0.9 dev lan proto dhcp src 10.0.0.1 metric 600
default via 10.0.1.9 dev wan proto static metric 100 onlink linkdown
10.0.0.0/24 dev lan proto kernel scope link src 10.0.0.1
10.7.0.0/16 proto bird metric 32
\tnexthop via 10.0.0.5 dev lan weight 1
\tnexthop via 10.0.1.5 dev wan weight 1
10.8.0.1 via inet6 fe80::1 dev wan mtu lock 1400
10.9.0.0/16 dev wan table 7
local 127.0.0.0/8 dev lo table local proto kernel scope host src 127.0.0.1
broadcast 10.0.0.255 dev lan table local proto kernel scope link src 10.0.0.1
::1 dev lo proto kernel metric 256 pref medium
unreachable 2001:db8:9::/48 dev lo metric 1024 error -113 pref medium
fe80::/64 dev lan proto kernel metric 256 pref medium
fe80::/64 dev wan proto kernel metric 256 pref medium
default dev wan proto ra metric 1024 expires 1790sec hoplimit 64 pref medium
local 2001:db8::1 dev lan table local proto kernel metric 0 pref medium
multicast ff00::/8 dev lan table local proto kernel metric 256 pref medium
";
    let expected = "\
address 10.0.0.1 dev 0
address 2001:db8::1 dev 0
0.0.0.0/0 via 10.0.1.9 dev 1
10.0.0.0/24 dev 0
10.7.0.0/16 via 10.0.0.5 dev 0
10.8.0.1/32 via fe80::1 dev 1
::/0 dev 1
unreachable 2001:db8:9::/48
";
    assert_eq!(understood(text), expected);
    let mut warned: Vec<_> = parse(text).unwrap().warnings.into_values().collect();
    warned.sort_unstable();
    assert_eq!(warned, [6, 7, 8]);
}

#[test]
fn what_linux_prints_and_the_router_cannot_follow_is_left_out_with_a_warning() {
    let (kept, second_path) = ("10.1.0.0/16 via 10.0.0.2 dev 1\n", "only the first path");
    for (text, routes, warning) in [
        ("throw 10.1.0.0/16 table 52", "", "other tables"),
        (
            "default from 2001:db8:1::/48 via fe80::1 dev wan metric 1024 pref medium",
            "",
            "some sources",
        ),
        ("10.1.0.0/16 tos 0x10 via 10.0.0.2 dev lan", "", "types of service"),
        ("10.1.0.0/16  encap mpls  100/200 via 10.0.0.2 dev lan", "", "encapsulate"),
        ("10.1.0.0/16 nhid 7 proto static", "", "next-hop object"),
        ("172.17.0.0/16 dev docker0 proto kernel scope link src 172.17.0.1", "", "not ports"),
        ("default via 10.9.0.1 dev wg0\n10.9.0.0/24 dev wg0 scope link", "", "not ports"),
        ("local 10.9.9.9 dev lo table local proto kernel scope host", "", "not ports"),
        ("10.1.0.0/16 dead\n\tnexthop via 10.0.0.1 dev lan weight 1 dead", "", "dead"),
        (
            "10.1.0.0/16 \\\tnexthop via 10.0.0.2 dev wan weight 1 \\\tnexthop dev lan",
            kept,
            second_path,
        ),
        (
            "10.1.0.0/16\nnexthop dev lan dead linkdown\nnexthop via 10.0.0.2 dev wan\nnexthop dev lan",
            kept,
            second_path,
        ),
    ] {
        let file = parse(text).unwrap();
        assert_eq!(file.to_string(), routes, "{text}");
        assert!(
            file.warnings.len() == 1 && file.warnings.keys().all(|it| it.contains(warning)),
            "{text}"
        );
    }
    assert_eq!(
        understood("throw 10.1.0.0/16\n10.0.0.9 dev lan FAILED"),
        "unreachable 10.1.0.0/16\n"
    );
}

#[test]
fn a_bad_line_is_reported_with_its_number() {
    for (line, cause) in [
        ("10.0.0.0/33 dev lan", "a length of 0 to 32"),
        ("10.0.0.1/8 dev lan", "write 10.0.0.0/8"),
        ("10.0.0/8 dev lan", "`10.0.0/8` is not"),
        ("010.0.0.0/8 dev lan", "`010.0.0.0/8` is not"),
        ("10.0.0.0/8", "leads nowhere"),
        ("10.0.0.0/8 dev", "`dev` needs a value"),
        ("10.0.0.0/8 dev eth7", "one of lan, wan"),
        ("10.0.0.0/8 dev 2", "no port `2`"),
        ("10.0.0.0/8 via 10.9.9.9", "add `dev PORT`"),
        ("10.0.0.0 255.0.0.0 dev lan", "cannot be a gateway"),
        ("10.0.0.0/8 vai 10.0.0.1", "`vai` is not understood"),
        ("10.0.0.0/8 dev lan dev wan", "second `dev`"),
        ("10.0.0.0/8 dev lan metric -1", "not a metric"),
        ("::/0 via 10.0.0.1 dev lan", "IPv6 gateway"),
        ("10.0.0.1 dev lan lladdr 02:00", "not an Ethernet address"),
        ("nexthop via 10.0.0.1 dev lan", "must follow"),
        ("address default dev lan", "cannot be the router's"),
    ] {
        let error = parse(format!("# routes\r\n\r\n{line}\r\n::/0 dev wan\r\n")).unwrap_err();
        assert!(error.starts_with("routes: line 3: ") && error.contains(cause), "{line}: {error}");
    }
}

#[test]
fn a_damaged_file_is_refused_or_understood_for_good() {
    let mut rng = fastrand::Rng::with_seed(4);
    let mut accepted = 0;
    for _ in 0..5000 {
        let mut bytes = SAMPLE.as_bytes().to_vec();
        for _ in 0..rng.usize(1..4) {
            let [from, to] = [(); 2].map(|()| rng.usize(..bytes.len()));
            bytes[to] = if rng.bool() { bytes[from] } else { rng.u8(..) };
        }
        if let Ok(file) = parse(bytes) {
            assert_eq!(understood(file.to_string()), file.to_string());
            accepted += 1;
        }
    }
    assert!((500..4500).contains(&accepted), "{accepted}");
}

#[test]
fn the_program_checks_a_file_and_names_what_is_wrong() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let check = |text: &str, names: &str| {
        std::fs::write(&file, text).unwrap();
        run(example("router").args(["--check", "--names", names, "--routes"]).arg(file.path()))
    };
    assert_eq!(check(SAMPLE, "lan,wan").stdout, SAMPLE_UNDERSTOOD);
    let place = format!("{}: line 4: there is no port `wan`", file.path().display());
    assert!(check(SAMPLE, "lan,dmz").error().contains(&place));
    assert_eq!(check("default dev c", "a,b,c").stdout, "0.0.0.0/0 dev 2\n");
    let one_name = ["emu:82599", "emu:82599", "--names", "lan"];
    assert!(run(example("router").args(one_name)).error().contains("one for each"));
    assert!(check("# nothing\n", "lan,wan").error().contains("has no routes"));
    file.as_file().set_len(257 << 20).unwrap();
    assert!(run(example("router").arg("--routes").arg(file.path())).error().contains("256 MiB"));
}

#[test]
fn the_program_routes_generated_traffic_without_a_file() {
    let ports = ["emu:82599", "emu:x710,gen=60,count=5000"];
    let report = run(example("router").args(ports).args(["--workers", "2", "--json"])).json();
    assert_eq!(report["ports"][0]["tx_packets"], 5000, "{report}");
}
