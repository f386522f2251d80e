//! Segment registers and their descriptors.

use super::Executor;
use cpu::ir::{DescriptorQuery, SegmentOp};
use cpu::segments::{self, descriptor};
use cpu::{Slot, Value};
use shadow::Fault;

const CS: u8 = 1;
const SS: u8 = 2;
const FS: u8 = 4;
const GS: u8 = 5;

impl Executor<'_> {
    pub(super) fn run_segment(&mut self, op: SegmentOp) -> Result<(), Fault> {
        match op {
            SegmentOp::Read { dst, register } => {
                let cpu = &mut *self.guest.cpu;
                cpu.set(dst, cpu.selectors[usize::from(register)].into());
            }
            SegmentOp::Load { register, selector } => {
                let (selector, cpu) = (self.selector_in(selector), &mut *self.guest.cpu);
                match register {
                    CS if selector == segments::CODE => {}
                    CS if selector == segments::CODE_32 => return Err(Fault::Unsupported),
                    SS if selector == segments::DATA => {}
                    CS | SS => return Err(Fault::Protection),
                    _ if selector > 3 && descriptor(selector).is_none() => return Err(Fault::Protection),
                    FS => cpu.set(Slot::FS_BASE, 0),
                    GS => cpu.set(Slot::GS_BASE, 0),
                    _ => {}
                }
                cpu.selectors[usize::from(register)] = selector;
            }
            SegmentOp::Query { query, selector, answer, found } => {
                let value = descriptor(self.selector_in(selector)).and_then(|descriptor| match query {
                    DescriptorQuery::Rights | DescriptorQuery::Readable => Some(descriptor.rights),
                    DescriptorQuery::Limit => Some(descriptor.limit),
                    DescriptorQuery::Writable => descriptor.writable.then_some(0),
                });
                self.guest.cpu.set(answer, value.unwrap_or(0).into());
                self.guest.cpu.set(found, value.is_some().into());
            }
        }
        Ok(())
    }

    /// A selector is an index into a table, so undefined bits in it are reported.
    fn selector_in(&mut self, slot: Slot) -> u16 {
        let value = self.guest.cpu.read(slot);
        self.require_defined(Value { undefined: value.undefined & 0xffff, ..value });
        value.bits as u16
    }
}
