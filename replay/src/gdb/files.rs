//! Tells gdb which files the guest has mapped, and lets it read them: from the recording, in a replay.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use gdbstub::common::Pid;
use gdbstub::target::ext::auxv::Auxv;
use gdbstub::target::ext::exec_file::ExecFile;
use gdbstub::target::ext::host_io::*;
use gdbstub::target::ext::libraries::LibrariesSvr4;
use gdbstub::target::{TargetError, TargetResult};
use machine::debugging::{Library, Program};

use super::Server;
use super::target::supports;
use crate::Error;
use crate::timeline::Query;

/// Separate debug files are not recorded, so they come from this machine.
const DEBUG_EXTENSIONS: [&str; 3] = ["debug", "dwo", "dwp"];

/// Copies up to `length` bytes from `offset` on, and says how many.
pub fn send_part(whole: &[u8], offset: u64, length: usize, buffer: &mut [u8]) -> usize {
    let rest = whole.get(offset as usize..).unwrap_or_default();
    let length = rest.len().min(length).min(buffer.len());
    buffer[..length].copy_from_slice(&rest[..length]);
    length
}

/// What gdb knows a file as. Bytes that could upset XML or a terminal are spelt out.
fn public_name(path: &[u8]) -> String {
    report::printable(&String::from_utf8_lossy(path)).into()
}

fn library_name(library: &Library) -> String {
    public_name(library.alias.as_ref().unwrap_or(&library.path))
}

impl Server<'_> {
    fn program(&self) -> Result<Program, TargetError<Error>> {
        self.ask(Query::Program).map_err(TargetError::Fatal)
    }

    /// Where the file that gdb calls `name` can be read.
    fn locate(&self, name: &[u8]) -> Result<Option<Vec<u8>>, Error> {
        let Program { executable, libraries, .. } = self.ask(Query::Program)?;
        let libraries = libraries.into_iter().map(|library| (library_name(&library), library.path));
        let mapped: Vec<_> = libraries.chain([(public_name(&executable), executable)]).collect();
        // A gdb without XML reads the dynamic loader's list, which names the links that led to the files.
        let file_name = |path: &[u8]| path.rsplit(|&byte| byte == b'/').next().unwrap_or_default().to_vec();
        let link = Some(file_name(name)).filter(|link| !self.reads_xml && !link.is_empty());
        let is_linked = |path: &[u8]| link.as_ref().is_some_and(|link| file_name(path).starts_with(link));
        let found = (mapped.iter().find(|(public, _)| public.as_bytes() == name))
            .or_else(|| mapped.iter().find(|(_, path)| is_linked(path)));
        if let Some((_, path)) = found.cloned() {
            return self.ask(Query::ContentsOf(path));
        }
        let extension = Path::new(OsStr::from_bytes(name)).extension();
        Ok(DEBUG_EXTENSIONS.iter().any(|known| extension == Some(known.as_ref())).then(|| name.into()))
    }

    fn file(&self, fd: u32) -> Result<&[u8], HostIoError<Error>> {
        let file = self.files.get(fd as usize).and_then(Option::as_deref);
        file.map(AsRef::as_ref).ok_or(HostIoError::Errno(HostIoErrno::EBADF))
    }

    /// What `info proc` and `gcore` read in `/proc`.
    fn process_file(&self, name: &[u8]) -> Result<Option<Vec<u8>>, Error> {
        Ok(match name.strip_prefix(b"/proc/").and_then(|rest| rest.rsplit(|&byte| byte == b'/').next()) {
            Some(b"maps") => Some(self.ask(Query::Mappings)?),
            Some(b"cmdline") => Some([self.ask::<Program>(Query::Program)?.executable, vec![0]].concat()),
            // Everything is dumped, since the files may exist only in the recording.
            Some(b"coredump_filter") => Some(b"0000001f\n".into()),
            _ => None,
        })
    }
}

