//! One call of a replaced function: its arguments, and its reports.

use cpu::{Origin, OriginPair, Slot, Value};
use jit::Outcome;
use report::{Details, ErrorKind};
use shadow::heap::StackId;
use shadow::{Fault, Finding, Guest};

use super::runtime::Runtime;
use crate::diagnostics::Diagnostics;

pub(super) const ARGUMENTS: [Slot; 4] = [Slot::RDI, Slot::RSI, Slot::RDX, Slot::RCX];

/// How a replaced function ends without returning a defined result.
#[derive(Clone, Copy, Debug)]
pub(super) enum Exit {
    Fault(Fault),
    /// The guest's own function takes the call.
    Decline,
    /// Another of the guest's functions takes the call.
    Jump(u64),
    /// A comparison returns this `int`, which is surely not zero, but whose sign is undefined.
    UndefinedSign(u32, Origin),
}

impl From<Fault> for Exit {
    fn from(fault: Fault) -> Exit {
        Exit::Fault(fault)
    }
}

pub(super) type Returned = Result<u64, Exit>;
pub(super) type Replacement = fn(&mut Call) -> Returned;

/// A place where a function is replaced.
#[derive(Clone, Copy)]
pub(super) struct Intercept {
    /// The function's first instruction.
    pub(super) address: u64,
    pub(super) name: &'static str,
    pub(super) run: Replacement,
    /// The function's library has other ways to allocate, so it may be given blocks that are not ours.
    pub(super) has_foreign_blocks: bool,
    /// The function's own code runs whenever there is something to report.
    pub(super) is_only_watched: bool,
}

pub(super) struct Call<'a> {
    pub(super) guest: &'a mut Guest,
    pub(super) diagnostics: &'a mut Diagnostics,
    pub(super) runtime: &'a mut Runtime,
    pub(super) intercept: &'a Intercept,
    /// The invalid read and the invalid write that this call reported last.
    pub(super) last_invalid: [Option<u64>; 2],
}

impl Call<'_> {
    /// An argument that is only copied, or is checked elsewhere.
    #[inline(always)]
    pub(super) fn unchecked(&self, argument: usize) -> Value {
        self.guest.cpu.read(ARGUMENTS[argument])
    }

    /// An argument that is used as an address.
    #[inline(always)]
    pub(super) fn pointer(&mut self, argument: usize) -> u64 {
        self.checked(argument, u64::MAX, true)
    }

    /// An argument that decides what the function does.
    #[inline(always)]
    pub(super) fn number(&mut self, argument: usize) -> u64 {
        self.checked(argument, u64::MAX, false)
    }

    /// The low `W` bytes of an argument that decides what the function does.
    #[inline(always)]
    pub(super) fn character<const W: usize>(&mut self, argument: usize) -> u32 {
        self.checked(argument, u64::MAX >> (64 - 8 * W), false) as u32
    }

    #[inline(always)]
    fn checked(&mut self, argument: usize, mask: u64, is_address: bool) -> u64 {
        let slot = ARGUMENTS[argument];
        if self.guest.cpu.undefined.has_scalar(slot) {
            self.report_argument(slot, mask, is_address);
        }
        self.guest.cpu.get(slot) & mask
    }

    #[cold]
    fn report_argument(&mut self, slot: Slot, mask: u64, is_address: bool) {
        let value = self.guest.cpu.read(slot);
        let (undefined, origin) = (value.undefined & mask, value.origin());
        if undefined != 0 && is_address {
            self.diagnostics.finding(self.guest, Finding::UndefinedValue { size: 8, undefined, origin });
        } else if undefined != 0 {
            self.report_condition(undefined, origin);
        }
    }

    #[cold]
    pub(super) fn end_with(&mut self, exit: Exit) -> Outcome {
        match exit {
            Exit::UndefinedSign(order, origin) => {
                let origins = OriginPair::new(origin, origin);
                self.guest.cpu.write(Slot::RAX, Value { bits: order.into(), undefined: 1 << 31, origins });
                Outcome::Return
            }
            Exit::Decline => Outcome::RunOriginal,
            Exit::Jump(target) => Outcome::Jump(target),
            Exit::Fault(fault) => {
                if let (Fault::Page { address, write, mapped: false }, [None, None]) =
                    (fault, self.last_invalid)
                {
                    self.diagnostics.finding(self.guest, Finding::InvalidAccess { address, size: 1, write });
                }
                Outcome::Fault(fault)
            }
        }
    }

    #[inline(always)]
    pub(super) fn stack(&mut self) -> StackId {
        self.diagnostics.stack_id(self.guest)
    }

    #[cold]
    pub(super) fn report_condition(&mut self, undefined: u64, origin: Origin) {
        self.diagnostics.finding(self.guest, Finding::UndefinedCondition { undefined, origin });
    }

    #[cold]
    pub(super) fn report(&mut self, kind: ErrorKind) {
        self.diagnostics.report(self.guest, kind, |_| Details::default());
    }

    #[cold]
    pub(super) fn report_address(&mut self, kind: ErrorKind, address: u64) {
        self.diagnostics.report_address(self.guest, kind, address);
    }
}
