//! The requests with which a program describes its own allocators and memory pools.

use report::ErrorKind;
use shadow::heap::{PoolError, PoolKind};

use super::Request;

const MALLOCLIKE_BLOCK: u64 = 0x1301;
const FREELIKE_BLOCK: u64 = 0x1302;
const CREATE_MEMPOOL: u64 = 0x1303;
const DESTROY_MEMPOOL: u64 = 0x1304;
const MEMPOOL_ALLOC: u64 = 0x1305;
const MEMPOOL_FREE: u64 = 0x1306;
const MEMPOOL_TRIM: u64 = 0x1307;
const MOVE_MEMPOOL: u64 = 0x1308;
const MEMPOOL_CHANGE: u64 = 0x1309;
const MEMPOOL_EXISTS: u64 = 0x130a;
const RESIZEINPLACE_BLOCK: u64 = 0x130b;

const POOL_AUTO_FREE: u64 = 1;

impl Request<'_> {
    /// `None` if the request is not one of these.
    pub(super) fn answer_allocator(&mut self) -> Option<u64> {
        if !(MALLOCLIKE_BLOCK..=RESIZEINPLACE_BLOCK).contains(&self.code) {
            return None;
        }
        if let (MALLOCLIKE_BLOCK, [start, size, ..]) | (MEMPOOL_ALLOC, [_, start, size, ..]) =
            (self.code, self.arguments)
        {
            self.prepare_stack(start, size, true);
        }
        let stack = self.diagnostics.stack_id(self.guest);
        let memory = &mut self.guest.memory;
        let known = |found: bool| if found { Ok(()) } else { Err(PoolError::UnknownBlock) };
        let outcome = match (self.code, self.arguments) {
            (MEMPOOL_EXISTS, [pool, ..]) => return Some(memory.has_pool(pool).into()),
            (MALLOCLIKE_BLOCK, [start, size, redzone, zeroed, _]) => {
                memory.adopt_block(start, size, redzone, zeroed != 0, stack);
                Ok(())
            }
            (FREELIKE_BLOCK, [start, ..]) => known(start == 0 || memory.disown_block(start, stack).is_some()),
            (RESIZEINPLACE_BLOCK, [start, old, new, redzone, _]) => {
                known(memory.resize_block(start, old, new, redzone, stack))
            }
            (CREATE_MEMPOOL, [pool, redzone, zeroed, flags, _]) => {
                memory.create_pool(
                    pool,
                    PoolKind { redzone, zeroed: zeroed != 0, auto_free: flags & POOL_AUTO_FREE != 0 },
                );
                Ok(())
            }
            (DESTROY_MEMPOOL, [pool, ..]) => memory.destroy_pool(pool, stack),
            (MEMPOOL_ALLOC, [pool, start, size, ..]) => memory.pool_allocate(pool, start, size, stack),
            (MEMPOOL_FREE, [pool, start, ..]) => memory.pool_free(pool, start, stack),
            (MEMPOOL_TRIM, [pool, start, size, ..]) => memory.trim_pool(pool, start, size, stack),
            (MOVE_MEMPOOL, [from, to, ..]) => memory.move_pool(from, to),
            (MEMPOOL_CHANGE, [pool, from, start, size, _]) => memory.change_pooled(pool, from, start, size),
            _ => return None,
        };
        let [first, second, ..] = self.arguments;
        match outcome {
            Ok(()) => {}
            Err(PoolError::UnknownPool) => {
                self.diagnostics.report_address(self.guest, ErrorKind::InvalidMemPool, first)
            }
            Err(PoolError::UnknownBlock) => {
                let block = if matches!(self.code, MEMPOOL_FREE | MEMPOOL_CHANGE) { second } else { first };
                self.diagnostics.report_address(self.guest, ErrorKind::InvalidFree, block);
            }
        }
        Some(0)
    }
}
