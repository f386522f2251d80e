//! Guards return addresses against the stores that can run on to one: those with an index or a moving pointer.

use cpu::Slot;
use cpu::ir::{Address, BinaryOp, Block, Op, Width};

/// The register that an operation advances, and by how much if that is constant.
fn step_of(op: &Op) -> Option<(Slot, u64)> {
    match *op {
        Op::Arithmetic { op: BinaryOp::Add | BinaryOp::Sub, width: Width::W64, dst, b, .. }
            if dst != Slot::DISCARD =>
        {
            Some((dst, b.constant.unsigned_abs().into()))
        }
        Op::Address { dst, width: Width::W64, address } if address.base != Slot::ZERO => {
            Some((dst, address.offset))
        }
        _ => None,
    }
}

fn may_run_on(block: &Block, Address { base, index, offset, .. }: Address, bytes: u8) -> bool {
    match base {
        Slot::ZERO | Slot::FS_BASE | Slot::GS_BASE => false,
        _ if index != Slot::ZERO => true,
        Slot::RSP => false,
        // Unoptimised code advances a copy of the pointer.
        _ => {
            let moves = |(register, by)| register == base || offset == 0 && by == bytes.into();
            offset == 0 && bytes == 1 || block.ops.iter().filter_map(step_of).any(moves)
        }
    }
}

pub fn guard(block: &mut Block) {
    let guard = |block: &Block, op: &Op| {
        let (src, bytes, address) = match *op {
            Op::Store { src, width, address } => (src, width.bytes() as u8, address),
            Op::VectorStore { src, bytes, address } => (src, bytes, address),
            _ => return None,
        };
        may_run_on(block, address, bytes).then_some(Op::GuardReturns { src, bytes, address })
    };
    if block.ops.iter().any(|op| guard(block, op).is_some()) {
        let lifted = block.clone();
        block.rewrite(|_, ops, rewritten| {
            rewritten.extend(ops.iter().flat_map(|op| guard(&lifted, op).into_iter().chain([*op])));
        });
    }
}
