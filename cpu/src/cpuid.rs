//! What `cpuid` and `xgetbv` answer: the same on every host.

/// The processor that the guest is shown.
#[derive(Clone, Copy, Default, PartialEq, Eq, Debug)]
pub enum Model {
    #[default]
    V3,
}

impl Model {
    /// The state components that `xsave` handles: x87, SSE and AVX.
    pub fn xcr0(self) -> u64 {
        7
    }

    /// EAX, EBX, ECX and EDX.
    pub fn cpuid(self, leaf: u32, subleaf: u32) -> [u32; 4] {
        let bits = |numbers: &[u32]| numbers.iter().fold(0, |all, number| all | 1 << number);
        let text = |text: &[u8], word: usize| u32::from_le_bytes(text.as_chunks().0[word]);
        // Ways, sets and the level of a cache with 64-byte lines, in leaf 4's encoding.
        let cache = |kind: u32, level: u32, ways: u32, sets: u32| {
            [0x100 | level << 5 | kind, (ways - 1) << 22 | 63, sets - 1, 0]
        };
        match (leaf, subleaf) {
            (0, _) => [0xd, text(b"Genu", 0), text(b"ntel", 0), text(b"ineI", 0)],
            (1, _) => [
                0x306d4,
                1 << 16 | 8 << 8,
                // SSE3, PCLMULQDQ, SSSE3, FMA, CX16, SSE4.1, SSE4.2, MOVBE, POPCNT, AES, XSAVE,
                // OSXSAVE, AVX, F16C, RDRAND
                bits(&[0, 1, 9, 12, 13, 19, 20, 22, 23, 25, 26, 27, 28, 29, 30]),
                // FPU, TSC, CX8, CMOV, CLFSH, MMX, FXSR, SSE, SSE2
                bits(&[0, 4, 8, 15, 19, 23, 24, 25, 26]),
            ],
            // Descriptor 0xff refers the reader to leaf 4.
            (2, _) => [0xff01, 0, 0, 0],
            (4, 0) => cache(1, 1, 8, 64),
            (4, 1) => cache(2, 1, 8, 64),
            (4, 2) => cache(3, 2, 8, 512),
            (4, 3) => cache(3, 3, 16, 8192),
            // FSGSBASE, BMI1, AVX2, BMI2, ERMS, RDSEED, ADX
            (7, 0) => [0, bits(&[0, 3, 5, 8, 9, 18, 19]), 0, 0],
            (0xd, 0) => [self.xcr0() as u32, 832, 832, 0],
            (0xd, 2) => [256, 576, 0, 0],
            (0x8000_0000, _) => [0x8000_0008, 0, 0, 0],
            // LAHF, LZCNT, PREFETCHW; SYSCALL, NX, RDTSCP, long mode
            (0x8000_0001, _) => [0, 0, bits(&[0, 5, 8]), bits(&[11, 20, 27, 29])],
            (0x8000_0002..=0x8000_0004, _) => {
                let mut brand = [0; 48];
                brand[..19].copy_from_slice(b"shadowemu x86-64-v3");
                [0, 1, 2, 3].map(|word| text(&brand, (leaf - 0x8000_0002) as usize * 4 + word))
            }
            (0x8000_0006, _) => [0, 0, 256 << 16 | 6 << 12 | 64, 0],
            (0x8000_0008, _) => [48 << 8 | 46, 0, 0, 0],
            _ => [0; 4],
        }
    }
}
