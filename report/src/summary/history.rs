//! The history of a recorded error, read from `why --json-file`.

use serde::Deserialize;

use crate::frame::{Frame, SourceLine, Stack};

#[derive(Default)]
pub struct History {
    pub(super) pid: u32,
    pub(super) is_of_panic: bool,
    /// Oldest first.
    pub(super) steps: Vec<Step>,
    pub(super) left_out: u64,
}

pub(super) struct Step {
    /// What `shadowemu debug` takes to go there.
    pub moment: String,
    pub thread: u32,
    pub text: String,
    pub stack: Stack,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Line {
    event: String,
    pid: u32,
    report: String,
    steps_left_out: u64,
    moment: String,
    thread: u32,
    text: String,
    stack: Vec<Call>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Call {
    function: Option<String>,
    object: Option<String>,
    source: Option<SourceLine>,
    intercepted: bool,
}

impl History {
    pub fn from_json(text: &str) -> Result<History, serde_json::Error> {
        let mut history = History::default();
        for line in text.lines() {
            let Line { event, pid, report, steps_left_out, moment, thread, text, stack } =
                serde_json::from_str(line)?;
            let frame = |Call { function, object, source, intercepted }| Frame {
                symbol: function,
                object,
                source,
                intercepted,
                ..Frame::default()
            };
            history.pid = pid;
            history.is_of_panic |= report.lines().next().is_some_and(|line| line.ends_with(" panicked"));
            history.left_out += steps_left_out;
            if event == "step" {
                history.steps.push(Step {
                    moment,
                    thread,
                    text,
                    stack: stack.into_iter().map(frame).collect(),
                });
            }
        }
        Ok(history)
    }
}
