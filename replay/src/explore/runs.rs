//! Starts the runs of an exploration, judges them, and leaves none of their processes behind.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, IsTerminal, Read};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::PathBuf;
use std::process::{Child, Command, ExitStatus};
use std::time::{Duration, Instant};

use kernel_shim::Ending;
use kernel_shim::host::{Disposition, Host, Live, SignalInfo};
use machine::debugging::SharingProfile;
use machine::{Notice, Options};
use rustix::process::{Pid, Signal, WaitOptions, kill_process, kill_process_group, waitpid};
use tempfile::TempDir;

use super::Exploration;
use super::guest_side::{NOTES_FILE, Note, ProfileRequest, REQUEST_FILE};
use super::planner::Schedule;
use crate::why::failures::PANIC_STATUS;
use crate::{Error, raw};

const INTERRUPTIONS: [i32; 4] = [libc::SIGINT, libc::SIGTERM, libc::SIGHUP, libc::SIGQUIT];
const POLL: Duration = Duration::from_millis(2);
/// A pipe that has said nothing after this many milliseconds is taken to have nothing to say.
const SILENT_INPUT: i32 = 200;
const LARGEST_INPUT: u64 = 1 << 30;
/// Listing shared accesses is slow, so one run does it for at most this share of the budget.
const LISTING_SHARE: u32 = 10;

pub struct Runner {
    directory: TempDir,
    own_name: OsString,
    arguments: Vec<OsString>,
    command: Vec<OsString>,
    allowance: Duration,
    running: Vec<Running>,
}

struct Running {
    child: Child,
    directory: TempDir,
    schedule: Schedule,
    began: Instant,
    deadline: Option<Instant>,
}

pub struct Finished {
    directory: TempDir,
    pub schedule: Schedule,
    pub duration: Duration,
    /// `None` if it was stopped.
    status: Option<ExitStatus>,
    /// Each with the id of its process.
    notes: Vec<(u32, Note)>,
}

pub enum Verdict {
    Passed(u8),
    Failed(String),
    Stopped,
}

/// What is known of a failed run, apart from its recording.
pub struct Evidence {
    pub schedule: Schedule,
    /// The process in which a thread was held back, or else the one that failed first.
    pub process: Option<u32>,
    pub was_preempted: bool,
    pub is_deadlock: bool,
}

fn interruption() -> Option<i32> {
    INTERRUPTIONS.into_iter().find(|&signal| Live::has_caught(signal))
}

/// Every run gets the same standard input, so it is read once.
fn save_input(mut file: File) -> Result<(), Error> {
    let input = io::stdin();
    let is_device =
        rustix::fs::fstat(&input).is_ok_and(|status| status.st_mode & libc::S_IFMT == libc::S_IFCHR);
    if !input.is_terminal()
        && !is_device
        && raw::is_readable(&input, SILENT_INPUT)
        && io::copy(&mut input.take(LARGEST_INPUT), &mut file)? == LARGEST_INPUT
    {
        return Err(Error::Replay("the standard input is too long to be kept for every run".into()));
    }
    Ok(())
}

impl Runner {
    pub fn new(options: &Options, how: &Exploration) -> Result<Runner, Error> {
        let input = tempfile::tempfile()?;
        save_input(input.try_clone()?)?;
        INTERRUPTIONS
            .into_iter()
            .for_each(|signal| Live::default().set_disposition(signal, Disposition::Catch, 0));
        let directory = tempfile::Builder::new()
            .prefix("shadowemu-explore-")
            .tempdir_in(std::path::absolute(std::env::temp_dir())?)?;
        io::Seek::rewind(&mut &input)?;
        io::copy(&mut &input, &mut File::create(directory.path().join("input"))?)?;
        // Then a daemon that a run starts becomes this process's child, and can be ended.
        rustix::process::set_child_subreaper(Some(rustix::process::getpid())).map_err(io::Error::from)?;
        Ok(Runner {
            directory,
            own_name: options.tool_name.clone(),
            arguments: how.arguments.clone(),
            command: options.command.clone(),
            allowance: how.time.map_or(Duration::from_secs(2), |time| time / LISTING_SHARE),
            running: Vec::new(),
        })
    }

