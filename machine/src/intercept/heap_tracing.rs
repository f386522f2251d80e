//! `--trace-malloc` and `--xtree-memory=full`. Without them, the allocator's calls do not come this way.

use super::allocators::{C_FUNCTIONS, EXTENSIONS, OPERATORS};
use super::call::{Call, Intercept, Replacement, Returned};
use crate::Options;
use crate::options::HeapTree;

fn allocator_named(name: &str) -> Option<Replacement> {
    [C_FUNCTIONS, OPERATORS, EXTENSIONS]
        .into_iter()
        .flatten()
        .find(|entry| entry.0 == name)
        .map(|entry| entry.1)
}

/// `intercept` as it is, or with its calls traced if the options ask for that.
pub(super) fn traced_if_wanted(intercept: Intercept, options: &Options) -> Intercept {
    let is_wanted = options.trace.malloc || options.heap.tree == HeapTree::Full;
    if is_wanted && !intercept.is_only_watched && allocator_named(intercept.name).is_some() {
        Intercept { run: traced, ..intercept }
    } else {
        intercept
    }
}

fn traced(call: &mut Call) -> Returned {
    let name = call.intercept.name;
    let arguments = [0, 1, 2].map(|index| call.unchecked(index).bits);
    let before = call.guest.memory.heap.usage();
    let returned = allocator_named(name).expect("only allocators are traced")(call);
    call.diagnostics.count_heap_use(call.guest, before);
    if let (Ok(result), true) = (returned, call.diagnostics.options.trace.malloc) {
        call.diagnostics.reporter.trace(&describe(name, arguments, result));
    }
    returned
}

fn describe(name: &str, [first, second, third]: [u64; 3], result: u64) -> String {
    match name {
        "calloc" | "memalign" | "aligned_alloc" => format!("{name}({first},{second}) = 0x{result:X}"),
        "realloc" | "rallocx" | "realloc_aligned" => format!("{name}(0x{first:X},{second}) = 0x{result:X}"),
        "reallocarray" => format!("{name}(0x{first:X},{second},{third}) = 0x{result:X}"),
        "posix_memalign" => format!("{name}(0x{first:X},{second},{third}) = {result}"),
        "mallinfo" | "mallinfo2" => format!("{name}()"),
        _ if name.contains("free") || name.contains("dallocx") || name.starts_with("_Zd") => {
            format!("{name}(0x{first:X})")
        }
        _ if name.ends_with("size") || name == "sallocx" || name == "xallocx" => {
            format!("{name}(0x{first:X}) = {result}")
        }
        _ => format!("{name}({first}) = 0x{result:X}"),
    }
}
