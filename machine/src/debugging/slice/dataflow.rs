//! Runs one instruction backwards: given some bytes that it wrote, finds the bytes that they came from.

use std::ops::Range;

use cpu::Slot;
use cpu::ir::{
    Address, BinaryOp, FloatStateOp, LaneOp, MaskedAccess, MmxOp, Op, SegmentOp, Special, StringKind, Upper,
    VectorKind, VectorOp, Width, X87Kind, X87Op, X87Operand,
};
use serde::{Deserialize, Serialize};

use super::log::Facts;

/// Stands for all of the arithmetic flags.
pub const FLAGS: Slot = Slot::FLAG_A;

/// Bytes of a register or of memory, and what they hold if that is known.
#[derive(Clone, Copy, PartialEq, Eq, Debug, Serialize, Deserialize)]
pub struct Bytes {
    /// A [`Slot`]'s number, or `None` for memory.
    register: Option<u8>,
    /// The address, or the offset in the register.
    pub start: u64,
    pub length: u64,
    pub value: Option<u64>,
}

fn mask(length: u64) -> u64 {
    u64::MAX.checked_shr(64 - 8 * length.min(8) as u32).unwrap_or(0)
}

/// So many bytes of `value`, from an offset on.
fn field(value: Option<u64>, offset: u64, length: u64) -> Option<u64> {
    Some(value.filter(|_| offset + length <= 8)?.checked_shr(8 * offset as u32)? & mask(length))
}

impl Bytes {
    pub fn memory(bytes: Range<u64>, value: Option<u64>) -> Bytes {
        let length = bytes.end - bytes.start;
        Bytes { register: None, start: bytes.start, length, value: field(value, 0, length) }
    }

    pub fn register(slot: Slot, length: u64, value: Option<u64>) -> Bytes {
        let number = slot.index() as u8 + if slot.is_vector() { 64 } else { 0 };
        Bytes { register: Some(number), start: 0, length, value: field(value, 0, length) }
    }

    pub fn flags() -> Bytes {
        Bytes::register(FLAGS, 8, None)
    }

    pub fn slot(self) -> Option<Slot> {
        self.register.map(|number| match usize::from(number) {
            number @ 64.. => Slot::vector(number - 64),
            number => Slot::scalar(number),
        })
    }

    pub fn range(self) -> Range<u64> {
        self.start..self.start.saturating_add(self.length)
    }

    /// The same bytes, as they lie elsewhere.
    pub fn moved(self, slot: Option<Slot>, start: u64) -> Bytes {
        Bytes { register: slot.and_then(|slot| Bytes::register(slot, 0, None).register), start, ..self }
    }

    fn clipped(self, to: &Range<u64>) -> Option<Bytes> {
        let (start, end) = (self.start.max(to.start), self.range().end.min(to.end));
        let length = end.checked_sub(start).filter(|&length| length > 0)?;
        Some(Bytes { start, length, value: field(self.value, start - self.start, length), ..self })
    }

    /// At most eight of the bytes that lie in `written`, and a run of those that do not.
    pub fn split(self, written: &Range<u64>) -> Option<(Bytes, Option<Bytes>)> {
        let inside = self.clipped(written)?;
        let rest = self.clipped(&(0..written.start)).or(self.clipped(&(written.end..u64::MAX)));
        Some((Bytes { length: inside.length.min(8), ..inside }, rest))
    }
}

/// Why an instruction's result has no source.
#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub enum Beginning {
    Constant,
    /// An address on the stack, or of a thread-local variable.
    Address,
    Processor,
    Uninitialised,
    /// The instruction is one whose operands are not followed.
    Opaque,
    /// It has not written the value that was read later.
    Contradiction,
}

#[derive(Default)]
pub struct Flow {
    pub sources: Vec<Bytes>,
    /// The bytes that were asked about, as far as the instruction wrote them.
    pub written: Option<Bytes>,
    /// Those that it left alone.
    pub rest: Option<Bytes>,
    pub is_computed: bool,
    pub beginning: Option<Beginning>,
    /// It pushes or pops a register.
    pub is_spill: bool,
}

pub struct Inverter<'a> {
    pub ops: &'a [Op],
    pub facts: &'a [Facts],
    /// Whether RBP holds the address of the function's frame.
    pub has_frame_pointer: &'a dyn Fn() -> bool,
}

