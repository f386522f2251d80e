//! Integer operations that AVX-512 and its contemporaries add, from the instructions of AVX2.

use super::VectorBuilder;
use super::integer::host_code;
use crate::optimiser::emit::lanes_of;
use cpu::ir::LaneOp::{self, *};
use cpu::ir::Width::{self, *};
use cpu::ir::{Extension, Lookup, VectorKind, VectorOp};
use cranelift_codegen::ir::types::I8X16;
use cranelift_codegen::ir::{InstBuilder, Value};
use std::sync::LazyLock;

pub fn has_inline_code(op: &VectorOp) -> bool {
    use Extension::*;
    use VectorKind::{Lanes, ShiftAll};
    match (op.kind, op.lane) {
        (VectorKind::Extension(extension), _) => {
            !matches!(extension, Conflicts | Multishift | QuadDifferences | Sha(_) | ToBfloat | DotBfloat)
        }
        (Lanes(ApplySign), W64) => op.inputs[0] == op.inputs[1],
        (Lanes(ShiftLeft | ShiftRight | ShiftRightSigned), W16)
        | (Lanes(ShiftRightSigned) | ShiftAll(ShiftRightSigned), W64)
        | (Lanes(AddSaturating { signed: true } | SubSaturating { signed: true }), W32)
        | (VectorKind::Lookup(Lookup::Anywhere), _) => true,
        _ => false,
    }
}

/// A way to compute a truth table.
#[derive(Clone, Copy)]
enum Formula {
    Input(usize),
    Constant,
    Of(LaneOp, u8, u8),
}

/// For each truth table, a formula with the fewest operations.
static FORMULAS: LazyLock<[Option<Formula>; 256]> = LazyLock::new(|| {
    let (mut formulas, mut by_size) = ([None; 256], vec![vec![0xf0, 0xcc, 0xaa, 0, 0xff]]);
    for (at, &table) in by_size[0].iter().enumerate() {
        formulas[usize::from(table)] = Some(if at < 3 { Formula::Input(at) } else { Formula::Constant });
    }
    while formulas.iter().any(Option::is_none) {
        let mut found = Vec::new();
        for (lefts, rights) in by_size.iter().zip(by_size.iter().rev()) {
            for (&a, &b) in lefts.iter().flat_map(|a| rights.iter().map(move |b| (a, b))) {
                for op in [And, AndNot, Or, Xor] {
                    let table = cpu::vector::lane_result(op, W8, a.into(), b.into()) as u8;
                    formulas[usize::from(table)].get_or_insert_with(|| {
                        found.push(table);
                        Formula::Of(op, a, b)
                    });
                }
            }
        }
        by_size.push(found);
    }
    formulas
});

impl VectorBuilder<'_, '_> {
    pub(super) fn lower_extension(&mut self, op: &VectorOp) {
        match op.kind {
            VectorKind::Lookup(_) => self.look_up_lanes(op, 1),
            VectorKind::Extension(Extension::Permute(permutation)) => self.permute(op, permutation),
            VectorKind::Extension(Extension::Spread) => {
                let mask = self.scalar(op.inputs[0]);
                let parts = self.x.spread(mask, op.lane, op.bytes);
                self.give_parts(&parts);
            }
            _ => self.each_part(op, |this, part| this.extension_part(op, part)),
        }
    }

