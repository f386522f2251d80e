//! States of memory that the random comparison does not reach.

use cpu::{Slot, Value};

use super::Caller;
use super::reference::Reference;

impl Caller {
    /// The result, and how many reports there were.
    fn count_reports(&mut self, name: &str, arguments: [u64; 3]) -> (Option<u64>, usize) {
        let called = self.call(name, &arguments.map(Value::defined));
        (called.result.map(|result| result.bits), called.reports.len())
    }
}

#[test]
fn a_backward_search_stops_before_unmapped_memory() {
    let mut caller = Caller::new();
    let start = Reference::new(&mut caller.guest.memory).area.start;
    caller.guest.memory.write(start, b"x").unwrap();
    assert_eq!(caller.count_reports("memrchr", [start - 100, b'x'.into(), 9000]), (Some(start), 0));
    assert_eq!(caller.count_reports("memrchr", [start - 100, b'y'.into(), 9000]), (None, 1));
}

/// A long undefined range has no pages of shadow until it is touched.
#[test]
fn a_long_write_defines_touched_and_untouched_shadow_alike() {
    let mut caller = Caller::new();
    let area = Reference::new(&mut caller.guest.memory).area;
    let (start, end) = (area.start + 100_001, area.end - 100_001);
    for touched in [start, start + 700_000, end - 1] {
        caller.guest.memory.undefine(area.start, area.end - area.start);
        caller.guest.memory.write(touched, &[1]).unwrap();
        assert_eq!(caller.count_reports("memset", [start, 0, end - start]), (Some(start), 0));
        assert_eq!(caller.guest.memory.first_undefined(start - 1, 2), Some(start - 1));
        assert_eq!(caller.guest.memory.first_undefined(start, area.end - start), Some(end));
    }
}

#[test]
fn dead_stack_is_still_dead_after_a_write() {
    let mut caller = Caller::new();
    let area = Reference::new(&mut caller.guest.memory).area;
    let (pointer, source) = (area.end - 1000, area.end - 500);
    (caller.guest.cpu.stack.start, caller.guest.cpu.stack.end) = (area.start, area.end);
    caller.guest.cpu.set(Slot::RSP, pointer);
    caller.guest.memory.undefine(area.start, pointer - area.start);
    // A copy takes another path if any of its source is undefined.
    caller.guest.memory.undefine(source + 50, 1);
    let dead = pointer - 400;
    for (name, second) in [("memset", 0), ("memcpy", source), ("memcpy", source + 20)] {
        assert_eq!(caller.count_reports(name, [dead, second, 40]), (Some(dead), 1), "{name}");
        assert_eq!(caller.guest.memory.shadow(dead, 40), [0xff; 40], "{name}");
    }
}
