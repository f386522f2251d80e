//! Where the time goes.

use crate::EngineOptions;
use std::io::Write;
use std::ops::Range;
use std::time::{Duration, Instant};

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
    /// The current activity and its start, if time is being measured.
    timing: Option<(Activity, Instant)>,
    spent: [Duration; 4],
    perf_map: bool,
    pub compiling: Duration,
    pub templates: u64,
    pub template_bytes: u64,
    pub templates_left: u64,
    pub regions: u64,
    pub recompiled: u64,
    pub compiled_instructions: u64,
    pub code_bytes: u64,
    pub failed_guards: u64,
    pub traps: u64,
    pub interpreted_for_compiled: u64,
    pub cache_flushes: u64,
}

impl Statistics {
    pub fn new(options: &EngineOptions) -> Statistics {
        let timing = options.statistics.then(|| (Activity::Outside, Instant::now()));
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
        let now = Instant::now();
        if let Some((activity, since)) = self.timing.replace((next, now)) {
            self.spent[activity as usize] += now - since;
        }
    }

    pub fn note_code(&mut self, pc: u64, code: &Range<u64>) {
        self.code_bytes += code.end - code.start;
        self.name_code(format_args!("guest_{pc:x}"), code);
    }

    /// Tells `perf` about new code. The file is not kept open, where the guest would see it.
    pub fn name_code(&self, name: impl std::fmt::Display, code: &Range<u64>) {
        if self.perf_map
            && let Ok(mut map) = std::fs::File::options()
                .create(true)
                .append(true)
                .open(format!("/tmp/perf-{}.map", std::process::id()))
        {
            // A profile with unnamed code is no reason to stop the run.
            let _ =
                map.write_all(format!("{:x} {:x} {name}\n", code.start, code.end - code.start).as_bytes());
        }
    }

    pub fn lines(&self, blocks: u64) -> Vec<String> {
        let [outside, interpreting, compiled, intercepted] = self.spent.map(|spent| spent.as_millis());
        vec![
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
                "code: {blocks} blocks lifted, {} templates in {} KiB, {} KiB compiled, {} flushes of a full cache",
                self.templates,
                self.template_bytes / 1024,
                self.code_bytes / 1024,
                self.cache_flushes
            ),
            format!(
                "left compiled code: {} failed guards, {} signals, {} single instructions, {} templates",
                self.failed_guards, self.traps, self.interpreted_for_compiled, self.templates_left
            ),
        ]
    }
}
