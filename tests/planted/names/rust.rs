//! The routes and uses of Rust.

use super::program::Subject::{Character, Pair, Record, Scalar};
use super::program::{Language, Route, Use, any_use, integer_use, route};
use super::records::Syntax;

pub const LANGUAGE: Language = Language {
    syntax: Syntax::Rust,
    file: "names.rs",
    prelude: PRELUDE,
    init: "#[inline(never)] unsafe fn init@(record: *mut $R) { $W black_box(record); }",
    function: "#[inline(never)] unsafe fn case@() {\n$B\nnote(0);\n}",
    main: "fn main() { unsafe {\n$B} }\n",
    routes: &[ROUTES],
    uses: USES,
};

const PRELUDE: &str = "#![allow(warnings)]
use std::alloc::{Layout, alloc};
use std::hint::black_box;
use std::mem::MaybeUninit;
use std::rc::Rc;
static mut NOTED: i32 = 0;
static LOOKUP: [i32; 8] = [1; 8];
#[inline(never)] fn note(what: i32) { unsafe { (&raw mut NOTED).write_volatile(NOTED + what + 1) } }
#[inline(never)] fn pick(number: usize) -> usize { black_box(number) }
#[inline(never)] unsafe fn fresh<T>(count: usize) -> *mut T { black_box(alloc(Layout::array::<T>(count).unwrap()).cast()) }
#[inline(never)] unsafe fn unwritten<T>(count: usize) -> Vec<T> { Vec::from_raw_parts(fresh(count), count, count) }
";

const USES: &[Use] = &[
    any_use(&[], "if $E $C { note(1); }"),
    any_use(&[], "if $E $C { note(1); }"),
    any_use(&[], "if pick(1) == 1 && $E $C { note(1); }"),
    any_use(&["copy"], "let copy = $E;\n if copy $C { note(1); }"),
    any_use(&["kept"], "let kept = $E;\n note(2);\n if kept $C { note(1); }"),
    any_use(&["verdict"], "let verdict = $E $C;\n note(2);\n if verdict { note(1); }"),
    any_use(
        &["level"],
        "#[inline(never)] fn judge@(known: usize, level: $T) {\n if level $C { note(known as i32); }\n note(@); } --- judge@(pick(1), $E);",
    ),
    any_use(
        &["sample"],
        "#[inline(always)] fn test@(sample: $T) {\n if sample $C { note(1); }\n } --- test@($E);",
    ),
    integer_use(&["mixed"], "let mixed = $E ^ pick(1) as $T;\n if mixed $C { note(1); }"),
    integer_use(&[], "note(black_box(&LOOKUP)[$E as usize & 7]);"),
];

const ROUTES: &[Route] = &[
    route(Record, "(*raw).", &["(*raw)."], "let raw = fresh::<$R>(1);\n init@(raw);\n $U"),
    route(Record, "job.", &["job.", "(*raw)."], "
        #[inline(never)] unsafe fn visit@(job: &$R) {\n $U\n note(@); }
        --- let raw = fresh::<$R>(1);\n init@(raw);\n visit@(black_box(&*raw));"),
    route(Record, "self.state.", &["self.state.", "machine.state."], "
        struct Machine@ { id: u64, state: $R }
        impl Machine@ { #[inline(never)] unsafe fn check(&self) {\n $U\n note(@); } }
        --- let machine = &mut *fresh::<Machine@>(1);\n init@(&mut machine.state);\n black_box(&*machine).check();"),
    route(Record, "boxed.", &["boxed."], "let mut boxed = Box::from_raw(fresh::<$R>(1));\n init@(&mut *boxed);\n $U"),
    route(Record, "shared.", &["shared."], "
        let shared: Rc<$R> = Rc::new_uninit().assume_init();\n init@(Rc::as_ptr(&shared).cast_mut());\n $U"),
    route(Record, "points[$I].", &["points[$I]."], "let mut points = unwritten::<$R>(5);\n init@(&mut points[$I]);\n $U"),
    route(Record, "points[index].", &["points[$I].", "all[$I]."], "
        #[inline(never)] unsafe fn visit@(points: &[$R], index: usize) {\n $U\n note(@); }
        --- let mut all = unwritten::<$R>(5);\n init@(&mut all[$I]);\n visit@(black_box(&all), pick($I));"),
    route(Record, "point.", &["point.", "points[0]."], "
        let mut points = unwritten::<$R>(1);\n init@(&mut points[0]);\n for point in &points {\n $U\n }"),
    route(Record, "board[$J][$I].", &["board[$J][$I]."], "
        let mut board: Vec<Vec<$R>> = (0..5).map(|_| unwritten(5)).collect();\n init@(&mut board[$J][$I]);\n $U"),
    route(Record, "owner.items[$I].", &["owner.items[$I]."], "
        struct Owner@ { spare: Vec<$R>, items: Vec<$R> }
        --- let mut owner = Owner@ { spare: unwritten(5), items: unwritten(5) };
        init@(&mut owner.items[$I]);\n black_box(&mut owner);\n $U"),
    route(Record, "frozen[$I].", &["frozen[$I]."], "
        let mut frozen: Box<[$R]> = unwritten(5).into_boxed_slice();\n init@(&mut frozen[$I]);\n $U"),
    route(Record, "slot.assume_init_ref().", &["slot."], "let mut slot = MaybeUninit::<$R>::uninit();\n init@(slot.as_mut_ptr());\n $U"),
    route(Record, "config.", &["config.", "slot."], "
        let mut slot = MaybeUninit::<$R>::uninit();\n init@(slot.as_mut_ptr());\n let config = slot.assume_init();\n $U"),
    route(Pair, "passed.", &["passed.", "(*raw)."], "
        #[inline(never)] unsafe fn visit@(passed: $R) {\n $U\n note(@); }
        --- let raw = fresh::<$R>(1);\n init@(raw);\n visit@(*raw);"),
    route(Record, "maybe.as_ref().unwrap().", &["maybe.unwrap()."], "
        let mut maybe = black_box(Some(Box::from_raw(fresh::<$R>(1))));\n init@(&mut **maybe.as_mut().unwrap());\n $U"),
    route(Record, "left.", &["left.", "both[0]."], "
        let mut both: Vec<Box<$R>> = (0..pick(2)).map(|_| Box::from_raw(fresh(1))).collect();\n init@(&mut *both[0]);
        let (left, right) = (&*both[0], &*both[1]);\n black_box(right.$P);\n $U"),
    route(Record, "(*current).", &["(*current)."], "
        struct Former@ { cells: [i64; 256] }
        --- let former = fresh::<Former@>(1);\n let current = former as *mut $R;\n init@(current);\n $U\n black_box(former);"),
    route(Scalar, "samples[$I]", &["samples[$I]"], "let mut samples = unwritten::<$T>(5);\n samples[$J] = 1 as $T;\n $U"),
    route(Scalar, "cells[$I].assume_init()", &["cells[$I]"], "
        let mut cells: [MaybeUninit<$T>; 5] = MaybeUninit::uninit().assume_init();\n cells[$J].write(1 as $T);\n black_box(&mut cells);\n $U"),
    route(Scalar, "*cursor.add($I)", &["*cursor.add($I)"], "let cursor = fresh::<$T>(5);\n $U"),
    route(Character, "text.as_bytes()[$I]", &["text.as_bytes()[$I]"], "let text = String::from_utf8_unchecked(unwritten(5));\n $U"),
];
