//! Looks through the variables in scope for a container or a pointer that leads to an address.
//!
//! This serves where the code does not show the way, as when `operator[]` has returned. A container
//! owns its elements, so it always gives a true name. A raw pointer may be stale.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use loader::Type;
use rustc_hash::{FxHashMap, FxHashSet};

use super::context::Context;
use super::data::{Extent, Nodes, Object, Part, Probe, Target};
use super::variables::SEARCHED_FRAMES;

/// How far the search goes: objects in all, elements of one container, and records within records.
const MOST_OBJECTS: usize = 100_000;
const MOST_ELEMENTS: usize = 30_000;
const DEEPEST_NESTING: usize = 12;
/// A longer chain than `a->b->c->d->e` would not be how the program reached the bytes.
const LONGEST_CHAIN: usize = 4;

pub struct Search {
    pub address: u64,
    pub probe: Probe,
    /// Addresses that the code used on its way to the bytes. What lies at them is tried first.
    pub related: Vec<u64>,
    pub raw: RawPointers,
    /// The address may be another block's than the code read, so only related names count.
    pub is_guess: bool,
}

/// Which raw pointers may be the last step to the bytes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum RawPointers {
    Never,
    Related,
    Any,
}

/// The order in which pointers and containers are tried.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Rank {
    relatedness: Reverse<u32>,
    frame: usize,
    chain: usize,
}

struct Searcher<'a, 'guest> {
    context: &'a Context<'guest>,
    search: &'a Search,
    /// Pointers and containers that are yet to be tried.
    waiting: BTreeMap<Rank, Vec<Object>>,
    entered: FxHashSet<(u64, Type)>,
    leads_on: FxHashMap<Type, bool>,
    objects_left: usize,
}

impl Context<'_> {
    pub fn search(&self, search: &Search) -> Option<Part> {
        let (waiting, entered, leads_on) = Default::default();
        let mut searcher =
            Searcher { context: self, search, waiting, entered, leads_on, objects_left: MOST_OBJECTS };
        let mut units = FxHashSet::default();
        for frame in self.user_frames().take(SEARCHED_FRAMES) {
            let globals = Some(self.globals(frame)).filter(|globals| units.insert(globals.as_ptr()));
            for variable in self.locals(frame, self.frames[frame].address).chain(globals.unwrap_or_default())
            {
                if searcher.leads_on(variable.of_type, 0)
                    && let Some(object) = self.current(variable, frame)
                {
                    searcher.add(object, Rank { relatedness: Reverse(0), frame, chain: 1 }, 0);
                }
            }
        }
        searcher.run()
    }
}

impl Searcher<'_, '_> {
    fn run(&mut self) -> Option<Part> {
        while let Some((rank, holders)) = self.waiting.pop_first() {
            let is_related = rank.relatedness.0 > 0;
            let found = holders.iter().filter(|_| is_related || !self.search.is_guess);
            let mut found: Vec<_> = found.filter_map(|holder| self.reach(holder, is_related)).collect();
            // A container is never stale, and a record says more than a pointer to its bytes.
            found.sort_by_key(|(part, is_raw)| (*is_raw, part.object.expression.member.is_none()));
            if let Some((best, is_raw)) = found.first() {
                let disputes = |(other, _): &(Part, bool)| {
                    other.object.expression.member.is_some() && !other.agrees_with(best)
                };
                return Some(best.clone()).filter(|_| !is_raw || !found.iter().any(disputes));
            }
            if rank.chain < LONGEST_CHAIN {
                holders.iter().for_each(|holder| self.enter(holder, Rank { chain: rank.chain + 1, ..rank }));
            }
        }
        None
    }

    /// Whether a type holds any pointer or container.
    fn leads_on(&mut self, of_type: Type, depth: usize) -> bool {
        if let Some(&known) = self.leads_on.get(&of_type) {
            return known;
        }
        let layout = self.context.layout(of_type);
        let fields = layout.fields.iter().filter(|_| !layout.is_union).map(|field| field.of_type);
        let mut inner = fields.chain(of_type.array().map(|(element, _)| element));
        let leads_on = layout.target.is_some()
            || layout.nodes.is_some()
            || depth < DEEPEST_NESTING && inner.any(|inner| self.leads_on(inner, depth + 1));
        self.leads_on.insert(of_type, leads_on);
        leads_on
    }

