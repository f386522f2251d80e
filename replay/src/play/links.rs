//! The directing process's links to those that replay.
//!
//! There can be more live processes than it may have descriptors. It then leaves a batch of links
//! with a keeper: a process that only holds them, and hands each back on request.

use std::io;

use kernel_shim::Ending;
use rustc_hash::FxHashMap;

use crate::link::Link;
use crate::raw;
use crate::recording::StreamId;

#[derive(Default)]
pub struct Links {
    at_hand: FxHashMap<StreamId, Link>,
    /// For each of the others, the position of its keeper.
    kept: FxHashMap<StreamId, usize>,
    /// Each with the number of links that it holds. One that holds none has ended.
    keepers: Vec<Option<(Link, usize)>>,
}

impl Links {
    pub fn contains(&self, stream: StreamId) -> bool {
        self.at_hand.contains_key(&stream) || self.kept.contains_key(&stream)
    }

    pub fn insert(&mut self, stream: StreamId, link: Link) -> io::Result<()> {
        if self.at_hand.len() as u64 >= raw::soft_limit(libc::RLIMIT_NOFILE) / 2 {
            self.start_keeper()?;
        }
        self.at_hand.insert(stream, link);
        Ok(())
    }

    pub fn remove(&mut self, stream: StreamId) -> io::Result<Option<Link>> {
        let Some(position) = self.kept.remove(&stream) else { return Ok(self.at_hand.remove(&stream)) };
        let Some((keeper, count)) = self.keepers[position].take() else { return Ok(None) };
        keeper.send(&stream)?;
        let link = keeper.receive_with::<()>().and_then(|((), link)| link).ok_or_else(out_of_descriptors)?;
        self.keepers[position] = (count > 1).then(|| (keeper, count - 1));
        Ok(Some(link))
    }

    fn start_keeper(&mut self) -> io::Result<()> {
        let ((near, far), mut batch) = (Link::pair()?, std::mem::take(&mut self.at_hand));
        if raw::fork()?.is_some() {
            self.kept.extend(batch.keys().map(|&stream| (stream, self.keepers.len())));
            self.keepers.push(Some((near, batch.len())));
            return Ok(());
        }
        drop((near, std::mem::take(self)));
        while let Some(stream) = far.receive::<StreamId>() {
            let _ = far.send_with(&(), batch.remove(&stream).as_ref());
        }
        Ending::Exited(0).carry_out()
    }
}

/// Linux drops a passed descriptor for which the receiver has no room.
pub fn out_of_descriptors() -> io::Error {
    io::Error::from_raw_os_error(libc::EMFILE)
}
