//! Operations on the x87's stack of registers.

use crate::Slot;
use crate::flags::Condition;

#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub struct X87Op {
    pub kind: X87Kind,
    pub operand: X87Operand,
    /// How many registers are popped afterwards.
    pub pops: u8,
    /// The instruction itself, for a host that can run it.
    pub form: iced_x86::Code,
}

/// The operand besides ST(0).
#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub enum X87Operand {
    Stack(u8),
    Memory { format: X87Format, address: Slot },
    Constant(X87Constant),
}

#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub enum X87Kind {
    /// Pushes the operand.
    Load,
    Store {
        truncate: bool,
    },
    /// A store to a register that, by an undocumented encoding, does nothing if ST(0) is empty.
    StoreUnlessEmpty,
    /// `ST(0) op operand`, which replaces ST(0) or the operand.
    Arithmetic {
        op: X87Arithmetic,
        to_operand: bool,
    },
    /// Sets the condition codes, or RFLAGS.
    Compare {
        quiet: bool,
        to_flags: bool,
    },
    Function(X87Function),
    Examine,
    Negate,
    Absolute,
    Exchange,
    MoveIf(Condition),
    Free,
    /// Adds to the top of the stack, modulo eight.
    Rotate(u8),
}

#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub enum X87Format {
    F32,
    F64,
    F80,
    I16,
    I32,
    I64,
    Decimal,
}

impl X87Format {
    pub fn bytes(self) -> usize {
        match self {
            X87Format::I16 => 2,
            X87Format::F32 | X87Format::I32 => 4,
            X87Format::F64 | X87Format::I64 => 8,
            X87Format::F80 | X87Format::Decimal => 10,
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub enum X87Constant {
    Zero,
    One,
    Pi,
    Log2Of10,
    Log2OfE,
    Log10Of2,
    LnOf2,
}

#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub enum X87Arithmetic {
    Add,
    Multiply,
    Sub,
    SubReversed,
    Divide,
    DivideReversed,
}

/// A function of ST(0), and of ST(1) if that is the operand. Its result replaces ST(0), unless
/// the instruction pops: then it replaces ST(1).
#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub enum X87Function {
    SquareRoot,
    Round,
    Scale,
    Remainder,
    NearestRemainder,
    Extract,
    Sine,
    Cosine,
    SineAndCosine,
    Tangent,
    Arctangent,
    PowerMinusOne,
    Logarithm,
    LogarithmPlusOne,
}

impl X87Function {
    /// Whether it pushes a second result.
    pub fn pushes(self) -> bool {
        matches!(self, X87Function::Extract | X87Function::SineAndCosine | X87Function::Tangent)
    }
}

/// MMX's view of the same registers.
#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub enum MmxOp {
    /// Starts every MMX instruction: raises a pending exception.
    Wait,
    Read {
        dst: Slot,
        register: u8,
    },
    Write {
        src: Slot,
        register: u8,
    },
    /// Ends every MMX instruction: the stack becomes full, with its top at zero.
    Enter,
    /// `emms`.
    Leave,
}
