//! Where the guest's mappings go, and keeping the host, the table of mappings and the shadow in step.
//!
//! Placement depends only on what the guest has mapped so far, so it repeats from run to run.

use crate::host::{Call, Host, Input, call};
use crate::model::Layout;
use crate::syscall::{Answer, Detour, fail};
use crate::{Kernel, Observer};
use libc::{MAP_ANONYMOUS, MAP_FIXED, MAP_FIXED_NOREPLACE, MAP_PRIVATE, PROT_EXEC, PROT_READ, PROT_WRITE};
use rustc_hash::FxHashMap;
use shadow::Guest;
use shadow::layout::{GUEST_END, GUEST_START, HEAP, PAGE, in_window};
use shadow::mappings::{Mapping, MappingKind};
use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

const GIB: u64 = 1 << 30;

const LOW_32_BIT: Range<u64> = GIB..2 * GIB;
const HUGE_PAGE: u64 = 2 << 20;
/// How far a `MAP_GROWSDOWN` mapping reaches in one step: the usual stack limit.
const LARGEST_GROWTH: u64 = 8 << 20;

pub(crate) fn page_down(address: u64) -> u64 {
    address & !(PAGE - 1)
}

pub(crate) fn page_up(address: u64) -> Result<u64, Detour> {
    address.checked_next_multiple_of(PAGE).ok_or(Detour::Error(libc::ENOMEM))
}

/// The host never runs guest code, but the emulator must be able to read it.
pub(crate) fn host_protection(protection: i32) -> i32 {
    if protection & PROT_EXEC != 0 { protection & !PROT_EXEC | PROT_READ } else { protection }
}

#[derive(Default)]
pub(crate) struct AddressSpace {
    pub layout: Layout,
    program_break: u64,
    /// The main stack's size, if the user chose one.
    stack_size: Option<u64>,
    /// What is left of each attached System V segment, by the address at which it was attached.
    pub segments: FxHashMap<u64, Pages>,
    /// Where the `MAP_GROWSDOWN` mappings start now.
    growing: BTreeSet<u64>,
    /// The pages that a forked child does not get, and those that it gets zeroed.
    pub withheld: Pages,
    pub wiped: Pages,
}

impl AddressSpace {
    pub fn new(layout: Layout, stack_size: Option<u64>) -> AddressSpace {
        AddressSpace { program_break: layout.brk_start, layout, stack_size, ..Default::default() }
    }

    /// Call before the program runs, with the end of its segments.
    pub fn keep_break_above(&mut self, end: u64) {
        if (self.program_break..HEAP.start).contains(&end) {
            self.program_break = end.next_multiple_of(PAGE);
            self.layout.brk_start = self.program_break;
        }
    }
}

/// A set of ranges.
#[derive(Default)]
pub(crate) struct Pages(pub Vec<Range<u64>>);

impl Pages {
    pub fn set(&mut self, range: &Range<u64>, is_member: bool) {
        let outside =
            |old: &Range<u64>| [old.start..old.end.min(range.start), old.start.max(range.end)..old.end];
        let kept = self.0.iter().flat_map(outside).chain(is_member.then(|| range.clone()));
        self.0 = kept.filter(|part| !part.is_empty()).collect();
    }
}

/// The arguments of `mmap`.
#[derive(Clone, Copy)]
pub(crate) struct MapRequest {
    pub address: u64,
    pub length: u64,
    pub protection: i32,
    pub flags: i32,
    pub fd: i32,
    pub offset: u64,
}

impl MapRequest {
    pub fn anonymous(address: u64, length: u64, protection: i32, flags: i32) -> MapRequest {
        MapRequest {
            address,
            length,
            protection,
            flags: flags | MAP_PRIVATE | MAP_ANONYMOUS,
            fd: -1,
            offset: 0,
        }
    }
}

pub(crate) struct Mapper<'a> {
    pub host: &'a mut dyn Host,
    pub space: &'a mut AddressSpace,
    pub guest: &'a mut Guest,
    observer: &'a mut dyn Observer,
}

impl Kernel {
    pub(crate) fn mapper<'a>(
        &'a mut self,
        guest: &'a mut Guest,
        observer: &'a mut dyn Observer,
    ) -> Mapper<'a> {
        Mapper { host: &mut *self.host, space: &mut self.space, guest, observer }
    }

    /// The pages that an access to `address` adds to a `MAP_GROWSDOWN` mapping, if it does.
    pub fn growth(&self, guest: &Guest, address: u64) -> Option<Range<u64>> {
        let pages = page_down(address)..*self.space.growing.range(address..).next()?;
        let is_free = guest.memory.mappings.overlapping(pages.clone()).next().is_none();
        (is_free && (PAGE..=LARGEST_GROWTH).contains(&(pages.end - pages.start))).then_some(pages)
    }

    /// Says whether a mapping has grown to take in `address`.
    pub fn grow(&mut self, guest: &mut Guest, observer: &mut dyn Observer, address: u64) -> bool {
        let Some(pages) = self.growth(guest, address) else { return false };
        let protection = guest.memory.mappings.at(pages.end).map_or(0, |above| above.protection);
        let flags = MAP_FIXED_NOREPLACE | libc::MAP_GROWSDOWN;
        self.mapper(guest, observer)
            .map(MapRequest::anonymous(pages.start, pages.end - pages.start, protection, flags))
            .is_ok()
    }
}

