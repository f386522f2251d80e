//! The help, the man pages and the completions of shadowemu and of each subcommand.

use clap::builder::Resettable;
use clap::{Arg, Command, CommandFactory};

use crate::arguments::{self, Arguments};
use crate::commands::GUEST_VISIBLE;
use crate::summary::SummaryArguments;

struct Subcommand {
    name: &'static str,
    operands: &'static str,
    purpose: &'static str,
    description: &'static str,
    examples: &'static [(&'static str, &'static str)],
    /// Which of the shared options it lists.
    lists: fn(&Arg) -> bool,
}

const SUBCOMMANDS: &[Subcommand] = &[
    Subcommand {
        name: "summary",
        operands: "[OPTIONS] PATH...",
        purpose: "Merge the findings of many runs into distinct bugs",
        description: "Reads folders that --report-dir has filled, and recordings. Prints each distinct bug once, worst first,\n\
                      with the commands that met it. Exits with 1 if there are errors, or if the input is missing or damaged.",
        examples: &[
            ("shadowemu summary reports", "all that a test suite found"),
            ("shadowemu summary --json-file=known.json reports", "save today's bugs"),
            ("shadowemu summary --baseline=known.json reports", "fail only for new ones"),
            ("shadowemu summary --html-file=bugs.html run.trace", "a page with each error's history"),
        ],
        lists: |_| false,
    },
    Subcommand {
        name: "record",
        operands: "[-o FILE] [OPTIONS] PROGRAM [ARGS...]",
        purpose: "Run and check a program, and save the run",
        description: "The recording holds all that the program and its children read, the environment included, so it replays\n\
                      on another machine. It takes every option of a plain run, which `shadowemu --help` lists.",
        examples: &[
            ("shadowemu record ./server --port 8080", "writes server.trace"),
            ("shadowemu record -o ci.trace --trace-children=yes make check", "checks every process too"),
        ],
        lists: |option| {
            option.get_help_heading() == Some(arguments::PROCESS)
                || is_among(option, &["error_exitcode", "quiet"])
        },
    },
    Subcommand {
        name: "replay",
        operands: "[OPTIONS] FILE",
        purpose: "Run a recording again",
        description: "Prints the recorded output and checks the run again, without touching files or the network. The recorded\n\
                      options hold unless others are given; those that the program can observe cannot change.",
        examples: &[
            ("shadowemu replay --leak-check=full server.trace", "look for leaks after the fact"),
            ("shadowemu replay --gdb=1234 server.trace", "serve gdb or an IDE on a port"),
        ],
        lists: |option| {
            ![Some(arguments::GENERAL), Some(arguments::EXPLORING)].contains(&option.get_help_heading())
                && !is_among(option, &GUEST_VISIBLE)
        },
    },
    Subcommand {
        name: "debug",
        operands: "[OPTIONS] FILE [MOMENT | error:N] [-- GDB_ARGS]",
        purpose: "Open gdb on a recording",
        description: "gdb can run and step in both directions, and stops at each error. MOMENT is one that `why` has printed.",
        examples: &[
            ("shadowemu debug server.trace", "start at the beginning"),
            ("shadowemu debug server.trace error:1", "start at the first error or crash"),
            ("shadowemu debug server.trace 7265.2 -- -tui", "start at a step of a history"),
        ],
        lists: |option| {
            option.get_help_heading() == Some(arguments::DEBUGGING) && !is_among(option, &["gdb"])
        },
    },
    Subcommand {
        name: "why",
        operands: "[OPTIONS] FILE [N]",
        purpose: "Print the history behind a recorded error, crash or panic",
        description: "Explains error N, or the first, as a list of steps, each with the moment at which `debug` can start.\n\
                      `shadowemu summary FILE` lists the errors with their numbers.",
        examples: &[("shadowemu why server.trace 2", "the second error")],
        lists: |option| {
            is_among(
                option,
                &["checkpoint_memory", "trace_children", "suppressions", "debug_dir", "num_callers"],
            ) || is_among(option, &["json_file", "verbose"])
        },
    },
    Subcommand {
        name: "explore",
        operands: "[-o FILE] [OPTIONS] PROGRAM [ARGS...]",
        purpose: "Look for a thread schedule that fails, and save that run",
        description: "Runs the program under many schedules, so it repeats the program's side effects. Exits with 1 if a run has\n\
                      an error, dies of a signal, deadlocks, or ends with another status than the first, and otherwise with 0.",
        examples: &[
            ("shadowemu explore ./tests", "for 20 seconds; a failure is saved in tests.trace"),
            ("shadowemu explore --runs=1000 --jobs=1 ./server", "one run at a time"),
        ],
        lists: |option| {
            option.get_help_heading() == Some(arguments::EXPLORING) || is_among(option, &["seed", "quiet"])
        },
    },
];

const EXAMPLES: &[(&str, &str)] = &[
    ("shadowemu ./server --port 8080", "check a program"),
    ("shadowemu -q --error-exitcode=1 --leak-check=full ./tests", "fail on errors and leaks"),
    ("shadowemu -q --report-dir=reports make check", "check every process, then:"),
    ("shadowemu summary reports", "list each bug once"),
];

