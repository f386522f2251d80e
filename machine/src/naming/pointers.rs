//! Names memory by the pointer that the code really read through.
//!
//! An address is a pointer plus an offset. The pointer is a variable, or was itself loaded from memory
//! that can be named. If its type does not reach the bytes, as after a cast, the same value is tried
//! as it was earlier: before it was stored in that variable, or passed to this function.

use iced_x86::Register;
use loader::{Kind, Piece, Storage, Type, Variable};

use super::code::{Atom, Definition, Location, Point, Sum};
use super::context::{Context, dwarf_register};
use super::data::{Expression, Extent, Home, Object, Part, Probe, Reached, Target};
use super::search::{RawPointers, Search};

/// Pointers in one name, and earlier forms of one pointer, that are tried.
const LONGEST_CHAIN: usize = 6;
const MOST_EARLIER_SUMS: usize = 24;

/// A read of memory that is to be named.
#[derive(Clone)]
pub struct Access {
    /// The instruction, and the address that it computed.
    pub point: Point,
    pub sum: Sum,
    /// The address itself, if it is known.
    pub address: Option<u64>,
    /// The address was found by the bits' origin alone, which blocks from one allocation site share.
    pub is_guess: bool,
    pub probe: Probe,
    /// How many pointers the name has followed already.
    pub chain: usize,
}

/// Something that holds a pointer.
struct Pointer {
    holder: Object,
    /// `None` for a pointer to `void`.
    target: Option<Target>,
    value: Sum,
}

/// What following an address back to its pointers found.
#[derive(Default)]
struct Followed {
    part: Option<Part>,
    /// An element of a raw pointer that may not be an array.
    unproven: Option<(Reached, Type)>,
    /// A pointer had a name, but its type does not describe the bytes.
    was_cast: bool,
    /// The forms that the address was tried in.
    sums: Vec<Sum>,
}

