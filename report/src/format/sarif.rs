//! `--sarif-file`: SARIF 2.1.0, for code-scanning annotations.
//!
//! The file is one document, so each process of a tree adds its results under a lock as it ends.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Read, Seek, Write};
use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use super::{Event, Format};
use crate::OpenError;
use crate::error::{Error, ErrorKind};
use crate::frame::{Frame, through_main};
use crate::leak::LeakKind;
use crate::sink::OutputContext;
use crate::wording::remarks;

pub(crate) struct Sarif {
    pattern: OsString,
    path: PathBuf,
    /// Paths under this directory are written relative to it, as code-scanning services expect.
    root: PathBuf,
    results: Vec<Value>,
}

impl Format for Sarif {
    fn write(&mut self, event: &Event<'_>) {
        match *event {
            Event::Error { error, .. } => self.results.push(self.result(error)),
            Event::FatalSignal(signal) if signal.fault.is_some() => {
                let text = format!("Process terminating with signal {} ({})", signal.number, signal.name);
                self.results.push(self.located("FatalSignal", "error", &text, &signal.stack));
            }
            // As with the log, a file that can no longer be written does not change the guest's fate.
            Event::Replacing | Event::Finished(_) => drop(self.save()),
            _ => {}
        }
    }

    fn forked(&mut self, context: &OutputContext) -> Result<bool, OpenError> {
        *self = Self::open(&self.pattern, context, context.expand(&self.pattern)? == self.path)?;
        Ok(false)
    }
}

impl Sarif {
    pub fn open(pattern: &OsString, context: &OutputContext, keep: bool) -> Result<Self, OpenError> {
        let path = context.expand(pattern)?;
        let failed = |source| OpenError::Output { what: path.display().to_string(), source };
        File::options().create(true).write(true).truncate(!keep).open(&path).map_err(failed)?;
        Ok(Self { pattern: pattern.clone(), path, root: context.directory.clone(), results: Vec::new() })
    }

    fn save(&mut self) -> io::Result<()> {
        let is_file = self.path.is_file();
        let mut file = File::options().read(is_file).write(true).open(&self.path)?;
        let mut results = Vec::new();
        if is_file {
            file.lock()?;
            let mut earlier = Vec::new();
            file.read_to_end(&mut earlier)?;
            let earlier: Value = serde_json::from_slice(&earlier).unwrap_or_default();
            results.extend(earlier["runs"][0]["results"].as_array().into_iter().flatten().cloned());
            file.set_len(0)?;
            file.rewind()?;
        }
        results.append(&mut self.results);
        let mut rules: Vec<_> = results.iter().filter_map(|result| result["ruleId"].as_str()).collect();
        rules.sort_unstable();
        rules.dedup();
        let rules: Vec<_> = rules.into_iter().map(|id| json!({ "id": id })).collect();
        let driver = json!({ "name": "shadowemu", "version": env!("CARGO_PKG_VERSION"), "rules": rules });
        let document = json!({
            "$schema": "https://json.schemastore.org/sarif-2.1.0.json",
            "version": "2.1.0",
            "runs": [{ "tool": { "driver": driver }, "results": results }],
        });
        file.write_all(format!("{document:#}\n").as_bytes())
    }

    fn result(&self, error: &Error) -> Value {
        let level = match &error.kind {
            ErrorKind::Leak(loss) if loss.record.kind == LeakKind::Reachable => "note",
            ErrorKind::Leak(loss) if loss.record.kind != LeakKind::Definite => "warning",
            _ => "error",
        };
        let remarks = remarks(&error.details);
        let text = remarks.iter().fold(error.kind.headline(), |text, remark| text + "\n" + &remark.text);
        let mut result = self.located(error.kind.name(), level, &text, &error.stack);
        let related = remarks.iter().filter_map(|remark| Some((self.own_frame(remark.stack)?, &remark.text)));
        let related = related.enumerate().map(|(id, (frame, text))| {
            let mut location = self.location(frame);
            location["id"] = id.into();
            location["message"] = json!({ "text": text });
            location
        });
        result["relatedLocations"] = related.collect();
        result["properties"] = json!(error.details);
        result
    }

    fn located(&self, rule: &str, level: &str, text: &str, stack: &[Frame]) -> Value {
        let frames = through_main(stack).iter().map(|frame| json!({ "location": self.location(frame) }));
        json!({
            "ruleId": rule,
            "level": level,
            "message": { "text": text },
            "locations": self.own_frame(stack).map(|frame| self.location(frame)).as_slice(),
            "stacks": [{ "frames": frames.collect::<Value>() }],
        })
    }

    /// The frame to annotate: the innermost in the project, or else the innermost with a source file here.
    fn own_frame<'a>(&self, stack: &'a [Frame]) -> Option<&'a Frame> {
        let find = |wanted: &dyn Fn(&Path) -> bool| {
            let mut frames = stack.iter().filter(|frame| !frame.intercepted);
            frames.find(|frame| frame.source.as_ref().is_some_and(|at| wanted(Path::new(&at.path))))
        };
        find(&|path| path.starts_with(&self.root)).or_else(|| find(&Path::exists)).or(stack.first())
    }

    fn location(&self, frame: &Frame) -> Value {
        let mut location = json!({ "logicalLocations": [{ "name": frame.function(true).unwrap_or("???") }] });
        if let Some(at) = frame.source.as_ref().filter(|at| at.line > 0 && !frame.intercepted) {
            let path = Path::new(&at.path);
            location["physicalLocation"] = json!({
                "artifactLocation": { "uri": uri(path.strip_prefix(&self.root).unwrap_or(path)) },
                "region": { "startLine": at.line, "startColumn": at.column.max(1) },
            });
        }
        location
    }
}

fn uri(path: &Path) -> String {
    let scheme = if path.is_absolute() { "file://" } else { "" };
    path.as_os_str().as_encoded_bytes().iter().fold(scheme.into(), |uri: String, &byte| match byte {
        b'/' | b'-' | b'.' | b'_' | b'~' | b'0'..=b'9' | b'a'..=b'z' | b'A'..=b'Z' => {
            format!("{uri}{}", byte as char)
        }
        _ => format!("{uri}%{byte:02X}"),
    })
}
