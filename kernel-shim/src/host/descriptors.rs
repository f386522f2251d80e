//! Keeps the emulator's own descriptors out of the guest's way.
//!
//! They lie just above the limit that the guest starts with. If the soft limit leaves no room under
//! the hard one, the guest gets a slightly lower limit.

use super::{call, raw};
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

const SPARE: usize = 16;
/// The host's descriptor table is as long as the highest descriptor, and each fork copies it.
const HIGHEST_FLOOR: u64 = 32_000;

static FLOOR: LazyLock<i32> = LazyLock::new(|| {
    let [soft, hard] = swap_limit(None);
    let floor = soft.min(hard.saturating_sub(SPARE as u64)).clamp(3, HIGHEST_FLOOR);
    // Otherwise a guest that opens files until it fails would take the spare ones too.
    if floor + SPARE as u64 == hard && floor >= SPARE as u64 {
        swap_limit(Some([floor, hard]));
    }
    floor as i32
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

/// The emulator's own descriptors.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Hidden {
    pub floor: i32,
    /// A bit for each from `floor` up.
    pub owned: u32,
}

impl Hidden {
    pub(super) fn now() -> Hidden {
        Hidden { floor: *FLOOR, owned: OWNED.load(Relaxed) }
    }

    pub(crate) fn contains(self, fd: i32) -> bool {
        let above_floor = fd.wrapping_sub(self.floor) as usize;
        above_floor < SPARE && self.owned >> above_floor & 1 != 0
    }

    /// Lowest first.
    pub(crate) fn iter(self) -> impl Iterator<Item = i32> {
        (self.floor..self.floor.saturating_add(SPARE as i32)).filter(move |&fd| self.contains(fd))
    }

    /// What the guest is told in place of the host's `limit` on descriptors.
    pub(crate) fn visible_limit(self, limit: u64) -> u64 {
        if limit == (self.floor as u64).wrapping_add(SPARE as u64) { self.floor as u64 } else { limit }
    }
}

/// Whether closing `fd` waits for its data to be sent.
pub(crate) fn lingers(fd: i32) -> bool {
    let (mut linger, mut size) = ([0i32; 2], 8u32);
    let ask =
        call!(SYS_getsockopt, fd, libc::SOL_SOCKET, libc::SO_LINGER, linger.as_mut_ptr(), &raw mut size);
    raw::call(ask).is_ok() && linger.iter().all(|&field| field != 0)
}

pub(crate) fn highest_descriptor() -> i32 {
    open_descriptors().iter().map(|&(fd, _)| fd).max().unwrap_or(0)
}

/// Has `read` look at `bytes` as a file.
pub(crate) fn as_file(bytes: &[u8], read: impl FnOnce(&std::path::Path)) {
    with_spare_descriptors(|_| {
        let Ok(fd) = raw::call(call!(SYS_memfd_create, c"shadowemu".as_ptr(), libc::MFD_CLOEXEC)) else {
            return;
        };
        if raw::call(call!(SYS_write, fd, bytes.as_ptr(), bytes.len())).is_ok() {
            read(format!("/proc/self/fd/{fd}").as_ref());
        }
        let _ = raw::call(call!(SYS_close, fd));
    });
}

/// The guest's open descriptors, with what each refers to: a path, or the like of `pipe:[1234]`.
pub(super) fn open_descriptors() -> Vec<(i32, String)> {
    with_spare_descriptors(|floor| {
        let entries = std::fs::read_dir("/proc/self/fd").into_iter().flatten().flatten();
        let numbers: Vec<i32> =
            entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect();
        // The listing's own descriptor is closed by now, so it has no target.
        let target = |fd| Some(std::fs::read_link(format!("/proc/self/fd/{fd}")).ok()?.display().to_string());
        let describe = |fd| Some((fd, super::sockets::describe(fd).or_else(|| target(fd))?));
        numbers.into_iter().filter(|&fd| fd < floor).filter_map(describe).collect()
    })
}
