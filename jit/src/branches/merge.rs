//! Follows the guest from a branch to where its ways meet, and makes their difference undefined there.
//!
//! Until then its thread runs in the exact interpreter, so that no block is passed unseen.

use super::proof::Meeting;
use cpu::{Cpu, Origin, Slot};
use shadow::Guest;

/// A signal handler may run in between. After this many blocks, the thread is taken not to be coming.
const LONGEST_DETOUR: u32 = 1 << 20;

struct Pending {
    thread: [u64; 2],
    meeting: Meeting,
    origin: Origin,
    /// How many steps of the path have been taken.
    taken: usize,
    detour: u32,
}

#[derive(Default)]
pub struct Merges(Vec<Pending>);

fn thread_of(cpu: &Cpu) -> [u64; 2] {
    [cpu.stack.end, cpu.get(Slot::FS_BASE)]
}

impl Merges {
    pub fn expect(&mut self, cpu: &Cpu, meeting: Meeting, origin: Origin) {
        self.0.push(Pending { thread: thread_of(cpu), meeting, origin, taken: 0, detour: 0 });
    }

    /// Whether the running thread is on its way to a meeting.
    #[inline(always)]
    pub fn are_pending(&self, cpu: &Cpu) -> bool {
        !self.0.is_empty() && self.0.iter().any(|pending| pending.thread == thread_of(cpu))
    }

    /// Call when the operations of the block at `start` have run. Returns the origins of the branches
    /// whose meeting the thread has missed, as it can if another thread changes what it reads.
    #[cold]
    pub fn advance(&mut self, guest: &mut Guest, start: u64) -> Vec<Origin> {
        let (thread, step, mut missed) =
            (thread_of(guest.cpu), (start, guest.cpu.get(Slot::RSP)), Vec::new());
        self.0.retain_mut(|pending| {
            if pending.thread != thread {
                return true;
            }
            if pending.meeting.path[pending.taken] == step {
                pending.taken += 1;
            } else {
                pending.detour += 1;
            }
            if pending.taken == pending.meeting.path.len() {
                pending.meeting.difference.apply(guest, pending.origin);
                return false;
            }
            missed.extend((pending.detour > LONGEST_DETOUR).then_some(pending.origin));
            pending.detour <= LONGEST_DETOUR
        });
        missed
    }
}
