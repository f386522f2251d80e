//! Client requests that call the guest's own code: a wrapper's call of its target, and `VALGRIND_NON_SIMD_CALL`.

use cpu::ir::Width;
use cpu::{Cpu, Slot};
use shadow::layout::RED_ZONE;

use crate::run::Machine;

/// The last byte of each marker that wrappers use.
const GET_TARGET: u64 = 0xc9;
const CALL_TARGET: u64 = 0xd2;

const NON_SIMD_CALLS: std::ops::RangeInclusive<u64> = 0x1101..=0x1104;
/// Such a call returns here. Nothing can be mapped so low, so the engine stops.
pub(super) const UNCHECKED_RETURN: u64 = 0x810;

/// Each `VALGRIND_NON_SIMD_CALL` under way: its thread, and the registers to go on with.
#[derive(Default)]
pub(super) struct UncheckedCalls(Vec<(u32, Box<Cpu>)>);

impl Machine {
    /// Acts on the marker that ends at RIP, if it is one of these, and says whether it was.
    pub(super) fn make_requested_call(&mut self) -> bool {
        let (cpu, thread) = (&mut *self.guest.cpu, self.checker.diagnostics.process.thread);
        let (pointer, after) = (cpu.get(Slot::RSP), cpu.rip);
        match self.guest.memory.read(after - 1, Width::W8) {
            Ok(GET_TARGET) => cpu.set(Slot::RAX, self.checker.interceptor.wrapped_function(thread, pointer)),
            Ok(CALL_TARGET) => {
                let (target, frame) = (cpu.get(Slot::RAX), pointer.wrapping_sub(8));
                self.checker.interceptor.bypass_wrapper(target, frame);
                self.enter_function(target, frame, after);
            }
            _ => {
                return self.checker.diagnostics.options.guest_model.wraps_functions
                    && self.call_unchecked(thread);
            }
        }
        true
    }

    /// Valgrind runs the function on the real processor. Here it is emulated, with its reports off.
    fn call_unchecked(&mut self, thread: u32) -> bool {
        let request = self.guest.cpu.get(Slot::RAX);
        let word =
            |index: u64| self.guest.memory.read(request.wrapping_add(8 * index), Width::W64).unwrap_or(0);
        let [code, function, arguments @ ..] = [0, 1, 2, 3, 4].map(word);
        if !NON_SIMD_CALLS.contains(&code) || function == 0 {
            return false;
        }
        self.unchecked_calls.0.push((thread, Box::new(self.guest.cpu.clone())));
        self.checker.diagnostics.silence_thread(true);
        self.guest.cpu.set(Slot::RDI, thread.into());
        for (register, argument) in [Slot::RSI, Slot::RDX, Slot::RCX].into_iter().zip(arguments) {
            self.guest.cpu.set(register, argument);
        }
        let frame = (self.guest.cpu.get(Slot::RSP).wrapping_sub(RED_ZONE) & !15).wrapping_sub(8);
        self.enter_function(function, frame, UNCHECKED_RETURN);
        true
    }

    fn enter_function(&mut self, function: u64, frame: u64, return_address: u64) {
        match self.guest.memory.write(frame, &return_address.to_le_bytes()) {
            Ok(()) => {
                self.guest.cpu.set(Slot::RSP, frame);
                self.guest.cpu.rip = function;
            }
            Err(fault) => {
                self.fault(fault);
                // The stack may have grown.
                if self.guest.memory.bytes_mut(frame, 8).is_ok() {
                    self.enter_function(function, frame, return_address);
                }
            }
        }
    }

    /// Ends the running thread's innermost `VALGRIND_NON_SIMD_CALL`, and says whether it had one.
    pub(super) fn return_from_unchecked_call(&mut self) -> bool {
        let (calls, thread) = (&mut self.unchecked_calls.0, self.checker.diagnostics.process.thread);
        let Some(innermost) = calls.iter().rposition(|call| call.0 == thread) else { return false };
        let (_, mut resumed) = calls.remove(innermost);
        let cpu = &mut *self.guest.cpu;
        resumed.set(Slot::RDX, cpu.get(Slot::RAX));
        (resumed.ticks_left, resumed.stack) = (cpu.ticks_left, cpu.stack);
        *cpu = *resumed;
        self.checker.diagnostics.silence_thread(false);
        true
    }
}
