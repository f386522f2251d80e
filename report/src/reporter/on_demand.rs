//! What a debugger asks for: earlier errors, descriptions and leak searches, as text.

use super::Reporter;
use crate::error::Details;
use crate::format::text::Text;
use crate::format::{Event, Format};
use crate::frame::{FrameDetail, Stack};
use crate::leak::{LeakKinds, LeakListing, LeakSearch, LossRecord};
use crate::options::{Colour, Options, Verbosity};
use crate::wording::remarks;

/// The real outputs, while a transcript takes their place.
pub struct Diverted(Vec<Box<dyn Format>>);

impl Reporter {
    /// Gathers all that is said, as plain text, until [`Reporter::end_transcript`].
    pub fn begin_transcript(&mut self) -> Diverted {
        let options = Options {
            xml: None,
            verbosity: Verbosity::Normal,
            colour: Colour::Never,
            error_format: crate::ErrorFormat::Text,
            error_markers: [None, None],
            show_leak_kinds: LeakKinds::ALL,
            ..self.options.clone()
        };
        Diverted(std::mem::replace(&mut self.formats, vec![Box::new(Text::new(None, &options))]))
    }

    pub fn end_transcript(&mut self, Diverted(formats): Diverted) -> String {
        std::mem::replace(&mut self.formats, formats).iter_mut().map(|format| format.take_text()).collect()
    }

    /// How many errors other than leaks have been shown. They are numbered from 1 in that order.
    pub fn shown_count(&self) -> u64 {
        self.shown.len() as u64
    }

    pub fn shown_error(&self, number: u64) -> Option<&crate::Error> {
        Some(&self.shown.get(number.checked_sub(1)? as usize)?.error)
    }

    pub fn show_again(&mut self, number: u64) {
        if let Some(shown) = number.checked_sub(1).and_then(|index| self.shown.get(index as usize)) {
            super::emit(
                &mut self.formats,
                &Event::Error { id: shown.id, error: &shown.error, is_error: true, suppression: None },
            );
        }
    }

    /// Words the details that would follow an error's stack.
    pub fn explain(&mut self, details: &Details) {
        remarks(details).iter().for_each(|remark| self.warn(&format!(" {}", remark.text), remark.stack));
    }

    /// Shows the `most` largest records of these `kinds`, and counts none as an error.
    pub fn list_leaks(
        &mut self,
        search: LeakSearch,
        (listing, kinds, most): (LeakListing, LeakKinds, usize),
        thread: u32,
        symbolise: impl Fn(u32, FrameDetail) -> Stack,
    ) {
        let emptied =
            if listing == LeakListing::Changed { self.emptied_records(&search.records) } else { Vec::new() };
        let listed = search.records.iter().chain(&emptied).filter(|record| {
            kinds.contains(record.kind)
                && listing.includes(record, self.last_loss_records.get(&(record.kind, record.stack)))
        });
        let mut ranks: Vec<_> = listed.map(LossRecord::rank).collect();
        ranks.sort_unstable();
        self.least_shown_loss = ranks.iter().rev().take(most).next_back().copied().flatten();
        let usual = self.options.clone();
        (self.options.show_leak_kinds, self.options.errors_for_leak_kinds) = (kinds, LeakKinds::NONE);
        self.report_leaks(search, listing, thread, symbolise);
        (self.options, self.least_shown_loss) = (usual, None);
    }

    /// The record with this number in the latest leak search.
    pub fn loss_record(&self, number: usize) -> Option<LossRecord> {
        let mut records: Vec<_> = self.last_loss_records.values().copied().collect();
        records.sort_unstable_by_key(LossRecord::rank);
        records.get(number.checked_sub(1)?).copied()
    }
}
