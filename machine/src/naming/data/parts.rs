//! Finds the member or element that holds some bits.

use std::ops::Range;

use loader::Kind;

use super::{Extent, Field, Layout, Object, Spelling, Target};
use crate::naming::context::Context;

/// No object is larger, and sums of such sizes in bits do not overflow.
const LARGEST: u64 = 1 << 48;
/// A record of up to this many bytes is drawn whole in the HTML report.
const SMALL_RECORD: u64 = 256;

/// Some undefined bits, to be named.
#[derive(Clone, Copy, Debug)]
pub struct Probe {
    /// The first, counted from the start of the object or the address in question.
    pub bit: i64,
    /// From the first to the last.
    pub length: i64,
    /// The size of the load that read them, or zero.
    pub loaded: u64,
    /// If all of that load was used, the bits in it before the first. This picks among a union's members.
    pub into_load: Option<i64>,
    /// The load was of a floating-point number.
    pub is_float: bool,
    /// How many bytes are being named. An array is named whole if they outrun one element.
    pub span: u64,
}

/// The smallest part of an object that holds all of a probe's bits.
#[derive(Clone)]
pub struct Part {
    pub object: Object,
    /// The bits are in the padding after `object`.
    pub is_padding: bool,
    /// Counted from the probe's first bit.
    pub bits: Range<i64>,
    /// A record or an array around it, and its bits: the outermost that is small, or else the innermost.
    pub enclosing: Option<(Object, Range<i64>)>,
}

/// A part of what a pointer or a container leads to.
pub struct Reached {
    pub part: Part,
    /// That of the element.
    pub index: i64,
    /// The pointer's value, if it is known.
    pub pointer: Option<u64>,
}

impl Probe {
    pub const POINTER: Self =
        Self { bit: 0, length: 64, loaded: 8, into_load: Some(0), is_float: false, span: 1 };

    /// For the `suspects` among the `tested` bits of a load.
    pub fn of_load(loaded: u64, tested: u128, suspects: u128) -> Self {
        let bit = i64::from(suspects.trailing_zeros() % 128);
        let length = (128 - i64::from(suspects.leading_zeros()) - bit).max(1);
        // A comparison may ignore the low bits of what it reads, but never the top one.
        let is_whole = loaded > 0 && tested >> (8 * loaded.min(16) - 1) & 1 != 0;
        Self { bit, length, loaded, into_load: is_whole.then_some(bit), is_float: false, span: 1 }
    }

    /// For bits that no load is known to have read.
    pub fn of_bits(suspects: u128) -> Self {
        Self::of_load(0, suspects, suspects)
    }

    /// Counted from `bytes` bytes earlier.
    pub fn moved(self, bytes: i64) -> Option<Self> {
        let bit = self.bit.checked_add(bytes.checked_mul(8)?)?;
        (bit.unsigned_abs() < 8 * LARGEST).then_some(Self { bit, ..self })
    }

    /// Whether a load took its bits from beyond an offset too, and so was of no one element.
    fn outruns(&self, offset: i64) -> bool {
        self.loaded > 0 && self.bit + self.length > 8 * offset
    }

    fn touches(&self, bits: &Range<u64>) -> bool {
        self.bit < bits.end as i64 && (bits.start as i64) < self.bit + self.length
    }
}

impl Part {
    /// Whether it is just what the probe's load read.
    pub fn fits(&self, probe: &Probe) -> bool {
        !self.is_padding
            && self.has_kind_of(probe)
            && probe.into_load.is_some_and(|into| self.bits == (-into..8 * probe.loaded as i64 - into))
    }

    /// Whether the probe's load took all of it, or only some bits were wanted, as when code reads it by name.
    pub fn is_read_as_member(&self, probe: &Probe) -> bool {
        let is_taken_whole = self.width() <= 8 * probe.loaded || probe.into_load.is_none();
        probe.loaded == 0
            || !self.is_padding
                && !self.object.of_type.is_record()
                && is_taken_whole
                && self.has_kind_of(probe)
    }

