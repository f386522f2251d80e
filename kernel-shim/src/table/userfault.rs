//! `userfaultfd`, in the mode where a missing page raises SIGBUS. In the other, the host would put the
//! emulator to sleep, and with it the guest thread that should serve the fault.

use super::memory::mapper;
use super::prelude::*;
use linux_raw_sys::general::{UFFD_FEATURE_MOVE, UFFD_FEATURE_SIGBUS};
use linux_raw_sys::ioctl::*;

const UFFDIO_POISON: u32 = 0xc020_aa08;
const NOT_RECORDED: &str = "a recording cannot hold which pages are missing";

rows! {
    323 userfaultfd(flags: Int).by(create).opens().once_refused(ENOSYS);
}

pub(super) static REQUESTS: &[(u32, &str, Kind)] = &[
    (UFFDIO_API, "UFFDIO_API", Custom(handshake)),
    (UFFDIO_REGISTER, "UFFDIO_REGISTER", Custom(then_result::<24>)),
    (UFFDIO_UNREGISTER, "UFFDIO_UNREGISTER", In(Bytes(16))),
    (UFFDIO_WAKE, "UFFDIO_WAKE", In(Bytes(16))),
    (UFFDIO_COPY, "UFFDIO_COPY", Custom(copy)),
    (UFFDIO_ZEROPAGE, "UFFDIO_ZEROPAGE", Custom(then_result::<24>)),
    (UFFDIO_WRITEPROTECT, "UFFDIO_WRITEPROTECT", In(Bytes(24))),
    (UFFDIO_CONTINUE, "UFFDIO_CONTINUE", Custom(then_result::<24>)),
    (UFFDIO_POISON, "UFFDIO_POISON", Custom(then_result::<24>)),
];

fn handshake(call: &mut Syscall, name: &'static str, api: u64) {
    call.reads(name, api, 16);
    call.writes(name, api, 24);
}

/// A structure of `SIZE` bytes, followed by a word that gets the result or the error.
fn then_result<const SIZE: u64>(call: &mut Syscall, name: &'static str, request: u64) {
    call.reads(name, request, SIZE);
    call.may_write(name, request.saturating_add(SIZE), 8, Extent::Whole, Outcomes::Always);
}

fn copy(call: &mut Syscall, name: &'static str, request: u64) {
    then_result::<32>(call, name, request);
    if let Ok([_, source, length]) = call.guest.memory.words(request) {
        call.copies("UFFDIO_COPY.src", source, length);
    }
}

fn create(call: &mut Syscall) -> Answer {
    if call.kernel.host.log().is_some() { call.refuse(ENOSYS, NOT_RECORDED) } else { call.forward() }
}

/// `None` unless the request needs more than forwarding.
pub(super) fn control(call: &mut Syscall, request: u32) -> Option<Answer> {
    let [first, second] = call.guest.memory.words(call.args[2]).ok().filter(|_| !call.kernel.is_legacy)?;
    Some(match request {
        UFFDIO_API if call.kernel.host.log().is_some() => call.refuse(libc::EINVAL, NOT_RECORDED),
        UFFDIO_API if second as u32 & (UFFD_FEATURE_SIGBUS | UFFD_FEATURE_MOVE) != UFFD_FEATURE_SIGBUS => {
            call.refuse(
                libc::EINVAL,
                "UFFDIO_API needs UFFD_FEATURE_SIGBUS, and cannot have UFFD_FEATURE_MOVE",
            )
        }
        // Every other request works only on registered pages.
        UFFDIO_REGISTER if !mapper(call).is_mapped(first..first.saturating_add(second)) => fail(libc::EINVAL),
        UFFDIO_COPY => {
            let answer = call.forward_as(false);
            if let Ok(copied @ ..0x8000_0000_0000) = call.guest.memory.u64_at(call.args[2] + 32)
                && matches!(answer, Ok(_) | Err(Detour::Error(libc::EAGAIN)))
            {
                call.guest.memory.copy_shadow(first, second, copied);
            }
            answer
        }
        _ => return None,
    })
}
