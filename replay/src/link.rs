//! Messages between a process that runs a guest and the one that directs it.

use std::io::{self, IoSlice, IoSliceMut, Read, Write};
use std::mem::MaybeUninit;
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;

use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer, SendAncillaryMessage,
    SendFlags, recvmsg, sendmsg,
};
use serde::Serialize;
use serde::de::DeserializeOwned;

pub struct Link(pub UnixStream);

impl Link {
    pub fn pair() -> io::Result<(Link, Link)> {
        UnixStream::pair().map(|(one, other)| (Link(one), Link(other)))
    }

    pub fn send(&self, message: &impl Serialize) -> io::Result<()> {
        self.send_with(message, None)
    }

    /// Passes the end of another link along with the message.
    pub fn send_with(&self, message: &impl Serialize, passed: Option<&Link>) -> io::Result<()> {
        let body = postcard::to_stdvec(message).map_err(io::Error::other)?;
        let bytes = [&(body.len() as u32).to_le_bytes(), &body[..]].concat();
        let passed: Vec<_> = passed.iter().map(|link| link.0.as_fd()).collect();
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
        let mut control = SendAncillaryBuffer::new(&mut space);
        if !passed.is_empty() {
            control.push(SendAncillaryMessage::ScmRights(&passed));
        }
        let send = || sendmsg(&self.0, &[IoSlice::new(&bytes)], &mut control, SendFlags::NOSIGNAL);
        (&self.0).write_all(&bytes[rustix::io::retry_on_intr(send)?..])
    }

    /// `None` once the other end has gone.
    pub fn receive<T: DeserializeOwned>(&self) -> Option<T> {
        self.receive_with().map(|(message, _)| message)
    }

    pub fn receive_with<T: DeserializeOwned>(&self) -> Option<(T, Option<Link>)> {
        let (mut length, mut space) = ([0; 4], [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))]);
        let mut control = RecvAncillaryBuffer::new(&mut space);
        let receive =
            || recvmsg(&self.0, &mut [IoSliceMut::new(&mut length)], &mut control, RecvFlags::CMSG_CLOEXEC);
        let received = rustix::io::retry_on_intr(receive).ok()?.bytes;
        let passed = control.drain().find_map(|message| match message {
            RecvAncillaryMessage::ScmRights(mut descriptors) => descriptors.next(),
            _ => None,
        });
        (&self.0).read_exact(&mut length[received..]).ok()?;
        let mut body = vec![0; u32::from_le_bytes(length) as usize];
        (&self.0).read_exact(&mut body).ok()?;
        Some((postcard::from_bytes(&body).ok()?, passed.map(|fd| Link(fd.into()))))
    }
}
