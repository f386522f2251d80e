//! Sums up all of the guest's memory, for the test mode that compares a replay with its recording.

use shadow::layout::PAGE;
use shadow::mappings::{Mapping, MappingKind, Mappings};

use crate::{pages, raw};

/// Of a larger file, only the pages in memory count.
const LARGEST_READ: u64 = 64 << 20;

/// The system's libraries are most of the bytes, so after this many times they count only every so often.
const LIBRARY_PERIOD: u64 = 128;

#[derive(Default)]
pub struct Checksums {
    times: u64,
}

impl Checksums {
    /// The start and the checksum of each mapping that can be read.
    pub fn of_memory(&mut self, mappings: &Mappings) -> Vec<(u64, u32)> {
        self.times += 1;
        let has_libraries = self.times < LIBRARY_PERIOD || self.times.is_multiple_of(LIBRARY_PERIOD);
        let is_library = |mapping: &Mapping| matches!(&mapping.kind, MappingKind::File { path, .. } if path.starts_with("/usr") && !mapping.is_writable());
        let chosen = mappings
            .iter()
            .filter(|mapping| mapping.is_readable() && (has_libraries || !is_library(mapping)));
        chosen.map(|mapping| (mapping.start, checksum(mapping))).collect()
    }
}

fn checksum(mapping: &Mapping) -> u32 {
    let is_read_whole =
        matches!(mapping.kind, MappingKind::File { .. }) && mapping.end - mapping.start <= LARGEST_READ;
    let runs = if is_read_whole { vec![mapping.range()] } else { pages::resident_pages(mapping.range()) };
    let (mut hasher, mut page) = (crc32fast::Hasher::new(), [0; PAGE as usize]);
    for address in runs.into_iter().flat_map(|run| run.step_by(PAGE as usize)) {
        if raw::read(address, &mut page) == page.len() && !pages::is_zero(&page) {
            hasher.update(&address.to_le_bytes());
            hasher.update(&page);
        }
    }
    hasher.finalize()
}
