//! Describes the addresses that a report is about.

use std::ops::Range;

use cpu::Slot;
use report::{Address, AddressInfo, Stack, StackPosition};
use shadow::Guest;
use shadow::heap::StackId;
use shadow::layout::RED_ZONE;
use shadow::mappings::MappingKind;

use super::tracer::Tracer;
use crate::diagnostics::ProcessContext;

/// A range that the guest has given a name, for reports to use.
pub struct NamedBlock {
    pub range: Range<u64>,
    pub description: String,
    pub created: StackId,
}

/// The guest at the moment of an error.
pub struct ErrorContext<'a> {
    pub guest: &'a mut Guest,
    pub tracer: &'a mut Tracer,
    pub process: &'a ProcessContext,
    /// The origin that has been described.
    pub culprit: Option<cpu::Origin>,
}

impl<'a> ErrorContext<'a> {
    pub fn new(guest: &'a mut Guest, tracer: &'a mut Tracer, process: &'a ProcessContext) -> Self {
        ErrorContext { guest, tracer, process, culprit: None }
    }

    pub fn frames(&mut self, stack: StackId) -> Stack {
        self.tracer.frames(&self.guest.memory.heap.stacks.frames(stack))
    }

    pub fn address(&mut self, address: u64) -> Address {
        let place = (self.named_block(address))
            .or_else(|| self.heap_block(address))
            .or_else(|| self.on_stack(address))
            .or_else(|| {
                self.tracer.data_symbol(address).map(|(name, offset)| AddressInfo::Symbol { name, offset })
            })
            .or_else(|| self.mapping(address));
        Address { address, place: place.unwrap_or(AddressInfo::Unknown) }
    }

    fn named_block(&mut self, address: u64) -> Option<AddressInfo> {
        let blocks = self.process.named_blocks.iter().flatten();
        let block = blocks
            .filter(|block| block.range.contains(&address))
            .min_by_key(|block| block.range.end - block.range.start)?;
        Some(AddressInfo::ClientBlock {
            offset: (address - block.range.start) as i64,
            size: block.range.end - block.range.start,
            description: block.description.clone(),
            created: self.frames(block.created),
        })
    }

    fn heap_block(&mut self, address: u64) -> Option<AddressInfo> {
        let block = self.guest.memory.heap.describe(address)?;
        let offset = address.wrapping_sub(block.start) as i64;
        if self.guest.memory.is_pooled(&block) {
            let created = self.frames(block.allocated);
            return Some(AddressInfo::ClientBlock {
                offset,
                size: block.size,
                description: "block".into(),
                created,
            });
        }
        Some(AddressInfo::Block {
            offset,
            size: block.size,
            allocated: self.frames(block.allocated),
            freed: block.freed.map(|stack| self.frames(stack)),
        })
    }

    fn on_stack(&mut self, address: u64) -> Option<AddressInfo> {
        self.guest.memory.mappings.at(address)?;
        let (_, &(start, thread)) = self.process.stacks.range(address.checked_add(1)?..).next()?;
        let pointer = self.guest.cpu.get(Slot::RSP);
        let position = if address < start {
            return None;
        } else if thread != self.process.thread || self.guest.stack_floor(address).is_none() {
            StackPosition::Unknown
        } else if address < pointer.saturating_sub(RED_ZONE) {
            StackPosition::BelowStackPointer { bytes: pointer - address }
        } else {
            let frame = self.tracer.frame_holding(self.guest, address);
            frame.map_or(StackPosition::Unknown, |(number, function)| StackPosition::InFrame {
                number,
                function,
            })
        };
        Some(AddressInfo::Stack { thread, position })
    }

    fn mapping(&self, address: u64) -> Option<AddressInfo> {
        let mapping = self.guest.memory.mappings.at(address)?;
        let file = match &mapping.kind {
            MappingKind::Heap => return None,
            MappingKind::File { path, .. } => Some(path.display().to_string()),
            MappingKind::Anonymous | MappingKind::Stack | MappingKind::Brk => None,
        };
        let rights =
            [(mapping.is_readable(), 'r'), (mapping.is_writable(), 'w'), (mapping.is_executable(), 'x')];
        let permissions = rights.map(|(allowed, letter)| if allowed { letter } else { '-' }).iter().collect();
        Some(AddressInfo::Mapping { permissions, file })
    }
}
