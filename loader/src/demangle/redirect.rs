//! The symbols by which a program asks to have one of its functions run in place of another.
//!
//! `I_WRAP_SONAME_FNNAME_ZU(libcZdsoZa, puts)` in `valgrind.h` makes `_vgw00000ZU_libcZdsoZa_puts`.

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Redirection {
    /// Wildcard patterns. An object with no soname goes by `NONE`.
    pub soname: String,
    pub function: String,
    /// Whether the function can go on to call the original.
    pub is_wrapper: bool,
}

impl Redirection {
    pub fn of(symbol: &[u8]) -> Option<Redirection> {
        let (&[kind, .., b'Z', encoding, b'_'], names) =
            symbol.strip_prefix(b"_vg")?.split_first_chunk::<9>()?
        else {
            return None;
        };
        let (soname, function) = str::from_utf8(names).ok()?.split_once('_')?;
        let function = match encoding {
            b'U' => function.into(),
            b'Z' => decoded(function)?,
            _ => return None,
        };
        b"wr".contains(&kind).then_some(Redirection {
            soname: decoded(soname)?,
            function,
            is_wrapper: kind == b'w',
        })
    }
}

/// `Z` and a letter stand for a character that C does not allow in a name.
fn decoded(text: &str) -> Option<String> {
    const LETTERS: &str = "apcduhsADLRPSZ";
    const MEANINGS: &[u8] = b"*+:._- @$()%/Z";
    let (mut plain, mut characters) = (String::new(), text.chars());
    while let Some(next) = characters.next() {
        plain.push(if next == 'Z' { MEANINGS[LETTERS.find(characters.next()?)?].into() } else { next });
    }
    Some(plain)
}
