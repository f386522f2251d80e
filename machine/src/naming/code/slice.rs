//! The backward slice of an undefined value: the registers and loads that it came through.
//!
//! The code says where the bits can have come from. Where it allows several ways, the shadows and
//! origins that are still in registers and memory choose one. If they cannot, the slice ends there.

use cpu::Origin;
use iced_x86::{ConditionCode, FlowControl, Mnemonic, OpKind, Register};

use super::transfer::{self, Input, Operand};
use super::{ARGUMENTS, Bits, Definition, Location, Point, is_call, low_bits};
use crate::naming::context::Context;

/// How an undefined value was used.
#[derive(Clone, Copy)]
pub struct Usage {
    pub undefined: u64,
    pub origin: Origin,
    /// It formed an address or a jump's target.
    pub is_address: bool,
}

#[derive(Clone, Copy, Debug)]
pub struct Load {
    pub point: Point,
    pub size: u64,
    pub bits: Bits,
    /// Set if the load is known to have read here.
    pub address: Option<u64>,
}

#[derive(Clone, Copy, Debug)]
pub enum Source {
    Register {
        point: Point,
        register: Register,
        bits: Bits,
    },
    Load(Load),
    /// The result of a function that has returned.
    Call {
        call: Point,
        register: Register,
        bits: Bits,
    },
}

/// How well the guest's state agrees that the bits came one way.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Agreement {
    Contradicted,
    Possible,
    Confirmed,
}

struct Slice {
    /// Earliest first.
    sources: Vec<Source>,
    agreement: Agreement,
}

const UNKNOWN: Slice = Slice { sources: Vec::new(), agreement: Agreement::Possible };

impl Slice {
    fn latest_first(self) -> Vec<Source> {
        self.sources.into_iter().rev().collect()
    }

    /// Adds a later source. What the guest's state says of it outweighs the rest.
    fn through(earlier: Option<Self>, source: Source, agreement: Option<Agreement>) -> Option<Self> {
        let mut slice = earlier.or(agreement.map(|_| UNKNOWN))?;
        slice.sources.push(source);
        slice.agreement = agreement.unwrap_or(slice.agreement);
        Some(slice)
    }

    /// Picks among the ways that bits may have come. If `is_choice`, they came only one way, so the
    /// same origin on two of them proves neither.
    fn best(mut ways: Vec<Self>, is_choice: bool) -> Option<Self> {
        let agreement = ways.iter().map(|way| way.agreement).max()?;
        let had_rivals = ways.len() > 1;
        ways.retain(|way| way.agreement == agreement);
        let is_clear = match agreement {
            Agreement::Confirmed => {
                !is_choice || ways.windows(2).all(|pair| pair[0].has_same_source(&pair[1]))
            }
            Agreement::Possible => ways.len() == 1 && !(is_choice && had_rivals),
            Agreement::Contradicted => !had_rivals,
        };
        if is_clear { ways.into_iter().next() } else { Some(Self { agreement, ..UNKNOWN }) }
    }

    /// As when one argument was copied from another's register.
    fn has_same_source(&self, other: &Self) -> bool {
        match (self.sources.first(), other.sources.first()) {
            (Some(Source::Load(one)), Some(Source::Load(other))) => {
                one.point == other.point || one.address.is_some() && one.address == other.address
            }
            (Some(Source::Call { call: one, .. }), Some(Source::Call { call: other, .. })) => one == other,
            _ => false,
        }
    }

    /// For a step back that the code alone does not prove.
    fn if_confirmed(slice: Option<Self>) -> Option<Self> {
        slice.filter(|slice| slice.agreement == Agreement::Confirmed).or(Some(UNKNOWN))
    }
}

