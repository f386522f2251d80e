//! `--json-file`: one object a line, as docs/formats.md describes.

use serde::{Deserialize, Deserializer, Serializer};
use serde_json::{Value, json};

use super::{Event, Format};
use crate::OpenError;
use crate::error::{Error, ErrorKind};
use crate::sink::{OutputContext, Sink};

pub(crate) struct Json(pub Sink);

impl Format for Json {
    fn write(&mut self, event: &Event<'_>) {
        let (name, mut object) = match *event {
            Event::Started(invocation) => {
                ("start", json!({ "version": env!("CARGO_PKG_VERSION"), "command": invocation.command }))
            }
            Event::Error { id, error, .. } => ("error", error_object(id, error)),
            Event::Message { text, stack } => ("message", json!({ "text": text, "stack": stack })),
            Event::ClientMessage { thread, text, stack } => {
                ("client_message", json!({ "thread": thread, "text": text, "stack": stack }))
            }
            Event::FatalSignal(signal) => ("fatal_signal", json!(signal)),
            Event::HeapSummary(summary) => ("heap_summary", json!(summary)),
            Event::LeakSummary(summary) => ("leak_summary", json!(summary.totals)),
            Event::Finished(closing) => {
                let mut summary = json!(closing.tally);
                let counts = closing.counts.iter().map(|(id, count)| json!({ "id": id, "count": count }));
                summary["counts"] = counts.collect();
                ("error_summary", summary)
            }
            Event::Trace(_)
            | Event::OptionsChanged(_)
            | Event::UnlistedLeak(_)
            | Event::Deadlock(_)
            | Event::GuestEnded
            | Event::Replacing { .. } => return,
        };
        object["event"] = name.into();
        object["pid"] = crate::process_id().into();
        self.0.write(&format!("{object}\n"));
    }

    fn forked(&mut self, context: &OutputContext) -> Result<bool, OpenError> {
        self.0.reopen(context)
    }
}

fn error_object(id: usize, error: &Error) -> Value {
    let mut object = json!(error.details);
    object["id"] = id.into();
    object["kind"] = error.kind.name().into();
    object["headline"] = error.kind.headline().into();
    object["thread"] = error.thread.into();
    object["stack"] = json!(error.stack);
    match &error.kind {
        ErrorKind::InvalidRead { size }
        | ErrorKind::InvalidWrite { size }
        | ErrorKind::UninitValue { size } => {
            object["size"] = (*size).into();
        }
        ErrorKind::SyscallParam { parameter, .. } => object["parameter"] = parameter.as_str().into(),
        ErrorKind::Leak(loss) => {
            object["leak"] = json!(loss.record.direct);
            object["leak"]["indirect_bytes"] = loss.record.indirect_bytes.into();
        }
        _ => {}
    }
    object
}

/// Addresses and masks are strings, because many JSON readers round numbers beyond 53 bits.
pub(crate) fn hex<S: Serializer>(value: &u64, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_str(&format_args!("{value:#x}"))
}

pub(crate) fn from_hex<'de, D: Deserializer<'de>>(deserializer: D) -> Result<u64, D::Error> {
    let text = <&str>::deserialize(deserializer)?;
    u64::from_str_radix(text.trim_start_matches("0x"), 16).map_err(serde::de::Error::custom)
}

pub(crate) fn optional_hex<S: Serializer>(value: &Option<u64>, serializer: S) -> Result<S::Ok, S::Error> {
    hex(&value.unwrap_or_default(), serializer)
}
