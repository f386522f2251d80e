//! A host thread for each guest thread, which makes its blocking calls and holds its attributes.
//!
//! The guest thread takes its helper's id. So ids are unique on the host, and calls that name a
//! thread need no translation. The main thread has the id and the attributes of the emulator's own
//! thread, and its helper only blocks for it.

use super::helper::{DEAF, Helper, Listening, Outbox, robust_list_call};
use super::nonblocking::{self, Attempt};
use super::os_thread::{OsThread, Stack};
use super::{Call, Completion, Event, Reply, ThreadScope, call, inbox, raw};
use crate::signal::SignalSet;
use crate::threads::Tid;
use rustc_hash::{FxBuildHasher, FxHashMap};
use std::collections::VecDeque;
use std::hash::BuildHasher;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

const MOST_SPARE_STACKS: usize = 16;
const REAL_TIME: SignalSet = SignalSet(!0 << 31);

/// What decides the outcome of a thread's calls. The emulator's thread makes them if its own is the same.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
struct Context {
    /// A hash of the credentials, relative to those that the process began with.
    credentials: u64,
    /// The number of the latest change to its namespaces, directory or sandbox.
    isolation: u64,
}

struct Member {
    helper: Arc<Helper>,
    thread: OsThread<Helper>,
}

#[derive(Default)]
pub(super) struct Helpers {
    /// Those of all threads but the main one.
    others: FxHashMap<Tid, (Member, Context)>,
    main: Option<Member>,
    main_context: Context,
    main_mask: SignalSet,
    /// The masks of the threads whose helpers block more, because the main thread does.
    held_back: FxHashMap<Tid, SignalSet>,
    running: Tid,
    /// Whether any context has ever changed.
    have_diverged: bool,
    first_credentials: Option<u64>,
    isolations: u64,
    ended: VecDeque<OsThread<Helper>>,
    spare_stacks: Vec<Stack>,
    outbox: Arc<Outbox>,
    /// Whether signals for one thread wait for [`Helpers::collect_signals`].
    pub are_deaf: bool,
}

/// A hash of the calling thread's ids, groups and capabilities.
fn credentials() -> u64 {
    const CAPABILITIES_VERSION: u32 = 0x2008_0522;
    let (mut ids, mut header, mut capabilities) = ([0u32; 6], [CAPABILITIES_VERSION, 0], [0u32; 6]);
    let [a, b, c, d, e, f] = ids.each_mut().map(std::ptr::from_mut);
    let mut groups = vec![0u32; raw::call(call!(SYS_getgroups, 0, 0)).unwrap_or(0) as usize];
    let replies = [
        call!(SYS_getresuid, a, b, c),
        call!(SYS_getresgid, d, e, f),
        call!(SYS_setfsuid, -1i64),
        call!(SYS_setfsgid, -1i64),
        call!(SYS_capget, header.as_mut_ptr(), capabilities.as_mut_ptr()),
        call!(SYS_getgroups, groups.len(), groups.as_mut_ptr()),
    ]
    .map(raw::call);
    FxBuildHasher.hash_one((replies, ids, capabilities, groups))
}

impl Helpers {
    /// Those of a new process, which has none.
    pub fn for_child(&self) -> Helpers {
        Helpers { are_deaf: self.are_deaf, ..Helpers::default() }
    }

    pub fn switch_to(&mut self, thread: Tid) {
        self.running = thread;
    }

    /// The running thread's helper, unless that is the main thread.
    pub fn own(&self) -> Option<&Arc<Helper>> {
        self.others.get(&self.running).map(|(member, _)| &member.helper).filter(|helper| !helper.is_in_call())
    }

    /// The same, if a call would turn out otherwise on the emulator's thread.
    pub fn diverged(&self) -> Option<&Arc<Helper>> {
        self.diverged_of(self.running)
    }

    pub fn diverged_of(&self, thread: Tid) -> Option<&Arc<Helper>> {
        let (member, context) = self.have_diverged.then(|| self.others.get(&thread))??;
        Some(&member.helper).filter(|helper| *context != self.main_context && !helper.is_in_call())
    }

    pub fn running(&self) -> Tid {
        self.running
    }

