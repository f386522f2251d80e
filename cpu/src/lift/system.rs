//! String instructions, hints, traps, and questions to the processor.

use super::Lifter;
use crate::Slot;
use crate::flags::{DIRECTION, FlagKind};
use crate::ir::{Address, BinaryOp, Exit, Op, Repeat, Special, StringKind, StringOp, Trap, Width};
use iced_x86::{Mnemonic, OpKind};

impl Lifter {
    pub(super) fn lift_system(&mut self) -> bool {
        use Mnemonic::*;
        let instruction = self.instruction;
        match instruction.mnemonic() {
            // Shadow stacks are off, so `rdssp` leaves its register alone.
            Nop | Reservednop | Endbr32 | Endbr64 | Pause | Lfence | Sfence | Rdsspd | Rdsspq | Prefetch
            | Prefetchw | Prefetchwt1 | Prefetchnta | Prefetcht0 | Prefetcht1 | Prefetcht2 | Prefetchit0
            | Prefetchit1 | Cldemote => {}
            // The host keeps loads in order, and stores too, so only this fence has work to do.
            Mfence => self.emit(Op::Fence),
            // Any address in the line will do, so the flush reads no particular byte.
            Clflush | Clflushopt | Clwb => {
                let address = self.address_slot();
                self.emit(Op::Special(Special::RequireMapped { address }));
            }
            Syscall => self.exit = Some(Exit::Syscall),
            Ud0 | Ud1 | Ud2 => self.trap(Trap::InvalidOpcode),
            Int3 => self.trap(Trap::Breakpoint),
            Int1 => self.trap(Trap::Debug),
            Int if instruction.immediate8() == 3 => self.trap(Trap::Breakpoint),
            // The 32-bit system call interface.
            Int if instruction.immediate8() == 0x80 => return false,
            Int => self.trap(Trap::Protection),
            Cpuid => self.emit(Op::Special(Special::Cpuid)),
            Xgetbv => self.emit(Op::Special(Special::Xgetbv)),
            Rdtsc => self.emit(Op::Special(Special::Timestamp { with_processor: false })),
            Rdtscp => self.emit(Op::Special(Special::Timestamp { with_processor: true })),
            Rdpid => self.write(0, Slot::ZERO),
            Rdrand | Rdseed => {
                let random = self.compute(|dst| Op::Special(Special::Random { dst }));
                let success = self.constant(crate::flags::CARRY);
                self.write(0, random);
                self.set_explicit_flags(success);
            }
            Rdfsbase => self.write(0, Slot::FS_BASE),
            Rdgsbase => self.write(0, Slot::GS_BASE),
            Wrfsbase => self.write_segment_base(Slot::FS_BASE),
            Wrgsbase => self.write_segment_base(Slot::GS_BASE),
            _ if !instruction.is_string_instruction() && !instruction.is_privileged() => return false,
            Movsb | Movsw | Movsd | Movsq => self.string(StringKind::Move),
            Stosb | Stosw | Stosd | Stosq => self.string(StringKind::Store),
            Lodsb | Lodsw | Lodsd | Lodsq => self.string(StringKind::Load),
            Cmpsb | Cmpsw | Cmpsd | Cmpsq => self.string(StringKind::Compare),
            Scasb | Scasw | Scasd | Scasq => self.string(StringKind::Scan),
            _ => self.trap(Trap::Protection),
        }
        true
    }

    fn write_segment_base(&mut self, dst: Slot) {
        let (register, width) = (self.read(0), self.width(0));
        let value = self.copy(width, register);
        self.emit(Op::Special(Special::RequireCanonical { value }));
        self.emit(Op::Move { dst, src: value, width });
    }

    /// A string instruction without a prefix is an ordinary access, and a step of its pointers.
    fn string_element(&mut self, kind: StringKind, width: Width) {
        let [source, target] = [Slot::RSI, Slot::RDI].map(|pointer| Address::at(pointer, 0));
        let value = if kind.pointers().contains(&Slot::RSI) { self.load(width, source) } else { Slot::RAX };
        match kind {
            StringKind::Move | StringKind::Store => {
                self.emit(Op::Store { src: value, width, address: target })
            }
            StringKind::Load => self.write_slot(Slot::RAX, width, value),
            StringKind::Compare | StringKind::Scan => {
                let other = self.load(width, target);
                self.set_flags(FlagKind::Sub, width, value, other);
            }
        }
        let descending = self.binary(BinaryOp::And, Width::W32, Slot::CONTROL_FLAGS, DIRECTION as i32);
        let reversal = (DIRECTION / (2 * width.bytes())).ilog2() as i32;
        let back = self.binary(BinaryOp::ShiftRight, Width::W32, descending, reversal);
        for &dst in kind.pointers() {
            let a = self.binary(BinaryOp::Add, Width::W64, dst, width.bytes() as i32);
            self.emit(Op::Binary { op: BinaryOp::Sub, width: Width::W64, dst, a, b: back.into() });
        }
    }

    fn string(&mut self, kind: StringKind) {
        let instruction = &self.instruction;
        let repeat = match (instruction.has_repe_prefix(), instruction.has_repne_prefix()) {
            (true, _) => Repeat::WhileEqual,
            (_, true) => Repeat::WhileUnequal,
            _ => Repeat::Once,
        };
        let narrow =
            instruction.op_kinds().any(|kind| matches!(kind, OpKind::MemorySegESI | OpKind::MemoryESEDI));
        let address_width = if narrow { Width::W32 } else { Width::W64 };
        let width = Width::of_bytes(instruction.memory_size().size());
        if repeat == Repeat::Once && !narrow && self.segment() == Slot::ZERO {
            return self.string_element(kind, width);
        }
        self.emit(Op::Special(Special::String(StringOp {
            kind,
            width,
            repeat,
            address_width,
            segment: self.segment(),
        })));
    }
}
