//! Bounds operations in baseline code, as `tagging` defines them. The interpreter's fast path runs the rare ones.

use super::assembler::*;
use super::writer::{Writer, slot};
use crate::host::tables::{cell_field, displacement};
use crate::tagging::STACK_ABOVE;
use cpu::Slot;
use cpu::ir::Width::{W32, W64};
use cpu::ir::{Access, Address, BoundsOp, LABEL_CELL, Object, Op, Tag, TagPlace};
use shadow::tags::{FRAME_SPAN, FRAMES, ID_SHIFT, LOCK_SPAN, LOCKS, ROOM_BITS, WORD_SPAN_BITS, WORDS};

fn cell(cell: u8) -> Rm {
    Rm::At(BASE, cell_field(cell))
}

/// The entry whose index is in RDX.
fn entry(table: u64, shift: u8) -> Rm {
    Rm::Indexed(BASE, RDX, shift, displacement(table))
}

impl Writer<'_> {
    pub fn bounds_op(&mut self, at: usize, op: &'static BoundsOp) {
        let changes_register = |(to, tag)| matches!(tag, Tag::Handed { register, .. } if register != to);
        match *op {
            BoundsOp::Check { access: Access { address, bytes, .. }, tag } => {
                self.tag(tag);
                self.address(address);
                self.asm.load(W32, RDX, Rm::Register(RCX));
                self.mask(RDX, LOCK_SPAN - 1);
                self.asm.load(W64, RDX, entry(LOCKS, 3));
                self.asm.alu(Alu::Sub, W64, RDX, Rm::Register(RCX));
                self.asm.alu(Alu::Sub, W32, RAX, Rm::Register(RCX));
                self.asm.alu(Alu::Sub, W64, RDX, Rm::Register(RAX));
                self.asm.alu_constant(Alu::Sub, W64, Rm::Register(RDX), bytes.into());
                self.mark(at);
                self.shift_index_right(ROOM_BITS);
                self.give_up_if(NOT_EQUAL);
            }
            BoundsOp::Copy { to, tag } => {
                self.tag(tag);
                let place = self.tag_place(to);
                self.asm.store(W64, place, RCX);
            }
            BoundsOp::Load { cell: to, address } => {
                self.word_index(address);
                self.mark(at);
                self.asm.load(W64, RCX, Rm::At(RAX, 0));
                self.asm.alu(Alu::Compare, W64, RCX, entry(WORDS + 8, 1));
                self.asm.constant(RCX, 0);
                self.asm.move_if(EQUAL, RCX, entry(WORDS, 1));
                self.asm.store(W64, cell(to), RCX);
            }
            BoundsOp::Store { address, tag } => {
                self.tag(tag);
                self.word_index(address);
                self.asm.store(W64, entry(WORDS, 1), RCX);
                if tag != Tag::None {
                    self.asm.load(W64, RCX, Rm::At(RAX, 0));
                    self.asm.store(W64, entry(WORDS + 8, 1), RCX);
                }
            }
            BoundsOp::End { object, returns } => self.lock(object, if returns { 0 } else { -1 }),
            BoundsOp::HandOver { receiver: (base, constant), tags }
                if !(0..).zip(tags).any(changes_register) =>
            {
                let mut valid = 0;
                for (to, tag) in (0..).zip(tags).filter(|&(_, tag)| tag != Tag::None) {
                    self.tag(tag);
                    self.asm.store(W64, cell(to), RCX);
                    valid |= 1 << to;
                }
                let label = (constant << 8 | valid) as i32;
                if valid == 0 || base == Slot::ZERO {
                    return self.asm.store_constant(
                        W64,
                        cell(LABEL_CELL),
                        if valid == 0 { 0 } else { label },
                    );
                }
                // imul edx, [base], 256
                self.asm.instruction(W32, 0x69, RDX, slot(base));
                self.asm.bytes(&256u32.to_le_bytes());
                self.asm.alu_constant(Alu::Add, W32, Rm::Register(RDX), label);
                self.asm.store(W64, cell(LABEL_CELL), RDX);
            }
            _ => self.step(at, &Op::Bounds(op)),
        }
    }

    pub fn guard_return_addresses(&mut self, at: usize, op: &Op, address: Address) {
        self.address(address);
        self.asm.alu(Alu::Sub, W64, RAX, slot(Slot::RSP));
        self.asm.alu_constant(Alu::Compare, W64, Rm::Register(RAX), STACK_ABOVE as i32);
        let elsewhere = self.asm.skip_if(BELOW ^ 1);
        self.step(at, op);
        self.asm.land(elsewhere);
    }

    fn mask(&mut self, register: u8, mask: u64) {
        self.asm.alu_constant(Alu::And, W32, Rm::Register(register), mask as i32);
    }

    fn shift_index_right(&mut self, count: u64) {
        self.asm.instruction(W64, 0xc1, 5, Rm::Register(RDX));
        self.asm.bytes(&[count as u8]);
    }

    /// Puts the low half of an address in RDX.
    fn low_half(&mut self, base: Slot, offset: i32) {
        self.asm.load(W32, RDX, slot(base));
        self.asm.alu_constant(Alu::Add, W32, Rm::Register(RDX), offset);
    }

    /// Puts an address in RAX, and the index of its word in RDX.
    fn word_index(&mut self, address: Address) {
        self.address(address);
        self.asm.load(W64, RDX, Rm::Register(RAX));
        self.shift_index_right(40 - WORD_SPAN_BITS);
        self.mask(RDX, 15 << WORD_SPAN_BITS);
        self.asm.load(W32, RDI, Rm::Register(RAX));
        self.mask(RDI, (1 << WORD_SPAN_BITS) - 8);
        self.asm.alu(Alu::Or, W32, RDX, Rm::Register(RDI));
    }

    fn tag_place(&mut self, place: TagPlace) -> Rm {
        match place {
            TagPlace::Cell(number) => cell(number),
            TagPlace::Frame(base, offset) => {
                self.low_half(base, offset);
                self.mask(RDX, FRAME_SPAN - 1);
                entry(FRAMES, 0)
            }
        }
    }

    /// Leaves the object's tag in RCX.
    fn lock(&mut self, object: Object, room: i32) {
        self.low_half(object.base, object.offset as i32);
        self.asm.constant(RCX, u64::from(object.id) << ID_SHIFT);
        self.asm.alu(Alu::Or, W64, RCX, Rm::Register(RDX));
        self.mask(RDX, LOCK_SPAN - 1);
        self.asm.instruction(W64, 0x8d, RDI, Rm::At(RCX, room));
        self.asm.store(W64, entry(LOCKS, 3), RDI);
    }

    /// Puts a tag in RCX, and leaves RAX alone.
    fn tag(&mut self, tag: Tag) {
        match tag {
            Tag::None => self.asm.constant(RCX, 0),
            Tag::Of(object) => self.lock(object, object.size as i32),
            Tag::In(place) => {
                let place = self.tag_place(place);
                self.asm.load(W64, RCX, place);
            }
            Tag::Handed { register, receiver } => {
                self.asm.load(W32, RDX, cell(LABEL_CELL));
                self.asm.alu_constant(
                    Alu::Xor,
                    W32,
                    Rm::Register(RDX),
                    (receiver << 8 | 1 << register) as i32,
                );
                self.mask(RDX, !0xff | 1 << register);
                self.asm.constant(RCX, 0);
                self.asm.move_if(EQUAL, RCX, cell(register));
            }
        }
    }
}
