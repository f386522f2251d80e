//! Where the time goes.

use crate::EngineOptions;
use crate::blocks::Blocks;
use crate::host::coarse_time;
use rustc_hash::FxHashMap;
use std::io::Write;
use std::ops::Range;
use std::time::Duration;

/// How many of the places that leave compiled code are named.
const MOST_NAMED: usize = 5;

#[derive(Clone, Copy, Default)]
pub enum Activity {
    /// System calls, start-up and reports.
    #[default]
    Outside,
    Interpreting,
    Compiled,
    Intercepted,
}

#[derive(Default)]
pub struct Statistics {
    /// The current activity and its start, if time is being measured. The clock is coarse, so this
    /// amounts to sampling.
    timing: Option<(Activity, u64)>,
    /// How often compiled code has needed the interpreter at each address.
    exits: FxHashMap<u64, u64>,
    spent: [Duration; 4],
    pub perf_map: bool,
    pub compiling: Duration,
    pub baseline: u64,
    pub baseline_bytes: u64,
    pub baseline_exits: u64,
    pub regions: u64,
    pub recompiled: u64,
    pub compiled_instructions: u64,
    pub code_bytes: u64,
    pub failed_guards: u64,
    pub traps: u64,
    pub interpreted_for_compiled: u64,
    pub cache_flushes: u64,
    /// Where the guest was when its stacks first needed more than ordinary frames do.
    pub unusual_stacks_since: Option<u64>,
}

impl Statistics {
    pub fn new(options: &EngineOptions) -> Statistics {
        let timing = options.statistics.then(|| (Activity::Outside, coarse_time()));
        Statistics { timing, perf_map: options.perf_map, ..Default::default() }
    }

    #[inline(always)]
    pub fn switch_to(&mut self, activity: Activity) {
        if self.timing.is_some() {
            self.charge(activity);
        }
    }

    #[cold]
    fn charge(&mut self, next: Activity) {
        let now = coarse_time();
        if let Some((activity, since)) = self.timing.replace((next, now)) {
            self.spent[activity as usize] += Duration::from_nanos(now - since);
        }
    }

    #[inline(always)]
    pub fn count_exit(&mut self, pc: impl FnOnce() -> u64) {
        if self.timing.is_some() {
            *self.exits.entry(pc()).or_default() += 1;
        }
    }

    /// Tells `perf` about new code. The file is not kept open, where the guest would see it.
    pub fn name_code(&self, name: impl FnOnce() -> String, code: &Range<u64>) {
        if self.perf_map
            && let Ok(mut map) = std::fs::File::options()
                .create(true)
                .append(true)
                .open(format!("/tmp/perf-{}.map", std::process::id()))
        {
            // A profile with unnamed code is no reason to stop the run.
            let _ = map
                .write_all(format!("{:x} {:x} {}\n", code.start, code.end - code.start, name()).as_bytes());
        }
    }

    pub fn lines(&self, blocks: &Blocks) -> Vec<String> {
        let [outside, interpreting, compiled, intercepted] = self.spent.map(|spent| spent.as_millis());
        let mut lines = vec![
            format!(
                "time: {interpreting} ms interpreting, {compiled} ms in compiled code, {intercepted} ms in intercepted calls, {outside} ms elsewhere"
            ),
            format!(
                "compiling: {} ms for {} instructions in {} regions, {} of them recompiled",
                self.compiling.as_millis(),
                self.compiled_instructions,
                self.regions,
                self.recompiled
            ),
            format!(
                "code: {} blocks lifted, {} given baseline code in {} KiB, {} KiB of regions, {} flushes of a full cache",
                blocks.lifted,
                self.baseline,
                self.baseline_bytes / 1024,
                self.code_bytes / 1024,
                self.cache_flushes
            ),
            format!(
                "left compiled code: {} failed guards, {} signals, {} single instructions, {} baseline blocks",
                self.failed_guards, self.traps, self.interpreted_for_compiled, self.baseline_exits
            ),
        ];
        lines.extend(
            self.unusual_stacks_since
                .map(|pc| format!("stacks: frames cost more since {}", blocks.name_of(pc))),
        );
        let mut exits: Vec<_> =
            self.exits.iter().map(|(&pc, &count)| (std::cmp::Reverse(count), pc)).collect();
        exits.sort_unstable();
        lines.extend(
            exits
                .iter()
                .take(MOST_NAMED)
                .map(|(count, pc)| format!("{:>12} times in {}", count.0, blocks.name_of(*pc))),
        );
        lines
    }
}
