//! What a call of a replaced function writes, allocates and frees, worked out from its arguments.
//!
//! Comparing memory before and after would miss a write that changes nothing, and a copy's source.

use std::ops::Range;

use cpu::Slot;
use cpu::ir::Width;
use shadow::layout::PAGE;
use shadow::{Guest, Memory};

pub const ARGUMENTS: [Slot; 3] = [Slot::RDI, Slot::RSI, Slot::RDX];

/// `unit` is the size of a character, and numbers of arguments count from zero.
#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub enum Function {
    Copy {
        unit: u64,
    },
    CopyString {
        unit: u64,
        is_bounded: bool,
        appends: bool,
    },
    Fill {
        unit: u64,
    },
    Allocate {
        size: usize,
        is_zeroed: bool,
    },
    /// `posix_memalign`, which stores the address.
    AllocateInto,
    Reallocate,
    Free,
    Compare {
        unit: u64,
        is_bounded: bool,
    },
    Measure {
        unit: u64,
    },
    /// Returns a pointer into its first argument, or null.
    Search,
    Other,
}

impl Function {
    pub fn named(name: &str) -> Function {
        let name = name.trim_start_matches("__").trim_end_matches("_chk");
        let has = |part| name.contains(part);
        let unit = if name.starts_with('w') { 4 } else { 1 };
        let is_bounded = has("mem") || name == "bcmp" || name.get(3..4) == Some("n");
        match name {
            _ if has("memcpy") || has("memmove") || has("mempcpy") => Function::Copy { unit },
            _ if has("cpy") || has("cat") => Function::CopyString { unit, is_bounded, appends: has("cat") },
            _ if has("memset") => Function::Fill { unit },
            _ if has("cmp") => Function::Compare { unit, is_bounded },
            _ if name.ends_with("len") => Function::Measure { unit },
            _ if has("chr") || has("strstr") || has("pbrk") => Function::Search,
            _ if has("realloc") || name == "rallocx" => Function::Reallocate,
            _ if has("free") || has("dallocx") || name.starts_with("_Zd") => Function::Free,
            _ if has("size") || has("info") || ["xallocx", "sallocx", "nallocx"].contains(&name) => {
                Function::Other
            }
            "posix_memalign" => Function::AllocateInto,
            "memalign" | "aligned_alloc" => Function::Allocate { size: 1, is_zeroed: false },
            _ if has("alloc") || name.starts_with("_Zn") => {
                Function::Allocate { size: 0, is_zeroed: name == "calloc" || has("zalloc") }
            }
            _ => Function::Other,
        }
    }
}

#[derive(Clone)]
pub struct ReplacedCall {
    pub function: Function,
    pub arguments: [u64; 3],
    pub written: Range<u64>,
    /// The bytes that the start of `written` is a copy of.
    pub copied: Range<u64>,
    pub allocated: Option<Range<u64>>,
    pub freed: Option<Range<u64>>,
    pub result: u64,
}

fn range(start: u64, length: u64) -> Range<u64> {
    start..start.saturating_add(length)
}

/// The bytes of a string before its terminator, up to `limit` or the first that cannot be read.
pub fn string_length(memory: &Memory, start: u64, unit: u64, limit: u64) -> u64 {
    let mut length = 0;
    while length < limit
        && let at = start.wrapping_add(length)
        && let Ok(bytes) = memory.bytes(at, (PAGE - at % PAGE).next_multiple_of(unit))
    {
        match bytes.chunks(unit as usize).position(|character| character.iter().all(|&byte| byte == 0)) {
            Some(index) => return limit.min(length + index as u64 * unit),
            None => length += bytes.len() as u64,
        }
    }
    length.min(limit)
}

fn block_at(memory: &Memory, start: u64) -> Option<Range<u64>> {
    memory.heap.live_block(start).filter(|block| block.start == start).map(|block| start..block.end())
}

