//! Tells the C++ library's own `operator new` and `delete`, linked statically, from a program's.
//!
//! Their symbols are alike, but their code is not: the library's `new` asks for the new-handler and
//! keeps no state, its `delete` is one jump, and its other forms begin by calling one of these.

use iced_x86::{Decoder, DecoderOptions, FlowControl, Instruction, Mnemonic};
use loader::{Object, Symbol};

/// `operators` are all of those in `object`, and `get_new_handler` is that function's address there.
pub(super) fn are_stock(object: &Object, operators: &[Symbol], get_new_handler: u64) -> bool {
    operators.iter().all(|operator| {
        let decoder = Decoder::with_ip(64, object.contents(operator), operator.address, DecoderOptions::NONE);
        let code: Vec<Instruction> =
            decoder.into_iter().filter(|at| at.mnemonic() != Mnemonic::Endbr64).collect();
        let own = operator.address..operator.address.saturating_add(operator.size);
        let leaves = |at: &&Instruction| {
            at.flow_control() != FlowControl::Next && !own.contains(&at.near_branch_target())
        };
        let targets: Vec<u64> = code.iter().filter(leaves).map(Instruction::near_branch_target).collect();
        let forwards = operators.iter().any(|other| targets.first() == Some(&other.address));
        let is_basic = if operator.name().starts_with(b"_Zd") {
            code.len() == 1 && targets.len() == 1
        } else {
            targets.contains(&get_new_handler)
        };
        let changes_global = |at: &Instruction| {
            at.is_ip_rel_memory_operand()
                && at.op0_kind() == iced_x86::OpKind::Memory
                && at.flow_control() == FlowControl::Next
        };
        (forwards || is_basic) && !code.iter().any(changes_global)
    })
}
