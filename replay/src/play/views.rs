//! Points the guest's mappings of one file in memory at another.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::fd::AsRawFd;

use kernel_shim::host::call;
use libc::{MAP_FIXED, MAP_NORESERVE, MAP_PRIVATE, MAP_SHARED, PROT_READ, PROT_WRITE};
use shadow::layout::{PAGE, in_window};

use crate::pages;
use crate::raw::{self, must};

/// One of the guest's mappings of a file in memory.
pub struct View {
    pub file_name: String,
    pages: Range<u64>,
    offset: u64,
    protection: i32,
    is_shared: bool,
}

impl View {
    pub fn all() -> io::Result<Vec<View>> {
        Ok(String::from_utf8_lossy(&std::fs::read("/proc/self/maps")?)
            .lines()
            .filter_map(View::parse)
            .collect())
    }

    fn parse(line: &str) -> Option<View> {
        let words: Vec<_> = line.splitn(2, '-').flat_map(str::split_whitespace).collect();
        let [start, end, rights, offset, _, _, path] = *words.first_chunk()?;
        let [start, end, offset] = [start, end, offset].map(|hex| u64::from_str_radix(hex, 16).ok());
        let allowed = [('r', PROT_READ), ('w', PROT_WRITE)].into_iter();
        in_window(start?, end? - start?).then_some(View {
            file_name: path.strip_prefix("/memfd:")?.into(),
            pages: start?..end?,
            offset: offset?,
            protection: allowed.filter(|&(letter, _)| rights.contains(letter)).map(|(_, bit)| bit).sum(),
            is_shared: rights.contains('s'),
        })
    }

    /// A private view keeps the pages that the guest has written.
    pub fn move_to(&self, file: &File) -> io::Result<()> {
        let (start, length, fd) = (self.pages.start, self.pages.end - self.pages.start, file.as_raw_fd());
        if self.is_shared {
            return must(call!(
                SYS_mmap,
                start,
                length,
                self.protection,
                MAP_SHARED | MAP_FIXED,
                fd,
                self.offset
            ));
        }
        must(call!(SYS_mprotect, start, length, PROT_READ))?;
        let is_copy = |entry| entry & pages::PRESENT_OR_SWAPPED != 0 && entry & pages::OF_A_FILE == 0;
        let copies = pages::pages_where(&File::open(pages::PAGE_MAP)?, self.pages.clone(), is_copy)?;
        let save = |address| {
            let mut page = vec![0; PAGE as usize];
            raw::read(address, &mut page);
            (address, page)
        };
        let saved: Vec<_> = copies.into_iter().flat_map(|run| run.step_by(PAGE as usize)).map(save).collect();
        let flags = MAP_PRIVATE | MAP_FIXED | MAP_NORESERVE;
        must(call!(SYS_mmap, start, length, PROT_READ | PROT_WRITE, flags, fd, self.offset))?;
        for (address, page) in saved {
            let _ = raw::write(address, &page);
        }
        must(call!(SYS_mprotect, start, length, self.protection))
    }
}
