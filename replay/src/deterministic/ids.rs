//! Turns the virtual process and thread ids in a call into real ones, and back in its results.

use std::ffi::CStr;

use kernel_shim::host::{Buffers, Call, FileName, Host, IdCall, Live, Operation, Reply, SignalInfo};
use libc::*;

use super::World;
use crate::raw;
use crate::record::Status;

/// A `struct mmsghdr`.
const BATCH_ENTRY_SIZE: u64 = 64;
const SIGNAL_RECORD_SIZE: usize = size_of::<signalfd_siginfo>();

/// A path under `/proc` with each id replaced, or `None` for any other path.
fn with_ids(path: &[u8], replace: impl Fn(i32) -> i32) -> Option<Vec<u8>> {
    let parts: Vec<&str> =
        str::from_utf8(path).ok().filter(|path| path.starts_with("/proc/"))?.split('/').collect();
    let replaced =
        parts.iter().zip(std::iter::once(&"").chain(&parts)).map(|(part, before)| match part.parse() {
            Ok(id) if ["proc", "task"].contains(before) => replace(id).to_string(),
            _ => part.to_string(),
        });
    Some(replaced.collect::<Vec<_>>().join("/").into_bytes())
}

/// A call as the host must see it.
pub struct RealCall {
    pub call: Call,
    /// Whether it opens a file that is not there yet.
    pub creates: bool,
    /// Holds the path that a pointer in `call` was turned to.
    _path: Option<Vec<u8>>,
}

fn read_id(address: u64) -> Option<i32> {
    let mut id = [0; 4];
    (raw::read(address, &mut id) == id.len()).then(|| i32::from_le_bytes(id))
}

fn update_id(address: u64, change: impl FnOnce(i32) -> i32) {
    if let Some(id) = read_id(address) {
        let _ = raw::write(address, &change(id).to_le_bytes());
    }
}

/// The addresses of the process ids in the `SCM_CREDENTIALS` messages of so many `mmsghdr`s.
fn credentials(headers: u64, count: u64) -> Vec<u64> {
    let mut found = Vec::new();
    for index in 0..count {
        let [.., mut at, length] =
            raw::read_words::<6>(headers.wrapping_add(index * BATCH_ENTRY_SIZE)).unwrap_or_default();
        let end = at.saturating_add(length).min(shadow::layout::GUEST_END);
        while let Ok([size @ 16..=u64::MAX, kind]) = raw::read_words(at)
            && size <= end.saturating_sub(at)
        {
            found.extend(
                ([kind as i32, (kind >> 32) as i32] == [SOL_SOCKET, SCM_CREDENTIALS] && size >= 20)
                    .then_some(at + 16),
            );
            at += size.next_multiple_of(8);
        }
    }
    found
}

fn path_of(fd: i32) -> Vec<u8> {
    <dyn Host>::path_of(&mut Live::default(), fd).unwrap_or_default()
}

impl World {
    pub(super) fn to_real(&self, mut call: Call) -> RealCall {
        for position in call.id_arguments() {
            call.args[position] = self.real_id(call.args[position] as i32) as u64;
        }
        let path = call.path_argument().and_then(|position| {
            let mut text = [0; 256];
            raw::read(call.args[position], &mut text);
            let path = CStr::from_bytes_until_nul(&text).ok()?.to_bytes();
            let path = [with_ids(path, |id| self.real_id(id))?, vec![0]].concat();
            call.args[position] = path.as_ptr() as u64;
            Some(path)
        });
        let creates = matches!(call.operation(), Operation::Open { name, flags } if {
            let flags = raw::open_flags(flags);
            flags & O_TMPFILE == O_TMPFILE || flags & O_CREAT != 0 && Status::named(name, 0).is_none()
        });
        RealCall { call, creates, _path: path }
    }

