//! Takes a system call from the guest's registers to its result.

mod boundary;
mod check;
mod renumbering;
mod row;
mod spelling;

pub(crate) use check::{Effect, Extent, ON_SUCCESS, Outcomes, Output};
pub(crate) use renumbering::Renumbering;
pub(crate) use row::{Action, Field, Kind, Row, Size, Waits, rows};

use crate::host::{Call, Completion, Input, Reply, ThreadScope, call};
use crate::signal::Interruption;
use crate::threads::{Awaited, Wait};
use crate::user_memory::UserMemory;
use crate::{DescriptorEvent, Kernel, Observer, table};

use cpu::Slot;
use shadow::{Fault, Guest};

const ARGUMENT_REGISTERS: [Slot; 6] = [Slot::RDI, Slot::RSI, Slot::RDX, Slot::R10, Slot::R8, Slot::R9];

/// Any end to a system call other than a result.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Detour {
    Error(i32),
    /// Make the call again, after any signal handlers.
    Restart,
    /// A signal cut it short. If `restartable`, a handler with `SA_RESTART` hides that.
    Interrupted {
        restartable: bool,
    },
    Wait(Wait),
    /// The registers are already what they should be.
    Jumped,
    /// The vfork child that made the call is gone, and this is its parent.
    InVforkParent {
        child: i32,
    },
}

pub(crate) type Answer = Result<u64, Detour>;

pub(crate) fn fail<T>(error: i32) -> Result<T, Detour> {
    Err(Detour::Error(error))
}

pub(crate) fn wait(awaited: Awaited, deadline: Option<u64>) -> Answer {
    Err(Detour::Wait(Wait { awaited, deadline }))
}

impl From<Fault> for Detour {
    fn from(_: Fault) -> Detour {
        Detour::Error(libc::EFAULT)
    }
}

impl From<i32> for Detour {
    fn from(error: i32) -> Detour {
        Detour::Error(error)
    }
}

impl From<Completion> for Answer {
    fn from(completion: Completion) -> Answer {
        match completion {
            Completion::Returned(Err(libc::EINTR)) => Err(Detour::Interrupted { restartable: false }),
            Completion::Returned(reply) => Ok(reply?),
            Completion::NotStarted => Err(Detour::Restart),
            Completion::Restartable => Err(Detour::Interrupted { restartable: true }),
            Completion::InVforkParent { child } => Err(Detour::InVforkParent { child }),
        }
    }
}

/// A system call in progress.
pub(crate) struct Syscall<'a> {
    pub kernel: &'a mut Kernel,
    pub guest: &'a mut Guest,
    pub observer: &'a mut dyn Observer,
    pub row: &'static Row,
    /// What the host is given, if the call is forwarded.
    pub args: [u64; 6],
    outputs: Vec<Output>,
    /// Buffers that stand in for the guest's own in `args`.
    kept: Vec<Box<[u8]>>,
    /// Buffers that will have been written by the time that the kernel reads them.
    pub promised: Vec<std::ops::Range<u64>>,
    /// Whether a pointer lies outside the guest's window.
    is_wild: bool,
    /// Whether `at_boundary` is at work.
    is_at_boundary: bool,
    /// The result, if the call has done enough that nothing can change it.
    pub settled_result: Option<u64>,
}

/// What a system call keeps while its thread waits.
pub(crate) struct Suspended {
    row: &'static Row,
    args: [u64; 6],
    outputs: Vec<Output>,
    kept: Vec<Box<[u8]>>,
    settled_result: Option<u64>,
    wait: Wait,
}

impl Kernel {
    /// Carries out the `syscall` instruction that ends at `guest.cpu.rip`.
    pub fn syscall(&mut self, guest: &mut Guest, observer: &mut dyn Observer) {
        let number = guest.cpu.get(Slot::RAX) as u32;
        guest.cpu.set(Slot::RCX, guest.cpu.rip);
        guest.cpu.set(Slot::R11, guest.cpu.rflags());
        let args = ARGUMENT_REGISTERS.map(|register| guest.cpu.get(register));
        if let Some(log) = self.host.log() {
            log.enter_syscall(Call { number: number.into(), args });
        }
        if self.has_company() {
            self.slices.charge_syscall();
        }
        if let Some(answer) = self.apply_sandbox(guest, observer, number, args) {
            return self.leave_syscall(answer);
        }
        let Some(row) = table::row(number) else {
            self.warn(guest, observer, format!("unknown syscall {} fails with ENOSYS", number as i32));
            guest.cpu.set(Slot::RAX, -libc::ENOSYS as u64);
            return self.leave_syscall(fail(libc::ENOSYS));
        };
        self.exchange_rings(guest, observer);
        let outputs = std::mem::take(&mut self.spare_outputs);
        let mut call = Syscall { outputs, ..Syscall::new(self, guest, observer, row, args) };
        let action = match row.legacy_error.filter(|_| call.kernel.is_legacy) {
            Some(error) => Action::Refuse(error, "the release that made this recording lacked it"),
            None => {
                call.check_parameters();
                row.action
            }
        };
        let answer = call.require_tame().and_then(|()| match action {
            Action::Forward => call.forward(),
            Action::Shim(handler) => handler(&mut call),
            Action::Stateless(handler) => call.at_boundary(handler),
            Action::Refuse(error, reason) => call.refuse(error, reason),
            Action::Absent(_) => fail(libc::ENOSYS),
        });
        let answer = call.renumber(answer);
        call.conclude(answer);
        self.leave_syscall(answer);
    }

