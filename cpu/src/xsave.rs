//! The memory images of the floating-point and vector registers: those of `xsave`, `fxsave` and
//! `fsave`. Shadows go with the bits. The x87's pointers to its last instruction are always zero.

use crate::ir::{Upper, Width};
use crate::x87::X87Value;
use crate::{Cpu, Slot, SlotSet, Value, VectorValue, X87};
use std::ops::Range;

// The state components, as bits of XCR0.
pub const X87_STATE: u64 = 1;
pub const SSE: u64 = 2;
pub const AVX: u64 = 4;
/// With the three of AVX-512.
pub const ALL: u64 = LEGACY | AVX | 7 << 5;
/// The components that `fxsave` handles.
pub const LEGACY: u64 = X87_STATE | SSE;
/// The bits of MXCSR that exist.
pub const MXCSR_MASK: u32 = 0xffff;

const MXCSR: u64 = 24;
const STACK: u64 = 32;
const HEADER: u64 = 512;
const EXTENDED: u64 = HEADER + 64;
const COMPACTED: u64 = 1 << 63;

/// The memory that holds an image.
pub trait Area {
    type Error;
    /// The error for an image that the processor refuses.
    const INVALID: Self::Error;

    /// Up to 64 bytes. The rest of the result is a defined zero.
    fn load(&mut self, offset: u64, bytes: usize) -> Result<VectorValue, Self::Error>;
    fn store(&mut self, offset: u64, bytes: usize, value: &VectorValue) -> Result<(), Self::Error>;

    /// The bytes at `offset`, if they are defined and need no check.
    fn plain_bytes(&mut self, _offset: u64, _bytes: usize) -> Option<&mut [u8]> {
        None
    }

    /// Shown what is loaded into a register that has no shadow.
    fn require_defined(&mut self, _value: Value) {}
}

/// The same bytes of each of a run of registers.
struct Component {
    bit: u64,
    /// Where it lies in the standard format.
    offset: u64,
    first: Slot,
    count: usize,
    from_byte: usize,
    bytes: usize,
}

const COMPONENTS: [Component; 5] = [
    Component { bit: SSE, offset: 160, first: Slot::vector(0), count: 16, from_byte: 0, bytes: 16 },
    Component { bit: AVX, offset: EXTENDED, first: Slot::vector(0), count: 16, from_byte: 16, bytes: 16 },
    Component { bit: 1 << 5, offset: 1088, first: Slot::mask(0), count: 8, from_byte: 0, bytes: 8 },
    Component { bit: 1 << 6, offset: 1152, first: Slot::vector(0), count: 16, from_byte: 32, bytes: 32 },
    Component { bit: 1 << 7, offset: 1664, first: Slot::vector(16), count: 16, from_byte: 0, bytes: 64 },
];

impl Component {
    fn size(&self) -> u64 {
        (self.count * self.bytes) as u64
    }

    /// Each register with its offset, in an image that is compacted to `packed` if that is given.
    fn places(&self, packed: Option<u64>) -> impl Iterator<Item = (Slot, u64)> {
        let start = match packed {
            Some(packed) if self.bit > SSE => compacted_size(packed & (self.bit - 1)),
            _ => self.offset,
        };
        let slot = if self.first.is_vector() { Slot::vector } else { Slot::scalar };
        (self.first.index()..).map(slot).zip((start..).step_by(self.bytes)).take(self.count)
    }

    /// Where its part of a register lies, if that is a vector with no undefined bits.
    #[inline]
    fn plain_part(&self, cpu: &Cpu, register: Slot) -> Option<Range<usize>> {
        let is_plain = register.is_vector() && cpu.undefined.vectors & SlotSet::of(register, 64).vectors == 0;
        is_plain.then_some(self.from_byte..self.from_byte + self.bytes)
    }

    fn read(&self, cpu: &Cpu, register: Slot) -> VectorValue {
        let mut part = VectorValue::default();
        copy_bytes(&mut part, 0, &cpu.read_vector(register, 64), self.from_byte, self.bytes);
        part
    }

    fn write(&self, cpu: &mut Cpu, register: Slot, part: &VectorValue) {
        let mut whole = cpu.read_vector(register, 64);
        copy_bytes(&mut whole, self.from_byte, part, 0, self.bytes);
        cpu.write_vector(register, &whole, 64, Upper::Zero);
    }
}

