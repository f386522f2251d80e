//! Takes stack traces, and gives them symbols when a report needs them.

use loader::{Activation, Call, CodeAddress, Miss, Object, Objects, Redirection, SymbolKind};
use report::{Frame, FrameDetail, Stack};
use shadow::Guest;
use shadow::heap::StackId;

use crate::Options;
use crate::naming::{self, source_line};
use crate::unwind::{GuestStack, registers};

/// A search for the frame that holds an address gives up at this depth.
const DEEPEST_SEARCH: usize = 500;

pub struct Tracer {
    pub objects: Objects,
    names: naming::Cache,
    /// The latest trace: the numbers of its [`CodeAddress`]s.
    sites: Vec<u64>,
    walk: Vec<Activation>,
    show_below_main: bool,
    shows_inlined_calls: bool,
    /// A cycle of up to this many frames appears once.
    longest_merged_cycle: usize,
}

impl Tracer {
    pub fn new(options: &Options) -> Self {
        Self {
            objects: Objects::new(options.debug_search.clone()),
            names: naming::Cache::default(),
            sites: Vec::new(),
            walk: Vec::new(),
            show_below_main: options.report.show_below_main,
            shows_inlined_calls: options.read_inline_info,
            longest_merged_cycle: options.merge_recursive_frames,
        }
    }

    /// Follows a change of options during the run.
    pub fn configure(&mut self, options: &Options) {
        self.show_below_main = options.report.show_below_main;
        self.longest_merged_cycle = options.merge_recursive_frames;
        self.objects.forget_stacks();
    }

    /// The running thread's innermost `depth` frames.
    #[inline]
    pub fn unwind(&mut self, guest: &Guest, depth: usize) -> &[u64] {
        self.sites.clear();
        let add = |site: CodeAddress, _| {
            self.sites.push(site.0);
            self.sites.len() < depth
        };
        if self.longest_merged_cycle > 0
            || !self.objects.unwind_plainly(registers(guest), &GuestStack(guest), add)
        {
            self.unwind_generally(guest, depth);
        }
        &self.sites
    }

    #[inline(never)]
    fn unwind_generally(&mut self, guest: &Guest, depth: usize) {
        self.sites.clear();
        self.objects.unwind(registers(guest), &GuestStack(guest), |frame| {
            let recent = self.sites.len().saturating_sub(self.longest_merged_cycle);
            match self.sites[recent..].iter().position(|&site| site == frame.site.0) {
                Some(repeated) => self.sites.truncate(recent + repeated + 1),
                None => self.sites.push(frame.site.0),
            }
            self.sites.len() < depth
        });
    }

    /// The same frames, kept for a later report. `depth` is the same in every call.
    #[inline(always)]
    pub fn stack_id(&mut self, guest: &mut Guest, depth: usize) -> StackId {
        match self.objects.recall(&registers(guest), &GuestStack(guest)) {
            Ok(id) => StackId(id),
            Err(miss) => self.new_stack_id(guest, depth, miss),
        }
    }

    #[inline(never)]
    fn new_stack_id(&mut self, guest: &mut Guest, depth: usize, miss: Miss) -> StackId {
        if self.longest_merged_cycle > 0 || !self.objects.has_room_to_memorise() {
            let sites = self.unwind(guest, depth);
            return guest.memory.heap.stacks.intern(sites);
        }
        let Self { objects, sites, walk, .. } = self;
        walk.clear();
        objects.unwind(registers(guest), &GuestStack(guest), |frame| {
            walk.push(frame);
            walk.len() < depth
        });
        sites.clear();
        sites.extend(walk.iter().map(|frame| frame.site.0));
        let id = guest.memory.heap.stacks.intern(sites);
        objects.memorise(miss, walk, depth, id.0);
        id
    }

    /// The running thread's frames, with their registers.
    pub fn activations(&mut self, guest: &Guest) -> Vec<Activation> {
        let mut frames = Vec::new();
        self.objects.unwind(registers(guest), &GuestStack(guest), |frame| {
            frames.push(frame);
            frames.len() < DEEPEST_SEARCH
        });
        frames
    }

