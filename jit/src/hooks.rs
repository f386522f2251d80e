//! What the engine asks of its user, and what it answers.

use cpu::{Origin, Value};
use shadow::tags::{Suspect, Verdict};
use shadow::{Fault, Finding, Guest, UndoLog};

/// What the engine needs from its user. In each call the registers are exact, and
/// `Cpu::rip` is the instruction or function concerned.
pub trait Hooks {
    fn finding(&mut self, guest: &mut Guest, finding: Finding);
    /// The guest has reached an address given to [`crate::Engine::intercept`].
    fn intercept(&mut self, guest: &mut Guest, id: u32) -> Outcome;
    /// Answers a client request, and returns true, if that needs no [`Stop::ClientRequest`]. It may
    /// change RDX and memory's shadow. `Cpu::rip` is the marker's last byte.
    fn answer_request(&mut self, _guest: &mut Guest) -> bool {
        false
    }
    /// Decides on an access that is about to be made, and reports it if it is out of bounds.
    fn judge(&mut self, _guest: &mut Guest, _suspect: Suspect) -> Verdict {
        Verdict::Innocent
    }
    /// The value of `rdtsc`.
    fn timestamp(&mut self) -> u64;
    /// The value of `rdrand`.
    fn random(&mut self) -> u64;
    /// How many blocks may be run on the two ways of a branch that the undefined bits of `tested` decide,
    /// to prove it harmless. With none it is reported at once.
    fn proof_budget(&mut self, _guest: &Guest, _tested: Value) -> u32 {
        0
    }
    /// Trying that has run `cost` blocks in vain. The finding follows.
    fn proof_failed(&mut self, _guest: &Guest, _cost: u32) {}
    /// Both ways came to the same.
    fn harmless_branch(&mut self) {}
    /// The ways leave some bits different. Returns the origin that they are to be undefined with.
    fn hold_branch(&mut self, _guest: &mut Guest, tested: Value) -> Origin {
        tested.origin()
    }
    /// Does the work of an intercepted function on one of those ways, if it has nothing to report and
    /// changes only what it has saved in `undo`.
    fn try_intercept(&mut self, _guest: &mut Guest, _id: u32, _undo: &mut UndoLog) -> bool {
        false
    }
    /// Asked after an instruction with a finding or a watched access. If so, the engine stops there.
    fn stop_requested(&self) -> bool {
        false
    }
    /// Whether to stop before an instruction given to [`crate::Engine::set_breakpoints`].
    fn breakpoint(&mut self, _guest: &Guest) -> bool {
        false
    }
    /// Whether an access that is about to be made is watched; see [`crate::Engine::watch`].
    fn access(&mut self, _guest: &Guest, _bytes: std::ops::Range<u64>, _write: bool) -> bool {
        false
    }
}

/// How an intercepted call goes on.
#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub enum Outcome {
    /// The hook did the function's work, and the engine returns to the caller.
    Return,
    /// Run the guest's own code at this address.
    RunOriginal,
    /// Go on elsewhere, as a tail call does.
    Jump(u64),
    Fault(Fault),
    /// Stop with [`Stop::Requested`], to go on at `Cpu::rip`.
    Stop,
}

/// Why the engine stopped. It goes on at `Cpu::rip` when it is run again.
#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub enum Stop {
    /// RIP is past the instruction, and RCX and R11 hold what it leaves there.
    Syscall,
    /// RIP is past the marker.
    ClientRequest,
    OutOfTicks,
    /// RIP is the instruction, which has had no effect.
    Fault(Fault),
    Requested,
}
