//! Reports on all threads at once: a deadlock, and where each was when a timeout ended the run.

use cpu::Cpu;
use cpu::ir::Width;
use kernel_shim::{BlockedThread, Standstill, Threads};
use report::Stack;
use shadow::Guest;

use super::Diagnostics;
use crate::naming::{Probe, is_outside_runtime};

/// What a thread waits on, by part of the name of a function that it is in. The first match counts.
const PRIMITIVES: [(&str, &str); 9] = [
    ("mutex_lock", "mutex"),
    ("mutex_cond_lock", "mutex"),
    ("mutex::", "mutex"),
    ("rwlock", "read-write lock"),
    ("cond", "condition variable"),
    ("sem_", "semaphore"),
    ("barrier", "barrier"),
    ("once", "once flag"),
    ("guard_acquire", "guard of a static variable"),
];
/// The members of these types mean nothing to their users.
const INTERNAL_MEMBERS: [&str; 6] = ["__data", "__align", "__size", "__u", "_M_", "inner."];

#[derive(Clone, Copy, PartialEq, Eq)]
enum Awaited {
    /// The end of the thread with this index.
    Exit(usize),
    Lock {
        kind: &'static str,
        holder: Holder,
    },
    Wake(&'static str),
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Holder {
    /// By its index.
    Thread(usize),
    Ended,
    Unrecorded,
}

/// Lends the processor to another thread's registers, for the unwinder and for names.
pub fn as_thread<R>(guest: &mut Guest, cpu: &Cpu, look: impl FnOnce(&mut Guest) -> R) -> R {
    let running = std::mem::replace(guest.cpu, cpu.clone());
    let result = look(guest);
    *guest.cpu = running;
    result
}

/// The synchronisation object that holds a library's member of this name.
pub fn without_internal_members(name: &str) -> String {
    let starts = INTERNAL_MEMBERS.iter().flat_map(|member| {
        [".", "->"].map(|way| name.find(&format!("{way}{member}")).map(|start| (start, way)))
    });
    match starts.flatten().min() {
        Some((start, "->")) => format!("*{}", &name[..start]),
        Some((start, _)) => name[..start].into(),
        None => name.into(),
    }
}

fn primitive(stack: &Stack) -> Option<&'static str> {
    let names = stack.iter().filter_map(|frame| frame.demangled.as_ref().or(frame.symbol.as_ref()));
    let is_librarys = |name: &&String| {
        ["pthread_", "sem_", "std::", "__cxa_"]
            .iter()
            .any(|start| name.trim_start_matches('<').starts_with(start))
            || name.contains("_pthread_")
            || name.contains("_sem_")
    };
    names
        .filter(is_librarys)
        .find_map(|name| PRIMITIVES.iter().find(|(part, _)| name.contains(part)))
        .map(|(_, kind)| *kind)
}

fn awaited(guest: &Guest, all: &[BlockedThread], futex: u64, stack: &Stack) -> Awaited {
    /// What glibc's lock word holds while threads wait, and where its owner is kept.
    const CONTENDED: u32 = 2;
    const OWNER: u64 = 8;
    /// A read-write lock's writer, from either of the two words that are waited on.
    const WRITER: [u64; 2] = [16, 12];
    let word = |offset| guest.memory.read(futex + offset, Width::W32).unwrap_or(0) as u32;
    let thread = |id: u32| all.iter().position(|thread| thread.id as u32 == id);
    let mut ending = all.iter().enumerate().filter(|(_, thread)| thread.exit_futex == futex);
    if let (Some((index, _)), None) = (ending.next(), ending.next()) {
        return Awaited::Exit(index);
    }
    let owner = match word(0) {
        CONTENDED => word(OWNER),
        // Robust and priority-inheritance locks hold their owner themselves.
        value if value & libc::FUTEX_WAITERS != 0 => value & libc::FUTEX_TID_MASK,
        _ => 0,
    };
    let is_posix =
        stack.iter().any(|frame| frame.symbol.as_ref().is_some_and(|name| name.contains("pthread_")));
    let (kind, holder) = match (primitive(stack), thread(owner)) {
        (Some("mutex"), Some(index)) if is_posix => ("mutex", Holder::Thread(index)),
        (None, Some(index)) => ("mutex", Holder::Thread(index)),
        (Some("mutex"), None) if is_posix && word(0) == CONTENDED && owner != 0 => ("mutex", Holder::Ended),
        (Some(kind @ "mutex"), _) => (kind, Holder::Unrecorded),
        (Some(kind @ "read-write lock"), _) => {
            let writer = thread(word(WRITER[usize::from(!futex.is_multiple_of(8))])).filter(|_| is_posix);
            (kind, writer.map_or(Holder::Unrecorded, Holder::Thread))
        }
        (kind, _) => return Awaited::Wake(kind.unwrap_or("futex")),
    };
    Awaited::Lock { kind, holder }
}

/// Whether some thread waits for something that no signal handler could bring about.
fn is_beyond_handlers(waits: &[Awaited]) -> bool {
    let next = |&index: &usize| match waits[index] {
        Awaited::Exit(other) | Awaited::Lock { holder: Holder::Thread(other), .. } => Some(other),
        _ => None,
    };
    let enters_cycle = |start| std::iter::successors(Some(start), next).nth(waits.len()).is_some();
    !waits.iter().any(|wait| matches!(wait, Awaited::Wake(_))) || (0..waits.len()).any(enters_cycle)
}

impl Diagnostics {
    /// Reports the standstill if it is a deadlock, and says whether it is.
    pub fn report_deadlock(
        &mut self,
        guest: &mut Guest,
        Standstill { threads, has_handlers }: Standstill,
    ) -> bool {
        let stacks: Vec<_> =
            threads.iter().map(|thread| as_thread(guest, &thread.cpu, |guest| self.stack(guest))).collect();
        let wait = |(thread, stack): (&BlockedThread, _)| awaited(guest, &threads, thread.futex, stack);
        let waits: Vec<_> = threads.iter().zip(&stacks).map(wait).collect();
        if has_handlers && !is_beyond_handlers(&waits) {
            return false;
        }
        let outputs = self.reporter.begin_transcript();
        let headline = "The program is in a deadlock: every thread waits, and none is left to wake another";
        let mut lines = vec![(headline.to_string(), Stack::new())];
        for ((thread, wait), stack) in threads.iter().zip(waits).zip(stacks) {
            let mut name = || as_thread(guest, &thread.cpu, |guest| self.name_futex(guest, thread.futex));
            let what = match wait {
                Awaited::Exit(other) => format!("for thread {} to end", threads[other].number),
                Awaited::Wake(kind) => format!("on the {kind} {}", name()),
                Awaited::Lock { kind, holder } => {
                    let holder = match holder {
                        Holder::Thread(other) if threads[other].id == thread.id => "it holds itself".into(),
                        Holder::Thread(other) => format!("thread {} holds", threads[other].number),
                        Holder::Ended => "a thread held as it ended".into(),
                        Holder::Unrecorded => "keeps no record of its holder".into(),
                    };
                    format!("for the {kind} {}, which {holder}", name())
                }
            };
            lines.push((format!("Thread {} waits {what}", thread.number), stack));
        }
        lines.iter().for_each(|(text, stack)| self.reporter.warn(text, stack));
        let report = Some(self.reporter.end_transcript(outputs));
        // A timer's handler may run in the same deadlock again and again.
        if self.deadlock != report {
            self.deadlock = report;
            lines.iter().for_each(|(text, stack)| self.warn_of_failure(text, stack));
            self.reporter.keep_deadlock(&lines);
            self.notify(crate::Notice::Deadlock);
        }
        true
    }

    fn name_futex(&mut self, guest: &mut Guest, futex: u64) -> String {
        let named = self.tracer.naming(guest, is_outside_runtime).name_passed(futex, Probe::of_bits(1));
        named.map_or_else(|| format!("at {futex:#x}"), |named| without_internal_members(&named.variable.name))
    }

    pub fn show_all_threads(&mut self, guest: &mut Guest, threads: &Threads) {
        let mut all: Vec<_> = threads.iter(guest.cpu).map(|(number, cpu)| (number, cpu.clone())).collect();
        all.sort_by_key(|&(number, _)| number);
        for (number, cpu) in &all {
            let stack = as_thread(guest, cpu, |guest| self.stack(guest));
            let name = threads.name(*number).map(|name| format!(" ({name})")).unwrap_or_default();
            self.reporter.warn(&format!("Thread {number}{name} was here when the signal came"), &stack);
        }
    }
}
