//! Client requests: what a program built with Valgrind's headers can ask of its checker.
//!
//! RAX points at a code and five arguments. The answer goes in RDX, which an unknown request
//! leaves alone. Every argument may be wild.

mod allocators;
mod marking;
mod monitor;
mod printf;

pub use monitor::{keyword, monitor};

use cpu::Slot;
use cpu::ir::Width;
use kernel_shim::{Kernel, Threads};
use report::{Amount, LeakListing};
use shadow::layout::RED_ZONE;
use shadow::{Guest, Memory, StackMode};

use crate::diagnostics::Diagnostics;

const RUNNING_ON_VALGRIND: u64 = 0x1001;
const DISCARD_TRANSLATIONS: u64 = 0x1002;
const REPLACES_MALLOC: u64 = 0x1003;
const GET_TOOLNAME: u64 = 0x1004;
const COUNT_ERRORS: u64 = 0x1201;
const MONITOR_COMMAND: u64 = 0x1202;
const CHANGE_OPTION: u64 = 0x1203;
const PRINTF: u64 = 0x1403;
const PRINTF_BACKTRACE: u64 = 0x1404;
const STACK_REGISTER: u64 = 0x1501;
const STACK_DEREGISTER: u64 = 0x1502;
const STACK_CHANGE: u64 = 0x1503;
const CHANGE_ERROR_REPORTING: u64 = 0x1801;
/// Memcheck's own requests count from the letters `MC`.
const MEMCHECK: u64 = 0x4d43_0000;
const DO_LEAK_CHECK: u64 = MEMCHECK + 6;
const COUNT_LEAKS: u64 = MEMCHECK + 7;
const COUNT_LEAK_BLOCKS: u64 = MEMCHECK + 12;

/// Longer strings from the guest are cut.
const LONGEST_TEXT: u64 = 1 << 16;

/// Memory this far above a stack pointer or a stack may belong to a frame.
const STACK_MARGIN: u64 = 1 << 20;

/// What outlasts one request.
#[derive(Default)]
pub struct Requests {
    registered_stacks: u64,
}

struct Request<'a> {
    code: u64,
    arguments: [u64; 5],
    guest: &'a mut Guest,
    diagnostics: &'a mut Diagnostics,
}

impl Requests {
    /// Answers the request that the running thread has made.
    pub fn answer(&mut self, guest: &mut Guest, diagnostics: &mut Diagnostics, kernel: &mut Kernel) {
        let Some(mut request) = Request::read(guest, diagnostics) else { return };
        let (code, [first, second, ..]) = (request.code, request.arguments);
        let answer = match code {
            RUNNING_ON_VALGRIND | REPLACES_MALLOC => Some(1),
            // Changes to code and changes of stack are seen without being announced.
            DISCARD_TRANSLATIONS | STACK_DEREGISTER | STACK_CHANGE => Some(0),
            STACK_REGISTER => {
                self.registered_stacks += 1;
                Some(self.registered_stacks)
            }
            GET_TOOLNAME => Some(request.tool_name(first, second)),
            COUNT_ERRORS => Some(kernel.fact(0, request.diagnostics.reporter.error_count())),
            PRINTF | PRINTF_BACKTRACE => Some(request.print(first, second)),
            CHANGE_ERROR_REPORTING => {
                request.diagnostics.silence_thread(first == 1);
                Some(0)
            }
            DO_LEAK_CHECK => Some(request.check_leaks(leak_listing(first, second), kernel.threads())),
            COUNT_LEAKS => Some(request.count_leaks(kernel, |amount| amount.bytes)),
            COUNT_LEAK_BLOCKS => Some(request.count_leaks(kernel, |amount| amount.blocks)),
            MONITOR_COMMAND => Some(request.monitor(first, kernel.threads())),
            CHANGE_OPTION if request.diagnostics.options.guest_model.wraps_functions => {
                request.diagnostics.change_option(&text_at(&request.guest.memory, first, LONGEST_TEXT));
                None
            }
            _ => request.answer_about_memory(),
        };
        if let Some(answer) = answer {
            guest.cpu.set(Slot::RDX, answer);
        }
    }
}

/// Answers the running thread's request, and returns true, if it is one of those that pools make for
/// every object. They need nothing of the kernel.
pub fn answer_about_memory(guest: &mut Guest, diagnostics: &mut Diagnostics) -> bool {
    // The markers of function wrappers end in another byte, and pass no request.
    let is_request = guest.memory.read(guest.cpu.rip, Width::W8) == Ok(0xdb);
    let request = is_request.then(|| Request::read(guest, diagnostics)).flatten();
    let answer = request.and_then(|mut request| request.answer_about_memory());
    answer.inspect(|&answer| guest.cpu.set(Slot::RDX, answer)).is_some()
}

