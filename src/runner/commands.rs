//! The commands that a program offers its operator.

use std::collections::BTreeMap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Mutex};

use crate::lock;

/// What a command answers: text for the operator, or why nothing was done.
pub type CommandResult = Result<String, Box<dyn std::error::Error + Send + Sync>>;

type Action = dyn FnMut(&[&str]) -> CommandResult + Send;

struct Command {
    usage: &'static str,
    action: Arc<Mutex<Action>>,
}

/// By name. None once the run has ended.
pub(crate) struct Commands(Mutex<Option<BTreeMap<&'static str, Command>>>);

impl Default for Commands {
    fn default() -> Self {
        Self(Mutex::new(Some(BTreeMap::new())))
    }
}

impl Commands {
    pub(super) fn add(&self, name: &'static str, usage: &'static str, action: Arc<Mutex<Action>>) {
        let command = Command { usage, action };
        // What a closure owns is dropped after the lock is released.
        let _replaced = lock(&self.0).as_mut().map(|commands| commands.insert(name, command));
    }

    #[cfg(feature = "cli")]
    pub(super) fn has(&self, name: &str) -> bool {
        lock(&self.0).as_ref().is_some_and(|commands| commands.contains_key(name))
    }

    /// Runs the command that the first word names. Calls of one command take turns.
    pub fn run(&self, words: &[&str]) -> CommandResult {
        let (name, arguments) = words.split_first().unwrap_or((&"", &[]));
        let action = self.find(name)?;
        let mut action = lock(&action);
        let outcome = catch_unwind(AssertUnwindSafe(|| action(arguments)));
        outcome.unwrap_or_else(|_| Err(format!("the command `{name}` ended in a panic").into()))
    }

    fn find(&self, name: &str) -> Result<Arc<Mutex<Action>>, String> {
        let commands = lock(&self.0);
        let commands = commands.as_ref().ok_or("the run has ended")?;
        commands.get(name).map(|command| command.action.clone()).ok_or_else(|| {
            let usages = commands.values().map(|command| format!("`{}`", command.usage));
            match usages.collect::<Vec<_>>().join(" or ") {
                usages if usages.is_empty() => {
                    format!("this program has no command `{name}`, and no other")
                }
                usages => format!("this program has no command `{name}`; use {usages}"),
            }
        })
    }

    /// Drops the closures, which may own handles to the run and would keep it alive for ever.
    pub(super) fn close(&self) {
        let _commands = lock(&self.0).take();
    }
}
