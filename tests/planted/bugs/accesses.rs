//! The program's own instructions touch memory that they may not.

use super::{ACCESSES, access};
use crate::dice::{Dice, Scalar};

super::families![
    overrun,
    overrun,
    underrun,
    element_past_the_end,
    loop_overrun,
    string_instruction_overrun,
    use_after_free,
    use_after_realloc,
    below_stack_pointer,
    returned_local,
    unmapped,
    wild_call,
];

/// Whether an access at `offset` in a block could be an aligned load, which may lie partly outside.
fn may_be_partial(scalar: Scalar, offset: u64) -> bool {
    scalar.size >= 4 && offset.is_multiple_of(scalar.size.min(16))
}

fn overrun(dice: &mut Dice) -> String {
    let (scalar, allocator, stray) = (dice.scalar(), dice.allocator(), dice.stray());
    // The bad access starts at `offset`, and ends `stray` bytes after its block.
    let mut offset = dice.size() + stray;
    offset += u64::from(may_be_partial(scalar, offset));
    let end = offset + scalar.size;
    let (size, address) = if dice.one_in(2) {
        (format!("{end} - {stray} * bad"), format!("block + {offset}"))
    } else {
        ((end - stray).to_string(), format!("block + {} + {stray} * bad", offset - stray))
    };
    format!(
        "char *block = {}; //~ allocated
         {}
         {}(block);",
        allocator.allocate(size),
        access(dice, scalar.name, &address),
        allocator.release
    )
}

fn underrun(dice: &mut Dice) -> String {
    let (scalar, allocator, mut stray) = (dice.scalar(), dice.allocator(), dice.stray());
    stray -= u64::from(scalar.size > stray && may_be_partial(scalar, stray));
    format!(
        "char *block = {};
         {}
         {}(block);",
        allocator.allocate(dice.size() + scalar.size),
        access(dice, scalar.name, &format!("block - {stray} * bad")),
        allocator.release
    )
}

/// The member may lie far from the array, and the next block of that size is in use.
fn element_past_the_end(dice: &mut Dice) -> String {
    let (size, count) = (8 * dice.within(2..=8), dice.within(1..=6));
    let anywhere = dice.within(0..=size - 1);
    let address = format!("rows[{count} - 1 + bad] + {}", dice.pick([anywhere, size - 1]));
    format!(
        "char (*rows)[{size}] = calloc({count}, {size}), *neighbour = calloc({count}, {size});
         {}
         free(rows), free(neighbour);",
        access(dice, "u8", &address)
    )
}

/// At -O2 the loop may be unrolled or vectorised.
fn loop_overrun(dice: &mut Dice) -> String {
    let (element, count) = (dice.pick(["char", "short", "int", "long", "double"]), dice.within(1..=70));
    format!(
        "{element} *row = malloc({count} * sizeof *row); //~ allocated
         for (long i = 0; i < {count} + bad; i++) row[i] = i; //~ InvalidWrite
         ESCAPE(row);
         free(row);"
    )
}

fn string_instruction_overrun(dice: &mut Dice) -> String {
    let (suffix, width) = dice.pick([("b", 1), ("w", 2), ("l", 4), ("q", 8)]);
    let count = dice.size().div_ceil(width);
    let (instruction, to, from, kind) = dice.pick([
        ("stos", "block", "letters", "InvalidWrite"),
        ("movs", "block", "letters", "InvalidWrite"),
        ("movs", "scratch", "block", "InvalidRead"),
    ]);
    format!(
        r#"char *block = calloc({count}, {width}), *to = {to}, *from = {from}; //~ allocated
           long count = {count} + bad;
           __asm__ volatile("rep {instruction}{suffix}" : "+D"(to), "+S"(from), "+c"(count) : "a"(0L) : "memory"); //~ {kind}
           free(block);"#
    )
}

fn use_after_free(dice: &mut Dice) -> String {
    let (scalar, allocator, room) = (dice.scalar(), dice.allocator(), dice.size());
    let (allocation, release) = (allocator.allocate(room + scalar.size), allocator.release);
    let anywhere = dice.within(0..=room);
    let address = format!("blocks[0] + {}", dice.pick([0, anywhere, room]));
    format!(
        "char *blocks[2];
         blocks[0] = {allocation}; //~ allocated
         blocks[1] = {allocation};
         {release}(blocks[!bad]); //~ freed
         {}
         {release}(blocks[bad]);",
        access(dice, scalar.name, &address)
    )
}

fn use_after_realloc(dice: &mut Dice) -> String {
    let (scalar, size) = (dice.scalar(), dice.size() + 32);
    format!(
        "char *blocks[2];
         blocks[1] = malloc({size}); //~ allocated
         blocks[0] = realloc(blocks[1], {}); //~ freed
         {}
         free(blocks[0]);",
        dice.pick([size - 1, size, size + 1, 2 * size]),
        access(dice, scalar.name, "blocks[bad]")
    )
}

/// The first call leaves a dead frame there, and keeps the compiler from using the red zone itself.
fn below_stack_pointer(dice: &mut Dice) -> String {
    let (scalar, far) = (dice.scalar(), dice.within(1..=800));
    let address = format!("top - 128 - {} * bad", dice.pick([scalar.size, scalar.size + far]));
    format!(
        r#"char *top;
           dead_local();
           __asm__ volatile("mov %%rsp, %0" : "=r"(top) : : "memory");
           {}
           nothing();"#,
        access(dice, scalar.name, &address)
    )
}

fn returned_local(dice: &mut Dice) -> String {
    let scalar = dice.scalar();
    format!(
        "char own[32], *places[2] = {{own, dead_local()}};
         {}",
        access(dice, scalar.name, "places[bad]")
    )
}

fn unmapped(dice: &mut Dice) -> String {
    let (operation, kind) = dice.pick(ACCESSES);
    let Scalar { name, size } = dice.scalar();
    let wild = dice.pick(["last_page + PAGE", "NULL", "(char *)24", "(char *)0x123456789a0"]);
    format!(
        "char *places[2] = {{last_page + PAGE - {size}, {wild}}};
         SURVIVE({operation}({name}, places[bad])); //~ {kind}"
    )
}

fn wild_call(dice: &mut Dice) -> String {
    format!(
        "void (*targets[2])(void) = {{nothing, (void *)({})}};
         SURVIVE(HIDE(targets[bad])()); //~ InvalidJump",
        dice.pick(["NULL", "last_page + PAGE", "0x123456789a0"])
    )
}
