//! Finds the lines of a released listing that today's listings no longer honour.
//!
//! A listing names an item of another crate by the private module that defines it, and shows one
//! that has moved to another crate as a bare `pub use`. So lines are compared without the modules
//! in their paths, and the path of the item that a line is about is checked separately.

use std::collections::{HashMap, HashSet};

/// The lines of `released`, the listing of `package`, that are gone. `today` holds all listings.
pub fn lost_lines<'a>(package: &str, released: &'a str, today: &str) -> Vec<&'a str> {
    let prefix = format!("{}::", package.replace('-', "_"));
    let mut shapes: HashMap<String, Vec<_>> = HashMap::new();
    for line in today.lines() {
        let (head, bounds) = split_bounds(line);
        shapes.entry(shape(head)).or_default().push((subject(line, &prefix), bounds));
    }
    let old: HashSet<_> = released.lines().collect();
    let moved = today.lines().filter(|line| !old.contains(line));
    let moved: Vec<_> = moved.filter_map(|line| line.strip_prefix("pub use ")).collect();
    let has_moved = |path: &str| {
        moved.iter().any(|export| {
            // A glob is listed as `module::<<other::*>>`.
            let export = export.split("::<<").next().unwrap_or(export);
            path.strip_prefix(export).is_some_and(|rest| rest.is_empty() || rest.starts_with("::"))
        })
    };
    let is_kept = |line: &str| {
        let (path, (head, bounds)) = (subject(line, &prefix), split_bounds(line));
        let mut same_shape = shapes.get(&shape(head)).into_iter().flatten();
        same_shape.any(|(now, needs)| (*now == path || has_moved(path)) && needs.is_subset(&bounds))
    };
    released.lines().filter(|line| can_be_relied_on(line) && !is_kept(line)).collect()
}

/// No program can rely on the lack of an auto trait, or call `drop`.
fn can_be_relied_on(line: &str) -> bool {
    let is_negative = line.starts_with("impl") && line.contains(" !core::");
    !(is_negative || line.contains("ops::drop::Drop for") || line.ends_with("::drop(&mut self)"))
}

/// An implementation that needs fewer bounds than before serves the same programs.
fn split_bounds(line: &str) -> (&str, HashSet<String>) {
    match line.split_once(" where ").filter(|_| line.starts_with("impl")) {
        Some((head, bounds)) => (head, bounds.split(", ").map(shape).collect()),
        None => (line, HashSet::new()),
    }
}

fn is_in_path(character: char) -> bool {
    character.is_alphanumeric() || matches!(character, '_' | ':')
}

/// The path of the crate's own item that the line declares, or implements something for.
fn subject<'a>(line: &'a str, prefix: &str) -> &'a str {
    let own_path =
        |text: &'a str| text.split(|c| !is_in_path(c)).find(|path| path.starts_with(prefix));
    let implementer = line.split_once(" for ").filter(|_| line.starts_with("impl"));
    let path = implementer.and_then(|(_, rest)| own_path(rest)).or_else(|| own_path(line));
    path.unwrap_or_default().trim_end_matches(':')
}

/// The line without modules in its paths, and without the names of this project's crates.
fn shape(line: &str) -> String {
    // Whether private fields have names makes no difference to a program.
    let line = line.strip_suffix("(_)").filter(|_| line.starts_with("pub struct")).unwrap_or(line);
    let line = line.replace("pub const fn ", "pub fn ");
    let pieces = line.split_inclusive(|c| !is_in_path(c)).map(|piece| {
        let Some((name, mut rest)) = piece.split_once("::") else { return piece.to_owned() };
        while let Some((module, inner)) = rest.split_once("::")
            && module.starts_with(char::is_lowercase)
        {
            rest = inner;
        }
        let is_ours = name.starts_with("ixy_") || name == "atfn_emu";
        if is_ours { rest.to_owned() } else { format!("{name}::{rest}") }
    });
    pieces.collect()
}

#[cfg(test)]
mod tests {
    use super::lost_lines;

    const RELEASED: &str = "pub struct ixy_nf::net::Flow
impl core::marker::Send for ixy_nf::net::Flow
impl !core::marker::Sync for ixy_nf::net::Flow
pub fn ixy_nf::net::Flow::open(&ixy_corec::device::Device) -> ixy_corec::error::Error";

    fn lost_after(changes: &[(&str, &str)], added: &str) -> usize {
        let today =
            changes.iter().fold(RELEASED.to_owned(), |text, (old, new)| text.replace(old, new));
        lost_lines("ixy-nf", RELEASED, &format!("{today}\n{added}")).len()
    }

    #[test]
    fn harmless_changes_lose_nothing() {
        let changes =
            [("::device::", "::bus::device::"), ("!core", "core"), ("pub fn", "pub const fn")];
        assert_eq!(lost_after(&changes, "pub struct ixy_nf::New"), 0);
    }

    #[test]
    fn a_lost_auto_trait_or_another_type_is_found() {
        assert_eq!(lost_after(&[("impl core::marker::Send", "impl !core::marker::Send")], ""), 1);
        assert_eq!(lost_after(&[("ixy_corec::error::Error", "std::io::Error")], ""), 1);
    }

    #[test]
    fn an_implementation_may_lose_bounds_and_gain_none() {
        let fewer = "impl<A, B> core::marker::Unpin for ixy_nf::Pair<A, B> where A: Unpin";
        let more = format!("{fewer}, B: Unpin");
        assert_eq!(lost_lines("ixy-nf", &more, fewer).len(), 0);
        assert_eq!(lost_lines("ixy-nf", fewer, &more).len(), 1);
    }

    #[test]
    fn a_moved_item_must_keep_its_path() {
        let moved = [("ixy_nf::net::", "ixy_packet::")];
        assert_eq!(lost_after(&moved, ""), 3);
        assert_eq!(lost_after(&moved, "pub use ixy_nf::net::Flow"), 0);
        assert_eq!(lost_after(&moved, "pub use ixy_nf::net::<<ixy_packet::*>>"), 0);
        assert_eq!(lost_after(&[moved[0], ("::open", "::new")], "pub use ixy_nf::net::Flow"), 1);
    }
}
