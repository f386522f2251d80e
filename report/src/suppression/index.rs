//! Narrows thousands of suppressions down to the few that could match a stack.
//!
//! Each entry is filed under four bytes that a matching stack must spell somewhere. Of all such
//! fragments of its patterns, that is the one which the fewest other entries share.

use rustc_hash::FxHashMap;

use super::matching::{aliases, required_text, texts};
use super::{BUILT_IN, Suppression};
use crate::frame::Frame;

type Fragment = [u8; 4];

/// Trying this many entries in turn costs less than reading a stack for fragments.
const FEW: usize = 16;

/// The entries of one kind, by their positions.
#[derive(Default)]
pub(super) struct Index {
    filed: FxHashMap<Fragment, Vec<usize>>,
    /// Those that any stack may match.
    unfiled: Vec<usize>,
}

fn fragments(text: &str) -> impl Iterator<Item = Fragment> {
    text.as_bytes().array_windows().copied()
}

fn required_fragments(entry: &Suppression) -> impl Iterator<Item = Fragment> {
    entry.frames.iter().flat_map(required_text).flat_map(fragments)
}

impl Index {
    pub fn by_kind(entries: &[Suppression]) -> FxHashMap<String, Index> {
        let mut kinds = FxHashMap::<String, Vec<usize>>::default();
        for (position, entry) in entries.iter().enumerate() {
            kinds.entry(entry.kind.clone()).or_default().push(position);
        }
        kinds.into_iter().map(|(kind, positions)| (kind, Index::new(entries, positions))).collect()
    }

    fn new(entries: &[Suppression], positions: Vec<usize>) -> Index {
        // The built-in entries are matched against frames with less detail.
        let (own, unfiled): (Vec<_>, _) = positions.iter().partition(|&&at| entries[at].file != BUILT_IN);
        if own.len() <= FEW {
            return Index { unfiled: positions, ..Index::default() };
        }
        let mut uses = FxHashMap::<Fragment, usize>::default();
        for fragment in own.iter().flat_map(|&at| required_fragments(&entries[at])) {
            *uses.entry(fragment).or_default() += 1;
        }
        aliases().flat_map(fragments).for_each(|fragment| _ = uses.remove(&fragment));
        let mut index = Index { unfiled, ..Index::default() };
        for at in own {
            match required_fragments(&entries[at])
                .filter_map(|fragment| Some((uses.get(&fragment)?, fragment)))
                .min()
            {
                Some((_, rarest)) => index.filed.entry(rarest).or_default().push(at),
                None => index.unfiled.push(at),
            }
        }
        index
    }

    /// The positions of the entries that may match, in order. `stack` is called only if it is needed.
    pub fn candidates<'a>(&self, stack: impl FnOnce() -> &'a [Frame]) -> Vec<usize> {
        let mut found = self.unfiled.clone();
        if !self.filed.is_empty() {
            let spelt = stack().iter().flat_map(texts).flat_map(fragments);
            let mut keys: Vec<_> = spelt.filter(|fragment| self.filed.contains_key(fragment)).collect();
            keys.sort_unstable();
            keys.dedup();
            found.extend(keys.iter().flat_map(|key| &self.filed[key]));
        }
        found.sort_unstable();
        found
    }
}

#[cfg(test)]
mod tests {
    use super::super::matching::stack_matches;
    use super::super::parse;
    use super::*;

    #[test]
    fn every_entry_that_matches_is_a_candidate() {
        let symbols =
            ["malloc", "memmove", "_Znwm", "clone3", "__libc_start_main", "parse_header@@V2", "parse_body"];
        let patterns = [
            "fun:malloc",
            "fun:__GI_malloc",
            "fun:memcpy",
            "fun:__memmove_sse2",
            "fun:__builtin_new",
            "fun:clone",
            "fun:(below main)",
            "fun:parse_header@V1",
            "fun:*se_bod?",
            "fun:inlined_helper",
            "fun:UnknownInlinedFun",
            "fun:elsewhere",
            "obj:*/libparse.so*",
            "obj:*/vgpreload_other.so",
            "obj:/usr/libexec/*",
            "src:parse.c:7",
            "src:vg_replace_malloc.c",
            "...",
        ];
        let pairs = patterns.iter().flat_map(|first| patterns.map(|second| [first, second].join("\n")));
        let text: String =
            pairs.map(|frames| format!("{{\nname\nMemcheck:Cond\n{frames}\nobj:*\n}}\n")).collect();
        let entries = parse::entries("test.supp", &text, 12).unwrap();
        let index = &Index::by_kind(&entries)["Cond"];
        let frame = |number: usize, intercepted| Frame {
            symbol: Some(symbols[number % symbols.len()].into()),
            object: number.is_multiple_of(2).then(|| "/lib/libparse.so.1".into()),
            inlined_as: number.is_multiple_of(3).then(|| "inlined_helper".into()),
            source: number.is_multiple_of(5).then(|| crate::SourceLine {
                path: "/src/parse.c".into(),
                line: 7,
                ..Default::default()
            }),
            intercepted,
            ..Frame::default()
        };
        let (mut matches, mut left_out) = (0, 0);
        for number in 0..600 {
            let stack = [frame(number, number % 11 < 6), frame(number / 7, false), frame(number / 49, false)];
            let candidates = index.candidates(|| &stack);
            left_out += entries.len() - candidates.len();
            for (at, _) in
                entries.iter().enumerate().filter(|(_, entry)| stack_matches(&entry.frames, &stack))
            {
                assert!(candidates.contains(&at), "{:?} against {stack:?}", entries[at].frames);
                matches += 1;
            }
        }
        assert!(
            matches > 1000 && left_out > 600 * entries.len() / 4,
            "{matches} matches, {left_out} left out"
        );
    }
}
