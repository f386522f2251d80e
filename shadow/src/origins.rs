//! Numbers for the places where undefined bytes are created.
//!
//! A source gets a run of consecutive numbers, one a byte, so an origin carries its offset along.

use cpu::Origin;
use rustc_hash::FxHashMap;

#[derive(Clone, Copy, PartialEq, Eq, Hash, Debug)]
pub enum OriginSource {
    /// A heap block, by its allocation stack.
    Heap { stack: u32, size: u64 },
    /// The bytes that the instruction at `pc` allocated. Offsets count from the new stack pointer.
    Frame { pc: u64, size: u64 },
    /// The red zone of the function that read it at `pc`. Offsets count from its lowest byte, and
    /// `above_frame_pointer` is the stack pointer minus RBP there, if they were close.
    RedZone { pc: u64, above_frame_pointer: Option<i16> },
    /// A stack allocation at `pc` whose size varies, such as `alloca`. It has no offsets.
    DynamicFrame { pc: u64 },
    /// A client request, by its stack. It has no offsets.
    Request { stack: u32 },
}

impl OriginSource {
    fn size(self) -> u64 {
        match self {
            OriginSource::Heap { size, .. } | OriginSource::Frame { size, .. } => size,
            OriginSource::RedZone { .. } => crate::layout::RED_ZONE,
            OriginSource::DynamicFrame { .. } | OriginSource::Request { .. } => 0,
        }
    }

    /// How many bytes share a run, a power of two. Heap blocks are numbered only where they are read.
    fn run_length(self) -> u64 {
        if matches!(self, OriginSource::Heap { .. }) { 4096 } else { MAX_RUN }
    }
}

const MAX_RUN: u64 = 16 << 20;
/// With more runs than this, new origins are unknown. That keeps the table under 100 MB.
const MAX_RUNS: usize = 1 << 20;
/// Arithmetic can spread undefined bits to a few neighbouring bytes, whose numbers must not
/// belong to another run.
const SLACK: u32 = 8;
/// From here up, origins name branches and not sources. The debugger's tags start where they end.
const FIRST_BRANCH: u32 = 0xb000_0000;
const BRANCHES: u32 = 1 << 22;
const BRANCH_SPACING: u32 = 4 * SLACK;
pub const BRANCH_ORIGINS: std::ops::Range<u32> = FIRST_BRANCH..FIRST_BRANCH + BRANCHES * BRANCH_SPACING;

/// The origin of bits that depend on which way a branch went. Numbers come round again after some millions.
pub fn branch_origin(number: u64) -> Origin {
    Origin(FIRST_BRANCH + (number % u64::from(BRANCHES)) as u32 * BRANCH_SPACING + BRANCH_SPACING / 2)
}

/// If an origin is a branch's, its number, as far as [`branch_origin`] keeps it.
#[inline(always)]
pub fn branch_of(origin: Origin) -> Option<u32> {
    Some(origin.0.wrapping_sub(FIRST_BRANCH) / BRANCH_SPACING).filter(|&number| number < BRANCHES)
}

struct Run {
    first: u32,
    source: OriginSource,
    offset: u64,
}

pub struct Origins {
    /// Whether origins are tracked at all.
    pub enabled: bool,
    runs: Vec<Run>,
    numbered: FxHashMap<(OriginSource, u64), u32>,
    /// The lanes of a vector ask for one run in turn.
    recent_run: Option<((OriginSource, u64), u32)>,
    next: u32,
}

impl Default for Origins {
    fn default() -> Self {
        Origins {
            enabled: true,
            runs: Vec::new(),
            numbered: FxHashMap::default(),
            recent_run: None,
            next: 4 * SLACK,
        }
    }
}

impl Origins {
    /// The origin of the byte at `offset` in what was created. Within a frame, later bytes have the
    /// following numbers.
    #[inline(always)]
    pub fn number(&mut self, source: OriginSource, offset: u64) -> Origin {
        let within = offset & (source.run_length() - 1);
        let key = (source, offset - within);
        let recent = self.recent_run.filter(|recent| recent.0 == key).map(|recent| recent.1);
        recent
            .or_else(|| self.first_of_run(key))
            .map_or(Origin::UNKNOWN, |first| Origin(first + within as u32))
    }

    #[inline(never)]
    fn first_of_run(&mut self, key @ (source, _): (OriginSource, u64)) -> Option<u32> {
        let first = self.numbered.get(&key).copied().or_else(|| {
            let length = source.size().saturating_sub(key.1).min(source.run_length()) as u32;
            let too_large = matches!(source, OriginSource::Frame { size, .. } if size > MAX_RUN);
            let fits = self.enabled && !too_large && self.runs.len() < MAX_RUNS;
            let first = self.next;
            self.next = first.checked_add(length + 2 * SLACK).filter(|&next| fits && next < FIRST_BRANCH)?;
            self.runs.push(Run { first, source, offset: key.1 });
            self.numbered.insert(key, first);
            Some(first)
        });
        self.recent_run = first.map(|first| (key, first));
        first
    }

    /// Where an origin was created, and its offset there if that is known.
    pub fn explain(&self, origin: Origin) -> Option<(OriginSource, Option<u64>)> {
        let after = self.runs.partition_point(|run| run.first - SLACK <= origin.0);
        let run = self.runs[..after].last().filter(|_| origin.0 < self.next - SLACK)?;
        let offset = run.offset.checked_add_signed(i64::from(origin.0) - i64::from(run.first));
        Some((run.source, offset.filter(|&offset| offset < run.source.size())))
    }
}
