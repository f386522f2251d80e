//! A function's control flow graph, and which write to a register or stack slot reaches each instruction.

use std::cell::{OnceCell, RefCell};
use std::ops::Range;
use std::rc::Rc;

use iced_x86::{
    Decoder, DecoderOptions, FlowControl, Instruction, InstructionInfoFactory, Mnemonic, OpAccess, OpKind,
    Register,
};
use rustc_hash::FxHashMap;
use shadow::Memory;

/// A function with more bytes of code than this is not analysed.
const LONGEST_FUNCTION: u64 = 4 << 20;
/// Bounds the edges from the indirect jumps of an interpreter's main loop.
const MOST_TABLE_EDGES: usize = 1 << 18;

#[derive(Clone, Copy, PartialEq, Eq, Hash, Debug)]
pub enum Location {
    /// A full register.
    Register(Register),
    Flags,
    /// All of the x87's registers.
    X87,
    /// Bytes at a fixed distance from RSP or RBP.
    Slot {
        base: Register,
        offset: i64,
        size: u64,
    },
    /// The rest stand for events, so that one can ask whether any came between two instructions.
    /// A call counts as each of them.
    Calls,
    /// Other than of a slot or a global.
    LoadsThroughPointers,
    StoresOutsideFrame,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash, Debug)]
pub enum Definition {
    /// What the function was entered with.
    Entry,
    Instruction(usize),
    /// Different values meet at the start of this block: a phi.
    Merge(usize),
}

struct Block {
    instructions: Range<usize>,
    predecessors: Vec<usize>,
}

pub struct Code {
    pub entry: u64,
    /// By address.
    pub instructions: Vec<Instruction>,
    /// By each instruction.
    written: Vec<Written>,
    blocks: Vec<Block>,
    /// The lowest distance from RSP, and from RBP, whose address the function takes.
    lowest_taken: [i64; 2],
    /// For each location that has been asked about, its definition at the start of each block.
    reaching: RefCell<FxHashMap<Location, Rc<Reaching>>>,
    /// Kept for [`crate::naming::origins`].
    pub frame_uses: OnceCell<Vec<(usize, u64)>>,
}

struct Reaching {
    writers: Vec<usize>,
    at_start: Vec<Definition>,
}

impl Location {
    pub fn of(register: Register) -> Self {
        if register.is_st() { Self::X87 } else { Self::Register(register.full_register()) }
    }

    /// The slot that an instruction's memory operand is, if it is one.
    pub fn slot(instruction: &Instruction) -> Option<Self> {
        let (base, size) = (instruction.memory_base(), instruction.memory_size().size() as u64);
        let is_slot =
            matches!(base, Register::RSP | Register::RBP) && instruction.memory_index() == Register::None;
        is_slot.then(|| Self::Slot { base, offset: instruction.memory_displacement64() as i64, size })
    }

    fn bit(self) -> u64 {
        1 << match self {
            Self::Register(register) if register.is_gpr() => register.number(),
            Self::Register(register) if register.is_vector_register() => 16 + register.number(),
            Self::Register(register) if register.is_k() => 48 + register.number(),
            Self::Register(_) => 56,
            Self::Flags => 57,
            Self::X87 => 58,
            Self::Slot { .. } => 59,
            Self::Calls => 60,
            Self::LoadsThroughPointers => 61,
            Self::StoresOutsideFrame => 62,
        }
    }
}

pub fn is_call(instruction: &Instruction) -> bool {
    instruction.mnemonic() == Mnemonic::Call
}

pub fn reads(access: OpAccess) -> bool {
    matches!(access, OpAccess::Read | OpAccess::CondRead | OpAccess::ReadWrite | OpAccess::ReadCondWrite)
}

fn writes(access: OpAccess) -> bool {
    matches!(access, OpAccess::Write | OpAccess::CondWrite | OpAccess::ReadWrite | OpAccess::ReadCondWrite)
}

/// What a function's callers can learn from its code.
pub trait Callees {
    fn may_return(&self, call: &Instruction) -> bool;
    /// What the callee may write. gcc keeps values in any register that its callee leaves alone.
    fn written(&self, call: &Instruction) -> Written;
}

/// A set of locations, with one [`Location::bit`] for all slots.
pub type Written = u64;

