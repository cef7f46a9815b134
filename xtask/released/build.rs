//! Takes the programs of each release in `commits` out of git's history, as modules of one binary.
//!
//! The compiler checks every module, but makes code only for the programs that can be run.

use std::fmt::Write;
use std::path::{Path, PathBuf};

use anyhow::Result;
use xshell::{Shell, cmd};

const PAGES: [(&str, &str); 2] = [("readme", "README.md"), ("tutorial", "docs/tutorial.md")];
/// The examples that are run. So are those programs of the pages that are not marked `no_run`.
const RUN_EXAMPLES: [&str; 2] = ["forwarder", "nat"];

/// The file that has a program's `main`.
struct Program {
    module: String,
    file: PathBuf,
    is_run: bool,
}

fn main() -> Result<()> {
    let shell = Shell::new()?;
    let out = PathBuf::from(shell.var("OUT_DIR")?);
    println!("cargo::rerun-if-changed=commits");
    shell.change_dir("../..");

    let (mut programs, mut missing) = (Vec::new(), Vec::new());
    for commit in include_str!("commits").lines() {
        if cmd!(shell, "git cat-file -e {commit}").quiet().run().is_ok() {
            programs.extend(examples(&shell, commit, &out.join(commit))?);
            programs.extend(listings(&shell, commit, &out.join(commit))?);
        } else {
            // Cargo takes a file that does not exist for changed, and so looks again next time.
            println!("cargo::rerun-if-changed=the history");
            missing.push(commit);
        }
    }
    println!("cargo::rustc-env=MISSING_COMMITS={}", missing.join(" "));

    let (mut modules, mut table) = (String::new(), String::new());
    for Program { module, file, is_run } in programs {
        // A module's `main` is private, so it gets a caller beside it.
        let caller = "pub fn enter() -> std::process::ExitCode { \
                      std::process::Termination::report(main()) }";
        shell.write_file(&file, shell.read_file(&file)? + caller)?;
        writeln!(modules, "#[allow(warnings, clippy::all)] #[path = {file:?}] mod {module};")?;
        if is_run {
            writeln!(table, "({module:?}, {module}::enter),")?;
        }
    }
    let table = format!("const PROGRAMS: &[Program] = &[{table}];");
    Ok(shell.write_file(out.join("programs.rs"), modules + &table)?)
}

fn examples(shell: &Shell, commit: &str, folder: &Path) -> Result<Vec<Program>> {
    let mut programs = Vec::new();
    for path in cmd!(shell, "git ls-tree -r --name-only {commit} examples").read()?.lines() {
        let name = path.split(['/', '.']).nth(1).unwrap_or_default();
        let (module, file) = (format!("{name}_{commit}"), folder.join(path));
        let text = cmd!(shell, "git show {commit}:{path}").read()?;
        shell.write_file(&file, text.replace("crate::", &format!("crate::{module}::")) + "\n")?;
        if path == format!("examples/{name}.rs") {
            programs.push(Program { module, file, is_run: RUN_EXAMPLES.contains(&name) });
        }
    }
    Ok(programs)
}

fn listings(shell: &Shell, commit: &str, folder: &Path) -> Result<Vec<Program>> {
    let mut programs = Vec::new();
    for (name, path) in PAGES {
        let page = cmd!(shell, "git show {commit}:{path}").read()?;
        let blocks = page.split("```").filter_map(|block| block.strip_prefix("rust"));
        for (number, (marks, code)) in (1..).zip(blocks.filter_map(|block| block.split_once('\n')))
        {
            let module = format!("{name}_{number}_{commit}");
            let file = folder.join(&module).with_extension("rs");
            shell.write_file(&file, code)?;
            programs.push(Program { module, file, is_run: !marks.contains("no_run") });
        }
    }
    Ok(programs)
}
