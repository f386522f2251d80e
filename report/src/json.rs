//! `--json-file`: one object a line, as docs/formats.md describes.

use serde::Serializer;

/// Addresses and masks are strings, because many JSON readers round numbers beyond 53 bits.
pub(crate) fn hex<S: Serializer>(value: &u64, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_str(&format_args!("{value:#x}"))
}

pub(crate) fn optional_hex<S: Serializer>(value: &Option<u64>, serializer: S) -> Result<S::Ok, S::Error> {
    hex(&value.unwrap_or_default(), serializer)
}
