//! The passes that turn a lifted block into checked IR. A new kind of check is a new pass here.

mod accesses;
pub mod bounds;
mod debugger;
mod stack;

pub use stack::CodeInfo;

use cpu::ir::Block;
use shadow::{Memory, StackMode};

#[derive(Default)]
pub struct Passes {
    pub stack: stack::StackPass,
    pub bounds: bounds::BoundsPass,
    pub debugger: debugger::DebuggerPass,
}

impl Passes {
    /// Returns the mode that the block's stack operations must be run in.
    pub fn run(&mut self, block: &mut Block, memory: &mut Memory) -> StackMode {
        let mode = self.stack.run(block, memory);
        accesses::run(block, mode);
        self.bounds.run(block, memory);
        self.debugger.run(block);
        mode
    }
}
