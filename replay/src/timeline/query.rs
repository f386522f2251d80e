//! Questions to a stopped guest, in a form that can travel to the process that runs it.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use machine::debugging::{Conception, Debuggee, Moment, Spot, Subject};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::Error;
use crate::gdb::registers;

/// Each is named after the method of [`Debuggee`] that answers it.
#[derive(Serialize, Deserialize)]
pub enum Query {
    Threads,
    /// Answered with the registers as gdb lays them out, if the thread exists.
    Registers(u32),
    ReadMemory(u64, u64),
    Program,
    /// Answered with a path that any process can open.
    ContentsOf(Vec<u8>),
    Monitor(String),
    ReportOf(u64),
    ErrorsShown,
    HeldBranch(u64),
    Conception(u64),
    Trace(Moment, Subject, Conception),
    Describe(Vec<Spot>),
}

pub fn encode(answer: impl Serialize) -> Vec<u8> {
    postcard::to_stdvec(&answer).expect("a vector takes any answer")
}

pub fn decode<T: DeserializeOwned>(answer: &[u8]) -> Result<T, Error> {
    Ok(postcard::from_bytes(answer).map_err(std::io::Error::other)?)
}

impl Query {
    pub fn answer(self, debuggee: &mut Debuggee) -> Vec<u8> {
        match self {
            Query::Threads => encode(debuggee.threads()),
            Query::Registers(thread) => encode(debuggee.registers(thread).map(registers::image)),
            Query::ReadMemory(address, length) => encode(debuggee.read_memory(address, length)),
            Query::Program => encode(debuggee.program()),
            Query::ContentsOf(path) => {
                let own = Path::new("/proc").join(std::process::id().to_string());
                let found = debuggee.contents_of(OsStr::from_bytes(&path).as_ref());
                let shareable = found
                    .map(|path| path.strip_prefix("/proc/self").map_or(path.clone(), |rest| own.join(rest)));
                encode(shareable.map(|path| path.into_os_string().into_encoded_bytes()))
            }
            Query::Monitor(command) => encode(debuggee.monitor(&command)),
            Query::ReportOf(number) => encode(debuggee.report_of(number)),
            Query::ErrorsShown => encode(debuggee.errors_shown()),
            Query::HeldBranch(number) => encode(debuggee.held_branch(number)),
            Query::Conception(number) => encode(debuggee.conception(number)),
            Query::Trace(last, subject, conception) => encode(debuggee.trace(last, subject, conception)),
            Query::Describe(spots) => encode(debuggee.describe(&spots)),
        }
    }
}
