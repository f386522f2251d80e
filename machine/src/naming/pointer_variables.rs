//! Finds the variables that hold the pointer from which an address was computed, where the code did
//! not load it from one. Optimised code keeps many variables in one register, so they may disagree.

use std::cmp::Reverse;

use loader::{Piece, Storage, Variable};

use super::code::{Atom, Definition, Point, Sum};
use super::context::{Context, dwarf_register};
use super::data::{Extent, Home, Object, Part, Probe, Target};
use super::pointers::{Access, Followed, Pointer};

/// The name that one variable gives the bits.
struct Candidate {
    part: Part,
    target: Target,
    /// From the pointer to the access.
    offset: Sum,
    inlining: usize,
}

impl Candidate {
    /// Inlined code sees only its own variables. Among those, a member says more than an index, and a
    /// near pointer more than a far one.
    fn rank(&self) -> impl Ord + use<> {
        let is_raw_scalar = self.target.extent == Extent::Unknown && !self.target.of_type.is_record();
        (Reverse(self.inlining), is_raw_scalar, self.offset.terms.len(), self.offset.constant)
    }

    /// Two types at one address mean that the memory was reused, and nothing says which is current.
    fn disputes(&self, best: &Self) -> bool {
        let (own, other) = (&self.part, &best.part);
        let is_vague = self.target.of_type.size() == Some(1)
            || own.object.expression.member.is_none() && self.offset.constant == 0;
        let encloses =
            own.bits.start <= other.bits.start && own.bits.end >= other.bits.end && own.bits != other.bits;
        (self.inlining, &self.offset) == (best.inlining, &best.offset)
            && !is_vague
            && !encloses
            && !own.agrees_with(other)
    }
}

impl Context<'_> {
    /// Tries the pointers that variables hold. Returns whether they settle the matter.
    pub fn try_variables(&self, access: &Access, sum: &Sum, followed: &mut Followed) -> bool {
        let frame = sum.bases().map(Atom::frame).min().unwrap_or(access.point.frame);
        // Code that has a variable in memory reads it from there, so after a cast any other is just a copy.
        let may_be_stored = !followed.was_cast;
        let variables = self.locals(frame, self.frames[frame].address);
        let mut found = Vec::new();
        for variable in variables.filter(|variable| may_be_stored || !variable.has_one_place()) {
            for pointer in self.register_pointers(variable, frame, access, sum) {
                let (offset, target) = (sum.clone().plus(-1, &pointer.value), pointer.target);
                let named = self.weigh(access, sum, pointer, followed).zip(target);
                found.extend(named.map(|(part, target)| Candidate {
                    part,
                    target,
                    offset,
                    inlining: variable.inlining,
                }));
            }
        }
        // Of two types at one address, the one that is read as the code reads it is the current one.
        let fits = |candidate: &Candidate| candidate.part.fits(&access.probe);
        if found.iter().any(|candidate| fits(candidate) && candidate.part.object.expression.member.is_some())
        {
            found.retain(fits);
        }
        let Some(best) = found.iter().min_by_key(|candidate| candidate.rank()) else { return false };
        followed.was_cast = true;
        followed.part = Some(best.part.clone()).filter(|_| !found.iter().any(|other| other.disputes(best)));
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
}
