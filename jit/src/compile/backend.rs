//! Drives Cranelift.

use super::Stubs;
use super::emit::Emitter;
use super::vector::substitute::SUBSTITUTE;

use crate::host::memory::{CodeEditor, CodeMemory};
use crate::region::Region;
use crate::site::Sites;

use cranelift_codegen::ir::types::I64;
use cranelift_codegen::ir::{AbiParam, InstBuilder, Signature};
use cranelift_codegen::isa::CallConv;
use cranelift_codegen::settings::{self, Configurable};
use cranelift_codegen::{Context, isa};
use cranelift_jit::{JITBuilder, JITModule};
use cranelift_module::{FuncId, Module, ModuleError, default_libcall_names};
use std::ops::Range;

pub struct Compiled {
    pub code: Range<u64>,
    pub sites: Sites,
}

pub struct Compiler {
    module: JITModule,
    context: Context,
    unpublished: CodeEditor,

    helper: FuncId,
}

pub fn signature(convention: CallConv, parameters: usize, results: usize) -> Signature {
    let words = |count| vec![AbiParam::new(I64); count];
    Signature { params: words(parameters), returns: words(results), call_conv: convention }
}

/// This convention has the callee save no registers, which is what a region's callers expect.
fn region_signature() -> Signature {
    signature(CallConv::Winch, 1, 1)
}

/// Cranelift wants its own convention named in a tail call. With one argument and one result, it
/// differs from that of regions only in saving registers.
fn tail_signature() -> Signature {
    signature(CallConv::Tail, 1, 1)
}

fn helper_signature() -> Signature {
    signature(CallConv::SystemV, 4, 0)
}

fn host_isa() -> isa::OwnedTargetIsa {
    let mut flags = settings::builder();

    // Tail calls need frame pointers, and so does leaving a frame from the trap handler.
    for (name, value) in [
        ("opt_level", "none"),
        ("enable_verifier", "false"),
        ("preserve_frame_pointers", "true"),
        ("unwind_info", "false"),
    ] {
        flags.set(name, value).expect("a setting that Cranelift knows");
    }
    cranelift_native::builder()
        .expect("an x86-64 host")
        .finish(settings::Flags::new(flags))
        .expect("valid settings")
}

fn define(module: &mut JITModule, context: &mut Context) -> Result<FuncId, Box<ModuleError>> {
    if cfg!(debug_assertions) {
        let mut function = context.func.clone();
        if function.signature == region_signature() {
            function.signature = tail_signature();
        }
        cranelift_codegen::verify_function(&function, module.isa())
            .map_err(|errors| ModuleError::Compilation(errors.into()))?;
    }
    let id = module.declare_anonymous_function(&context.func.signature)?;
    module.define_function(id, context)?;
    module.finalize_definitions()?;
    Ok(id)
}

/// Calls the function in its last argument with the others, and keeps every register.
fn define_helper_stub(module: &mut JITModule) -> FuncId {
    let mut context = module.make_context();
    context.func.signature = signature(CallConv::PreserveAll, 5, 0);
    let called = context.func.import_signature(helper_signature());
    let mut x = Emitter::new(&mut context.func);
    let block = x.new_block(false);
    let [arguments @ .., function] = [(); 5].map(|()| x.parameter(block, I64));
    x.switch_to(block);
    x.ins().call_indirect(called, function, &arguments);
    x.ins().return_(&[]);
    define(module, &mut context).expect("the stub fits and is valid")
}

impl Compiler {
    pub fn new(memory: CodeMemory) -> Compiler {
        let mut builder = JITBuilder::with_isa(host_isa(), default_libcall_names());
        let unpublished = memory.editor();
        builder.memory_provider(Box::new(memory));
        let mut module = JITModule::new(builder);
        let helper = define_helper_stub(&mut module);
        Compiler { context: module.make_context(), module, unpublished, helper }
    }

    /// Gives `None` if the code cache is full.
    pub fn compile(&mut self, region: &Region, number: u32) -> Option<Compiled> {
        self.module.clear_context(&mut self.context);
        let function = &mut self.context.func;
        function.signature = region_signature();
        let helper = self.module.declare_func_in_func(self.helper, function);
        let [signature, tail_signature, helper_signature] =
            [region_signature(), tail_signature(), helper_signature()]
                .map(|signature| function.import_signature(signature));
        let stubs = Stubs { signature, tail_signature, helper_signature, helper };
        let (mut sites, substitutes) = super::lower(function, region, number, stubs);
        let id = match define(&mut self.module, &mut self.context).map_err(|error| *error) {
            Ok(id) => id,
            Err(ModuleError::Allocation { .. }) => return None,
            Err(error) => panic!("cannot compile the code at {:#x}: {error:?}", region.nodes[0].block.start),
        };
        let buffer = &self.context.compiled_code().expect("it was just compiled").buffer;
        let start = self.module.get_finalized_function(id) as u64;
        let mut site = 0;
        for range in buffer.get_srclocs_sorted().iter().filter(|range| !range.loc.is_default()) {
            let mut location = range.loc;
            if let Some(number) = location.bits().checked_sub(SUBSTITUTE) {
                location = substitutes[number as usize].site;
                let code = start + u64::from(range.start)..start + u64::from(range.end);
                self.unpublished.edit(code, |code| substitutes[number as usize].apply(code));
            }
            if !location.is_default() && std::mem::replace(&mut site, location.bits() + 1) != site {
                sites.by_offset.push((range.start, location.bits()));
            }
        }
        sites.by_offset.shrink_to_fit();
        sites.sites.shrink_to_fit();
        sites.exits.shrink_to_fit();
        sites.fixups.shrink_to_fit();
        Some(Compiled { code: start..start + u64::from(buffer.total_size()), sites })
    }
}
