//! What `cpuid` and `xgetbv` answer: the same on every host.

use crate::xsave;
use std::sync::OnceLock;

/// Leaves, each with its subleaf if that matters, and their answers. Any other answer is zero.
pub type Table = Vec<(u32, Option<u32>, [u32; 4])>;

static PINNED: OnceLock<Table> = OnceLock::new();

/// Makes every model answer from `table` in this process, as a recording needs.
pub fn pin(table: Table) {
    PINNED.get_or_init(|| table);
}

/// The processor that the guest is shown. Each has the features of those before it. Instructions
/// run whether or not the model advertises them.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Debug)]
pub enum Model {
    V1,
    V2,
    #[default]
    V3,
    V4,
    /// Every extension that shadowemu knows.
    Max,
}

/// The bits of one register's answer, by the first model that has them.
type Features = &'static [(Model, &'static [u32])];

/// FPU, TSC, CX8, CMOV, CLFSH, MMX, FXSR, SSE, SSE2
const LEAF_1_EDX: Features = &[(Model::V1, &[0, 4, 8, 15, 19, 23, 24, 25, 26])];
const LEAF_1_ECX: Features = &[
    // SSE3, SSSE3, CX16, SSE4.1, SSE4.2, POPCNT
    (Model::V2, &[0, 9, 13, 19, 20, 23]),
    // PCLMULQDQ, FMA, MOVBE, AES, XSAVE, OSXSAVE, AVX, F16C, RDRAND
    (Model::V3, &[1, 12, 22, 25, 26, 27, 28, 29, 30]),
];
const LEAF_7_EBX: Features = &[
    // FSGSBASE, BMI1, AVX2, BMI2, ERMS, RDSEED, ADX
    (Model::V3, &[0, 3, 5, 8, 9, 18, 19]),
    // AVX-512 F, DQ, CD, BW and VL; CLFLUSHOPT, CLWB
    (Model::V4, &[16, 17, 28, 30, 31, 23, 24]),
    // IFMA, SHA
    (Model::Max, &[21, 29]),
];
/// VBMI, VBMI2, GFNI, VAES, VPCLMULQDQ, VNNI, BITALG, VPOPCNTDQ, RDPID
const LEAF_7_ECX: Features = &[(Model::Max, &[1, 6, 8, 9, 10, 11, 12, 14, 22])];
/// AVX-VNNI, BF16
const LEAF_7_1_EAX: Features = &[(Model::Max, &[4, 5])];
/// LAHF; LZCNT, PREFETCHW; SSE4a
const EXTENDED_ECX: Features = &[(Model::V2, &[0]), (Model::V3, &[5, 8]), (Model::Max, &[6])];
/// SYSCALL, NX, long mode; RDTSCP
const EXTENDED_EDX: Features = &[(Model::V1, &[11, 20, 29]), (Model::V2, &[27])];

impl Model {
    /// Each model with the name that selects it.
    pub const NAMES: [(&str, Model); 5] = [
        ("x86-64", Model::V1),
        ("x86-64-v2", Model::V2),
        ("x86-64-v3", Model::V3),
        ("x86-64-v4", Model::V4),
        ("max", Model::Max),
    ];

    /// The state components that `xsave` handles.
    pub fn xcr0(self) -> u64 {
        match self {
            Model::V1 | Model::V2 => xsave::LEGACY,
            Model::V3 => xsave::LEGACY | xsave::AVX,
            Model::V4 | Model::Max => xsave::ALL,
        }
    }

    /// The family, model and stepping of a processor with such features, since some libraries choose
    /// their code by these: Prescott, Nehalem, Broadwell, Skylake and Ice Lake.
    fn signature(self) -> u32 {
        [0xf41, 0x106a5, 0x306d4, 0x50654, 0x606a6][self as usize]
    }

    fn bits(self, features: Features) -> u32 {
        let present = features.iter().filter(|(first, _)| *first <= self).flat_map(|(_, numbers)| *numbers);
        present.fold(0, |all, number| all | 1 << number)
    }

