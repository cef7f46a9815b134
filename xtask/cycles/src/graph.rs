//! Which modules use which, and the cycles among siblings.

use std::collections::{BTreeMap, BTreeSet};

use crate::modules::{Modules, Segments};

/// A longer chain of re-exports than this can only be globs that import each other.
const LONGEST_CHAIN: usize = 8;

/// For each module and each sibling that it uses, one place where it does.
type Uses = BTreeMap<(Segments, Segments), String>;

/// A line for each use that is part of a cycle. A module's uses include those of its children.
pub fn cycles(modules: &Modules) -> Vec<String> {
    let mut uses = Uses::new();
    for (user, module) in modules {
        for path in &module.mentions {
            let Some(used) = home(modules, user, path, 0) else { continue };
            let common = user.iter().zip(&used).take_while(|(one, other)| one == other).count();
            if common < user.len().min(used.len()) {
                let place = format!("{} names {}", user.join("::"), path.join("::"));
                uses.insert((user[..=common].to_vec(), used[..=common].to_vec()), place);
            }
        }
    }
    let cyclic = uses.iter().filter(|((user, used), _)| leads_to(&uses, used, user));
    let line = |((user, used), place): (&(Segments, Segments), _)| {
        format!("{} -> {} ({place})", user.join("::"), used.join("::"))
    };
    cyclic.map(line).collect()
}

/// The module that defines what `path` means in `start`, or none if that is outside the crate.
fn home(modules: &Modules, start: &[String], path: &[String], chain: usize) -> Option<Segments> {
    let Some((first, rest)) = path.split_first() else { return Some(start.to_vec()) };
    let module = modules.get(start).filter(|_| chain < LONGEST_CHAIN)?;
    let child = [start, &path[..1]].concat();
    let follow =
        |import: &[String], rest| home(modules, start, &[import, rest].concat(), chain + 1);
    match first.as_str() {
        "crate" => home(modules, &[], rest, chain),
        "self" => home(modules, start, rest, chain),
        "super" => home(modules, start.split_last()?.1, rest, chain),
        _ if modules.contains_key(&child) => home(modules, &child, rest, chain),
        _ if module.defined.contains(first) => Some(start.to_vec()),
        _ => match module.imports.get(first) {
            Some(import) => follow(import, rest),
            None => module.globs.iter().find_map(|glob| follow(glob, path)),
        },
    }
}

fn leads_to(uses: &Uses, from: &Segments, to: &Segments) -> bool {
    let (mut seen, mut open) = (BTreeSet::new(), vec![from]);
    while let Some(module) = open.pop() {
        if seen.insert(module) {
            open.extend(uses.keys().filter(|(user, _)| user == module).map(|(_, used)| used));
        }
    }
    seen.contains(to)
}

#[cfg(test)]
mod tests {
    use std::path::Path;

    use super::*;
    use crate::modules::read_items;

    fn uses_in_cycles(code: &str) -> usize {
        let (items, mut modules) = (syn::parse_file(code).unwrap().items, Modules::new());
        read_items(&items, Vec::new(), [Path::new(""); 2], &mut modules).unwrap();
        cycles(&modules).len()
    }

    #[test]
    fn a_cycle_is_found_however_it_is_written() {
        let rest = "mod b { pub struct B(super::a::A); } pub use b::B as Renamed; pub use b::*;";
        for use_of_b in [
            "use super::b::B;",
            "use crate::{Renamed, std};",
            "use crate::B;",
            "mod inner { fn f(_: crate::Renamed) {} }",
            "fn f() { assert!(crate::b::B::is_fine()) }",
        ] {
            let code = format!("mod a {{ pub struct A; {use_of_b} }} {rest}");
            assert_eq!(uses_in_cycles(&code), 2, "{use_of_b}");
        }
        let three = "mod a { use crate::b; } mod b { use crate::c; } mod c { use crate::a; }";
        assert_eq!(uses_in_cycles(three), 3);
    }

    #[test]
    fn layers_and_tests_make_none() {
        let code = "mod a { pub struct A; #[cfg(test)] mod tests { use crate::b::B; } }
                    mod b { use crate::{A, Error}; pub struct B; } pub use a::A; pub use other::*;";
        assert_eq!(uses_in_cycles(code), 0);
    }
}
