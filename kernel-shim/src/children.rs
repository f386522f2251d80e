//! New threads and processes, and their ends.

use crate::host::{Notice, ThreadScope};
use crate::sharers::Sharer;
use crate::signal::{ProcessSignals, ThreadSignals};
use crate::table::limits::WithheldLimits;
use crate::table::prelude::*;
use crate::threads::{State, Thread, Threads, Tid};
use crate::{Ending, Kernel, Observer, Side};
use cpu::{Cpu, Slot, StackState};
use libc::{CLONE_CHILD_CLEARTID, CLONE_CHILD_SETTID, CLONE_PARENT_SETTID, CLONE_PIDFD, CLONE_SETTLS};
use libc::{CLONE_FILES, CLONE_FS, CLONE_SIGHAND, CLONE_THREAD, CLONE_VFORK, CLONE_VM, EINVAL, SIGCHLD};
use shadow::mappings::{Mapping, MappingKind};
use shadow::{Guest, Memory};
use std::ops::Range;

const CLONE_CLEAR_SIGHAND: u64 = 1 << 32;
const CLONE_INTO_CGROUP: u64 = 1 << 33;
/// The flags that are carried out here, whatever the host is asked for.
const OWN_FLAGS: i32 = CLONE_SETTLS | CLONE_PARENT_SETTID | CLONE_CHILD_SETTID | CLONE_CHILD_CLEARTID;
const LARGEST_GUARD: u64 = 1 << 20;
const RUSAGE: Size = Bytes(144);

rows! {
    56 clone(flags: Int, child_stack: Long, parent_tidptr: Varies(clone_pointers), child_tidptr: Ignored, tlsinfo: Ignored).by(clone);
    57 fork().by(|call| create(call, Request { flags: SIGCHLD as u64, ..Default::default() }));
    58 vfork().by(|call| create(call, Request { flags: (CLONE_VM | CLONE_VFORK | SIGCHLD) as u64, ..Default::default() }));
    60 exit(status: Int).by(exit_thread);
    61 wait4(pid: Pid, status: Maybe(&Custom(wait_status)), options: Int, rusage: Maybe(&Custom(wait_usage))).waits(When(|call| !call.has(2, libc::WNOHANG))).does(|args| Operation::Ids(IdCall::Reaps { address: None, usage: args[3] }));
    231 exit_group(status: Int).by(exit_process);
    247 waitid(which: Int, pid: Pid, infop: Maybe(&Custom(wait_info)), options: Int, ru: Maybe(&Out(RUSAGE))).waits(When(|call| !call.has(3, libc::WNOHANG))).does(|args| Operation::Ids(IdCall::Reaps { address: Some(args[2].wrapping_add(16)), usage: args[4] }));
    435 clone3(cl_args: In(Count("size", 1)), size: Long).by(clone3);
}

/// What `clone` and `clone3` ask for.
#[derive(Default)]
pub(crate) struct Request {
    /// With the exit signal in the low byte.
    flags: u64,
    /// The child's first stack pointer, or zero for the parent's.
    stack_top: u64,
    /// Only `clone3` says where the stack starts.
    stack_start: Option<u64>,
    pidfd: u64,
    parent_tid: u64,
    child_tid: u64,
    tls: u64,
}

impl Request {
    fn has(&self, flags: i32) -> bool {
        self.flags & flags as u32 as u64 != 0
    }

    fn host_flags(&self) -> u64 {
        (self.flags as i32 & !OWN_FLAGS) as u32 as u64
    }
}

/// A process that has this memory, and the emulator's, but is not running.
pub(crate) struct Process {
    pub cpu: Box<Cpu>,
    pub threads: Threads,
    pub signals: ProcessSignals,
    limits: WithheldLimits,
}

pub(crate) struct Parent {
    pub process: Process,
    pub waiter: Waiter,
}

/// Why a parent waits.
pub(crate) enum Waiter {
    /// Until its child execs or exits.
    Vfork(Request),
    /// Until its child's time slice ends.
    Sharing(Sharer),
}

fn clone_pointers(call: &mut Syscall, name: &'static str, parent_tid: u64) {
    if call.has(0, CLONE_PARENT_SETTID | CLONE_PIDFD) {
        call.uses_long(2, name);
        call.writes(name, parent_tid, 4);
    }
    if call.has(0, CLONE_CHILD_SETTID | CLONE_CHILD_CLEARTID) {
        call.uses_long(3, "child_tidptr");
        call.writes("child_tidptr", call.args[3], 4);
    }
    if call.has(0, CLONE_SETTLS) {
        call.uses_long(4, "tlsinfo");
    }
}

