//! Runs a program on the host's processor, at the guest's own addresses.
//!
//! A signal handler swaps the test's registers for the program's. The program ends in a second
//! signal, a breakpoint or its own fault, and the handler swaps them back.
#![allow(unsafe_code)]

use crate::state::*;
use crate::state::{FS_BASE, GS_BASE};
use libc::*;
use std::arch::asm;
use std::arch::x86_64::__cpuid_count;
use std::ops::Range;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicPtr, Ordering::Relaxed};

const SIGNALS: [c_int; 5] = [SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGTRAP];
#[rustfmt::skip]
const GENERAL: [c_int; 18] = [
    REG_RAX, REG_RCX, REG_RDX, REG_RBX, REG_RSP, REG_RBP, REG_RSI, REG_RDI,
    REG_R8, REG_R9, REG_R10, REG_R11, REG_R12, REG_R13, REG_R14, REG_R15, REG_EFL, REG_RIP,
];
/// The parts of the legacy image that hold registers.
const LEGACY: [Range<usize>; 2] = [IMAGE..X87_TAGS + 1, MXCSR..MXCSR + 4];

struct Host {
    earlier: [sigaction; 5],
    /// Each component that the host has, with its offset in the host's image.
    components: Vec<(u32, Range<usize>, usize)>,
}

/// The registers that are not running, and the signals so far.
struct Exchange<'a> {
    state: &'a mut State,
    last: Ending,
    signals: u32,
}

static HOST: OnceLock<Host> = OnceLock::new();
static EXCHANGE: AtomicPtr<Exchange> = AtomicPtr::new(std::ptr::null_mut());

/// Maps the test's pages, and takes over the signals from the emulator's handler.
pub fn prepare() {
    let pages = [
        (CODE, PROT_READ | PROT_WRITE | PROT_EXEC),
        (DATA - PAGE as u64, PROT_READ),
        (DATA, PROT_READ | PROT_WRITE),
    ];
    let stack = Vec::leak(vec![0u8; 1 << 20]);
    // SAFETY: nothing is replaced by the mappings, the stack is never freed, all zeros is a valid
    // `sigaction`, and `handle` has the SA_SIGINFO signature.
    let earlier = unsafe {
        for (start, protection) in pages {
            assert_eq!(
                mmap(start as _, PAGE, protection, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE, -1, 0)
                    as u64,
                start
            );
        }
        sigaltstack(
            &stack_t { ss_sp: stack.as_mut_ptr().cast(), ss_flags: 0, ss_size: stack.len() },
            std::ptr::null_mut(),
        );
        SIGNALS.map(|signal| {
            let (mut action, mut earlier): (sigaction, sigaction) = std::mem::zeroed();
            (action.sa_sigaction, action.sa_flags) =
                (handle as *const () as usize, SA_SIGINFO | SA_ONSTACK | SA_NODEFER);
            sigaction(signal, &action, &mut earlier);
            earlier
        })
    };
    let present = EXTENDED.into_iter().filter(|component| component.0 == 2 || has_wide_registers());
    let components =
        present.map(|(number, places)| (number, places, __cpuid_count(0xd, number).ebx as usize)).collect();
    HOST.get_or_init(|| Host { earlier, components });
}

pub fn has_wide_registers() -> bool {
    is_x86_feature_detected!("avx512f")
}

pub fn run(before: &State) -> (State, Ending) {
    let mut state = before.clone();
    let mut exchange = Exchange { state: &mut state, last: Ending { signal: 0, address: None }, signals: 0 };
    // SAFETY: the page of data is mapped and nothing borrows it. The handler resumes after `ud2`
    // with every register as it was, and the caller has seen the program keep to the test's pages.
    unsafe {
        std::ptr::copy_nonoverlapping(before.0[MEMORY..].as_ptr(), DATA as *mut u8, PAGE);
        EXCHANGE.store((&raw mut exchange).cast(), Relaxed);
        asm!("pushfq", "ud2", "popfq");
        EXCHANGE.store(std::ptr::null_mut(), Relaxed);
        std::ptr::copy_nonoverlapping(DATA as *const u8, exchange.state.0[MEMORY..].as_mut_ptr(), PAGE);
    }
    let ending = exchange.last;
    const RESUME: u64 = 1 << 16;
    state.set_word(FLAGS, state.word(FLAGS) & !RESUME);
    (state, ending)
}

