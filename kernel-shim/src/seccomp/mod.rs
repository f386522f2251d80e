//! seccomp. The guest's filters judge its calls here, since on the host they would judge the emulator's.
//! The host gets them only for a program that is about to run natively.

mod program;

use crate::host::{Call, Host, Reply, ThreadScope, handover};
use crate::signal::SignalInfo;
use crate::table::prelude::*;
use crate::user_memory::to_bytes;
use crate::{Ending, Kernel, Observer};
use cpu::Slot;
use libc::{EINVAL, SECCOMP_RET_ALLOW, SECCOMP_RET_ERRNO, SECCOMP_RET_KILL_PROCESS, SECCOMP_RET_KILL_THREAD};
use libc::{SECCOMP_RET_LOG, SECCOMP_RET_TRACE, SECCOMP_RET_TRAP, SECCOMP_RET_USER_NOTIF};
use program::Program;
use shadow::Guest;
use std::sync::Arc;

const ARCHITECTURE: u32 = 0xc000_003e;
/// Linux's limit on all of a thread's filters, of which each counts as four instructions longer.
const MOST_INSTRUCTIONS: usize = 32_768;
const STRICT_CALLS: [i64; 4] = [libc::SYS_read, libc::SYS_write, libc::SYS_exit, libc::SYS_rt_sigreturn];

/// Libraries pass a null program to learn which flags the kernel has.
pub(crate) const PROGRAM: Kind = Maybe(&Custom(crate::table::network::reads_filter));

rows! {
    317 seccomp(op: Int, flags: Int, args: Varies(describe)).by(seccomp).once_refused(EINVAL);
}

#[derive(Clone)]
pub struct Filter {
    code: Arc<[u64]>,
    program: Arc<Program>,
    /// An earlier filter may allow only the call that added this one.
    came_by_prctl: bool,
}

impl std::fmt::Debug for Filter {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        self.code.fmt(out)
    }
}

impl Filter {
    fn new(code: &[u64], came_by_prctl: bool) -> Option<Filter> {
        Some(Filter { program: Program::new(code)?.into(), code: code.into(), came_by_prctl })
    }

    /// Puts it on the host thread on which `make` makes calls.
    pub(crate) fn install(&self, make: fn(Call) -> Reply) -> Reply {
        let program = [self.code.len() as u64, self.code.as_ptr() as u64];
        let install = match self.came_by_prctl {
            true => call!(SYS_prctl, libc::PR_SET_SECCOMP, libc::SECCOMP_MODE_FILTER, program.as_ptr()),
            false => call!(SYS_seccomp, libc::SECCOMP_SET_MODE_FILTER, 0, program.as_ptr()),
        };
        match make(install) {
            // The guest has given up its privileges since, or had the filter from another thread.
            Err(libc::EACCES) => {
                make(call!(SYS_prctl, libc::PR_SET_NO_NEW_PRIVS, 1)).and_then(|_| make(install))
            }
            reply => reply,
        }
    }
}

/// A thread's seccomp state.
#[derive(Clone, Default)]
pub(crate) struct Sandbox {
    is_strict: bool,
    /// Oldest first.
    filters: Vec<Filter>,
}

impl Sandbox {
    /// What the emulator that ran before the exec has handed over.
    pub fn inherit(host: &mut dyn Host) -> Sandbox {
        let bytes =
            host.input_bytes(Input::Filters, |_| Ok(to_bytes(handover::filters()))).unwrap_or_default();
        let words: Vec<u64> = bytes.as_chunks().0.iter().map(|&word| u64::from_le_bytes(word)).collect();
        let mut rest = &words[..];
        let filters = std::iter::from_fn(|| {
            let header = rest.split_off_first()?;
            Filter::new(rest.split_off(..(header >> 1) as usize)?, header & 1 != 0)
        });
        Sandbox { is_strict: false, filters: filters.collect() }
    }

    /// What [`Sandbox::inherit`] reads.
    pub fn to_words(&self) -> Vec<u64> {
        let header = |filter: &Filter| (filter.code.len() as u64) << 1 | u64::from(filter.came_by_prctl);
        self.filters.iter().flat_map(|filter| [&[header(filter)], &*filter.code].concat()).collect()
    }

    pub fn filters(&self) -> Vec<Filter> {
        self.filters.clone()
    }

    /// `None` if the guest has set none.
    pub fn mode(&self) -> Option<u64> {
        let mode = if self.is_strict { libc::SECCOMP_MODE_STRICT } else { libc::SECCOMP_MODE_FILTER };
        (self.is_strict || !self.filters.is_empty()).then_some(mode.into())
    }

