//! Symbolised stack frames.

use serde::Serialize;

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
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Frame {
    #[serde(serialize_with = "crate::format::json::hex")]
    pub address: u64,
    /// Full path of the executable or library.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub object: Option<String>,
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

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct SourceLine {
    /// With its directory, where the debug info gives one.
    pub path: String,
    pub line: u32,
    /// From 1, or 0 if unknown.
    pub column: u32,
}

impl SourceLine {
    pub(crate) fn file(&self) -> &str {
        self.path.rsplit_once('/').map_or(&self.path, |(_, file)| file)
    }

    pub(crate) fn directory(&self) -> Option<&str> {
        self.path.rsplit_once('/').map(|(directory, _)| directory)
    }
}

impl Frame {
    /// Stands in for an empty stack, where a reader needs at least one frame.
    pub(crate) const NO_STACK: &[Self] = &[Self {
        address: 0,
        object: None,
        symbol: None,
        demangled: None,
        inlined_as: None,
        source: None,
        intercepted: false,
    }];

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
