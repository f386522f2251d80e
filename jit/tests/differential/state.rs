//! Everything that an instruction can read or write, as plain bytes. A shadow has the same shape.

use iced_x86::Register;
use std::fmt::Write;
use std::ops::Range;

/// The page of code, which `int3` fills. Branches go to `LANDING`.
pub const CODE: u64 = 0x2a5b_3000;
pub const LANDING: u64 = CODE + 120;
/// The page of data. The one below it can only be read, and the one above is not mapped.
pub const DATA: u64 = 0x1357_9000;
pub const PAGE: usize = 4096;
/// For routines, the page starts with a stack, and ends with two blocks and a redzone between them.
pub const STACK_END: u64 = DATA + 2560;
pub const FORBIDDEN: Range<u64> = DATA + 3531..DATA + 3568;

pub const FLAGS: usize = 128;
pub const RIP: usize = 136;
pub const FS_BASE: usize = 144;
pub const GS_BASE: usize = 152;
/// The image of `xsave` with AVX-512, in Intel's standard format, with no header.
pub const IMAGE: usize = 192;
pub const X87_CONTROL: usize = IMAGE;
pub const X87_STATUS: usize = IMAGE + 2;
pub const X87_TAGS: usize = IMAGE + 4;
pub const MXCSR: usize = IMAGE + 24;
pub const X87_STACK: usize = IMAGE + 32;
pub const XMM: usize = IMAGE + 160;
const YMM_HIGH: usize = IMAGE + 576;
const MASKS: usize = IMAGE + 1088;
const ZMM_HIGH: usize = IMAGE + 1152;
const ZMM_16: usize = IMAGE + 1664;
pub const MEMORY: usize = IMAGE + 2688;
pub const SIZE: usize = MEMORY + PAGE;

/// The components of `xsave` after the legacy ones, by number.
pub const EXTENDED: [(u32, Range<usize>); 4] =
    [(2, YMM_HIGH..YMM_HIGH + 256), (5, MASKS..ZMM_HIGH), (6, ZMM_HIGH..ZMM_16), (7, ZMM_16..MEMORY)];

#[derive(Clone, PartialEq, Eq)]
pub struct State(pub Box<[u8; SIZE]>);

/// How a run ended: Linux's signal, and the address of a page fault.
#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub struct Ending {
    pub signal: i32,
    pub address: Option<u64>,
}

impl Default for State {
    fn default() -> State {
        State(Box::new([0; SIZE]))
    }
}

/// Where a byte of guest memory is kept.
pub fn place_of(address: u64) -> Option<usize> {
    address.checked_sub(DATA).filter(|&offset| offset < PAGE as u64).map(|offset| MEMORY + offset as usize)
}

impl State {
    pub fn get(&self, place: usize, bytes: usize) -> u128 {
        let mut value = [0; 16];
        value[..bytes].copy_from_slice(&self.0[place..][..bytes]);
        u128::from_le_bytes(value)
    }

    /// What would lie past the end is dropped.
    pub fn set(&mut self, place: usize, bytes: usize, value: u128) {
        let bytes = bytes.min(SIZE - place.min(SIZE));
        self.0[place.min(SIZE)..][..bytes].copy_from_slice(&value.to_le_bytes()[..bytes]);
    }

    pub fn word(&self, place: usize) -> u64 {
        self.get(place, 8) as u64
    }

    pub fn set_word(&mut self, place: usize, value: u64) {
        self.set(place, 8, value.into());
    }

    pub fn general(&self, register: Register) -> u64 {
        self.get(self.places(register)[0].start, register.size()) as u64
    }

    /// Sets the whole of the register that `register` is part of.
    pub fn set_general(&mut self, register: Register, value: u64) {
        self.set_word(8 * register.full_register().number(), value);
    }

