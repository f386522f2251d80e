//! Checks that the `sprintf`, `scanf` and `fgets` families keep within the variables that they are given.
//!
//! Their own code runs, and how much it writes is known only afterwards. So the variables are looked
//! up on entry, while the stack is intact, and compared with the result at the return instruction.

use cpu::Slot;
use cpu::ir::Width;
use iced_x86::{Decoder, DecoderOptions, Mnemonic};
use loader::{Object, Symbol};
use report::ErrorKind;
use rustc_hash::FxHashMap;
use shadow::heap::StackId;
use shadow::{Guest, Memory};

use super::call::{Call, Exit, Replacement, Returned};
use super::scan_format::{self, Stored};
use super::search::{self, position};
use crate::bounds::Extent;

const INTEGER_ARGUMENTS: [Slot; 6] = [Slot::RDI, Slot::RSI, Slot::RDX, Slot::RCX, Slot::R8, Slot::R9];
const LONGEST_FORMAT: u64 = 4096;

pub(super) const FUNCTIONS: &[(&str, Replacement)] = &[
    ("sprintf", print::<false>),
    ("vsprintf", print::<false>),
    ("__sprintf_chk", print::<false>),
    ("__vsprintf_chk", print::<false>),
    ("snprintf", print::<true>),
    ("vsnprintf", print::<true>),
    ("__snprintf_chk", print::<true>),
    ("__vsnprintf_chk", print::<true>),
    ("fgets", get_line),
    ("fgets_unlocked", get_line),
    ("__fgets_chk", get_line),
    ("__fgets_unlocked_chk", get_line),
    ("gets", get_line),
    ("fread", get_items),
    ("fread_unlocked", get_items),
    ("scanf", scan::<0, false>),
    ("fscanf", scan::<1, false>),
    ("sscanf", scan::<1, false>),
    ("vscanf", scan::<0, true>),
    ("vfscanf", scan::<1, true>),
    ("vsscanf", scan::<1, true>),
    ("__isoc99_scanf", scan::<0, false>),
    ("__isoc99_fscanf", scan::<1, false>),
    ("__isoc99_sscanf", scan::<1, false>),
    ("__isoc99_vscanf", scan::<0, true>),
    ("__isoc99_vfscanf", scan::<1, true>),
    ("__isoc99_vsscanf", scan::<1, true>),
    ("__isoc23_scanf", scan::<0, false>),
    ("__isoc23_fscanf", scan::<1, false>),
    ("__isoc23_sscanf", scan::<1, false>),
    ("__isoc23_vscanf", scan::<0, true>),
    ("__isoc23_vfscanf", scan::<1, true>),
    ("__isoc23_vsscanf", scan::<1, true>),
];

/// How a function's result tells what it has written to a buffer.
#[derive(Clone, Copy)]
enum Written {
    /// As many characters as the result says and a terminator, up to this many bytes.
    Printed { limit: u64 },
    /// A string, unless the result is null.
    Line,
    /// As many items of this size as the result says.
    Items { size: u64 },
    /// What a conversion stores, if the result is greater than the number of those before it.
    Scanned { earlier: u64, stored: Stored },
}

struct Buffer {
    start: u64,
    written: Written,
    variable: Extent,
}

/// A call that has been given variables to write to, and has not returned.
struct OpenCall {
    stack_pointer: u64,
    return_address: u64,
    stack: StackId,
    buffers: Vec<Buffer>,
}

/// The outermost such call of each thread.
#[derive(Default)]
pub(super) struct OpenCalls(FxHashMap<u32, OpenCall>);

impl OpenCalls {
    /// Whether a thread is in such a call. It may have left one by `longjmp` or by being cancelled.
    pub fn is_in_one(&self, guest: &Guest, thread: u32) -> bool {
        self.0.get(&thread).is_some_and(|call| {
            guest.cpu.get(Slot::RSP) <= call.stack_pointer
                && guest.memory.first_undefined(call.stack_pointer, 8).is_none()
                && guest.memory.read(call.stack_pointer, Width::W64) == Ok(call.return_address)
        })
    }
}

/// The return instructions of a function, and of those that it ends by jumping to.
pub(super) fn returns_of(object: &Object, symbol: &Symbol) -> Vec<u64> {
    const MOST_FUNCTIONS: usize = 4;
    let (mut functions, mut returns) =
        (Vec::from_iter(Some(symbol.address..symbol.address.saturating_add(symbol.size))), Vec::new());
    for next in 0..MOST_FUNCTIONS {
        let Some(function) = functions.get(next).cloned() else { break };
        let code = object.contents_at(function.clone());
        for at in Decoder::with_ip(64, code, function.start, DecoderOptions::NONE) {
            if at.mnemonic() == Mnemonic::Ret {
                returns.push(at.ip());
            } else if at.is_jmp_short_or_near()
                && !functions.iter().any(|known| known.contains(&at.near_branch_target()))
            {
                functions.extend(object.function_at(at.near_branch_target()));
            }
        }
    }
    returns
}

