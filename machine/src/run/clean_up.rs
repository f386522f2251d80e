//! Has the C and C++ libraries free their own memory at exit, so that it is not taken for leaks.

use cpu::Slot;
use cpu::ir::Width;
use jit::Stop;
use loader::{Symbol, SymbolKind};
use shadow::layout::RED_ZONE;

use crate::run::Machine;

/// A clean-up function returns here. Nothing can be mapped so low, so the engine stops.
const RETURN_TRAP: u64 = 0x800;
/// A clean-up function that spins on a lock whose owner will never run is given up after this long.
const CLEAN_UP_TICKS: u64 = 20_000_000;

/// In glibc 2.36, each part's clean-up function is in a table whose entries have this name.
const TABLE_ENTRY: &[u8] = b"__elf_set___libc_subfreeres_element_";
/// Frees the stacks of ended threads, down to the size that it is given. Its name depends on the version.
const FREE_STACKS: [&str; 3] = ["__nptl_free_stacks", "__nptl_stacks_freeres", "__free_stacks"];

impl Machine {
    pub(crate) fn free_libraries_memory(&mut self) {
        let diagnostics = &self.checker.diagnostics;
        let (options, tracer) = (&diagnostics.options.leaks, &diagnostics.tracer);
        let mut functions = Vec::new();
        if options.run_cxx_freeres {
            functions.extend(tracer.function_named("_ZN9__gnu_cxx9__freeresEv"));
        }
        if options.run_libc_freeres {
            match tracer.function_named("__libc_freeres") {
                Some(whole) => functions.push(whole),
                None => functions.extend(self.static_glibc_clean_ups()),
            }
        }
        functions.into_iter().for_each(|entry| self.clean_up(entry));
    }

    /// A static link leaves out `__libc_freeres`, but keeps what it would call for each part that is linked.
    fn static_glibc_clean_ups(&self) -> Vec<u64> {
        let mut objects = self.checker.diagnostics.tracer.objects.iter();
        let Some(glibc) =
            objects.find(|object| object.symbols().any(|symbol| symbol.is_named("_IO_list_all")))
        else {
            return Vec::new();
        };
        let entry = |symbol: Symbol| {
            let name = symbol.name();
            // Later versions have no table, but name the functions alike.
            let is_clean_up = name.starts_with(b"__") && name.ends_with(b"_freemem")
                || FREE_STACKS.iter().any(|known| symbol.is_named(known));
            match symbol.kind {
                SymbolKind::Data if name.starts_with(TABLE_ENTRY) => {
                    self.guest.memory.read(symbol.address, Width::W64).ok()
                }
                SymbolKind::Function if is_clean_up => Some(symbol.address),
                _ => None,
            }
        };
        glibc.symbols().filter_map(entry).collect()
    }

    /// Calls a function, with 0 as its argument. Natively it would not run,
    /// so it may leave no trace: glibc's would flush the streams that `_exit` means to drop.
    fn clean_up(&mut self, entry: u64) {
        let at_exit = self.guest.cpu.clone();
        let frame = (at_exit.get(Slot::RSP).wrapping_sub(RED_ZONE) & !15).wrapping_sub(8);
        if self.guest.memory.write(frame, &RETURN_TRAP.to_le_bytes()).is_err() {
            return;
        }
        self.guest.cpu.set(Slot::RSP, frame);
        self.guest.cpu.set(Slot::RDI, 0);
        (self.guest.cpu.rip, self.guest.cpu.ticks_left) = (entry, CLEAN_UP_TICKS);
        self.checker.diagnostics.silence_thread(true);
        while self.run_engine() == Stop::Syscall {
            match self.guest.cpu.get(Slot::RAX) as i64 {
                libc::SYS_munmap => self.syscall(),
                libc::SYS_futex
                    if self.guest.cpu.get(Slot::RSI) as i32 & libc::FUTEX_CMD_MASK == libc::FUTEX_WAKE =>
                {
                    self.guest.cpu.set(Slot::RAX, 0)
                }
                libc::SYS_futex => break,
                _ => self.guest.cpu.set(Slot::RAX, -libc::EIO as u64),
            }
        }
        self.checker.diagnostics.silence_thread(false);
        *self.guest.cpu = at_exit;
    }
}
