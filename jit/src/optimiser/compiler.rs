//! Drives Cranelift.

use super::cranelift::frameless;
use super::cranelift::substitute::SUBSTITUTE;
use super::cranelift::{helper_signature, region_signature, signature, tail_signature, target, verify};
use super::deopt::DeoptTable;
use super::emit::Imports;
use super::flow;
use super::region::Region;
use crate::host::memory::{CodeEditor, CodeMemory};
use crate::host::routines::Linker;
use crate::host::tables::{ARRIVAL, Link};
use cranelift_codegen::cursor::{Cursor, FuncCursor};
use cranelift_codegen::ir::types::I64;
use cranelift_codegen::ir::{ExtFuncData, InstBuilder};
use cranelift_codegen::isa::CallConv;
use cranelift_codegen::{Context, FinalizedMachReloc};
use cranelift_jit::{JITBuilder, JITModule};
use cranelift_module::{FuncId, Linkage, Module, ModuleError, default_libcall_names};
use iced_x86::Encoder;
use std::ops::Range;

pub struct Compiled {
    pub code: Range<u64>,
    pub deopts: DeoptTable,
    /// These must be aimed before the code runs.
    pub links: Vec<Link>,
}

pub struct Compiler {
    module: JITModule,
    context: Context,
    unpublished: CodeEditor,
    linker: Linker,
    helper: FuncId,
}

/// Under `perf record`, cranelift-jit adds to the perf map too, and would hide our names with its own.
fn define(
    module: &mut JITModule,
    context: &mut Context,
    name: Option<String>,
) -> Result<FuncId, Box<ModuleError>> {
    if cfg!(debug_assertions) {
        verify(&context.func, module.isa()).map_err(|errors| ModuleError::Compilation(errors.into()))?;
    }
    let id = match name {
        Some(name) => module.declare_function(&name, Linkage::Local, &context.func.signature)?,
        None => module.declare_anonymous_function(&context.func.signature)?,
    };
    module.define_function(id, context)?;
    module.finalize_definitions()?;
    Ok(id)
}

/// Calls the function in its last argument with the others, and keeps every register.
fn define_helper_stub(module: &mut JITModule) -> FuncId {
    let mut context = module.make_context();
    context.func.signature = signature(CallConv::PreserveAll, 5, 0);
    let called = context.func.import_signature(helper_signature());
    let mut x = FuncCursor::new(&mut context.func);
    let block = x.func.dfg.make_block();
    let [arguments @ .., function] = [(); 5].map(|()| x.func.dfg.append_block_param(block, I64));
    x.insert_block(block);
    x.ins().call_indirect(called, function, &arguments);
    x.ins().return_(&[]);
    define(module, &mut context, None).expect("the stub fits and is valid")
}

impl Compiler {
    pub fn new(memory: CodeMemory, linker: Linker) -> Compiler {
        let mut builder = JITBuilder::with_isa(target(), default_libcall_names());
        let unpublished = memory.editor();
        builder.memory_provider(Box::new(memory));
        let mut module = JITModule::new(builder);
        let helper = define_helper_stub(&mut module);
        Compiler { context: module.make_context(), module, unpublished, linker, helper }
    }

    /// Gives `None` if the code cache is full.
    pub fn compile(&mut self, region: &Region, number: u32, name: Option<String>) -> Option<Compiled> {
        self.module.clear_context(&mut self.context);
        let function = &mut self.context.func;
        function.signature = region_signature();
        let helper = self.module.declare_func_in_func(self.helper, function);
        let [signature, tail_signature, helper_signature] =
            [region_signature(), tail_signature(), helper_signature()]
                .map(|signature| function.import_signature(signature));
        let stand_in = function.dfg.ext_funcs[helper].clone();
        let [linked, tail_linked] = [signature, tail_signature]
            .map(|signature| function.import_function(ExtFuncData { signature, ..stand_in.clone() }));
        let linker = self.linker;
        let imports =
            Imports { signature, tail_signature, helper_signature, helper, linked, tail_linked, linker };
        let (mut deopts, substitutes) = flow::build(function, region, number, imports);
        let name = name.map(|name| format!("{name}, region {}", number + 1));
        let id = match define(&mut self.module, &mut self.context, name).map_err(|error| *error) {
            Ok(id) => id,
            Err(ModuleError::Allocation { .. }) => return None,
            Err(error) => panic!("cannot compile the code at {:#x}: {error:?}", region.nodes[0].block.start),
        };
        let buffer = &self.context.compiled_code().expect("it was just compiled").buffer;
        let start = self.module.get_finalized_function(id) as u64;
        let (mut last, mut encoder) = (None, Encoder::new(64));
        self.unpublished.edit(start..start + u64::from(buffer.total_size()), |code| {
            frameless::replace_prologue(code);
            for access in buffer.traps().iter().filter(|trap| trap.code == frameless::FIELD) {
                frameless::rebase(&mut code[access.offset as usize..], &mut encoder);
            }
        });
        deopts.frame_bytes = buffer.frame_layout().expect("x86-64 code has one").frame_to_fp_offset + 8;
        let link_at = |relocation: &FinalizedMachReloc| {
            let ranges = buffer.get_srclocs_sorted();
            let range = ranges.get(ranges.partition_point(|range| range.end <= relocation.offset))?;
            let slot = substitutes.get(range.loc.bits().checked_sub(SUBSTITUTE)? as usize)?.link?;
            let end = start + u64::from(relocation.offset) + 4;
            (range.start <= relocation.offset).then_some(Link { end, slot, field: ARRIVAL })
        };
        let links = buffer.relocs().iter().filter_map(link_at).collect();
        for range in buffer.get_srclocs_sorted().iter().filter(|range| !range.loc.is_default()) {
            let mut location = range.loc;
            if let Some(number) = location.bits().checked_sub(SUBSTITUTE) {
                location = substitutes[number as usize].location;
                let code = start + u64::from(range.start)..start + u64::from(range.end);
                self.unpublished.edit(code, |code| substitutes[number as usize].apply(code, &mut encoder));
            }
            if !location.is_default() && last.replace(location) != Some(location) {
                deopts.by_offset.push((range.start, location.bits()));
            }
        }
        deopts.by_offset.shrink_to_fit();
        deopts.points.shrink_to_fit();
        deopts.exits.shrink_to_fit();
        deopts.fixups.shrink_to_fit();
        deopts.defined.shrink_to_fit();
        deopts.text_bytes = buffer.get_srclocs_sorted().last().map_or(0, |range| range.end.into());
        Some(Compiled { code: start..start + u64::from(buffer.total_size()), deopts, links })
    }
}
