//! Describes a socket for `--track-fds`, by its family and its addresses.

use super::{call, raw};
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};

/// `None` if `fd` is no socket.
pub(super) fn describe(fd: i32) -> Option<String> {
    let (family, own) = address(libc::SYS_getsockname, fd)?;
    let ends = || {
        let peer = address(libc::SYS_getpeername, fd).and_then(|(_, peer)| internet_address(family, &peer));
        let [own, peer] = [internet_address(family, &own), peer]
            .map(|end| end.map_or("<unbound>".into(), |end| end.to_string()));
        format!("{own} <-> {peer}")
    };
    Some(match family {
        libc::AF_INET => format!("AF_INET socket {fd}: {}", ends()),
        libc::AF_INET6 => format!("AF_INET6 socket {fd}: {}", ends()),
        libc::AF_UNIX => {
            let name = match &own[..] {
                [] => "<unknown>".into(),
                [0, abstract_name @ ..] => format!("@{}", String::from_utf8_lossy(abstract_name)),
                path => String::from_utf8_lossy(path).trim_end_matches('\0').into(),
            };
            format!("AF_UNIX socket {fd}: {name}")
        }
        libc::AF_NETLINK => format!("AF_NETLINK socket {fd}"),
        libc::AF_PACKET => format!("AF_PACKET socket {fd}"),
        other => format!("AF_{other} socket {fd}"),
    })
}

/// The family of one end's address, and the bytes that follow it.
fn address(number: i64, fd: i32) -> Option<(i32, Vec<u8>)> {
    let mut bytes = [0u8; size_of::<libc::sockaddr_storage>()];
    let mut length = bytes.len() as u32;
    let mut query = call!(SYS_getsockname, fd, bytes.as_mut_ptr(), &raw mut length);
    query.number = number as u64;
    raw::call(query).ok()?;
    let (family, rest) = bytes.get(..length as usize)?.split_first_chunk()?;
    Some((u16::from_ne_bytes(*family).into(), rest.to_vec()))
}

/// `None` if it has no port yet.
fn internet_address(family: i32, bytes: &[u8]) -> Option<SocketAddr> {
    let (port, rest) = bytes.split_first_chunk()?;
    let host = match family {
        libc::AF_INET => Ipv4Addr::from(*rest.first_chunk::<4>()?).into(),
        // The flow label comes first.
        _ => Ipv6Addr::from(*rest.get(4..)?.first_chunk::<16>()?).into(),
    };
    Some(SocketAddr::new(host, u16::from_be_bytes(*port))).filter(|address| address.port() != 0)
}
