//! The string functions as loops over single characters of the reference memory.

use std::collections::BTreeMap;
use std::ops::Range;

use super::reference::{Byte, Reference};

/// Why a function does not return.
#[derive(Debug, PartialEq)]
pub enum Stop {
    Unmapped,
    /// A fortified function was given too little room.
    Overflow,
}

#[derive(Clone, Copy)]
struct Character {
    bits: u64,
    undefined: u64,
}

impl Character {
    /// Some values that it may have, with the least and the greatest among them.
    fn values(self) -> [i32; 4] {
        [0, u32::MAX, 1 << 31, u32::MAX >> 1]
            .map(|guess| (self.bits & !self.undefined | u64::from(guess) & self.undefined) as i32)
    }
}

fn constant(bits: u64) -> Character {
    Character { bits, undefined: 0 }
}

/// One call, and the reports that it has earned.
pub struct Plain<'a> {
    memory: &'a mut Reference,
    /// The size of a character.
    width: u64,
    /// By the start of each buffer, its lowest invalid character.
    pub invalid_reads: BTreeMap<u64, u64>,
    pub invalid_writes: BTreeMap<u64, u64>,
    /// Undefined bits could have changed a comparison.
    pub is_undecided: bool,
    /// They could have changed the sign of the result.
    pub is_order_undecided: bool,
    pub overlaps: bool,
    /// One past the last byte written.
    pub written_end: u64,
}

impl<'a> Plain<'a> {
    pub fn new(memory: &'a mut Reference, width: u64) -> Self {
        let (invalid_reads, invalid_writes) = Default::default();
        Plain {
            memory,
            width,
            invalid_reads,
            invalid_writes,
            is_undecided: false,
            is_order_undecided: false,
            overlaps: false,
            written_end: 0,
        }
    }

    fn at(&self, buffer: u64, index: u64) -> u64 {
        buffer + index * self.width
    }

    fn touch(&mut self, buffer: u64, index: u64, is_write: bool) -> Result<&[Byte], Stop> {
        let address = self.at(buffer, index);
        self.memory.get(address).and(self.memory.get(address + self.width - 1)).ok_or(Stop::Unmapped)?;
        let bytes = self.memory.slice(address..address + self.width);
        if bytes.iter().any(|byte| !byte.is_addressable) {
            let invalid = if is_write { &mut self.invalid_writes } else { &mut self.invalid_reads };
            let lowest = invalid.entry(buffer).or_insert(address);
            *lowest = address.min(*lowest);
        }
        Ok(bytes)
    }

    /// What an invalid read gives is defined.
    fn read(&mut self, buffer: u64, index: u64) -> Result<Character, Stop> {
        let bytes = self.touch(buffer, index, false)?;
        let join =
            |part: fn(&Byte) -> u8| bytes.iter().rev().fold(0, |all, byte| all << 8 | u64::from(part(byte)));
        let is_valid = bytes.iter().all(|byte| byte.is_addressable);
        Ok(Character {
            bits: join(|byte| byte.data),
            undefined: if is_valid { join(|byte| byte.undefined) } else { 0 },
        })
    }

    fn equal(&mut self, left: Character, right: Character) -> bool {
        let undefined = left.undefined | right.undefined;
        self.is_undecided |= undefined != 0 && (left.bits ^ right.bits) & !undefined == 0;
        left.bits == right.bits
    }

    fn is_among(&mut self, character: Character, set: &[u64]) -> bool {
        set.iter().fold(false, |found, &member| found | self.equal(character, constant(member)))
    }

    /// The index of the first of `limit` characters that is in `set`, or else `limit`.
    fn find(&mut self, buffer: u64, set: &[u64], limit: u64) -> Result<u64, Stop> {
        for index in 0..limit {
            let character = self.read(buffer, index)?;
            if self.is_among(character, set) {
                return Ok(index);
            }
        }
        Ok(limit)
    }

    fn length(&mut self, string: u64) -> Result<u64, Stop> {
        self.find(string, &[0], u64::MAX)
    }

