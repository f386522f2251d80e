//! The intermediate representation. The lifter produces what the processor does, and instrumentation
//! adds what the checker does; the result is the *checked IR* that every tier runs.
//!
//! Scalars are 64 bits wide. An operation of a narrower width ignores its inputs' upper bits and
//! extends its result with zeros.
//!
//! **An instruction can be restarted.** Until its last operation that can fault or that reads
//! memory, its operations write temporaries only. So a fault is exact, and a tier that meets
//! something it did not expect hands the whole instruction to the exact interpreter.

mod bounds;
mod checks;
mod extension;
mod special;
mod vector;
mod x87;

pub use bounds::*;
pub use checks::*;
pub use extension::*;
pub use special::*;
pub use vector::*;
pub use x87::*;

use crate::flags::{Condition, FlagKind, FlagPatch};
use crate::{Slot, SlotSet};
use std::fmt;
use std::ops::Range;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Debug)]
#[repr(u8)]
pub enum Width {
    W8,
    W16,
    W32,
    W64,
}

impl Width {
    pub const ALL: [Width; 4] = [Width::W8, Width::W16, Width::W32, Width::W64];

    /// The width of `bytes` bytes, which is 1, 2, 4 or 8.
    pub const fn of_bytes(bytes: usize) -> Width {
        Self::ALL[bytes.trailing_zeros() as usize & 3]
    }

    #[inline(always)]
    pub const fn bytes(self) -> u64 {
        1 << self as u64
    }

    #[inline(always)]
    pub const fn bits(self) -> u64 {
        8 << self as u64
    }

    #[inline(always)]
    pub const fn mask(self) -> u64 {
        [0xff, 0xffff, 0xffff_ffff, u64::MAX][self as usize]
    }

    #[inline(always)]
    pub const fn sign_bit(self) -> u64 {
        1 << (self.bits() - 1)
    }

    #[inline(always)]
    pub const fn sign_extend(self, value: u64) -> i64 {
        let spare = 64 - self.bits();
        (value << spare) as i64 >> spare
    }
}

/// `base + (index << shift) + offset`. Packed, so that an operation fits 16 bytes.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
#[repr(C, packed)]
pub struct Address {
    pub base: Slot,
    pub index: Slot,
    pub shift: u8,
    pub offset: u64,
    pub checks: Checks,
}

impl Address {
    pub const fn at(base: Slot, offset: u64) -> Address {
        Address { base, index: Slot::ZERO, shift: 0, offset, checks: Checks::NONE }
    }

    pub const fn checked(self, check: Checks, is_wanted: bool) -> Address {
        Address { checks: self.checks.with(check, is_wanted), ..self }
    }

    pub fn slots(self) -> SlotSet {
        SlotSet { scalars: self.base.bit() | self.index.bit(), vectors: 0 }
    }
}

impl fmt::Debug for Address {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let Address { base, index, shift, offset, checks } = *self;
        write!(out, "[{base:?}")?;
        if index != Slot::ZERO {
            write!(out, " + {index:?} * {}", 1 << shift)?;
        }
        let sign = if (offset as i64) < 0 { '-' } else { '+' };
        write!(out, " {sign} {:#x}{checks:?}]", (offset as i64).unsigned_abs())
    }
}

/// A slot or a constant: the value is the slot plus the sign-extended constant, and one of the
/// two is zero.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(C, packed)]
pub struct Operand {
    pub slot: Slot,
    pub constant: i32,
}

impl fmt::Debug for Operand {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let Operand { slot, constant } = *self;
        if slot == Slot::ZERO { constant.fmt(out) } else { slot.fmt(out) }
    }
}

impl From<Slot> for Operand {
    fn from(slot: Slot) -> Operand {
        Operand { slot, constant: 0 }
    }
}

impl From<i32> for Operand {
    fn from(constant: i32) -> Operand {
        Operand { slot: Slot::ZERO, constant }
    }
}

/// What a write does to the rest of a vector register. `Keep` goes with 16 bytes or fewer.
#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub enum Upper {
    Keep,
    Zero,
}

impl Upper {
    /// How many bytes a write of `bytes` changes.
    pub fn extent(self, bytes: u8) -> u8 {
        if self == Upper::Zero { 64 } else { bytes }
    }
}

/// Shift and rotate counts are below 64, and may exceed the width.
#[derive(Clone, Copy, PartialEq, Eq, Debug)]
#[repr(u8)]
pub enum BinaryOp {
    Add,
    Sub,
    And,
    Or,
    Xor,
    ShiftLeft,
    ShiftRight,
    ShiftRightSigned,
    Multiply,
    MultiplyHigh,
    MultiplyHighSigned,
    RotateLeft,
    RotateRight,
    Deposit,
    Extract,
    /// One CRC-32C step: `a` is the 32-bit sum so far, and the width is that of the data in `b`.
    Crc32,
    /// `a` itself, with the bits that are set in `b` counted as defined, since they will cancel out.
    Vouch,
}