fn overlap(a: &Range<u64>, b: &Range<u64>) -> bool {
    a.start < b.end && b.start < a.end
}

impl Mapper<'_> {
    /// Whether the guest may have `length` bytes at `address` without losing anything.
    pub fn is_free(&self, address: u64, length: u64) -> bool {
        in_window(address, length)
            && !overlap(&(address..address + length), &HEAP)
            && self.guest.memory.mappings.overlapping(address..address + length).next().is_none()
    }

    pub fn is_mapped(&self, range: Range<u64>) -> bool {
        self.guest.memory.mappings.extent(range.clone(), |_| true) == range.end
    }

    /// Refuses a fixed address that is the emulator's, or that its allocator may yet hand out.
    pub fn require_own(&self, address: u64, length: u64) -> Result<(), Detour> {
        match () {
            _ if !address.is_multiple_of(PAGE) => fail(libc::EINVAL),
            _ if address < GUEST_START => fail(libc::EPERM),
            _ if !in_window(address, length) => fail(libc::ENOMEM),
            _ if overlap(&(address..address + length), &HEAP)
                && !self.is_mapped(address..address + length) =>
            {
                fail(libc::ENOMEM)
            }
            _ => Ok(()),
        }
    }

    /// Linux aligns whole numbers of huge pages, and some allocators have come to count on it.
    pub fn place_anywhere(&self, length: u64) -> Answer {
        let alignment = if length.is_multiple_of(HUGE_PAGE) { HUGE_PAGE } else { PAGE };
        let mappings = &self.guest.memory.mappings;
        mappings
            .highest_gap(self.space.layout.general(), length, alignment)
            .ok_or(Detour::Error(libc::ENOMEM))
    }

    pub fn place_file(&self, length: u64) -> Answer {
        self.guest
            .memory
            .mappings
            .lowest_gap(self.space.layout.low_files.clone(), length)
            .map_or_else(|| self.place_anywhere(length), Ok)
    }

    fn place(&self, request: &MapRequest, length: u64) -> Answer {
        let (hint, has) = (page_down(request.address), |flag| request.flags & flag != 0);
        if has(MAP_FIXED | MAP_FIXED_NOREPLACE) {
            self.require_own(request.address, length)?;
            let clashes = has(MAP_FIXED_NOREPLACE) && !self.is_free(hint, length);
            return if clashes { fail(libc::EEXIST) } else { Ok(hint) };
        }
        let limit = if has(libc::MAP_32BIT) { LOW_32_BIT.end } else { self.space.layout.general().end };
        match () {
            _ if self.is_free(hint, length) && hint + length <= limit => Ok(hint),
            _ if has(libc::MAP_32BIT) => {
                self.guest.memory.mappings.lowest_gap(LOW_32_BIT, length).ok_or(Detour::Error(libc::ENOMEM))
            }
            _ if has(MAP_ANONYMOUS) => self.place_anywhere(length),
            _ => self.place_file(length),
        }
    }

    pub fn map(&mut self, request: MapRequest) -> Answer {
        self.map_as(request, MappingKind::Anonymous)
    }

    /// `kind` applies unless a file is mapped.
    pub fn map_as(&mut self, request: MapRequest, mut kind: MappingKind) -> Answer {
        let MapRequest { protection, flags, fd, offset, .. } = request;
        if request.length == 0 {
            return fail(libc::EINVAL);
        }
        let length = page_up(request.length)?;
        let start = self.place(&request, length)?;
        if kind != MappingKind::Stack && !self.guest.memory.mappings.have_room_for(&(start..start + length)) {
            return fail(libc::ENOMEM);
        }
        let host_flags = flags & !(libc::MAP_32BIT | libc::MAP_GROWSDOWN | MAP_FIXED_NOREPLACE) | MAP_FIXED;
        self.host.call(call!(
            SYS_mmap,
            start,
            length,
            host_protection(protection),
            host_flags,
            fd,
            offset
        ))?;
        if flags & MAP_ANONYMOUS == 0 {
            let ([device, inode], path) =
                (self.host.file_identity(fd)?, self.host.file_path(fd).unwrap_or_default());
            let path = Path::new(OsStr::from_bytes(&path)).into();
            kind = MappingKind::File { path, offset, device, inode };
        }
        let (shared, protection) =
            (flags & libc::MAP_SHARED != 0, protection & (PROT_READ | PROT_WRITE | PROT_EXEC));
        self.record_from(
            Mapping { start, end: start + length, protection, shared, kind },
            Some(fd).filter(|_| !shared),
        );
        if flags & libc::MAP_GROWSDOWN != 0 {
            self.space.growing.insert(start);
        }
        Ok(start)
    }

    /// Notes a mapping that the host has just made.
    pub fn record(&mut self, mapping: Mapping) {
        self.record_from(mapping, None);
    }

    /// `fd` is open on the mapping's file, which may have no name.
    fn record_from(&mut self, mapping: Mapping, fd: Option<i32>) {
        self.forget(mapping.range());
        self.guest.memory.mappings.insert(mapping.clone());
        self.announce(&mapping, fd);
    }

    fn announce(&mut self, mapping: &Mapping, fd: Option<i32>) {
        if let MappingKind::File { path, .. } = &mapping.kind
            && mapping.is_executable()
            && let Some(contents) = self.host.contents_of(path)
        {
            let fd = fd.filter(|_| contents.as_os_str().as_bytes().ends_with(crate::procfs::DELETED));
            let contents = fd.map_or(contents, |fd| format!("/proc/self/fd/{fd}").into());
            // Without its symbols a C library's heap would go unchecked.
            crate::with_spare_descriptors(|_| self.observer.mapped(self.guest, mapping, &contents));
        }
    }

    /// Notes that the host no longer has what was in `range`.
    pub fn forget(&mut self, range: Range<u64>) {
        self.space.growing.extract_if(range.start..range.end.max(range.start), |_| true).for_each(drop);
        self.space.withheld.set(&range, false);
        self.space.wiped.set(&range, false);
        self.space.segments.values_mut().for_each(|segment| segment.set(&range, false));
        for part in self.guest.memory.mappings.remove(range) {
            self.clear_shadow(part.range());
            if matches!(part.kind, MappingKind::File { .. }) {
                self.observer.unmapped(self.guest, part.range());
            }
        }
    }

    /// For pages with fresh contents. The allocator's redzones and freed blocks stay out of bounds.
    pub fn clear_shadow(&mut self, range: Range<u64>) {
        match HEAP.contains(&range.start) {
            true => self.guest.memory.define(range.start, range.end - range.start),
            false => self.guest.memory.reset(range.start, range.end - range.start),
        }
    }

    /// Does in a forked child what `madvise` asked for. The host is never told, since a debugger's
    /// checkpoints are forks too.
    pub fn follow_fork_advice(&mut self) {
        for range in std::mem::take(&mut self.space.withheld).0 {
            let _ = self.unmap(range);
        }
        for range in self.space.wiped.0.clone() {
            let _ = self.discard(range, libc::MADV_DONTNEED);
        }
    }

    /// Passes on `advice` that drops the contents of mapped pages.
    pub fn discard(&mut self, range: Range<u64>, advice: i32) -> Result<(), Detour> {
        let (range, outcome) = self.apply(call!(SYS_madvise, range.start, range.end - range.start, advice));
        if !range.is_empty() {
            self.guest.memory.mappings.discard_contents(range.clone());
            if !self.is_unused_stack(&range) {
                self.clear_shadow(range);
            }
        }
        outcome
    }

    /// Such bytes stay undefined, whatever they hold. glibc discards them as each thread ends.
    fn is_unused_stack(&self, range: &Range<u64>) -> bool {
        let (stack, pointer) = (&self.guest.cpu.stack, self.guest.cpu.get(cpu::Slot::RSP));
        let bounds = [
            stack.start,
            range.start,
            range.end,
            pointer.saturating_sub(shadow::layout::RED_ZONE),
            stack.end,
        ];
        stack.suspended_at == 0 && bounds.is_sorted()
    }

    /// Makes a call that starts with a range of pages, and says which of them it has changed. Linux
    /// stops at the first mapping that refuses, such as a locked one, and does not say where.
    fn apply(&mut self, call: Call) -> (Range<u64>, Result<(), Detour>) {
        let [start, length, ..] = call.args;
        let Err(error) = self.host.call(call) else { return (start..start + length, Ok(())) };
        let first_part = |length| Call::new(call.number as i64, [start, length, call.args[2]]);
        let [applied] = self
            .host
            .input(Input::AppliedLength, |host| {
                let (mut works, mut fails) = (0, length / PAGE);
                while fails - works > 1 {
                    let middle = works.midpoint(fails);
                    *if host.probe(first_part(middle * PAGE)).is_ok() { &mut works } else { &mut fails } =
                        middle;
                }
                Ok([works * PAGE])
            })
            .unwrap_or_default();
        // A replay has yet to do it.
        let applied = page_down(applied.min(length));
        let _ = self.host.probe(first_part(applied));
        (start..start + applied, fail(error))
    }

    /// Leaves alone whatever part of `range` is the emulator's or its allocator's.
    pub fn unmap(&mut self, range: Range<u64>) -> Result<(), Detour> {
        for own in [GUEST_START..HEAP.start, HEAP.end..GUEST_END] {
            let part = range.start.max(own.start)..range.end.min(own.end);
            if !part.is_empty() {
                self.host.call(call!(SYS_munmap, part.start, part.end - part.start))?;
                self.forget(part);
            }
        }
        Ok(())
    }

    /// `range` must be mapped.
    pub fn protect(&mut self, range: Range<u64>, protection: i32) -> Result<(), Detour> {
        let (range, outcome) = self.apply(call!(
            SYS_mprotect,
            range.start,
            range.end - range.start,
            host_protection(protection)
        ));
        if range.is_empty() {
            return outcome;
        }
        let mappings = &mut self.guest.memory.mappings;
        let new_code: Vec<Mapping> = (mappings.overlapping(range.clone()))
            .filter(|mapping| protection & PROT_EXEC != 0 && !mapping.is_executable())
            .map(|mapping| Mapping { protection, ..mapping.clipped(&range) })
            .collect();
        mappings.protect(range, protection);
        new_code.iter().for_each(|mapping| self.announce(mapping, None));
        outcome
    }

    /// Returns the break, which stays where it was if it cannot be moved.
    pub fn move_break(&mut self, new: u64) -> u64 {
        let old = self.space.program_break;
        if (self.space.layout.brk_start..HEAP.start).contains(&new) && self.resize_brk_area(old, new).is_ok()
        {
            self.space.program_break = new;
            // Only whole pages come back zeroed, and programs count on that much.
            if new < old {
                self.guest.memory.undefine(new, old.min(new.next_multiple_of(PAGE)) - new);
            }
        }
        self.space.program_break
    }

    fn resize_brk_area(&mut self, old: u64, new: u64) -> Result<(), Detour> {
        let (old_end, new_end) = (page_up(old)?, page_up(new)?);
        if new_end > old_end {
            let request = MapRequest::anonymous(
                old_end,
                new_end - old_end,
                PROT_READ | PROT_WRITE,
                MAP_FIXED_NOREPLACE,
            );
            self.map_as(request, MappingKind::Brk)?;
        }
        self.unmap(new_end..old_end)
    }

    fn stack_limit(&mut self) -> Answer {
        let [limit, _] = self.host.input(Input::Limit(libc::RLIMIT_STACK), |host| {
            host.query(|out| call!(SYS_getrlimit, libc::RLIMIT_STACK, out))
        })?;
        Ok(page_down(self.space.stack_size.unwrap_or(limit).min(self.space.layout.largest_stack)))
    }

    fn map_stack_pages(&mut self, range: Range<u64>, protection: i32) -> Answer {
        let flags = MAP_FIXED_NOREPLACE | libc::MAP_NORESERVE | libc::MAP_STACK;
        self.map_as(
            MapRequest::anonymous(range.start, range.end - range.start, protection, flags),
            MappingKind::Stack,
        )
    }

    /// Maps all that the main stack may grow to, and at least room for `contents` bytes.
    pub fn map_main_stack(&mut self, contents: u64, executable: bool) -> Result<Range<u64>, Detour> {
        let top = self.space.layout.stack_top;
        let stack = top - self.stack_limit()?.max(page_up(contents)? + 16 * PAGE)..top;
        self.map_stack_pages(stack.clone(), PROT_READ | PROT_WRITE | if executable { PROT_EXEC } else { 0 })?;
        Ok(stack)
    }

    /// Extends the main stack if its limit has been raised, and returns where it then starts.
    pub fn follow_stack_limit(&mut self) -> Answer {
        let start = self.space.layout.stack_top - self.stack_limit()?;
        let is_stack = |mapping: &&Mapping| mapping.kind == MappingKind::Stack;
        let lowest = self
            .guest
            .memory
            .mappings
            .overlapping(self.space.layout.general().end..self.space.layout.stack_top)
            .find(is_stack)
            .ok_or(libc::ENOMEM)?;
        let (old_start, protection) = (lowest.start, lowest.protection);
        if start < old_start {
            self.map_stack_pages(start..old_start, protection)?;
            self.guest.memory.undefine(start, old_start - start);
        }
        Ok(start.min(old_start))
    }
}
