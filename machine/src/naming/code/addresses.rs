//! Writes an address as a sum of the values that it was computed from.

use iced_x86::{Mnemonic, OpKind, Register};
use loader::FrameRule;

use super::transfer::is_move;
use super::{ARGUMENTS, Definition, Location, Point, is_call};
use crate::naming::context::Context;

/// A value that is not a sum of others.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Debug)]
pub enum Atom {
    Register {
        frame: usize,
        register: Register,
        definition: Definition,
    },
    /// What the instruction read from its memory operand.
    Loaded(Point),
    /// How many times the loop that starts with this block has gone round.
    Trips {
        frame: usize,
        block: usize,
    },
}

/// A constant plus multiples of atoms, modulo 2^64.
#[derive(Clone, Default, PartialEq, Eq, Debug)]
pub struct Sum {
    pub constant: u64,
    pub terms: Vec<(Atom, i64)>,
}

impl Atom {
    pub fn frame(self) -> usize {
        let (Self::Register { frame, .. } | Self::Loaded(Point { frame, .. }) | Self::Trips { frame, .. }) =
            self;
        frame
    }
}

impl From<u64> for Sum {
    fn from(constant: u64) -> Self {
        Self { constant, terms: Vec::new() }
    }
}

impl From<Atom> for Sum {
    fn from(atom: Atom) -> Self {
        Self { constant: 0, terms: vec![(atom, 1)] }
    }
}

impl Sum {
    /// `self + factor * other`
    pub fn plus(mut self, factor: i64, other: &Self) -> Self {
        self.constant = self.constant.wrapping_add(other.constant.wrapping_mul(factor as u64));
        for &(atom, multiple) in &other.terms {
            match self.terms.iter_mut().find(|(known, _)| *known == atom) {
                Some((_, sum)) => *sum = sum.wrapping_add(multiple.wrapping_mul(factor)),
                None => self.terms.push((atom, multiple.wrapping_mul(factor))),
            }
        }
        self.terms.retain(|&(_, multiple)| multiple != 0);
        self
    }

    pub fn offset(self, by: u64) -> Self {
        self.plus(1, &by.into())
    }

    pub fn as_constant(&self) -> Option<u64> {
        self.terms.is_empty().then_some(self.constant)
    }

    /// The atoms that could be the pointer, as they are not scaled.
    pub fn bases(&self) -> impl Iterator<Item = Atom> + '_ {
        self.terms.iter().filter(|&&(_, multiple)| multiple == 1).map(|&(atom, _)| atom)
    }
}

