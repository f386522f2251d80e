//! Moves and rearrangements.

use super::Lifter;
use crate::Slot;
use crate::ir::Shuffle::{self, *};
use crate::ir::Width::{self, *};
use crate::ir::{self, Address, Lookup, MaskedAccess, MaskedMove, Op, VectorKind, VectorOp};
use iced_x86::Mnemonic;

impl Lifter {
    pub(super) fn lift_vector_move(&mut self) -> bool {
        use Mnemonic::*;
        let shuffle = VectorKind::Shuffle;
        match self.instruction.mnemonic() {
            Movaps | Movapd | Movups | Movupd | Movdqa | Movdqu | Lddqu | Movntps | Movntpd | Movntdq
            | Movntdqa | Vmovaps | Vmovapd | Vmovups | Vmovupd | Vmovdqa | Vmovdqu | Vlddqu | Vmovntps
            | Vmovntpd | Vmovntdq | Vmovntdqa => self.move_whole(),
            Movsd if self.instruction.is_string_instruction() => return false,
            Movss | Vmovss => self.move_first_lane(W32),
            Movsd | Vmovsd => self.move_first_lane(W64),
            Vmovsh => self.move_first_lane(W16),
            Vmovw => self.move_extended(W16),
            Movd | Vmovd => self.move_extended(W32),
            Movq | Vmovq => self.move_extended(W64),
            Movlps | Movlpd | Vmovlps | Vmovlpd if self.is_memory(0) => self.move_whole(),
            Movhps | Movhpd | Vmovhps | Vmovhpd if self.is_memory(0) => self.rearrange_one(Extract, W64, 1),
            Movlps | Movlpd | Vmovlps | Vmovlpd => self.rearrange(Insert, W64, 0),
            Movhps | Movhpd | Vmovhps | Vmovhpd | Movlhps | Vmovlhps => self.rearrange(InterleaveLow, W64, 0),
            Movhlps | Vmovhlps => {
                let [a, b] = self.sources();
                self.output(self.operation(shuffle(InterleaveHigh), W64, &[b, a]));
            }
            Movddup | Vmovddup => self.rearrange_one(Choose, W64, 0),
            Movsldup | Vmovsldup => self.rearrange_one(Choose, W32, 0xa0),
            Movshdup | Vmovshdup => self.rearrange_one(Choose, W32, 0xf5),
            Vzeroupper => self.emit(Op::ClearUpperHalves),
            Vzeroall => self.clear_registers(),

            Punpcklbw | Vpunpcklbw => self.rearrange(InterleaveLow, W8, 0),
            Punpcklwd | Vpunpcklwd => self.rearrange(InterleaveLow, W16, 0),
            Punpckldq | Vpunpckldq | Unpcklps | Vunpcklps => self.rearrange(InterleaveLow, W32, 0),
            Punpcklqdq | Vpunpcklqdq | Unpcklpd | Vunpcklpd => self.rearrange(InterleaveLow, W64, 0),
            Punpckhbw | Vpunpckhbw => self.rearrange(InterleaveHigh, W8, 0),
            Punpckhwd | Vpunpckhwd => self.rearrange(InterleaveHigh, W16, 0),
            Punpckhdq | Vpunpckhdq | Unpckhps | Vunpckhps => self.rearrange(InterleaveHigh, W32, 0),
            Punpckhqdq | Vpunpckhqdq | Unpckhpd | Vunpckhpd => self.rearrange(InterleaveHigh, W64, 0),
            Shufps | Vshufps => self.with_two_sources(shuffle(Choose), W32),
            Shufpd | Vshufpd => self.with_two_sources(shuffle(Choose), W64),
            Vpermilps if self.last_operand() == 2 => {
                self.with_two_sources(VectorKind::Lookup(Lookup::InBlock), W32)
            }
            Vpermilpd if self.last_operand() == 2 => {
                self.with_two_sources(VectorKind::Lookup(Lookup::InBlock), W64)
            }
            Pshufd | Vpshufd | Vpermilps => self.with_one_source(shuffle(Choose), W32),
            Vpermilpd => self.with_one_source(shuffle(Choose), W64),
            Pshuflw | Vpshuflw => self.with_one_source(shuffle(LowWords), W16),
            Pshufhw | Vpshufhw => self.with_one_source(shuffle(HighWords), W16),
            Pshufb | Vpshufb => self.with_two_sources(VectorKind::Lookup(Lookup::Bytes), W8),
            Vpermd | Vpermps => {
                let [numbers, table] = self.sources();
                self.output(self.operation(VectorKind::Lookup(Lookup::Anywhere), W32, &[table, numbers]));
            }
            Vpermq | Vpermpd => self.with_one_source(shuffle(Quadwords), W64),
            Palignr | Vpalignr => self.with_two_sources(shuffle(Align), W8),
            Psrldq | Vpsrldq => self.shift_bytes(false),
            Pslldq | Vpslldq => self.shift_bytes(true),
            Pblendw | Vpblendw => self.with_two_sources(shuffle(Blend), W16),
            Blendps | Vblendps | Vpblendd => self.with_two_sources(shuffle(Blend), W32),
            Blendpd | Vblendpd => self.with_two_sources(shuffle(Blend), W64),
            Pblendvb | Vpblendvb => self.blend_by_sign(W8),
            Blendvps | Vblendvps => self.blend_by_sign(W32),
            Blendvpd | Vblendvpd => self.blend_by_sign(W64),

            Vpbroadcastb => self.rearrange_one(Broadcast, W8, 0),
            Vpbroadcastw => self.rearrange_one(Broadcast, W16, 0),
            Vpbroadcastd | Vbroadcastss => self.rearrange_one(Broadcast, W32, 0),
            Vpbroadcastq | Vbroadcastsd => self.rearrange_one(Broadcast, W64, 0),
            Vbroadcastf128 | Vbroadcasti128 => self.rearrange_one(Blocks, W64, 0),
            Vperm2f128 | Vperm2i128 => self.with_two_sources(shuffle(Blocks), W64),
            Vinsertf128 | Vinserti128 => {
                self.rearrange(Blocks, W64, if self.immediate() & 1 == 0 { 0x12 } else { 0x20 })
            }
            Vextractf128 | Vextracti128 => self.rearrange_one(Blocks, W64, 0x80 | self.immediate() & 1),
            Pinsrb | Vpinsrb => self.with_two_sources(shuffle(Insert), W8),
            Pinsrw | Vpinsrw => self.with_two_sources(shuffle(Insert), W16),
            Pinsrd | Vpinsrd => self.with_two_sources(shuffle(Insert), W32),
            Pinsrq | Vpinsrq => self.with_two_sources(shuffle(Insert), W64),
            Insertps | Vinsertps => {
                let from_memory = self.is_memory(self.last_operand());
                self.rearrange(InsertFloat, W32, self.immediate() & if from_memory { 0x3f } else { 0xff });
            }
            Pextrb | Vpextrb => self.with_one_source(shuffle(Extract), W8),
            Pextrw | Vpextrw => self.with_one_source(shuffle(Extract), W16),
            Pextrd | Vpextrd | Extractps | Vextractps => self.with_one_source(shuffle(Extract), W32),
            Pextrq | Vpextrq => self.with_one_source(shuffle(Extract), W64),
            Pmovmskb | Vpmovmskb => self.with_one_source(VectorKind::SignMask, W8),
            Movmskps | Vmovmskps => self.with_one_source(VectorKind::SignMask, W32),
            Movmskpd | Vmovmskpd => self.with_one_source(VectorKind::SignMask, W64),

            Vmaskmovps | Vpmaskmovd => self.masked_move(W32),
            Vmaskmovpd | Vpmaskmovq => self.masked_move(W64),
            Maskmovdqu | Vmaskmovdqu => self.masked_store_of_bytes(16),
            Vpgatherdd | Vgatherdps => self.gather(W32, W32),
            Vpgatherdq | Vgatherdpd => self.gather(W32, W64),
            Vpgatherqd | Vgatherqps => self.gather(W64, W32),
            Vpgatherqq | Vgatherqpd => self.gather(W64, W64),
            _ => return false,
        }
        true
    }

