//! The shadows of the values that signals carry.
//!
//! A `sigev_value` or `si_value` may rightly be unset, or half set, since the kernel only hands it
//! back. It comes back as undefined as it went, so that a use of it is reported.

use cpu::Origin;
use rustc_hash::FxHashMap;
use shadow::Memory;

use super::SignalInfo;
use crate::user_memory::UserMemory;

/// Of `si_value` in a `siginfo_t`.
pub(crate) const VALUE_OFFSET: u64 = 24;
/// A program that queues ever new values must not use up memory.
const MOST_KEPT: usize = 4096;

type Shadow = ([u8; 8], Origin);

/// By signal and value. `None` if that value has also been sent with another shadow.
#[derive(Default)]
pub(crate) struct SentValues(FxHashMap<(i32, u64), Option<Shadow>>);

impl SentValues {
    /// The value at `address` will come back with `signal`.
    pub fn note(&mut self, memory: &mut Memory, signal: i32, address: u64) {
        let Ok(value) = memory.u64_at(address) else { return };
        let Ok(shadow) = <[u8; 8]>::try_from(memory.shadow(address, 8)) else { return };
        let origin =
            memory.first_undefined(address, 8).map_or(Origin::UNKNOWN, |first| memory.origin_at(first));
        if self.0.len() < MOST_KEPT || self.0.contains_key(&(signal, value)) {
            let kept = self.0.entry((signal, value)).or_insert(Some((shadow, origin)));
            kept.take_if(|(earlier, _)| *earlier != shadow);
        }
    }

    /// Call when a `siginfo_t` has been written at `address`, in the `process` with this id.
    pub fn restore(&self, memory: &mut Memory, process: i32, address: u64) {
        let Ok(info) = memory.words(address).map(SignalInfo) else { return };
        let is_own = match info.code() {
            libc::SI_TIMER | libc::SI_MESGQ => true,
            code => code == libc::SI_QUEUE && info.sender() == process,
        };
        let value = address + VALUE_OFFSET;
        if let Some(&Some((shadow, origin))) = self.0.get(&(info.number(), info.0[3])).filter(|_| is_own)
            && memory.first_unaddressable(value, 8).is_none()
        {
            memory.shadow_mut(value, 8).copy_from_slice(&shadow);
            memory.set_origin(value, 8, origin);
        }
    }
}
