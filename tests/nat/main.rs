//! The NAT.

#[allow(unused, reason = "the example's main program uses the rest")]
#[path = "../../examples/nat/mod.rs"]
mod nat;
#[path = "../support/mod.rs"]
mod support;

mod handler;
mod hosts;
mod site;

#[test]
fn too_little_memory_is_an_error_and_no_abort() {
    let nat = support::example("nat");
    let endings = (40..140).step_by(4).map(|mebibytes| {
        let script = format!(r#"ulimit -c 0 -v {}; exec "$0" "$@""#, mebibytes << 10);
        let mut limited = std::process::Command::new("bash");
        limited.args(["-c", &script]).arg(nat.get_program());
        limited.args("emu:82599 emu:x710 --workers 4 --poll interrupt --duration 0".split(' '));
        support::run(&mut limited)
    });
    let stderr: String = endings.map(|it| it.stderr).collect();
    assert!(stderr.contains("MiB of log") && stderr.contains("too little memory left"));
    assert!(!stderr.contains("memory allocation of"), "{stderr}");
}