/// Positions and the length are multiples of four.
fn copy_bytes(to: &mut VectorValue, to_byte: usize, from: &VectorValue, from_byte: usize, bytes: usize) {
    to.bits.0[to_byte..][..bytes].copy_from_slice(&from.bits.0[from_byte..][..bytes]);
    to.undefined.0[to_byte..][..bytes].copy_from_slice(&from.undefined.0[from_byte..][..bytes]);
    to.origins[to_byte / 4..][..bytes / 4].copy_from_slice(&from.origins[from_byte / 4..][..bytes / 4]);
}

#[inline(always)]
fn blocks(bytes: &[u8]) -> impl Iterator<Item = &[u8; 16]> {
    bytes.as_chunks().0.iter()
}

/// For one, two or four blocks of 16 bytes. A call of `memcpy` for each register would take most of a signal's time.
#[inline(always)]
fn copy_blocks(to: &mut [u8], from: &[u8]) {
    let (to, from) = (to.as_chunks_mut::<16>().0, from.as_chunks().0);
    for at in [0, to.len() / 4, to.len() / 2, to.len() - 1] {
        to[at] = from[at];
    }
}

/// Writes the low `N` bytes of defined bits.
#[inline(always)]
fn store_defined<const N: usize, A: Area>(area: &mut A, offset: u64, bits: u128) -> Result<(), A::Error> {
    match area.plain_bytes(offset, N) {
        Some(bytes) => bytes[..N].copy_from_slice(&bits.to_le_bytes()[..N]),
        None => area.store(offset, N, &X87Value::defined(bits).into())?,
    }
    Ok(())
}

/// Up to 16 bytes, if they are defined and need no check.
#[inline(always)]
fn plain_bits<A: Area>(area: &mut A, offset: u64, length: usize) -> Option<u128> {
    let mut bits = [0; 16];
    bits[..length].copy_from_slice(&area.plain_bytes(offset, length)?[..length]);
    Some(u128::from_le_bytes(bits))
}

#[inline(always)]
fn load_word<A: Area>(area: &mut A, offset: u64, bytes: usize) -> Result<u64, A::Error> {
    if let Some(bits) = plain_bits(area, offset, bytes) {
        return Ok(bits as u64);
    }
    let value = area.load(offset, bytes)?.low();
    area.require_defined(value);
    Ok(value.bits)
}

/// Of the status word, only the condition codes have a shadow.
fn load_x87_words<A: Area>(x87: &mut X87, area: &mut A, status_offset: u64) -> Result<(), A::Error> {
    x87.set_control(load_word(area, 0, 2)? as u16);
    let status = area.load(status_offset, 2)?.low();
    area.require_defined(Value {
        undefined: status.undefined & !u64::from(crate::x87::CONDITION_CODES),
        ..status
    });
    x87.set_status_word(status);
    Ok(())
}

/// The size of the standard image of `components`, header included.
pub fn size(components: u64) -> u64 {
    let present = COMPONENTS.iter().filter(|component| components & component.bit != 0);
    present.map(|component| component.offset + component.size()).fold(EXTENDED, u64::max)
}

/// The size of the image that `xsavec` makes of `components`.
pub fn compacted_size(components: u64) -> u64 {
    EXTENDED
        + COMPONENTS[1..]
            .iter()
            .filter(|component| components & component.bit != 0)
            .map(Component::size)
            .sum::<u64>()
}

/// The offset and the size of one component in the standard image.
pub fn extent(bit: u64) -> Option<(u64, u64)> {
    COMPONENTS
        .iter()
        .find(|component| component.bit == bit)
        .map(|component| (component.offset, component.size()))
}

/// Those of `components` whose registers hold anything but defined zeros.
pub fn in_use(cpu: &Cpu, components: u64) -> u64 {
    let holds_something = |component: &&Component| {
        component.places(None).any(|(register, _)| match component.plain_part(cpu, register) {
            Some(part) => blocks(&cpu.vectors[register.index()].0[part]).any(|block| *block != [0; 16]),
            None if !register.is_vector() => cpu.get(register) | cpu.read(register).undefined != 0,
            None => {
                let part = component.read(cpu, register);
                (part.bits, part.undefined) != Default::default()
            }
        })
    };
    COMPONENTS
        .iter()
        .filter(|component| components & component.bit != 0)
        .filter(holds_something)
        .map(|component| component.bit)
        .sum()
}

