//! Changes options during a run, for `VALGRIND_CLO_CHANGE` and the monitor command `v.clo`.

use super::Diagnostics;
use crate::Options;

impl Diagnostics {
    /// Applies one word of the command line, or says in the log why it cannot.
    pub fn change_option(&mut self, word: &str) {
        let changed =
            (self.options.reconfigure)(&self.options, word).and_then(|new| self.change_options(new));
        if let Err(problem) = changed {
            self.reporter.warn(&format!("WARNING: {word} is ignored. {problem}"), &[]);
        }
    }

    /// Takes over those of `new` that can change during a run.
    pub fn change_options(&mut self, new: Options) -> Result<(), String> {
        if !self.options.is_checked {
            return Ok(());
        }
        self.reporter.change_options(&new.report).map_err(|error| error.to_string())?;
        for range in new.ignore_ranges.iter().skip(self.options.ignore_ranges.len()) {
            self.ignore_range(range.clone(), true);
        }
        let options = &mut self.options;
        options.report = self.reporter.options().clone();
        (options.tool_arguments, options.leaks) = (new.tool_arguments, new.leaks);
        (options.error_exitcode, options.exit_on_first_error) = (new.error_exitcode, new.exit_on_first_error);
        (options.undef_value_errors, options.stats) = (new.undef_value_errors, new.stats);
        (options.trace, options.children.trace) = (new.trace, new.children.trace);
        options.merge_recursive_frames = new.merge_recursive_frames;
        options.ignore_ranges = new.ignore_ranges;
        options.ignore_below_stack_pointer = new.ignore_below_stack_pointer;
        options.heap.show_mismatched_frees = new.heap.show_mismatched_frees;
        options.heap.show_realloc_size_zero = new.heap.show_realloc_size_zero;
        self.tracer.configure(options);
        Ok(())
    }
}
