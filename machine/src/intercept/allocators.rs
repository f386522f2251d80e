//! The allocation functions of C and C++, and those of jemalloc, tcmalloc and mimalloc.

use report::ErrorKind;
use shadow::heap::Family::{self, Malloc, New, NewArray};
use shadow::heap::{Block, Request};
use shadow::layout::PAGE;
use shadow::mappings::MappingKind;

use super::call::{Call, Exit, Replacement, Returned};

const OPERATOR_ALIGNMENT: &str = "should be non-zero and a power of 2";

/// Where several names share an address, the first here is taken.
pub(super) const C_FUNCTIONS: &[(&str, Replacement)] = &[
    ("malloc", malloc),
    ("calloc", calloc),
    ("realloc", realloc),
    ("reallocarray", reallocarray),
    ("free", free),
    ("free_sized", |call| sized_free(call, "free_sized", 1, None)),
    ("free_aligned_sized", |call| sized_free(call, "free_aligned_sized", 2, Some(1))),
    ("memalign", |call| memalign(call, false)),
    ("aligned_alloc", |call| memalign(call, true)),
    ("posix_memalign", posix_memalign),
    ("valloc", |call| paged(call, 1)),
    ("pvalloc", |call| paged(call, PAGE)),
    ("malloc_usable_size", usable_size),
    ("mallinfo", statistics::<4>),
    ("mallinfo2", statistics::<8>),
];

/// What jemalloc, tcmalloc and mimalloc add, without their prefixes.
pub(super) const EXTENSIONS: &[(&str, Replacement)] = &[
    ("cfree", free),
    ("malloc_size", usable_size),
    ("usable_size", usable_size),
    ("mallocx", |call| flagged(call, 0)),
    ("rallocx", |call| flagged(call, 1)),
    ("xallocx", usable_size),
    ("sallocx", usable_size),
    ("nallocx", |call| Ok(call.number(0))),
    ("dallocx", free),
    ("sdallocx", free),
    ("zalloc", |call| sized_then_aligned(call, false, true)),
    ("malloc_aligned", |call| sized_then_aligned(call, true, false)),
    ("zalloc_aligned", |call| sized_then_aligned(call, true, true)),
    ("realloc_aligned", realloc_aligned),
    ("free_size", free),
    ("free_aligned", free),
    ("free_size_aligned", free),
];

pub(super) const OPERATORS: &[(&str, Replacement)] = &[
    ("_Znwm", |call| new(call, New, false)),
    ("_ZnwmRKSt9nothrow_t", |call| new(call, New, false)),
    ("_ZnwmSt11align_val_t", |call| new(call, New, true)),
    ("_ZnwmSt11align_val_tRKSt9nothrow_t", |call| new(call, New, true)),
    ("_Znam", |call| new(call, NewArray, false)),
    ("_ZnamRKSt9nothrow_t", |call| new(call, NewArray, false)),
    ("_ZnamSt11align_val_t", |call| new(call, NewArray, true)),
    ("_ZnamSt11align_val_tRKSt9nothrow_t", |call| new(call, NewArray, true)),
    ("_ZdlPv", |call| delete(call, New, None, None)),
    ("_ZdlPvRKSt9nothrow_t", |call| delete(call, New, None, None)),
    ("_ZdlPvm", |call| delete(call, New, Some(1), None)),
    ("_ZdlPvSt11align_val_t", |call| delete(call, New, None, Some(1))),
    ("_ZdlPvSt11align_val_tRKSt9nothrow_t", |call| delete(call, New, None, Some(1))),
    ("_ZdlPvmSt11align_val_t", |call| delete(call, New, Some(1), Some(2))),
    ("_ZdaPv", |call| delete(call, NewArray, None, None)),
    ("_ZdaPvRKSt9nothrow_t", |call| delete(call, NewArray, None, None)),
    ("_ZdaPvm", |call| delete(call, NewArray, Some(1), None)),
    ("_ZdaPvSt11align_val_t", |call| delete(call, NewArray, None, Some(1))),
    ("_ZdaPvSt11align_val_tRKSt9nothrow_t", |call| delete(call, NewArray, None, Some(1))),
    ("_ZdaPvmSt11align_val_t", |call| delete(call, NewArray, Some(1), Some(2))),
];

