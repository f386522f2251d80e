//! The registers as gdb sees them. One table gives both their description and their layout.

use std::fmt::Write;
use std::sync::LazyLock;

use cpu::ir::Upper;
use cpu::x87::X87Value;
use cpu::{Cpu, Slot, Value};
use gdbstub::arch::{Arch, Registers};
use machine::debugging::Question;

#[derive(Clone, Copy)]
enum Storage {
    Scalar(Slot),
    Rip,
    Flags,
    Selector(usize),
    /// By position on the x87's stack.
    Float(usize),
    FloatControl,
    FloatStatus,
    FloatTags,
    Mxcsr,
    /// A register, from a byte on.
    Vector(usize, usize),
    /// Not modelled, and always this.
    Fixed(u64),
}

struct Register {
    feature: &'static str,
    name: String,
    bytes: usize,
    of_type: &'static str,
    storage: Storage,
}

const FEATURES: [&str; 6] = ["core", "sse", "linux", "segments", "avx", "avx512"];
const FLAGS: [(&str, u32); 10] = [
    ("CF", 0),
    ("PF", 2),
    ("AF", 4),
    ("ZF", 6),
    ("SF", 7),
    ("TF", 8),
    ("IF", 9),
    ("DF", 10),
    ("OF", 11),
    ("AC", 18),
];
/// The views of an XMM register, under the names that gdb's users know.
const LANES: [(&str, &str, usize); 6] = [
    ("v4_float", "ieee_single", 4),
    ("v2_double", "ieee_double", 2),
    ("v16_int8", "int8", 16),
    ("v8_int16", "int16", 8),
    ("v4_int32", "int32", 4),
    ("v2_int64", "int64", 2),
];

/// In the order of gdb's own description of x86-64 Linux.
static REGISTERS: LazyLock<Vec<Register>> = LazyLock::new(|| {
    let mut all = Vec::new();
    let mut add = |feature, name: &str, bytes, of_type, storage| {
        all.push(Register { feature, name: name.into(), bytes, of_type, storage })
    };
    for (name, number) in
        ["rax", "rbx", "rcx", "rdx", "rsi", "rdi", "rbp", "rsp"].into_iter().zip([0, 3, 1, 2, 6, 7, 5, 4])
    {
        add(
            "core",
            name,
            8,
            if matches!(number, 4 | 5) { "data_ptr" } else { "int64" },
            Storage::Scalar(Slot::general(number)),
        );
    }
    (8..16).for_each(|number| {
        add("core", &format!("r{number}"), 8, "int64", Storage::Scalar(Slot::general(number)))
    });
    add("core", "rip", 8, "code_ptr", Storage::Rip);
    add("core", "eflags", 4, "i386_eflags", Storage::Flags);
    for (name, number) in ["cs", "ss", "ds", "es", "fs", "gs"].into_iter().zip([1, 2, 3, 0, 4, 5]) {
        add("core", name, 4, "int32", Storage::Selector(number));
    }
    (0..8)
        .for_each(|position| add("core", &format!("st{position}"), 10, "i387_ext", Storage::Float(position)));
    let modelled = [Storage::FloatControl, Storage::FloatStatus, Storage::FloatTags].into_iter();
    let names = ["fctrl", "fstat", "ftag", "fiseg", "fioff", "foseg", "fooff", "fop"];
    for (name, storage) in names.into_iter().zip(modelled.chain(std::iter::repeat(Storage::Fixed(0)))) {
        add("core", name, 4, "int", storage);
    }
    (0..16).for_each(|number| add("sse", &format!("xmm{number}"), 16, "vec128", Storage::Vector(number, 0)));
    add("sse", "mxcsr", 4, "int", Storage::Mxcsr);
    add("linux", "orig_rax", 8, "int64", Storage::Fixed(u64::MAX));
    add("segments", "fs_base", 8, "int64", Storage::Scalar(Slot::FS_BASE));
    add("segments", "gs_base", 8, "int64", Storage::Scalar(Slot::GS_BASE));
    (0..16)
        .for_each(|number| add("avx", &format!("ymm{number}h"), 16, "uint128", Storage::Vector(number, 16)));
    (16..32)
        .for_each(|number| add("avx512", &format!("xmm{number}"), 16, "vec128", Storage::Vector(number, 0)));
    (16..32).for_each(|number| {
        add("avx512", &format!("ymm{number}h"), 16, "uint128", Storage::Vector(number, 16))
    });
    (0..8).for_each(|number| {
        add("avx512", &format!("k{number}"), 8, "uint64", Storage::Scalar(Slot::mask(number)))
    });
    (0..32).for_each(|number| {
        add("avx512", &format!("zmm{number}h"), 32, "v2ui128", Storage::Vector(number, 32))
    });
    all
});