    /// Has the memory that `call` reads hold real ids while `make` makes it.
    pub(super) fn with_real_ids<T>(&self, call: Call, make: impl FnOnce() -> T) -> T {
        let places = match call.operation() {
            Operation::Ids(IdCall::Loads(address)) => vec![address],
            Operation::Write { bytes: Buffers::Message { address }, .. } => credentials(address, 1),
            Operation::SendBatch { address, count } => credentials(address, count),
            _ => return make(),
        };
        let given: Vec<_> = places.into_iter().filter_map(|place| Some((place, read_id(place)?))).collect();
        given.iter().for_each(|&(place, id)| update_id(place, |_| self.real_id(id)));
        let result = make();
        given.iter().for_each(|&(place, id)| update_id(place, |_| id));
        result
    }

    /// Call as the process ends. Linux frees only the robust locks that name the thread by its real id.
    pub(super) fn to_real_owners(&self, thread: i32, head: u64) {
        const MOST_LOCKS: usize = 2048;
        let Ok([first, offset, pending]) = raw::read_words(head) else { return };
        let next = |entry: &u64| raw::read_words(entry & !1).ok().map(|[next]| next);
        let listed = std::iter::successors(Some(first), next).take_while(|entry| entry & !1 != head);
        for word in listed.take(MOST_LOCKS).chain([pending]).map(|entry| (entry & !1).wrapping_add(offset)) {
            if shadow::layout::in_window(word, 4)
                && read_id(word).is_some_and(|held| held & FUTEX_TID_MASK as i32 == thread)
            {
                update_id(word, |held| held ^ thread | self.real_id(thread));
            }
        }
    }

    /// The times that a child has used are left out too.
    pub(super) fn to_virtual_signal(&self, mut info: SignalInfo) -> SignalInfo {
        let is_from_child = info.number() == SIGCHLD && info.code() > 0;
        if is_from_child || [SI_USER, SI_TKILL, SI_QUEUE, SI_MESGQ].contains(&info.code()) {
            info.0[2] = info.0[2] & !u64::from(u32::MAX) | self.virtual_id(info.sender()) as u32 as u64;
        }
        if is_from_child {
            info.0[4..].fill(0);
        }
        info
    }

    pub(super) fn to_virtual(&self, real: &RealCall, reply: Reply) -> Reply {
        let (result, operation) = (reply?, real.call.operation());
        let translate = |address| update_id(address, |id| self.virtual_id(id));
        self.follow_files(operation, real.creates, result);
        match operation {
            Operation::Ids(IdCall::Returns) => return Ok(self.virtual_id(result as i32) as u64),
            Operation::Ids(IdCall::Stores { address, count }) => {
                (0..count).for_each(|index| translate(address.wrapping_add(4 * index)))
            }
            Operation::Ids(IdCall::Reaps { address, usage }) if address.is_some() || result != 0 => {
                let _ = raw::write(usage, &[0; size_of::<rusage>()]);
                address.into_iter().for_each(translate);
                return Ok(self.virtual_id(result as i32) as u64);
            }
            Operation::Ids(IdCall::StoresSignal(address)) => {
                if let Ok(words) = raw::read_words(address) {
                    raw::write_words(address, &self.to_virtual_signal(SignalInfo(words)).0)?;
                }
            }
            Operation::Read { bytes: Buffers::Message { address }, .. } => {
                credentials(address, 1).into_iter().for_each(translate)
            }
            Operation::ReceiveBatch { address } => {
                credentials(address, result).into_iter().for_each(translate)
            }
            Operation::Read { fd, bytes, .. }
                if result > 0
                    && result.is_multiple_of(SIGNAL_RECORD_SIZE as u64)
                    && Status::of(fd).is_some_and(|status| status.size == 0)
                    && path_of(fd) == b"anon_inode:[signalfd]" =>
            {
                self.to_virtual_signal_records(bytes, result)
            }
            Operation::ListDirectory { fd, buffer, capacity } => {
                return Ok(self.to_virtual_listing(fd, [buffer, capacity], result));
            }
            Operation::ReadLink { name, buffer, capacity } => {
                return Ok(self.to_virtual_link(name, [buffer, capacity], result));
            }
            _ => {}
        }
        Ok(result)
    }

