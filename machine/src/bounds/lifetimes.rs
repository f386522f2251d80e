//! Establishes whether a local has died. Its lock is only a hint, since locks can be lost.

use iced_x86::Mnemonic;
use loader::{Object, Objects};
use report::Death;
use shadow::Guest;
use shadow::tags::{ID_SHIFT, UNLIMITED};

use super::catalogue::Entry;
use super::frames::is_by_gcc;
use super::locals::{Holder, Local, frame_holding};
use super::prologue::instructions;

const DEEPEST_FRAME: usize = 4096;
/// The standard macros extend the lives of variables with these names beyond their blocks.
const EXTENDED_IN_RUST: [&str; 2] = ["args", "pinned"];

pub(super) enum Life {
    Alive,
    Dead(Death),
    Unknown,
}

/// For the instance of a local that starts at `start`, and has `tag` unless it is known to be in the running frame.
pub(super) fn of(
    guest: &Guest,
    objects: &mut Objects,
    entry: &Entry,
    local: &Local,
    start: u64,
    tag: u64,
) -> Life {
    let (room, size) = (guest.memory.room(tag), local.size());
    if room == size || room == UNLIMITED {
        return Life::Alive;
    }
    let returned = || Life::Dead(Death::Returned { function: local.function().name().map(String::from) });
    let holder = frame_holding(guest, objects, start, DEEPEST_FRAME);
    let Some(object) = objects.at(local.pc) else { return Life::Unknown };
    match holder {
        Some(Holder { code, top, .. }) if local.is_at(object, code.address(), top, start) => {
            let end = has_left_scope(guest, object, entry, local, code.address());
            end.map_or(Life::Alive, |line| Life::Dead(Death::ScopeEnded { line }))
        }
        // Another object has taken the lock, and the place.
        Some(_) if room.wrapping_add(1 << 20) % (1 << ID_SHIFT) < 1 << 30 => returned(),
        _ if room == 0 => returned(),
        _ => Life::Unknown,
    }
}

/// The last line of the local's scope, if its function is surely outside it at `pc`. Compilers leave holes in
/// scopes, so the source position must be outside it too.
fn has_left_scope(guest: &Guest, object: &Object, entry: &Entry, local: &Local, pc: u64) -> Option<u32> {
    let (variable, function) = (local.variable, local.function());
    let is_in_scope = |pc: u64| variable.is_in_scope(pc.wrapping_sub(object.bias));
    let position = |pc| {
        let line = object.calls(pc).pop()?.line.filter(|line| line.number > 0)?;
        Some((line.number, line.column))
    };
    let code = || instructions(&guest.memory, object, function);
    // An inlined function's variable may be its caller's temporary.
    (!is_in_scope(pc) && variable.inlining == 0).then_some(())?;
    let last = || code().map(|at| at.ip()).filter(|&pc| is_in_scope(pc)).filter_map(position).max();
    let (last, now) = ((*entry.scope_end.get_or_init(last))?, position(pc)?);
    let has_left = if variable.of_type.is_rust() {
        now.0 > last.0 && local.is_users() && !EXTENDED_IN_RUST.contains(&variable.name)
    } else {
        // gcc puts the destructors that exceptions run after the return, and in no scope.
        let is_unwinding = || code().any(|at| at.mnemonic() == Mnemonic::Ret && at.ip() < pc);
        (now > last || Some(now.0) < variable.line())
            && (function.is_c() || !is_by_gcc(object, pc) || !is_unwinding())
    };
    has_left.then_some(last.0)
}
