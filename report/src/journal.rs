//! What a process leaves in `--report-dir`: one JSON object a line, each written at once and whole.

use std::time::{SystemTime, UNIX_EPOCH};

use serde::{Deserialize, Serialize};

use crate::finding::Finding;
use crate::format::{Event, Invocation};

pub(crate) const FORMAT: u32 = 1;
pub(crate) const EXTENSION: &str = "findings";
/// How every such file begins.
pub(crate) const SIGNATURE: &[u8] = br#"{"shadowemu_findings":"#;

/// An ancestor's command is cut to this many bytes, and only so many ancestors are kept, because they
/// are passed on in an argument of `exec`.
const LONGEST_COMMAND: usize = 1000;
const MOST_PARENTS: usize = 16;

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Record {
    #[serde(rename = "shadowemu_findings")]
    Start {
        format: u32,
        version: String,
        pid: u32,
        command: Vec<String>,
        ancestry: Ancestry,
    },
    /// `time` is in microseconds since 1970.
    Finding {
        pid: u32,
        id: Option<usize>,
        time: u64,
        finding: Box<Finding>,
    },
    Warning {
        pid: u32,
        text: String,
    },
    /// `is_fault` says whether one of the program's instructions raised the signal.
    Killed {
        pid: u32,
        time: u64,
        signal: String,
        is_fault: bool,
        finding: Box<Finding>,
    },
    Deadlock {
        pid: u32,
        time: u64,
        finding: Box<Finding>,
    },
    /// `counts` has each error's id, and how often it has occurred. The process lives on if the `exec` was
    /// that of its `vfork` child.
    Exec {
        pid: u32,
        path: String,
        is_checked: bool,
        by_vfork_child: bool,
        counts: Vec<(usize, u64)>,
    },
    End {
        pid: u32,
        counts: Vec<(usize, u64)>,
    },
}

/// The commands that led to a process.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Ancestry {
    /// Those that ran under shadowemu, nearest first.
    pub parents: Vec<Vec<String>>,
    /// The one that started shadowemu.
    pub launcher: Vec<String>,
}

impl Ancestry {
    /// That of a process which no checked one has started.
    pub fn of_first_process() -> Ancestry {
        let line = std::fs::read(format!("/proc/{}/cmdline", std::os::unix::process::parent_id()));
        let words: Vec<_> = String::from_utf8_lossy(&line.unwrap_or_default())
            .split_terminator('\0')
            .map(String::from)
            .collect();
        Ancestry { parents: Vec::new(), launcher: abridged(&words) }
    }

    /// That of a program which `command`, with this ancestry, starts.
    pub fn through(&self, command: &[String]) -> Ancestry {
        let mut parents = [&[abridged(command)], &self.parents[..]].concat();
        if parents.len() > MOST_PARENTS {
            // The outermost names the test.
            parents.remove(MOST_PARENTS - 1);
        }
        Ancestry { parents, launcher: self.launcher.clone() }
    }

    pub fn to_json(&self) -> String {
        serde_json::to_string(self).expect("it is plain data")
    }
}

impl std::str::FromStr for Ancestry {
    type Err = serde_json::Error;

    fn from_str(json: &str) -> Result<Ancestry, serde_json::Error> {
        serde_json::from_str(json)
    }
}

fn abridged(command: &[String]) -> Vec<String> {
    let mut room = LONGEST_COMMAND;
    let words = command.iter().map_while(|word| {
        let kept = (room > 0).then(|| &word[..word.floor_char_boundary(room)])?;
        room = room.saturating_sub(word.len() + 3);
        Some(if room == 0 { format!("{kept}...") } else { kept.into() })
    });
    words.collect()
}

/// The line for an event, if it has one. `pid` is that of the process that started the journal: a `vfork`
/// child has an id of its own, but its errors count as its parent's.
pub(crate) fn line_for(event: &Event<'_>, pid: u32, ancestry: &Ancestry) -> Option<String> {
    let time = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_micros() as u64;
    let record = match *event {
        Event::Started(Invocation { command, .. }) => Record::Start {
            format: FORMAT,
            version: env!("CARGO_PKG_VERSION").into(),
            pid,
            command: command.clone(),
            ancestry: ancestry.clone(),
        },
        Event::Error { id, error, is_error, .. } => {
            Record::Finding { pid, id: Some(id), time, finding: Finding::of_error(error, is_error).into() }
        }
        Event::UnlistedLeak(error) => {
            Record::Finding { pid, id: None, time, finding: Finding::of_error(error, true).into() }
        }
        Event::FatalSignal(signal) => Record::Killed {
            pid,
            time,
            signal: signal.name.clone(),
            is_fault: signal.fault.is_some(),
            finding: Finding::of_signal(signal).into(),
        },
        Event::Deadlock(lines) => Record::Deadlock { pid, time, finding: Finding::of_deadlock(lines).into() },
        Event::Message { text, .. } if is_warning(text) => Record::Warning { pid, text: text.into() },
        Event::Replacing { path, is_checked, by_vfork_child, counts } => {
            Record::Exec { pid, path: path.into(), is_checked, by_vfork_child, counts: counts.into() }
        }
        Event::Finished(closing) => Record::End { pid, counts: closing.counts.clone() },
        _ => return None,
    };
    Some(serde_json::to_string(&record).expect("a record is plain data") + "\n")
}

/// Whether a message says that something went unchecked.
fn is_warning(text: &str) -> bool {
    ["WARNING", "shadowemu:", "Too many errors"].iter().any(|start| text.starts_with(start))
        || text.contains("was not checked")
}
