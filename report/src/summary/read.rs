//! Reads report folders.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{self, BufRead, BufReader};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use rustc_hash::FxHashMap;
use serde::Deserialize;

use super::{Bug, Command, History, NumberedError, Run, Summary, place_of, shell_line};
use crate::finding::Finding;
use crate::frame::Frame;
use crate::identity::Identity;
use crate::journal::{EXTENSION, FORMAT, Record, SIGNATURE};
use crate::paths;

/// Each of a recording's panics takes a replay to find.
const MOST_ENDINGS: usize = 20;

/// A process whose journal is being read.
struct Process {
    number: u64,
    run: Run,
    command: Option<Command>,
    /// By id, each error's bug and the repeats that have been counted.
    errors: FxHashMap<usize, (Identity, u64)>,
    has_ended: bool,
    is_deadlocked: bool,
}

impl Process {
    fn new(number: u64, run: Run) -> Process {
        Process {
            number,
            run,
            command: None,
            errors: FxHashMap::default(),
            has_ended: false,
            is_deadlocked: false,
        }
    }
}

/// The part of a first record that every release will keep.
#[derive(Deserialize)]
struct Opening {
    shadowemu_findings: Versions,
}

#[derive(Deserialize)]
struct Versions {
    format: u32,
    version: String,
}

impl Summary {
    /// Reads findings from files and folders. Returns the files that begin with `recording_signature`.
    pub fn add_paths(
        &mut self,
        paths: &[PathBuf],
        recording_signature: &[u8],
        recording: Option<usize>,
    ) -> Vec<PathBuf> {
        let (mut recordings, mut seen) = (Vec::new(), BTreeSet::new());
        let mut pending: Vec<_> = paths.iter().rev().map(|path| (path.clone(), true)).collect();
        while let Some((path, is_named)) = pending.pop() {
            let mut visit = || -> io::Result<()> {
                let metadata = path.metadata()?;
                let inode = (metadata.dev(), metadata.ino());
                if !seen.insert(inode) {
                    return Ok(());
                } else if metadata.is_dir() {
                    let entries = path.read_dir()?.map(|entry| Ok((entry?.path(), false)));
                    let mut entries = entries.collect::<io::Result<Vec<_>>>()?;
                    entries.sort_unstable_by(|a, b| b.0.as_os_str().cmp(a.0.as_os_str()));
                    pending.extend(entries);
                    return Ok(());
                }
                // Opening a FIFO would wait.
                let mut reader =
                    metadata.is_file().then(|| File::open(&path).map(BufReader::new)).transpose()?;
                let start = reader.as_mut().map(BufRead::fill_buf).transpose()?.unwrap_or_default();
                let is_expected =
                    is_named || path.extension().is_some_and(|extension| extension == EXTENSION);
                let (is_recording, is_journal) =
                    (start.starts_with(recording_signature), start.starts_with(SIGNATURE));
                let is_cut = metadata.is_file() && is_expected && SIGNATURE.starts_with(start);
                match reader {
                    _ if is_recording => recordings.push(path.clone()),
                    Some(reader) if is_journal => self.add_journal(&path, reader, recording),
                    _ if is_cut => self.problems.push(format!("{} is empty or half-written", path.display())),
                    _ => {
                        let list = if is_expected { &mut self.problems } else { &mut self.skipped };
                        list.push(format!(
                            "{} is not a findings file from --report-dir, nor a recording",
                            path.display()
                        ));
                    }
                }
                Ok(())
            };
            if let Err(error) = visit() {
                self.problems.push(format!("cannot read {}: {error}", path.display()));
            }
        }
        recordings
    }

