//! The families of bugs. Each writes the body of a C function of `long bad`, with `//~` marks for
//! the reports that are due if that is 1.
//!
//! Where it can, `bad` changes a size or an index and no branch. Otherwise the bug would leave
//! compiled code for a path that has never run, and only the interpreter would be tested.

mod accesses;
mod allocation;
mod buffers;
mod leaks;
mod requests;
mod undefined;

use crate::dice::Dice;

pub type Family = (&'static str, fn(&mut Dice) -> String);

/// Lists a module's families, by the names of their functions. One that is listed twice is planted twice as often.
macro_rules! families {
    ($($family:ident),* $(,)?) => {
        pub const FAMILIES: &[super::Family] = &[$((stringify!($family), $family)),*];
    };
}
use families;

pub fn all() -> impl Iterator<Item = &'static Family> + Clone {
    [
        accesses::FAMILIES,
        allocation::FAMILIES,
        buffers::FAMILIES,
        leaks::FAMILIES,
        requests::FAMILIES,
        undefined::FAMILIES,
    ]
    .into_iter()
    .flatten()
}

/// Macros in `harness.h`, and what each draws at a bad address.
const ACCESSES: [(&str, &str); 4] =
    [("LOAD", "InvalidRead"), ("TOUCH", "InvalidRead"), ("STORE", "InvalidWrite"), ("STORE", "InvalidWrite")];

/// A marked line that loads or stores a `scalar` at an address that may be invalid.
fn access(dice: &mut Dice, scalar: &str, address: &str) -> String {
    let (operation, kind) = dice.pick(ACCESSES);
    format!("{operation}({scalar}, {address}); //~ {kind}")
}
