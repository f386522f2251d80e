//! Leaving compiled code when a speculation fails, and calling back into Rust.

use super::Lowering;
use super::emit::Word;
use super::state::displacement;
use crate::host::helpers::Helper;
use crate::host::tables;
use crate::site::{Cause, Site};
use cpu::SlotSet;
use cranelift_codegen::cursor::Cursor;
use cranelift_codegen::ir::{InstBuilder, SourceLoc, TrapCode};

/// Sites tell traps apart, so one code does for all.
const LEAVE: TrapCode = TrapCode::unwrap_user(1);

impl Lowering<'_> {
    /// Makes what is emitted from here on belong to a site at the current instruction, and returns
    /// its number. The instruction must not have written a register yet.
    pub fn site(&mut self, cause: Cause) -> u32 {
        let site = match self.checkpoint.map(|site| (site, &self.sites.sites[site as usize])) {
            Some((number, site)) if site.cause == cause => return number,
            Some((_, site)) => Site { cause, ..site.clone() },
            None => self.new_site(cause),
        };
        let number = self.sites.sites.len() as u32;
        self.sites.sites.push(site);
        self.x.cursor.set_srcloc(SourceLoc::new(number));
        self.checkpoint = Some(number);
        number
    }

    fn new_site(&mut self, cause: Cause) -> Site {
        let node = self.node;
        let at_exit = self.instruction == node.block.instructions.len();
        let slots = if at_exit { SlotSet::REGISTERS | node.block.exit.reads() } else { SlotSet::REGISTERS };
        let (fixups, first) = (self.store_for_site(slots), self.sites.fixups.len() as u32);
        self.sites.fixups.extend(fixups);
        Site {
            cause,
            node: node.number,
            instruction: self.instruction as u8,
            frames: node.frames,
            fixups: first..self.sites.fixups.len() as u32,
            defined: self.state.stale() & slots,
            stack_used: self.state.stack_used as u32,
        }
    }

    /// Hands the current instruction to the interpreter if `failed` is not zero.
    pub fn fail_if(&mut self, failed: Word, cause: Cause) {
        if failed == Word::ZERO {
            return;
        }
        // A trap costs microseconds, but only two bytes of code and no basic block.
        let Some(escape) = self.escape else {
            self.site(cause);
            let failed = self.x.truth(failed);
            self.x.ins().trapnz(failed, LEAVE);
            return;
        };
        let (failed, next) = (self.x.truth(failed), self.x.new_block(false));
        self.x.ins().brif(failed, escape, [], next, []);
        self.x.switch_to(next);
        self.escaped = true;
    }

    /// Speculates that the slots are defined.
    pub fn require_defined(&mut self, slots: SlotSet, cause: Cause) {
        let unknown = slots & !self.state.defined;
        if !unknown.is_empty() {
            self.site(cause);
            let failed = self.any_undefined(unknown);
            self.fail_if(failed, cause);
            self.state.mark_defined(unknown);
            self.state.clear |= unknown;
        }
    }

    /// Calls Rust, keeping every host register.
    pub fn call_helper(&mut self, helper: Helper, arguments: &[Word]) {
        let words = arguments
            .iter()
            .copied()
            .chain([Word::ZERO; 4])
            .take(4)
            .chain([Word::constant(helper.address())]);
        let values: Vec<_> = words.map(|word| self.x.wide(word)).collect();
        self.x.ins().call(self.stubs.helper, &values);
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
        std::array::from_fn(|_| self.x.parameter(blocks[2], cranelift_codegen::ir::types::I64).into())
    }
}