    /// Finishes the call that the current thread was waiting in.
    pub(crate) fn resume_syscall(&mut self, guest: &mut Guest, observer: &mut dyn Observer, answer: Answer) {
        let Some(Suspended { row, args, outputs, kept, settled_result, wait }) =
            self.threads.current.suspended.take()
        else {
            return;
        };
        let mut call =
            Syscall { outputs, kept, settled_result, ..Syscall::new(self, guest, observer, row, args) };
        match wait {
            Wait { awaited: Awaited::Helper, .. } => call.take_host_answer(answer),
            Wait { awaited: Awaited::Time, deadline: Some(deadline) } if answer.is_err() => {
                table::time::store_time_left(&mut call, deadline);
            }
            _ => {}
        }
        let answer = call.renumber(answer);
        call.conclude(answer);
    }

    pub(crate) fn warn(&mut self, guest: &Guest, observer: &mut dyn Observer, message: String) {
        if !self.warned.contains(&message) {
            observer.warning(guest, &message);
            self.warned.insert(message);
        }
    }
}

impl<'a> Syscall<'a> {
    pub fn new(
        kernel: &'a mut Kernel,
        guest: &'a mut Guest,
        observer: &'a mut dyn Observer,
        row: &'static Row,
        args: [u64; 6],
    ) -> Self {
        let (outputs, kept) = (Vec::new(), Vec::new());
        Syscall {
            kernel,
            guest,
            observer,
            row,
            args,
            outputs,
            kept,
            promised: Vec::new(),
            is_wild: false,
            is_at_boundary: false,
            settled_result: None,
        }
    }

    /// An argument of type `int`.
    pub fn int(&self, position: usize) -> i32 {
        self.args[position] as i32
    }

    /// Whether an argument has any of the bits of `flags`.
    pub fn has(&self, position: usize, flags: i32) -> bool {
        self.int(position) & flags != 0
    }

    /// The address of a copy of `bytes` that lasts as long as the call.
    pub fn keep(&mut self, bytes: impl Into<Box<[u8]>>) -> u64 {
        self.kept.push(bytes.into());
        self.kept.last().map_or(0, |bytes| bytes.as_ptr() as u64)
    }

    pub fn kept_at(&self, address: u64) -> Option<&[u8]> {
        self.kept.iter().map(|bytes| &**bytes).find(|bytes| bytes.as_ptr() as u64 == address)
    }

    /// Like `keep`, with a terminator added.
    pub fn keep_text(&mut self, text: &[u8]) -> u64 {
        self.keep([text, &[0]].concat())
    }

    /// The string that an argument points to.
    pub fn text(&self, position: usize) -> Result<Vec<u8>, Detour> {
        self.guest.memory.text(self.args[position]).map(<[u8]>::to_vec)
    }

    /// Fails because of a gap in shadowemu, and says so.
    pub fn refuse(&mut self, error: i32, reason: &str) -> Answer {
        self.kernel.warn(
            self.guest,
            self.observer,
            format!("syscall {} is refused: {reason}", self.row.name),
        );
        fail(error)
    }

    /// Fails if a pointer described so far could reach the emulator's memory.
    pub fn require_tame(&self) -> Result<(), Detour> {
        if self.is_wild { fail(libc::EFAULT) } else { Ok(()) }
    }

    pub fn host_call(&self) -> Call {
        Call { number: self.row.number, args: self.args }
    }

    /// Passes the call to the host. Among several threads, one that may block goes to a helper.
    pub fn forward(&mut self) -> Answer {
        self.at_boundary(|call| {
            let is_alone = !call.kernel.has_company();
            let may_block = match call.row.waits {
                Waits::Never => false,
                Waits::Always => true,
                Waits::OnDescriptor => is_alone || call.descriptor_may_block(call.int(0)),
                Waits::When(may_block) => is_alone || may_block(call),
            };
            call.forward_as(may_block)
        })
    }