    fn extension_part(&mut self, op: &VectorOp, part: usize) -> Value {
        let (inputs @ [a, b, _], width) = (self.inputs(op, part, lanes_of(op.lane)), op.lane);
        match op.kind {
            VectorKind::Extension(Extension::Ternary) => self.truth_table(op.immediate, inputs),
            VectorKind::Extension(Extension::Above) => {
                let [a, b] = [a, b].map(|value| self.x.with_constant(Xor, width, value, width.sign_bit()));
                self.x.on_lanes(Greater, width, a, b)
            }
            VectorKind::Extension(Extension::CountOnes) => self.count_ones(width, a),
            VectorKind::Extension(Extension::LeadingZeros) => {
                self.part_from_lanes(width, part, op.lanes(), |this, lane| {
                    let value = this.lane_value(op.inputs[0], width, lane);
                    this.x.ins().clz(value)
                })
            }
            VectorKind::Extension(Extension::Multiply52 { high }) => self.multiply_52(a, b, high),
            VectorKind::Extension(Extension::GaloisMultiply) => self.galois_multiply(a, b),
            VectorKind::Extension(Extension::GaloisInverse) => self.galois_inverse(a),
            VectorKind::Extension(Extension::Affine) => self.affine(a, b, op.immediate),
            VectorKind::Lanes(ApplySign) => self.x.ins().iabs(a),
            VectorKind::Lanes(AddSaturating { .. }) => self.saturating(Add, a, b),
            VectorKind::Lanes(SubSaturating { .. }) => self.saturating(Sub, a, b),
            VectorKind::Lanes(shift) if width == W16 => self.shift_words(op, shift, a, b),
            VectorKind::Lanes(_) => self.shift_quadwords_signed(op, VectorKind::Lanes(ShiftRight), a, b),
            VectorKind::ShiftAll(_) => {
                let count = self.input(op.inputs[1], 0, I8X16);
                self.shift_quadwords_signed(op, VectorKind::ShiftAll(ShiftRight), a, count)
            }
            kind => unreachable!("{kind:?} has no inline code"),
        }
    }

    /// The host's instruction for `op` with another kind and lane.
    fn like_host(&mut self, op: &VectorOp, kind: VectorKind, lane: Width, operands: [Value; 2]) -> Value {
        let code = host_code(&VectorOp { kind, lane, ..*op }).expect("AVX2 has the instruction");
        self.x.host_instruction(code, operands, None)
    }

    fn truth_table(&mut self, table: u8, inputs: [Value; 3]) -> Value {
        match FORMULAS[usize::from(table)].expect("every table has a formula") {
            Formula::Input(at) => inputs[at],
            Formula::Constant => self.x.vector_constant([table; 16]),
            Formula::Of(op, a, b) => {
                let [a, b] = [a, b].map(|table| self.truth_table(table, inputs));
                self.x.on_lanes(op, W64, a, b)
            }
        }
    }

    fn count_ones(&mut self, width: Width, a: Value) -> Value {
        let high = self.x.shift_by(ShiftRight, W16, a, 4);
        let [low, high] =
            [a, high].map(|nibbles| self.x.map_nibbles(nibbles, |nibble| nibble.count_ones() as u8));
        let mut counts = self.x.on_lanes(Add, W8, low, high);
        // Each lane's bytes are summed into its highest.
        for doubling in 0..width as u64 {
            let raised = self.x.shift_by(ShiftLeft, width, counts, 8 << doubling);
            counts = self.x.on_lanes(Add, W8, counts, raised);
        }
        if width == W8 { counts } else { self.x.shift_by(ShiftRight, width, counts, width.bits() - 8) }
    }

    fn multiply_52(&mut self, a: Value, b: Value, high: bool) -> Value {
        let [a, b] = [a, b].map(|factor| self.x.with_constant(And, W64, factor, cpu::vector::LOW_52_BITS));
        if !high {
            let product = self.x.on_lanes(Multiply, W64, a, b);
            return self.x.with_constant(And, W64, product, cpu::vector::LOW_52_BITS);
        }
        let raised = self.x.shift_by(ShiftLeft, W64, a, 12);
        self.part_from_lanes(W64, 0, 2, |this, lane| {
            let [a, b] = [raised, b].map(|factor| this.x.ins().extractlane(factor, lane as u8));
            this.x.ins().umulhi(a, b)
        })
    }

    /// Horner's rule, from the top bit of `b`.
    fn galois_multiply(&mut self, a: Value, mut b: Value) -> Value {
        (0..8).fold(self.x.vector_constant([0; 16]), |product, _| {
            let (overflows, selected) = (self.x.negative_lanes(W8, product), self.x.negative_lanes(W8, b));
            let (reduction, term) =
                (self.x.with_constant(And, W8, overflows, 0x1b), self.x.on_lanes(And, W8, selected, a));
            let doubled = self.x.on_lanes(Add, W8, product, product);
            b = self.x.on_lanes(Add, W8, b, b);
            let reduced = self.x.on_lanes(Xor, W8, doubled, reduction);
            self.x.on_lanes(Xor, W8, reduced, term)
        })
    }

