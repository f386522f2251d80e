//! Calling back into Rust, out of line.

use super::{Emitter, Word};
use crate::host::routines::{Helper, Routine};
use crate::host::tables::{self, displacement};
use cranelift_codegen::ir::InstBuilder;

impl Emitter<'_> {
    pub fn routine(&self, routine: Routine) -> Word {
        Word::constant((self.imports.linker)(routine))
    }

    /// Calls Rust. Out of line, every host register is kept, so that the usual path spills nothing.
    pub fn call_helper(&mut self, helper: Helper, arguments: &[Word]) {
        let words = arguments
            .iter()
            .copied()
            .chain([Word::ZERO; 4])
            .take(4)
            .chain([self.routine(Routine::Helper(helper))]);
        let values: Vec<_> = words.map(|word| self.wide(word)).collect();
        let imports = self.imports;
        self.recent.clear();
        if self.is_cold() {
            self.ins().call(imports.helper, &values);
        } else {
            self.ins().call_indirect(imports.helper_signature, values[4], &values[..4]);
        }
    }

    /// One of the words that the last helper returned.
    pub fn helper_result(&mut self, number: u64) -> Word {
        self.load_field(displacement(tables::HELPER_RESULTS + 8 * number))
    }
}
