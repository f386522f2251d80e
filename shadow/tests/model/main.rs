//! Property tests that hold memory, the heap and the leak search against plain models.

mod accesses;
mod heap;
mod leaks;
mod pools;
mod ranges;
#[allow(dead_code, reason = "shared with the tests of `machine`")]
mod reference;
