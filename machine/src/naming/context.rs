//! The guest's state as naming sees it: its frames, their code, its memory and its registers.

use std::cell::{Cell, OnceCell, RefCell};
use std::ops::Range;
use std::rc::Rc;

use cpu::{Origin, Slot};
use iced_x86::{Instruction, Register};
use loader::{Activation, FrameRule, Line, Object, Objects, StackMemory, Type};
use rustc_hash::{FxHashMap, FxHashSet};
use shadow::heap::Block;
use shadow::{Guest, OriginSource};

use super::code::{Atom, Code, Definition, Location, Point, Sum, Written, decode};
use super::data::Layout;
use crate::unwind::GuestStack;

/// Bounds on the recursion, and on the steps, that one report may take.
const DEEPEST: u32 = 96;
const MOST_STEPS: u32 = 20_000;

/// The general registers in DWARF's order, by their numbers in instructions.
const DWARF_ORDER: [u32; 16] = [0, 2, 1, 3, 6, 7, 5, 4, 8, 9, 10, 11, 12, 13, 14, 15];
const DWARF_XMM0: u16 = 17;

/// What is kept from one report to the next.
#[derive(Default)]
pub struct Cache {
    /// These two are by the site of a function's entry point.
    code: RefCell<FxHashMap<u64, Option<Rc<Code>>>>,
    pub(super) written: RefCell<FxHashMap<u64, Written>>,
    pub(super) layouts: RefCell<FxHashMap<Type, Rc<Layout>>>,
}

pub struct Frame<'a> {
    pub object: &'a Object,
    /// Within the running instruction, or the call.
    pub address: u64,
    /// The canonical frame address.
    pub top: Option<u64>,
    /// Those that are known and defined, by their numbers in instructions.
    pub registers: [Option<u64>; 16],
    /// The processor's registers are this frame's.
    pub is_running: bool,
    pub is_replaced: bool,
    code: OnceCell<Option<(Rc<Code>, usize)>>,
    rule: OnceCell<Option<FrameRule>>,
}

pub struct Context<'a> {
    /// Only asking for an origin changes it, by giving the origin a number.
    guest: RefCell<&'a mut Guest>,
    pub objects: &'a Objects,
    pub cache: &'a Cache,
    pub frames: Vec<Frame<'a>>,
    /// Objects whose variables may be named.
    pub may_name: fn(&Object) -> bool,
    pub sums: RefCell<FxHashMap<Atom, Sum>>,
    pub values: RefCell<FxHashMap<Atom, Option<u64>>>,
    pub lines: RefCell<FxHashMap<u64, Rc<[Option<Line>]>>>,
    open_merges: RefCell<FxHashSet<(usize, Location, usize)>>,
    pub callee_depth: Cell<u32>,
    depth: Cell<u32>,
    steps: Cell<u32>,
}

pub fn dwarf_register(number: u16) -> Option<Register> {
    let vector = || number.checked_sub(DWARF_XMM0).filter(|&number| number < 16);
    let general = DWARF_ORDER.get(usize::from(number)).map(|&number| Register::RAX + number);
    general.or_else(|| Some(Register::ZMM0 + u32::from(vector()?)))
}

impl<'a> Frame<'a> {
    pub fn new(object: &'a Object, address: u64, top: Option<u64>, registers: [Option<u64>; 16]) -> Self {
        let (code, rule) = Default::default();
        Self { object, address, top, registers, is_running: false, is_replaced: false, code, rule }
    }

    pub fn rule(&self) -> Option<FrameRule> {
        *self.rule.get_or_init(|| self.object.frame_rule(self.address))
    }
}

fn frames<'a>(guest: &Guest, objects: &'a Objects, activations: &[Activation]) -> Vec<Frame<'a>> {
    let values = std::array::from_fn(|number| guest.cpu.read(Slot::general(number)));
    let mut registers = values.map(|value| (value.undefined == 0).then_some(value.bits));
    let mut frames = Vec::new();
    for (depth, activation) in activations.iter().enumerate() {
        let (known, site) = (activation.registers, activation.site);
        if depth > 0 {
            registers[Register::RBX.number()..=Register::RBP.number()]
                .copy_from_slice(&[known.rbx, known.rsp, known.rbp].map(Some));
        }
        frames.extend(objects.of(site).map(|object| Frame {
            is_running: depth == 0,
            is_replaced: objects.replacement(site).is_some(),
            ..Frame::new(object, site.address(), activation.frame_address, registers)
        }));
        let high = std::array::from_fn(|index| registers[Register::R12.number() + index]);
        registers = Default::default();
        let callers = objects.callers_high_registers(activation, high, &GuestStack(guest));
        registers[Register::R12.number()..].copy_from_slice(&callers);
    }
    frames
}

