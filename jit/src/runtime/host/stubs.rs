//! The code between Rust and compiled code.
//!
//! That takes its guest address in RDI, gives the address returned to in RAX, and keeps only RBP and
//! RSP. Baseline code may also expect `V_PLANE` in RBX.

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

/// Entered as a region is: calls Rust, and then jumps to the code that it gives, or returns.
macro_rules! continuing {
    ($name:ident: $($setup:literal),*) => {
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

continuing!(interpret:);
continuing!(intercept:);
continuing!(resume:);
continuing!(warm:);
continuing!(give_up: "mov edi, r13d", "shr edi, 8", "movzx esi, r13b");

/// Called by baseline code: calls Rust, and sets ZF if the answer is no.
macro_rules! calling {
    ($module:ident::$name:ident: $($setup:literal),*) => {
        #[unsafe(naked)]
        pub unsafe extern "sysv64" fn $name() {
            naked_asm!($($setup,)* "call {}", "test al, al", "ret", sym $module::$name)
        }
    };
}

calling!(entry::step: "mov edi, r13d", "shr edi, 8", "movzx esi, r13b");
calling!(entry::branch: "mov edi, r13d", "shr edi, 8");
calling!(helpers::initialise: "mov rdi, rax", "mov rsi, rcx");
calling!(helpers::number_frame: "mov rdi, rax", "mov rsi, rcx");
calling!(helpers::release_stack:);
