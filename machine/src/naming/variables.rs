//! Finds the variable that holds some bits, in memory or in a register.

use iced_x86::{OpKind, Register};
use loader::{Piece, Storage, SymbolKind, Variable};

use super::code::{Bits, Definition, Point, is_call, low_bits};
use super::context::{Context, dwarf_register};
use super::data::{Home, Object, Part, Probe};

/// How many of the user's innermost frames lend their variables to a search.
pub const SEARCHED_FRAMES: usize = 8;

impl Context<'_> {
    /// The part of a local or a global that lies at `address`. `point` is the load that read it.
    pub fn holder(&self, address: u64, probe: Probe, point: Option<Point>) -> Option<Part> {
        let among = |frame: usize| {
            let point = point.filter(|point| point.frame == frame);
            let pc = point.map_or(self.frames[frame].address, |point| self.instruction(point).ip());
            self.locals(frame, pc).find_map(|variable| {
                let is_misplaced = |load| self.is_read_before_use(variable, load, address);
                self.within(variable, frame, point, address, probe)
                    .filter(|_| !point.is_some_and(is_misplaced))
            })
        };
        let mut frames = self.user_frames().take(SEARCHED_FRAMES);
        if !self.is_on_stack(address) {
            return frames.find_map(|frame| among(frame).or_else(|| self.global(frame, address, probe)));
        }
        let owner =
            self.frames.iter().take_while(|frame| frame.top.is_some_and(|top| top <= address)).count();
        // Arguments passed in memory lie in the caller's frame, but it is the callee that names them.
        let callee = point.and_then(|point| among(point.frame)).or_else(|| among(owner.checked_sub(1)?));
        callee
            .or_else(|| (owner < self.frames.len()).then(|| among(owner))?)
            .or_else(|| frames.find_map(among))
    }

    /// An optimiser may put a load of one variable in the block of the next that has the slot. It shows
    /// in that the slot was last written, or passed to a call, outside that block.
    fn is_read_before_use(&self, variable: &Variable, load: Point, address: u64) -> bool {
        let extent = |variable: &Variable| {
            let extents = self
                .pieces(variable, load.frame, Some(load))
                .into_iter()
                .filter_map(|piece| piece.addresses());
            extents.into_iter().find(|extent| extent.contains(&address))
        };
        let mut all = self.function(load.frame).into_iter().flat_map(|function| &function.variables);
        let is_shared = !self.is_unoptimised(load.frame)
            && all.any(|other| !std::ptr::eq(other, variable) && extent(other).is_some());
        let Some(own) = is_shared.then(|| extent(variable)).flatten() else { return false };
        let is_use = |&point: &Point| {
            let is_write =
                is_call(&self.instruction(point)) || self.instruction(point).op0_kind() == OpKind::Memory;
            is_write && self.addresses_used(point).any(|sum| own.contains(&sum.constant))
        };
        let last = self.nearby(load).take_while(|point| point.index < load.index).filter(is_use).last();
        last.is_some_and(|point| !self.is_visible(variable, load.frame, self.instruction(point).ip()))
    }

    fn global(&self, frame: usize, address: u64, probe: Probe) -> Option<Part> {
        // No global lies in the heap, and a unit may have thousands.
        let globals = Some(self.globals(frame)).filter(|_| self.block(address).is_none())?;
        let defined = globals.iter().find_map(|global| self.within(global, frame, None, address, probe));
        defined.or_else(|| {
            let symbol = self
                .objects
                .at(address)?
                .symbol_at(address)
                .filter(|symbol| symbol.kind == SymbolKind::Data)?;
            let object = Object::of(
                globals.iter().find(|global| global.declares(&symbol))?,
                Home::Address(symbol.address),
            );
            self.part(object, symbol.size, probe.moved((address - symbol.address) as i64)?)
        })
    }

    pub fn globals(&self, frame: usize) -> &'static [Variable] {
        self.frames[frame].object.globals(self.frames[frame].address)
    }

    pub fn pieces(&self, variable: &Variable, frame: usize, point: Option<Point>) -> Vec<Piece> {
        self.with_state(frame, point, |state| variable.pieces(state))
    }

    fn within(
        &self,
        variable: &'static Variable,
        frame: usize,
        point: Option<Point>,
        address: u64,
        probe: Probe,
    ) -> Option<Part> {
        let pieces = self.pieces(variable, frame, point);
        pieces.iter().find_map(|piece| self.within_piece(variable, piece, address, probe))
    }

    pub fn within_piece(
        &self,
        variable: &'static Variable,
        piece: &Piece,
        address: u64,
        probe: Probe,
    ) -> Option<Part> {
        let Storage::Memory(start) = piece.storage else { return None };
        let width = piece.bits.end - piece.bits.start;
        let probe =
            probe.moved(address.wrapping_sub(start) as i64).filter(|probe| (probe.bit as u64) < width)?;
        let size = variable.of_type.size().unwrap_or(width / 8);
        let home = if width == 8 * size { Home::Address(start) } else { Home::Unknown };
        self.part(Object::of(variable, home), size, probe.moved((piece.bits.start / 8) as i64)?)
    }

    /// The part of a variable that `bits` of a register were at `point`, and whether another variable of
    /// the same function was there too.
    pub fn register_holder(
        &self,
        point: Point,
        register: Register,
        bits: Bits,
    ) -> Option<(Part, Probe, bool)> {
        let (original, width) = self.original(point, register);
        let suspects = Bits { tested: bits.suspects(), ..bits }.extended(width).tested;
        let probe = Probe::of_bits(suspects);
        let in_piece = |variable: &'static Variable, piece: Piece| {
            let (held, shift) = match piece.storage {
                Storage::Register { number, shift } => (self.original(point, dwarf_register(number)?), shift),
                Storage::EntryValue { number } => (((dwarf_register(number)?, Definition::Entry), 128), 0),
                // Unoptimised Rust copies each value to its variable, and goes on using the original.
                Storage::Memory(address) => {
                    let size = Some((piece.bits.end - piece.bits.start) / 8).filter(|&size| size <= 8)?;
                    let now = self.now(point.frame).filter(|_| self.shadow(address, size) != 0)?;
                    let (store, _) = self.store_to_variable(now, address, size)?;
                    (self.original(store, self.instruction(store).op1_register().full_register()), 0)
                }
                _ => return None,
            };
            let own =
                low_bits((piece.bits.end - piece.bits.start).min(128) as u32) << shift & low_bits(held.1);
            let bit = (probe.bit - i64::from(shift)).checked_add_unsigned(piece.bits.start)?;
            let is_held = held.0 == original && suspects & !own == 0;
            is_held.then(|| {
                self.part(
                    Object::of(variable, Home::Unknown),
                    variable.of_type.size()?,
                    Probe { bit, ..probe },
                )
            })?
        };
        let in_variable = |variable: &'static Variable| {
            self.pieces(variable, point.frame, Some(point))
                .into_iter()
                .find_map(|piece| in_piece(variable, piece))
        };
        let variables = self.locals(point.frame, self.frames[point.frame].address);
        let mut held = variables.filter_map(|variable| Some((variable.inlining, in_variable(variable)?)));
        let (inlining, part) = held.next().filter(|(_, part)| !part.is_padding)?;
        Some((part, probe, held.any(|(other, _)| other == inlining)))
    }

    /// A variable as it is now, if any of it can be read.
    pub fn current(&self, variable: &'static Variable, frame: usize) -> Option<Object> {
        let pieces = self.pieces(variable, frame, None);
        if let [Piece { bits, storage: Storage::Memory(address) }] = &pieces[..]
            && bits.start == 0
            && variable.of_type.size().is_some_and(|size| 8 * size == bits.end)
        {
            return Some(Object::of(variable, Home::Address(*address)));
        }
        let word = |piece: &Piece| match piece.storage {
            _ if piece.bits.end - piece.bits.start != 64 => None,
            Storage::Memory(address) => self.read(address, 8),
            storage => self.evaluate(&self.storage_sum(self.now(frame)?, storage)?),
        };
        let words: Vec<_> =
            pieces.iter().filter_map(|piece| Some((piece.bits.start / 8, word(piece)?))).collect();
        (!words.is_empty()).then(|| Object::of(variable, Home::Words(words)))
    }
}
