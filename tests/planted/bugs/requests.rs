//! Memory that the program has described in client requests is misused.

use super::access;
use super::buffers::WRITERS;
use crate::dice::Dice;

super::families![fenced, fenced_from_function, pool_overrun, freed_pool_chunk, failed_check];

/// Puts `statements` where `arena` is `size` bytes of any kind of memory, and leaves those addressable.
fn in_arena(dice: &mut Dice, size: u64, statements: String) -> String {
    let (declaration, release) = dice.pick([
        (format!("_Alignas(16) char arena[{size}];"), ""),
        (format!("static _Alignas(16) char arena[{size}];"), ""),
        (format!("char *arena = malloc({size});"), "free(arena);"),
        ("char *arena = private_page;".into(), ""),
    ]);
    format!(
        "{declaration}
         {statements}
         REQUEST(MAKE_DEFINED, arena, {size});
         {release}"
    )
}

fn fenced(dice: &mut Dice) -> String {
    let scalar = dice.scalar();
    // An odd address rules out an aligned load, which may be partly invalid.
    let offset = 2 * dice.within(0..=100);
    let statements = format!(
        "REQUEST(MAKE_NOACCESS, arena + {}, {});
         {}",
        offset + scalar.size,
        dice.stray(),
        access(dice, scalar.name, &format!("arena + {offset} + bad"))
    );
    in_arena(dice, 256, statements)
}

fn fenced_from_function(dice: &mut Dice) -> String {
    let statements = format!(
        "size_t size = {};
         char *buffer = arena + {};
         REQUEST(MAKE_NOACCESS, buffer + size - bad, 1);
         KEEP({}); //~ InvalidWrite",
        dice.within(2..=200),
        dice.within(0..=17),
        dice.pick(WRITERS)
    );
    in_arena(dice, 256, statements)
}

/// Puts `statements` where a pool has the two `chunks`, of `size` bytes each.
fn in_pool(dice: &mut Dice, size: u64, statements: String) -> String {
    let statements = format!(
        "char *chunks[2] = {{arena + 16, arena + 144}};
         REQUEST(CREATE_POOL, arena, 16, 0, 0);
         REQUEST(POOL_ALLOC, arena, chunks[0], {size});
         REQUEST(POOL_ALLOC, arena, chunks[1], {size});
         {statements}
         REQUEST(DESTROY_POOL, arena);"
    );
    in_arena(dice, 256, statements)
}

fn pool_overrun(dice: &mut Dice) -> String {
    let (size, stray) = (dice.within(1..=96), dice.stray());
    let address =
        dice.pick([format!("chunks[0] + {size} - 1 + {stray} * bad"), format!("chunks[1] - {stray} * bad")]);
    let statement = access(dice, "u8", &address);
    in_pool(dice, size, statement)
}

fn freed_pool_chunk(dice: &mut Dice) -> String {
    let size = dice.within(1..=96);
    let address = format!("chunks[0] + {}", dice.within(0..=size - 1));
    let statements = format!(
        "REQUEST(POOL_FREE, arena, chunks[!bad]);
         {}",
        access(dice, "u8", &address)
    );
    in_pool(dice, size, statements)
}

fn failed_check(dice: &mut Dice) -> String {
    format!(
        "size_t size = {};
         char *block = calloc(size, 1); //~ allocated
         REQUEST({}, block, size + bad); //~ ClientCheck
         free(block);",
        dice.size(),
        dice.pick(["CHECK_ADDRESSABLE", "CHECK_DEFINED"])
    )
}
