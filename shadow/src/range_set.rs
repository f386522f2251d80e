//! A set of addresses that finds its first or last run of a given length in logarithmic time.

use std::hash::BuildHasher;
use std::ops::Range;

use rustc_hash::FxBuildHasher;

/// A treap of disjoint runs, none of which touches the next.
#[derive(Default)]
pub(crate) struct RangeSet(Tree);

type Tree = Option<Box<Node>>;

struct Node {
    run: Range<u64>,
    priority: u64,
    /// The length of the longest run here or below.
    longest: u64,
    /// The lower runs, and the higher.
    children: [Tree; 2],
}

#[derive(Clone, Copy)]
pub(crate) enum Direction {
    Upwards,
    Downwards,
}

fn leaf(run: Range<u64>) -> Tree {
    // Hashing twice breaks up the regular spacing of pages.
    let priority = FxBuildHasher.hash_one(FxBuildHasher.hash_one(run.start) ^ run.start);
    (!run.is_empty())
        .then(|| Box::new(Node { priority, longest: run.end - run.start, run, children: [None, None] }))
}

fn with_child(mut node: Box<Node>, side: usize, child: Tree) -> Tree {
    node.children[side] = child;
    let below = node.children.iter().flatten().map(|child| child.longest);
    node.longest = below.fold(node.run.end - node.run.start, u64::max);
    Some(node)
}

/// The runs for which `is_low` holds, and the rest.
fn split(tree: Tree, is_low: &impl Fn(&Range<u64>) -> bool) -> (Tree, Tree) {
    let Some(mut node) = tree else { return (None, None) };
    let side = usize::from(is_low(&node.run));
    let (low, high) = split(node.children[side].take(), is_low);
    if side == 1 { (with_child(node, 1, low), high) } else { (low, with_child(node, 0, high)) }
}

fn join(low: Tree, high: Tree) -> Tree {
    match (low, high) {
        (Some(mut low), Some(high)) if low.priority > high.priority => {
            let child = join(low.children[1].take(), Some(high));
            with_child(low, 1, child)
        }
        (low @ Some(_), Some(mut high)) => {
            let child = join(low, high.children[0].take());
            with_child(high, 0, child)
        }
        (low, high) => low.or(high),
    }
}

fn outermost(tree: &Tree, side: usize) -> Option<&Range<u64>> {
    std::iter::successors(tree.as_ref(), |node| node.children[side].as_ref()).last().map(|node| &node.run)
}

impl RangeSet {
    pub(crate) fn of(range: Range<u64>) -> RangeSet {
        RangeSet(leaf(range))
    }

    pub(crate) fn set(&mut self, range: Range<u64>, is_member: bool) {
        if range.is_empty() {
            return;
        }
        let (low, rest) = split(self.0.take(), &|run| run.end < range.start);
        let (touching, high) = split(rest, &|run| run.start <= range.end);
        let start = outermost(&touching, 0).map_or(range.start, |run| run.start.min(range.start));
        let end = outermost(&touching, 1).map_or(range.end, |run| run.end.max(range.end));
        let middle =
            if is_member { leaf(start..end) } else { join(leaf(start..range.start), leaf(range.end..end)) };
        self.0 = join(join(low, middle), high);
    }

    /// The first answer that `pick` gives, of the runs that have `length` addresses in `area`. It sees only that part.
    pub(crate) fn find(
        &self,
        area: &Range<u64>,
        length: u64,
        direction: Direction,
        pick: &impl Fn(Range<u64>) -> Option<u64>,
    ) -> Option<u64> {
        fn search(
            tree: &Tree,
            query @ (area, length, first): (&Range<u64>, u64, usize),
            pick: &impl Fn(Range<u64>) -> Option<u64>,
        ) -> Option<u64> {
            let node = tree.as_ref().filter(|node| node.longest >= length)?;
            let reaches = [area.start < node.run.start, node.run.end < area.end];
            let below = |side: usize| reaches[side].then(|| search(&node.children[side], query, pick))?;
            let part = node.run.start.max(area.start)..node.run.end.min(area.end);
            let own = || (part.end.checked_sub(part.start)? >= length).then(|| pick(part))?;
            below(first).or_else(own).or_else(|| below(1 - first))
        }
        search(&self.0, (area, length, direction as usize), pick)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn depth(tree: &Tree) -> usize {
        tree.as_ref().map_or(0, |node| 1 + node.children.iter().map(depth).max().unwrap_or(0))
    }

    #[test]
    fn runs_are_found_as_in_an_array_of_flags() {
        let (mut set, mut flags, mut random) =
            (RangeSet::default(), [false; 300], fastrand::Rng::with_seed(1));
        for _ in 0..5000 {
            let (start, is_member) = (random.u64(..280), random.bool());
            let end = start + random.u64(..20);
            set.set(start..end, is_member);
            flags[start as usize..end as usize].fill(is_member);
            let (area, length) = (random.u64(..150)..random.u64(150..300), random.u64(1..25));
            let mut fits = (area.start..(area.end + 1).saturating_sub(length))
                .filter(|&start| flags[start as usize..][..length as usize].iter().all(|&flag| flag));
            assert_eq!(
                set.find(&area, length, Direction::Upwards, &|run| Some(run.start)),
                fits.clone().next()
            );
            assert_eq!(
                set.find(&area, length, Direction::Downwards, &|run| Some(run.end - length)),
                fits.next_back()
            );
        }
    }

    #[test]
    fn evenly_spaced_runs_make_a_shallow_tree() {
        for spacing in [2 << 12, 3 << 12, 2 << 20, 1 << 30] {
            let mut set = RangeSet::default();
            (0..10_000).for_each(|index| set.set(index * spacing..index * spacing + 4096, true));
            assert!(depth(&set.0) < 60, "{} levels at a spacing of {spacing}", depth(&set.0));
        }
    }
}
