// Unsafe Rust copies past the end of a local array.
//@ log: is 0 bytes after digest (*), declared at array.rs:*
fn main() {
    let source = vec![7u8; 41];
    let mut digest = [0u8; 40];
    let mut copy = vec![0u8; 41];
    digest.copy_from_slice(&source[..40]);
    unsafe { std::ptr::copy(digest.as_ptr(), copy.as_mut_ptr(), source.len()) }; //~ InvalidRead
}
