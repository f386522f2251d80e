//! The special operations that have inline code. The interpreter runs the others.

use super::{Translator, Values, defined, x87};
use crate::host::routines::Helper;
use crate::optimiser::emit::Word;
use cpu::Slot;
use cpu::flags::{self, FlagKind};
use cpu::ir::BinaryOp::{And, Or, ShiftLeft, ShiftRight};
use cpu::ir::Width::{self, W32, W64};
use cpu::ir::{FloatStateOp, Special, X87Kind};
use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::{InstBuilder, MemFlagsData};
use shadow::rules::Bits;

pub fn has_inline_code(special: &Special) -> bool {
    matches!(special, Special::Timestamp { .. } | Special::CompareExchangePair { .. })
        || x87::has_inline_code(special)
}

/// Whether the operation's only access is a store of defined bits.
pub fn only_stores(op: &cpu::ir::Op) -> bool {
    use FloatStateOp::{StoreControl, StoreMxcsr};
    match op {
        cpu::ir::Op::Special(Special::X87(op)) => matches!(op.kind, X87Kind::Store { .. }),
        _ => matches!(op, cpu::ir::Op::Special(Special::FloatState { op: StoreControl | StoreMxcsr, .. })),
    }
}

impl Translator<'_> {
    pub fn lower_special(&mut self, special: Special) {
        match special {
            Special::Timestamp { with_processor } => {
                // A repeat would read the clock again.
                self.commit();
                self.x.call_helper(Helper::Timestamp, &[]);
                let time = self.x.helper_result(0);
                let (low, high) = (self.x.truncate(time, W32), self.x.with(ShiftRight, time, 32));
                self.set(Slot::RAX, low);
                self.set(Slot::RDX, high);
                if with_processor {
                    self.set(Slot::RCX, Word::ZERO);
                }
            }
            Special::CompareExchangePair { half, address } => self.compare_and_exchange_pair(half, address),
            _ => self.lower_float_unit(special),
        }
    }

    fn compare_and_exchange_pair(&mut self, half: Width, address: Slot) {
        let (address, old_flags) = (self.address_in(address), self.all_flags().bits);
        if half == W64 {
            self.exit_unless_aligned(address, 16);
        }
        self.require_defined_memory(address, 2 * half.bytes());
        self.check_deferred();
        let [rax, rdx, rbx, rcx] = [Slot::RAX, Slot::RDX, Slot::RBX, Slot::RCX].map(|slot| self.bits(slot));
        let x = &mut self.x;
        let [expected, new] = [[rax, rdx], [rbx, rcx]].map(|[low, high]| {
            if half == W64 {
                let (low, high) = (x.wide(low), x.wide(high));
                return x.ins().iconcat(low, high);
            }
            let (low, high) = (x.truncate(low, W32), x.with(ShiftLeft, high, 32));
            let both = x.or(low, high);
            x.wide(both)
        });
        let (pointer, ty) = (x.wide(address), x.value_type(expected));
        let locked = |this: &mut Self| {
            Values::from_elem(this.x.ins().atomic_cas(MemFlagsData::new(), pointer, expected, new), 1)
        };
        let is_shared = self.shares_memory();
        let found = self.choose(&[is_shared], locked, |this| {
            let x = &mut this.x;
            let found = x.ins().load(ty, MemFlagsData::new(), pointer, 0);
            let is_equal = x.ins().icmp(IntCC::Equal, found, expected);
            // The processor writes even if they differ, which can fault.
            let stored = x.ins().select(is_equal, new, found);
            x.ins().store(MemFlagsData::new(), stored, pointer, 0);
            Values::from_elem(found, 1)
        })[0];
        let x = &mut self.x;
        let is_equal = Word::from(x.ins().icmp(IntCC::Equal, found, expected));
        let halves = match half {
            W64 => <[_; 2]>::from(x.ins().isplit(found)).map(Word::from),
            // Registers that are not written keep their upper halves.
            _ => {
                let (low, high) = (x.truncate(found.into(), W32), x.with(ShiftRight, found.into(), 32));
                [x.select(is_equal, rax, low), x.select(is_equal, rdx, high)]
            }
        };
        let (kept, zero) =
            (x.with(And, old_flags, !flags::ZERO), x.with(ShiftLeft, is_equal, flags::ZERO.ilog2().into()));
        let new_flags = x.binary(Or, W32, kept, zero);
        self.commit();
        self.set(Slot::RAX, halves[0]);
        self.set(Slot::RDX, halves[1]);
        self.replace_flags(FlagKind::Explicit, W64, [new_flags, Word::ZERO, Word::ZERO].map(defined));
    }
}
