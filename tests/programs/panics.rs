// Panics long after the cause.
use std::hint::black_box;

struct Cursor {
    position: usize,
}

#[inline(never)]
fn advance(cursor: &mut Cursor, by: usize) {
    cursor.position = by + 2; // advance
}

fn main() {
    let (names, mut cursor) = (vec![1, 2, 3], Box::new(Cursor { position: 0 }));
    advance(&mut cursor, black_box(5));
    (0..100_000).for_each(|round| _ = black_box(round));
    println!("{}", black_box(&names)[black_box(&cursor).position]); // index
}
