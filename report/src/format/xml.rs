//! Protocol 4 of Valgrind's XML output, which is the version that every known reader accepts.

use std::fmt::Display;
use std::time::Instant;

use super::{BANNER, Closing, Event, Format, Invocation, clock, printable};
use crate::OpenError;
use crate::error::{Error, ErrorKind, FatalSignal};
use crate::frame::{Frame, through_main};
use crate::options::{Destination, Options};
use crate::sink::{OutputContext, Sink};
use crate::suppression::{GENERATED_NAME, Generated};
use crate::wording::remarks;

pub(crate) struct Xml {
    sink: Sink,
    started: Instant,
    demangle: bool,
    show_below_main: bool,
    comment: Option<String>,
    /// An earlier program, which has since called `exec`, wrote the start of the document.
    is_begun: bool,
    /// A forked child that shares its parent's stream adds errors, but leaves the closing to the
    /// process with this id.
    owner: Option<u32>,
    pending: String,
    depth: usize,
}

impl Format for Xml {
    fn write(&mut self, event: &Event<'_>) {
        match *event {
            Event::Started(invocation) if !self.is_begun => self.opening(invocation),
            Event::Error { id, error, suppression, .. } => self.error(id, error, suppression),
            Event::ClientMessage { thread, text, stack } => self.element("clientmsg", |xml| {
                xml.leaf("tid", thread);
                xml.leaf("text", text.trim_end_matches('\n'));
                xml.stack(stack);
            }),
            Event::FatalSignal(signal) => self.fatal_signal(signal),
            Event::GuestEnded if self.closes_xml() => self.status("FINISHED"),
            Event::Finished(closing) if self.closes_xml() => self.closing(closing),
            _ => {}
        }
        self.sink.write(&std::mem::take(&mut self.pending));
    }

    fn forked(&mut self, context: &OutputContext) -> Result<bool, OpenError> {
        let moved = self.sink.reopen(context)?;
        (self.is_begun, self.owner) = (!moved, moved.then(crate::process_id));
        Ok(moved)
    }

    fn closes_xml(&self) -> bool {
        self.owner == Some(crate::process_id())
    }
}

impl Xml {
    pub fn open(
        destination: &Destination,
        context: &OutputContext,
        options: &Options,
    ) -> Result<Self, OpenError> {
        let sink = Sink::open(destination, context, options.continues_log)?;
        let is_new_stream = matches!(destination, Destination::Socket(_)) || sink.is_empty_file();
        let is_begun = options.continues_log && !is_new_stream;
        Ok(Self {
            sink,
            started: Instant::now(),
            demangle: options.demangle,
            show_below_main: options.show_below_main,
            comment: options.xml_comment.clone(),
            is_begun,
            owner: (!is_begun || options.closes_xml).then(crate::process_id),
            pending: String::new(),
            depth: 0,
        })
    }

    fn indented(&mut self, markup: &str) {
        self.pending += &format!("{}{markup}\n", "  ".repeat(self.depth));
    }

    fn leaf(&mut self, name: &str, value: impl Display) {
        self.indented(&format!("<{name}>{}</{name}>", escaped(&printable(&value.to_string()))));
    }

    fn optional_leaf(&mut self, name: &str, value: Option<impl Display>) {
        value.into_iter().for_each(|value| self.leaf(name, value));
    }

    fn element(&mut self, name: &str, content: impl FnOnce(&mut Self)) {
        self.indented(&format!("<{name}>"));
        self.depth += 1;
        content(self);
        self.depth -= 1;
        self.indented(&format!("</{name}>"));
    }

    fn opening(&mut self, invocation: &Invocation) {
        self.pending += "<?xml version=\"1.0\"?>\n<valgrindoutput>\n";
        self.leaf("protocolversion", 4);
        self.leaf("protocoltool", "memcheck");
        self.element("preamble", |xml| {
            xml.leaf("line", BANNER);
            xml.leaf("line", format!("Command: {}", invocation.command.join(" ")));
        });
        self.leaf("pid", crate::process_id());
        self.leaf("ppid", std::os::unix::process::parent_id());
        self.leaf("tool", "memcheck");
        // The user may put elements of their own here, so it is not escaped.
        if let Some(comment) = &self.comment {
            self.pending += &format!("<usercomment>{comment}</usercomment>\n");
        }
        self.element("args", |xml| {
            for (name, words) in [("vargv", &invocation.tool), ("argv", &invocation.command)] {
                xml.element(name, |xml| {
                    xml.optional_leaf("exe", words.first());
                    words.iter().skip(1).for_each(|word| xml.leaf("arg", word));
                });
            }
        });
        self.status("RUNNING");
    }

    fn status(&mut self, state: &str) {
        self.element("status", |xml| {
            xml.leaf("state", state);
            xml.leaf("time", clock(xml.started.elapsed()));
        });
    }

