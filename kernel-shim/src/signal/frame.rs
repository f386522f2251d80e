//! Signal frames. Registers go into the frame with their shadows and come back from it, so a
//! handler sees exact state, its edits take effect, and what was undefined stays undefined.

use super::float_state::{self, Unchecked};
use super::{Action, SignalInfo, SignalSet, ThreadSignals};
use crate::syscall::{Detour, fail};
use crate::user_memory::UserMemory;
use cpu::ir::StackWrite;
use cpu::xsave::Area;
use cpu::{Slot, StackState, Value};
use shadow::Guest;
use shadow::layout::RED_ZONE;

// Offsets in the frame, which starts with the handler's return address.
const CONTEXT: u64 = 8;
const STACK: u64 = CONTEXT + 16;
const REGISTERS: u64 = STACK + 24;
const RIP: u64 = REGISTERS + 16 * 8;
const MASK: u64 = REGISTERS + 256;
const INFO: u64 = MASK + 8;
const FRAME_SIZE: u64 = INFO + 128;

const REGISTER_ORDER: [Slot; 16] = {
    use Slot as S;
    [
        S::R8,
        S::R9,
        S::R10,
        S::R11,
        S::R12,
        S::R13,
        S::R14,
        S::R15,
        S::RDI,
        S::RSI,
        S::RBP,
        S::RBX,
        S::RDX,
        S::RAX,
        S::RCX,
        S::RSP,
    ]
};
const FLAG_SLOTS: [Slot; 6] = [
    Slot::FLAG_RECIPE,
    Slot::FLAG_A,
    Slot::FLAG_B,
    Slot::FLAG_CARRY_IN,
    Slot::FLAG_PATCH,
    Slot::FLAG_STEPPED,
];
/// `UC_FP_XSTATE`, `UC_SIGCONTEXT_SS` and `UC_STRICT_RESTORE_SS`.
const CONTEXT_FLAGS: u64 = 7;
/// CS, GS, FS and SS.
const SELECTORS: u64 = 0x002b_0000_0000_0033;
const TRAP_AND_DIRECTION_FLAGS: u64 = 0x500;
const SS_AUTODISARM: i32 = 1 << 31;
/// Handlers that leave by `longjmp` never give their notes back, so the oldest are dropped.
const MOST_NOTES: usize = 16;

/// The latest processor exception, which every later frame repeats.
#[derive(Clone, Copy, Default)]
pub(super) struct Exception {
    pub number: u64,
    pub error: u64,
    pub address: u64,
}

#[derive(Clone, Copy, Default)]
pub(super) struct AlternateStack {
    start: u64,
    size: u64,
    disarms: bool,
}

impl AlternateStack {
    fn holds(&self, pointer: u64) -> bool {
        pointer > self.start && pointer - self.start <= self.size
    }

    fn is_in_use(&self, pointer: u64) -> bool {
        !self.disarms && self.holds(pointer)
    }

    /// As a `stack_t`, to a thread whose stack pointer is `pointer`.
    pub fn to_words(self, pointer: u64) -> [u64; 3] {
        let state = match self.size {
            0 => libc::SS_DISABLE,
            _ if self.is_in_use(pointer) => libc::SS_ONSTACK,
            _ => 0,
        };
        [self.start, (state | if self.disarms { SS_AUTODISARM } else { 0 }) as u32 as u64, self.size]
    }

    pub fn change(&mut self, [start, flags, size]: [u64; 3], pointer: u64) -> Result<(), Detour> {
        let (mode, disarms) = (flags as i32 & !SS_AUTODISARM, flags as i32 & SS_AUTODISARM != 0);
        *self = match mode {
            _ if self.is_in_use(pointer) => return fail(libc::EPERM),
            libc::SS_DISABLE => AlternateStack::default(),
            0 | libc::SS_ONSTACK if size < libc::MINSIGSTKSZ as u64 => return fail(libc::ENOMEM),
            0 | libc::SS_ONSTACK => AlternateStack { start, size, disarms },
            _ => return fail(libc::EINVAL),
        };
        Ok(())
    }
}

/// What the interrupted code needs back but a frame has no place for.
#[derive(Clone)]
pub(super) struct FrameNote {
    frame: u64,
    /// The end of the bytes that the frame took.
    top: u64,
    stack_pointer: u64,
    stack: StackState,
    rflags: u64,
    /// The flags as they were kept, with their shadows.
    lazy_flags: [Value; 6],
}

