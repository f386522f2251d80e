//! Describes the undefined values that a report is about: their names, bits and origins.

use std::ops::Range;

use loader::Probe;
use report::{Details, Origin, OriginExtent, OriginKind, UndefinedRange, VariableState};
use shadow::heap::StackId;
use shadow::{Birth, Load};

use crate::naming::{self, LeadUp, Named};
use crate::scene::Scene;

/// More ranges than this in one buffer would bury the rest of the report.
const MOST_RANGES: usize = 8;

impl Scene<'_> {
    /// The details of a value whose `undefined` bits decided a branch or went to the kernel.
    pub fn undefined_value(&mut self, undefined: u64, origin: cpu::Origin) -> Details {
        self.value_details(undefined, origin, false)
    }

    /// The details of a value whose `undefined` bits formed an address or a jump's target.
    pub fn undefined_address(&mut self, undefined: u64, origin: cpu::Origin) -> Details {
        self.value_details(undefined, origin, true)
    }

    fn value_details(&mut self, mut undefined: u64, origin: cpu::Origin, is_address: bool) -> Details {
        let lead_up = LeadUp::of(self.guest, &self.tracer.objects);
        let (mut loaded, mut named) = (None, None);
        for load in self.guest.memory.origins.last_loads(origin) {
            let tested = lead_up.tested_bits(load.size.into()).filter(|_| !is_address && loaded.is_none());
            let Some(probe) = self.probe(load, origin, tested.unwrap_or(u64::MAX)) else { continue };
            named = self.name(probe);
            if named.is_some() || loaded.is_none() {
                loaded = Some(probe);
            }
            if named.is_some() {
                break;
            }
        }
        if !is_address && lead_up.compares_floats() {
            undefined = loaded.map_or(0, |probe| self.shadow_bits(probe.offset, probe.access.min(8)));
        }
        let length = loaded.map_or(1, |probe| {
            let load_end = probe.offset + probe.access.min(8) - probe.offset % probe.access.clamp(1, 8);
            let end = named
                .as_ref()
                .map_or(load_end, |named| named.bits.end.div_ceil(8).min(probe.offset + probe.access));
            self.undefined_length(probe.offset..end).max(1)
        });
        let unknown = Probe { offset: 0, bits: 0xff, access: 0, span: 1 };
        let mut described = self.origin(origin, length, loaded.unwrap_or(unknown), named.as_ref());
        if let Some(described) =
            described.as_mut().filter(|_| !loaded.is_some_and(|probe| self.is_in_own_block(probe, origin)))
        {
            described.variable = described.variable.take().or_else(|| self.copied_member(origin));
        }
        let variable = named.zip(loaded).map(|(named, probe)| {
            let state = if is_address && named.is_pointer {
                VariableState::UninitialisedPointer
            } else if self.is_wholly_undefined(&named.bits)
                && (self.is_in_own_block(probe, origin)
                    || described.as_ref().is_some_and(|born| is_born_in(born, &named)))
            {
                VariableState::NeverWritten
            } else {
                VariableState::HoldsUndefined
            };
            report::Variable { state, ..named.variable }
        });
        Details {
            variable,
            undefined_bits: Some(undefined).filter(|&bits| bits != 0),
            origin: described,
            ..Details::default()
        }
    }

    /// The bits of this origin that `load` gave, if memory still holds them, as far as they were `tested`.
    fn probe(&mut self, load: Load, origin: cpu::Origin, tested: u64) -> Option<Probe> {
        let (access, end) = (u64::from(load.size), load.address + u64::from(load.size));
        let birth = self.guest.memory.origins.explain(origin)?;
        let offset = (load.address..end).find(|&address| {
            let here = self.guest.origin_at(address);
            // Bytes in the red zone are numbered anew by each instruction that reads them.
            let is_same = match (birth, self.guest.memory.origins.explain(here)) {
                ((Birth::RedZone { .. }, offset), Some((Birth::RedZone { .. }, offset_here))) => {
                    offset == offset_here
                }
                _ => here == origin,
            };
            is_same && self.undefined_length(address..address + 1) == 1
        })?;
        // An origin stands for four bytes of a load.
        let lane_end = end.min(offset + 4 - (offset - load.address) % 4);
        let lane = self.shadow_bits(offset, lane_end - offset);
        let tested = tested.checked_shr(8 * (offset - load.address) as u32).unwrap_or(0) & lane;
        Some(Probe { offset, bits: if tested == 0 { lane } else { tested }, access, span: 1 })
    }

    /// The shadow of up to eight bytes.
    fn shadow_bits(&self, address: u64, length: u64) -> u64 {
        self.guest.memory.shadow(address, length).iter().rfold(0, |bits, &byte| bits << 8 | u64::from(byte))
    }

    fn name(&mut self, probe: Probe) -> Option<Named> {
        let frames = self.tracer.activations(self.guest);
        naming::in_memory(self.guest, &self.tracer.objects, &frames, probe, |_| true)
    }

    fn is_wholly_undefined(&self, bits: &Range<u64>) -> bool {
        let is_undefined = |bit: u64| {
            self.guest.memory.shadow(bit / 8, 1).first().is_some_and(|byte| byte >> (bit % 8) & 1 != 0)
        };
        bits.end - bits.start <= 512 && bits.clone().all(is_undefined)
    }

    /// Whether heap bytes are still where they were born.
    fn is_in_own_block(&self, probe: Probe, origin: cpu::Origin) -> bool {
        let Some((Birth::Heap { stack, size }, Some(offset))) = self.guest.memory.origins.explain(origin)
        else {
            return false;
        };
        self.guest.memory.heap.live_block(probe.offset).is_some_and(|block| {
            (block.allocated.0, block.size, block.start + offset) == (stack, size, probe.offset)
        })
    }

    /// The part of a heap block from which the value was copied to the stack.
    fn copied_member(&mut self, origin: cpu::Origin) -> Option<report::Variable> {
        let probe = self.probe(self.guest.memory.origins.last_loads(origin).last()?, origin, u64::MAX)?;
        let named = self.is_in_own_block(probe, origin).then(|| self.name(probe))??;
        Some(named.variable)
    }

    /// Where `length` undefined bytes were born. `probe` is how they were found, in `holder`.
    fn origin(
        &mut self,
        origin: cpu::Origin,
        length: u64,
        probe: Probe,
        holder: Option<&Named>,
    ) -> Option<Origin> {
        self.culprit = Some(origin);
        let (birth, offset) = self.guest.memory.origins.explain(origin)?;
        let (kind, stack, extent) = match birth {
            Birth::Heap { stack, size } => {
                let bytes = offset.map(|offset| offset..size.min(offset + length));
                let extent = bytes.map(|bytes| OriginExtent { bytes, block_size: size });
                (OriginKind::Heap, self.frames(StackId(stack)), extent)
            }
            Birth::Frame { pc, .. } | Birth::RedZone { pc, .. } => {
                (OriginKind::Stack, self.tracer.function_entry(pc), None)
            }
            Birth::DynamicFrame { pc } => (OriginKind::Stack, self.tracer.frames_at(pc), None),
            Birth::Request { stack } => (OriginKind::ClientRequest, self.frames(StackId(stack)), None),
        };
        let born_in = |bits| {
            naming::at_birth(
                self.guest,
                &self.tracer.objects,
                birth,
                Probe { offset: offset?, bits, ..probe },
            )
        };
        // Arithmetic moves bits about, so they pick a bit field only if they have not left their variable.
        let unmoved =
            born_in(probe.bits).filter(|born| holder.is_some_and(|holder| holder.variable == born.variable));
        let named = unmoved.or_else(|| born_in(0xff));
        Some(Origin { kind, stack, extent, variable: named.map(|named| named.variable) })
    }

    /// The details of a buffer that should have been wholly defined from `first` on.
    pub fn undefined_buffer(&mut self, buffer: Range<u64>, first: u64) -> Details {
        let mut details = Details { address: Some(self.address(first)), ..Details::default() };
        let mut rest = first.clamp(buffer.start, buffer.end);
        while details.undefined_ranges.len() < MOST_RANGES
            && let Some(start) = self.guest.memory.first_undefined(rest, buffer.end - rest)
        {
            let span = self.undefined_length(start..buffer.end);
            let probe =
                Probe { offset: start, bits: self.guest.memory.shadow(start, 1)[0].into(), access: 0, span };
            let named = self.name(probe);
            rest = named
                .as_ref()
                .map_or(u64::MAX, |named| named.bits.end.div_ceil(8))
                .clamp(start + 1, start + span);
            if details.undefined_ranges.is_empty() {
                let origin = self.guest.origin_at(start);
                details.origin = self.origin(origin, rest - start, probe, named.as_ref());
            }
            let bytes = start - buffer.start..rest - buffer.start;
            details
                .undefined_ranges
                .push(UndefinedRange { bytes, variable: named.map(|named| named.variable) });
        }
        details
    }

    /// How many bytes at the start of `range` have undefined bits.
    fn undefined_length(&self, range: Range<u64>) -> u64 {
        let shadow = self.guest.memory.shadow(range.start, range.end.saturating_sub(range.start));
        shadow.iter().take_while(|&&byte| byte != 0).count() as u64
    }
}

fn is_born_in(origin: &Origin, named: &Named) -> bool {
    let born = origin.variable.as_ref().filter(|_| origin.kind == OriginKind::Stack);
    born.is_some_and(|born| (&born.name, &born.declared) == (&named.variable.name, &named.variable.declared))
}
