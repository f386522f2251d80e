//! Follows pointers through one block, and adds the operations that move and check their tags.

mod arithmetic;
mod edges;
mod memory;

use super::values::{Formed, Source, Space, Value, Values};
use super::{Frame, Operations, Variable, Variables};
use cpu::Slot;
use cpu::ir::{BinaryOp, Block, BoundsOp, CELLS, LABEL_CELL, Object, Op, Tag, TagPlace, VectorKind, Width};
use shadow::Memory;

const FIRST_SCRATCH: u8 = LABEL_CELL + 1;
const SCRATCH_CELLS: u8 = CELLS as u8 - FIRST_SCRATCH;

#[derive(Clone, Copy)]
#[expect(clippy::large_enum_variant, reason = "they last only while a block is lifted")]
enum Step {
    Lifted(Op),
    Added(BoundsOp),
}

pub struct Tracker<'a> {
    variables: &'a mut dyn Variables,
    memory: &'a Memory,
    /// Without one, no tags are made.
    frame: Option<&'static Frame>,
    start: u64,
    pc: u64,
    values: Values,
    /// The constant part of each scalar, as far as additions in this block show.
    addends: [i64; Slot::SCALARS],
    /// The last instruction's, if it was a `lea` with a constant.
    displacement: Option<(Slot, i64)>,
    /// The slot that the last operation copied the stack pointer to.
    stack_copy: Option<Slot>,
    subtracts: bool,
    cells_used: u8,
    /// The registers that have been moved to another since they were last written.
    passed_on: u64,
    steps: Vec<Step>,
}