    /// Reads one file's records. `recording` is the index of the one whose replay wrote them.
    pub(crate) fn add_journal(&mut self, path: &Path, mut reader: impl BufRead, recording: Option<usize>) {
        let (mut processes, mut line) = (FxHashMap::<u32, Process>::default(), Vec::new());
        let mut problem = None;
        for number in 1.. {
            line.clear();
            match reader.read_until(b'\n', &mut line) {
                Ok(0) => break,
                Ok(_) => {}
                Err(error) => {
                    problem = Some(format!("cannot be read: {error}"));
                    break;
                }
            }
            let opening = (number == 1).then(|| serde_json::from_slice::<Opening>(&line).ok()).flatten();
            if let Some(Versions { version, .. }) =
                opening.map(|it| it.shadowemu_findings).filter(|it| it.format > FORMAT)
            {
                problem = Some(format!("was written by a newer shadowemu ({version})"));
                break;
            }
            let outcome = match str::from_utf8(&line).map(serde_json::from_str) {
                Ok(Ok(record)) => self.add_record(record, &mut processes, recording).ok_or("is damaged"),
                _ if !line.ends_with(b"\n") => Err("is half-written: it is cut short"),
                _ => Err("is damaged"),
            };
            problem = problem.or(outcome.err().map(|cause| format!("{cause} at line {number}")));
        }
        self.problems.extend(problem.map(|problem| format!("{} {problem}", path.display())));
        processes.into_values().for_each(|process| self.close(process));
    }

    /// Adds the panics of a recording. They leave nothing in a journal, so `why` is asked for each failure
    /// that follows the errors.
    pub fn add_panics(&mut self, recording: usize, mut why: impl FnMut(u64) -> Option<History>) {
        let errors = &mut self.recordings[recording].errors;
        errors.sort_by_key(|error| error.order);
        let first = errors.iter().take_while(|error| !error.order.0).count();
        for index in first..first + MOST_ENDINGS {
            let Some(history) = why(index as u64 + 1) else { break };
            if !history.is_of_panic {
                continue;
            }
            let stack = history.steps.last().map_or(&[][..], |step| &step.stack);
            let finding = Finding::of_ending("Panic", "A thread panicked", stack);
            let run = &self.recordings[recording];
            let command = run.processes.iter().rfind(|(pid, _)| *pid == history.pid);
            let command = command.map_or(&run.command, |(_, command)| command).clone();
            // It goes just before the failure that has its number so far.
            let order = run.errors.get(index).map_or((true, u64::MAX), |next| next.order);
            self.number(Some(recording), order, history.pid, &finding);
            let errors = &mut self.recordings[recording].errors;
            let place = index.min(errors.len() - 1);
            errors[place..].rotate_right(1);
            let run = Run { command, ancestry: Default::default() };
            self.add_finding(finding, &mut Process::new(u64::MAX - u64::from(history.pid), run));
        }
    }

    fn close(&mut self, process: Process) {
        if !process.has_ended {
            self.coverage.unfinished.push(shell_line(&process.run.command));
        }
    }