    fn error(&mut self, id: usize, error: &Error, suppression: Option<&Generated>) {
        self.element("error", |xml| {
            xml.leaf("unique", format!("{id:#x}"));
            xml.leaf("tid", error.thread);
            xml.leaf("kind", protocol_4_kind(&error.kind));
            match &error.kind {
                ErrorKind::Leak(loss) => xml.element("xwhat", |xml| {
                    xml.leaf("text", error.kind.headline());
                    xml.leaf("leakedbytes", loss.record.total_bytes());
                    xml.leaf("leakedblocks", loss.record.direct.blocks);
                }),
                kind => xml.leaf("what", kind.headline()),
            }
            // Readers require a stack, which an inherited descriptor does not have.
            xml.stack(if error.stack.is_empty() { Frame::NO_STACK } else { &error.stack });
            // Readers pair the nth `auxwhat` with the nth further stack, so those with stacks go first.
            let mut remarks = remarks(&error.details);
            remarks.sort_by_key(|remark| remark.stack.is_empty());
            for remark in remarks {
                xml.leaf("auxwhat", &remark.text);
                xml.stack(remark.stack);
            }
            suppression.into_iter().for_each(|suppression| xml.suppression(suppression));
        });
    }

    fn stack(&mut self, stack: &[Frame]) {
        let stack = if self.show_below_main { stack } else { through_main(stack) };
        if !stack.is_empty() {
            self.element("stack", |xml| stack.iter().for_each(|frame| xml.frame(frame)));
        }
    }

    fn frame(&mut self, frame: &Frame) {
        self.element("frame", |xml| {
            xml.leaf("ip", format!("0x{:X}", frame.address));
            xml.optional_leaf(
                "obj",
                if frame.intercepted { Some("shadowemu") } else { frame.object.as_deref() },
            );
            xml.optional_leaf("fn", frame.function(xml.demangle));
            if let Some(source) = frame.source.as_ref().filter(|_| !frame.intercepted) {
                xml.optional_leaf("dir", source.directory());
                xml.leaf("file", source.file());
                xml.leaf("line", source.line);
            }
        });
    }

    fn suppression(&mut self, suppression: &Generated) {
        self.element("suppression", |xml| {
            xml.leaf("sname", GENERATED_NAME);
            xml.leaf("skind", &suppression.kind);
            xml.optional_leaf("skaux", suppression.extra.as_ref());
            for (tag, name) in &suppression.frames {
                xml.element("sframe", |xml| xml.leaf(tag, name));
            }
            xml.indented(&format!("<rawtext>\n{}</rawtext>", escaped(&suppression.to_string())));
        });
    }

    fn fatal_signal(&mut self, signal: &FatalSignal) {
        self.element("fatal_signal", |xml| {
            xml.leaf("tid", signal.thread);
            xml.leaf("signo", signal.number);
            xml.leaf("signame", &signal.name);
            xml.leaf("sicode", signal.fault.as_ref().map_or(0, |fault| fault.code));
            if let Some(fault) = &signal.fault {
                xml.leaf("event", fault.event);
                xml.leaf("siaddr", format!("0x{:X}", fault.address));
            }
            xml.stack(&signal.stack);
        });
    }

    fn closing(&mut self, closing: &Closing<'_>) {
        self.element("errorcounts", |xml| {
            for (id, count) in &closing.counts {
                xml.pair(*count, "unique", &format!("{id:#x}"));
            }
        });
        self.element("suppcounts", |xml| {
            closing.suppressions_used.iter().for_each(|used| xml.pair(used.uses, "name", &used.name));
        });
        self.pending += "</valgrindoutput>\n";
    }

    fn pair(&mut self, count: u64, name: &str, value: &str) {
        self.element("pair", |xml| {
            xml.leaf("count", count);
            xml.leaf(name, value);
        });
    }
}

/// Readers of protocol 4 reject a whole document for one kind that came later, so those take the
/// nearest older kind. The headline still says exactly what happened.
fn protocol_4_kind(kind: &ErrorKind) -> &'static str {
    match kind {
        ErrorKind::SizeMismatch { .. } | ErrorKind::AlignmentMismatch { .. } => "MismatchedFree",
        ErrorKind::ReallocSizeZero => "InvalidFree",
        ErrorKind::FishyValue { .. }
        | ErrorKind::InvalidAlignment { .. }
        | ErrorKind::UnalignedSize { .. }
        | ErrorKind::UnsafeZeroSize
        | ErrorKind::InvalidMemPool => "ClientCheck",
        ErrorKind::FdNotClosed { .. } | ErrorKind::FdBadUse { .. } => "SyscallParam",
        kind => kind.name(),
    }
}

fn escaped(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;")
}
