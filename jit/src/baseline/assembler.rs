//! Encodes the few x86-64 forms that baseline code uses. A general encoder would take longer than the
//! rest of the work together.

use cpu::ir::Width;

/// Only these three are named in byte operations.
pub const RAX: u8 = 0;
pub const RCX: u8 = 1;
pub const RDX: u8 = 2;
/// RBP, which holds `V_PLANE`.
pub const BASE: u8 = 5;
pub const RSI: u8 = 6;
pub const RDI: u8 = 7;

/// The register field of the opcodes that take an immediate, and eight times it that of the others.
#[derive(Clone, Copy)]
pub enum Alu {
    Add = 0,
    Or = 1,
    And = 4,
    Sub = 5,
    Xor = 6,
    Compare = 7,
}

/// Condition codes. Setting the lowest bit negates one.
pub const BELOW: u8 = 2;
pub const EQUAL: u8 = 4;
pub const NOT_EQUAL: u8 = 5;
pub const BELOW_OR_EQUAL: u8 = 6;

/// A register or memory operand.
#[derive(Clone, Copy)]
pub enum Rm {
    Register(u8),
    At(u8, i32),
    /// A base, an index, its shift and a displacement.
    Indexed(u8, u8, u8, i32),
}

/// A short jump whose target is yet to come.
#[must_use]
pub struct Forward(usize);

/// A long one.
#[must_use]
pub struct Distant(usize);

#[derive(Default)]
pub struct Assembler {
    /// Where the code will run.
    pub origin: u64,
    pub code: Vec<u8>,
}

impl Assembler {
    #[inline(always)]
    pub fn bytes(&mut self, bytes: &[u8]) {
        self.code.extend_from_slice(bytes);
    }

    pub fn here(&self) -> u64 {
        self.origin + self.code.len() as u64
    }

    /// An opcode above 0xff starts with the escape byte.
    pub fn instruction(&mut self, width: Width, opcode: u16, register: u8, place: Rm) {
        match width {
            Width::W16 => self.code.push(0x66),
            Width::W64 => self.code.push(0x48),
            Width::W8 | Width::W32 => {}
        }
        if opcode > 0xff {
            self.code.push(0x0f);
        }
        let (operand, scaled, offset) = match place {
            Rm::Register(other) => return self.bytes(&[opcode as u8, 0xc0 | register << 3 | other]),
            Rm::At(base, offset) => (base, None, offset),
            Rm::Indexed(base, index, shift, offset) => (4, Some(shift << 6 | index << 3 | base), offset),
        };
        // With no displacement, RBP's number means something else.
        let is_based = matches!(place, Rm::At(BASE, _) | Rm::Indexed(BASE, ..));
        let mode = u8::from(offset != 0 || is_based) + u8::from(i8::try_from(offset).is_err());
        self.bytes(&[opcode as u8, mode << 6 | register << 3 | operand]);
        self.code.extend(scaled);
        match mode {
            0 => {}
            1 => self.code.push(offset as u8),
            _ => self.bytes(&offset.to_le_bytes()),
        }
    }

    /// With a prefix that is part of the opcode.
    pub fn prefixed(&mut self, prefix: u8, width: Width, opcode: u16, register: u8, place: Rm) {
        self.code.push(prefix);
        self.instruction(width, opcode, register, place);
    }

    pub fn set_if(&mut self, condition: u8, register: u8) {
        self.instruction(Width::W8, 0x190 | u16::from(condition), 0, Rm::Register(register));
    }

    /// For opcodes whose lowest bit is clear in the byte form.
    pub fn sized(&mut self, width: Width, opcode: u8, register: u8, place: Rm) {
        self.instruction(width, u16::from(opcode | u8::from(width != Width::W8)), register, place);
    }

    fn immediate(&mut self, width: Width, value: i32) {
        match width {
            Width::W8 => self.code.push(value as u8),
            Width::W16 => self.bytes(&(value as u16).to_le_bytes()),
            Width::W32 | Width::W64 => self.bytes(&value.to_le_bytes()),
        }
    }

    /// Extends with zeros.
    pub fn load(&mut self, width: Width, register: u8, place: Rm) {
        match width {
            Width::W8 | Width::W16 => self.instruction(Width::W32, 0x1b6 + width as u16, register, place),
            Width::W32 | Width::W64 => self.instruction(width, 0x8b, register, place),
        }
    }

