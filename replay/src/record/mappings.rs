//! Records what the guest maps, and keeps the watches in step with its mappings.

use std::cell::RefCell;
use std::ops::Range;
use std::rc::Rc;
use std::sync::atomic::Ordering::SeqCst;

use kernel_shim::host::{Host, Live, Operation, Reply, call};
use shadow::layout::PAGE;

use super::descriptors::Status;
use super::shared::{ANONYMOUS, SYSTEM_V, object_number, outside_writer};
use super::watch::{Exposure, Kind, PrivateView, Watch};
use super::{Recorder, files, log};
use crate::pages::Window;
use crate::raw::system;
use crate::recording::{Backing, Event};

const ZERO_DEVICE: u64 = libc::makedev(1, 5);

fn pages(start: u64, length: u64) -> Range<u64> {
    start..start + length.next_multiple_of(PAGE)
}

fn watch(pages: Range<u64>, identity: [u64; 2], offset: u64, size: u64, kind: Kind) -> Watch {
    Watch { pages, object: object_number(identity), offset, size, copy: Default::default(), kind }
}

impl Recorder {
    /// Makes a call that changes mappings by way of `make`.
    pub(super) fn change_mappings(
        &mut self,
        operation: Operation,
        make: impl FnOnce(&mut Self) -> Reply,
    ) -> Reply {
        let touched = match operation {
            // The host would drop these pages at a moment of its own choosing.
            Operation::Advise { advice: libc::MADV_FREE, .. } => return Ok(0),
            Operation::Map { address, length, .. }
            | Operation::Unmap { address, length }
            | Operation::Protect { address, length }
            | Operation::Advise { address, length, .. } => pages(address, length),
            _ => 0..u64::MAX,
        };
        // What was written there would be out of sight afterwards.
        let is_shared = self.shared.overlaps(&touched);
        if is_shared {
            self.shared.publish_own_writes();
        }
        let result = make(self)?;
        match operation {
            Operation::Map { flags, fd, offset, .. } => self.mapped(touched, flags, fd, offset),
            Operation::Attach { segment, .. } => self.attached(segment, result),
            Operation::Unmap { .. } => self.shared.forget(&touched),
            Operation::Remap { address, length, new_length, keeps_old } => self.shared.remap(
                pages(address, length),
                pages(result, new_length),
                keeps_old,
                &self.descriptors,
            ),
            Operation::Protect { .. } | Operation::Advise { advice: libc::MADV_REMOVE, .. } if is_shared => {
                self.shared.refresh(&touched)
            }
            _ => {}
        }
        Ok(result)
    }

    fn mapped(&mut self, pages: Range<u64>, flags: i32, fd: i32, offset: u64) {
        let (address, length, is_shared) =
            (pages.start, pages.end - pages.start, flags & libc::MAP_SHARED != 0);
        self.shared.forget(&pages);
        let status = (flags & libc::MAP_ANONYMOUS == 0).then(|| Status::of(fd)).flatten();
        let path =
            status.and_then(|_| <dyn Host>::path_of(&mut Live::default(), fd).ok()).unwrap_or_default();
        if status.is_some_and(|status| status.kind != libc::S_IFREG && status.device != ZERO_DEVICE) {
            let name = String::from_utf8_lossy(&path);
            self.warn(format!("what {name} puts in its mapping is not recorded, so a replay may diverge."));
        }
        let backing = match status.filter(|status| status.kind == libc::S_IFREG) {
            Some(status) if !is_shared || files::is_steady(fd, &status, &path) => {
                return self.mapped_whole_file(pages, fd, offset, status, path);
            }
            Some(status) => {
                let name = String::from_utf8_lossy(&path).into_owned();
                let has_outsider = self.noted.insert(name.clone()) && outside_writer(&status).is_some();
                if has_outsider {
                    self.warn_of_outsider(&name);
                }
                self.take_turn();
                self.catch_up();
                let (size, kind) = (
                    Status::of(fd).unwrap_or(status).size,
                    Kind::Named(Exposure::new(name, has_outsider, length)),
                );
                self.shared.watch_shared(watch(pages, status.identity, offset, size, kind), Some(fd))
            }
            None if is_shared => {
                self.take_turn();
                let identity = [ANONYMOUS, self.member.tree.anonymous_objects.fetch_add(1, SeqCst)];
                self.shared.watch_shared(watch(pages, identity, 0, length, Kind::Anonymous), None)
            }
            None if status.is_some() => Backing::Zeros,
            None => return,
        };
        log::record(Event::Mapped { address, backing });
    }

    fn mapped_whole_file(&mut self, pages: Range<u64>, fd: i32, offset: u64, status: Status, path: Vec<u8>) {
        self.catch_up();
        let (key, size) = (files::store(&self.member, fd, &status), status.size);
        let is_there = path.ends_with(b" (deleted)")
            || Status::at(&path).is_some_and(|found| found.identity == status.identity);
        let backing = Backing::File { key, size, path: is_there.then(|| path.clone().into()) };
        log::record(Event::Mapped { address: pages.start, backing });
        let may_change = !files::is_of_the_system(&path) || !files::is_steady(fd, &status, &path);
        if let Some(Ok(window)) = may_change.then(|| Window::new(fd, offset, pages.end - pages.start)) {
            let view = PrivateView {
                window: Rc::new(RefCell::new(window)),
                window_offset: offset,
                frozen: Some((key, size)),
            };
            self.shared.watch_private(watch(pages, status.identity, offset, size, Kind::Private(view)));
        }
        self.steady.insert(path, status);
    }

    fn attached(&mut self, segment: i32, address: u64) {
        let mut status = [0u64; 14];
        let _ = system(call!(SYS_shmctl, segment, libc::IPC_STAT, status.as_mut_ptr()));
        let pages = pages(address, status[6]);
        self.shared.forget(&pages);
        self.take_turn();
        let size = pages.end - address;
        let kind = Kind::Named(Exposure::new(format!("shared segment {segment}"), false, size));
        let backing = self.shared.watch_shared(watch(pages, [SYSTEM_V, segment as u64], 0, size, kind), None);
        log::record(Event::Mapped { address, backing });
    }

    pub(super) fn warn_of_outsider(&mut self, name: &str) {
        self.warn(format!(
            "a process outside the recording writes to {name}, which the program has mapped. \
             Writes that come while the program runs are not recorded, so a replay may diverge."
        ));
    }

    /// Says so if a file that was stored once has changed in place since, in a way that was not seen.
    pub(super) fn check_steady_files(&mut self) {
        for (path, then) in std::mem::take(&mut self.steady) {
            let is_rewritten = |now: Status| now.identity == then.identity && now.changed != then.changed;
            let name = String::from_utf8_lossy(&path);
            let is_mapped =
                || std::fs::read_to_string("/proc/self/maps").is_ok_and(|maps| maps.contains(&*name));
            if Status::at(&path).is_some_and(is_rewritten)
                && !self.shared.follows(object_number(then.identity))
                && is_mapped()
            {
                self.warn(format!(
                    "{name} changed while the program had it mapped, so a replay may diverge."
                ));
            }
        }
    }
}
