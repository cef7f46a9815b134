//! Runs the released program that `PROGRAM` names. Without that variable, lists those that it has.

use std::process::ExitCode;

type Program = (&'static str, fn() -> ExitCode);

include!(concat!(env!("OUT_DIR"), "/programs.rs"));

fn main() -> ExitCode {
    let Ok(wanted) = std::env::var("PROGRAM") else {
        PROGRAMS.iter().for_each(|(name, _)| println!("{name}"));
        return ExitCode::SUCCESS;
    };
    let (_, enter) = PROGRAMS.iter().find(|(name, _)| *name == wanted).expect("a listed program");
    enter()
}
