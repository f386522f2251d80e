//! Loads and stores of guest memory that return a fault instead of dying of it.
//!
//! Each access lists its instruction in a section. The fault handler resumes a listed instruction
//! after itself, with R11 set.

use super::{Planes, faults};
use crate::Fault;
use crate::bytes::union_of_words;
use crate::layout::{PAGE, V_PLANE, in_window};
use cpu::ir::Width;
use std::arch::asm;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

/// Two addresses, each relative to its own field.
#[repr(C)]
struct Fixup {
    instruction: i32,
    resume: i32,
}

/// Where to resume, if `pc` is one of this module's accesses.
pub(super) fn resume_address(pc: u64) -> Option<u64> {
    unsafe extern "C" {
        static __start_shadowemu_fixups: Fixup;
        static __stop_shadowemu_fixups: Fixup;
    }
    let (start, stop) = (&raw const __start_shadowemu_fixups, &raw const __stop_shadowemu_fixups);
    // SAFETY: the linker puts these symbols at the ends of the section, which holds only fixups.
    let fixups =
        unsafe { std::slice::from_raw_parts(start, (stop.addr() - start.addr()) / size_of::<Fixup>()) };
    let absolute = |field: &i32| (std::ptr::from_ref(field) as u64).wrapping_add_signed((*field).into());
    // There are thousands, and a program that faults on purpose does so at the same few.
    static RECENT: [AtomicUsize; 16] = [const { AtomicUsize::new(0) }; _];
    let (recent, is_sought) =
        (&RECENT[pc as usize % RECENT.len()], |fixup: &Fixup| absolute(&fixup.instruction) == pc);
    let known = Some(recent.load(Relaxed)).filter(|&at| fixups.get(at).is_some_and(is_sought));
    let at = known.or_else(|| fixups.iter().position(is_sought))?;
    recent.store(at, Relaxed);
    Some(absolute(&fixups[at].resume))
}

/// Runs one instruction, and says whether it completed.
macro_rules! guarded {
    ($instruction:literal, $($operands:tt)*) => {{
        let faulted: u64;
        // SAFETY: callers pass an address in the guest's window, where nothing of ours lives, or in a
        // buffer that was lent to them, and the fault handler resumes after the instruction.
        unsafe {
            asm!(
                concat!("2: ", $instruction),
                "3:",
                ".pushsection shadowemu_fixups, \"aR\"",
                ".balign 4",
                ".long 2b - .",
                ".long 3b - .",
                ".popsection",
                $($operands)*,
                inout("r11") 0u64 => faulted,
                options(nostack),
            );
        }
        faulted == 0
    }};
}

#[inline(always)]
fn check_window(address: u64, length: u64, write: bool) -> Result<(), Fault> {
    if in_window(address, length) { Ok(()) } else { Err(Fault::outside_window(address, write)) }
}

#[inline(always)]
fn outcome<T>(completed: bool, value: T) -> Result<T, Fault> {
    if completed { Ok(value) } else { Err(faults::last()) }
}

/// Copies up to the first byte that faults, and says how many came before it. The ranges may lie
/// outside the guest's window, where a system call's buffers do.
fn copy_until_fault(to: u64, from: u64, length: usize) -> usize {
    let mut done = 0;
    // A page at a time, since a fast `rep movsb` need not say exactly where it stopped.
    while done < length {
        let [to, from] = [to, from].map(|start| start.wrapping_add(done as u64));
        let count = (length - done).min((PAGE - (to % PAGE).max(from % PAGE)) as usize);
        if to.min(from) < PAGE
            || !guarded!("rep movsb", inout("rdi") to => _, inout("rsi") from => _, inout("rcx") count => _)
        {
            break;
        }
        done += count;
    }
    done
}

/// Reads memory as a system call would, and says how many bytes could be read.
pub fn copy_in(address: u64, buffer: &mut [u8]) -> usize {
    copy_until_fault(buffer.as_mut_ptr() as u64, address, buffer.len())
}

/// Writes memory as a system call would, and says how many bytes could be written. `address` must
/// lie in the guest's window, or in a buffer that is lent to the call.
pub fn copy_out(address: u64, bytes: &[u8]) -> usize {
    copy_until_fault(address, bytes.as_ptr() as u64, bytes.len())
}

