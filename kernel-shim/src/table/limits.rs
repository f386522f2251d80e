//! Resource limits.

use super::memory::mapper;
use super::prelude::*;
use crate::address_space::STACK_TOP;
use crate::host::Host;
use crate::host::handover::{self, Limit, WITHHELD};

const LIMIT: Size = Bytes(16);

rows! {
    97 getrlimit(resource: Int, rlim: Out(LIMIT)).by(|call| exchange(call, call.args[0], None, Some(call.args[1])));
    160 setrlimit(resource: Int, rlim: In(LIMIT)).by(|call| exchange(call, call.args[0], Some(call.args[1]), None));
    302 prlimit64(pid: Int, resource: Int, new_rlim: Maybe(&In(LIMIT)), old_rlim: Maybe(&Out(LIMIT))).by(exchange_of_process);
}

/// The limits that the guest has, but that the host hears of only when it execs.
#[derive(Clone, Copy, Default)]
pub(crate) struct WithheldLimits(pub [Option<Limit>; WITHHELD.len()]);

impl WithheldLimits {
    /// Those that the emulator has lifted for itself, or was handed by the last one.
    pub fn inherit(host: &mut dyn Host) -> WithheldLimits {
        WithheldLimits(handover::withheld_limits().map(|limit| {
            host.optional_fact(&mut || limit.is_some().into()).filter(|&is_set| is_set != 0)?;
            let [soft, hard] = limit.unwrap_or_default().map(|part| host.optional_fact(&mut || part));
            Some([soft?, hard?])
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
    let on_host: [u64; 2] = call.kernel.host.query(|out| call!(SYS_getrlimit, resource, out))?;
    let current = match withheld {
        Some(index) => call.kernel.limits.0[index].unwrap_or(on_host),
        None if resource == libc::RLIMIT_NOFILE => {
            on_host.map(|limit| call.kernel.host.hidden().visible_limit(limit))
        }
        None => on_host,
    };
    if let Some(new) = new {
        let [soft, hard] = call.guest.memory.words(new)?;
        match withheld {
            _ if soft > hard => return fail(libc::EINVAL),
            Some(index) => call.kernel.limits.0[index] = Some([soft, hard]),
            None => {
                // A hard limit that the guest leaves as it was told stays as the host has it.
                let limit = [soft, if hard == current[1] { on_host[1] } else { hard }];
                call.kernel.host.call(call!(SYS_setrlimit, resource, limit.as_ptr()))?;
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
    let resting = call.kernel.threads.all_mut().map(|thread| &mut *thread.cpu);
    for cpu in resting.chain([&mut *call.guest.cpu]).filter(|cpu| cpu.stack.end == STACK_TOP) {
        cpu.stack.start = start;
    }
}