    pub fn forward_as(&mut self, may_block: bool) -> Answer {
        self.at_boundary(|this| {
            let call = this.host_call();
            crate::procfs::refresh(this, call);
            if may_block && this.kernel.has_company() {
                this.kernel.host.submit(this.kernel.threads.current.tid, call)?;
                return wait(Awaited::Helper, None);
            }
            if may_block || !this.kernel.vfork_parents.is_empty() {
                return this.call_inline(call);
            }
            let reply = this.kernel.host.call(call);
            this.complete(Completion::Returned(reply))
        })
    }

    /// Makes a call that may block or never return, on the emulator's own thread.
    pub fn call_inline(&mut self, call: Call) -> Answer {
        self.at_boundary(|this| {
            let completion = this.kernel.host.call_blocking(call);
            this.complete(completion)
        })
    }

    pub fn complete(&mut self, completion: Completion) -> Answer {
        self.take_host_answer(completion.into());
        completion.into()
    }

    /// Forwards a call about the calling thread to the host thread that has its attributes.
    pub fn forward_as_thread(&mut self, scope: ThreadScope) -> Answer {
        self.at_boundary(|this| {
            let call = this.host_call();
            let reply = this.kernel.host.call_as_thread(call, scope);
            this.complete(Completion::Returned(reply))
        })
    }

    pub fn descriptor_may_block(&mut self, fd: i32) -> bool {
        let host = &mut *self.kernel.host;
        host.status(fd)
            .is_ok_and(|status| ![libc::S_IFREG, libc::S_IFDIR, libc::S_IFBLK].contains(&status.kind()))
            && host
                .call(call!(SYS_fcntl, fd, libc::F_GETFL))
                .is_ok_and(|flags| flags as i32 & libc::O_NONBLOCK == 0)
    }

    fn take_host_answer(&mut self, answer: Answer) {
        let reply: Reply = match answer {
            Ok(result) => Ok(result),
            Err(Detour::Error(error)) => Err(error),
            Err(Detour::Interrupted { .. }) => Err(libc::EINTR),
            Err(Detour::Restart) => return self.note_stray_writes(),
            Err(_) => return,
        };
        self.define_outputs(reply);
    }

    /// Tells the observer which descriptor made the call fail with `EBADF`.
    fn note_invalid_descriptor(&mut self) {
        for (register, (_, kind)) in ARGUMENT_REGISTERS.into_iter().zip(self.row.parameters) {
            let fd = self.guest.cpu.get(register) as i32;
            if matches!(kind, Kind::Fd)
                && self
                    .kernel
                    .host
                    .input_call(Input::IsOpen(fd), call!(SYS_fcntl, fd, libc::F_GETFD))
                    .is_err()
            {
                return self.observer.descriptor(self.guest, DescriptorEvent::Invalid(fd));
            }
        }
    }

    fn conclude(mut self, answer: Answer) {
        let thread = self.kernel.threads.current.number;
        self.observer.syscall_ended(self.guest, thread, self.row.number, boundary::outcome_of(answer));
        match answer {
            Ok(fd) if self.row.opens => self.note_opened(fd as i32),
            Err(Detour::Error(libc::EBADF)) => self.note_invalid_descriptor(),
            _ => {}
        }
        let Syscall { kernel, guest, row, args, mut outputs, kept, settled_result, .. } = self;
        let is_waiting = matches!(answer, Err(Detour::Wait(_)));
        if !is_waiting {
            outputs.clear();
            std::mem::swap(&mut kernel.spare_outputs, &mut outputs);
        }
        let answer = settled_result.filter(|_| !is_waiting).map_or(answer, Ok);
        let restart = match answer {
            Ok(result) => return kernel.return_from_syscall(guest.cpu, result),
            Err(Detour::Error(error)) => return kernel.return_from_syscall(guest.cpu, -error as u64),
            Err(Detour::Jumped | Detour::InVforkParent { .. }) => return,
            Err(Detour::Wait(wait)) => {
                kernel.threads.current.suspended =
                    Some(Suspended { row, args, outputs, kept, settled_result, wait });
                return kernel.threads.suspend_current(wait);
            }
            Err(Detour::Restart) => Interruption::Restart,
            Err(Detour::Interrupted { restartable: true }) => Interruption::RestartIfAsked,
            Err(Detour::Interrupted { restartable: false }) => Interruption::Fail,
        };
        kernel.interrupt_syscall(restart);
    }
}
