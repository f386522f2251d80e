//! Futexes. Threads of this process queue here; a futex in shared memory is the host's to keep,
//! since other processes use it too.

pub(crate) mod futex2;

use crate::table::prelude::*;
use crate::threads::{Awaited, Tid};
use crate::{Kernel, syscall::wait};
use cpu::ir::Width;
use libc::{EAGAIN, EINVAL, FUTEX_OWNER_DIED, FUTEX_TID_MASK, FUTEX_WAITERS};
use libc::{FUTEX_CMP_REQUEUE, FUTEX_CMP_REQUEUE_PI, FUTEX_REQUEUE, FUTEX_WAKE_OP};
use libc::{FUTEX_LOCK_PI, FUTEX_LOCK_PI2, FUTEX_TRYLOCK_PI, FUTEX_UNLOCK_PI, FUTEX_WAIT_REQUEUE_PI};
use libc::{FUTEX_WAIT, FUTEX_WAIT_BITSET, FUTEX_WAKE, FUTEX_WAKE_BITSET};
use rustc_hash::FxHashMap;
use shadow::{Fault, Memory};
use smallvec::SmallVec;
use std::collections::VecDeque;

const ANY: u32 = u32::MAX;
/// How often a thread tries a priority-inheritance lock that another process may release.
const SHARED_LOCK_POLL: u64 = 500_000;
/// Linux gives up on a robust list after this many entries, in case it is a cycle.
const ROBUST_LIST_LIMIT: usize = 2048;

rows! {
    202 futex(futex: Long, op: Int, val: Varies(describe), utime: Ignored, uaddr2: Ignored, val3: Ignored).by(futex).times_out(timeout);
    218 set_tid_address(tidptr: Long).by(set_tid_address);
    273 set_robust_list(head: Maybe(&In(Bytes(24))), len: Long).by(set_robust_list);
    274 get_robust_list(pid: Pid, head_ptr: Out(Bytes(8)), len_ptr: Out(Bytes(8))).by(get_robust_list);
}

#[derive(Clone, Copy)]
struct Waiter {
    tid: Tid,
    bitset: u32,
    /// What its call returns if it is woken here.
    index: u8,
}

/// What must be done for a thread as it ends.
#[derive(Clone, Copy)]
pub(crate) struct Duties {
    pub tid: Tid,
    pub clear_tid: u64,
    pub robust_list: u64,
}

#[derive(Default)]
pub(crate) struct Futexes {
    /// The waiters at each address, oldest first.
    queues: FxHashMap<u64, VecDeque<Waiter>>,
    addresses: FxHashMap<Tid, SmallVec<[u64; 1]>>,
}

impl Futexes {
    fn join(&mut self, address: u64, waiter: Waiter) {
        self.queues.entry(address).or_default().push_back(waiter);
        self.addresses.entry(waiter.tid).or_default().push(address);
    }

    /// Takes the oldest waiter that `matches` from one queue.
    fn dequeue(&mut self, address: u64, matches: impl Fn(&Waiter) -> bool) -> Option<Waiter> {
        let queue = self.queues.get_mut(&address)?;
        let waiter = queue.remove(queue.iter().position(matches)?);
        if queue.is_empty() {
            self.queues.remove(&address);
        }
        waiter
    }

    pub fn leave(&mut self, tid: Tid) {
        for address in self.addresses.remove(&tid).unwrap_or_default() {
            self.dequeue(address, |waiter| waiter.tid == tid);
        }
    }

    /// Takes the oldest waiter that matches from all of its queues.
    fn take(&mut self, address: u64, bitset: u32) -> Option<Waiter> {
        let waiter = *self.queues.get(&address)?.iter().find(|waiter| waiter.bitset & bitset != 0)?;
        self.leave(waiter.tid);
        Some(waiter)
    }

    /// Moves up to `count` waiters to another address, and says how many there were.
    fn transfer(&mut self, from: u64, to: u64, count: usize) -> u64 {
        let moved: Vec<Waiter> = std::iter::from_fn(|| self.dequeue(from, |_| true)).take(count).collect();
        for &waiter in &moved {
            let addresses = self.addresses.entry(waiter.tid).or_default();
            addresses.iter().position(|&address| address == from).map(|at| addresses.swap_remove(at));
            self.join(to, waiter);
        }
        moved.len() as u64
    }

    pub fn awaited_by(&self, tid: Tid) -> Option<u64> {
        self.addresses.get(&tid)?.first().copied()
    }

    fn has_waiters(&self, address: u64) -> bool {
        self.queues.contains_key(&address)
    }
}

