//! Links the installed DPDK, if it is the version whose private structures the shim knows.

use std::process::Command;

/// Linked statically, which spares DPDK the calls through the PLT and to `__tls_get_addr`.
const DPDK: &str = "net_ixgbe net_i40e mempool_ring bus_pci bus_vdev pci security cryptodev hash \
                    fib rib rcu ethdev meter net mbuf mempool ring eal telemetry kvargs";
const SYSTEM: &str = "numa bsd fdt jansson IPSec_MB";
const PROGRAMS: [&str; 4] = ["forwarding", "router", "flows", "esp"];

fn pkg_config(question: &str) -> Option<String> {
    let output = Command::new("pkg-config").args([question, "libdpdk"]).output().ok()?;
    output.status.success().then(|| String::from_utf8_lossy(&output.stdout).trim().to_owned())
}

fn main() {
    println!("cargo::rustc-check-cfg=cfg(dpdk)");
    println!("cargo::rerun-if-changed=src/dpdk");
    if !pkg_config("--modversion").is_some_and(|version| version.starts_with("22.11")) {
        // A file that never exists, so that a later installation is noticed.
        println!("cargo::rerun-if-changed=dpdk-is-missing");
        return;
    }
    let mut build = cc::Build::new();
    for flag in pkg_config("--cflags").unwrap_or_default().split_whitespace() {
        build.flag(flag);
    }
    build.opt_level(3).warnings_into_errors(true);
    // The programs are built for this processor, but for AVX-512, which callgrind cannot run.
    // DPDK's libraries and ipsec-mb choose theirs at run time.
    let mut programs = build.clone();
    programs.flag("-march=native").flag("-mno-avx512f");
    programs.files(PROGRAMS.map(|name| format!("src/dpdk/programs/{name}.c"))).compile("programs");
    build.file("src/dpdk/shim.c").compile("shim");

    println!("cargo::rustc-cfg=dpdk");
    println!("cargo::rustc-link-arg=-Wl,--wrap=rte_pci_register,--wrap=rte_pci_unregister");
    println!("cargo::rustc-link-arg=-Wl,--wrap=rte_delay_us_sleep,--whole-archive");
    DPDK.split_whitespace().for_each(|name| println!("cargo::rustc-link-arg=-l:librte_{name}.a"));
    println!("cargo::rustc-link-arg=-Wl,--no-whole-archive,--as-needed");
    SYSTEM.split_whitespace().for_each(|name| println!("cargo::rustc-link-arg=-l{name}"));
}
