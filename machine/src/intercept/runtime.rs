//! What the replaced functions need from the guest's C library, and what they remember between calls.

use cpu::Slot;
use cpu::ir::Width;
use iced_x86::{Decoder, DecoderOptions, Mnemonic, OpKind, Register};
use shadow::heap::Request;
use shadow::{Fault, Guest};

use super::call::Exit;
use super::own_operators::OwnOperators;
use super::stdio::OpenCalls;

/// Where glibc's `locale_t` keeps its table for `tolower`. `<ctype.h>` fixes the layout.
const LOCALE_LOWER_CASE: u64 = 14 * 8;

/// A function such as `__errno_location`, which returns the address of a thread's variable.
#[derive(Clone, Copy, Default)]
pub(super) struct ThreadVariable {
    function: Option<u64>,
    offset: Option<u64>,
}

impl ThreadVariable {
    pub(super) fn returned_by(function: Option<u64>) -> ThreadVariable {
        ThreadVariable { function, offset: None }
    }

    fn address(&mut self, guest: &Guest) -> Option<u64> {
        let thread = guest.cpu.get(Slot::FS_BASE);
        if self.offset.is_none() {
            self.offset = evaluate(guest, self.function?).map(|address| address.wrapping_sub(thread));
        }
        self.offset.map(|offset| thread.wrapping_add(offset))
    }
}

/// What a function returns, if all it does is add up constants, globals and the thread pointer.
fn evaluate(guest: &Guest, function: u64) -> Option<u64> {
    let code = guest.memory.bytes(function, 48).ok()?;
    let mut registers = [0u64; 16];
    for instruction in Decoder::with_ip(64, code, function, DecoderOptions::NONE) {
        let register = |register: Register| match register {
            Register::FS => Some(guest.cpu.get(Slot::FS_BASE)),
            _ if register.is_gpr() => Some(registers[register.full_register().number()]),
            _ => Some(0),
        };
        let address = || instruction.virtual_address(1, 0, |name, _, _| register(name));
        let operand = || match instruction.op1_kind() {
            OpKind::Register => register(instruction.op1_register()),
            OpKind::Memory => guest.memory.read(address()?, Width::W64).ok(),
            _ => instruction.try_immediate(1).ok(),
        };
        let target = instruction.op0_register();
        let value = match instruction.mnemonic() {
            Mnemonic::Ret => return Some(registers[0]),
            Mnemonic::Endbr64 | Mnemonic::Nop | Mnemonic::Push | Mnemonic::Pop => continue,
            Mnemonic::Mov => operand()?,
            Mnemonic::Lea => address()?,
            Mnemonic::Add => register(target)?.wrapping_add(operand()?),
            _ => return None,
        };
        registers[target.is_gpr64().then(|| target.number())?] = value;
    }
    None
}

#[derive(Default)]
pub(super) struct Runtime {
    pub(super) reads_clocks: bool,
    pub(super) errno: ThreadVariable,
    pub(super) lower_case: ThreadVariable,
    /// `__chk_fail`
    pub(super) fortify_failure: Option<u64>,
    pub(super) wrappers: super::wrapping::Wrappers,
    /// What the latest call has written in long copies and fills.
    pub(super) bulk_bytes: u64,
    pub(super) has_c_library: bool,
    pub(super) is_glibc: bool,
    /// Some `operator new` or `delete` cannot be told from `malloc` or `free`, so families mean nothing.
    pub(super) mixes_families: bool,
    pub(super) own_operators: OwnOperators,
    pub(super) stdio_calls: OpenCalls,
    /// An `operator new` that failed, and whose own code is now retrying through `malloc`.
    pub(super) retried: Option<Request>,
    /// The stack pointer at the call of that operator.
    pub(super) retried_frame: u64,
}

impl Runtime {
    #[cold]
    pub(super) fn set_errno(&mut self, guest: &mut Guest, error: i32) -> Result<(), Fault> {
        self.errno.address(guest).map_or(Ok(()), |address| guest.memory.write(address, &error.to_le_bytes()))
    }

    /// Four bytes for each character, with its lower case in the first. `None` stands for ASCII.
    pub(super) fn lower_case_table<'a>(
        &mut self,
        guest: &'a Guest,
        locale: Option<u64>,
    ) -> Result<Option<&'a [u8]>, Fault> {
        let own = self.lower_case.address(guest).filter(|_| self.is_glibc);
        let Some(own) = own else { return Ok(None) };
        let holder = locale.map_or(own, |locale| locale.wrapping_add(LOCALE_LOWER_CASE));
        match guest.memory.read(holder, Width::W64)? {
            0 => Ok(None),
            table => guest.memory.bytes(table, 4 * 256).map(Some),
        }
    }

    /// Ends the program as a fortified function does.
    #[cold]
    pub(super) fn buffer_overflow(&self) -> Exit {
        self.fortify_failure.map_or(Exit::Fault(Fault::Protection), Exit::Jump)
    }
}
