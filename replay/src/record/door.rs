//! The recorder's side of each question to the host. `play::door` mirrors it, question by question.

use std::ffi::OsString;

use kernel_shim::StartError;
use kernel_shim::host::{
    Call, Completion, Disposition, Event, Hidden, Host, InheritedSignals, Reply, SignalSet, Start, Tid,
};

use super::shared::EVERYWHERE;
use super::tree::Lock;
use super::{Recorder, Turn, log};
use crate::recording::{CallNote, Effect, Outcome, PIECE, Record, Source};

fn record_call(call: Call, outcome: Outcome) {
    log::record(Record::Call { call: CallNote::of(call), outcome, output: None });
}

impl Recorder {
    fn record_time(&mut self, clock: i32, time: u64) {
        let advance = time.wrapping_sub(std::mem::replace(self.clocks.last(clock), time)) as i64;
        log::record(Record::Time { clock, advance });
    }

    fn exec(&mut self, call: Call) -> Completion {
        let successor = self.successor.take();
        log::record(Record::Replacing { successor });
        log::flush();
        let completion = self.stand_aside(|host| host.call_blocking(call));
        log::record(Record::Started(completion.into()));
        completion
    }

    /// A process that was stopped or killed in the middle of a chunk would spoil the recording.
    fn send_signal(&mut self, call: Call) -> Reply {
        if ![libc::SIGKILL, libc::SIGSTOP, libc::SIGTSTP].contains(&(call.args[1] as i32)) {
            return self.inner.call(call);
        }
        let own = self.inner.call(kernel_shim::host::call!(SYS_getpid));
        if call.args[0] as i32 <= 0 || own == Ok(call.args[0]) {
            log::flush();
            return self.stand_aside(|host| host.call(call));
        }
        self.member.set_lock(Lock::Append, true);
        let reply = self.inner.call(call);
        self.member.set_lock(Lock::Append, false);
        reply
    }

    fn rejoin_after_vfork(&mut self) {
        self.descriptors = self.parents_descriptors.pop().unwrap_or_default();
        if !self.shared.is_empty() {
            self.take_turn();
            self.shared.record_changes(None, &EVERYWHERE);
        }
    }
}

impl Host for Recorder {
    fn begin(&mut self, find: &mut dyn FnMut() -> Result<Start, StartError>) -> Result<Start, StartError> {
        let start = self.inner.begin(find)?;
        log::record(Record::Start(start.clone().into()));
        Ok(start)
    }

    fn finish(&mut self, _wanted: bool) -> Vec<(i32, String)> {
        let open_descriptors = self.inner.finish(true);
        self.check_steady_files();
        log::record(Record::End { open_descriptors: open_descriptors.clone() });
        log::close();
        open_descriptors
    }

    fn fact(&mut self, find: &mut dyn FnMut() -> u64) -> u64 {
        let fact = self.inner.fact(find);
        if fact == 0 {
            log::quiet()
        } else {
            log::record(Record::Fact(fact))
        }
        fact
    }

    fn optional_fact(&mut self, find: &mut dyn FnMut() -> u64) -> Option<u64> {
        self.inner.optional_fact(find).inspect(|&fact| log::record(Record::OptionalFact(fact)))
    }

    fn hidden(&mut self) -> Hidden {
        let hidden @ Hidden { floor, owned } = self.inner.hidden();
        if std::mem::replace(&mut self.hidden, hidden) != hidden {
            log::effect(Effect::Hidden { floor, owned });
        }
        log::quiet();
        hidden
    }

    fn successor_options(&mut self) -> Vec<OsString> {
        let successor = self.member.new_stream();
        self.successor = Some(successor);
        [self.inner.successor_options(), vec![self.handover(successor)]].concat()
    }

    fn turn_ended(&mut self, ticks: u64) {
        if self.others_want_the_turn() {
            self.stand_aside(|host| host.turn_ended(ticks));
        } else {
            self.inner.turn_ended(ticks);
        }
        log::quiet();
    }

    fn time_after(&mut self, deadline: u64) -> Option<u64> {
        let now = self.inner.time_after(deadline);
        now.map_or_else(log::quiet, |now| self.record_time(libc::CLOCK_MONOTONIC, now));
        now
    }

    fn call(&mut self, call: Call) -> Reply {
        let is_signal = [libc::SYS_kill, libc::SYS_pidfd_send_signal].contains(&(call.number as i64));
        let make = |this: &mut Self| if is_signal { this.send_signal(call) } else { this.inner.call(call) };
        Outcome::from(self.perform(call, |this| Completion::Returned(make(this)))).reply()
    }

