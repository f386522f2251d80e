//! The encoding forms that the emulator claims, from iced-x86's tables.

use crate::program::Program;
use cpu::ir::{Exit, Trap};
use cpu::lift::{LiftOptions, Lifter};
use iced_x86::CpuidFeature::{self, *};
use iced_x86::{Code, Mnemonic};
use libtest_mimic::Failed;
use std::arch::x86_64::__cpuid_count;

/// The leaf, the subleaf, the register (EAX to EDX) and the bit by which `cpuid` shows a feature.
type CpuidBit = (u32, u32, usize, u32);

/// What every host that can run the emulator has.
#[rustfmt::skip]
const BASELINE: &[CpuidFeature] = &[
    INTEL8086, INTEL186, INTEL286, INTEL386, INTEL486, X64, CMOV, CX8, CMPXCHG16B, CPUID, MULTIBYTENOP, PAUSE,
    SYSCALL, TSC, RDTSCP, CLFSH, FPU, FPU287, FPU387, MMX, FXSR, XSAVE, XSAVEOPT, SSE, SSE2, SSE3, SSSE3, SSE4_1,
    SSE4_2, POPCNT, AVX, AVX2, FMA, F16C, BMI1, BMI2, LZCNT, MOVBE, AES, PCLMULQDQ, RDRAND, FSGSBASE, PREFETCHW,
    CET_IBT,
];

const OPTIONAL: &[(CpuidFeature, CpuidBit)] = &[
    (ADX, (7, 0, 1, 19)),
    (RDSEED, (7, 0, 1, 18)),
    (CLFLUSHOPT, (7, 0, 1, 23)),
    (CLWB, (7, 0, 1, 24)),
    (RDPID, (7, 0, 2, 22)),
    (XSAVEC, (0xd, 1, 0, 1)),
];

/// Those whose results are saved too.
const VECTOR_EXTENSIONS: &[(CpuidFeature, CpuidBit)] = &[
    (AVX512F, (7, 0, 1, 16)),
    (AVX512DQ, (7, 0, 1, 17)),
    (AVX512_IFMA, (7, 0, 1, 21)),
    (AVX512CD, (7, 0, 1, 28)),
    (SHA, (7, 0, 1, 29)),
    (AVX512BW, (7, 0, 1, 30)),
    (AVX512VL, (7, 0, 1, 31)),
    (AVX512_VBMI, (7, 0, 2, 1)),
    (AVX512_VBMI2, (7, 0, 2, 6)),
    (GFNI, (7, 0, 2, 8)),
    (VAES, (7, 0, 2, 9)),
    (VPCLMULQDQ, (7, 0, 2, 10)),
    (AVX512_VNNI, (7, 0, 2, 11)),
    (AVX512_BITALG, (7, 0, 2, 12)),
    (AVX512_VPOPCNTDQ, (7, 0, 2, 14)),
    (AVX_VNNI, (7, 1, 0, 4)),
    (AVX512_BF16, (7, 1, 0, 5)),
    (SSE4A, (0x8000_0001, 0, 2, 6)),
];

pub fn is_vector_extension(form: Code) -> bool {
    VECTOR_EXTENSIONS.iter().any(|row| form.cpuid_features().contains(&row.0))
}

fn is_claimed(form: Code) -> bool {
    let (table, claims) = (form.op_code(), |feature: &CpuidFeature| {
        BASELINE.contains(feature) || OPTIONAL.iter().chain(VECTOR_EXTENSIONS).any(|row| row.0 == *feature)
    });
    // A form with `fwait` is two instructions, and vendors disagree about 16-bit branches.
    table.is_instruction()
        && table.mode64()
        && table.intel_decoder64()
        && table.decoder_option() == 0
        && !table.fwait()
        && form.cpuid_features().iter().all(claims)
}

/// The forms whose names start with one of the comma-separated `prefixes`, after any `VEX_` or `EVEX_`.
pub fn chosen(prefixes: &str) -> Vec<Code> {
    let is_chosen = |form: &Code| {
        let name = format!("{form:?}");
        let bare = name.trim_start_matches("EVEX_").trim_start_matches("VEX_");
        prefixes.split(',').any(|prefix| name.starts_with(prefix) || bare.starts_with(prefix))
    };
    Code::values().filter(|&form| is_claimed(form)).filter(is_chosen).collect()
}

/// Whether the host can run the form, as every other host would.
pub fn runs_on_host(form: Code) -> bool {
    // Hypervisors make `cpuid` slow.
    static ABSENT: std::sync::LazyLock<Vec<CpuidFeature>> = std::sync::LazyLock::new(|| {
        let has = |(leaf, subleaf, register, bit): CpuidBit| {
            let answer = __cpuid_count(leaf, subleaf);
            [answer.eax, answer.ebx, answer.ecx, answer.edx][register] >> bit & 1 != 0
        };
        OPTIONAL.iter().chain(VECTOR_EXTENSIONS).filter(|row| !has(row.1)).map(|row| row.0).collect()
    });
    use Mnemonic::{Sgdt, Sidt, Sldt, Smsw, Str, Syscall};
    let is_the_kernels = matches!(form.mnemonic(), Syscall | Sgdt | Sidt | Sldt | Str | Smsw);
    // AMD's processors have no far pointers of 64 bits, and no prefetch of a register.
    let is_intels = !form.op_code().amd_decoder64() || format!("{form:?}").ends_with("_0F0D");
    !is_the_kernels && !is_intels && !form.cpuid_features().iter().any(|feature| ABSENT.contains(feature))
}

pub fn all_are_lifted() -> Result<(), Failed> {
    let (mut lifter, rng, forms) = (Lifter::default(), &mut fastrand::Rng::with_seed(1), chosen(""));
    print!("{} forms: ", forms.len());
    let is_missing = |&form: &Code| {
        let options = LiftOptions { max_instructions: 1, volatile: false };
        (0..8).any(|_| {
            lifter.lift(0, &Program::single(form, rng).code, options).exit == Exit::Trap(Trap::Unsupported)
        })
    };
    let missing: Vec<_> = forms.into_iter().filter(is_missing).collect();
    if missing.is_empty() { Ok(()) } else { Err(format!("{} not lifted: {missing:?}", missing.len()).into()) }
}
