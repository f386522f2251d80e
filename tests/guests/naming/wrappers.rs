// Rust's wrappers and enums are spelt as a program would write them.
//@ log: (shape as Circle).radius (u32)
//@ log: counter.borrow().hits (u16)
//@ log: pair.1 (u64)
//@ not-log: __0
use std::cell::RefCell;
use std::hint::black_box;

enum Shape {
    Square(u64),
    Circle { centre: u16, radius: u32 },
}

struct Counter {
    hits: u16,
}

fn unwritten<T: Copy>() -> T {
    unsafe { black_box(Box::<T>::new_uninit()).assume_init_read() }
}

fn main() {
    black_box(Shape::Square(1));
    let mut shape = Shape::Circle { centre: 1, radius: unwritten() };
    black_box(&mut shape);
    if let Shape::Circle { radius: 7, .. } = shape { black_box(1); } //~ UninitCondition
    let counter = RefCell::new(Counter { hits: unwritten() });
    if counter.borrow().hits == 7 { black_box(2); } //~ UninitCondition
    let mut pair = (1u8, unwritten::<u64>());
    black_box(&mut pair);
    if pair.1 == 7 { black_box(3); } //~ UninitCondition
}
