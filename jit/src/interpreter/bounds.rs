//! Bounds operations in both interpreters. The exact one has the hooks judge what fails an inline check.

use super::defined::address_bits;
use super::{Executor, Interruption};
use crate::host::{float_mode, x87_unit};
use crate::tagging::{self, TagBackend};
use cpu::Slot;
use cpu::ir::{Access, Address, BoundsOp, Width};
use shadow::Guest;
use shadow::rules::Integers;
use shadow::tags::{Entry, Reason, Suspect, UNLIMITED, Verdict, frame_entry};

struct Tags<'a> {
    guest: &'a mut Guest,
    integers: Integers,
    has_failed: bool,
    has_checked_tag: bool,
}

fn tags(guest: &mut Guest) -> Tags<'_> {
    Tags { guest, integers: Integers, has_failed: false, has_checked_tag: false }
}

impl TagBackend for Tags<'_> {
    type Bits = Integers;

    #[inline(always)]
    fn ops(&mut self) -> &mut Integers {
        &mut self.integers
    }

    #[inline(always)]
    fn slot_bits(&mut self, slot: Slot) -> u64 {
        self.guest.cpu.get(slot)
    }

    #[inline(always)]
    fn locate(&mut self, address: Address) -> u64 {
        address_bits(self.guest.cpu, address)
    }

    #[inline(always)]
    fn peek(&mut self, address: u64, _: bool) -> u64 {
        self.guest.memory.read(address, Width::W64).unwrap_or(0)
    }

    #[inline(always)]
    fn cell(&mut self, cell: u8) -> u64 {
        self.guest.cpu.tag_cells[usize::from(cell)]
    }

    #[inline(always)]
    fn set_cell(&mut self, cell: u8, word: u64) {
        self.guest.cpu.tag_cells[usize::from(cell)] = word;
    }

    #[inline(always)]
    fn entry(&mut self, entry: Entry<u64>) -> u64 {
        self.guest.memory.tag_word(entry)
    }

    #[inline(always)]
    fn set_entry(&mut self, entry: Entry<u64>, word: u64) {
        self.guest.memory.set_tag_word(entry, word);
    }

    #[inline(always)]
    fn frame_tag(&mut self, address: u64) -> u64 {
        self.entry(frame_entry(&mut Integers, address))
    }

    #[inline(always)]
    fn set_frame_tag(&mut self, address: u64, tag: u64) {
        self.set_entry(frame_entry(&mut Integers, address), tag);
    }

    #[inline(always)]
    fn needs_lock(&mut self, tag: u64) -> bool {
        self.has_checked_tag = tag != 0;
        true
    }

    #[inline(always)]
    fn suspect_if(&mut self, failed: u64) {
        self.has_failed |= failed != 0;
    }
}

/// Returns whether no check has failed, and whether one was of a tagged pointer.
#[inline(never)]
pub(super) fn run(guest: &mut Guest, op: &BoundsOp) -> (bool, bool) {
    let mut tags = tags(guest);
    tagging::run(&mut tags, op);
    (!tags.has_failed, tags.has_checked_tag)
}

/// If a store may be to the stack, whether it may cover a return address.
#[inline]
pub(super) fn threatens_return(guest: &mut Guest, address: Address, bytes: u8) -> Option<bool> {
    let (address, mut tags) = (address_bits(guest.cpu, address), tags(guest));
    (address >= tags.slot_bits(Slot::RSP)).then(|| {
        let shadow = |tags: &mut Tags, at| u64::from(tags.guest.memory.shadow(at, 8) != [0; 8]);
        tagging::guard_return_addresses(&mut tags, address, bytes, shadow);
        tags.has_failed
    })
}

/// A trial run does neither of these, since the tables are not taken back.
impl Executor<'_> {
    pub(super) fn run_bounds_op(&mut self, op: &BoundsOp) -> Result<(), Interruption> {
        let (passes, is_tagged) = if self.undo.is_some() { (true, false) } else { run(self.guest, op) };
        self.has_accessed_variable |= is_tagged;
        if passes {
            return Ok(());
        }
        match *op {
            BoundsOp::Check { access, tag } => match tagging::evaluate(&mut tags(self.guest), tag) {
                // An object's lock has replaced that of untagged pointers.
                0 => self.guest.memory.set_room(0, UNLIMITED),
                tag => self.judge(access, Reason::Tag(tag))?,
            },
            BoundsOp::CheckIndex { access, object, anchor } => {
                let start = tagging::start_of(&mut tags(self.guest), object);
                self.judge(access, Reason::Index { id: object.id, start, anchor })?;
            }
            _ => {}
        }
        Ok(())
    }

    pub(super) fn guard_store(&mut self, src: Slot, bytes: u8, address: Address) -> Result<(), Interruption> {
        let threat = threatens_return(self.guest, address, bytes);
        self.has_accessed_variable |= threat.is_some();
        if threat != Some(true) || self.undo.is_some() {
            return Ok(());
        }
        // Unwinders and tracers redirect returns on purpose.
        let stored = (bytes == 8 && !src.is_vector()).then(|| self.guest.cpu.get(src));
        if stored
            .and_then(|target| self.guest.memory.mappings.at(target))
            .is_some_and(|to| to.is_executable())
        {
            self.has_reported = true;
            return Ok(());
        }
        self.judge(Access { address, bytes, write: true }, Reason::ReturnAddress)
    }

    #[cold]
    fn judge(
        &mut self,
        Access { address, bytes, write }: Access,
        reason: Reason,
    ) -> Result<(), Interruption> {
        // Whatever the verdict, compiled code should expect to come here again.
        self.has_reported = true;
        // An undefined address draws a report of its own.
        if self.is_out_of_bounds || !(self.guest.cpu.undefined & address.slots()).is_empty() {
            return Ok(());
        }
        let suspect =
            Suspect { address: address_bits(self.guest.cpu, address), size: bytes.into(), write, reason };
        float_mode::fold_flags(self.guest.cpu);
        x87_unit::reclaim(&mut self.guest.cpu.x87);
        match float_mode::suspended(|| self.hooks.judge(self.guest, suspect)) {
            Verdict::Innocent => {}
            Verdict::Exempt => return Err(Interruption::StaleCode),
            Verdict::Guilty => (self.found, self.is_out_of_bounds) = (true, true),
        }
        Ok(())
    }
}
