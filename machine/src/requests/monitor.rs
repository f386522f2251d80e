//! Valgrind's monitor commands, for gdb and for the `MONITOR_COMMAND` request. They answer in the log.

use std::ops::Range;

use cpu::Slot;
use cpu::ir::Width;
use kernel_shim::Threads;
use report::{Details, LeakKind, LeakKinds, LeakListing};
use shadow::Guest;
use shadow::heap::StackId;

use super::{Request, marking};
use crate::diagnostics::Diagnostics;
use crate::diagnostics::context::ErrorContext;
use crate::diagnostics::leaks;

type Words<'a> = std::str::SplitWhitespace<'a>;
/// `None` if the arguments are wrong.
type Command = fn(&mut Request<'_>, &mut Words<'_>, &Threads) -> Option<()>;

const COMMANDS: [(&str, (&str, Command)); 10] = [
    ("xb", ("ADDR [LEN]", |request, words, _| request.show_bytes(words))),
    ("get_vbits", ("ADDR [LEN]", |request, words, _| request.show_vbits(words))),
    ("check_memory", ("addressable|defined ADDR [LEN]", |request, words, _| request.check_memory(words))),
    (
        "make_memory",
        ("noaccess|undefined|defined|Definedifaddressable ADDR [LEN]", |request, words, _| {
            request.make_memory(words)
        }),
    ),
    ("who_points_at", ("ADDR [LEN]", |request, words, threads| request.show_pointers(words, threads))),
    (
        "leak_check",
        (
            "[full|summary|xtleak] [kinds K,..|reachable|possibleleak|definiteleak] [heuristics H,..] \
             [increased|changed|new|any] [limited N]",
            |request, words, threads| request.list_leaks(words, threads),
        ),
    ),
    ("block_list", ("N[..M] [limited N]", |request, words, threads| request.list_blocks(words, threads))),
    (
        "xtmemory",
        ("[FILE]", |request, words, threads| {
            request.diagnostics.write_heap_tree(request.guest, threads, words.next().map(AsRef::as_ref));
            Some(())
        }),
    ),
    (
        "v.clo",
        ("OPTION..", |request, words, _| words.map(|word| request.diagnostics.change_option(word)).last()),
    ),
    (
        "v.info",
        ("last_error|all_errors|n_errs_found|location ADDR", |request, words, _| request.inform(words)),
    ),
];
const REGISTER_NAMES: [&str; 16] = [
    "RAX", "RCX", "RDX", "RBX", "RSP", "RBP", "RSI", "RDI", "R8", "R9", "R10", "R11", "R12", "R13", "R14",
    "R15",
];
/// Longer dumps are cut, so that a slip of the finger does not fill the terminal for minutes.
const LONGEST_DUMP: u64 = 1 << 16;

/// The choice that `word` spells, or alone begins.
pub fn keyword<T: Copy>(word: &str, choices: &[(&str, T)]) -> Option<T> {
    let mut begun = choices.iter().filter(|(name, _)| name.starts_with(word));
    let exact = choices.iter().find(|(name, _)| *name == word);
    exact.or(begun.next().filter(|_| begun.next().is_none())).map(|&(_, choice)| choice)
}

/// Carries out a command, or returns `None` if there is none of that name.
pub fn monitor(
    command: &str,
    guest: &mut Guest,
    diagnostics: &mut Diagnostics,
    threads: &Threads,
) -> Option<()> {
    let mut request = Request { code: 0, arguments: [0; _], guest, diagnostics };
    let mut words = command.split_whitespace();
    let name = words.next()?;
    if name == "help" {
        COMMANDS.iter().for_each(|(name, (usage, _))| request.say(&format!("{name} {usage}")));
        return Some(());
    }
    let (usage, run) = keyword(name, &COMMANDS)?;
    if run(&mut request, &mut words, threads).is_none() {
        request.say(&format!("usage: {name} {usage}"));
    }
    Some(())
}

