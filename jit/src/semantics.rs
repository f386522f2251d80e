//! What each operation of the checked IR does to values, shadows and origins, written once.
//!
//! The exact interpreter carries it out on integers, and the optimiser emits code for it. The fast
//! interpreter and baseline code are the special case in which everything is defined.

use cpu::Slot;
use cpu::flags::{Condition, FlagKind, FlagPatch};
use cpu::ir::*;
use shadow::rules::{Bits, Shadowed, scalar};

type Word<B> = <<B as Backend>::Bits as Bits>::Word;
type Value<B> = Shadowed<Word<B>>;
type Done<B, T = ()> = Result<T, <B as Backend>::Error>;

/// The primitives that operations are made of.
pub trait Backend {
    type Bits: Bits;
    /// Why an instruction does not complete.
    type Error;

    fn x(&mut self) -> &mut Self::Bits;
    /// Whether the value is known to have no undefined bits.
    fn is_defined(value: Value<Self>) -> bool;
    fn read(&mut self, slot: Slot) -> Value<Self>;
    fn write(&mut self, slot: Slot, value: Value<Self>);

    fn address_bits(&mut self, address: Address) -> Word<Self>;
    fn sign_extend(&mut self, bits: Word<Self>, from: Width, to: Width) -> Word<Self>;
    /// Gives the quotient and the remainder of `[high, low, divisor]`.
    fn divide(
        &mut self,
        signed: bool,
        width: Width,
        operands: [Word<Self>; 3],
    ) -> Done<Self, [Word<Self>; 2]>;

    /// `result` is that of the operation that set the flags, if it has been computed.
    fn set_flags(
        &mut self,
        kind: FlagKind,
        width: Width,
        operands: [Value<Self>; 3],
        result: Option<Word<Self>>,
    );
    /// Call when the flags' slots have been written one by one, by a patch or otherwise.
    fn note_flags_changed(&mut self, _patch: Option<FlagPatch>) {}
    fn read_flags(&mut self) -> Value<Self>;
    /// 1 or 0.
    fn condition(&mut self, condition: Condition) -> Value<Self>;

    /// Reports a value that forms an address or a jump target, if it has undefined bits.
    fn require_defined(&mut self, value: Value<Self>);
    fn require_aligned(&mut self, address: Word<Self>, bytes: u8) -> Done<Self>;
    fn load(&mut self, address: Word<Self>, width: Width) -> Done<Self, Value<Self>>;
    fn store(&mut self, address: Word<Self>, width: Width, value: Value<Self>) -> Done<Self>;
    fn store_if_unchanged(
        &mut self,
        address: Word<Self>,
        width: Width,
        value: Value<Self>,
        loaded: Value<Self>,
    ) -> Done<Self>;
    /// Stores a word that the stack pointer is about to cover.
    fn store_pushed(&mut self, address: Word<Self>, value: Value<Self>) -> Done<Self>;
    fn load_vector(&mut self, dst: Slot, bytes: u8, upper: Upper, address: Word<Self>) -> Done<Self>;
    fn store_vector(&mut self, src: Slot, bytes: u8, address: Word<Self>) -> Done<Self>;

    fn move_stack(&mut self, by: i32);
    fn set_stack(&mut self, new: Word<Self>, how: StackWrite) -> Done<Self>;
    fn change_stack(&mut self, op: StackOp) -> Done<Self>;

    fn compute_vector(&mut self, op: &VectorOp) -> Done<Self>;
    fn clear_upper_halves(&mut self);
    fn move_masked(&mut self, op: &MaskedMove) -> Done<Self>;
    fn gather(&mut self, op: &Gather) -> Done<Self>;
    fn special(&mut self, op: Special) -> Done<Self>;

    fn check_bounds(&mut self, op: &BoundsOp) -> Done<Self>;
    fn guard_returns(&mut self, src: Slot, bytes: u8, address: Address) -> Done<Self>;

    fn fence(&mut self);
    fn check_code(&mut self, offset: u16, width: Width, expected: u64) -> Done<Self>;
    fn test_watch(&mut self, address: Address, bytes: u8, write: bool);
}

