//! `shadowemu why`: the history of the value behind an error, a fatal signal or a panic.
//!
//! It works backwards. A watchpoint finds the last write to where a value was read from, and a traced
//! run of the stretch before that write says where the value had been until then.

pub mod failures;
mod folding;
mod json;
mod story;
mod undefined;
mod values;
pub mod wording;

use std::path::PathBuf;
use std::rc::Rc;

use machine::debugging::{Description, Moment, Question, Subject, TracedOrigin};

use crate::Error;
use crate::play::Stage;
use crate::position::Position;
use crate::progress::Progress;
use crate::recording::{Recording, StreamId};
use crate::timeline::{Observer, Query, Spacing, Timeline};
use story::Step;
pub use story::{Story, Told};

/// The report and the history together are fitted into this many lines.
const SCREEN: usize = 54;

/// What has a history.
pub enum Topic {
    Undefined(Subject, TracedOrigin),
    Value(Question),
    /// Why there is none.
    Nothing(&'static str),
}

/// How `why` answers.
pub struct Manner {
    pub is_verbose: bool,
    pub json_file: Option<PathBuf>,
    /// In bytes.
    pub checkpoint_memory: u64,
}

pub struct Inquiry<'a> {
    timeline: &'a mut Timeline,
    recording: Rc<Recording>,
    stream: StreamId,
    progress: Progress,
    /// That of the failure.
    moment: Moment,
}

/// The answer to `shadowemu why FILE NUMBER`. It displays as that command's text.
pub struct Explanation {
    pub number: u64,
    /// The recorded id of the process that failed.
    pub process: u32,
    pub position: Position,
    pub report: String,
    pub story: Story,
    /// The report as it fits on the screen.
    shown_report: String,
}

impl std::fmt::Display for Explanation {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        writeln!(out, "Error {}:\n{}\n\n{}", self.number, self.shown_report.trim_end(), self.story)?;
        writeln!(out, "`shadowemu debug FILE MOMENT` opens gdb at a moment.")
    }
}

pub fn why(stage: &mut Stage, number: u64, manner: &Manner) -> Result<Explanation, Error> {
    let json = manner.json_file.as_deref().map(json::Output::create).transpose()?;
    let mut found = failures::find(stage, number, manner.checkpoint_memory, Spacing::BATCH)?;
    let report = failures::report(&mut found.timeline, found.kind)?;
    let (moment, topic) = failures::topic(&mut found.timeline, found.kind)?;
    let shown_report =
        if manner.is_verbose { report.clone() } else { folding::shorten_stacks(&report, SCREEN / 2) };
    let used = shown_report.trim_end().lines().count() + 2;
    let room = (!manner.is_verbose).then(|| SCREEN.saturating_sub(used).max(SCREEN / 3));
    let story =
        Inquiry::new(&mut found.timeline, stage.recording.clone(), found.stream, moment).tell(topic, room)?;
    let position = Position::new(&stage.recording, found.stream, moment);
    let process = stage.recording.streams[&found.stream].process.id;
    let explanation = Explanation { number, process, position, report, story, shown_report };
    json.map(|json| json.write(&explanation)).transpose()?;
    Ok(explanation)
}

impl<'a> Inquiry<'a> {
    pub fn new(
        timeline: &'a mut Timeline,
        recording: Rc<Recording>,
        stream: StreamId,
        moment: Moment,
    ) -> Inquiry<'a> {
        Inquiry { timeline, recording, stream, progress: Progress::new(), moment }
    }

    /// The history, in about so many lines if there is a limit.
    pub fn tell(mut self, topic: Topic, room: Option<usize>) -> Result<Story, Error> {
        let (heading, mut steps) = match &topic {
            Topic::Undefined(subject, origin) => {
                ("its undefined bits", self.follow_undefined(*subject, origin)?)
            }
            Topic::Value(question) => (wording::subject(question), self.follow_values(question)?),
            Topic::Nothing(reason) => {
                return Ok(Story::empty(format!("{reason} Its moment is {}.", self.position(self.moment))));
            }
        };
        let mut story = Story::empty(format!("The history of {heading}, oldest first:"));
        story.left_out = room.map_or(0, |_| folding::preselect(&mut steps));
        for step in steps {
            let seen = self.describe(&step)?;
            story.steps.extend(wording::tell(&step, &topic, seen, self.position(step.moment)));
        }
        room.into_iter().for_each(|room| folding::fit(&mut story, room));
        Ok(story)
    }

    fn position(&self, moment: Moment) -> Position {
        Position::new(&self.recording, self.stream, moment)
    }

    /// Lends the timeline, with an observer that shows `task`.
    fn work<T>(&mut self, task: &str, work: impl FnOnce(&mut Timeline, &mut Observer<'_>) -> T) -> T {
        let Inquiry { timeline, progress, moment, .. } = self;
        let mut observer = |now: Moment| {
            progress.show(format_args!("{task}: moment {} of {}", now.event, moment.event));
            false
        };
        observer(timeline.position());
        work(timeline, &mut observer)
    }

    fn seek(&mut self, task: &str, goal: Moment) -> Result<(), Error> {
        self.work(task, |timeline, observer| timeline.seek(goal, observer)).map(drop)
    }

    fn describe(&mut self, step: &Step) -> Result<Description, Error> {
        self.seek("naming the steps", step.moment)?;
        self.timeline.ask(Query::Describe(step.act.spots()))
    }
}