/// What an operation writes: a slot or memory, and which bytes.
fn target(op: &Op, facts: &Facts, wanted: Option<Slot>) -> Option<Range<u64>> {
    let at = |length: u64| Some(facts.a..facts.a.saturating_add(length));
    let Some(slot) = wanted else {
        return match *op {
            Op::Store { width, .. } | Op::StoreIfUnchanged { width, .. } => at(width.bytes()),
            Op::Push { .. } => at(8),
            Op::VectorStore { bytes, .. } => at(bytes.into()),
            Op::Masked(moved) if moved.access == MaskedAccess::Store => at(moved.bytes.into()),
            Op::Special(Special::String(op)) if matches!(op.kind, StringKind::Move | StringKind::Store) => {
                at(facts.result?)
            }
            Op::Special(Special::X87(X87Op {
                kind: X87Kind::Store { .. },
                operand: X87Operand::Memory { format, .. },
                ..
            })) => at(format.bytes() as u64),
            Op::Special(Special::CompareExchangePair { half, .. }) => at(2 * half.bytes()),
            Op::Special(Special::FloatState { op: FloatStateOp::StoreMxcsr, .. }) => at(4),
            Op::Special(Special::FloatState {
                op: FloatStateOp::StoreControl | FloatStateOp::StoreStatus,
                ..
            }) => at(2),
            _ => None,
        };
    };
    let vector = |dst, bytes: u8, upper: Upper| (dst == slot).then(|| 0..upper.extent(bytes.max(16)).into());
    match *op {
        Op::Insert { dst, part, .. } if dst == slot => {
            let (mask, shift) = part.mask_and_shift();
            Some(shift / 8..(shift + u64::from(mask.count_ones())) / 8)
        }
        Op::VectorLoad { dst, bytes, upper, .. } => vector(dst, bytes, upper),
        Op::Vector(op) => vector(op.dst, op.bytes, op.upper),
        Op::Masked(moved) => (moved.data == slot && moved.access != MaskedAccess::Store).then_some(0..64),
        Op::ClearUpperHalves => (slot.is_vector() && slot.index() < 16).then_some(16..64),
        Op::PatchFlags { .. } => (slot == FLAGS).then_some(0..8),
        _ => writes_register(op, slot).then_some(0..64),
    }
}

pub fn writes_register(op: &Op, slot: Slot) -> bool {
    let among = |slots: &[Slot]| slots.contains(&slot);
    match *op {
        Op::Special(Special::String(op)) => match op.kind {
            _ if slot == Slot::RCX => op.repeat != cpu::ir::Repeat::Once,
            StringKind::Move => among(&[Slot::RSI, Slot::RDI]),
            StringKind::Store => among(&[Slot::RDI]),
            StringKind::Load => among(&[Slot::RSI, Slot::RAX]),
            StringKind::Compare => among(&[Slot::RSI, Slot::RDI, FLAGS]),
            StringKind::Scan => among(&[Slot::RDI, FLAGS]),
        },
        Op::Special(Special::Cpuid) => among(&[Slot::RAX, Slot::RBX, Slot::RCX, Slot::RDX]),
        Op::Special(Special::Timestamp { with_processor: true }) => among(&[Slot::RAX, Slot::RCX, Slot::RDX]),
        Op::Special(Special::Timestamp { .. } | Special::Xgetbv) => among(&[Slot::RAX, Slot::RDX]),
        Op::Special(Special::CompareExchangePair { .. }) => among(&[Slot::RAX, Slot::RDX, FLAGS]),
        Op::Special(
            Special::Random { dst }
            | Special::Mmx(MmxOp::Read { dst, .. })
            | Special::Segment(SegmentOp::Read { dst, .. } | SegmentOp::Query { answer: dst, .. }),
        ) => dst == slot,
        Op::PatchFlags { .. } => slot == FLAGS,
        _ => !(op.effects().1 & slot.into()).is_empty(),
    }
}

/// The slots of an address, with their values.
pub fn terms(address: Address, values: [Option<u64>; 2]) -> Vec<Bytes> {
    let is_variable = |(slot, _): &(Slot, _)| ![Slot::ZERO, Slot::FS_BASE, Slot::GS_BASE].contains(slot);
    let slots = [address.base, address.index].into_iter().zip(values).filter(is_variable);
    slots.map(|(slot, value)| Bytes::register(slot, 8, value)).collect()
}

enum Inverse {
    Copy(Bytes),
    Computed(Vec<Bytes>),
    Begins(Beginning),
}

/// A copy of the low `width` bytes of something, with zeros above them.
fn extended(bytes: Bytes, width: u64, slot: Option<Slot>, start: u64) -> Inverse {
    let low = bytes.clipped(&(0..width));
    low.map_or(Inverse::Begins(Beginning::Constant), |low| {
        Inverse::Copy(low.moved(slot, start.wrapping_add(low.start)))
    })
}