#[inline(always)]
fn defined<B: Backend>(backend: &mut B, bits: Word<B>) -> Value<B> {
    let zero = backend.x().constant(0);
    Shadowed { bits, undefined: zero, origins: zero }
}

#[inline(always)]
fn sum<B: Backend>(backend: &mut B, address: Address) -> Value<B> {
    let (base, index) = (backend.read(address.base), backend.read(address.index));
    if B::is_defined(base) && B::is_defined(index) {
        let bits = backend.address_bits(address);
        defined(backend, bits)
    } else {
        scalar::address(backend.x(), address, base, index)
    }
}

/// The address of an access, with the checks that come before it.
#[inline(always)]
pub fn locate<B: Backend>(backend: &mut B, address: Address, bytes: u8) -> Done<B, Word<B>> {
    let sum = sum(backend, address);
    if address.checks.has(Checks::POINTER) {
        backend.require_defined(sum);
    }
    if address.checks.has(Checks::ALIGNED) {
        backend.require_aligned(sum.bits, bytes)?;
    }
    Ok(sum.bits)
}

/// Gives both operands and the result.
#[inline(always)]
fn binary<B: Backend>(backend: &mut B, op: BinaryOp, width: Width, a: Slot, b: Operand) -> [Value<B>; 3] {
    let (a, slot) = (backend.read(a), backend.read(b.slot));
    let b =
        Shadowed { bits: backend.x().with(BinaryOp::Add, slot.bits, i64::from(b.constant) as u64), ..slot };
    if B::is_defined(a) && B::is_defined(b) {
        let bits = backend.x().binary(op, width, a.bits, b.bits);
        [a, b, defined(backend, bits)]
    } else {
        [a, b, scalar::binary(backend.x(), op, width, a, b)]
    }
}

