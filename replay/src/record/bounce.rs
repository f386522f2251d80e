//! A read that waits would fill its buffer during another process's turn. If that buffer is shared,
//! the read gets one of the recorder's, which is copied once this process has the turn again.

use kernel_shim::host::{Buffers, Call, Completion, Operation};

use super::shared::SharedMemory;
use crate::raw;

/// Linux reads less than this at a time.
const LARGEST_READ: u64 = 1 << 31;

pub struct Bounce {
    targets: Vec<[u64; 2]>,
    bytes: Vec<u8>,
    _vector: Box<[u64; 2]>,
}

impl Bounce {
    /// Points `call` at a new buffer, if it needs one.
    pub fn new(call: &mut Call, shared: &SharedMemory) -> Option<Bounce> {
        let Operation::Read { bytes: buffers, .. } = Some(call.operation()).filter(|_| !shared.is_empty())?
        else {
            return None;
        };
        let targets = raw::list(buffers);
        let is_shared =
            |&[address, length]: &[u64; 2]| shared.overlaps(&(address..address.saturating_add(length)));
        let length = targets.iter().try_fold(0u64, |sum, [_, length]| sum.checked_add(*length))?;
        if matches!(buffers, Buffers::Message { .. })
            || length > LARGEST_READ
            || !targets.iter().any(is_shared)
        {
            return None;
        }
        let mut bytes = vec![0; length as usize];
        let vector = Box::new([bytes.as_mut_ptr() as u64, length]);
        let replaced =
            if matches!(buffers, Buffers::One { .. }) { *vector } else { [vector.as_ptr() as u64, 1] };
        call.args[1..3].copy_from_slice(&replaced);
        Some(Bounce { targets, bytes, _vector: vector })
    }

    pub fn deliver(self, completion: Completion) -> Completion {
        let Completion::Returned(Ok(length)) = completion else { return completion };
        let delivered = raw::scatter(&self.targets, &self.bytes[..self.bytes.len().min(length as usize)]);
        Completion::Returned(delivered.map(|()| length))
    }
}
