//! Resource limits.

use super::memory::mapper;
use super::prelude::*;
use crate::host::Host;
use crate::host::handover::{self, Limit, WITHHELD};

const LIMIT: Size = Bytes(16);

rows! {
    97 getrlimit(resource: Int, rlim: Out(LIMIT)).by(|call| exchange(call, call.args[0], None, Some(call.args[1])));
    160 setrlimit(resource: Int, rlim: In(LIMIT)).by(|call| exchange(call, call.args[0], Some(call.args[1]), None));
    302 prlimit64(pid: Pid, resource: Int, new_rlim: Maybe(&In(LIMIT)), old_rlim: Maybe(&Out(LIMIT))).by(exchange_of_process);
}

/// The limits that the guest has, but that the host hears of only when it execs.
#[derive(Clone, Copy, Default)]
pub(crate) struct WithheldLimits(pub [Option<Limit>; WITHHELD.len()]);

impl WithheldLimits {
    /// Those that the emulator has lifted for itself, or was handed by the last one.
    pub fn inherit(host: &mut dyn Host) -> WithheldLimits {
        let limits = handover::withheld_limits();
        WithheldLimits(std::array::from_fn(|index| {
            let [soft, hard] = limits[index].unwrap_or_default();
            let parts = [limits[index].is_some().into(), soft, hard];
            let [is_set, soft, hard] =
                [0, 1, 2].map(|at| host.fact(Input::WithheldLimit(index as u8, at as u8), &mut || parts[at]));
            (is_set != 0).then_some([soft, hard])
        }))
    }

    /// The most that the guest may map.
    pub fn address_space(&self) -> Option<u64> {
        self.0[0].map(|[soft, _]| soft).filter(|&soft| soft != libc::RLIM_INFINITY)
    }

    pub fn are_set(&self) -> bool {
        self.0.iter().any(Option::is_some)
    }

    pub fn impose(&self, host: &mut dyn Host) {
        for (resource, limit) in WITHHELD.into_iter().zip(&self.0) {
            limit.as_ref().map(|limit| host.call(call!(SYS_setrlimit, resource, limit.as_ptr())));
        }
    }
}

fn exchange_of_process(call: &mut Syscall) -> Answer {
    if call.int(0) != 0 && call.kernel.threads.get(call.int(0)).is_none() {
        return call.forward();
    }
    let [_, resource, new, old, ..] = call.args;
    exchange(call, resource, (new != 0).then_some(new), (old != 0).then_some(old))
}

fn exchange(call: &mut Syscall, resource: u64, new: Option<u64>, old: Option<u64>) -> Answer {
    let resource = resource as u32;
    let withheld = WITHHELD.iter().position(|&withheld| withheld == resource);
    let mut on_host = [0; 2];
    let visible = call.kernel.host.input(Input::Limit(resource), |host| {
        on_host = host.query(|out| call!(SYS_getrlimit, resource, out))?;
        Ok(on_host.map(|limit| {
            if resource == libc::RLIMIT_NOFILE { host.hidden().visible_limit(limit) } else { limit }
        }))
    })?;
    let current = withheld.and_then(|index| call.kernel.limits.0[index]).unwrap_or(visible);
    if let Some(new) = new {
        let [soft, hard] = call.guest.memory.words(new)?;
        match withheld {
            _ if soft > hard => return fail(libc::EINVAL),
            Some(index) => call.kernel.limits.0[index] = Some([soft, hard]),
            None => {
                // A hard limit that the guest leaves as it was told stays as the host has it.
                let limit = [soft, if hard == current[1] { on_host[1] } else { hard }];
                call.kernel
                    .host
                    .input_call(Input::NewLimit, call!(SYS_setrlimit, resource, limit.as_ptr()))?;
            }
        }
        match resource {
            libc::RLIMIT_STACK => extend_main_stack(call),
            // A vfork child has its parent's mappings, but not its limits.
            libc::RLIMIT_AS if call.kernel.vfork_parents.is_empty() => {
                call.guest.memory.mappings.limit = call.kernel.limits.address_space();
            }
            _ => {}
        }
    }
    if let Some(old) = old {
        call.guest.memory.write_words(old, &current)?;
    }
    Ok(0)
}

fn extend_main_stack(call: &mut Syscall) {
    let Ok(start) = mapper(call).follow_stack_limit() else { return };
    let top = call.kernel.space.layout.stack_top;
    let resting = call.kernel.threads.all_mut().map(|thread| &mut *thread.cpu);
    for cpu in resting.chain([&mut *call.guest.cpu]).filter(|cpu| cpu.stack.end == top) {
        cpu.stack.start = start;
    }
}
