//! The allocation functions are given what they must not be.

use crate::dice::Dice;

super::families![
    double_free,
    free_of_no_block,
    mismatched_free,
    mismatched_size,
    mismatched_alignment,
    negative_size,
    invalid_alignment,
    realloc_to_zero,
    aligned_zero_size,
];

fn double_free(dice: &mut Dice) -> String {
    let allocator = dice.allocator();
    format!(
        "void *blocks[2] = {{NULL, {}}}; //~ allocated
         {release}(blocks[1]); //~ freed
         {release}(blocks[bad]); //~ InvalidFree",
        allocator.allocate(dice.size()),
        release = allocator.release
    )
}

fn free_of_no_block(dice: &mut Dice) -> String {
    let size = dice.size();
    let inside = format!("block + {}", dice.within(1..=size));
    let wrong = dice.pick([&inside, "block + 1", "block - 1", "local", "scratch", "private_page"]);
    let release =
        dice.pick(["free(wrong[bad])", "delete_object(wrong[bad])", "free(realloc(wrong[bad], 8))"]);
    format!(
        "char local[16], *block = malloc({size}), *wrong[2] = {{NULL, {wrong}}};
         {release}; //~ InvalidFree
         free(block);"
    )
}

fn mismatched_free(dice: &mut Dice) -> String {
    const PAIRS: [(&str, &str); 3] =
        [("malloc", "free"), ("new_object", "delete_object"), ("new_array", "delete_array")];
    let right = dice.pick(0..3);
    let ((own, release), (other, _)) = (PAIRS[right], PAIRS[(right + dice.pick(1..3)) % 3]);
    format!(
        "void *(*allocators[2])(size_t) = {{{own}, {other}}};
         void *block = HIDE(allocators[bad])({});
         {release}(block); //~ MismatchedFree",
        dice.size()
    )
}

fn mismatched_size(dice: &mut Dice) -> String {
    let (allocate, release) =
        dice.pick([("new_object", "delete_sized"), ("new_array", "delete_array_sized")]);
    let (size, sign) = (dice.size(), dice.pick(['+', '-']));
    format!(
        "void *block = {allocate}({size}); //~ allocated
         {release}(block, {size} {sign} bad); //~ MismatchedAllocateDeallocateSize"
    )
}

fn mismatched_alignment(dice: &mut Dice) -> String {
    let (alignment, shift) = (1 << dice.within(5..=12), dice.pick(["<<", ">>"]));
    format!(
        "void *block = new_aligned({}, {alignment}); //~ allocated
         delete_aligned(block, {alignment} {shift} bad); //~ MismatchedAllocateDeallocateAlignment",
        dice.size()
    )
}

fn negative_size(dice: &mut Dice) -> String {
    let call = dice.pick([
        "malloc(size)",
        "calloc(size, 1)",
        "calloc(1, size)",
        "realloc(NULL, size)",
        "memalign(32, size)",
    ]);
    format!(
        "size_t size = {} * (1 - 2 * bad);
         free({call}); //~ FishyValue",
        dice.size()
    )
}

fn invalid_alignment(dice: &mut Dice) -> String {
    let call = dice.pick([
        "block = memalign(32 + 16 * bad, 96)",
        "block = aligned_alloc(32 + 16 * bad, 96)",
        "KEEP(posix_memalign(&block, 32 + 16 * bad, 96))",
        "KEEP(posix_memalign(&block, 8 >> bad, 96))",
    ]);
    format!(
        "void *block = NULL;
         {call}; //~ InvalidAlignment
         free(block);"
    )
}

fn realloc_to_zero(dice: &mut Dice) -> String {
    format!(
        "void *block = malloc({}); //~ allocated
         free(realloc(block, 1 - bad)); //~ ReallocSizeZero",
        dice.size()
    )
}

fn aligned_zero_size(dice: &mut Dice) -> String {
    let call = dice.pick([
        "block = memalign(32, size)",
        "block = aligned_alloc(32, size)",
        "KEEP(posix_memalign(&block, 32, size))",
    ]);
    format!(
        "size_t size = 32 * !bad;
         void *block = NULL;
         {call}; //~ InvalidSize
         free(block);"
    )
}
