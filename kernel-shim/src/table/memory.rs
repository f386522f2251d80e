//! Mappings.

use super::prelude::*;
use crate::address_space::{MapRequest, Mapper, Pages, page_down, page_up};
use libc::{EINVAL, ENOMEM, MREMAP_DONTUNMAP, MREMAP_FIXED, MREMAP_MAYMOVE};
use shadow::layout::{HEAP, PAGE};
use shadow::mappings::{Mapping, MappingKind};
use std::ops::Range;

const SHM_EXEC: i32 = 0o100000;
/// A fixed mapping as large as this is probably a sanitizer's, which symbols have not given away.
const SANITIZER_SHADOW: u64 = 256 << 30;

rows! {
    9 mmap(start: Long, length: Long, prot: Int, flags: Int, fd: Varies(mapped_file), offset: Long).by(map).does(|[address, length, protection, flags, fd, offset]| Operation::Map { address, length, protection: protection as i32, flags: flags as i32, fd: fd as i32, offset });
    10 mprotect(addr: Long, len: Long, prot: Int).by(protect).does(|[address, length, ..]| Operation::Protect { address, length });
    11 munmap(start: Long, length: Long).by(unmap).does(|[address, length, ..]| Operation::Unmap { address, length });
    12 brk(end_data_segment: Long).by(|call| { let new = call.args[0]; Ok(mapper(call).move_break(new)) });
    25 mremap(old_addr: Long, old_size: Long, new_size: Long, flags: Int, new_addr: Varies(remap_target)).by(remap).does(|[address, length, new_length, flags, ..]| Operation::Remap { address, length, new_length, keeps_old: flags as i32 & MREMAP_DONTUNMAP != 0 });
    26 msync(start: Custom(synchronised), length: Long, flags: Int).by(forward_if_mapped);
    27 mincore(start: Long, length: Long, vec: Custom(page_vector)).by(forward_if_mapped);
    28 madvise(start: Long, length: Long, advice: Int).by(advise).does(|[address, length, advice, ..]| Operation::Advise { address, length, advice: advice as i32 });
    30 shmat(shmid: Int, shmaddr: Long, shmflg: Int).by(attach).does(|[segment, address, flags, ..]| Operation::Attach { segment: segment as i32, address, is_writable: flags as i32 & libc::SHM_RDONLY == 0 });
    67 shmdt(shmaddr: Long).by(detach).does(|[address, ..]| Operation::Detach { address });
    149 mlock(addr: Long, len: Long).by(forward_if_mapped);
    150 munlock(addr: Long, len: Long).by(forward_if_mapped);
    151 mlockall(flags: Int).stateless(lock_all);
    152 munlockall();
    216 remap_file_pages().refused(ENOSYS, "it is obsolete, and the table of mappings cannot describe its result");
    237 mbind(start: Long, len: Long, policy: Int, nodemask: Maybe(&Custom(read_nodes)), maxnode: Long, flags: Int).by(forward_if_mapped);
    238 set_mempolicy(policy: Int, nodemask: Maybe(&Custom(read_nodes)), maxnode: Long);
    239 get_mempolicy(policy: Maybe(&Out(INT)), nodemask: Maybe(&Custom(written_nodes)), maxnode: Long, addr: Long, flags: Long);
    256 migrate_pages(pid: Pid, maxnode: Long, old_nodes: Custom(read_nodes), new_nodes: Custom(read_nodes));
    279 move_pages(pid: Pid, nr_pages: Long, pages: In(Count("nr_pages", 8)), nodes: Maybe(&In(Count("nr_pages", 4))), status: Out(Count("nr_pages", 4)), flags: Int);
    324 membarrier(cmd: Int, flags: Int, cpu_id: Ignored);
    325 mlock2(addr: Long, len: Long, flags: Int).by(forward_if_mapped);
    329 pkey_mprotect(addr: Long, len: Long, prot: Int, pkey: Int).by(|call| if call.int(3) == -1 { protect(call) } else { fail(EINVAL) });
    // The emulated processor has no protection keys, and Linux answers so on such a processor.
    330 pkey_alloc(flags: Long, init_val: Long).by(|_| fail(libc::ENOSPC));
    331 pkey_free(pkey: Int).by(|_| fail(EINVAL));
    440 process_madvise(pidfd: Fd, iovec: In(Count("vlen", 16)), vlen: Long, advice: Int, flags: Int).refused(ENOSYS, "it could discard the emulator's own pages");
    447 memfd_secret(flags: Int).opens();
    448 process_mrelease(pidfd: Fd, flags: Int);
    450 set_mempolicy_home_node(start: Long, len: Long, home_node: Long, flags: Long).by(forward_if_mapped);
    453 map_shadow_stack().refused(ENOSYS, "the emulated processor has no shadow stacks");
    462 mseal(addr: Long, len: Long, flags: Long).by(forward_if_mapped);
}

