//! Starts a process as `execve` would: the program and its interpreter in memory, and a stack with
//! the arguments, the environment and the auxiliary vector.

mod image;
mod program;
mod vdso;

pub use program::Headers;
pub(crate) use program::Program;

use crate::address_space::AddressSpace;
use crate::host::{Host, Input, Notice, call, handover};
use crate::model::{Layout, Schedule};
use crate::procfs::Identity;
use crate::scheduler::TimeSlices;
use crate::seccomp::Sandbox;
use crate::signal::ProcessSignals;
use crate::syscall::Detour;
use crate::table::limits::WithheldLimits;
use crate::threads::{Thread, Threads};
use crate::user_memory::{UserMemory, to_bytes};
use crate::{Kernel, Observer};
use cpu::Slot;
use goblin::elf::program_header::{PF_X, PT_GNU_STACK, program_header64::SIZEOF_PHDR};
use image::Image;
use program::Elf;
use shadow::mappings::MappingKind;
use shadow::{Fault, Guest, Memory};
use std::ffi::{OsStr, OsString};
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

const AT_MINSIGSTKSZ: u64 = 51;
const HWCAP2_FSGSBASE: u64 = 2;
/// Room for a signal frame with every AVX-512 register.
const MINIMUM_SIGNAL_STACK: u64 = 3632;

/// What to run.
#[derive(Clone, Debug, Default)]
pub struct Launch {
    /// A path, or a name to look up in the environment's `PATH`. It may be a `#!` script.
    pub program: OsString,
    /// The whole argument vector, from `argv[0]`.
    pub arguments: Vec<OsString>,
    /// Entries of the form `NAME=value`.
    pub environment: Vec<OsString>,
    /// In place of the limit that `ulimit -s` sets.
    pub main_stack_size: Option<u64>,
    /// A directory whose files stand in for the host's of the same absolute path.
    pub sysroot: Option<PathBuf>,
    /// The processor, which decides what signal frames hold.
    pub model: cpu::cpuid::Model,
    /// Varies the order and length of the threads' time slices.
    pub seed: Option<u64>,
    /// New descriptors from this number up are moved to numbers that were not in use lately.
    pub renumbers_from: Option<u32>,
    pub layout: Layout,
    pub schedule: Schedule,
    /// At most [`crate::model::REVISION`].
    pub revision: u32,
}

/// A program that has been found and opened.
#[derive(Clone)]
pub struct Start {
    /// As `execve` was given it.
    pub path: PathBuf,
    /// The ELF file, with symbolic links resolved.
    pub executable: PathBuf,
    pub arguments: Vec<OsString>,
    pub environment: Vec<OsString>,
    pub program: Headers,
    pub interpreter: Option<Headers>,
}

impl Launch {
    /// The descriptors in the [`Start`] are the [`Program`]'s.
    fn find(&self) -> Result<(Start, Program), StartError> {
        let search_path = self.environment.iter().find_map(|entry| entry.as_bytes().strip_prefix(b"PATH="));
        let path = program::search(&self.program, search_path.map(OsStr::from_bytes))?;
        let file = handover::take_program_file().unwrap_or_else(|| path.clone());
        let found = Program::open(&path, &file, self.arguments.clone(), self.sysroot.as_deref())?;
        let start = Start {
            path,
            executable: std::fs::canonicalize(&found.main.path).unwrap_or_else(|_| found.main.path.clone()),
            arguments: found.arguments.clone(),
            environment: self.environment.clone(),
            program: found.main.elf.headers.clone(),
            interpreter: found.interpreter.as_ref().map(|open| open.elf.headers.clone()),
        };
        Ok((start, found))
    }
}

#[derive(Debug, thiserror::Error)]
pub enum StartError {
    #[error("{}", one_line(path, cause))]
    NotFound { path: PathBuf, cause: String },
    #[error("{}", one_line(path, cause))]
    Unusable { path: PathBuf, cause: String },
}

/// Names come from the user and from ELF files, and may hold control characters.
fn one_line(path: &Path, cause: &str) -> String {
    let escape =
        |letter: char| if letter.is_control() { letter.escape_debug().to_string() } else { letter.into() };
    format!("{}: {cause}", path.display()).chars().map(escape).collect()
}

impl StartError {
    /// The status with which a shell reports the same failure.
    pub fn exit_status(&self) -> i32 {
        if matches!(self, StartError::NotFound { .. }) { 127 } else { 126 }
    }

