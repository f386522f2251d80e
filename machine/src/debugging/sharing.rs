//! Lists the places where two threads touch the same bytes, one of them writing.
//!
//! Locks are not understood, and need not be: a lock's own word is such a place.

use std::collections::BTreeSet;
use std::ops::Range;
use std::time::{Duration, Instant};

use cpu::Slot;
use cpu::ir::{Op, Width};
use cpu::lift::Lifter;
use loader::CodeAddress;
use rustc_hash::{FxHashMap, FxHashSet};
use serde::{Deserialize, Serialize};
use shadow::Guest;
use shadow::mappings::MappingKind;

use super::describe::is_users_own;
use super::replaced::{Function, ReplacedCall};
use super::{Debuggee, Moment, Order, RunResult};
use crate::diagnostics::tracer::Tracer;
use crate::naming::is_outside_runtime;

/// About 200 MB. All are forgotten when there are more.
const MOST_WORDS: usize = 1 << 20;
const MOST_PAIRS: usize = 1 << 14;
/// Of a long copy or a large block, only the start is noted.
const LONGEST_ACCESS: u64 = 1024;
/// A library's access is the user's business if one of so many frames is the user's.
const NEAR_FRAMES: usize = 8;
/// An instruction that has touched only its thread's own stack so often, with no conflict, is watched no
/// more. In unoptimised code, nearly all accesses are such.
const PRIVATE_ACCESSES: u32 = 4096;

#[derive(Clone, Copy, Default, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Access {
    pub thread: u32,
    pub pc: u64,
    pub event: u64,
    pub is_write: bool,
    /// Instructions at which the thread can be stopped just before it and just after. The first is at
    /// most one event earlier.
    pub before: u64,
    pub after: u64,
    /// A bit for each byte of the word.
    bytes: u8,
}

/// Whose business a conflict is, from the likeliest to hide a bug to the least.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Concern {
    UsersCode,
    /// A library's code on the program's data, as in a mutex or a container.
    UsersData,
    /// The same, but not called by the user's code, as when a runtime starts or ends a thread.
    Runtime,
    Library,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Conflict {
    pub first: Access,
    pub second: Access,
    pub address: u64,
    pub concern: Concern,
    /// How many earlier ones of the same two instructions are listed.
    pub repeat: u32,
    /// Which of [`Sharing::callers`] led to the second access.
    #[serde(skip)]
    callers: usize,
}

#[derive(Default, Serialize, Deserialize)]
pub struct SharingProfile {
    /// In the order of their second accesses.
    pub conflicts: Vec<Conflict>,
    pub has_threads: bool,
    /// The event at which the time ran out, if it did.
    pub cut_at: Option<u64>,
}

#[derive(Clone, Copy, Default)]
struct Word {
    /// The latest, and one before it: a lock is taken and then released, and a flag may be set too early.
    writes: [Access; 2],
    /// The latest of two different threads.
    reads: [Access; 2],
}

#[derive(Default)]
struct Pair {
    count: u64,
    listed: Vec<Conflict>,
    latest: Option<Conflict>,
}

#[derive(Default)]
pub(super) struct Sharing {
    words: FxHashMap<u64, Word>,
    pairs: FxHashMap<[u64; 2], Pair>,
    /// For each thread, the thread that made it and when.
    creators: FxHashMap<u32, (u32, u64)>,
    /// The instruction that made the latest access. Before a replaced function, that is the call.
    latest_pc: u64,
    /// How often each instruction has touched its own stack.
    stack_accesses: FxHashMap<u64, u32>,
    /// Instructions that have touched other memory, been in a conflict, or called a replaced function.
    needed: FxHashSet<u64>,
    private: BTreeSet<u64>,
    /// The innermost frames at each access that has added a conflict to the list.
    callers: Vec<Box<[u64]>>,
    lacks_callers: bool,
}

impl Sharing {
    pub fn note_instruction(
        &mut self,
        guest: &Guest,
        thread: u32,
        event: u64,
        bytes: Range<u64>,
        is_write: bool,
    ) {
        let pc = guest.cpu.rip;
        self.latest_pc = pc;
        if !(guest.cpu.stack.start..guest.cpu.stack.end).contains(&bytes.start) {
            self.needed.insert(pc);
        } else if !self.needed.contains(&pc) {
            let count = self.stack_accesses.entry(pc).or_default();
            if *count == PRIVATE_ACCESSES {
                self.private.insert(pc);
                return;
            }
            *count += 1;
        }
        self.note(Access { thread, pc, event, is_write, before: pc, after: 0, bytes: 0 }, bytes);
    }

