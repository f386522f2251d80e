//! Describes the undefined values that a report is about: their names, bits and origins.

use std::ops::Range;

use report::{Details, Origin, OriginExtent, OriginKind, UndefinedRange, Variable};
use shadow::OriginSource;
use shadow::heap::StackId;

use super::context::ErrorContext;
use crate::naming::{self, Context, Probe, Usage};

/// More ranges than this in one buffer would bury the rest of the report.
const MOST_RANGES: usize = 8;

impl ErrorContext<'_> {
    /// The details of a value whose `undefined` bits decided a branch or went to the kernel.
    pub fn undefined_value(&mut self, undefined: u64, origin: cpu::Origin) -> Details {
        self.value_details(Usage { undefined, origin, is_address: false })
    }

    /// The details of a value of which nothing else is known any more.
    pub fn origin_only(&mut self, origin: cpu::Origin) -> Details {
        let origin = self.origin(origin, 1, None).map(|origin| Origin { extent: None, ..origin });
        Details { origin, ..Details::default() }
    }

    /// The details of a value whose `undefined` bits formed an address or a jump's target.
    pub fn undefined_address(&mut self, undefined: u64, origin: cpu::Origin) -> Details {
        self.value_details(Usage { undefined, origin, is_address: true })
    }

    fn naming(&mut self) -> Context<'_> {
        self.tracer.naming(self.guest, naming::is_outside_runtime)
    }

    fn value_details(&mut self, usage: Usage) -> Details {
        self.culprit = Some(usage.origin);
        let value = self.naming().explain_value(usage);
        Details {
            variable: value.variable,
            undefined_bits: value.undefined_bits,
            object: value.object,
            origin: self.origin(value.origin, value.length, value.created_in),
            ..Details::default()
        }
    }

    /// Where `length` undefined bytes were created.
    fn origin(&mut self, origin: cpu::Origin, length: u64, variable: Option<Variable>) -> Option<Origin> {
        let (source, offset) = self.guest.memory.origins.explain(origin)?;
        let (kind, stack, extent) = match source {
            OriginSource::Heap { stack, size } => {
                let bytes = offset.map(|offset| offset..size.min(offset + length));
                let extent = bytes.map(|bytes| OriginExtent { bytes, block_size: size });
                (OriginKind::Heap, self.frames(StackId(stack)), extent)
            }
            OriginSource::Frame { pc, .. } | OriginSource::RedZone { pc, .. } => {
                (OriginKind::Stack, self.tracer.function_entry(pc), None)
            }
            OriginSource::DynamicFrame { pc } => (OriginKind::Stack, self.tracer.frames_at(pc), None),
            OriginSource::Request { stack } => (OriginKind::ClientRequest, self.frames(StackId(stack)), None),
        };
        Some(Origin { kind, stack, extent, variable })
    }

    /// The details of a buffer that should have been wholly defined from `first` on.
    pub fn undefined_buffer(&mut self, buffer: Range<u64>, first: u64) -> Details {
        let mut details = Details { address: Some(self.address(first)), ..Details::default() };
        let mut rest = first.clamp(buffer.start, buffer.end);
        while details.undefined_ranges.len() < MOST_RANGES
            && let Some(start) = self.guest.memory.first_undefined(rest, buffer.end - rest)
        {
            let shadow = self.guest.memory.shadow(start, buffer.end - start);
            let span = shadow.iter().take_while(|&&byte| byte != 0).count() as u64;
            let probe = Probe { span, ..Probe::of_bits(shadow[0].into()) };
            let named = self.naming().name_passed(start, probe);
            let named_end =
                named.as_ref().map(|named| (probe.bit + named.bits.end).unsigned_abs().div_ceil(8));
            rest = start + named_end.unwrap_or(span).clamp(1, span);
            if details.undefined_ranges.is_empty() {
                let (origin, created_in) =
                    (self.guest.origin_at(start), self.naming().name_origin_of(start, probe));
                self.culprit = Some(origin);
                details.object = self.naming().object_map(named.as_ref(), start, probe.bit);
                details.origin = self.origin(origin, rest - start, created_in.map(|named| named.variable));
            }
            let bytes = start - buffer.start..rest - buffer.start;
            details
                .undefined_ranges
                .push(UndefinedRange { bytes, variable: named.map(|named| named.variable) });
        }
        details
    }
}