impl Call<'_> {
    #[inline(always)]
    fn request(&mut self, size: u64, alignment: Option<u64>, family: Family) -> Request {
        Request { size, alignment, family, stack: self.stack() }
    }

    /// An argument that is a size, which is reported if it looks negative.
    #[inline(always)]
    fn size(&mut self, index: usize, function: &'static str, argument: &'static str) -> u64 {
        let size = self.number(index);
        self.check_sign(size, function, argument);
        size
    }

    #[inline(always)]
    fn check_sign(&mut self, size: u64, function: &'static str, argument: &'static str) {
        if (size as i64) < 0 && !self.is_retrying(size) {
            self.report(ErrorKind::FishyValue { function, argument, value: size as i64 });
        }
    }

    /// Whether the caller is the code of an `operator new` that has just failed to allocate `size` bytes.
    fn is_retrying(&self, size: u64) -> bool {
        self.runtime.retried.is_some_and(|retried| retried.size == size)
            && self.guest.cpu.get(cpu::Slot::RSP) < self.runtime.retried_frame
    }

    /// Allocates as the C functions do.
    #[inline(always)]
    fn allocate(&mut self, size: u64, alignment: Option<u64>, zeroed: bool) -> Returned {
        let mut request = self.request(size, alignment, Malloc);
        if let Some(retried) = self.runtime.retried.filter(|retried| retried.size == size) {
            request = retried;
        } else if self.runtime.own_operators.are_watched {
            request.family = self.runtime.own_operators.family_of(self.guest, size);
        }
        let memory = &mut self.guest.memory;
        let start = if zeroed { memory.allocate_zeroed(&request) } else { memory.allocate(&request) };
        if start.is_some() && request.family != Malloc {
            self.runtime.retried = None;
            self.runtime.own_operators.fulfil(self.guest);
        }
        start.map_or_else(|| self.fail(libc::ENOMEM), Ok)
    }

    #[cold]
    fn fail(&mut self, error: i32) -> Returned {
        self.runtime.set_errno(self.guest, error)?;
        Ok(0)
    }

    /// The live block that a pointer to be released starts. Any other is reported, or left to the
    /// function's own code if its library may have allocated it.
    #[inline(always)]
    fn owned_block(&mut self, start: u64) -> Result<Option<Block>, Exit> {
        let block = self.guest.memory.heap.live_block(start).filter(|block| block.start == start);
        if block.is_none() {
            self.decline_foreign(start)?;
            self.report_address(ErrorKind::InvalidFree, start);
        }
        Ok(block)
    }

    #[cold]
    fn decline_foreign(&self, start: u64) -> Result<(), Exit> {
        let kind = self.guest.memory.mappings.at(start).map(|mapping| &mapping.kind);
        let is_foreign = matches!(kind, Some(MappingKind::Anonymous | MappingKind::Brk));
        if self.intercept.has_foreign_blocks && is_foreign { Err(Exit::Decline) } else { Ok(()) }
    }

    /// Reports a block that another family allocated, and says whether the families agree.
    #[inline(always)]
    fn check_family(&mut self, block: &Block, family: Family) -> bool {
        let agree = block.family == family;
        if !agree && self.diagnostics.options.heap.show_mismatched_frees && !self.runtime.mixes_families {
            self.report_address(ErrorKind::MismatchedFree, block.start);
        }
        agree
    }

    /// Frees the block that the first argument starts, once `check` has seen it.
    #[inline(always)]
    fn release(&mut self, family: Family, check: impl FnOnce(&mut Self, &Block)) -> Returned {
        let start = self.number(0);
        self.guest.memory.prepare_to_free(start);
        if start != 0
            && let Some(block) = self.owned_block(start)?
        {
            if self.runtime.own_operators.are_watched {
                super::own_operators::check_release(self, &block);
            } else if self.check_family(&block, family) {
                check(self, &block);
            }
            let stack = self.stack();
            self.guest.memory.free(start, stack);
        }
        Ok(0)
    }

    /// Compares a block with the size and the alignment that were passed to release it.
    #[inline(always)]
    fn check_shape(
        &mut self,
        block: &Block,
        function: &'static str,
        size: Option<usize>,
        alignment: Option<usize>,
    ) {
        let (size, freed) = (size.map(|index| self.number(index)), alignment.map(|index| self.number(index)));
        if self.runtime.mixes_families {
            return;
        }
        if let Some(size) = size.filter(|&size| size != block.size) {
            self.report_address(ErrorKind::SizeMismatch { function, size }, block.start);
        }
        if freed != block.alignment {
            let kind = ErrorKind::AlignmentMismatch { function, allocated: block.alignment, freed };
            self.report_address(kind, block.start);
        }
    }

    /// Reallocates the block that the first argument starts.
    fn resize(&mut self, size: u64, alignment: Option<u64>) -> Returned {
        let start = self.number(0);
        if start == 0 {
            return self.allocate(size, alignment, false);
        }
        let Some(block) = self.owned_block(start)? else { return self.fail(libc::ENOMEM) };
        self.check_family(&block, Malloc);
        if size == 0 && self.diagnostics.options.heap.show_realloc_size_zero {
            self.report_address(ErrorKind::ReallocSizeZero, start);
        }
        let request = self.request(size, alignment, Malloc);
        if size == 0 && self.diagnostics.options.heap.realloc_zero_frees.unwrap_or(self.runtime.is_glibc) {
            self.guest.memory.free(start, request.stack);
            return Ok(0);
        }
        self.guest.memory.reallocate(&block, &request).map_or_else(|| self.fail(libc::ENOMEM), Ok)
    }
}