impl ThreadSignals {
    /// Saves the thread's state on a stack and points it at the handler.
    pub(super) fn push_frame(
        &mut self,
        guest: &mut Guest,
        info: SignalInfo,
        action: Action,
        mask_after: SignalSet,
        advertised: u64,
    ) -> Result<(), Detour> {
        let components = float_state::components_to_save(guest.cpu, advertised);
        let (pointer, alternate) = (guest.cpu.get(Slot::RSP), self.alternate_stack);
        let switches = action.has(libc::SA_ONSTACK) && alternate.size != 0 && !alternate.is_in_use(pointer);
        let top = if switches {
            alternate.start.wrapping_add(alternate.size)
        } else {
            pointer.wrapping_sub(RED_ZONE)
        };
        let float_area = top.wrapping_sub(float_state::size(components)) & !63;
        let frame = (float_area.wrapping_sub(FRAME_SIZE) & !15).wrapping_sub(8);
        if (switches || alternate.is_in_use(pointer)) && !alternate.holds(frame) {
            return fail(libc::EFAULT);
        }

        let (cpu, memory) = (&*guest.cpu, &mut guest.memory);
        let (rflags, Exception { number, error, address }) = (cpu.rflags(), self.last_exception);
        memory.write(frame, &[0; FRAME_SIZE as usize])?;
        memory.write_words(frame, &[action.restorer, CONTEXT_FLAGS])?;
        memory.write_words(frame + STACK, &alternate.to_words(pointer))?;
        memory.write_words(frame + REGISTERS, &REGISTER_ORDER.map(|register| cpu.get(register)))?;
        for (offset, register) in (REGISTERS..).step_by(8).zip(REGISTER_ORDER) {
            if let value @ Value { undefined: 1.., .. } = cpu.read(register) {
                Unchecked { memory, address: frame }.store(offset, 8, &value.into())?;
            }
        }
        let rest = [cpu.rip, rflags, SELECTORS, error, number, mask_after.0, address, float_area];
        memory.write_words(frame + RIP, &rest)?;
        memory.write_words(frame + MASK, &[mask_after.0])?;
        memory.write_words(frame + INFO, &info.0)?;
        float_state::save(guest, float_area, components)?;

        self.note_frame(guest, frame, top);
        if switches {
            guest.prepare_stack_write(frame, StackWrite::Switch);
            guest.memory.undefine(alternate.start, frame - alternate.start);
        }
        if alternate.disarms {
            self.alternate_stack = AlternateStack::default();
        }
        guest.forget_stack_use();
        let cpu = &mut *guest.cpu;
        cpu.rip = action.handler;
        cpu.set(Slot::RSP, frame);
        cpu.set(Slot::RDI, info.number() as u64);
        cpu.set(Slot::RSI, frame + INFO);
        cpu.set(Slot::RDX, frame + CONTEXT);
        cpu.set(Slot::RAX, 0);
        cpu.set_rflags(Value::defined(rflags & !TRAP_AND_DIRECTION_FLAGS));
        float_state::reset(cpu, components);
        Ok(())
    }

    fn note_frame(&mut self, guest: &Guest, frame: u64, top: u64) {
        let cpu = &*guest.cpu;
        self.frames.retain(|note| note.frame != frame);
        if self.frames.len() == MOST_NOTES {
            self.frames.remove(0);
        }
        self.frames.push(FrameNote {
            frame,
            top,
            stack_pointer: cpu.get(Slot::RSP),
            stack: cpu.stack,
            rflags: cpu.rflags(),
            lazy_flags: FLAG_SLOTS.map(|slot| cpu.read(slot)),
        });
    }

    /// Takes the thread's state from the frame whose handler has just returned. Returns its mask.
    pub(super) fn pop_frame(&mut self, guest: &mut Guest) -> Result<SignalSet, Detour> {
        let frame = guest.cpu.get(Slot::RSP).wrapping_sub(8);
        guest.memory.bytes(frame, INFO)?;
        let [rip, rflags, _, _, _, _, _, float_area] = guest.memory.words(frame + RIP)?;
        let (mask, stack) = (guest.memory.u64_at(frame + MASK)?, guest.memory.words(frame + STACK)?);
        float_state::restore(guest, float_area)?;
        guest.release_stack();
        for (offset, register) in (REGISTERS..).step_by(8).zip(REGISTER_ORDER) {
            let mut area = Unchecked { memory: &mut guest.memory, address: frame };
            let value = match area.plain_bytes(offset, 8).and_then(|bytes| bytes.first_chunk()) {
                Some(&bytes) => Value::defined(u64::from_le_bytes(bytes)),
                None => area.load(offset, 8)?.low(),
            };
            guest.cpu.write(register, value);
        }
        let pointer = guest.cpu.get(Slot::RSP);
        guest.cpu.set(Slot::RSP, pointer);
        guest.cpu.rip = rip;
        guest.cpu.set_rflags(Value::defined(rflags));
        // Linux ignores a failure here too.
        let _ = self.alternate_stack.change(stack, pointer);

        if let Some(at) = self.frames.iter().rposition(|note| note.frame == frame) {
            let note = self.frames.remove(at);
            guest.memory.undefine(frame, note.top - frame);
            if note.rflags == rflags {
                FLAG_SLOTS
                    .into_iter()
                    .zip(note.lazy_flags)
                    .for_each(|(slot, value)| guest.cpu.write(slot, value));
            }
            guest.cpu.stack = StackState { used_from: guest.cpu.stack.used_from, ..note.stack };
            if note.stack.used_from != 0 && note.stack_pointer == pointer {
                guest.note_stack_used(note.stack.used_from);
            }
        }
        Ok(SignalSet(mask))
    }
}
