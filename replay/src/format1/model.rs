//! The guest model that every recording of format 1 was made with.

use cpu::cpuid::Model;
use kernel_shim::model::{Layout, Schedule};
use machine::GuestModel;
use serde_bytes::ByteBuf;
use shadow::heap::Placement;

const REPLACED: &str = "\
    malloc calloc realloc reallocarray free free_sized free_aligned_sized memalign aligned_alloc \
    posix_memalign valloc pvalloc malloc_usable_size mallinfo mallinfo2 cfree malloc_size usable_size \
    mallocx rallocx xallocx sallocx nallocx dallocx sdallocx zalloc malloc_aligned zalloc_aligned \
    realloc_aligned free_size free_aligned free_size_aligned _Znwm _ZnwmRKSt9nothrow_t \
    _ZnwmSt11align_val_t _ZnwmSt11align_val_tRKSt9nothrow_t _Znam _ZnamRKSt9nothrow_t \
    _ZnamSt11align_val_t _ZnamSt11align_val_tRKSt9nothrow_t _ZdlPv _ZdlPvRKSt9nothrow_t _ZdlPvm \
    _ZdlPvSt11align_val_t _ZdlPvSt11align_val_tRKSt9nothrow_t _ZdlPvmSt11align_val_t _ZdaPv \
    _ZdaPvRKSt9nothrow_t _ZdaPvm _ZdaPvSt11align_val_t _ZdaPvSt11align_val_tRKSt9nothrow_t \
    _ZdaPvmSt11align_val_t memmove memcpy mempcpy memset memcmp bcmp __memcmpeq memchr rawmemchr memrchr \
    strlen strnlen strcmp strncmp strcasecmp strncasecmp strcasecmp_l strncasecmp_l strchr strchrnul \
    strrchr strstr strspn strcspn strpbrk strcpy stpcpy strncpy stpncpy strcat strncat wmemmove wmemcpy \
    wmempcpy wmemset wmemcmp wmemchr wcslen wcsnlen wcscmp wcsncmp wcschr wcsrchr wcscpy wcpcpy wcsncpy \
    wcpncpy wcscat wcsncat __memmove_chk __memcpy_chk __mempcpy_chk __memset_chk __wmemset_chk \
    __strncpy_chk __stpncpy_chk __strcpy_chk __stpcpy_chk";

/// As JSON. The tables for `cpuid` are this release's, which a test holds to the old ones.
pub fn for_options(options: &[ByteBuf]) -> String {
    let name = options.iter().rev().find_map(|option| option.strip_prefix(b"--cpu="));
    let cpu = Model::NAMES
        .iter()
        .find(|(known, _)| Some(known.as_bytes()) == name)
        .map_or(Model::V3, |found| found.1);
    let model = GuestModel {
        layout: Layout {
            program_base: 0x10_8000,
            low_files: 0x400_0000..1 << 30,
            brk_start: 4 << 30,
            stack_top: 0xff0_0000_0000,
            largest_stack: 4 << 30,
        },
        schedule: Schedule {
            slice: 50_000,
            lone_slice: 0,
            bytes_per_tick: 0,
            ticks_per_syscall: 0,
            seeded_doublings: 16,
            first_slice: 0,
            ends_at_deadlock: false,
        },
        kernel_revision: 0,
        placement: Placement {
            gap_percent: 150,
            matching_gap: 0,
            growing_gap: false,
            smallest_stride: 32,
            smallest_span: 16 << 10,
            medium_block: None,
            idle_limit: 0,
            large_block: 1 << 20,
            big_block: 1_000_000,
            least_charge: 16,
        },
        replaced: REPLACED.split(' ').map(String::from).collect(),
        cpuid: cpu.table(),
        portable_estimates: true,
        wraps_functions: false,
        preemptions: Vec::new(),
    };
    model.to_json()
}