    pub fn active(&self) -> usize {
        self.running.len()
    }

    pub fn start(&mut self, schedule: Schedule, deadline: Option<Instant>) -> Result<(), Error> {
        let directory = tempfile::tempdir_in(self.directory.path())?;
        let path = |name: &str| directory.path().join(name);
        File::create(path(NOTES_FILE))?;
        if let Some(from_event) = schedule.profile_from {
            let request = ProfileRequest { from_event, allowance: self.allowance };
            fs::write(path(REQUEST_FILE), serde_json::to_vec(&request).map_err(io::Error::other)?)?;
        }
        let model =
            serde_json::json!({"schedule": {"ends_at_deadlock": true}, "preemptions": schedule.points});
        let joined = |option: &str, path: PathBuf| {
            [OsString::from(option), path.into()].into_iter().collect::<OsString>()
        };
        let child = Command::new(kernel_shim::host::own_executable())
            .arg0(&self.own_name)
            .args(["record".into(), joined("--output=", path("recording"))])
            .args(&self.arguments)
            .args([
                "--deterministic".into(),
                format!("--seed={}", schedule.seed),
                format!("--guest-model={model}"),
            ])
            .args([joined("--exploring=", directory.path().into()), "--".into()])
            .args(&self.command)
            .stdin(File::open(self.directory.path().join("input"))?)
            .stdout(File::create(path("output"))?)
            .stderr(File::create(path("errors"))?)
            .process_group(0)
            .spawn()?;
        self.running.push(Running { child, directory, schedule, began: Instant::now(), deadline });
        Ok(())
    }

    /// The next run to end or to pass its deadline. `None` if there is none.
    pub fn await_one(&mut self, meanwhile: &mut dyn FnMut()) -> Result<Option<Finished>, Error> {
        while !self.running.is_empty() {
            if interruption().is_some() {
                return Err(Error::Interrupted);
            }
            for index in 0..self.running.len() {
                let run = &mut self.running[index];
                let status = run.child.try_wait()?;
                if status.is_some() || run.deadline.is_some_and(|deadline| Instant::now() >= deadline) {
                    let finished = self.running.swap_remove(index).finish(status);
                    self.end_orphans(false);
                    return Ok(Some(finished));
                }
            }
            meanwhile();
            std::thread::sleep(POLL);
        }
        Ok(None)
    }

    pub fn run_alone(
        &mut self,
        schedule: Schedule,
        deadline: Option<Instant>,
        meanwhile: &mut dyn FnMut(),
    ) -> Result<Finished, Error> {
        self.start(schedule, deadline)?;
        self.await_one(meanwhile)?.ok_or(Error::Interrupted)
    }

    pub fn stop_all(&mut self) {
        self.running.drain(..).for_each(|run| drop(run.finish(None)));
        self.end_orphans(true);
    }

    /// Reaps the processes that runs have left. While others are running, a live one may be theirs.
    fn end_orphans(&mut self, is_sure: bool) {
        let kills = is_sure || self.running.is_empty();
        loop {
            let tasks = fs::read_dir("/proc/self/task").into_iter().flatten().flatten();
            let listed: String =
                tasks.filter_map(|task| fs::read_to_string(task.path().join("children")).ok()).collect();
            let is_run = |id: &i32| self.running.iter().any(|run| run.child.id() == *id as u32);
            let orphans: Vec<_> = listed
                .split_whitespace()
                .filter_map(|id| id.parse().ok())
                .filter(|id| !is_run(id))
                .filter_map(Pid::from_raw)
                .collect();
            let reap = |&orphan: &Pid| {
                let is_killed = kills && kill_process(orphan, Signal::KILL).is_ok();
                matches!(
                    waitpid(Some(orphan), if is_killed { WaitOptions::empty() } else { WaitOptions::NOHANG }),
                    Ok(Some(_))
                )
            };
            if orphans.iter().filter(|orphan| reap(orphan)).count() == 0 {
                return;
            }
        }
    }

