//! Segment registers, far transfers, and the instructions that look at descriptor tables.

use super::Lifter;
use crate::ir::{Address, BinaryOp, DescriptorQuery, Exit, Op, SegmentOp, Special, StackWrite, Width};
use crate::{Slot, flags};
use iced_x86::{Code, Mnemonic, Register};

impl Lifter {
    pub(super) fn lift_segment(&mut self) -> bool {
        use Mnemonic::*;
        let (first, second) = (self.instruction.op0_register(), self.instruction.op1_register());
        match self.instruction.mnemonic() {
            Mov if second.is_segment_register() => {
                let selector = self.read_selector(second);
                self.write(0, selector);
            }
            Mov if first.is_segment_register() => {
                let selector = self.read(1);
                self.load_selector(first, selector);
            }
            Push => {
                let selector = self.read_selector(first);
                self.push(selector);
            }
            Pop => {
                let selector = self.load(self.stack_width(), Address::at(Slot::RSP, 0));
                self.load_selector(first, selector);
                self.move_stack(self.instruction.stack_pointer_increment());
            }
            Lss => self.load_far_pointer(Register::SS),
            Lfs => self.load_far_pointer(Register::FS),
            Lgs => self.load_far_pointer(Register::GS),
            Jmp | Call => self.far_jump(),
            Retf => self.far_return(),
            Iret | Iretd | Iretq => self.interrupt_return(),
            Lar => self.query(DescriptorQuery::Rights),
            Lsl => self.query(DescriptorQuery::Limit),
            Verr => self.query(DescriptorQuery::Readable),
            Verw => self.query(DescriptorQuery::Writable),
            // Linux hides the real values behind these.
            Sldt => self.write_constant(0),
            Str => self.write_constant(0x40),
            Smsw => self.write_constant(0x8005_0033),
            Sgdt => self.store_table_register(0xffff_ffff_fffe_0000),
            Sidt => self.store_table_register(0xffff_ffff_ffff_0000),
            _ => return false,
        }
        true
    }

    fn read_selector(&mut self, register: Register) -> Slot {
        self.compute(|dst| {
            Op::Special(Special::Segment(SegmentOp::Read { dst, register: register.number() as u8 }))
        })
    }

    fn load_selector(&mut self, register: Register, selector: Slot) {
        self.emit(Op::Special(Special::Segment(SegmentOp::Load {
            register: register.number() as u8,
            selector,
        })));
    }

    fn write_constant(&mut self, value: u64) {
        let value = self.constant(value);
        self.write(0, value);
    }

    fn store_table_register(&mut self, base: u64) {
        let (at, src) = (self.address_slot(), self.constant(base));
        self.emit(Op::Store { src: Slot::ZERO, width: Width::W16, address: Address::at(at, 0) });
        self.emit(Op::Store { src, width: Width::W64, address: Address::at(at, 2) });
    }

    /// Loads the selector that follows an offset in memory, and gives the offset.
    fn far_pointer(&mut self, register: Register, at: Slot, width: Width) -> Slot {
        let offset = self.load(width, Address::at(at, 0));
        let selector = self.load(Width::W16, Address::at(at, width.bytes()));
        self.load_selector(register, selector);
        offset
    }

    fn load_far_pointer(&mut self, register: Register) {
        let at = self.address_slot();
        let offset = self.far_pointer(register, at, self.width(0));
        self.write(0, offset);
    }

    fn far_target(&mut self, at: Slot, width: Width) -> Slot {
        let target = self.far_pointer(Register::CS, at, width);
        self.emit(Op::RequireDefined { src: target });
        self.emit(Op::Special(Special::RequireCanonical { value: target }));
        target
    }

    fn far_jump(&mut self) {
        let (at, width) = (self.address_slot(), Width::of_bytes(self.instruction.memory_size().size() - 2));
        let target = self.far_target(at, width);
        if self.instruction.mnemonic() == Mnemonic::Call {
            let pushed = [self.read_selector(Register::CS), self.constant(self.instruction.next_ip())];
            for (depth, src) in (1..).zip(pushed) {
                self.emit(Op::Store {
                    src,
                    width,
                    address: Address::at(Slot::RSP, (depth * width.bytes()).wrapping_neg()),
                });
            }
            self.move_stack(self.instruction.stack_pointer_increment());
        }
        self.exit = Some(Exit::IndirectJump(target));
    }

    fn far_return(&mut self) {
        let width = match self.instruction.code() {
            Code::Retfw | Code::Retfw_imm16 => Width::W16,
            Code::Retfd | Code::Retfd_imm16 => Width::W32,
            _ => Width::W64,
        };
        let target = self.far_target(Slot::RSP, width);
        self.move_stack(self.instruction.stack_pointer_increment());
        self.exit = Some(Exit::IndirectJump(target));
    }

    fn interrupt_return(&mut self) {
        let width = Width::of_bytes(self.instruction.stack_pointer_increment() as usize / 5);
        let [flags, src, stack_selector] =
            [2, 3, 4].map(|word| self.load(width, Address::at(Slot::RSP, word * width.bytes())));
        let target = self.far_target(Slot::RSP, width);
        self.load_selector(Register::SS, stack_selector);
        self.write_flags_register(flags, width);
        self.emit(Op::SetStack { src, how: StackWrite::Switch });
        self.exit = Some(Exit::IndirectJump(target));
    }

    /// ZF says whether the descriptor has the answer, which goes to the first of two operands.
    fn query(&mut self, query: DescriptorQuery) {
        let (selector, answer) = (self.read(self.instruction.op_count() - 1), self.temporary());
        let found = self.compute(|found| {
            Op::Special(Special::Segment(SegmentOp::Query { query, selector, answer, found }))
        });
        let zero = self.binary(BinaryOp::ShiftLeft, Width::W32, found, flags::ZERO.ilog2() as i32);
        self.replace_flags(flags::ZERO, zero);
        if self.instruction.op_count() == 2 {
            let old = self.read(0);
            let result = self.select(found, answer, old);
            self.write_slot(old, if self.width(0) == Width::W16 { Width::W16 } else { Width::W64 }, result);
        }
    }
}