    /// Call before the function runs.
    pub fn note_call(&mut self, guest: &Guest, thread: u32, event: u64, call: &ReplacedCall) {
        let after = guest.memory.read(guest.cpu.get(Slot::RSP), Width::W64).unwrap_or(0);
        let access = Access {
            thread,
            pc: guest.cpu.rip,
            event,
            is_write: false,
            before: self.latest_pc,
            after,
            bytes: 0,
        };
        self.needed.insert(self.latest_pc);
        let strings = match call.function {
            Function::Compare { .. } => 2,
            Function::Measure { .. } | Function::Search => 1,
            _ => 0,
        };
        let starts = call.arguments[..strings].iter().map(|&start| start..start.saturating_add(1));
        starts.chain([call.copied.clone()]).for_each(|bytes| self.note(access, bytes));
        call.freed
            .iter()
            .chain([&call.written])
            .for_each(|bytes| self.note(Access { is_write: true, ..access }, bytes.clone()));
    }

    /// Call after noting an instruction or a call.
    pub fn note_callers(&mut self, guest: &Guest, tracer: &mut Tracer) {
        if std::mem::take(&mut self.lacks_callers) {
            self.callers.push(tracer.unwind(guest, NEAR_FRAMES).into());
        }
    }

    fn note(&mut self, access: Access, bytes: Range<u64>) {
        if self.words.len() >= MOST_WORDS {
            self.words.clear();
        }
        let (mut start, end) = (bytes.start, bytes.end.min(bytes.start.saturating_add(LONGEST_ACCESS)));
        while start < end {
            let length = (4 - start % 4).min(end - start);
            let access = Access { bytes: ((1 << length) - 1) << (start % 4), ..access };
            let word = self.words.entry(start / 4).or_default();
            let is_rival = |other: &Access| other.thread != access.thread && other.bytes & access.bytes != 0;
            let reads = word.reads.map(|read| Some(read).filter(|read| access.is_write && is_rival(read)));
            let [latest, earlier] = word.writes.map(|write| Some(write).filter(is_rival));
            let rivals = [earlier.filter(|_| latest.is_some()), latest, reads[0], reads[1]];
            if access.is_write {
                let [latest, earlier] = word.writes;
                let is_repeat =
                    latest.pc == access.pc && earlier.thread == access.thread && earlier.bytes != 0;
                word.writes = [access, if is_repeat { earlier } else { latest }];
            } else if word.reads[0].thread == access.thread {
                word.reads[0] = access;
            } else {
                word.reads = [access, word.reads[0]];
            }
            rivals.into_iter().flatten().for_each(|first| self.list(first, access, start));
            start += length;
        }
    }

    /// Keeps a pair's first few conflicts, those at new addresses, ever fewer of the rest, and its last.
    fn list(&mut self, first: Access, second: Access, address: u64) {
        let is_ordered = self
            .creators
            .get(&second.thread)
            .is_some_and(|&(creator, event)| creator == first.thread && first.event < event);
        let key = [first, second].map(|access| if access.after == 0 { access.pc } else { access.after });
        if is_ordered || self.pairs.len() >= MOST_PAIRS && !self.pairs.contains_key(&key) {
            return;
        }
        self.needed.extend([first.pc, second.pc]);
        let pair = self.pairs.entry(key).or_default();
        let previous = pair.latest.or(pair.listed.last().copied());
        // One wide access is one conflict.
        if previous.is_some_and(|previous| {
            (previous.first.event, previous.second.event) == (first.event, second.event)
        }) {
            return;
        }
        let (repeat, callers) = (pair.listed.len() as u32, self.callers.len());
        let conflict = Conflict { first, second, address, concern: Concern::Library, repeat, callers };
        pair.count += 1;
        let is_new = pair.listed.len() < 24 && pair.listed.iter().all(|listed| listed.address != address);
        if pair.count <= 4 || pair.count.is_power_of_two() || is_new {
            pair.listed.push(conflict);
            (pair.latest, self.lacks_callers) = (None, true);
        } else {
            pair.latest = Some(Conflict {
                repeat: 1,
                callers: previous.map_or(0, |previous| previous.callers),
                ..conflict
            });
        }
    }
}

