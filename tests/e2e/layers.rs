//! Imports run one way through the crates whose `lib.rs` lists their modules in layers.

use std::path::{Path, PathBuf};

crate::trials! {
    the_engine_imports_one_way,
    the_machine_imports_one_way,
}

fn files_under(path: &Path) -> Vec<PathBuf> {
    match std::fs::read_dir(path) {
        Ok(entries) => entries.flat_map(|entry| files_under(&entry.unwrap().path())).collect(),
        Err(_) => vec![path.into()],
    }
}

/// The first table in a crate's `lib.rs` has a row for each layer, from the top down.
fn check_layers(name: &str) {
    let source = Path::new(env!("CARGO_MANIFEST_DIR")).join(name).join("src");
    let root = std::fs::read_to_string(source.join("lib.rs")).unwrap();
    let first_cells = root.lines().filter_map(|line| line.strip_prefix("//! | `")?.split(" |").next());
    let layers: Vec<Vec<&str>> =
        first_cells.map(|cell| cell.split(", ").map(|module| module.trim_matches('`')).collect()).collect();
    let row_of = |module: &str| layers.iter().position(|layer| layer.contains(&module));
    for file in files_under(&source).into_iter().filter(|file| !file.ends_with("src/lib.rs")) {
        let first = file.strip_prefix(&source).unwrap().iter().next().unwrap();
        let own = first.to_str().unwrap().trim_end_matches(".rs");
        let own_row = row_of(own).unwrap_or_else(|| panic!("{name}'s table lacks {own}"));
        for path in std::fs::read_to_string(&file).unwrap().split("crate::").skip(1) {
            let used = path.split(|letter: char| !letter.is_alphanumeric() && letter != '_').next().unwrap();
            let is_allowed = used == own || row_of(used).is_none_or(|row| row > own_row);
            assert!(is_allowed, "{} imports from {used}, which is not below it", file.display());
        }
    }
}

fn the_engine_imports_one_way() {
    check_layers("jit");
}

fn the_machine_imports_one_way() {
    check_layers("machine");
}
