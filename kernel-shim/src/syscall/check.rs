//! Checks a call's arguments against its row, and afterwards defines what the kernel wrote.

use super::{Field, Kind, Size, Syscall};
use crate::host::Reply;
use crate::table::aio;
use crate::user_memory::UserMemory;
use crate::{BadParameter, DescriptorEvent, Problem};
use shadow::layout::GUEST_END;
use shadow::mappings::Mapping;
use std::fmt::Display;
use std::ops::Range;

/// How much of a buffer the kernel writes.
#[derive(Clone, Copy)]
pub(crate) enum Extent {
    Whole,
    /// The result times `unit`, less the `skip` bytes that went to earlier buffers.
    Returned {
        unit: u64,
        skip: u64,
    },
    /// The integer at `address`, less the `skip` bytes that went to earlier buffers.
    Stored {
        address: u64,
        skip: u64,
    },
    /// The integer at `address` times `unit`.
    Counted {
        address: u64,
        unit: u64,
    },
    /// A string and its terminator.
    Text,
    /// Up to the last word that has changed.
    Changed,
    /// All of it, with new descriptors.
    Descriptors,
    /// As many events of this AIO context as the result says.
    AioEvents {
        context: u64,
    },
    /// A whole `siginfo_t`.
    SignalInfo,
    /// Control messages, as many bytes of them as the integer at `length` says.
    Control {
        length: u64,
    },
}

/// Which outcomes of a call write a buffer.
#[derive(Clone, Copy)]
pub(crate) enum Outcomes {
    /// Results from this one up.
    AtLeast(u64),
    Interrupted,
    /// Any result, or this error.
    SuccessOr(i32),
    Always,
    /// None, as far as definedness goes.
    Never,
}

pub(crate) const ON_SUCCESS: Outcomes = Outcomes::AtLeast(0);

/// What a write of the kernel's means. A format 1 recording holds the bytes of exactly those
/// outputs that stored when it was made, so an output that is added to a call only defines.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Effect {
    StoresAndDefines,
    /// The bytes are recorded, but stay as defined as they were.
    OnlyStores,
    /// The bytes become defined, and only newer recordings hold them.
    OnlyDefines,
}

/// A buffer that the kernel may write.
#[derive(Clone)]
pub(crate) struct Output {
    address: u64,
    capacity: u64,
    extent: Extent,
    when: Outcomes,
    effect: Effect,
    /// What a small buffer held before the call, if a recording or its extent depends on that.
    before: Option<Box<[u8]>>,
}

/// Calls that fail leave sizes and versions in small structures, and no list of them is complete.
const LARGEST_COMPARED: u64 = 512;

impl Output {
    /// Leaves this to store the bytes, and returns an output that defines them, if this did.
    pub fn split_off_definition(&mut self) -> Option<Output> {
        let defined = std::mem::replace(&mut self.effect, Effect::OnlyStores) != Effect::OnlyStores;
        defined.then(|| Output { effect: Effect::OnlyDefines, ..self.clone() })
    }

    pub fn range(&self) -> Range<u64> {
        self.address..self.address.saturating_add(self.capacity)
    }
}

