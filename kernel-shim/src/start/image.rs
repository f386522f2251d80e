//! Maps an ELF file's segments.

use super::program::{Elf, Segment};
use crate::address_space::{MapRequest, Mapper, page_down, page_up};
use crate::syscall::{Detour, fail};
use goblin::elf::header::ET_DYN;
use goblin::elf::program_header::{PF_R, PF_W, PF_X};
use libc::{MAP_ANONYMOUS, MAP_FIXED, MAP_FIXED_NOREPLACE, MAP_PRIVATE, PROT_EXEC, PROT_READ, PROT_WRITE};
use shadow::layout::PAGE;

/// An ELF file in memory.
pub(super) struct Image {
    /// What was added to each of the file's addresses.
    pub bias: u64,
    pub entry: u64,
    pub end: u64,
    pub program_headers: u64,
}

fn protection(segment: &Segment) -> i32 {
    let bits = [(PF_R, PROT_READ), (PF_W, PROT_WRITE), (PF_X, PROT_EXEC)];
    bits.iter().filter(|(flag, _)| segment.p_flags & flag != 0).map(|(_, bit)| bit).sum()
}

/// A position-independent file goes at `base` or, without one, where a library would.
pub(super) fn load(mapper: &mut Mapper, elf: &Elf, base: Option<u64>) -> Result<Image, Detour> {
    let low = page_down(elf.loaded().map(|segment| segment.p_vaddr).min().unwrap_or(0));
    let length = elf.loaded().map(|segment| segment.p_vaddr + segment.p_memsz).max().unwrap_or(0) - low;
    let alignment = elf.loaded().map(|segment| segment.p_align).filter(|align| align.is_power_of_two()).max();
    let start = match base {
        _ if elf.header.e_type != ET_DYN => low,
        Some(base) => base.next_multiple_of(alignment.unwrap_or(PAGE).clamp(PAGE, 1 << 30)),
        None => mapper.place_file(page_up(length)?)?,
    };
    // Claiming the whole span first makes any clash an error, although segments may share a page.
    mapper.map(MapRequest::anonymous(start, length, 0, MAP_FIXED_NOREPLACE | libc::MAP_NORESERVE))?;
    mapper.unmap(start..start + page_up(length)?)?;
    let bias = start.wrapping_sub(low);
    for segment in elf.loaded() {
        load_segment(mapper, elf, segment, segment.p_vaddr.wrapping_add(bias))?;
    }
    let table = elf.header.e_phoff;
    let holder = elf.loaded().find(|segment| table.wrapping_sub(segment.p_offset) < segment.p_filesz);
    let program_headers = holder.map_or(0, |segment| segment.p_vaddr + (table - segment.p_offset));
    Ok(Image {
        bias,
        end: start + length,
        entry: elf.header.e_entry.wrapping_add(bias),
        program_headers: program_headers.wrapping_add(bias),
    })
}

fn load_segment(mapper: &mut Mapper, elf: &Elf, segment: &Segment, address: u64) -> Result<(), Detour> {
    let (protection, file_end) = (protection(segment), address + segment.p_filesz);
    let mut zeros_start = page_down(address);
    if segment.p_filesz > 0 {
        if address % PAGE != segment.p_offset % PAGE {
            return fail(libc::EINVAL);
        }
        mapper.map(MapRequest {
            address: page_down(address),
            length: file_end - page_down(address),
            protection,
            flags: MAP_PRIVATE | MAP_FIXED,
            fd: elf.headers.fd,
            offset: page_down(segment.p_offset),
        })?;
        zeros_start = page_up(file_end)?;
        if segment.p_memsz > segment.p_filesz && protection & PROT_WRITE != 0 && zeros_start > file_end {
            mapper.guest.memory.bytes_mut(file_end, zeros_start - file_end)?.fill(0);
        }
    }
    let end = address + segment.p_memsz;
    if end > zeros_start {
        mapper.map(MapRequest::anonymous(
            zeros_start,
            end - zeros_start,
            protection,
            MAP_ANONYMOUS | MAP_FIXED,
        ))?;
    }
    Ok(())
}
