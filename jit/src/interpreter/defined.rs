//! The interpreter's fast path, for blocks whose inputs are all defined.

use crate::blocks::Profile;
use cpu::flags::{FlagKind, Lazy, Recipe};
use cpu::ir::{Address, BinaryOp, Block, Checks, Op, Operand, Upper, VectorOp, Width};
use cpu::{Cpu, Slot, SlotSet, Vector, scalar};
use shadow::Guest;
use shadow::layout::GUEST_END;
use std::sync::atomic::{Ordering, fence};

#[inline(always)]
pub(super) fn address_bits(cpu: &Cpu, address: Address) -> u64 {
    cpu.get(address.base)
        .wrapping_add(cpu.get(address.index) << (address.shift & 3))
        .wrapping_add(address.offset)
}

#[inline(always)]
fn operand_bits(cpu: &Cpu, operand: Operand) -> u64 {
    cpu.get(operand.slot).wrapping_add_signed(operand.constant.into())
}

/// `scalar::binary`, without a branch on which of the commonest operations it is.
#[inline(always)]
fn binary(op: BinaryOp, width: Width, a: u64, b: u64) -> u64 {
    match [a.wrapping_add(b), a.wrapping_sub(b), a & b, a | b, a ^ b].get(op as usize) {
        Some(result) => result & width.mask(),
        None => scalar::binary(op, width, a, b),
    }
}

/// Runs a block whose registers are defined, up to its exit or to an instruction that needs the
/// exact interpreter, whose number is then returned.
#[inline(always)]
pub fn run_while_defined(
    guest: &mut Guest,
    block: &Block,
    first_op: usize,
    profile: &mut Profile,
) -> Option<usize> {
    for (at, op) in (first_op..).zip(&block.ops[first_op..]) {
        if !step(guest, op, block, at, profile) {
            return Some(hand_over(guest.cpu, block, at));
        }
    }
    guest.cpu.undefined &= !block.writes;
    None
}

/// Marks what the instructions before that of `op` wrote as defined, and gives its number. The
/// exit counts as one more operation, and as one more instruction.
#[inline(never)]
pub fn hand_over(cpu: &mut Cpu, block: &Block, op: usize) -> usize {
    if op == block.ops.len() {
        cpu.undefined &= !block.writes;
        return block.instructions.len();
    }
    let instruction = block.instruction_of(op);
    if !(cpu.undefined & block.writes).is_empty() {
        let done = &block.ops[..block.ops_of(instruction).start];
        cpu.undefined &= !done.iter().fold(SlotSet::EMPTY, |written, op| written | op.effects().1);
    }
    instruction
}