/// Writes the registers of `components`, and no header: with [`LEGACY`], this is `fxsave`.
pub fn save_registers<A: Area>(
    cpu: &Cpu,
    area: &mut A,
    components: u64,
    packed: Option<u64>,
) -> Result<(), A::Error> {
    if components & X87_STATE != 0 {
        let x87 = &cpu.x87;
        store_defined::<2, _>(area, 0, x87.control.into())?;
        area.store(2, 2, &x87.status_word().into())?;
        area.store(4, 20, &Value::defined(x87.occupied.into()).into())?;
        for position in 0..8 {
            match (STACK + 16 * position as u64, x87.registers[x87.physical(position)]) {
                (offset, X87Value { bits, undefined: 0, .. }) => store_defined::<16, _>(area, offset, bits)?,
                (offset, value) => area.store(offset, 16, &value.into())?,
            }
        }
    }
    if components & if packed.is_some() { SSE } else { SSE | AVX } != 0 {
        store_defined::<8, _>(area, MXCSR, u128::from(MXCSR_MASK) << 32 | u128::from(cpu.mxcsr))?;
    }
    for component in COMPONENTS.iter().filter(|component| components & component.bit != 0) {
        for (register, offset) in component.places(packed) {
            if let Some(part) = component.plain_part(cpu, register)
                && let Some(bytes) = area.plain_bytes(offset, component.bytes)
            {
                copy_blocks(bytes, &cpu.vectors[register.index()].0[part]);
            } else if !register.is_vector() && cpu.read(register).undefined == 0 {
                store_defined::<8, _>(area, offset, cpu.get(register).into())?;
            } else {
                area.store(offset, component.bytes, &component.read(cpu, register))?;
            }
        }
    }
    Ok(())
}

/// `xsave`, or `xsavec` if `compacted`. Every component counts as in use, which the manual allows.
pub fn save<A: Area>(cpu: &Cpu, area: &mut A, components: u64, compacted: bool) -> Result<(), A::Error> {
    save_registers(cpu, area, components, compacted.then_some(components))?;
    if compacted {
        store_defined::<8, _>(area, HEADER, components.into())?;
        return store_defined::<8, _>(area, HEADER + 8, (COMPACTED | components).into());
    }
    let old = area.load(HEADER, 8)?.low();
    area.store(
        HEADER,
        8,
        &Value { bits: old.bits | components, undefined: old.undefined & !components, ..old }.into(),
    )
}

/// Loads the registers of `components`, and nothing else: with [`LEGACY`], this is `fxrstor`.
pub fn restore_registers<A: Area>(
    cpu: &mut Cpu,
    area: &mut A,
    components: u64,
    packed: Option<u64>,
) -> Result<(), A::Error> {
    if components & SSE != 0 {
        restore_mxcsr(cpu, area)?;
    }
    if components & X87_STATE != 0 {
        let x87 = &mut cpu.x87;
        load_x87_words(x87, area, 2)?;
        x87.occupied = load_word(area, 4, 1)? as u8;
        load_stack(x87, area, STACK, 16)?;
    }
    for component in COMPONENTS.iter().filter(|component| components & component.bit != 0) {
        for (register, offset) in component.places(packed) {
            if let Some(part) = component.plain_part(cpu, register)
                && let Some(bytes) = area.plain_bytes(offset, component.bytes)
            {
                copy_blocks(&mut cpu.vectors[register.index()].0[part], bytes);
            } else if !register.is_vector()
                && let Some(bits) = plain_bits(area, offset, 8)
            {
                cpu.set(register, bits as u64);
            } else {
                component.write(cpu, register, &area.load(offset, component.bytes)?);
            }
        }
    }
    Ok(())
}

fn load_stack<A: Area>(x87: &mut X87, area: &mut A, offset: u64, stride: u64) -> Result<(), A::Error> {
    for position in 0..8 {
        let offset = offset + stride * position as u64;
        x87.registers[x87.physical(position)] = match plain_bits(area, offset, 10) {
            Some(bits) => X87Value::defined(bits),
            None => (&area.load(offset, 10)?).into(),
        };
    }
    Ok(())
}