    /// `None` if the record belongs to no process.
    fn add_record(
        &mut self,
        record: Record,
        processes: &mut FxHashMap<u32, Process>,
        recording: Option<usize>,
    ) -> Option<()> {
        match record {
            Record::Start { pid, command, ancestry, .. } => {
                self.coverage.processes += 1;
                let process = Process::new(self.coverage.processes, Run { command, ancestry });
                processes.insert(pid, process).into_iter().for_each(|earlier| self.close(earlier));
            }
            Record::Finding { pid, id, time, finding } => {
                let process = processes.get_mut(&pid)?;
                process.errors.extend(id.map(|id| (id, (finding.identity.clone(), 1))));
                if id.is_some() && !finding.is_leak() {
                    self.number(recording, (false, time), pid, &finding);
                }
                self.add_finding(*finding, process);
            }
            Record::Warning { text, .. } => *self.coverage.warnings.entry(text).or_default() += 1,
            Record::Deadlock { pid, time, finding } => {
                let process = processes.get_mut(&pid)?;
                // A test's child may wait for ever on purpose, until its parent kills it.
                if recording.is_none() {
                    let warning = format!("`{}` was in a deadlock", shell_line(&process.run.command));
                    *self.coverage.warnings.entry(warning).or_default() += 1;
                } else if !std::mem::replace(&mut process.is_deadlocked, true) {
                    self.number(recording, (true, time), pid, &finding);
                    self.add_finding(*finding, process);
                }
            }
            Record::Killed { pid, .. } if processes.get(&pid)?.is_deadlocked => {}
            Record::Killed { pid, time, signal, is_fault, finding } => {
                let process = processes.get_mut(&pid)?;
                if let Some(index) = recording {
                    let is_panic =
                        |frame: &Frame| frame.function(true).is_some_and(|name| name.contains("panicking::"));
                    self.recordings[index].has_panicked |= finding.stack.iter().any(is_panic);
                }
                self.number(recording, (true, time), pid, &finding);
                let is_reported = process.errors.values().any(|(identity, _)| *identity == finding.identity);
                if is_reported {
                    return Some(());
                }
                // Test suites abort on purpose, but an abort is usually why a run was recorded.
                if is_fault || recording.is_some() && signal == "SIGABRT" {
                    self.add_finding(*finding, process);
                } else if signal != "SIGPIPE" {
                    self.coverage.killed.entry(signal).or_default().push(shell_line(&process.run.command));
                }
            }
            Record::Exec { pid, path, is_checked, by_vfork_child, counts } => {
                self.coverage.unchecked.extend((!is_checked && !paths::is_system(&path)).then_some(path));
                let process = processes.get_mut(&pid)?;
                self.end(process, &counts);
                process.has_ended = !by_vfork_child;
            }
            Record::End { pid, counts } => self.end(processes.get_mut(&pid)?, &counts),
        }
        Some(())
    }

    fn number(&mut self, recording: Option<usize>, order: (bool, u64), pid: u32, finding: &Finding) {
        if let Some(index) = recording {
            let description = format!("{}, at {}", finding.title(), place_of(finding.frame()));
            self.recordings[index].errors.push(NumberedError {
                order,
                pid,
                identity: finding.identity.clone(),
                description,
            });
        }
    }

    /// A forked child also counts its parent's errors, whose ids its own journal lacks.
    fn end(&mut self, process: &mut Process, counts: &[(usize, u64)]) {
        process.has_ended = true;
        for &(id, count) in counts {
            if let Some((identity, counted)) = process.errors.get_mut(&id)
                && let Some(bug) = self.bugs.get_mut(identity)
            {
                bug.count = bug.count.saturating_add(count.saturating_sub(*counted));
                *counted = count.max(*counted);
            }
        }
    }

    fn add_finding(&mut self, finding: Finding, process: &mut Process) {
        let bug = self.bugs.entry(finding.identity.clone()).or_insert_with(|| Bug {
            reports: Vec::new(),
            count: 0,
            processes: 0,
            latest_process: 0,
            commands: BTreeSet::new(),
            is_own: false,
            is_error: false,
            fingerprint: String::new(),
            is_known: false,
            recorded_as: Vec::new(),
            history: None,
        });
        bug.count = bug.count.saturating_add(1);
        bug.is_error |= finding.is_error;
        bug.is_own =
            bug.is_own || finding.frame().is_own() || process.run.is_own() && is_in_program(&finding);
        if std::mem::replace(&mut bug.latest_process, process.number) != process.number {
            bug.processes += 1;
            bug.commands.insert(process.command.get_or_insert_with(|| process.run.describe()).clone());
        }
        let frame = finding.frame();
        let is_same = |other: &Finding| {
            let theirs = other.frame();
            other.kind == finding.kind
                && theirs.symbol == frame.symbol
                && theirs.source.as_ref().map(|at| at.line) == frame.source.as_ref().map(|at| at.line)
        };
        if !bug.reports.iter().any(is_same) {
            bug.reports.push(finding);
        }
    }
}

/// A script's findings are those of its interpreter, which is the system's. A stack that is cut short
/// inside libraries may still be the program's.
fn is_in_program(finding: &Finding) -> bool {
    let is_system_program = |path: &str| paths::is_system(path) && !path.contains(".so");
    !finding.stack.iter().any(|frame| frame.object.as_deref().is_some_and(is_system_program))
}
