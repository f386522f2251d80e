//! `rep stos` and `rep movs` with a small, constant count, which is how gcc clears and copies structs.

use super::Translator;
use crate::optimiser::deopt::Cause;
use crate::optimiser::emit::Word;
use cpu::ir::BinaryOp::{And, Sub};
use cpu::ir::Width::{W32, W64};
use cpu::ir::{Repeat, StringKind, StringOp};
use cpu::{Slot, flags};
use cranelift_codegen::ir::types::I8X16;
use shadow::rules::Bits;

const SIZES: std::ops::RangeInclusive<u64> = 16..=512;

impl Translator<'_> {
    /// How many bytes the operation writes, if it can do so inline.
    pub fn short_string_size(&self, op: StringOp) -> Option<u64> {
        let is_plain = matches!(op.kind, StringKind::Move | StringKind::Store)
            && op.repeat != Repeat::Once
            && (op.address_width, op.segment) == (W64, Slot::ZERO);
        let count = self.state.current[Slot::RCX.index()]?.as_constant().filter(|_| is_plain)?;
        count.checked_mul(op.width.bytes()).filter(|size| SIZES.contains(size))
    }

    /// Speculates that it goes upwards, and writes defined bytes that it does not read. Then a fault
    /// half-way does no harm, if the deoptimisation point is the instruction's own.
    pub fn lower_short_string(&mut self, op: StringOp, size: u64) {
        let (to, control) = (self.bits(Slot::RDI), self.bits(Slot::CONTROL_FLAGS));
        let descends = self.x.binary(And, W32, control, Word::constant(flags::DIRECTION));
        self.exit_if(descends, Cause::Unexpected);
        if op.kind == StringKind::Move {
            let from = self.bits(Slot::RSI);
            let distance = self.x.binary(Sub, W64, to, from).plus(size);
            let overlaps = self.x.below(distance, Word::constant(2 * size));
            self.exit_if(overlaps, Cause::Unexpected);
            self.require_defined_memory(from, size);
            self.store_defined(to, size, |this, target| {
                let source = this.x.place(from);
                for skip in (0..size).step_by(16).map(|skip| skip.min(size - 16)) {
                    let part = this.x.load_at(I8X16, source, skip);
                    this.x.store_at(part, target, skip);
                }
            });
            self.set(Slot::RSI, from.plus(size));
        } else {
            let element = self.bits(Slot::RAX);
            let filling = self.x.splat(op.width, element);
            self.store_defined(to, size, |this, target| this.x.fill(target, size, filling));
        }
        self.commit();
        self.set(Slot::RDI, to.plus(size));
        self.set(Slot::RCX, Word::ZERO);
    }
}
