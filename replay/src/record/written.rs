//! Finds the pages of shared mappings that this process has written, without reading the others.
//!
//! Linux 6.7 can protect pages against writes and lift that by itself, with no signal: see
//! `UFFD_FEATURE_WP_ASYNC` and `PAGEMAP_SCAN` in its manual. Where that is absent or forbidden, pages
//! are taken out of the page table, and those that come back count as written. That loses no data.

use std::collections::BTreeSet;
use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::fd::{AsRawFd, OwnedFd};

use kernel_shim::host::call;
use kernel_shim::with_spare_descriptors;

use crate::pages;
use crate::raw::{self, must, system};

const UFFD_USER_MODE_ONLY: i32 = 1;
const UFFDIO_API: u64 = 0xc018_aa3f;
const UFFDIO_REGISTER: u64 = 0xc020_aa00;
const UFFD_API: u64 = 0xaa;
const UFFD_FEATURE_WP_UNPOPULATED: u64 = 1 << 13;
const UFFD_FEATURE_WP_ASYNC: u64 = 1 << 15;
const UFFDIO_REGISTER_MODE_WP: u64 = 2;
const PAGEMAP_SCAN: u64 = 0xc060_6610;
const PM_SCAN_WP_MATCHING: u64 = 1;
const PM_SCAN_CHECK_WPASYNC: u64 = 2;
const PAGE_IS_WRITTEN: u64 = 2;
const PAGE_IS_PRESENT: u64 = 8;
/// What one page table covers.
const TABLE: u64 = 2 << 20;
/// Protecting holes takes page tables, and a scan takes 2 µs for each. So in a larger mapping a table's pages
/// are protected once one of them is used.
const LARGEST_PROTECTED_WHOLE: u64 = 8 * TABLE;
/// In a mapping that is larger still, each page is protected once it is used.
const LARGEST_PROTECTED_BY_TABLE: u64 = 1 << 30;

/// `struct pm_scan_arg`.
#[derive(Default)]
#[repr(C)]
struct Scan {
    size: u64,
    flags: u64,
    start: u64,
    end: u64,
    walk_end: u64,
    regions: u64,
    region_count: u64,
    most_pages: u64,
    inverted: u64,
    required: u64,
    any_of: u64,
    returned: u64,
}

/// It serves the process that made it, and not a forked child.
pub struct WriteTracker {
    faults: Option<OwnedFd>,
    page_map: Option<File>,
    /// The numbers of the tables whose holes are protected too.
    whole_tables: BTreeSet<u64>,
}

fn open_faults() -> io::Result<OwnedFd> {
    let faults = raw::open_by(call!(SYS_userfaultfd, libc::O_CLOEXEC | UFFD_USER_MODE_ONLY))?;
    let mut handshake = [UFFD_API, UFFD_FEATURE_WP_ASYNC | UFFD_FEATURE_WP_UNPOPULATED, 0];
    must(call!(SYS_ioctl, faults.as_raw_fd(), UFFDIO_API, handshake.as_mut_ptr())).map(|()| faults)
}

impl WriteTracker {
    pub fn new() -> WriteTracker {
        with_spare_descriptors(|floor| {
            let hide = |fd: io::Result<OwnedFd>| rustix::io::fcntl_dupfd_cloexec(fd.ok()?, floor).ok();
            let faults = hide(open_faults());
            WriteTracker {
                faults,
                page_map: hide(File::open(pages::PAGE_MAP).map(OwnedFd::from)).map(File::from),
                whole_tables: BTreeSet::new(),
            }
        })
    }

    /// Starts to track `pages`, none of which counts as written so far.
    pub fn track(&mut self, pages: &Range<u64>) {
        if let Some(faults) = &self.faults {
            let mut request = [pages.start, pages.end - pages.start, UFFDIO_REGISTER_MODE_WP, 0];
            let _ = system(call!(SYS_ioctl, faults.as_raw_fd(), UFFDIO_REGISTER, request.as_mut_ptr()));
            self.protect_written(pages);
        }
    }

    /// Calls `visit` with each run of `pages` that may have been written since the last time.
    pub fn take_written(&mut self, pages: &Range<u64>, visit: impl FnMut(Range<u64>)) {
        if let Some(runs) = self.protect_written(pages) {
            return runs.into_iter().for_each(visit);
        }
        let is_present = |entry| entry & pages::PRESENT_OR_SWAPPED != 0;
        let read_page_map = || pages::pages_where(self.page_map.as_ref()?, pages.clone(), is_present).ok();
        let present = self.scan(pages, 0, PAGE_IS_PRESENT).or_else(read_page_map);
        present.unwrap_or_else(|| vec![pages.clone()]).into_iter().for_each(visit);
        // This comes last, since `visit` reads the pages.
        let _ = system(call!(SYS_madvise, pages.start, pages.end - pages.start, libc::MADV_DONTNEED));
    }

    /// Protects the written pages again, and returns them. `None` if the host cannot do that.
    fn protect_written(&mut self, pages: &Range<u64>) -> Option<Vec<Range<u64>>> {
        self.faults.as_ref()?;
        match pages.end - pages.start {
            size if size <= LARGEST_PROTECTED_WHOLE => self.protect(pages, true),
            size if size <= LARGEST_PROTECTED_BY_TABLE => self.protect_by_table(pages),
            _ => self.protect(pages, false),
        }
    }

    fn protect_by_table(&mut self, pages: &Range<u64>) -> Option<Vec<Range<u64>>> {
        let tables = |run: &Range<u64>| run.start / TABLE..run.end.div_ceil(TABLE);
        let span = |first: u64, last: u64| pages.start.max(first * TABLE)..pages.end.min((last + 1) * TABLE);
        let all: Vec<_> = tables(pages).map(|table| (table, self.whole_tables.contains(&table))).collect();
        let mut written = Vec::new();
        for alike in all.chunk_by(|a, b| a.1 == b.1) {
            let ((first, is_whole), (last, _)) = (alike[0], alike[alike.len() - 1]);
            written.extend(self.protect(&span(first, last), is_whole)?);
        }
        for table in written.iter().flat_map(tables) {
            if self.whole_tables.insert(table) {
                self.protect(&span(table, table), true)?;
            }
        }
        Some(written)
    }

    /// A hole that is not yet protected counts as written, if holes are looked at.
    fn protect(&self, pages: &Range<u64>, with_holes: bool) -> Option<Vec<Range<u64>>> {
        let required = PAGE_IS_WRITTEN | if with_holes { 0 } else { PAGE_IS_PRESENT };
        self.scan(pages, PM_SCAN_WP_MATCHING | PM_SCAN_CHECK_WPASYNC, required)
    }

    fn scan(&self, pages: &Range<u64>, flags: u64, required: u64) -> Option<Vec<Range<u64>>> {
        let (page_map, mut regions, mut runs) = (self.page_map.as_ref()?, [[0u64; 3]; 256], Vec::new());
        let mut scan = Scan {
            size: size_of::<Scan>() as u64,
            flags,
            end: pages.end,
            walk_end: pages.start,
            regions: regions.as_mut_ptr() as u64,
            region_count: regions.len() as u64,
            required,
            returned: required,
            ..Scan::default()
        };
        while scan.walk_end < pages.end {
            scan.start = scan.walk_end;
            let count = system(call!(SYS_ioctl, page_map.as_raw_fd(), PAGEMAP_SCAN, &raw mut scan)).ok()?;
            runs.extend(regions[..count as usize].iter().map(|&[start, end, _]| start..end));
        }
        Some(runs)
    }
}