// With WNOHANG and no child to report, the result is zero and nothing is written.
fn wait_status(call: &mut Syscall, name: &'static str, status: u64) {
    call.may_write(name, status, 4, Extent::Whole, Outcomes::AtLeast(1));
}

fn wait_usage(call: &mut Syscall, name: &'static str, usage: u64) {
    call.may_write(name, usage, 144, Extent::Whole, Outcomes::AtLeast(1));
}

/// Linux writes the signal, error and code, then the child's ids and status, and no more.
pub(crate) fn wait_info(call: &mut Syscall, name: &'static str, info: u64) {
    call.writes(name, info, 12);
    call.writes(name, info.saturating_add(16), 12);
}

fn clone(call: &mut Syscall) -> Answer {
    let [flags, stack_top, parent_tid, child_tid, tls, _] = call.args;
    let flags = flags as u32 as u64;
    create(
        call,
        Request { flags, stack_top, stack_start: None, pidfd: parent_tid, parent_tid, child_tid, tls },
    )
}

fn clone3(call: &mut Syscall) -> Answer {
    let [address, size, ..] = call.args;
    if !(64..=shadow::layout::PAGE).contains(&size) {
        return fail(if size < 64 { EINVAL } else { libc::E2BIG });
    }
    let [flags, pidfd, child_tid, parent_tid, signal, stack, stack_size, tls, _, chosen_ids] =
        crate::user_memory::to_words(call.guest.memory.bytes(address, size)?);
    if chosen_ids != 0 || flags & CLONE_INTO_CGROUP != 0 {
        return call.refuse(ENOSYS, "set_tid and CLONE_INTO_CGROUP are not modelled");
    }
    if signal > 64 || flags & 0x7f != 0 || flags >> 34 != 0 || (stack == 0) != (stack_size == 0) {
        return fail(EINVAL);
    }
    let (flags, stack_top, stack_start) = (flags | signal, stack.wrapping_add(stack_size), Some(stack));
    create(call, Request { flags, stack_top, stack_start, pidfd, parent_tid, child_tid, tls })
}

fn create(call: &mut Syscall, request: Request) -> Answer {
    if request.has(CLONE_PIDFD) {
        call.guest.memory.bytes_mut(request.pidfd, 4)?;
    }
    let can_start_thread = call.kernel.vfork_parents.is_empty()
        && request.has(CLONE_FILES)
        && (request.has(CLONE_FS) || !call.kernel.is_legacy);
    match (request.has(CLONE_THREAD), request.has(CLONE_VM)) {
        (true, _) if !request.has(CLONE_VM) || !request.has(CLONE_SIGHAND) => fail(EINVAL),
        (true, _) if can_start_thread => start_thread(call, &request),
        (true, _) => call
            .refuse(EINVAL, "a thread must share its process's descriptors, and cannot be a vfork child's"),
        (false, false) => fork(call, &request),
        (false, true) if request.has(CLONE_VFORK) && !request.has(CLONE_SIGHAND) => vfork(call, request),
        (false, true) if !request.has(CLONE_VFORK) && call.kernel.vfork_parents.is_empty() && !call.kernel.is_legacy => share(call, &request),
        (false, true) => call.refuse(EINVAL, "a child that has its parent's memory cannot share it again, and a vfork child cannot share signal handlers"),
    }
}

/// The stack under `top`, if it is a mapping of its own above a guard.
fn guarded_stack(memory: &Memory, top: u64) -> Option<Range<u64>> {
    let stack = memory.mappings.at(top - 1).filter(|mapping| mapping.kind == MappingKind::Anonymous)?;
    let is_guard = |guard: &&Mapping| !guard.is_readable() && guard.end - guard.start <= LARGEST_GUARD;
    memory.mappings.at(stack.start - 1).filter(is_guard).map(|_| stack.start..top)
}

/// Turns a copy of the parent's registers into the child's.
fn prepare_child(cpu: &mut Cpu, memory: &mut Memory, request: &Request) {
    cpu.set(Slot::RAX, 0);
    if request.has(CLONE_SETTLS) {
        cpu.set(Slot::FS_BASE, request.tls);
    }
    let top = request.stack_top;
    if top != 0 {
        let stack = request.stack_start.map(|start| start..top).or_else(|| guarded_stack(memory, top));
        let Range { start, end } = stack.filter(|stack| !stack.is_empty()).unwrap_or_default();
        memory.undefine(start, end - start);
        cpu.set(Slot::RSP, top);
        cpu.stack = StackState { start, end, ..Default::default() };
    }
}

