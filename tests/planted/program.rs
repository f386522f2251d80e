//! Puts many bugs into one C file, marked as the guests in `tests/guests` are.

use std::fmt::Write;
use std::ops::RangeInclusive;

use crate::bugs;
use crate::dice::Dice;

pub const BUGS_PER_PROGRAM: u64 = 250;

/// The functions in `harness.h` that call a bug's function, each on its kind of stack.
const STACKS: [&str; 4] = ["on_own_stack", "on_thread", "on_heap_stack", "on_mapped_stack"];

/// One function, with its bug.
pub struct Plant {
    /// The name of the function in `bugs` that made it.
    pub family: &'static str,
    pub stack: &'static str,
    /// How many correct calls come before the one that has the bug.
    pub rounds: u64,
    pub lines: RangeInclusive<u64>,
}

pub struct Program {
    pub seed: u64,
    pub source: String,
    pub plants: Vec<Plant>,
}

impl Program {
    pub fn generate(seed: u64) -> Self {
        let mut dice = Dice::new(seed);
        let mut source = String::from("#include \"harness.h\"\n");
        let mut plants = Vec::<Plant>::new();
        let hottest = dice.within(0..=BUGS_PER_PROGRAM - 1);
        for (number, &(family, body)) in (0..BUGS_PER_PROGRAM).zip(bugs::all().cycle()) {
            // Most bugs are met by the interpreter or by baseline code, and the rest by regions.
            let rounds = match dice.within(0..=99) {
                _ if number == hottest => 1_000_000,
                0..50 => dice.within(0..=1),
                50..90 => dice.within(2..=300),
                _ => dice.within(5_000..=15_000),
            };
            dice.is_hot = rounds > 300;
            let mut function = format!("PLANT static void {family}_{number}(long bad) {{\n");
            for line in body(&mut dice).lines().map(str::trim).filter(|line| !line.is_empty()) {
                writeln!(function, "    {line}").unwrap();
            }
            function += "    NO_TAIL_CALL;\n}\n";
            let first = plants.last().map_or(2, |last| last.lines.end() + 1);
            let lines = first..=first + function.lines().count() as u64 - 1;
            plants.push(Plant { family, stack: dice.pick(STACKS), rounds, lines });
            source += &function;
        }
        source += "int main(int argc, char **argv) {\n    start(argv);\n";
        for (number, Plant { family, stack, rounds, .. }) in plants.iter().enumerate() {
            writeln!(source, "    run({stack}, {family}_{number}, {rounds});").unwrap();
        }
        source += "    finish();\n}\n";
        Self { seed, source, plants }
    }

    /// The function that holds a line, and how it is called.
    pub fn describe(&self, line: u64) -> String {
        let Some(plant) = self.plants.iter().find(|plant| plant.lines.contains(&line)) else {
            return "outside the generated functions\n".into();
        };
        let numbered = (1..).zip(self.source.lines()).filter(|(number, _)| plant.lines.contains(number));
        let text: String = numbered.map(|(number, text)| format!("{number:6} {text}\n")).collect();
        format!("in {}, {}, after {} rounds\n{text}", plant.family, plant.stack, plant.rounds)
    }
}
