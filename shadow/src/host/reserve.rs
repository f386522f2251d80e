//! Maps the planes and the guards.

use std::io::{self, ErrorKind};
use std::ops::Range;

use super::planes::advise;
use crate::guards::{Placement, USER_END};
use crate::layout::{PAGE, RESERVED};

/// A guard must not stop the main stack from growing to its usual limit.
const STACK_GROWTH: u64 = 9 << 20;
const ANONYMOUS: i32 = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE;

/// Fails with [`ErrorKind::AddrInUse`] if Linux has put something in the way, and with
/// [`ErrorKind::NotFound`] if `/proc` cannot be read.
pub(super) fn reserve() -> io::Result<()> {
    let guards = placement()?.guards().ok_or(ErrorKind::AddrInUse)?;
    // The guards come first, since nothing else keeps `mmap` away from their places.
    for (range, accessible) in guards.into_iter().map(|guard| (guard, false)).chain(RESERVED) {
        let protection = if accessible { libc::PROT_READ | libc::PROT_WRITE } else { libc::PROT_NONE };
        let (length, flags) = ((range.end - range.start) as usize, ANONYMOUS | libc::MAP_FIXED_NOREPLACE);
        // SAFETY: MAP_FIXED_NOREPLACE never replaces an existing mapping.
        let mapped = unsafe { libc::mmap(range.start as _, length, protection, flags, -1, 0) };
        if mapped as u64 != range.start {
            // Before Linux 4.17 the address is only a hint.
            let error = io::Error::last_os_error();
            let is_taken = mapped != libc::MAP_FAILED || error.kind() == ErrorKind::AlreadyExists;
            return Err(if is_taken { ErrorKind::AddrInUse.into() } else { error });
        }
        advise(range, libc::MADV_DONTDUMP);
    }
    Ok(())
}

fn placement() -> io::Result<Placement> {
    let maps =
        std::fs::read("/proc/self/maps").map_err(|error| io::Error::new(ErrorKind::NotFound, error))?;
    let mappings = String::from_utf8_lossy(&maps).lines().filter_map(parse).collect();
    // SAFETY: the page is a new one that nothing uses, and a step of zero only reads the break.
    let (next_mapping, program_break) = unsafe {
        let page = libc::mmap(std::ptr::null_mut(), PAGE as usize, libc::PROT_NONE, ANONYMOUS, -1, 0);
        if page == libc::MAP_FAILED {
            return Err(io::Error::last_os_error());
        }
        libc::munmap(page, PAGE as usize);
        (page as u64, libc::syscall(libc::SYS_brk, 0) as u64)
    };
    Ok(Placement { mappings, program_break, next_mapping })
}

fn parse(line: &str) -> Option<Range<u64>> {
    let (start, end) = line.split(' ').next()?.split_once('-')?;
    let (start, end) = (u64::from_str_radix(start, 16).ok()?, u64::from_str_radix(end, 16).ok()?);
    let growth = if line.ends_with(" [stack]") { STACK_GROWTH } else { 0 };
    (start < USER_END).then(|| start.saturating_sub(growth)..end)
}
