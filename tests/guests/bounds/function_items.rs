// A variable that names a function takes no room, though its debug info says that it is a pointer.
#![allow(warnings)]
use std::hint::black_box;

struct Large([u64; 20]);

fn make() -> u64 {
    1
}

fn take(_: Large, _: impl FnOnce() -> u64) {}

fn copies(large: Large) {
    let maker = make;
    let mut count = 0;
    let mut passes_on = |index: u64, large: Large| take(large, || maker() + index + count);
    passes_on(1, large);
    for large in [Large([0; 20])].map(|large| take(large, || maker() + count)) {}
}

fn overruns(extra: usize) {
    let maker = make;
    let mut target = [0u8; 200];
    unsafe { std::ptr::write_bytes(target.as_mut_ptr(), 0, 200 + extra) }; //~ InvalidWrite
    black_box(maker());
}

fn main() {
    copies(Large([1; 20]));
    overruns(1);
}