impl<'a> Context<'a> {
    pub fn new(
        guest: &'a mut Guest,
        objects: &'a Objects,
        cache: &'a Cache,
        activations: &[Activation],
        may_name: fn(&Object) -> bool,
    ) -> Self {
        Self {
            frames: frames(guest, objects, activations),
            guest: guest.into(),
            objects,
            cache,
            may_name,
            sums: RefCell::default(),
            values: RefCell::default(),
            lines: RefCell::default(),
            open_merges: RefCell::default(),
            callee_depth: Cell::new(0),
            depth: Cell::new(0),
            steps: Cell::new(0),
        }
    }

    /// Asks about a frame that need not be live.
    pub fn with_frame<R>(&self, frame: Frame<'_>, ask: impl FnOnce(&Context<'_>) -> R) -> R {
        let mut guest = self.guest.borrow_mut();
        let mut context = Context::new(&mut guest, self.objects, self.cache, &[], self.may_name);
        context.frames.push(frame);
        ask(&context)
    }

    /// Takes one step of a recursion, or gives up if too many have been taken.
    pub fn nested<R>(&self, step: impl FnOnce() -> Option<R>) -> Option<R> {
        if self.depth.get() == DEEPEST || self.steps.get() == MOST_STEPS {
            return None;
        }
        self.steps.set(self.steps.get() + 1);
        self.depth.set(self.depth.get() + 1);
        let result = step();
        self.depth.set(self.depth.get() - 1);
        result
    }

    /// Starts on another question, which may take as many steps as the first.
    pub fn renew_steps(&self) {
        self.steps.set(0);
    }

    /// Looks through a merge, unless that would go round a loop.
    pub fn once<R>(&self, merge: (usize, Location, usize), step: impl FnOnce() -> R) -> Option<R> {
        let is_new = self.open_merges.borrow_mut().insert(merge);
        is_new.then(|| {
            let result = self.nested(|| Some(step()));
            self.open_merges.borrow_mut().remove(&merge);
            result
        })?
    }
}

/// Memory and registers.
impl Context<'_> {
    /// Up to eight bytes, if they are defined.
    pub fn read(&self, address: u64, size: u64) -> Option<u64> {
        let memory = &self.guest.borrow().memory;
        let bytes = memory.bytes(address, size).ok().filter(|_| size <= 8)?;
        let value = bytes.iter().rfold(0, |value, &byte| value << 8 | u64::from(byte));
        memory.first_undefined(address, size).is_none().then_some(value)
    }

    /// The shadow of up to sixteen bytes.
    pub fn shadow(&self, address: u64, size: u64) -> u128 {
        self.shadow_bytes(address, size.min(16)).iter().rfold(0, |bits, &byte| bits << 8 | u128::from(byte))
    }

    /// Empty unless the bytes are mapped.
    pub fn shadow_bytes(&self, address: u64, size: u64) -> Vec<u8> {
        let memory = &self.guest.borrow().memory;
        memory.bytes(address, size).map_or(Vec::new(), |_| memory.shadow(address, size).to_vec())
    }

    pub fn origin_at(&self, address: u64) -> Origin {
        self.guest.borrow_mut().origin_at(address)
    }

    pub fn explain(&self, origin: Origin) -> Option<(OriginSource, Option<u64>)> {
        self.guest.borrow().memory.origins.explain(origin)
    }

    pub fn has_origin(&self, address: u64, origin: Origin) -> bool {
        let here = self.origin_at(address);
        match (self.explain(origin), self.explain(here)) {
            // Bytes in the red zone are numbered anew by each instruction that reads them.
            (Some((OriginSource::RedZone { .. }, offset)), Some((OriginSource::RedZone { .. }, other))) => {
                offset == other
            }
            _ => here == origin,
        }
    }

    pub fn last_loads(&self, origin: Origin) -> impl Iterator<Item = shadow::Load> + use<> {
        self.guest.borrow().last_loads(origin)
    }

    pub fn block(&self, address: u64) -> Option<Block> {
        self.guest.borrow().memory.heap.live_block(address)
    }

    pub fn is_on_stack(&self, address: u64) -> bool {
        self.guest.borrow().stack_floor(address).is_some()
    }

    pub fn thread_pointer(&self) -> u64 {
        self.guest.borrow().cpu.get(Slot::FS_BASE)
    }

    /// The shadow and origins of a register's first sixteen bytes, if it still holds what it did at `point`.
    pub fn register_shadow(&self, point: Point, register: Register) -> Option<(u128, [Origin; 4])> {
        let frame = &self.frames[point.frame];
        let slot = match register.number() {
            _ if !frame.is_running || !self.is_kept(point, Location::Register(register)) => return None,
            number if register.is_gpr() => Slot::general(number),
            number if register.is_vector_register() => Slot::vector(number),
            _ => return None,
        };
        let value = self.guest.borrow().cpu.read_vector(slot, 16);
        Some((u128::from_le_bytes(*value.undefined.0.first_chunk()?), *value.origins.first_chunk()?))
    }
}