/// The child's own thread, with its id stored where it asked.
fn child_thread(
    tid: Tid,
    number: u32,
    guest: &mut Guest,
    request: &Request,
    signals: ThreadSignals,
) -> Thread {
    let mut thread = Thread::new(tid, number, guest.cpu, signals);
    prepare_child(&mut thread.cpu, &mut guest.memory, request);
    if request.has(CLONE_CHILD_SETTID) {
        let _ = guest.memory.write_u32(request.child_tid, tid as u32);
    }
    if request.has(CLONE_CHILD_CLEARTID) {
        thread.clear_tid = request.child_tid;
    }
    thread
}

fn tell_parent(
    kernel: &mut Kernel,
    guest: &mut Guest,
    observer: &mut dyn Observer,
    request: &Request,
    child: Tid,
) {
    if !request.has(CLONE_THREAD) {
        kernel.signals.routes.parents.insert(child, kernel.threads.current.tid);
    }
    if request.has(CLONE_PARENT_SETTID) {
        let _ = guest.memory.write_u32(request.parent_tid, child as u32);
    }
    if request.has(CLONE_PIDFD)
        && let Ok(bytes) = guest.memory.bytes_mut(request.pidfd, 4)
    {
        kernel.host.wrote(bytes);
        let fd = guest.memory.u32_at(request.pidfd).unwrap_or_default();
        guest.memory.define(request.pidfd, 4);
        observer.descriptor(guest, crate::DescriptorEvent::Opened(fd as i32));
    }
}

fn start_thread(call: &mut Syscall, request: &Request) -> Answer {
    if request.has(CLONE_PIDFD) {
        return fail(EINVAL);
    }
    if call.kernel.threads.is_alone() {
        call.kernel.slices.gain_company(call.guest.cpu);
    }
    let (tid, threads) = (call.kernel.host.start_helper()?, &mut call.kernel.threads);
    let signals = threads.current.signals.for_new_thread();
    let mut thread = child_thread(tid, threads.unused_number(), call.guest, request, signals);
    thread.sandbox = threads.current.sandbox.clone();
    call.observer.thread_started(thread.number);
    call.kernel.host.notice(thread.mask_notice());
    threads.add(thread);
    if !request.has(CLONE_FS) {
        let host = &mut *call.kernel.host;
        host.notice(Notice::Running(tid));
        let _ = host.call_as_thread(call!(SYS_unshare, CLONE_FS), ThreadScope::Isolation);
        host.notice(Notice::Running(threads.current.tid));
    }
    tell_parent(call.kernel, call.guest, call.observer, request, tid);
    Ok(tid as u64)
}

fn fork(call: &mut Syscall, request: &Request) -> Answer {
    if call.kernel.threads.is_alone() {
        call.kernel.slices.gain_company(call.guest.cpu);
    }
    call.observer.before_fork();
    let forked = call.kernel.host.fork(request.host_flags(), request.pidfd);
    call.kernel.signals.host_mask_is_stale = true;
    if forked == Ok(0) {
        call.kernel.vfork_parents.clear();
        (call.kernel.sharers, call.kernel.futexes) = Default::default();
        call.kernel.become_child(call.guest, request, call.kernel.threads.current.number);
        call.kernel.mapper(call.guest, call.observer).follow_fork_advice();
        call.observer.after_fork(Side::Child);
        return Err(Detour::Jumped);
    }
    call.kernel.end_fork(call.observer);
    tell_parent(call.kernel, call.guest, call.observer, request, forked? as Tid);
    Ok(forked?)
}

fn vfork(call: &mut Syscall, request: Request) -> Answer {
    let kernel = &mut *call.kernel;
    kernel.empty_inbox();
    call.observer.before_fork();
    if let Err(error) = kernel.host.vfork(request.host_flags(), request.pidfd) {
        kernel.end_fork(call.observer);
        return fail(error);
    }
    let process = kernel.become_child(call.guest, &request, kernel.threads.current.number);
    kernel.vfork_parents.push(Parent { process, waiter: Waiter::Vfork(request) });
    Err(Detour::Jumped)
}

