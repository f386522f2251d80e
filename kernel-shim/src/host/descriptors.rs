//! Keeps the emulator's own descriptors out of the guest's way.
//!
//! They lie just above the limit that the guest starts with. If the soft limit leaves no room under
//! the hard one, the guest is told of a slightly lower limit.

use super::{call, raw};
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

const SPARE: usize = 16;
/// The host's descriptor table is as long as the highest descriptor, and each fork copies it.
const HIGHEST_FLOOR: u64 = 32_000;

static FLOOR: LazyLock<i32> = LazyLock::new(|| {
    let [soft, hard] = swap_limit(None);
    soft.min(hard.saturating_sub(SPARE as u64)).clamp(3, HIGHEST_FLOOR) as i32
});
/// A bit for each descriptor from `FLOOR` up that the emulator owns.
static OWNED: AtomicU32 = AtomicU32::new(0);

fn swap_limit(new: Option<[u64; 2]>) -> [u64; 2] {
    let mut old = [0u64; 2];
    let new = new.as_ref().map_or(std::ptr::null(), |new| new.as_ptr());
    let _ = raw::call(call!(SYS_prlimit64, 0, libc::RLIMIT_NOFILE, new, old.as_mut_ptr()));
    old
}

/// A bit for each of the spare descriptors that is open.
fn open_spares() -> u32 {
    let mut polled: [libc::pollfd; SPARE] =
        std::array::from_fn(|at| libc::pollfd { fd: *FLOOR + at as i32, events: 0, revents: 0 });
    while raw::call(call!(SYS_poll, polled.as_mut_ptr(), SPARE, 0)) == Err(libc::EINTR) {}
    polled.iter().rev().fold(0, |open, entry| open << 1 | u32::from(entry.revents & libc::POLLNVAL == 0))
}

/// Runs `work` with the limit on descriptors lifted, so that it can open files although the guest
/// has used all of its own. Up to 16 descriptors that it leaves from `floor` up are hidden from the
/// guest from then on.
pub fn with_spare_descriptors<T>(work: impl FnOnce(i32) -> T) -> T {
    let (floor, [soft, hard]) = (*FLOOR, swap_limit(None));
    swap_limit(Some([hard, hard]));
    let the_guests = open_spares() & !OWNED.load(Relaxed);
    let result = work(floor);
    OWNED.store(open_spares() & !the_guests, Relaxed);
    swap_limit(Some([soft, hard]));
    result
}

pub(crate) fn is_hidden(fd: i32) -> bool {
    let above_floor = fd.wrapping_sub(*FLOOR) as usize;
    above_floor < SPARE && OWNED.load(Relaxed) >> above_floor & 1 != 0
}

/// The hidden descriptors, lowest first.
pub(crate) fn hidden_descriptors() -> impl Iterator<Item = i32> {
    (*FLOOR..*FLOOR + SPARE as i32).filter(|&fd| is_hidden(fd))
}

/// What the guest is told in place of the host's `limit`.
pub(crate) fn visible_descriptor_limit(limit: u64) -> u64 {
    if limit == *FLOOR as u64 + SPARE as u64 { *FLOOR as u64 } else { limit }
}
