//! Where output goes. Every descriptor is moved high up, out of the way of the guest's own.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, IsTerminal, Write};
use std::net::TcpStream;
use std::os::fd::{AsRawFd, FromRawFd, RawFd};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::sync::OnceLock;

use crate::OpenError;
use crate::options::Destination;

const DEFAULT_PORT: u16 = 1500;

type AroundWrite = fn(RawFd, &mut dyn FnMut());
static AROUND_WRITES: OnceLock<AroundWrite> = OnceLock::new();

/// Has `around` make each write to an output, so that a recording can note its place among the others.
pub fn around_writes(around: AroundWrite) {
    AROUND_WRITES.get_or_init(|| around);
}

/// What a process needs to know to open its outputs.
#[derive(Clone, Debug)]
pub(crate) struct OutputContext {
    pub directory: PathBuf,
    pub first_private_fd: RawFd,
    /// The value of `%n`: how many times this process, or its line of parents, has forked.
    pub sequence: u32,
}

pub(crate) struct Sink {
    file: File,
    /// The pattern and what it expanded to, for a file.
    name: Option<(OsString, PathBuf)>,
    has_failed: bool,
}

impl Sink {
    /// Opens `destination`. A file is emptied first unless `keep` is set.
    pub fn open(destination: &Destination, context: &OutputContext, keep: bool) -> Result<Self, OpenError> {
        let failed = |what: String| move |source| OpenError::Output { what, source };
        let private = |fd: &dyn AsRawFd| duplicate_above(fd.as_raw_fd(), context.first_private_fd);
        let (file, name) = match destination {
            Destination::Descriptor(fd) => {
                let file = match private(fd) {
                    // A daemon may have no standard error, and should run all the same.
                    Err(_) if *fd == libc::STDERR_FILENO => {
                        File::create("/dev/null").and_then(|file| private(&file))
                    }
                    result => result,
                };
                (file.map_err(failed(format!("descriptor {fd}")))?, None)
            }
            Destination::Socket(address) => {
                let stream = if address.contains(':') {
                    TcpStream::connect(address)
                } else {
                    TcpStream::connect((address.as_str(), DEFAULT_PORT))
                };
                (
                    stream
                        .and_then(|stream| private(&stream))
                        .map_err(failed(format!("socket {address}")))?,
                    None,
                )
            }
            Destination::File(pattern) => {
                let path = context.expand(pattern)?;
                // Appending lets the processes of a tree share a file without overwriting each other.
                let emptied = if keep { Ok(None) } else { File::create(&path).map(Some) };
                let file = emptied.and_then(|_held| File::options().create(true).append(true).open(&path));
                let file =
                    file.and_then(|file| private(&file)).map_err(failed(path.display().to_string()))?;
                (file, Some((pattern.clone(), path)))
            }
        };
        Ok(Self { file, name, has_failed: false })
    }

    /// For a file that is open already. It is never reopened.
    pub fn of_file(file: &File, path: PathBuf, context: &OutputContext) -> io::Result<Self> {
        let file = duplicate_above(file.as_raw_fd(), context.first_private_fd)?;
        Ok(Self { file, name: Some((OsString::new(), path)), has_failed: false })
    }

    /// In a forked child: moves to a new file if the name now expands differently, and says whether it did.
    pub fn reopen(&mut self, context: &OutputContext) -> Result<bool, OpenError> {
        let Some((pattern, path)) = &self.name else { return Ok(false) };
        let moves = context.expand(pattern)? != *path;
        if moves {
            *self = Self::open(&Destination::File(pattern.clone()), context, false)?;
        }
        Ok(moves)
    }

    /// Writes at once, so that a reader sees each error as it happens. A reader that has gone
    /// away is no reason to stop the guest, but a file that lacks reports must not pass for clean.
    pub fn write(&mut self, text: &str) {
        let mut outcome = Ok(());
        let mut write = || outcome = (&self.file).write_all(text.as_bytes());
        match AROUND_WRITES.get().filter(|_| !text.is_empty()) {
            Some(around) => around(self.file.as_raw_fd(), &mut write),
            None => write(),
        }
        if let (Err(error), Some((_, path))) = (outcome, &self.name)
            && !std::mem::replace(&mut self.has_failed, true)
        {
            let _ = writeln!(io::stderr(), "shadowemu: cannot write to {}: {error}", path.display());
        }
    }

    pub fn is_terminal(&self) -> bool {
        self.file.is_terminal()
    }

    pub fn is_empty_file(&self) -> bool {
        self.name.is_some() && self.file.metadata().is_ok_and(|metadata| metadata.len() == 0)
    }
}

impl OutputContext {
    pub fn expand(&self, pattern: &OsStr) -> Result<PathBuf, OpenError> {
        let bad = |problem: String| OpenError::FileName { pattern: pattern.display().to_string(), problem };
        let mut name = OsString::new();
        let mut rest = pattern.as_bytes();
        while let Some(percent) = rest.iter().position(|&byte| byte == b'%') {
            name.push(OsStr::from_bytes(&rest[..percent]));
            let (expansion, tail): (OsString, _) = match &rest[percent + 1..] {
                [b'%', tail @ ..] => ("%".into(), tail),
                [b'p', tail @ ..] => (crate::process_id().to_string().into(), tail),
                [b'n', tail @ ..] => (self.sequence.to_string().into(), tail),
                [b'q', b'{', tail @ ..] => {
                    let end = tail.iter().position(|&byte| byte == b'}');
                    let end = end.ok_or_else(|| bad("`%q{` has no `}`".into()))?;
                    let variable = OsStr::from_bytes(&tail[..end]);
                    let unset = || bad(format!("the environment variable {} is not set", variable.display()));
                    (std::env::var_os(variable).ok_or_else(unset)?, &tail[end + 1..])
                }
                _ => return Err(bad("`%` must be followed by `p`, `n`, `q{VAR}` or `%`".into())),
            };
            name.push(expansion);
            rest = tail;
        }
        name.push(OsStr::from_bytes(rest));
        Ok(self.directory.join(name))
    }
}

/// A close-on-exec copy of `fd`, numbered `floor` or higher.
#[allow(unsafe_code)]
pub(crate) fn duplicate_above(fd: RawFd, floor: RawFd) -> io::Result<File> {
    // SAFETY: `fcntl` only reads its arguments, and fails if `fd` is not open.
    match unsafe { libc::fcntl(fd, libc::F_DUPFD_CLOEXEC, floor) } {
        -1 => Err(io::Error::last_os_error()),
        // SAFETY: the descriptor is new, so nothing else owns it.
        copy => Ok(unsafe { File::from_raw_fd(copy) }),
    }
}