impl StackMemory for Context<'_> {
    fn word(&self, address: u64) -> Option<u64> {
        self.read(address, 8)
    }

    fn is_live(&self, address: u64) -> bool {
        self.read(address, 8).is_some()
    }

    fn is_code(&self, address: u64) -> bool {
        GuestStack(&self.guest.borrow()).is_code(address)
    }
}

/// Code.
impl Context<'_> {
    fn code_and_index(&self, frame: usize) -> Option<&(Rc<Code>, usize)> {
        let find = || {
            let Frame { object, address, is_replaced, .. } = self.frames[frame];
            let ranges = match self.function(frame) {
                // A replaced function has only got as far as its first instruction, so any length will do.
                _ if is_replaced => vec![Range { start: address, end: address + 1 }],
                Some(function) => {
                    let moved = |address: u64| address.wrapping_add(object.bias);
                    function.ranges.iter().map(|range| moved(range.start)..moved(range.end)).collect()
                }
                None => vec![self.symbol_range(address)?],
            };
            let build = || Code::new(&self.guest.borrow().memory, &ranges, self);
            let key = self.objects.site(ranges.first()?.start).0;
            let code = match is_replaced {
                true => build().map(Rc::new)?,
                false => {
                    self.cache.code.borrow_mut().entry(key).or_insert_with(|| build().map(Rc::new)).clone()?
                }
            };
            code.index_of(address).map(|index| (code, index))
        };
        self.frames.get(frame)?.code.get_or_init(find).as_ref()
    }

    pub fn decode(&self, range: Range<u64>) -> Vec<Instruction> {
        decode(&self.guest.borrow().memory, &range)
    }

    pub fn symbol_range(&self, address: u64) -> Option<Range<u64>> {
        let symbol = self.objects.at(address)?.symbol_at(address)?;
        Some(symbol.address..symbol.address.checked_add(symbol.size)?)
    }

    /// The frame's running instruction, or its call. `None` if its code cannot be read.
    pub fn now(&self, frame: usize) -> Option<Point> {
        self.code_and_index(frame).map(|&(_, index)| Point { frame, index })
    }

    /// For a frame in which there is a [`Point`].
    pub fn code(&self, frame: usize) -> &Code {
        &self.code_and_index(frame).expect("a point lies in code that has been read").0
    }

    pub fn instruction(&self, point: Point) -> Instruction {
        self.code(point.frame).instructions[point.index]
    }

    pub fn definition(&self, point: Point, location: Location) -> Definition {
        self.code(point.frame).definition(location, point.index)
    }

    /// Whether the frame has not written `location` since `point`.
    pub fn is_kept(&self, point: Point, location: Location) -> bool {
        self.now(point.frame)
            .is_some_and(|now| self.code(now.frame).is_kept(location, point.index, now.index))
    }
}