    fn into_interpreter_error(self, program: &Path) -> StartError {
        StartError::Unusable { path: program.into(), cause: format!("bad interpreter: {self}") }
    }
}

/// Fills the first stack from the top down.
struct StackWriter<'a> {
    memory: &'a mut Memory,
    pointer: u64,
}

impl StackWriter<'_> {
    fn push(&mut self, bytes: &[u8]) -> Result<u64, Fault> {
        self.pointer -= bytes.len() as u64;
        self.memory.write(self.pointer, bytes).map(|()| self.pointer)
    }

    /// Returns the bytes that the strings take, and a pointer to each followed by a null one.
    fn push_strings(&mut self, strings: &[OsString]) -> Result<(Range<u64>, Vec<u64>), Fault> {
        let (end, mut pointers) = (self.pointer, vec![0]);
        for string in strings.iter().rev() {
            pointers.push(self.push(&[string.as_bytes(), &[0]].concat())?);
        }
        pointers.reverse();
        Ok((self.pointer..end, pointers))
    }
}

impl Kernel {
    /// Loads a program into `guest`, whose memory must be empty, and takes over the host's signals.
    pub fn start(
        launch: Launch,
        mut host: Box<dyn Host>,
        guest: &mut Guest,
        observer: &mut dyn Observer,
    ) -> Result<Kernel, StartError> {
        let mut open_files = None;
        let start = host.begin(&mut || {
            let (start, program) = crate::with_spare_descriptors(|_| launch.find())?;
            open_files = Some(program);
            Ok(start)
        })?;
        let parse = |headers: &Headers| Elf::parse(&start.path, headers.clone());
        let (elf, interpreter) = (parse(&start.program)?, start.interpreter.as_ref().map(parse).transpose()?);

        let (signals, thread_signals) = ProcessSignals::inherit(&mut *host);
        let process = host.input_call(Input::ProcessId, call!(SYS_getpid)).unwrap_or_default() as i32;
        let (executable, limits) = (start.executable.clone(), WithheldLimits::inherit(&mut *host));
        let mut kernel = Kernel {
            host,
            model: launch.model,
            is_legacy: launch.revision == 0,
            threads: Threads::new(Thread::new(process, 1, guest.cpu, thread_signals)),
            signals,
            futexes: Default::default(),
            renumbering: launch.renumbers_from.map(crate::syscall::Renumbering::from),
            space: AddressSpace::new(launch.layout.clone(), launch.main_stack_size),
            identity: Identity { executable, sysroot: launch.sysroot.clone(), ..Default::default() },
            limits,
            highest_descriptor: 0,
            knows_inherited_descriptors: false,
            rings: Default::default(),
            aio: Default::default(),
            vfork_parents: Vec::new(),
            sharers: Default::default(),
            spare_outputs: Vec::new(),
            warned: Default::default(),
            slices: TimeSlices::new(launch.schedule, launch.seed),
            hold: None,
            standstill_verdict: None,
            clock: Default::default(),
            ending: None,
        };
        kernel.load(&start, &elf, interpreter.as_ref(), guest, observer).map_err(|detour| {
            let error = if let Detour::Error(error) = detour { error } else { libc::EINVAL };
            let cause = format!("cannot be mapped: {}", std::io::Error::from_raw_os_error(error));
            StartError::Unusable { path: start.path.clone(), cause }
        })?;
        // They may be among the spare descriptors, and must not stay hidden once they are closed.
        crate::with_spare_descriptors(|_| drop(open_files));
        guest.memory.mappings.limit = limits.address_space();
        kernel.threads.current.sandbox = Sandbox::inherit(&mut *kernel.host);
        kernel.announce_mask();
        for fd in crate::host::closed_standard_descriptors() {
            let _ = kernel.host.probe(call!(SYS_close, fd));
        }
        Ok(kernel)
    }

