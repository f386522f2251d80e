//! The ways to reach gdb. Their descriptors are hidden from a live guest.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Write};
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::os::fd::{AsFd, AsRawFd};

use kernel_shim::host::Live;
use kernel_shim::with_spare_descriptors;

use crate::raw::{self, hide_until_exec};

/// What gdb sends to interrupt a run.
const CONTROL_C: u8 = 3;

/// Where the server waits for gdb.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Endpoint {
    Stdio,
    /// On the loopback interface. Zero picks a free one.
    Port(u16),
}

pub enum Acceptor {
    Open(Connection),
    Listening(TcpListener),
}

impl Acceptor {
    pub fn open(endpoint: Endpoint) -> io::Result<Acceptor> {
        let Endpoint::Port(port) = endpoint else {
            let connection = Connection::new(io::stdin(), io::stdout())?;
            rustix::stdio::dup2_stdin(File::open("/dev/null")?)?;
            rustix::stdio::dup2_stdout(io::stderr())?;
            return Ok(Acceptor::Open(connection));
        };
        let explain =
            |error: io::Error| io::Error::other(format!("cannot listen for gdb on port {port}: {error}"));
        let listener =
            with_spare_descriptors(|_| TcpListener::bind((Ipv4Addr::LOCALHOST, port))).map_err(explain)?;
        Ok(Acceptor::Listening(hide_until_exec(listener)?.into()))
    }

    /// Says how to attach, and waits for that. `None` if a signal asks this process to end first.
    pub fn await_gdb(self, say: impl FnOnce(&str)) -> io::Result<Option<Connection>> {
        let listener = match self {
            Acceptor::Open(connection) => return Ok(Some(connection)),
            Acceptor::Listening(listener) => listener,
        };
        say(&format!("Waiting for gdb. Attach with: gdb -ex 'target remote {}'", listener.local_addr()?));
        while ![libc::SIGINT, libc::SIGTERM, libc::SIGHUP].into_iter().any(Live::has_caught) {
            if raw::is_readable(&listener, 1000)
                && let Some(stream) = with_spare_descriptors(|_| accept_own_user(&listener))?
            {
                stream.set_nodelay(true)?;
                return Connection::new(&stream, &stream).map(Some);
            }
        }
        Ok(None)
    }
}

/// Whoever connects controls the program, so other users of the machine are turned away.
fn accept_own_user(listener: &TcpListener) -> io::Result<Option<TcpStream>> {
    let (stream, peer) = listener.accept()?;
    let tables = ["tcp", "tcp6"]
        .map(|name| std::fs::read_to_string(format!("/proc/self/net/{name}")).unwrap_or_default());
    let owner = owner_of_socket(&tables.concat(), peer.port(), listener.local_addr()?.port());
    Ok(owner
        .is_some_and(|owner| owner == 0 || owner == rustix::process::geteuid().as_raw())
        .then_some(stream))
}

/// The user id of the established socket between two local ports, in Linux's `table` of them.
fn owner_of_socket(table: &str, from: u16, to: u16) -> Option<u32> {
    const ESTABLISHED: &str = "01";
    table.lines().find_map(|line| {
        let &[_, local, remote, state, _, _, _, owner] =
            line.split_whitespace().collect::<Vec<_>>().first_chunk()?;
        let is_it =
            local.ends_with(&format!(":{from:04X}")) && remote.ends_with(&format!("0100007F:{to:04X}"));
        owner.parse().ok().filter(|_| is_it && state == ESTABLISHED)
    })
}

pub struct Connection {
    input: BufReader<File>,
    output: File,
    unsent: Vec<u8>,
    /// Goes at the end of the next packet that gdbstub sends.
    appendix: &'static str,
}

impl Connection {
    pub fn new(input: impl AsFd, output: impl AsFd) -> io::Result<Connection> {
        let (input, output) = (hide_until_exec(input)?.into(), hide_until_exec(output)?.into());
        Ok(Connection { input: BufReader::new(input), output, unsent: Vec::new(), appendix: "" })
    }

