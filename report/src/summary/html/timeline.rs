//! Draws a recorded error's history, with time running down and a lane for each thread.

use std::collections::BTreeSet;
use std::fmt::{self, Write};

use super::{Escaped, Page};
use crate::identity::own_frame;
use crate::summary::history::Step;
use crate::summary::{History, RecordedRun, counted};

impl Page<'_> {
    pub(super) fn timeline(&mut self, history: &History, recording: &RecordedRun) -> fmt::Result {
        let threads: BTreeSet<_> = history.steps.iter().map(|step| step.thread).collect();
        if threads.is_empty() {
            return Ok(());
        }
        self.html += "<div class=\"scroll\"><table class=\"timeline\"><tr><th scope=\"col\">Moment</th>";
        threads.iter().try_for_each(|thread| write!(self.html, "<th scope=\"col\">Thread {thread}</th>"))?;
        self.html += "</tr>\n";
        for step in &history.steps {
            write!(self.html, "<tr><th scope=\"row\">{}</th>", Escaped(&step.moment))?;
            for &thread in &threads {
                self.html += "<td>";
                if thread == step.thread {
                    self.step(step, recording)?;
                }
                self.html += "</td>";
            }
            self.html += "</tr>\n";
        }
        self.html += "</table></div>\n";
        if history.left_out > 0 {
            writeln!(
                self.html,
                "<p class=\"legend\">{} left out, which <code>why -v</code> lists</p>",
                counted(history.left_out, "step")
            )?;
        }
        Ok(())
    }

    fn step(&mut self, step: &Step, recording: &RecordedRun) -> fmt::Result {
        write!(self.html, "<div class=\"step\"><p>{}</p>", Escaped(&step.text))?;
        if let Some(innermost) = step.stack.first() {
            let own = own_frame(&step.stack);
            self.html += "<ol class=\"stack\">";
            if !std::ptr::eq(innermost, own) {
                self.frame(innermost)?;
                self.html += "</li>";
            }
            self.frame(own)?;
            self.excerpt(own, 0)?;
            self.html += "</li></ol>";
        }
        self.copyable(&recording.command_line("debug", &step.moment))?;
        write!(self.html, "</div>")
    }
}
