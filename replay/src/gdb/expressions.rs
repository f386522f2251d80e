//! The commands that take one of gdb's expressions: `why` and `vprint`.
//!
//! A server is never told of expressions, and not every gdb has Python. So a script passes on the
//! expression's address. If it has none, the script assigns to it, and the server notes which register gdb
//! tries to write.

use std::fmt::Write;

use machine::debugging::Question;

use super::{Server, registers};
use crate::Error;
use crate::timeline::Query;

/// gdb splits a command's arguments at spaces, and a script can join them again only by their count.
const MOST_WORDS: usize = 24;
const LARGEST_VALUE: u64 = 1 << 20;

/// gdb cannot know that a monitor command has moved the program, so `goto` tells it to look again.
const FIXED_COMMANDS: &str = "\
define goto
  monitor goto $arg0
  maintenance flush register-cache
  maintenance flush dcache
  sharedlibrary
  monitor when
  frame
end
document goto
Go to a moment of the recording, as `when` and `shadowemu why` print them.
end
define when
  monitor when
end
document when
Print the present moment of the recording.
end
";

/// `thread apply -s` is the only way for a script to outlive an error.
fn why(expression: &str) -> String {
    format!(
        "set $shadowemu_size = sizeof({expression})
set $shadowemu_address = 0
set $shadowemu_thread = $_thread
thread apply $shadowemu_thread -q -s set $shadowemu_address = (unsigned long long) &({expression})
if $shadowemu_address
eval \"monitor why %#llx %llu\", $shadowemu_address, $shadowemu_size
else
monitor why next-write
thread apply $shadowemu_thread -q -s set var ({expression}) = !({expression})
monitor why last-write
end
"
    )
}

fn vprint(expression: &str) -> String {
    format!(
        "print {expression}
eval \"monitor members %#llx %llu\", (unsigned long long) &({expression}), sizeof({expression})
"
    )
}

/// The script that `debug` gives gdb.
pub fn commands() -> String {
    let mut text = String::from(FIXED_COMMANDS);
    let why_help = "Tell how a variable came by its value: why EXPRESSION. Alone, explain the present error.";
    let vprint_help = "Print a variable, and mark its undefined members: vprint EXPRESSION.";
    let definitions = [
        ("why", why as fn(&str) -> String, "monitor why", why_help),
        ("vprint", vprint, "help vprint", vprint_help),
    ];
    for (name, body, alone, help) in definitions {
        let _ = write!(
            text,
            "define {name}\nif $argc == 0\n{alone}\nend\nif $argc > {MOST_WORDS}\necho Write the expression with fewer spaces.\\n\nend\n"
        );
        for count in 1..=MOST_WORDS {
            let words: Vec<_> = (0..count).map(|index| format!("$arg{index}")).collect();
            let _ = write!(text, "if $argc == {count}\n{}end\n", body(&words.join(" ")));
        }
        let _ = write!(text, "end\ndocument {name}\n{help}\nend\n");
    }
    text
}

fn number(text: &str) -> Option<u64> {
    text.strip_prefix("0x").map_or_else(|| text.parse().ok(), |digits| u64::from_str_radix(digits, 16).ok())
}

impl Server<'_> {
    /// Notes a write of gdb's, if it is only a probe, and then says that it is.
    pub(super) fn probes_memory(&mut self, address: u64, length: u64) -> bool {
        self.probe
            .iter_mut()
            .map(|found| *found = Some(Question::Memory(address..address.saturating_add(length))))
            .count()
            > 0
    }

    pub(super) fn probes_registers(&mut self, thread: u32, image: &[u8]) -> Result<bool, Error> {
        if self.probe.is_some() {
            let old: Option<Vec<u8>> = self.ask(Query::Registers(thread))?;
            self.probe = Some(old.and_then(|old| registers::first_change(thread, &old, image)));
        }
        Ok(self.probe.is_some())
    }

    /// Answers `monitor why` and `monitor members`.
    pub(super) fn answer_about_value(&mut self, words: &[&str]) -> Result<Option<String>, Error> {
        let numbers: Option<Vec<_>> = words.iter().skip(1).map(|word| number(word)).collect();
        let bytes =
            |address: u64, length: u64| address..address.saturating_add(length.clamp(1, LARGEST_VALUE));
        Ok(Some(match (words, numbers.as_deref()) {
            (["why"], _) => self.inferior.why(None)?,
            (["why", "next-write"], _) => {
                self.probe = Some(None);
                String::new()
            }
            (["why", "last-write"], _) => match self.probe.take().flatten() {
                Some(question) => self.inferior.why(Some(question))?,
                None => "That value is kept in no register and no memory here, so it has no history\n".into(),
            },
            (["why", ..], Some(&[address, ref length @ ..])) if length.len() < 2 => {
                let bytes = bytes(address, length.first().copied().unwrap_or(8));
                match self.ask::<Vec<u8>>(Query::ReadMemory(bytes.start, 1))?.is_empty() {
                    true => format!("Cannot access memory at address {address:#x}\n"),
                    false => self.inferior.why(Some(Question::Memory(bytes)))?,
                }
            }
            (["why", ..], _) => "usage: why [ADDR [LEN]]\n".into(),
            (["members", ..], Some(&[address, length])) => {
                let thread = self.live_thread(self.selected_thread)?.get() as u32;
                self.ask(Query::UndefinedMembers(thread, bytes(address, length)))?
            }
            (["members", ..], _) => "usage: members ADDR LEN\n".into(),
            _ => return Ok(None),
        }))
    }
}