    /// AES's last round with no key inverts each byte. Its affine map and shifted rows are undone.
    fn galois_inverse(&mut self, a: Value) -> Value {
        let (arranged, no_key) = (self.x.pick_bytes(a, |at| at * 13 % 16), self.x.vector_constant([0; 16]));
        let mapped = self.x.host_instruction(
            iced_x86::Code::VEX_Vaesenclast_xmm_xmm_xmmm128,
            [arranged, no_key],
            None,
        );
        let unmap = |byte: u8| byte.rotate_left(1) ^ byte.rotate_left(3) ^ byte.rotate_left(6);
        let high = self.x.shift_by(ShiftRight, W16, mapped, 4);
        let (low, high) = (
            self.x.map_nibbles(mapped, |nibble| unmap(nibble) ^ 5),
            self.x.map_nibbles(high, |nibble| unmap(nibble << 4)),
        );
        self.x.on_lanes(Xor, W8, low, high)
    }

    fn affine(&mut self, bytes: Value, matrices: Value, constant: u8) -> Value {
        let product = (0..8).fold(self.x.vector_constant([0; 16]), |higher, row| {
            let row = self.x.pick_bytes(matrices, |at| at & 8 | row);
            let terms = self.x.on_lanes(And, W8, row, bytes);
            let high = self.x.shift_by(ShiftRight, W16, terms, 4);
            let folded = self.x.on_lanes(Xor, W8, terms, high);
            let (parity, doubled) = (
                self.x.map_nibbles(folded, |nibble| nibble.count_ones() as u8 & 1),
                self.x.on_lanes(Add, W8, higher, higher),
            );
            self.x.on_lanes(Or, W8, doubled, parity)
        });
        self.x.with_constant(Xor, W8, product, constant.into())
    }

    /// On signed doublewords. A result has wrapped if it lies on the wrong side of `a`.
    fn saturating(&mut self, op: LaneOp, a: Value, b: Value) -> Value {
        let result = self.x.on_lanes(op, W32, a, b);
        let moved_back = if op == Add {
            self.x.on_lanes(Greater, W32, a, result)
        } else {
            self.x.on_lanes(Greater, W32, result, a)
        };
        let (wrapped, negative) =
            (self.x.on_lanes(Xor, W32, moved_back, b), self.x.negative_lanes(W32, result));
        let limit = self.x.with_constant(Xor, W32, negative, W32.sign_bit());
        self.x.ins().blendv(wrapped, limit, result)
    }

    /// Each word is shifted in the top half of a doubleword.
    fn shift_words(&mut self, op: &VectorOp, shift: LaneOp, a: Value, counts: Value) -> Value {
        const TOP: u64 = 0xffff_0000;
        let even = [self.x.shift_by(ShiftLeft, W32, a, 16), self.x.with_constant(And, W32, counts, !TOP)];
        let odd = [self.x.with_constant(And, W32, a, TOP), self.x.shift_by(ShiftRight, W32, counts, 16)];
        let [even, odd] =
            [even, odd].map(|operands| self.like_host(op, VectorKind::Lanes(shift), W32, operands));
        let (even, odd) =
            (self.x.shift_by(ShiftRight, W32, even, 16), self.x.with_constant(And, W32, odd, TOP));
        self.x.on_lanes(Or, W32, even, odd)
    }

    /// Negative lanes are inverted around the `unsigned` shift.
    fn shift_quadwords_signed(
        &mut self,
        op: &VectorOp,
        unsigned: VectorKind,
        a: Value,
        counts: Value,
    ) -> Value {
        let negative = self.x.negative_lanes(W64, a);
        let positive = self.x.on_lanes(Xor, W64, a, negative);
        let shifted = self.like_host(op, unsigned, W64, [positive, counts]);
        self.x.on_lanes(Xor, W64, shifted, negative)
    }
}