impl Context<'_> {
    /// The sources of the value that the running instruction uses, latest first.
    pub fn slice(&self, usage: Usage) -> Vec<Source> {
        let now = self.now(0).filter(|_| self.frames[0].is_running);
        let slice = now.and_then(|now| Slicer { context: self, usage }.start(now));
        slice.map(Slice::latest_first).unwrap_or_default()
    }

    /// The sources of what a frame that is about to return has in `register`. `None` for a constant.
    pub fn slice_of_result(&self, register: Register, tested: u128) -> Option<Vec<Source>> {
        let usage = Usage { undefined: u64::MAX, origin: Origin::UNKNOWN, is_address: false };
        let Some(now) = self.now(0) else { return Some(Vec::new()) };
        let slicer = Slicer { context: self, usage };
        slicer.register(now, Location::of(register), usage.bits(tested)).map(Slice::latest_first)
    }

    /// The sources of the argument of `call` that has the bits' origin, if any has. They are empty if
    /// several have.
    pub fn argument_slice(&self, call: Point, usage: Usage) -> Option<Vec<Source>> {
        let (slicer, bits) = (Slicer { context: self, usage }, usage.bits(u64::MAX.into()));
        let registers = ARGUMENTS.into_iter().chain((0..8).map(|number| Register::ZMM0 + number));
        let set = registers.map(Location::Register).filter(|&register| !self.is_clobbered(call, register));
        let mut ways: Vec<_> = set.filter_map(|register| slicer.register(call, register, bits)).collect();
        // Optimised code may keep no pointer to what it has passed. The last load then vouches for
        // the argument that was read at its offset in a block, if every other one is accounted for.
        let offset = |way: &Slice| match way.sources.first()? {
            Source::Load(load) => Some((self.address_sum(load.point).constant, load.size)),
            _ => None,
        };
        let last = self
            .last_loads(usage.origin)
            .find_map(|last| Some((last.address - self.block(last.address)?.start, last.size.into())));
        ways.retain(|way| way.agreement != Agreement::Contradicted);
        let is_vouched = last.is_some()
            && ways.iter().all(|way| way.agreement == Agreement::Possible && offset(way).is_some());
        ways.retain(
            |way| if is_vouched { offset(way) == last } else { way.agreement == Agreement::Confirmed },
        );
        Slice::best(ways, true).map(Slice::latest_first)
    }

    /// Whether the running instruction tests a comparison of floats, which leaves only flags.
    pub fn tests_floats(&self) -> bool {
        self.now(0).is_some_and(|now| match self.definition(now, Location::Flags) {
            Definition::Instruction(index) if self.instruction(now).rflags_read() != 0 => {
                transfer::compares_floats(self.instruction(Point { index, ..now }).mnemonic())
            }
            _ => false,
        })
    }

    /// The value of which a register holds a copy, and how many of its bits were copied.
    pub fn original(&self, mut point: Point, mut register: Register) -> ((Register, Definition), u32) {
        const MOST_COPIES: usize = 8;
        let mut width = 128;
        for _ in 0..MOST_COPIES {
            let Definition::Instruction(index) = self.definition(point, Location::Register(register)) else {
                break;
            };
            let copy = self.instruction(Point { index, ..point });
            if !transfer::is_move(copy.mnemonic()) || copy.op_count() != 2 || transfer::width(&copy, 0) < 32 {
                break;
            }
            width = width.min(transfer::width(&copy, 1));
            if copy.op1_kind() != OpKind::Register || transfer::position(copy.op1_register()) != 0 {
                break;
            }
            (point.index, register) = (index, copy.op1_register().full_register());
        }
        ((register, self.definition(point, Location::Register(register))), width)
    }
}

impl Usage {
    fn bits(self, tested: u128) -> Bits {
        Bits { tested, shadow: None, origin: self.origin }
    }
}

/// Each method returns `None` if the bits that it is asked about are defined.
struct Slicer<'a, 'guest> {
    context: &'a Context<'guest>,
    usage: Usage,
}

impl Slicer<'_, '_> {
    fn start(&self, now: Point) -> Option<Slice> {
        let (context, whole) = (self.context, self.usage.bits(u64::MAX.into()));
        let instruction = context.instruction(now);
        let registers = |registers: &[Register]| -> Vec<Input> {
            let general = registers.iter().filter(|register| register.is_gpr());
            general.map(|&register| (Operand::Register(Location::of(register)), whole)).collect()
        };
        if context.is_taking_arguments() {
            // Only the bits that the callee looks at are in the finding.
            let bits = Bits { tested: self.usage.undefined.into(), ..whole };
            let arguments = ARGUMENTS.into_iter().chain([Register::R10]).map(Location::Register);
            let ways = arguments.filter_map(|register| self.register(now, register, bits));
            let ways = ways.filter(|way| way.agreement == Agreement::Confirmed).collect();

            return Slice::best(ways, true);
        }
        if instruction.flow_control() == FlowControl::ConditionalBranch && instruction.rflags_read() != 0 {
            return self.flags(now, instruction.condition_code(), whole, Some(self.usage.undefined));
        }
        let addressing = registers(&[instruction.memory_base(), instruction.memory_index()]);
        let address = self.usage.is_address.then(|| self.inputs(now, addressing, false)).flatten();
        address.or_else(|| Slice::if_confirmed(self.inputs(now, context.all_inputs(now, whole), false)))
    }

