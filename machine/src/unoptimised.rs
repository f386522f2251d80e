//! Tells unoptimised functions by their code, since only gcc's debug info says.
//!
//! Without optimisation gcc, clang and rustc keep every variable in the frame, so hardly any value
//! stays in a register across a branch. Taking such code for optimised hides only harmless branches,
//! and overruns into the padding after a local.

use iced_x86::{
    Decoder, DecoderOptions, FlowControl, Instruction, InstructionInfoFactory, Mnemonic, OpAccess, OpKind,
    Register,
};
use loader::{Object, Objects};
use shadow::{Guest, Memory};

/// The start of a longer function says enough.
const LONGEST: u64 = 32 << 10;
/// Enough instructions to store six arguments.
const SOON: usize = 8;
const MOST_CALLEES: usize = 4;

pub fn is_at(guest: &Guest, objects: &Objects, pc: u64) -> bool {
    objects.at(pc).is_some_and(|object| is_in(&guest.memory, object, pc))
}

pub fn is_in(memory: &Memory, object: &Object, pc: u64) -> bool {
    let code = function_at(memory, object, pc);
    if !branches_carry_no_registers(&code) {
        return false;
    }
    // A short function of Rust may show nothing itself, but then it calls what would have been inlined.
    let callees = code.iter().filter(|at| at.is_call_near()).take(MOST_CALLEES);
    let mut callees = callees.map(|call| function_at(memory, object, call.near_branch_target()));
    let is_framed =
        has_frame_pointer(&code) && code.iter().filter(|at| at.mnemonic() == Mnemonic::Ret).count() <= 1;
    let is_suspect = is_framed
        || is_wasteful(&code)
        || callees.any(|callee| is_wasteful(&callee) && branches_carry_no_registers(&callee));
    // A small optimised function can look the same. Asking last spares clean runs the reading of DWARF.
    is_suspect && !object.producer(pc).is_some_and(|producer| says_optimised(&producer, is_framed))
}

/// Empty if no function is known there.
fn function_at(memory: &Memory, object: &Object, address: u64) -> Vec<Instruction> {
    let function = object.function_at(address).unwrap_or_default();
    let length = function.end.saturating_sub(function.start).min(LONGEST);
    let bytes = memory.bytes(function.start, length).unwrap_or_default();
    Decoder::with_ip(64, bytes, function.start, DecoderOptions::NONE).into_iter().collect()
}

fn is_wasteful(code: &[Instruction]) -> bool {
    code.iter().take(3).any(spills_first_argument)
        || (0..code.len()).any(|at| reloads(code, at) || jumps_needlessly(&code[at..]))
}

fn says_optimised(producer: &str, is_framed: bool) -> bool {
    match producer.split(' ').rfind(|option| option.starts_with("-O")) {
        Some(level) => level != "-O0",
        // Unoptimised, clang keeps a frame pointer.
        None => producer.contains("clang") && !producer.contains("rustc") && !is_framed,
    }
}

pub fn has_frame_pointer(code: &[Instruction]) -> bool {
    let sets = |at: &Instruction| {
        (at.mnemonic(), at.op0_register(), at.op1_register()) == (Mnemonic::Mov, Register::RBP, Register::RSP)
    };
    code.iter().take(3).any(sets)
}

fn spills_first_argument(at: &Instruction) -> bool {
    (at.mnemonic(), at.memory_base(), at.op1_register().full_register())
        == (Mnemonic::Mov, Register::RSP, Register::RDI)
}

/// Whether code starts by branching to what follows, or around a lone jump.
fn jumps_needlessly(code: &[Instruction]) -> bool {
    let lands_after =
        |last: &Instruction| last.is_jmp_short_or_near() && code[0].near_branch_target() == last.next_ip();
    lands_after(&code[0]) || code[0].is_jcc_short_or_near() && code.get(1).is_some_and(lands_after)
}

/// Whether an instruction stores a register in the frame, only for it to be read back at once.
fn reloads(code: &[Instruction], at: usize) -> bool {
    let (store, slot) =
        (&code[at], |at: &Instruction| (at.memory_base(), at.memory_index(), at.memory_displacement64()));
    let is_load = |at: &Instruction| {
        at.mnemonic() == Mnemonic::Cmp || at.mnemonic() == Mnemonic::Mov && at.op1_kind() == OpKind::Memory
    };
    let jump = code.get(at + 1).filter(|next| next.is_jmp_short_or_near());
    let target =
        jump.and_then(|jump| code.binary_search_by_key(&jump.near_branch_target(), Instruction::ip).ok());
    let next = target.unwrap_or(at + 1);
    let mut following =
        code[next..].iter().take(SOON).take_while(|at| at.flow_control() == FlowControl::Next);
    (store.mnemonic(), store.op0_kind(), store.op1_kind())
        == (Mnemonic::Mov, OpKind::Memory, OpKind::Register)
        && matches!(store.memory_base(), Register::RSP | Register::RBP)
        && following.any(|at| is_load(at) && slot(at) == slot(store))
}

/// gcc does keep a few temporaries in registers, so a quarter of the ways may.
fn branches_carry_no_registers(code: &[Instruction]) -> bool {
    let branches = code.iter().filter(|at| at.flow_control() == FlowControl::ConditionalBranch);
    let ways = branches.flat_map(|branch| [branch.next_ip(), branch.near_branch_target()]);
    let (mut factory, has_frame_pointer) = (InstructionInfoFactory::new(), has_frame_pointer(code));
    let starts = ways.filter_map(|address| code.binary_search_by_key(&address, Instruction::ip).ok());
    let carried: Vec<bool> =
        starts.map(|start| reads_a_register(&code[start..], has_frame_pointer, &mut factory)).collect();
    4 * carried.iter().filter(|&&carries| carries).count() <= carried.len()
}

/// Whether straight-line code reads a register that it has not written.
fn reads_a_register(
    code: &[Instruction],
    has_frame_pointer: bool,
    factory: &mut InstructionInfoFactory,
) -> bool {
    let mut written = vec![Register::RSP];
    written.extend(has_frame_pointer.then_some(Register::RBP));
    // gcc keeps the stack pointer in a register while an array of variable length lives.
    for instruction in code.iter().filter(|instruction| instruction.op0_register() != Register::RSP) {
        let used = factory
            .info(instruction)
            .used_registers()
            .iter()
            .filter(|used| !used.register().is_segment_register());
        let is_read =
            |access| matches!(access, OpAccess::Read | OpAccess::ReadWrite | OpAccess::ReadCondWrite);
        if used
            .clone()
            .any(|used| is_read(used.access()) && !written.contains(&used.register().full_register()))
        {
            return true;
        }
        written.extend(used.map(|used| used.register().full_register()));
        if !matches!(instruction.flow_control(), FlowControl::Next | FlowControl::ConditionalBranch) {
            break;
        }
    }
    false
}
