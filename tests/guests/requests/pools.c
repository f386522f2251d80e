// A pool and a custom allocator get the checks that malloc's blocks get.
//@ status: 0
//@ log: 0 bytes after a block of size 16 client-defined
#include "request.h"

static volatile char arena[512];

int main(void) {
    int pool, renamed;
    REQUEST(MAKE_NOACCESS, arena, sizeof arena);
    REQUEST(CREATE_POOL, &pool, 8, 0, 0);
    REQUEST(POOL_ALLOC, &pool, arena + 16, 16);
    REQUEST(POOL_ALLOC, &pool, arena + 64, 16);
    EXPECT(!arena[16]); //~ UninitCondition
    arena[32] = 0;      //~ InvalidWrite
    REQUEST(POOL_FREE, &pool, arena + 16);
    arena[16] = 0;                         //~ InvalidWrite
    REQUEST(POOL_FREE, &pool, arena + 16); //~ InvalidFree

    REQUEST(MOVE_POOL, &pool, &renamed);
    EXPECT(!REQUEST(POOL_EXISTS, &pool) && REQUEST(POOL_EXISTS, &renamed));
    REQUEST(POOL_ALLOC, &pool, arena + 128, 16); //~ InvalidMemPool
    arena[64] = 0;
    REQUEST(DESTROY_POOL, &renamed);
    arena[64] = 0; //~ InvalidWrite

    REQUEST(MALLOCLIKE, arena + 256, 8, 8, 1);
    EXPECT(!arena[256]);
    REQUEST(RESIZE_IN_PLACE, arena + 256, 8, 32, 8);
    arena[287] = 0;
    REQUEST(FREELIKE, arena + 256, 8);
    REQUEST(FREELIKE, arena + 256, 8); //~ InvalidFree
}
