use super::*;
use cranelift_codegen::Context;
use cranelift_codegen::cursor::{Cursor, FuncCursor};
use cranelift_codegen::ir::types::I8X16;
use cranelift_codegen::ir::{ConstantData, InstBuilder, MemFlagsData, TrapCode, Value};

/// The instructions of a region whose body is given its argument.
fn compile(body: impl FnOnce(&mut FuncCursor, Value)) -> Vec<String> {
    let mut context = Context::new();
    context.func.signature = region_signature();
    let mut cursor = FuncCursor::new(&mut context.func);
    let block = cursor.func.dfg.make_block();
    let argument = cursor.func.dfg.append_block_param(block, I64);
    cursor.insert_block(block);
    body(&mut cursor, argument);
    verify(&context.func, &*target()).unwrap();
    let code = context.compile(&*target(), &mut Default::default()).unwrap().code_buffer();
    let mut at = 0;
    let next = || cpu::lift::disassemble(at as u64, &code[at..]).inspect(|(_, length)| at += length);
    std::iter::from_fn(next).map(|(text, _)| text).collect()
}

#[test]
fn a_region_takes_rdi_gives_rax_and_saves_only_rbp() {
    let code = compile(|x, argument| {
        let loaded: Vec<_> =
            (0..13).map(|at| x.ins().load(I64, MemFlagsData::new(), argument, 8 * at)).collect();
        loaded.iter().for_each(|&value| _ = x.ins().store(MemFlagsData::new(), value, argument, 0));
        x.ins().return_(&[argument]);
    });
    assert_eq!(code[..2], ["push rbp", "mov rbp,rsp"]);
    assert!(code.iter().any(|text| text.starts_with("mov rbx,[r")), "{code:#?}");
    assert!(!code.iter().any(|text| text.contains("[rsp") || text.starts_with("push rbx")), "{code:#?}");
    assert!(code.contains(&"mov rax,rdi".into()), "{code:#?}");
    assert_eq!(code[code.len() - 2..], ["pop rbp", "ret"]);
}

#[test]
fn a_tail_call_drops_the_frame_and_passes_rdi() {
    let code = compile(|x, argument| {
        let (signature, next) = (x.func.import_signature(tail_signature()), x.ins().iconst(I64, 7));
        x.ins().return_call_indirect(signature, argument, &[next]);
    });
    assert!(code.contains(&"mov edi,7".into()), "{code:#?}");
    assert_eq!(code[code.len() - 2], "pop rbp");
    assert!(code[code.len() - 1].starts_with("jmp r"), "{code:#?}");
}

#[test]
fn a_trap_is_one_long_jump_out_of_line() {
    let code = compile(|x, argument| {
        x.ins().trapnz(argument, TrapCode::unwrap_user(1));
        x.ins().return_(&[argument]);
    });
    assert_eq!(code.iter().filter(|text| text.starts_with("jne 0")).count(), 1, "{code:#?}");
    assert_eq!(code[code.len() - 2..], ["ret", "ud2"]);
}

#[test]
fn each_placeholder_is_one_instruction() {
    let code = compile(|x, argument| {
        let [a, b] = [0, 16].map(|at| x.ins().load(I8X16, MemFlagsData::new(), argument, at));
        let (looked_up, down_by_one) = (x.ins().x86_pshufb(a, b), ConstantData::from_iter(1..17));
        let mask = x.func.dfg.immediates.push(down_by_one);
        let (shuffled, zero) = (x.ins().shuffle(looked_up, b, mask), x.ins().iconst(I64, 0));
        x.ins().store(MemFlagsData::new(), shuffled, argument, 0);
        x.ins().store(MemFlagsData::new(), zero, argument, 0);
        x.ins().return_(&[argument]);
    });
    for start in ["vpshufb", "vpalignr", "mov qword ptr [rdi],0"] {
        assert_eq!(code.iter().filter(|text| text.starts_with(start)).count(), 1, "{code:#?}");
    }
}

#[test]
fn only_the_ends_of_a_frame_use_rbp() {
    let code = compile(|x, argument| {
        let loaded: Vec<_> =
            (0..20).map(|at| x.ins().load(I64, MemFlagsData::new(), argument, 8 * at)).collect();
        loaded.iter().for_each(|&value| _ = x.ins().store(MemFlagsData::new(), value, argument, 0));
        let signature = x.func.import_signature(tail_signature());
        x.ins().return_call_indirect(signature, argument, &[argument]);
    });
    let with_rbp: Vec<_> = code.iter().filter(|text| text.contains("rbp")).collect();
    assert_eq!(with_rbp, ["push rbp", "mov rbp,rsp", "mov rsp,rbp", "pop rbp"]);
    // The spills' room is given back without the frame pointer's help.
    assert!(code[2].starts_with("sub rsp,"), "{code:#?}");
    assert_eq!(code[code.len() - 4], code[2].replace("sub", "add"));
}
