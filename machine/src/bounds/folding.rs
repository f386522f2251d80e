//! Doubts an access outside an object, if the compiler may have meant another.
//!
//! Compilers fold constants into addresses. So `first + 8` can be the start of `second`, and `second - 1` the
//! last element of `first`. An *anchor* is the offset in the object at which an address was formed.

use std::ops::Range;

use cpu::ir::Anchor;
use iced_x86::{Decoder, DecoderOptions, FlowControl, Instruction, Mnemonic, OpKind, Register};
use loader::{Objects, Type};
use shadow::Guest;
use shadow::tags::Suspect;

use super::catalogue::Catalogue;
use super::frames::is_by_gcc;
use super::{Extent, Variable, statics};
use crate::unoptimised;

/// The longest element that an array of unknown type is taken to have.
const LARGEST_SCALAR: u64 = 16;
/// Code such as `*(text + length - 4)` commonly steps back this many bytes.
const USUAL_STEP_BACK: u64 = 8;
/// A folded constant seldom leads further than this outside its array.
const LONGEST_STEP: u64 = 64;
/// Arrays that lie deeper in a type are not looked for.
const DEEPEST_ARRAY: u32 = 8;

/// What a function's code says of one of its locals.
#[derive(Clone, Copy, Default)]
pub(super) struct Doubts {
    /// An array, a record or something nameless ends where it starts.
    pub follows_object: bool,
    /// See [`may_fold_index`].
    pub has_folded_index: bool,
}

/// Whether LLVM's code starts by indexing, and may have folded the constant of `array[i - 4]` into the address.
/// Unoptimised, it does that in the blocks that end with a `switch`, or with a call that can unwind.
pub(super) fn may_fold_index(code: impl Iterator<Item = Instruction>) -> bool {
    let is_straight = |at: &Instruction| {
        matches!(at.flow_control(), FlowControl::Next | FlowControl::Call | FlowControl::IndirectCall)
    };
    let (mut last_test, mut is_indexed) = (Instruction::default(), false);
    for (position, at) in code.enumerate() {
        let adds = at.mnemonic() == Mnemonic::Add && at.op1_kind() == OpKind::Register;
        is_indexed |= position == 0 && at.memory_index() != Register::None || position <= 2 && adds;
        if position > 2 && !is_indexed {
            return false;
        } else if !is_straight(&at) {
            // Any other condition ends with a comparison, or with a test of one bit.
            let switches = match last_test.mnemonic() {
                Mnemonic::Cmp | Mnemonic::Ucomiss | Mnemonic::Ucomisd => false,
                Mnemonic::Test => last_test.op1_kind() == OpKind::Register,
                _ => true,
            };
            return is_indexed
                && (at.near_branch_target() == at.next_ip() || at.is_jcc_short_or_near() && switches);
        } else if at.mnemonic() != Mnemonic::Mov {
            last_test = at;
        }
    }
    false
}

/// The running function's code, from the present instruction on.
fn code_ahead<'a>(
    guest: &'a Guest,
    objects: &Objects,
) -> Option<(Range<u64>, impl Iterator<Item = Instruction> + use<'a>)> {
    let pc = guest.cpu.rip;
    let function = objects.at(pc)?.function_at(pc)?;
    let rest = guest.memory.bytes(pc, function.end.checked_sub(pc)?).ok()?;
    Some((function, Decoder::with_ip(64, rest, pc, DecoderOptions::NONE).into_iter()))
}

pub(super) struct Stray<'a> {
    pub extent: &'a Extent,
    /// The first byte that is outside it.
    pub address: u64,
    pub access: Suspect,
    pub anchors: &'a [u32],
    /// If the running block formed the address.
    pub index: Option<Anchor>,
}

/// The variable that the access has landed in.
struct Neighbour {
    range: Range<u64>,
    of_type: Option<Type>,
}

fn element_size(of_type: Type) -> Option<u64> {
    let (_, lengths) = of_type.array()?;
    of_type.size()?.checked_div((*lengths.first()?)?)
}