const NOTES: &str = "Options are also read from ~/.valgrindrc, $VALGRIND_OPTS and ./.valgrindrc.
Valgrind's tuning options, such as --smc-check, are accepted and ignored.";

fn is_among(option: &Arg, ids: &[&str]) -> bool {
    ids.contains(&option.get_id().as_str())
}

fn table<'a>(title: &str, rows: impl Iterator<Item = (&'a str, &'a str)> + Clone) -> String {
    let width = rows.clone().map(|(left, _)| left.len()).max().unwrap_or(0);
    rows.fold(format!("{title}:"), |text, (left, right)| format!("{text}\n  {left:width$}  {right}"))
}

fn commands_and_examples() -> String {
    let commands = table("Commands", SUBCOMMANDS.iter().map(|command| (command.name, command.purpose)));
    format!("{commands}\n\n{}", table("Examples", EXAMPLES.iter().copied()))
}

fn main_definition() -> Command {
    Arguments::command().after_help(format!("{}\n\n{NOTES}", commands_and_examples()))
}

impl Subcommand {
    fn definition(&self) -> Command {
        let is_listed = |option: &&Arg| {
            !option.is_hide_set() && ((self.lists)(option) || is_among(option, &["help", "man_page"]))
        };
        // These copies are never parsed, and may refer to options that are not listed.
        let shared = Arguments::command();
        let shared = shared
            .get_arguments()
            .filter(is_listed)
            .map(|option| option.clone().overrides_with(Resettable::Reset));
        let output = Arg::new("output").short('o').long("output").value_name("FILE");
        let base = Command::new(self.name).disable_help_flag(true).term_width(130);
        let command = match self.name {
            "summary" => SummaryArguments::command().name(self.name),
            "record" | "explore" => {
                base.arg(output.help("The recording [default: PROGRAM.trace]")).args(shared)
            }
            _ => base.args(shared),
        };
        command
            .about(self.purpose)
            .long_about(format!("{}\n\n{}", self.purpose, self.description))
            .override_usage(format!("shadowemu {} {}", self.name, self.operands))
            .after_help(table("Examples", self.examples.iter().copied()))
    }
}

/// `shadowemu help`
pub fn overview() -> Vec<u8> {
    let definition = Arguments::command();
    let text = format!(
        "{}\n\nUsage: {}\n\n{}\n\n`shadowemu --help` lists every option, and `shadowemu help COMMAND` describes a command.\n",
        definition.get_about().unwrap_or_default(),
        arguments::USAGE,
        commands_and_examples()
    );
    text.into()
}

/// The help or the man page of a subcommand, or of shadowemu itself if `name` is empty.
pub fn of_command(name: &str, as_man_page: bool) -> Result<Vec<u8>, String> {
    let subcommand = SUBCOMMANDS.iter().find(|command| command.name == name);
    if subcommand.is_none() && !name.is_empty() {
        return Err(format!("there is no command `{name}`\n`shadowemu help` lists them"));
    }
    let definition = subcommand.map_or_else(main_definition, Subcommand::definition);
    if !as_man_page {
        let about = definition.get_long_about().or(definition.get_about()).cloned().unwrap_or_default();
        return Ok(definition.about(about).render_help().to_string().into());
    }
    let title = subcommand.map_or("shadowemu".into(), |command| format!("shadowemu-{}", command.name));
    let usage =
        subcommand.map_or(arguments::USAGE.into(), |it| format!("shadowemu {} {}", it.name, it.operands));
    let extra = definition.get_after_help().unwrap_or_default().to_string();
    let source = concat!("shadowemu ", env!("CARGO_PKG_VERSION"));
    let page = clap_mangen::Man::new(definition.name(title)).source(source);
    let verbatim =
        |heading: &str, text: &str| format!(".SH {heading}\n.nf\n{}\n.fi\n", text.replace('-', "\\-"));
    let mut text = Vec::new();
    let mut render = || {
        page.render_title(&mut text)?;
        page.render_name_section(&mut text)?;
        text.extend(verbatim("SYNOPSIS", &usage.replace("\n       ", "\n")).bytes());
        page.render_description_section(&mut text)?;
        page.render_options_section(&mut text)
    };
    render().map_err(|error| error.to_string())?;
    let pages = std::iter::once("shadowemu(1)".into())
        .chain(SUBCOMMANDS.iter().map(|it| format!("shadowemu-{}(1)", it.name)));
    text.extend(
        [verbatim("USE", &extra), verbatim("SEE ALSO", &pages.collect::<Vec<String>>().join("\n"))]
            .concat()
            .bytes(),
    );
    Ok(text)
}

pub fn completions(shell: clap_complete::Shell) -> Vec<u8> {
    let mut definition = main_definition().subcommands(SUBCOMMANDS.iter().map(Subcommand::definition));
    let mut text = Vec::new();
    clap_complete::generate(shell, &mut definition, "shadowemu", &mut text);
    text
}
