//! What a function's code says of its frame, beyond the debug info.

use iced_x86::{Decoder, DecoderOptions, Instruction, Mnemonic, OpKind, Register};
use loader::{FrameRule, Function, Object};
use shadow::layout::PAGE;
use shadow::{Guest, Memory};

pub(super) const CALLEE_SAVED: [Register; 6] =
    [Register::RBX, Register::RBP, Register::R12, Register::R13, Register::R14, Register::R15];

pub(super) fn instructions<'a>(
    memory: &'a Memory,
    object: &'a Object,
    function: &Function,
) -> impl Iterator<Item = Instruction> + use<'a> {
    function.ranges.iter().flat_map(|range| {
        let start = range.start.wrapping_add(object.bias);
        let code = memory.bytes(start, range.end.saturating_sub(range.start)).unwrap_or_default();
        Decoder::with_ip(64, code, start, DecoderOptions::NONE)
    })
}

/// By how many bytes an instruction lowers the stack pointer, if it says.
pub(super) fn allocation(at: &Instruction) -> Option<i64> {
    let is_about_stack = at.op0_kind() == OpKind::Register && at.op0_register() == Register::RSP;
    let amount = is_about_stack.then(|| at.try_immediate(1).ok())?? as i64;
    match at.mnemonic() {
        Mnemonic::Sub => Some(amount),
        Mnemonic::Add => amount.checked_neg(),
        _ => None,
    }
    .filter(|&amount| amount > 0)
}

/// How many bytes the return address and the registers that the prologue pushes take, at least.
pub(super) fn saved_bytes(guest: &Guest, object: &Object, function: &Function) -> i64 {
    let prologue = instructions(&guest.memory, object, function).take_while(|at| allocation(at).is_none());
    let pushed: Vec<_> =
        prologue.filter(|at| at.mnemonic() == Mnemonic::Push).map(|at| at.op0_register()).collect();
    8 + 8 * CALLEE_SAVED.iter().filter(|register| pushed.contains(register)).count() as i64
}

/// How far the stack pointer lies below the canonical frame address, after the prologue.
#[derive(Clone, Copy)]
pub(super) enum Depth {
    /// As it does at every call.
    Steady,
    /// Some calls push arguments, which clang's debug info does not allow for.
    Fixed(i64),
}

pub(super) fn depth(guest: &Guest, object: &Object, function: &Function) -> Option<Depth> {
    let mut code = instructions(&guest.memory, object, function);
    let (size, after) = code.find_map(|at| Some((allocation(&at)?, at.next_ip())))?;
    let (pushes, largest) = code.fold((false, 0), |(pushes, largest), at| {
        (pushes || at.mnemonic() == Mnemonic::Push, largest.max(allocation(&at).unwrap_or(0)))
    });
    // A large frame may be allocated a page at a time.
    let is_probed = size == PAGE as i64;
    match object.frame_rule(after)? {
        _ if !pushes && (is_probed || largest == 0) => Some(Depth::Steady),
        FrameRule::FromRsp(depth) if !is_probed && size > largest => Some(Depth::Fixed(depth)),
        _ => None,
    }
}