    /// Has a word from gdb wake a live guest that is waiting in a system call.
    pub fn wake_on_input(&self) -> io::Result<()> {
        Live::wake_on_input(self.input.get_ref().as_raw_fd()).map(drop).map_err(io::Error::from_raw_os_error)
    }

    /// `None` once gdb has gone.
    pub fn read(&mut self) -> Option<u8> {
        let byte = *self.input.fill_buf().ok()?.first()?;
        self.input.consume(1);
        Some(byte)
    }

    /// A whole packet, or else one byte such as an acknowledgement. `None` once gdb has gone.
    pub fn read_packet(&mut self) -> Option<Vec<u8>> {
        // gdb asks for a slow answer again every two seconds, but nothing is ever lost on the way.
        let mut packet = vec![std::iter::from_fn(|| self.read()).find(|&byte| byte != b'-')?];
        if packet[0] == b'$' {
            self.input.read_until(b'#', &mut packet).ok()?;
            packet.extend([self.read()?, self.read()?]);
        }
        Some(packet)
    }

    pub fn append_to_next_packet(&mut self, text: &'static str) {
        self.appendix = text;
    }

    fn frame(&mut self, body: &[u8]) {
        let checksum = body.iter().copied().fold(0, u8::wrapping_add);
        self.unsent.extend([b"$", body, format!("#{checksum:02x}").as_bytes()].concat());
    }

    /// Whether gdb wants a run stopped, or has gone. It sends nothing else that matters during one.
    pub fn is_interrupted(&mut self) -> bool {
        while !self.input.buffer().is_empty() || raw::is_readable(self.input.get_ref(), 0) {
            if self.read().is_none_or(|byte| byte == CONTROL_C) {
                return true;
            }
        }
        false
    }

    /// For the packets that gdbstub has no way to send.
    pub fn send_packet(&mut self, body: impl AsRef<[u8]>) -> io::Result<()> {
        self.frame(body.as_ref());
        gdbstub::conn::Connection::flush(self)
    }

    /// Prints on gdb's console, during a run.
    pub fn print(&mut self, text: &str) -> io::Result<()> {
        let hex = |part: &[u8]| part.iter().map(|byte| format!("{byte:02x}")).collect::<String>();
        text.as_bytes().chunks(1024).try_for_each(|part| self.send_packet(format!("O{}", hex(part))))
    }
}

impl gdbstub::conn::Connection for Connection {
    type Error = io::Error;

    fn write(&mut self, byte: u8) -> io::Result<()> {
        self.unsent.push(byte);
        Ok(())
    }

    fn flush(&mut self) -> io::Result<()> {
        if let Some(start) =
            self.unsent.iter().position(|&byte| byte == b'$').filter(|_| !self.appendix.is_empty())
        {
            let packet = self.unsent.split_off(start);
            let body =
                [&packet[1..packet.len() - "#00".len()], std::mem::take(&mut self.appendix).as_bytes()]
                    .concat();
            self.frame(&body);
        }
        self.output.write_all(&std::mem::take(&mut self.unsent))
    }
}

#[cfg(test)]
mod tests {
    use super::owner_of_socket;

    #[test]
    fn the_owner_is_that_of_the_connecting_end() {
        let table = "\
  sl  local_address rem_address   st tx_queue rx_queue tr tm->when retrnsmt   uid  timeout inode
   0: 0100007F:1F90 0100007F:A000 01 00000000:00000000 00:00000000 00000000  1000        0 11
   1: 0100007F:A000 0100007F:1F90 01 00000000:00000000 00:00000000 00000000  1001        0 12
   2: 0100007F:A001 0100007F:1F90 05 00000000:00000000 03:00001770 00000000     0        0 0
";
        assert_eq!(owner_of_socket(table, 0xa000, 8080), Some(1001));
        assert_eq!(owner_of_socket(table, 0xa001, 8080), None);
    }
}
