//! The results of a leak search, and which of them to show.

use serde::Serialize;

/// In the order in which records of equal size are listed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum LeakKind {
    Reachable,
    Possible,
    Indirect,
    Definite,
}

/// A set of [`LeakKind`]s, written as `definite,possible`, `all` or `none`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LeakKinds(u8);

impl LeakKind {
    pub(crate) const ALL: [Self; 4] = [Self::Definite, Self::Indirect, Self::Possible, Self::Reachable];

    pub(crate) fn keyword(self) -> &'static str {
        match self {
            Self::Definite => "definite",
            Self::Indirect => "indirect",
            Self::Possible => "possible",
            Self::Reachable => "reachable",
        }
    }
}

impl LeakKinds {
    pub const NONE: Self = Self(0);
    pub const ALL: Self = Self(0b1111);
    pub const DEFAULT: Self = Self::NONE.with(LeakKind::Definite, true).with(LeakKind::Possible, true);

    pub const fn with(self, kind: LeakKind, present: bool) -> Self {
        Self(self.0 & !(1 << kind as u8) | (present as u8) << kind as u8)
    }

    pub fn contains(self, kind: LeakKind) -> bool {
        self.0 >> kind as u8 & 1 != 0
    }
}

impl std::str::FromStr for LeakKinds {
    type Err = String;

    fn from_str(list: &str) -> Result<Self, String> {
        match list.trim() {
            "all" => Ok(Self::ALL),
            "none" => Ok(Self::NONE),
            list => list.split(',').map(str::trim).try_fold(Self::NONE, |kinds, word| {
                let kind = LeakKind::ALL.into_iter().find(|kind| kind.keyword() == word);
                kind.map(|kind| kinds.with(kind, true)).ok_or_else(|| {
                    format!("`{word}` is no leak kind: use all, none, or a list of definite, indirect, possible and reachable")
                })
            }),
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Amount {
    pub bytes: u64,
    pub blocks: u64,
}

impl std::ops::AddAssign for Amount {
    fn add_assign(&mut self, other: Self) {
        self.bytes = self.bytes.saturating_add(other.bytes);
        self.blocks += other.blocks;
    }
}

/// The blocks of one kind that share an allocation stack.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LossRecord {
    pub kind: LeakKind,
    pub direct: Amount,
    /// Bytes that only these blocks lead to. Those are in records of their own as well.
    pub indirect_bytes: u64,
    /// The caller's number for the allocation stack, which is symbolised only if it is needed.
    pub stack: u32,
}

/// A loss record with its place among all records.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Loss {
    pub record: LossRecord,
    pub number: usize,
    pub of: usize,
    /// The same record in the search before, when only changes are shown.
    pub previous: Option<LossRecord>,
}

/// One leak search, to be reported.
#[derive(Clone, Debug, Default)]
pub struct LeakSearch {
    /// In any order.
    pub records: Vec<LossRecord>,
    /// How much each heuristic found reachable, by its name in `--leak-check-heuristics`.
    pub by_heuristic: Vec<(&'static str, Amount)>,
}

/// Which loss records to print.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LeakListing {
    SummaryOnly,
    All,
    /// These three compare with the search before.
    Increased,
    Changed,
    New,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct LeakTotals {
    pub definite: Amount,
    pub indirect: Amount,
    pub possible: Amount,
    pub reachable: Amount,
    pub suppressed: Amount,
}

impl LeakTotals {
    pub(crate) fn of(&mut self, kind: LeakKind) -> &mut Amount {
        match kind {
            LeakKind::Definite => &mut self.definite,
            LeakKind::Indirect => &mut self.indirect,
            LeakKind::Possible => &mut self.possible,
            LeakKind::Reachable => &mut self.reachable,
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct HeapSummary {
    pub in_use: Amount,
    pub allocations: u64,
    pub frees: u64,
    pub bytes_allocated: u64,
}

/// Records are numbered in this order, smallest first.
pub(crate) type LossRank = Option<(u64, LeakKind, u64, u32)>;

impl LossRecord {
    pub(crate) fn rank(&self) -> LossRank {
        Some((self.total_bytes(), self.kind, self.direct.blocks, self.stack))
    }

    pub(crate) fn emptied(&self) -> LossRecord {
        LossRecord { direct: Amount::default(), indirect_bytes: 0, ..*self }
    }

    pub(crate) fn total_bytes(&self) -> u64 {
        self.direct.bytes.saturating_add(self.indirect_bytes)
    }
}

impl LeakListing {
    pub(crate) fn compares(self) -> bool {
        !matches!(self, Self::SummaryOnly | Self::All)
    }

    pub(crate) fn includes(self, now: &LossRecord, before: Option<&LossRecord>) -> bool {
        match (self, before) {
            (Self::SummaryOnly, _) => false,
            (Self::New, Some(before)) => before.direct.blocks == 0,
            (Self::All, _) | (_, None) => true,
            (Self::Changed, Some(before)) => now != before,
            (Self::Increased, Some(before)) => {
                now.total_bytes() > before.total_bytes() || now.direct.blocks > before.direct.blocks
            }
        }
    }
}
