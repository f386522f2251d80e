//! The requests that read and write the shadow of memory, and that name or ignore parts of it.

use std::ops::Range;

use report::ErrorKind;
use shadow::OriginSource;
use shadow::layout::PAGE;
use shadow::mappings::Mapping;

use super::{LONGEST_TEXT, MEMCHECK, Request, text_at};
use crate::diagnostics::context::NamedBlock;

pub(super) const MAKE_MEM_NOACCESS: u64 = MEMCHECK;
pub(super) const MAKE_MEM_UNDEFINED: u64 = MEMCHECK + 1;
pub(super) const MAKE_MEM_DEFINED: u64 = MEMCHECK + 2;
const DISCARD: u64 = MEMCHECK + 3;
const CHECK_MEM_IS_ADDRESSABLE: u64 = MEMCHECK + 4;
const CHECK_MEM_IS_DEFINED: u64 = MEMCHECK + 5;
const GET_VBITS: u64 = MEMCHECK + 8;
const SET_VBITS: u64 = MEMCHECK + 9;
const CREATE_BLOCK: u64 = MEMCHECK + 10;
pub(super) const MAKE_MEM_DEFINED_IF_ADDRESSABLE: u64 = MEMCHECK + 11;
const ENABLE_ADDR_ERROR_REPORTING_IN_RANGE: u64 = MEMCHECK + 13;
const DISABLE_ADDR_ERROR_REPORTING_IN_RANGE: u64 = MEMCHECK + 14;

const VBITS_COPIED: u64 = 1;
const VBITS_UNADDRESSABLE: u64 = 3;

fn span(start: u64, length: u64) -> Range<u64> {
    start..start.saturating_add(length)
}