    /// For what a `signalfd` gives. The times that a child has used are left out too.
    fn to_virtual_signal_records(&self, buffers: Buffers, length: u64) {
        use std::mem::offset_of;
        let mut bytes = raw::gather(buffers, length);
        for record in bytes.as_chunks_mut::<SIGNAL_RECORD_SIZE>().0 {
            let sender = &mut record.as_chunks_mut().0[offset_of!(signalfd_siginfo, ssi_pid) / 4];
            *sender = self.virtual_id(i32::from_le_bytes(*sender)).to_le_bytes();
            record[offset_of!(signalfd_siginfo, ssi_utime)..offset_of!(signalfd_siginfo, ssi_addr)].fill(0);
        }
        let _ = raw::scatter(&raw::list(buffers), &bytes);
    }

    /// Gives entries their virtual inode numbers, and renames those of a `/proc/PID/task` directory.
    fn to_virtual_listing(&self, fd: i32, [buffer, capacity]: [u64; 2], length: u64) -> u64 {
        const NAME_AT: usize = 19;
        let (path, device) = (path_of(fd), Status::of(fd).map_or(0, |status| status.identity[0]));
        let lists_threads = path.starts_with(b"/proc/") && path.ends_with(b"/task");
        let (mut listing, mut changed) = (vec![0; length as usize], Vec::new());
        raw::read(buffer, &mut listing);
        let mut rest = &listing[..];
        while let Some(header @ &[.., low, high, _]) = rest.first_chunk::<NAME_AT>() {
            let (entry, after) =
                rest.split_at(usize::from(u16::from_le_bytes([low, high])).clamp(NAME_AT, rest.len()));
            let (start, inode) = (changed.len(), u64::from_le_bytes(header.as_chunks().0[0]));
            changed.extend(self.files.inode([device, inode]).to_le_bytes());
            changed.extend(&entry[8..]);
            let name = CStr::from_bytes_until_nul(&entry[NAME_AT..]).unwrap_or_default().to_string_lossy();
            if let Some(id) = name.parse().ok().filter(|_| lists_threads).and_then(|id| self.known_id(id)) {
                changed.splice(start + NAME_AT.., id.to_string().into_bytes());
                let size = (changed.len() + 1 - start).next_multiple_of(8);
                changed.resize(start + size, 0);
                changed[start + 16..start + 18].copy_from_slice(&(size as u16).to_le_bytes());
            }
            rest = after;
        }
        overwrite([buffer, capacity], &changed).unwrap_or(length)
    }

    fn to_virtual_link(&self, link: FileName, [buffer, capacity]: [u64; 2], length: u64) -> u64 {
        const OWN_DIRECTORY: &[u8] = b"/proc/self\0";
        let (mut name, mut target) = ([0; OWN_DIRECTORY.len()], vec![0; length as usize]);
        raw::read(link.path, &mut name);
        raw::read(buffer, &mut target);
        let replaced = match () {
            _ if name == OWN_DIRECTORY => {
                Some(self.virtual_id(std::process::id() as i32).to_string().into_bytes())
            }
            _ if target.starts_with(b"pipe:[") => Status::named(link, 0)
                .map(|pipe| format!("pipe:[{}]", self.files.inode_of_pipe(pipe.identity)).into_bytes()),
            _ => with_ids(&target, |id| self.known_id(id).unwrap_or(id)),
        };
        replaced.and_then(|text| overwrite([buffer, capacity], &text)).unwrap_or(length)
    }
}

/// Returns the new length, if the bytes fit.
fn overwrite([buffer, capacity]: [u64; 2], bytes: &[u8]) -> Option<u64> {
    Some(bytes.len() as u64).filter(|&length| length <= capacity && raw::write(buffer, bytes).is_ok())
}
