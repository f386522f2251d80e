//! Says what each load and store must test.

use cpu::ir::{Block, Checks, Op};
use cpu::{Slot, SlotSet};
use shadow::StackMode;

pub fn run(block: &mut Block, mode: StackMode) {
    for (address, _, writes) in block.ops.iter_mut().filter_map(Op::access_mut) {
        let may_be_undefined = !(address.slots() & !SlotSet::ALWAYS_DEFINED).is_empty();
        // A store to the red zone must also be noted, which only the checked path does.
        let above = address.offset as i64;
        let is_in_frame = (address.base, address.index) == (Slot::RSP, Slot::ZERO) && above >= 0;
        let is_proven = writes && is_in_frame && mode.proves_addressable(above);
        *address =
            address.checked(Checks::POINTER, may_be_undefined).checked(Checks::ADDRESSABLE, !is_proven);
    }
}
