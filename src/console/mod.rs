//! Standard error and the logs that go there, neither of which ever makes a thread wait.

mod lines;
mod logs;

pub(crate) use self::lines::{flush, say};
pub(crate) use self::logs::{set_log_filter, start_logs};
