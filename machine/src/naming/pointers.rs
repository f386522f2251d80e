//! Follows the pointers in scope until one leads to the bytes that are to be named.

use std::collections::VecDeque;

use cpu::ir::Width;
use loader::{Probe, Storage, Type, Variable};
use shadow::Memory;
use shadow::heap::Block;

use super::{Named, named_part};

/// How far the search goes: pointers in all, records within records, and elements of one array.
const SEARCHED_POINTERS: usize = 400;
const SEARCHED_NESTING: usize = 7;
const SEARCHED_ELEMENTS: u64 = 1 << 16;
/// A longer chain than `a->b->c->d` would not be how the program reached the bytes.
const LONGEST_CHAIN: usize = 3;

/// A pointer that the program could follow now.
struct Lead<'a> {
    expression: String,
    of_type: Type<'a>,
    value: u64,
    chain: usize,
}

struct Search<'a, 'm> {
    memory: &'m Memory,
    probe: Probe,
    /// The block that holds the bytes.
    block: Option<Block>,
    leads: VecDeque<Lead<'a>>,
}

/// Searches breadth first, so the shortest expression wins, and a member wins over an index.
pub(super) fn search(memory: &Memory, variables: &[Variable<'_>], probe: Probe) -> Option<Named> {
    let mut search =
        Search { memory, probe, block: memory.heap.live_block(probe.offset), leads: VecDeque::new() };
    for Variable { name, of_type, storage, .. } in variables {
        match *storage {
            Storage::Value(value) if of_type.is_pointer() => search.leads.push_back(Lead {
                expression: name.clone(),
                of_type: of_type.clone(),
                value,
                chain: 1,
            }),
            Storage::Value(_) => {}
            Storage::Memory(address) => search.add(of_type, address, &|path| format!("{name}{path}"), 1),
        }
    }
    let mut by_index = None;
    for _ in 0..SEARCHED_POINTERS {
        let Some(lead) = search.leads.pop_front().filter(|lead| by_index.is_none() || lead.chain == 1) else {
            break;
        };
        let Some(pointee) = lead.of_type.pointee() else { continue };
        match search.reach(&lead, &pointee) {
            Some((found, true)) => return Some(found),
            Some((found, false)) => by_index = by_index.or(Some(found)),
            None if lead.chain < LONGEST_CHAIN => search.follow(&lead, &pointee),
            None => {}
        }
    }
    by_index
}

impl<'a> Search<'a, '_> {
    fn stored(&self, address: u64) -> Option<u64> {
        let word = self.memory.read(address, Width::W64).ok();
        word.filter(|_| self.memory.first_undefined(address, 8).is_none())
    }

    /// Adds the pointers in an object. `spell` makes an expression of a path within it.
    fn add(&mut self, of_type: &Type<'a>, start: u64, spell: &dyn Fn(&str) -> String, chain: usize) {
        if of_type.is_pointer() {
            let lead = |value| Lead { expression: spell(""), of_type: of_type.clone(), value, chain };
            self.leads.extend(self.stored(start).map(lead));
        } else if let Some((element, length)) = of_type.pointer_table() {
            self.add_elements(&element, start, length, spell, chain);
        }
        for (path, offset, member) in of_type.pointers(SEARCHED_NESTING) {
            self.add(&member, start.wrapping_add(offset), &|rest| spell(&(path.clone() + rest)), chain);
        }
    }

    /// An array can be long, so only an element that points into the very block is a lead.
    fn add_elements(
        &mut self,
        element: &Type<'a>,
        start: u64,
        length: u64,
        spell: &dyn Fn(&str) -> String,
        chain: usize,
    ) {
        let Some(block) = self.block else { return };
        let words = (0..length.min(SEARCHED_ELEMENTS))
            .filter_map(|index| Some((index, self.stored(start.wrapping_add(8 * index))?)));
        let nearest = words.filter(|(_, value)| (block.start..=self.probe.offset).contains(value));
        if let Some((index, value)) = nearest.min_by_key(|&(_, value)| self.probe.offset - value) {
            let expression = spell(&format!("[{index}]"));
            self.leads.push_back(Lead { expression, of_type: element.clone(), value, chain });
        }
    }

    /// Adds the pointers in what `lead` points to.
    fn follow(&mut self, lead: &Lead<'a>, pointee: &Type<'a>) {
        let (chain, expression) = (lead.chain + 1, &lead.expression);
        if !pointee.is_pointer() || lead.of_type.is_reference() {
            return self.add(pointee, lead.value, &|path| lead.member(path), chain);
        }
        match self
            .memory
            .heap
            .live_block(lead.value)
            .filter(|table| table.start == lead.value && table.size > 8)
        {
            Some(table) => self.add_elements(
                pointee,
                lead.value,
                table.size / 8,
                &|path| format!("{expression}{path}"),
                chain,
            ),
            None => self.add(pointee, lead.value, &|_| format!("(*{expression})"), chain),
        }
    }

    /// The name, and whether it is a member of the very record pointed to.
    fn reach(&self, lead: &Lead<'_>, pointee: &Type<'_>) -> Option<(Named, bool)> {
        let probe = self.probe;
        let (distance, mut size) = (probe.offset.checked_sub(lead.value)?, pointee.size()?);
        let rest = self.block.filter(|block| block.start <= lead.value).map(|block| block.end() - lead.value);
        if let Some(rest) = rest.filter(|_| pointee.is_open_ended()) {
            size = rest;
        }
        let index = distance.checked_div(size)?;
        // A block that is no whole number of records is one record and a tail, not an array.
        let is_array = !lead.of_type.is_reference()
            && self.block.is_some_and(|block| block.size > size)
            && rest.is_some_and(|rest| rest.is_multiple_of(size));
        let is_too_narrow = size < probe.access.min(4) || size < probe.span;
        if index > 0 && !is_array || is_too_narrow && !pointee.is_record() {
            return None;
        }
        let part = pointee.part(Probe { offset: distance % size, ..probe }, size)?;
        // A tail can be as long as some records by chance, but is not read by their members.
        let fits =
            part.bits.start / 8 == distance % size || part.bits.end - part.bits.start <= 8 * probe.access;
        if index > 0 && pointee.is_record() && probe.access > 0 && (!fits || part.of_type.is_none()) {
            return None;
        }
        let is_member = index == 0 && pointee.is_record();
        let expression = if is_member || !is_array {
            lead.member(&part.path)
        } else {
            format!("{}[{index}]{}", lead.expression, part.path)
        };
        Some((named_part(expression, part, lead.value + index * size), is_member))
    }
}

impl Lead<'_> {
    fn member(&self, path: &str) -> String {
        match path.strip_prefix('.') {
            _ if self.of_type.is_reference() => format!("{}{path}", self.expression),
            Some(member) => format!("{}->{member}", self.expression),
            None if path.is_empty() => format!("*{}", self.expression),
            None => format!("(*{}){path}", self.expression),
        }
    }
}