static DESCRIPTION: LazyLock<String> = LazyLock::new(|| {
    let flags: String =
        FLAGS.map(|(name, bit)| format!(r#"<field name="{name}" start="{bit}" end="{bit}"/>"#)).concat();
    let vectors = LANES
        .map(|(name, lane, count)| format!(r#"<vector id="{name}" type="{lane}" count="{count}"/>"#))
        .concat();
    let views = LANES.map(|(name, ..)| format!(r#"<field name="{name}" type="{name}"/>"#)).concat();
    let types = format!(
        r#"<flags id="i386_eflags" size="4">{flags}</flags>{vectors}<vector id="v2ui128" type="uint128" count="2"/><union id="vec128">{views}<field name="uint128" type="uint128"/></union>"#
    );
    let mut text = String::from(
        r#"<target version="1.0"><architecture>i386:x86-64</architecture><osabi>GNU/Linux</osabi>"#,
    );
    for feature in FEATURES {
        let _ = write!(text, r#"<feature name="org.gnu.gdb.i386.{feature}">{types}"#);
        for Register { name, bytes, of_type, .. } in
            REGISTERS.iter().filter(|register| register.feature == feature)
        {
            let _ = write!(text, r#"<reg name="{name}" bitsize="{}" type="{of_type}"/>"#, 8 * bytes);
        }
        text += "</feature>";
    }
    text + "</target>"
});

impl Register {
    fn read(&self, cpu: &Cpu) -> Vec<u8> {
        let number: u128 = match self.storage {
            Storage::Scalar(slot) => cpu.get(slot).into(),
            Storage::Rip => cpu.rip.into(),
            Storage::Flags => cpu.rflags().into(),
            Storage::Selector(number) => cpu.selectors[number].into(),
            Storage::Float(position) => cpu.x87.registers[cpu.x87.physical(position)].bits,
            Storage::FloatControl => cpu.x87.control.into(),
            Storage::FloatStatus => cpu.x87.status_word().bits.into(),
            Storage::FloatTags => cpu.x87.tag_word().into(),
            Storage::Mxcsr => cpu.mxcsr.into(),
            Storage::Vector(number, from) => return cpu.vectors[number].0[from..][..self.bytes].into(),
            Storage::Fixed(value) => value.into(),
        };
        number.to_le_bytes()[..self.bytes].into()
    }

    fn write(&self, cpu: &mut Cpu, bytes: &[u8]) {
        let wide = bytes.iter().take(16).rfold(0, |all, &byte| all << 8 | u128::from(byte));
        let number = wide as u64;
        match self.storage {
            Storage::Scalar(slot) => cpu.set(slot, number),
            Storage::Rip => cpu.rip = number,
            Storage::Flags => cpu.set_rflags(Value::defined(number)),
            Storage::Float(position) => {
                cpu.x87.registers[cpu.x87.physical(position)] = X87Value::defined(wide)
            }
            Storage::FloatControl => cpu.x87.set_control(number as u16),
            Storage::FloatStatus => cpu.x87.set_status_word(Value::defined(number)),
            Storage::FloatTags => cpu.x87.set_tag_word(number as u16),
            Storage::Mxcsr => cpu.mxcsr = number as u32 & cpu::xsave::MXCSR_MASK,
            Storage::Vector(register, from) => {
                let mut value = cpu.read_vector(Slot::vector(register), 64);
                value.bits.0[from..][..bytes.len()].copy_from_slice(bytes);
                value.undefined.0[from..][..bytes.len()].fill(0);
                cpu.write_vector(Slot::vector(register), &value, 64, Upper::Zero);
            }
            Storage::Selector(_) | Storage::Fixed(_) => {}
        }
    }
}

pub fn image(cpu: &Cpu) -> Vec<u8> {
    REGISTERS.iter().flat_map(|register| register.read(cpu)).collect()
}

/// The size of the part of the image that gdb expects when it has no description.
pub fn undescribed_size() -> usize {
    REGISTERS.iter().take_while(|register| register.feature != "avx").map(|register| register.bytes).sum()
}

/// The general or vector register in which two images first differ.
pub fn first_change(thread: u32, old: &[u8], new: &[u8]) -> Option<Question> {
    let mut offset = old.iter().zip(new).position(|(old, new)| old != new)?;
    let register = REGISTERS
        .iter()
        .find(|register| offset.checked_sub(register.bytes).map(|rest| offset = rest).is_none())?;
    let (number, is_vector, offset) = match register.storage {
        Storage::Scalar(slot) if slot.index() < 16 => (slot.index(), false, offset),
        Storage::Vector(number, from) => (number, true, from + offset),
        _ => return None,
    };
    // The change may leave a value's lowest bytes as they were.
    let offset = if is_vector { offset / 8 * 8 } else { 0 } as u64;
    Some(Question::Register { thread, number: number as u8, is_vector, offset })
}

/// Registers that keep their values keep their shadows too.
pub fn apply(cpu: &mut Cpu, mut image: &[u8]) {
    let before = cpu.clone();
    for register in REGISTERS.iter() {
        let Some(bytes) = image.split_off(..register.bytes) else { return };
        if register.read(&before) != bytes {
            register.write(cpu, bytes);
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Image(pub Vec<u8>);

impl Registers for Image {
    type ProgramCounter = u64;

    fn pc(&self) -> u64 {
        self.0.as_chunks().0.get(16).copied().map_or(0, u64::from_le_bytes)
    }

    fn gdb_serialize(&self, write_byte: impl FnMut(Option<u8>)) {
        self.0.iter().copied().map(Some).for_each(write_byte);
    }

    fn gdb_deserialize(&mut self, bytes: &[u8]) -> Result<(), ()> {
        self.0 = bytes.into();
        Ok(())
    }
}

pub enum Amd64 {}

impl Arch for Amd64 {
    type Usize = u64;
    type Registers = Image;
    type BreakpointKind = usize;
    type RegId = ();

    fn target_description_xml() -> Option<&'static str> {
        Some(&DESCRIPTION)
    }
}
