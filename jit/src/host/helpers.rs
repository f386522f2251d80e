//! The Rust functions that compiled code calls for what it does not do inline.

use super::entry::with_run;
use super::tables::{LANE_SCRATCH, set_helper_results};
use crate::site::Interpreted;
use cpu::flags::{Condition, Test};
use cpu::ir::{BinaryOp, StackWrite, Upper, VectorOp, Width};
use cpu::{Origin, OriginPair, Slot, Value, Vector, VectorValue};
use shadow::{Access, Guest, rules};

/// Each is listed with its arguments, and then its results. A failure leaves the instruction
/// undone, for the interpreter to run.
#[derive(Clone, Copy)]
pub enum Helper {
    /// An [`Interpreted`]: whether the engine stops.
    Interpret,
    /// An address with undefined bits, the pc, RSP and RBP: failure, origins.
    Load(Width),
    /// An address, bits, undefined bits and origins: failure.
    Store(Width),
    /// For a register, by its size: an address, the pc, its number, and an [`Upper`]: failure.
    LoadVector(u8),
    /// The same, without the last.
    StoreVector(u8),
    /// As `Store`, with no results.
    Push,
    /// A test and whether it is negated: bits, undefined bits, origins.
    Condition,
    /// As `Condition`, with no arguments.
    ReadFlags,
    /// Whether it is signed. The high half, the low one, the divisor and a width: failure, quotient, remainder.
    Divide(bool),
    /// An address, a size and an origin.
    NumberFrame,
    /// The new stack pointer, a [`StackWrite`] and the pc: failure.
    SetStack,
    /// An address and a size.
    UndefineStack,
    ReleaseStack,
    /// Failure.
    LendX87,
    ReclaimX87,
    /// A [`VectorOp`], whose defined inputs and result are in the lane scratch.
    Vector,
}

type Function = extern "sysv64" fn(u64, u64, u64, u64);

impl Helper {
    pub fn address(self) -> u64 {
        let function: Function = match self {
            Helper::Interpret => interpret,
            Helper::Load(width) => [load::<1>, load::<2>, load::<4>, load::<8>][width as usize],
            Helper::Store(width) => [store::<1>, store::<2>, store::<4>, store::<8>][width as usize],
            Helper::LoadVector(bytes) => {
                [load_vector::<4>, load_vector::<8>, load_vector::<16>, load_vector::<32>, load_vector::<64>]
                    [bytes.ilog2() as usize - 2]
            }
            Helper::StoreVector(bytes) => [
                store_vector::<4>,
                store_vector::<8>,
                store_vector::<16>,
                store_vector::<32>,
                store_vector::<64>,
            ][bytes.ilog2() as usize - 2],
            Helper::Push => push,
            Helper::Condition => condition,
            Helper::ReadFlags => read_flags,
            Helper::Divide(signed) => [divide::<false>, divide::<true>][usize::from(signed)],
            Helper::NumberFrame => number_frame,
            Helper::SetStack => set_stack,
            Helper::UndefineStack => undefine_stack,
            Helper::ReleaseStack => release_stack,
            Helper::LendX87 => lend_x87,
            Helper::ReclaimX87 => reclaim_x87,
            Helper::Vector => vector,
        };
        function as usize as u64
    }
}

#[inline(always)]
fn with_guest<T>(task: impl FnOnce(&mut Guest) -> T) -> T {
    with_run(|run| task(run.executor.guest))
}

fn give(value: Value) {
    set_helper_results([value.bits, value.undefined, value.origins.0]);
}

extern "sysv64" fn interpret(instruction: u64, _: u64, _: u64, _: u64) {
    // SAFETY: the calling region keeps the instruction for as long as its code exists.
    let instruction = unsafe { &*(instruction as *const Interpreted) };
    set_helper_results([with_run(|run| run.interpret_for_compiled(instruction)).into()]);
}

extern "sysv64" fn load<const BYTES: usize>(address: u64, pc: u64, stack: u64, frame: u64) {
    set_helper_results(with_guest(|guest| {
        // Compiled code has read the shadow already.
        if guest.memory.adopt_others_writes(address, BYTES as u64) {
            return [1, 0];
        }
        guest.cpu.rip = pc;
        // The registers in memory belong to an earlier instruction, and must stay so.
        let pointers = Slot::RSP.index()..=Slot::RBP.index();
        let mut others = [stack, frame];
        guest.cpu.scalars[pointers.clone()].swap_with_slice(&mut others);
        let loaded = guest.load(address, Width::of_bytes(BYTES));
        guest.cpu.scalars[pointers].copy_from_slice(&others);
        match loaded {
            Ok((value, Access::Valid)) => [0, value.origins.0],
            _ => [1, 0],
        }
    }));
}

extern "sysv64" fn store<const BYTES: usize>(address: u64, bits: u64, undefined: u64, origins: u64) {
    let value = Value { bits, undefined, origins: OriginPair(origins) };
    let failed = with_guest(|guest| {
        guest.unaddressable_bytes(address, BYTES as u64) != 0
            || guest
                .escaping_branch(address, &undefined.to_le_bytes()[..BYTES], &value.origins.halves())
                .is_some()
            || guest.store(address, Width::of_bytes(BYTES), value).is_err()
    });
    set_helper_results([failed.into()]);
}