#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub enum UnaryOp {
    /// 1 or 0.
    IsZero,
    SwapBytes,
    CountOnes,
    /// Both counts give the width for zero.
    LeadingZeros,
    TrailingZeros,
    /// `a & (a - 1)`, `a & -a` and `a ^ (a - 1)`, whole so that their shadow rules can be exact.
    ClearLowest,
    IsolateLowest,
    MaskToLowest,
}

/// The part of a register that a narrow write replaces.
#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub enum Part {
    LowByte,
    HighByte,
    Word,
}

impl Part {
    /// The bits replaced, and the position of the lowest.
    #[inline(always)]
    pub const fn mask_and_shift(self) -> (u64, u64) {
        [(0xff, 0), (0xff00, 8), (0xffff, 0)][self as usize]
    }
}

/// How an instruction came by a new stack pointer, which tells a frame from a change of stack.
#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub enum StackWrite {
    /// From the stack or frame pointer, so on the same stack.
    Frame,
    /// From another register, abandoning the old value, as `longjmp` and unwinders do.
    Restore,
    /// From memory, or after saving the old value, as coroutines do.
    Switch,
}

#[derive(Clone, Copy, PartialEq, Eq, Debug)]
#[repr(u8)]
pub enum Op {
    Constant {
        dst: Slot,
        value: u64,
    },
    Move {
        dst: Slot,
        src: Slot,
        width: Width,
    },
    SignExtend {
        dst: Slot,
        src: Slot,
        from: Width,
        to: Width,
    },
    Insert {
        dst: Slot,
        src: Slot,
        part: Part,
    },
    Address {
        dst: Slot,
        width: Width,
        address: Address,
    },
    Load {
        dst: Slot,
        width: Width,
        address: Address,
    },
    Store {
        src: Slot,
        width: Width,
        address: Address,
    },
    /// The store of a locked instruction, which starts again if another process has changed the
    /// memory since it was loaded into `loaded`.
    StoreIfUnchanged {
        src: Slot,
        loaded: Slot,
        width: Width,
        address: Address,
    },
    /// `Binary`, and the flags of the matching x86 instruction. Shift counts are not zero.
    Arithmetic {
        op: BinaryOp,
        width: Width,
        dst: Slot,
        a: Slot,
        b: Operand,
    },
    Binary {
        op: BinaryOp,
        width: Width,
        dst: Slot,
        a: Slot,
        b: Operand,
    },
    Unary {
        op: UnaryOp,
        width: Width,
        dst: Slot,
        a: Slot,
    },
    /// Divides `high:low`. Faults on zero and on overflow.
    Divide {
        signed: bool,
        width: Width,
        quotient: Slot,
        remainder: Slot,
        high: Slot,
        low: Slot,
        divisor: Slot,
    },
    /// `dst = if selector != 0 { a } else { b }`, where the selector is 1 or 0.
    Select {
        dst: Slot,
        selector: Slot,
        a: Slot,
        b: Slot,
    },
    SetFlags {
        kind: FlagKind,
        width: Width,
        a: Slot,
        b: Slot,
        carry: Slot,
    },
    PatchFlags {
        patch: FlagPatch,
        src: Slot,
    },
    /// The six arithmetic flags at their places in RFLAGS.
    ReadFlags {
        dst: Slot,
    },
    /// 1 or 0.
    Condition {
        dst: Slot,
        condition: Condition,
    },
    /// Eight bytes each. The stack pointer is always defined, and what a push covers is addressable.
    Push {
        src: Slot,
    },
    Pop {
        dst: Slot,
    },
    /// Adds a constant to the stack pointer.
    MoveStack {
        by: i32,
    },
    /// What this does to the shadow depends on the new value, so it is worked out as it runs.
    SetStack {
        src: Slot,
        how: StackWrite,
    },
    /// The lifter marks each call, return and tail call with a release. Instrumentation adds the rest.
    Stack(StackOp),
    /// Orders earlier stores before later loads, for other processes that share memory.
    Fence,
    /// Reports undefined bits in a jump target.
    RequireDefined {
        src: Slot,
    },
    /// Leaves the block unless the code at this offset in it still is `expected`.
    CheckCode {
        offset: u16,
        width: Width,
        expected: u64,
    },
    /// Precedes an access under a debugger. If the bytes may be watched, the exact interpreter must
    /// run the instruction.
    Watch {
        bytes: u8,
        write: bool,
        address: Address,
    },
    Bounds(&'static BoundsOp),
    /// Precedes a store of `src` that could run on to a return address.
    GuardReturns {
        src: Slot,
        bytes: u8,
        address: Address,
    },
    /// Loads 1 to 64 bytes, a power of two, with zeros up to 16.
    VectorLoad {
        dst: Slot,
        bytes: u8,
        upper: Upper,
        address: Address,
    },
    VectorStore {
        src: Slot,
        bytes: u8,
        address: Address,
    },
    Vector(VectorOp),
    /// `vzeroupper`.
    ClearUpperHalves,
    Masked(MaskedMove),
    /// Unlike other operations, this one keeps the lanes that it finished before a fault.
    Gather(Gather),
    Special(Special),
}

const _: () = assert!(size_of::<Op>() == 16);

impl Op {
    /// The slots read and the slots written. See also [`Op::is_opaque`].
    #[inline]
    pub fn effects(&self) -> (SlotSet, SlotSet) {
        let set = SlotSet::scalars;
        let (none, flags, stack) = (SlotSet::EMPTY, SlotSet::FLAGS, set(&[Slot::RSP]));
        match *self {
            Op::Constant { dst, .. } => (none, set(&[dst])),
            Op::Move { dst, src, .. } | Op::SignExtend { dst, src, .. } | Op::Unary { dst, a: src, .. } => {
                (set(&[src]), set(&[dst]))
            }
            Op::Insert { dst, src, .. } => (set(&[dst, src]), set(&[dst])),
            Op::Address { dst, address, .. } | Op::Load { dst, address, .. } => {
                (address.slots(), set(&[dst]))
            }
            Op::Store { src, address, .. } => (address.slots() | set(&[src]), none),
            Op::StoreIfUnchanged { src, loaded, address, .. } => {
                (address.slots() | set(&[src, loaded]), none)
            }
            Op::Arithmetic { dst, a, b, .. } => (set(&[a, b.slot]), set(&[dst]) | flags),
            Op::Binary { dst, a, b, .. } => (set(&[a, b.slot]), set(&[dst])),
            Op::Divide { quotient, remainder, high, low, divisor, .. } => {
                (set(&[high, low, divisor]), set(&[quotient, remainder]))
            }
            Op::Select { dst, selector, a, b } => (set(&[selector, a, b]), set(&[dst])),
            Op::SetFlags { a, b, carry, .. } => (set(&[a, b, carry]), flags),
            Op::PatchFlags { patch, src } => {
                (set(&[src, Slot::FLAG_RECIPE]), set(&[patch.slot(), Slot::FLAG_RECIPE]))
            }
            Op::ReadFlags { dst } | Op::Condition { dst, .. } => (flags, set(&[dst])),
            Op::Push { src } => (stack | set(&[src]), stack),
            Op::Pop { dst } => (stack, stack | set(&[dst])),
            Op::MoveStack { .. } => (stack, stack),
            Op::SetStack { src, .. } => (stack | set(&[src]), stack),
            Op::Stack(_) => (stack, none),
            Op::RequireDefined { src } => (set(&[src]), none),
            Op::Watch { address, .. } | Op::GuardReturns { address, .. } => (address.slots(), none),
            Op::Bounds(op) => (op.reads(), none),
            Op::CheckCode { .. } | Op::Fence => (none, none),
            Op::Special(special) => special.effects(),
            Op::ClearUpperHalves => (none, SlotSet::UPPER_HALVES),
            Op::VectorLoad { dst, bytes, upper, address, .. } => {
                (address.slots(), SlotSet::of(dst, upper.extent(bytes)))
            }
            Op::VectorStore { src, bytes, address, .. } => (address.slots() | SlotSet::of(src, bytes), none),
            Op::Vector(op) => (op.reads(), SlotSet::of(op.dst, op.upper.extent(op.bytes))),
            Op::Masked(op) => op.effects(),
            Op::Gather(op) => op.effects(),
        }
    }

