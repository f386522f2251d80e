//! Moves and rearrangements that only EVEX has, or that a mask changes.

use super::Lifter;
use crate::Slot;
use crate::ir::Shuffle::{self, *};
use crate::ir::Width::{self, *};
use crate::ir::{BinaryOp, Extension, LaneOp, Lookup, MaskedAccess, Permutation, UnaryOp, VectorKind};
use iced_x86::Mnemonic;

impl Lifter {
    pub(super) fn lift_evex_move(&mut self) -> bool {
        use Mnemonic::*;
        match self.instruction.mnemonic() {
            Vmovdqu8 => self.move_selected(W8),
            Vmovdqu16 => self.move_selected(W16),
            Vmovdqu32 | Vmovdqa32 | Vmovups | Vmovaps => self.move_selected(W32),
            Vmovdqu64 | Vmovdqa64 | Vmovupd | Vmovapd => self.move_selected(W64),
            Vmovsh | Vmovss | Vmovsd if self.involves_masks() && self.is_memory(0) => {
                self.move_selected(self.width(0))
            }
            Vmovsh | Vmovss | Vmovsd if self.involves_masks() && self.is_memory(1) => {
                let (lane, loaded) = (self.width(1), self.last_input());
                self.output_of(VectorKind::Shuffle(Insert), lane, &[Slot::ZERO, loaded]);
            }
            Vpblendmb => self.blend_by_mask(W8),
            Vpblendmw => self.blend_by_mask(W16),
            Vpblendmd | Vblendmps => self.blend_by_mask(W32),
            Vpblendmq | Vblendmpd => self.blend_by_mask(W64),

            Vpmovb2m => self.with_one_source(VectorKind::Move, W8),
            Vpmovw2m => self.with_one_source(VectorKind::Move, W16),
            Vpmovd2m => self.with_one_source(VectorKind::Move, W32),
            Vpmovq2m => self.with_one_source(VectorKind::Move, W64),
            Vpmovm2b => self.spread_source(W8),
            Vpmovm2w => self.spread_source(W16),
            Vpmovm2d => self.spread_source(W32),
            Vpmovm2q => self.spread_source(W64),
            Vpbroadcastmb2q => self.broadcast_mask(W8, W64),
            Vpbroadcastmw2d => self.broadcast_mask(W16, W32),

            Vbroadcastf32x2 | Vbroadcasti32x2 | Vbroadcastf32x4 | Vbroadcasti32x4 | Vbroadcastf32x8
            | Vbroadcasti32x8 => self.with_one_source(self.part(Repeat, W32), W32),
            Vbroadcastf64x2 | Vbroadcasti64x2 | Vbroadcastf64x4 | Vbroadcasti64x4 => {
                self.with_one_source(self.part(Repeat, W64), W64)
            }
            Vextractf32x4 | Vextracti32x4 | Vextractf32x8 | Vextracti32x8 => {
                self.with_one_source(self.part(TakePart, W32), W32)
            }
            Vextractf64x2 | Vextracti64x2 | Vextractf64x4 | Vextracti64x4 => {
                self.with_one_source(self.part(TakePart, W64), W64)
            }
            Vinsertf32x4 | Vinserti32x4 | Vinsertf32x8 | Vinserti32x8 => {
                self.with_two_sources(self.part(PutPart, W32), W32)
            }
            Vinsertf64x2 | Vinserti64x2 | Vinsertf64x4 | Vinserti64x4 => {
                self.with_two_sources(self.part(PutPart, W64), W64)
            }
            Vshuff32x4 | Vshufi32x4 => self.with_two_sources(VectorKind::Shuffle(ChooseBlocks), W32),
            Vshuff64x2 | Vshufi64x2 => self.with_two_sources(VectorKind::Shuffle(ChooseBlocks), W64),
            Valignd => self.with_two_sources(VectorKind::Shuffle(Slide), W32),
            Valignq => self.with_two_sources(VectorKind::Shuffle(Slide), W64),

            Vpermb => self.look_up(W8),
            Vpermw => self.look_up(W16),
            Vpermq | Vpermpd if !self.has_immediate() => self.look_up(W64),
            Vpermi2b => self.look_up_in_pair(W8, 0),
            Vpermi2w => self.look_up_in_pair(W16, 0),
            Vpermi2d | Vpermi2ps => self.look_up_in_pair(W32, 0),
            Vpermi2q | Vpermi2pd => self.look_up_in_pair(W64, 0),
            Vpermt2b => self.look_up_in_pair(W8, 1),
            Vpermt2w => self.look_up_in_pair(W16, 1),
            Vpermt2d | Vpermt2ps => self.look_up_in_pair(W32, 1),
            Vpermt2q | Vpermt2pd => self.look_up_in_pair(W64, 1),
            Vpcompressb => self.compress(W8),
            Vpcompressw => self.compress(W16),
            Vpcompressd | Vcompressps => self.compress(W32),
            Vpcompressq | Vcompresspd => self.compress(W64),
            Vpexpandb => self.expand(W8),
            Vpexpandw => self.expand(W16),
            Vpexpandd | Vexpandps => self.expand(W32),
            Vpexpandq | Vexpandpd => self.expand(W64),

            Vpmovwb => self.narrow(W16, W8, None),
            Vpmovdb => self.narrow(W32, W8, None),
            Vpmovqb => self.narrow(W64, W8, None),
            Vpmovdw => self.narrow(W32, W16, None),
            Vpmovqw => self.narrow(W64, W16, None),
            Vpmovqd => self.narrow(W64, W32, None),
            Vpmovswb => self.narrow(W16, W8, Some(true)),
            Vpmovsdb => self.narrow(W32, W8, Some(true)),
            Vpmovsqb => self.narrow(W64, W8, Some(true)),
            Vpmovsdw => self.narrow(W32, W16, Some(true)),
            Vpmovsqw => self.narrow(W64, W16, Some(true)),
            Vpmovsqd => self.narrow(W64, W32, Some(true)),
            Vpmovuswb => self.narrow(W16, W8, Some(false)),
            Vpmovusdb => self.narrow(W32, W8, Some(false)),
            Vpmovusqb => self.narrow(W64, W8, Some(false)),
            Vpmovusdw => self.narrow(W32, W16, Some(false)),
            Vpmovusqw => self.narrow(W64, W16, Some(false)),
            Vpmovusqd => self.narrow(W64, W32, Some(false)),

            Vpscatterdd | Vscatterdps => self.gather(W32, W32),
            Vpscatterdq | Vscatterdpd => self.gather(W32, W64),
            Vpscatterqd | Vscatterqps => self.gather(W64, W32),
            Vpscatterqq | Vscatterqpd => self.gather(W64, W64),
            _ => return false,
        }
        true
    }

