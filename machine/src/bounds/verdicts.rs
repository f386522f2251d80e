//! Judges the accesses that inline checks could not pass. Where there is any doubt, the check is relaxed.

use cpu::Slot;
use cpu::ir::{Anchor, HANDED, LABEL_CELL, TO_CALLEE};
use loader::{CodeAddress, Objects};
use report::Death;
use shadow::Guest;
use shadow::layout::HEAP;
use shadow::tags::{ID_SHIFT, Reason, Suspect, UNLIMITED, Verdict};

use super::catalogue::{Kind, LARGEST};
use super::folding::Stray;
use super::lifetimes::{self, Life};
use super::locals::{Holder, frame_holding};
use super::{Bounds, Extent, Variable};

/// A pointer that is further than this from its object has more likely been moved to another on purpose.
const FARTHEST: u64 = 1 << 20;
const DEEPEST_FRAME: usize = 256;

/// What is wrong with an access, and the first address that it is wrong for.
pub enum Violation {
    Variable { address: u64, extent: Extent, death: Option<Death> },
    ReturnAddress { address: u64, frame: CodeAddress },
}

impl Violation {
    pub fn address(&self) -> u64 {
        match *self {
            Violation::Variable { address, .. } | Violation::ReturnAddress { address, .. } => address,
        }
    }
}

/// The tag that the caller of a replaced function has passed with this pointer.
#[inline]
pub fn argument_tag(guest: &Guest, pointer: u64) -> Option<u64> {
    let (cells, label) = (&guest.cpu.tag_cells, guest.cpu.tag_cells[usize::from(LABEL_CELL)] as u32);
    let is_it = |&at: &usize| label >> at & 1 != 0 && guest.cpu.get(HANDED[at]) == pointer;
    (label >> 8 == TO_CALLEE >> 8).then(|| (0..2).find(is_it))?.map(|at| cells[at]).filter(|&tag| tag != 0)
}

/// Whether the lock of a tag admits a range.
#[inline]
pub fn admits(guest: &Guest, tag: u64, start: u64, length: u64) -> bool {
    let (room, offset) = (guest.memory.room(tag), u64::from(start.wrapping_sub(tag) as u32));
    room < LARGEST && offset.saturating_add(length) <= room
}

impl Bounds {
    pub fn judge(
        &mut self,
        guest: &mut Guest,
        objects: &mut Objects,
        suspect: Suspect,
    ) -> Result<Violation, Verdict> {
        match suspect.reason {
            Reason::Tag(tag) => self.judge_tagged(guest, objects, suspect, tag).ok_or(Verdict::Innocent),
            Reason::ReturnAddress => {
                covered_return_address(guest, objects, suspect.address, suspect.size).ok_or(Verdict::Innocent)
            }
            Reason::Index { id, start, anchor } => {
                self.judge_indexed(guest, objects, suspect, (id, start), anchor).ok_or_else(|| {
                    self.catalogue.borrow_mut().exempt.insert(guest.cpu.rip);
                    Verdict::Exempt
                })
            }
        }
    }

    fn judge_indexed(
        &self,
        guest: &Guest,
        objects: &Objects,
        suspect: Suspect,
        (id, start): (u32, u64),
        anchor: Anchor,
    ) -> Option<Violation> {
        let catalogue = self.catalogue.borrow();
        let extent = extent_of(guest, &catalogue.entry(id)?.kind, start, 0)?;
        let address = first_outside(&extent, suspect).filter(|&address| is_near(&extent, address))?;
        let stray = Stray {
            extent: &extent,
            address,
            access: suspect,
            anchors: &[anchor.offset],
            index: Some(anchor),
        };
        stray.is_sure(guest, objects, &catalogue).then_some(Violation::Variable {
            address,
            extent,
            death: None,
        })
    }