/// An access of `size` bytes, at `distance` from its anchor.
#[derive(Clone, Copy)]
struct Indexing {
    size: u64,
    distance: u64,
}

impl Indexing {
    /// Whether indexing one of a type's arrays could make it, from an anchor at `offset`.
    fn fits(self, of_type: Type, offset: u64, depth: u32) -> bool {
        let Some(depth) = depth.checked_sub(1) else { return false };
        let Some((element, lengths)) = of_type.array() else {
            let mut holders = of_type.members().iter().filter(|member| member.bits.contains(&(8 * offset)));
            return holders.any(|member| self.fits(member.of_type, offset - member.bits.start / 8, depth));
        };
        let Some(stride) = element.size().filter(|&stride| stride > 0) else { return false };
        let row = lengths.last().copied().flatten().unwrap_or(u64::MAX).saturating_mul(stride);
        let is_in_first = offset.checked_rem(row).unwrap_or(offset) + self.size <= stride;
        let is_compound = element.is_record() || element.array().is_some();
        is_in_first && self.distance.is_multiple_of(stride) && (is_compound || self.size == stride)
            || self.fits(element, offset % stride, depth)
    }
}

impl Neighbour {
    fn may_be_indexed(&self) -> bool {
        self.of_type.is_none_or(|of_type| of_type.array().is_some() || of_type.is_record())
    }
}