    fn of(&self, thread: Tid) -> Option<&Helper> {
        self.others
            .get(&thread)
            .map(|(member, _)| member)
            .or(self.main.as_ref())
            .map(|member| &*member.helper)
    }

    /// Frees the helpers that have ended. With `waits`, none of them is left.
    fn reap(&mut self, waits: bool) {
        while let Some(thread) = self.ended.pop_front() {
            match thread.join(waits) {
                Ok(stack) if self.spare_stacks.len() < MOST_SPARE_STACKS => self.spare_stacks.push(stack),
                Ok(_) => {}
                Err(thread) => return self.ended.push_back(thread),
            }
        }
    }

    /// The new thread inherits from the running one.
    fn spawn(&mut self, listening: Listening) -> Result<Member, i32> {
        self.reap(false);
        let listening = if self.are_deaf { Listening::Never } else { listening };
        let stack = self.spare_stacks.pop().map_or_else(Stack::new, Ok)?;
        let helper = Arc::new(Helper::new(self.outbox.clone(), listening));
        let body = helper.clone();
        let spawn = move || {
            let mask = inbox::set_mask(SignalSet::ALL);
            let thread = OsThread::spawn(stack, body);
            inbox::set_mask(mask);
            thread
        };
        let thread = match self.own() {
            Some(creator) => creator.call(|_| spawn()),
            None => spawn(),
        }?;
        helper.host_id.store(thread.id(), SeqCst);
        Ok(Member { helper, thread })
    }

    /// Starts the helper of a new thread, which takes its id.
    pub fn start(&mut self) -> Result<Tid, i32> {
        let member = self.spawn(Listening::Always)?;
        let thread = member.helper.host_id.load(SeqCst);
        member.helper.thread.store(thread, SeqCst);
        let context = self.others.get(&self.running).map_or(self.main_context, |&(_, context)| context);
        self.others.insert(thread, (member, context));
        Ok(thread)
    }

    /// Call while the main thread runs.
    fn renew_main(&mut self) -> Result<(), i32> {
        let member = self.spawn(Listening::InCalls)?;
        member.helper.thread.store(std::process::id() as Tid, SeqCst);
        let old = self.main.replace(member);
        self.retire(old);
        Ok(())
    }

    fn retire(&mut self, member: Option<Member>) {
        if let Some(Member { helper, thread }) = member {
            helper.end();
            self.ended.push_back(thread);
        }
    }

    pub fn end(&mut self, thread: Tid) {
        self.set_robust_list_of_main(thread, 0);
        self.held_back.remove(&thread);
        let member = self.others.remove(&thread).map(|(member, _)| member).or_else(|| self.main.take());
        self.retire(member);
    }

    fn set_robust_list_of_main(&self, thread: Tid, head: u64) {
        if !self.others.contains_key(&thread) {
            let _ = raw::call(robust_list_call(head));
        }
    }

    pub fn set_robust_list(&self, thread: Tid, head: u64) {
        self.set_robust_list_of_main(thread, head);
        self.others.get(&thread).inspect(|(member, _)| member.helper.set_robust_list(head));
    }

    /// Real-time signals could overtake each other if a helper and the emulator both took them. That is
    /// allowed only where two of the guest's threads could.
    pub fn set_mask(&mut self, thread: Tid, mask: SignalSet) {
        let ordered = REAL_TIME & (self.main_mask | SignalSet::of(inbox::WAKE + 1));
        let Some((member, _)) = self.others.get(&thread) else {
            if std::mem::replace(&mut self.main_mask, mask) & !mask & REAL_TIME != SignalSet::EMPTY {
                std::mem::take(&mut self.held_back)
                    .into_iter()
                    .for_each(|(thread, mask)| self.set_mask(thread, mask));
            }
            return;
        };
        member.helper.set_mask((mask | inbox::NEVER_BLOCKED | ordered) & DEAF);
        if self.main_mask & !mask & REAL_TIME == SignalSet::EMPTY {
            self.held_back.remove(&thread);
        } else {
            self.held_back.insert(thread, mask);
        }
    }

