//! Moves about in the replay of one process, forwards and backwards.
//!
//! Going back means forking a checkpoint and running forwards. A search goes back a checkpoint at a
//! time, at full speed, and then steps through the few events that hold the last hit.

mod checkpoints;
mod query;
mod worker;

pub use checkpoints::Spacing;
pub use query::{Query, decode, encode};

use machine::debugging::{Hit, Moment, Order, RunResult, Traps};
use serde::de::DeserializeOwned;

use crate::Error;
use crate::play::Stage;
use crate::recording::StreamId;
use checkpoints::Checkpoints;
use worker::{Effort, Request, Response, Worker, failure};

/// A long way ends with a checkpoint this many events short of the goal, for the steps back from there.
const NEAR: u64 = 4096;
/// A search steps through this many events, about two milliseconds' worth.
pub const STEPPED_EVENTS: u64 = 2048;
/// Hits that follow one another this closely cost no going back to find their moments.
const CAREFUL_STEPS: u64 = 20_000;

/// Why a move has ended.
pub enum Stop {
    Arrived,
    Hit(Hit),
    /// A search has reached the start of the program.
    Start,
    Exited(i32),
    Killed(i32),
    /// The recording goes no further, for this reason.
    End(String),
}

/// Is told of the present now and then during a move, and says whether to give the move up. It
/// then fails with [`Error::Interrupted`], wherever it has got to.
pub type Observer<'a> = dyn FnMut(Moment) -> bool + 'a;

pub struct Timeline {
    worker: Worker,
    /// A fork of the worker that a debugger has changed. It answers questions until the timeline moves.
    copy: Option<Worker>,
    checkpoints: Checkpoints,
    now: Moment,
    thread: u32,
    /// The worker is between events with no count of its steps, or has been spoilt, or has gone.
    is_lost: bool,
    /// The error that is being shown. Its instruction has run, but counts as the next.
    error_at: Option<Moment>,
    /// Output is printed only the first time that an event is passed.
    pub printed_from: u64,
    end: Option<(Moment, String)>,
    since_checkpoint: Effort,
    spacing: Spacing,
}

impl Timeline {
    /// Checkpoints may take `budget` bytes.
    pub fn new(
        stage: &mut Stage,
        stream: StreamId,
        budget: u64,
        spacing: Spacing,
    ) -> Result<Timeline, Error> {
        // Workers are forked by one another, and would be nobody's children when their parents end.
        rustix::process::set_child_subreaper(Some(rustix::process::getpid()))
            .map_err(std::io::Error::from)?;
        let first = Worker::launch(stage, stream)?;
        Ok(Timeline {
            worker: first.fork()?,
            copy: None,
            checkpoints: Checkpoints::new(first, budget),
            now: Moment::default(),
            thread: 1,
            is_lost: false,
            error_at: None,
            printed_from: 0,
            end: None,
            since_checkpoint: Effort::default(),
            spacing,
        })
    }

    pub fn position(&self) -> Moment {
        self.error_at.unwrap_or(self.now)
    }

    /// The thread that runs next.
    pub fn thread(&self) -> u32 {
        self.thread
    }

    /// How many checkpoints there are, and the bytes that they take.
    pub fn checkpoint_use(&self) -> (usize, u64) {
        (self.checkpoints.count(), self.checkpoints.bytes(&self.worker))
    }

    pub fn ask_raw(&self, query: Query) -> Result<Vec<u8>, Error> {
        match self.copy.as_ref().unwrap_or(&self.worker).request(&Request::Ask(query)) {
            Some(Response::Answer(answer)) => Ok(answer.into_vec()),
            other => Err(failure(other)),
        }
    }

    pub fn ask<T: DeserializeOwned>(&mut self, query: Query) -> Result<T, Error> {
        self.is_lost |= query.moves_guest();
        decode(&self.ask_raw(query)?)
    }

    pub fn has_copy(&self) -> bool {
        self.copy.is_some()
    }

    /// Has questions put to a throwaway copy of the guest, which may be changed.
    pub fn make_copy(&mut self) -> Result<(), Error> {
        if self.copy.is_none() {
            self.copy = Some(self.worker.fork()?);
            self.ask_raw(Query::Detach)?;
        }
        Ok(())
    }

    /// Carries out an order in the copy, if a debugger's call is in progress there.
    pub fn run_call(&mut self, order: &Order, observer: &mut Observer<'_>) -> Result<Option<Stop>, Error> {
        let mut order = Some(order.clone());
        while self.ask(Query::IsInCall)?
            && let Some(copy) = &self.copy
        {
            match copy.request(&Request::Run(order.take(), 0)) {
                Some(Response::Ran(RunResult::Unfinished, ..)) if observer(self.now) => {
                    return Err(Error::Interrupted);
                }
                Some(Response::Ran(RunResult::Unfinished, ..)) => {}
                Some(Response::Ran(RunResult::Hit(hit), ..)) => return Ok(Some(Stop::Hit(hit))),
                Some(Response::Ran(RunResult::Killed(signal), ..)) => return Ok(Some(Stop::Killed(signal))),
                Some(Response::Ran(..)) => return Ok(Some(Stop::Arrived)),
                other => return Err(failure(other)),
            }
        }
        Ok(None)
    }

