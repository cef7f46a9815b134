//! Rule lists.

use ixy_nf::net::{Rules, SettingsFile};
use ixy_nf::packet::Packet;

use crate::handler::{HOST, LAN, icmp, udp};

fn parse(text: &str) -> Result<Rules<u8>, String> {
    let file = SettingsFile::new("rules", text);
    Rules::parse(&file, &[("one", 1), ("two", 2), ("three", 3)]).map_err(|error| error.to_string())
}

#[test]
fn the_first_rule_that_matches_decides() {
    // The datagrams go from port 1000 to port 2000.
    let rules = parse(
        "one tcp\r\none udp port 1000\rone from any port 2000\n\
         \tTWO  UDP from 10.0.0.0/8 port 900-1000 to any port 2000 # both sides\n\
         three to fd00::/8\none any from 10.0.0.7 port 0-65535",
    )
    .unwrap();
    let action = |frame: Vec<u8>| rules.action(&Packet::parse(frame).unwrap()).copied();
    assert_eq!(action(udp((HOST, LAN), ("10.0.0.7", "10.2.0.1"), 9, 0)), Some(2));
    assert_eq!(action(udp((HOST, LAN), ("11.0.0.7", "10.2.0.1"), 9, 0)), None);
    assert_eq!(action(udp((HOST, LAN), ("fd00::7", "fd01::1"), 9, 0)), Some(3));
    assert_eq!(action(icmp(("10.0.0.7", "10.2.0.1"), 8, &[])), None);
}

#[test]
fn an_action_may_have_several_words_and_all_matches_can_be_listed() {
    let file = SettingsFile::new("rules", "Allow \t IN udp\nallow out tcp\nallow out\nallow in");
    let rules = Rules::parse(&file, &[("allow in", 1), ("allow out", 2)]).unwrap();
    let packet = Packet::parse(udp((HOST, LAN), ("10.0.0.7", "10.2.0.1"), 9, 0)).unwrap();
    assert_eq!(rules.matching(&packet).collect::<Vec<_>>(), [&1, &2, &1]);
    assert!(Rules::parse(&SettingsFile::new("rules", "allow inside"), &[("allow in", 1)]).is_err());
}

#[test]
fn a_bad_rule_is_reported_with_its_line_and_remedy() {
    for (line, cause) in [
        ("four tcp", "begin with one or two or three"),
        ("one tpc", "write tcp, udp"),
        ("one from 10.0.0.1/8", "write 10.0.0.0/8"),
        ("one tcp port 9-1", "a range like"),
        ("one tcp port", "value is missing"),
        ("one icmp port 7", "only TCP and UDP"),
        ("one from ::/0 to 10.0.0.1", "write two rules"),
        ("one to any from any", "`from`: this is not understood"),
    ] {
        let error = parse(&format!("one\n\n{line}")).unwrap_err();
        assert!(error.starts_with("rules: line 3: ") && error.contains(cause), "{error}");
    }
}
