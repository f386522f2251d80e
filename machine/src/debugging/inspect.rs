//! What a debugger can see of a stopped guest, and change in it.

use std::path::{Path, PathBuf};

use cpu::Cpu;
use jit::Pause;
use kernel_shim::with_spare_descriptors;
use serde::{Deserialize, Serialize};
use shadow::layout::PAGE;

use super::Debuggee;
use crate::diagnostics::ErrorSnapshot;
use crate::{Options, requests};

/// How many nested calls from the debugger can be undone exactly.
const MOST_UNEDITED: usize = 16;

#[derive(Default, Serialize, Deserialize)]
pub struct Program {
    pub executable: Vec<u8>,
    pub auxiliary_vector: Vec<u64>,
    pub libraries: Vec<Library>,
}

#[derive(Serialize, Deserialize)]
pub struct Library {
    pub path: Vec<u8>,
    /// For the dynamic loader, the path by which the program names it.
    pub alias: Option<Vec<u8>>,
    pub start: u64,
    pub bias: u64,
    pub dynamic: u64,
}

/// The running thread before its registers were edited. gdb puts them back after it has called a
/// function, and their shadows should come back too.
pub(super) struct Unedited {
    thread: u32,
    image: Vec<u8>,
    cpu: Box<Cpu>,
    pause: Option<Pause>,
    shown: Option<ErrorSnapshot>,
}

fn bytes_of(path: &Path) -> Vec<u8> {
    path.as_os_str().as_encoded_bytes().into()
}

impl Debuggee {
    /// The number and name of each thread, with the one that has caused the stop first.
    pub fn threads(&self) -> Vec<(u32, Option<String>)> {
        let threads = self.machine.kernel.threads();
        let numbers = threads.iter(self.machine.guest.cpu).map(|(number, _)| number);
        let mut all: Vec<_> =
            numbers.map(|number| (number, threads.name(number).map(String::from))).collect();
        all.sort_by_key(|&(number, _)| self.shown.as_ref().is_none_or(|shown| shown.thread != number));
        all
    }

    pub fn registers(&self, thread: u32) -> Option<&Cpu> {
        let shown = self.shown.iter().map(|shown| (shown.thread, &*shown.cpu));
        let mut all = shown.chain(self.machine.kernel.threads().iter(self.machine.guest.cpu));
        all.find(|&(number, _)| number == thread).map(|(_, cpu)| cpu)
    }

    /// `image` says what the debugger can see of the registers.
    pub fn edit_registers(
        &mut self,
        thread: u32,
        image: fn(&Cpu) -> Vec<u8>,
        edit: impl FnOnce(&mut Cpu),
    ) -> Option<()> {
        let before = super::calls::position(self.registers(thread)?);
        self.apply_edit(thread, image, edit)?;
        self.note_edit(thread, before);
        Some(())
    }

    fn apply_edit(
        &mut self,
        thread: u32,
        image: fn(&Cpu) -> Vec<u8>,
        edit: impl FnOnce(&mut Cpu),
    ) -> Option<()> {
        if thread != self.running_thread() {
            self.shown.take_if(|shown| shown.thread == thread);
            return self.machine.kernel.saved_registers(thread).map(edit);
        }
        let mut edited = Box::new(self.registers(thread)?.clone());
        let (before, ticks_left) = (image(&edited), self.machine.guest.cpu.ticks_left);
        edit(&mut edited);
        let (cpu, pause) = (&mut *self.machine.guest.cpu, &mut self.machine.engine.pause);
        let after = image(&edited);
        if self.unedited.len() == MOST_UNEDITED {
            // A call edits several registers in turn, and only the state before the first matters.
            self.unedited.remove(MOST_UNEDITED / 2);
        }
        let shown = self.shown.take();
        self.unedited.push(Unedited {
            thread,
            image: before,
            cpu: Box::new(cpu.clone()),
            pause: pause.take(),
            shown,
        });
        let known = self.unedited.iter().position(|old| old.thread == thread && old.image == after);
        if let Some(old) = known.and_then(|at| self.unedited.drain(at..).next()) {
            (edited, *pause, self.shown) = (old.cpu, old.pause, old.shown);
        }
        cpu.clone_from(&edited);
        cpu.ticks_left = ticks_left;
        Some(())
    }