impl Context<'_> {
    /// What a general register held at `point`.
    pub fn register_sum(&self, point: Point, register: Register) -> Sum {
        let register = register.full_register();
        match self.frame_register(point, register) {
            Some(address) => address.into(),
            None => {
                self.defined_sum(point.frame, register, self.definition(point, Location::Register(register)))
            }
        }
    }

    /// The stack pointer, or RBP where it is the frame pointer.
    fn frame_register(&self, point: Point, register: Register) -> Option<u64> {
        let frame =
            Some(&self.frames[point.frame]).filter(|_| matches!(register, Register::RSP | Register::RBP))?;
        let by_rule = |rule| match (rule, register) {
            (FrameRule::FromRsp(depth), Register::RSP) | (FrameRule::FromRbp(depth), Register::RBP) => {
                frame.top?.checked_add_signed(-depth)
            }
            _ => None,
        };
        if !self.is_kept(point, Location::Register(register)) {
            by_rule(frame.object.frame_rule(self.instruction(point).ip())?)
        } else if register == Register::RSP {
            frame.registers[register.number()]
        } else {
            by_rule(frame.rule()?)
        }
    }

    fn defined_sum(&self, frame: usize, register: Register, definition: Definition) -> Sum {
        let atom = Atom::Register { frame, register, definition };
        let Definition::Instruction(index) = definition else { return atom.into() };
        if let Some(known) = self.sums.borrow().get(&atom) {
            return known.clone();
        }
        let (point, instruction) = (Point { frame, index }, self.instruction(Point { frame, index }));
        let sum = self.nested(|| match instruction.op0_register() {
            // Code that reads such a register after a call knows that the callee leaves it alone.
            _ if is_call(&instruction) && !matches!(register, Register::RAX | Register::RDX) => {
                Some(self.register_sum(point, register))
            }
            written if written == register => self.arithmetic(point),
            written if written.full_register() == register && written.size() == 4 => {
                Some(u64::from(self.arithmetic(point)?.as_constant()? as u32).into())
            }
            _ => None,
        });
        let sum = sum.unwrap_or(atom.into());
        self.sums.borrow_mut().insert(atom, sum.clone());
        sum
    }

    /// The result of an instruction that moves, adds or scales, before it is cut to its width.
    pub fn arithmetic(&self, point: Point) -> Option<Sum> {
        let instruction = self.instruction(point);
        let operand = |number| self.operand_sum(point, number);
        let scaled = |sum: Sum, factor: u64| Sum::default().plus(factor as i64, &sum);
        let last = instruction.op_count().checked_sub(1)?;
        let sum = match instruction.mnemonic() {
            Mnemonic::Mov => operand(1)?,
            Mnemonic::Lea => self.address_sum(point),
            Mnemonic::Add => operand(0)?.plus(1, &operand(1)?),
            Mnemonic::Sub => operand(0)?.plus(-1, &operand(1)?),
            Mnemonic::Inc => operand(0)?.offset(1),
            Mnemonic::Dec => operand(0)?.offset(u64::MAX),
            Mnemonic::Neg => scaled(operand(0)?, u64::MAX),
            Mnemonic::Shl | Mnemonic::Sal => scaled(operand(0)?, 1 << (operand(1)?.as_constant()? & 63)),
            Mnemonic::Imul if last > 0 => scaled(operand(last - 1)?, operand(last)?.as_constant()?),
            Mnemonic::Xor if instruction.op0_register() == instruction.op1_register() => Sum::default(),
            _ => return None,
        };
        // An address has few terms, and a hash may have thousands.
        Some(sum).filter(|sum| sum.terms.len() <= 8)
    }

    pub fn operand_sum(&self, point: Point, number: u32) -> Option<Sum> {
        let instruction = self.instruction(point);
        match (instruction.op_kind(number), instruction.op_register(number)) {
            (OpKind::Memory, _) => Some(Atom::Loaded(point).into()),
            (OpKind::Register, Register::AH | Register::CH | Register::DH | Register::BH) => None,
            (OpKind::Register, register) => register.is_gpr().then(|| self.register_sum(point, register)),
            _ => instruction.try_immediate(number).ok().map(Sum::from),
        }
    }

    /// The address of an instruction's memory operand.
    pub fn address_sum(&self, point: Point) -> Sum {
        let instruction = self.instruction(point);
        let mut sum = Sum::from(instruction.memory_displacement64());
        if instruction.memory_segment() == Register::FS {
            sum = sum.offset(self.thread_pointer());
        }
        let scale = instruction.memory_index_scale().into();
        for (register, factor) in [(instruction.memory_base(), 1), (instruction.memory_index(), scale)] {
            if register.is_gpr() {
                sum = sum.plus(factor, &self.register_sum(point, register));
            }
        }
        sum
    }

    /// The integer arguments that may have been set up for a call.
    pub fn arguments(&self, call: Point) -> impl Iterator<Item = Sum> {
        let callee = self.callee(&self.instruction(call));
        let count = callee.and_then(|callee| self.described_function(callee)?.most_argument_words);
        let set = ARGUMENTS
            .into_iter()
            .take(count.unwrap_or(ARGUMENTS.len()))
            .filter(move |&register| !self.is_clobbered(call, Location::of(register)));
        set.map(move |register| self.register_sum(call, register))
    }

    /// Whether a call was the last to write `location`.
    pub fn is_clobbered(&self, point: Point, location: Location) -> bool {
        matches!(self.definition(point, location), Definition::Instruction(index)
            if is_call(&self.instruction(Point { index, ..point })))
    }

    /// The first instruction at which an atom has its value.
    pub fn start_of(&self, atom: Atom) -> Point {
        let definition = match atom {
            Atom::Register { definition, .. } => definition,
            Atom::Loaded(load) => Definition::Instruction(load.index),
            Atom::Trips { block, .. } => Definition::Merge(block),
        };
        Point { frame: atom.frame(), index: self.code(atom.frame()).start_of(definition) }
    }

    /// The instructions that lie near one.
    pub fn nearby(&self, point: Point) -> impl Iterator<Item = Point> + use<> {
        const REACH: usize = 400;
        let end = self.code(point.frame).instructions.len().min(point.index + REACH);
        (point.index.saturating_sub(REACH)..end).map(move |index| Point { index, ..point })
    }

    /// The address that an instruction reads or writes, and the arguments that it passes.
    pub fn addresses_used(&self, point: Point) -> impl Iterator<Item = Sum> {
        let instruction = self.instruction(point);
        let accesses = instruction.mnemonic() != Mnemonic::Lea
            && instruction.op_kinds().any(|kind| kind == OpKind::Memory);
        let passed = is_call(&instruction).then(|| self.arguments(point)).into_iter().flatten();
        passed.chain(accesses.then(|| self.address_sum(point)))
    }

    /// The instructions that store an atom outside the frame.
    pub fn stores_of(&self, atom: Atom) -> Vec<Point> {
        let stores = |&point: &Point| {
            let store = self.instruction(point);
            let is_store = store.mnemonic() == Mnemonic::Mov && store.op0_kind() == OpKind::Memory;
            is_store
                && Location::slot(&store).is_none()
                && store.op1_register().is_gpr64()
                && self.operand_sum(point, 1) == Some(atom.into())
        };
        self.nearby(self.start_of(atom)).filter(stores).collect()
    }

    /// The call that gave an atom.
    pub fn call_behind(&self, atom: Atom) -> Option<Point> {
        let Atom::Register { frame, definition: Definition::Instruction(index), .. } = atom else {
            return None;
        };
        Some(Point { frame, index }).filter(|&call| is_call(&self.instruction(call)))
    }

    /// The instruction that stored all of what `load` read from a stack slot, and whether a callee
    /// may have written it since.
    pub fn store_behind(&self, load: Point) -> Option<(Point, bool)> {
        self.store_to(load, Location::slot(&self.instruction(load))?)
    }

    /// The same for the variable of `size` bytes at `address`, as it was at `point`, if it was one move.
    pub fn store_to_variable(&self, point: Point, address: u64, size: u64) -> Option<(Point, bool)> {
        [Register::RBP, Register::RSP].into_iter().find_map(|base| {
            let offset = address.wrapping_sub(self.frame_register(point, base)?) as i64;
            let slot = Location::Slot { base, offset: i32::try_from(offset).ok()?.into(), size };
            self.store_to(point, slot).filter(|&(store, _)| {
                let store = self.instruction(store);
                is_move(store.mnemonic())
                    && store.op1_kind() == OpKind::Register
                    && Location::slot(&store) == Some(slot)
            })
        })
    }

    fn store_to(&self, load: Point, slot: Location) -> Option<(Point, bool)> {
        self.as_store(load, slot, self.definition(load, slot))
    }

    /// The same for one of the definitions that may reach `load`.
    pub fn as_store(&self, load: Point, slot: Location, definition: Definition) -> Option<(Point, bool)> {
        let (Location::Slot { offset, size, .. }, Definition::Instruction(index)) = (slot, definition) else {
            return None;
        };
        let store = Point { index, ..load };
        let instruction = Some(self.instruction(store)).filter(|store| store.op0_kind() == OpKind::Memory)?;
        let Location::Slot { offset: start, size: length, .. } = Location::slot(&instruction)? else {
            return None;
        };
        let is_covered = start <= offset && offset + size as i64 <= start + length as i64;
        let code = self.code(load.frame);
        is_covered
            .then(|| (store, code.is_exposed(slot) && !code.is_kept(Location::Calls, index, load.index)))
    }

    /// The same value as it was earlier: before it was spilled, passed or stepped through a loop. The
    /// flag says whether that is certain.
    pub fn earlier_sum(&self, atom: Atom) -> Option<(Sum, bool)> {
        match atom {
            Atom::Loaded(load) => {
                let (store, spans_call) = self.store_behind(load)?;
                let instruction = self.instruction(store);
                let is_copy = instruction.mnemonic() == Mnemonic::Mov
                    && Location::slot(&instruction) == Location::slot(&self.instruction(load));
                Some((self.operand_sum(store, 1).filter(|_| is_copy)?, !spans_call))
            }
            Atom::Register { frame, register, definition: Definition::Entry } => {
                let (call, is_direct) = self.caller(frame).filter(|_| ARGUMENTS.contains(&register))?;
                Some((self.register_sum(call, register), is_direct))
            }
            Atom::Register { frame, register, definition: Definition::Merge(block) } => {
                let step = |sum: &Sum| sum.clone().plus(-1, &atom.into()).as_constant();
                let (steps, starts): (Vec<_>, Vec<_>) =
                    self.merged_sums(frame, register, block).into_iter().partition(|sum| step(sum).is_some());
                let start = starts
                    .first()
                    .filter(|&first| starts.iter().all(|other| self.are_alike(first, other)))?;
                let stride = steps.first().and_then(step).unwrap_or(0);
                let is_regular = steps.iter().all(|other| step(other) == Some(stride));
                is_regular
                    .then(|| (start.clone().plus(stride as i64, &Atom::Trips { frame, block }.into()), true))
            }
            Atom::Register { .. } | Atom::Trips { .. } => None,
        }
    }

    /// Equal, or each a load from the same place, as where one way round a branch loads a pointer again.
    fn are_alike(&self, one: &Sum, other: &Sum) -> bool {
        match (&one.terms[..], &other.terms[..]) {
            (&[(Atom::Loaded(first), 1)], &[(Atom::Loaded(second), 1)]) => {
                one.constant == other.constant && self.address_sum(first) == self.address_sum(second)
            }
            _ => one == other,
        }
    }

    pub fn merged_sums(&self, frame: usize, register: Register, block: usize) -> Vec<Sum> {
        let merged = self.code(frame).merged(Location::Register(register), block);
        merged.into_iter().map(|definition| self.defined_sum(frame, register, definition)).collect()
    }
}