impl Context<'_> {
    pub fn name_access(&self, access: &Access) -> Option<Part> {
        let certain = access.address.filter(|_| !access.is_guess);
        let holder = certain.and_then(|address| self.holder(address, access.probe, Some(access.point)));
        if holder.is_some() && access.sum.terms.is_empty() {
            return holder;
        }
        let followed = self.follow(access);
        match (holder, followed.part.clone()) {
            // A variable's bytes may be storage for another type, or its slot may hold a temporary.
            (Some(held), Some(part))
                if part.object.expression.member.is_some() && !part.agrees_with(&held) =>
            {
                Some(part)
            }
            (Some(part), _) | (None, Some(part)) => Some(part),
            (None, None) => self.name_without_pointer(access, followed),
        }
    }

    fn name_without_pointer(&self, access: &Access, followed: Followed) -> Option<Part> {
        let last = followed.sums.last()?;
        let result = last.bases().filter(|_| !followed.was_cast).find_map(|atom| self.call_result(atom));
        let by_call = result
            .and_then(|pointer| self.try_pointer(access, last, &pointer))
            .filter(|reached| reached.index == 0);
        let is_from_call = last.bases().any(|atom| self.call_behind(atom).is_some());
        let is_from_caller =
            last.bases().any(|atom| matches!(atom, Atom::Register { definition: Definition::Entry, .. }));
        let is_untyped = followed.was_cast || last.terms.is_empty() || is_from_caller || is_from_call;
        let raw = if is_untyped && by_call.is_none() { RawPointers::Never } else { RawPointers::Related };
        let found = access.address.and_then(|address| {
            let related = self.addresses_behind(vec![access.sum.clone()]);
            self.search(&Search { address, probe: access.probe, related, raw, is_guess: access.is_guess })
        });
        let found =
            found.filter(|found| by_call.as_ref().is_none_or(|by_call| by_call.part.agrees_with(found)));
        let element = || {
            let (Reached { part, pointer, .. }, element) = followed.unproven?;
            let is_array = self.is_used_as_array(&followed.sums, element)
                || pointer.is_some_and(|start| self.looks_like_array(start, element));
            is_array.then_some(part)
        };
        found
            .or_else(element)
            .or_else(|| self.by_stored_pointer(access, last))
            .or(by_call.map(|reached| reached.part).filter(|part| part.object.expression.member.is_some()))
    }

    fn follow(&self, access: &Access) -> Followed {
        let mut followed = Followed::default();
        let mut sum = Some(access.sum.clone());
        while let Some(current) = sum.take().filter(|_| followed.sums.len() < MOST_EARLIER_SUMS) {
            followed.sums.push(current.clone());
            // A pointer that is read from its own variable needs no other name.
            let is_from_slot = |atom| matches!(atom, Atom::Loaded(load) if Location::slot(&self.instruction(load)).is_some());
            let is_settled = self.try_loads(
                access,
                &current,
                current.bases().filter(|&atom| is_from_slot(atom)),
                &mut followed,
            ) || self.try_variables(access, &current, &mut followed)
                || self.try_loads(
                    access,
                    &current,
                    current.bases().filter(|&atom| !is_from_slot(atom)),
                    &mut followed,
                );
            if is_settled {
                break;
            }
            sum = current.bases().find_map(|atom| self.substituted(&current, atom));
        }
        followed
    }

    /// Tries the pointers that were loaded from memory. Returns whether one settles the matter.
    fn try_loads(
        &self,
        access: &Access,
        sum: &Sum,
        atoms: impl Iterator<Item = Atom>,
        followed: &mut Followed,
    ) -> bool {
        let mut pointers = atoms.filter_map(|atom| self.loaded_pointer(atom, access.chain));
        followed.part = pointers.find_map(|pointer| self.weigh(access, sum, pointer, followed));
        followed.part.is_some()
    }

    /// `sum` with an earlier form of one of its atoms.
    fn substituted(&self, sum: &Sum, atom: Atom) -> Option<Sum> {
        let (earlier, is_certain) = self.earlier_sum(atom)?;
        let is_same = match (self.value_of(atom), self.evaluate(&earlier)) {
            _ if is_certain => true,
            (Some(now), Some(then)) => now == then,
            _ => false,
        };
        is_same.then(|| sum.clone().plus(-1, &atom.into()).plus(1, &earlier))
    }

    /// The part that a pointer's type gives the bits, unless that takes a guess.
    fn weigh(&self, access: &Access, sum: &Sum, pointer: Pointer, followed: &mut Followed) -> Option<Part> {
        let Some((reached, target)) = self.try_pointer(access, sum, &pointer).zip(pointer.target) else {
            followed.was_cast = true;
            return None;
        };
        let is_proven = reached.index == 0 || target.extent != Extent::Unknown || !target.of_type.is_record();
        if is_proven || is_indexed(&sum.clone().plus(-1, &pointer.value), &target) {
            return Some(reached.part);
        }
        followed.was_cast = true;
        if followed.unproven.is_none() && reached.part.is_read_as_member(&access.probe) {
            followed.unproven = Some((reached, target.of_type));
        }
        None
    }

    fn try_pointer(&self, access: &Access, sum: &Sum, pointer: &Pointer) -> Option<Reached> {
        let (target, offset) = (pointer.target.as_ref()?, sum.clone().plus(-1, &pointer.value));
        let (start, distance) = match (offset.as_constant(), access.address) {
            (Some(distance), Some(address)) => (Some(address.wrapping_sub(distance)), distance),
            (Some(distance), None) => (None, distance),
            (None, address) => match (self.evaluate(&pointer.value), address) {
                (Some(start), Some(address)) => (Some(start), address.wrapping_sub(start)),
                // Memory that is read again may have changed, so an index counts only if the address bears it out.
                (None, Some(address)) if !access.is_guess => {
                    self.evaluate(&offset).map(|distance| (Some(address.wrapping_sub(distance)), distance))?
                }
                _ => return None,
            },
        };
        let block = |address: Option<u64>| Some(self.block(address?)?.start);
        if block(access.address) != block(start) && offset.as_constant().is_none() {
            return None;
        }
        let probe = access.probe.moved(distance as i64)?;
        let reached = self.reach(&pointer.holder, target, start, probe, is_indexed(&offset, target))?;
        // Code does not test padding, so the bytes are some other type's.
        Some(reached).filter(|reached| !reached.part.is_padding || probe.loaded == 0)
    }

    /// Tries the pointers that variables hold in registers. Returns whether they settle the matter.
    fn try_variables(&self, access: &Access, sum: &Sum, followed: &mut Followed) -> bool {
        let frame = sum.bases().map(Atom::frame).min().unwrap_or(access.point.frame);
        let mut found: Vec<_> = Vec::new();
        // Code that has a variable in memory reads it from there, so after a cast any other is just a copy.
        let may_be_stored = !followed.was_cast;
        let is_candidate = |variable: &&Variable| may_be_stored || !variable.has_one_place();
        for variable in self.locals(frame, self.frames[frame].address).filter(is_candidate) {
            for pointer in self.register_pointers(variable, frame, access, sum) {
                let (offset, target) = (sum.clone().plus(-1, &pointer.value), pointer.target);
                let part = self.weigh(access, sum, pointer, followed);
                found
                    .extend(part.zip(target).map(|(part, target)| (variable.inlining, offset, part, target)));
            }
        }
        // Code that is inlined sees only its own variables. Among those, a member says more than an index.
        let rank = |(inlining, offset, _, target): &(usize, Sum, Part, Target)| {
            let is_raw_scalar = target.extent == Extent::Unknown && !target.of_type.is_record();
            (
                std::cmp::Reverse(*inlining),
                is_raw_scalar,
                offset.terms.len(),
                (offset.constant as i64) < 0,
                offset.constant,
            )
        };
        found.sort_by_key(rank);
        // Of two types at one address, the one that is read as the code reads it is the current one.
        if found
            .iter()
            .any(|(_, _, part, _)| part.fits(&access.probe) && part.object.expression.member.is_some())
        {
            found.retain(|(_, _, part, _)| part.fits(&access.probe));
        }
        let Some((inlining, offset, best, _)) = found.first() else { return false };
        // Two types at one address mean that the memory was reused, and nothing says which is current.
        let disputes = |(other_inlining, other_offset, other, target): &(usize, Sum, Part, Target)| {
            let is_vague = target.of_type.size() == Some(1)
                || other.object.expression.member.is_none() && offset.constant == 0;
            let is_nested = other.bits.start <= best.bits.start
                && other.bits.end >= best.bits.end
                && other.bits != best.bits;
            (other_inlining, other_offset) == (inlining, offset)
                && !is_vague
                && !is_nested
                && !other.agrees_with(best)
        };
        followed.was_cast = true;
        followed.part = Some(best.clone()).filter(|_| !found.iter().any(disputes));
        true
    }

    /// The pointers in a variable's registers that `sum` was computed from.
    fn register_pointers(
        &self,
        variable: &'static Variable,
        frame: usize,
        access: &Access,
        sum: &Sum,
    ) -> Vec<Pointer> {
        let Some(now) = self.now(frame) else { return Vec::new() };
        let own = Some(access.point).filter(|point| point.frame == frame).unwrap_or(now);
        // The debug info may have lost the variable by the time of the access.
        let is_lost = self.pieces(variable, frame, Some(own)).is_empty();
        let starts =
            sum.bases().filter(|atom| is_lost && atom.frame() == frame).map(|atom| self.start_of(atom));
        let count = self.code(frame).instructions.len();
        let soon_after =
            |start: Point| (start.index..count.min(start.index + 4)).map(move |index| Point { frame, index });
        let points = [own, now].into_iter().chain(starts.flat_map(soon_after));
        let is_in_sum = |value: &Sum| {
            value.terms.iter().all(|term| sum.terms.contains(term))
                && value.terms.is_empty() == sum.terms.is_empty()
        };
        let pointer = |(offset, value): (u64, Sum)| {
            let probe = Probe::POINTER.moved(offset as i64).filter(|_| is_in_sum(&value))?;
            let pointer = self.pointer_in(
                self.part(Object::of(variable, Home::Unknown), variable.of_type.size()?, probe)?,
                value,
            )?;
            // Any constant differs from the address by some other constant.
            let size = pointer.target.and_then(|target| target.of_type.size()).unwrap_or(0);
            (!sum.terms.is_empty() || sum.constant.wrapping_sub(pointer.value.constant) < size)
                .then_some(pointer)
        };
        let at = |point| {
            let pieces = self.pieces(variable, frame, Some(point)).into_iter();
            pieces.flat_map(|piece| self.words(point, &piece, access, sum)).filter_map(pointer).collect()
        };
        points.map(at).find(|pointers: &Vec<_>| !pointers.is_empty()).unwrap_or_default()
    }

    /// The words of a piece whose values the code tells, by their offsets in the variable.
    fn words(&self, point: Point, piece: &Piece, access: &Access, sum: &Sum) -> Vec<(u64, Sum)> {
        /// Enough for a slice, a vector, or a record of one.
        const LARGEST: u64 = 64;
        let (start, size) = (piece.bits.start / 8, (piece.bits.end - piece.bits.start) / 8);
        let Storage::Memory(address) = piece.storage else {
            return self
                .storage_sum(point, piece.storage)
                .filter(|_| size == 8)
                .map(|value| (start, value))
                .into_iter()
                .collect();
        };
        // Code goes on using a value's register, or a temporary, after storing it in its variable.
        let stored = |offset: u64| {
            let address = address.wrapping_add(offset);
            let (store, spans_call) = self.store_to_variable(point, address, 8)?;
            let value = self.operand_sum(store, 1).filter(|value| !value.terms.is_empty())?;
            let by_address =
                || Some(access.address?.wrapping_sub(self.evaluate(&sum.clone().plus(-1, &value))?));
            let is_current = !spans_call
                || self
                    .evaluate(&value)
                    .or_else(by_address)
                    .is_some_and(|value| self.read(address, 8) == Some(value));
            is_current.then_some((start + offset, value))
        };
        (0..size / 8).filter(|_| size <= LARGEST).filter_map(|word| stored(8 * word)).collect()
    }

    /// The value of a variable that is not in memory.
    pub fn storage_sum(&self, point: Point, storage: Storage) -> Option<Sum> {
        let general = |number| dwarf_register(number).filter(|register| register.is_gpr());
        match storage {
            Storage::Register { number, shift: 0 } => Some(self.register_sum(point, general(number)?)),
            Storage::Sum { number, addend } => {
                Some(self.register_sum(point, general(number)?).offset(addend as u64))
            }
            Storage::EntryValue { number } => Some(
                Atom::Register {
                    frame: point.frame,
                    register: general(number)?,
                    definition: Definition::Entry,
                }
                .into(),
            ),
            Storage::Value(value) => Some(value.into()),
            Storage::Register { .. } | Storage::Memory(_) => None,
        }
    }

    fn pointer_in(&self, part: Part, value: Sum) -> Option<Pointer> {
        let target = part.pointer_target(&self.layout(part.object.of_type));
        (target.is_some() || part.object.of_type.is_pointer()).then_some(Pointer {
            holder: part.object,
            target,
            value,
        })
    }

    /// The pointer that an instruction's memory operand holds, as `value`.
    fn pointer_at(&self, point: Point, value: Atom, chain: usize) -> Option<Pointer> {
        if chain == LONGEST_CHAIN || self.instruction(point).memory_size().size() != 8 {
            return None;
        }
        let sum = self.address_sum(point);
        let address = self.evaluate(&sum);
        let access = Access { point, sum, address, is_guess: false, probe: Probe::POINTER, chain: chain + 1 };
        self.pointer_in(self.nested(|| self.name_access(&access))?, value.into())
    }

    fn loaded_pointer(&self, atom: Atom, chain: usize) -> Option<Pointer> {
        let Atom::Loaded(load) = atom else { return None };
        self.pointer_at(load, atom, chain)
    }

    /// Optimised code goes on using a pointer's register after it has stored the pointer.
    fn by_stored_pointer(&self, access: &Access, sum: &Sum) -> Option<Part> {
        let stored = |atom: Atom| {
            let value = self.value_of(atom).filter(|_| access.chain < 2)?;
            self.stores_of(atom).into_iter().find_map(|store| {
                self.evaluate(&self.address_sum(store))
                    .filter(|&address| self.read(address, 8) == Some(value))?;
                let pointer = self.pointer_at(store, atom, access.chain + 1)?;
                self.weigh(access, sum, pointer, &mut Followed::default())
            })
        };
        sum.bases().find_map(stored)
    }

    /// What one of the user's functions returned, as `function(...)`.
    fn result(&self, call: Point) -> Option<Object> {
        let callee = self.callee(&self.instruction(call)).filter(|&callee| self.is_users(callee))?;
        let function = self.described_function(callee)?;
        let expression = Expression::from(format!("{}(...)", function.name()?));
        Some(Object { expression, of_type: function.return_type()?, home: Home::Unknown, variable: None })
    }

    /// The part of a function's result that was in `register`.
    pub fn result_part(&self, call: Point, register: Register, probe: Probe) -> Option<Part> {
        let result = self.result(call)?;
        let (of_type, size) = (result.of_type, result.of_type.size()?);
        // Rust does not say how it returns a record.
        if size > 16 || of_type.is_rust() && of_type.is_record() {
            return None;
        }
        // Each eight bytes go in the next vector register if they are all floats, or else the next general one.
        let is_floats = |word: u64| {
            let members = of_type
                .nested_members()
                .filter(|member| member.bits.start < 64 * (word + 1) && member.bits.end > 64 * word);
            let types = members.map(|member| member.of_type).chain([of_type]);
            let mut scalars = types
                .map(|inner| inner.array().map_or(inner, |(element, _)| element))
                .filter(|inner| !inner.is_record());
            scalars.all(|scalar| scalar.kind() == Kind::Float)
        };
        let mut words =
            (0..size.div_ceil(8)).filter(|&word| is_floats(word) == register.is_vector_register());
        let word = words.nth(usize::from(matches!(register, Register::RDX | Register::ZMM1)))?;
        self.part(result, size, probe.moved(8 * word as i64)?).filter(|part| !part.is_padding)
    }

    fn call_result(&self, atom: Atom) -> Option<Pointer> {
        let Atom::Register { register: Register::RAX, .. } = atom else { return None };
        let holder = self.result(self.call_behind(atom)?).filter(|result| result.of_type.is_pointer())?;
        Some(Pointer { target: Some(self.layout(holder.of_type).target?), holder, value: atom.into() })
    }
}

/// Whether an offset steps through whole elements, and stays within one.
fn is_indexed(offset: &Sum, target: &Target) -> bool {
    let size = target.of_type.size().unwrap_or(0);
    let steps = |&(atom, multiple): &(Atom, i64)| match atom {
        // An unrolled loop takes several elements at a time.
        Atom::Trips { .. } => multiple.unsigned_abs().checked_rem(size) == Some(0),
        _ => multiple.unsigned_abs() == size,
    };
    let last = target.of_type.members().last().and_then(|last| last.of_type.array()?.0.size());
    let is_tail = target.of_type.is_open_ended() && last == Some(size);
    offset.constant < size && offset.terms.iter().any(steps) && !is_tail
}
