//! Questions to a stopped guest, in a form that can travel to the process that runs it.

use std::ffi::OsStr;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::time::Duration;

use kernel_shim::host::call;
use machine::debugging::{Debuggee, Moment, Question, Slice, Spot, Subject, TracedOrigin};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use shadow::layout::PAGE;

use crate::gdb::registers;
use crate::{Error, raw};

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
    QuestionOfError(u64),
    FatalSignal,
    SignalInfo,
    PanicEntries,
    ReportOfPanic,
    ThreadLocalBlock(u32, u64),
    /// Answered as `/proc/self/maps` would be.
    Mappings,
    UndefinedMembers(u32, Range<u64>),
    UndefinedSpot(Range<u64>),
    OriginOf(Subject),
    Trace(Moment, Subject, TracedOrigin),
    BeginSlice(Question),
    ExtendSlice(Moment, Slice),
    NextAccesses,
    /// From the present on, for at most this long.
    ProfileSharing(Duration),
    IsBelowAStackPointer(u64),
    IsInCall,
    Detach,
    /// These two are answered with whether they worked.
    WriteRegisters(u32, Vec<u8>),
    WriteMemory(u64, Vec<u8>),
    Describe(Vec<Spot>),
}

pub fn encode(answer: impl Serialize) -> Vec<u8> {
    postcard::to_stdvec(&answer).expect("a vector takes any answer")
}

pub fn decode<T: DeserializeOwned>(answer: &[u8]) -> Result<T, Error> {
    Ok(postcard::from_bytes(answer).map_err(std::io::Error::other)?)
}

/// Writes as `ptrace` does, to private pages that are read-only too.
fn force_write(debuggee: &mut Debuggee, mut address: u64, mut bytes: &[u8]) -> Option<()> {
    while let Some(part) =
        bytes.split_off(..bytes.len().min((PAGE - address % PAGE) as usize)).filter(|part| !part.is_empty())
    {
        let memory = &mut debuggee.machine.guest.memory;
        let mapping =
            memory.mappings.at(address).filter(|mapping| mapping.is_writable() || !mapping.shared)?.clone();
        let protect = |more: i32| {
            // The host never runs the guest's code, and the emulator reads it.
            let own = if mapping.is_readable() { libc::PROT_READ } else { libc::PROT_NONE };
            (!mapping.is_writable())
                .then(|| raw::system(call!(SYS_mprotect, address & !(PAGE - 1), PAGE, own | more)))
        };
        protect(libc::PROT_READ | libc::PROT_WRITE);
        let written = memory.write(address, part);
        protect(0);
        written.ok()?;
        debuggee.machine.engine.discard_code(address..address + part.len() as u64);
        address += part.len() as u64;
    }
    Some(())
}

impl Query {
    /// Whether the answer leaves the guest at another moment, or spoilt.
    pub fn moves_guest(&self) -> bool {
        matches!(self, Query::Trace(..) | Query::ExtendSlice(..) | Query::ProfileSharing(_))
    }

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
            Query::QuestionOfError(number) => encode(debuggee.question_of_error(number)),
            Query::FatalSignal => encode(debuggee.fatal_signal()),
            Query::SignalInfo => encode(debuggee.signal_info()),
            Query::PanicEntries => encode(debuggee.panic_entries()),
            Query::ReportOfPanic => encode(debuggee.report_of_panic()),
            Query::ThreadLocalBlock(thread, module) => encode(debuggee.thread_local_block(thread, module)),
            Query::Mappings => encode(kernel_shim::list_mappings(&debuggee.machine.guest.memory)),
            Query::UndefinedMembers(thread, bytes) => encode(debuggee.undefined_members(thread, bytes)),
            Query::UndefinedSpot(bytes) => encode(debuggee.undefined_spot(bytes)),
            Query::OriginOf(subject) => encode(debuggee.origin_of(subject)),
            Query::Trace(last, subject, origin) => encode(debuggee.trace(last, subject, origin)),
            Query::BeginSlice(question) => encode(debuggee.begin_slice(&question)),
            Query::ExtendSlice(end, slice) => encode(debuggee.extend_slice(end, slice)),
            Query::NextAccesses => encode(debuggee.next_accesses()),
            Query::ProfileSharing(allowance) => {
                encode(debuggee.profile_sharing(0, Some(Moment::at_event(u64::MAX)), allowance))
            }
            Query::IsBelowAStackPointer(address) => encode(debuggee.is_below_a_stack_pointer(address)),
            Query::IsInCall => encode(debuggee.is_in_call()),
            Query::Detach => {
                debuggee.detach();
                Vec::new()
            }
            Query::WriteRegisters(thread, image) => {
                let edited =
                    debuggee.edit_registers(thread, registers::image, |cpu| registers::apply(cpu, &image));
                encode(edited.is_some())
            }
            Query::WriteMemory(address, bytes) => encode(force_write(debuggee, address, &bytes).is_some()),
            Query::Describe(spots) => encode(debuggee.describe(&spots)),
        }
    }
}
