//! A history as JSON, one object a line, as docs/debugging.md describes it.

use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};

use machine::debugging::FrameSummary;
use serde_json::{Value, json};

use super::{Explanation, Told};
use crate::Error;

pub struct Output {
    file: File,
    path: PathBuf,
}

fn unwritable(path: &Path, error: std::io::Error) -> Error {
    Error::Request(format!("cannot write to {}: {error}", path.display()))
}

/// A field that is not known is absent.
fn known(mut object: Value) -> Value {
    object.as_object_mut().into_iter().for_each(|fields| fields.retain(|_, value| !value.is_null()));
    object
}

fn frame(frame: &FrameSummary) -> Value {
    let source = frame.source.as_ref().map(|(path, line)| json!({"path": path, "line": line}));
    known(json!({
        "function": frame.function,
        "object": frame.object,
        "source": source,
        "intercepted": frame.is_replaced.then_some(true),
    }))
}

fn step(process: u32, step: &Told) -> Value {
    known(json!({
        "event": "step",
        "pid": process,
        "moment": step.position.to_string(),
        "thread": step.thread,
        "kind": step.kind,
        "text": step.text,
        "variable": step.variable,
        "value": step.value.map(|value| format!("{value:#x}")),
        "repeats": Some(step.repeats).filter(|&repeats| repeats > 0),
        "stack": step.frames.iter().map(frame).collect::<Vec<_>>(),
    }))
}

impl Output {
    /// Fails before the work is done, rather than after.
    pub fn create(path: &Path) -> Result<Output, Error> {
        Ok(Output { file: File::create(path).map_err(|error| unwritable(path, error))?, path: path.into() })
    }

    pub fn write(mut self, explanation: &Explanation) -> Result<(), Error> {
        let &Explanation { process, number, position, ref report, ref story, .. } = explanation;
        let failure = json!({
            "event": "failure",
            "pid": process,
            "number": number,
            "moment": position.to_string(),
            "report": report.trim_end(),
            "steps_left_out": story.left_out + story.neighbours_left_out,
        });
        let objects = [failure].into_iter().chain(story.steps.iter().map(|told| step(process, told)));
        let text: String = objects.map(|object| format!("{object}\n")).collect();
        self.file.write_all(text.as_bytes()).map_err(|error| unwritable(&self.path, error))
    }
}
