//! Formats a guest's `printf` call from its `va_list`. Anything unknown is copied as it stands.

use std::iter::Peekable;
use std::str::Chars;

use cpu::ir::Width;
use shadow::Memory;

use super::{LONGEST_TEXT, text_at};

/// The x86-64 `va_list`. Arguments come from saved registers and then from the stack.
struct Arguments<'a> {
    memory: &'a Memory,
    /// Offsets into `registers`, of the next integer and the next float.
    offsets: [u64; 2],
    stack: u64,
    registers: u64,
}

#[derive(Clone, Copy)]
enum Class {
    Integer,
    Float,
}

impl Arguments<'_> {
    fn next(&mut self, class: Class) -> u64 {
        let (step, end) = match class {
            Class::Integer => (8, 48),
            Class::Float => (16, 176),
        };
        let offset = &mut self.offsets[class as usize];
        let address = if *offset < end {
            self.registers.wrapping_add(std::mem::replace(offset, *offset + step))
        } else {
            let after = self.stack.wrapping_add(8);
            std::mem::replace(&mut self.stack, after)
        };
        self.memory.read(address, Width::W64).unwrap_or(0)
    }

    /// A width or a precision: digits, or `*` for the next argument.
    fn count(&mut self, format: &mut Peekable<Chars<'_>>) -> i64 {
        let count = match format.next_if_eq(&'*') {
            Some(_) => i64::from(self.next(Class::Integer) as i32),
            None => run_of(format, "0123456789").parse().unwrap_or(0),
        };
        count.clamp(-4096, 4096)
    }

    /// Formats the conversion that follows a `%`.
    fn conversion(&mut self, format: &mut Peekable<Chars<'_>>) -> String {
        let flags = run_of(format, "-+ #0,'");
        let width = self.count(format);
        let precision = format.next_if_eq(&'.').and_then(|_| usize::try_from(self.count(format)).ok());
        let unused_bits = match run_of(format, "hlLqjzt").as_str() {
            "hh" => 56,
            "h" => 48,
            "" => 32,
            _ => 0,
        };
        let positive_sign = if flags.contains('+') { "+" } else { "" };
        let digits = precision.unwrap_or(0);
        let (lead, body) = match format.next().unwrap_or('%') {
            'd' | 'i' => {
                let value = (self.next(Class::Integer) << unused_bits) as i64 >> unused_bits;
                (if value < 0 { "-" } else { positive_sign }, format!("{:0digits$}", value.unsigned_abs()))
            }
            base @ ('u' | 'o' | 'x' | 'X') => {
                let value = self.next(Class::Integer) << unused_bits >> unused_bits;
                let hex_lead = if flags.contains('#') { "0x" } else { "" };
                match base {
                    'u' => ("", format!("{value:0digits$}")),
                    'o' => ("", format!("{value:0digits$o}")),
                    'x' => (hex_lead, format!("{value:0digits$x}")),
                    _ => (hex_lead, format!("{value:0digits$X}")),
                }
            }
            'p' => ("0x", format!("{:X}", self.next(Class::Integer))),
            'c' => ("", char::from(self.next(Class::Integer) as u8).into()),
            's' => match self.next(Class::Integer) {
                0 => ("", "(null)".into()),
                text => ("", text_at(self.memory, text, precision.map_or(LONGEST_TEXT, |most| most as u64))),
            },
            'f' | 'e' | 'g' => {
                ("", format!("{:.*}", precision.unwrap_or(6), f64::from_bits(self.next(Class::Float))))
            }
            '%' => ("", "%".into()),
            unknown => ("%", unknown.into()),
        };
        let padding = (width.unsigned_abs() as usize).saturating_sub(lead.len() + body.len());
        match (width < 0 || flags.contains('-'), flags.contains('0')) {
            (true, _) => format!("{lead}{body}{}", " ".repeat(padding)),
            (false, true) => format!("{lead}{}{body}", "0".repeat(padding)),
            (false, false) => format!("{}{lead}{body}", " ".repeat(padding)),
        }
    }
}

fn run_of(format: &mut Peekable<Chars<'_>>, set: &str) -> String {
    std::iter::from_fn(|| format.next_if(|&c| set.contains(c))).collect()
}

pub(super) fn format(memory: &Memory, format: u64, list: u64) -> String {
    let field = |offset: u64, width| memory.read(list.wrapping_add(offset), width).unwrap_or(0);
    let mut arguments = Arguments {
        memory,
        offsets: [field(0, Width::W32), field(4, Width::W32)],
        stack: field(8, Width::W64),
        registers: field(16, Width::W64),
    };
    let format = text_at(memory, format, LONGEST_TEXT);
    let mut format = format.chars().peekable();
    let mut text = String::new();
    while let Some(c) = format.next().filter(|_| text.len() as u64 <= LONGEST_TEXT) {
        match c {
            '%' => text += &arguments.conversion(&mut format),
            _ => text.push(c),
        }
    }
    text
}
