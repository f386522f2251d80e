//! Makes a panic read as what it is: shadowemu's fault, not the guest's.

use std::io::Write;

use kernel_shim::Ending;
use shadow::Guest;

/// As `env` and `timeout` use it: the wrapper failed, rather than the program.
const OWN_FAILURE: i32 = 125;

/// Call on the thread that runs the guest. Panics on other threads are left to their owners.
#[allow(unsafe_code)]
pub fn explain_panics(guest: &Guest) {
    let rip = (&raw const guest.cpu.rip).expose_provenance();
    let guest_thread = std::thread::current().id();
    let print_panic = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        print_panic(panic);
        if std::thread::current().id() == guest_thread {
            // SAFETY: the registers stay mapped at one address until the process ends, and only this
            // thread writes them. No reference to them is used again, since the hook does not return.
            let rip = unsafe { std::ptr::with_exposed_provenance::<u64>(rip).read_volatile() };
            let _ = writeln!(
                std::io::stderr(),
                "shadowemu: internal error near guest address {rip:#x}, in process {}.\n\
                 shadowemu: This is a bug in shadowemu, not in your program. --engine=interpreter may avoid it.",
                std::process::id()
            );
            Ending::Exited(OWN_FAILURE).carry_out();
        }
    }));
}