    pub(super) fn move_whole(&mut self) {
        if self.is_memory(0) {
            self.store_vector(self.vector_register(1));
        } else if self.is_memory(1) {
            self.load_vector(self.vector_register(0), self.upper());
        } else {
            self.output(self.operation(VectorKind::Move, W64, &[self.vector_register(1)]));
        }
    }

    fn move_first_lane(&mut self, lane: Width) {
        if self.is_memory(0) || self.is_memory(1) {
            self.move_whole()
        } else {
            self.rearrange(Insert, lane, 0)
        }
    }

    fn move_extended(&mut self, lane: Width) {
        if self.is_memory(0) || self.is_memory(1) {
            self.move_whole()
        } else {
            self.rearrange_one(Extract, lane, 0)
        }
    }

    pub(super) fn rearrange(&mut self, shuffle: Shuffle, lane: Width, immediate: u8) {
        let sources = self.sources();
        self.output(VectorOp { immediate, ..self.operation(VectorKind::Shuffle(shuffle), lane, &sources) });
    }

    pub(super) fn rearrange_one(&mut self, shuffle: Shuffle, lane: Width, immediate: u8) {
        let source = self.last_input();
        self.output(VectorOp {
            immediate,
            ..self.operation(VectorKind::Shuffle(shuffle), lane, &[source, source])
        });
    }

