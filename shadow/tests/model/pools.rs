//! The blocks that a program's own allocators describe.

use shadow::heap::{Family, PoolError, PoolKind, Request, Settings, StackId};

use crate::reference::{Byte, Reference, fresh_guest, range_within, seeded};

const POOL: u64 = 1;
const STACK: StackId = StackId(1);

#[test]
fn a_custom_block_is_addressable_as_far_as_it_is_live() {
    let (memory, mut random) = (&mut fresh_guest(Settings::default()).memory, seeded());
    let mut reference = Reference::new(memory);
    let forbidden = |_, byte: Byte| byte.forbidden();
    let undefined = |_, byte: Byte| Byte { undefined: 0xff, ..Byte::defined(byte.data) };
    for _ in 0..600 {
        let window = reference.window(&mut random, 512);
        let mut block = range_within(&mut random, &(window.start + 32..window.end - 232));
        let (start, size) = (block.start, block.end - block.start);
        let (redzone, zeroed, is_pooled) = (random.u64(..=32), random.bool(), random.bool());
        if is_pooled {
            memory.create_pool(POOL, PoolKind { redzone, zeroed, auto_free: false });
            memory.pool_allocate(POOL, start, size, STACK).unwrap();
        } else {
            memory.adopt_block(start, size, redzone, zeroed, STACK);
        }
        reference.update(start - redzone..block.end + redzone, forbidden);
        reference.update(
            block.clone(),
            |at, byte| if zeroed { Byte::defined(byte.data) } else { undefined(at, byte) },
        );
        reference.assert_matches(memory, window.clone(), &("allocating", &block, redzone));

        if is_pooled {
            let kept = range_within(&mut random, &window);
            memory.trim_pool(POOL, kept.start, kept.end - kept.start, STACK).unwrap();
            reference
                .update(block.clone(), |at, byte| if kept.contains(&at) { byte } else { byte.forbidden() });
            let is_whole = kept.start <= block.start && block.end <= kept.end;
            block = block.start.max(kept.start)..block.end.min(kept.end);
            reference.assert_matches(memory, window.clone(), &("trimming", &kept));
            let expected = if is_whole || !block.is_empty() { Ok(()) } else { Err(PoolError::UnknownBlock) };
            if random.bool() {
                assert_eq!(memory.pool_free(POOL, block.start, STACK), expected);
            } else {
                memory.destroy_pool(POOL, STACK).unwrap();
                assert!(!memory.has_pool(POOL));
            }
        } else {
            let new = random.u64(1..=size + 200);
            assert!(!memory.resize_block(start, size + 1, new, redzone, STACK));
            assert!(!memory.resize_block(start, size, 0, redzone, STACK));
            assert!(memory.resize_block(start, size, new, redzone, STACK));
            reference.update(start + new.min(size)..start + new, undefined);
            reference.update(start + new..start + new.max(size) + redzone, forbidden);
            reference.assert_matches(memory, window.clone(), &("resizing", &block, new));
            block.end = start + new;
            assert_eq!(memory.disown_block(start, STACK).map(|block| block.size), Some(new));
            assert_eq!(memory.disown_block(start, STACK), None);
        }
        if !block.is_empty() {
            reference.update(block.clone(), forbidden);
        }
        reference.assert_matches(memory, window, &("freeing", &block));
    }
}

#[test]
fn a_freed_custom_block_is_forgotten_once_its_store_is_reused() {
    let memory = &mut fresh_guest(Settings { quarantine: 0, ..Settings::default() }).memory;
    let request =
        |stack| Request { size: 20_000, alignment: None, family: Family::Malloc, stack: StackId(stack) };
    let store = memory.allocate(&request(2)).unwrap();
    memory.adopt_block(store + 16, 8, 0, false, STACK);
    memory.disown_block(store + 16, STACK);
    memory.free(store, STACK);
    assert_eq!(memory.heap.describe(store + 16).unwrap().allocated, STACK);
    assert_eq!(memory.allocate(&request(3)), Some(store));
    assert_eq!(memory.heap.describe(store + 16).unwrap().allocated, StackId(3));
}