impl Debuggee {
    /// Runs on, noting every access from the event `from` on while there are several threads. It returns
    /// at `until`, at the end of the program, or when noting has taken its `allowance`.
    pub fn profile_sharing(
        &mut self,
        from: u64,
        until: Option<Moment>,
        allowance: Duration,
    ) -> SharingProfile {
        self.begin(Order { until, ..Order::default() });
        let (mut profile, mut began, mut known) = (SharingProfile::default(), None, Vec::new());
        loop {
            let thread = self.running_thread();
            if !matches!(self.advance(&mut || true), RunResult::Unfinished) {
                break;
            }
            let threads: Vec<u32> = self
                .machine
                .kernel
                .threads()
                .iter(self.machine.guest.cpu)
                .map(|(number, _)| number)
                .collect();
            profile.has_threads |= threads.len() > 1;
            if began.is_none() && threads.len() > 1 && self.event >= from {
                (began, self.monitor.sharing) = (Some(Instant::now()), Some(Box::default()));
                self.watch_everything(true);
            } else if began.is_some_and(|began: Instant| began.elapsed() > allowance) {
                profile.cut_at = Some(self.event);
                break;
            }
            if let Some(sharing) = self.monitor.sharing.as_mut().filter(|_| threads.len() > known.len()) {
                let new = threads.iter().filter(|number| !known.contains(*number) && **number != thread);
                sharing.creators.extend(new.map(|&number| (number, (thread, self.event))));
            }
            known = threads;
            if let Some(sharing) = &mut self.monitor.sharing
                && self.machine.engine.pause.is_none()
            {
                sharing.private.retain(|pc| !sharing.needed.contains(pc));
                self.machine.engine.set_unwatched(sharing.private.clone());
            }
        }
        if let Some(sharing) = self.monitor.sharing.take() {
            self.watch_everything(false);
            self.machine.engine.set_unwatched(BTreeSet::new());
            let conflicts =
                sharing.pairs.into_values().flat_map(|pair| pair.listed.into_iter().chain(pair.latest));
            let (mut code, mut sites) = (FxHashMap::default(), FxHashMap::default());
            let mut is_users = |site: &u64| *sites.entry(*site).or_insert_with(|| self.is_users_site(*site));
            let is_asked: Vec<bool> =
                sharing.callers.iter().map(|callers| callers.iter().any(&mut is_users)).collect();
            let classify =
                |conflict: Conflict| self.classify(conflict, is_asked[conflict.callers], &mut code);
            profile.conflicts = conflicts.map(classify).collect();
            profile.conflicts.sort_by_key(|conflict| {
                (conflict.second.event, conflict.first.event, conflict.first.pc, conflict.second.pc)
            });
        }
        profile
    }

    fn watch_everything(&mut self, is_wanted: bool) {
        for write in [false, true] {
            self.machine
                .engine
                .watch(write, is_wanted.then_some(0..shadow::layout::GUEST_END).into_iter().collect());
        }
    }

    fn is_users_site(&self, site: u64) -> bool {
        let tracer = &self.machine.checker.diagnostics.tracer;
        tracer.objects.of(CodeAddress(site)).is_some_and(is_outside_runtime)
            && tracer.frames(&[site]).iter().any(is_users_own)
    }

    /// `is_asked` says that the user's code has called for the second access. `code` remembers each instruction's
    /// end, whether it is the user's, and whether it is atomic.
    fn classify(
        &self,
        mut conflict: Conflict,
        is_asked: bool,
        code: &mut FxHashMap<u64, (u64, bool, bool)>,
    ) -> Conflict {
        let (tracer, memory) = (&self.machine.checker.diagnostics.tracer, &self.machine.guest.memory);
        let is_programs = |address| tracer.objects.at(address).is_some_and(is_outside_runtime);
        let [first, second] = [&mut conflict.first, &mut conflict.second].map(|access| {
            let pc = if access.after == 0 { access.pc } else { access.after - 1 };
            let (end, is_users, is_atomic) = *code.entry(pc).or_insert_with(|| {
                let lifted = super::slice::lift(&mut Lifter::default(), memory, pc).lifted;
                let is_atomic = lifted.ops.iter().any(|op| matches!(op, Op::StoreIfUnchanged { .. }));
                (
                    lifted.end,
                    is_programs(pc) && tracer.frames_at(pc).last().is_some_and(is_users_own),
                    is_atomic,
                )
            });
            access.after = if access.after == 0 { end } else { access.after };
            (is_users, is_atomic || is_programs(pc))
        });
        let is_librarys_data =
            tracer.objects.at(conflict.address).is_some_and(|object| !is_outside_runtime(object));
        let is_heap =
            memory.mappings.at(conflict.address).is_some_and(|mapping| mapping.kind == MappingKind::Heap);
        let is_users_data = !is_librarys_data && (first.1 || is_heap && second.1);
        conflict.concern = match (first.0 && second.0, is_users_data) {
            (true, _) => Concern::UsersCode,
            (false, true) if is_asked => Concern::UsersData,
            (false, true) => Concern::Runtime,
            (false, false) => Concern::Library,
        };
        conflict
    }
}
