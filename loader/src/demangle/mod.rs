//! Turns the symbols of C++ and Rust back into names.

mod expressions;
mod redirect;
mod simplify;

pub use redirect::Redirection;

use cpp_demangle::{DemangleOptions, ParseOptions, Symbol};

/// The types of ranges nest deeper than `cpp_demangle` allows by default.
const DEEPEST: u32 = 256;

/// A C++ or Rust name as the programmer wrote it. `None` if it is not mangled.
pub fn demangle(symbol: &str) -> Option<String> {
    // Rust's legacy mangling is valid C++ mangling that ends in a hash.
    let is_rust = symbol.starts_with("_R") || symbol.contains("17h");
    let as_rust =
        || rustc_demangle::try_demangle(symbol).ok().filter(|_| is_rust).map(|name| format!("{name:#}"));
    let simplified = || simplify::readings(symbol).find_map(|simple| as_cpp(&simple));
    // `cpp_demangle` would drop the first parameter of a constructor that is a template.
    let may_be_constructor = ["C1I", "C2I", "C3I", "C4I"].iter().any(|mark| symbol.contains(mark));
    (as_rust().or_else(|| may_be_constructor.then(simplified)?))
        .or_else(|| as_cpp(symbol))
        .or_else(simplified)
}

fn as_cpp(symbol: &str) -> Option<String> {
    let symbol = Some(symbol).filter(|symbol| symbol.starts_with("_Z"))?;
    let parsed = Symbol::new_with_options(symbol, &ParseOptions::default().recursion_limit(DEEPEST)).ok()?;
    parsed.demangle_with_options(&DemangleOptions::default().recursion_limit(DEEPEST)).ok()
}