    /// The running thread's frames, for naming the variables of the objects that `may_name` accepts.
    pub fn naming<'a>(
        &'a mut self,
        guest: &'a mut Guest,
        may_name: fn(&Object) -> bool,
    ) -> naming::Context<'a> {
        let activations = self.activations(guest);
        naming::Context::new(guest, &self.objects, &self.names, &activations, may_name)
    }

    /// The number of the running thread's frame that holds `address`, and its function's first line.
    pub fn frame_holding(&mut self, guest: &Guest, address: u64) -> Option<(usize, Frame)> {
        let frames = self.activations(guest);
        let number = frames.iter().position(|frame| frame.frame_address.is_some_and(|top| address < top))?;
        Some((number, self.function_entry(frames[number].site.address()).pop()?))
    }

    /// A stack of one frame: the start of the function that holds the code at `address`.
    pub fn function_entry(&self, address: u64) -> Stack {
        let symbol = self.objects.at(address).and_then(|object| object.symbol_at(address));
        let mut stack = self.frames_at(symbol.map_or(address, |symbol| symbol.address));
        stack.split_off(stack.len() - 1)
    }

    /// The calls at an address in code that is mapped now.
    pub fn frames_at(&self, address: u64) -> Stack {
        self.frames(&[self.objects.site(address).0])
    }

    pub fn frames(&self, sites: &[u64]) -> Stack {
        self.frames_with(sites, FrameDetail::Lines)
    }

    pub fn frames_with(&self, sites: &[u64], detail: FrameDetail) -> Stack {
        let mut stack = Stack::new();
        for &site in sites {
            // Lines below `main` are never shown, and would cost the reading of libc's DWARF.
            let wants_lines =
                self.show_below_main || !stack.iter().any(|frame| frame.symbol.as_deref() == Some("main"));
            stack.extend(self.symbolise(CodeAddress(site), wants_lines && detail == FrameDetail::Lines));
        }
        stack
    }

    /// Never empty.
    fn symbolise(&self, site: CodeAddress, wants_lines: bool) -> Stack {
        let (address, object) = (site.address(), self.objects.of(site));
        let replacement = self.objects.replacement(site);
        let mut calls = object
            .filter(|_| wants_lines && replacement.is_none())
            .inspect(|object| object.download_debug_info())
            .map(|object| object.calls(address))
            .unwrap_or_default();
        // The symbol table has the name that callers and suppressions use, where DWARF may have an alias.
        let symbol = || {
            let name = object?.symbol_at(address)?.name();
            // A wrapper goes by the name of the function that it wraps.
            let wrapped = Redirection::of(name).map(|redirection| redirection.function);
            Some(wrapped.unwrap_or_else(|| String::from_utf8_lossy(name).into()))
        };
        let mut outermost = calls.pop().unwrap_or_default();
        if !self.shows_inlined_calls && !calls.is_empty() {
            outermost.line = std::mem::take(&mut calls).swap_remove(0).line;
        }
        calls.push(Call {
            function: replacement.map(String::from).or_else(symbol).or(outermost.function),
            ..outermost
        });
        let frame = |Call { function, inlined_as, line }| Frame {
            inlined_as,
            address,
            object: object.map(|object| object.path().display().to_string()),
            object_bytes: object
                .map(Object::path)
                .filter(|path| path.to_str().is_none())
                .map(|path| path.as_os_str().as_encoded_bytes().into()),
            demangled: function.as_deref().and_then(|name: &str| loader::demangle(name.split('@').next()?)),
            symbol: function,
            source: line.map(source_line),
            intercepted: replacement.is_some(),
        };
        calls.into_iter().map(frame).collect()
    }

    /// The variable that covers `address`, and the offset in it.
    pub fn data_symbol(&self, address: u64) -> Option<(String, u64)> {
        let symbol =
            self.objects.at(address)?.symbol_at(address).filter(|symbol| symbol.kind == SymbolKind::Data)?;
        let name = String::from_utf8_lossy(symbol.name());
        Some((loader::demangle(&name).unwrap_or(name.into()), address - symbol.address))
    }

    pub fn function_named(&self, name: &str) -> Option<u64> {
        let mut symbols = self.objects.iter().flat_map(|object| object.symbols());
        Some(symbols.find(|symbol| symbol.kind == SymbolKind::Function && symbol.is_named(name))?.address)
    }
}
