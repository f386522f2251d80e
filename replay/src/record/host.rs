//! The host of a recorded run. It passes each question on, and logs the answers that the guest sees.

use std::ffi::OsString;
use std::sync::atomic::Ordering::SeqCst;

use kernel_shim::StartError;
use kernel_shim::host::{
    self, Call, Completion, Disposition, EventLog, Hidden, Host, InheritedSignals, Input, Notice, Operation,
    Reply, SignalSet, Stamp, Start, ThreadScope, Tid,
};
use shadow::mappings::Mappings;

use super::bounce::Bounce;
use super::descriptors::Descriptors;
use super::tree::Lock;
use super::{Recorder, log};
use crate::recording::{CallNote, CallResult, Event, Source};

impl Recorder {
    fn exec(&mut self, call: Call) -> Completion {
        let successor = self.successor.take();
        log::record(Event::Replacing { successor });
        log::flush();
        self.stand_aside(|host| host.call_blocking(call))
    }

    /// A process that was stopped or killed in the middle of a chunk would spoil the recording.
    fn send_signal(&mut self, call: Call, process: i32, signal: i32) -> Reply {
        if ![libc::SIGKILL, libc::SIGSTOP, libc::SIGTSTP].contains(&signal) {
            return self.inner.call(call);
        }
        if process <= 0 || self.inner.call(host::call!(SYS_getpid)) == Ok(process as u64) {
            log::flush();
            return self.stand_aside(|host| host.call(call));
        }
        self.member.set_lock(Lock::Append, true);
        let reply = self.inner.call(call);
        self.member.set_lock(Lock::Append, false);
        reply
    }

    fn rejoin(&mut self) {
        if !self.shared.is_empty() {
            self.take_turn();
        }
        self.catch_up();
    }

    /// Returns what is known of the child's descriptors, if they are its own.
    fn return_to_parent(&mut self) -> Option<Descriptors> {
        let parents = self.parents_descriptors.pop().flatten();
        let childs = parents.map(|parents| std::mem::replace(&mut self.descriptors, parents));
        self.rejoin();
        self.note_running_process();
        childs
    }

    fn note_running_process(&mut self) {
        self.remember(Input::ReportedId, Ok(&report::process_id().to_le_bytes()));
    }

    fn descriptors_for_child(&self, flags: u64) -> Option<Descriptors> {
        (flags & libc::CLONE_FILES as u64 == 0).then(|| self.descriptors.clone())
    }
}

impl EventLog for Recorder {
    fn is_replay(&self) -> bool {
        false
    }

    fn advance_to(&mut self, stamp: Stamp) {
        if stamp.step == Stamp::RUNNING {
            self.await_end_of_pause();
            self.catch_up();
        }
        log::advance_to(stamp);
    }

    fn enter_syscall(&mut self, call: Call) {
        (self.call, self.outcome) = (call, None);
    }

    fn leave_syscall(&mut self, outcome: Option<Completion>) {
        if self.outcome != Some(outcome.into()) {
            self.remember_outcome(outcome);
        }
    }

    fn remember_outcome(&mut self, outcome: Option<Completion>) {
        self.outcome = Some(outcome.into());
        log::record(Event::Syscall { call: CallNote::of(self.call), outcome: outcome.into() });
    }

    fn remember(&mut self, input: Input, value: Result<&[u8], i32>) {
        let used = |bytes: &[u8]| bytes.iter().rposition(|&byte| byte != 0).map_or(0, |last| last + 1);
        let length = value.map_or(0, |bytes| bytes.len() as u32);
        log::record(Event::Input {
            input,
            length,
            value: value.map(|bytes| bytes[..used(bytes)].to_vec().into()),
        });
    }

    fn changed(&mut self, address: u64, length: u64) {
        log::contents(address, length);
    }

    fn compares_memory(&self) -> bool {
        self.member.tree.compares_memory.load(SeqCst)
    }

    fn compare_memory(&mut self, mappings: &Mappings) {
        log::record(Event::Checksums(self.checksums.of_memory(mappings)));
    }
}

impl Host for Recorder {
    fn log(&mut self) -> Option<&mut dyn EventLog> {
        Some(self)
    }

    fn begin(&mut self, find: &mut dyn FnMut() -> Result<Start, StartError>) -> Result<Start, StartError> {
        let start = self.inner.begin(find)?;
        log::record(Event::Start(start.clone().into()));
        Ok(start)
    }

