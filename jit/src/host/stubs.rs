//! The code between Rust and regions or templates.
//!
//! Those take their guest address in RDI, give the address returned to in RAX, and keep only RBP and
//! RSP. A template may also expect `V_PLANE` in RBX.

use super::{entry, helpers};
use shadow::layout::V_PLANE;
use std::arch::naked_asm;

/// Only generated code can call one.
pub type Stub = unsafe extern "sysv64" fn();

pub fn address(stub: Stub) -> u64 {
    stub as usize as u64
}

#[unsafe(naked)]
pub(super) unsafe extern "sysv64" fn enter(pc: u64, code: u64) -> u64 {
    naked_asm!(
        "push rbx", "push r12", "push r13", "push r14", "push r15",
        "mov rbx, {base}", "call rsi",
        "pop r15", "pop r14", "pop r13", "pop r12", "pop rbx", "ret",
        base = const V_PLANE,
    )
}

/// Stands in for a region: calls Rust, and then jumps to the code that it gives, or returns.
macro_rules! continuing {
    ($(#[$doc:meta])* $name:ident: $($setup:literal),*) => {
        $(#[$doc])*
        #[unsafe(naked)]
        pub unsafe extern "sysv64" fn $name() {
            naked_asm!(
                $($setup,)* "push rax", "call {function}", "pop rcx", "test rdx, rdx", "jnz 2f", "ret",
                "2:", "mov rdi, rax", "mov rbx, {base}", "jmp rdx",
                function = sym entry::$name, base = const V_PLANE,
            )
        }
    };
}

continuing! {
    /// For an address that has no code.
    interpret:
}
continuing! {
    /// For a region's way out.
    resume:
}
continuing! {
    /// For a template that has gathered heat.
    warm:
}
continuing! {
    /// For the template's marked operation and what follows it.
    give_up: "mov edi, r12d", "movzx esi, r13b"
}

/// Called by a template: calls Rust, and sets ZF if the answer is no.
macro_rules! calling {
    ($(#[$doc:meta])* $module:ident::$name:ident: $($setup:literal),*) => {
        $(#[$doc])*
        #[unsafe(naked)]
        pub unsafe extern "sysv64" fn $name() {
            naked_asm!($($setup,)* "call {}", "test al, al", "ret", sym $module::$name)
        }
    };
}

calling! {
    /// Runs the marked operation.
    entry::step: "mov edi, r12d", "movzx esi, r13b"
}
calling! {
    /// Whether the block's branch is taken.
    entry::branch: "mov edi, r12d"
}
calling! {
    /// Stores RCX at RAX, over undefined bytes. RDX is the width.
    helpers::initialise: "mov rdi, rax", "mov rsi, rcx"
}
calling! {
    /// Gives RCX bytes at RAX the origins from RDX.
    helpers::number_frame: "mov rdi, rax", "mov rsi, rcx"
}
calling!(helpers::release_stack:);