    /// Lets `roam` go anywhere in silence, and then comes back to the present just as it is.
    pub fn excursion<T>(&mut self, roam: impl FnOnce(&mut Timeline) -> Result<T, Error>) -> Result<T, Error> {
        let traveller = self.worker.fork()?;
        let (worker, copy) = (std::mem::replace(&mut self.worker, traveller), self.copy.take());
        let present = (self.now, self.thread, self.is_lost, self.error_at, self.printed_from);
        self.printed_from = u64::MAX;
        let result = roam(self);
        (self.worker, self.copy) = (worker, copy);
        (self.now, self.thread, self.is_lost, self.error_at, self.printed_from) = present;
        result
    }

    fn checkpoint(&mut self) -> Result<(), Error> {
        let checkpoint = self.worker.fork()?;
        self.since_checkpoint = Effort::default();
        self.checkpoints.add(self.now, checkpoint, &self.worker);
        Ok(())
    }

    /// Carries out an order, whose hit may not be exact.
    fn run(&mut self, mut order: Order, observer: &mut Observer<'_>) -> Result<Stop, Error> {
        let end = self.end.clone().filter(|(end, _)| order.until.is_none_or(|until| until > *end));
        // A run with a goal never stops while every thread waits.
        order.until = end.as_ref().map(|(end, _)| *end).or(order.until).or(Some(Moment::at_event(u64::MAX)));
        let mut order = Some(order);
        (self.error_at, self.copy) = (None, None);
        loop {
            let behind = self.checkpoints.at_or_before(self.now).0;
            let outcome = match self.worker.request(&Request::Run(order.take(), self.printed_from)) {
                Some(Response::Ran(outcome, now, thread, effort)) => {
                    self.since_checkpoint.running += effort.running;
                    self.since_checkpoint.in_kernel += effort.in_kernel;
                    (self.now, self.thread) = (now, thread);
                    outcome
                }
                Some(Response::Halted(event, reason))
                    if self.end.as_ref().is_none_or(|(end, _)| event < end.event) =>
                {
                    (self.end, self.is_lost) = (Some((Moment::at_event(event), reason.clone())), true);
                    self.printed_from = u64::MAX;
                    return self.seek(Moment::at_event(event), observer).map(|_| Stop::End(reason));
                }
                other => return Err(failure(other)),
            };
            self.printed_from = self.printed_from.max(self.now.event);
            self.is_lost = matches!(&outcome, RunResult::Hit(hit) if !hit.is_exact);
            match outcome {
                RunResult::Unfinished if observer(self.now) => return Err(Error::Interrupted),
                RunResult::Unfinished if self.checkpoints.at_or_before(self.now).0 != behind => {
                    self.since_checkpoint = Effort::default()
                }
                RunResult::Unfinished if self.spacing.is_due(self.since_checkpoint) => self.checkpoint()?,
                RunResult::Unfinished => {}
                RunResult::Arrived => {
                    return Ok(end
                        .filter(|(end, _)| self.now >= *end)
                        .map_or(Stop::Arrived, |(_, reason)| Stop::End(reason)));
                }
                RunResult::Hit(hit) => return Ok(Stop::Hit(hit)),
                RunResult::Exited(status) => return Ok(Stop::Exited(status)),
                RunResult::Killed(signal) => return Ok(Stop::Killed(signal)),
            }
        }
    }

    /// Goes to `goal`, or to the end if that comes first.
    pub fn seek(&mut self, goal: Moment, observer: &mut Observer<'_>) -> Result<Stop, Error> {
        let (nearest, checkpoint) = self.checkpoints.at_or_before(goal);
        if self.is_lost || goal < self.now || nearest.event > self.now.event + NEAR {
            (self.worker, self.now, self.is_lost) = (checkpoint.fork()?, nearest, false);
            self.since_checkpoint = Effort::default();
        }
        let until = |moment| Order { until: Some(moment), ..Order::default() };
        if goal.event > self.now.event + 2 * NEAR
            && matches!(self.run(until(Moment::at_event(goal.event - NEAR)), observer)?, Stop::Arrived)
        {
            self.checkpoint()?;
        }
        self.run(until(goal), observer)
    }

    /// Carries out an order, and makes its hit exact.
    pub fn forward(&mut self, order: Order, observer: &mut Observer<'_>) -> Result<Stop, Error> {
        let careful_steps = order.careful_steps.max(CAREFUL_STEPS);
        let mut stop = self.run(Order { careful_steps, ..order.clone() }, observer)?;
        if let Stop::Hit(Hit { is_exact: false, moment, .. }) = stop {
            self.seek(moment, observer)?;
            stop = self.run(
                Order { careful_steps: u64::MAX, stepping: None, leaves_syscall_stop: false, ..order },
                observer,
            )?;
        }
        if let Stop::Hit(Hit { error: Some(_), moment, .. }) = stop {
            self.error_at = Some(moment);
        }
        Ok(stop)
    }