    /// Whether `other` has every filter of this one's, and could take its place.
    fn is_ancestor_of(&self, other: &Sandbox) -> bool {
        let is_shared = |(own, others): (&Filter, &Filter)| Arc::ptr_eq(&own.code, &others.code);
        !self.is_strict
            && self.filters.len() <= other.filters.len()
            && self.filters.iter().zip(&other.filters).all(is_shared)
    }

    /// The harshest of the filters' results, and among equals the newest.
    fn verdict(&self, number: u32, rip: u64, args: [u64; 6]) -> u32 {
        let words = [&[u64::from(ARCHITECTURE) << 32 | u64::from(number), rip], &args[..]].concat();
        let data = std::array::from_fn(|at| (words[at / 2] >> (at % 2 * 32)) as u32);
        let results = self.filters.iter().rev().map(|filter| filter.program.run(&data));
        results
            .min_by_key(|result| (result & libc::SECCOMP_RET_ACTION_FULL) as i32)
            .unwrap_or(SECCOMP_RET_ALLOW)
    }
}

impl Kernel {
    /// `None` if the call may go ahead. Otherwise it has been dealt with.
    pub(crate) fn apply_sandbox(
        &mut self,
        guest: &mut Guest,
        observer: &mut dyn Observer,
        number: u32,
        args: [u64; 6],
    ) -> Option<Answer> {
        const SYS_SECCOMP: i32 = 1;
        let (sandbox, rip) = (&self.threads.current.sandbox, guest.cpu.rip);
        sandbox.mode()?;
        // Natively the vDSO makes no calls, and the libraries' clean-up does not run.
        if self.identity.vdso.contains(&rip) || self.ending.is_some() {
            return None;
        }
        let (verdict, signal) = match sandbox.is_strict {
            true if STRICT_CALLS.contains(&number.into()) => return None,
            true => (SECCOMP_RET_KILL_THREAD, libc::SIGKILL),
            false => (sandbox.verdict(number, rip, args), libc::SIGSYS),
        };
        let detail = verdict & libc::SECCOMP_RET_DATA;
        let mut info = SignalInfo::new(signal, SYS_SECCOMP, rip);
        match verdict & libc::SECCOMP_RET_ACTION_FULL {
            SECCOMP_RET_ALLOW | SECCOMP_RET_LOG => return None,
            SECCOMP_RET_ERRNO => guest.cpu.set(Slot::RAX, u64::from(detail.min(4095)).wrapping_neg()),
            // Nobody is there to be told.
            SECCOMP_RET_TRACE | SECCOMP_RET_USER_NOTIF => guest.cpu.set(Slot::RAX, -ENOSYS as u64),
            SECCOMP_RET_TRAP => {
                info.0[0] |= u64::from(detail) << 32;
                info.0[3] = u64::from(ARCHITECTURE) << 32 | u64::from(number);
                self.force_signal(info);
            }
            SECCOMP_RET_KILL_THREAD if !self.threads.is_alone() => self.end_thread(guest),
            _ => self.end(guest, observer, Ending::Killed(info.into())),
        }
        Some(Err(Detour::Jumped))
    }
}

fn describe(call: &mut Syscall, name: &'static str, argument: u64) {
    let kind = match call.int(0) as u32 {
        libc::SECCOMP_SET_MODE_FILTER => PROGRAM,
        libc::SECCOMP_GET_ACTION_AVAIL => In(INT),
        libc::SECCOMP_GET_NOTIF_SIZES => Out(Bytes(6)),
        _ => return,
    };
    call.uses_long(2, name);
    call.points_to(name, argument, kind);
}

fn seccomp(call: &mut Syscall) -> Answer {
    const ACTIONS: [u32; 7] = [
        SECCOMP_RET_KILL_PROCESS,
        SECCOMP_RET_KILL_THREAD,
        SECCOMP_RET_TRAP,
        SECCOMP_RET_ERRNO,
        SECCOMP_RET_TRACE,
        SECCOMP_RET_LOG,
        SECCOMP_RET_ALLOW,
    ];
    match (call.int(0) as u32, call.int(1) as u32, call.args[2]) {
        (libc::SECCOMP_SET_MODE_STRICT, 0, 0) => enter_strict_mode(call),
        (libc::SECCOMP_SET_MODE_FILTER, flags, program) => add_filter(call, flags.into(), program),
        (libc::SECCOMP_GET_ACTION_AVAIL, 0, action) => {
            if ACTIONS.contains(&call.guest.memory.u32_at(action)?) { Ok(0) } else { fail(libc::EOPNOTSUPP) }
        }
        (libc::SECCOMP_GET_NOTIF_SIZES, 0, _) => call.forward(),
        _ => fail(EINVAL),
    }
}