    fn move_selected(&mut self, lane: Width) {
        if self.involves_masks() { self.with_one_source(VectorKind::Move, lane) } else { self.move_whole() }
    }

    fn blend_by_mask(&mut self, lane: Width) {
        let [unselected, selected] = self.sources();
        self.output_over(self.operation(VectorKind::Move, lane, &[selected]), unselected);
    }

    fn spread_source(&mut self, lane: Width) {
        self.output_of(VectorKind::Extension(Extension::Spread), lane, &[self.mask_register(1)]);
    }

    fn broadcast_mask(&mut self, width: Width, lane: Width) {
        let bits = self.copy(width, self.mask_register(1));
        self.output_of(VectorKind::Shuffle(Broadcast), lane, &[bits]);
    }

    /// A shuffle of parts as large as the instruction's memory form.
    fn part(&self, shuffle: fn(u8) -> Shuffle, lane: Width) -> VectorKind {
        VectorKind::Shuffle(shuffle(self.memory_bytes() >> lane as u8))
    }

    fn look_up(&mut self, lane: Width) {
        let [numbers, table] = self.sources();
        self.output_of(VectorKind::Lookup(Lookup::Anywhere), lane, &[table, numbers]);
    }

    /// The operand `numbers` indexes the other two.
    fn look_up_in_pair(&mut self, lane: Width, numbers: usize) {
        let sources = self.three_sources();
        let inputs = [sources[1 - numbers], sources[2], sources[numbers]];
        self.output_of(VectorKind::Extension(Extension::Permute(Permutation::Pair)), lane, &inputs);
    }

    /// As many bits as `mask` selects lanes, from the lowest.
    fn packed_mask(&mut self, mask: Slot, lane: Width) -> Slot {
        let selected = self.first_bits(mask, usize::from(self.vector_bytes()) >> lane as usize);
        let (count, one) = (self.unary(UnaryOp::CountOnes, W64, selected), self.constant(1));
        // In two halves, since the count may be 64.
        let half = self.binary(BinaryOp::ShiftRight, W32, count, 1);
        let rest = self.binary(BinaryOp::Sub, W32, count, half);
        let next = [half, rest]
            .into_iter()
            .fold(one, |bit, count| self.binary(BinaryOp::ShiftLeft, W64, bit, count));
        self.binary(BinaryOp::Sub, W64, next, 1)
    }

    fn compress(&mut self, lane: Width) {
        let Some(mask) = self.write_mask() else { return self.move_whole() };
        let kind = VectorKind::Extension(Extension::Permute(Permutation::Compress));
        let (op, filled) =
            (self.operation(kind, lane, &[self.vector_register(1), mask]), self.packed_mask(mask, lane));
        self.write_lanes(op, filled, self.vector_register(0));
    }

    fn expand(&mut self, lane: Width) {
        let Some(mask) = self.write_mask() else { return self.move_whole() };
        let source = if self.is_memory(1) {
            let (loaded, needed) = (self.vector_temporary(), self.packed_mask(mask, lane));
            self.move_lanes(MaskedAccess::Operand, loaded, needed, lane);
            loaded
        } else {
            self.vector_register(1)
        };
        self.output_of(VectorKind::Extension(Extension::Permute(Permutation::Expand)), lane, &[source, mask]);
    }

    /// Truncates each lane, or saturates it as a signed or an unsigned number.
    fn narrow(&mut self, from: Width, to: Width, signed: Option<bool>) {
        let mut source = self.vector_register(1);
        if let Some(signed) = signed {
            let greatest = to.mask() >> u32::from(signed);
            let limit = self.splat(from, greatest);
            source = self.combine(LaneOp::Minimum { signed }, from, source, limit);
            if signed {
                let limit = self.splat(from, !greatest);
                source = self.combine(LaneOp::Maximum { signed }, from, source, limit);
            }
        }
        self.output_of(VectorKind::Shuffle(Every((from.bytes() / to.bytes()) as u8)), to, &[source]);
    }
}