fn open(call: &mut Call, buffers: impl IntoIterator<Item = (u64, Written)>) -> Returned {
    let (thread, stack_pointer) = (call.diagnostics.process.thread, call.guest.cpu.get(Slot::RSP));
    let calls = &mut call.runtime.stdio_calls;
    // One of these functions may call another.
    if calls.0.get(&thread).is_some_and(|outer| stack_pointer < outer.stack_pointer)
        && calls.is_in_one(call.guest, thread)
    {
        return Err(Exit::Decline);
    }
    calls.0.remove(&thread);
    let diagnostics = &mut *call.diagnostics;
    let buffer = |(start, written)| {
        let variable = diagnostics.bounds.variable_at(call.guest, &mut diagnostics.tracer.objects, start)?;
        let most = match written {
            Written::Printed { limit: most } | Written::Scanned { stored: Stored::Bytes(most), .. } => most,
            _ => u64::MAX,
        };
        (most > variable.range.end - start).then_some(Buffer { start, written, variable })
    };
    let buffers: Vec<_> = buffers.into_iter().filter_map(buffer).collect();
    if !buffers.is_empty()
        && let Ok(return_address) = call.guest.memory.read(stack_pointer, Width::W64)
    {
        let stack = call.stack();
        call.runtime.stdio_calls.0.insert(thread, OpenCall { stack_pointer, return_address, stack, buffers });
    }
    Err(Exit::Decline)
}

fn print<const BOUNDED: bool>(call: &mut Call) -> Returned {
    let limit = if BOUNDED { call.unchecked(1).bits } else { u64::MAX };
    open(call, [(call.unchecked(0).bits, Written::Printed { limit })])
}

fn get_line(call: &mut Call) -> Returned {
    open(call, [(call.unchecked(0).bits, Written::Line)])
}

fn get_items(call: &mut Call) -> Returned {
    open(call, [(call.unchecked(0).bits, Written::Items { size: call.unchecked(1).bits })])
}

/// The pointers follow the argument `FORMAT`, or are `LISTED` in a `va_list` that does.
fn scan<const FORMAT: usize, const LISTED: bool>(call: &mut Call) -> Returned {
    let (guest, format) = (&*call.guest, call.unchecked(FORMAT).bits);
    let length = text_length(&guest.memory, format, LONGEST_FORMAT).unwrap_or(0);
    let conversions = scan_format::conversions(guest.memory.bytes(format, length).unwrap_or_default());
    let pointer = |index| match LISTED {
        true => listed_argument(&guest.memory, call.unchecked(FORMAT + 1).bits, index),
        false => argument(guest, FORMAT as u64 + 1 + index),
    };
    let buffers = (0..).zip(conversions).filter_map(|(earlier, (index, stored))| {
        Some((pointer(index)?, Written::Scanned { earlier, stored }))
    });
    let buffers: Vec<_> = buffers.collect();
    open(call, buffers)
}

fn argument(guest: &Guest, index: u64) -> Option<u64> {
    match INTEGER_ARGUMENTS.get(index as usize) {
        Some(&slot) => Some(guest.cpu.get(slot)),
        None => guest.memory.read(guest.cpu.get(Slot::RSP).wrapping_add(8 * (index - 5)), Width::W64).ok(),
    }
}

/// A `va_list` has the offset of the next saved register, and pointers to the stack's arguments and to those registers.
fn listed_argument(memory: &Memory, list: u64, index: u64) -> Option<u64> {
    let field = |offset, width| memory.read(list.wrapping_add(offset), width).ok();
    let offset = field(0, Width::W32)? + 8 * index;
    let address = match offset.checked_sub(8 * INTEGER_ARGUMENTS.len() as u64) {
        Some(beyond) => field(8, Width::W64)?.wrapping_add(beyond),
        None => field(16, Width::W64)?.wrapping_add(offset),
    };
    memory.read(address, Width::W64).ok()
}

fn text_length(memory: &Memory, start: u64, limit: u64) -> Option<u64> {
    search::first::<1>(memory, start, limit, |bytes| position::<1>(bytes, 0)).ok()
}

/// Runs at a return instruction.
pub(super) fn close(call: &mut Call) -> Returned {
    let (thread, calls) = (call.diagnostics.process.thread, &mut call.runtime.stdio_calls);
    let is_own = calls.0.get(&thread).is_some_and(|open| open.stack_pointer == call.guest.cpu.get(Slot::RSP));
    let Some(open) =
        (is_own && calls.is_in_one(call.guest, thread)).then(|| calls.0.remove(&thread)).flatten()
    else {
        return Err(Exit::Decline);
    };
    let result = call.guest.cpu.get(Slot::RAX);
    let count = u64::try_from(result as i32).ok();
    for Buffer { start, written, variable } in open.buffers {
        let text = || Some(text_length(&call.guest.memory, start, u64::MAX)? + 1);
        let length = match written {
            Written::Printed { limit } => count.map(|count| limit.min(count + 1)),
            Written::Line if result != 0 => text(),
            Written::Items { size } => size.checked_mul(result),
            Written::Scanned { earlier, stored } if count > Some(earlier) => match stored {
                Stored::Bytes(bytes) => Some(bytes),
                Stored::Text => text(),
            },
            Written::Line | Written::Scanned { .. } => None,
        };
        let end = start.saturating_add(length.unwrap_or(0));
        if variable.is_overrun_by(end, call.guest, &call.diagnostics.tracer.objects) {
            call.diagnostics.report_overrun(
                call.guest,
                ErrorKind::InvalidWrite { size: 1 },
                &variable,
                Some(open.stack),
            );
        }
    }
    Err(Exit::Decline)
}
