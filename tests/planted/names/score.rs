//! Runs a program, and compares the names in its reports with those that are true.

use std::fs;
use std::path::Path;

use serde_json::Value;

use super::program::{Case, Program};
use crate::workspace::{SHADOWEMU, Workspace};

#[derive(Default)]
pub struct Score {
    cases: u64,
    reports: u64,
    /// Each of these is a report and its case, as text.
    unnamed: Vec<String>,
    wrong: Vec<String>,
}

impl Case {
    fn is_exact(&self, name: &str) -> bool {
        self.places.iter().any(|place| place == name) || self.copies.contains(&name)
    }

    /// Naming a record or an array that holds the value is true, but does not count as naming the value.
    fn is_true(&self, name: &str) -> bool {
        let follows = |start: &str, marks: &[&str]| {
            let mut rests = self.places.iter().filter_map(|place| place.strip_prefix(start));
            rests.any(|rest| marks.iter().any(|mark| rest.starts_with(mark)))
        };
        self.is_exact(name)
            || name.split('[').next() == self.storage
            || self.places.iter().any(|place| place.contains(&format!(">({name})")))
            || follows(name, &[".", "["])
            || name.strip_prefix('*').is_some_and(|pointer| follows(pointer, &["->"]))
    }

    /// What is false in a report.
    fn fault(&self, error: &Value) -> Option<String> {
        let (name, origin) =
            (error["variable"]["name"].as_str(), error["origin"]["variable"]["name"].as_str());
        if let Some(name) = name.into_iter().chain(origin).find(|name| !self.is_true(name)) {
            return Some(format!("`{name}` is none of {:?} or {:?}", self.places, self.copies));
        }
        let mask = error["undefined_bits"]
            .as_str()
            .filter(|_| self.places.iter().any(|place| Some(place.as_str()) == name))?;
        (mask != format!("{:#x}", u64::MAX >> (64 - self.bits)))
            .then(|| format!("{mask} is not {} bits", self.bits))
    }
}

fn run(workspace: &Workspace, engine: &str) -> Vec<Value> {
    let emulator = std::env::var_os("PLANTED_EMULATOR").unwrap_or(SHADOWEMU.into());
    let arguments = [&format!("--engine={engine}"), "--json-file=report.json", "--log-file=log", "./program"];
    workspace.run(emulator, arguments).assert_status("0");
    workspace.read_json_lines("report.json").into_iter().filter(|event| event["event"] == "error").collect()
}

impl Score {
    pub fn add(&mut self, program: &Program, build: &str) {
        let workspace = Workspace::new();
        workspace.write(program.file, &program.source);
        let words: Vec<_> = build.split_whitespace().chain(["-g", program.file, "-o", "program"]).collect();
        workspace.run(words[0], &words[1..]).assert_status("0");
        if let Some(folder) = std::env::var_os("PLANTED_KEEP") {
            let kept = Path::new(&folder).join(format!(
                "{}{}-{}",
                words[0],
                &build[build.len() - 1..],
                program.seed
            ));
            fs::create_dir_all(&kept).unwrap();
            for file in [program.file, "program"] {
                fs::copy(workspace.path(file), kept.join(file)).unwrap();
            }
        }
        let errors = run(&workspace, "auto");
        for engine in ["interpreter", "jit"] {
            let descriptions = |errors: &[Value]| -> Vec<_> {
                errors
                    .iter()
                    .map(|error| ["variable", "undefined_bits", "origin"].map(|field| error[field].clone()))
                    .collect()
            };
            assert!(
                descriptions(&run(&workspace, engine)) == descriptions(&errors),
                "--engine={engine} differs in seed {}",
                program.seed
            );
        }
        self.cases += program.cases.len() as u64;
        for error in &errors {
            let sources = error["stack"].as_array().unwrap().iter().map(|frame| &frame["source"]);
            let own = sources
                .filter(|source| source["path"].as_str().is_some_and(|path| path.ends_with(program.file)));
            let mut lines = own.filter_map(|source| source["line"].as_u64());
            let Some(case) =
                lines.find_map(|line| program.cases.iter().find(|case| case.lines.contains(&line)))
            else {
                // An optimiser may give a branch no line.
                continue;
            };
            let shown = |problem: &str| {
                format!(
                    "{problem}, at line {} of seed {}:\n{}",
                    error["stack"][0]["source"]["line"],
                    program.seed,
                    program.text(case)
                )
            };
            self.reports += 1;
            match (case.fault(error), error["variable"]["name"].as_str()) {
                (Some(fault), _) => self.wrong.push(shown(&fault)),
                (None, Some(name)) if case.is_exact(name) => {}
                (None, name) => self.unnamed.push(shown(&format!("only {name:?} for {:?}", case.places))),
            }
        }
    }

    #[track_caller]
    pub fn check(&self, build: &str, least_named: u64) {
        let Self { cases, reports, unnamed, wrong } = self;
        let named = reports - (unnamed.len() + wrong.len()) as u64;
        println!("{build}: {reports} reports in {cases} cases, {named} named, {} wrong", wrong.len());
        if std::env::var_os("PLANTED_SHOW_UNNAMED").is_some() {
            println!("{}", unnamed.join("\n"));
        }
        assert!(wrong.is_empty(), "{}", wrong.join("\n"));
        assert!(100 * named >= least_named * reports, "too few are named:\n{}", unnamed.join("\n"));
        // An optimiser may remove a use, or make it a conditional move.
        assert!(10 * reports >= 8 * cases, "too few are reported");
    }
}
