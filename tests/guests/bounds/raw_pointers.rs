// Unsafe Rust strays from an array, and reads variables that have died.
//@ log: is 0 bytes after values (*), declared at raw_pointers.rs:*
//@ log: is 0 bytes inside inner (*), declared at raw_pointers.rs:*, whose scope ended after line *
//@ log: is 0 bytes inside steps (*), declared at raw_pointers.rs:*, after begin has returned
#![allow(warnings)]
use std::hint::black_box;

fn sum(start: *const u32, count: usize) -> u32 {
    let mut total = 0u32;
    for at in 0..count {
        total ^= unsafe { *start.add(at) }; //~ InvalidRead
    }
    total
}

fn begin() -> *const u64 {
    let steps = [1u64; 8];
    black_box(steps.as_ptr())
}

fn work(progress: *const u64) -> u64 {
    let scratch = black_box([0u64; 64]);
    scratch[0] ^ unsafe { *progress } //~ InvalidRead
}

fn main() {
    let values = [1u32; 6];
    black_box((sum(values.as_ptr(), 6), sum(values.as_ptr(), 7)));
    let pointer;
    {
        let inner = [5u8; 4];
        pointer = black_box(inner.as_ptr());
    }
    black_box(unsafe { *pointer }); //~ InvalidRead
    black_box(work(begin()));
    let mut pinned = std::pin::pin!(String::from("stays"));
    pinned.push('!');
    let text = format_args!("{} {}", pinned, values[1] + 1);
    black_box(text.to_string());
}
