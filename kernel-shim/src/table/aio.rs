//! Linux AIO. Requests are checked as they are submitted, and each event defines what it counts.
//!
//! A context's id is the address of the kernel's ring, which libaio reads if it has the right magic
//! number. The guest gets a page of zeros instead, so that it asks for every event.

use rustc_hash::FxHashMap;
use shadow::layout::PAGE;

use super::deferred::Deferred;
use super::descriptors::{fills_buffers, reads_buffers, returned_after};
use super::memory::mapper;
use super::prelude::*;
use crate::address_space::MapRequest;
use crate::syscall::Effect;

const REQUEST_SIZE: u64 = 64;
pub(crate) const EVENT_SIZE: u64 = 32;
/// No context can hold more.
const MOST_REQUESTS: u64 = 1 << 16;
const TIMEOUT: Kind = Maybe(&In(TIMESPEC));

rows! {
    206 io_setup(nr_events: Int, ctxp: InOut(LONG)).by(set_up);
    207 io_destroy(ctx: Long).by(destroy);
    208 io_getevents(ctx_id: Long, min_nr: Long, nr: Long, events: Custom(events), timeout: TIMEOUT).waits(Always).times_out(|_| Timeout::relative(4, false)).by(forward);
    209 io_submit(ctx_id: Long, nr: Long, iocbpp: Long).by(submit);
    210 io_cancel(ctx_id: Long, iocb: Fields(&[("aio_key", 8, 4)]), result: Ignored).by(forward);
    333 io_pgetevents(ctx_id: Long, min_nr: Long, nr: Long, events: Custom(events), timeout: TIMEOUT, usig: Maybe(&Custom(super::polling::mask_and_size))).waits(Always).times_out(|_| Timeout::relative(4, false)).by(|call| {
        use_context(call)?;
        super::polling::under_indirect_mask(call)
    });
}

/// By the id that the guest has.
pub(crate) type Contexts = FxHashMap<u64, Context>;

pub(crate) struct Context {
    on_host: u64,
    /// By the address and data of each request in flight, how many there are and their buffers.
    pending: FxHashMap<[u64; 2], (u32, Deferred)>,
}

impl Context {
    /// Whether the kernel is done with every buffer that it was given.
    pub fn is_idle(&self) -> bool {
        self.pending.is_empty()
    }
}

fn set_up(call: &mut Syscall) -> Answer {
    // The host never sees the guest's pointer.
    call.take_outputs();
    if call.kernel.host.fact(Input::HasAio, &mut || 1) == 0 {
        return call.refuse(ENOSYS, "the release that made this recording had no Linux AIO");
    }
    let [capacity, id, ..] = call.args;
    if call.guest.memory.u64_at(id)? != 0 {
        return fail(libc::EINVAL);
    }
    call.guest.memory.bytes_mut(id, 8)?;
    let on_host = call.at_boundary(|call| {
        let mut on_host = 0u64;
        call.kernel.host.call(call!(SYS_io_setup, capacity, &raw mut on_host))?;
        Ok(on_host)
    })?;
    let page = mapper(call).map(MapRequest::anonymous(0, PAGE, libc::PROT_READ, 0))?;
    call.kernel.aio.insert(page, Context { on_host, pending: FxHashMap::default() });
    call.guest.memory.write_words(id, &[page])?;
    Ok(0)
}

/// Puts the host's id in the place of the guest's, which it returns.
fn use_context(call: &mut Syscall) -> Answer {
    let id = call.args[0];
    call.args[0] = call.kernel.aio.get(&id).ok_or(libc::EINVAL)?.on_host;
    Ok(id)
}

fn forward(call: &mut Syscall) -> Answer {
    use_context(call)?;
    call.forward()
}

fn destroy(call: &mut Syscall) -> Answer {
    let id = use_context(call)?;
    call.forward()?;
    call.kernel.aio.remove(&id);
    mapper(call).unmap(id..id + PAGE).map(|()| 0)
}

/// Checks a `struct iocb`, and notes what it may write.
fn describe(call: &mut Syscall, request: u64) {
    // Its data is the program's own, and the kernel sets its key.
    call.reads("iocb", request.saturating_add(12), REQUEST_SIZE - 12);
    let Ok([_, _, operation, buffer, length]) = call.guest.memory.words(request) else { return };
    match operation as u16 {
        0 => call.points_to("PREAD", buffer, Filled(Bytes(length))),
        1 => call.reads("PWRITE", buffer, length),
        7 => fills_buffers(call, "PREADV", [buffer, length], ON_SUCCESS, returned_after),
        8 => reads_buffers(call, "PWRITEV", buffer, length),
        _ => {}
    }
}

fn submit(call: &mut Syscall) -> Answer {
    let id = use_context(call)?;
    let (count, array) = ((call.args[1] as i64).clamp(0, MOST_REQUESTS as i64) as u64, call.args[2]);
    call.reads("iocbpp", array, 8 * count);
    let mut described = Vec::new();
    for index in 0..count {
        let Ok(request) = call.guest.memory.u64_at(array + 8 * index) else { break };
        call.with_effect(Effect::OnlyDefines, |call| describe(call, request));
        described.push(([request, call.guest.memory.u64_at(request).unwrap_or(0)], call.take_outputs()));
    }
    call.require_tame()?;
    call.args[1] = if call.args[1] as i64 > 0 { count } else { call.args[1] };
    let submitted = call.forward()?;
    let mut pending = std::mem::take(&mut call.kernel.aio.get_mut(&id).ok_or(libc::EINVAL)?.pending);
    for (key @ [request, _], outputs) in described.into_iter().take(submitted as usize) {
        let (count, deferred) = pending.entry(key).or_default();
        *count += 1;
        deferred.add(call, outputs);
        let _ = call.guest.memory.write_u32(request + 8, 0);
    }
    call.kernel.aio.entry(id).and_modify(|context| context.pending = pending);
    Ok(submitted)
}

fn events(call: &mut Syscall, name: &'static str, events: u64) {
    let capacity = (call.args[2] as i64).max(0).saturating_mul(EVENT_SIZE as i64) as u64;
    call.may_write(name, events, capacity, Extent::AioEvents { context: call.args[0] }, ON_SUCCESS);
}

/// The kernel has written `length` bytes of events.
pub(crate) fn complete(call: &mut Syscall, id: u64, events: u64, length: u64) {
    let Some(mut context) = call.kernel.aio.remove(&id) else { return };
    for event in (events..events + length).step_by(EVENT_SIZE as usize) {
        let Ok([data, request, result]) = call.guest.memory.words(event) else { break };
        let Some((count, deferred)) = context.pending.get_mut(&[request, data]) else { continue };
        deferred
            .define(call, if (result as i64) < 0 { Err(result.wrapping_neg() as i32) } else { Ok(result) });
        *count -= 1;
        if *count == 0 {
            context.pending.remove(&[request, data]);
        }
    }
    call.kernel.aio.insert(id, context);
}