    fn has_kind_of(&self, probe: &Probe) -> bool {
        !probe.is_float || self.object.of_type.kind() == Kind::Float
    }

    pub fn is_bit_field(&self) -> bool {
        !self.is_padding && self.object.of_type.size().is_some_and(|size| self.width() < 8 * size)
    }

    pub fn width(&self) -> u64 {
        self.bits.end.abs_diff(self.bits.start)
    }

    /// Whether two names for the same bits agree about what those are.
    pub fn agrees_with(&self, other: &Self) -> bool {
        let essence = |part: &Self| (part.object.expression.member, part.is_padding, part.bits.clone());
        essence(self) == essence(other)
    }

    /// The layout's target, if the probe is of the pointer to it.
    pub fn pointer_target(&self, layout: &Layout) -> Option<Target> {
        layout.target.filter(|target| !self.is_padding && self.bits.start == -8 * target.at as i64)
    }
}

impl Context<'_> {
    /// `size` is that of the object, which an open-ended type does not tell. `None` if the probe lies outside it.
    pub fn part(&self, object: Object, size: u64, probe: Probe) -> Option<Part> {
        let bits = Some(-probe.bit..8 * size.min(LARGEST) as i64 - probe.bit)?;
        let whole = Some(Part { object, is_padding: false, bits, enclosing: None })
            .filter(|whole| whole.bits.contains(&0))?;
        Some(self.narrow(&whole, probe).unwrap_or(whole))
    }

    /// A smaller part within `outer`, if there is one.
    fn narrow(&self, outer: &Part, probe: Probe) -> Option<Part> {
        let probe = Probe { bit: -outer.bits.start, ..probe };
        let mut part = self.nested(|| {
            let layout = self.layout(outer.object.of_type);
            self.element(outer, probe)
                .or_else(|| self.short_string(outer, &layout, probe))
                .or_else(|| self.field(outer, &layout, probe))
        })?;
        let is_small_record = outer.object.of_type.is_record() && outer.width() <= 8 * SMALL_RECORD;
        if part.enclosing.is_none() || is_small_record {
            part.enclosing = Some((outer.object.clone(), outer.bits.clone()));
        }
        Some(part)
    }

    fn element(&self, outer: &Part, probe: Probe) -> Option<Part> {
        let (element, lengths) = outer.object.of_type.array()?;
        let size = element.size().filter(|&size| size >= probe.span.max(1))?;
        let index = probe.bit.max(0) / (8 * size as i64);
        let object = outer.object.element(element, &lengths, index as u64)?;
        let part =
            self.part(object, size, Probe { bit: probe.bit.max(0), ..probe }.moved(-index * size as i64)?)?;
        (probe.bit >= 0 && !probe.outruns((index + 1) * size as i64)).then_some(part)
    }

    /// A short string keeps its characters inside itself.
    fn short_string(&self, outer: &Part, layout: &Layout, probe: Probe) -> Option<Part> {
        let target = layout.target.filter(|target| target.extent == Extent::Block)?;
        let pointer = self.read_in(&outer.object, target.at, 8)?;
        let inset =
            pointer.checked_sub(outer.object.home.address()?).filter(|&inset| inset < outer.width() / 8)?;
        let reached =
            self.reach(&outer.object, &target, Some(pointer), probe.moved(-(inset as i64))?, true)?;
        Some(reached.part)
    }

    fn field(&self, outer: &Part, layout: &Layout, probe: Probe) -> Option<Part> {
        let (object, count) = (&outer.object, layout.fields.len());
        let runs_on = outer.width() / 8 > object.of_type.size()? && object.of_type.is_open_ended();
        let extent = |(number, field): (usize, &Field)| match field.bits.clone() {
            bits if runs_on && number + 1 == count => bits.start..outer.width().max(bits.start),
            bits => bits,
        };
        let fields = layout.fields.iter().zip(layout.fields.iter().enumerate().map(extent));
        let is_present = |field: &Field| {
            let is_tag = field.guard.as_ref().is_some_and(|guard| probe.touches(&guard.tag));
            self.has_field(object, field).unwrap_or(!is_tag || object.home.address().is_none())
        };
        let touched: Vec<_> =
            fields.filter(|(field, bits)| probe.touches(bits) && is_present(field)).collect();
        let enter = |(field, bits): &(&Field, Range<u64>)| {
            let bits = bits.start as i64 - probe.bit..bits.end as i64 - probe.bit;
            let inner = Part { object: object.field(field), is_padding: false, bits, enclosing: None };
            let is_nameless = matches!(field.spelling, Spelling::Anonymous | Spelling::Variant(_));
            self.narrow(&inner, probe).or(Some(inner).filter(|_| !is_nameless))
        };
        match &touched[..] {
            [] => padding(outer, layout, probe),
            [only] => enter(only),
            several if layout.is_union => {
                let mut fitting = several.iter().filter_map(enter).filter(|part| part.fits(&probe));
                fitting.next().filter(|_| fitting.next().is_none())
            }
            _ => None,
        }
    }

    /// How many bytes of elements a target has, where that is known.
    pub fn capacity(&self, holder: &Object, target: &Target, pointer: Option<u64>) -> Option<u64> {
        match target.extent {
            Extent::Length(at) => self.read_in(holder, at, 8)?.checked_mul(target.of_type.size()?),
            _ => self.block(pointer?)?.end().checked_sub(pointer?.checked_add(target.header)?),
        }
    }

    /// Finds the probe, which is counted from the pointer's value, in what `holder` leads to. A raw
    /// pointer is taken for an array, so the caller must weigh the index.
    pub fn reach(
        &self,
        holder: &Object,
        target: &Target,
        pointer: Option<u64>,
        probe: Probe,
        is_indexed: bool,
    ) -> Option<Reached> {
        let (probe, element) = (probe.moved(-(target.header as i64))?, target.of_type);
        let capacity = self.capacity(holder, target, pointer).filter(|&capacity| capacity < LARGEST);
        let mut size = element.size()?;
        if element.is_open_ended() && !is_indexed && matches!(target.extent, Extent::Unknown | Extent::One) {
            size = capacity.unwrap_or(size).max(size);
        }
        let index = probe.bit.checked_div_euclid(8 * size as i64)?;
        let is_within = capacity.is_none_or(|capacity| probe.bit < 8 * capacity as i64);
        let is_after_start = || {
            let start = |pointer: u64| {
                Some(self.block(pointer.checked_add_signed(probe.bit.div_euclid(8))?)?.end() >= pointer)
            };
            pointer.and_then(start) == Some(true)
        };
        let is_allowed = match target.extent {
            // Only in a heap block is what lies before a pointer known to belong with it.
            Extent::Unknown => index >= 0 || !element.is_record() && is_after_start(),
            Extent::One => index == 0,
            Extent::Block | Extent::Length(_) => index >= 0,
        };
        let probe = probe.moved(-index * size as i64).filter(|_| is_within && is_allowed)?;
        if !element.is_record() && (probe.outruns(size as i64) || probe.span > size) {
            return None;
        }
        let is_array = is_indexed || !element.is_record() && capacity.is_some_and(|capacity| capacity > size);
        let shown = Some(index).filter(|&index| index != 0 || is_array && target.extent == Extent::Unknown);
        Some(Reached { part: self.part(holder.target(target, pointer, shown), size, probe)?, index, pointer })
    }
}

fn padding(outer: &Part, layout: &Layout, probe: Probe) -> Option<Part> {
    let fields = || layout.fields.iter().filter(|_| layout.is_complete);
    let before =
        fields().filter(|field| field.bits.end as i64 <= probe.bit).max_by_key(|field| field.bits.end)?;
    let starts = fields().map(|field| field.bits.start as i64 - probe.bit).filter(|&start| start > 0);
    let bits = before.bits.end as i64 - probe.bit..starts.min().unwrap_or(outer.bits.end);
    (before.spelling != Spelling::Anonymous).then(|| Part {
        object: outer.object.field(before),
        is_padding: true,
        enclosing: None,
        bits,
    })
}