    fn finish(&mut self, _wanted: bool) -> Vec<(i32, String)> {
        self.settle_turn();
        let open_descriptors = self.inner.finish(true);
        self.check_steady_files();
        log::record(Event::End { open_descriptors: open_descriptors.clone() });
        log::close();
        open_descriptors
    }

    fn fact(&mut self, input: Input, find: &mut dyn FnMut() -> u64) -> u64 {
        let fact = self.inner.fact(input, find);
        if fact != 0 {
            self.remember(input, Ok(&fact.to_le_bytes()));
        }
        if input == Input::Obstacle && fact != 0 {
            self.warn(
                "an exec starts a program that cannot be recorded, so a replay of this process ends there."
                    .into(),
            );
        }
        fact
    }

    fn hidden(&mut self) -> Hidden {
        self.inner.hidden()
    }

    fn successor_options(&mut self) -> Vec<OsString> {
        let successor = self.member.new_stream();
        self.successor = Some(successor);
        [self.inner.successor_options(), vec![self.handover(successor)]].concat()
    }

    fn slice_ended(&mut self, ticks: u64) {
        if self.must_give_way() {
            self.stand_aside(|host| host.slice_ended(ticks));
        } else {
            self.inner.slice_ended(ticks);
        }
    }

    fn time_after(&mut self, deadline: u64) -> Option<u64> {
        self.inner.time_after(deadline).inspect(|&now| log::record(Event::Timeout(now)))
    }

    fn call(&mut self, call: Call) -> Reply {
        let operation = call.operation();
        if let Some(input) = crate::mapping_error(call, operation) {
            let reply = self.change_mappings(operation, |this| this.inner.call(call));
            return reply.inspect_err(|&error| self.remember(input, Err(error)));
        }
        match operation {
            Operation::Signal { process, signal } => self.send_signal(call, process, signal),
            Operation::Sync if !self.member.is_alone() => self.stand_aside(|host| host.call(call)),
            Operation::Detach { .. } => self.change_mappings(operation, |this| this.inner.call(call)),
            _ => CallResult::from(self.perform(call, |this| Completion::Returned(this.inner.call(call))))
                .reply(),
        }
    }

    fn call_blocking(&mut self, call: Call) -> Completion {
        let completion = match call.operation() {
            Operation::Exec => self.exec(call),
            operation => self.perform(call, |this| {
                if !this.may_wait(operation) {
                    return this.inner.call_blocking(call);
                }
                let mut call = call;
                let bounce = Bounce::new(&mut call, &this.shared);
                let completion = this.rest(|host| host.call_blocking(call));
                bounce.map_or(completion, |bounce| bounce.deliver(completion))
            }),
        };
        if matches!(completion, Completion::InVforkParent { .. }) {
            self.return_to_parent();
        }
        completion
    }

    fn call_last(&mut self, call: Call) -> Option<i32> {
        let child = self.inner.call_last(call);
        child.inspect(|_| drop(self.return_to_parent()));
        log::record(Event::Started(
            child.map_or(CallResult::Result(0), |child| CallResult::InVforkParent { child }),
        ));
        child
    }

    /// The emulator's own buffers are no part of the guest's memory, and so are left out.
    fn wrote(&mut self, bytes: &mut [u8]) {
        self.inner.wrote(bytes);
        log::contents(bytes.as_ptr() as u64, bytes.len() as u64);
    }

    fn now(&mut self, clock: i32) -> u64 {
        let now = self.inner.now(clock);
        self.remember(Input::Clock(clock), Ok(&now.to_le_bytes()));
        now
    }

    fn start_helper(&mut self) -> Result<Tid, i32> {
        let thread = self.inner.start_helper();
        log::record(Event::Started(thread.map(|thread| thread as u64).into()));
        thread
    }

    fn end_helper(&mut self, thread: Tid) {
        self.robust_lists.remove(&thread);
        self.inner.end_helper(thread);
    }

