//! Explains an undefined value: what it was called where it was used, and where it was born.

use cpu::Origin;
use report::VariableState;

use super::code::{Bits, Load, Location, Point, Source, Usage, low_bits, reads_float};
use super::context::Context;
use super::data::{Part, Probe};
use super::pointers::Access;
use super::search::{RawPointers, Search};
use super::{Named, symbol_at};

/// A wider part is not checked for whether any of it was written.
const WIDEST_UNWRITTEN: u64 = 512;

pub struct Explanation {
    pub variable: Option<report::Variable>,
    /// Those of the variable, or if there is none, of the value that was used.
    pub undefined_bits: Option<u64>,
    /// That of the first bit that mattered, and how many bytes from there are undefined.
    pub origin: Origin,
    pub length: u64,
    pub born_in: Option<report::Variable>,
}

/// A place that the bits passed through.
struct Stage {
    named: Option<Named>,
    bits: Bits,
    probe: Probe,
    /// The address that `bits` and `probe` are counted from.
    address: Option<u64>,
    point: Option<Point>,
    is_register: bool,
}

impl Stage {
    /// The address of the first undefined byte that mattered.
    fn first_byte(&self) -> Option<u64> {
        self.address?.checked_add_signed(self.probe.bit / 8)
    }

    /// The shadow of the named part, if all of it is known and it fits a word.
    fn shadow(&self, context: &Context<'_>) -> Option<u64> {
        let bits = &self.named.as_ref()?.bits;
        let (start, width) = (
            self.probe.bit + bits.start,
            u32::try_from(bits.end - bits.start).ok().filter(|&width| width <= 64)?,
        );
        let own = |bits: u128| Some(bits.checked_shr(start.try_into().ok()?)? & low_bits(width));
        let seen = self.bits.shadow.filter(|&(known, _)| own(known) == Some(low_bits(width)));
        let in_memory = || {
            let first = self.address?.checked_add_signed(start.div_euclid(8))?;
            Some(
                context.shadow(first, (start.rem_euclid(8) as u64 + u64::from(width)).div_ceil(8))
                    >> start.rem_euclid(8)
                    & low_bits(width),
            )
        };
        seen.and_then(|(_, undefined)| own(undefined)).or_else(in_memory).map(|bits| bits as u64)
    }
}