    /// The last hit before `end`. The first `stepped` events of the way are searched by stepping.
    pub fn search(
        &mut self,
        order: &Order,
        end: Moment,
        stepped: u64,
        observer: &mut Observer<'_>,
    ) -> Result<Option<Hit>, Error> {
        let mut start = Moment::at_event(end.event.saturating_sub(stepped));
        let mut found = self.last_hit(order, start..end, observer)?;
        while found.is_none()
            && let Some(earlier) = self.checkpoints.before(start)
        {
            let mut stretch = self.last_stretch_with_hit(order, earlier..start, observer)?;
            while let Some(long) =
                stretch.take_if(|stretch| stretch.end.event - stretch.start.event > 2 * STEPPED_EVENTS)
            {
                stretch = self.last_stretch_with_hit(order, long, observer)?;
            }
            if let Some(stretch) = stretch {
                found = self.last_hit(order, stretch, observer)?;
            }
            start = earlier;
        }
        Ok(found)
    }

    fn last_hit(
        &mut self,
        order: &Order,
        stretch: std::ops::Range<Moment>,
        observer: &mut Observer<'_>,
    ) -> Result<Option<Hit>, Error> {
        self.seek(stretch.start, observer)?;
        let order =
            Order { until: Some(stretch.end), careful_steps: u64::MAX, wants_last: true, ..order.clone() };
        Ok(if let Stop::Hit(hit) = self.run(order, observer)? { Some(hit) } else { None })
    }

    fn last_stretch_with_hit(
        &mut self,
        order: &Order,
        within: std::ops::Range<Moment>,
        observer: &mut Observer<'_>,
    ) -> Result<Option<std::ops::Range<Moment>>, Error> {
        self.seek(within.start, observer)?;
        let (mut last, mut hits) = (None, 0);
        let longest_stride = ((within.end.event - within.start.event) / 16).max(STEPPED_EVENTS);
        while let Stop::Hit(hit) = self.run(Order { until: Some(within.end), ..order.clone() }, observer)? {
            // Hits that come thick and fast are not stopped at one by one.
            let stride = (STEPPED_EVENTS << (hits / 16).min(32)).min(longest_stride);
            let end = Moment::at_event(self.now.event + stride).min(within.end);
            hits += 1;
            self.run(Order { until: Some(end), ..Order::default() }, observer)?;
            last = Some(hit.moment..end);
            if observer(self.now) {
                return Err(Error::Interrupted);
            } else if self.spacing.is_due(self.since_checkpoint) {
                self.checkpoint()?;
            }
        }
        Ok(last)
    }

    /// From an error whose report was held back, goes back to its branch. That hit has a number of its own.
    pub fn back_to_branch(&mut self, error: u64, observer: &mut Observer<'_>) -> Result<Option<Hit>, Error> {
        let Some(branch) = self.ask(Query::HeldBranch(error))? else { return Ok(None) };
        let traps = Some(Traps { first_error: Some(branch), ..Traps::default() });
        let stop = self.backward(Order { traps, ..Order::default() }, observer)?;
        Ok(if let Stop::Hit(hit) = stop { Some(hit) } else { None })
    }

    /// Goes back to before the last hit. For an order that steps, each of its thread's instructions is one.
    pub fn backward(&mut self, mut order: Order, observer: &mut Observer<'_>) -> Result<Stop, Error> {
        let (from, stepped) = (self.position(), order.stepping.take().map(|(thread, _)| thread));
        order.leaves_syscall_stop = false;
        let traps = order.traps.get_or_insert_default();
        if stepped.is_some() {
            if from.steps > 0
                && stepped == Some(self.thread)
                && self.error_at.is_none()
                && traps.watches.is_empty()
            {
                return self.seek(Moment { steps: from.steps - 1, ..from }, observer);
            }
            (traps.thread, traps.first_error, order.only_thread) = (stepped, None, stepped);
        }
        let Some(hit) =
            self.search(&order, from, if stepped.is_some() { 1 } else { STEPPED_EVENTS }, observer)?
        else {
            // A thread cannot step back from its first instruction, but the others have a past.
            let goal = if stepped.is_some() { from } else { Moment::default() };
            return self.seek(goal, observer).map(|_| Stop::Start);
        };
        self.seek(hit.moment, observer)?;
        if hit.error.is_none() || hit.touch.is_some() {
            return Ok(Stop::Hit(Hit { error: None, ..hit }));
        }
        let traps = Traps { first_error: hit.error, ..Traps::default() };
        self.forward(Order { traps: Some(traps), ..Order::default() }, observer)
    }
}
