//! Evidence that a raw pointer to a record leads to an array of them.
//!
//! The bytes after a record may as well be a derived class's members, or the body of a message. An
//! index that the code scales by the record's size settles it, but a constant index leaves no trace.

use loader::Type;
use shadow::heap::Family;

use super::code::{Atom, Point, Sum};
use super::context::Context;

/// How much of a block is compared with its first record.
const COMPARED_BYTES: u64 = 1 << 16;

impl Context<'_> {
    /// Whether a function that the pointer came through indexes it, or allocated a multiple of its size.
    /// `sums` are the forms that the address had in those functions.
    pub fn is_used_as_array(&self, sums: &[Sum], element: Type) -> bool {
        let Some(size) = element.size() else { return false };
        let is_scaled =
            |sum: &Sum| sum.constant < size && sum.terms.iter().any(|&(_, multiple)| multiple == size as i64);
        let is_counted = |call: Point| {
            self.arguments(call)
                .next()
                .is_some_and(|bytes| bytes.constant == 0 && bytes.terms.len() == 1 && is_scaled(&bytes))
        };
        let is_indexed = |pointer: Atom| {
            let sums = self.nearby(self.start_of(pointer)).flat_map(|point| self.addresses_used(point));
            sums.filter(is_scaled).any(|sum| sum.bases().any(|base| self.is_same_variable(base, pointer)))
        };
        sums.iter()
            .flat_map(Sum::bases)
            .any(|atom| is_indexed(atom) || self.call_behind(atom).is_some_and(is_counted))
    }

    /// Unoptimised code loads a pointer anew for each use.
    fn is_same_variable(&self, one: Atom, other: Atom) -> bool {
        let source =
            |atom| if let Atom::Loaded(load) = atom { self.evaluate(&self.address_sum(load)) } else { None };
        one == other || source(one).is_some_and(|address| Some(address) == source(other))
    }

    /// Whether a heap block is a whole number of records, of which the first is unwritten in just the
    /// places that two others are. A header is not like its body, nor a base like what extends it.
    pub fn looks_like_array(&self, start: u64, element: Type) -> bool {
        let (Some(block), Some(size @ 1..)) = (self.block(start), element.size()) else { return false };
        let length = block.end() - start;
        let shadow = self.shadow_bytes(start, length.min(COMPARED_BYTES.max(3 * size)));
        let mut records = shadow.chunks_exact(size as usize);
        let first = records.next().filter(|first| first.iter().any(|&byte| byte != 0));
        let alike = records.filter(|&record| Some(record) == first).count();
        block.family != Family::New && length.is_multiple_of(size) && alike >= 2
    }
}