impl Context<'_> {
    pub fn explain_value(&self, usage: Usage) -> Explanation {
        let stages = self.stages(usage);
        let earliest = stages.iter().rfind(|stage| stage.address.is_some()).or(stages.last());
        let origin = earliest.map_or(usage.origin, |stage| stage.bits.origin);
        let is_birthplace = |stage: &Stage| {
            stage.first_byte().is_some_and(|byte| self.is_birthplace(byte, stage.bits.origin))
        };
        let birthplace = stages.iter().rfind(|stage| is_birthplace(stage));
        let chosen = self.choose(&stages);
        let born_in = match birthplace {
            // A heap block has no name of its own to add to that of the pointer.
            Some(stage @ Stage { named: Some(named), .. }) => {
                let is_chosen = chosen.is_some_and(|chosen| std::ptr::eq(chosen, stage));
                Some(named.clone()).filter(|named| named.variable.declared.is_some() || !is_chosen)
            }
            Some(Stage { point: Some(_), .. }) => None,
            _ => self.born_in(origin, earliest).map(Named::from),
        };
        let variable = chosen.and_then(|stage| {
            let named = stage.named.clone()?;
            let is_same = |born: &Named| born.variable == named.variable;
            let state = if usage.is_address && named.is_pointer {
                VariableState::UninitialisedPointer
            } else if (is_birthplace(stage) || born_in.as_ref().is_some_and(is_same))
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
        Explanation {
            variable,
            undefined_bits: undefined_bits.filter(|&bits| bits != 0),
            origin,
            length: earliest.map_or(1, |stage| self.undefined_length(stage)),
            born_in: born_in.map(|born| born.variable),
        }
    }

    /// The places that the bits passed through, latest first.
    fn stages(&self, usage: Usage) -> Vec<Stage> {
        let mut stages = self.stages_of(&self.slice(usage), usage);
        let user = self.user_frames().next();
        if user == Some(0) && !stages.is_empty() || stages.iter().any(|stage| stage.named.is_some()) {
            return stages;
        }
        // The bits were used in a library, whose code may be past following.
        let call = user.filter(|&frame| frame > 0).and_then(|frame| self.now(frame));
        self.renew_steps();
        let mut passed =
            call.map_or(Vec::new(), |call| self.stages_of(&self.argument_slice(call, usage), usage));
        if passed.is_empty() {
            passed.extend(self.last_loaded(usage.origin, call, true));
        }
        if passed.iter().any(|stage| stage.named.is_some())
            || stages.iter().all(|stage| stage.address.is_none())
        {
            stages.append(&mut passed);
        }
        stages
    }

    fn stages_of(&self, sources: &[Source], usage: Usage) -> Vec<Stage> {
        let mut stages: Vec<Stage> = Vec::new();
        for source in sources {
            self.renew_steps();
            // Past the first name in memory, only the place of birth is of interest.
            let is_named = stages.iter().any(|stage| stage.named.is_some() && !stage.is_register);
            match *source {
                Source::Register { point, register, bits } => {
                    let held = (!is_named).then(|| self.register_holder(point, register, bits)).flatten();
                    let probe = held.as_ref().map_or(Probe::of_bits(bits.suspects()), |&(_, probe)| probe);
                    let named = held.map(|(part, _)| part.into());
                    stages.push(Stage {
                        named,
                        bits,
                        probe,
                        address: None,
                        point: Some(point),
                        is_register: true,
                    });
                }
                Source::Load(load) => {
                    let later = stages.iter().find(|stage| !stage.is_register);
                    let is_copy = later.is_some_and(|later| later.probe.loaded != load.size);
                    stages.push(self.loaded(load, usage, is_named, is_copy));
                }
                Source::Call { call, register, bits } => {
                    stages.extend(self.last_loaded(bits.origin, Some(call), false));
                    let probe = Probe::of_bits(bits.suspects());
                    let named = self.result_part(call, register, probe).map(Named::from);
                    let is_needed = stages.iter().all(|stage| stage.named.is_none());
                    stages.extend(is_needed.then_some(Stage {
                        named,
                        bits,
                        probe,
                        address: None,
                        point: None,
                        is_register: true,
                    }));
                }
            }
        }
        stages
    }

    /// `is_copy` says that the load was only of a record's bytes, so that its size tells nothing.
    fn loaded(&self, mut load: Load, usage: Usage, is_named: bool, is_copy: bool) -> Stage {
        let point = load.point;
        let is_guess = load.address.is_none() && self.guess_address(&mut load, usage);
        let Load { size, bits, address, .. } = load;
        // Only an optimiser reads less of a value than the source does.
        let used = match self.is_unoptimised(point.frame) {
            _ if is_copy => 0,
            true => !0,
            false => bits.tested,
        };
        let probe = Probe {
            is_float: !is_copy && reads_float(&self.instruction(point)),
            ..Probe::of_load(size, used, self.in_one_lane(&load))
        };
        let mut stage = Stage { named: None, bits, probe, address, point: Some(point), is_register: false };
        // Writing one bit field can give its neighbours the origin of another byte in their word.
        let is_born_at = |&shift: &i32| {
            let origin = Origin(bits.origin.0.wrapping_add_signed(shift));
            stage.first_byte().is_some_and(|byte| self.is_birthplace(byte, origin))
        };
        let shift = [0, -1, 1, -2, 2, -3, 3].into_iter().find(is_born_at);
        if !is_named || shift.is_some() {
            let access = Access { point, sum: self.address_sum(point), address, is_guess, probe, chain: 0 };
            let part = self.name_access(&access);
            if part.as_ref().is_some_and(Part::is_bit_field) {
                stage.bits.origin.0 = bits.origin.0.wrapping_add_signed(shift.unwrap_or(0));
            }
            stage.named = part.map(Named::from).or_else(|| symbol_at(self, address?, probe));
        }
        stage
    }

    /// Takes a load's address from the last load of bits with its origin. Returns whether that may have
    /// been a later one.
    fn guess_address(&self, load: &mut Load, usage: Usage) -> bool {
        let (point, size) = (load.point, load.size);
        let Some(now) = self.now(point.frame).filter(|_| self.address_sum(point).as_constant().is_none())
        else {
            return false;
        };
        let is_latest = point.frame == 0
            && (point == now
                || self.is_kept(Point { index: point.index + 1, ..point }, Location::LoadsThroughPointers));
        // Loads of slots and globals have addresses of their own.
        let is_anothers = |address: u64| {
            let mut later =
                self.nearby(now).filter(|other| (point.index + 1..=now.index).contains(&other.index));
            later.any(|other| self.addresses_used(other).any(|sum| sum.as_constant() == Some(address)))
        };
        let is_likely = |last: &shadow::Load| {
            u64::from(last.size) == size
                && (self.block(last.address).is_some() || is_latest && !is_anothers(last.address))
        };
        let mut lasts =
            [load.bits.origin, usage.origin].into_iter().flat_map(|origin| self.last_loads(origin));
        lasts.any(|last| is_likely(&last) && self.confirm(load, last.address, usage.origin)) && !is_latest
    }

    /// The suspect bits of a load. Of a vector's, only the four bytes that the origin stands for.
    fn in_one_lane(&self, load: &Load) -> u128 {
        let suspects = load.bits.suspects();
        let is_wide = 128 - suspects.leading_zeros() - suspects.trailing_zeros() % 128 > 80;
        let lanes = (0..4).map(|lane| suspects & 0xffff_ffff << (32 * lane));
        lanes.into_iter().find(|&lane| is_wide && lane != 0).unwrap_or(suspects)
    }

    /// The memory from which the function that `call` went to last loaded bits of this origin.
    fn last_loaded(&self, origin: Origin, call: Option<Point>, is_running: bool) -> Option<Stage> {
        let stage = |last: shadow::Load| {
            let (address, size) = (last.address, u64::from(last.size));
            let first = (0..size).find(|byte| {
                self.shadow(address + byte, 1) != 0 && self.has_origin(address + byte, origin)
            })?;
            let (address, size) = (address + first / 8 * 8, size.min(8));
            let undefined = self.shadow(address, size);
            // An origin stands for four bytes of a load.
            let tested = undefined & 0xffff_ffff << (first % 8 / 4 * 32) & !low_bits(8 * (first % 8) as u32);
            // Library code reads words at a time, whatever is in them.
            let probe = if is_running {
                Probe::of_bits(tested & 0xff << (8 * (first % 8)))
            } else {
                Probe::of_load(size, !0, tested)
            };
            let named = match call {
                Some(call) if !is_running => self.name_result(call, address, probe),
                _ => self.name_passed(address, probe),
            };
            let bits = Bits { tested, shadow: Some((low_bits(8 * size as u32), undefined)), origin };
            Some(Stage { named, bits, probe, address: Some(address), point: None, is_register: false })
        };
        let stages: Vec<_> = self.last_loads(origin).filter_map(stage).collect();
        let best = stages.iter().position(|stage| stage.named.is_some()).unwrap_or(0);
        stages.into_iter().nth(best)
    }

    /// Names what a function that has returned may have loaded its result from.
    fn name_result(&self, call: Point, address: u64, probe: Probe) -> Option<Named> {
        let is_guess = call.frame > 0
            || !self.is_kept(Point { index: call.index + 1, ..call }, Location::LoadsThroughPointers);
        let related = self.addresses_behind(self.arguments(call).collect());
        let site = |address| self.block(address).map(|block| (block.allocated, block.size, block.start));
        let is_sibling = |&other: &u64| {
            site(other)
                .zip(site(address))
                .is_some_and(|(other, own)| (other.0, other.1) == (own.0, own.1) && other != own)
        };
        if self
            .arguments(call)
            .filter_map(|argument| self.evaluate(&argument))
            .any(|argument| is_sibling(&argument))
        {
            return None;
        }
        let holder = (!is_guess).then(|| self.holder(address, probe, None)).flatten();
        let found = || self.search(&Search { address, probe, related, raw: RawPointers::Related, is_guess });
        holder.or_else(found).map(Named::from)
    }

    /// A variable in a register gives way to memory that the same line read.
    fn choose<'s>(&self, stages: &'s [Stage]) -> Option<&'s Stage> {
        let first = stages.iter().find(|stage| stage.named.is_some())?;
        let line = |point: Point| {
            self.lines(self.instruction(point).ip())
                .last()
                .cloned()
                .flatten()
                .map(|line| (line.path, line.number))
        };
        let is_on_line = |point: Point| {
            first.point.is_some_and(|own| own.frame == point.frame)
                && self.now(point.frame).is_some_and(|now| line(now) == line(point))
        };
        let load = stages.iter().find(|stage| !stage.is_register).filter(|load| load.named.is_some());
        Some(load.filter(|load| first.is_register && load.point.is_some_and(is_on_line)).unwrap_or(first))
    }

    /// The variable in which stack bits were born, when they have been copied from it since.
    fn born_in(&self, origin: Origin, earliest: Option<&Stage>) -> Option<Part> {
        let exact = self.name_at_birth(origin, |_| Probe::of_bits(0xff))?;
        let (object, member) = (&exact.object, earliest.and_then(|stage| stage.named.as_ref()?.member));
        let is_variable = object.variable.is_some_and(|variable| variable.of_type == object.of_type);
        // An origin stands for a word of four bytes, of which a shift may have kept any.
        let is_certain =
            exact.width() >= 32 || is_variable || member.is_some() && member == object.expression.member;
        if is_certain && !exact.is_padding {
            return Some(exact);
        }
        let word =
            |address: u64| Probe { bit: -8 * (address % 4) as i64, ..Probe::of_load(4, 0, 0xffff_ffff) };
        self.name_at_birth(origin, word).filter(|part| !part.is_padding)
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
