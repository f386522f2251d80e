//! `--report-dir`: each process writes a [journal](crate::journal) of its own there.

use std::ffi::OsStr;
use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};
use std::time::{SystemTime, UNIX_EPOCH};

use super::{Event, Format};
use crate::OpenError;
use crate::journal::{self, Ancestry, EXTENSION};
use crate::sink::{OutputContext, Sink};

pub(crate) struct ReportDirectory {
    directory: PathBuf,
    /// The start of each file's name.
    program: String,
    pid: u32,
    ancestry: Ancestry,
    sink: Sink,
}

impl Format for ReportDirectory {
    fn write(&mut self, event: &Event<'_>) {
        if let Some(line) = journal::line_for(event, self.pid, &self.ancestry) {
            self.sink.write(&line);
        }
    }

    /// A child that has given up its rights or its root directory carries on in its parent's file.
    fn forked(&mut self, context: &OutputContext) -> Result<bool, OpenError> {
        self.pid = crate::process_id();
        if let Ok(sink) = create(&self.directory, &self.program, context) {
            self.sink = sink;
        }
        Ok(true)
    }

    fn outlasts_silence(&self) -> bool {
        true
    }
}

impl ReportDirectory {
    pub fn open(
        pattern: &OsStr,
        program: &str,
        ancestry: &Ancestry,
        context: &OutputContext,
    ) -> Result<Self, OpenError> {
        let directory = context.expand(pattern)?;
        let name = program.rsplit('/').next().unwrap_or_default().chars().take(40);
        let program: String =
            name.map(|letter| if letter.is_ascii_alphanumeric() { letter } else { '_' }).collect();
        let sink = std::fs::create_dir_all(&directory).and_then(|()| create(&directory, &program, context));
        let sink =
            sink.map_err(|source| OpenError::Output { what: directory.display().to_string(), source })?;
        Ok(Self { directory, program, pid: crate::process_id(), ancestry: ancestry.clone(), sink })
    }
}

/// Process ids repeat, across containers and across an `exec`, so the name has the time too.
fn create(directory: &Path, program: &str, context: &OutputContext) -> io::Result<Sink> {
    loop {
        let time = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_nanos();
        let path = directory.join(format!("{program}.{}.{time:x}.{EXTENSION}", crate::process_id()));
        match File::options().create_new(true).append(true).open(&path) {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {}
            created => return Sink::of_file(&created?, path, context),
        }
    }
}