pub(super) fn mapper<'a>(call: &'a mut Syscall) -> Mapper<'a> {
    call.kernel.mapper(call.guest, call.observer)
}

fn mapped_file(call: &mut Syscall, name: &'static str, _: u64) {
    if !call.has(3, libc::MAP_ANONYMOUS) {
        call.uses_int(4, name);
    }
}

fn remap_target(call: &mut Syscall, name: &'static str, _: u64) {
    if call.has(3, MREMAP_FIXED) {
        call.uses_long(4, name);
    }
}

/// Only shared pages go to a file. Programs also call `msync` just to learn whether a page is mapped.
fn synchronised(call: &mut Syscall, name: &'static str, start: u64) {
    let end = start.saturating_add(call.args[1]);
    if let Some(page) = call.guest.memory.first_undefined_shared_page(start..end) {
        call.reads(name, page, PAGE.min(end - page));
    }
}

fn page_vector(call: &mut Syscall, name: &'static str, vector: u64) {
    call.writes(name, vector, call.args[1].div_ceil(PAGE));
}

/// Linux takes one bit fewer than it is told, in whole words.
fn node_mask_size(call: &Syscall) -> u64 {
    call.count("maxnode").saturating_sub(1).div_ceil(64) * 8
}

fn read_nodes(call: &mut Syscall, name: &'static str, mask: u64) {
    call.reads(name, mask, node_mask_size(call));
}

fn written_nodes(call: &mut Syscall, name: &'static str, mask: u64) {
    call.writes(name, mask, node_mask_size(call));
}

/// The pages that `length` bytes from `start` cover. `start` must be a page's.
fn pages(start: u64, length: u64) -> Result<Range<u64>, Detour> {
    if !start.is_multiple_of(PAGE) {
        return fail(EINVAL);
    }
    Ok(start..page_up(start.checked_add(length).ok_or(ENOMEM)?)?)
}

fn map(call: &mut Syscall) -> Answer {
    let [address, length, _, _, _, offset] = call.args;
    let fd = if call.kernel.host.hidden().contains(call.int(4)) { -1 } else { call.int(4) };
    let request = MapRequest { address, length, protection: call.int(2), flags: call.int(3), fd, offset };
    if call.has(3, libc::MAP_FIXED | libc::MAP_FIXED_NOREPLACE)
        && length >= SANITIZER_SHADOW
        && mapper(call).require_own(address, length) == fail(ENOMEM)
    {
        let reason = "shadowemu has that fixed range. A build with -fsanitize=address or -fsanitize=thread cannot be checked";
        return call.refuse(ENOMEM, reason);
    }
    super::rings::map(call, request).unwrap_or_else(|| mapper(call).map(request))
}

fn unmap(call: &mut Syscall) -> Answer {
    let range = pages(call.args[0], call.args[1]).ok().filter(|range| !range.is_empty()).ok_or(EINVAL)?;
    mapper(call).unmap(range).map(|()| 0)
}

