//! What the interpreter has seen a block do.

use cpu::ir::{Block, Exit};
use cpu::{Cpu, Slot, SlotSet};

/// Unusual states of a thread, which compiled code is faster without.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash, Debug)]
pub struct Hazards(u8);

impl Hazards {
    pub const NONE: Hazards = Hazards(0);
    /// Bytes under the stack pointer are marked as used.
    pub const USED_STACK: Hazards = Hazards(1);
    /// MXCSR leaves an exception unmasked.
    pub const FLOAT_TRAPS: Hazards = Hazards(2);

    #[inline(always)]
    pub fn of(cpu: &Cpu) -> Hazards {
        Hazards(u8::from(cpu.stack.used_from != 0) | u8::from(!cpu.mxcsr & Cpu::MXCSR_MASKS != 0) << 1)
    }

    pub fn has(self, other: Hazards) -> bool {
        self.0 & other.0 != 0
    }

    #[inline(always)]
    pub fn with(self, other: Hazards) -> Hazards {
        Hazards(self.0 | other.0)
    }

    #[inline(always)]
    pub fn without(self, other: Hazards) -> Hazards {
        Hazards(self.0 & !other.0)
    }

    pub fn among(self, other: Hazards) -> Hazards {
        Hazards(self.0 & other.0)
    }
}

/// Some of a block's instructions. Those 32 apart share a bit, which saves memory and at worst makes code slower.
#[derive(Clone, Copy, Default, Hash, Debug)]
pub struct Instructions(u32);

impl Instructions {
    #[inline(always)]
    pub fn add_if(&mut self, instruction: usize, holds: bool) {
        self.0 |= u32::from(holds) << (instruction % 32);
    }

    #[inline(always)]
    pub fn add(&mut self, instruction: usize) {
        self.add_if(instruction, true);
    }

    pub fn has(self, instruction: usize) -> bool {
        self.0 >> (instruction % 32) & 1 != 0
    }

    pub fn is_empty(self) -> bool {
        self.0 == 0
    }
}

/// What compiled code should not speculate against.
#[derive(Clone, Copy, Default, Hash, Debug)]
pub struct Profile {
    /// The slots that have held undefined bits on entry.
    pub undefined_on_entry: SlotSet,
    /// The instruction has read a register with undefined bits.
    pub undefined_inputs: Instructions,
    /// It has loaded from, or stored over, memory with undefined bits.
    pub undefined_memory: Instructions,
    /// It has needed more than its inline code can do.
    pub irregular: Instructions,
    /// Its pointer has had a tag, or its guarded store has been above the stack pointer.
    pub variable_accesses: Instructions,
    /// It has drawn a report.
    pub reports: Instructions,
    /// An access to undefined bits has straddled words of the origin plane.
    pub is_misaligned: bool,
    /// A guarded store may have been to a caller's frame.
    pub stores_to_callers: bool,
    /// Undefined bits have decided the block's branch.
    pub is_undecided: bool,
    /// Those that there have been on entry, and for float traps, anywhere in the block.
    pub hazards: Hazards,
    /// RBP minus RSP on entry, unless it has varied.
    pub frame_size: FrameSize,
    pub target: Target,
}

impl Profile {
    #[inline(always)]
    pub fn observe_entry(&mut self, cpu: &Cpu) {
        self.undefined_on_entry |= cpu.undefined;
        self.hazards = self.hazards.with(Hazards::of(cpu));
        self.frame_size.observe(cpu);
    }

    /// For a place inside the block.
    #[inline(always)]
    pub fn observe_float_mode(&mut self, cpu: &Cpu) {
        self.hazards = self.hazards.with(Hazards::of(cpu).among(Hazards::FLOAT_TRAPS));
    }

    /// The block's exit, as a direct one if its target is predicted.
    pub fn expected_exit(&self, block: &Block) -> Exit {
        match (block.exit, self.target.predicted()) {
            (Exit::IndirectJump(_), Some(target)) => Exit::Jump(target),
            (Exit::IndirectCall(_), Some(target)) => Exit::Call(target),
            (exit, _) => exit,
        }
    }
}

/// Where an indirect jump or call has gone.
#[derive(Clone, Copy, Default, Hash, Debug)]
#[repr(C, packed)]
pub struct Target {
    last: u64,
    changes: u8,
    repeated: bool,
}

impl Target {
    /// A PLT entry goes to the dynamic linker first.
    const MOST_CHANGES: u8 = 2;

    #[inline(always)]
    pub fn observe(&mut self, target: u64) {
        if self.changes <= Self::MOST_CHANGES {
            (self.repeated, self.last) = (self.last == target, target);
            self.changes += u8::from(!self.repeated);
        }
    }

    pub fn predicted(self) -> Option<u64> {
        self.repeated.then_some(self.last)
    }
}

#[derive(Clone, Copy, Default, PartialEq, Eq, Hash, Debug)]
pub struct FrameSize(u32);

impl FrameSize {
    pub const VARIES: FrameSize = FrameSize(u32::MAX);

    pub fn known(self) -> Option<u64> {
        (self.0 != 0 && self != Self::VARIES).then(|| u64::from(self.0) - 1)
    }

    #[inline(always)]
    pub fn observe(&mut self, cpu: &Cpu) {
        let size = cpu.get(Slot::RBP).wrapping_sub(cpu.get(Slot::RSP));
        let seen = if size < 1 << 20 { FrameSize(size as u32 + 1) } else { Self::VARIES };
        *self = if self.0 == 0 || *self == seen { seen } else { Self::VARIES };
    }
}
