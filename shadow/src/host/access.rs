//! Loads and stores of guest memory that return a fault instead of dying of it.
//!
//! Each access lists its instruction in a section. The fault handler resumes a listed instruction
//! after itself, with R11 set.

use super::{Planes, faults};
use crate::Fault;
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

    /// Copies from `N` to `2 * N` bytes that are readable, to a range in one page of the window.
    #[inline(always)]
    fn copy_ends<const N: usize>(to: u64, from: u64, length: u64) -> Result<(), Fault> {
        let offsets = [0, length - N as u64];
        // SAFETY: the caller has probed the source.
        let ends = offsets.map(|offset| unsafe { ((from + offset) as *const [u8; N]).read() });
        // Unlike a probe, a store does not wait for its cache line.
        outcome(guarded!("mov [{a}], {v}", v = in(reg_byte) ends[0][0], a = in(reg) to), ())?;
        for (offset, bytes) in offsets.into_iter().zip(ends) {
            // SAFETY: the page has just taken a store.
            unsafe { ((to + offset) as *mut [u8; N]).write(bytes) };
        }
        Ok(())
    }

    /// Copies guest bytes as `memmove` does.
    #[inline(always)]
    pub fn copy_bytes(&mut self, to: u64, from: u64, length: u64) -> Result<(), Fault> {
        if !(1..=64).contains(&length) || (to % PAGE).max(from % PAGE) + length > PAGE {
            return self.copy_probed(to, from, length);
        }
        self.probe(from, 1, false)?;
        check_window(to, 1, true)?;
        match length {
            16..=32 => Self::copy_ends::<16>(to, from, length),
            33.. => Self::copy_ends::<32>(to, from, length),
            8.. => Self::copy_ends::<8>(to, from, length),
            4.. => Self::copy_ends::<4>(to, from, length),
            2.. => Self::copy_ends::<2>(to, from, length),
            _ => Self::copy_ends::<1>(to, from, length),
        }
    }

    fn copy_probed(&mut self, to: u64, from: u64, length: u64) -> Result<(), Fault> {
        self.bytes(from, length)?;
        self.bytes_mut(to, length)?;
        // SAFETY: both ranges were just probed.
        unsafe { std::ptr::copy(from as *const u8, to as *mut u8, length as usize) };
        Ok(())
    }
}
