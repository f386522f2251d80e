//! Drops what nothing reads. Cranelift would keep every load, and drop float operations whose flags
//! the guest can see.

use super::Emitter;
use crate::host::tables::{self, displacement};
use crate::optimiser::cranelift::frameless::FIELD;
use cranelift_codegen::cursor::Cursor;
use cranelift_codegen::entity::EntitySet;
use cranelift_codegen::ir::{Function, Inst, Value};

/// Adds the instructions, and those that they depend on.
fn keep(function: &Function, mut pending: Vec<Inst>, needed: &mut EntitySet<Inst>) {
    while let Some(inst) = pending.pop() {
        if needed.insert(inst) {
            pending.extend(
                function.dfg.inst_values(inst).filter_map(|value| function.dfg.value_def(value).inst()),
            );
        }
    }
}

fn has_effect(function: &Function, inst: Inst) -> bool {
    let (data, opcode) = (&function.dfg.insts[inst], function.dfg.insts[inst].opcode());
    let may_trap = |flags| function.dfg.mem_flags[flags].trap_code().is_some_and(|code| code != FIELD);
    let may_fault = opcode.can_load() && data.memflags().is_none_or(may_trap);
    may_fault
        || opcode.is_call()
        || opcode.is_terminator()
        || opcode.can_trap()
        || opcode.can_store()
        || opcode.other_side_effects()
}

impl Emitter<'_> {
    /// Notes a value that must be computed for its flags, even if nothing reads it.
    pub fn raising_flags(&mut self, value: Value) -> Value {
        self.flag_raisers.push(value);
        value
    }

    pub fn remove_dead_code(&mut self) {
        let (function, mut needed) = (&*self.cursor.func, EntitySet::new());
        let all: Vec<Inst> =
            function.layout.blocks().flat_map(|block| function.layout.block_insts(block)).collect();
        keep(function, all.iter().copied().filter(|&inst| has_effect(function, inst)).collect(), &mut needed);
        for value in std::mem::take(&mut self.flag_raisers).into_iter().rev() {
            let inst = self.cursor.func.dfg.value_def(value).unwrap_inst();
            if !needed.contains(inst) {
                keep(self.cursor.func, vec![inst], &mut needed);
                self.cursor.goto_after_inst(inst);
                self.cursor.set_srcloc(Default::default());
                self.load_base();
                self.store_typed_field(displacement(tables::SCRATCH), value);
            }
        }
        all.into_iter()
            .filter(|&inst| !needed.contains(inst))
            .for_each(|inst| self.cursor.func.layout.remove_inst(inst));
    }
}
