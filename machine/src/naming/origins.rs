//! Relates an origin to memory: whether bits are still where they were created, and in which variable that was.

use cpu::Origin;
use iced_x86::{FlowControl, Instruction, Mnemonic, Register};
use loader::{FrameRule, Object, Variable};
use shadow::OriginSource;
use shadow::layout::RED_ZONE;

use super::code::Point;
use super::context::{Context, Frame};
use super::data::{Part, Probe};

/// A frame may be gone, so it is laid out again under an arbitrary frame address.
const TOP: u64 = 1 << 46;

/// Where a stack allocation lies below the frame address.
struct Allocation {
    /// An instruction by which it has been made.
    pc: u64,
    stack_depth: i64,
    /// That of its first byte.
    depth: i64,
}

impl Context<'_> {
    /// Whether the byte at `address` is the very one that was created with `origin`.
    pub fn is_at_origin(&self, address: u64, origin: Origin) -> bool {
        let Some((source, Some(offset))) = self.explain(origin) else { return false };
        if let OriginSource::Heap { stack, size } = source {
            return self.block(address).is_some_and(|block| {
                (block.allocated.0, block.size, block.start + offset) == (stack, size, address)
            });
        }
        let Some((object, Allocation { pc, depth, .. })) = self.allocation(source) else { return false };
        let top = address.wrapping_sub(offset).wrapping_add_signed(depth);
        let function = |address| object.symbol_at(address).map(|symbol| symbol.address);
        let is_maker = |frame: usize| {
            function(self.frames[frame].address) == function(pc)
                || self.now(frame).is_some_and(|_| self.code(frame).index_of(pc).is_some())
        };
        (0..self.frames.len()).any(|frame| self.frames[frame].top == Some(top) && is_maker(frame))
    }

    fn allocation(&self, source: OriginSource) -> Option<(&Object, Allocation)> {
        let (OriginSource::Frame { pc, .. } | OriginSource::RedZone { pc, .. }) = source else { return None };
        let object = self.objects.at(pc)?;
        let before = match (object.frame_rule(pc)?, source) {
            (FrameRule::FromRsp(depth), _) => depth,
            (FrameRule::FromRbp(depth), OriginSource::RedZone { above_frame_pointer, .. }) => {
                depth - i64::from(above_frame_pointer?)
            }
            (FrameRule::FromRbp(_), _) => prologue_depth(&self.decode(object.symbol_at(pc)?.address..pc))?,
        };
        let allocation = match source {
            OriginSource::Frame { size, .. } => {
                let next = self.decode(pc..pc + 15).first()?.next_ip();
                Allocation { pc: next, stack_depth: before + size as i64, depth: before + size as i64 }
            }
            _ => Allocation { pc, stack_depth: before, depth: before + RED_ZONE as i64 },
        };
        Some((object, allocation))
    }

    /// The variable in which stack bits were created. The probe is counted from the byte with `origin`.
    pub fn name_origin(&self, origin: Origin, probe: Probe) -> Option<Part> {
        let (source, offset) = self.explain(origin)?;
        let (object, Allocation { pc, stack_depth, depth }) = self.allocation(source)?;
        let mut registers = [None; 16];
        registers[Register::RSP.number()] = TOP.checked_add_signed(-stack_depth);
        if let Some(FrameRule::FromRbp(depth)) = object.frame_rule(pc) {
            registers[Register::RBP.number()] = TOP.checked_add_signed(-depth);
        }
        let address = TOP.checked_add_signed(-depth)? + offset?;
        self.with_frame(Frame::new(object, pc, Some(TOP), registers), |context| {
            context.sole_occupant(address, probe)
        })
    }

    /// Blocks that do not overlap, and temporaries, can share a slot, and nothing says which was there.
    fn sole_occupant(&self, address: u64, probe: Probe) -> Option<Part> {
        let occupant = |variable: &'static Variable| {
            let pieces = self.with_state(0, None, |state| variable.pieces_anywhere(state));
            pieces.iter().find_map(|piece| {
                Some((variable, piece.addresses()?, self.within_piece(variable, piece, address, probe)?))
            })
        };
        let mut occupants = self.function(0)?.variables.iter().filter_map(occupant);
        let (variable, extent, part) = occupants.next().filter(|_| occupants.next().is_none())?;
        let code = self.now(0).map(|now| self.code(now.frame))?;
        let uses = code.frame_uses.get_or_init(|| self.frame_uses());
        let mut own = uses.iter().filter(|(_, address)| extent.contains(address));
        let is_sole = own.all(|&(index, _)| self.is_visible(variable, 0, code.instructions[index].ip()));
        (is_sole && self.is_users(code.entry)).then_some(part)
    }

    /// Each address in the frame that an instruction accesses or passes to a call.
    fn frame_uses(&self) -> Vec<(usize, u64)> {
        let mut uses = Vec::new();
        for index in 0..self.code(0).instructions.len() {
            self.renew_steps();
            let sums = self.addresses_used(Point { frame: 0, index });
            uses.extend(
                sums.filter(|sum| sum.constant.abs_diff(TOP) < 1 << 32).map(|sum| (index, sum.constant)),
            );
        }
        uses
    }
}

/// How far the stack pointer is below the frame address after `code`, if that is a plain prologue.
fn prologue_depth(code: &[Instruction]) -> Option<i64> {
    code.iter().try_fold(8, |depth, instruction| match instruction.mnemonic() {
        _ if instruction.flow_control() != FlowControl::Next => None,
        Mnemonic::Sub if instruction.op0_register() == Register::RSP => {
            Some(depth + instruction.try_immediate(1).ok()? as i64)
        }
        _ if instruction.op0_register() == Register::RSP => None,
        _ => Some(depth - i64::from(instruction.stack_pointer_increment())),
    })
}
