//! Tests that need outside tools.

use libtest_mimic::Trial;

/// A test that needs outside `tools`. Without one of them it shows as ignored, except in CI, where it fails.
pub fn trial(name: String, tools: Vec<&str>, test: impl FnOnce() + Send + 'static) -> Trial {
    let missing = tools.into_iter().find(|tool| !is_installed(tool)).map(|tool| format!("needs {tool}"));
    let is_skipped = missing.is_some() && std::env::var_os("CI").is_none();
    let kind = missing.clone().unwrap_or_default();
    let run = move || missing.map_or(Ok(()), |missing| Err(missing.into())).map(|()| test());
    Trial::test(name, run).with_kind(kind).with_ignored_flag(is_skipped)
}

/// `tool` is a program, or a library written as `-lNAME`.
fn is_installed(tool: &str) -> bool {
    if let Some(library) = tool.strip_prefix("-l") {
        let search =
            std::process::Command::new("gcc").arg(format!("-print-file-name=lib{library}.so")).output();
        return search.is_ok_and(|found| found.stdout.starts_with(b"/"));
    }
    let path = std::env::var_os("PATH").unwrap_or_default();
    std::env::split_paths(&path).any(|directory| directory.join(tool).exists())
}