impl Stray<'_> {
    pub fn is_sure(&self, guest: &Guest, objects: &Objects, catalogue: &Catalogue) -> bool {
        let (range, pc) = (&self.extent.range, guest.cpu.rip);
        let type_of = |extent: &Extent| match extent.variable {
            Variable::Local(local) => Some(local.variable.of_type),
            Variable::Global(symbol) | Variable::ThreadLocal(symbol) => {
                statics::declaration(symbol, extent, objects, [pc].into_iter())
                    .map(|variable| variable.of_type)
            }
            Variable::Allocated(_) => None,
        };
        let neighbour = match self.extent.variable {
            Variable::Allocated(_) => return true,
            Variable::Local(local) => {
                let is_in_leeway = self.address >= range.end
                    && self.access.address.saturating_add(self.access.size) - range.end
                        <= local.leeway(guest, objects);
                if is_in_leeway || !local.is_own_object() {
                    return false;
                }
                // gcc adds a constant to a local's address in an instruction of its own.
                if objects.at(local.pc).is_some_and(|object| is_by_gcc(object, local.pc)) {
                    return true;
                }
                local.neighbour(self.address.wrapping_sub(range.start) as i64).map(|(offsets, of_type)| {
                    Neighbour {
                        range: range.start.wrapping_add_signed(offsets.start)
                            ..range.start.wrapping_add_signed(offsets.end),
                        of_type,
                    }
                })
            }
            Variable::Global(_) | Variable::ThreadLocal(_) => {
                let other = catalogue.statics.at(guest, self.address);
                other.map(|other| Neighbour { of_type: type_of(&other), range: other.range })
            }
        };
        let is_local = matches!(self.extent.variable, Variable::Local(_));
        if self.index.is_some() && !is_local && !unoptimised::is_at(guest, objects, pc) {
            return self.is_sure_when_optimised(guest, objects, neighbour.is_some());
        }
        let is_by_llvm = objects.at(pc).is_some_and(|object| !is_by_gcc(object, pc));
        let own_type = type_of(self.extent);
        if is_by_llvm && neighbour.as_ref().is_some_and(|other| self.may_index(other, own_type)) {
            return false;
        }
        if self.address < range.start {
            // An address at the start may be the end of what comes before, which may have no name.
            let follows_gap = || match self.extent.variable {
                Variable::Local(local) => !local.doubts.follows_object,
                _ => self.is_writable(guest) && catalogue.statics.at(guest, range.start - 1).is_none(),
            };
            return !self.anchors.contains(&0)
                || self.index.is_some_and(|index| !index.may_count_down)
                || follows_gap();
        }
        let is_folded = || match self.extent.variable {
            Variable::Local(local) => local.doubts.has_folded_index,
            _ => {
                self.index.is_some_and(|index| index.is_displacement)
                    && is_by_llvm
                    && code_ahead(guest, objects).is_some_and(|(_, code)| may_fold_index(code))
            }
        };
        if neighbour.as_ref().is_some_and(Neighbour::may_be_indexed) && is_folded() {
            return false;
        }
        let own_element = own_type.and_then(element_size);
        !self.anchors.iter().any(|&anchor| self.may_precede(anchor.into(), own_element, neighbour.as_ref()))
    }

    /// Whether the index may be the neighbour's. LLVM folds the constant of `*(array + i - 4)` in any block.
    fn may_index(&self, neighbour: &Neighbour, own_type: Option<Type>) -> bool {
        let (Some(anchor), Suspect { address, size, .. }) = (self.index, self.access) else { return false };
        let is_inside =
            neighbour.range.start <= address && address.saturating_add(size) <= neighbour.range.end;
        let formed = self.extent.range.start + u64::from(anchor.offset);
        let indexing = Indexing { size, distance: address.abs_diff(formed) };
        // Code that names a variable has debug info for it, if it has any.
        let is_own = own_type.map_or(neighbour.of_type.is_none(), |own| {
            indexing.fits(own, anchor.offset.into(), DEEPEST_ARRAY)
        });
        let (own, other) = (&self.extent.range, &neighbour.range);
        let (step_back, step_on) = (other.start.wrapping_sub(formed), formed.wrapping_sub(other.end));
        // An overrun mostly starts at the first element outside, and an index of the neighbour anywhere.
        let reach = own_type.and_then(element_size).unwrap_or(LARGEST_SCALAR);
        let is_far = address.saturating_add(reach) < own.start || address >= own.end + reach;
        let is_likely = step_back <= USUAL_STEP_BACK || is_far && step_back.min(step_on) <= LONGEST_STEP;
        is_inside && neighbour.may_be_indexed() && (!is_own || is_likely)
    }

    /// Whether an address that was formed at `anchor` may be meant as one before the start of something.
    fn may_precede(&self, anchor: u64, own_element: Option<u64>, neighbour: Option<&Neighbour>) -> bool {
        let range = &self.extent.range;
        let is_past_first = anchor > 0 && own_element.is_none_or(|size| anchor >= size);
        let Some(neighbour) = neighbour else {
            return is_past_first && range.end - range.start - anchor <= LARGEST_SCALAR;
        };
        let distance = neighbour.range.start.saturating_sub(range.start + anchor);
        match neighbour.of_type {
            Some(of_type) => match element_size(of_type) {
                Some(size) => distance == size || is_past_first && own_element.is_some(),
                None => is_past_first && distance <= LARGEST_SCALAR,
            },
            None => distance <= LARGEST_SCALAR || is_past_first,
        }
    }

    /// Constants, which have no symbols, lie elsewhere.
    fn is_writable(&self, guest: &Guest) -> bool {
        guest.memory.mappings.at(self.extent.range.start).is_some_and(|mapping| mapping.is_writable())
    }

    /// Optimisers fold any constant into a displacement, and into the address that a loop starts from.
    fn is_sure_when_optimised(&self, guest: &Guest, objects: &Objects, is_in_neighbour: bool) -> bool {
        const LARGEST_PADDING: u64 = 32;
        let (range, pc) = (&self.extent.range, guest.cpu.rip);
        let distance =
            if self.address < range.start { range.start - self.address } else { self.address - range.end };
        // They also widen loads, and read whole vectors.
        let Suspect { address, size, write, .. } = self.access;
        if !write && (address != self.address || size > 8) {
            return false;
        }
        if !is_in_neighbour && distance < LARGEST_PADDING && self.is_writable(guest) {
            return true;
        }
        let is_in_loop = || {
            let (function, mut code) = code_ahead(guest, objects)?;
            Some(
                code.any(|at| !at.is_call_near() && (function.start..=pc).contains(&at.near_branch_target())),
            )
        };
        self.address >= range.end
            && range.end - range.start > LARGEST_SCALAR
            && self.index.is_some_and(|index| !index.is_displacement)
            && is_in_loop() == Some(false)
    }
}