    /// Whether it may read or write any register, beyond what [`Op::effects`] says.
    pub fn is_opaque(&self) -> bool {
        matches!(self, Op::Special(special) if special.is_opaque())
    }

    /// The address and size of a load or a store, and whether it writes. Operations that make several
    /// accesses, or whose address follows from the stack pointer, give none.
    #[inline]
    pub fn access_mut(&mut self) -> Option<(&mut Address, u8, bool)> {
        Some(match self {
            Op::Load { width, address, .. } => (address, width.bytes() as u8, false),
            Op::Store { width, address, .. } | Op::StoreIfUnchanged { width, address, .. } => {
                (address, width.bytes() as u8, true)
            }
            Op::VectorLoad { bytes, address, .. } => (address, *bytes, false),
            Op::VectorStore { bytes, address, .. } => (address, *bytes, true),
            _ => return None,
        })
    }
}

/// An exception that an instruction raises whatever its operands.
#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub enum Trap {
    /// `ud2` and its like, which the hardware refuses too.
    InvalidOpcode,
    /// An instruction that shadowemu does not know, or bytes that are no instruction.
    Unsupported,
    /// A privileged instruction.
    Protection,
    Breakpoint,
    /// `int1`.
    Debug,
    /// The instruction runs into memory that cannot be executed, this far from the block's start.
    Fetch(u16),
}

