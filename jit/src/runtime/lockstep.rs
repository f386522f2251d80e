//! Tier lockstep: runs each short stretch of code on the side in the exact interpreter, takes that
//! back, lets the tiers run it, and compares the registers and all that was written.
//!
//! Origins are not compared. Nor is a stretch that reports something, or that cannot be taken back.

use super::Engine;
use crate::branches::Witness;
use crate::host::float_mode;
use crate::interpreter::Executor;
use crate::{Hooks, Outcome, Stop};
use cpu::ir::Exit;
use cpu::{Cpu, Origin, Slot, SlotSet, Value};
use shadow::tags::{Suspect, Verdict};
use shadow::{Finding, Guest, ShadowedByte, UndoLog, rules};
use std::ops::Range;

/// Few enough that a difference is near its cause, and enough that loops stay in compiled code.
const TICKS: u64 = 16;
/// Only a loop of returns runs more blocks than this in a stretch.
const MOST_BLOCKS: usize = 1 << 16;

struct Expected {
    cpu: Box<Cpu>,
    bytes: Vec<(u64, ShadowedByte)>,
}

/// Ends the stretch at a replaced function, which the interpreter cannot run on the side.
struct UntilIntercept<'a> {
    hooks: &'a mut dyn Hooks,
    has_arrived: bool,
}

impl Hooks for UntilIntercept<'_> {
    fn intercept(&mut self, _: &mut Guest, _: u32) -> Outcome {
        self.has_arrived = true;
        Outcome::Stop
    }

    fn finding(&mut self, guest: &mut Guest, finding: Finding) {
        self.hooks.finding(guest, finding);
    }

    fn judge(&mut self, guest: &mut Guest, suspect: Suspect) -> Verdict {
        self.hooks.judge(guest, suspect)
    }

    fn timestamp(&mut self) -> u64 {
        self.hooks.timestamp()
    }

    fn random(&mut self) -> u64 {
        self.hooks.random()
    }

    fn proof_budget(&mut self, guest: &Guest, tested: Value) -> u32 {
        self.hooks.proof_budget(guest, tested)
    }

    fn proof_failed(&mut self, guest: &Guest, cost: u32) {
        self.hooks.proof_failed(guest, cost);
    }

    fn harmless_branch(&mut self) {
        self.hooks.harmless_branch();
    }

    fn hold_branch(&mut self, guest: &mut Guest, tested: Value) -> Origin {
        self.hooks.hold_branch(guest, tested)
    }

    fn try_intercept(&mut self, guest: &mut Guest, id: u32, undo: &mut UndoLog) -> bool {
        self.hooks.try_intercept(guest, id, undo)
    }

    fn stop_requested(&self) -> bool {
        self.hooks.stop_requested()
    }

    fn breakpoint(&mut self, guest: &Guest) -> bool {
        self.hooks.breakpoint(guest)
    }

    fn access(&mut self, guest: &Guest, bytes: Range<u64>, write: bool) -> bool {
        self.hooks.access(guest, bytes, write)
    }
}

impl Engine {
    #[cold]
    pub(super) fn run_in_lockstep(&mut self, guest: &mut Guest, hooks: &mut dyn Hooks) -> Stop {
        loop {
            let (start, held) = (guest.cpu.rip, guest.cpu.ticks_left.saturating_sub(TICKS));
            guest.cpu.ticks_left -= held;
            let (expected, mut until) = (self.predict(guest), UntilIntercept { hooks, has_arrived: false });
            let stop = self.run_freely(guest, &mut until);
            let is_paused = stop == Stop::Requested && !until.has_arrived;
            if let Some(difference) =
                expected.filter(|_| !is_paused).and_then(|expected| expected.difference(guest))
            {
                let [from, to] = [start, guest.cpu.rip].map(|pc| self.blocks.name_of(pc));
                panic!("the tiers differ from the interpreter between {from} and {to}: {difference}");
            }
            let is_cut = stop == Stop::OutOfTicks && guest.cpu.ticks_left == 0 && held > 0;
            guest.cpu.ticks_left += held;
            if until.has_arrived {
                match self.step(guest, hooks) {
                    Some(stop) => return stop,
                    None if hooks.stop_requested() => return Stop::Requested,
                    None => {}
                }
            } else if !is_cut {
                return stop;
            }
        }
    }

