//! Names memory by the pointer that the code really read through.
//!
//! An address is a pointer plus an offset. The pointer is a variable, or was itself loaded from memory
//! that can be named. If its type does not reach the bytes, as after a cast, the same value is tried
//! as it was earlier: before it was stored in that variable, or passed to this function.

use loader::Type;

use super::code::{Atom, Definition, Location, Point, Sum};
use super::context::Context;
use super::data::{Extent, Object, Part, Probe, Reached, Target};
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
pub struct Pointer {
    pub holder: Object,
    /// `None` for a pointer to `void`.
    pub target: Option<Target>,
    pub value: Sum,
}

/// What following an address back to its pointers found.
#[derive(Default)]
pub struct Followed {
    pub part: Option<Part>,
    /// An element of a raw pointer that may not be an array.
    unproven: Option<(Reached, Type)>,
    /// A pointer had a name, but its type does not describe the bytes.
    pub was_cast: bool,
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
            let (from_slots, others): (Vec<_>, Vec<_>) =
                current.bases().partition(|&atom| self.is_from_slot(atom));
            let is_settled = self.try_loads(access, &current, &from_slots, &mut followed)
                || self.try_variables(access, &current, &mut followed)
                || self.try_loads(access, &current, &others, &mut followed);
            if is_settled {
                break;
            }
            sum = current.bases().find_map(|atom| self.substituted(&current, atom));
        }
        followed
    }

    fn is_from_slot(&self, atom: Atom) -> bool {
        matches!(atom, Atom::Loaded(load) if Location::slot(&self.instruction(load)).is_some())
    }

    /// Tries the pointers that were loaded from memory. Returns whether one settles the matter.
    fn try_loads(&self, access: &Access, sum: &Sum, atoms: &[Atom], followed: &mut Followed) -> bool {
        let mut pointers = atoms.iter().filter_map(|&atom| self.loaded_pointer(atom, access.chain));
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
    pub fn weigh(
        &self,
        access: &Access,
        sum: &Sum,
        pointer: Pointer,
        followed: &mut Followed,
    ) -> Option<Part> {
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
        // Code does not test padding, or read a raw array's element in parts, so the bytes are another type's.
        let is_raw_element =
            reached.index != 0 && target.extent == Extent::Unknown && !target.of_type.is_record();
        let is_cast = reached.part.is_padding && probe.loaded > 0
            || is_raw_element && !reached.part.is_read_as_member(&probe);
        (!is_cast).then_some(reached)
    }

    pub fn pointer_in(&self, part: Part, value: Sum) -> Option<Pointer> {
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
