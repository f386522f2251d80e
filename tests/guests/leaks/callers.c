// Allocations from one place, at one depth, keep their own callers, however often they alternate.
//@ build: gcc -O0 -g
//@ build: gcc -O2 -g
//@ options: --leak-check=full
//@ log: 100 bytes in 100 blocks are definitely lost
//@ log: 200 bytes in 100 blocks are definitely lost
//@ log: 300 bytes in 100 blocks are definitely lost
#include "../use.h"

static NOINLINE void lose(size_t size) {
    void *block = malloc(size); //~ Leak_DefinitelyLost, Leak_DefinitelyLost, Leak_DefinitelyLost
    ESCAPE(block);
}

// The array's length moves the frames above, so that only the frame pointer finds them.
static NOINLINE void through_array(size_t size, int length) {
    char array[length];
    lose(size);
    ESCAPE(array);
}

int main(void) {
    volatile int rounds = 100;
    for (int round = 0; round < rounds; round++) {
        through_array(1, 1 + round % 3 * 16);
        through_array(2, 1 + round % 2 * 16);
        through_array(3, 1);
    }
}
