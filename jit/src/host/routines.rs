//! The runtime's entry points that generated code uses. The runtime tells the compilers where they are.

/// Gives a routine's address.
pub type Linker = fn(Routine) -> u64;

/// Code that the compilers jump to or call, with a convention of its own.
#[derive(Clone, Copy)]
pub enum Routine {
    /// These five are entered as compiled code is. This one is for an address that has no code.
    Interpret,
    /// For a replaced function, whose number is in ESI.
    Intercept,
    /// For a region's side exit. The region's number above the exit's takes the place of the address.
    Resume,
    /// For baseline code that has gathered heat.
    Warm,
    /// For baseline code's marked operation, and what follows it.
    GiveUp,
    /// Baseline code calls these five, which set ZF if their answer is no. This one runs the marked operation.
    Step,
    /// Whether the block's branch is taken.
    Branch,
    /// Stores RCX at RAX, over undefined bytes. RDX is the width.
    Initialise,
    /// Gives RCX bytes at RAX the origins from RDX.
    NumberFrame,
    ReleaseStack,
    /// The scalar operations that Cranelift lacks: an operation, a width and two operands.
    Binary,
    Helper(Helper),
}

/// What regions call for the work that they do not do inline. Each is listed with its arguments, and then
/// its results. A failure leaves the instruction undone, for the interpreter to run.
#[derive(Clone, Copy)]
pub enum Helper {
    /// The address of an instruction's operations: whether the engine stops.
    Interpret,
    /// A block whose branch undefined bits decide: whether the engine stops.
    CheckBranch,
    /// A block that ends in a client request: whether the engine stops.
    ClientRequest,
    /// An address with undefined bits, the pc above a byte for the size, RSP and RBP: failure.
    /// The origins go to the value in scratch memory.
    Load,
    /// Stores the value in scratch memory. An address, a size and RSP: failure.
    Store,
    /// As `Store`.
    Push,
    /// A test and whether it is negated: bits, undefined bits, origins.
    Condition,
    /// As `Condition`, with no arguments.
    ReadFlags,
    /// Whether it is signed. The high half, the low one, the divisor and a width: failure, quotient, remainder.
    Divide(bool),
    /// An address, a size and an origin.
    NumberFrame,
    /// The new stack pointer, a [`cpu::ir::StackWrite`] and the pc: failure.
    SetStack,
    /// An address and a size.
    UndefineStack,
    ReleaseStack,
    /// The value of `rdtsc`.
    Timestamp,
    /// Failure.
    LendX87,
    ReclaimX87,
    /// The address of a [`cpu::ir::VectorOp`], whose defined inputs and result are in scratch memory.
    Vector,
}
