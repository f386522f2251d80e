// Rust's functions are demangled and its fields named.
//@ log: fields::is_ready (fields.rs:14)
//@ log: job.attempts (u32) was never written
use std::alloc::{Layout, alloc};
use std::hint::black_box;

#[repr(C)]
struct Job {
    id: u64,
    attempts: u32,
}

fn is_ready(job: &Job) -> u64 {
    if job.attempts > 3 { job.id } else { black_box(0) } //~ UninitCondition
}

fn main() {
    let job = unsafe { &mut *alloc(Layout::new::<Job>()).cast::<Job>() };
    job.id = 1;
    is_ready(job);
}
