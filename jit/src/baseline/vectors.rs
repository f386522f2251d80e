//! The code for the vector operations that scalar programs use too: moves of 16 bytes, and of their halves.

use super::assembler::*;
use super::operations::{ACCUMULATOR, DATA, SHADOW};
use super::writer::Writer;
use crate::host::tables::{scalar_field, vector_field};
use cpu::Slot;
use cpu::ir::Width::*;
use cpu::ir::{Address, Checks, Shuffle, Upper, VectorKind, VectorOp};

/// Opcodes on XMM0. The first two take the prefix 0x66.
const FROM_WORD: u16 = 0x16e;
const XOR: u16 = 0x1ef;
const LOAD_HIGH_HALF: u16 = 0x116;

fn part(slot: Slot, offset: i32) -> Rm {
    Rm::At(BASE, offset + if slot.is_vector() { vector_field(slot) } else { scalar_field(slot) })
}

impl Writer<'_> {
    pub fn load_vector(&mut self, at: usize, dst: Slot, upper: Upper, address: Address) {
        self.vector_address(at, address);
        self.test_shadow();
        self.give_up_if(NOT_EQUAL);
        self.asm.load_vector(DATA);
        self.give_vector(dst, upper);
    }

    pub fn store_vector(&mut self, at: usize, src: Slot, address: Address) {
        self.vector_address(at, address);
        let store = |asm: &mut Assembler| {
            asm.load_vector(part(src, 0));
            asm.store_vector(DATA);
        };
        if address.checks.has(Checks::ADDRESSABLE) {
            self.test_shadow();
            return self.store_unless_undefined(self.routines.step, store);
        }
        store(self.asm);
        self.zero_vector();
        self.asm.store_vector(SHADOW);
    }

    /// Does nothing, and returns false, for any other operation than those.
    pub fn move_lanes(&mut self, op: &VectorOp) -> bool {
        let [a, b, _] = op.inputs;
        match op.kind {
            _ if op.bytes != 16 => return false,
            VectorKind::Move if a.is_vector() && op.dst.is_vector() => self.asm.load_vector(part(a, 0)),
            VectorKind::Shuffle(Shuffle::Extract)
                if op.lane >= W32 && (a.is_vector() || op.immediate == 0) =>
            {
                let lane = part(a, i32::from(op.immediate) * op.lane.bytes() as i32 % 16);
                if !op.dst.is_vector() {
                    self.asm.load(op.lane, RAX, lane);
                    self.give(op.dst, W64);
                    return true;
                }
                self.asm.prefixed(0x66, op.lane, FROM_WORD, 0, lane);
            }
            VectorKind::Shuffle(Shuffle::InterleaveLow) if op.lane == W64 && op.dst.is_vector() => {
                self.asm.prefixed(0x66, W64, FROM_WORD, 0, part(a, 0));
                self.asm.instruction(W32, LOAD_HIGH_HALF, 0, part(b, 0));
            }
            _ => return false,
        }
        self.give_vector(op.dst, op.upper);
        true
    }

    /// Gives a register the value of XMM0.
    fn give_vector(&mut self, dst: Slot, upper: Upper) {
        self.asm.store_vector(part(dst, 0));
        if upper == Upper::Zero {
            self.zero_vector();
            [16, 32, 48].into_iter().for_each(|offset| self.asm.store_vector(part(dst, offset)));
        }
    }

    fn zero_vector(&mut self) {
        self.asm.prefixed(0x66, W32, XOR, 0, Rm::Register(0));
    }

    /// Puts an address in RAX.
    fn vector_address(&mut self, at: usize, address: Address) {
        self.address(address);
        self.mark(at);
        if address.checks.has(Checks::ALIGNED) {
            self.asm.test(W8, ACCUMULATOR, 15);
            self.give_up_if(NOT_EQUAL);
        }
    }

    /// Sets ZF if the sixteen bytes at RAX are defined.
    fn test_shadow(&mut self) {
        self.asm.load(W64, RCX, SHADOW);
        self.asm.alu(Alu::Or, W64, RCX, Rm::Indexed(RAX, BASE, 0, 8));
    }
}