    /// As many of the bytes as can be read.
    pub fn read_memory(&self, address: u64, length: u64) -> Vec<u8> {
        let mut bytes = Vec::new();
        while let (at, left @ 1..) = (address.wrapping_add(bytes.len() as u64), length - bytes.len() as u64)
            && let Ok(part) = self.machine.guest.memory.bytes(at, left.min(PAGE - at % PAGE))
        {
            bytes.extend_from_slice(part);
        }
        bytes
    }

    /// Whether `address` lies where a debugger builds the frame of a call.
    pub fn is_below_a_stack_pointer(&self, address: u64) -> bool {
        const LARGEST_FRAME: u64 = 64 << 10;
        let mut pointers = self
            .threads()
            .into_iter()
            .filter_map(|(thread, _)| self.registers(thread))
            .map(|cpu| cpu.get(cpu::Slot::RSP));
        pointers.any(|pointer| {
            (shadow::layout::RED_ZONE + 1..LARGEST_FRAME).contains(&pointer.wrapping_sub(address))
        })
    }

    pub fn program(&self) -> Program {
        let kernel = &self.machine.kernel;
        let auxiliary_vector = kernel.auxiliary_vector_words().to_vec();
        let entry = |kind| {
            auxiliary_vector.as_chunks().0.iter().find(|[found, _]| *found == kind).map(|[_, value]| *value)
        };
        let objects = &self.machine.checker.diagnostics.tracer.objects;
        let main = entry(libc::AT_ENTRY).and_then(|address| objects.at(address));
        let others = objects.iter().filter(|object| main.is_none_or(|main| main.range != object.range));
        let library = |object: &loader::Object| Library {
            path: bytes_of(object.path()),
            alias: main
                .and_then(|main| main.interpreter())
                .filter(|_| entry(libc::AT_BASE) == Some(object.bias))
                .map(Into::into),
            start: object.range.start,
            bias: object.bias,
            dynamic: object.dynamic().unwrap_or(0),
        };
        let libraries = others.map(library).collect();
        Program {
            executable: bytes_of(main.map_or(kernel.executable(), |main| main.path())),
            auxiliary_vector,
            libraries,
        }
    }

    /// Where this process can read a file that the guest has mapped.
    pub fn contents_of(&self, path: &Path) -> Option<PathBuf> {
        self.machine.kernel.contents_of(path)
    }

    /// The answer to a monitor command, or `None` if there is none of that name.
    pub fn monitor(&mut self, command: &str) -> Option<String> {
        let is_running =
            |shown: &&mut ErrorSnapshot| shown.thread == self.machine.kernel.threads().current_number();
        let mut shown = self.shown.as_mut().filter(is_running);
        let (guest, diagnostics) = (&mut self.machine.guest, &mut self.machine.checker.diagnostics);
        let mut swap =
            |cpu: &mut Cpu| shown.iter_mut().for_each(|shown| std::mem::swap(&mut *shown.cpu, cpu));
        swap(guest.cpu);
        let outputs = diagnostics.reporter.begin_transcript();
        let threads = self.machine.kernel.threads();
        let is_known = with_spare_descriptors(|_| requests::monitor(command, guest, diagnostics, threads));
        swap(guest.cpu);
        Some(diagnostics.reporter.end_transcript(outputs)).filter(|_| is_known.is_some())
    }

    /// The report of an error that has been shown, as plain text.
    pub fn report_of(&mut self, number: u64) -> String {
        let reporter = &mut self.machine.checker.diagnostics.reporter;
        let outputs = reporter.begin_transcript();
        reporter.show_again(number);
        reporter.end_transcript(outputs)
    }

    /// Writes to the log.
    pub fn say(&mut self, text: &str) {
        self.machine.checker.diagnostics.reporter.warn(text, &[]);
    }

    pub fn errors_shown(&self) -> u64 {
        self.machine.checker.diagnostics.reporter.shown_count()
    }

    pub fn options(&self) -> &Options {
        &self.machine.checker.diagnostics.options
    }

    /// Takes over those of the options that can change while the guest runs.
    pub fn change_options(&mut self, new: Options) -> Result<(), String> {
        self.machine.checker.diagnostics.change_options(new)
    }
}
