//! `--track-fds`: where each descriptor was opened and closed.

use kernel_shim::DescriptorEvent;
use report::{Details, ErrorKind, Note};
use rustc_hash::FxHashMap;
use shadow::Guest;
use shadow::heap::StackId;

use crate::diagnostics::Diagnostics;
use crate::options::TrackFds;

#[derive(Clone, Copy, Default)]
struct History {
    /// `None` for a descriptor that was inherited.
    opened: Option<StackId>,
    closed: Option<StackId>,
}

#[derive(Default)]
pub struct Descriptors(FxHashMap<i32, History>);

impl Descriptors {
    pub fn note(&mut self, guest: &mut Guest, diagnostics: &mut Diagnostics, event: DescriptorEvent) {
        match event {
            _ if diagnostics.options.track_fds == TrackFds::No => {}
            DescriptorEvent::Opened(fd) => {
                self.0.insert(fd, History { opened: Some(diagnostics.stack_id(guest)), closed: None });
            }
            DescriptorEvent::Closed(fd) => {
                self.0.entry(fd).or_default().closed = Some(diagnostics.stack_id(guest))
            }
            DescriptorEvent::ClosedRange(first, last) => {
                let stack = diagnostics.stack_id(guest);
                let within = self.0.iter_mut().filter(|(fd, _)| (first..=last).contains(&fd.cast_unsigned()));
                within.for_each(|(_, history)| history.closed = history.closed.or(Some(stack)));
            }
            DescriptorEvent::Invalid(fd) => {
                let History { opened, closed } = self.0.get(&fd).copied().unwrap_or_default();
                let problem = if closed.is_some() { "is already closed" } else { "was never opened" };
                let is_second_close =
                    closed.is_some() && guest.cpu.get(cpu::Slot::RAX) == libc::SYS_close as u64;
                diagnostics.report(
                    guest,
                    ErrorKind::FdBadUse { fd, problem: problem.into(), is_second_close },
                    |error| {
                        let events =
                            [("Previously closed", closed), ("Originally opened", opened)].into_iter();
                        let notes = events.filter_map(|(text, stack)| {
                            Some(Note { text: text.into(), stack: error.frames(stack?) })
                        });
                        Details { notes: notes.collect(), ..Details::default() }
                    },
                );
            }
        }
    }

    /// Reports those that are `open` at the end.
    pub fn report_open(&self, guest: &Guest, diagnostics: &mut Diagnostics, open: Vec<(i32, String)>) {
        let tracked = diagnostics.options.track_fds;
        if !matches!(tracked, TrackFds::Yes | TrackFds::All) {
            return;
        }
        let open: Vec<_> = open
            .into_iter()
            .map(|(fd, text)| (fd, text, self.0.get(&fd).and_then(|history| history.opened)))
            .collect();
        let inherited = open.iter().filter(|(_, _, opened)| opened.is_none()).count();
        diagnostics
            .reporter
            .inform(&format!("FILE DESCRIPTORS: {} open ({inherited} inherited) at exit.", open.len()));
        for (fd, description, opened) in open {
            // A program that redirects a standard stream is not expected to close it.
            if tracked == TrackFds::All || opened.is_some() && fd > libc::STDERR_FILENO {
                let note = opened
                    .is_none()
                    .then(|| Note { text: "<inherited from parent>".into(), stack: Vec::new() });
                let details = Details { notes: note.into_iter().collect(), ..Details::default() };
                diagnostics.report_at(
                    guest,
                    opened.unwrap_or_default(),
                    ErrorKind::FdNotClosed { fd, description },
                    details,
                );
            }
        }
    }
}
