// The same in a debug build of Rust, which has no frame pointer.
fn has_sign(first: *const u8, length: usize) -> bool {
    let mut found = false;
    if unsafe { *first } == b'-' && length > 0 { //~ UninitCondition
        found = true;
    }
    found
}

fn make() -> [u32; 8] {
    unsafe { Box::new_uninit().assume_init_read() }
}

// Its own code could as well be optimised.
fn terse() {
    let numbers = make();
    if numbers[2] == 7 { //~ UninitCondition
        std::hint::black_box(1);
    }
}

fn main() {
    terse();
    let text = Vec::<u8>::with_capacity(8);
    assert!(!has_sign(text.as_ptr(), text.len()));
}