    /// Where the parts of a register are kept, lowest first. Some are empty.
    pub fn places(&self, register: Register) -> [Range<usize>; 3] {
        let (number, size) = (register.number(), register.size());
        let start = match register {
            Register::AH | Register::CH | Register::DH | Register::BH => 8 * (number - 4) + 1,
            _ if register.is_gpr() => 8 * register.full_register().number(),
            _ if register.is_k() => MASKS + 8 * number,
            _ if register.is_st() => X87_STACK + 16 * number,
            _ if register.is_mm() => X87_STACK + 16 * ((number + 8 - self.x87_top()) % 8),
            _ if !register.is_vector_register() => return Default::default(),
            _ if number >= 16 => ZMM_16 + 64 * (number - 16),
            _ => {
                let parts = [(XMM, 16, 0), (YMM_HIGH, 16, 16), (ZMM_HIGH, 32, 32)];
                return parts.map(|(first, bytes, from)| {
                    let start = first + bytes * number;
                    start..start + if size > from { bytes } else { 0 }
                });
            }
        };
        [start..start + size, 0..0, 0..0]
    }

    pub fn clear_above_256_bits(&mut self) {
        self.0[ZMM_HIGH..ZMM_16].fill(0);
        self.0[ZMM_16..MEMORY].chunks_mut(64).for_each(|register| register[32..].fill(0));
    }

    pub fn x87_top(&self) -> usize {
        self.get(X87_STATUS, 2) as usize >> 11 & 7
    }

    /// The value of a register in an address, for iced.
    pub fn address_part(&self, register: Register, lane: usize, bytes: usize) -> Option<u64> {
        Some(match register {
            Register::FS => self.word(FS_BASE),
            Register::GS => self.word(GS_BASE),
            _ if register.is_gpr() => self.general(register),
            _ if register.is_vector_register() => {
                self.get(self.places(register).into_iter().flatten().nth(lane * bytes)?, bytes) as u64
            }
            _ => 0,
        })
    }

    pub fn combined(&self, other: &State, combine: impl Fn(u8, u8) -> u8) -> State {
        let mut result = self.clone();
        result.0.iter_mut().zip(other.0.iter()).for_each(|(a, &b)| *a = combine(*a, b));
        result
    }

    pub fn is_zero(&self) -> bool {
        *self.0 == [0; SIZE]
    }
}

/// The name and the extent of what a byte belongs to.
fn describe(place: usize) -> (String, Range<usize>) {
    let rows = [
        (0, 8, "rax rcx rdx rbx rsp rbp rsi rdi r8 r9 r10 r11 r12 r13 r14 r15 flags rip fs gs"),
        (IMAGE, 2, "fcw fsw ftw"),
        (MXCSR, 4, "mxcsr"),
        (X87_STACK, 16, "st#"),
        (XMM, 16, "xmm#"),
        (YMM_HIGH, 16, "ymm#.high"),
        (MASKS, 8, "k#"),
        (ZMM_HIGH, 32, "zmm#.high"),
        (ZMM_16, 64, "zmm(16+#)"),
        (MEMORY, 16, "data+16*#"),
    ];
    let (start, size, names) =
        rows.into_iter().rfind(|row| row.0 <= place).expect("the first row starts at zero");
    let number = (place - start) / size;
    let name = names.split(' ').nth(number).unwrap_or(names).replace('#', &number.to_string());
    (name, start + number * size..start + (number + 1) * size)
}

/// Shows the registers and the memory that `places` lie in, from each of the named states.
pub fn table(places: impl Iterator<Item = usize>, states: &[(&str, &State)]) -> String {
    let (mut text, mut shown) = (String::new(), Vec::new());
    for (name, extent) in places.map(describe) {
        if shown.len() < 10 && !shown.contains(&extent) {
            for (label, state) in states {
                let digits: String =
                    state.0[extent.clone()].iter().rev().map(|byte| format!("{byte:02x}")).collect();
                writeln!(text, "  {name:>12} {label:<12} {digits}").expect("strings take any text");
            }
            shown.push(extent);
        }
    }
    text
}

/// The bytes in which two states differ.
pub fn differences<'a>(a: &'a State, b: &'a State) -> impl Iterator<Item = usize> + 'a {
    (0..SIZE).filter(|&place| a.0[place] != b.0[place])
}