fn number(word: &str) -> Option<u64> {
    word.strip_prefix("0x")
        .or(word.strip_prefix("0X"))
        .map_or(word.parse(), |hex| u64::from_str_radix(hex, 16))
        .ok()
}

/// `ADDR`, `ADDR LEN` or `ADDR[LEN]`.
fn range(words: &mut Words<'_>) -> Option<Range<u64>> {
    let first = words.next()?;
    let (start, length) = match first.strip_suffix(']') {
        Some(both) => both.split_once('[')?,
        None => (first, words.next().unwrap_or("1")),
    };
    Some(number(start)?..number(start)?.checked_add(number(length)?)?)
}

impl Request<'_> {
    fn say(&mut self, text: &str) {
        self.diagnostics.reporter.warn(text, &[]);
    }

    fn explain(&mut self, describe: impl FnOnce(&mut ErrorContext<'_>) -> Details) {
        let Diagnostics { tracer, process, reporter, .. } = self.diagnostics;
        reporter.explain(&describe(&mut ErrorContext::new(self.guest, tracer, process)));
    }

    fn locate(&mut self, address: u64) {
        self.explain(|error| Details { address: Some(error.address(address)), ..Details::default() });
    }

    /// Prints rows of `width` bytes. Each byte is its value and its shadow, unless it is unaddressable.
    fn dump(&mut self, range: Range<u64>, width: usize, row: fn(u64, &[Option<[u8; 2]>]) -> String) {
        let read = |address| {
            let memory = &self.guest.memory;
            let value = memory
                .read(address, Width::W8)
                .ok()
                .filter(|_| self.first_unaddressable(&(address..address + 1)).is_none())?;
            Some([value as u8, *memory.shadow(address, 1).first()?])
        };
        let bytes: Vec<_> = range.clone().take(LONGEST_DUMP as usize).map(read).collect();
        for (address, bytes) in range.clone().step_by(width).zip(bytes.chunks(width)) {
            self.say(&row(address, bytes));
        }
        if range.end - range.start > LONGEST_DUMP {
            self.say(&format!("Only the first {LONGEST_DUMP} bytes are shown"));
        }
        if let bad @ 1.. = bytes.iter().filter(|byte| byte.is_none()).count() {
            self.say(&format!(
                "Address {:#x} len {} has {bad} bytes unaddressable",
                range.start,
                bytes.len()
            ));
        }
    }

    fn show_vbits(&mut self, words: &mut Words<'_>) -> Option<()> {
        self.dump(range(words)?, 32, |_, bytes| {
            bytes.chunks(4).map(|word| word.iter().map(vbits).collect()).collect::<Vec<String>>().join(" ")
        });
        Some(())
    }

    fn show_bytes(&mut self, words: &mut Words<'_>) -> Option<()> {
        self.dump(range(words)?, 8, |address, bytes| {
            let value =
                |byte: &Option<[u8; 2]>| byte.map_or("0x??".into(), |[value, _]| format!("{value:#04x}"));
            let row = |cell: &dyn Fn(_) -> String| {
                bytes.iter().map(|byte| format!("{:>8}", cell(byte))).collect::<String>()
            };
            let label = format!("{address:#x}:");
            format!("{:width$}{}\n{label}{}", "", row(&vbits), row(&value), width = label.len())
        });
        Some(())
    }

    fn check_memory(&mut self, words: &mut Words<'_>) -> Option<()> {
        let wants_defined = keyword(words.next()?, &[("addressable", false), ("defined", true)])?;
        let range = range(words)?;
        let (subject, bad) = (
            format!("Address {:#x} len {}", range.start, range.end - range.start),
            self.first_unaddressable(&range),
        );
        let valid = range.start..bad.unwrap_or(range.end);
        let undefined = self.guest.memory.first_undefined(valid.start, valid.end - valid.start);
        if let Some(first) = undefined.filter(|_| wants_defined) {
            self.say(&format!("{subject} not defined:"));
            self.explain(|error| error.undefined_buffer(valid, first));
        } else if let Some(bad) = bad {
            self.say(&format!("{subject} not addressable:\nbad address {bad:#x}"));
            self.locate(bad);
        } else {
            self.say(&format!("{subject} {}", if wants_defined { "defined" } else { "addressable" }));
            self.locate(range.start);
        }
        Some(())
    }

    fn make_memory(&mut self, words: &mut Words<'_>) -> Option<()> {
        let states = [
            ("noaccess", marking::MAKE_MEM_NOACCESS),
            ("undefined", marking::MAKE_MEM_UNDEFINED),
            ("defined", marking::MAKE_MEM_DEFINED),
            ("Definedifaddressable", marking::MAKE_MEM_DEFINED_IF_ADDRESSABLE),
        ];
        self.code = keyword(words.next()?, &states)?;
        self.mark(range(words)?);
        Some(())
    }

    fn show_pointers(&mut self, words: &mut Words<'_>, threads: &Threads) -> Option<()> {
        let target = range(words)?;
        let aim = |word: u64| match word - target.start {
            0 => format!("points at {word:#x}"),
            offset => format!("interior points at {offset} bytes inside {:#x}", target.start),
        };
        self.say(&format!("Searching for pointers to {:#x}", target.start));
        let (mut in_memory, mut in_registers) = (Vec::new(), Vec::new());
        let cpus: Vec<_> = threads.iter(self.guest.cpu).map(|(_, cpu)| cpu).collect();
        shadow::leaks::pointers_into(&self.guest.memory, &cpus, target.clone(), |address, word| {
            in_memory.push((address, word))
        });
        for (thread, cpu) in threads.iter(self.guest.cpu) {
            let values = REGISTER_NAMES
                .iter()
                .enumerate()
                .map(|(number, name)| (name, cpu.read(Slot::general(number))));
            let pointers = values.filter(|(_, value)| value.undefined == 0 && target.contains(&value.bits));
            in_registers.extend(
                pointers.map(|(name, value)| format!("tid {thread} register {name} {}", aim(value.bits))),
            );
        }
        for (address, word) in in_memory {
            self.say(&format!("*{address:#x} {}", aim(word)));
            self.locate(address);
        }
        in_registers.iter().for_each(|line| self.say(line));
        Some(())
    }

    fn list_leaks(&mut self, words: &mut Words<'_>, threads: &Threads) -> Option<()> {
        #[derive(Clone, Copy)]
        enum Choice {
            Summary(bool),
            Kinds(Option<LeakKinds>),
            Listing(LeakListing),
            Limited(bool),
            Heuristics,
            Tree,
        }
        const DEFINITE: LeakKinds = LeakKinds::NONE.with(LeakKind::Definite, true);
        const POSSIBLE: LeakKinds = LeakKinds::ALL.with(LeakKind::Reachable, false);
        const CHOICES: [(&str, Choice); 14] = [
            ("heuristics", Choice::Heuristics),
            ("xtleak", Choice::Tree),
            ("full", Choice::Summary(false)),
            ("summary", Choice::Summary(true)),
            ("kinds", Choice::Kinds(None)),
            ("reachable", Choice::Kinds(Some(LeakKinds::ALL))),
            ("possibleleak", Choice::Kinds(Some(POSSIBLE))),
            ("definiteleak", Choice::Kinds(Some(DEFINITE))),
            ("increased", Choice::Listing(LeakListing::Increased)),
            ("changed", Choice::Listing(LeakListing::Changed)),
            ("new", Choice::Listing(LeakListing::New)),
            ("any", Choice::Listing(LeakListing::All)),
            ("limited", Choice::Limited(true)),
            ("unlimited", Choice::Limited(false)),
        ];
        let (mut is_summary, mut kinds, mut listing, mut most) =
            (false, POSSIBLE, LeakListing::Increased, u64::MAX);
        let (mut options, mut is_tree) = (self.diagnostics.options.leaks.clone(), false);
        while let Some(word) = words.next() {
            match keyword(word, &CHOICES)? {
                Choice::Summary(chosen) => is_summary = chosen,
                Choice::Kinds(chosen) => kinds = chosen.or_else(|| words.next()?.parse().ok())?,
                Choice::Heuristics => options.heuristics = words.next()?.parse().ok()?,
                Choice::Tree => (is_summary, is_tree) = (true, true),
                Choice::Listing(chosen) => listing = chosen,
                Choice::Limited(is_limited) => {
                    most = if is_limited { number(words.next()?)? } else { u64::MAX }
                }
            }
        }
        let Diagnostics { tracer, process, reporter, .. } = self.diagnostics;
        let search = leaks::search(self.guest, threads, &options, |_, _, _| {});
        let listing = if is_summary { LeakListing::SummaryOnly } else { listing };
        let symbolise =
            |stack, detail| tracer.frames_with(&self.guest.memory.heap.stacks.frames(StackId(stack)), detail);
        reporter.list_leaks(search, (listing, kinds, most as usize), process.thread, symbolise);
        if is_tree {
            self.diagnostics.write_leak_tree(self.guest, "xtleak.kcg.%p.%n".as_ref());
        }
        Some(())
    }

    fn list_blocks(&mut self, words: &mut Words<'_>, threads: &Threads) -> Option<()> {
        let numbers = words.next()?;
        let (first, last) = numbers.split_once("..").unwrap_or((numbers, numbers));
        let is_limited = words
            .next()
            .map_or(Some(false), |word| keyword(word, &[("limited", true), ("unlimited", false)]))?;
        let most = if is_limited { number(words.next()?)? } else { u64::MAX };
        for number in number(first)?..=number(last)? {
            let Some(record) = self.diagnostics.reporter.loss_record(number as usize) else {
                self.say(&format!("The latest leak_check has no loss record {number}"));
                break;
            };
            let (options, stacks) = (&self.diagnostics.options.leaks, &self.guest.memory.heap.stacks);
            let frames = |stack| stacks.frames(stack).into_iter().take(options.resolution);
            let mut blocks = Vec::new();
            leaks::search(self.guest, threads, options, |block, stack, kind| {
                if kind == record.kind && frames(stack).eq(frames(StackId(record.stack))) {
                    blocks.push(block);
                }
            });
            let stack = self.diagnostics.tracer.frames(&stacks.frames(StackId(record.stack)));
            self.diagnostics.reporter.warn(&format!("The blocks of loss record {number}, allocated"), &stack);
            for block in blocks.into_iter().take(most as usize) {
                self.say(&format!("{:#x}[{}]", block.start, block.end - block.start));
            }
        }
        Some(())
    }

    fn inform(&mut self, words: &mut Words<'_>) -> Option<()> {
        #[derive(Clone, Copy)]
        enum Topic {
            LastError,
            AllErrors,
            Count,
            Location,
        }
        use Topic::*;
        let topics = [
            ("last_error", LastError),
            ("all_errors", AllErrors),
            ("n_errs_found", Count),
            ("location", Location),
        ];
        let reporter = &mut self.diagnostics.reporter;
        let (found, shown) = (reporter.error_count(), reporter.shown_count());
        match keyword(words.next()?, &topics)? {
            LastError | AllErrors if shown == 0 => self.say("No errors yet"),
            LastError => reporter.show_again(shown),
            AllErrors => (1..=shown).for_each(|number| reporter.show_again(number)),
            Count => self.say(&format!("n_errs_found {found} n_errs_shown {shown}")),
            Location => self.locate(number(words.next()?)?),
        }
        Some(())
    }
}

fn vbits(byte: &Option<[u8; 2]>) -> String {
    byte.map_or("__".into(), |[_, shadow]| format!("{shadow:02x}"))
}
