//! Instructions that save, restore and control the floating-point units as a whole.

use super::Lifter;
use crate::Slot;
use crate::ir::{FloatStateOp as State, MmxOp, Op, Special};
use crate::xsave::Environment;
use iced_x86::Mnemonic;

impl Lifter {
    pub(super) fn lift_float_state(&mut self) -> bool {
        use Mnemonic::*;
        let narrow = matches!(self.instruction.memory_size().size(), 14 | 94);
        let op = match self.instruction.mnemonic() {
            Fxsave | Fxsave64 => State::SaveLegacy,
            Fxrstor | Fxrstor64 => State::RestoreLegacy,
            Xsave | Xsave64 | Xsaveopt | Xsaveopt64 => State::Save { compacted: false },
            Xsavec | Xsavec64 => State::Save { compacted: true },
            Xrstor | Xrstor64 => State::Restore,
            Stmxcsr | Vstmxcsr => State::StoreMxcsr,
            Ldmxcsr | Vldmxcsr => State::LoadMxcsr,
            Fnstcw => State::StoreControl,
            Fldcw => State::LoadControl,
            Fnstsw if self.is_register(0) => State::StatusToAx,
            Fnstsw => State::StoreStatus,
            Fnstenv => State::StoreEnvironment(Environment { narrow, registers: false }),
            Fnsave => State::StoreEnvironment(Environment { narrow, registers: true }),
            Fldenv => State::LoadEnvironment(Environment { narrow, registers: false }),
            Frstor => State::LoadEnvironment(Environment { narrow, registers: true }),
            Fninit => State::Initialise,
            Fnclex => State::ClearExceptions,
            Wait | Fnop => State::Wait,
            Emms => {
                self.ops.extend([MmxOp::Wait, MmxOp::Leave].map(|op| Op::Special(Special::Mmx(op))));
                return true;
            }
            Fneni | Fndisi | Fnsetpm => return true,
            _ => return false,
        };
        let has_address = self.instruction.op_count() > 0 && self.is_memory(0);
        let address = if has_address { self.address_slot() } else { Slot::ZERO };
        self.emit(Op::Special(Special::FloatState { op, address }));
        true
    }
}
