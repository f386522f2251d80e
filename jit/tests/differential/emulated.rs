//! Runs a program in one of the emulator's tiers.

use crate::native;
use crate::program::{Program, is_wide};
use crate::state::*;
use cpu::xsave::{self, Area};
use cpu::{Cpu, Origin, OriginPair, Slot, Value, VectorValue};
use jit::{Engine, EngineOptions, Hooks, Outcome, Stop, Tiers};
use shadow::mappings::{Mapping, MappingKind};
use shadow::{Fault, Finding, Guest, StackMode};

const EVERY_COMPONENT: u64 = 0xe7;

pub struct Emulator {
    guest: Guest,
    interpreter: Engine,
    compiler: Engine,
    /// `Jit` for regions, or `Auto` for templates.
    tiers: Tiers,
    /// Whether `compiler` has met 512-bit registers, which changes all that it compiles.
    is_wide: bool,
    /// Whether the lower part of the data is the thread's stack, and `FORBIDDEN` is in force.
    pub has_stack: bool,
    /// The mode that a run with a stack starts in.
    pub stack_mode: StackMode,
}

/// What a run leaves.
#[derive(PartialEq)]
pub struct Run {
    pub state: State,
    pub shadow: State,
    /// Of each register and word of memory that has undefined bits, by its place.
    pub origins: Vec<(usize, Origin)>,
    pub findings: Vec<(u64, Finding)>,
    pub stop: Stop,
    pub ticks: u64,
}

impl Run {
    /// As Linux would report it.
    pub fn ending(&self) -> Ending {
        let Stop::Fault(fault) = self.stop else { return Ending { signal: 0, address: None } };
        let (signal, address) = match fault {
            Fault::Page { address, .. } | Fault::Fetch { address } => (libc::SIGSEGV, Some(address)),
            Fault::Bus { address, .. } => (libc::SIGBUS, Some(address)),
            Fault::Protection => (libc::SIGSEGV, None),
            Fault::Divide | Fault::VectorFloat | Fault::X87Float => (libc::SIGFPE, None),
            Fault::InvalidOpcode | Fault::Unsupported => (libc::SIGILL, None),
            Fault::Breakpoint | Fault::Debug => (libc::SIGTRAP, None),
        };
        Ending { signal, address }
    }

    pub fn completed(&self) -> bool {
        self.stop == Stop::Fault(Fault::Breakpoint)
    }
}

struct Findings(Vec<(u64, Finding)>);

impl Hooks for Findings {
    fn finding(&mut self, guest: &mut Guest, finding: Finding) {
        self.0.push((guest.cpu.rip, finding));
    }

    fn intercept(&mut self, _: &mut Guest, _: u32) -> Outcome {
        Outcome::RunOriginal
    }

    fn proof_budget(&mut self, _: &Guest, _: Value) -> u32 {
        500
    }

    fn timestamp(&mut self) -> u64 {
        0x1122_3344_5566_7788
    }

    fn random(&mut self) -> u64 {
        0x99aa_bbcc_ddee_ff01
    }
}

/// Every byte of a state starts with an origin of its own.
fn origin_at(place: usize, undefined: &[u8]) -> Origin {
    Origin((0x1_0000 + place + undefined.iter().position(|&byte| byte != 0).unwrap_or(0)) as u32)
}

/// The image inside a state and its shadow.
struct Image<'a>(&'a mut Run);

impl Area for Image<'_> {
    type Error = ();
    const INVALID: () = ();

    fn load(&mut self, offset: u64, bytes: usize) -> Result<VectorValue, ()> {
        let (mut value, place) = (VectorValue::default(), IMAGE + offset as usize);
        value.bits.0[..bytes].copy_from_slice(&self.0.state.0[place..][..bytes]);
        value.undefined.0[..bytes].copy_from_slice(&self.0.shadow.0[place..][..bytes]);
        value.origins = std::array::from_fn(|word| origin_at(place + 4 * word, &[]));
        Ok(value)
    }

    fn store(&mut self, offset: u64, bytes: usize, value: &VectorValue) -> Result<(), ()> {
        self.0.record(IMAGE + offset as usize, bytes, value);
        Ok(())
    }
}

