//! The code between Rust and compiled code.
//!
//! That takes its guest address in RDI, and gives the address returned to in RAX. It keeps only RSP,
//! and `V_PLANE` in RBP.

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
        "push rbp", "push rbx", "push r12", "push r13", "push r14", "push r15", "push rax",
        "mov rbp, {base}", "call rsi",
        "pop rcx", "pop r15", "pop r14", "pop r13", "pop r12", "pop rbx", "pop rbp", "ret",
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
                "2:", "mov rdi, rax", "jmp rdx",
                function = sym entry::$name,
            )
        }
    };
}

continuing!(interpret:);
continuing!(intercept:);
continuing!(resume:);
continuing!(warm:);
continuing!(give_up: "mov edi, r13d", "shr edi, 8", "movzx esi, r13b");

/// Entered from a trap in a region, whose frame it drops.
#[unsafe(naked)]
pub unsafe extern "sysv64" fn leave_trapped() {
    naked_asm!("call {}", "add rsp, rax", "jmp {}", sym entry::trapped_frame_bytes, sym resume)
}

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