impl Auxv for Server<'_> {
    fn get_auxv(&self, offset: u64, length: usize, buffer: &mut [u8]) -> TargetResult<usize, Self> {
        let bytes: Vec<u8> =
            self.program()?.auxiliary_vector.into_iter().flat_map(u64::to_le_bytes).collect();
        Ok(send_part(&bytes, offset, length, buffer))
    }
}

impl ExecFile for Server<'_> {
    fn get_exec_file(
        &self,
        _: Option<Pid>,
        offset: u64,
        length: usize,
        buffer: &mut [u8],
    ) -> TargetResult<usize, Self> {
        Ok(send_part(public_name(&self.program()?.executable).as_bytes(), offset, length, buffer))
    }
}

impl LibrariesSvr4 for Server<'_> {
    fn get_libraries_svr4(&self, offset: u64, length: usize, buffer: &mut [u8]) -> TargetResult<usize, Self> {
        // gdb needs the address of a library's link map only to tell it from the others.
        let entry = |library: &Library| {
            let name =
                library_name(library).replace('&', "&amp;").replace('<', "&lt;").replace('"', "&quot;");
            let Library { start, bias, dynamic, .. } = library;
            format!(
                r#"<library name="{name}" lm="{start:#x}" l_addr="{bias:#x}" l_ld="{dynamic:#x}" lmid="0x0"/>"#
            )
        };
        let entries: String = self.program()?.libraries.iter().map(entry).collect();
        let list = format!(r#"<library-list-svr4 version="1.0">{entries}</library-list-svr4>"#);
        Ok(send_part(list.as_bytes(), offset, length, buffer))
    }
}

impl HostIo for Server<'_> {
    supports! {
        support_open: HostIoOpenOps,
        support_close: HostIoCloseOps,
        support_pread: HostIoPreadOps,
        support_fstat: HostIoFstatOps,
    }
}

impl HostIoOpen for Server<'_> {
    fn open(&mut self, name: &[u8], _: HostIoOpenFlags, _: HostIoOpenMode) -> HostIoResult<u32, Self> {
        if let Some(text) = self.process_file(name).map_err(HostIoError::Fatal)? {
            self.files.push(Some(Box::new(text)));
            return Ok(self.files.len() as u32 - 1);
        }
        let path =
            self.locate(name).map_err(HostIoError::Fatal)?.ok_or(HostIoError::Errno(HostIoErrno::ENOENT))?;
        self.files.push(Some(Box::new(crate::raw::map_file(OsStr::from_bytes(&path).as_ref())?)));
        Ok(self.files.len() as u32 - 1)
    }
}

impl HostIoClose for Server<'_> {
    fn close(&mut self, fd: u32) -> HostIoResult<(), Self> {
        self.file(fd)?;
        self.files[fd as usize] = None;
        Ok(())
    }
}

impl HostIoPread for Server<'_> {
    fn pread(&mut self, fd: u32, length: usize, offset: u64, buffer: &mut [u8]) -> HostIoResult<usize, Self> {
        // Escaping can double the bytes, and the packet must still fit gdb's buffer.
        Ok(send_part(self.file(fd)?, offset, length.min(super::PACKET_SIZE / 2 - 32), buffer))
    }
}

impl HostIoFstat for Server<'_> {
    fn fstat(&mut self, fd: u32) -> HostIoResult<HostIoStat, Self> {
        let size = self.file(fd)?.len() as u64;
        Ok(HostIoStat {
            st_dev: 0,
            st_ino: 0,
            st_mode: HostIoOpenMode::S_IFREG | HostIoOpenMode::S_IRUSR,
            st_nlink: 1,
            st_uid: 0,
            st_gid: 0,
            st_rdev: 0,
            st_size: size,
            st_blksize: 512,
            st_blocks: size.div_ceil(512),
            st_atime: 0,
            st_mtime: 0,
            st_ctime: 0,
        })
    }
}