    fn load(
        &mut self,
        Start { path, arguments, environment, .. }: &Start,
        elf: &Elf,
        interpreter: Option<&Elf>,
        guest: &mut Guest,
        observer: &mut dyn Observer,
    ) -> Result<(), Detour> {
        let Layout { program_base, stack_top, .. } = self.space.layout;
        let (is_legacy, mut mapper) = (self.is_legacy, self.mapper(guest, observer));
        let main = image::load(&mut mapper, elf, Some(program_base))?;
        let interpreter = interpreter.map(|elf| image::load(&mut mapper, elf, None)).transpose()?;
        let runs_code_on_stack = elf.segment(PT_GNU_STACK).is_some_and(|segment| segment.p_flags & PF_X != 0);
        let strings: usize = arguments.iter().chain(environment).map(|string| string.len() + 9).sum();
        let stack = mapper.map_main_stack(strings as u64, runs_code_on_stack)?;
        if !is_legacy {
            self.space.keep_break_above(main.end);
            self.identity.vdso = vdso::load(self, guest, observer)?;
        }
        if let Some(&MappingKind::File { device, inode, .. }) =
            guest.memory.mappings.at(main.entry).map(|at| &at.kind)
        {
            self.identity.file = [device, inode];
        }

        let mut writer = StackWriter { memory: &mut guest.memory, pointer: stack_top - 8 };
        let (name, _) = writer.push_strings(&[path.into()])?;
        let (environment_text, environment) = writer.push_strings(environment)?;
        let (argument_text, pointers) = writer.push_strings(arguments)?;
        let platform = writer.push(b"x86_64\0")?;
        let random = writer.push(&to_bytes(
            &self
                .host
                .input(Input::Random, |host| host.query::<2>(|out| call!(SYS_getrandom, out, 16, 0)))?,
        ))?;
        let mut auxiliary = self.auxiliary_vector(elf, &main, interpreter.as_ref())?;
        auxiliary.extend([
            libc::AT_RANDOM,
            random,
            libc::AT_EXECFN,
            name.start,
            libc::AT_PLATFORM,
            platform,
            0,
            0,
        ]);
        let table = [&[arguments.len() as u64], &*pointers, &environment, &auxiliary].concat();
        let pointer = (writer.pointer - 8 * table.len() as u64) & !15;
        guest.memory.write_words(pointer, &table)?;
        guest.memory.undefine(stack.start, pointer - stack.start);

        guest.cpu.rip = interpreter.unwrap_or(main).entry;
        guest.cpu.set(Slot::RSP, pointer);
        (guest.cpu.stack.start, guest.cpu.stack.end) = (stack.start, stack.end);
        self.host.notice(Notice::Command {
            arguments: argument_text.clone(),
            environment: environment_text.clone(),
        });
        let identity = &mut self.identity;
        (identity.arguments, identity.environment) = (argument_text, environment_text);
        (identity.auxiliary_vector, identity.first_stack_pointer) = (auxiliary, pointer);
        let command = [path.file_name().unwrap_or_default().as_bytes(), &[0]].concat();
        let _ = self.host.call(call!(SYS_prctl, libc::PR_SET_NAME, command.as_ptr()));
        Ok(())
    }

    /// The entries that hold no stack address.
    fn auxiliary_vector(
        &mut self,
        elf: &Elf,
        main: &Image,
        interpreter: Option<&Image>,
    ) -> Result<Vec<u64>, i32> {
        let [.., features] = self.model.cpuid(1, 0);
        let mut credential =
            |key, call| self.host.input_call(Input::Credential(key), call).map(|id| [key, id]);
        let entries = [
            [AT_MINSIGSTKSZ, MINIMUM_SIGNAL_STACK],
            [libc::AT_HWCAP, features.into()],
            [libc::AT_PAGESZ, shadow::layout::PAGE],
            [libc::AT_CLKTCK, 100],
            [libc::AT_PHDR, main.program_headers],
            [libc::AT_PHENT, SIZEOF_PHDR as u64],
            [libc::AT_PHNUM, elf.header.e_phnum.into()],
            [libc::AT_BASE, interpreter.map_or(0, |image| image.bias)],
            [libc::AT_FLAGS, 0],
            [libc::AT_ENTRY, main.entry],
            credential(libc::AT_UID, call!(SYS_getuid))?,
            credential(libc::AT_EUID, call!(SYS_geteuid))?,
            credential(libc::AT_GID, call!(SYS_getgid))?,
            credential(libc::AT_EGID, call!(SYS_getegid))?,
            [libc::AT_SECURE, 0],
            [libc::AT_HWCAP2, HWCAP2_FSGSBASE],
        ];
        let vdso = Some([libc::AT_SYSINFO_EHDR, self.identity.vdso.start]).filter(|_| !self.is_legacy);
        Ok(vdso.into_iter().chain(entries).flatten().collect())
    }
}
