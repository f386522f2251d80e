//! `shadowemu explore`: runs a program under many schedules, until one fails.
//!
//! Each run is a deterministic recording by a new emulator. Some of them list the accesses that threads
//! share, and later ones hold a thread back at such an access. Only a run that really fails is reported.

mod culprits;
mod guest_side;
mod planner;
mod runs;

pub use guest_side::run_for_explorer;

use std::ffi::OsString;
use std::io::{self, Write};
use std::path::PathBuf;
use std::time::{Duration, Instant};

use machine::Options;

use crate::play::{self, Stage};
use crate::progress::Progress;
use crate::record::Draft;
use crate::{Error, Replay};
use planner::{Planner, Schedule};
use runs::{Finished, Runner, Verdict};

/// What `explore` exits with when it has found a failure.
const FOUND: u8 = 1;
/// A run that takes this many times as long as the first, and at least this long, is stopped.
const PATIENCE: (u32, Duration) = (10, Duration::from_secs(5));

pub struct Exploration {
    pub output: PathBuf,
    /// The options for each run, but for those that choose its schedule.
    pub arguments: Vec<OsString>,
    /// The budget, which ends at whichever is reached first.
    pub runs: Option<u64>,
    pub time: Option<Duration>,
    pub jobs: usize,
}

struct Search<'a> {
    how: &'a Exploration,
    runner: Runner,
    planner: Planner,
    began: Instant,
    jobs: usize,
    finished: u64,
    /// The runs that were stopped because they would not end.
    overdue: u64,
}

fn say(text: &str) {
    let _ = io::stderr().write_all(crate::message(text).as_bytes());
}

fn schedules(count: u64) -> String {
    format!("{count} schedule{}", if count == 1 { "" } else { "s" })
}

/// Returns the exit status.
pub fn explore(options: Options, how: &Exploration) -> Result<u8, Error> {
    let unwritable = |source| Error::Unwritable { path: how.output.clone(), source };
    // The file is not touched unless a run fails, but a bad name should not cost the whole budget.
    drop(Draft::create(&how.output).map_err(unwritable)?);
    let mut search = Search {
        runner: Runner::new(&options, how)?,
        planner: Planner::new(options.seed.unwrap_or(0)),
        how,
        began: Instant::now(),
        jobs: how.jobs,
        finished: 0,
        overdue: 0,
    };
    let kept = search.run().and_then(|found| {
        let Some((run, failure)) = found else { return Ok(None) };
        let (mut file, draft) = Draft::create(&how.output).map_err(unwritable)?;
        let mut recording = std::fs::File::open(run.recording())?;
        io::copy(&mut recording, &mut file).and_then(|_| draft.publish()).map_err(unwritable)?;
        Ok(Some((Replay::open(&run.recording())?, run.into_evidence(), failure)))
    });
    let Search { runner, finished, .. } = search;
    runner.close();
    let Some((replay, evidence, failure)) = kept? else { return Ok(0) };

    let mut stage = Stage::new(replay.recording, Options { seed: Some(evidence.schedule.seed), ..options })?;
    if let Err(error) = play::replay_tree(&mut stage) {
        say(&error.to_string());
    }
    let file = how.output.display();
    if finished == 1 {
        say(&format!("the first run already fails, so no schedule is needed: {failure}"));
    } else {
        say(&format!("schedule {finished} fails: {failure}"));
        stage.options.write_no_reports();
        stage.options.exit_on_first_error = false;
        say(&culprits::describe(&mut stage, &evidence)
            .unwrap_or_else(|error| format!("its accesses cannot be shown: {error}")));
    }
    say(&format!("The run is recorded in {file}, for `shadowemu replay`, `why` and `debug`."));
    Ok(FOUND)
}

impl Search<'_> {
    /// The run that fails, if there is one, and how it does.
    fn run(&mut self) -> Result<Option<(Finished, String)>, Error> {
        let deadline = self.how.time.and_then(|time| self.began.checked_add(time));
        let baseline = self.planner.next_schedule();
        let mut progress = Progress::new();
        let first = self
            .runner
            .run_alone(baseline.clone(), deadline, &mut || progress.show(format_args!("the first run")))?;
        self.finished = 1;
        let status = match first.verdict(None)? {
            Verdict::Passed(status) => status,
            Verdict::Failed(failure) => return Ok(Some((first, failure))),
            Verdict::Stopped => {
                return Err(Error::Replay(
                    "the first run did not end within the budget; raise --seconds".into(),
                ));
            }
        };
        if !first.is_concurrent() {
            drop(progress);
            say("tried 1 schedule, which passes. There is no other, since the program has one thread.");
            return Ok(None);
        }
        let patience = (first.duration * PATIENCE.0).max(PATIENCE.1);
        self.planner.learn(&first);
        loop {
            let is_late = deadline.is_some_and(|deadline| Instant::now() >= deadline);
            while !is_late
                && self.runner.active() < self.jobs
                && self.how.runs.is_none_or(|most| self.finished + (self.runner.active() as u64) < most)
            {
                let limit = Instant::now() + patience;
                self.runner.start(
                    self.planner.next_schedule(),
                    Some(deadline.map_or(limit, |deadline| deadline.min(limit))),
                )?;
            }
            let (finished, seconds) = (self.finished, || self.began.elapsed().as_secs());
            let show =
                &mut || progress.show(format_args!("{} passed in {} s", schedules(finished), seconds()));
            let Some(run) = self.runner.await_one(show)? else { break };
            match run.verdict(Some(status))? {
                Verdict::Stopped => self.overdue += u64::from(run.duration >= patience),
                Verdict::Passed(_) => self.finished += 1,
                Verdict::Failed(failure) if self.is_confirmed(&run, &baseline, status, patience)? => {
                    self.finished += 1;
                    return Ok(Some((run, failure)));
                }
                Verdict::Failed(_) => {}
            }
            self.planner.learn(&run);
        }
        drop(progress);
        let exits = if status == 0 { String::new() } else { format!(" Each exits with status {status}.") };
        say(&format!(
            "tried {} in {:.1} s, and none fails.{exits}",
            schedules(self.finished),
            self.began.elapsed().as_secs_f64()
        ));
        if self.overdue > 0 {
            say(&format!("{} more did not end within {} s, and may hang.", self.overdue, patience.as_secs()));
        }
        Ok(None)
    }

    /// Runs share files and ports, so one may fail because of another, and not because of its schedule.
    fn is_confirmed(
        &mut self,
        run: &Finished,
        baseline: &Schedule,
        status: u8,
        patience: Duration,
    ) -> Result<bool, Error> {
        self.runner.stop_all();
        let mut fails = |schedule: &Schedule| {
            let again = self.runner.run_alone(
                schedule.without_profile(),
                Some(Instant::now() + patience),
                &mut || {},
            )?;
            again.verdict(Some(status)).map(|verdict| matches!(verdict, Verdict::Failed(_)))
        };
        if fails(baseline)? {
            let text = "the first run's schedule now fails too, so runs depend on what earlier ones have left behind\n\
                        Explore a script that cleans up before it starts the program.";
            return Err(Error::Replay(text.into()));
        } else if self.jobs == 1 || fails(&run.schedule)? {
            return Ok(true);
        }
        say("a run failed only beside another, so runs are now made one at a time");
        self.jobs = 1;
        Ok(false)
    }
}