    fn clear_registers(&mut self) {
        for dst in (0..16).map(Slot::vector) {
            let low = self.operation(VectorKind::Move, W64, &[]);
            self.emit(Op::Vector(VectorOp { dst, ..low }));
        }
    }

    fn shift_bytes(&mut self, left: bool) {
        let (source, count) = (self.last_input(), self.immediate().min(16));
        let (inputs, immediate) =
            if left { ([source, Slot::ZERO], 16 - count) } else { ([Slot::ZERO, source], count) };
        self.output(VectorOp { immediate, ..self.operation(VectorKind::Shuffle(Align), W8, &inputs) });
    }

    fn blend_by_sign(&mut self, lane: Width) {
        let inputs = if self.is_vex() {
            [1, 2, 3].map(|operand| self.input(operand))
        } else {
            [self.input(0), self.input(1), Slot::vector(0)]
        };
        self.output(self.operation(VectorKind::BlendBySign, lane, &inputs));
    }

    fn signs(&mut self, operand: u32, lane: Width) -> Slot {
        let lanes = self.input(operand);
        self.in_scalar(self.operation(VectorKind::SignMask, lane, &[lanes]))
    }

    fn masked_move(&mut self, lane: Width) {
        let (access, data) =
            if self.is_memory(0) { (MaskedAccess::Store, 2) } else { (MaskedAccess::Load, 0) };
        let mask = self.signs(1, lane);
        self.move_lanes(access, self.vector_register(data), mask, lane);
    }

    pub(super) fn masked_store_of_bytes(&mut self, bytes: u8) {
        let narrow = self.instruction.op0_kind() == iced_x86::OpKind::MemorySegEDI;
        let pointer = self.copy(if narrow { W32 } else { W64 }, Slot::RDI);
        let address = self.in_segment(Address::at(pointer, 0)).base;
        let (access, data, mask) = (MaskedAccess::Store, self.input(1), self.signs(2, W8));
        let store = MaskedMove { access, data, mask, address, lane: W8, bytes, aligned: false };
        self.emit(Op::Masked(store));
    }

    /// A scatter too.
    pub(super) fn gather(&mut self, index_width: Width, lane: Width) {
        let (instruction, scatter, address) = (self.instruction, self.is_memory(0), self.effective_address());
        let base = self.compute(|dst| Op::Address { dst, width: W64, address });
        let narrow = instruction.memory_base().is_gpr32() || instruction.memory_displ_size() == 4;
        let (index, data) = (instruction.memory_index(), instruction.op_register(scatter.into()));
        self.emit(Op::Gather(ir::Gather {
            scatter,
            data: Slot::vector(data.number()),
            mask: self.write_mask().unwrap_or_else(|| self.vector_register(2)),
            base,
            address_width: if narrow { W32 } else { W64 },
            segment: self.segment(),
            indices: Slot::vector(index.number()),
            index_width,
            shift: instruction.memory_index_scale().trailing_zeros() as u8,
            lane,
            lanes: (index.size() >> index_width as usize).min(data.size() >> lane as usize) as u8,
        }));
    }
}