    /// Leaves the guest as it was.
    fn predict(&mut self, guest: &mut Guest) -> Option<Expected> {
        self.begin_run(guest);
        let (start, mode, mut undo) = (guest.cpu.clone(), guest.stack_mode, UndoLog::default());
        let is_comparable = !self.merges.are_pending(guest.cpu)
            && guest.memory.journal.is_none()
            && self.run_on_the_side(guest, &mut undo).is_some();
        float_mode::fold_flags(guest.cpu);
        let expected = is_comparable.then(|| Expected {
            cpu: Box::new(guest.cpu.clone()),
            bytes: undo.entries().iter().map(|&(at, _)| (at, guest.memory.shadowed_byte(at))).collect(),
        });
        undo.roll_back(&mut guest.memory, 0);
        (*guest.cpu, guest.stack_mode) = (start, mode);
        float_mode::adopt(guest.cpu.mxcsr);
        self.end_run(guest);
        expected
    }

    fn run_on_the_side(&mut self, guest: &mut Guest, undo: &mut UndoLog) -> Option<()> {
        let mode = guest.stack_mode;
        for _ in 0..MOST_BLOCKS {
            let id = self.blocks.existing(guest.cpu.rip)?;
            let (block, mut witness) = (&self.blocks[id].block, Witness::default());
            if self.blocks[id].hook.is_some() {
                return Some(());
            }
            let tracks_origins = std::mem::replace(&mut guest.memory.origins.enabled, false);
            let mut executor = Executor::new(guest, &mut witness, self.options.model, true);
            executor.undo = Some(undo);
            let done = (0..block.instructions.len()).try_for_each(|number| {
                executor.run_instruction(&block.ops[block.ops_of(number)], block.start)
            });
            guest.memory.origins.enabled = tracks_origins;
            let cpu = &mut *guest.cpu;
            let is_decided = match block.exit {
                Exit::Branch(condition, _) => rules::flags::undecided_by(cpu, condition.test).is_none(),
                exit => (cpu.undefined & exit.reads()).is_empty(),
            };
            (done.is_ok() && is_decided && witness.findings == 0 && !witness.asked_host).then_some(())?;
            (guest.stack_mode == mode).then_some(())?;
            let Some(target) = block.target(cpu) else {
                cpu.rip = block.end;
                if block.exit == Exit::Syscall {
                    cpu.set(Slot::RCX, block.end);
                    cpu.set(Slot::R11, cpu.rflags());
                }
                return (!matches!(block.exit, Exit::Trap(_))).then_some(());
            };
            let ticks = match block.exit {
                Exit::Return(_) => false,
                Exit::IndirectJump(_) | Exit::IndirectCall(_) => true,
                _ => block.ticks_towards(target),
            };
            (cpu.rip, cpu.ticks_left) = (target, cpu.ticks_left - u64::from(ticks));
            if cpu.ticks_left == 0 {
                return Some(());
            }
        }
        None
    }
}

impl Expected {
    /// Names the first thing that the tiers have left otherwise.
    fn difference(&self, guest: &Guest) -> Option<String> {
        fn compare<T: PartialEq + std::fmt::Debug>(
            name: impl std::fmt::Debug,
            [ours, theirs]: [T; 2],
        ) -> Option<String> {
            (ours != theirs).then(|| format!("{name:x?} should be {ours:x?}, and is {theirs:x?}"))
        }
        let both = [&*self.cpu, &*guest.cpu];
        let scalar = |slot| compare(slot, both.map(|cpu| (cpu.get(slot), cpu.read(slot).undefined)));
        let vector = |slot| {
            compare(
                slot,
                both.map(|cpu| cpu.read_vector(slot, 64)).map(|value| (value.bits, value.undefined)),
            )
        };
        let flags = |cpu: &Cpu| (cpu.rflags(), rules::flags::read(cpu).undefined);
        let x87 = |cpu: &Cpu| {
            (cpu.x87.control, cpu.x87.occupied, cpu.x87.registers.map(|value| (value.bits, value.undefined)))
        };
        let byte = |&(address, expected): &(u64, _)| {
            compare(address, [expected, guest.memory.shadowed_byte(address)])
        };
        compare("RIP, the ticks left and MXCSR", both.map(|cpu| (cpu.rip, cpu.ticks_left, cpu.mxcsr)))
            .or_else(|| SlotSet::GENERAL.scalar_slots().chain((0..8).map(Slot::mask)).find_map(scalar))
            .or_else(|| compare("RFLAGS", both.map(flags)))
            .or_else(|| (0..Slot::VECTOR_REGISTERS).map(Slot::vector).find_map(vector))
            .or_else(|| compare("the x87", both.map(x87)))
            .or_else(|| self.bytes.iter().find_map(byte))
    }
}