impl ReplacedCall {
    /// Call at the function's first instruction, and then [`Self::finish`] once it has returned.
    pub fn begin(function: Function, guest: &Guest) -> ReplacedCall {
        let (arguments, memory) = (ARGUMENTS.map(|slot| guest.cpu.get(slot)), &guest.memory);
        let [first, second, third] = arguments;
        let (written, copied) = match function {
            Function::Copy { unit } => {
                [first, second].map(|start| range(start, third.saturating_mul(unit))).into()
            }
            Function::Fill { unit } => (range(first, third.saturating_mul(unit)), 0..0),
            Function::CopyString { unit, is_bounded, appends } => {
                let limit = if is_bounded { third.saturating_mul(unit) } else { u64::MAX };
                let length = string_length(memory, second, unit, limit);
                let skipped = if appends { string_length(memory, first, unit, u64::MAX) } else { 0 };
                let written = if is_bounded && !appends { limit } else { length + unit };
                (range(first.wrapping_add(skipped), written), range(second, limit.min(length + unit)))
            }
            Function::AllocateInto => (range(first, 8), 0..0),
            _ => (0..0, 0..0),
        };
        let frees = matches!(function, Function::Free | Function::Reallocate);
        let freed = frees.then(|| block_at(memory, first)).flatten();
        ReplacedCall { function, arguments, written, copied, allocated: None, freed, result: 0 }
    }

    pub fn finish(&mut self, guest: &Guest) {
        let memory = &guest.memory;
        self.result = guest.cpu.get(Slot::RAX);
        self.allocated = match self.function {
            Function::Allocate { .. } | Function::Reallocate => block_at(memory, self.result),
            Function::AllocateInto if self.result == 0 => {
                memory.read(self.arguments[0], Width::W64).ok().and_then(|start| block_at(memory, start))
            }
            _ => None,
        };
        if let (Some(old), Some(new)) = (&self.freed, &self.allocated) {
            let kept = (old.end - old.start).min(new.end - new.start);
            (self.written, self.copied) = (range(new.start, kept), range(old.start, kept));
        } else if self.freed.as_ref().is_some_and(|old| block_at(memory, old.start).is_some()) {
            self.freed = None;
        }
    }

    /// The characters that settle the result of a comparison or of a measurement.
    pub fn deciding_characters(&self, memory: &Memory) -> Vec<Range<u64>> {
        let [first, second, third] = self.arguments;
        match self.function {
            Function::Measure { unit } => {
                vec![range(first.wrapping_add(self.result.wrapping_mul(unit)), unit)]
            }
            Function::Compare { unit, .. } if self.result as u32 == 0 => {
                vec![range(first, unit), range(second, unit)]
            }
            Function::Compare { unit, is_bounded } => {
                let at = |start: u64, index: u64| memory.bytes(start.wrapping_add(index * unit), unit).ok();
                let differs =
                    |&index: &u64| at(first, index).is_none_or(|own| Some(own) != at(second, index));
                let index = (0..if is_bounded { third } else { u64::MAX }).find(differs);
                let pair = |index| [first, second].map(|start| range(start.wrapping_add(index * unit), unit));
                index.into_iter().flat_map(pair).collect()
            }
            _ => Vec::new(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Function;

    #[test]
    fn every_replaced_function_that_writes_has_a_model() {
        let unmodelled =
            crate::intercept::replaceable_functions().filter(|name| Function::named(name) == Function::Other);
        let only_answers = |name: &str| {
            ["size", "spn", "mallinfo"].iter().any(|part| name.contains(part)) || name.ends_with("allocx")
        };
        assert_eq!(unmodelled.filter(|name| !only_answers(name)).collect::<Vec<_>>(), [""; 0]);
        assert_eq!(Function::named("free_sized"), Function::Free);
        assert_eq!(Function::named("__wmemset_chk"), Function::Fill { unit: 4 });
        assert_eq!(
            Function::named("wcsncat"),
            Function::CopyString { unit: 4, is_bounded: true, appends: true }
        );
    }
}