impl Request<'_> {
    /// `None` if the request is not one of these.
    pub(super) fn answer_marking(&mut self) -> Option<u64> {
        let [first, second, third, ..] = self.arguments;
        let range = span(first, second);
        Some(match self.code {
            MAKE_MEM_NOACCESS | MAKE_MEM_UNDEFINED | MAKE_MEM_DEFINED | MAKE_MEM_DEFINED_IF_ADDRESSABLE => {
                self.mark(range);
                // libsecp256k1 detects Memcheck by this answer.
                u64::MAX
            }
            CHECK_MEM_IS_ADDRESSABLE => self.check_addressable(&range).unwrap_or(0),
            CHECK_MEM_IS_DEFINED => self.check_defined(range).unwrap_or(0),
            GET_VBITS | SET_VBITS => self.copy_vbits(first, second, third),
            CREATE_BLOCK => self.name_block(range, third),
            DISCARD => {
                let block = self.diagnostics.process.named_blocks.get_mut(second as usize);
                block.and_then(Option::take).is_none().into()
            }
            ENABLE_ADDR_ERROR_REPORTING_IN_RANGE | DISABLE_ADDR_ERROR_REPORTING_IN_RANGE => {
                self.diagnostics.ignore_range(range, self.code == DISABLE_ADDR_ERROR_REPORTING_IN_RANGE);
                1
            }
            _ => return None,
        })
    }

    /// Marks the parts of `range` that are mapped, so that a wild length costs nothing.
    pub(super) fn mark(&mut self, range: Range<u64>) {
        if range.is_empty() {
            return;
        }
        self.prepare_stack(range.start, range.end - range.start, self.code == MAKE_MEM_NOACCESS);
        let (memory, length) = (&self.guest.memory, range.end - range.start);
        // A search of the mappings would take longer than marking one object does.
        if length <= PAGE && memory.bytes(range.start, length).is_ok() {
            return self.mark_mapped(range.start, length);
        }
        let mapped =
            memory.mappings.overlapping(range.clone()).map(|mapping| mapping.clipped(&range).range());
        for Range { start, end } in mapped.collect::<Vec<_>>() {
            self.mark_mapped(start, end - start);
        }
    }

    fn mark_mapped(&mut self, start: u64, length: u64) {
        let memory = &mut self.guest.memory;
        match self.code {
            MAKE_MEM_NOACCESS => memory.forbid(start, length),
            MAKE_MEM_DEFINED_IF_ADDRESSABLE => memory.define(start, length),
            MAKE_MEM_DEFINED => {
                memory.allow(start, length);
                memory.define_addressable(start, length);
            }
            _ => {
                memory.allow(start, length);
                memory.undefine(start, length);
                self.give_origin(start, length);
            }
        }
    }

    fn give_origin(&mut self, start: u64, length: u64) {
        /// Stored origins take as much memory as their range, which a large arena may never touch.
        const LONGEST_WITH_ORIGIN: u64 = 16 << 20;
        self.diagnostics.branches.has_marked = true;
        if self.guest.memory.origins.enabled {
            let source = OriginSource::Request { stack: self.diagnostics.stack_id(self.guest).0 };
            let origin = self.guest.memory.origins.number(source, 0);
            self.guest.memory.set_origin(start, length.min(LONGEST_WITH_ORIGIN), origin);
        }
    }

    pub(super) fn first_unaddressable(&self, range: &Range<u64>) -> Option<u64> {
        let memory = &self.guest.memory;
        let mapped_end = memory.mappings.extent(range.clone(), Mapping::is_readable);
        let dead_stack =
            self.guest.stack_floor(range.start).filter(|&floor| range.start < floor).map(|_| range.start);
        let forbidden = || memory.first_unaddressable(range.start, mapped_end - range.start);
        dead_stack.or_else(forbidden).or(Some(mapped_end)).filter(|&address| address < range.end)
    }

    fn check_addressable(&mut self, range: &Range<u64>) -> Option<u64> {
        let address = self.first_unaddressable(range)?;
        self.diagnostics.report_address(self.guest, ErrorKind::ClientCheck { unaddressable: true }, address);
        Some(address)
    }

    fn check_defined(&mut self, range: Range<u64>) -> Option<u64> {
        let addressable = range.start..self.first_unaddressable(&range).unwrap_or(range.end);
        self.guest.memory.adopt_others_writes(addressable.start, addressable.end - addressable.start);
        let undefined =
            self.guest.memory.first_undefined(addressable.start, addressable.end - addressable.start);
        if let Some(first) = undefined {
            let kind = ErrorKind::ClientCheck { unaddressable: false };
            let origin = self.guest.origin_at(first);
            self.diagnostics.report_undefined(self.guest, kind, origin, |error| {
                error.undefined_buffer(addressable, first)
            });
        }
        undefined.or(self.check_addressable(&range))
    }

    fn copy_vbits(&mut self, address: u64, bits: u64, length: u64) -> u64 {
        if [address, bits].iter().any(|&start| self.first_unaddressable(&span(start, length)).is_some()) {
            return VBITS_UNADDRESSABLE;
        }
        self.prepare_stack(if self.code == GET_VBITS { bits } else { address }, length, false);
        let memory = &mut self.guest.memory;
        memory.adopt_others_writes(address, length);
        let copied = if self.code == GET_VBITS {
            let shadow = memory.shadow(address, length).to_vec();
            memory.write(bits, &shadow)
        } else {
            memory.bytes(bits, length).map(<[u8]>::to_vec).map(|shadow| {
                self.guest.memory.shadow_mut(address, length).copy_from_slice(&shadow);
                self.give_origin(address, length);
            })
        };
        copied.map_or(VBITS_UNADDRESSABLE, |()| VBITS_COPIED)
    }

    /// Returns the block's handle.
    fn name_block(&mut self, range: Range<u64>, description: u64) -> u64 {
        let description = text_at(&self.guest.memory, description, LONGEST_TEXT);
        let block = NamedBlock { range, description, created: self.diagnostics.stack_id(self.guest) };
        let blocks = &mut self.diagnostics.process.named_blocks;
        let handle = blocks.iter().rposition(Option::is_none).unwrap_or(blocks.len());
        blocks.resize_with(blocks.len().max(handle + 1), || None);
        blocks[handle] = Some(block);
        handle as u64
    }
}
