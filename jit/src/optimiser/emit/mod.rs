//! Builds Cranelift's IR. Nothing here knows of the guest's registers.
//!
//! Cranelift's own optimiser is off: it takes longer than it saves, and it would drop loads, stores
//! and float operations whose faults and flags a guest can see.

mod calls;
mod lanes;
mod liveness;
mod memory;
mod placeholders;
mod scalar;

pub use lanes::{float_lanes_of, float_of, lanes_of};
pub use memory::MemOperand;
pub use placeholders::Callee;

use super::cranelift::substitute::Substitute;
use crate::host::routines::Linker;
use cpu::ir::Width;
use cranelift_codegen::cursor::{Cursor, FuncCursor};
use cranelift_codegen::entity::{SecondaryMap, packed_option::PackedOption};
use cranelift_codegen::ir::types::{I8, I16, I32, I64};
use cranelift_codegen::ir::{Block, FuncRef, Function, InsertBuilder, InstBuilder, SigRef, Type, Value};

/// A 64-bit scalar: `value`, extended with zeros if it is narrower, plus `offset`.
#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub struct Word {
    pub value: Option<Value>,
    pub offset: u64,
}

impl Word {
    pub const ZERO: Word = Word::constant(0);

    pub const fn constant(offset: u64) -> Word {
        Word { value: None, offset }
    }

    pub fn as_constant(self) -> Option<u64> {
        self.value.is_none().then_some(self.offset)
    }

    pub fn plus(self, offset: u64) -> Word {
        Word { offset: self.offset.wrapping_add(offset), ..self }
    }

    /// `self - other`, if that is a constant.
    pub fn distance_from(self, other: Word) -> Option<i64> {
        (self.value == other.value).then(|| self.offset.wrapping_sub(other.offset) as i64)
    }
}

impl From<Value> for Word {
    fn from(value: Value) -> Word {
        Word { value: Some(value), offset: 0 }
    }
}

pub fn type_of(width: Width) -> Type {
    [I8, I16, I32, I64][width as usize]
}

/// What a region's function refers to.
#[derive(Clone, Copy)]
pub struct Imports {
    pub signature: SigRef,
    pub tail_signature: SigRef,
    pub helper_signature: SigRef,
    /// Calls a helper, and keeps every register.
    pub helper: FuncRef,
    /// Stand for other code in direct calls and tail calls, until those are linked.
    pub linked: FuncRef,
    pub tail_linked: FuncRef,
    pub linker: Linker,
}

pub struct Emitter<'f> {
    pub cursor: FuncCursor<'f>,
    pub imports: Imports,
    /// Holds `V_PLANE`, from which the registers and the engine's tables are addressed too.
    pub base: Value,
    pub substitutes: Vec<Substitute>,
    /// The 64-bit values that narrow ones were cut from, where their upper bits are zero.
    extensions: SecondaryMap<Value, PackedOption<Value>>,
    /// The last sums and extensions that the current block has made of words.
    recent: Vec<(Word, Width, Value)>,
    /// Results of float operations, whose flags the guest can see.
    flag_raisers: Vec<Value>,
}

impl<'f> Emitter<'f> {
    /// Starts in the function's first block.
    pub fn new(function: &'f mut Function, imports: Imports) -> Self {
        let mut cursor = FuncCursor::new(function);
        let entry = cursor.func.dfg.make_block();
        let base = cursor.func.dfg.append_block_param(entry, I64);
        cursor.insert_block(entry);
        let (substitutes, extensions, recent, flag_raisers) = Default::default();
        let mut emitter = Emitter { cursor, imports, base, substitutes, extensions, recent, flag_raisers };
        emitter.load_base();
        emitter
    }

    /// Copies it from RBP, so that it need not live through calls and joins.
    pub fn load_base(&mut self) {
        self.base = self.ins().get_frame_pointer(I64);
    }

    pub fn ins(&mut self) -> InsertBuilder<'_, &mut FuncCursor<'f>> {
        self.cursor.ins()
    }

    pub fn new_block(&mut self, cold: bool) -> Block {
        let block = self.cursor.func.dfg.make_block();
        self.cursor.func.layout.append_block(block);
        if cold {
            self.cursor.func.layout.set_cold(block);
        }
        block
    }

    pub fn parameter(&mut self, block: Block, ty: Type) -> Value {
        self.cursor.func.dfg.append_block_param(block, ty)
    }

    pub fn switch_to(&mut self, block: Block) {
        self.recent.clear();
        self.cursor.goto_bottom(block);
    }

    pub fn current_block(&self) -> Block {
        self.cursor.current_block().expect("the cursor is in a block")
    }

    pub fn is_cold(&self) -> bool {
        self.cursor.func.layout.is_cold(self.current_block())
    }

    pub fn value_type(&self, value: Value) -> Type {
        self.cursor.func.dfg.value_type(value)
    }
}
