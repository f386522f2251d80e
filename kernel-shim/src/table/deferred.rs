//! The buffers of asynchronous requests whose completions cannot be told apart.
//!
//! Each completion may be that of any of them, so it defines what it counts in all.

use std::collections::VecDeque;

use crate::host::Reply;
use crate::syscall::{Output, Syscall};

/// A result that defines all of a buffer.
pub(super) const WHOLE: Reply = Ok(u64::MAX);
/// Keeps the work for each completion small. Beyond this, the oldest buffer counts as written.
const MOST_REQUESTS: usize = 16;

#[derive(Default)]
pub(super) struct Deferred(VecDeque<Vec<Output>>);

impl Deferred {
    pub fn add(&mut self, call: &mut Syscall, outputs: Vec<Output>) {
        self.0.extend(Some(outputs).filter(|outputs| !outputs.is_empty()));
        if self.0.len() > MOST_REQUESTS {
            call.define_outputs_of(self.0.pop_front().unwrap_or_default(), WHOLE);
        }
    }

    pub fn define(&self, call: &mut Syscall, reply: Reply) {
        call.define_outputs_of(self.0.iter().flatten().cloned(), reply);
    }
}
