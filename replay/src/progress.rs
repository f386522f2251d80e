//! A line on the terminal that says how a long replay is getting on.

use std::io::{IsTerminal, Write, stderr};
use std::time::{Duration, Instant};

const FIRST_AFTER: Duration = Duration::from_millis(500);
const PERIOD: Duration = Duration::from_millis(100);
const ERASE_LINE: &str = "\r\x1b[K";

pub struct Progress {
    /// `None` if standard error is no terminal.
    due: Option<Instant>,
    is_shown: bool,
}

impl Progress {
    pub fn new() -> Progress {
        Progress { due: stderr().is_terminal().then(|| Instant::now() + FIRST_AFTER), is_shown: false }
    }

    pub fn show(&mut self, text: std::fmt::Arguments<'_>) {
        if self.due.is_some_and(|due| Instant::now() >= due) {
            (self.due, self.is_shown) = (Some(Instant::now() + PERIOD), true);
            let _ = stderr().write_all(format!("{ERASE_LINE}shadowemu: {text}").as_bytes());
        }
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        if self.is_shown {
            let _ = stderr().write_all(ERASE_LINE.as_bytes());
        }
    }
}