fn timeout([_, operation, ..]: [u64; 6]) -> Timeout {
    match operation as i32 {
        operation if operation & libc::FUTEX_CMD_MASK == FUTEX_WAIT => Timeout::relative(3, false),
        operation if operation & libc::FUTEX_CLOCK_REALTIME == 0 => {
            Timeout::Absolute { position: 3, clock: libc::CLOCK_MONOTONIC }
        }
        _ => Timeout::Absolute { position: 3, clock: libc::CLOCK_REALTIME },
    }
}

fn command(call: &Syscall) -> i32 {
    call.int(1) & libc::FUTEX_CMD_MASK
}

fn describe(call: &mut Syscall, _: &'static str, _: u64) {
    let (command, [word, _, _, timeout, second, _]) = (command(call), call.args);
    let is_one_of = |commands: &[i32]| commands.contains(&command);
    let takes_lock = is_one_of(&[FUTEX_LOCK_PI, FUTEX_LOCK_PI2]);
    let waits = takes_lock || is_one_of(&[FUTEX_WAIT, FUTEX_WAIT_BITSET, FUTEX_WAIT_REQUEUE_PI]);
    // A waker does not read the word, which may rightly have been freed by then.
    if waits || is_one_of(&[FUTEX_CMP_REQUEUE, FUTEX_CMP_REQUEUE_PI, FUTEX_TRYLOCK_PI, FUTEX_UNLOCK_PI]) {
        call.reads("futex", word, 4);
    }
    if !takes_lock && !is_one_of(&[FUTEX_TRYLOCK_PI, FUTEX_UNLOCK_PI]) {
        call.uses_int(2, "val");
    }
    if waits {
        call.uses_long(3, "utime");
        call.points_to("timeout", timeout, Maybe(&In(TIMESPEC)));
    }
    if is_one_of(&[FUTEX_WAIT_BITSET, FUTEX_WAKE_BITSET, FUTEX_CMP_REQUEUE, FUTEX_WAKE_OP]) {
        call.uses_int(5, "val3");
    }
    if is_one_of(&[FUTEX_REQUEUE, FUTEX_CMP_REQUEUE, FUTEX_CMP_REQUEUE_PI, FUTEX_WAKE_OP]) {
        call.uses_int(3, "utime");
        call.uses_long(4, "uaddr2");
    }
    if command == FUTEX_WAKE_OP {
        call.updates("futex2", second, 4);
    }
}

fn is_shared(memory: &Memory, address: u64) -> bool {
    memory.mappings.at(address).is_some_and(|mapping| mapping.shared)
}

/// Changes a futex word atomically, and returns what it held.
fn update(memory: &mut Memory, address: u64, change: impl Fn(u32) -> u32) -> Result<u32, Fault> {
    loop {
        let old = memory.u32_at(address)?;
        if memory.compare_exchange(address, Width::W32, old.into(), change(old).into())? == old.into() {
            return Ok(old);
        }
    }
}

fn futex(call: &mut Syscall) -> Answer {
    let [address, _, value, second_count, second, third] = call.args;
    let (command, count) = (command(call), (value as i32).max(1) as u64);
    if address % 4 != 0 {
        return fail(EINVAL);
    }
    let shared = !call.has(1, libc::FUTEX_PRIVATE_FLAG) && is_shared(&call.guest.memory, address);
    match command {
        FUTEX_LOCK_PI | FUTEX_LOCK_PI2 | FUTEX_TRYLOCK_PI => lock(call, address, shared),
        FUTEX_UNLOCK_PI => unlock(call, address),
        FUTEX_WAIT_REQUEUE_PI | FUTEX_CMP_REQUEUE_PI if shared => {
            call.refuse(ENOSYS, "requeueing to a lock that other processes share is not modelled")
        }
        FUTEX_WAIT_REQUEUE_PI | FUTEX_CMP_REQUEUE_PI if address == second => fail(EINVAL),
        _ if shared => call.forward_as(command == FUTEX_WAIT || command == FUTEX_WAIT_BITSET),
        FUTEX_WAIT_BITSET | FUTEX_WAKE_BITSET if third as u32 == 0 => fail(EINVAL),
        FUTEX_WAIT | FUTEX_WAIT_REQUEUE_PI => sleep_on(call, address, ANY),
        FUTEX_WAIT_BITSET => sleep_on(call, address, third as u32),
        FUTEX_WAKE => Ok(call.kernel.wake_queued(address, count, ANY)),
        FUTEX_WAKE_BITSET => Ok(call.kernel.wake_queued(address, count, third as u32)),
        FUTEX_CMP_REQUEUE | FUTEX_CMP_REQUEUE_PI if call.guest.memory.u32_at(address)? != third as u32 => {
            fail(EAGAIN)
        }
        FUTEX_REQUEUE | FUTEX_CMP_REQUEUE => requeue(call),
        FUTEX_CMP_REQUEUE_PI => requeue_to_lock(call),
        FUTEX_WAKE_OP => {
            let wakes_second = operate(&mut call.guest.memory, second, third as u32)?;
            let second_count = if wakes_second { (second_count as i32).max(1) as u64 } else { 0 };
            Ok(call.kernel.wake_queued(address, count, ANY)
                + call.kernel.wake_queued(second, second_count, ANY))
        }
        _ => fail(ENOSYS),
    }
}