    /// Output is written at once, since helpers could write it in another order than they complete.
    fn submit(&mut self, thread: Tid, mut call: Call) -> Result<(), i32> {
        if !self.writes_output(call) {
            if let closing @ Operation::Close { .. } = call.operation() {
                self.descriptors.follow(closing, 0);
            }
            self.bounces.remove(&thread);
            self.bounces.extend(Bounce::new(&mut call, &self.shared).map(|bounce| (thread, bounce)));
            return self.inner.submit(thread, call);
        }
        let completion = self.call_blocking(call);
        self.completed.push_back(host::Event::Completed(thread, completion));
        Ok(())
    }

    fn interrupt(&mut self, thread: Tid) {
        self.inner.interrupt(thread);
    }

    fn call_as_thread(&mut self, call: Call, scope: ThreadScope) -> Reply {
        self.inner.call_as_thread(call, scope)
    }

    fn notice(&mut self, notice: Notice) {
        self.inner.notice(notice);
    }

    fn register_robust_list(&mut self, thread: Tid, head: u64) {
        self.robust_lists.insert(thread, head);
        self.inner.register_robust_list(thread, head);
    }

    fn next_event(&mut self) -> Option<host::Event> {
        let mut event = self.inner.next_event().or_else(|| self.completed.pop_front())?;
        log::record(match &mut event {
            host::Event::Signal { info, thread } => {
                *thread = thread.or_else(|| crate::raiser(*info, &self.completed));
                Event::Signal { info: info.0, thread: *thread }
            }
            host::Event::Completed(thread, completion) => {
                *completion =
                    self.bounces.remove(thread).map_or(*completion, |bounce| bounce.deliver(*completion));
                Event::Completed { thread: *thread, outcome: (*completion).into() }
            }
        });
        Some(event)
    }

    fn await_event(&mut self, deadline: Option<u64>) {
        if self.completed.is_empty() {
            self.rest(|host| host.await_event(deadline));
        }
    }

    fn adopt_signals(&mut self, caught: SignalSet) -> InheritedSignals {
        let inherited = self.inner.adopt_signals(caught);
        log::record(Event::InheritedSignals { blocked: inherited.blocked.0, ignored: inherited.ignored.0 });
        inherited
    }

    fn set_disposition(&mut self, signal: i32, disposition: Disposition, flags: u64) {
        self.inner.set_disposition(signal, disposition, flags);
    }

    fn set_signal_mask(&mut self, blocked: SignalSet) {
        self.inner.set_signal_mask(blocked);
    }

    fn fork(&mut self, flags: u64, pidfd: u64) -> Reply {
        let child = self.member.new_stream();
        log::record(Event::Forking { child });
        log::flush();
        self.shared.publish_own_writes();
        let reply = self.inner.fork(flags, pidfd);
        if reply == Ok(0) {
            self.open_stream(child, Source::Fork(self.stream));
            self.completed.clear();
            self.parents_descriptors.clear();
            self.sharers_descriptors.clear();
            self.robust_lists.clear();
            self.bounces.clear();
            self.turn.lose();
            self.shared.track_anew();
            self.rejoin();
        }
        log::record(Event::Started(reply.into()));
        reply
    }

    fn vfork(&mut self, flags: u64, pidfd: u64) -> Result<(), i32> {
        self.leave_turn();
        self.parents_descriptors.push(self.descriptors_for_child(flags));
        let started = self.inner.vfork(flags, pidfd).inspect_err(|_| drop(self.return_to_parent()));
        self.note_running_process();
        log::record(Event::Started(started.map(|()| 0).into()));
        started
    }

    fn start_sharer(&mut self, flags: u64, pidfd: u64) -> Reply {
        let child = self.inner.start_sharer(flags, pidfd);
        log::record(Event::Started(child.into()));
        let descriptors = self.descriptors_for_child(flags);
        self.sharers_descriptors.extend(child.ok().map(|child| child as Tid).zip(descriptors));
        child
    }

    fn enter_sharer(&mut self, child: Tid) -> bool {
        let own = self.sharers_descriptors.remove(&child);
        if !self.inner.enter_sharer(child) {
            self.remember(Input::SharerIsGone, Ok(&1u64.to_le_bytes()));
            return false;
        }
        self.parents_descriptors.push(own.map(|own| std::mem::replace(&mut self.descriptors, own)));
        self.note_running_process();
        true
    }

    fn leave_sharer(&mut self, child: Tid) {
        self.inner.leave_sharer(child);
        let own = self.return_to_parent();
        self.sharers_descriptors.extend(own.map(|own| (child, own)));
    }
}