    pub fn load_signed(&mut self, width: Width, register: u8, place: Rm) {
        self.instruction(Width::W64, [0x1be, 0x1bf, 0x63, 0x8b][width as usize], register, place);
    }

    pub fn store(&mut self, width: Width, place: Rm, register: u8) {
        self.sized(width, 0x88, register, place);
    }

    pub fn store_constant(&mut self, width: Width, place: Rm, value: i32) {
        self.sized(width, 0xc6, 0, place);
        self.immediate(width, value);
    }

    /// Leaves the flags alone.
    pub fn constant(&mut self, register: u8, value: u64) {
        if let Ok(value) = u32::try_from(value) {
            self.code.push(0xb8 | register);
            self.bytes(&value.to_le_bytes());
        } else if let Ok(value) = i32::try_from(value as i64) {
            self.store_constant(Width::W64, Rm::Register(register), value);
        } else {
            self.bytes(&[0x48, 0xb8 | register]);
            self.bytes(&value.to_le_bytes());
        }
    }

    pub fn alu(&mut self, op: Alu, width: Width, register: u8, place: Rm) {
        self.sized(width, (op as u8) << 3 | 2, register, place);
    }

    pub fn alu_into(&mut self, op: Alu, width: Width, place: Rm, register: u8) {
        self.sized(width, (op as u8) << 3, register, place);
    }

    /// `movups` to XMM0, and from it.
    pub fn load_vector(&mut self, place: Rm) {
        self.instruction(Width::W32, 0x110, 0, place);
    }

    pub fn store_vector(&mut self, place: Rm) {
        self.instruction(Width::W32, 0x111, 0, place);
    }

    pub fn alu_constant(&mut self, op: Alu, width: Width, place: Rm, value: i32) {
        let short = width != Width::W8 && i8::try_from(value).is_ok();
        self.sized(width, if short { 0x82 } else { 0x80 }, op as u8, place);
        self.immediate(if short { Width::W8 } else { width }, value);
    }

    pub fn test(&mut self, width: Width, place: Rm, mask: i32) {
        self.sized(width, 0xf6, 0, place);
        self.immediate(width, mask);
    }

    pub fn move_if(&mut self, condition: u8, register: u8, place: Rm) {
        self.instruction(Width::W64, 0x140 | u16::from(condition), register, place);
    }

    fn distance(&mut self, target: u64) {
        self.bytes(&(target.wrapping_sub(self.here() + 4) as u32).to_le_bytes());
    }

    pub fn call(&mut self, target: u64) {
        self.code.push(0xe8);
        self.distance(target);
    }

    pub fn jump(&mut self, target: u64) {
        self.code.push(0xe9);
        self.distance(target);
    }

    pub fn jump_if(&mut self, condition: u8, target: u64) {
        self.bytes(&[0x0f, 0x80 | condition]);
        self.distance(target);
    }

    pub fn call_through(&mut self, place: Rm) {
        self.instruction(Width::W32, 0xff, 2, place);
    }

    pub fn jump_through(&mut self, place: Rm) {
        self.instruction(Width::W32, 0xff, 4, place);
    }

    /// A jump to any address. Gives its own.
    pub fn far_jump(&mut self, target: u64) -> u64 {
        let start = self.here();
        self.bytes(&[0xff, 0x25, 0, 0, 0, 0]);
        self.bytes(&target.to_le_bytes());
        start
    }

    /// A jump that [`Assembler::aim`] must complete.
    pub fn jump_later(&mut self, condition: Option<u8>) -> Distant {
        match condition {
            Some(condition) => self.jump_if(condition, 0),
            None => self.jump(0),
        }
        Distant(self.code.len())
    }

    pub fn aim(&mut self, Distant(from): Distant, target: u64) {
        let distance = target.wrapping_sub(self.origin + from as u64) as u32;
        self.code[from - 4..from].copy_from_slice(&distance.to_le_bytes());
    }

    pub fn pad_to(&mut self, address: u64) {
        const NOP: u8 = 0x90;
        self.code.resize(self.code.len().max((address - self.origin) as usize), NOP);
    }

    pub fn skip_if(&mut self, condition: u8) -> Forward {
        self.bytes(&[0x70 | condition, 0]);
        Forward(self.code.len())
    }

    pub fn land(&mut self, Forward(from): Forward) {
        self.code[from - 1] = i8::try_from(self.code.len() - from).expect("skips are short") as u8;
    }
}