fn binary(op: BinaryOp, width: Width, slots: [Slot; 2], facts: &Facts, bytes: Bytes) -> Inverse {
    let ([a, b], size) = (slots, width.bytes());
    let is_flags = bytes.slot() == Some(FLAGS);
    if a == b && matches!(op, BinaryOp::Xor | BinaryOp::Sub) {
        return Inverse::Begins(Beginning::Constant);
    }
    // Compilers pack and unpack the members of a small record with these.
    if let Some(bytes) = bytes.clipped(&(0..size)).filter(|_| !is_flags && facts.result.is_some()) {
        let own = |value| field(Some(value), bytes.start, bytes.length);
        let copy = |slot, start| Inverse::Copy(bytes.moved(Some(slot), start));
        let (is_whole_bytes, shift) = (b == Slot::ZERO && facts.b.is_multiple_of(8), facts.b / 8);
        let is_part = bytes.length < size;
        match op {
            BinaryOp::Vouch => return copy(a, bytes.start),
            BinaryOp::Or
                if is_part && own(facts.b) == Some(0) && (b == Slot::ZERO || own(facts.a) != Some(0)) =>
            {
                return copy(a, bytes.start);
            }
            BinaryOp::Or
                if is_part && b != Slot::ZERO && own(facts.a) == Some(0) && own(facts.b) != Some(0) =>
            {
                return copy(b, bytes.start);
            }
            BinaryOp::And if b == Slot::ZERO && own(facts.b) == Some(mask(bytes.length)) => {
                return copy(a, bytes.start);
            }
            BinaryOp::And if b == Slot::ZERO && own(facts.b) == Some(0) => {
                return Inverse::Begins(Beginning::Constant);
            }
            BinaryOp::ShiftLeft if is_whole_bytes && is_part && bytes.start >= shift => {
                return copy(a, bytes.start - shift);
            }
            BinaryOp::ShiftRight | BinaryOp::ShiftRightSigned
                if is_whole_bytes && bytes.range().end + shift <= size =>
            {
                return copy(a, bytes.start + shift);
            }
            _ => {}
        }
    }
    let value = |value| facts.result.map(|_| value);
    let second = if matches!(op, BinaryOp::ShiftLeft | BinaryOp::ShiftRight | BinaryOp::ShiftRightSigned) {
        1
    } else {
        size
    };
    let first = if op == BinaryOp::Crc32 { 4 } else { size };
    Inverse::Computed(vec![
        Bytes::register(a, first, value(facts.a)),
        Bytes::register(b, second, value(facts.b)),
    ])
}

fn vector(op: &VectorOp, bytes: Bytes) -> Inverse {
    let ([a, b, _], lane) = (op.inputs, op.lane.bytes());
    let Some(bytes) = bytes.clipped(&(0..op.bytes.into())) else {
        return Inverse::Begins(Beginning::Constant);
    };
    let from = |slot: Slot, bytes: Bytes, start: u64| match slot.is_vector() || start < 8 {
        true => Inverse::Copy(bytes.moved(Some(slot), start)),
        false => Inverse::Begins(Beginning::Constant),
    };
    let lanes = |slots: &[Slot], start: u64, length: u64| {
        let present = slots.iter().filter(|slot| slot.is_vector() || start < 8);
        Inverse::Computed(
            present.map(|&slot| Bytes::register(slot, length, None).moved(Some(slot), start)).collect(),
        )
    };
    let own_lane = bytes.start / lane * lane;
    match op.kind {
        VectorKind::Move => from(a, bytes, bytes.start),
        VectorKind::Lanes(LaneOp::Xor | LaneOp::Sub | LaneOp::Equal | LaneOp::AndNot) if a == b => {
            Inverse::Begins(Beginning::Constant)
        }
        VectorKind::Shuffle(shuffle) => match op.source(shuffle, (bytes.start / lane) as usize) {
            None => Inverse::Begins(Beginning::Constant),
            Some((input, first)) => {
                let follows = |step: &usize| {
                    op.source(shuffle, (own_lane / lane) as usize + step) == Some((input, first + step))
                };
                let spanned = (bytes.range().end - own_lane).div_ceil(lane) as usize;
                let run = own_lane..own_lane + (0..spanned).take_while(follows).count() as u64 * lane;
                from(
                    op.inputs[input],
                    bytes.clipped(&run).unwrap_or(bytes),
                    first as u64 * lane + bytes.start % lane,
                )
            }
        },
        VectorKind::Float { scalar: true, .. } | VectorKind::Convert { scalar: true, .. }
            if bytes.start >= 8 =>
        {
            from(a, bytes, bytes.start)
        }
        VectorKind::Float { op: float, .. } if float.is_unary() => lanes(&[b], own_lane, lane),
        VectorKind::Convert { from, scalar: true, .. } => lanes(&[b], 0, from.width().bytes()),
        VectorKind::Widen { from, .. } => lanes(&[a], bytes.start / lane * from.bytes(), from.bytes()),
        VectorKind::FloatFlags { .. } => lanes(&[a, b], 0, lane),
        VectorKind::ShiftAll(_) => lanes(&[a], own_lane, lane),
        VectorKind::Lanes(LaneOp::And | LaneOp::AndNot | LaneOp::Or | LaneOp::Xor) => {
            lanes(&[a, b], bytes.start, bytes.length)
        }
        VectorKind::Lanes(_) | VectorKind::Float { .. } | VectorKind::BlendBySign => {
            lanes(&op.inputs, own_lane, lane)
        }
        _ => Inverse::Begins(Beginning::Opaque),
    }
}

