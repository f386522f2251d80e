//! No damage to an ELF file may make the loader panic or hang.

use std::process::Command;

use loader::{FrameState, Objects, SymbolKind};

const SOURCE: &str = "
    struct node { struct node *next; int flags : 3; union { long whole; char parts[2][3]; }; } head;
    static inline int peek(struct node *node) { return node->parts[1][2]; }
    int walk(struct node *start) { struct node copy = *start; return peek(&copy) + head.flags; }
";
const BASE: u64 = 0x1000_0000;

/// Asks every question about every function, and returns the names in the answers.
fn interrogate(objects: &mut Objects, path: &std::path::Path, code_offset: u64) -> Vec<String> {
    let Some(object) = objects.map_code(path, path, code_offset, BASE) else { return Vec::new() };
    let mut names = Vec::new();
    for function in object.symbols().filter(|symbol| symbol.kind == SymbolKind::Function) {
        let address = function.address.wrapping_add(function.size / 2);
        names.extend(object.calls(address).into_iter().filter_map(|call| call.function));
        names.extend(object.symbol_at(address).map(|symbol| String::from_utf8_lossy(symbol.name()).into()));
        names.extend(object.frame_rule(address).map(|rule| format!("{rule:?}")));
        let function = object.function(address);
        let frame = FrameState {
            function,
            linked: address.wrapping_sub(object.bias),
            bias: object.bias,
            address: Some(BASE),
            register: &|_| Some(BASE),
            thread_locals: None,
            memory: None,
        };
        let locals = function.map_or(&[][..], |function| &function.variables);
        for variable in locals.iter().chain(object.globals(address)) {
            let (name, of_type) = (variable.name, variable.of_type);
            let pieces = [variable.pieces(&frame), variable.pieces_anywhere(&frame)].concat();
            names.extend(pieces.iter().map(|piece| format!("{name} has bits {:?}", piece.bits)));
            names.extend(
                of_type.nested_members().filter_map(|member| Some(format!("{name}.{}", member.name?))),
            );
            names.extend(of_type.name());
            names.extend(of_type.alignment().map(|alignment| format!("{name} is aligned to {alignment}")));
            names.extend(variable.declared().map(|line| line.path));
        }
    }
    names
}

#[test]
fn damaged_files_are_survived() {
    let directory = tempfile::tempdir().unwrap();
    std::fs::write(directory.path().join("sample.c"), SOURCE).unwrap();
    let arguments = [
        "-g",
        "-shared",
        "-fPIC",
        "-nostdlib",
        "-Wl,-z,noseparate-code,-z,norelro",
        "sample.c",
        "-o",
        "sample",
    ];
    assert!(Command::new("cc").args(arguments).current_dir(&directory).status().unwrap().success());
    let path = directory.path().join("sample");
    let intact = std::fs::read(&path).unwrap();
    let names = interrogate(&mut Objects::new(Default::default()), &path, 0);
    for expected in [
        "walk",
        "copy.whole",
        "head.whole",
        "node *",
        "copy has bits 0..192",
        "head is aligned to 8",
        "FromRbp(16)",
    ] {
        assert!(names.iter().any(|name| name == expected), "{expected} is not among {names:?}");
    }

    let mut random = fastrand::Rng::with_seed(1);
    for round in 0..3000 {
        let mut bytes = intact.clone();
        for _ in 0..random.usize(1..12) {
            bytes[random.usize(..intact.len())] = [0, 0xff, random.u8(..)][random.usize(..3)];
        }
        let path = directory.path().join(round.to_string());
        std::fs::write(&path, bytes).unwrap();
        interrogate(&mut Objects::new(Default::default()), &path, 0);
    }
}
