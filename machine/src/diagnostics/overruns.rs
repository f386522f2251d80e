//! Reports accesses outside a variable, to a dead one, or over a return address.

use loader::CodeAddress;
use report::{Address, AddressInfo, Details, ErrorKind};
use shadow::Guest;
use shadow::heap::StackId;
use shadow::tags::{Suspect, Verdict};

use super::Diagnostics;
use crate::bounds::{Extent, Violation};

impl Diagnostics {
    /// The variable that holds `start`, if `length` bytes from there overrun it.
    pub fn overrun(&mut self, guest: &Guest, start: u64, length: u64) -> Option<Extent> {
        let extent = self.bounds.overrun(guest, &mut self.tracer.objects, start, length)?;
        (!self.is_ignored(extent.range.end)).then_some(extent)
    }

    /// `stack` is that of the call, if its frames may have been overwritten since.
    pub fn report_overrun(
        &mut self,
        guest: &mut Guest,
        kind: ErrorKind,
        extent: &Extent,
        stack: Option<StackId>,
    ) {
        let violation =
            Violation::Variable { address: extent.range.end, extent: extent.clone(), death: None };
        self.report_violation(guest, kind, violation, stack);
    }

    pub fn judge(&mut self, guest: &mut Guest, suspect @ Suspect { size, write, .. }: Suspect) -> Verdict {
        match self.bounds.judge(guest, &mut self.tracer.objects, suspect) {
            Ok(violation) => {
                self.report_violation(guest, access_kind(size, write), violation, None);
                Verdict::Guilty
            }
            Err(verdict) => verdict,
        }
    }

    pub fn report_violation(
        &mut self,
        guest: &mut Guest,
        kind: ErrorKind,
        violation: Violation,
        stack: Option<StackId>,
    ) {
        let (address, stack) = (violation.address(), stack.unwrap_or_else(|| self.stack_id(guest)));
        if self.is_ignored(address) {
            return;
        }
        self.report_from(guest, Some(stack), kind, |error| {
            let (frames, objects) = (error.guest.memory.heap.stacks.frames(stack), &error.tracer.objects);
            let place = match violation {
                Violation::Variable { extent, death, .. } => extent.describe(
                    address,
                    death,
                    objects,
                    frames.iter().map(|&frame| CodeAddress(frame).address()),
                ),
                Violation::ReturnAddress { frame, .. } => {
                    let symbol = objects.of(frame).and_then(|object| object.symbol_at(frame.address()));
                    let name = symbol.map(|symbol| String::from_utf8_lossy(symbol.name()).into_owned());
                    AddressInfo::ReturnAddress {
                        function: name.map(|name| loader::demangle(&name).unwrap_or(name)),
                    }
                }
            };
            Details { address: Some(Address { address, place }), ..Details::default() }
        });
    }
}

pub fn access_kind(size: u64, write: bool) -> ErrorKind {
    if write { ErrorKind::InvalidWrite { size } } else { ErrorKind::InvalidRead { size } }
}
