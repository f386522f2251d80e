//! The allocation functions: what each returns, and which arguments it reports.

use cpu::Value;
use jit::Outcome;

use super::Caller;

const NEGATIVE: u64 = -5i64 as u64;
const FISHY: &str = "fishy";

impl Caller {
    /// Calls a function whose reports must hold the `expected` texts, in order. `None` if it declines.
    #[track_caller]
    fn expect(&mut self, name: &str, arguments: &[u64], expected: &[&str]) -> Option<u64> {
        let called = self.call(name, &arguments.iter().copied().map(Value::defined).collect::<Vec<_>>());
        let is_right = called.reports.len() == expected.len()
            && called.reports.iter().zip(expected).all(|((headline, _), text)| headline.contains(text));
        assert!(is_right, "{name}{arguments:x?} should draw {expected:?}: {called:x?}");
        assert!(matches!(called.outcome, Outcome::Return | Outcome::RunOriginal));
        called.result.map(|result| result.bits)
    }

    #[track_caller]
    fn allocate(&mut self, name: &str, arguments: &[u64]) -> u64 {
        self.expect(name, arguments, &[]).filter(|&start| start != 0).unwrap()
    }

    /// The size of the live block at `start`, and how many of its first bytes are defined.
    fn shape(&self, start: u64) -> Option<(u64, u64)> {
        let memory = &self.guest.memory;
        let block = memory.heap.live_block(start).filter(|block| block.start == start)?;
        assert_eq!(memory.first_unaddressable(start, block.size + 1), Some(block.end()));
        Some((block.size, memory.first_undefined(start, block.size + 1)? - start))
    }
}

#[test]
fn a_block_has_the_size_alignment_and_contents_that_were_asked_for() {
    let mut caller = Caller::new();
    for (name, arguments, alignment, shape) in [
        ("malloc", &[0][..], 16, (0, 0)),
        ("malloc", &[37], 16, (37, 0)),
        ("calloc", &[5, 7], 16, (35, 35)),
        ("realloc", &[0, 37], 16, (37, 0)),
        ("realloc", &[0, 0], 16, (0, 0)),
        ("reallocarray", &[0, 5, 7], 16, (35, 0)),
        ("memalign", &[512, 37], 512, (37, 0)),
        ("aligned_alloc", &[512, 37], 512, (37, 0)),
        ("valloc", &[37], 4096, (37, 0)),
        ("pvalloc", &[4097], 4096, (8192, 0)),
        ("mallocx", &[37, 9], 512, (37, 0)),
        ("mallocx", &[37, 0x40], 16, (37, 37)),
        ("zalloc", &[37], 16, (37, 37)),
        ("malloc_aligned", &[37, 512], 512, (37, 0)),
        ("zalloc_aligned", &[37, 512], 512, (37, 37)),
        ("realloc_aligned", &[0, 37, 512], 512, (37, 0)),
    ] {
        // The first block of a size is aligned by luck.
        for start in [(); 3].map(|()| caller.allocate(name, arguments)) {
            assert_eq!((start % alignment, caller.shape(start)), (0, Some(shape)), "{name}");
            assert_eq!(caller.expect("malloc_usable_size", &[start], &[]), Some(shape.0));
            assert_eq!(caller.expect("malloc_usable_size", &[start + 1], &[]), Some(0));
            caller.expect("free", &[start], &[]);
            assert_eq!(caller.shape(start), None);
        }
    }
}

#[test]
fn a_block_that_moves_keeps_its_bytes() {
    let mut caller = Caller::new();
    for (name, arguments, shape) in [
        ("realloc", &[30][..], (30, 10)),
        ("realloc", &[4], (4, 4)),
        ("reallocarray", &[5, 6], (30, 10)),
        ("realloc_aligned", &[30, 64], (30, 10)),
        ("rallocx", &[30, 0], (30, 10)),
        ("rallocx", &[30, 0x40], (30, 30)),
        ("rallocx", &[4, 0x40], (4, 4)),
    ] {
        let old = caller.allocate("malloc", &[10]);
        caller.guest.memory.write(old, &[7; 10]).unwrap();
        let new = caller.allocate(name, &[&[old], arguments].concat());
        assert_eq!((caller.shape(old), caller.shape(new)), (None, Some(shape)), "{name}");
        let expected: Vec<_> = (0..shape.1).map(|offset| if offset < 10 { 7 } else { 0 }).collect();
        assert_eq!(caller.guest.memory.bytes(new, shape.1).unwrap(), expected);
    }
}

