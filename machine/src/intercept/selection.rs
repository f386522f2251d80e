//! Decides which of an object's functions to replace.

use std::sync::LazyLock;

use loader::{Object, Redirection, Symbol, SymbolKind};
use rustc_hash::{FxHashMap, FxHashSet};

use super::allocators::{C_FUNCTIONS, EXTENSIONS, OPERATORS};
use super::call::{Intercept, Replacement};
use super::clocks::CLOCKS;
use super::own_operators;
use super::runtime::{Runtime, ThreadVariable};
use super::stdio;
use super::stock_operators::are_stock;
use super::strings::FUNCTIONS;
use super::watched::WATCHED;
use crate::options::HeapOptions;

/// jemalloc's, its Rust bindings', tcmalloc's and mimalloc's.
const ALLOCATOR_PREFIXES: [&str; 4] = ["je_", "_rjem_", "tc_", "mi_"];

const C_LIBRARY: &str = "__libc_start_main";
const GLIBC: &str = "_IO_list_all";
const DYNAMIC_LOADER: &str = "_rtld_global_ro";
const ERRNO: &str = "__errno_location";
const LOWER_CASE: &str = "__ctype_tolower_loc";
const NEW_HANDLER: &str = "_ZSt15get_new_handlerv";
const FORTIFY_FAILURE: &str = "__chk_fail";

pub fn replaceable_functions() -> impl Iterator<Item = &'static str> {
    [C_FUNCTIONS, EXTENSIONS, OPERATORS, FUNCTIONS].into_iter().flatten().map(|&(name, _)| name)
}

/// Every name that matters, without prefixes.
static NAMES: LazyLock<FxHashSet<&'static [u8]>> = LazyLock::new(|| {
    replaceable_functions()
        .chain(WATCHED.iter().chain(CLOCKS).chain(stdio::FUNCTIONS).map(|&(name, _)| name))
        .chain([C_LIBRARY, GLIBC, DYNAMIC_LOADER, ERRNO, LOWER_CASE, NEW_HANDLER, FORTIFY_FAILURE])
        .map(str::as_bytes)
        .collect()
});

/// How all names that matter begin, with their prefixes. That rules out nearly every other symbol.
static INITIALS: LazyLock<FxHashSet<[u8; 3]>> = LazyLock::new(|| {
    let prefixes = ALLOCATOR_PREFIXES.into_iter().chain(["__GI_", "_vg"]).map(str::as_bytes);
    NAMES.iter().copied().chain(prefixes).filter_map(|name| name.first_chunk().copied()).collect()
});

/// The symbols that matter in one object, by prefix and name.
pub(super) struct Survey {
    symbols: FxHashMap<(&'static str, &'static [u8]), Vec<Symbol>>,
    is_cxx_runtime: bool,
    /// Functions that the object asks to have run in place of others.
    pub wrappers: Vec<Symbol>,
}

impl Survey {
    pub fn of(object: &Object) -> Self {
        let mut symbols = FxHashMap::<_, Vec<_>>::default();
        let mut wrappers = Vec::new();
        let may_matter = |symbol: &Symbol| {
            (symbol.is_global || symbol.kind != SymbolKind::Data)
                && symbol.initials().is_some_and(|initials| INITIALS.contains(&initials))
        };
        for symbol in object.symbols().filter(may_matter) {
            // An older glibc calls its own string functions by these names, and not through their resolvers.
            let mut internal = [&b"__GI___"[..], b"__GI_"]
                .into_iter()
                .filter_map(|prefix| symbol.name().strip_prefix(prefix));
            let name = internal
                .find(|name| FUNCTIONS.iter().any(|(known, _)| known.as_bytes() == *name))
                .unwrap_or_else(|| symbol.name());
            let prefixed = ALLOCATOR_PREFIXES
                .into_iter()
                .find_map(|prefix| Some((prefix, name.strip_prefix(prefix.as_bytes())?)));
            let key = prefixed.unwrap_or(("", name));
            if NAMES.contains(key.1) {
                symbols.entry(key).or_default().push(symbol);
            } else if Redirection::of(name).is_some() {
                wrappers.push(symbol);
            }
        }
        let file = object.path().file_name().unwrap_or_default().to_string_lossy();
        let mut survey = Self {
            symbols,
            wrappers,
            is_cxx_runtime: file.starts_with("libstdc++") || file.starts_with("libc++"),
        };
        if let Some(handler) = survey.address(NEW_HANDLER).filter(|_| !survey.is_cxx_runtime) {
            let operators: Vec<_> =
                OPERATORS.iter().flat_map(|&(name, _)| survey.named("", name)).copied().collect();
            survey.is_cxx_runtime = are_stock(object, &operators, handler);
        }
        survey
    }

