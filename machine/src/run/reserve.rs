//! Claims the guest's address space, or says what about the host prevents that.

use std::io::{self, ErrorKind};

use kernel_shim::host::{limit, restart};
use shadow::Guest;

use super::{StartError, own_faults};

/// Why shadowemu cannot run on this host.
#[derive(Debug, thiserror::Error)]
pub enum HostError {
    #[error("this processor lacks one of AVX2, BMI2, FMA, F16C, AES-NI and PCLMULQDQ, which shadowemu needs")]
    Processor,
    #[error("/proc must be mounted, and /proc/self/maps cannot be read: {0}")]
    NoProc(io::Error),
    #[error("the legacy address space layout leaves no room for shadow memory; it was chosen by {0}")]
    LegacyLayout(&'static str),
    #[error(
        "Linux has loaded shadowemu where its shadow memory belongs; it must be built position-independent, and needs 47-bit addresses"
    )]
    Misplaced,
    #[error(
        "the hard limit on {what} (`ulimit -H -{option}`) is {kibibytes} KiB, but shadow memory reserves \
         terabytes that it never uses; a soft limit (`ulimit -S -{option}`) would do no harm"
    )]
    HardLimit { what: &'static str, option: char, kibibytes: u64 },
    #[error(
        "strict overcommit (vm.overcommit_memory=2) forbids the terabytes that shadow memory reserves but never uses"
    )]
    StrictOvercommit,
    #[error("the kernel refuses to reserve address space for shadow memory: {0}")]
    Refused(io::Error),
}

/// Claims the address space of a guest. This may start the emulator afresh, so call it first.
pub fn reserve_guest() -> Result<Guest, StartError> {
    let guest = Guest::new().map_err(diagnose).inspect_err(|error| {
        if matches!(error, HostError::Misplaced) {
            restart();
        }
    })?;
    own_faults::explain_panics(&guest);
    Ok(guest)
}

/// Runs `task` on a stack that does not depend on the guest's limit.
pub fn on_own_stack<T>(task: impl FnOnce() -> T) -> T {
    const SIZE: usize = 16 << 20;
    // Under such a limit the mapping could fail, and no guest can run anyway.
    if hard_limit().is_some() { task() } else { stacker::grow(SIZE, task) }
}

fn diagnose(error: io::Error) -> HostError {
    match error.kind() {
        _ if !cpu::vector::host_is_supported() => HostError::Processor,
        ErrorKind::NotFound => HostError::NoProc(error),
        ErrorKind::AddrInUse => legacy_layout().map_or(HostError::Misplaced, HostError::LegacyLayout),
        ErrorKind::OutOfMemory => hard_limit().unwrap_or_else(|| match setting("sys/vm/overcommit_memory") {
            Some(2) => HostError::StrictOvercommit,
            _ => HostError::Refused(error),
        }),
        _ => HostError::Refused(error),
    }
}

/// A file in `/proc` that holds one hexadecimal number.
fn setting(name: &str) -> Option<u64> {
    u64::from_str_radix(std::fs::read_to_string(format!("/proc/{name}")).ok()?.trim(), 16).ok()
}

/// Reads `/proc`, since containers may forbid the `personality` call.
fn legacy_layout() -> Option<&'static str> {
    if setting("self/personality").is_some_and(|flags| flags & libc::ADDR_COMPAT_LAYOUT as u64 != 0) {
        return Some("`setarch -L` or the ADDR_COMPAT_LAYOUT personality");
    }
    setting("sys/vm/legacy_va_layout").filter(|&value| value != 0).map(|_| "vm.legacy_va_layout")
}

/// A hard limit that is too low for the planes and their guards.
fn hard_limit() -> Option<HostError> {
    const ENOUGH: u64 = 96 << 40;
    let limits = [(libc::RLIMIT_AS, "address space", 'v'), (libc::RLIMIT_DATA, "data", 'd')];
    limits.into_iter().find_map(|(resource, what, option)| {
        let [_, hard] = limit(resource);
        (hard < ENOUGH).then_some(HostError::HardLimit { what, option, kibibytes: hard >> 10 })
    })
}