extern "sysv64" fn load_vector<const BYTES: usize>(address: u64, pc: u64, register: u64, upper: u64) {
    let (mut value, upper) = (VectorValue::default(), [Upper::Keep, Upper::Zero][upper as usize]);
    let is_valid = with_guest(|guest| {
        guest.cpu.rip = pc;
        let (bits, undefined) = (&mut value.bits.0[..BYTES], &mut value.undefined.0[..BYTES]);
        let is_valid = guest.load_bytes(address, bits, undefined, &mut value.origins) == Ok(Access::Valid);
        if is_valid {
            guest.cpu.write_vector(Slot::vector(register as usize), &value, BYTES.max(16) as u8, upper);
        }
        is_valid
    });
    set_helper_results([(!is_valid).into()]);
}

extern "sysv64" fn store_vector<const BYTES: usize>(address: u64, pc: u64, register: u64, _: u64) {
    let failed = with_guest(|guest| {
        guest.cpu.rip = pc;
        let VectorValue { bits, undefined, origins } =
            &guest.cpu.read_vector(Slot::vector(register as usize), BYTES as u8);
        guest.unaddressable_bytes(address, BYTES as u64) != 0
            || guest.escaping_branch(address, &undefined.0[..BYTES], origins).is_some()
            || guest.store_bytes(address, &bits.0[..BYTES], &undefined.0[..BYTES], origins).is_err()
    });
    set_helper_results([failed.into()]);
}

extern "sysv64" fn push(address: u64, bits: u64, undefined: u64, origins: u64) {
    with_guest(|guest| guest.mark_pushed(address, Value { bits, undefined, origins: OriginPair(origins) }));
}

extern "sysv64" fn condition(test: u64, negated: u64, _: u64, _: u64) {
    give(with_run(|run| {
        run.executor.condition(Condition { test: Test::ALL[test as usize], negated: negated != 0 })
    }));
}

extern "sysv64" fn lend_x87(_: u64, _: u64, _: u64, _: u64) {
    set_helper_results([with_guest(|guest| !super::x87_unit::lend(&guest.cpu.x87)).into()]);
}

extern "sysv64" fn reclaim_x87(_: u64, _: u64, _: u64, _: u64) {
    with_guest(|guest| super::x87_unit::reclaim(&mut guest.cpu.x87));
}

extern "sysv64" fn vector(op: u64, _: u64, _: u64, _: u64) {
    // SAFETY: the calling region keeps the operation, and nothing else borrows the scratch memory.
    let (op, inputs) = unsafe { (&*(op as *const VectorOp), &mut *(LANE_SCRATCH as *mut [Vector; 3])) };
    let mut mxcsr = with_guest(|guest| guest.cpu.mxcsr());
    inputs[0] = cpu::vector::evaluate(op, inputs.each_ref(), &mut mxcsr).unwrap_or_default();
}

/// For the scalar operations that Cranelift lacks.
pub extern "sysv64" fn binary(op: BinaryOp, width: Width, a: u64, b: u64) -> u64 {
    cpu::scalar::binary(op, width, a, b)
}

extern "sysv64" fn read_flags(_: u64, _: u64, _: u64, _: u64) {
    give(with_guest(|guest| rules::flags::read(guest.cpu)));
}

pub(super) extern "sysv64" fn number_frame(address: u64, size: u64, origin: u64, _: u64) {
    with_guest(|guest| guest.memory.set_rising_origins(address, size, Origin(origin as u32)));
}

extern "sysv64" fn divide<const SIGNED: bool>(high: u64, low: u64, divisor: u64, width: u64) {
    let results = cpu::scalar::divide(SIGNED, Width::ALL[width as usize], high, low, divisor);
    set_helper_results(results.map_or([1, 0, 0], |(quotient, remainder)| [0, quotient, remainder]));
}

extern "sysv64" fn set_stack(new: u64, how: u64, pc: u64, _: u64) {
    let how = [StackWrite::Frame, StackWrite::Restore, StackWrite::Switch][how as usize];
    let failed = with_guest(|guest| {
        let failed = guest.may_raise_stack_mode(new, how);
        if !failed {
            guest.cpu.rip = pc;
            guest.prepare_stack_write(new, how);
        }
        failed
    });
    set_helper_results([failed.into()]);
}

extern "sysv64" fn undefine_stack(address: u64, size: u64, _: u64, _: u64) {
    with_guest(|guest| guest.undefine_stack(address, size, Origin::UNKNOWN));
}

pub(super) extern "sysv64" fn release_stack(_: u64, _: u64, _: u64, _: u64) {
    with_guest(Guest::release_stack);
}

/// For templates: says whether it stored the bits.
pub(super) extern "sysv64" fn initialise(address: u64, bits: u64, width: usize) -> bool {
    with_guest(|guest| guest.initialise(address, Width::ALL[width & 3], bits))
}