/// How a block ends. It is part of the block's last instruction.
#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub enum Exit {
    Jump(u64),
    /// Falls through to the block's end if the condition does not hold.
    Branch(Condition, u64),
    BranchIfSet(Slot, u64),
    IndirectJump(Slot),
    /// Operations have pushed or popped the return address already.
    Call(u64),
    IndirectCall(Slot),
    Return(Slot),
    Syscall,
    ClientRequest,
    Trap(Trap),
}

impl Exit {
    /// The slot that holds the target, if the code does not name it.
    pub fn target_slot(&self) -> Option<Slot> {
        match *self {
            Exit::IndirectJump(slot) | Exit::IndirectCall(slot) | Exit::Return(slot) => Some(slot),
            _ => None,
        }
    }

    pub fn reads(&self) -> SlotSet {
        match *self {
            Exit::Branch(..) => SlotSet::FLAGS,
            Exit::BranchIfSet(slot, _)
            | Exit::IndirectJump(slot)
            | Exit::IndirectCall(slot)
            | Exit::Return(slot) => slot.into(),
            Exit::Jump(_) | Exit::Call(_) | Exit::Syscall | Exit::ClientRequest | Exit::Trap(_) => {
                SlotSet::EMPTY
            }
        }
    }
}

/// Where an instruction starts, in the block's bytes and in its operations.
#[derive(Clone, Copy, Debug)]
pub struct InstructionStart {
    pub offset: u16,
    pub first_op: u16,
}

/// One or more instructions that run in order.
#[derive(Clone, Debug)]
pub struct Block {
    pub start: u64,
    pub end: u64,
    pub ops: Box<[Op]>,
    pub instructions: smallvec::SmallVec<[InstructionStart; 4]>,
    pub exit: Exit,
    /// The registers whose values on entry the block reads.
    pub reads: SlotSet,
    pub writes: SlotSet,
}

impl Block {
    /// The engine keeps a bit for each instruction.
    pub const MAX_INSTRUCTIONS: usize = 64;

    #[inline]
    pub fn address_of(&self, instruction: usize) -> u64 {
        self.start + u64::from(self.instructions[instruction].offset)
    }

    #[inline]
    pub fn ops_of(&self, instruction: usize) -> Range<usize> {
        let end = self.instructions.get(instruction + 1).map_or(self.ops.len(), |next| next.first_op.into());
        self.instructions[instruction].first_op.into()..end
    }

    #[inline]
    pub fn instruction_of(&self, op: usize) -> usize {
        self.instructions.partition_point(|start| usize::from(start.first_op) <= op) - 1
    }

    #[inline]
    pub fn last_instruction(&self) -> usize {
        self.instructions.len() - 1
    }

    /// Gives each instruction the operations that `rewrite` appends, given its address and present ones.
    /// They must read and write the same registers.
    pub fn rewrite(&mut self, mut rewrite: impl FnMut(u64, &[Op], &mut Vec<Op>)) {
        let mut ops = Vec::with_capacity(self.ops.len() + 1);
        for instruction in 0..self.instructions.len() {
            let own = self.ops_of(instruction);
            self.instructions[instruction].first_op = ops.len() as u16;
            rewrite(self.address_of(instruction), &self.ops[own], &mut ops);
        }
        self.ops = ops.into();
    }

    /// Where the exit leads once the operations have run, unless it leaves the engine.
    #[inline(always)]
    pub fn target(&self, cpu: &crate::Cpu) -> Option<u64> {
        let choose = |is_taken, target| if is_taken { target } else { self.end };
        Some(match self.exit {
            Exit::Branch(condition, target) => choose(condition.holds(cpu), target),
            Exit::BranchIfSet(slot, target) => choose(cpu.get(slot) != 0, target),
            Exit::Jump(target) | Exit::Call(target) => target,
            Exit::IndirectJump(slot) | Exit::IndirectCall(slot) | Exit::Return(slot) => cpu.get(slot),
            Exit::Syscall | Exit::ClientRequest | Exit::Trap(_) => return None,
        })
    }

    /// Whether a direct jump or call from the exit to `target` is a tick: it is if it does not go
    /// forwards.
    #[inline]
    pub fn ticks_towards(&self, target: u64) -> bool {
        target <= self.address_of(self.last_instruction())
    }
}
