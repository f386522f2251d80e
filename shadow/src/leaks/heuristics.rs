//! Layouts in which a pointer into a block's interior is the proper way to hold it.

use cpu::ir::Width;

use crate::Memory;
use crate::heap::Member;
use crate::mappings::{Mapping, MappingKind};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Heuristic {
    /// The characters of a reference-counted `std::string`, after its length, capacity and count.
    StdString,
    /// What follows a word that holds its length, as in SQLite.
    Length64,
    /// The elements of a `new[]` array, after their number.
    NewArray,
    /// A C++ object's second or later base class.
    MultipleInheritance,
}

impl Heuristic {
    pub const ALL: [Heuristic; 4] =
        [Self::StdString, Self::Length64, Self::NewArray, Self::MultipleInheritance];
}

/// The first of `enabled` that explains why `pointer` points inside `block`.
pub(super) fn matching(
    memory: &Memory,
    enabled: &[Heuristic],
    block: &Member,
    pointer: u64,
) -> Option<Heuristic> {
    let (offset, rest) = (pointer - block.start, block.start + block.size - pointer);
    let field = |offset: u64| defined_word(memory, block.start + offset);
    enabled.iter().copied().find(|heuristic| match heuristic {
        Heuristic::StdString => {
            offset == 24 && field(8) == Some(rest - 1) && field(0).is_some_and(|length| length < rest)
        }
        Heuristic::Length64 => offset == 8 && field(0) == Some(rest),
        // Elements that are aligned more strictly pad the count out to their alignment.
        Heuristic::NewArray => {
            matches!(offset, 8 | 16 | 32 | 64)
                && (offset == 8 || field(0).is_none())
                && field(offset - 8).is_some_and(|count| count != 0 && rest % count == 0)
        }
        Heuristic::MultipleInheritance => {
            offset % 8 == 0
                && [0, offset].iter().all(|&at| field(at).is_some_and(|word| is_vtable(memory, word)))
        }
    })
}

fn defined_word(memory: &Memory, address: u64) -> Option<u64> {
    memory.read(address, Width::W64).ok().filter(|_| memory.first_undefined(address, 8).is_none())
}

/// Whether `address` is in a file's data and leads to the addresses of functions. The slots of an
/// abstract class's destructors may be null.
fn is_vtable(memory: &Memory, address: u64) -> bool {
    let file_at =
        |address| memory.mappings.at(address).filter(|at| matches!(at.kind, MappingKind::File { .. }));
    let mut slots = (0..4).map_while(|slot| defined_word(memory, address + 8 * slot));
    file_at(address).is_some()
        && slots.find(|&slot| slot != 0).and_then(file_at).is_some_and(Mapping::is_executable)
}
