//! Mismatches under a program's own `operator new` and `delete`.
//!
//! Those must run, so they are only watched: the `malloc` or `free` under one counts as its own. That
//! holds while each call makes one such call for the same block, and no operator is hidden by inlining.

use cpu::Slot;
use loader::{Object, Symbol};
use report::ErrorKind;
use shadow::Guest;
use shadow::heap::{Block, Family};

use super::call::{Call, Exit, Returned};

/// A call of an operator that has yet to reach `malloc` or `free`.
#[derive(Clone, Copy)]
struct Pending {
    thread: u64,
    stack_pointer: u64,
    family: Family,
    is_delete: bool,
    /// The size of a `new`, or the pointer of a `delete`.
    argument: u64,
    /// That of a sized `delete`.
    size: Option<u64>,
}

/// How much a block's family says. Each step distrusts more.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
enum Trust {
    #[default]
    Everything,
    /// What looks like `malloc` or `free` may be an inlined operator.
    Operators,
    /// What looks like `new` or `delete` may be called by an inlined array form.
    Sizes,
    /// The operators keep blocks for reuse, or hand out parts of them.
    Nothing,
}

#[derive(Default)]
pub(super) struct OwnOperators {
    pub(super) are_watched: bool,
    trust: Trust,
    pending: Vec<Pending>,
}

fn is_array_form(name: &[u8]) -> bool {
    name.get(3) == Some(&b'a')
}

/// Unoptimised code saves its argument in its frame first, and is never inlined.
fn is_unoptimised(code: &[u8]) -> bool {
    const SAVE_RDI: [u8; 3] = [0x48, 0x89, 0x7d];
    const PROLOGUE: usize = 20;
    code.windows(SAVE_RDI.len()).take(PROLOGUE).any(|bytes| bytes == SAVE_RDI)
}

impl OwnOperators {
    /// Takes note of an operator that the program defines.
    pub(super) fn add(&mut self, object: &Object, operator: &Symbol) {
        if !is_unoptimised(object.contents(operator)) {
            self.distrust(if is_array_form(operator.name()) { Trust::Sizes } else { Trust::Operators });
        }
    }

    /// For operators that are merged with other functions, or only partly watched.
    pub(super) fn give_up(&mut self) {
        self.distrust(Trust::Nothing);
    }

    fn distrust(&mut self, trust: Trust) {
        self.trust = self.trust.max(trust);
    }

    fn position(&self, guest: &Guest) -> Option<usize> {
        self.pending.iter().position(|pending| pending.thread == guest.cpu.get(Slot::FS_BASE))
    }

    /// The family of the block that a call of `malloc` asks for.
    pub(super) fn family_of(&mut self, guest: &Guest, size: u64) -> Family {
        match self.position(guest).map(|at| self.pending[at]).filter(|pending| !pending.is_delete) {
            Some(new) if size == new.argument || size == 1 && new.argument == 0 => return new.family,
            // The operator has blocks of its own, and one of them might be taken for the program's.
            Some(_) => self.distrust(Trust::Operators),
            None => {}
        }
        Family::Malloc
    }

    /// Ends the running thread's pending call.
    pub(super) fn fulfil(&mut self, guest: &Guest) {
        self.position(guest).map(|at| self.pending.swap_remove(at));
    }
}

/// Runs before each operator's own code.
pub(super) fn watch(call: &mut Call) -> Returned {
    let (name, cpu) = (call.intercept.name, &call.guest.cpu);
    let entered = Pending {
        thread: cpu.get(Slot::FS_BASE),
        stack_pointer: cpu.get(Slot::RSP),
        family: if is_array_form(name.as_bytes()) { Family::NewArray } else { Family::New },
        is_delete: name.starts_with("_Zd"),
        argument: cpu.get(Slot::RDI),
        size: name
            .get(4..)
            .is_some_and(|parameters| parameters.starts_with("Pvm"))
            .then(|| cpu.get(Slot::RSI)),
    };
    let operators = &mut call.runtime.own_operators;
    match operators.position(call.guest).map(|at| operators.pending[at]) {
        _ if entered.is_delete && entered.argument == 0 || operators.trust == Trust::Nothing => {}
        None => operators.pending.push(entered),
        // One form calls another, and the outermost says what the block is.
        Some(outer)
            if outer.is_delete == entered.is_delete
                && (outer.argument == entered.argument || outer.argument == 0)
                && entered.stack_pointer <= outer.stack_pointer => {}
        Some(_) => operators.give_up(),
    }
    Err(Exit::Decline)
}

/// Compares a block with the operator under which `free` was called for it, if there is one.
pub(super) fn check_release(call: &mut Call, block: &Block) {
    let operators = &mut call.runtime.own_operators;
    let pending = operators.position(call.guest).map(|at| operators.pending[at]);
    let (family, size) = match pending {
        None => (Family::Malloc, None),
        Some(delete) if delete.is_delete && delete.argument == block.start => (delete.family, delete.size),
        Some(_) => return,
    };
    operators.fulfil(call.guest);
    let involves_malloc = family == Family::Malloc || block.family == Family::Malloc;
    let needed = if involves_malloc { Trust::Everything } else { Trust::Operators };
    if family != block.family {
        if operators.trust <= needed && call.diagnostics.options.heap.show_mismatched_frees {
            call.report_address(ErrorKind::MismatchedFree, block.start);
        }
    } else if let Some(size) =
        size.filter(|&size| size.max(1) != block.size.max(1) && operators.trust <= Trust::Sizes)
    {
        let function = if family == Family::New { "new/delete" } else { "new[]/delete[]" };
        call.report_address(ErrorKind::SizeMismatch { function, size }, block.start);
    }
}
