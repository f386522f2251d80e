//! Calling back into Rust, out of line.

use super::Lowering;
use super::emit::Word;
use crate::host::helpers::Helper;
use crate::host::tables::{self, displacement};
use cranelift_codegen::ir::InstBuilder;
use cranelift_codegen::ir::types::I64;

impl Lowering<'_> {
    /// Calls Rust. Out of line, every host register is kept, so that the usual path spills nothing.
    pub fn call_helper(&mut self, helper: Helper, arguments: &[Word]) {
        let words = arguments
            .iter()
            .copied()
            .chain([Word::ZERO; 4])
            .take(4)
            .chain([Word::constant(helper.address())]);
        let values: Vec<_> = words.map(|word| self.x.wide(word)).collect();
        if self.x.cursor.func.layout.is_cold(self.x.current_block()) {
            self.x.ins().call(self.stubs.helper, &values);
        } else {
            self.x.ins().call_indirect(self.stubs.helper_signature, values[4], &values[..4]);
        }
    }

    /// One of the words that the last helper returned.
    pub fn helper_result(&mut self, number: u64) -> Word {
        self.load_field(displacement(tables::HELPER_RESULTS + 8 * number))
    }

    /// Runs `rare` out of line if `condition` is not zero, and `usual` otherwise. Both give the
    /// same number of words, and must leave the state as it is.
    pub fn branch<const N: usize>(
        &mut self,
        condition: Word,
        rare: impl FnOnce(&mut Self) -> [Word; N],
        usual: impl FnOnce(&mut Self) -> [Word; N],
    ) -> [Word; N] {
        let condition = self.x.truth(condition);
        let blocks = [true, false, false].map(|cold| self.x.new_block(cold));
        self.x.ins().brif(condition, blocks[0], [], blocks[1], []);
        let join = |this: &mut Self, words: [Word; N]| {
            let arguments = words.map(|word| this.x.wide(word).into());
            this.x.ins().jump(blocks[2], &arguments);
        };
        self.x.switch_to(blocks[0]);
        let words = rare(self);
        join(self, words);
        self.x.switch_to(blocks[1]);
        let words = usual(self);
        join(self, words);
        self.x.switch_to(blocks[2]);
        std::array::from_fn(|_| self.x.parameter(blocks[2], I64).into())
    }
}