fn protect(call: &mut Syscall) -> Answer {
    call.kernel.slices.renew_first(call.guest.cpu);
    let (mut range, protection) = (pages(call.args[0], call.args[1])?, call.int(2) & !libc::PROT_GROWSDOWN);
    let mappings = &call.guest.memory.mappings;
    if call.has(2, libc::PROT_GROWSDOWN) {
        range.start = mappings.at(range.start).ok_or(ENOMEM)?.start;
    }
    // Linux changes what lies before the first hole, and then fails.
    let mapped = range.start..mappings.extent(range.clone(), |_| true);
    if !mapped.is_empty() {
        mapper(call).protect(mapped.clone(), protection)?;
    }
    if mapped == range { Ok(0) } else { fail(ENOMEM) }
}

/// For calls that start with a range, which must not reach the emulator's memory.
fn forward_if_mapped(call: &mut Syscall) -> Answer {
    let range = page_down(call.args[0])..call.args[0].checked_add(call.args[1]).ok_or(ENOMEM)?;
    if mapper(call).is_mapped(range) { call.forward() } else { fail(ENOMEM) }
}

/// The host would try to lock the shadow planes too, so the guest's mappings are locked one by one.
fn lock_all(call: &mut Syscall) -> Answer {
    if call.int(0) & !libc::MCL_ONFAULT == 0 || call.int(0) & !7 != 0 {
        return fail(EINVAL);
    }
    let mappings = call.guest.memory.mappings.iter();
    for mapping in mappings.filter(|mapping| !matches!(mapping.kind, MappingKind::Heap | MappingKind::Stack))
    {
        call.kernel.host.call(call!(
            SYS_mlock2,
            mapping.start,
            mapping.end - mapping.start,
            libc::MLOCK_ONFAULT
        ))?;
    }
    Ok(0)
}

fn advise(call: &mut Syscall) -> Answer {
    const MADV_GUARD_INSTALL: i32 = 102;
    let (range, advice) = (pages(call.args[0], call.args[1]).map_err(|_| EINVAL)?, call.int(2));
    // glibc falls back on `mprotect`, which makes guard pages that the table of mappings can show.
    if advice == MADV_GUARD_INSTALL {
        return fail(EINVAL);
    }
    // Programs ask about no pages to learn whether the kernel knows the advice.
    if range.is_empty() && !call.kernel.is_legacy {
        return call.at_boundary(|call| Ok(call.kernel.host.call(call!(SYS_madvise, 0, 0, advice))?));
    }
    let mut mapper = mapper(call);
    let mappings = mapper.guest.memory.mappings.overlapping(range.clone());
    for mapping in mappings.map(|mapping| mapping.clipped(&range)).collect::<Vec<_>>() {
        let (part, is_file) = (mapping.range(), matches!(mapping.kind, MappingKind::File { .. }));
        match advice {
            libc::MADV_DONTNEED | libc::MADV_DONTNEED_LOCKED | libc::MADV_REMOVE => {
                mapper.discard(part, advice)?
            }
            libc::MADV_DONTFORK | libc::MADV_DOFORK => {
                mapper.space.withheld.set(&part, advice == libc::MADV_DONTFORK)
            }
            libc::MADV_WIPEONFORK if is_file || mapping.shared => return fail(EINVAL),
            libc::MADV_WIPEONFORK | libc::MADV_KEEPONFORK => {
                mapper.space.wiped.set(&part, advice == libc::MADV_WIPEONFORK)
            }
            _ => drop(mapper.host.call(call!(SYS_madvise, part.start, part.end - part.start, advice))?),
        }
    }
    if mapper.is_mapped(range) { Ok(0) } else { fail(ENOMEM) }
}

