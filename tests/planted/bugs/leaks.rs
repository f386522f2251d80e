//! A block is never freed.

use crate::dice::Dice;

super::families![lost, lost_with_child, only_interior_pointer, still_reachable];

fn lost(dice: &mut Dice) -> String {
    let allocator = dice.allocator();
    format!(
        "void *blocks[2] = {{{}, NULL}}; //~ Leak_DefinitelyLost
         {}(blocks[bad]);",
        allocator.allocate(dice.size()),
        allocator.release
    )
}

fn lost_with_child(dice: &mut Dice) -> String {
    let words = dice.size().div_ceil(8);
    format!(
        "void **parent = malloc({words} * sizeof *parent); //~ Leak_DefinitelyLost
         parent[{slot}] = malloc({}); //~ Leak_IndirectlyLost
         ESCAPE(parent);
         if (!bad) free(parent[{slot}]), free(parent);",
        dice.size(),
        slot = dice.pick([0, words - 1])
    )
}

/// Leaves a block of `size` bytes with one pointer to it, at `offset`.
fn kept(size: u64, offset: u64, kind: &str) -> String {
    format!(
        "static char *volatile root;
         root = (char *)malloc({size}) + {offset}; //~ {kind}
         if (!bad) free(root - {offset}), root = NULL;"
    )
}

/// The block is unwritten, so it fits none of the layouts that the heuristics know.
fn only_interior_pointer(dice: &mut Dice) -> String {
    let size = dice.size();
    let anywhere = dice.within(1..=size - 1);
    kept(size, dice.pick([1, anywhere, size - 1]), "Leak_PossiblyLost")
}

fn still_reachable(dice: &mut Dice) -> String {
    kept(dice.size(), 0, "Leak_StillReachable")
}