fn restore_mxcsr<A: Area>(cpu: &mut Cpu, area: &mut A) -> Result<(), A::Error> {
    let mxcsr = load_word(area, MXCSR, 4)? as u32;
    if mxcsr & !MXCSR_MASK != 0 {
        return Err(A::INVALID);
    }
    cpu.mxcsr = mxcsr;
    Ok(())
}

/// `xrstor` of `components`, on a processor that has those of `enabled`.
pub fn restore<A: Area>(cpu: &mut Cpu, area: &mut A, components: u64, enabled: u64) -> Result<(), A::Error> {
    let (saved, layout) = (load_word(area, HEADER, 8)?, load_word(area, HEADER + 8, 8)?);
    let reserved = load_word(area, HEADER + 16, 8)?;
    let packed = (layout & COMPACTED != 0).then_some(layout & !COMPACTED);
    let is_valid = match packed {
        Some(packed) => packed & !enabled == 0 && saved & !packed == 0,
        None => layout == 0 && saved & !enabled == 0,
    };
    if !is_valid || reserved != 0 {
        return Err(A::INVALID);
    }
    // In the standard format MXCSR is loaded whatever the header says.
    if packed.is_none() && components & (SSE | AVX) != 0 {
        restore_mxcsr(cpu, area)?;
    } else if components & !saved & SSE != 0 {
        cpu.mxcsr = Cpu::DEFAULT_MXCSR;
    }
    restore_registers(cpu, area, components & saved, packed)?;
    initialise(cpu, components & !saved);
    Ok(())
}

/// Puts `components` in their first state. MXCSR stays.
pub fn initialise(cpu: &mut Cpu, components: u64) {
    if components & X87_STATE != 0 {
        cpu.x87 = X87::default();
    }
    for component in COMPONENTS.iter().filter(|component| components & component.bit != 0) {
        for (register, _) in component.places(None) {
            match component.plain_part(cpu, register) {
                Some(part) => copy_blocks(&mut cpu.vectors[register.index()].0[part], &[0; 64]),
                None if !register.is_vector() => cpu.set(register, 0),
                None => component.write(cpu, register, &VectorValue::default()),
            }
        }
    }
}

/// The image of `fnstenv`, or with `registers` that of `fnsave`.
#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub struct Environment {
    /// Whether its seven fields take two bytes each rather than four.
    pub narrow: bool,
    pub registers: bool,
}

impl Environment {
    fn field_size(self) -> u64 {
        if self.narrow { 2 } else { 4 }
    }

    pub fn save<A: Area>(self, x87: &X87, area: &mut A) -> Result<(), A::Error> {
        const RESERVED: u64 = 0xffff_0000;
        let (size, status) = (self.field_size(), x87.status_word());
        let fields =
            [x87.control.into(), status.bits, x87.tag_word().into()].map(|bits: u64| bits | RESERVED);
        let (width, mut image) = (Width::of_bytes(size as usize), VectorValue::default());
        for (at, bits) in fields.into_iter().chain([0, 0, 0, RESERVED]).enumerate() {
            image.bits.set_lane(width, at, bits);
        }
        image.undefined.set_lane(width, 1, status.undefined);
        // The condition codes, which alone have a shadow, are in the second byte.
        image.set_origin_at(size as usize + 1, VectorValue::from(status).origin_at(1));
        area.store(0, 7 * size as usize, &image)?;
        for position in (0..8).filter(|_| self.registers) {
            area.store(7 * size + 10 * position as u64, 10, &x87.registers[x87.physical(position)].into())?;
        }
        Ok(())
    }

    pub fn restore<A: Area>(self, x87: &mut X87, area: &mut A) -> Result<(), A::Error> {
        let size = self.field_size();
        load_x87_words(x87, area, size)?;
        x87.set_tag_word(load_word(area, 2 * size, 2)? as u16);
        // The pointers are dropped, but the whole image must be readable.
        area.load(6 * size, size as usize)?;
        if self.registers { load_stack(x87, area, 7 * size, 10) } else { Ok(()) }
    }
}