    fn call_blocking(&mut self, call: Call) -> Completion {
        let completion = if call.number as i64 == libc::SYS_execveat {
            self.exec(call)
        } else {
            self.perform(call, |this| {
                if !this.may_wait(call) {
                    return this.inner.call_blocking(call);
                }
                log::flush();
                this.stand_aside(|host| host.call_blocking(call))
            })
        };
        if matches!(completion, Completion::InVforkParent { .. }) {
            self.rejoin_after_vfork();
        }
        completion
    }

    fn call_last(&mut self, call: Call) -> Option<i32> {
        let child = self.inner.call_last(call);
        record_call(call, child.map_or(Outcome::Result(0), |child| Outcome::InVforkParent { child }));
        child.inspect(|_| self.rejoin_after_vfork())
    }

    fn wrote(&mut self, bytes: &mut [u8]) {
        self.inner.wrote(bytes);
        bytes.chunks(PIECE).for_each(|piece| log::record(Record::Wrote(piece.to_vec().into())));
    }

    fn now(&mut self, clock: i32) -> u64 {
        let now = self.inner.now(clock);
        self.record_time(clock, now);
        now
    }

    fn start_helper(&mut self) -> Result<Tid, i32> {
        let thread = self.inner.start_helper();
        log::record(Record::Started(thread.map(|thread| thread as u64).into()));
        thread
    }

    fn end_helper(&mut self, thread: Tid) {
        self.inner.end_helper(thread);
    }

    /// Output is written at once, since helpers could write it in another order than they complete.
    fn submit(&mut self, thread: Tid, call: Call) -> Result<(), i32> {
        if self.writes_output(call) {
            let completion = self.call_blocking(call);
            self.completed.push_back(Event::Completed(thread, completion));
            log::record(Record::Started(Outcome::Submitted));
            return Ok(());
        }
        let submitted = self.inner.submit(thread, call);
        record_call(call, Outcome::Submitted);
        log::record(Record::Started(submitted.map_or_else(Outcome::Error, |()| Outcome::Submitted)));
        submitted
    }

    fn interrupt(&mut self, thread: Tid) {
        self.inner.interrupt(thread);
    }

    fn call_on_helper(&mut self, thread: Tid, call: Call) -> Option<Reply> {
        let reply = self.inner.call_on_helper(thread, call);
        record_call(call, reply.map_or(Outcome::NoHelper, Outcome::from));
        reply
    }

    fn register_robust_list(&mut self, thread: Tid, head: u64) {
        self.inner.register_robust_list(thread, head);
    }

    fn next_event(&mut self) -> Option<Event> {
        let mut event = self.inner.next_event().or_else(|| self.completed.pop_front());
        if let Some(Event::Signal { info, thread: thread @ None }) = &mut event {
            *thread = crate::raiser(*info, &self.completed);
        }
        match event {
            None => log::quiet(),
            Some(Event::Signal { info, thread }) => log::record(Record::Signal { info: info.0, thread }),
            Some(Event::Completed(thread, completion)) => {
                log::record(Record::Completed { thread, outcome: completion.into() })
            }
        }
        event
    }

    fn await_event(&mut self, deadline: Option<u64>) {
        if self.completed.is_empty() {
            log::flush();
            self.stand_aside(|host| host.await_event(deadline));
        }
        log::quiet();
    }

    fn adopt_signals(&mut self, caught: SignalSet) -> InheritedSignals {
        let inherited = self.inner.adopt_signals(caught);
        log::record(Record::InheritedSignals { blocked: inherited.blocked.0, ignored: inherited.ignored.0 });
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
        log::record(Record::Forking { child });
        log::flush();
        self.shared.note_own_writes(None, &EVERYWHERE);
        let reply = self.inner.fork(flags, pidfd);
        if reply == Ok(0) {
            self.open_stream(child, Source::Fork(self.stream));
            self.completed.clear();
            self.parents_descriptors.clear();
            self.turn = if self.turn == Turn::Held { Turn::Free } else { self.turn };
            if !self.shared.is_empty() {
                self.take_turn();
                self.shared.record_changes(None, &EVERYWHERE);
            }
        }
        log::record(Record::Started(reply.into()));
        reply
    }

    fn vfork(&mut self, flags: u64, pidfd: u64) -> Result<(), i32> {
        self.shared.note_own_writes(None, &EVERYWHERE);
        self.leave_turn();
        self.parents_descriptors.push(self.descriptors.clone());
        let started = self.inner.vfork(flags, pidfd).inspect_err(|_| self.rejoin_after_vfork());
        log::record(Record::Started(started.map(|()| 0).into()));
        started
    }
}