/// Copies from `N` to `N * COUNT` bytes, of which `first` is one, as pieces that may overlap.
///
/// # Safety
/// Each range must lie in one page of the guest's window, and the source's must be readable.
#[inline(always)]
unsafe fn copy_pieces<const N: usize, const COUNT: usize>(
    to: u64,
    from: u64,
    length: u64,
    first: u32,
) -> Option<[bool; 2]> {
    let offsets: [u64; COUNT] = std::array::from_fn(|piece| ((piece * N) as u64).min(length - N as u64));
    // SAFETY: the source is readable, and so is the V plane of the guest's window.
    let read = |start: u64| offsets.map(|offset| unsafe { ((start + offset) as *const [u8; N]).read() });
    let is_defined =
        |start| read(start + V_PLANE).iter().fold(0, |any, piece| any | union_of_words(piece)) == 0;
    let (pieces, are_defined) = (read(from), [is_defined(from), is_defined(to)]);
    guarded!("mov [{a}], {v:l}", v = in(reg) first, a = in(reg) to).then_some(())?;
    for (offset, piece) in offsets.into_iter().zip(pieces) {
        // SAFETY: the page has just taken a store.
        unsafe { ((to + offset) as *mut [u8; N]).write(piece) };
    }
    Some(are_defined)
}

impl Planes {
    #[inline(always)]
    pub fn load(&self, address: u64, width: Width) -> Result<u64, Fault> {
        check_window(address, width.bytes(), false)?;
        let value: u64;
        // Reading too much is harmless within a page, and saves a badly predicted branch.
        let completed = match if address % PAGE <= PAGE - 8 { Width::W64 } else { width } {
            Width::W8 => guarded!("movzx {v:e}, byte ptr [{a}]", v = lateout(reg) value, a = in(reg) address),
            Width::W16 => {
                guarded!("movzx {v:e}, word ptr [{a}]", v = lateout(reg) value, a = in(reg) address)
            }
            Width::W32 => guarded!("mov {v:e}, [{a}]", v = lateout(reg) value, a = in(reg) address),
            Width::W64 => guarded!("mov {v}, [{a}]", v = lateout(reg) value, a = in(reg) address),
        };
        outcome(completed, value & width.mask())
    }

    #[inline(always)]
    pub fn store(&mut self, address: u64, width: Width, value: u64) -> Result<(), Fault> {
        check_window(address, width.bytes(), true)?;
        let completed = match width {
            Width::W8 => guarded!("mov [{a}], {v:l}", v = in(reg) value, a = in(reg) address),
            Width::W16 => guarded!("mov [{a}], {v:x}", v = in(reg) value, a = in(reg) address),
            Width::W32 => guarded!("mov [{a}], {v:e}", v = in(reg) value, a = in(reg) address),
            Width::W64 => guarded!("mov [{a}], {v}", v = in(reg) value, a = in(reg) address),
        };
        outcome(completed, ())
    }

    /// Stores `new` if memory holds `expected`, atomically for other processes too.
    pub fn compare_exchange(
        &mut self,
        address: u64,
        width: Width,
        expected: u64,
        new: u64,
    ) -> Result<u64, Fault> {
        check_window(address, width.bytes(), true)?;
        let mut found = expected;
        let completed = match width {
            Width::W8 => {
                guarded!("lock cmpxchg [{a}], {v:l}", v = in(reg) new, a = in(reg) address, inout("rax") found)
            }
            Width::W16 => {
                guarded!("lock cmpxchg [{a}], {v:x}", v = in(reg) new, a = in(reg) address, inout("rax") found)
            }
            Width::W32 => {
                guarded!("lock cmpxchg [{a}], {v:e}", v = in(reg) new, a = in(reg) address, inout("rax") found)
            }
            Width::W64 => {
                guarded!("lock cmpxchg [{a}], {v}", v = in(reg) new, a = in(reg) address, inout("rax") found)
            }
        };
        outcome(completed, found & width.mask())
    }