    /// Cleans up, and then dies of the signal that has interrupted the exploration, if one has.
    pub fn close(mut self) {
        self.stop_all();
        drop(self);
        INTERRUPTIONS
            .into_iter()
            .for_each(|signal| Live::default().set_disposition(signal, Disposition::Default, 0));
        if let Some(signal) = interruption() {
            Ending::Killed(SignalInfo::new(signal, 0, 0).into()).carry_out();
        }
    }
}

impl Running {
    fn finish(mut self, status: Option<ExitStatus>) -> Finished {
        let _ = kill_process_group(Pid::from_child(&self.child), Signal::KILL);
        let _ = self.child.kill().and_then(|()| self.child.wait());
        let text = fs::read_to_string(self.directory.path().join(NOTES_FILE)).unwrap_or_default();
        let notes = text.lines().filter_map(|line| serde_json::from_str(line).ok()).collect();
        Finished {
            directory: self.directory,
            schedule: self.schedule,
            duration: self.began.elapsed(),
            status,
            notes,
        }
    }
}

impl Finished {
    pub fn recording(&self) -> PathBuf {
        self.directory.path().join("recording")
    }

    pub fn profiles(&self) -> impl Iterator<Item = &SharingProfile> {
        self.notes
            .iter()
            .filter_map(|(_, note)| if let Note::Profile(profile) = note { Some(profile) } else { None })
    }

    /// For a run that has listed its accesses: whether it had two threads, or two processes.
    pub fn is_concurrent(&self) -> bool {
        self.profiles().any(|profile| profile.has_threads)
            || self.notes.iter().any(|(process, _)| *process != self.notes[0].0)
    }

    /// The first process with such a notice.
    fn noticed(&self, is_wanted: fn(Notice) -> bool) -> Option<u32> {
        self.notes
            .iter()
            .find(|(_, note)| matches!(note, Note::Notice(notice) if is_wanted(*notice)))
            .map(|(process, _)| *process)
    }

    /// `expected` is the first run's exit status.
    pub fn verdict(&self, expected: Option<u8>) -> Result<Verdict, Error> {
        let errors = || {
            String::from_utf8_lossy(&fs::read(self.directory.path().join("errors")).unwrap_or_default())
                .into_owned()
        };
        let failed = |text: &str| Ok(Verdict::Failed(text.into()));
        let (code, signal) =
            (self.status.and_then(|status| status.code()), self.status.and_then(|status| status.signal()));
        if self.status.is_some() && !self.recording().exists() {
            return Err(Error::Replay(errors().replace("shadowemu: ", "")));
        } else if self.noticed(|notice| notice == Notice::Deadlock).is_some() {
            return failed("the threads deadlock");
        } else if let Some(signal) = signal {
            return failed(&format!("the program dies of {}", kernel_shim::signal_name(signal)));
        } else if self
            .noticed(|notice| matches!(notice, Notice::Error(_) | Notice::Exited { errors: 1.., .. }))
            .is_some()
        {
            return failed("an error is reported");
        }
        match (code.map(|code| code as u8), expected) {
            (None, _) => Ok(Verdict::Stopped),
            (Some(PANIC_STATUS), _) if errors().contains("panicked at") => failed("the program panics"),
            (Some(status), Some(first)) if status != first => {
                failed(&format!("the program exits with status {status}, where the first run's was {first}"))
            }
            (Some(status), _) => Ok(Verdict::Passed(status)),
        }
    }

    pub fn into_evidence(self) -> Evidence {
        let preempted = self.noticed(|notice| notice == Notice::Preempted);
        let failed = self.noticed(|notice| !matches!(notice, Notice::Exited { status: 0, errors: 0 }));
        let is_deadlock = self.noticed(|notice| notice == Notice::Deadlock).is_some();
        Evidence {
            schedule: self.schedule,
            process: preempted.or(failed),
            was_preempted: preempted.is_some(),
            is_deadlock,
        }
    }
}
