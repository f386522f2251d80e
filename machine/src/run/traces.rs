//! The lines of `--trace-syscalls` and `--trace-signals`.

use cpu::Slot;
use kernel_shim::host::{Completion, SignalInfo};
use kernel_shim::{describe_call, signal_name};
use shadow::Guest;

const ARGUMENTS: [Slot; 6] = [Slot::RDI, Slot::RSI, Slot::RDX, Slot::R10, Slot::R8, Slot::R9];

pub fn syscall(guest: &Guest, thread: u32, number: u64, result: Option<Completion>) -> String {
    let (name, count) = describe_call(number).unwrap_or(("?", 0));
    let arguments: Vec<_> =
        ARGUMENTS.iter().take(count).map(|&slot| format!("{:#x}", guest.cpu.get(slot))).collect();
    let result = match result {
        Some(Completion::Returned(Ok(result))) => format!("Success({result:#x})"),
        Some(Completion::Returned(Err(error))) => {
            format!("Failure({error:#x}): {}", std::io::Error::from_raw_os_error(error))
        }
        Some(Completion::NotStarted | Completion::Restartable) => "interrupted by a signal".into(),
        Some(Completion::InVforkParent { .. }) | None => "no result yet".into(),
    };
    format!(
        "SYSCALL[{},{thread}]({number}) sys_{name} ( {} ) --> {result}",
        report::process_id(),
        arguments.join(", ")
    )
}

pub fn signal(guest: &Guest, thread: u32, info: SignalInfo, handler: u64) -> String {
    let action = match handler as usize {
        libc::SIG_DFL => "default action".into(),
        libc::SIG_IGN => "ignored".into(),
        _ => format!("handler {handler:#x}"),
    };
    let (number, code, pc) = (info.number(), info.code(), guest.cpu.rip);
    format!(
        "signal {number} ({}), code {code}, reaches thread {thread} at {pc:#x}: {action}",
        signal_name(number)
    )
}
