//! The packets that gdbstub does not know: thread-local addresses and `$_siginfo`.

use super::Server;
use super::connection::Connection;
use crate::Error;
use crate::timeline::Query;

/// Added to gdbstub's answer to `qSupported`.
const FEATURES: &str = ";qXfer:siginfo:read+";

fn hex(text: &str) -> Option<u64> {
    u64::from_str_radix(text, 16).ok()
}

impl Server<'_> {
    /// Answers a packet, and says so, unless it is one for gdbstub.
    pub(super) fn intercept(&mut self, packet: &[u8], gdb: &mut Connection) -> Result<bool, Error> {
        let text = String::from_utf8_lossy(packet.get(1..packet.len().saturating_sub(3)).unwrap_or_default());
        if text.starts_with("qSupported") {
            self.reads_xml = text.contains("xmlRegisters=");
            gdb.append_to_next_packet(FEATURES);
        }
        self.acknowledges &= text != "QStartNoAckMode";
        let answer = if let Some(request) = text.strip_prefix("qGetTLSAddr:") {
            self.thread_local_address(request)?.map(|address| format!("{address:x}").into_bytes())
        } else if let Some(request) = text.strip_prefix("qXfer:siginfo:read::") {
            self.signal_info(request)?
        } else {
            return Ok(false);
        };
        if self.acknowledges {
            let _ = gdbstub::conn::Connection::write(gdb, b'+');
        }
        let _ = gdb.send_packet(answer.unwrap_or(b"E01".into()));
        Ok(true)
    }

    /// The request is `pPROCESS.THREAD,OFFSET,MODULE`.
    fn thread_local_address(&self, request: &str) -> Result<Option<u64>, Error> {
        let numbers: Option<Vec<_>> =
            request.rsplit('.').next().unwrap_or(request).split(',').map(hex).collect();
        let Some(&[thread, offset, module]) = numbers.as_deref() else { return Ok(None) };
        Ok(self
            .ask::<Option<u64>>(Query::ThreadLocalBlock(thread as u32, module))?
            .map(|block| block.wrapping_add(offset)))
    }

    /// The request is `OFFSET,LENGTH`.
    fn signal_info(&self, request: &str) -> Result<Option<Vec<u8>>, Error> {
        let Some((Some(offset), Some(length))) =
            request.split_once(',').map(|(offset, length)| (hex(offset), hex(length)))
        else {
            return Ok(None);
        };
        let info: Vec<u8> = self.ask(Query::SignalInfo)?;
        let rest = info.get(offset as usize..).unwrap_or_default();
        let mut answer = vec![if rest.len() as u64 > length { b'm' } else { b'l' }];
        for &byte in rest.iter().take(length as usize) {
            answer.extend(if b"#$*}".contains(&byte) { vec![b'}', byte ^ 0x20] } else { vec![byte] });
        }
        Ok(Some(answer))
    }
}
