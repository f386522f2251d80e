//! Names what a function returned, when it is no longer there to be asked.

use iced_x86::{Mnemonic, Register};
use loader::Kind;

use super::code::{Atom, Bits, Load, Location, Point, Source};
use super::context::{Context, Frame};
use super::data::{Expression, Home, Object, Part, Probe};
use super::pointers::Pointer;
use super::search::{RawPointers, Search};

impl Context<'_> {
    /// What one of the user's functions returned, as `function(...)`.
    fn result(&self, call: Point) -> Option<Object> {
        let callee = self.callee(&self.instruction(call)).filter(|&callee| self.is_users(callee))?;
        let function = self.described_function(callee)?;
        let expression = Expression::from(format!("{}(...)", function.name()?));
        Some(Object { expression, of_type: function.return_type()?, home: Home::Unknown, variable: None })
    }

    /// The part of a function's result that was in `register`.
    pub fn result_part(&self, call: Point, register: Register, probe: Probe) -> Option<Part> {
        let result = self.result(call)?;
        let (of_type, size) = (result.of_type, result.of_type.size()?);
        // Rust does not say how it returns a record.
        if size > 16 || of_type.is_rust() && of_type.is_record() {
            return None;
        }
        // Each eight bytes go in the next vector register if they are all floats, or else the next general one.
        let is_floats = |word: u64| {
            let members = of_type
                .nested_members()
                .filter(|member| member.bits.start < 64 * (word + 1) && member.bits.end > 64 * word);
            let types = members.map(|member| member.of_type).chain([of_type]);
            let mut scalars = types
                .map(|inner| inner.array().map_or(inner, |(element, _)| element))
                .filter(|inner| !inner.is_record());
            scalars.all(|scalar| scalar.kind() == Kind::Float)
        };
        let mut words =
            (0..size.div_ceil(8)).filter(|&word| is_floats(word) == register.is_vector_register());
        let word = words.nth(usize::from(matches!(register, Register::RDX | Register::ZMM1)))?;
        self.part(result, size, probe.moved(8 * word as i64)?).filter(|part| !part.is_padding)
    }

    pub fn call_result(&self, atom: Atom) -> Option<Pointer> {
        let Atom::Register { register: Register::RAX, .. } = atom else { return None };
        let holder = self.result(self.call_behind(atom)?).filter(|result| result.of_type.is_pointer())?;
        Some(Pointer { target: Some(self.layout(holder.of_type).target?), holder, value: atom.into() })
    }

    /// The load that gave `bits` of a function's result, if it was the last of bits with their origin.
    /// Blocks from one allocation site share their origins, so the function's code must bear that out.
    pub fn load_of_result(&self, call: Point, register: Register, bits: Bits) -> Option<Load> {
        let callee = self.callee(&self.instruction(call))?;
        let (object, code) = (self.objects.at(callee)?, self.decode(self.symbol_range(callee)?));
        // `None` where the result is a constant.
        let last_load = |context: &Context<'_>| {
            let sources = context.slice_of_result(register, bits.tested)?;
            let Some(&Source::Load(load)) = sources.last() else { return Some(None) };
            let after = Point { index: load.point.index + 1, ..load.point };
            Some(
                context
                    .is_kept(after, Location::LoadsThroughPointers)
                    .then_some((load.size, load.bits.tested)),
            )
        };
        let returns = code.iter().filter(|instruction| instruction.mnemonic() == Mnemonic::Ret);
        let mut loads = returns
            .filter_map(|at| self.with_frame(Frame::new(object, at.ip(), None, [None; 16]), last_load));
        let (size, tested) = loads.next().filter(|first| loads.all(|other| other == *first))??;
        self.last_loads(bits.origin).filter(|last| u64::from(last.size) == size).find_map(|last| {
            let mut load =
                Load { point: call, size, bits: Bits { tested, shadow: None, ..bits }, address: None };
            // The function's own frame is gone, and its shadow with it.
            let is_gone = self.is_on_stack(last.address)
                && self.frames[call.frame].registers[Register::RSP.number()] > Some(last.address);
            (!is_gone && self.confirm(&mut load, last.address, bits.origin)).then_some(load)
        })
    }

    /// Names the bits at `address`, which a function has loaded and returned.
    pub fn source_of_result(&self, call: Point, address: u64, probe: Probe) -> Option<Part> {
        let after = Point { index: call.index + 1, ..call };
        let is_guess = call.frame > 0 || !self.is_kept(after, Location::LoadsThroughPointers);
        let related = self.addresses_behind(self.arguments(call).collect());
        let holder = (!is_guess).then(|| self.holder(address, probe, None)).flatten();
        holder
            .or_else(|| self.search(&Search { address, probe, related, raw: RawPointers::Related, is_guess }))
    }
}