    fn inputs(&self, point: Point, inputs: Vec<Input>, is_choice: bool) -> Option<Slice> {
        let follow = |(operand, bits): Input| match operand {
            _ if bits.tested == 0 => None,
            Operand::Register(location) => self.register(point, location, bits),
            Operand::Memory => self.load(point, bits),
            Operand::Flags(condition) => self.flags(point, condition, bits, None),
        };
        let ways = self.context.nested(|| Some(inputs.into_iter().filter_map(follow).collect()));
        ways.map_or(Some(UNKNOWN), |ways| Slice::best(ways, is_choice))
    }

    fn flags(
        &self,
        point: Point,
        condition: ConditionCode,
        bits: Bits,
        compared: Option<u64>,
    ) -> Option<Slice> {
        let Definition::Instruction(index) = self.context.definition(point, Location::Flags) else {
            return Some(UNKNOWN);
        };
        let setter = Point { index, ..point };
        if is_call(&self.context.instruction(setter)) {
            return Some(UNKNOWN);
        }
        self.inputs(setter, self.context.flag_inputs(setter, condition, bits, compared), false)
    }

    fn register(&self, point: Point, location: Location, mut bits: Bits) -> Option<Slice> {
        let (context, mut agreement) = (self.context, None);
        let definition = context.definition(point, location);
        let Location::Register(register) = location else {
            return self.definition(point.frame, location, definition, bits);
        };
        if let Some((undefined, origins)) = context.register_shadow(point, register) {
            let first = Some(undefined & bits.tested).filter(|&bits| bits != 0)?.trailing_zeros();
            let agrees = origins.iter().any(|&origin| origin == bits.origin || origin == self.usage.origin);
            agreement = Some(if agrees { Agreement::Confirmed } else { Agreement::Contradicted });
            bits = Bits { shadow: Some((!0, undefined)), origin: origins[first as usize / 32], ..bits };
        }
        let earlier = self.definition(point.frame, location, definition, bits);
        Slice::through(earlier, Source::Register { point, register, bits }, agreement)
    }

    fn definition(
        &self,
        frame: usize,
        location: Location,
        definition: Definition,
        bits: Bits,
    ) -> Option<Slice> {
        let context = self.context;
        match definition {
            Definition::Instruction(index) => self.result(Point { frame, index }, location, bits),
            Definition::Entry => {
                let Some((call, is_direct)) = context.caller(frame) else { return Some(UNKNOWN) };
                let passed =
                    context.nested(|| Some(self.register(call, location, bits))).unwrap_or(Some(UNKNOWN));
                if is_direct { passed } else { Slice::if_confirmed(passed) }
            }
            Definition::Merge(block) => {
                self.merge(frame, location, block, |way| self.definition(frame, location, way, bits))
            }
        }
    }

    /// Follows bits of a register into the instruction that wrote it.
    fn result(&self, point: Point, location: Location, bits: Bits) -> Option<Slice> {
        use Register::{RAX, RDX, ZMM0, ZMM1};
        let (context, instruction) = (self.context, self.context.instruction(point));
        let before = |bits| (Operand::Register(location), bits);
        let written = instruction.op0_register();
        let inputs = match instruction.mnemonic() {
            Mnemonic::Call
                if matches!(location, Location::Register(RAX | RDX | ZMM0 | ZMM1) | Location::X87) =>
            {
                let register =
                    if let Location::Register(register) = location { register } else { Register::ST0 };
                return Some(Slice {
                    sources: vec![Source::Call { call: point, register, bits }],
                    ..UNKNOWN
                });
            }
            // Code that reads another register after a call knows that the callee leaves it alone.
            Mnemonic::Call => vec![before(bits)],
            Mnemonic::Pop | Mnemonic::Xchg | Mnemonic::Syscall => return Some(UNKNOWN),
            Mnemonic::Cbw | Mnemonic::Cwde | Mnemonic::Cdqe => context.inputs(point, bits),
            _ if Location::of(written) != location || location == Location::X87 => {
                context.all_inputs(point, bits)
            }
            _ if !written.is_gpr() => context.inputs(point, bits),
            _ => {
                let (size, position) = (8 * written.size() as u32, transfer::position(written));
                let own = bits.copied(-position, low_bits(size));
                let mut inputs = if own.tested == 0 { Vec::new() } else { context.inputs(point, own) };
                // Writing one or two bytes keeps the rest.
                inputs.extend((size < 32).then(|| before(bits.copied(0, !(low_bits(size) << position)))));
                inputs
            }
        };
        if !transfer::selects(&instruction) {
            return self.inputs(point, inputs, false);
        }
        // An undefined condition spoils the result whichever way it went.
        let (flags, values) =
            inputs.into_iter().partition(|(operand, _)| matches!(operand, Operand::Flags(_)));
        let ways = [self.inputs(point, flags, false), self.inputs(point, values, true)];
        Slice::best(ways.into_iter().flatten().collect(), false)
    }

