//! What the pass needs to know of a program's variables.

use cpu::Slot;
use shadow::Memory;
use std::ops::Range;

pub trait Variables {
    fn code_at(&mut self, pc: u64, memory: &Memory) -> Code;
    /// The return address of the function that runs at `pc` lies this far above the register.
    fn return_slot_at(&self, pc: u64) -> Option<(Slot, i64)>;
    fn global_at(&mut self, address: u64) -> Option<Variable>;
    /// `offset` and the answer count from the thread pointer.
    fn thread_local_at(&mut self, offset: u64) -> Option<Variable>;
    /// The number of the objects that this instruction allocates on the stack.
    fn allocation_at(&mut self, pc: u64) -> u32;
    /// A pointer gets an object's tag because its address was formed at this offset in it.
    fn note_anchor(&mut self, id: u32, offset: u32);
    /// See [`shadow::tags::Verdict::Exempt`].
    fn is_exempt(&self, pc: u64) -> bool;
}

#[derive(Clone, Copy)]
pub enum Code {
    /// It manages its stacks itself.
    Unchecked,
    /// It passes a call on with the arguments as they were.
    Linker,
    WithoutSymbols,
    WithSymbols,
    /// The canonical frame address is `depth` above `base`.
    Tracked {
        frame: &'static Frame,
        base: Slot,
        depth: i64,
    },
}

#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub struct Variable {
    /// Not zero.
    pub id: u32,
    pub start: u64,
    pub size: u32,
}

/// A variable whose address its function takes.
pub struct Local {
    pub variable: Variable,
    pub scope: Vec<Range<u64>>,
    /// Otherwise it ends when its function returns.
    pub ends_with_scope: bool,
}

/// An unoptimised function. Places in its frame count from the canonical frame address.
pub struct Frame {
    pub entry: u64,
    /// The register through which it reaches its variables.
    pub register: Slot,
    pub locals: Vec<Local>,
    /// Variables that are not pointers.
    pub numbers: Vec<Range<i64>>,
    /// What may be reached through a pointer, and so by other code.
    pub shared: Vec<Range<i64>>,
    /// The instructions before which a local's scope ends, in order.
    pub scope_ends: Vec<(u64, Variable)>,
    /// The caller's registers that it saves, and where. Their own tags are kept beside those words.
    pub saved: Vec<(Slot, i64)>,
    /// How many registers may hold pointers: of its arguments, and of its result.
    pub argument_words: usize,
    pub result_words: usize,
}

impl Frame {
    pub(super) fn local_at(&self, offset: u64, pc: u64) -> Option<Variable> {
        let holds = |local: &&Local| {
            offset.wrapping_sub(local.variable.start) < local.variable.size.into()
                && local.scope.iter().any(|range| range.contains(&pc))
        };
        self.locals.iter().filter(holds).map(|local| local.variable).max_by_key(|variable| variable.size)
    }
}
