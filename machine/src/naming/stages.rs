//! Names each register and each load that an undefined value came through.

use cpu::Origin;

use super::code::{Bits, Load, Location, Point, Source, Usage, low_bits, reads_float};
use super::context::Context;
use super::data::{Part, Probe};
use super::pointers::Access;
use super::{Named, symbol_at};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum StageKind {
    Load,
    Register,
    /// A register that several variables hold, or a function's result. Memory makes a surer name.
    Vague,
}

/// A place that the bits passed through.
pub struct Stage {
    pub named: Option<Named>,
    pub bits: Bits,
    pub probe: Probe,
    /// The address that `bits` and `probe` are counted from.
    pub address: Option<u64>,
    pub point: Option<Point>,
    pub kind: StageKind,
}

impl Stage {
    fn in_register(
        part: Option<Part>,
        bits: Bits,
        probe: Probe,
        point: Option<Point>,
        kind: StageKind,
    ) -> Self {
        Self { named: part.map(Named::from), bits, probe, address: None, point, kind }
    }

    pub fn is_load(&self) -> bool {
        self.kind == StageKind::Load
    }

    /// The address of the first undefined byte that mattered.
    pub fn first_byte(&self) -> Option<u64> {
        self.address?.checked_add_signed(self.probe.bit / 8)
    }

    /// The shadow of the named part, if all of it is known and it fits a word.
    pub fn shadow(&self, context: &Context<'_>) -> Option<u64> {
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
    /// The places that the bits passed through, latest first.
    pub fn stages(&self, usage: Usage) -> Vec<Stage> {
        let mut stages = self.stages_of(&self.slice(usage), usage);
        let user = self.user_frames().next();
        if user == Some(0) && !stages.is_empty() || stages.iter().any(|stage| stage.named.is_some()) {
            return stages;
        }
        // The bits were used in a library, whose code may be past following.
        let call = user.filter(|&frame| frame > 0).and_then(|frame| self.now(frame));
        self.renew_steps();
        let mut passed = match call.and_then(|call| self.argument_slice(call, usage)) {
            Some(sources) => self.stages_of(&sources, usage),
            None => self.last_loaded(usage.origin).into_iter().collect(),
        };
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
            // Past the first name in memory, only the origin is of interest.
            let is_named = stages.iter().any(|stage| stage.named.is_some() && stage.is_load());
            match *source {
                Source::Register { point, register, bits } => {
                    let held = (!is_named).then(|| self.register_holder(point, register, bits)).flatten();
                    let (part, probe, is_shared) = match held {
                        Some((part, probe, is_shared)) => (Some(part), probe, is_shared),
                        None => (None, Probe::of_bits(bits.suspects()), false),
                    };
                    let kind = if is_shared { StageKind::Vague } else { StageKind::Register };
                    stages.push(Stage::in_register(part, bits, probe, Some(point), kind));
                }
                Source::Load(load) => {
                    let later = stages.iter().find(|stage| stage.is_load());
                    let is_copy = later.is_some_and(|later| later.probe.loaded != load.size);
                    stages.push(self.loaded(load, usage, is_named, is_copy));
                }
                Source::Call { call, register, bits } => {
                    let probe = Probe::of_bits(bits.suspects());
                    let part = self.result_part(call, register, probe);
                    stages.push(Stage::in_register(part, bits, probe, None, StageKind::Vague));
                    stages.extend(self.load_of_result(call, register, bits).map(|load| self.returned(load)));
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
        let mut stage =
            Stage { named: None, bits, probe, address, point: Some(point), kind: StageKind::Load };
        // Writing one bit field can give its neighbours the origin of another byte in their word.
        let is_born_at = |&shift: &i32| {
            let origin = Origin(bits.origin.0.wrapping_add_signed(shift));
            stage.first_byte().is_some_and(|byte| self.is_at_origin(byte, origin))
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

    /// For a load by a function that has returned, whose `point` is the call.
    fn returned(&self, Load { point, size, bits, address }: Load) -> Stage {
        let probe = Probe::of_load(size, bits.tested, bits.suspects());
        let named = address.and_then(|address| self.source_of_result(point, address, probe)).map(Named::from);
        Stage { named, bits, probe, address, point: None, kind: StageKind::Load }
    }

    /// The byte from which a library last loaded bits of this origin. It reads words at a time, whatever
    /// is in them, so the size of its load tells nothing.
    fn last_loaded(&self, origin: Origin) -> Option<Stage> {
        let stage = |last: shadow::Load| {
            let mut bytes = last.address..last.address + u64::from(last.size);
            let end = bytes.end;
            let address = bytes.find(|&byte| self.shadow(byte, 1) != 0 && self.has_origin(byte, origin))?;
            let size = (end - address).min(8);
            let (tested, undefined) = (low_bits(8 * size as u32), self.shadow(address, size));
            let (bits, probe) = (
                Bits { tested, shadow: Some((tested, undefined)), origin },
                Probe::of_bits(undefined & 0xff),
            );
            let named = self.name_passed(address, probe);
            Some(Stage { named, bits, probe, address: Some(address), point: None, kind: StageKind::Load })
        };
        let stages: Vec<_> = self.last_loads(origin).filter_map(stage).collect();
        let best = stages.iter().position(|stage| stage.named.is_some()).unwrap_or(0);
        stages.into_iter().nth(best)
    }
}
