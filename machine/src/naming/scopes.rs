//! Which of a frame's variables the user's code could refer to.

use std::rc::Rc;

use loader::{FrameRule, FrameState, Function, Line, Object, Variable};

use super::code::Point;
use super::context::{Context, Frame, dwarf_register};

/// The C and C++ runtimes, whose variables mean nothing to the user.
const RUNTIME_LIBRARIES: [&str; 7] =
    ["libc.so", "libm.so", "ld-linux", "libstdc++.so", "libc++.so", "libc++abi.so", "libgcc_s.so"];
const LIBRARY_SOURCES: [&str; 6] = [
    "/include/c++/",
    "/usr/include/x86_64-linux-gnu/bits/",
    "/rustc/",
    "/rustlib/src/",
    "/rust/deps/",
    "/lib/clang/",
];

pub fn is_outside_runtime(object: &Object) -> bool {
    let name = object.path().file_name().unwrap_or_default().to_string_lossy();
    !RUNTIME_LIBRARIES.iter().any(|library| name.starts_with(library))
}

impl Context<'_> {
    /// `None` where the debug info is missing or of no interest, which saves reading it.
    pub fn function(&self, frame: usize) -> Option<&'static Function> {
        let Frame { address, is_replaced, .. } = self.frames[frame];
        (!is_replaced).then(|| self.described_function(address))?
    }

    pub fn described_function(&self, address: u64) -> Option<&'static Function> {
        self.objects.at(address).filter(|object| (self.may_name)(object))?.function(address)
    }

    /// Whether a frame's function keeps a frame pointer, and every variable in one place in its frame.
    pub fn is_unoptimised(&self, frame: usize) -> bool {
        matches!(self.frames[frame].rule(), Some(FrameRule::FromRbp(_)))
            && self
                .function(frame)
                .is_some_and(|function| function.variables.iter().all(Variable::has_one_place))
    }

    /// The line that the code at `address` is at in its function, and then in each call inlined there.
    pub fn lines(&self, address: u64) -> Rc<[Option<Line>]> {
        let read = || {
            let object = self.objects.at(address).filter(|object| (self.may_name)(object));
            object.into_iter().flat_map(|object| object.calls(address)).rev().map(|call| call.line).collect()
        };
        self.lines.borrow_mut().entry(address).or_insert_with(read).clone()
    }

    /// Whether the function that holds `address` is described, and is not a standard library's.
    pub fn is_users(&self, address: u64) -> bool {
        self.lines(address)
            .first()
            .is_some_and(|line| !line.as_ref().is_some_and(|line| is_librarys(&line.path)))
    }

    /// The frames of the user's own functions, innermost first.
    pub fn user_frames(&self) -> impl Iterator<Item = usize> {
        (0..self.frames.len())
            .filter(|&frame| self.function(frame).is_some() && self.is_users(self.frames[frame].address))
    }

    /// Whether the user's code at `address` could refer to a variable of its function.
    pub fn is_visible(&self, variable: &Variable, frame: usize, address: u64) -> bool {
        if !variable.is_in_scope(address.wrapping_sub(self.frames[frame].object.bias)) || is_hidden(variable)
        {
            return false;
        }
        let lines = self.lines(address);
        let Some(line) = lines.get(variable.inlining).and_then(Option::as_ref) else {
            return !is_librarys(&variable.source_path().unwrap_or_default());
        };
        // A block's range starts before its variables do, and till then their slots may hold others.
        let is_declared = || {
            let same_file =
                |declared: &Line| declared.path.rsplit('/').next() == line.path.rsplit('/').next();
            variable.line().is_none_or(|declared| declared <= line.number)
                || !variable.declared().is_some_and(|at| same_file(&at))
        };
        !is_librarys(&line.path) && (variable.is_parameter || line.number == 0 || is_declared())
    }

    /// The user's variables that are in scope at `address` in a frame, innermost first.
    pub fn locals(&self, frame: usize, address: u64) -> impl Iterator<Item = &'static Variable> {
        let all = self.function(frame).map_or(&[][..], |function| &function.variables);
        all.iter().filter(move |variable| self.is_visible(variable, frame, address))
    }

    /// Lends what DWARF's expressions need to know of a frame, at `point` or else now.
    pub fn with_state<R>(
        &self,
        frame: usize,
        point: Option<Point>,
        ask: impl FnOnce(&FrameState<'_>) -> R,
    ) -> R {
        let Frame { object, address, top, registers, .. } = self.frames[frame];
        let point = point.filter(|&point| Some(point) != self.now(frame));
        let register = |number| {
            let register = dwarf_register(number).filter(|register| register.is_gpr())?;
            point.map_or(registers[register.number()], |point| {
                self.evaluate(&self.register_sum(point, register))
            })
        };
        let program = self.objects.iter().next().filter(|program| program.range.contains(&address));
        let depth = program.and_then(Object::thread_locals_depth);
        ask(&FrameState {
            function: self.function(frame),
            linked: point.map_or(address, |point| self.instruction(point).ip()).wrapping_sub(object.bias),
            bias: object.bias,
            address: top,
            register: &register,
            thread_locals: depth.map(|depth| self.thread_pointer().wrapping_sub(depth)),
            memory: Some(self),
        })
    }
}

fn is_librarys(path: &str) -> bool {
    LIBRARY_SOURCES.iter().any(|part| path.contains(part))
}

/// The variables that compilers make up, for a range's loop or a lambda.
fn is_hidden(variable: &Variable) -> bool {
    let prefixes = ["__for_", "__range", "__begin", "__end", "__closure", "__vla_expr"];
    variable.name.is_empty() || prefixes.iter().any(|prefix| variable.name.starts_with(prefix))
}
