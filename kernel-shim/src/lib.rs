//! The Linux that a guest sees: start-up, system calls, threads, signals and child processes.
//!
//! One host thread runs every guest thread. The caller alternates [`Kernel::schedule`] with running
//! guest code, and hands over each system call and fault. This crate never runs guest code and
//! never words a report. Whatever can differ between two runs comes through `host::Host`.

mod address_space;
mod children;
mod clock;
mod deadlock;
mod ending;
mod exec;
mod futex;
mod hold;
pub mod host;
pub mod model;
mod observer;
mod procfs;
mod scheduler;
mod seccomp;
mod sharers;
mod signal;
mod start;
mod syscall;
mod table;
mod threads;
mod user_memory;

pub use deadlock::{BlockedThread, Standstill};
pub use ending::{Ending, FatalSignal};
pub use host::with_spare_descriptors;
pub use observer::{BadParameter, DescriptorEvent, Observer, Problem, Side};
pub use procfs::list_mappings;
pub use scheduler::Chance;
pub use signal::signal_name;
pub use start::{Launch, StartError};
pub use table::describe_call;
pub use threads::Threads;

/// The kernel's state for one guest process.
pub struct Kernel {
    host: Box<dyn host::Host>,
    model: cpu::cpuid::Model,
    /// Whether this is the replay of a recording that was made with revision 0 of the [`model`].
    is_legacy: bool,
    threads: Threads,
    signals: signal::ProcessSignals,
    futexes: futex::Futexes,
    space: address_space::AddressSpace,
    identity: procfs::Identity,
    limits: table::limits::WithheldLimits,
    /// The highest that the guest has ever opened.
    highest_descriptor: i32,
    /// Whether that takes in those that it inherited.
    knows_inherited_descriptors: bool,
    renumbering: Option<syscall::Renumbering>,
    rings: table::rings::Rings,
    aio: table::aio::Contexts,
    /// The processes that wait for this one to exec or exit, innermost last.
    vfork_parents: Vec<children::Parent>,
    sharers: sharers::Sharers,
    /// Empty, and kept so that a system call need not allocate.
    spare_outputs: Vec<syscall::Output>,
    /// The warnings given so far; each is given once.
    warned: rustc_hash::FxHashSet<String>,
    slices: scheduler::TimeSlices,
    hold: Option<hold::Hold>,
    /// Once every thread has been found waiting for another, whether that is a deadlock.
    standstill_verdict: Option<bool>,
    clock: clock::Clock,
    ending: Option<Ending>,
}

impl Kernel {
    pub fn threads(&self) -> &Threads {
        &self.threads
    }

    /// The program's file, with symbolic links resolved. For a script, its interpreter.
    pub fn executable(&self) -> &std::path::Path {
        &self.identity.executable
    }

    /// How the process has ended, if it has.
    pub fn ending(&self) -> Option<Ending> {
        self.ending
    }

    /// Whether a vfork child is running, in the memory of its parent and of the emulator.
    pub fn is_in_vfork_child(&self) -> bool {
        !self.vfork_parents.is_empty()
    }

    pub fn auxiliary_vector_words(&self) -> &[u64] {
        &self.identity.auxiliary_vector
    }

    /// Where the file that was last mapped from `path` can be read.
    pub fn contents_of(&self, path: &std::path::Path) -> Option<std::path::PathBuf> {
        self.host.contents_of(path)
    }

    /// The registers of a thread that is not the running one.
    pub fn saved_registers(&mut self, number: u32) -> Option<&mut cpu::Cpu> {
        self.threads.all_mut().skip(1).find(|thread| thread.number == number).map(|thread| &mut *thread.cpu)
    }

    /// Call once the guest has ended. Returns its open descriptors, if they are `wanted`.
    pub fn finish(&mut self, wanted: bool) -> Vec<(i32, String)> {
        self.host.finish(wanted)
    }

    /// Passes on a count that depends on the options, which the guest gets at `address`, or as a result
    /// if that is zero. A replay gets the recorded one.
    pub fn fact(&mut self, address: u64, value: u64) -> u64 {
        self.host.fact(host::Input::Count(address), &mut || value)
    }

    /// What `rdtsc` reads: nanoseconds, as from a 1 GHz counter.
    pub fn timestamp(&mut self) -> u64 {
        self.host.timestamp()
    }

    /// Whether the run is neither recorded, replayed nor deterministic.
    pub fn is_live(&self) -> bool {
        self.host.is_live()
    }

    /// What `rdrand` reads.
    pub fn random(&mut self) -> u64 {
        self.host
            .input(host::Input::Random, |host| host.query(|out| host::call!(SYS_getrandom, out, 8, 0)))
            .map_or(0, |[word]| word)
    }
}
