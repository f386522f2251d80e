// The same in a debug build of Rust, which has no frame pointer.
fn has_sign(first: *const u8, length: usize) -> bool {
    let mut found = false;
    if unsafe { *first } == b'-' && length > 0 { //~ UninitCondition
        found = true;
    }
    found
}

fn main() {
    let text = Vec::<u8>::with_capacity(8);
    assert!(!has_sign(text.as_ptr(), text.len()));
}
