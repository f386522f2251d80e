//! Explains an undefined value: what it was called where it was used, and where it was created.

use cpu::Origin;
use report::VariableState;

use super::Named;
use super::code::{Point, Usage, low_bits};
use super::context::Context;
use super::data::{Part, Probe};
use super::stages::{Stage, StageKind};

/// A wider part is not checked for whether any of it was written.
const WIDEST_UNWRITTEN: u64 = 512;

pub struct Explanation {
    pub variable: Option<report::Variable>,
    /// Those of the variable, or if there is none, of the value that was used.
    pub undefined_bits: Option<u64>,
    /// That of the first bit that mattered, and how many bytes from there are undefined.
    pub origin: Origin,
    pub length: u64,
    pub created_in: Option<report::Variable>,
    pub object: Option<report::ObjectMap>,
}

impl Context<'_> {
    pub fn explain_value(&self, usage: Usage) -> Explanation {
        let stages = self.stages(usage);
        let earliest = stages.iter().rfind(|stage| stage.address.is_some()).or(stages.last());
        let origin = earliest.map_or(usage.origin, |stage| stage.bits.origin);
        let is_at_origin =
            |stage: &Stage| stage.first_byte().is_some_and(|byte| self.is_at_origin(byte, stage.bits.origin));
        let at_origin = stages.iter().rfind(|stage| is_at_origin(stage));
        let chosen = self.choose(&stages);
        let created_in = match at_origin {
            // A heap block has no name of its own to add to that of the pointer.
            Some(stage @ Stage { named: Some(named), .. }) => {
                let is_chosen = chosen.is_some_and(|chosen| std::ptr::eq(chosen, stage));
                Some(named.clone()).filter(|named| named.variable.declared.is_some() || !is_chosen)
            }
            Some(Stage { point: Some(_), .. }) => None,
            _ => self.created_in(origin, stages.last()).map(Named::from),
        };
        let variable = chosen.and_then(|stage| {
            let named = stage.named.clone()?;
            let is_same = |created: &Named| created.variable == named.variable;
            let state = if usage.is_address && named.is_pointer {
                VariableState::UninitialisedPointer
            } else if (is_at_origin(stage) || created_in.as_ref().is_some_and(is_same))
                && self.is_unwritten(stage)
            {
                VariableState::NeverWritten
            } else {
                VariableState::HoldsUndefined
            };
            Some(report::Variable { state, ..named.variable })
        });
        let undefined_bits = match chosen {
            Some(stage) => stage.shadow(self),
            None if self.tests_floats() => {
                stages.first().and_then(|stage| Some((stage.bits.shadow?.1 & stage.bits.tested) as u64))
            }
            None => Some(usage.undefined),
        };
        let in_memory = chosen.into_iter().chain(&stages).find(|stage| stage.address.is_some());
        Explanation {
            object: in_memory.and_then(|stage| {
                self.object_map(stage.named.as_ref(), stage.first_byte()?, stage.probe.bit % 8)
            }),
            variable,
            undefined_bits: undefined_bits.filter(|&bits| bits != 0),
            origin,
            length: earliest.map_or(1, |stage| self.undefined_length(stage)),
            created_in: created_in.map(|created| created.variable),
        }
    }

    /// The stage whose name the report gives: as a rule, the latest that has one.
    fn choose<'s>(&self, stages: &'s [Stage]) -> Option<&'s Stage> {
        let latest = stages.iter().find(|stage| stage.named.is_some())?;
        if latest.is_load() {
            return Some(latest);
        }
        // Memory says more than a register if the same line read it.
        let line = |point: Point| {
            let innermost = self.lines(self.instruction(point).ip()).last().cloned().flatten();
            innermost.map(|line| (line.path, line.number))
        };
        let is_read_here = |load: &&Stage| match (latest.point, load.point) {
            (Some(held), Some(read)) => {
                held.frame == read.frame && self.now(read.frame).is_some_and(|now| line(now) == line(read))
            }
            _ => false,
        };
        let load = stages
            .iter()
            .filter(|stage| stage.is_load())
            .find(|load| load.named.is_some())
            .filter(|load| latest.kind == StageKind::Vague || is_read_here(load));
        // gcc may go on placing a record in a register after shifting one member down in it.
        let variable = |stage: &Stage| stage.named.as_ref()?.holder.map(std::ptr::from_ref);
        let registers = stages.iter().take_while(|stage| !stage.is_load());
        let earliest =
            registers.filter(|stage| variable(stage).is_some() && variable(stage) == variable(latest)).last();
        load.or(earliest).or(Some(latest))
    }

    /// The variable in which stack bits were created, when they have been copied from it since. An origin
    /// stands for a word of four bytes, and shifts and bit fields can put it out by some.
    fn created_in(&self, origin: Origin, earliest: Option<&Stage>) -> Option<Part> {
        let exact = self.name_origin(origin, Probe::of_bits(0xff)).filter(|exact| !exact.is_padding)?;
        let (object, member) = (&exact.object, earliest.and_then(|stage| stage.named.as_ref()?.member));
        if member.is_some() && member == object.expression.member {
            return Some(exact);
        } else if earliest.is_some_and(|stage| stage.address.is_none() && stage.probe.bit >= 32) {
            return None;
        }
        let is_variable = object.variable.is_some_and(|variable| variable.of_type == object.of_type);
        if exact.bits.start % 32 == 0 && (exact.width() >= 32 || is_variable) {
            return Some(exact);
        }
        let around = Probe { bit: -24, ..Probe::of_load(7, 0, low_bits(56)) };
        self.name_origin(origin, around).filter(|part| part.bits.start <= 0 && part.bits.end >= around.length)
    }

    fn is_unwritten(&self, stage: &Stage) -> bool {
        let (Some(named), Some(address)) = (&stage.named, stage.address) else { return false };
        let is_undefined = |bit: i64| {
            self.shadow(address.wrapping_add_signed(bit.div_euclid(8)), 1) >> bit.rem_euclid(8) & 1 != 0
        };
        let bits = stage.probe.bit + named.bits.start..stage.probe.bit + named.bits.end;
        bits.end.abs_diff(bits.start) <= WIDEST_UNWRITTEN && bits.into_iter().all(is_undefined)
    }

    /// How many bytes from the first that mattered are undefined, within what was read.
    fn undefined_length(&self, stage: &Stage) -> u64 {
        let first = stage.probe.bit / 8;
        let undefined = stage.bits.shadow.map_or(stage.bits.tested, |(_, undefined)| undefined);
        let read = 128 - i64::from(stage.bits.tested.leading_zeros());
        let end = stage.named.as_ref().map_or(read, |named| stage.probe.bit + named.bits.end);
        let bytes = (first..16).take_while(|byte| 8 * byte < end && undefined >> (8 * byte) & 0xff != 0);
        (bytes.count() as u64).max(1)
    }
}