    /// Queues the pointers and containers in an object.
    fn add(&mut self, object: Object, mut rank: Rank, depth: usize) {
        if self.objects_left == 0 || depth > DEEPEST_NESTING {
            return;
        }
        self.objects_left -= 1;
        let layout = self.context.layout(object.of_type);
        for field in layout.fields.iter().filter(|_| !layout.is_union) {
            if self.leads_on(field.of_type, 0) && self.context.has_field(&object, field) == Some(true) {
                self.add(object.field(field), rank, depth + 1);
            }
        }
        if let Some((element, lengths)) = object.of_type.array() {
            let count = object.of_type.size().and_then(|size| size.checked_div(element.size()?)).unwrap_or(0);
            for index in 0..count.min(MOST_ELEMENTS.min(self.objects_left) as u64) {
                object
                    .element(element, &lengths, index)
                    .into_iter()
                    .for_each(|element| self.add(element, rank, depth + 1));
            }
        }
        let pointer = layout
            .target
            .and_then(|target| self.context.read_in(&object, target.at, 8))
            .filter(|&pointer| pointer != 0);
        if pointer.is_some() || layout.nodes.is_some() {
            let (start, size) = (object.home.address(), object.of_type.size().unwrap_or(0));
            let related = &self.search.related;
            let is_read =
                start.is_some_and(|start| related.iter().any(|address| address.wrapping_sub(start) < size));
            let is_equal = pointer.is_some_and(|pointer| related.contains(&pointer));
            rank.relatedness.0 += 2 * u32::from(is_read) + u32::from(is_equal);
            self.waiting.entry(rank).or_default().push(object);
        }
    }

    /// The part that a pointer or a container leads straight to, and whether it is a raw pointer.
    fn reach(&self, holder: &Object, is_related: bool) -> Option<(Part, bool)> {
        let (context, layout) = (self.context, self.context.layout(holder.of_type));
        if let Some(nodes) = &layout.nodes {
            return Some((self.reach_node(holder, nodes)?, false));
        }
        let (target, Search { address, probe, raw, .. }) = (layout.target?, self.search);
        let is_raw = target.extent == Extent::Unknown;
        if is_raw && !(*raw == RawPointers::Any || *raw == RawPointers::Related && is_related) {
            return None;
        }
        let pointer = context.read_in(holder, target.at, 8)?;
        let (distance, size) = (address.checked_sub(pointer)?, target.of_type.size()?);
        let capacity = context.capacity(holder, &target, Some(pointer));
        let is_unbounded =
            capacity.is_none() && (target.extent == Extent::Block || distance >= target.header + size);
        let reached = context.reach(
            holder,
            &target,
            Some(pointer),
            probe.moved(distance as i64).filter(|_| !is_unbounded)?,
            false,
        )?;
        let is_plausible = match target.of_type.is_record() {
            _ if !is_raw => true,
            true if reached.index == 0 => !reached.part.is_padding || probe.loaded == 0,
            true => {
                reached.part.is_read_as_member(probe) && context.looks_like_array(pointer, target.of_type)
            }
            false => probe.loaded == 0 || reached.part.fits(probe),
        };
        is_plausible.then_some((reached.part, is_raw))
    }

    fn reach_node(&self, container: &Object, nodes: &Nodes) -> Option<Part> {
        let addresses = self.context.node_addresses(container, nodes, MOST_ELEMENTS.min(self.objects_left));
        nodes.contents().enumerate().find_map(|(which, (of_type, offset))| {
            let distance = |node: u64| self.search.address.wrapping_sub(node).wrapping_sub(offset);
            let size = of_type.size()?;
            let position = addresses.iter().position(|&node| distance(node) < size)?;
            let object = self.context.node_object(
                container,
                nodes,
                (position, addresses.len()),
                addresses[position],
                which,
            )?;
            self.context.part(object, size, self.search.probe.moved(distance(addresses[position]) as i64)?)
        })
    }

    /// Queues the pointers and containers in what `holder` leads to.
    fn enter(&mut self, holder: &Object, rank: Rank) {
        let (context, layout) = (self.context, self.context.layout(holder.of_type));
        if let Some(target) = layout.target.filter(|target| self.leads_on(target.of_type, 0)) {
            self.enter_target(holder, &target, rank);
        }
        let Some(nodes) = &layout.nodes else { return };
        let addresses = context.node_addresses(holder, nodes, MOST_ELEMENTS.min(self.objects_left));
        self.objects_left = self.objects_left.saturating_sub(addresses.len() / 4);
        for (which, (of_type, _)) in nodes.contents().enumerate() {
            let wanted = if self.leads_on(of_type, 0) { &addresses[..] } else { &[] };
            for (position, &node) in wanted.iter().enumerate() {
                let object = context.node_object(holder, nodes, (position, addresses.len()), node, which);
                object.into_iter().for_each(|object| self.add(object, rank, 0));
            }
        }
    }

    fn enter_target(&mut self, holder: &Object, target: &Target, rank: Rank) -> Option<()> {
        let pointer = self
            .context
            .read_in(holder, target.at, 8)
            .filter(|&pointer| self.entered.insert((pointer, target.of_type)))?;
        let size = target.of_type.size()?;
        let capacity = self.context.capacity(holder, target, Some(pointer));
        // Only a table of pointers is taken for an array, as anything in it that is no pointer leads nowhere.
        let count = match target.extent {
            Extent::Unknown if !target.of_type.is_pointer() => 1,
            Extent::One => 1,
            _ => capacity.and_then(|capacity| capacity.checked_div(size)).unwrap_or(1),
        };
        for index in 0..count.min(MOST_ELEMENTS.min(self.objects_left) as u64) {
            self.add(holder.target(target, Some(pointer), (count > 1).then_some(index as i64)), rank, 0);
        }
        Some(())
    }
}