fn leak_listing(summary_only: u64, changes: u64) -> LeakListing {
    match (summary_only, changes) {
        (1, _) => LeakListing::SummaryOnly,
        (_, 1) => LeakListing::Increased,
        (_, 2) => LeakListing::Changed,
        (_, 3) => LeakListing::New,
        _ => LeakListing::All,
    }
}

impl<'a> Request<'a> {
    #[inline]
    fn read(guest: &'a mut Guest, diagnostics: &'a mut Diagnostics) -> Option<Self> {
        let bytes = guest.memory.bytes(guest.cpu.get(Slot::RAX), 48).ok()?;
        let [code, arguments @ ..]: [u64; 6] =
            std::array::from_fn(|index| u64::from_le_bytes(bytes.as_chunks().0[index]));
        Some(Request { code, arguments, guest, diagnostics })
    }

    fn answer_about_memory(&mut self) -> Option<u64> {
        self.answer_marking().or_else(|| {
            let before = self.guest.memory.heap.usage();
            let answer = self.answer_allocator();
            self.diagnostics.count_heap_use(self.guest, before);
            answer
        })
    }

    /// Call before changing the shadow of a range that may be on a stack. `forbids` if any of it, now
    /// or when it is freed, may become unaddressable.
    fn prepare_stack(&mut self, start: u64, length: u64, forbids: bool) {
        let (pointer, end) = (self.guest.cpu.get(Slot::RSP), start.saturating_add(length));
        let overlaps = |low: u64, high: u64| start < high && low < end;
        if overlaps(pointer.saturating_sub(RED_ZONE), pointer) {
            self.guest.adopt_red_zone();
        }
        if !forbids || self.guest.stack_mode == StackMode::Fenced {
            return;
        }
        // A foreign stack has no known end, and neither stack's neighbour is out of a frame's reach.
        let mut threads = self.diagnostics.process.stacks.range(start.saturating_sub(STACK_MARGIN)..);
        let is_on_stack = overlaps(pointer.saturating_sub(RED_ZONE), pointer.saturating_add(STACK_MARGIN))
            || threads.next().is_some_and(|(_, &(low, _))| low < end);
        if is_on_stack {
            self.guest.stack_mode = StackMode::Fenced;
        }
    }

    /// Programs compare the name to learn whether Memcheck's requests will work.
    fn tool_name(&mut self, buffer: u64, capacity: u64) -> u64 {
        const NAME: &[u8] = b"memcheck";
        if let Some(room) = capacity.checked_sub(1) {
            self.store(buffer, &[&NAME[..NAME.len().min(room as usize)], &[0]].concat());
        }
        NAME.len() as u64 + 1
    }

    fn print(&mut self, format: u64, arguments: u64) -> u64 {
        let text = printf::format(&self.guest.memory, format, arguments);
        let stack =
            if self.code == PRINTF_BACKTRACE { self.diagnostics.stack(self.guest) } else { Vec::new() };
        self.diagnostics.reporter.client_message(self.diagnostics.process.thread, &text, &stack);
        text.len() as u64
    }

    fn check_leaks(&mut self, listing: LeakListing, threads: &Threads) -> u64 {
        self.diagnostics.check_leaks(self.guest, threads, listing);
        0
    }

    fn count_leaks(&mut self, kernel: &mut Kernel, measure: fn(Amount) -> u64) -> u64 {
        let totals = self.diagnostics.reporter.last_leak_totals();
        let mut lost = totals.definite;
        lost += totals.indirect;
        for (address, amount) in
            self.arguments.into_iter().zip([lost, totals.possible, totals.reachable, totals.suppressed])
        {
            self.store(address, &kernel.fact(address, measure(amount)).to_le_bytes());
        }
        0
    }

    /// Answers 1 to a command that is not known.
    fn monitor(&mut self, command: u64, threads: &Threads) -> u64 {
        let command = text_at(&self.guest.memory, command, LONGEST_TEXT);
        monitor(&command, self.guest, self.diagnostics, threads).is_none().into()
    }

    /// A request has no way to fail, so a store through a wild pointer is dropped.
    fn store(&mut self, address: u64, bytes: &[u8]) {
        let _ = self.guest.memory.write(address, bytes);
    }
}

/// The C string at `address`, as far as it can be read and at most `limit` bytes.
fn text_at(memory: &Memory, address: u64, limit: u64) -> String {
    let bytes = (address..address.saturating_add(limit)).map_while(|at| memory.read(at, Width::W8).ok());
    String::from_utf8_lossy(&bytes.map(|byte| byte as u8).take_while(|&byte| byte != 0).collect::<Vec<_>>())
        .into()
}
