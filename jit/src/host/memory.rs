//! Host memory for compiled code and for the engine's stack.

use cranelift_jit::{BranchProtection, JITMemoryKind, JITMemoryProvider};
use cranelift_module::ModuleResult;
use std::arch::asm;
use std::io;
use std::ops::Range;
use std::sync::Arc;

/// An anonymous mapping, which costs nothing until it is touched.
struct Reservation(Range<u64>);

impl Reservation {
    fn new(size: usize, protection: i32) -> io::Result<Reservation> {
        let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE;
        // SAFETY: a mapping at an address of the kernel's choice replaces nothing.
        let start = unsafe { libc::mmap(std::ptr::null_mut(), size, protection, flags, -1, 0) };
        if start == libc::MAP_FAILED {
            Err(io::Error::last_os_error())
        } else {
            Ok(Reservation(start as u64..start as u64 + size as u64))
        }
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        // SAFETY: the mapping is ours, and its owner no longer runs anything in or on it.
        unsafe { libc::munmap(self.0.start as _, (self.0.end - self.0.start) as usize) };
    }
}

/// Packs functions one after another. The stock providers would waste a page on each.
pub struct CodeMemory {
    reservation: Arc<Reservation>,
    range: Range<u64>,
    free: Range<u64>,
}

impl CodeMemory {
    /// Two of a size, side by side.
    pub fn pair(each: usize) -> io::Result<[CodeMemory; 2]> {
        let size = 2 * each;
        let reservation = Reservation::new(size, libc::PROT_READ | libc::PROT_WRITE | libc::PROT_EXEC)?;
        // Large programs miss the instruction TLB a great deal.
        // SAFETY: the advice changes no contents.
        unsafe { libc::madvise(reservation.0.start as _, size, libc::MADV_HUGEPAGE) };
        let (Range { start, end }, reservation) = (reservation.0.clone(), Arc::new(reservation));
        let middle = start + each as u64;
        Ok([start..middle, middle..end].map(|range| CodeMemory {
            reservation: reservation.clone(),
            free: range.clone(),
            range,
        }))
    }

    /// Takes memory for code that Cranelift does not make.
    pub fn set_aside(&mut self, size: u64) -> Option<Range<u64>> {
        let taken =
            Some(self.free.start..self.free.start + size).filter(|taken| taken.end <= self.free.end)?;
        self.free.start = taken.end;
        Some(taken)
    }

    pub fn first_free(&self) -> u64 {
        self.free.start
    }

    pub fn range(&self) -> Range<u64> {
        self.range.clone()
    }

    pub fn editor(&self) -> CodeEditor {
        CodeEditor(self.reservation.clone())
    }
}

/// Changes code. The compiler may change what it has not handed over yet, and the guest's thread the rest.
pub struct CodeEditor(Arc<Reservation>);

impl CodeEditor {
    pub fn edit(&mut self, code: Range<u64>, change: impl FnOnce(&mut [u8])) {
        assert!(self.0.0.start <= code.start && code.start <= code.end && code.end <= self.0.0.end);
        // SAFETY: the range is in the writable mapping, and no other thread uses it.
        change(unsafe {
            std::slice::from_raw_parts_mut(code.start as *mut u8, (code.end - code.start) as usize)
        });
    }
}

impl JITMemoryProvider for CodeMemory {
    fn allocate(&mut self, size: usize, align: u64, _: JITMemoryKind) -> io::Result<*mut u8> {
        let start = self.free.start.next_multiple_of(align);
        if start + size as u64 > self.free.end {
            return Err(io::ErrorKind::OutOfMemory.into());
        }
        self.free.start = start + size as u64;
        Ok(start as *mut u8)
    }

    unsafe fn free_memory(&mut self) {
        self.free = self.range();
    }

    /// The memory is executable already, and x86 keeps its instruction cache coherent.
    fn finalize(&mut self, _: BranchProtection) -> ModuleResult<()> {
        Ok(())
    }
}

/// The stack that the engine runs on. Each guest call can take a host frame until the run ends.
pub struct Stack(Reservation);

impl Stack {
    const SIZE: usize = 4 << 30;

    pub fn new() -> io::Result<Stack> {
        Reservation::new(Self::SIZE, libc::PROT_READ | libc::PROT_WRITE).map(Stack)
    }

    /// A panic in `task` aborts the process.
    pub fn run(&mut self, mut task: &mut dyn FnMut()) {
        extern "sysv64" fn call(task: &mut &mut dyn FnMut()) {
            task();
        }
        // SAFETY: the stack is mapped, aligned and not in use, and R12 survives the call.
        unsafe {
            asm!(
                "mov r12, rsp", "mov rsp, {top}", "call {call}", "mov rsp, r12",
                top = in(reg) self.0.0.end, call = sym call, in("rdi") &raw mut task,
                out("r12") _, clobber_abi("sysv64"),
            );
        }
    }
}