    fn judge_tagged(
        &self,
        guest: &mut Guest,
        objects: &mut Objects,
        suspect: Suspect,
        tag: u64,
    ) -> Option<Violation> {
        let catalogue = self.catalogue.borrow();
        let entry = catalogue.entry((tag >> ID_SHIFT) as u32)?;
        let start = suspect.address.wrapping_add_signed((tag.wrapping_sub(suspect.address) as i32).into());
        let room = guest.memory.room(tag);
        let Some(extent) = extent_of(guest, &entry.kind, start, room) else {
            if matches!(entry.kind, Kind::Allocated(_)) {
                guest.memory.set_room(tag, UNLIMITED);
            }
            return None;
        };
        is_near(&extent, suspect.address).then_some(())?;
        if let Kind::Local(local) = entry.kind {
            match lifetimes::of(guest, objects, entry, local, start, tag) {
                Life::Dead(death) => {
                    return Some(Violation::Variable {
                        address: suspect.address,
                        extent,
                        death: Some(death),
                    });
                }
                Life::Alive => {}
                Life::Unknown => {
                    guest.memory.set_room(tag, UNLIMITED);
                    return None;
                }
            }
        }
        let Some(address) = first_outside(&extent, suspect) else {
            guest.memory.set_room(tag, extent.range.end - start);
            return None;
        };
        let stray = Stray { extent: &extent, address, access: suspect, anchors: &entry.anchors, index: None };
        if !stray.is_sure(guest, objects, &catalogue) {
            guest.memory.set_room(tag, UNLIMITED);
            return None;
        }
        Some(Violation::Variable { address, extent, death: None })
    }
}

/// The object, if it can start at `start`. `room` is its lock's.
fn extent_of(guest: &Guest, kind: &Kind, start: u64, room: u64) -> Option<Extent> {
    // A heap pointer with a wrong tag may seem to be near it, since tags hold only half an address.
    let may_be_stack = !HEAP.contains(&start) || start.abs_diff(guest.cpu.get(Slot::RSP)) < FARTHEST;
    let (size, variable) = match kind {
        Kind::Local(local) if may_be_stack => (local.size(), Variable::Local(local)),
        Kind::Allocated(pc) if may_be_stack && room < LARGEST => (room, Variable::Allocated(*pc)),
        Kind::Static(Extent { range, variable })
            if range.start == start || matches!(variable, Variable::ThreadLocal(_)) =>
        {
            (range.end.wrapping_sub(range.start), *variable)
        }
        _ => return None,
    };
    Some(Extent { range: start..start.checked_add(size)?, variable })
}

fn is_near(Extent { range, .. }: &Extent, address: u64) -> bool {
    (range.start.saturating_sub(FARTHEST)..range.end.saturating_add(FARTHEST)).contains(&address)
}

fn first_outside(Extent { range, .. }: &Extent, Suspect { address, size, .. }: Suspect) -> Option<u64> {
    if address < range.start {
        Some(address)
    } else {
        (address.saturating_add(size) > range.end).then(|| address.max(range.end))
    }
}

/// The first return address of a live frame that a write would overwrite.
pub fn covered_return_address(
    guest: &Guest,
    objects: &mut Objects,
    start: u64,
    length: u64,
) -> Option<Violation> {
    // Looking at a few words is cheaper than unwinding.
    const SHORT: u64 = 64;
    let is_plausible = |address: u64| {
        let target = || guest.memory.read(address, cpu::ir::Width::W64).unwrap_or(0);
        guest.memory.may_hold_return_address(address)
            && guest.memory.mappings.at(target()).is_some_and(|mapping| mapping.is_executable())
    };
    let mut words = (start.checked_next_multiple_of(8)?..start.saturating_add(length)).step_by(8);
    (length > SHORT || words.any(is_plausible)).then_some(())?;
    let Holder { code: frame, top, .. } = frame_holding(guest, objects, start, DEEPEST_FRAME)?;
    let address = top.checked_sub(8).filter(|&own| own >= start && own - start < length)?;
    is_plausible(address).then_some(Violation::ReturnAddress { address, frame })
}