    fn named(&self, prefix: &'static str, name: &'static str) -> &[Symbol] {
        self.symbols.get(&(prefix, name.as_bytes())).map_or(&[], Vec::as_slice)
    }

    fn address(&self, name: &'static str) -> Option<u64> {
        self.named("", name).first().map(|symbol| symbol.address)
    }

    /// The functions of `stdio` that are watched, if this is the C library.
    pub fn stdio_functions(&self) -> impl Iterator<Item = (Symbol, &'static str, Replacement)> {
        let functions = stdio::FUNCTIONS.iter().filter(|_| self.address(C_LIBRARY).is_some());
        functions.filter_map(|&(name, run)| Some((*self.named("", name).first()?, name, run)))
    }

    /// Intercepts for functions whose own code may run, and that keep their own names.
    fn watch(
        &self,
        table: &'static [(&'static str, Replacement)],
    ) -> impl Iterator<Item = (Intercept, SymbolKind)> {
        table.iter().filter_map(|&(name, run)| {
            let address = self.address(name)?;
            Some((
                Intercept { address, name, run, has_foreign_blocks: false, is_only_watched: true },
                SymbolKind::Function,
            ))
        })
    }

    pub fn is_dynamic_loader(&self) -> bool {
        self.address(DYNAMIC_LOADER).is_some() && self.address(C_LIBRARY).is_none()
    }

    /// The intercepts, one an address. Tells `runtime` what the object means for the others.
    pub fn select(
        &self,
        object: &Object,
        options: &HeapOptions,
        replaced: &[String],
        runtime: &mut Runtime,
    ) -> Vec<(Intercept, SymbolKind)> {
        let (is_libc, is_glibc) = (self.address(C_LIBRARY).is_some(), self.address(GLIBC).is_some());
        let is_loader = self.is_dynamic_loader();
        let mut intercepts = Vec::<(Intercept, SymbolKind)>::new();
        // Says whether each function got an address to itself.
        let mut add = |prefix, table: &[(&'static str, Replacement)]| {
            let mut are_distinct = true;
            for &(name, run) in table.iter().filter(|(name, _)| replaced.iter().any(|wanted| wanted == name))
            {
                // Linking a C library statically can make its symbols local.
                let symbols =
                    self.named(prefix, name).iter().filter(|symbol| symbol.is_global || is_libc || is_loader);
                for symbol in symbols.filter(|symbol| symbol.kind != SymbolKind::Data) {
                    let intercept = Intercept {
                        address: symbol.address,
                        name,
                        run,
                        has_foreign_blocks: !is_glibc,
                        is_only_watched: false,
                    };
                    match intercepts.iter().find(|(taken, _)| taken.address == intercept.address) {
                        Some((taken, _)) => are_distinct &= taken.name.get(..4) == name.get(..4),
                        None => intercepts.push((intercept, symbol.kind)),
                    }
                }
            }
            are_distinct
        };

        if is_loader {
            // Its allocator is a stopgap of its own, and it runs before there is a locale.
            let plain: Vec<_> =
                FUNCTIONS.iter().copied().filter(|(name, _)| !name.contains("case")).collect();
            add("", &plain);
            return intercepts;
        }
        let is_allocator = is_libc || self.address("malloc").is_some() && options.replace_user_allocators;
        if is_allocator {
            add("", C_FUNCTIONS);
        }
        if options.replace_user_allocators {
            // With no prefix, names such as `zalloc` could be anyone's.
            let bare = self.address("mallocx").map(|_| "");
            for prefix in ALLOCATOR_PREFIXES
                .into_iter()
                .chain(bare)
                .filter(|prefix| !self.named(prefix, "malloc").is_empty())
            {
                add(prefix, C_FUNCTIONS);
                add(prefix, EXTENSIONS);
            }
        }
        let mut keeps_operators = false;
        if OPERATORS.iter().any(|&(name, _)| self.address(name).is_some()) {
            // A program's own operators must run, and so must the library's, which forward to them.
            let is_replaceable = is_allocator && !is_libc || self.is_cxx_runtime && !runtime.mixes_families;
            runtime.mixes_families |= !(is_replaceable && add("", OPERATORS));
            keeps_operators = !is_replaceable;
            if is_replaceable {
                runtime.own_operators.give_up();
            }
        }
        if is_libc {
            add("", FUNCTIONS);
            self.note_c_library(runtime, is_glibc);
            intercepts.extend(self.watch(WATCHED));
        }
        if runtime.reads_clocks && object.path() == std::path::Path::new("[vdso]") {
            intercepts.extend(self.watch(CLOCKS));
        }
        if keeps_operators {
            self.watch_operators(object, runtime, &mut intercepts);
        }
        Self::allow_old_memcpy_to_overlap(&mut intercepts);
        intercepts
    }

    fn watch_operators(
        &self,
        object: &Object,
        runtime: &mut Runtime,
        intercepts: &mut Vec<(Intercept, SymbolKind)>,
    ) {
        let own = &mut runtime.own_operators;
        own.are_watched = true;
        for &(name, _) in OPERATORS {
            for symbol in self.named("", name).iter().filter(|symbol| symbol.kind == SymbolKind::Function) {
                if !self.is_cxx_runtime {
                    own.add(object, symbol);
                }
                let intercept = Intercept {
                    address: symbol.address,
                    name,
                    run: own_operators::watch,
                    has_foreign_blocks: false,
                    is_only_watched: true,
                };
                match intercepts.iter().find(|(taken, _)| taken.address == intercept.address) {
                    Some((taken, _)) if taken.name != name => own.give_up(),
                    Some(_) => {}
                    None => intercepts.push((intercept, symbol.kind)),
                }
            }
        }
    }

    fn note_c_library(&self, runtime: &mut Runtime, is_glibc: bool) {
        // `dlmopen` can load a second copy, but the program's own came first.
        if !std::mem::replace(&mut runtime.has_c_library, true) {
            runtime.is_glibc = is_glibc;
            runtime.errno = ThreadVariable::returned_by(self.address(ERRNO));
            runtime.lower_case = ThreadVariable::returned_by(self.address(LOWER_CASE));
            runtime.fortify_failure = self.address(FORTIFY_FAILURE);
        }
    }

    /// Beside its indirect `memcpy`, glibc keeps a plain one that promises old programs a `memmove`.
    fn allow_old_memcpy_to_overlap(intercepts: &mut [(Intercept, SymbolKind)]) {
        let find = |name| {
            intercepts
                .iter()
                .find(|(intercept, kind)| intercept.name == name && *kind == SymbolKind::IndirectFunction)
        };
        if let Some((_, &(memmove, _))) = find("memcpy").zip(find("memmove")) {
            let old = intercepts
                .iter_mut()
                .filter(|(intercept, kind)| intercept.name == "memcpy" && *kind == SymbolKind::Function);
            old.for_each(|(intercept, _)| intercept.run = memmove.run);
        }
    }
}
