//! Fills in a language's templates, to make one program of many cases.
//!
//! In a template, `@` is the case's number, `$R` the record, `$T` the used value's type, `$I` and `$J`
//! are different indexes below 5, and `$U` is where the use goes. `init@` writes other members of a
//! record. What comes before `---` is outside the case's function.

use std::ops::RangeInclusive;

use super::records::{Leaf, Record, Syntax};
use crate::dice::Dice;

/// Few types keep the containers of C++ quick to compile.
const RECORDS: u64 = 4;

pub struct Language {
    pub syntax: Syntax,
    pub file: &'static str,
    pub prelude: &'static str,
    /// `$W` stands for the writes.
    pub init: &'static str,
    /// `$B` stands for the body.
    pub function: &'static str,
    /// `$B` stands for the calls.
    pub main: &'static str,
    pub routes: &'static [&'static [Route]],
    pub uses: &'static [Use],
}

#[derive(Clone, Copy)]
pub enum Subject {
    Record,
    /// A record of two scalars.
    Pair,
    /// A value of the type `$T`, with no path after it.
    Scalar,
    Character,
}

pub struct Route {
    pub subject: Subject,
    pub template: &'static str,
    /// What the use writes before the member's path.
    pub written: &'static str,
    /// Every name that is true of the same bits, or of those that they were copied from.
    pub names: &'static [&'static str],
    /// An array of another type in which the record lies. Its elements are true names, but poor ones.
    pub storage: Option<&'static str>,
}

/// `$E` is the value, and `$C` compares what precedes it with a constant.
pub struct Use {
    pub template: &'static str,
    /// The variables that the value is copied to, or computed into.
    pub names: &'static [&'static str],
    pub needs_integer: bool,
}

pub struct Case {
    pub lines: RangeInclusive<u64>,
    /// The names of the value in memory, which has `bits` bits.
    pub places: Vec<String>,
    pub bits: u64,
    pub copies: &'static [&'static str],
    pub storage: Option<&'static str>,
}

pub struct Program {
    pub file: &'static str,
    pub seed: u64,
    pub source: String,
    pub cases: Vec<Case>,
}

pub const fn route(
    subject: Subject,
    written: &'static str,
    names: &'static [&'static str],
    template: &'static str,
) -> Route {
    Route { subject, template, written, names, storage: None }
}

pub const fn any_use(names: &'static [&'static str], template: &'static str) -> Use {
    Use { template, names, needs_integer: false }
}

pub const fn integer_use(names: &'static [&'static str], template: &'static str) -> Use {
    Use { template, names, needs_integer: true }
}

fn sections(template: &str) -> (&str, &str) {
    template.split_once("---").unwrap_or(("", template))
}

/// The start of a name, and the same with a pointer's first element written as its target.
fn spellings(start: String) -> impl Iterator<Item = String> {
    let other = (start.strip_suffix("[0].").map(|pointer| format!("{pointer}->")))
        .or_else(|| start.strip_suffix("[0]->").map(|pointer| format!("(*{pointer})->")))
        .or_else(|| start.strip_suffix("[0]").map(|pointer| format!("*{pointer}")))
        .or_else(|| start.strip_suffix(".add(0)").map(String::from));
    std::iter::once(start).chain(other)
}

impl Program {
    pub fn generate(language: &Language, seed: u64, count: u64) -> Self {
        let (dice, syntax) = (&mut Dice::new(seed), language.syntax);
        let records: Vec<_> =
            (0..RECORDS).map(|number| Record::generate(dice, syntax, format!("Record{number}"), 2)).collect();
        let pairs: Vec<_> =
            (0..RECORDS).map(|number| Record::pair(dice, syntax, format!("Pair{number}"))).collect();
        let mut program =
            Self { file: language.file, seed, source: language.prelude.into(), cases: Vec::new() };
        program.source.extend(records.iter().chain(&pairs).map(|record| record.definition.as_str()));
        let routes: Vec<_> = language.routes.iter().copied().flatten().collect();
        let first = dice.within(0..=routes.len() as u64 - 1) as usize;
        for &route in routes.iter().cycle().skip(first).take(count as usize) {
            let record = dice.pick(if matches!(route.subject, Subject::Pair) { &pairs } else { &records });
            program.add_case(dice, language, route, record);
        }
        let calls: String = (0..count).map(|number| format!("    case{number}();\n")).collect();
        program.source += &language.main.replace("$B", &calls);
        program
    }

    fn add_case(&mut self, dice: &mut Dice, language: &Language, route: &Route, record: &Record) {
        let syntax = language.syntax;
        let mut leaf = match route.subject {
            Subject::Record | Subject::Pair => dice.pick(&record.leaves).clone(),
            Subject::Scalar | Subject::Character => Leaf::scalar(dice, syntax, String::new()),
        };
        if matches!(route.subject, Subject::Character) {
            (leaf.type_name, leaf.bits) = (if syntax == Syntax::Rust { "u8" } else { "char" }, 8);
        }
        let fitting: Vec<_> =
            language.uses.iter().filter(|usage| !(usage.needs_integer && leaf.is_float())).collect();
        let usage = dice.pick(fitting);
        let ((route_outside, body), (use_outside, statements)) =
            (sections(route.template), sections(usage.template));
        let text =
            [language.init, use_outside, route_outside, &language.function.replace("$B", body)].join("\n");
        let comparison = format!(
            "{} {}{}",
            dice.pick(["==", "!=", ">", "<", ">="]),
            dice.within(2..=6),
            if leaf.is_float() { ".0" } else { "" }
        );
        let (number, index, step) = (self.cases.len(), dice.within(0..=4), dice.within(1..=4));
        let substitutions = [
            ("$U", statements.into()),
            ("$E", format!("{}{}", route.written, leaf.path)),
            ("$W", record.writes(dice, syntax, &leaf)),
            ("$P", leaf.path.clone()),
            ("$C", comparison),
            ("$R", record.name.clone()),
            ("$T", leaf.type_name.into()),
            ("$I", index.to_string()),
            ("$J", ((index + step) % 5).to_string()),
            ("@", number.to_string()),
        ];
        let fill = |text: &str| {
            substitutions.iter().fold(text.to_string(), |text, (mark, value)| text.replace(mark, value))
        };
        let first = self.source.lines().count() as u64 + 1;
        self.source.extend(
            fill(&text).lines().map(str::trim).filter(|line| !line.is_empty()).flat_map(|line| [line, "\n"]),
        );
        self.cases.push(Case {
            lines: first..=self.source.lines().count() as u64,
            places: route
                .names
                .iter()
                .flat_map(|start| spellings(fill(start)))
                .map(|start| start + &leaf.path)
                .collect(),
            bits: leaf.bits,
            copies: usage.names,
            storage: route.storage,
        });
    }

    pub fn text(&self, case: &Case) -> String {
        let numbered = (1..).zip(self.source.lines()).filter(|(number, _)| case.lines.contains(number));
        numbered.map(|(number, text)| format!("{number:6} {text}\n")).collect()
    }
}