impl Run {
    fn record(&mut self, place: usize, bytes: usize, value: &VectorValue) {
        self.state.0[place..][..bytes].copy_from_slice(&value.bits.0[..bytes]);
        self.shadow.0[place..][..bytes].copy_from_slice(&value.undefined.0[..bytes]);
        let undefined = (0..bytes / 4).filter(|word| value.undefined.0[4 * word..][..4] != [0; 4]);
        self.origins.extend(undefined.map(|word| (place + 4 * word, value.origins[word])));
    }

    fn scalar(&self, place: usize) -> Value {
        let [low, high] = [place, place + 4].map(|half| origin_at(half, &self.shadow.0[half..][..4]));
        Value {
            bits: self.state.word(place),
            undefined: self.shadow.word(place),
            origins: OriginPair::new(low, high),
        }
    }
}

fn scalars() -> impl Iterator<Item = (usize, Slot)> {
    (0..16)
        .map(|number| (8 * number, Slot::general(number)))
        .chain([(FS_BASE, Slot::FS_BASE), (GS_BASE, Slot::GS_BASE)])
}

fn engine(tiers: Tiers) -> Engine {
    // The interpreter's full proofs are the plain twin of the short ones.
    Engine::new(EngineOptions {
        tiers,
        baseline_after: 0,
        max_laps: 50,
        short_proofs: tiers != Tiers::Interpreter,
        ..EngineOptions::default()
    })
}

impl Emulator {
    pub fn new() -> Emulator {
        let mut guest = Guest::new().expect("the shadow planes can be mapped");
        let [interpreter, compiler] = [Tiers::Interpreter, Tiers::Jit].map(engine);
        native::prepare();
        let (read, page) = (libc::PROT_READ, PAGE as u64);
        for (start, protection) in
            [(CODE, read | libc::PROT_EXEC), (DATA - page, read), (DATA, read | libc::PROT_WRITE)]
        {
            let kind = MappingKind::Anonymous;
            guest.memory.mappings.insert(Mapping {
                start,
                end: start + page,
                protection,
                shared: false,
                kind,
            });
        }
        Emulator {
            guest,
            interpreter,
            compiler,
            tiers: Tiers::Jit,
            is_wide: false,
            has_stack: false,
            stack_mode: StackMode::Ordinary,
        }
    }

    /// Chooses what a run with `Tiers::Jit` uses.
    pub fn compile_with(&mut self, tiers: Tiers) {
        (self.tiers, self.compiler) = (tiers, engine(tiers));
    }

    pub fn hold_compiler(&mut self, held: bool) {
        if self.tiers == Tiers::Jit {
            self.compiler.hold_compiler(held);
        }
    }

    /// Puts the program in the page of code, for the host too.
    pub fn install(&mut self, program: &Program) {
        let page = self.guest.memory.bytes_mut(CODE, PAGE as u64).expect("the host lets the code be written");
        page.fill(0xcc);
        page[..program.code.len()].copy_from_slice(&program.code);
        if std::mem::replace(&mut self.is_wide, program.instructions.iter().any(is_wide)) && !self.is_wide {
            self.compile_with(self.tiers);
        }
        self.has_stack = false;
        self.hold_compiler(false);
        for engine in [&mut self.interpreter, &mut self.compiler] {
            engine.discard_code(CODE..CODE + PAGE as u64);
        }
    }

