//! Joins paths through a region.

use super::{Registers, State};
use crate::optimiser::emit::Word;
use cpu::{Slot, SlotSet};
use cranelift_codegen::ir::types::I64;
use cranelift_codegen::ir::{Block, BlockArg, InstBuilder, Value};

/// An unfinished block on the way to a join.
#[derive(Clone)]
pub struct Arrival {
    pub block: Block,
    pub frequency: u32,
    base: Value,
    state: State,
}

impl Registers<'_> {
    pub fn suspend(&mut self) -> Arrival {
        Arrival {
            block: self.x.current_block(),
            frequency: self.node.frequency,
            base: self.x.base,
            state: self.state.clone(),
        }
    }

    pub fn resume(&mut self, arrival: Arrival) {
        self.x.switch_to(arrival.block);
        (self.x.base, self.state) = (arrival.base, arrival.state);
    }

    /// Joins paths. What they agree on stays known, and the registers in `wanted` stay in host
    /// registers if the likeliest path has them there.
    pub fn join(&mut self, mut arrivals: Vec<Arrival>, wanted: SlotSet, cold: bool) {
        if arrivals.len() == 1 {
            return self.resume(arrivals.remove(0));
        }
        let (block, states) = (self.x.new_block(cold), arrivals.iter().map(|arrival| &arrival.state));
        let likeliest = arrivals.iter().max_by_key(|arrival| arrival.frequency).expect("there are several");
        let (first, frequency, base) = (&likeliest.state, likeliest.frequency, likeliest.base);
        let (mut joined, mut differing, mut passed) = (State::unknown(), SlotSet::EMPTY, Vec::new());
        for slot in SlotSet::REGISTERS.scalar_slots() {
            let at = slot.index();
            let same_value = states.clone().all(|state| state.current[at] == first.current[at]);
            if same_value && states.clone().all(|state| state.stored[at] == first.stored[at]) {
                (joined.current[at], joined.stored[at]) = (first.current[at], first.stored[at]);
                continue;
            }
            differing |= slot.into();
            let cached = (wanted & SlotSet::GENERAL).has_scalar(slot) && first.current[at].is_some();
            let word = if same_value {
                first.current[at]
            } else {
                passed.extend(cached.then_some(slot));
                cached.then(|| self.x.parameter(block, I64).into())
            };
            (joined.current[at], joined.stored[at]) = (word, word);
        }
        joined.defined = states
            .clone()
            .fold(SlotSet::REGISTERS | SlotSet::ALWAYS_DEFINED, |all, state| all & state.defined);
        joined.clear = states.clone().fold(joined.defined, |all, state| all & state.clear);
        joined.stack_used = states.clone().map(|state| state.stack_used).max().flatten();
        joined.has_red_zone_origins = states.clone().any(|state| state.has_red_zone_origins);
        joined.ruled_out = states.clone().fold(first.ruled_out, |all, state| all.among(state.ruled_out));
        joined.checked = first
            .checked
            .iter()
            .copied()
            .filter(|range| states.clone().all(|state| state.checked.contains(range)))
            .collect();
        let same_ticks =
            states.clone().all(|state| (state.ticks_left, state.ticks) == (first.ticks_left, first.ticks));
        if same_ticks {
            (joined.ticks_left, joined.ticks) = (first.ticks_left, first.ticks);
        }
        if states.clone().all(|state| state.x87 == first.x87) {
            joined.x87 = first.x87;
        }
        let same_base = arrivals.iter().all(|arrival| arrival.base == base);
        for arrival in arrivals {
            self.resume(arrival);
            self.commit();
            if !same_ticks {
                self.store_ticks();
            }
            self.store_values(differing);
            self.store_shadows(SlotSet::REGISTERS, SlotSet::REGISTERS & !joined.defined);
            self.store_vectors();
            self.jump_with(block, &passed, false);
        }
        self.resume(Arrival { block, frequency, base, state: joined });
        if !same_base {
            self.x.load_base();
        }
    }

    pub fn jump_with(&mut self, block: Block, slots: &[Slot], ticks: bool) {
        let mut words: Vec<Word> = slots.iter().map(|&slot| self.bits(slot)).collect();
        words.extend(ticks.then(|| self.ticks_left()));
        let arguments: Vec<BlockArg> = words.into_iter().map(|word| self.x.wide(word).into()).collect();
        self.x.ins().jump(block, &arguments);
    }
}
