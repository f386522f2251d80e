//! The leak search on random graphs of blocks, against the definitions of the four kinds.

use std::collections::{BTreeMap, BTreeSet};

use cpu::Slot;
use shadow::heap::{Family, Request, Settings, StackId};
use shadow::leaks::{Reach, search};
use shadow::mappings::{Mapping, MappingKind};

use crate::reference::{fresh_guest, seeded};

/// A pointer in a block, or in a root if `from` is `None`.
struct Edge {
    from: Option<u64>,
    to: u64,
    is_to_start: bool,
}

/// The blocks that chains of `edges` lead to.
fn reached<'a>(from: Option<u64>, edges: impl Iterator<Item = &'a Edge> + Clone) -> BTreeSet<u64> {
    let (mut reached, mut pending) = (BTreeSet::new(), vec![from]);
    while let Some(holder) = pending.pop() {
        let targets = edges.clone().filter(|edge| edge.from == holder).map(|edge| edge.to);
        pending.extend(targets.filter(|&target| reached.insert(target)).map(Some));
    }
    reached
}

#[test]
fn each_block_gets_the_kind_that_its_pointers_give_it() {
    let mut random = seeded();
    for _ in 0..40 {
        let guest = &mut *fresh_guest(Settings::default());
        let memory = &mut guest.memory;
        // A freed block's pages stand for the program's globals.
        let request =
            |size, stack| Request { size, alignment: None, family: Family::Malloc, stack: StackId(stack) };
        let store = memory.allocate(&request(1 << 20, 0)).unwrap();
        memory.free(store, StackId(0));
        let globals = store.next_multiple_of(4096);
        memory.reset(globals, 8192);
        let (protection, kind) = (libc::PROT_READ | libc::PROT_WRITE, MappingKind::Anonymous);
        memory.mappings.insert(Mapping {
            start: globals,
            end: globals + 8192,
            protection,
            shared: false,
            kind,
        });

        let mut sizes = BTreeMap::new();
        for stack in 0..60 {
            let size = if random.u8(..10) == 0 { random.u64(..20_000) } else { random.u64(..60) };
            sizes.insert(memory.allocate(&request(size, stack % 7)).unwrap(), size);
        }
        let (mut edges, mut used) = (Vec::new(), BTreeSet::new());
        for index in 0..random.usize(30..120) {
            let (&to, &size) = random.choice(&sizes).unwrap();
            let offset = random.choice([0, 0, 0, 0, 1, size / 2, size.saturating_sub(1), size]).unwrap();
            let (from, holder) = match random.choice(&sizes).unwrap() {
                _ if index < 8 => (None, globals..globals + 8192),
                (&start, &size) => (Some(start), start..start + size),
            };
            let words = (holder.end - holder.start) / 8;
            let anywhere = random.u64(..words.max(1));
            let slot = holder.start + 8 * random.choice([0, anywhere, words.saturating_sub(1)]).unwrap();
            let mut is_pointer = offset < size.max(1);
            if index < 2 {
                guest.cpu.set(Slot::general(8 * index + random.usize(..8)), to + offset);
            } else if words > 0 && used.insert(slot) {
                memory.write(slot, &(to + offset).to_le_bytes()).unwrap();
                if random.u8(..10) == 0 {
                    memory.undefine(slot + random.u64(..8), 1);
                    is_pointer = false;
                }
            } else {
                is_pointer = false;
            }
            edges.extend(is_pointer.then_some(Edge { from, to, is_to_start: offset == 0 }));
        }

        let mut kinds = BTreeMap::new();
        let leaks = search(memory, &[guest.cpu], &[], |block, _, reach| _ = kinds.insert(block.start, reach));
        assert!(kinds.keys().eq(sizes.keys()));
        let (certain, possible) =
            (reached(None, edges.iter().filter(|edge| edge.is_to_start)), reached(None, edges.iter()));
        let lost_edges = edges.iter().filter(|edge| !possible.contains(&edge.to));
        let heads = || kinds.keys().copied().filter(|block| kinds[block] == Reach::Definite);
        for (block, &kind) in &kinds {
            // Any block of a lost cycle may stand for it, even if another loss leads into the cycle.
            let stands_for_cycle =
                || kind == Reach::Definite && reached(Some(*block), lost_edges.clone()).contains(block);
            let hangs = || {
                heads().any(|head| head != *block && reached(Some(head), lost_edges.clone()).contains(block))
            };
            let expected = match () {
                () if certain.contains(block) => Reach::Reachable,
                () if possible.contains(block) => Reach::Possible,
                () if hangs() && !stands_for_cycle() => Reach::Indirect,
                () => Reach::Definite,
            };
            assert_eq!(kind, expected, "{block:#x}");
        }
        let bytes_of =
            |kind| sizes.iter().filter(|(block, _)| kinds[block] == kind).map(|(_, size)| size).sum::<u64>();
        for kind in [Reach::Reachable, Reach::Possible, Reach::Indirect, Reach::Definite] {
            let groups = leaks.groups.iter().filter(|group| group.1 == kind);
            assert_eq!(groups.map(|group| group.2.bytes).sum::<u64>(), bytes_of(kind));
        }
        assert_eq!(leaks.groups.iter().map(|group| group.2.blocks).sum::<u64>(), sizes.len() as u64);
        assert_eq!(
            leaks.groups.iter().map(|group| group.2.indirect_bytes).sum::<u64>(),
            bytes_of(Reach::Indirect)
        );
    }
}