/// Leaves the bits of `Cpu::undefined` alone: the block clears them all at once.
#[inline(always)]
pub fn step(guest: &mut Guest, op: &Op, block: &Block, at: usize, profile: &mut Profile) -> bool {
    let cpu = &mut *guest.cpu;
    let (dst, value) = match *op {
        Op::Constant { dst, value } => (dst, value),
        Op::Move { dst, src, width } => (dst, cpu.get(src) & width.mask()),
        Op::SignExtend { dst, src, from, to } => (dst, from.sign_extend(cpu.get(src)) as u64 & to.mask()),
        Op::Insert { dst, src, part } => {
            let (mask, shift) = part.mask_and_shift();
            (dst, cpu.get(dst) & !mask | cpu.get(src) << shift & mask)
        }
        Op::Address { dst, width, address } => (dst, address_bits(cpu, address) & width.mask()),
        Op::Load { dst, width, address } => {
            let address = address_bits(cpu, address);
            let Some(value) = guest.load_defined(address, width) else { return false };
            (dst, value)
        }
        Op::Store { src, width, address } => {
            let (address, bits) = (address_bits(cpu, address), cpu.get(src));
            return guest.overwrite_defined(address, width, bits)
                || guest.initialise(address, width, bits) && note_first_store(block, at, profile);
        }
        Op::Arithmetic { op, width, dst, a, b } => {
            let (a, b, kind) = (cpu.get(a), operand_bits(cpu, b), FlagKind::of(op));
            let result = binary(op, width, a, b);
            cpu.scalars[Slot::FLAG_RECIPE.index()] = Recipe::new(kind, width).0;
            cpu.scalars[Slot::FLAG_A.index()] = if kind == FlagKind::Logic { result } else { a };
            cpu.scalars[Slot::FLAG_B.index()] = b;
            (dst, result)
        }
        Op::Binary { op, width, dst, a, b } => (dst, binary(op, width, cpu.get(a), operand_bits(cpu, b))),
        Op::Unary { op, width, dst, a } => (dst, scalar::unary(op, width, cpu.get(a))),
        Op::Divide { signed, width, quotient, remainder, high, low, divisor } => {
            let Some(results) = scalar::divide(signed, width, cpu.get(high), cpu.get(low), cpu.get(divisor))
            else {
                return false;
            };
            cpu.scalars[remainder.index()] = results.1;
            (quotient, results.0)
        }
        Op::Select { dst, selector, a, b } => (dst, cpu.get(if cpu.get(selector) != 0 { a } else { b })),
        Op::SetFlags { kind, width, a, b, carry } => {
            let operands = [a, b, carry].map(|slot| cpu.get(slot));
            cpu.scalars[Slot::FLAG_A.index()..=Slot::FLAG_CARRY_IN.index()].copy_from_slice(&operands);
            (Slot::FLAG_RECIPE, Recipe::new(kind, width).0)
        }
        Op::PatchFlags { patch, src } => {
            cpu.scalars[patch.slot().index()] = cpu.get(src);
            (Slot::FLAG_RECIPE, Recipe(cpu.get(Slot::FLAG_RECIPE)).patched(patch).0)
        }
        Op::ReadFlags { dst } => (dst, Lazy::of(cpu).evaluate()),
        Op::Condition { dst, condition } => (dst, condition.holds(cpu).into()),
        Op::Push { src } => {
            let (top, bits) = (cpu.get(Slot::RSP).wrapping_sub(8), cpu.get(src));
            if !guest.push_defined(top, bits) {
                return false;
            }
            (Slot::RSP, top)
        }
        Op::Pop { dst } => {
            let top = cpu.get(Slot::RSP);
            let Some(value) = guest.load_defined(top, Width::W64) else { return false };
            guest.cpu.scalars[Slot::RSP.index()] = top + 8;
            (dst, value)
        }
        Op::MoveStack { by } => (Slot::RSP, cpu.get(Slot::RSP).wrapping_add_signed(by.into())),
        Op::SetStack { src, how } => {
            let new = cpu.get(src);
            // Compiled code does not check its pushes.
            if new > GUEST_END || guest.may_raise_stack_mode(new, how) {
                return false;
            }
            guest.cpu.rip = block.address_of(block.instruction_of(at));
            guest.prepare_stack_write(new, how);
            (Slot::RSP, new)
        }
        Op::Stack(op) => {
            guest.change_stack(op);
            return true;
        }
        Op::Fence => {
            fence(Ordering::SeqCst);
            return true;
        }
        Op::RequireDefined { .. } => return true,
        Op::Watch { bytes, write, address } => {
            return !crate::host::tables::may_be_watched(address_bits(cpu, address), bytes, write);
        }
        Op::Bounds(op) => {
            let (passes, is_tagged) = super::bounds::run(guest, op);
            if is_tagged {
                profile.variable_accesses.add(block.instruction_of(at));
            }
            return passes;
        }
        Op::GuardReturns { bytes, address, .. } => {
            let Some(is_threat) = super::bounds::threatens_return(guest, address, bytes) else { return true };
            profile.variable_accesses.add(block.instruction_of(at));
            return !is_threat;
        }
        Op::ClearUpperHalves => {
            cpu.clear_upper_halves();
            return true;
        }
        Op::CheckCode { offset, width, expected } => {
            return guest.memory.read(block.start + u64::from(offset), width) == Ok(expected);
        }
        Op::VectorLoad { dst, bytes, upper, address } => {
            let aligned = address.checks.has(Checks::ALIGNED);
            let address = address_bits(cpu, address);
            let load = [
                load_vector::<1>,
                load_vector::<2>,
                load_vector::<4>,
                load_vector::<8>,
                load_vector::<16>,
                load_vector::<32>,
                load_vector::<64>,
            ];
            return is_aligned(address, bytes, aligned)
                && load[bytes.ilog2() as usize](guest, dst, upper, address);
        }
        Op::VectorStore { src, bytes, address } => {
            let aligned = address.checks.has(Checks::ALIGNED);
            let address = address_bits(cpu, address);
            let store = [
                store_vector::<1>,
                store_vector::<2>,
                store_vector::<4>,
                store_vector::<8>,
                store_vector::<16>,
                store_vector::<32>,
                store_vector::<64>,
            ];
            let stored = is_aligned(address, bytes, aligned)
                .then(|| store[bytes.ilog2() as usize](guest, src, address))
                .flatten();
            return stored.is_some_and(|is_first| !is_first || note_first_store(block, at, profile));
        }
        // The exact interpreter notes the lane numbers of permutations.
        Op::Vector(ref op) => return op.lane_numbers().is_none() && compute_vector(cpu, op),
        Op::StoreIfUnchanged { .. } | Op::Masked(_) | Op::Gather(_) | Op::Special(_) => return false,
    };
    guest.cpu.scalars[dst.index()] = value;
    true
}

