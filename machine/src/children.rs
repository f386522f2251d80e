//! `--trace-children`: a traced `exec` starts shadowemu again, with the same options.

use std::ffi::{OsStr, OsString};
use std::path::Path;

use wildmatch::WildMatch;

use crate::Options;

/// shadowemu's own argument vector for an `exec` of `path`, or `None` if it is to run natively.
pub fn traced_command(
    options: &Options,
    path: &Path,
    arguments: &[OsString],
    closes_xml: bool,
) -> Option<Vec<OsString>> {
    let children = &options.children;
    let is_among = |patterns: &[String], word: &OsStr| {
        patterns.iter().any(|pattern| WildMatch::new(pattern).matches(&word.to_string_lossy()))
    };
    let rest = arguments.iter().skip(1);
    if !children.trace
        || is_among(&children.skip, path.as_os_str())
        || rest.clone().any(|argument| is_among(&children.skip_by_argument, argument))
    {
        return None;
    }
    let option = |name: &str, value: &OsStr| [name.as_ref(), value].join(OsStr::new("="));
    let mut command = vec![options.tool_name.clone()];
    command.extend_from_slice(&options.tool_arguments);
    command.push(option("--traced-from", options.report.directory.as_os_str()));
    command.extend(arguments.first().map(|name| option("--traced-name", name)));
    command.extend(closes_xml.then(|| "--traced-closes-xml".into()));
    // `exec` does not search PATH, which shadowemu would do for a bare name.
    let is_bare = !path.as_os_str().as_encoded_bytes().contains(&b'/');
    command.extend(["--".into(), if is_bare { Path::new(".").join(path).into() } else { path.into() }]);
    command.extend(rest.cloned());
    Some(command)
}