pub fn written_by(
    instruction: &Instruction,
    factory: &mut InstructionInfoFactory,
    callees: &dyn Callees,
) -> Written {
    use Register::{R12, R13, R14, R15, RAX, RBP, RBX, RSP};
    let any_slot = Location::Slot { base: RSP, offset: 0, size: 0 }.bit();
    let mut written = match instruction.mnemonic() {
        Mnemonic::Call => {
            let kept = [RBX, RBP, RSP, R12, R13, R14, R15].map(|register| Location::of(register).bit());
            let events = !0 << Location::Calls.bit().trailing_zeros();
            return (callees.written(instruction) | events)
                & !kept.into_iter().fold(any_slot, |all, bit| all | bit);
        }
        Mnemonic::Vzeroupper => return 0,
        Mnemonic::Syscall => Location::of(RAX).bit() | Location::StoresOutsideFrame.bit(),
        _ => 0,
    };
    let info = factory.info(instruction);
    for used in info.used_registers().iter().filter(|used| writes(used.access())) {
        written |= Location::of(used.register()).bit();
    }
    for used in info.used_memory() {
        let is_slot = matches!(used.base(), RSP | RBP) && used.index() == Register::None;
        if reads(used.access()) && !is_slot && !instruction.is_ip_rel_memory_operand() {
            written |= Location::LoadsThroughPointers.bit();
        }
        if writes(used.access()) {
            written |= if is_slot { any_slot } else { Location::StoresOutsideFrame.bit() };
        }
    }
    if instruction.rflags_modified() != 0 {
        written |= Location::Flags.bit();
    }
    if instruction.fpu_stack_increment_info().writes_top() {
        written |= Location::X87.bit();
    }
    written
}

pub fn decode(memory: &Memory, range: &Range<u64>) -> Vec<Instruction> {
    let length = Some(range.end.wrapping_sub(range.start)).filter(|&length| length <= LONGEST_FUNCTION);
    let bytes = length.and_then(|length| memory.bytes(range.start, length).ok()).unwrap_or_default();
    Decoder::with_ip(64, bytes, range.start, DecoderOptions::NONE).into_iter().collect()
}

impl Code {
    /// The first of `ranges` starts at the entry point.
    pub fn new(memory: &Memory, ranges: &[Range<u64>], callees: &dyn Callees) -> Option<Self> {
        let length =
            ranges.iter().try_fold(0u64, |sum, range| sum.checked_add(range.end.checked_sub(range.start)?));
        length.filter(|&length| length <= LONGEST_FUNCTION)?;
        let mut instructions: Vec<_> = ranges.iter().flat_map(|range| decode(memory, range)).collect();
        instructions.sort_by_key(Instruction::ip);
        let mut factory = InstructionInfoFactory::new();
        let mut code = Self {
            entry: ranges.first()?.start,
            written: instructions
                .iter()
                .map(|instruction| written_by(instruction, &mut factory, callees))
                .collect(),
            lowest_taken: [Register::RSP, Register::RBP].map(|base| lowest_taken(&instructions, base)),
            instructions,
            blocks: Vec::new(),
            reaching: RefCell::default(),
            frame_uses: OnceCell::new(),
        };
        code.starting_at(code.entry)?;
        code.find_blocks(memory, callees);
        Some(code)
    }

    /// The instruction that covers `address`.
    pub fn index_of(&self, address: u64) -> Option<usize> {
        let index =
            self.instructions.partition_point(|instruction| instruction.ip() <= address).checked_sub(1)?;
        (address < self.instructions[index].next_ip()).then_some(index)
    }

    fn starting_at(&self, address: u64) -> Option<usize> {
        self.instructions.binary_search_by_key(&address, Instruction::ip).ok()
    }

    /// Pairs of a jump and a place in the function where it may land.
    fn jumps(&self, memory: &Memory) -> Vec<(usize, usize)> {
        let numbered = || self.instructions.iter().enumerate();
        let direct = numbered().filter(|(_, jump)| !is_call(jump) && jump.op0_kind() == OpKind::NearBranch64);
        let mut jumps: Vec<_> =
            direct.filter_map(|(from, jump)| Some((from, self.starting_at(jump.near_branch64())?))).collect();
        let indirect = numbered().filter(|(_, jump)| jump.flow_control() == FlowControl::IndirectBranch);
        let indirect: Vec<_> = indirect.map(|(from, _)| from).collect();
        if !indirect.is_empty() {
            let tables =
                self.instructions.iter().flat_map(|instruction| self.jump_table(memory, instruction));
            let mut targets: Vec<_> = tables.take(MOST_TABLE_EDGES).collect();
            targets.sort_unstable();
            targets.dedup();
            let sources = indirect.len().min(MOST_TABLE_EDGES / targets.len().max(1)).max(1);
            jumps.extend(
                indirect[..sources].iter().flat_map(|&from| targets.iter().map(move |&to| (from, to))),
            );
        }
        jumps
    }

