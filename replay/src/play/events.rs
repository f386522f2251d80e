//! Hands out a stream's events, each at its own moment.

use std::collections::VecDeque;
use std::fmt::Display;

use kernel_shim::host::{Input, Stamp};

use super::{Halt, Playback};
use crate::recording::{Event, StampedEvent, StoredEvent};

pub struct Events {
    pub playback: Playback,
    entries: VecDeque<StampedEvent>,
    now: Stamp,
    /// The guest has ended, or [`super::Director::tolerate_cut`] has let it pass the recording's end.
    pub is_past_end: bool,
}

fn describe(stamp: Stamp, what: impl Display) -> String {
    format!("{what}, in thread {} at moment {}", stamp.thread.max(1), stamp.guest_event)
}

impl Events {
    pub fn new(playback: Playback) -> Events {
        Events { playback, entries: VecDeque::new(), now: Stamp::default(), is_past_end: false }
    }

    /// Reading a chunk can wait for other processes, so none is read before it is needed.
    fn peek(&mut self, index: usize) -> Option<&StampedEvent> {
        while index >= self.entries.len() {
            let mut guest_event = 0;
            for stored in self.playback.next_chunk::<StoredEvent>()? {
                let entry = stored.after(guest_event);
                guest_event = entry.stamp.guest_event;
                self.entries.push_back(entry);
            }
        }
        self.entries.get(index)
    }

    fn pass(&self, event: &Event) {
        match event {
            Event::Memory(change) => self.playback.change(change),
            Event::Process(process) => report::assume_process_id(process.id),
            Event::Input { input: Input::ReportedId, value: Ok(bytes), .. } => {
                report::assume_process_id(bytes.iter().rev().fold(0, |id, &byte| id << 8 | u32::from(byte)))
            }
            _ => {}
        }
    }

    /// Passes by all that comes before `stamp`.
    pub fn advance_to(&mut self, stamp: Stamp) {
        while !self.is_past_end {
            match self.peek(0).map(|entry| (entry.stamp.order(stamp).is_lt(), entry.event.must_be_taken())) {
                None => self.playback.director.halt(Halt::Cut),
                Some((false, _)) => break,
                Some((true, true)) => {
                    self.now = stamp;
                    self.diverge("the program runs on")
                }
                Some((true, false)) => {
                    self.entries.pop_front().iter().for_each(|entry| self.pass(&entry.event))
                }
            }
        }
        self.now = stamp;
    }

    /// The position of a wanted event of this moment, unless one that must be taken comes first.
    pub fn position(&mut self, is_wanted: impl Fn(&Event) -> bool) -> Option<usize> {
        let now = Some(self.now).filter(|_| !self.is_past_end)?;
        for index in 0.. {
            let entry = self.peek(index).filter(|entry| entry.stamp == now)?;
            if is_wanted(&entry.event) {
                return Some(index);
            } else if entry.event.must_be_taken() {
                break;
            }
        }
        None
    }

    /// Takes such an event, and makes the changes to memory that come before it. Inputs stay, since
    /// this release may ask for them in another order.
    pub fn take(&mut self, is_wanted: impl Fn(&Event) -> bool) -> Option<Event> {
        let position = self.position(is_wanted)?;
        let mut inputs = Vec::new();
        for _ in 0..position {
            match self.entries.pop_front()? {
                entry @ StampedEvent { event: Event::Input { .. } | Event::Mapped { .. }, .. } => {
                    inputs.push(entry)
                }
                entry => self.pass(&entry.event),
            }
        }
        let taken = self.entries.pop_front();
        inputs.into_iter().rev().for_each(|entry| self.entries.push_front(entry));
        taken.map(|entry| entry.event)
    }

    /// Makes the changes to memory that are due.
    pub fn catch_up(&mut self) {
        while let Some(change) = self.take(|event| matches!(event, Event::Memory(_))) {
            self.pass(&change);
        }
    }

    /// The next event that must be taken, at any moment.
    fn next_due(&mut self) -> Option<&StampedEvent> {
        let mut index = 0;
        while !self.peek(index)?.event.must_be_taken() {
            index += 1;
        }
        self.entries.get(index)
    }

    /// Whether the stream ends at this moment, with nothing more to be taken.
    pub fn is_exhausted(&mut self) -> bool {
        let now = self.now;
        self.position(Event::must_be_taken).is_none() && self.entries.iter().all(|entry| entry.stamp == now)
    }

    /// Halts, since the program does something that the recording does not hold.
    pub fn diverge(&mut self, actual: impl Display) -> ! {
        if self.is_past_end || self.is_exhausted() {
            self.playback.director.halt(Halt::Cut);
        }
        let expected = self.next_due().map(|entry| describe(entry.stamp, &entry.event));
        self.playback.diverge(expected.unwrap_or("the program runs on".into()), describe(self.now, actual))
    }

    pub fn forget_rest(&mut self) {
        self.entries.clear();
    }
}
