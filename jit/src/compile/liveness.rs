//! Keeps Cranelift from dropping float operations whose results nothing reads.

use super::Lowering;
use crate::host::tables::{self, displacement};
use cranelift_codegen::cursor::Cursor;
use cranelift_codegen::entity::EntitySet;
use cranelift_codegen::ir::{Function, Inst, InstBuilder, MemFlagsData};

/// The instructions that have an effect, and those that they depend on.
fn needed(function: &Function) -> EntitySet<Inst> {
    let (dfg, layout, mut needed) = (&function.dfg, &function.layout, EntitySet::new());
    let has_effect = |&inst: &Inst| {
        let opcode = dfg.insts[inst].opcode();
        opcode.is_call() || opcode.is_terminator() || opcode.can_trap() || opcode.can_store()
    };
    let mut pending: Vec<Inst> =
        layout.blocks().flat_map(|block| layout.block_insts(block)).filter(has_effect).collect();
    while let Some(inst) = pending.pop() {
        if needed.insert(inst) {
            pending.extend(dfg.inst_values(inst).filter_map(|value| dfg.value_def(value).inst()));
        }
    }
    needed
}

impl Lowering<'_> {
    pub fn keep_flag_raisers(&mut self) {
        if self.flag_raisers.is_empty() {
            return;
        }
        let needed = needed(self.x.cursor.func);
        for value in std::mem::take(&mut self.flag_raisers) {
            let inst = self.x.cursor.func.dfg.value_def(value).unwrap_inst();
            if !needed.contains(inst) {
                self.x.cursor.goto_after_inst(inst);
                self.x.cursor.set_srcloc(Default::default());
                let base = self.x.base();
                self.x.ins().store(MemFlagsData::trusted(), value, base, displacement(tables::SCRATCH));
            }
        }
    }
}