/// It must not touch thread-local storage, because the program has its own FS base.
extern "C" fn handle(signal: c_int, info: *mut siginfo_t, context: *mut c_void) {
    // A program's `popf` can turn on alignment checks, and Linux leaves them on for a handler.
    // SAFETY: only that flag changes, and the interrupted code's flags are in the context.
    unsafe { asm!("pushfq", "btr qword ptr [rsp], 18", "popfq") };
    let host = HOST.get().expect("it is set before any signal");
    // SAFETY: `run` is waiting in its assembly whenever the pointer is set.
    let Some(exchange) = (unsafe { EXCHANGE.load(Relaxed).as_mut() }) else {
        let earlier =
            host.earlier[SIGNALS.iter().position(|&handled| handled == signal).unwrap_or(0)].sa_sigaction;
        // SAFETY: the emulator's handlers have this signature.
        return match unsafe {
            std::mem::transmute::<usize, Option<extern "C" fn(c_int, *mut siginfo_t, *mut c_void)>>(earlier)
        } {
            Some(earlier) => earlier(signal, info, context),
            None => std::process::abort(),
        };
    };
    // SAFETY: the kernel passes valid pointers.
    let (address, context) =
        unsafe { ((*info).si_addr() as u64, &mut (*context.cast::<ucontext_t>()).uc_mcontext) };
    const PAGE_FAULT: i64 = 14;
    exchange.last =
        Ending { signal, address: (context.gregs[REG_TRAPNO as usize] == PAGE_FAULT).then_some(address) };
    exchange.signals += 1;
    if exchange.signals == 1 {
        context.gregs[REG_RIP as usize] += 2;
    }
    swap(host, exchange.state, context);
}

fn swap(host: &Host, state: &mut State, context: &mut mcontext_t) {
    for (place, register) in (0..).step_by(8).zip(GENERAL) {
        let running = std::mem::replace(&mut context.gregs[register as usize], state.word(place) as i64);
        state.set_word(place, running as u64);
    }
    let size = host.components.iter().map(|(_, places, offset)| offset + places.len()).max().unwrap_or(0);
    // SAFETY: the frame holds a standard image of every component that the host has.
    let image = unsafe { std::slice::from_raw_parts_mut(context.fpregs.cast::<u8>(), size) };
    for places in LEGACY.into_iter().chain([X87_STACK..XMM + 256; 1]) {
        image[places.start - IMAGE..places.end - IMAGE].swap_with_slice(&mut state.0[places]);
    }
    const IN_USE: usize = 512;
    for (number, places, offset) in &host.components {
        let part = &mut image[*offset..][..places.len()];
        part.swap_with_slice(&mut state.0[places.clone()]);
        if image[IN_USE] >> number & 1 == 0 {
            state.0[places.clone()].fill(0);
        }
        image[IN_USE] |= 3 | 1 << number;
    }
    let (fs, gs): (u64, u64);
    // SAFETY: the handler uses neither base, and the next swap restores them.
    unsafe {
        asm!("rdfsbase {}", "rdgsbase {}", out(reg) fs, out(reg) gs);
        asm!("mov ds, {0:e}", "mov es, {0:e}", "mov fs, {0:e}", "mov gs, {0:e}", in(reg) 0);
        asm!("wrfsbase {}", "wrgsbase {}", in(reg) state.word(FS_BASE), in(reg) state.word(GS_BASE));
    }
    state.set_word(FS_BASE, fs);
    state.set_word(GS_BASE, gs);
}
