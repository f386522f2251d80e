//! Saves, restores and controls the floating-point units as a whole.

use super::Executor;
use crate::host;
use cpu::ir::{FloatStateOp, Width};
use cpu::xsave::{self, Area};
use cpu::{Cpu, Slot, Value, VectorValue, X87};
use shadow::Fault;

/// An image in guest memory, reached by checked loads and stores.
struct Image<'a, 'b> {
    executor: &'a mut Executor<'b>,
    address: u64,
}

impl Area for Image<'_, '_> {
    type Error = Fault;
    const INVALID: Fault = Fault::Protection;

    #[inline]
    fn load(&mut self, offset: u64, bytes: usize) -> Result<VectorValue, Fault> {
        self.executor.load_bytes(self.address.wrapping_add(offset), bytes)
    }

    #[inline]
    fn store(&mut self, offset: u64, bytes: usize, value: &VectorValue) -> Result<(), Fault> {
        let address = self.address.wrapping_add(offset);
        match bytes {
            2 | 4 => self.executor.store(address, Width::of_bytes(bytes), value.low()),
            _ => self.executor.store_bytes(address, bytes, value),
        }
    }

    fn require_defined(&mut self, value: Value) {
        self.executor.require_defined(value);
    }
}

impl Executor<'_> {
    pub(super) fn run_float_state(&mut self, op: FloatStateOp, address: Slot) -> Result<(), Fault> {
        use FloatStateOp::*;
        let (address, enabled) = (self.address_in(address), self.model.xcr0());
        if matches!(op, Save { .. } | Restore) {
            let mask = self.guest.cpu.read(Slot::RAX);
            self.require_defined(Value { undefined: mask.undefined & enabled, ..mask });
        }
        let cpu = &mut *self.guest.cpu;
        host::float_mode::fold_flags(cpu);
        if matches!(op, LoadControl | LoadEnvironment(_) | Wait) && cpu.x87.unmasked_exceptions() != 0 {
            return Err(Fault::X87Float);
        }
        // Every component that exists is in the low half of the mask.
        let (requested, mxcsr, control) = (cpu.get(Slot::RAX) & enabled, cpu.mxcsr, cpu.x87.control);
        let status = cpu.x87.status_word();
        match op {
            SaveLegacy => self.with_image(address, 16, |cpu, image| {
                xsave::save_registers(cpu, image, xsave::LEGACY, None)
            })?,
            RestoreLegacy => self.with_image(address, 16, |cpu, image| {
                xsave::restore_registers(cpu, image, xsave::LEGACY, None)
            })?,
            Save { compacted } => {
                self.with_image(address, 64, |cpu, image| xsave::save(cpu, image, requested, compacted))?
            }
            Restore => {
                self.with_image(address, 64, |cpu, image| xsave::restore(cpu, image, requested, enabled))?
            }
            StoreMxcsr => self.store(address, Width::W32, Value::defined(mxcsr.into()))?,
            LoadMxcsr => match self.load_controls(address, Width::W32)? {
                mxcsr if mxcsr & !xsave::MXCSR_MASK != 0 => return Err(Fault::Protection),
                mxcsr => self.guest.cpu.mxcsr = mxcsr,
            },
            StoreControl => self.store(address, Width::W16, Value::defined(control.into()))?,
            LoadControl => {
                let control = self.load_controls(address, Width::W16)?;
                self.guest.cpu.x87.set_control(control as u16);
            }
            StoreStatus => self.store(address, Width::W16, status)?,
            StatusToAx => {
                let (old, kept) = (cpu.read(Slot::RAX), !Width::W16.mask());
                let (bits, undefined) =
                    (old.bits & kept | status.bits, old.undefined & kept | status.undefined);
                let origins = if status.undefined != 0 { status.origins } else { old.origins };
                cpu.write(Slot::RAX, Value { bits, undefined, origins });
            }
            StoreEnvironment(format) => {
                format.save(&cpu.x87.clone(), &mut Image { executor: self, address })?;
                match format.registers {
                    true => self.guest.cpu.x87.initialise(),
                    false => self.guest.cpu.x87.control |= X87::EXCEPTIONS,
                }
            }
            LoadEnvironment(format) => {
                let mut x87 = cpu.x87.clone();
                format.restore(&mut x87, &mut Image { executor: self, address })?;
                self.guest.cpu.x87 = x87;
            }
            Initialise => cpu.x87.initialise(),
            ClearExceptions => cpu.x87.clear_exceptions(),
            Wait => {}
        }
        if matches!(op, RestoreLegacy | Restore | LoadMxcsr) {
            host::float_mode::adopt(self.guest.cpu.mxcsr);
        }
        Ok(())
    }

    /// A word that steers all later arithmetic, so undefined bits in it are reported at once.
    fn load_controls(&mut self, address: u64, width: Width) -> Result<u32, Fault> {
        let value = self.load(address, width)?;
        self.require_defined(value);
        Ok(value.bits as u32)
    }

    /// `transfer` works on a copy of the registers, so a fault half-way leaves them as they were.
    fn with_image(
        &mut self,
        address: u64,
        alignment: u64,
        transfer: impl FnOnce(&mut Cpu, &mut Image) -> Result<(), Fault>,
    ) -> Result<(), Fault> {
        if !address.is_multiple_of(alignment) {
            return Err(Fault::Protection);
        }
        let mut registers = self.guest.cpu.clone();
        transfer(&mut registers, &mut Image { executor: self, address })?;
        self.guest.cpu.take_float_state(&registers);
        Ok(())
    }
}