fn deadline(call: &mut Syscall) -> Result<Option<u64>, Detour> {
    if call.args[3] == 0 {
        return Ok(None);
    }
    let time = call.guest.memory.duration(call.args[3])?;
    let is_real_time = call.has(1, libc::FUTEX_CLOCK_REALTIME) || command(call) == FUTEX_LOCK_PI;
    Ok(Some(match command(call) {
        FUTEX_WAIT => call.kernel.deadline_after(time),
        _ if is_real_time => call.kernel.deadline_at(libc::CLOCK_REALTIME, time),
        _ => time,
    }))
}

fn sleep_on(call: &mut Syscall, address: u64, bitset: u32) -> Answer {
    let deadline = deadline(call)?;
    if call.guest.memory.u32_at(address)? != call.args[2] as u32 {
        return fail(EAGAIN);
    }
    call.kernel.futexes.join(address, Waiter { tid: call.kernel.threads.current.tid, bitset, index: 0 });
    wait(Awaited::Futex, deadline)
}

fn requeue(call: &mut Syscall) -> Answer {
    let (from, to) = (call.args[0], call.args[4]);
    let (Ok(wakes), Ok(moves)) = (u64::try_from(call.int(2)), usize::try_from(call.int(3))) else {
        return fail(EINVAL);
    };
    Ok(call.kernel.wake_queued(from, wakes, ANY) + call.kernel.futexes.transfer(from, to, moves))
}

/// The first waiter takes the priority-inheritance lock if it is free, and the others queue for it.
fn requeue_to_lock(call: &mut Syscall) -> Answer {
    let (from, lock, memory) = (call.args[0], call.args[4], &mut call.guest.memory);
    let (1, Ok(moves)) = (call.args[2] as i32, usize::try_from(call.args[3] as i32)) else {
        return fail(EINVAL);
    };
    let word = memory.u32_at(lock)?;
    let moved = call.kernel.futexes.transfer(from, lock, moves + 1);
    if moved > 0 && word & FUTEX_TID_MASK == 0 {
        call.kernel.hand_over_lock(memory, lock, word & FUTEX_OWNER_DIED)?;
    } else if moved > 0 {
        update(memory, lock, |word| word | FUTEX_WAITERS)?;
    }
    Ok(moved)
}

/// Carries out the operation that `FUTEX_WAKE_OP` encodes, and returns its comparison's outcome.
fn operate(memory: &mut Memory, address: u64, code: u32) -> Result<bool, Detour> {
    let (operand, compared) = ((code << 8) as i32 >> 20, (code << 20) as i32 >> 20);
    let operand = if code >> 31 != 0 { 1 << (operand & 31) } else { operand as u32 };
    let operations: [fn(u32, u32) -> u32; 5] = [
        |_, new| new,
        u32::wrapping_add,
        |old, bits| old | bits,
        |old, bits| old & !bits,
        |old, bits| old ^ bits,
    ];
    let operation = operations.get((code >> 28 & 7) as usize).ok_or(ENOSYS)?;
    let old = update(memory, address, |old| operation(old, operand))? as i32;
    let outcomes =
        [old == compared, old != compared, old < compared, old <= compared, old > compared, old >= compared];
    Ok(*outcomes.get((code >> 24 & 15) as usize).ok_or(ENOSYS)?)
}

/// Every thread has the same priority here, so all that is left of inheritance is the hand-over.
fn lock(call: &mut Syscall, address: u64, shared: bool) -> Answer {
    let (tid, tries) = (call.kernel.threads.current.tid, command(call) == FUTEX_TRYLOCK_PI);
    let deadline = if tries { None } else { deadline(call)? };
    let claim = |word| if word & FUTEX_TID_MASK == 0 { word | tid as u32 } else { word };
    let owner = (update(&mut call.guest.memory, address, claim)? & FUTEX_TID_MASK) as Tid;
    match owner {
        0 => return Ok(0),
        _ if owner == tid => return fail(libc::EDEADLK),
        _ if tries => return fail(EAGAIN),
        _ if !shared && call.kernel.thread_groups().all(|threads| threads.get(owner).is_none()) => {
            return fail(libc::ESRCH);
        }
        _ => {}
    }
    if shared {
        let retry = call.kernel.deadline_after(SHARED_LOCK_POLL);
        let has_expired = deadline.is_some_and(|deadline| deadline <= retry - SHARED_LOCK_POLL);
        return if has_expired { fail(libc::ETIMEDOUT) } else { wait(Awaited::Retry, Some(retry)) };
    }
    update(&mut call.guest.memory, address, |word| word | FUTEX_WAITERS)?;
    call.kernel.futexes.join(address, Waiter { tid, bitset: ANY, index: 0 });
    wait(Awaited::Lock, deadline)
}

