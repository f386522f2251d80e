//! How baseline code goes on to the next block.

use super::assembler::*;
use super::successor;
use super::writer::{SideEdge, Writer, is_arrived_at, slot, table};
use crate::blocks::Compiled;
use crate::host::tables::{self, Link, cpu_field, displacement};
use cpu::ir::Exit;
use cpu::ir::Width::*;
use cpu::{Cpu, Slot};
use std::mem::offset_of;

const TICKS_LEFT: Rm = Rm::At(BASE, cpu_field(offset_of!(Cpu, ticks_left)));
const PUSH_RAX: u8 = 0x50;
const POP_RCX: u8 = 0x59;
pub const RETURN: u8 = 0xc3;
const INCREMENT: u16 = 0xff;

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
                if block.ticks_towards(target) {
                    self.tick();
                }
                self.call(|this| this.link_to(target, tables::ARRIVAL, Assembler::call));
            }
            Exit::IndirectJump(target) => {
                self.look_up(target);
                self.asm.jump_through(Rm::Register(RCX));
            }
            Exit::IndirectCall(target) => {
                self.look_up(target);
                self.call(|this| this.asm.call_through(Rm::Register(RCX)));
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
        let (edge, jump) = (1 - likely, self.asm.jump_later(Some(taken ^ likely as u8)));
        self.side_edges.push(SideEdge { jump, from: self.position, edge, target: targets[edge] });
        self.follow(likely, targets[likely]);
    }

    pub fn follow(&mut self, edge: usize, target: u64) {
        let ticks = self.entry.block.ticks_towards(target);
        if ticks {
            self.tick();
        }
        // Only the choice between two edges matters to the optimiser.
        if !matches!(self.entry.block.exit, Exit::Jump(_)) {
            let count = table(self.link.field(tables::EXITS + 4 * edge as u64));
            self.asm.instruction(W32, INCREMENT, 0, count);
        }
        if ticks {
            self.link_to(target, tables::ARRIVAL, Assembler::jump);
        } else {
            self.continue_at(edge, target);
        }
    }

    /// Goes on as directly as it can, along an edge that has no tick.
    fn continue_at(&mut self, edge: usize, target: u64) {
        let next = successor(self.blocks, self.entry, edge).map(|id| (id, &self.blocks[id]));
        match next.map(|(id, next)| (self.chain.iter().position(|&other| other == id), next)) {
            Some((Some(position), next)) if position == self.position + 1 && !is_arrived_at(next) => {}
            Some((Some(position), _)) => self.jumps.push((self.asm.jump_later(None), position)),
            Some((None, next)) if next.tier.compiled == Compiled::Baseline && next.hook.is_none() => {
                self.asm.jump(next.tier.entries()[1])
            }
            _ => self.link_to(target, tables::CONTINUATION, Assembler::jump),
        }
    }

    /// The interpreter takes the last tick of a slice.
    fn tick(&mut self) {
        self.mark(self.entry.block.ops.len());
        self.asm.alu_constant(Alu::Compare, W64, TICKS_LEFT, 1);
        self.give_up_if(BELOW_OR_EQUAL);
        self.asm.alu_constant(Alu::Sub, W64, TICKS_LEFT, 1);
    }

    /// Calls or jumps to the code of `target`, with its argument.
    fn link_to(&mut self, target: u64, field: u64, go: fn(&mut Assembler, u64)) {
        self.asm.constant(RDI, target);
        go(self.asm, 0);
        self.links.push(Link { end: self.asm.here(), slot: self.tables.link_slot(target), field });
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
    fn call(&mut self, call: impl FnOnce(&mut Self)) {
        let next = self.entry.block.end;
        self.asm.bytes(&[PUSH_RAX]);
        call(self);
        self.asm.bytes(&[POP_RCX]);
        match i32::try_from(next) {
            Ok(next) => self.asm.alu_constant(Alu::Compare, W64, Rm::Register(RAX), next),
            Err(_) => {
                self.asm.constant(RCX, next);
                self.asm.alu(Alu::Compare, W64, RAX, Rm::Register(RCX));
            }
        }
        self.asm.jump_if(NOT_EQUAL, self.routines.pass_on);
        self.continue_at(0, next);
    }
}