    pub fn submit(&mut self, thread: Tid, call: Call) -> Result<(), i32> {
        let attempt =
            if self.diverged().is_some() { Attempt::Remains(call, 0) } else { nonblocking::attempt(call) };
        let (call, written) = match attempt {
            Attempt::Remains(call, written) => (call, written),
            Attempt::Finished(result) => {
                self.outbox.push(Event::Completed(thread, Completion::Returned(Ok(result))));
                return Ok(());
            }
        };
        // The main thread gets its helper only now, when it first needs one.
        if self.of(thread).is_none() {
            self.renew_main()?;
        }
        let helper = self.of(thread).ok_or(libc::EAGAIN)?;
        if !self.others.contains_key(&thread) {
            helper.set_mask((self.main_mask | inbox::NEVER_BLOCKED | REAL_TIME) & DEAF);
        }
        helper.submit(call, written);
        Ok(())
    }

    pub fn interrupt(&self, thread: Tid) {
        self.of(thread).inspect(|helper| helper.interrupt());
    }

    /// Makes a call on the host thread that has the running thread's attributes.
    pub fn call_as_thread(&mut self, call: Call, scope: ThreadScope) -> Reply {
        if scope == ThreadScope::Credentials {
            self.first_credentials.get_or_insert_with(credentials);
        }
        let hash = move || (scope == ThreadScope::Credentials).then(credentials);
        let (reply, hash) = match self.own() {
            Some(helper) => helper.call(move |_| (raw::call(call), hash())),
            None if scope == ThreadScope::Attributes => (raw::call(call), None),
            None => (self.change_main(call), hash()),
        };
        if scope != ThreadScope::Attributes && reply.is_ok() {
            let context = self.others.get_mut(&self.running).map_or(&mut self.main_context, |(_, own)| own);
            match hash.zip(self.first_credentials) {
                Some((hash, first)) => context.credentials = hash ^ first,
                None => (context.isolation, self.isolations) = (self.isolations + 1, self.isolations + 1),
            }
            self.have_diverged = true;
        }
        reply
    }

    /// Makes a change that the main thread's helper needs too.
    fn change_main(&mut self, call: Call) -> Reply {
        if self.others.is_empty() {
            return self.change_lone_thread(call);
        }
        // A thread that has chosen a PID namespace for its children can start no more threads.
        if self.main.is_none() {
            let _ = self.renew_main();
        }
        let result = raw::call(call)?;
        if self.renew_main().is_err() {
            self.main.as_ref().map(|member| member.helper.call(move |_| raw::call(call)));
        }
        Ok(result)
    }

    /// Only a process with one thread may enter a user namespace, and a joined thread takes a moment to go.
    fn change_lone_thread(&mut self, call: Call) -> Reply {
        use std::os::unix::fs::MetadataExt;
        let main = self.main.take();
        self.retire(main);
        self.reap(true);
        let has_company = || std::fs::metadata("/proc/self/task").is_ok_and(|task| task.nlink() > 3);
        if [libc::SYS_unshare, libc::SYS_setns].contains(&(call.number as i64)) {
            let nap = |_| std::thread::sleep(std::time::Duration::from_micros(200));
            (0..500).take_while(|_| has_company()).for_each(nap);
        }
        raw::call(call)
    }

    /// Makes a process with `make`, or has the running thread's helper make it. Every signal must be blocked.
    pub fn clone_process(&mut self, flags: u64, pidfd: u64, make: impl FnOnce() -> Reply) -> Reply {
        if flags & libc::CLONE_VM as u64 != 0 {
            // The child may change `self`, and the parent never comes back here.
            return self.own().cloned().map_or_else(make, |helper| helper.clone_process(flags, pidfd));
        }
        self.reap(true);
        self.outbox.frozen(|| self.own().map_or_else(make, |helper| helper.clone_process(flags, pidfd)))
    }

    pub fn collect_signals(&self) {
        let mut threads: Vec<_> = self.others.iter().map(|(&thread, (member, _))| (thread, member)).collect();
        threads.sort_by_key(|&(thread, _)| thread);
        threads.iter().for_each(|(_, member)| member.helper.call(Helper::collect_signals));
    }

    pub fn next_event(&self) -> Option<Event> {
        self.outbox.pop()
    }

    pub fn has_events(&self) -> bool {
        self.outbox.has_events()
    }
}
