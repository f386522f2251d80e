//! Functions of the C library whose own code runs, once their arguments have been looked at. The
//! guest cannot tell, so these are no part of its model.

use std::mem::offset_of;

use cpu::ir::Width;

use super::call::{Call, Exit, Replacement, Returned};
use super::strings::{UNLIMITED, index_of};

pub(super) const WATCHED: &[(&str, Replacement)] =
    &[("putenv", check_kept_string), ("makecontext", declare_stack)];

/// The library keeps the string for others to read, and reads only the start of it itself.
fn check_kept_string(call: &mut Call) -> Returned {
    // A fault is left for whoever reads that far.
    _ = index_of::<1>(call, call.unchecked(0).bits, 0, UNLIMITED);
    Err(Exit::Decline)
}

fn declare_stack(call: &mut Call) -> Returned {
    let (context, memory) = (call.unchecked(0).bits, &mut call.guest.memory);
    let field = |offset: usize| memory.read(context.wrapping_add(offset as u64), Width::W64);
    let start = field(offset_of!(libc::ucontext_t, uc_stack.ss_sp));
    if let (Ok(start), Ok(size)) = (start, field(offset_of!(libc::ucontext_t, uc_stack.ss_size))) {
        memory.declare_stack(start, size);
    }
    Err(Exit::Decline)
}