fn unlock(call: &mut Syscall, address: u64) -> Answer {
    if call.guest.memory.u32_at(address)? & FUTEX_TID_MASK != call.kernel.threads.current.tid as u32 {
        return fail(libc::EPERM);
    }
    call.kernel.hand_over_lock(&mut call.guest.memory, address, 0)?;
    Ok(0)
}

fn set_tid_address(call: &mut Syscall) -> Answer {
    call.kernel.threads.current.clear_tid = call.args[0];
    call.kernel.slices.renew_first(call.guest.cpu);
    Ok(call.kernel.threads.current.tid as u64)
}

fn set_robust_list(call: &mut Syscall) -> Answer {
    let [head, size, ..] = call.args;
    if size != 24 {
        return fail(EINVAL);
    }
    call.kernel.threads.current.robust_list = head;
    let for_host = if shadow::layout::in_window(head, size) { head } else { 0 };
    call.kernel.host.register_robust_list(call.kernel.threads.current.tid, for_host);
    Ok(0)
}

fn get_robust_list(call: &mut Syscall) -> Answer {
    let threads = &call.kernel.threads;
    let thread = if call.int(0) == 0 { Some(&threads.current) } else { threads.get(call.int(0)) };
    let Some(head) = thread.map(|thread| thread.robust_list) else { return call.forward() };
    call.guest.memory.write_words(call.args[1], &[head])?;
    call.guest.memory.write_words(call.args[2], &[24])?;
    Ok(0)
}

impl Kernel {
    fn wake_queued(&mut self, address: u64, count: u64, bitset: u32) -> u64 {
        let wake_next = |_| {
            let waiter = self.futexes.take(address, bitset)?;
            self.wake_anywhere(waiter.tid, Ok(waiter.index.into()));
            Some(())
        };
        (0..count).map_while(wake_next).count() as u64
    }

    fn wake_one(&mut self, memory: &Memory, address: u64) {
        if self.wake_queued(address, 1, ANY) == 0 && is_shared(memory, address) {
            let _ = self.host.call(call!(SYS_futex, address, FUTEX_WAKE, 1));
        }
    }

    /// Gives a priority-inheritance lock to its oldest waiter, or to nobody.
    fn hand_over_lock(&mut self, memory: &mut Memory, address: u64, flags: u32) -> Result<(), Fault> {
        let heir = self.futexes.take(address, ANY).map(|waiter| waiter.tid);
        let waiters = if self.futexes.has_waiters(address) { FUTEX_WAITERS } else { 0 };
        heir.inspect(|&tid| self.wake_anywhere(tid, Ok(0)));
        update(memory, address, |_| heir.unwrap_or(0) as u32 | waiters | flags).map(drop)
    }

    /// Does for a thread's futexes what Linux does when it exits.
    pub(crate) fn release_futexes(&mut self, memory: &mut Memory, duties: Duties) {
        // A list that cannot be read ends there.
        let _ = self.release_robust_locks(memory, duties.robust_list, duties.tid);
        let address = duties.clear_tid;
        if address != 0 && memory.write_u32(address, 0).is_ok() {
            self.wake_one(memory, address);
        }
    }

    fn release_robust_locks(&mut self, memory: &mut Memory, head: u64, tid: Tid) -> Result<(), Fault> {
        let [first, offset, pending] = memory.words(head)?;
        let entries = std::iter::successors(Some(first), |entry| memory.u64_at(entry & !1).ok());
        let listed = entries.take_while(|entry| entry & !1 != head).take(ROBUST_LIST_LIMIT);
        let entries: Vec<u64> = listed.filter(|&entry| entry != pending).chain([pending]).collect();
        // An entry's low bit marks a priority-inheritance lock.
        for entry in entries.into_iter().filter(|&entry| entry != 0) {
            let address = (entry & !1).wrapping_add(offset);
            match memory.u32_at(address)? {
                0 if entry == pending && entry & 1 == 0 => self.wake_one(memory, address),
                word if word & FUTEX_TID_MASK != tid as u32 => {}
                _ if entry & 1 != 0 => self.hand_over_lock(memory, address, FUTEX_OWNER_DIED)?,
                _ => {
                    update(memory, address, |word| word & FUTEX_WAITERS | FUTEX_OWNER_DIED)?;
                    self.wake_one(memory, address);
                }
            }
        }
        Ok(())
    }
}
