//! Puts an instruction and the memory that it concerns in the program's terms.

use std::fmt::Write;
use std::ops::Range;

use report::Frame;
use serde::{Deserialize, Serialize};

use super::Debuggee;
use crate::diagnostics::threads::{as_thread, without_internal_members};
use crate::naming::Probe;

/// A list of undefined members stops after this many.
const MOST_MEMBERS: usize = 100;

/// Some bits in memory.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Spot {
    pub address: u64,
    /// A mask over the bytes from there on.
    pub bits: u64,
}

impl From<Range<u64>> for Spot {
    /// The first eight bytes, at most.
    fn from(bytes: Range<u64>) -> Spot {
        Spot { address: bytes.start, bits: u64::MAX >> (64 - 8 * (bytes.end - bytes.start).clamp(1, 8)) }
    }
}

#[derive(Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct FrameSummary {
    pub function: String,
    pub object: Option<String>,
    /// The path and the line.
    pub source: Option<(String, u32)>,
    pub is_replaced: bool,
    /// Neither a system library's nor a standard header's.
    pub is_users: bool,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct SpotSummary {
    pub name: Option<String>,
    pub type_name: Option<String>,
    /// The name, or else that of the lock or atomic of which it is a hidden member.
    pub outer_name: Option<String>,
    /// The heap block that holds it.
    pub block: Option<Range<u64>>,
    pub is_on_stack: bool,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Description {
    pub thread: u32,
    /// Innermost first.
    pub frames: Vec<FrameSummary>,
    pub spots: Vec<SpotSummary>,
}

impl std::fmt::Display for FrameSummary {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let function = &self.function;
        match (&self.source, &self.object) {
            _ if self.is_replaced => write!(out, "{function} (in shadowemu)"),
            (Some((path, line)), _) => {
                write!(out, "{function} ({}:{line})", path.rsplit('/').next().unwrap_or(path))
            }
            (None, object) => write!(out, "{function} (in {})", object.as_deref().unwrap_or("no file")),
        }
    }
}

fn is_systems(path: &str) -> bool {
    ["/usr/lib", "/lib", "/usr/include/", "/rustc/", "/rust/deps/"]
        .iter()
        .any(|start| path.starts_with(start))
        || ["/include/c++/", "/rustlib/src/"].iter().any(|part| path.contains(part))
}

pub(super) fn is_users_own(frame: &Frame) -> bool {
    let mut paths = frame.source.iter().map(|line| &line.path).chain(&frame.object);
    !frame.intercepted && !paths.any(|path| is_systems(path))
}

fn summarise(frame: Frame) -> FrameSummary {
    FrameSummary {
        is_users: is_users_own(&frame),
        function: frame.demangled.or(frame.symbol).unwrap_or_else(|| "???".into()),
        object: frame.object,
        source: frame.source.map(|source| (source.path, source.line)),
        is_replaced: frame.intercepted,
    }
}

/// To `qsort`, the user's records are only so many `char`s.
fn may_name(object: &loader::Object) -> bool {
    !is_systems(&object.path().to_string_lossy())
}

impl Debuggee {
    /// Describes the instruction that is about to run.
    pub fn describe(&mut self, spots: &[Spot]) -> Description {
        let thread = self.running_thread();
        let (guest, diagnostics) = (&mut self.machine.guest, &mut self.machine.checker.diagnostics);
        let frames = diagnostics.stack(guest).into_iter().map(summarise).collect();
        let locate = |spot: &Spot| SpotSummary {
            block: guest.memory.heap.live_block(spot.address).map(|block| block.start..block.end()),
            is_on_stack: (guest.cpu.stack.start..guest.cpu.stack.end).contains(&spot.address),
            ..SpotSummary::default()
        };
        let mut summaries: Vec<_> = spots.iter().map(locate).collect();
        let naming = diagnostics.tracer.naming(guest, may_name);
        for (spot, summary) in spots.iter().zip(&mut summaries) {
            if let Some(named) = naming.name_passed(spot.address, Probe::of_bits(spot.bits.into())) {
                summary.outer_name = Some(without_internal_members(&named.variable.name));
                (summary.name, summary.type_name) = (Some(named.variable.name), named.variable.type_name);
            }
        }
        Description { thread, frames, spots: summaries }
    }

    /// Lists the members among `bytes` that have undefined bits, as `thread` would name them.
    pub fn undefined_members(&mut self, thread: u32, bytes: Range<u64>) -> String {
        let Some(cpu) = self.registers(thread).cloned() else { return "There is no such thread\n".into() };
        let length = self.read_memory(bytes.start, bytes.end - bytes.start).len() as u64;
        let (guest, tracer) = (&mut self.machine.guest, &mut self.machine.checker.diagnostics.tracer);
        if let Some(bad) = guest
            .memory
            .first_unaddressable(bytes.start, length)
            .or(Some(bytes.start + length).filter(|&end| end < bytes.end))
        {
            return format!("  unaddressable from byte {} on\n", bad - bytes.start);
        }
        let shadow = guest.memory.shadow(bytes.start, length).to_vec();
        let (is_undefined, end) =
            (|bit: &u64| shadow[*bit as usize / 8] >> (bit % 8) & 1 != 0, 8 * shadow.len() as u64);
        as_thread(guest, &cpu, |guest| {
            let (naming, mut text, mut next) = (tracer.naming(guest, may_name), String::new(), 0);
            for count in 0.. {
                let Some(first) = (next..end).find(is_undefined) else { break };
                if count == MOST_MEMBERS {
                    return text + "  ... and more\n";
                }
                let run_end = (first..end).find(|bit| !is_undefined(bit)).unwrap_or(end);
                let probe = Probe { span: (run_end - first).div_ceil(8), ..Probe::of_bits(1 << (first % 8)) };
                let (name, bits) = match naming.name_passed(bytes.start + first / 8, probe) {
                    Some(named) => {
                        let moved = |offset: i64| first.saturating_add_signed(offset).min(end);
                        (named.variable.name, moved(named.bits.start)..moved(named.bits.end).max(first + 1))
                    }
                    None => (format!("bytes {} to {}", first / 8, (run_end - 1) / 8), first..run_end),
                };
                let state =
                    if bits.clone().all(|bit| is_undefined(&bit)) { "undefined" } else { "partly undefined" };
                let _ = writeln!(text, "  {}: {state}", report::printable(&name));
                next = bits.end;
            }
            if text.is_empty() { "  all defined\n".into() } else { text }
        })
    }
}
