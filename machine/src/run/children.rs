//! `--trace-children`: a traced `exec` starts shadowemu again, with the same options.

use std::ffi::{OsStr, OsString};
use std::path::Path;

use wildmatch::WildMatch;

use crate::Options;
use crate::options::ChildOptions;

impl ChildOptions {
    /// Whether a program that a checked one starts is checked too. `arguments` come after its name.
    pub fn checks(&self, path: &OsStr, arguments: &[OsString]) -> bool {
        let is_among = |patterns: &[String], word: &OsStr| {
            patterns.iter().any(|pattern| WildMatch::new(pattern).matches(&word.to_string_lossy()))
        };
        self.trace
            && !is_among(&self.skip, path)
            && !arguments.iter().any(|word| is_among(&self.skip_by_argument, word))
    }
}

/// shadowemu's own argument vector for an `exec` of `path`, or `None` if it is to run natively.
pub fn traced_command(
    options: &Options,
    path: &Path,
    arguments: &[OsString],
    closes_xml: bool,
) -> Option<Vec<OsString>> {
    let rest = arguments.get(1..).unwrap_or_default();
    let is_checked = options.is_checked && options.children.checks(path.as_os_str(), rest);
    if !is_checked && !options.children.follows_all {
        return None;
    }
    let option = |name: &str, value: &OsStr| [name.as_ref(), value].join(OsStr::new("="));
    let mut command = vec![options.tool_name.clone()];
    command.extend_from_slice(&options.tool_arguments);
    command.push(option("--traced-from", options.report.directory.as_os_str()));
    command.extend(arguments.first().map(|name| option("--traced-name", name)));
    if options.report.keeps_findings() {
        let ancestry = options.report.ancestry.through(&super::texts(&options.command));
        command.push(option("--traced-ancestry", ancestry.to_json().as_ref()));
    }
    command.extend(closes_xml.then(|| "--traced-closes-xml".into()));
    command.extend((!is_checked).then(|| "--traced-unchecked".into()));
    // `exec` does not search PATH, which shadowemu would do for a bare name.
    let is_bare = !path.as_os_str().as_encoded_bytes().contains(&b'/');
    command.extend(["--".into(), if is_bare { Path::new(".").join(path).into() } else { path.into() }]);
    command.extend(rest.iter().cloned());
    Some(command)
}