    /// The same for 16 bytes. Says whether it stored.
    pub fn exchange_wide(&mut self, address: u64, expected: u128, new: u128) -> Result<bool, Fault> {
        if !address.is_multiple_of(16) {
            return Err(Fault::Protection);
        }
        // The usual probe writes a byte back, which could undo another process's store.
        self.compare_exchange(address, Width::W64, 0, 0)?;
        let has_stored: u64;
        // SAFETY: the place is aligned and writable. RBX is the compiler's, and gets its value back.
        unsafe {
            asm!(
                "xchg rbx, rsi", "lock cmpxchg16b [rdi]", "mov rbx, rsi", "sete cl",
                in("rdi") address, inout("rsi") new as u64 => _, inout("rcx") (new >> 64) as u64 => has_stored,
                inout("rax") expected as u64 => _, inout("rdx") (expected >> 64) as u64 => _,
                options(nostack),
            );
        }
        Ok(has_stored as u8 != 0)
    }

    /// Touches the first byte of the range in each of its pages.
    #[inline(always)]
    fn probe(&self, address: u64, length: u64, write: bool) -> Result<(), Fault> {
        check_window(address, length, write)?;
        let mut at = address;
        while at < address + length {
            let completed = if write {
                guarded!("or byte ptr [{a}], 0", a = in(reg) at)
            } else {
                guarded!("cmp byte ptr [{a}], 0", a = in(reg) at)
            };
            outcome(completed, ())?;
            at = (at | (PAGE - 1)) + 1;
        }
        Ok(())
    }

    #[inline(always)]
    pub fn bytes(&self, address: u64, length: u64) -> Result<&[u8], Fault> {
        if length == 0 {
            return Ok(&[]);
        }
        self.probe(address, length, false)?;
        // SAFETY: every page is readable, and mappings change only between borrows of `self`.
        Ok(unsafe { std::slice::from_raw_parts(address as *const u8, length as usize) })
    }

    #[inline(always)]
    pub fn bytes_mut(&mut self, address: u64, length: u64) -> Result<&mut [u8], Fault> {
        if length == 0 {
            return Ok(&mut []);
        }
        self.probe(address, length, true)?;
        // SAFETY: every page is writable, and `self` is borrowed exclusively.
        Ok(unsafe { std::slice::from_raw_parts_mut(address as *mut u8, length as usize) })
    }

    /// The `N` bytes at `address` and their V plane, if they are readable and in one page.
    #[inline(always)]
    pub fn window<const N: usize>(&self, address: u64) -> Option<(&[u8; N], &[u8; N])> {
        let is_readable = address % PAGE <= PAGE - N as u64
            && in_window(address, 0)
            && guarded!("cmp byte ptr [{a}], 0", a = in(reg) address);
        // SAFETY: the page is readable, as is the V plane of the guest's window.
        is_readable.then(|| unsafe { (&*(address as *const _), &*((address + V_PLANE) as *const _)) })
    }

    /// Copies guest bytes as `memmove` does, and says whether the source and the target are defined.
    /// Does nothing unless both are short, accessible and in one page each.
    #[inline(always)]
    pub fn copy_short(&mut self, to: u64, from: u64, length: u64) -> Option<[bool; 2]> {
        let is_short = (1..=64).contains(&length) && (to % PAGE).max(from % PAGE) + length <= PAGE;
        if !(is_short && in_window(to, 1) && in_window(from, 1)) {
            return None;
        }
        let first: u32;
        // The first byte stands for its page. Unlike a probe, a store does not wait for its cache line.
        guarded!("movzx {v:e}, byte ptr [{a}]", v = lateout(reg) first, a = in(reg) from).then_some(())?;
        // SAFETY: the source's page is readable, and both ranges are as `copy_pieces` needs them.
        unsafe {
            match length {
                16.. => copy_pieces::<16, 4>(to, from, length, first),
                8.. => copy_pieces::<8, 2>(to, from, length, first),
                4.. => copy_pieces::<4, 2>(to, from, length, first),
                _ => copy_pieces::<1, 3>(to, from, length, first),
            }
        }
    }

    /// Copies guest bytes as `memmove` does.
    #[inline(always)]
    pub fn copy_bytes(&mut self, to: u64, from: u64, length: u64) -> Result<(), Fault> {
        self.copy_short(to, from, length).map_or_else(|| self.copy_probed(to, from, length), |_| Ok(()))
    }

    fn copy_probed(&mut self, to: u64, from: u64, length: u64) -> Result<(), Fault> {
        self.bytes(from, length)?;
        self.bytes_mut(to, length)?;
        // SAFETY: both ranges were just probed.
        unsafe { std::ptr::copy(from as *const u8, to as *mut u8, length as usize) };
        Ok(())
    }
}