    fn characters(&mut self, string: u64) -> Result<Vec<u64>, Stop> {
        (0..self.length(string)?).map(|index| Ok(self.read(string, index)?.bits)).collect()
    }

    fn write(&mut self, buffer: u64, first: u64, bytes: &[Byte]) -> Result<(), Stop> {
        let start = self.at(buffer, first);
        self.written_end = self.written_end.max(start + bytes.len() as u64);
        for index in first..first + bytes.len() as u64 / self.width {
            self.touch(buffer, index, true)?;
        }
        if !bytes.is_empty() {
            self.memory.store(start, bytes);
        }
        Ok(())
    }

    /// Copies to the characters from `first` on.
    fn copy(&mut self, to: u64, first: u64, from: u64, count: u64) -> Result<(), Stop> {
        let mut bytes = Vec::new();
        for index in 0..count {
            bytes.extend(self.touch(from, index, false)?);
        }
        // The origins that were stored for the invalid bytes stay, although those are then defined.
        self.write(to, first, &bytes)?;
        for (address, _) in (self.at(to, first)..).zip(&bytes).filter(|(_, byte)| !byte.is_addressable) {
            self.memory.update(address..address + 1, |_, byte| {
                if byte.is_addressable { Byte::defined(byte.data) } else { byte }
            });
        }
        Ok(())
    }

    fn fill(
        &mut self,
        to: u64,
        indices: Range<u64>,
        Character { bits, undefined }: Character,
    ) -> Result<(), Stop> {
        let byte =
            |at| Byte { undefined: (undefined >> (8 * at)) as u8, ..Byte::defined((bits >> (8 * at)) as u8) };
        let character: Vec<_> = (0..self.width).map(byte).collect();
        if !indices.is_empty() {
            self.write(to, indices.start, &character.repeat(indices.clone().count()))?;
        }
        if !indices.is_empty() && character.iter().any(|byte| byte.undefined != 0) {
            let words = self.at(to, indices.start) & !3..self.at(to, indices.end).next_multiple_of(4);
            self.memory.update(words, |_, byte| Byte { source: None, ..byte });
        }
        Ok(())
    }

    fn note_overlap(&mut self, to: u64, written: u64, from: u64, read: u64) {
        self.overlaps = to.max(from) < self.at(to, written).min(self.at(from, read));
    }

    fn compare(
        &mut self,
        left: u64,
        right: u64,
        limit: u64,
        are_strings: bool,
        folds: bool,
    ) -> Result<u64, Stop> {
        for index in 0..limit {
            let mut pair = [self.read(left, index)?, self.read(right, index)?];
            for character in pair.iter_mut().filter(|_| folds) {
                // A locale may fold any character to any other.
                self.is_undecided |= character.undefined != 0;
                character.bits = (character.bits as u8).to_ascii_lowercase().into();
            }
            if !self.equal(pair[0], pair[1]) {
                let [left, right] = pair.map(Character::values);
                let orders = left.iter().flat_map(|left| right.iter().map(move |right| left < right));
                self.is_order_undecided = orders.clone().min() != orders.max();
                let difference = i64::from(pair[0].bits as i32) - i64::from(pair[1].bits as i32);
                return Ok(u64::from(if self.width == 1 { difference } else { difference.signum() } as u32));
            }
            if are_strings && pair[0].bits == 0 {
                break;
            }
        }
        Ok(0)
    }