/// `prctl(PR_SET_SECCOMP)`.
pub(crate) fn set_mode(call: &mut Syscall) -> Answer {
    match call.args[1].try_into() {
        _ if call.kernel.is_legacy => {
            call.refuse(EINVAL, "the release that made this recording lacked seccomp")
        }
        Ok(libc::SECCOMP_MODE_STRICT) => enter_strict_mode(call),
        Ok(libc::SECCOMP_MODE_FILTER) => add_filter(call, 0, call.args[2]),
        _ => fail(EINVAL),
    }
}

fn enter_strict_mode(call: &mut Syscall) -> Answer {
    let sandbox = &mut call.kernel.threads.current.sandbox;
    sandbox.is_strict = sandbox.filters.is_empty();
    if sandbox.is_strict { Ok(0) } else { fail(EINVAL) }
}

/// A thread must be unable to gain privileges, or have them all.
fn may_filter(host: &mut dyn Host) -> bool {
    const CAP_SYS_ADMIN: u32 = 21;
    let allowed = host.input(Input::MayFilter, |host| {
        let (mut header, mut sets) = ([linux_raw_sys::general::_LINUX_CAPABILITY_VERSION_3, 0], [0u32; 6]);
        host.call_as_thread(
            call!(SYS_capget, header.as_mut_ptr(), sets.as_mut_ptr()),
            ThreadScope::Attributes,
        )?;
        let is_confined =
            host.call_as_thread(call!(SYS_prctl, libc::PR_GET_NO_NEW_PRIVS), ThreadScope::Attributes)?;
        Ok([is_confined | u64::from(sets[0] >> CAP_SYS_ADMIN & 1)])
    });
    allowed == Ok([1])
}

fn add_filter(call: &mut Syscall, flags: u64, program: u64) -> Answer {
    use libc::{
        SECCOMP_FILTER_FLAG_LOG, SECCOMP_FILTER_FLAG_SPEC_ALLOW, SECCOMP_FILTER_FLAG_TSYNC,
        SECCOMP_FILTER_FLAG_TSYNC_ESRCH,
    };
    let known = SECCOMP_FILTER_FLAG_TSYNC
        | SECCOMP_FILTER_FLAG_TSYNC_ESRCH
        | SECCOMP_FILTER_FLAG_LOG
        | SECCOMP_FILTER_FLAG_SPEC_ALLOW;
    if flags & libc::SECCOMP_FILTER_FLAG_NEW_LISTENER != 0 && program != 0 {
        return call.refuse(
            EINVAL,
            "a listener would wait for the host's notifications, and the host has no filter",
        );
    } else if flags & !known != 0 {
        return fail(EINVAL);
    }
    let [length, code] = call.guest.memory.words(program)?;
    let length = length & 0xffff;
    if !(1..=libc::BPF_MAXINSNS as u64).contains(&length) {
        return fail(EINVAL);
    } else if !may_filter(&mut *call.kernel.host) {
        return fail(libc::EACCES);
    } else if code == 0 {
        return fail(EINVAL);
    }
    let code: Vec<u64> = call
        .guest
        .memory
        .bytes(code, 8 * length)?
        .as_chunks()
        .0
        .iter()
        .map(|&word| u64::from_le_bytes(word))
        .collect();
    let threads = &mut call.kernel.threads;
    let mut sandbox = threads.current.sandbox.clone();
    sandbox.filters.push(Filter::new(&code, call.row.number as i64 == libc::SYS_prctl).ok_or(EINVAL)?);
    if sandbox.filters.iter().map(|filter| filter.code.len() + 4).sum::<usize>() - 4 > MOST_INSTRUCTIONS {
        return fail(libc::ENOMEM);
    }
    if flags & SECCOMP_FILTER_FLAG_TSYNC == 0 {
        threads.current.sandbox = sandbox;
    } else if let Some(stranger) = threads.all().find(|thread| !thread.sandbox.is_ancestor_of(&sandbox)) {
        return if flags & SECCOMP_FILTER_FLAG_TSYNC_ESRCH == 0 {
            Ok(stranger.tid as u64)
        } else {
            fail(libc::ESRCH)
        };
    } else {
        threads.all_mut().for_each(|thread| thread.sandbox = sandbox.clone());
    }
    Ok(0)
}