impl Inverter<'_> {
    /// Follows `wanted` back through the first `count` operations. `None` if they do not write it.
    pub fn invert(&self, wanted: Vec<Bytes>, count: usize) -> Option<Flow> {
        let mut flow = Flow { sources: wanted, ..Flow::default() };
        for (op, facts) in self.ops.iter().zip(self.facts).take(count).rev() {
            for bytes in std::mem::take(&mut flow.sources) {
                // An instruction reads memory before it writes it.
                let may_be_written = bytes.slot().is_some() || flow.written.is_none();
                let written = target(op, facts, bytes.slot()).filter(|_| may_be_written);
                match written.and_then(|written| bytes.split(&written)) {
                    Some((inside, rest)) if is_selected(op, facts, inside) => {
                        self.follow(op, facts, inside, rest, &mut flow)
                    }
                    _ => flow.sources.push(bytes),
                }
            }
        }
        flow.written?;
        let mut sources: Vec<Bytes> = Vec::new();
        for source in flow.sources {
            match source.slot() {
                Some(Slot::ZERO) => _ = flow.beginning.get_or_insert(Beginning::Constant),
                Some(Slot::RSP | Slot::FS_BASE | Slot::GS_BASE) => flow.beginning = Some(Beginning::Address),
                Some(slot) if slot.is_temporary() => flow.beginning = Some(Beginning::Opaque),
                _ if sources.contains(&source) => {}
                _ => sources.push(source),
            }
        }
        if flow.beginning == Some(Beginning::Contradiction) {
            sources.clear();
        }
        Some(Flow { sources, ..flow })
    }

    fn follow(&self, op: &Op, facts: &Facts, mut bytes: Bytes, rest: Option<Bytes>, flow: &mut Flow) {
        let is_plain = !matches!(op, Op::Special(_) | Op::Masked(_)) && bytes.slot() != Some(FLAGS);
        let offset = bytes.start.wrapping_sub(if bytes.slot().is_none() { facts.a } else { 0 });
        let actual = field(facts.result.filter(|_| is_plain), offset, bytes.length);
        let is_contradicted = actual.zip(bytes.value).is_some_and(|(actual, read)| actual != read);
        bytes.value = bytes.value.or(actual);
        if flow.written.is_none() {
            (flow.written, flow.rest) = (Some(bytes), rest);
        }
        flow.is_spill |= matches!(op, Op::Push { .. } | Op::Pop { .. });
        match self.inverse(op, facts, bytes) {
            _ if is_contradicted => flow.beginning = Some(Beginning::Contradiction),
            Inverse::Copy(source) => flow.sources.push(source),
            Inverse::Computed(sources) => {
                flow.is_computed = true;
                flow.sources.extend(sources);
            }
            Inverse::Begins(Beginning::Constant) => _ = flow.beginning.get_or_insert(Beginning::Constant),
            Inverse::Begins(beginning) => flow.beginning = Some(beginning),
        }
    }

    fn inverse(&self, op: &Op, facts: &Facts, bytes: Bytes) -> Inverse {
        let scalar = |slot, width: Width, value| Bytes::register(slot, width.bytes(), value);
        let load = |width: u64| match bytes.clipped(&(0..width)) {
            Some(low) if field(Some(facts.b), low.start, low.length) == Some(mask(low.length)) => {
                Inverse::Begins(Beginning::Uninitialised)
            }
            _ => extended(bytes, width, None, facts.a),
        };
        let stored = |src| Inverse::Copy(bytes.moved(Some(src), bytes.start.wrapping_sub(facts.a)));
        match *op {
            Op::Constant { .. } | Op::ClearUpperHalves => Inverse::Begins(Beginning::Constant),
            Op::Move { src, width, .. } => extended(bytes, width.bytes(), Some(src), 0),
            Op::SignExtend { src, from, .. } if bytes.start < from.bytes() => {
                extended(bytes, from.bytes(), Some(src), 0)
            }
            Op::SignExtend { src, from, .. } => Inverse::Computed(vec![scalar(src, from, None)]),
            Op::Insert { src, part, .. } => {
                Inverse::Copy(bytes.moved(Some(src), bytes.start - part.mask_and_shift().1 / 8))
            }
            Op::Address { address, width, .. } => {
                let base = address.base;
                let is_local = base == Slot::RSP || base == Slot::RBP && (self.has_frame_pointer)();
                let mut terms = terms(address, [facts.a, facts.b].map(|value| facts.result.map(|_| value)));
                terms.retain(|term| !is_local || term.slot() != Some(base));
                match terms.is_empty() {
                    true if is_local || base != Slot::ZERO => Inverse::Begins(Beginning::Address),
                    true => Inverse::Begins(Beginning::Constant),
                    false => Inverse::Computed(
                        terms.iter().filter_map(|term| term.clipped(&(0..width.bytes()))).collect(),
                    ),
                }
            }
            Op::Load { width, .. } => load(width.bytes()),
            Op::Pop { .. } => load(8),
            Op::VectorLoad { bytes: width, .. } => extended(bytes, width.into(), None, facts.a),
            Op::Store { src, .. }
            | Op::StoreIfUnchanged { src, .. }
            | Op::Push { src }
            | Op::VectorStore { src, .. } => stored(src),
            Op::Masked(moved) if facts.result.is_none() && moved.access != MaskedAccess::Operand => {
                Inverse::Begins(Beginning::Opaque)
            }
            Op::Masked(moved) if moved.access == MaskedAccess::Store => stored(moved.data),
            Op::Masked(moved) => extended(bytes, moved.bytes.into(), None, facts.a),
            Op::Arithmetic { op, width, a, b, .. } | Op::Binary { op, width, a, b, .. } => {
                binary(op, width, [a, b.slot], facts, bytes)
            }
            Op::Unary { width, a, .. } => Inverse::Computed(vec![scalar(a, width, None)]),
            Op::Divide { width, low, divisor, .. } => {
                Inverse::Computed(vec![scalar(low, width, None), scalar(divisor, width, None)])
            }
            Op::Select { a, b, .. } if facts.result.is_some() => {
                Inverse::Copy(bytes.moved(Some(if facts.a != 0 { a } else { b }), bytes.start))
            }
            Op::SetFlags { width, a, b, .. } => {
                Inverse::Computed(vec![scalar(a, width, None), scalar(b, width, None)])
            }
            Op::PatchFlags { src, .. } => Inverse::Computed(vec![scalar(src, Width::W64, None)]),
            Op::ReadFlags { .. } | Op::Condition { .. } => Inverse::Computed(vec![Bytes::flags()]),
            Op::Vector(ref op) => vector(op, bytes),
            Op::Special(Special::String(op)) => match (op.kind, bytes.slot()) {
                (StringKind::Move, None) => {
                    Inverse::Copy(bytes.moved(None, facts.b.wrapping_add(bytes.start - facts.a)))
                }
                (StringKind::Store, None) => {
                    let (offset, width) = ((bytes.start - facts.a) % op.width.bytes(), op.width.bytes());
                    extended(bytes.moved(Some(Slot::RAX), offset), width, Some(Slot::RAX), 0)
                }
                (StringKind::Load, Some(Slot::RAX)) => extended(bytes, op.width.bytes(), None, facts.b),
                (_, Some(slot @ (Slot::RSI | Slot::RDI))) => {
                    Inverse::Computed(vec![scalar(slot, Width::W64, None)])
                }
                _ => Inverse::Begins(Beginning::Opaque),
            },
            Op::Special(
                Special::Cpuid | Special::Xgetbv | Special::Timestamp { .. } | Special::Random { .. },
            ) => Inverse::Begins(Beginning::Processor),
            _ => Inverse::Begins(Beginning::Opaque),
        }
    }
}

/// False for bytes that a masked store leaves alone.
fn is_selected(op: &Op, facts: &Facts, bytes: Bytes) -> bool {
    match (*op, facts.result) {
        (Op::Masked(moved), Some(mask)) if bytes.slot().is_none() => {
            mask >> ((bytes.start - facts.a) / moved.lane.bytes()) & 1 != 0
        }
        _ => true,
    }
}
