//! SARIF 2.1.0, for code-scanning annotations.
//!
//! The results come last in the document, so each is added by overwriting its end. The file is therefore
//! complete at every moment.

use std::ffi::OsStr;
use std::path::Path;

use rustc_hash::FxHashMap;
use serde_json::{Value, json};

use super::document::Document;
use super::{Event, Format};
use crate::OpenError;
use crate::finding::{Finding, KINDS};
use crate::frame::Frame;
use crate::identity::{Identity, own_frame};
use crate::options::Options;
use crate::paths::{SourceRoot, normalised};
use crate::sink::OutputContext;

const END: &str = "\n]}]}\n";

pub(crate) struct Sarif {
    document: Document,
    root: SourceRoot,
    program: String,
    /// The bugs that this process has reported, with their fingerprints.
    fingerprints: FxHashMap<Identity, String>,
    /// Results that wait for the end of the process, because the file is a pipe.
    pending: Vec<Value>,
}

impl Format for Sarif {
    fn write(&mut self, event: &Event<'_>) {
        match *event {
            Event::Error { error, is_error, .. } => {
                self.add(&Finding::of_error(error, is_error), json!(error.details))
            }
            Event::FatalSignal(signal) if signal.fault.is_some() => {
                self.add(&Finding::of_signal(signal), json!({}))
            }
            Event::Started(_) if self.document.is_regular => self.save(),
            Event::Replacing { by_vfork_child: false, .. } | Event::Finished(_)
                if !self.document.is_regular =>
            {
                self.save()
            }
            _ => {}
        }
    }

    fn forked(&mut self, context: &OutputContext) -> Result<bool, OpenError> {
        self.pending.clear();
        self.document.reopen(context)
    }
}

impl Sarif {
    pub fn open(
        pattern: &OsStr,
        program: &str,
        options: &Options,
        context: &OutputContext,
    ) -> Result<Self, OpenError> {
        Ok(Self {
            document: Document::open(pattern, context, options.continues_log)?,
            root: options.source_root(),
            program: program.into(),
            fingerprints: FxHashMap::default(),
            pending: Vec::new(),
        })
    }

    fn add(&mut self, finding: &Finding, properties: Value) {
        let identity = &finding.identity;
        let is_alike =
            |other: &&Identity| (&other.function, &other.text) == (&identity.function, &identity.text);
        let ordinal = self.fingerprints.keys().filter(is_alike).count();
        let fingerprint =
            self.fingerprints.entry(identity.clone()).or_insert_with(|| identity.fingerprint(ordinal));
        let mut result = result(finding, fingerprint, &self.program, &self.root);
        result["properties"] = properties;
        self.pending.push(result);
        if self.document.is_regular {
            self.save();
        }
    }

    fn save(&mut self) {
        let results = std::mem::take(&mut self.pending);
        self.document.update(END.len() as u64 + 1, |tail| match tail {
            [] => document(&results).into(),
            _ if results.is_empty() => tail.into(),
            [b'[', ..] => format!("[{}{END}", lines(&results)).into(),
            [last, ..] => [&[*last][..], format!(",{}{END}", lines(&results)).as_bytes()].concat(),
        });
    }
}

fn lines(results: &[Value]) -> String {
    results.iter().map(|result| format!("\n{result}")).collect::<Vec<_>>().join(",")
}

pub(crate) fn document(results: &[Value]) -> String {
    let rules = KINDS.iter().map(|(id, text)| {
        let text = json!({ "text": text });
        let level = json!({ "level": level(id) });
        json!({ "id": id, "shortDescription": text, "fullDescription": text, "help": text, "defaultConfiguration": level })
    });
    let driver = json!({ "name": "shadowemu", "version": env!("CARGO_PKG_VERSION"), "rules": rules.collect::<Value>() });
    format!(
        r#"{{"$schema":"https://json.schemastore.org/sarif-2.1.0.json","version":"2.1.0","runs":[{{"tool":{{"driver":{driver}}},"results":[{}{END}"#,
        lines(results)
    )
}

fn level(kind: &str) -> &'static str {
    match kind {
        "Leak_StillReachable" => "note",
        "Leak_IndirectlyLost" | "Leak_PossiblyLost" => "warning",
        _ => "error",
    }
}

/// `program` is the location of a finding whose stack names no file at all.
pub(crate) fn result(finding: &Finding, fingerprint: &str, program: &str, root: &SourceRoot) -> Value {
    let text =
        finding.remarks.iter().fold(finding.headline.clone(), |text, remark| text + "\n" + &remark.text);
    let locate = |frame: &Frame| location(frame, program, root);
    let related =
        finding.remarks.iter().filter(|remark| !remark.stack.is_empty()).enumerate().map(|(id, remark)| {
            let mut location = locate(annotated_frame(&remark.stack, root));
            location["id"] = id.into();
            location["message"] = json!({ "text": remark.text });
            location
        });
    let frames = finding.stack.iter().map(|frame| json!({ "location": locate(frame) }));
    json!({
        "ruleId": finding.kind,
        "level": level(&finding.kind),
        "message": { "text": text },
        "locations": [locate(annotated_frame(&finding.stack, root))],
        "relatedLocations": related.collect::<Value>(),
        "stacks": [{ "frames": frames.collect::<Value>() }],
        // GitHub reads only the second.
        "partialFingerprints": { "shadowemu/v1": fingerprint, "primaryLocationLineHash": format!("{fingerprint}:1") },
    })
}

/// The user's innermost frame in the checkout, since only there can an annotation be shown.
fn annotated_frame<'a>(stack: &'a [Frame], root: &SourceRoot) -> &'a Frame {
    let is_in_checkout = |frame: &&Frame| {
        frame.is_own()
            && frame.source.as_ref().is_some_and(|at| root.relative_or_moved(at.exact_path()).is_some())
    };
    stack.iter().find(is_in_checkout).unwrap_or_else(|| own_frame(stack))
}

/// A frame with no source line is placed at the start of its executable or library.
fn location(frame: &Frame, program: &str, root: &SourceRoot) -> Value {
    let source = frame.source.as_ref().filter(|_| !frame.intercepted);
    let path = source.map(|at| at.exact_path()).or(frame.exact_object()).unwrap_or(program.as_ref());
    let relative = if frame.is_own() { root.relative_or_moved(path) } else { root.relative(path) };
    let (line, column) = source.map_or((1, 1), |at| (at.line.max(1), at.column.max(1)));
    json!({
        "physicalLocation": {
            "artifactLocation": { "uri": uri(&relative.unwrap_or_else(|| normalised(path))) },
            "region": { "startLine": line, "startColumn": column },
        },
        "logicalLocations": [{ "name": frame.function(true).unwrap_or("???") }],
    })
}

fn uri(path: &Path) -> String {
    let mut uri = String::from(if path.is_absolute() { "file://" } else { "" });
    for &byte in path.as_os_str().as_encoded_bytes() {
        match byte {
            b'/' | b'-' | b'.' | b'_' | b'~' | b'0'..=b'9' | b'a'..=b'z' | b'A'..=b'Z' => {
                uri.push(byte.into())
            }
            _ => uri += &format!("%{byte:02X}"),
        }
    }
    uri
}
