//! Source files: whose they are, where they are now, and their text.

use std::fs::File;
use std::io::{BufRead, BufReader, Read};
use std::path::{Component, Path, PathBuf};

/// Debug info can name any path, so reading stops at a size that no source file has.
const LARGEST_SOURCE: u64 = 64 << 20;

const SYSTEM_PREFIXES: [&str; 3] = ["/usr/local", "/usr", ""];
const SYSTEM_DIRECTORIES: [&str; 8] =
    ["/bin/", "/sbin/", "/lib/", "/lib32/", "/lib64/", "/libexec/", "/share/", "/include/"];
const PACKAGE_STORES: [&str; 8] = [
    "/rustc/",
    "/nix/store/",
    "/snap/",
    "/.cargo/",
    "/.rustup/",
    "/.pyenv/",
    "/.conan2/",
    "/vcpkg_installed/",
];

/// Whether a program, library or source file came with the system or from a package manager.
pub(crate) fn is_system(path: &str) -> bool {
    let mut tails = SYSTEM_PREFIXES.iter().filter_map(|prefix| path.strip_prefix(prefix));
    tails.any(|tail| SYSTEM_DIRECTORIES.iter().any(|directory| tail.starts_with(directory)))
        || PACKAGE_STORES.iter().any(|store| path.contains(store))
}

/// `path` without `.` and, where possible, without `..`.
pub(crate) fn normalised(path: &Path) -> PathBuf {
    let mut parts = Vec::new();
    for part in path.components() {
        match (part, parts.last()) {
            (Component::CurDir, _) | (Component::ParentDir, Some(Component::RootDir)) => {}
            (Component::ParentDir, Some(Component::Normal(_))) => drop(parts.pop()),
            _ => parts.push(part),
        }
    }
    parts.iter().collect()
}

/// The lines of a regular file, without their ends.
pub(crate) fn lines(path: &Path) -> impl Iterator<Item = Vec<u8>> + use<> {
    let file = path.is_file().then(|| File::open(path).ok()).flatten();
    file.into_iter()
        .flat_map(|file| BufReader::new(file.take(LARGEST_SOURCE)).split(b'\n').map_while(Result::ok))
}

/// The checkout that paths are shown relative to.
#[derive(Clone, Debug)]
pub struct SourceRoot {
    given: PathBuf,
    /// The same with symbolic links resolved. A compiler may have recorded either.
    resolved: PathBuf,
}

impl SourceRoot {
    pub fn new(directory: &Path) -> SourceRoot {
        let given = normalised(&std::path::absolute(directory).unwrap_or_else(|_| directory.into()));
        SourceRoot { resolved: given.canonicalize().unwrap_or_else(|_| given.clone()), given }
    }

    /// `path` from the root, if it lies under it.
    pub(crate) fn relative(&self, path: &Path) -> Option<PathBuf> {
        let path = normalised(path);
        let within = |path: &Path| {
            [&self.given, &self.resolved]
                .iter()
                .find_map(|root| path.strip_prefix(root).ok())
                .map(Path::to_owned)
        };
        if path.is_relative() {
            // `-fdebug-prefix-map` makes such paths.
            return Some(path).filter(|path| !path.starts_with("..") && self.given.join(path).exists());
        }
        within(&path).or_else(|| within(&path.canonicalize().ok()?))
    }

    /// The same for one of the user's files, which may have been compiled in a checkout that is not here.
    pub(crate) fn relative_or_moved(&self, path: &Path) -> Option<PathBuf> {
        self.relative(path).or_else(|| {
            let path = Some(normalised(path)).filter(|path| !path.exists())?;
            let names: Vec<_> =
                path.components().filter(|part| matches!(part, Component::Normal(_))).collect();
            let mut tails = (0..names.len()).map(|skipped| names[skipped..].iter().collect::<PathBuf>());
            tails.find(|tail| self.given.join(tail).is_file())
        })
    }

    pub(crate) fn join(&self, relative: &Path) -> PathBuf {
        self.given.join(relative)
    }
}