    /// The targets in the table that an instruction refers to, if it is a table of offsets or addresses.
    fn jump_table<'a>(
        &'a self,
        memory: &'a Memory,
        instruction: &Instruction,
    ) -> impl Iterator<Item = usize> + 'a {
        use cpu::ir::Width::{W32, W64};
        let table = instruction.memory_displacement64();
        let is_table = instruction.mnemonic() == Mnemonic::Lea && instruction.is_ip_rel_memory_operand()
            || instruction.memory_base() == Register::None && instruction.memory_index_scale() == 8;
        [W32, W64].into_iter().filter(move |_| is_table).flat_map(move |width| {
            (0..).map_while(move |index| {
                let entry = memory.read(table.wrapping_add(index * width.bytes()), width).ok()?;
                self.starting_at(if width == W32 { table.wrapping_add(entry as i32 as u64) } else { entry })
            })
        })
    }

    fn find_blocks(&mut self, memory: &Memory, callees: &dyn Callees) {
        let count = self.instructions.len();
        let mut jumps_to = vec![Vec::new(); count];
        let mut starts_block = vec![false; count + 1];
        for (from, to) in self.jumps(memory) {
            jumps_to[to].push(from);
            (starts_block[to], starts_block[from + 1]) = (true, true);
        }
        // Whether control comes from the instruction before. Padding after a jump or a return never runs.
        let mut is_reached = false;
        for (index, instruction) in self.instructions.iter().enumerate() {
            let is_entry = instruction.ip() == self.entry;
            let before = index.checked_sub(1).map(|before| &self.instructions[before]);
            let falls_in = is_reached
                && !is_entry
                && before.is_some_and(|before| before.next_ip() == instruction.ip() && falls_through(before))
                && before.is_some_and(|before| {
                    !is_call(before) || jumps_to[index].is_empty() || callees.may_return(before)
                });
            let is_padding = matches!(instruction.mnemonic(), Mnemonic::Nop | Mnemonic::Int3);
            is_reached = falls_in || is_entry || !jumps_to[index].is_empty() || !is_padding;
            if falls_in {
                jumps_to[index].push(index - 1);
            }
            if starts_block[index] || !falls_in {
                let predecessors = std::mem::take(&mut jumps_to[index]);
                self.blocks.push(Block { instructions: index..index, predecessors });
            }
            self.blocks.last_mut().into_iter().for_each(|block| block.instructions.end = index + 1);
        }
        for block in 0..self.blocks.len() {
            let predecessors =
                self.blocks[block].predecessors.iter().map(|&from| self.block_of(from)).collect();
            self.blocks[block].predecessors = predecessors;
        }
    }

    fn block_of(&self, index: usize) -> usize {
        self.blocks.partition_point(|block| block.instructions.end <= index)
    }

    fn is_written(&self, location: Location, index: usize) -> bool {
        let written = self.written[index];
        let Location::Slot { base, offset, size } = location else { return written & location.bit() != 0 };
        let overlaps = |slot| {
            matches!(slot, Location::Slot { base: other, offset: start, size: length }
                if other == base && start < offset + size as i64 && offset < start + length as i64)
        };
        written & Location::of(base).bit() != 0
            || written & location.bit() != 0
                && Location::slot(&self.instructions[index]).is_some_and(overlaps)
    }

    /// Starts with a phi in every block, and removes those that only ever see one other value.
    fn solve(&self, location: Location) -> Reaching {
        let writers =
            (0..self.instructions.len()).filter(|&index| self.is_written(location, index)).collect();
        let mut reaching =
            Reaching { writers, at_start: (0..self.blocks.len()).map(Definition::Merge).collect() };
        let mut has_changed = true;
        while std::mem::take(&mut has_changed) {
            for block in 0..self.blocks.len() {
                if reaching.at_start[block] != Definition::Merge(block) {
                    reaching.at_start[block] = reaching.resolve(block);
                    continue;
                }
                let mut others =
                    self.incoming(&reaching, block).filter(|&value| value != Definition::Merge(block));
                let only = others.next().filter(|&first| others.all(|other| other == first));
                drop(others);
                if let Some(only) = only {
                    (reaching.at_start[block], has_changed) = (only, true);
                }
            }
        }
        reaching
    }

    fn incoming<'a>(&'a self, reaching: &'a Reaching, block: usize) -> impl Iterator<Item = Definition> + 'a {
        let Block { instructions, predecessors } = &self.blocks[block];
        let entry = (self.instructions[instructions.start].ip() == self.entry).then_some(Definition::Entry);
        let at_end = |&from: &usize| reaching.after(from, self.blocks[from].instructions.clone());
        entry.into_iter().chain(predecessors.iter().map(at_end))
    }

    fn reaching(&self, location: Location) -> Rc<Reaching> {
        /// A long function has thousands of slots.
        const MOST_KEPT: usize = 256;
        let mut solved = self.reaching.borrow_mut();
        if solved.len() > MOST_KEPT {
            solved.retain(|location, _| !matches!(location, Location::Slot { .. }));
        }
        solved.entry(location).or_insert_with(|| self.solve(location).into()).clone()
    }

    /// What `location` holds just before an instruction.
    pub fn definition(&self, location: Location, index: usize) -> Definition {
        /// Most values are written just before they are read, which saves solving the whole function.
        const NEARBY: usize = 32;
        let block = self.block_of(index);
        let before = self.blocks[block].instructions.start..index;
        let nearby = before.clone().rev().take(NEARBY).find(|&earlier| self.is_written(location, earlier));
        nearby.map_or_else(|| self.reaching(location).after(block, before), Definition::Instruction)
    }

    /// The values that meet in a [`Definition::Merge`]. None are known at an exception's landing pad.
    pub fn merged(&self, location: Location, block: usize) -> Vec<Definition> {
        let mut distinct = vec![Definition::Merge(block)];
        for value in self.incoming(&self.reaching(location), block) {
            if !distinct.contains(&value) {
                distinct.push(value);
            }
        }
        distinct.split_off(1)
    }

    /// Whether other code may have a pointer to a slot. An object lies above the address that is taken of it.
    pub fn is_exposed(&self, slot: Location) -> bool {
        let Location::Slot { base, offset, size } = slot else { return true };
        self.lowest_taken[usize::from(base == Register::RBP)] < offset + size as i64
    }

    /// The first instruction before which a definition holds.
    pub fn start_of(&self, definition: Definition) -> usize {
        match definition {
            Definition::Entry => self.starting_at(self.entry).unwrap_or(0),
            Definition::Instruction(index) => (index + 1).min(self.instructions.len() - 1),
            Definition::Merge(block) => self.blocks[block].instructions.start,
        }
    }

    /// Whether `location` keeps its value from one instruction to a later one that cannot run without it.
    pub fn is_kept(&self, location: Location, from: usize, to: usize) -> bool {
        self.definition(location, from) == self.definition(location, to)
    }
}

