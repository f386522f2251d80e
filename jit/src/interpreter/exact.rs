//! The exact interpreter: its accesses to memory, with their findings and faults.
//!
//! It tests every access, even one that a pass has proved addressable, and so is the plain twin of those proofs.

use crate::host::{float_mode, x87_unit};
use crate::{Hooks, semantics};
use cpu::cpuid::Model;
use cpu::flags::Condition;
use cpu::ir::{Op, Width};
use cpu::{Origin, SlotSet, Value, VectorValue};
use shadow::layout::in_window;
use shadow::rules::{self, Integers};
use shadow::{Access, Fault, Finding, Guest, UndoLog};
use std::ops::Range;

/// Why an instruction did not complete.
#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub enum Interruption {
    Fault(Fault),
    /// The code is no longer what was lifted.
    StaleCode,
    /// Another process got between the load and the store of a locked instruction.
    Contended,
    /// A debugger has stopped the engine, before the instruction's operations or after them.
    Paused {
        has_run: bool,
    },
}

impl From<Fault> for Interruption {
    fn from(fault: Fault) -> Self {
        Interruption::Fault(fault)
    }
}

/// Runs instructions one at a time.
pub struct Executor<'a> {
    pub guest: &'a mut Guest,
    pub hooks: &'a mut dyn Hooks,
    pub model: Model,
    /// Whether the hooks, or else `undo`, are told of accesses.
    pub is_watching: bool,
    /// Present in a trial run. An access that it refuses is a fault.
    pub undo: Option<&'a mut UndoLog>,
    /// Whether the last instruction accessed memory with undefined bits.
    pub met_undefined_memory: bool,
    /// Whether it drew a finding.
    pub has_reported: bool,
    /// Whether it checked a tagged pointer, or guarded a store that may be to the stack.
    pub has_accessed_variable: bool,
    /// Whether its access has been reported as out of bounds. It then reads defined bytes, and draws no more reports.
    pub(super) is_out_of_bounds: bool,
    /// Whether anything has been reported, or anything watched has been accessed.
    pub found: bool,
    /// What compiled code has just met. Meeting it again would cost another signal.
    pub known_fault: Option<Fault>,
    /// The address of the running block.
    pub(super) block: u64,
    pub(super) integers: Integers,
}

impl<'a> Executor<'a> {
    pub fn new(guest: &'a mut Guest, hooks: &'a mut dyn Hooks, model: Model, is_watching: bool) -> Self {
        Executor {
            guest,
            hooks,
            model,
            is_watching,
            undo: None,
            met_undefined_memory: false,
            has_reported: false,
            has_accessed_variable: false,
            is_out_of_bounds: false,
            found: false,
            known_fault: None,
            block: 0,
            integers: Integers,
        }
    }

    /// Runs the operations of the instruction at `Cpu::rip`, in the block that starts at `block`.
    pub fn run_instruction(&mut self, ops: &[Op], block: u64) -> Result<(), Interruption> {
        (self.met_undefined_memory, self.has_reported, self.block) = (false, false, block);
        (self.has_accessed_variable, self.is_out_of_bounds) = (false, false);
        loop {
            match ops.iter().try_for_each(|op| semantics::run(self, op)) {
                Err(Interruption::Contended) => {}
                Ok(()) if self.take_stop_request() => return Err(Interruption::Paused { has_run: true }),
                done => return done,
            }
        }
    }

    #[cold]
    pub fn report(&mut self, finding: Finding) {
        // Writing a report may do floating point of its own.
        float_mode::fold_flags(self.guest.cpu);
        x87_unit::reclaim(&mut self.guest.cpu.x87);
        float_mode::suspended(|| self.hooks.finding(self.guest, finding));
        (self.found, self.has_reported) = (true, true);
    }

    /// Whether a finding since the last call has asked the engine to stop.
    #[inline]
    pub fn take_stop_request(&mut self) -> bool {
        std::mem::take(&mut self.found) && self.hooks.stop_requested()
    }

    /// Reports a value that forms an address or a jump target, if it has undefined bits.
    #[inline]
    pub fn require_defined(&mut self, value: Value) {
        if value.undefined != 0 {
            self.report(Finding::UndefinedValue {
                size: 8,
                undefined: value.undefined,
                origin: value.origin(),
            });
        }
    }

    /// Reports a value that decides what runs next, if it has undefined bits.
    #[inline]
    pub fn require_decided(&mut self, value: Value) {
        if value.undefined != 0 {
            self.report(Finding::UndefinedCondition { undefined: value.undefined, origin: value.origin() });
        }
    }

    /// A condition as 1 or 0, with its shadow.
    pub(super) fn test_flags(&self, condition: Condition) -> Value {
        let cpu = &*self.guest.cpu;
        let (bits, are_defined) = (condition.holds(cpu).into(), (cpu.undefined & SlotSet::FLAGS).is_empty());
        match (!are_defined).then(|| rules::flags::undecided_by(cpu, condition.test)).flatten() {
            Some(culprit) => Value { bits, undefined: 1, origins: culprit.origin().into() },
            None => Value::defined(bits),
        }
    }

    /// Reports a branch that undefined bits decide. The flags then count as defined, so that the
    /// next branch on them is not reported too.
    pub fn check_branch(&mut self, condition: Condition) {
        if let Some(culprit) = rules::flags::undecided_by(self.guest.cpu, condition.test) {
            self.report(Finding::UndefinedCondition {
                undefined: culprit.undefined,
                origin: culprit.origin(),
            });
            self.guest.cpu.undefined &= !SlotSet::FLAGS;
        }
    }