#[test]
fn bad_sizes_and_alignments_are_reported() {
    let mut caller = Caller::new();
    for (name, arguments, expected, succeeds) in [
        ("malloc", &[NEGATIVE][..], &[FISHY][..], false),
        ("malloc", &[1 << 63], &[FISHY], false),
        ("malloc", &[(1 << 63) - 1], &[], false),
        ("calloc", &[NEGATIVE, 1], &["'nmemb'"], false),
        ("calloc", &[1, NEGATIVE], &["'size'"], false),
        ("calloc", &[NEGATIVE, 32], &[], false),
        ("calloc", &[32, NEGATIVE], &[], false),
        ("calloc", &[1 << 62, 4], &[], false),
        ("realloc", &[0, NEGATIVE], &[FISHY], false),
        ("reallocarray", &[0, 1 << 62, 3], &[FISHY], false),
        ("reallocarray", &[0, NEGATIVE, 32], &[], false),
        ("valloc", &[NEGATIVE], &[FISHY], false),
        ("memalign", &[32, NEGATIVE], &[FISHY], false),
        ("memalign", &[24, 8], &["Invalid alignment"], true),
        ("aligned_alloc", &[24, 8], &["Invalid alignment"], false),
        ("aligned_alloc", &[32, 0], &["size of zero"], true),
        ("malloc_aligned", &[8, 24], &[], false),
        ("_Znwm", &[NEGATIVE], &["__builtin_new"], false),
        ("_Znam", &[NEGATIVE], &["__builtin_vec_new"], false),
        ("_ZnwmSt11align_val_t", &[8, 24], &["Invalid alignment"], false),
        ("_ZdlPvSt11align_val_t", &[0, 24], &["Invalid alignment"], false),
    ] {
        assert_eq!(
            caller.expect(name, arguments, expected).unwrap_or(0) != 0,
            succeeds,
            "{name}{arguments:x?}"
        );
    }
}

#[test]
fn posix_memalign_stores_only_what_it_allocates() {
    let mut caller = Caller::new();
    for (alignment, size, expected, error) in [
        (8, 5, &[][..], 0),
        (64, 0, &["size of zero"], 0),
        (4, 5, &["Invalid alignment"], libc::EINVAL),
        (24, 5, &["Invalid alignment"], libc::EINVAL),
        (8, NEGATIVE, &[FISHY], libc::ENOMEM),
    ] {
        let result = caller.allocate("malloc", &[9]);
        assert_eq!(caller.expect("posix_memalign", &[result, alignment, size], expected), Some(error as u64));
        assert_eq!(caller.shape(result), Some((9, if error == 0 { 8 } else { 0 })));
        let start = caller.guest.memory.read(result, cpu::ir::Width::W64).unwrap();
        assert_eq!(caller.shape(start), (error == 0).then_some((size, 0)));
    }
    let short = caller.allocate("malloc", &[7]);
    caller.expect("posix_memalign", &[short, 8, 5], &["Invalid write of size 8"]);
}

#[test]
fn a_block_goes_back_to_its_family_with_its_size_and_alignment() {
    let mut caller = Caller::new();
    // Each has its family, and its arguments for 24 bytes with its alignment.
    let allocators = [
        ("malloc", 0, &[24][..], None),
        ("aligned_alloc", 0, &[64, 24], Some(64)),
        ("_Znwm", 1, &[24], None),
        ("_ZnwmSt11align_val_t", 1, &[24, 64], Some(64)),
        ("_Znam", 2, &[24], None),
        ("_ZnamSt11align_val_tRKSt9nothrow_t", 2, &[24, 64], Some(64)),
    ];
    for (allocator, family, arguments, alignment) in allocators {
        for (size, given) in [(24, 64), (23, 64), (24, 32)] {
            for (releaser, its_family, rest, its_size, its_alignment) in [
                ("free", 0, &[][..], 24, alignment),
                ("realloc", 0, &[1], 24, alignment),
                ("free_sized", 0, &[size], size, None),
                ("free_aligned_sized", 0, &[given, size], size, Some(given)),
                ("_ZdlPv", 1, &[], 24, None),
                ("_ZdlPvm", 1, &[size], size, None),
                ("_ZdlPvmSt11align_val_t", 1, &[size, given], size, Some(given)),
                ("_ZdaPv", 2, &[], 24, None),
                ("_ZdaPvm", 2, &[size], size, None),
                ("_ZdaPvSt11align_val_t", 2, &[given], 24, Some(given)),
            ] {
                let mut expected = Vec::new();
                expected.extend((its_size != 24).then_some("size value"));
                expected.extend((its_alignment != alignment).then_some("alignment alloc value"));
                let expected = if its_family == family { &expected[..] } else { &["Mismatched free()"] };
                let start = caller.allocate(allocator, arguments);
                caller.expect(releaser, &[&[start + 1], rest].concat(), &["Invalid free()"]);
                caller.expect(releaser, &[&[start], rest].concat(), expected);
                assert_eq!(caller.shape(start), None);
                caller.expect(releaser, &[&[start], rest].concat(), &["Invalid free()"]);
                caller.expect(releaser, &[&[0], rest].concat(), &[]);
            }
        }
    }
}

#[test]
fn realloc_frees_a_block_only_if_it_succeeds_or_the_size_is_zero() {
    let mut caller = Caller::new();
    let start = caller.allocate("malloc", &[10]);
    assert_eq!(caller.expect("realloc", &[start, 1 << 60], &[]), Some(0));
    assert_eq!(caller.shape(start), Some((10, 0)));
    assert_eq!(caller.expect("realloc", &[start, 0], &["with size 0"]), Some(0));
    assert_eq!(caller.shape(start), None);
}

/// A failed `operator new` runs its own code, which asks `malloc` for the same size.
#[test]
fn a_negative_size_is_reported_once_for_each_operator_new() {
    let mut caller = Caller::new();
    for (stack_pointer, name, expected) in [
        (0x500, "_ZnwmRKSt9nothrow_t", &[FISHY][..]),
        (0x480, "_Znwm", &[]),
        (0x400, "malloc", &[]),
        (0x500, "_Znwm", &[FISHY]),
        (0x500, "malloc", &[FISHY]),
    ] {
        caller.guest.cpu.set(cpu::Slot::RSP, stack_pointer);
        caller.expect(name, &[NEGATIVE], expected);
    }
}
