//! Walks libstdc++'s containers whose elements are not contiguous.

use loader::{Kind, Type};

use super::{Expression, Home, Object, Spelling, Style};
use crate::naming::context::Context;

/// Longer keys are not spelt out.
const LONGEST_KEY: u64 = 60;
/// The bytes of elements in each of a deque's blocks.
const DEQUE_BLOCK: u64 = 512;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Shape {
    /// Nodes start with a colour, a parent, a left child and a right child.
    Tree,
    /// Nodes start with the next and the previous, and lead back to the container.
    Ring,
    /// Nodes start with the next, or null.
    Chain,
    Deque,
}

pub struct Nodes {
    shape: Shape,
    /// Where the container's own links are.
    offset: u64,
    /// The element, or a map's key, and its offset in a node.
    first: (Type, u64),
    /// A map's value.
    second: Option<(Type, u64)>,
    has_unique_keys: bool,
}

impl Shape {
    /// The size of a node's links.
    pub fn links(self) -> u64 {
        match self {
            Self::Tree => 32,
            Self::Ring => 16,
            Self::Chain => 8,
            Self::Deque => 0,
        }
    }
}

/// The first offset from `offset` on at which a type may lie.
pub fn aligned(offset: u64, of_type: Type) -> Option<u64> {
    offset.checked_next_multiple_of(of_type.alignment()?)
}

impl Nodes {
    pub fn new(container: Type, name: &str, shape: Shape, offset: u64) -> Option<Self> {
        let first = *container.arguments().first()?;
        let (mut start, mut second) = (aligned(shape.links(), first)?, None);
        if name.ends_with("map") {
            let value = *container.arguments().get(1)?;
            start = aligned(start, value)?;
            second = Some((value, aligned(start + first.size()?, value)?));
        }
        Some(Self { shape, offset, first: (first, start), second, has_unique_keys: !name.contains("multi") })
    }

    /// The types in each node, with their offsets.
    pub fn contents(&self) -> impl Iterator<Item = (Type, u64)> {
        std::iter::once(self.first).chain(self.second)
    }
}

impl Context<'_> {
    /// The addresses of up to `most` of a container's nodes, in order.
    pub fn node_addresses(&self, container: &Object, nodes: &Nodes, most: usize) -> Vec<u64> {
        let Some(own) = container.home.address().map(|address| address.wrapping_add(nodes.offset)) else {
            return Vec::new();
        };
        let link = |node: u64, index: u64| {
            self.read(node.wrapping_add(8 * index), 8).filter(|&link| link != 0 && link != own)
        };
        match nodes.shape {
            Shape::Ring | Shape::Chain => {
                std::iter::successors(link(own, 0), |&node| link(node, 0)).take(most).collect()
            }
            Shape::Tree => {
                let (mut found, mut above, mut next) = (Vec::new(), Vec::new(), link(own, 1));
                while found.len() + above.len() < most {
                    if let Some(node) = next {
                        above.push(node);
                        next = link(node, 2);
                    } else if let Some(node) = above.pop() {
                        found.push(node);
                        next = link(node, 3);
                    } else {
                        break;
                    }
                }
                found
            }
            Shape::Deque => self.deque_addresses(own, nodes.first.0, most).unwrap_or_default(),
        }
    }

    /// `own` holds two iterators, each of an element, its block's start and end, and the block's place in a table.
    fn deque_addresses(&self, own: u64, element: Type, most: usize) -> Option<Vec<u64>> {
        let word = |index: u64| self.read(own.wrapping_add(8 * index), 8);
        let (first, start, table, end) = (word(0)?, word(1)?, word(3)?, word(4)?);
        let size = element.size().filter(|&size| size > 0)?;
        let (count, skipped) = ((DEQUE_BLOCK / size).max(1), first.checked_sub(start)? / size);
        let address = |index: u64| {
            let block = self.read(table.wrapping_add((index / count).wrapping_mul(8)), 8)?;
            Some(block.wrapping_add(index % count * size)).filter(|&address| address != end)
        };
        Some((skipped..u64::MAX).map_while(address).take(most).collect())
    }

    /// Number `which` of the [`Nodes::contents`] of the node at `position` among `count`.
    pub fn node_object(
        &self,
        container: &Object,
        nodes: &Nodes,
        (position, count): (usize, usize),
        node: u64,
        which: usize,
    ) -> Option<Object> {
        let (of_type, offset) = nodes.contents().nth(which)?;
        let name = &container.expression;
        let by_position = || {
            let begin = name.select("begin()");
            let iterator = if position == 0 { begin } else { format!("std::next({begin}, {position})") };
            Expression::from(iterator).target(Style::Pointer, None)
        };
        let key =
            || self.key(nodes.first.0, node.wrapping_add(nodes.first.1)).filter(|_| nodes.has_unique_keys);
        let expression = match (nodes.shape, which) {
            (Shape::Deque, _) => name.index(position),
            (Shape::Ring, _) if position == 0 => name.field(Spelling::Suffix("front()")),
            (Shape::Ring, _) if position + 1 == count => name.field(Spelling::Suffix("back()")),
            _ if nodes.second.is_none() => by_position(),
            (_, 0) => by_position().field(Spelling::Member("first")),
            _ => key().map_or_else(|| by_position().field(Spelling::Member("second")), |key| name.index(key)),
        };
        Some(Object { expression, of_type, home: Home::Address(node.wrapping_add(offset)), variable: None })
    }

    /// A key as a literal.
    fn key(&self, of_type: Type, address: u64) -> Option<String> {
        if of_type.is_gnu_string() {
            let length = self.read(address.wrapping_add(8), 8).filter(|&length| length <= LONGEST_KEY)?;
            let start = self.read(address, 8)?;
            let bytes = (0..length).map(|index| Some(self.read(start.wrapping_add(index), 1)? as u8));
            return Some(format!("{:?}", String::from_utf8(bytes.collect::<Option<_>>()?).ok()?));
        }
        let size = of_type.size().filter(|size| (1..=8).contains(size))?;
        let (value, spare) = (self.read(address, size)?, 64 - 8 * size);
        match of_type.kind() {
            Kind::Character if (value as u8).is_ascii_graphic() => Some(format!("{:?}", value as u8 as char)),
            Kind::Signed | Kind::Character => Some(((value << spare) as i64 >> spare).to_string()),
            Kind::Unsigned => Some(value.to_string()),
            Kind::Enumeration => of_type.enumerator(value).map(String::from),
            _ => None,
        }
    }
}