    #[inline]
    pub(super) fn check_access(&mut self, access: Access, address: u64, size: u64, write: bool) {
        if access == Access::Invalid && !self.is_out_of_bounds {
            self.report(Finding::InvalidAccess { address, size, write });
        }
    }

    #[inline]
    pub(super) fn note_memory(&mut self, address: u64, size: u64) {
        self.met_undefined_memory |= self.guest.memory.first_undefined(address, size).is_some();
    }

    #[inline(always)]
    pub(super) fn announce(&mut self, address: u64, size: u64, write: bool) -> Result<(), Fault> {
        if self.is_watching {
            let bytes = address..address.saturating_add(size);
            match &mut self.undo {
                Some(undo) => undo.before_access(&self.guest.memory, bytes, write)?,
                None => self.found |= self.hooks.access(self.guest, bytes, write),
            }
        }
        Ok(())
    }

    /// Call before stack may be made undefined.
    #[inline(always)]
    pub(super) fn announce_undefining(
        &mut self,
        bytes: impl FnOnce(&Guest) -> Range<u64>,
    ) -> Result<(), Fault> {
        self.undo
            .as_mut()
            .map_or(Ok(()), |undo| undo.before_undefining(&self.guest.memory, bytes(self.guest)))
    }

    /// What a branch decided counts as used once it is stored outside the stack.
    #[inline(always)]
    fn check_escape(&mut self, address: u64, undefined: &[u8], origins: &[Origin]) {
        if let Some(origin) =
            self.guest.escaping_branch(address, undefined, origins).filter(|_| self.undo.is_none())
        {
            self.report(Finding::Escape { origin });
        }
    }

    #[inline(always)]
    fn foresee_fault(&self, start: u64, width: Width, is_store: bool) -> Result<(), Fault> {
        match self.known_fault {
            Some(fault @ Fault::Page { address, write, mapped: true })
                if (address, write) == (start, is_store) && in_window(start, width.bytes()) =>
            {
                Err(fault)
            }
            _ => Ok(()),
        }
    }

    /// A load by the instruction, checked and reported.
    #[inline]
    pub(super) fn load(&mut self, address: u64, width: Width) -> Result<Value, Fault> {
        self.announce(address, width.bytes(), false)?;
        let (value, access) = self
            .foresee_fault(address, width, false)
            .and_then(|()| self.guest.load(address, width))
            .map_err(|fault| self.faulted(fault, address, width.bytes(), false))?;
        self.met_undefined_memory |= value.undefined != 0 || access == Access::Invalid;
        self.check_access(access, address, width.bytes(), false);
        Ok(if self.is_out_of_bounds { Value::defined(value.bits) } else { value })
    }

    #[inline]
    pub(super) fn store(&mut self, address: u64, width: Width, value: Value) -> Result<(), Fault> {
        self.announce(address, width.bytes(), true)?;
        self.note_memory(address, width.bytes());
        self.check_escape(address, &(value.undefined & width.mask()).to_le_bytes(), &value.origins.halves());
        let access = self
            .foresee_fault(address, width, true)
            .and_then(|()| self.guest.store(address, width, value))
            .map_err(|fault| self.faulted(fault, address, width.bytes(), true))?;
        self.check_access(access, address, width.bytes(), true);
        Ok(())
    }

    /// The shadow's part of a store whose data is in place.
    pub(super) fn finish_atomic_store(&mut self, address: u64, width: Width, value: Value) {
        let access = self.guest.mark_stored(address, width, value);
        self.check_access(access, address, width.bytes(), true);
    }

    /// Loads up to 64 bytes, checked and reported. The rest of the result is a defined zero.
    #[inline(always)]
    pub(super) fn load_bytes(&mut self, address: u64, bytes: usize) -> Result<VectorValue, Fault> {
        let (mut value, size) = (VectorValue::default(), bytes as u64);
        self.announce(address, size, false)?;
        self.note_memory(address, size);
        let loaded = self.guest.load_bytes(address, bytes, &mut value);
        let access = loaded.map_err(|fault| self.faulted(fault, address, size, false))?;
        self.check_access(access, address, size, false);
        Ok(if self.is_out_of_bounds { VectorValue::defined(value.bits) } else { value })
    }

    /// Stores the low `bytes` of a value, checked and reported.
    #[inline(always)]
    pub(super) fn store_bytes(
        &mut self,
        address: u64,
        bytes: usize,
        value: &VectorValue,
    ) -> Result<(), Fault> {
        let size = bytes as u64;
        self.announce(address, size, true)?;
        self.check_escape(address, &value.undefined.0[..bytes], &value.origins);
        self.note_memory(address, size);
        let stored = self.guest.store_bytes(address, bytes, value);
        let access = stored.map_err(|fault| self.faulted(fault, address, size, true))?;
        self.check_access(access, address, size, true);
        Ok(())
    }

    /// An access to unmapped memory is a bug even if the guest survives it. Protected pages are
    /// not reported, since programs use their faults on purpose.
    #[cold]
    pub(super) fn faulted(&mut self, fault: Fault, address: u64, size: u64, write: bool) -> Fault {
        if matches!(fault, Fault::Page { mapped: false, .. } | Fault::Protection) && !self.is_out_of_bounds {
            self.report(Finding::InvalidAccess { address, size, write });
        }
        fault
    }
}