#[inline(always)]
pub fn run<B: Backend>(backend: &mut B, op: &Op) -> Done<B> {
    let (dst, value) = match *op {
        Op::Constant { dst, value } => {
            let bits = backend.x().constant(value);
            (dst, defined(backend, bits))
        }
        Op::Move { dst, src, width } => {
            let value = backend.read(src);
            (dst, scalar::truncate(backend.x(), width, value))
        }
        Op::SignExtend { dst, src, from, to } => match backend.read(src) {
            value if B::is_defined(value) => {
                (dst, Shadowed { bits: backend.sign_extend(value.bits, from, to), ..value })
            }
            value => (dst, scalar::sign_extend(backend.x(), from, to, value)),
        },
        Op::Insert { dst, src, part } => {
            let (into, value) = (backend.read(dst), backend.read(src));
            (dst, scalar::insert(backend.x(), part, into, value))
        }
        Op::Address { dst, width, address } => {
            let sum = sum(backend, address);
            (dst, scalar::truncate(backend.x(), width, sum))
        }
        Op::Load { dst, width, address } => {
            let address = locate(backend, address, width.bytes() as u8)?;
            (dst, backend.load(address, width)?)
        }
        Op::Store { src, width, address } => {
            let (address, value) = (locate(backend, address, width.bytes() as u8)?, backend.read(src));
            return backend.store(address, width, value);
        }
        Op::StoreIfUnchanged { src, loaded, width, address } => {
            let address = locate(backend, address, width.bytes() as u8)?;
            let (value, loaded) = (backend.read(src), backend.read(loaded));
            return backend.store_if_unchanged(address, width, value, loaded);
        }
        Op::Arithmetic { op, width, dst, a, b } => {
            let ([a, b, result], kind) = (binary(backend, op, width, a, b), FlagKind::of(op));
            let zero = backend.read(Slot::ZERO);
            let operands = if kind == FlagKind::Logic { [result, zero, zero] } else { [a, b, zero] };
            backend.set_flags(kind, width, operands, Some(result.bits));
            (dst, result)
        }
        Op::Binary { op, width, dst, a, b } => (dst, binary(backend, op, width, a, b)[2]),
        Op::Unary { op, width, dst, a } => match backend.read(a) {
            value if B::is_defined(value) => {
                (dst, Shadowed { bits: backend.x().unary(op, width, value.bits), ..value })
            }
            value => (dst, scalar::unary(backend.x(), op, width, value)),
        },
        Op::Divide { signed, width, quotient, remainder, high, low, divisor } => {
            let operands = [high, low, divisor].map(|slot| backend.read(slot));
            let results = backend.divide(signed, width, operands.map(|operand| operand.bits))?;
            let (undefined, origins) = scalar::divide(backend.x(), width, operands);
            backend.write(quotient, Shadowed { bits: results[0], undefined, origins });
            (remainder, Shadowed { bits: results[1], undefined, origins })
        }
        Op::Select { dst, selector, a, b } => {
            // A shift by zero brings back the earlier flags.
            if dst == Slot::FLAG_RECIPE {
                backend.note_flags_changed(None);
            }
            let [selector, a, b] = [selector, a, b].map(|slot| backend.read(slot));
            (dst, scalar::select(backend.x(), selector, a, b))
        }
        Op::SetFlags { kind, width, a, b, carry } => {
            let operands = [a, b, carry].map(|slot| backend.read(slot));
            backend.set_flags(kind, width, operands, None);
            return Ok(());
        }
        Op::PatchFlags { patch, src } => {
            let (recipe, value, (replaced, bits)) =
                (backend.read(Slot::FLAG_RECIPE), backend.read(src), patch.recipe_bits());
            let kept = backend.x().with(BinaryOp::And, recipe.bits, !replaced);
            backend.write(patch.slot(), value);
            backend.note_flags_changed(Some(patch));
            (Slot::FLAG_RECIPE, Shadowed { bits: backend.x().with(BinaryOp::Or, kept, bits), ..recipe })
        }
        Op::ReadFlags { dst } => (dst, backend.read_flags()),
        Op::Condition { dst, condition } => (dst, backend.condition(condition)),
        Op::Push { src } => {
            let (top, value) =
                (backend.address_bits(Address::at(Slot::RSP, -8i64 as u64)), backend.read(src));
            return backend.store_pushed(top, value).map(|()| backend.move_stack(-8));
        }
        Op::Pop { dst } => {
            let top = backend.read(Slot::RSP).bits;
            let value = backend.load(top, Width::W64)?;
            backend.move_stack(8);
            (dst, value)
        }
        Op::SetStack { src, how } => {
            let new = backend.read(src);
            backend.require_defined(new);
            return backend.set_stack(new.bits, how);
        }
        Op::VectorLoad { dst, bytes, upper, address } => {
            let address = locate(backend, address, bytes)?;
            return backend.load_vector(dst, bytes, upper, address);
        }
        Op::VectorStore { src, bytes, address } => {
            let address = locate(backend, address, bytes)?;
            return backend.store_vector(src, bytes, address);
        }
        Op::Stack(op) => return backend.change_stack(op),
        Op::CheckCode { offset, width, expected } => return backend.check_code(offset, width, expected),
        Op::Vector(ref op) => return backend.compute_vector(op),
        Op::Masked(ref op) => return backend.move_masked(op),
        Op::Gather(ref op) => return backend.gather(op),
        Op::Bounds(op) => return backend.check_bounds(op),
        Op::GuardReturns { src, bytes, address } => return backend.guard_returns(src, bytes, address),
        Op::Special(op) => return backend.special(op),
        Op::RequireDefined { src } => {
            let value = backend.read(src);
            backend.require_defined(value);
            return Ok(());
        }
        Op::MoveStack { by } => {
            backend.move_stack(by);
            return Ok(());
        }
        Op::Watch { bytes, write, address } => {
            backend.test_watch(address, bytes, write);
            return Ok(());
        }
        Op::ClearUpperHalves => {
            backend.clear_upper_halves();
            return Ok(());
        }
        Op::Fence => {
            backend.fence();
            return Ok(());
        }
    };
    backend.write(dst, value);
    Ok(())
}
