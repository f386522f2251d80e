//! Names undefined bits as the program's source would. `docs/debug-info.md` gives the rules.
//!
//! A name depends only on the guest's state at the running instruction, so it is the same in every
//! tier and in a replay. One that cannot be established is left out.

mod arrays;
mod code;
mod context;
mod data;
mod object_map;
mod origins;
mod pointer_variables;
mod pointers;
mod results;
mod scopes;
mod search;
mod stages;
mod values;
mod variables;

use std::ops::Range;

use iced_x86::OpKind;
use loader::SymbolKind;
use report::{Variable, VariableState};

pub use code::Usage;
pub use context::{Cache, Context};
pub use data::Probe;
pub use scopes::is_outside_runtime;

use code::Point;
use data::Part;
use pointers::Access;
use search::{RawPointers, Search};

#[derive(Clone)]
pub struct Named {
    pub variable: Variable,
    /// Counted from the first bit of the probe that found it.
    pub bits: Range<i64>,
    is_pointer: bool,
    member: Option<&'static str>,
    holder: Option<&'static loader::Variable>,
    /// The record that it is part of, or else itself, with its bits counted as `bits` are.
    surroundings: Option<(data::Object, Range<i64>)>,
}

impl From<Part> for Named {
    fn from(Part { object, is_padding, bits, enclosing }: Part) -> Self {
        let variable = Variable {
            name: format!("{}{}", if is_padding { "padding after " } else { "" }, object.expression),
            type_name: object.of_type.name().filter(|_| !is_padding),
            state: VariableState::HoldsUndefined,
            declared: object.variable.and_then(loader::Variable::declared).map(source_line),
        };
        Self {
            variable,
            surroundings: enclosing.or_else(|| Some((object.clone(), bits.clone()))),
            bits,
            is_pointer: !is_padding && object.of_type.is_pointer(),
            member: object.expression.member,
            holder: object.variable,
        }
    }
}

/// A global that has no debug info is named whole.
fn symbol_at(context: &Context<'_>, address: u64, probe: Probe) -> Option<Named> {
    let symbol =
        context.objects.at(address)?.symbol_at(address).filter(|symbol| symbol.kind == SymbolKind::Data)?;
    let name = String::from_utf8_lossy(symbol.name());
    let start = -probe.moved((address - symbol.address) as i64)?.bit;
    let name = loader::demangle(&name).unwrap_or(name.into());
    let variable = Variable { name, type_name: None, state: VariableState::HoldsUndefined, declared: None };
    Some(Named {
        variable,
        bits: start..start.checked_add_unsigned(symbol.size.checked_mul(8)?)?,
        is_pointer: false,
        member: None,
        holder: None,
        surroundings: None,
    })
}

impl Context<'_> {
    /// Names bytes that the running instruction, or the library function that is running, was given.
    pub fn name_passed(&self, address: u64, probe: Probe) -> Option<Named> {
        self.renew_steps();
        let accesses = self.accesses_to(address, probe);
        let found = accesses.iter().find_map(|access| self.name_access(access));
        let anywhere = || {
            let call = self.user_frames().next().filter(|&frame| frame > 0).and_then(|frame| self.now(frame));
            let related =
                self.addresses_behind(call.into_iter().flat_map(|call| self.arguments(call)).collect());
            // Where the code's own pointer is known and does not describe the bytes, others are stale.
            let raw = if accesses.is_empty() { RawPointers::Any } else { RawPointers::Related };
            self.search(&Search { address, probe, related, raw, is_guess: false })
        };
        let part = found.or_else(|| self.holder(address, probe, None)).or_else(anywhere);
        part.map(Named::from).or_else(|| symbol_at(self, address, probe))
    }

    /// The running instruction's operand, or the arguments of the library call, that lead to an address.
    fn accesses_to(&self, address: u64, probe: Probe) -> Vec<Access> {
        /// How far an operand may start before the byte.
        const WIDEST_OPERAND: u64 = 64;
        /// And how far a pointer may, outside the heap.
        const LARGEST_LOCAL: u64 = 4096;
        let block = self.block(address).map(|block| block.start);
        let mut sums = Vec::new();
        let running = self.now(0).filter(|_| self.frames[0].is_running);
        let call = self.user_frames().next().filter(|&frame| frame > 0).and_then(|frame| self.now(frame));
        for point in running.filter(|_| self.is_taking_arguments()).into_iter().chain(call) {
            let passed = self.arguments(point).filter_map(|sum| Some((self.evaluate(&sum)?, sum)));
            let lowest = block.unwrap_or(address.saturating_sub(LARGEST_LOCAL));
            let nearest = passed.filter(|(value, _)| (lowest..=address).contains(value));
            sums.extend(
                nearest
                    .min_by_key(|&(value, _)| address - value)
                    .map(|(value, sum)| (point, sum.offset(address - value))),
            );
        }
        let has_operand =
            |&point: &Point| self.instruction(point).op_kinds().any(|kind| kind == OpKind::Memory);
        if let Some(point) = running.filter(has_operand) {
            let sum = self.address_sum(point);
            let distance = self.evaluate(&sum).map(|start| address.wrapping_sub(start));
            sums.extend(
                distance
                    .filter(|&distance| distance < WIDEST_OPERAND)
                    .map(|distance| (point, sum.offset(distance))),
            );
        }
        let access =
            |(point, sum)| Access { point, sum, address: Some(address), is_guess: false, probe, chain: 0 };
        sums.into_iter().map(access).collect()
    }

    /// The variable in which the stack byte at `address` was created.
    pub fn name_origin_of(&self, address: u64, probe: Probe) -> Option<Named> {
        let origin = self.origin_at(address);
        let part = match self.is_at_origin(address, origin) {
            true => self.is_on_stack(address).then(|| self.holder(address, probe, None))?,
            false => self.name_origin(origin, probe),
        };
        part.map(Named::from)
    }
}

pub fn source_line(line: loader::Line) -> report::SourceLine {
    report::SourceLine {
        path: line.path,
        path_bytes: line.path_bytes,
        line: line.number,
        column: line.column,
    }
}