    /// Leaf 13: the layout of an `xsave` image.
    fn state_layout(self, subleaf: u32) -> [u32; 4] {
        let (enabled, component) = (self.xcr0(), 1u64.unbounded_shl(subleaf));
        let words = match subleaf {
            0 => [enabled, xsave::size(enabled), xsave::size(enabled), 0],
            // XSAVEOPT and XSAVEC.
            1 if self >= Model::V4 => [3, xsave::compacted_size(enabled), 0, 0],
            1 => [0; 4],
            _ => xsave::extent(component & enabled).map_or([0; 4], |(offset, size)| [size, offset, 0, 0]),
        };
        words.map(|word| word as u32)
    }

    pub fn table(self) -> Table {
        let mut table = Table::new();
        for leaf in [0, 0x8000_0000].into_iter().flat_map(|first| first..=self.answer(first, 0)[0]) {
            let has_subleaves = self.answer(leaf, 0) != self.answer(leaf, u32::MAX);
            let subleaves = 0..if has_subleaves { 64 } else { 1 };
            table.extend(
                subleaves.map(|subleaf| (leaf, has_subleaves.then_some(subleaf), self.answer(leaf, subleaf))),
            );
        }
        table.retain(|&(.., answer)| answer != [0; 4]);
        table
    }

    /// EAX, EBX, ECX and EDX.
    pub fn cpuid(self, leaf: u32, subleaf: u32) -> [u32; 4] {
        let Some(table) = PINNED.get() else { return self.answer(leaf, subleaf) };
        let found = table.iter().find(|row| row.0 == leaf && row.1.is_none_or(|only| only == subleaf));
        found.map_or([0; 4], |&(.., answer)| answer)
    }

    fn answer(self, leaf: u32, subleaf: u32) -> [u32; 4] {
        let text = |text: &[u8], word: usize| u32::from_le_bytes(text.as_chunks().0[word]);
        // Ways, sets and the level of a cache with 64-byte lines, in leaf 4's encoding.
        let cache = |kind: u32, level: u32, ways: u32, sets: u32| {
            [0x100 | level << 5 | kind, (ways - 1) << 22 | 63, sets - 1, 0]
        };
        match (leaf, subleaf) {
            (0, _) => [0xd, text(b"Genu", 0), text(b"ntel", 0), text(b"ineI", 0)],
            (1, _) => [self.signature(), 1 << 16 | 8 << 8, self.bits(LEAF_1_ECX), self.bits(LEAF_1_EDX)],
            // Descriptor 0xff refers the reader to leaf 4.
            (2, _) => [0xff01, 0, 0, 0],
            (4, 0) => cache(1, 1, 8, 64),
            (4, 1) => cache(2, 1, 8, 64),
            (4, 2) => cache(3, 2, 8, 512),
            (4, 3) => cache(3, 3, 16, 8192),
            (7, 0) => [(self == Model::Max).into(), self.bits(LEAF_7_EBX), self.bits(LEAF_7_ECX), 0],
            (7, 1) => [self.bits(LEAF_7_1_EAX), 0, 0, 0],
            (0xd, _) if self >= Model::V3 => self.state_layout(subleaf),
            (0x8000_0000, _) => [0x8000_0008, 0, 0, 0],
            (0x8000_0001, _) => [0, 0, self.bits(EXTENDED_ECX), self.bits(EXTENDED_EDX)],
            (0x8000_0002..=0x8000_0004, _) => {
                let mut brand = format!("shadowemu {}", Self::NAMES[self as usize].0).into_bytes();
                brand.resize(48, 0);
                [0, 1, 2, 3].map(|word| text(&brand, (leaf - 0x8000_0002) as usize * 4 + word))
            }
            (0x8000_0006, _) => [0, 0, 256 << 16 | 6 << 12 | 64, 0],
            (0x8000_0008, _) => [48 << 8 | 46, 0, 0, 0],
            _ => [0; 4],
        }
    }
}