impl<'a> Tracker<'a> {
    /// With a frame comes the register that is `depth` below its canonical address.
    pub fn new(
        block: &Block,
        variables: &'a mut dyn Variables,
        memory: &'a Memory,
        frame: Option<(&'static Frame, Slot, i64)>,
    ) -> Self {
        let subtracts = block.ops.iter().any(|op| {
            matches!(op, Op::Arithmetic { op: BinaryOp::Sub, dst, b, .. } if *dst != Slot::DISCARD && b.slot != Slot::ZERO)
        });
        let mut tracker = Tracker {
            variables,
            memory,
            frame: frame.map(|(frame, ..)| frame),
            start: block.start,
            pc: block.start,
            values: Values::unknown(),
            addends: [0; _],
            displacement: None,
            stack_copy: None,
            subtracts,
            cells_used: 0,
            passed_on: 0,
            steps: Vec::new(),
        };
        if let Some((frame, base, depth)) = frame {
            tracker.receive(frame);
            tracker.values.set(base, Value::Base(Space::Frame, depth.wrapping_neg() as u64));
        }
        tracker
    }

    pub fn run(mut self, block: &mut Block, operations: &mut Operations) {
        let mut ends = Vec::new();
        for instruction in 0..block.instructions.len() {
            let (ops, is_last) =
                (&block.ops[block.ops_of(instruction)], instruction == block.last_instruction());
            self.pc = block.address_of(instruction);
            self.end_lifetimes(is_last.then_some(block.exit));
            ops.iter().for_each(|op| self.follow(*op));
            self.keep_saved_tags(ops);
            self.displacement = match *ops {
                [Op::Address { dst, address, .. }] => Some((dst, address.offset as i64)),
                _ => None,
            };
            if is_last {
                self.hand_over(block);
            }
            ends.push(self.steps.len());
        }
        let (is_needed, mut ends, mut at) = (self.needed_steps(), ends.into_iter(), 0);
        block.rewrite(|_, _, rewritten| {
            let end = ends.next().unwrap_or(at);
            rewritten.extend((at..end).filter(|&at| is_needed[at]).map(|at| match self.steps[at] {
                Step::Lifted(op) => op,
                Step::Added(op) => operations.intern(op),
            }));
            at = end;
        });
    }

    /// Most loaded words are never used as pointers, so nothing reads their cells.
    fn needed_steps(&self) -> Vec<bool> {
        let (mut is_needed, mut read) = (vec![true; self.steps.len()], 0u64);
        for (step, is_needed) in self.steps.iter().zip(&mut is_needed).rev() {
            let Step::Added(op) = step else { continue };
            *is_needed = match *op {
                BoundsOp::Copy { to: TagPlace::Cell(cell), .. }
                | BoundsOp::Load { cell, .. }
                | BoundsOp::Sum { cell, .. }
                | BoundsOp::Keep { cell, .. }
                | BoundsOp::Allocate { cell, .. } => read >> cell & 1 != 0,
                _ => true,
            };
            for tag in op.tags().filter(|_| *is_needed) {
                if let Tag::In(TagPlace::Cell(cell)) = tag {
                    read |= 1 << cell;
                }
            }
        }
        is_needed
    }

    fn add(&mut self, op: BoundsOp) {
        self.steps.push(Step::Added(op));
    }

    /// Adds an operation that fills a cell, and gives the cell. Each block starts at another, since a
    /// region must store its registers before it writes a cell that it has read.
    fn fill(&mut self, op: impl FnOnce(u8) -> BoundsOp) -> Option<u8> {
        (self.frame.is_some() && self.cells_used < SCRATCH_CELLS).then(|| {
            let cell =
                FIRST_SCRATCH + ((self.start + u64::from(self.cells_used)) % u64::from(SCRATCH_CELLS)) as u8;
            self.cells_used += 1;
            self.add(op(cell));
            cell
        })
    }

    fn tagged_by(&mut self, op: impl FnOnce(u8) -> BoundsOp) -> Value {
        self.fill(op).map_or(Value::Unknown, |cell| Value::Tagged(Source::Cell(cell)))
    }

    /// A register and an offset that reach an address.
    fn reach(&self, space: Space, address: u64) -> Option<(Slot, u64)> {
        let candidates: &[Slot] = match space {
            Space::Absolute => return Some((Slot::ZERO, address)),
            Space::Thread => &[Slot::FS_BASE],
            Space::Frame => &[Slot::RBP, Slot::RSP],
        };
        candidates.iter().find_map(|&slot| match self.values.get(slot) {
            Value::Base(own, base) if own == space => Some((slot, address.wrapping_sub(base))),
            _ => None,
        })
    }

    fn object(&self, space: Space, Variable { id, start, size }: Variable) -> Option<Object> {
        self.reach(space, start).map(|(base, offset)| Object { base, offset, size, id })
    }

    fn frame_place(&self, offset: i64) -> Option<TagPlace> {
        let (base, offset) = self.reach(Space::Frame, offset as u64)?;
        Some(TagPlace::Frame(base, i32::try_from(offset as i64).ok()?))
    }

    /// A pointer to whatever variable holds an address.
    fn form(&mut self, space: Space, address: u64) -> Option<Value> {
        let variable = match space {
            Space::Absolute if address < super::values::LEAST_ADDRESS => None,
            Space::Absolute => self.variables.global_at(address),
            Space::Frame => self.frame?.local_at(address, self.pc),
            Space::Thread => self.frame.and_then(|_| self.variables.thread_local_at(address)),
        }?;
        let anchor = address.wrapping_sub(variable.start) as u32;
        Some(Value::Formed(Formed {
            space,
            variable,
            anchor,
            offset: Some(anchor.into()),
            is_displacement: false,
        }))
    }

    fn tag_of(&mut self, value: Value) -> Tag {
        match value {
            Value::Formed(Formed { space, variable, anchor, .. }) => {
                self.variables.note_anchor(variable.id, anchor);
                self.object(space, variable).map_or(Tag::None, Tag::Of)
            }
            Value::Tagged(Source::Cell(cell)) => Tag::In(TagPlace::Cell(cell)),
            Value::Tagged(Source::Frame(offset)) => self.frame_place(offset).map_or(Tag::None, Tag::In),
            Value::Tagged(Source::Handed(register)) => Tag::Handed { register, receiver: self.receiver() },
            _ => Tag::None,
        }
    }

    /// A slot's value where it is used as data. A copy of the stack pointer points to what lies there.
    fn data(&mut self, slot: Slot) -> Value {
        match self.values.get(slot) {
            Value::Base(Space::Frame, offset) if slot == Slot::RSP => self.form(Space::Frame, offset),
            Value::Base(Space::Frame, _) | Value::IndexedFrame(_) => None,
            value => Some(value),
        }
        .unwrap_or(Value::Unknown)
    }

    fn follow(&mut self, op: Op) {
        let result = self.result_of(op);
        self.steps.push(Step::Lifted(op));
        self.after_store(op);
        let (written, addend) = (op.effects().1, self.addend_of(op));
        let stack = self.values.get(Slot::RSP);
        for slot in written.scalar_slots() {
            self.values.set(slot, Value::Unknown);
            self.addends[slot.index()] = addend;
        }
        self.passed_on &= !written.scalars;
        for vector in (0..Slot::VECTOR_REGISTERS).filter(|vector| written.vectors >> vector & 1 != 0) {
            *self.values.lanes(Slot::vector(vector)) = [Value::Unknown; 2];
        }
        if op.is_opaque() {
            self.values
                .all()
                .filter(|value| !matches!(value, Value::Base(..)))
                .for_each(|value| *value = Value::Unknown);
        }
        match result {
            Some((dst, lanes)) if dst.is_vector() => *self.values.lanes(dst) = lanes,
            Some((dst, [value, _])) => self.values.set(dst, value),
            None => {}
        }
        let by = match op {
            Op::Push { .. } => -8,
            Op::Pop { .. } => 8,
            Op::MoveStack { by } => by.into(),
            _ => return self.allocate_after(op),
        };
        if let Value::Base(space, offset) = stack {
            self.values.set(Slot::RSP, Value::Base(space, offset.wrapping_add_signed(by)));
        }
    }

    /// Adds what must precede the operation, and says what it will write.
    fn result_of(&mut self, op: Op) -> Option<(Slot, [Value; 2])> {
        self.check(op);
        let (dst, value) = match op {
            Op::Constant { dst, value } => {
                (dst, self.form(Space::Absolute, value).unwrap_or(Value::Constant(value)))
            }
            Op::Move { dst: Slot::RBP, src: Slot::RSP, width: Width::W64 } => {
                (Slot::RBP, self.values.get(Slot::RSP))
            }
            Op::Move { dst, src, width: Width::W64 } => {
                self.passed_on |= if dst.is_temporary() { 0 } else { src.bit() };
                (dst, self.data(src))
            }
            Op::Address { dst, width: Width::W64, address } => (dst, self.address_value(address)),
            Op::Load { dst, width: Width::W64, address } => (dst, self.load(address)),
            Op::Arithmetic { op, width: Width::W64, dst, a, b }
            | Op::Binary { op, width: Width::W64, dst, a, b }
                if dst != Slot::DISCARD =>
            {
                (dst, self.binary(op, a, b))
            }
            Op::Divide { quotient, low, divisor, .. } => {
                let is_rounding = self.values.get(divisor) == Value::Constant(16);
                (quotient, if is_rounding { self.round(low) } else { Value::Number })
            }
            Op::Move { dst, .. }
            | Op::SignExtend { dst, .. }
            | Op::Address { dst, .. }
            | Op::Load { dst, .. }
            | Op::Arithmetic { dst, .. }
            | Op::Binary { dst, .. }
            | Op::Unary { dst, .. } => (dst, Value::Number),
            Op::SetStack { src, .. } if matches!(self.values.get(src), Value::Lowered(_)) => {
                (Slot::RSP, self.values.get(src))
            }
            Op::VectorLoad { dst, bytes: 16, address, .. } => {
                return Some((dst, [0, 8].map(|skip| self.load(super::values::beyond(address, skip)))));
            }
            Op::VectorLoad { dst, .. } => (dst, Value::Unknown),
            Op::Vector(op) if op.kind == VectorKind::Move && op.bytes == 16 && op.inputs[0].is_vector() => {
                return Some((op.dst, *self.values.lanes(op.inputs[0])));
            }
            Op::Vector(op) => (op.dst, Value::Unknown),
            _ => return None,
        };
        Some((dst, [value, Value::Unknown]))
    }
}