    /// The result of the narrow function `name`. `undefined` is the shadow of the second argument.
    pub fn call(
        &mut self,
        name: &str,
        [first, second, third, fourth]: [u64; 4],
        undefined: u64,
    ) -> Result<u64, Stop> {
        let sought = second & u64::MAX >> (64 - 8 * self.width);
        Ok(match name {
            "memmove" | "memcpy" | "mempcpy" => {
                if name == "mempcpy" || name == "memcpy" && first != second {
                    self.note_overlap(first, third, second, third);
                }
                self.copy(first, 0, second, third)?;
                if name == "mempcpy" { self.at(first, third) } else { first }
            }
            "memset" => self.fill(first, 0..third, Character { bits: second, undefined }).map(|()| first)?,
            "memcmp" | "bcmp" | "__memcmpeq" => self.compare(first, second, third, false, false)?,
            "strcmp" => self.compare(first, second, u64::MAX, true, false)?,
            "strncmp" => self.compare(first, second, third, true, false)?,
            "strcasecmp" | "strcasecmp_l" => self.compare(first, second, u64::MAX, true, true)?,
            "strncasecmp" | "strncasecmp_l" => self.compare(first, second, third, true, true)?,
            "strlen" => self.length(first)?,
            "strnlen" => self.find(first, &[0], second)?,
            "rawmemchr" => first + self.find(first, &[sought], u64::MAX)?,
            "memchr" => match self.find(first, &[sought], third)? {
                index if index < third => self.at(first, index),
                _ => 0,
            },
            "memrchr" => {
                for index in (0..third).rev() {
                    let character = self.read(first, index)?;
                    if self.equal(character, constant(sought)) {
                        return Ok(first + index);
                    }
                }
                0
            }
            "strchr" | "strchrnul" => {
                let index = self.find(first, &[sought, 0], u64::MAX)?;
                if name == "strchrnul" || self.read(first, index)?.bits == sought {
                    self.at(first, index)
                } else {
                    0
                }
            }
            "strrchr" => {
                let mut found = 0;
                for index in 0..=self.length(first)? {
                    let character = self.read(first, index)?;
                    if self.equal(character, constant(sought)) {
                        found = self.at(first, index);
                    }
                }
                found
            }
            "strstr" => {
                let (needle, mut seen) = (self.characters(second)?, Vec::new());
                while !seen.ends_with(&needle) {
                    let character = self.read(first, seen.len() as u64)?;
                    self.is_among(character, &needle);
                    if self.equal(character, constant(0)) {
                        return Ok(0);
                    }
                    seen.push(character.bits);
                }
                first + (seen.len() - needle.len()) as u64
            }
            "strspn" => {
                let (set, mut length) = (self.characters(second)?, 0);
                while self.read(first, length).map(|character| self.is_among(character, &set))? {
                    length += 1;
                }
                length
            }
            "strcspn" | "strpbrk" => {
                let set = [self.characters(second)?, vec![0]].concat();
                match self.find(first, &set, u64::MAX)? {
                    index if name == "strcspn" => index,
                    index if self.read(first, index)?.bits != 0 => first + index,
                    _ => 0,
                }
            }
            "strcpy" | "stpcpy" => {
                let length = self.length(second)?;
                self.note_overlap(first, length + 1, second, length + 1);
                self.copy(first, 0, second, length + 1)?;
                if name == "stpcpy" { self.at(first, length) } else { first }
            }
            "strncpy" | "stpncpy" => {
                let length = self.find(second, &[0], third)?;
                self.note_overlap(first, third, second, third.min(length + 1));
                self.copy(first, 0, second, length)?;
                self.fill(first, length..third, constant(0))?;
                if name == "stpncpy" { self.at(first, length) } else { first }
            }
            "strcat" | "strncat" => {
                let limit = if name == "strncat" { third } else { u64::MAX };
                let (kept, length) = (self.length(first)?, self.find(second, &[0], limit)?);
                self.note_overlap(first, kept + length + 1, second, limit.min(length + 1));
                self.copy(first, kept, second, length)?;
                self.fill(first, kept + length..kept + length + 1, constant(0)).map(|()| first)?
            }
            _ => {
                let plain = name.strip_prefix("__").and_then(|name| name.strip_suffix("_chk"));
                let plain = plain.unwrap_or_else(|| panic!("{name} has no plain version"));
                let fits = match plain {
                    "strcpy" | "stpcpy" => Plain::new(self.memory, 1).find(second, &[0], third)? < third,
                    _ => third <= fourth,
                };
                if fits {
                    self.call(plain, [first, second, third, fourth], undefined)?
                } else {
                    Err(Stop::Overflow)?
                }
            }
        })
    }
}