fn malloc(call: &mut Call) -> Returned {
    let size = call.size(0, "malloc", "size");
    call.allocate(size, None, false)
}

/// This and `reallocarray` exist to refuse a product that overflows, so that is no error.
fn calloc(call: &mut Call) -> Returned {
    let (count, size) = (call.number(0), call.number(1));
    if count.checked_mul(size).is_some() {
        call.check_sign(count, "calloc", "nmemb");
        call.check_sign(size, "calloc", "size");
    }
    call.allocate(count.saturating_mul(size), None, true)
}

fn realloc(call: &mut Call) -> Returned {
    let size = call.size(1, "realloc", "size");
    call.resize(size, None)
}

fn reallocarray(call: &mut Call) -> Returned {
    let size = call.number(1).checked_mul(call.number(2));
    size.inspect(|&size| call.check_sign(size, "realloc", "size"));
    call.resize(size.unwrap_or(u64::MAX), None)
}

fn free(call: &mut Call) -> Returned {
    call.release(Malloc, |_, _| {})
}

fn sized_free(call: &mut Call, function: &'static str, size: usize, alignment: Option<usize>) -> Returned {
    call.release(Malloc, |call, block| call.check_shape(block, function, Some(size), alignment))
}

/// `memalign` rounds a bad alignment up, and `aligned_alloc`, which `is_strict`, refuses it.
fn memalign(call: &mut Call, is_strict: bool) -> Returned {
    let (alignment, size) = (call.number(0), call.size(1, call.intercept.name, "size"));
    if !alignment.is_power_of_two() {
        call.report(ErrorKind::InvalidAlignment { alignment, rule: "should be power of 2" });
    }
    if size == 0 {
        call.report(ErrorKind::UnsafeZeroSize);
    }
    match alignment.checked_next_power_of_two().filter(|&rounded| rounded == alignment || !is_strict) {
        None => call.fail(libc::EINVAL),
        alignment => call.allocate(size, alignment, false),
    }
}

fn posix_memalign(call: &mut Call) -> Returned {
    let (result, alignment, size) = (call.pointer(0), call.number(1), call.size(2, "posix_memalign", "size"));
    if !alignment.is_power_of_two() || alignment < 8 {
        let rule = "should be non-zero, a power of 2 and a multiple of sizeof(void*)";
        call.report(ErrorKind::InvalidAlignment { alignment, rule });
        return Ok(libc::EINVAL as u64);
    }
    if size == 0 {
        call.report(ErrorKind::UnsafeZeroSize);
    }
    match call.allocate(size, Some(alignment), false)? {
        0 => Ok(libc::ENOMEM as u64),
        start => Ok(call.store(result, start.to_le_bytes()).map(|()| 0)?),
    }
}

