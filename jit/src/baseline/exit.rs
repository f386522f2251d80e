//! How baseline code goes on to the next block.

use super::assembler::*;
use super::{Writer, slot, table};
use crate::host::tables::{self, cpu_field, displacement};
use cpu::ir::Exit;
use cpu::ir::Width::*;
use cpu::{Cpu, Slot};
use std::mem::offset_of;

const TICKS_LEFT: Rm = Rm::At(BASE, cpu_field(offset_of!(Cpu, ticks_left)));
const PUSH_RAX: u8 = 0x50;
const POP_RCX: u8 = 0x59;
const RETURN: u8 = 0xc3;

impl Writer<'_> {
    pub fn exit(&mut self) {
        let block = &self.entry.block;
        match block.exit {
            Exit::Jump(target) => self.follow(1, target),
            Exit::Branch(condition, target) => {
                let taken = self.host_condition(condition).unwrap_or_else(|| {
                    self.asm.call(self.routines.branch);
                    NOT_EQUAL
                });
                self.fork(taken, target);
            }
            Exit::BranchIfSet(set, target) => {
                self.asm.alu_constant(Alu::Compare, W64, slot(set), 0);
                self.fork(NOT_EQUAL, target);
            }
            Exit::Call(target) => {
                let code = self.leave_towards(1, target, true);
                self.call(code);
            }
            Exit::IndirectJump(target) => {
                self.look_up(target);
                self.asm.jump_through(Rm::Register(RCX));
            }
            Exit::IndirectCall(target) => {
                self.look_up(target);
                self.call(Rm::Register(RCX));
            }
            Exit::Return(target) => {
                self.asm.load(W64, RAX, slot(target));
                self.asm.bytes(&[RETURN]);
            }
            Exit::Syscall | Exit::ClientRequest | Exit::Trap(_) => {
                self.mark(block.ops.len());
                self.asm.jump(self.routines.give_up);
            }
        }
    }

    /// The likelier edge falls through.
    fn fork(&mut self, taken: u8, target: u64) {
        let (Self { entry, .. }, targets) = (&*self, [self.entry.block.end, target]);
        let likely = usize::from(entry.exits[1] > entry.exits[0]);
        let unlikely = self.asm.skip_if(taken ^ likely as u8);
        self.follow(likely, targets[likely]);
        self.asm.land(unlikely);
        self.follow(1 - likely, targets[1 - likely]);
    }

    fn follow(&mut self, edge: usize, target: u64) {
        let code = self.leave_towards(edge, target, false);
        self.asm.jump_through(code);
    }

    /// The interpreter takes the last tick of a slice.
    fn tick(&mut self) {
        self.mark(self.entry.block.ops.len());
        self.asm.alu_constant(Alu::Compare, W64, TICKS_LEFT, 1);
        self.give_up_if(BELOW_OR_EQUAL);
        self.asm.alu_constant(Alu::Sub, W64, TICKS_LEFT, 1);
    }

    fn count(&mut self, edge: usize) {
        self.asm.alu_constant(Alu::Add, W32, table(self.link.field(tables::EXITS + 4 * edge as u64)), 1);
    }

    /// Takes an edge, and says where its code is named.
    fn leave_towards(&mut self, edge: usize, target: u64, calls: bool) -> Rm {
        let ticks = self.entry.block.ticks_towards(target);
        if ticks {
            self.tick();
        }
        self.count(edge);
        self.asm.constant(RDI, target);
        table(self.tables.link_slot(target).field(if calls || ticks {
            tables::ARRIVAL
        } else {
            tables::CONTINUATION
        }))
    }

    /// Takes an indirect exit, with its code in RCX.
    fn look_up(&mut self, target: Slot) {
        self.asm.load(W64, RDI, slot(target));
        // The interpreter must see it if the target varies, or a region would rely on it.
        if let Some(predicted) = self.entry.profile.target.predicted() {
            self.mark(self.entry.block.ops.len());
            self.asm.constant(RAX, predicted);
            self.asm.alu(Alu::Compare, W64, RAX, Rm::Register(RDI));
            self.give_up_if(NOT_EQUAL);
        }
        self.tick();
        self.count(1);
        self.asm.instruction(W32, 0x6b, RAX, Rm::Register(RDI));
        self.asm.bytes(&[1 << tables::TARGET_SHIFT]);
        self.asm.alu_constant(Alu::And, W32, Rm::Register(RAX), tables::TARGET_MASK as i32);
        let [address, code] =
            [0, 8].map(|field| Rm::Indexed(BASE, RAX, 0, displacement(tables::TARGETS + field)));
        self.asm.load(W64, RCX, table(tables::INTERPRET));
        self.asm.alu(Alu::Compare, W64, RDI, address);
        self.asm.move_if(EQUAL, RCX, code);
    }

    /// A return to another address than the expected one is passed on upwards.
    fn call(&mut self, code: Rm) {
        let next = self.entry.block.end;
        self.asm.bytes(&[PUSH_RAX]);
        self.asm.call_through(code);
        self.asm.bytes(&[POP_RCX]);
        self.asm.constant(RDI, next);
        self.asm.alu(Alu::Compare, W64, RAX, Rm::Register(RDI));
        let elsewhere = self.asm.skip_if(NOT_EQUAL);
        self.asm.constant(BASE, shadow::layout::V_PLANE);
        self.asm.jump_through(table(self.tables.link_slot(next).field(tables::CONTINUATION)));
        self.asm.land(elsewhere);
        self.asm.bytes(&[RETURN]);
    }
}
