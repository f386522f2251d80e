//! Random record types, and the paths to the scalars in them.

use std::fmt::Write;

use crate::dice::Dice;

const WORDS: [&str; 16] = [
    "port", "limit", "weight", "depth", "flags", "width", "height", "retries", "offset", "mode", "score",
    "quota", "owner", "delay", "rank", "phase",
];
/// In C, in Rust, and in bits.
const SCALARS: [(&str, &str, u64); 9] = [
    ("int", "i32", 32),
    ("int", "i32", 32),
    ("unsigned", "u32", 32),
    ("long", "i64", 64),
    ("short", "i16", 16),
    ("unsigned char", "u8", 8),
    ("signed char", "i8", 8),
    ("float", "f32", 32),
    ("double", "f64", 64),
];

#[derive(Clone)]
pub struct Leaf {
    /// From the record: `inner.limits[2]`.
    pub path: String,
    pub type_name: &'static str,
    pub bits: u64,
    /// Writing it would write its neighbours, so it never is.
    is_in_union: bool,
}

pub struct Record {
    pub name: String,
    /// The definitions of it and of the records in it.
    pub definition: String,
    pub leaves: Vec<Leaf>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Syntax {
    C,
    /// A constructor that sets nothing keeps containers from zeroing their elements. It is always
    /// called somewhere, as clang describes a class only then.
    Cpp,
    Rust,
}

impl Leaf {
    pub fn scalar(dice: &mut Dice, syntax: Syntax, path: String) -> Self {
        let (c, rust, bits) = dice.pick(SCALARS);
        Self { path, type_name: if syntax == Syntax::Rust { rust } else { c }, bits, is_in_union: false }
    }

    pub fn is_float(&self) -> bool {
        self.type_name.starts_with('f') || self.type_name == "double"
    }

    fn at(&self, path: String) -> Self {
        Self { path, ..*self }
    }
}

impl Record {
    pub fn generate(dice: &mut Dice, syntax: Syntax, name: String, depth: u32) -> Self {
        let mut record = Self { name, definition: String::new(), leaves: Vec::new() };
        let (first, count) = (dice.within(0..=15) as usize, dice.within(2..=5) as usize);
        let mut members = String::new();
        for word in WORDS.into_iter().cycle().skip(first).step_by(3).take(count) {
            members += &record.member(dice, syntax, word, depth);
        }
        let name = &record.name;
        record.definition += &match syntax {
            Syntax::C => format!("typedef struct {name} {{ {members}}} {name};\n"),
            Syntax::Cpp => format!(
                "struct {name} {{ {members}{name}() {{}} }};\n{name} *new_{name}() {{ return new {name}; }}\n"
            ),
            Syntax::Rust => format!(
                "#[derive(Clone, Copy)] {}struct {name} {{ {members}}}\n",
                dice.pick(["", "#[repr(C)] "])
            ),
        };
        record
    }

    /// A record of two scalars, which is passed in registers.
    pub fn pair(dice: &mut Dice, syntax: Syntax, name: String) -> Self {
        loop {
            let record = Self::generate(dice, syntax, name.clone(), 0);
            if record.leaves.len() == 2 {
                return record;
            }
        }
    }

    /// Adds a member's leaves, and returns its declaration.
    fn member(&mut self, dice: &mut Dice, syntax: Syntax, word: &str, depth: u32) -> String {
        let declare = |type_name: &str, length: Option<u64>| match (syntax, length) {
            (Syntax::Rust, None) => format!("{word}: {type_name}, "),
            (Syntax::Rust, Some(length)) => format!("{word}: [{type_name}; {length}], "),
            (_, None) => format!("{type_name} {word}; "),
            (_, Some(length)) => format!("{type_name} {word}[{length}]; "),
        };
        let scalar = Leaf::scalar(dice, syntax, word.into());
        match dice.within(0..=11) {
            0 | 1 if depth > 0 => {
                let inner = Self::generate(dice, syntax, format!("{}_{word}", self.name), depth - 1);
                let length = dice.one_in(3).then_some(2);
                let starts = length.map_or(vec![word.into()], |length| {
                    (0..length).map(|index| format!("{word}[{index}]")).collect()
                });
                for start in starts {
                    self.leaves
                        .extend(inner.leaves.iter().map(|leaf| leaf.at(format!("{start}.{}", leaf.path))));
                }
                self.definition += &inner.definition;
                declare(&inner.name, length)
            }
            2 | 3 if depth > 0 => {
                let length = dice.within(2..=4);
                self.leaves.extend((0..length).map(|index| scalar.at(format!("{word}[{index}]"))));
                declare(scalar.type_name, Some(length))
            }
            4 if depth > 0 && syntax == Syntax::Rust => {
                let other = Leaf::scalar(dice, syntax, format!("{word}.1"));
                let declaration = declare(&format!("({}, {})", scalar.type_name, other.type_name), None);
                self.leaves.extend([scalar.at(format!("{word}.0")), other]);
                declaration
            }
            4 if depth > 0 => {
                let mut declaration = String::new();
                for part in ["low", "middle", "high"] {
                    let (path, bits) = (format!("{word}_{part}"), dice.within(3..=10));
                    write!(declaration, "unsigned {path} : {bits}; ").unwrap();
                    self.leaves.push(Leaf { path, type_name: "unsigned", bits, is_in_union: false });
                }
                declaration
            }
            5 if depth > 0 && syntax != Syntax::Rust => {
                let sides =
                    [dice.pick([("short", 16), ("int", 32)]), dice.pick([("long", 64), ("double", 64)])];
                for (side, (type_name, bits)) in ["narrow", "wide"].into_iter().zip(sides) {
                    self.leaves.push(Leaf {
                        path: format!("{word}.{side}"),
                        type_name,
                        bits,
                        is_in_union: true,
                    });
                }
                declare(&format!("union {{ {} narrow; {} wide; }}", sides[0].0, sides[1].0), None)
            }
            _ => {
                self.leaves.push(scalar.clone());
                declare(scalar.type_name, None)
            }
        }
    }

    /// Statements that write some of the leaves other than `left`, given the pointer `record`.
    pub fn writes(&self, dice: &mut Dice, syntax: Syntax, left: &Leaf) -> String {
        let share = dice.pick([0, 2, 4, 4]);
        let written = self
            .leaves
            .iter()
            .filter(|leaf| leaf.path != left.path && !leaf.is_in_union && dice.within(1..=4) <= share);
        let write = |leaf: &Leaf| match syntax {
            Syntax::Rust => format!("(*record).{} = 1 as {}; ", leaf.path, leaf.type_name),
            _ => format!("record->{} = 1; ", leaf.path),
        };
        written.map(write).collect()
    }
}
