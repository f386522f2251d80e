//! Symbolised stack frames.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use serde::{Deserialize, Serialize};

/// The name that Valgrind's reports and suppressions give to libc's start-up code.
pub(crate) const BELOW_MAIN: &str = "(below main)";

/// Frames, innermost first. Frames below `main` belong here too: suppressions can name them.
pub type Stack = Vec<Frame>;

/// How much of a stack is needed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FrameDetail {
    Symbols,
    /// Inlined calls too, which takes the reading of DWARF.
    Lines,
}

/// One call. An inlined call is a frame of its own, with the address of the frame that holds it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Frame {
    #[serde(serialize_with = "crate::format::json::hex", deserialize_with = "crate::format::json::from_hex")]
    pub address: u64,
    /// Full path of the executable or library.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub object: Option<String>,
    /// The bytes of that path, if they are not UTF-8.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub object_bytes: Option<Vec<u8>>,
    /// The mangled name, which suppressions match.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub symbol: Option<String>,
    /// The demangled name, where it differs from `symbol`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub demangled: Option<String>,
    /// For an inlined call, the bare name in the debug info, which Valgrind's suppressions use.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub inlined_as: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub source: Option<SourceLine>,
    /// The function ran as shadowemu's own code, as `malloc` and `strlen` do.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub intercepted: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct SourceLine {
    /// With its directory, where the debug info gives one.
    pub path: String,
    /// The bytes of the path, if they are not UTF-8.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub path_bytes: Option<Vec<u8>>,
    pub line: u32,
    /// From 1, or 0 if unknown.
    #[serde(default)]
    pub column: u32,
}

impl SourceLine {
    pub(crate) fn exact_path(&self) -> &Path {
        OsStr::from_bytes(self.path_bytes.as_deref().unwrap_or(self.path.as_bytes())).as_ref()
    }

    pub(crate) fn file(&self) -> &str {
        self.path.rsplit_once('/').map_or(&self.path, |(_, file)| file)
    }

    pub(crate) fn directory(&self) -> Option<&str> {
        self.path.rsplit_once('/').map(|(directory, _)| directory)
    }
}

impl Frame {
    /// Takes the place of an empty stack, where a reader needs at least one frame.
    pub(crate) const NO_STACK: &[Self] = &[Self {
        address: 0,
        object: None,
        object_bytes: None,
        symbol: None,
        demangled: None,
        inlined_as: None,
        source: None,
        intercepted: false,
    }];

    pub(crate) fn exact_object(&self) -> Option<&Path> {
        Some(
            OsStr::from_bytes(self.object_bytes.as_deref().or(self.object.as_deref().map(str::as_bytes))?)
                .as_ref(),
        )
    }

    pub(crate) fn is_below_main(&self) -> bool {
        matches!(
            self.symbol.as_deref().and_then(|symbol| symbol.split('@').next()),
            Some(
                "__libc_start_call_main"
                    | "__libc_start_main"
                    | "__libc_start_main_impl"
                    | "libc_start_main_stage2"
                    | "generic_start_main"
                    | "_start"
            )
        )
    }

    pub(crate) fn function(&self, demangle: bool) -> Option<&str> {
        self.demangled.as_deref().filter(|_| demangle).or(self.symbol.as_deref())
    }
}

/// The frames down to `main`, or down to the first start-up frame if `main` has no symbol.
pub(crate) fn through_main(stack: &[Frame]) -> &[Frame] {
    let last =
        stack.iter().position(|frame| frame.symbol.as_deref() == Some("main") || frame.is_below_main());
    last.map_or(stack, |last| &stack[..=last])
}
