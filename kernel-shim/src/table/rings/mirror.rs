//! A part of a ring, as the kernel has it and as the guest sees it.
//!
//! The kernel chooses where a ring is mapped, and that is outside the guest's window. So the guest
//! gets plain memory, and the two are brought into step by copying.

use std::cell::Cell;
use std::sync::atomic::{AtomicU32, Ordering};

use memmap2::{MmapOptions, MmapRaw};
use shadow::Memory;
use shadow::mappings::MappingKind;

use crate::address_space::MapRequest;
use crate::table::memory::mapper;
use crate::table::prelude::*;

pub(super) struct Mirror {
    /// A replay has no ring, and takes the changes to `seen` from its recording.
    ring: Option<MmapRaw>,
    /// Each word of the ring, as it was last read or written.
    seen: Vec<Cell<u32>>,
    /// Where the guest's copy starts.
    pub start: u64,
    kind: MappingKind,
}

impl Mirror {
    pub fn map(call: &mut Syscall, request: MapRequest, kind: MappingKind) -> Result<Mirror, Detour> {
        let mut ring = None;
        let error = call.kernel.host.fact(Input::RingError, &mut || {
            let mapped =
                MmapOptions::new().offset(request.offset).len(request.length as usize).map_raw(request.fd);
            let mapped = mapped.map(|mapped| ring = Some(mapped));
            mapped.map_or_else(|error| error.raw_os_error().unwrap_or(libc::EINVAL) as u64, |()| 0)
        });
        if error != 0 {
            return fail(error as i32);
        }
        let seen = vec![Cell::new(0); request.length as usize / 4];
        let (flags, protection) = (request.flags | libc::MAP_ANONYMOUS, libc::PROT_READ | libc::PROT_WRITE);
        let plain = MapRequest { flags, protection, fd: -1, offset: 0, ..request };
        let mirror = Mirror { ring, seen, start: mapper(call).map_as(plain, kind.clone())?, kind };
        mirror.pull(call, 0, request.length & !3)?;
        Ok(mirror)
    }

    pub fn is_mapped(&self, memory: &Memory) -> bool {
        memory.mappings.at(self.start).is_some_and(|mapping| mapping.kind == self.kind)
    }

    #[allow(unsafe_code)]
    fn real_word(&self, offset: u64) -> Option<&AtomicU32> {
        let ring = self.ring.as_ref()?;
        // SAFETY: the mapping is page-aligned and lives as long as `self`, and is only used atomically.
        unsafe { std::slice::from_raw_parts(ring.as_ptr().cast(), ring.len() / 4) }.get(offset as usize / 4)
    }

    fn seen_word(&self, offset: u64) -> Result<&Cell<u32>, Detour> {
        self.seen.get(offset as usize / 4).ok_or(Detour::Error(libc::EFAULT))
    }

    pub fn host_word(&self, call: &mut Syscall, offset: u64) -> Result<u32, Detour> {
        let seen = self.seen_word(offset)?;
        let mut changed_bits =
            || self.real_word(offset).map_or(0, |word| word.load(Ordering::Acquire) ^ seen.get()).into();
        seen.set(
            seen.get()
                ^ call.kernel.host.fact(Input::RingWord(self.start + offset), &mut changed_bits) as u32,
        );
        Ok(seen.get())
    }

    /// Copies from the kernel to the guest.
    pub fn pull(&self, call: &mut Syscall, offset: u64, length: u64) -> Result<(), Detour> {
        for offset in (offset..offset + length).step_by(4) {
            let word = self.host_word(call, offset)?;
            call.guest.memory.write_u32(self.start + offset, word)?;
        }
        Ok(())
    }

    /// Copies from the guest to the kernel.
    pub fn push(&self, memory: &Memory, offset: u64, length: u64) -> Result<(), Detour> {
        for offset in (offset..offset + length).step_by(4) {
            let word = memory.u32_at(self.start + offset)?;
            self.seen_word(offset)?.set(word);
            self.real_word(offset).inspect(|real| real.store(word, Ordering::Release));
        }
        Ok(())
    }
}
