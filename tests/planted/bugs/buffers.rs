//! A library function or a system call is given a buffer that is too short, freed or partly unwritten.

use crate::dice::Dice;

super::families![
    short_target,
    short_target,
    short_source,
    freed_string,
    unwritten_byte_in_search,
    short_kernel_buffer,
    short_kernel_struct,
    unwritten_byte_to_kernel,
    beyond_short_read,
    overlap,
];

/// Calls that write all `size` bytes of `buffer`.
pub const WRITERS: [&str; 9] = [
    "memcpy(buffer, letters, size)",
    "mempcpy(buffer, letters, size)",
    "memmove(buffer, letters, size)",
    "memset(buffer, 0, size)",
    "strcpy(buffer, text_of(size - 1))",
    "stpcpy(buffer, text_of(size - 1))",
    "strncpy(buffer, \"a\", size)",
    "strncpy(buffer, letters, size)",
    "strcat(strcpy(buffer, \"\"), text_of(size - 1))",
];

/// Calls whose result depends on all `size` bytes of `buffer`, if they are letters.
const SEARCHERS: [&str; 7] = [
    "memchr(buffer, 'z', size)",
    "memrchr(buffer, 'z', size)",
    "memcmp(buffer, letters, size)",
    "memcmp(letters, buffer, size)",
    "strnlen(buffer, size)",
    "strncmp(buffer, letters, size)",
    "strncasecmp(letters, buffer, size)",
];

const KERNEL_READERS: [&str; 3] = [
    "write(dev_null, buffer, size)",
    "pwrite(dev_null, buffer, size, 0)",
    "writev(dev_null, (struct iovec[]){{letters, 3}, {buffer, size}}, 2)",
];

const KERNEL_WRITERS: [&str; 3] = [
    "read(dev_zero, buffer, size)",
    "pread(dev_zero, buffer, size, 0)",
    "readv(dev_zero, (struct iovec[]){{scratch, 3}, {buffer, size}}, 2)",
];

/// Makes `call` on a buffer of letters that starts anywhere in a block, and may end one byte after it.
fn one_byte_short(dice: &mut Dice, call: &str, kind: &str) -> String {
    let (allocator, any) = (dice.allocator(), dice.within(0..=17));
    let skipped = dice.pick([0, any]);
    let fill = if WRITERS.contains(&call) { "" } else { "memset(buffer, 'a', size - bad);" };
    format!(
        "size_t size = {};
         char *block = {}, *buffer = block + {skipped}; //~ allocated
         {fill}
         KEEP({call}); //~ {kind}
         {}(block);",
        dice.size(),
        allocator.allocate(format!("{skipped} + size - bad")),
        allocator.release
    )
}

fn short_target(dice: &mut Dice) -> String {
    let call = dice.pick(WRITERS);
    one_byte_short(dice, call, "InvalidWrite")
}

fn short_source(dice: &mut Dice) -> String {
    let copier = dice.pick([
        "memcpy(scratch, buffer, size)",
        "memmove(scratch, buffer, size)",
        "strncpy(scratch, buffer, size)",
    ]);
    let searcher = dice.pick(SEARCHERS);
    let call = dice.pick([copier, searcher]);
    one_byte_short(dice, call, "InvalidRead")
}

fn short_kernel_buffer(dice: &mut Dice) -> String {
    let call = dice.pick([KERNEL_READERS, KERNEL_WRITERS].concat());
    one_byte_short(dice, call, "SyscallParam")
}

fn short_kernel_struct(dice: &mut Dice) -> String {
    let (record, call) = dice.pick([
        ("struct stat", "fstat(dev_null, result)"),
        ("struct timespec", "clock_gettime(CLOCK_MONOTONIC, result)"),
        ("uint64_t", "sigprocmask(SIG_BLOCK, NULL, (void *)result)"),
    ]);
    format!(
        "{record} *result = malloc(sizeof *result - bad); //~ allocated
         KEEP({call}); //~ SyscallParam
         free(result);"
    )
}

fn freed_string(dice: &mut Dice) -> String {
    let call = dice.pick([
        "strlen(texts[0])",
        "strchr(texts[0], 'z')",
        "strrchr(texts[0], 'a')",
        "strcmp(texts[0], letters)",
        "strcasecmp(letters, texts[0])",
        "strstr(texts[0], \"az\")",
        "strspn(texts[0], \"ab\")",
        "strcspn(texts[0], \"yz\")",
        "strpbrk(texts[0], \"yz\")",
        "strcpy(scratch, texts[0])",
    ]);
    format!(
        "char *texts[2];
         texts[0] = strdup(text_of({})); //~ allocated
         texts[1] = strdup(\"\");
         free(texts[!bad]); //~ freed
         KEEP({call}); //~ InvalidRead
         free(texts[bad]);",
        dice.size()
    )
}

/// Makes `call` on a buffer of letters in which one byte may be unwritten.
fn one_byte_unwritten(dice: &mut Dice, call: &str, kind: &str) -> String {
    let size = dice.size();
    let anywhere = dice.within(0..=size - 1);
    let hole = dice.pick([0, anywhere, size - 1]);
    format!(
        "size_t size = {size};
         char *buffer = malloc(size); //~ origin
         memset(buffer, 'a', {hole});
         memset(buffer + {hole} + bad, 'a', size - {hole} - bad);
         KEEP({call}); //~ {kind}
         free(buffer);"
    )
}

fn unwritten_byte_in_search(dice: &mut Dice) -> String {
    let call = dice.pick(SEARCHERS);
    one_byte_unwritten(dice, call, "UninitCondition")
}

fn unwritten_byte_to_kernel(dice: &mut Dice) -> String {
    let call = dice.pick(KERNEL_READERS);
    one_byte_unwritten(dice, call, "SyscallParam")
}

/// A function or the kernel defines the bytes that it writes, and no more.
fn beyond_short_read(dice: &mut Dice) -> String {
    let (size, call) = (dice.size() + 1, dice.pick([&WRITERS[..], &KERNEL_WRITERS].concat()));
    format!(
        "size_t size = {size} - bad;
         char *buffer = malloc({size}); //~ origin
         KEEP({call});
         BRANCH(buffer[{size} - 1] == 7); //~ UninitCondition
         free(buffer);"
    )
}

/// The two buffers touch, or share one byte.
fn overlap(dice: &mut Dice) -> String {
    let call = dice.pick([
        "memcpy(low, high, size)",
        "memcpy(high, low, size)",
        "mempcpy(low, high, size)",
        "strncpy(low, high, size)",
        "strcpy(low, high)",
        "stpcpy(low, high)",
    ]);
    format!(
        "size_t size = {};
         char *low = calloc(2, size), *high = low + size - bad;
         memset(high, 'a', size - 1);
         KEEP({call}); //~ Overlap
         free(low);",
        dice.size()
    )
}