#[inline]
fn note_first_store(block: &Block, op: usize, profile: &mut Profile) -> bool {
    profile.undefined_memory.add(block.instruction_of(op));
    true
}

#[inline(always)]
fn is_aligned(address: u64, bytes: u8, aligned: bool) -> bool {
    !aligned || address & (u64::from(bytes) - 1) == 0
}

#[inline(always)]
fn is_defined<const N: usize>(guest: &Guest, address: u64) -> bool {
    guest.memory.shadow(address, N as u64).first_chunk() == Some(&[0; N])
}

fn load_vector<const N: usize>(guest: &mut Guest, dst: Slot, upper: Upper, address: u64) -> bool {
    let mut value = Vector::ZERO;
    match guest.memory.bytes(address, N as u64) {
        Ok(loaded) if is_defined::<N>(guest, address) => value.0[..N].copy_from_slice(loaded),
        _ => return false,
    }
    guest.cpu.vectors[dst.index()].assign(&value, N.max(16) as u8, upper);
    true
}

/// Says whether the bytes were undefined, or gives `None` and does nothing.
fn store_vector<const N: usize>(guest: &mut Guest, src: Slot, address: u64) -> Option<bool> {
    let is_first = !is_defined::<N>(guest, address);
    if is_first && !(N <= 32 && guest.is_plainly_addressable(address, N as u64)) {
        return None;
    }
    guest.memory.bytes_mut(address, N as u64).ok()?.copy_from_slice(&guest.cpu.vectors[src.index()].0[..N]);
    if is_first {
        guest.mark_initialised::<N>(address);
    }
    Some(is_first)
}

/// Does nothing, and returns false, if the operation traps.
#[inline(never)]
fn compute_vector(cpu: &mut Cpu, op: &VectorOp) -> bool {
    let widened = op.inputs.map(|slot| Vector::from(cpu.get(slot)));
    let inputs = [0, 1, 2]
        .map(|at| if op.inputs[at].is_vector() { &cpu.vectors[op.inputs[at].index()] } else { &widened[at] });
    let mut mxcsr = cpu.mxcsr;
    let Ok(result) = cpu::vector::evaluate(op, inputs, &mut mxcsr) else { return false };
    cpu.mxcsr = mxcsr;
    if op.dst.is_vector() {
        cpu.vectors[op.dst.index()].assign(&result, op.bytes, op.upper);
    } else {
        cpu.scalars[op.dst.index()] = result.low();
    }
    true
}