impl Syscall<'_> {
    pub(super) fn check_parameters(&mut self) {
        for (position, &(name, kind)) in self.row.parameters.iter().enumerate() {
            match kind {
                Kind::Ignored | Kind::Varies(_) => {}
                Kind::Int | Kind::Pid | Kind::Fd | Kind::DirFd => self.uses_int(position, name),
                _ => self.uses_long(position, name),
            }
            if matches!(kind, Kind::Fd | Kind::DirFd)
                && self.kernel.host.hidden().contains(self.int(position))
            {
                self.args[position] = i32::MAX as u64;
            }
        }
        for (position, &(name, kind)) in self.row.parameters.iter().enumerate() {
            self.points_to(name, self.args[position], kind);
        }
    }

    fn report(&mut self, name: impl Display, problem: Problem) {
        let parameter = match problem {
            Problem::UndefinedValue(_) => format!("{}({name})", self.row.name),
            _ => super::spelling::of_buffer(self.row.name, &name.to_string()),
        };
        let bad = BadParameter { parameter, problem };
        self.observer.bad_parameter(self.guest, &self.kernel.threads, bad);
    }

    fn uses_bits(&mut self, position: usize, name: &str, mask: u64) {
        let mut value = self.guest.cpu.read(super::ARGUMENT_REGISTERS[position]);
        value.undefined &= mask;
        if value.undefined != 0 {
            self.report(name, Problem::UndefinedValue(value));
        }
    }

    pub fn uses_int(&mut self, position: usize, name: &str) {
        self.uses_bits(position, name, u32::MAX.into());
    }

    pub fn uses_long(&mut self, position: usize, name: &str) {
        self.uses_bits(position, name, u64::MAX);
    }

    /// For a parameter that the row ignores, unless another one gives it a meaning.
    pub fn uses_ignored(&mut self, name: &str, check: fn(&mut Self, usize, &str)) {
        if let Some(at) = self
            .row
            .position(name)
            .filter(|&at| matches!(self.row.parameters[at].1, Kind::Ignored | Kind::Varies(_)))
        {
            check(self, at, name);
        }
    }

    /// Checks the integers `arg2` to `argLAST` of a call that takes more or fewer by its first.
    pub fn uses_ints_up_to(&mut self, last: usize) {
        (1..last).for_each(|position| self.uses_int(position, self.row.parameters[position].0));
    }

    /// The value of a parameter that counts something. A negative count is an error and counts nothing.
    pub fn count(&self, parameter: &str) -> u64 {
        let Some(position) = self.row.position(parameter) else { return 0 };
        match self.row.parameters[position].1 {
            Kind::Int => self.int(position).max(0) as u64,
            _ => self.args[position],
        }
    }

    fn size(&self, size: Size) -> u64 {
        match size {
            Size::Bytes(bytes) => bytes,
            Size::Count(parameter, unit) => self.count(parameter).saturating_mul(unit),
        }
    }

    /// Describes the memory behind a pointer.
    pub fn points_to(&mut self, name: &'static str, address: u64, kind: Kind) {
        match kind {
            Kind::Int | Kind::Pid | Kind::Long | Kind::Ignored | Kind::Fd | Kind::DirFd => {}
            Kind::Text => self.reads_text(name, address),
            Kind::In(size) => self.reads(name, address, self.size(size)),
            Kind::Fields(fields) => self.reads_fields(name, address, fields),
            Kind::Out(size) => self.writes(name, address, self.size(size)),
            Kind::InOut(size) => self.updates(name, address, self.size(size)),
            Kind::Filled(size) => {
                let unit = if let Size::Count(_, unit) = size { unit } else { 1 };
                self.may_write(
                    name,
                    address,
                    self.size(size),
                    Extent::Returned { unit, skip: 0 },
                    ON_SUCCESS,
                );
            }
            Kind::Measured(length_name) => {
                let length = self.count(length_name);
                self.uses_ignored(length_name, Self::uses_long);
                self.updates(length_name, length, 4);
                self.writes_measured(name, address, length, ON_SUCCESS);
            }
            Kind::FdPair => self.may_write(name, address, 8, Extent::Descriptors, ON_SUCCESS),
            Kind::Maybe(_) if address == 0 => {}
            Kind::Maybe(kind) => self.points_to(name, address, *kind),
            Kind::Custom(describe) | Kind::Varies(describe) => describe(self, name, address),
        }
    }

    /// Notes a pointer that goes to the host, so that the call fails if it could reach the emulator's memory.
    pub fn passes(&mut self, address: u64) {
        // An unmapped gap ends the window, so a buffer that starts inside it cannot reach past it.
        self.is_wild |= address >= GUEST_END;
    }

    /// Reports the first byte that the guest may not access. True if there is none.
    fn is_addressable(&mut self, name: impl Display, address: u64, length: u64, write: bool) -> bool {
        self.passes(address);
        let (memory, end) = (&self.guest.memory, address.saturating_add(length));
        let permits = if write { Mapping::is_writable } else { Mapping::is_readable };
        let mapped_end = memory.mappings.extent(address..end, permits);
        let below_stack = self.guest.stack_floor(address).filter(|&floor| address < floor).map(|_| address);
        let first_bad = below_stack
            .or_else(|| memory.first_unaddressable(address, mapped_end - address))
            .or((mapped_end - address < length).then_some(mapped_end));
        let problem = match first_bad {
            Some(address) => Problem::Unaddressable { address },
            None if self.observer.overruns_variable(self.guest, address, length) => {
                Problem::Overrun { address, length }
            }
            None => return true,
        };
        self.report(name, problem);
        false
    }

    pub fn reads(&mut self, name: impl Display, address: u64, length: u64) {
        if length == 0 || !self.is_addressable(&name, address, length, false) {
            return;
        }
        self.guest.memory.adopt_others_writes(address, length);
        if let Some(first) = self.first_undefined(address..address + length) {
            self.report(name, Problem::UndefinedMemory { address: first, buffer: address..address + length });
        }
    }

    fn first_undefined(&self, mut range: Range<u64>) -> Option<u64> {
        loop {
            let first =
                self.guest.memory.first_undefined(range.start, range.end.saturating_sub(range.start))?;
            let Some(promised) = self.promised.iter().find(|promised| promised.contains(&first)) else {
                return Some(first);
            };
            range.start = promised.end;
        }
    }

    /// Memory that the kernel copies, although it may be undefined.
    pub fn copies(&mut self, name: impl Display, address: u64, length: u64) {
        self.is_addressable(name, address, length, false);
    }

    /// An array of bits, lowest first. The rest of its last byte may be undefined.
    pub fn reads_bits(&mut self, name: impl Display, address: u64, count: u64) {
        let (last, used) = (address.saturating_add(count / 8), !(0xff << (count % 8)));
        let last_counts = used != 0 && self.guest.memory.shadow(last, 1).iter().any(|bits| bits & used != 0);
        self.reads(name, address, count / 8 + u64::from(last_counts));
    }

    pub fn reads_text(&mut self, name: impl Display, address: u64) {
        self.reads_text_within(name, address, u64::MAX);
    }

    /// A string that needs no terminator if it is `limit` bytes long.
    pub fn reads_text_within(&mut self, name: impl Display, address: u64, limit: u64) {
        let (Ok(length) | Err(length)) = self.guest.memory.text_length(address);
        self.reads(name, address, limit.min(length + 1));
    }

    pub fn reads_fields(&mut self, name: impl Display, address: u64, fields: &[Field]) {
        for &(field, offset, size) in fields {
            self.reads(format_args!("{name}.{field}"), address.saturating_add(offset), size);
        }
    }

    pub fn may_write(
        &mut self,
        name: impl Display,
        address: u64,
        capacity: u64,
        extent: Extent,
        when: Outcomes,
    ) {
        if capacity > 0 {
            self.is_addressable(name, address, capacity, true);
            self.add_output(address, capacity, extent, when);
        }
    }

    fn add_output(&mut self, address: u64, capacity: u64, extent: Extent, when: Outcomes) {
        let is_compared = capacity <= LARGEST_COMPARED
            && (matches!(extent, Extent::Changed) || self.kernel.host.is_recording());
        let before =
            is_compared.then(|| self.guest.memory.bytes(address, capacity).ok().map(Box::from)).flatten();
        self.outputs.push(Output {
            address,
            capacity,
            extent,
            when,
            effect: Effect::StoresAndDefines,
            before,
        });
    }

    /// Gives `effect` to the outputs that `describe` adds.
    pub fn with_effect(&mut self, effect: Effect, describe: impl FnOnce(&mut Self)) {
        let earlier = self.outputs.len();
        describe(self);
        self.outputs[earlier..].iter_mut().for_each(|output| output.effect = effect);
    }

    /// For an argument that may be a pointer to anything. Only a recording looks at what happens there.
    pub fn may_change(&mut self, address: u64) {
        self.may_change_up_to(address, LARGEST_COMPARED);
    }

    /// The same for a call that is likely to fill a structure there. What it changes becomes defined.
    pub fn may_fill(&mut self, address: u64) {
        self.writes_unchecked(address, LARGEST_COMPARED, Extent::Changed);
    }

    /// For a buffer whose size the kernel is not told. It writes at most `most` bytes.
    pub fn writes_unchecked(&mut self, address: u64, most: u64, extent: Extent) {
        let end =
            self.guest.memory.mappings.extent(address..address.saturating_add(most), Mapping::is_writable);
        if end > address {
            self.with_effect(Effect::OnlyDefines, |call| {
                call.add_output(address, end - address, extent, ON_SUCCESS)
            });
        }
    }

    fn changed_length(&self, output: &Output) -> u64 {
        let now = self.guest.memory.bytes(output.address, output.capacity).unwrap_or_default();
        let last =
            output.before.as_deref().unwrap_or_default().iter().zip(now).rposition(|(old, new)| old != new);
        let length = last.map_or(0, |last| (last as u64 + 1).next_multiple_of(4).min(output.capacity));
        // Past the end of its block, a change is another thread's.
        self.guest
            .memory
            .first_unaddressable(output.address, length)
            .map_or(length, |end| end - output.address)
    }

    pub fn may_change_up_to(&mut self, address: u64, length: u64) {
        let end =
            self.guest.memory.mappings.extent(address..address.saturating_add(length), Mapping::is_writable);
        if end > address {
            self.add_output(address, end - address, Extent::Whole, Outcomes::Never);
        }
    }

    pub fn writes(&mut self, name: impl Display, address: u64, length: u64) {
        self.may_write(name, address, length, Extent::Whole, ON_SUCCESS);
    }

    pub fn updates(&mut self, name: impl Display, address: u64, length: u64) {
        self.reads(name, address, length);
        self.add_output(address, length, Extent::Whole, ON_SUCCESS);
    }

    /// A buffer with its size, and afterwards its length, in the integer at `length`.
    pub fn writes_measured(&mut self, name: impl Display, address: u64, length: u64, when: Outcomes) {
        let capacity = self.guest.memory.u32_at(length).map_or(0, |size| (size as i32).max(0) as u64);
        self.may_write(name, address, capacity, Extent::Stored { address: length, skip: 0 }, when);
    }

    /// Defines what the host wrote on its way to `reply`.
    pub(super) fn define_outputs(&mut self, reply: Reply) {
        let mut outputs = self.take_outputs();
        self.define_outputs_of(outputs.drain(..), reply);
        outputs.append(&mut self.outputs);
        self.outputs = outputs;
    }

    /// The buffers described so far, for a call that defines them itself.
    pub fn take_outputs(&mut self) -> Vec<Output> {
        std::mem::take(&mut self.outputs)
    }

    pub fn define_outputs_of(&mut self, outputs: impl IntoIterator<Item = Output>, reply: Reply) {
        for output in outputs {
            let Output { address, capacity, extent, when, .. } = output;
            let is_written = match (when, reply) {
                (Outcomes::AtLeast(least), Ok(result)) => result >= least,
                (Outcomes::SuccessOr(_), Ok(_)) | (Outcomes::Always, _) => true,
                (Outcomes::SuccessOr(expected), Err(error)) => error == expected,
                (Outcomes::Interrupted, Err(error)) => error == libc::EINTR,
                _ => false,
            };
            if !is_written {
                self.note_stray_write(&output, 0, reply == Err(libc::EFAULT));
                continue;
            }
            let stored = |address| u64::from(self.guest.memory.u32_at(address).unwrap_or(0));
            let length = capacity.min(match extent {
                Extent::Whole | Extent::Descriptors | Extent::SignalInfo => capacity,
                Extent::Returned { unit, skip } => {
                    reply.unwrap_or(0).saturating_mul(unit).saturating_sub(skip)
                }
                Extent::AioEvents { .. } => reply.unwrap_or(0).saturating_mul(aio::EVENT_SIZE),
                Extent::Stored { address, skip } => stored(address).saturating_sub(skip),
                Extent::Control { length } => stored(length),
                Extent::Counted { address, unit } => stored(address).saturating_mul(unit),
                Extent::Text => self.guest.memory.text_length(address).map_or(0, |length| length + 1),
                Extent::Changed => self.changed_length(&output),
            });
            self.take_write(address, length, output.effect);
            self.note_stray_write(&output, length, reply == Err(libc::EFAULT));
            match extent {
                _ if output.effect == Effect::OnlyStores => {}
                Extent::AioEvents { context } => aio::complete(self, context, address, length),
                Extent::Descriptors => self.note_descriptors(address, length),
                Extent::SignalInfo => self.restore_signal_value(address),
                Extent::Control { .. } => {
                    crate::table::network::note_received_descriptors(self, address, length)
                }
                _ => {}
            }
        }
    }

    /// For a call that will be made again.
    pub(super) fn note_stray_writes(&mut self) {
        self.take_outputs().iter().for_each(|output| self.note_stray_write(output, 0, false));
    }

    /// Tells a recording of what the host wrote past the bytes that the call accounts for. A copy
    /// that `has_faulted` leaves its start behind.
    fn note_stray_write(&mut self, output: &Output, written: u64, has_faulted: bool) {
        let (memory, rest) = (&self.guest.memory, output.address.saturating_add(written)..output.range().end);
        let end = match &output.before {
            Some(before)
                if memory.bytes(rest.start, rest.end - rest.start) != Ok(&before[written as usize..]) =>
            {
                rest.end
            }
            None if has_faulted || matches!(output.when, Outcomes::Never) => {
                memory.mappings.extent(rest.clone(), Mapping::is_writable)
            }
            _ => return,
        };
        self.kernel.host.changed(rest.start, end - rest.start);
    }

    pub fn host_wrote(&mut self, address: u64, length: u64) {
        self.take_write(address, length, Effect::StoresAndDefines);
    }

    pub fn take_write(&mut self, address: u64, length: u64, effect: Effect) {
        match self.guest.memory.bytes_mut(address, length) {
            Ok([]) => return,
            Ok(_) if effect == Effect::OnlyDefines => self.kernel.host.changed(address, length),
            Ok(bytes) => self.kernel.host.wrote(bytes),
            Err(_) => return self.kernel.host.changed(address, length),
        }
        if effect != Effect::OnlyStores {
            self.guest.memory.define(address, length);
        }
    }

    pub fn restore_signal_value(&mut self, info: u64) {
        self.kernel.signals.sent_values.restore(&mut self.guest.memory, self.kernel.threads.process, info);
    }

    pub fn note_opened(&mut self, fd: i32) {
        self.kernel.highest_descriptor = self.kernel.highest_descriptor.max(fd);
        self.observer.descriptor(self.guest, DescriptorEvent::Opened(fd));
    }

    /// Tells the observer of an array of new descriptors.
    pub fn note_descriptors(&mut self, address: u64, length: u64) {
        for index in 0..length / 4 {
            if let Ok(fd) = self.guest.memory.u32_at(address + 4 * index) {
                self.note_opened(fd as i32);
            }
        }
    }
}