fn share(call: &mut Syscall, request: &Request) -> Answer {
    let kernel = &mut *call.kernel;
    kernel.empty_inbox();
    let id = kernel.host.start_sharer(request.host_flags(), request.pidfd)? as Tid;
    tell_parent(kernel, call.guest, call.observer, request, id);
    call.observer.before_fork();
    if !kernel.host.enter_sharer(id) {
        kernel.end_fork(call.observer);
        return Ok(id as u64);
    }
    let number = kernel.threads.unused_number();
    call.observer.thread_started(number);
    call.guest.cpu.set(Slot::RAX, id as u64);
    let process = kernel.become_child(call.guest, request, number);
    let sharer = Sharer { id, number, shares_handlers: request.has(CLONE_SIGHAND) };
    kernel.vfork_parents.push(Parent { process, waiter: Waiter::Sharing(sharer) });
    Err(Detour::Jumped)
}

fn exit_process(call: &mut Syscall) -> Answer {
    let ending = Ending::Exited(call.int(0) & 0xff);
    call.kernel.end(call.guest, call.observer, ending);
    Err(Detour::Jumped)
}

fn exit_thread(call: &mut Syscall) -> Answer {
    if call.kernel.threads.is_alone() {
        return exit_process(call);
    }
    call.kernel.end_thread(call.guest);
    Err(Detour::Jumped)
}

impl Kernel {
    /// Ends the current thread, which must not be the last.
    pub(crate) fn end_thread(&mut self, guest: &mut Guest) {
        self.host.end_helper(self.threads.current.tid);
        self.release_futexes(&mut guest.memory, self.threads.current.futex_duties());
        self.threads.current.state = State::Exited;
        self.signals.host_mask_is_stale = true;
    }

    /// The inbox of signals goes with the memory, so this process's must be out of it before another runs.
    pub(crate) fn empty_inbox(&mut self) {
        self.host.set_signal_mask(!crate::signal::SignalSet::of_all(&shadow::faults::SIGNALS));
        self.signals.host_mask_is_stale = true;
        self.take_events();
    }

    /// The emulator must start no threads of its own in a process that only borrows its memory.
    fn end_fork(&mut self, observer: &mut dyn Observer) {
        observer.after_fork(Side::Parent);
        if self.is_in_vfork_child() {
            observer.before_fork();
        }
    }

    /// Makes `other` the running process, and returns the one that was.
    pub(crate) fn swap_process(&mut self, cpu: &mut Cpu, mut other: Process) -> Process {
        std::mem::swap(cpu, &mut other.cpu);
        std::mem::swap(&mut self.threads, &mut other.threads);
        std::mem::swap(&mut self.signals, &mut other.signals);
        std::mem::swap(&mut self.limits, &mut other.limits);
        other
    }

    /// Makes this the state of a new process with one thread, and returns the parent's.
    fn become_child(&mut self, guest: &mut Guest, request: &Request, number: u32) -> Process {
        let process = self.host.input_call(Input::ProcessId, call!(SYS_getpid)).unwrap_or_default() as Tid;
        let parent = &self.threads.current;
        let mut thread = child_thread(process, number, guest, request, parent.signals.for_new_process());
        thread.sandbox = parent.sandbox.clone();
        let (cpu, signals) = (thread.cpu.clone(), self.signals.for_new_process());
        let child = Process { cpu, threads: Threads::new(thread), signals, limits: self.limits };
        let parent = self.swap_process(guest.cpu, child);
        self.announce_mask();
        if request.flags & CLONE_CLEAR_SIGHAND != 0 {
            self.clear_signal_handlers();
        }
        parent
    }

    /// The vfork child that was running has gone, and the host is back in its parent.
    pub(crate) fn resume_vfork_parent(&mut self, guest: &mut Guest, observer: &mut dyn Observer, child: Tid) {
        let Some(Parent { process, waiter }) = self.vfork_parents.pop() else { return };
        let request = match waiter {
            Waiter::Vfork(request) => request,
            Waiter::Sharing(sharer) => return self.bury_sharer(guest, observer, sharer, process),
        };
        if self.threads.current.clear_tid != 0 {
            let _ = guest.memory.write_u32(self.threads.current.clear_tid, 0);
        }
        guest.release_stack();
        let child_pointer = guest.cpu.get(Slot::RSP);
        self.swap_process(guest.cpu, process);
        guest.cpu.set(Slot::RAX, child as u64);
        if request.stack_top == 0 {
            guest.note_stack_used(child_pointer);
        }
        self.end_fork(observer);
        tell_parent(self, guest, observer, &request, child);
    }
}