fn paged(call: &mut Call, unit: u64) -> Returned {
    let size = call.size(0, "memalign", "size");
    call.allocate(size.checked_next_multiple_of(unit).unwrap_or(size), Some(PAGE), false)
}

/// The size that was asked for, since the bytes after it are a redzone.
fn usable_size(call: &mut Call) -> Returned {
    let start = call.number(0);
    match call.guest.memory.heap.live_block(start).filter(|block| block.start == start) {
        Some(block) => Ok(block.size),
        None => call.decline_foreign(start).map(|()| 0),
    }
}

/// Ten counters of `W` bytes, of which `arena` and `uordblks` are the bytes in use.
fn statistics<const W: usize>(call: &mut Call) -> Returned {
    let (result, in_use) = (call.pointer(0), call.guest.memory.heap.usage().live_bytes());
    for (field, count) in (0..).zip([in_use, 0, 0, 0, 0, 0, 0, in_use, 0, 0]) {
        call.fill::<W>(result.wrapping_add(field * W as u64), 1, cpu::Value::defined(count))?;
    }
    Ok(result)
}

/// jemalloc's `mallocx` and `rallocx`, whose flags follow the size.
fn flagged(call: &mut Call, size_index: usize) -> Returned {
    const LOG_ALIGNMENT: u32 = 0x3f;
    const ZERO: u32 = 0x40;
    let (size, flags) =
        (call.size(size_index, call.intercept.name, "size"), call.character::<4>(size_index + 1));
    let alignment = Some(1 << (flags & LOG_ALIGNMENT)).filter(|&alignment| alignment > 1);
    if size_index == 0 {
        return call.allocate(size, alignment, flags & ZERO != 0);
    }
    let (kept, start) = (usable_size(call)?.min(size), call.resize(size, alignment)?);
    if start != 0 && flags & ZERO != 0 {
        call.fill::<1>(start + kept, size - kept, cpu::Value::defined(0))?;
    }
    Ok(start)
}

/// mimalloc's functions, whose alignment follows the size.
fn sized_then_aligned(call: &mut Call, is_aligned: bool, zeroed: bool) -> Returned {
    let (size, alignment) = (call.size(0, call.intercept.name, "size"), is_aligned.then(|| call.number(1)));
    if alignment.is_none_or(u64::is_power_of_two) { call.allocate(size, alignment, zeroed) } else { Ok(0) }
}

fn realloc_aligned(call: &mut Call) -> Returned {
    let (size, alignment) = (call.size(1, call.intercept.name, "size"), call.number(2));
    if alignment.is_power_of_two() { call.resize(size, Some(alignment)) } else { Ok(0) }
}

/// On failure the operator's own code runs, which calls the new-handler and throws or returns null.
#[inline(always)]
fn new(call: &mut Call, family: Family, is_aligned: bool) -> Returned {
    let size = call.size(0, if family == New { "__builtin_new" } else { "__builtin_vec_new" }, "size");
    let alignment = is_aligned.then(|| call.number(1));
    if let Some(alignment) = alignment.filter(|alignment| !alignment.is_power_of_two()) {
        call.report(ErrorKind::InvalidAlignment { alignment, rule: OPERATOR_ALIGNMENT });
        return Err(Exit::Decline);
    }
    let request = call.request(size, alignment, family);
    call.guest.memory.allocate(&request).ok_or_else(|| {
        // One operator's own code calls another, and the outermost says what the block is.
        if !call.is_retrying(size) {
            call.runtime.retried_frame = call.guest.cpu.get(cpu::Slot::RSP);
        }
        call.runtime.retried = call.runtime.retried.filter(|retried| retried.size == size).or(Some(request));
        Exit::Decline
    })
}

/// `size` and `alignment` say which arguments hold those.
#[inline(always)]
fn delete(call: &mut Call, family: Family, size: Option<usize>, alignment: Option<usize>) -> Returned {
    let function = if family == New { "new/delete" } else { "new[]/delete[]" };
    if let Some(alignment) =
        alignment.map(|index| call.unchecked(index).bits).filter(|bits| !bits.is_power_of_two())
    {
        call.report(ErrorKind::InvalidAlignment { alignment, rule: OPERATOR_ALIGNMENT });
    }
    call.release(family, |call, block| call.check_shape(block, function, size, alignment))
}