fn remap(call: &mut Syscall) -> Answer {
    let ([start, old_size, new_size, _, target, _], flags) = (call.args, call.int(3));
    let (old, new_size) = (pages(start, old_size)?, page_up(new_size)?);
    let is_legacy = call.kernel.is_legacy;
    let must_move = flags & (MREMAP_FIXED | MREMAP_DONTUNMAP) != 0;
    let is_known = flags & !(MREMAP_MAYMOVE | MREMAP_FIXED | MREMAP_DONTUNMAP) == 0;
    if new_size == 0 || !is_known || must_move && flags & MREMAP_MAYMOVE == 0 {
        return fail(EINVAL);
    }
    let mut mapper = mapper(call);
    let (old_size, kept) = (old.end - start, new_size.min(old.end - start));
    let source =
        mapper.guest.memory.mappings.at(start).filter(|_| !HEAP.contains(&start)).ok_or(libc::EFAULT)?;
    // The table never joins shared anonymous neighbours. The host knows whether they are one mapping.
    let is_alike =
        |next: &Mapping| next.shared && (&next.kind, next.protection) == (&source.kind, source.protection);
    let end = match source.shared && source.kind == MappingKind::Anonymous && !is_legacy {
        true => source.end.max(mapper.guest.memory.mappings.extent(start..old.end, is_alike)),
        false => source.end,
    };
    let source = Mapping { end, ..source.clipped(&(start..source.end)) };
    if !must_move && new_size <= old_size {
        return mapper.unmap(start + new_size..old.end).map(|()| start);
    }
    if start + kept > source.end {
        return fail(libc::EFAULT);
    }
    if !must_move && old_size > 0 && mapper.is_free(old.end, new_size - old_size) {
        mapper.host.call(call!(SYS_mremap, start, old_size, new_size, 0))?;
        mapper.record(Mapping { end: start + new_size, ..source }.clipped(&(old.end..start + new_size)));
        return Ok(start);
    }
    let target = match flags {
        _ if flags & MREMAP_FIXED != 0 => mapper.require_own(target, new_size).map(|()| target)?,
        _ if flags & MREMAP_MAYMOVE != 0 => mapper.place_anywhere(new_size)?,
        _ => return fail(ENOMEM),
    };
    mapper.unmap(start + kept..old.end)?;
    mapper.host.call(call!(SYS_mremap, start, kept, new_size, flags | MREMAP_FIXED, target))?;
    mapper.record(Mapping { start: target, end: target + new_size, ..source });
    mapper.guest.memory.copy_shadow_to_fresh(target, start, kept);
    match flags & MREMAP_DONTUNMAP {
        0 => mapper.forget(old),
        _ => mapper.clear_shadow(old),
    }
    Ok(target)
}

fn attach(call: &mut Syscall) -> Answer {
    let (id, flags) = (call.int(0), call.int(2));
    let wanted = if flags & libc::SHM_RND != 0 { page_down(call.args[1]) } else { call.args[1] };
    let mut mapper = mapper(call);
    let [size] = mapper.host.input(Input::SegmentSize, |host| {
        host.query::<14>(|out| call!(SYS_shmctl, id, libc::IPC_STAT, out)).map(|status| [status[6]])
    })?;
    let length = page_up(size)?;
    let start = if wanted == 0 { mapper.place_anywhere(length)? } else { wanted };
    mapper.require_own(start, length).map_err(|_| EINVAL)?;
    mapper.host.call(call!(SYS_shmat, id, start, flags & !SHM_EXEC))?;
    let write = if flags & libc::SHM_RDONLY == 0 { libc::PROT_WRITE } else { 0 };
    let protection = libc::PROT_READ | write | if flags & SHM_EXEC != 0 { libc::PROT_EXEC } else { 0 };
    mapper.record(Mapping {
        start,
        end: start + length,
        protection,
        shared: true,
        kind: MappingKind::Anonymous,
    });
    mapper.space.segments.entry(start).or_default().set(&(start..start + length), true);
    Ok(start)
}

fn detach(call: &mut Syscall) -> Answer {
    let start = call.args[0];
    let Pages(parts) = call.kernel.space.segments.remove(&start).ok_or(EINVAL)?;
    call.forward()?;
    // Whatever has been mapped in the segment's holes stays.
    for part in parts {
        // The host has unmapped it already, unless this is a replay.
        let _ = call.kernel.host.probe(call!(SYS_munmap, part.start, part.end - part.start));
        mapper(call).forget(part);
    }
    Ok(0)
}