    pub fn run(&mut self, tiers: Tiers, state: &State, shadow: &State) -> Run {
        let (state, shadow, stop) = (state.clone(), shadow.clone(), Stop::OutOfTicks);
        let mut run = Run { state, shadow, origins: Vec::new(), findings: Vec::new(), stop, ticks: 0 };
        self.load(&mut run);
        let engine = if tiers == Tiers::Jit { &mut self.compiler } else { &mut self.interpreter };
        let mut findings = Findings(Vec::new());
        // Short slices make loops leave the engine and enter it again with lazy flags.
        let slice = [1, 2, 3, 4, 7, 100, 100, 100][usize::from(run.state.0[SIZE - 1] % 8)];
        while run.stop == Stop::OutOfTicks && run.ticks < 100 {
            self.guest.cpu.ticks_left = slice;
            run.stop = engine.run(&mut self.guest, &mut findings);
            run.ticks += slice - self.guest.cpu.ticks_left;
            // A routine that has overwritten its return address can loop with no tick.
            if self.guest.cpu.ticks_left == slice {
                break;
            }
        }
        engine.forget_branches();
        run.findings = findings.0;
        self.save(&mut run);
        run
    }

    pub fn interpret_with_short_proofs(&mut self, state: &State, shadow: &State) -> Run {
        self.interpreter.allow_short_proofs(true);
        let run = self.run(Tiers::Interpreter, state, shadow);
        self.interpreter.allow_short_proofs(false);
        run
    }

    fn load(&mut self, run: &mut Run) {
        let (cpu, memory, page) = (&mut *self.guest.cpu, &mut self.guest.memory, PAGE as u64);
        *cpu = Cpu::default();
        scalars().for_each(|(place, slot)| cpu.write(slot, run.scalar(place)));
        cpu.set_rflags(run.scalar(FLAGS));
        cpu.rip = run.state.word(RIP);
        xsave::restore_registers(cpu, &mut Image(run), EVERY_COMPONENT, None).expect("MXCSR is valid");
        memory.bytes_mut(DATA, page).expect("the data is mapped").copy_from_slice(&run.state.0[MEMORY..]);
        memory.allow(FORBIDDEN.start, FORBIDDEN.end - FORBIDDEN.start);
        memory.shadow_mut(DATA, page).copy_from_slice(&run.shadow.0[MEMORY..]);
        cpu.stack.stopped_at = cpu.get(Slot::RSP);
        self.guest.stack_mode = if self.has_stack { self.stack_mode } else { StackMode::Ordinary };
        if self.has_stack {
            (cpu.stack.start, cpu.stack.end) = (DATA, STACK_END);
            memory.forbid(FORBIDDEN.start, FORBIDDEN.end - FORBIDDEN.start);
        }
        // Calls and returns make what lies under the stack pointer undefined, mapped or not.
        for neighbour in [DATA - page, DATA + page] {
            memory.shadow_mut(neighbour, page).fill(0);
        }
        memory.set_rising_origins(DATA, page, origin_at(MEMORY, &[]));
    }

    fn save(&mut self, run: &mut Run) {
        let cpu = &*self.guest.cpu;
        scalars().for_each(|(place, slot)| run.record(place, 8, &cpu.read(slot).into()));
        let flags = shadow::rules::flags::read(cpu);
        let undefined = flags.undefined | cpu.read(Slot::CONTROL_FLAGS).undefined;
        run.record(FLAGS, 8, &Value { bits: cpu.rflags(), undefined, ..flags }.into());
        run.state.set_word(RIP, cpu.rip);
        xsave::save_registers(cpu, &mut Image(run), EVERY_COMPONENT, None)
            .expect("the image takes every store");
        run.state.set(MXCSR + 4, 4, 0);
        let memory = &mut self.guest.memory;
        run.state.0[MEMORY..].copy_from_slice(memory.bytes(DATA, PAGE as u64).expect("the data is mapped"));
        run.shadow.0[MEMORY..].copy_from_slice(memory.shadow(DATA, PAGE as u64));
        if run.shadow.0[MEMORY..] == [0; PAGE] {
            return;
        }
        for (word, undefined) in run.shadow.0[MEMORY..].as_chunks::<4>().0.iter().enumerate() {
            if *undefined != [0; 4] {
                run.origins.push((MEMORY + 4 * word, memory.origin_at(DATA + 4 * word as u64)));
            }
        }
    }
}
