//! `--baseline`: the bugs of an earlier `summary --json-file`.

use std::path::Path;

use rustc_hash::FxHashMap;
use serde::Deserialize;
use serde_json::Value;

use super::Bug;
use crate::identity::Identity;

pub(super) const TOOL: &str = "shadowemu summary";
pub(super) const FORMAT: u64 = 1;

#[derive(Deserialize)]
pub struct Baseline {
    bugs: Vec<KnownBug>,
}

#[derive(Deserialize)]
struct KnownBug {
    identity: Identity,
    is_error: bool,
}

impl Baseline {
    pub fn read(path: &Path) -> Result<Baseline, String> {
        let bad = |cause: String| format!("the baseline {} {cause}", path.display());
        let bytes = std::fs::read(path).map_err(|error| bad(format!("cannot be read: {error}")))?;
        let foreign = || bad("was not written by `shadowemu summary --json-file`".into());
        let text = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes);
        let document = match serde_json::Deserializer::from_slice(text).into_iter::<Value>().next() {
            Some(Ok(document)) => document,
            Some(Err(error)) if !error.is_eof() => return Err(bad(format!("is not valid JSON: {error}"))),
            _ => return Err(bad("is empty or half-written".into())),
        };
        if document["tool"] != TOOL {
            return Err(foreign());
        }
        // A newer release may find other bugs, or tell them apart in another way.
        let version =
            document["version"].as_str().map_or_else(|| document["version"].to_string(), String::from);
        if document["format"].as_u64() > Some(FORMAT)
            || numbers(&version) > numbers(env!("CARGO_PKG_VERSION"))
        {
            return Err(bad(format!(
                "is from a newer shadowemu ({version}); upgrade, or write it again with this one"
            )));
        }
        serde_json::from_value(document).map_err(|error| bad(format!("is damaged: {error}")))
    }

    /// Pairs each of its bugs with at most one of `bugs`, and returns how many are left over.
    pub(super) fn mark_known(&self, bugs: &mut [Bug]) -> usize {
        let mut unpaired = FxHashMap::<_, Vec<_>>::default();
        self.bugs.iter().for_each(|known| unpaired.entry(&known.identity.function).or_default().push(known));
        // Where one side could not read the source, only the number of bugs in a function can be compared.
        let tests: [fn(&Identity, &Identity) -> bool; 3] = [
            |old, new| old == new,
            |old, new| old.text == new.text,
            |old, new| old.text.is_none() || new.text.is_none(),
        ];
        for is_pair in tests {
            for bug in bugs.iter_mut().filter(|bug| !bug.is_known) {
                let Some(candidates) = unpaired.get_mut(&bug.identity().function) else { continue };
                // A block that was only still reachable, and is now lost, is a new bug.
                let covers = |old: &&KnownBug| {
                    (old.is_error || !bug.is_error) && is_pair(&old.identity, bug.identity())
                };
                if let Some(index) = candidates.iter().position(covers) {
                    candidates.remove(index);
                    bug.is_known = true;
                }
            }
        }
        unpaired.values().map(Vec::len).sum()
    }
}

fn numbers(version: &str) -> Vec<u64> {
    version.split(['.', '-']).map_while(|part| part.parse().ok()).collect()
}