impl Reaching {
    fn resolve(&self, mut block: usize) -> Definition {
        loop {
            match self.at_start[block] {
                Definition::Merge(other) if other != block => block = other,
                definition => return definition,
            }
        }
    }

    /// The definition after `instructions`, which start `block`.
    fn after(&self, block: usize, instructions: Range<usize>) -> Definition {
        let last = self.writers[..self.writers.partition_point(|&writer| writer < instructions.end)].last();
        let last = last.filter(|&writer| instructions.contains(writer));
        last.map_or_else(|| self.resolve(block), |&writer| Definition::Instruction(writer))
    }
}

fn lowest_taken(instructions: &[Instruction], base: Register) -> i64 {
    let taken = |instruction: &Instruction| match instruction.mnemonic() {
        Mnemonic::Lea if instruction.memory_base() == base => {
            Some(instruction.memory_displacement64() as i64)
        }
        _ if instruction.op1_register() == base => Some(0),
        _ => None,
    };
    instructions.iter().filter_map(taken).min().unwrap_or(i64::MAX)
}

fn falls_through(instruction: &Instruction) -> bool {
    use FlowControl::{Exception, IndirectBranch, Return, UnconditionalBranch};
    !matches!(instruction.flow_control(), UnconditionalBranch | IndirectBranch | Return | Exception)
}
