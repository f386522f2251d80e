//! The Rust functions that compiled code calls for what it does not do inline.

use super::entry::with_run;
use crate::blocks::BlockId;
use crate::host::routines::Helper;
use crate::host::tables::{LANE_SCRATCH, set_helper_results};
use crate::host::x87_unit;
use crate::optimiser::Interpreted;
use crate::semantics::Backend;
use cpu::flags::{Condition, Test};
use cpu::ir::{BinaryOp, StackWrite, VectorOp, Width};
use cpu::{Origin, Slot, Vector, VectorValue};
use shadow::rules::Shadowed;
use shadow::{Access, Guest};

pub(super) fn address_of(helper: Helper) -> u64 {
    let function: extern "sysv64" fn(u64, u64, u64, u64) = match helper {
        Helper::Interpret => interpret,
        Helper::CheckBranch => check_branch,
        Helper::ClientRequest => client_request,
        Helper::Load => load,
        Helper::Store => store,
        Helper::Push => push,
        Helper::Condition => condition,
        Helper::ReadFlags => read_flags,
        Helper::Divide(signed) => [divide::<false>, divide::<true>][usize::from(signed)],
        Helper::NumberFrame => number_frame,
        Helper::SetStack => set_stack,
        Helper::UndefineStack => undefine_stack,
        Helper::ReleaseStack => release_stack,
        Helper::Timestamp => timestamp,
        Helper::LendX87 => lend_x87,
        Helper::ReclaimX87 => reclaim_x87,
        Helper::Vector => vector,
    };
    function as usize as u64
}

#[inline(always)]
fn with_guest<T>(task: impl FnOnce(&mut Guest) -> T) -> T {
    with_run(|run| task(run.executor.guest))
}

/// Runs `task` with the stack pointer that compiled code holds. The one in memory belongs to an earlier
/// instruction, and must stay so.
#[inline(always)]
fn with_stack_pointer<T>(pointer: u64, task: impl FnOnce(&mut Guest, &mut VectorValue) -> T) -> T {
    with_guest(|guest| {
        let stored = std::mem::replace(&mut guest.cpu.scalars[Slot::RSP.index()], pointer);
        // SAFETY: nothing else borrows the scratch memory, and any bits are a valid value.
        let result = task(guest, unsafe { &mut *(LANE_SCRATCH as *mut VectorValue) });
        guest.cpu.scalars[Slot::RSP.index()] = stored;
        result
    })
}

fn give(value: Shadowed<u64>) {
    set_helper_results([value.bits, value.undefined, value.origins]);
}

extern "sysv64" fn interpret(instruction: u64, _: u64, _: u64, _: u64) {
    // SAFETY: the calling region keeps the instruction for as long as its code exists.
    let instruction = unsafe { &*(instruction as *const Interpreted) };
    set_helper_results([with_run(|run| run.interpret_for_compiled(instruction)).into()]);
}

extern "sysv64" fn check_branch(block: u64, _: u64, _: u64, _: u64) {
    set_helper_results([with_run(|run| run.check_branch_for_compiled(BlockId(block as u32))).into()]);
}

extern "sysv64" fn client_request(block: u64, _: u64, _: u64, _: u64) {
    set_helper_results([with_run(|run| run.make_request(BlockId(block as u32)).is_some()).into()]);
}

extern "sysv64" fn load(address: u64, pc_and_size: u64, stack: u64, frame: u64) {
    let is_valid = with_stack_pointer(stack, |guest, value| {
        let size = pc_and_size & 0xff;
        // Compiled code has read the shadow already.
        if guest.memory.adopt_others_writes(address, size) {
            return false;
        }
        (guest.cpu.rip, value.origins) = (pc_and_size >> 8, Default::default());
        let stored = std::mem::replace(&mut guest.cpu.scalars[Slot::RBP.index()], frame);
        let loaded = guest.load_bytes(address, size as usize, value);
        guest.cpu.scalars[Slot::RBP.index()] = stored;
        loaded == Ok(Access::Valid)
    });
    set_helper_results([(!is_valid).into()]);
}

extern "sysv64" fn store(address: u64, size: u64, stack: u64, _: u64) {
    let failed = with_stack_pointer(stack, |guest, value| {
        guest.unaddressable_bytes(address, size) != 0
            || guest.escaping_branch(address, &value.undefined.0[..size as usize], &value.origins).is_some()
            || guest.store_bytes(address, size as usize, value).is_err()
    });
    set_helper_results([failed.into()]);
}

extern "sysv64" fn push(address: u64, _: u64, stack: u64, _: u64) {
    let failed = with_stack_pointer(stack, |guest, value| guest.push(address, value.low()).is_err());
    set_helper_results([failed.into()]);
}

extern "sysv64" fn timestamp(_: u64, _: u64, _: u64, _: u64) {
    set_helper_results([with_run(|run| run.executor.hooks.timestamp())]);
}

extern "sysv64" fn condition(test: u64, negated: u64, _: u64, _: u64) {
    give(with_run(|run| {
        run.executor.condition(Condition { test: Test::ALL[test as usize], negated: negated != 0 })
    }));
}

extern "sysv64" fn lend_x87(_: u64, _: u64, _: u64, _: u64) {
    set_helper_results([with_guest(|guest| !x87_unit::lend(&guest.cpu.x87)).into()]);
}

extern "sysv64" fn reclaim_x87(_: u64, _: u64, _: u64, _: u64) {
    with_guest(|guest| x87_unit::reclaim(&mut guest.cpu.x87));
}

extern "sysv64" fn vector(op: u64, _: u64, _: u64, _: u64) {
    // SAFETY: the calling region keeps the operation, and nothing else borrows the scratch memory.
    let (op, inputs) = unsafe { (&*(op as *const VectorOp), &mut *(LANE_SCRATCH as *mut [Vector; 3])) };
    let mut mxcsr = with_guest(|guest| guest.cpu.mxcsr);
    inputs[0] = cpu::vector::evaluate(op, inputs.each_ref(), &mut mxcsr).unwrap_or_default();
}

/// For the scalar operations that Cranelift lacks.
pub(super) extern "sysv64" fn binary(op: BinaryOp, width: Width, a: u64, b: u64) -> u64 {
    cpu::scalar::binary(op, width, a, b)
}

extern "sysv64" fn read_flags(_: u64, _: u64, _: u64, _: u64) {
    give(with_run(|run| run.executor.read_flags()));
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
    with_guest(|guest| guest.undefine_stack(address, size));
}

pub(super) extern "sysv64" fn release_stack(_: u64, _: u64, _: u64, _: u64) {
    with_guest(Guest::release_stack);
}

/// For baseline: says whether it stored the bits.
pub(super) extern "sysv64" fn initialise(address: u64, bits: u64, width: usize) -> bool {
    with_guest(|guest| guest.initialise(address, Width::ALL[width & 3], bits))
}
