//! Cranelift's settings, and the four things that we rely on beyond what its documentation promises.
//! The tests here fail if a new version changes one of them.
//!
//! 1. Regions must save no registers, and must make tail calls. Only the Winch convention does the
//!    first and only the tail convention the second, so a region is of the one and names the other in
//!    its tail calls. They agree on where one argument and one result go.
//! 2. A conditional trap is a conditional jump with a 32-bit distance, which `side_exits` redirects.
//! 3. A shuffle or a store of a constant is one instruction, which `substitute` overwrites.
//! 4. A function uses RBP only in its prologue and epilogues, which `frameless` overwrites.

pub mod frameless;
mod side_exits;
pub mod substitute;
#[cfg(test)]
mod tests;

pub use side_exits::ExitPatcher;

use cranelift_codegen::ir::types::I64;
use cranelift_codegen::ir::{AbiParam, Function, Signature};
use cranelift_codegen::isa::{self, CallConv, TargetIsa};
use cranelift_codegen::settings::{self, Configurable};
use cranelift_codegen::verifier::VerifierResult;

pub fn signature(convention: CallConv, parameters: usize, results: usize) -> Signature {
    let words = |count| vec![AbiParam::new(I64); count];
    Signature { params: words(parameters), returns: words(results), call_conv: convention }
}

/// A region takes its own guest address, and returns the one returned to.
pub fn region_signature() -> Signature {
    signature(CallConv::Winch, 1, 1)
}

pub fn tail_signature() -> Signature {
    signature(CallConv::Tail, 1, 1)
}

pub fn helper_signature() -> Signature {
    signature(CallConv::SystemV, 4, 0)
}

/// The least that shadowemu runs on, so that every host gets the same code.
pub fn target() -> isa::OwnedTargetIsa {
    let mut flags = settings::builder();
    // Tail calls need frame pointers.
    for (name, value) in [
        ("opt_level", "none"),
        ("enable_verifier", "false"),
        ("preserve_frame_pointers", "true"),
        ("unwind_info", "false"),
    ] {
        flags.set(name, value).expect("a setting that Cranelift knows");
    }
    let mut target =
        isa::lookup_by_name("x86_64-unknown-linux-gnu").expect("Cranelift is built for the host");
    for features in ["x86-64-v3", "has_avx"] {
        target.enable(features).expect("features that Cranelift knows");
    }
    target.finish(settings::Flags::new(flags)).expect("valid settings")
}

/// Runs the verifier, which would refuse a region's tail calls, as if the region had their convention.
pub fn verify(function: &Function, target: &dyn TargetIsa) -> VerifierResult<()> {
    let mut function = function.clone();
    if function.signature == region_signature() {
        function.signature = tail_signature();
    }
    cranelift_codegen::verify_function(&function, target)
}