    fn load(&self, point: Point, bits: Bits) -> Option<Slice> {
        let (context, instruction) = (self.context, self.context.instruction(point));
        let size = (instruction.memory_size().size() as u64).clamp(1, 16);
        let mut load = Load { point, size, bits: bits.copied(0, low_bits(8 * size as u32)), address: None };
        let slot = Location::slot(&instruction);
        let mut agreement = Agreement::Possible;
        if let Some(address) = context.evaluate(&context.address_sum(point)) {
            let is_unchanged = match slot {
                Some(slot) => context.is_kept(point, slot),
                None => point.frame == 0 && context.is_kept(point, Location::StoresOutsideFrame),
            };
            if context.confirm(&mut load, address, self.usage.origin) {
                agreement = Agreement::Confirmed;
            } else if is_unchanged {
                agreement = Agreement::Contradicted;
            }
        }
        let earlier = slot.and_then(|slot| self.stored(&load, slot, context.definition(point, slot)));
        if agreement == Agreement::Possible {
            agreement = earlier.as_ref().map_or(agreement, |earlier| earlier.agreement);
        }
        Slice::through(earlier, Source::Load(load), Some(agreement))
    }

    /// Follows what `load` read from a slot into the instruction that stored it.
    fn stored(&self, load: &Load, slot: Location, definition: Definition) -> Option<Slice> {
        let (context, frame) = (self.context, load.point.frame);
        if let Definition::Merge(block) = definition {
            return self.merge(frame, slot, block, |way| self.stored(load, slot, way));
        }
        let Some((store, spans_call)) = context.as_store(load.point, slot, definition) else {
            return Some(UNKNOWN);
        };
        let displacement = |point| context.instruction(point).memory_displacement64();
        let shift = displacement(load.point).wrapping_sub(displacement(store));
        if shift + load.size > 16 {
            return Some(UNKNOWN);
        }
        let earlier =
            self.inputs(store, context.inputs(store, load.bits.copied(8 * shift as i32, !0)), false);
        // A callee may have written the slot since, so only a load's own origin is proof.
        let is_doubtful = spans_call
            || earlier.as_ref().is_some_and(|earlier| earlier.agreement == Agreement::Contradicted);
        if is_doubtful { Slice::if_confirmed(earlier) } else { earlier }
    }

    fn merge(
        &self,
        frame: usize,
        location: Location,
        block: usize,
        follow: impl Fn(Definition) -> Option<Slice>,
    ) -> Option<Slice> {
        let merged =
            || self.context.code(frame).merged(location, block).into_iter().filter_map(follow).collect();
        let ways = self.context.once((frame, location, block), merged);
        Slice::if_confirmed(Slice::best(ways.unwrap_or_default(), true))
    }
}

impl Context<'_> {
    /// Takes `address` for that of a load if the bits there have the right origin, or the last load
    /// of such bits was from there.
    pub fn confirm(&self, load: &mut Load, address: u64, used: Origin) -> bool {
        let wanted = [load.bits.origin, used];
        let undefined = self.shadow(address, load.size);
        let bytes = (0..load.size).filter(|byte| undefined >> (8 * byte) & 0xff != 0);
        let holds_origin = bytes
            .into_iter()
            .any(|byte| wanted.iter().any(|&origin| self.has_origin(address + byte, origin)));
        if holds_origin && undefined & load.bits.tested != 0 {
            let first = u64::from((undefined & load.bits.tested).trailing_zeros() / 8);
            let shadow = Some((low_bits(8 * load.size as u32), undefined));
            load.bits = Bits { shadow, origin: self.origin_at(address + first), ..load.bits };
        } else if holds_origin || !self.last_loads(load.bits.origin).any(|last| last.address == address) {
            return false;
        }
        load.address = Some(address);
        true
    }
}
